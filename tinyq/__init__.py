"""Turn a quantized .tflite model into small, fast, bit-exact C for microcontrollers."""

from importlib import import_module
from typing import TYPE_CHECKING

from tinyq.errors import Error

if TYPE_CHECKING:
    from tinyq.model import load
    from tinyq.workflows.compare import compare
    from tinyq.workflows.convert import convert
    from tinyq.workflows.features import features
    from tinyq.workflows.flash import flash
    from tinyq.workflows.inspect import inspect
    from tinyq.workflows.profile import profile
    from tinyq.workflows.quantize import quantize
    from tinyq.workflows.run import run
    from tinyq.workflows.train import train
    from tinyq.workflows.verify import verify

__all__ = [
    "Error",
    "compare",
    "convert",
    "features",
    "flash",
    "inspect",
    "load",
    "profile",
    "quantize",
    "run",
    "train",
    "verify",
]


def __getattr__(name: str) -> object:
    """Functions are imported on first use, so that `tinyq --help` does not wait for NumPy."""
    if name == "kernels":
        return import_module("tinyq.kernels")
    if name not in __all__:
        raise AttributeError(f"module 'tinyq' has no attribute {name!r}")
    return getattr(import_module("tinyq.model" if name == "load" else f"tinyq.workflows.{name}"), name)


def __dir__() -> list[str]:
    return __all__
