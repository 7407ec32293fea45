"""Requantization for cores whose multiply gives only 32 bits, where a wider product is a call to the C library.

The accumulator's magnitude and the multiplier are cut into halves of 16 bits. Both of tflite-micro's roundings then
come from four products, none of which overflows.
"""

import numpy as np

from tinyq.codegen.text import block
from tinyq.codegen.unit import SELF, Unit, c_type
from tinyq.graph import Array, Node
from tinyq.ops.requantization import Requantization


def channel_records(offsets: Array, scaling: Requantization | None) -> Array:
    """A row of words for each channel: what to add to its sum, and if it is scaled, its multiplier and its shifts."""
    if scaling is None:
        return offsets.astype(np.uint32)[:, None]
    shifts = np.maximum(-scaling.exponents, 0) | np.maximum(scaling.exponents, 0) << 8
    return np.stack(np.broadcast_arrays(offsets, scaling.multipliers, shifts), axis=1).astype(np.uint32)


def finish_cycles(scaling: Requantization | None) -> int:
    return 10 if scaling is None else 42 if scaling.low >= scaling.zero_point else 64


def finish_function(unit: Unit, node: Node, scaling: Requantization | None) -> str:
    """Defines the function from a sum and its channel's record to the output."""
    output = c_type(node.output.dtype)
    head = f"static inline {output} {SELF}(uint32_t sum, const uint32_t *record)"
    if scaling is None:
        return unit.define("add_bias", block(head, "return (int32_t)(sum + record[0]);"))
    low, high, zero = scaling.low - scaling.zero_point, scaling.high - scaling.zero_point, scaling.zero_point
    shifts_left = scaling.exponents.max() > 0
    total = "((sum + record[0]) << (record[2] >> 8))" if shifts_left else "(sum + record[0])"
    if low >= 0:
        sign = f"if (total <= 0) return {scaling.low};\nconst uint32_t size = (uint32_t)total;"
        carried, signed = "(size_low * low) >> 16", ""
    else:
        sign = "const uint32_t sign = (uint32_t)(total >> 31), size = ((uint32_t)total ^ sign) - sign;"
        # The first rounding takes ties upward, and so toward zero for a negative product.
        carried, signed = "((size_low * low + (sign >> 16)) >> 16) + sign", "if (sign) value = -value;\n"
    body = f"""
const int32_t total = (int32_t){total};
{sign}
const uint32_t size_low = size & 0xFFFFu, size_high = size >> 16, low = record[1] & 0xFFFFu, high = record[1] >> 16;
const uint32_t middle = ({carried}) + size_low * high + size_high * low + 0x4000u;
const uint32_t product = 2u * size_high * high + (middle >> 15);
int32_t value = (int32_t)(((2u * product >> {"(record[2] & 31u)" if shifts_left else "record[2]"}) + 1u) >> 1);
{signed}{f"if (value < {low}) value = {low};" * (low != 0)}
if (value > {high}) value = {high};
return ({output})(value {"-" if zero < 0 else "+"} {abs(zero)});"""
    return unit.define("finish", block(head, body.replace("\n\n", "\n")))
