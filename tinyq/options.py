"""The values that options take, default first. Imports nothing heavy, so that `--help` stays quick."""

from collections.abc import Collection

from tinyq.errors import RequestError

OPTIMIZATIONS = ("speed", "ram", "flash")
BOUNDARIES = ("model", "int8")
ROUNDINGS = ("tflm", "tflite-runtime", "litert", "fpreq")
FORMATS = ("c", "cmake", "zephyr", "arduino")
TOOLCHAINS = ("auto", "gcc", "zig")


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise RequestError(f"unknown {option} {value!r}; choose one of {', '.join(choices)}")
