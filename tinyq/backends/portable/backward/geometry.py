"""A filter's shape as C data, so that layers share the code of their backward pass."""

from tinyq.codegen.unit import SELF, Unit, initializer
from tinyq.ops.convolution import Filter
from tinyq.ops.training.backward import group_count
from tinyq.ops.window import Axis, Window

_TAP = f"""
/* The rectangle of output pixels for which a tap lies inside the image: its first pixel, and the pixel read there. */
typedef struct {{
    int32_t output, input, rows, columns;
}} {SELF};"""


def tap_type(unit: Unit) -> str:
    return unit.define("tap_t", _TAP)


def filter_type(unit: Unit) -> str:
    text = f"""
typedef struct {{
    const {tap_type(unit)} *taps;
    int32_t tap_count, groups;
    int32_t input_channels, input_pixels, input_row_step, input_column_step; /* steps are in pixels */
    int32_t output_channels, output_pixels, output_row_step;
}} {SELF};"""
    return unit.define("filter_t", text)


def filter_pointer(unit: Unit, layer: Filter, output_channels: int) -> str:
    window = layer.window
    y, x = window.y, window.x
    rectangles = initializer("{" + ", ".join(map(str, tap)) + "}" for tap in _rectangles(window))
    fields = (
        unit.define("taps", f"static const {tap_type(unit)} {SELF}[] = {{\n{rectangles}\n}};"),
        window.taps,
        group_count(layer),
        window.channels,
        y.size * x.size,
        y.stride * x.size,
        1 if window.is_pointwise else x.stride,
        output_channels,
        window.output_pixels,
        x.output_size,
    )
    return "&" + unit.define("filter", f"static const {filter_type(unit)} {SELF} = {{{', '.join(map(str, fields))}}};")


def _rectangles(window: Window) -> list[tuple[int, int, int, int]]:
    if window.is_pointwise:
        return [(0, 0, 1, window.output_pixels)]
    return [
        (top * window.x.output_size + left, row * window.x.size + column, rows, columns)
        if rows and columns
        else (0, 0, 0, 0)
        for top, row, rows in _runs(window.y)
        for left, column, columns in _runs(window.x)
    ]


def _runs(axis: Axis) -> list[tuple[int, int, int]]:
    """For each tap: the first output that reads inside the input, where it reads, and how many outputs do."""
    runs = []
    for tap in range(axis.kernel):
        offset = tap * axis.dilation - axis.pad
        inside = [i for i in range(axis.output_size) if 0 <= i * axis.stride + offset < axis.size]
        runs.append((inside[0], inside[0] * axis.stride + offset, len(inside)) if inside else (0, 0, 0))
    return runs
