"""The values that options take, default first. Imports nothing heavy, so that `--help` stays quick."""

from collections.abc import Collection
from typing import Any

from tinyq.errors import RequestError

OPTIMIZATIONS = ("speed", "ram", "flash")
BOUNDARIES = ("model", "int8")
LAYOUTS = ("model", "nhwc")
ACTIVATION_TYPES = ("int8", "int16")
WEIGHT_TYPES = ("int8", "int4")
ROUNDINGS = ("tflm", "tflite-runtime", "litert", "fpreq")
FORMATS = ("c", "cmake", "zephyr", "arduino")
LOSSES = ("cross-entropy", "mse", "binary")
TOOLCHAINS = ("auto", "gcc", "zig")


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise RequestError(f"unknown {option} {value!r}; choose one of {', '.join(choices)}")


def pop_loading(settings: dict[str, Any]) -> dict[str, Any]:
    """Takes out the options that decide which graph a file becomes: those of `as_model`."""
    return {name: settings.pop(name) for name in ("rounding", "io", "outputs", "layout", "audio") if name in settings}
