"""What every tuned back end must know of a filter: whether it may take it, and how large its sums can be."""

from dataclasses import dataclass

import numpy as np

from tinyq.graph import Array, Node
from tinyq.ops.convolution import Filter
from tinyq.ops.requantization import Requantization, Rule


def constant_filter(node: Node, *, or_int16: bool = False) -> tuple[Array, Array] | None:
    """The weights and bias of an int8 filter with constant weights and fixed-point scales. Others stay portable."""
    op, (image, weights, bias) = node.op, node.inputs
    assert isinstance(op, Filter)
    is_int8 = image.dtype == np.int8 and -128 <= op.input_zero_point <= 127
    is_int16 = or_int16 and image.dtype == np.int16 and not op.input_zero_point
    if not (is_int8 or is_int16) or image.is_constant or weights.data is None or bias.data is None:
        return None
    if weights.dtype != np.int8:
        return None
    scales = op.requantization
    rule = scales.rule if scales else Rule.FIXED
    if (rule, bias.dtype.name) not in [(Rule.FIXED, "int32"), *[(Rule.FIXED_WIDE, "int64")] * is_int16]:
        return None
    return None if scales and scales.dtype not in (np.int8, np.int16) else (weights.data, bias.data.ravel())


@dataclass(frozen=True, eq=False)
class Sums:
    """For each channel, the bounds of what a kernel adds up, and the offset that makes an accumulator of it."""

    least: Array
    most: Array
    offset: Array

    @staticmethod
    def of(weights: Array, bias: Array, zero_point: int, *, centred: bool = False, input_bits: int = 8) -> "Sums":
        """Weights are a row for each channel. `centred` says that the kernel takes the zero point off its inputs."""
        rows, lowest = weights.reshape(len(weights), -1).astype(np.int64), -(1 << input_bits - 1)
        positive, negative = rows.clip(min=0).sum(axis=1), rows.clip(max=0).sum(axis=1)
        folded = zero_point * (positive + negative)
        least, most = lowest * positive + ~lowest * negative, ~lowest * positive + lowest * negative
        if centred:
            return Sums(least - folded, most - folded, bias.astype(np.int64))
        return Sums(least, most, bias.astype(np.int64) - folded)

    @property
    def largest_accumulator(self) -> Array:
        return np.maximum(abs(self.least + self.offset), abs(self.most + self.offset))

    def never_wrap(self, requantization: Requantization) -> Array:
        """The channels whose outputs rise with their sums, which every shortcut's proof relies on."""
        return self.largest_accumulator < 2**31 >> requantization.exponents.astype(np.int64).clip(0, 31)

    def constant_outputs(self, requantization: Requantization) -> tuple[Array, Array]:
        """Which channels have one output at both ends of their sums, and each channel's output at the lower end."""
        ends = requantization.apply((np.stack([self.least, self.most]) + self.offset).astype(np.int32))
        return ends[0] == ends[1], ends[0].astype(np.int64)
