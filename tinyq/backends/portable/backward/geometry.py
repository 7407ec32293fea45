"""Walks the pixels at which one tap of a window lies inside the image."""

from collections.abc import Callable, Mapping

import numpy as np

from tinyq.codegen.text import block, loop
from tinyq.codegen.unit import Unit
from tinyq.ops.window import Axis, Window


def each_tap_row(unit: Unit, window: Window, statements: Callable[[int], str]) -> str:
    """C for each run of outputs in a row that `tap` serves. `statements` is given the run's length.

    They know the run's first output pixel as `written`, and the input pixel that the tap reads there as `read`.
    """
    y, x = window.y, window.x
    if window.is_pointwise:
        return f"const int32_t written = 0, read = 0;\n{statements(window.output_pixels)}"
    rectangles = [
        (top * x.output_size + left, row * x.size + column, rows, columns)
        for top, row, rows in _runs(y)
        for left, column, columns in _runs(x)
    ]
    lengths = sorted({columns for *_, columns in rectangles} - {0}) or [1]
    body = f"""const int32_t written = rectangle[0] + row * {x.output_size};
const int32_t read = rectangle[1] + row * {y.stride * x.size};
{by_count("rectangle[3]", {length: statements(length) for length in lengths})}"""
    return f"""/* Where the tap is inside: the first output pixel, the pixel read there, rows and columns. */
const int32_t *rectangle = {unit.constant("rectangles", np.array(rectangles, np.int32))} + 4 * tap;
{loop("int32_t row = 0; row < rectangle[2]; row++", body)}"""


def by_count(count: str, statements: Mapping[int, str]) -> str:
    return " else ".join(block(f"if ({count} == {value})", text) for value, text in statements.items())


def _runs(axis: Axis) -> list[tuple[int, int, int]]:
    """For each tap: the first output that reads inside the input, where it reads, and how many outputs do."""
    runs = []
    for tap in range(axis.kernel):
        offset = tap * axis.dilation - axis.pad
        inside = [i for i in range(axis.output_size) if 0 <= i * axis.stride + offset < axis.size]
        runs.append((inside[0], inside[0] * axis.stride + offset, len(inside)) if inside else (0, 0, 0))
    return runs
