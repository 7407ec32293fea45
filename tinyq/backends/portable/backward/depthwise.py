"""A depthwise layer on plain weights: its sums, and the gradient of its input.

Both ways, each pixel of the result is a sum over a rectangle of values and taps. A table for each axis says which.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.backward.geometry import by_count
from tinyq.backends.portable.backward.products import Multiplier, Taps
from tinyq.backends.portable.calls import CALL_CYCLES, call_function
from tinyq.codegen.text import loops
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.convolution import Filter
from tinyq.ops.window import Axis

_OUTPUT_CYCLES, _WIDEN_CYCLES = 8, 6


@dataclass(frozen=True)
class _Walk:
    """Along one axis: for each position of the result, its first value, that value's tap, and how many it sums."""

    entries: Sequence[tuple[int, int, int]]
    size: int  # of the values
    value_step: int
    tap_step: int


def _forward(axis: Axis) -> _Walk:
    entries = [
        (i * axis.stride - axis.pad + taps.start * axis.dilation, taps.start, len(taps)) if taps else (0, 0, 0)
        for i, taps in enumerate(axis.taps_inside())
    ]
    return _Walk(entries, axis.size, axis.dilation, 1)


def _backward(axis: Axis, positions: range, first_value: int = 0) -> _Walk:
    """An input meets later outputs through earlier taps."""
    entries = []
    for position in positions:
        starts = ((position + axis.pad - tap * axis.dilation, tap) for tap in reversed(range(axis.kernel)))
        met = [(start // axis.stride, tap) for start, tap in starts if start % axis.stride == 0]
        met = [(output - first_value, tap) for output, tap in met if 0 <= output < axis.output_size]
        entries.append((*met[0], len(met)) if met else (0, 0, 0))
    common = math.gcd(axis.stride, axis.dilation)
    return _Walk(entries, axis.output_size, axis.dilation // common, -axis.stride // common)


def _emit(unit: Unit, call: Call, node: Node, multiplier: Multiplier, values: str, y: _Walk, x: _Walk) -> str:
    *_, kernel_columns, channels = node.inputs[1].shape
    value_strides = y.value_step * x.size * channels, x.value_step * channels
    weight_strides = y.tap_step * kernel_columns * channels, x.tap_step * channels
    calls = {
        count: f"{multiplier.taps_function(unit, Taps(channels, count, value_strides, weight_strides))}"
        "(from, own, result, y[2]);"
        for count in sorted({count for *_, count in x.entries} - {0})
    }
    columns = unit.constant("walk", np.array(x.entries, np.int32))
    pixel = f"""const int32_t *y = rows + 3 * row, *x = {columns} + 3 * column;
const int16_t *from = values + (y[0] * {x.size} + x[0]) * {channels};
const int8_t *own = weights + (y[1] * {kernel_columns} + x[1]) * {channels};
const int32_t count = y[2] ? x[2] : 0;
{by_count("count", calls | {0: loops({"c": channels}, "(void)from, (void)own, result[c] = 0;")})}
result += {channels};"""
    arguments = {
        "const int16_t *values": values,
        "const int8_t *weights": multiplier.weights(unit, call, node),
        "int32_t *result": call.output(0),
        "const int32_t *rows": unit.constant("walk", np.array(y.entries, np.int32)),
        "int32_t height": len(y.entries),
    }
    return call_function(unit, "plain_depthwise", arguments, loops({"row": "height", "column": len(x.entries)}, pixel))


def _costs(node: Node, multiplier: Multiplier) -> tuple[int, int]:
    """Cycles for a row, and flash."""
    cycles = (multiplier.tap_cycles * node.macs + _OUTPUT_CYCLES * node.output.size) / node.row_count
    return round(cycles), 3 * multiplier.code_bytes + node.inputs[1].nbytes * node.inputs[1].is_constant


def depthwise(node: Node, layer: Filter, multiplier: Multiplier) -> Kernel:
    """The band's input is first widened into scratch, less its zero point, so that it looks like a gradient."""
    window, (row_cycles, flash_bytes) = layer.window, _costs(node, multiplier)

    def input_size(rows: int) -> int:
        return min(window.y.size, (rows - 1) * window.y.stride + window.y.reach) * window.x.size * window.channels

    def emit(unit: Unit, call: Call) -> str:
        y, values = window.y.band(call.rows), f"(int16_t *)(void *)({call.scratch})"
        arguments = {"const int8_t *input": call.input(0), "int16_t *values": values}
        counts = {"int32_t size": y.size * window.x.size * window.channels, "int32_t zero": layer.input_zero_point}
        body = loops({"i": "size"}, "values[i] = (int16_t)(input[i] - zero);")
        widen = call_function(unit, "centre", arguments | counts, body)
        return f"{widen}\n{_emit(unit, call, node, multiplier, values, _forward(y), _forward(window.x))}"

    return Kernel(
        f"{multiplier.name} plain depthwise",
        emit,
        lambda rows: CALL_CYCLES + rows * row_cycles + _WIDEN_CYCLES * input_size(rows),
        flash_bytes,
        lambda rows: 2 * input_size(rows),
    )


def depthwise_gradient(node: Node, layer: Filter, multiplier: Multiplier) -> Kernel:
    window, (row_cycles, flash_bytes) = layer.window, _costs(node, multiplier)

    def emit(unit: Unit, call: Call) -> str:
        use = node.rows.inputs[0] if node.rows else None
        y = (
            _backward(window.y, call.rows, use.span(call.rows).start)
            if use
            else _backward(window.y, range(window.y.size))
        )
        return _emit(unit, call, node, multiplier, call.input(0), y, _backward(window.x, range(window.x.size)))

    return Kernel(
        f"{multiplier.name} depthwise gradient", emit, lambda rows: CALL_CYCLES + rows * row_cycles, flash_bytes
    )
