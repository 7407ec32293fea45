"""Whole-number arithmetic that Python has no operator for."""


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int = 4) -> int:
    """By default, a size in bytes to whole words."""
    return value + -value % multiple
