"""Whole-number arithmetic that Python has no operator for."""

from typing import Any, TypeVar

Whole = TypeVar("Whole", bound=Any)  # an int, or an array of them


def ceil_div(value: Whole, divisor: Whole | int) -> Whole:
    return -(-value // divisor)


def round_up(value: Whole, multiple: int = 4) -> Whole:
    """By default, a size in bytes to whole words."""
    return value + -value % multiple
