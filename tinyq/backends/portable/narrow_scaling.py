"""Requantization for cores whose multiply gives only 32 bits, where a wider product is a call to the C library.

The accumulator's magnitude and the multiplier are cut into halves of 16 bits. Both of tflite-micro's roundings then
come from four products, none of which overflows. The int16 rule has a multiplier of 16 bits, and needs two.
"""

import numpy as np

from tinyq.codegen.text import block
from tinyq.codegen.unit import SELF, Unit, c_type
from tinyq.graph import Array, Node
from tinyq.ops.requantization import Requantization, Rule


def _wide_shifts(scaling: Requantization) -> Array:
    """What is left to shift once a product has lost its lower half, less the one bit that rounds."""
    return np.where(scaling.operands["multiplier"] > 0, scaling.operands["right"] - 17, 0)


def can_finish(scaling: Requantization | None) -> bool:
    return scaling is None or scaling.rule is Rule.FIXED or _wide_shifts(scaling).min() >= 0


def channel_records(offsets: Array, scaling: Requantization | None) -> Array:
    """A row of words for each channel: what to add to its sum, and if it is scaled, its multiplier and its shifts."""
    if scaling is None:
        return offsets.astype(np.uint32)[:, None]
    if scaling.rule is Rule.FIXED:
        shifts = np.maximum(-scaling.exponents, 0) | np.maximum(scaling.exponents, 0) << 8
    else:
        shifts = _wide_shifts(scaling)
    return np.stack(np.broadcast_arrays(offsets, scaling.operands["multiplier"], shifts), axis=1).astype(np.uint32)


def finish_cycles(scaling: Requantization | None) -> int:
    if scaling is None:
        return 10
    return 32 if scaling.rule is Rule.FIXED_WIDE else 42 if scaling.low >= scaling.zero_point else 64


_ROUNDED_ONCE = """const int32_t total = (int32_t)(sum + record[0]), multiplier = (int32_t)record[1];
const int32_t product = (total >> 16) * multiplier + ((total & 0xFFFF) * multiplier >> 16);
int32_t value = ((product >> record[2]) + 1) >> 1;"""


def _rounded_twice(scaling: Requantization) -> str:
    shifts_left = scaling.exponents.max() > 0
    total = "((sum + record[0]) << (record[2] >> 8))" if shifts_left else "(sum + record[0])"
    if scaling.low >= scaling.zero_point:
        sign = f"if (total <= 0) return {scaling.low};\nconst uint32_t size = (uint32_t)total;"
        carried, signed = "(size_low * low) >> 16", ""
    else:
        sign = "const uint32_t sign = (uint32_t)(total >> 31), size = ((uint32_t)total ^ sign) - sign;"
        # The first rounding takes ties upward, and so toward zero for a negative product.
        carried, signed = "((size_low * low + (sign >> 16)) >> 16) + sign", "\nif (sign) value = -value;"
    shift = "(record[2] & 31u)" if shifts_left else "record[2]"
    return f"""const int32_t total = (int32_t){total};
{sign}
const uint32_t size_low = size & 0xFFFFu, size_high = size >> 16, low = record[1] & 0xFFFFu, high = record[1] >> 16;
const uint32_t middle = ({carried}) + size_low * high + size_high * low + 0x4000u;
const uint32_t product = 2u * size_high * high + (middle >> 15);
int32_t value = (int32_t)(((2u * product >> {shift}) + 1u) >> 1);{signed}"""


def finish_function(unit: Unit, node: Node, scaling: Requantization | None) -> str:
    """Defines the function from a sum and its channel's record to the output."""
    output = c_type(node.output.dtype)
    head = f"static inline {output} {SELF}(uint32_t sum, const uint32_t *record)"
    if scaling is None:
        return unit.define("add_bias", block(head, "return (int32_t)(sum + record[0]);"))
    low, high, zero = scaling.low - scaling.zero_point, scaling.high - scaling.zero_point, scaling.zero_point
    lines = [_rounded_twice(scaling) if scaling.rule is Rule.FIXED else _ROUNDED_ONCE]
    if low != 0 or scaling.rule is not Rule.FIXED:
        lines.append(f"if (value < {low}) value = {low};")
    lines.append(f"if (value > {high}) value = {high};")
    lines.append(f"return ({output})(value {'-' if zero < 0 else '+'} {abs(zero)});")
    return unit.define("finish", block(head, "\n".join(lines)))
