"""Maximum and average pools."""

from typing import Any

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable import window
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function, record, scalar_function
from tinyq.codegen.text import loops
from tinyq.codegen.unit import Unit, c_type
from tinyq.formula.expression import Formula
from tinyq.graph import Node
from tinyq.ops.pooling import MaxPool, Pool, rounded_average

_RECIPROCAL_BITS = 24  # which leaves eight for an average
# By an element's bytes. The reciprocal is exact while the largest quotient, 129 or 256, times taps^2 is within 2^24.
_MOST_RECIPROCAL_TAPS = {1: 360, 2: 256}


def _quotient(item_bytes: int) -> str:
    """C that divides `size` by `count`: for int16, by long division, a byte at a time."""
    if item_bytes == 1:
        return f"size = size * reciprocal >> {_RECIPROCAL_BITS};"
    return f"""const uint32_t upper = (size >> 8) * reciprocal >> {_RECIPROCAL_BITS} << 8;
size = upper + ((size - upper * (uint32_t)count) * reciprocal >> {_RECIPROCAL_BITS});"""


def kernel(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, Pool)
    name = "max_pool" if isinstance(op, MaxPool) else "average_pool"
    element = c_type(node.output.dtype)

    def emit(unit: Unit, call: Call) -> str:
        before = ""
        if isinstance(op, MaxPool):
            taps = window.each_tap("if (input[pixel + c] > value) value = input[pixel + c];")
            value = f"int32_t value = layer->low;\n{taps}"
        elif op.window.taps <= _MOST_RECIPROCAL_TAPS[node.output.dtype.itemsize]:
            # Some cores cannot divide, so the pixel's channels share one division.
            before = "const int32_t count = (end_y - first_y) * (end_x - first_x);\n"
            before += f"const uint32_t reciprocal = {1 << _RECIPROCAL_BITS:#x}u / (uint32_t)count + 1u;\n"
            value = f"""int32_t value = 0;
{window.each_tap("value += input[pixel + c];")}
uint32_t size = (uint32_t)((value < 0 ? -value : value) + (count >> 1));
{_quotient(node.output.dtype.itemsize)}
value = value < 0 ? -(int32_t)size : (int32_t)size;
if (value < layer->low) value = layer->low;"""
        else:
            average = scalar_function(unit, "average", Formula.of(rounded_average, total=np.int32, count=np.int32))
            value = f"""int32_t value = 0;
{window.each_tap("value += input[pixel + c];")}
value = {average}(value, (end_y - first_y) * (end_x - first_x));
if (value < layer->low) value = layer->low;"""
        channel = f"{value}\n*output++ = ({element})(value > layer->high ? layer->high : value);"
        arguments: dict[str, Any] = {
            **record(unit, "pool", window.fields(op.window) | {"low": op.low, "high": op.high}),
            f"const {element} *input": call.input(0),
            f"{element} *output": call.output(0),
            **window.band_arguments(op.window, call.rows),
        }
        each_pixel = before + loops({"c": "layer->channels"}, channel)
        return call_function(unit, name, arguments, window.each_pixel(each_pixel))

    output_cycles = 8 * op.window.taps + 12 * op.window.y.kernel + (15 if isinstance(op, MaxPool) else 30)
    row_cycles = op.window.x.output_size * (30 + op.window.channels * output_cycles)
    return Kernel(f"portable {name}", emit, lambda rows: 2 * CALL_CYCLES + rows * row_cycles, 24 + CALL_BYTES)
