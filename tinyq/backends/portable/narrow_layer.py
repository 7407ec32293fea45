"""What the filters for ARMv6-M share. It computes in eight registers, and has neither SIMD nor a long multiply.

It loads only unsigned values at constant offsets, so kernels make their inputs unsigned by adding half of their range.
That adds a constant to each sum, which goes into the bias.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.geometry import cropped_filters
from tinyq.backends.kernel import Call
from tinyq.backends.portable import window
from tinyq.backends.portable.calls import record
from tinyq.backends.portable.narrow_scaling import can_finish, channel_records
from tinyq.codegen.text import block, wrapped
from tinyq.codegen.unit import SELF, Unit, c_type
from tinyq.graph import Array, Node
from tinyq.ops.convolution import Filter
from tinyq.ops.window import Window

_IF_FEW_REGISTERS = "#if defined(__GNUC__) && defined(__thumb__) && !defined(__thumb2__)"
_IN_ORDER = f"""/* Has a value computed here. Compilers otherwise regroup the sums, and run out of registers. */
{_IF_FEW_REGISTERS}
#define {SELF}(value) __asm__ __volatile__("" : "+l"(value))
#else
#define {SELF}(value) (void)0
#endif"""
_APART = f"""/* Gives a hot loop all of the registers. */
#if defined(__GNUC__)
#define {SELF} __attribute__((noinline))
#else
#define {SELF}
#endif"""


def hot_function(unit: Unit, hint: str, parameters: str, body: str) -> str:
    return unit.define(hint, block(wrapped(f"static {unit.define('apart', _APART)} void {SELF}({parameters})"), body))


def add_product(unit: Unit, factors: str, total: str, upper_total: str = "") -> str:
    keep = unit.define("in_order", _IN_ORDER)
    text = f"product = {factors}; {keep}(product); {total} += product; {keep}({total});"
    return text + f"\nproduct >>= 16; {keep}(product); {upper_total} += product; {keep}({upper_total});" * bool(
        upper_total
    )


@dataclass(frozen=True, eq=False)
class NarrowLayer:
    """A filter without the taps that only meet padding. Weights are a row for each output channel."""

    node: Node
    op: Filter
    window: Window
    weights: Array
    bias: Array

    @property
    def input_bytes(self) -> int:
        return self.node.inputs[0].dtype.itemsize

    @property
    def signed(self) -> str:
        """An input's C type."""
        return c_type(self.node.inputs[0].dtype)

    @property
    def unsigned(self) -> str:
        return f"u{self.signed}"

    @property
    def lift(self) -> int:
        """What makes an input unsigned."""
        return 1 << 8 * self.input_bytes - 1

    @property
    def table_bytes(self) -> int:
        return 4 * self.record_words * len(self.bias)

    def records(self, unit: Unit, lift: int) -> str:
        offsets = self.bias - (self.op.input_zero_point + lift) * self.weights.sum(axis=1, dtype=np.int64)
        return unit.constant("records", channel_records(offsets, self.op.requantization))

    @property
    def record_words(self) -> int:
        return channel_records(self.bias, self.op.requantization).shape[1]

    def arguments(self, unit: Unit, call: Call, hint: str, fields: dict[str, int]) -> dict[str, Any]:
        return {
            **record(unit, hint, window.fields(self.window) | {"filters": len(self.bias)} | fields),
            f"const {self.signed} *input": call.input(0),
            f"{c_type(self.node.output.dtype)} *output": call.output(0),
            "const uint32_t *records": self.records(unit, self.lift),
            **window.band_arguments(self.window, call.rows),
        }


def narrow_layer(node: Node) -> NarrowLayer | None:
    """Sums are of 32 bits, which must hold them, or wrap as the reference's do."""
    op = node.op
    if not isinstance(op, Filter) or not (constants := constant_filter(node, or_int16=True)):
        return None
    weights, bias = constants
    kept, filters = cropped_filters(op, weights)
    if bias.dtype == np.int64 and Sums.of(filters, bias, 0, input_bits=16).largest_accumulator.max() >= 2**31:
        return None
    return NarrowLayer(node, op, kept, filters.reshape(len(bias), -1), bias) if can_finish(op.requantization) else None
