"""Finds the cheapest exact way from accumulators to outputs that a filter's constants allow."""

from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.graph import Array, Node
from tinyq.ops.convolution import Depthwise, Filter
from tinyq.ops.requantization import Requantization

# The short forms multiply an accumulator by four, or read the sign of a product from its top byte.
_ACCUMULATOR_LIMIT = 1 << 29
_SHIFT_LIMIT = 16


class Form(Enum):
    RAW = "raw"
    RECTIFIED = "rectified"  # every negative product is clamped, so it does not matter how their ties round
    SIGNED = "signed"
    GENERAL = "general"  # any shift, left or right, of any accumulator


@dataclass(frozen=True)
class Scaling:
    """All that the code depends on. What differs between channels is data."""

    simd: bool
    form: Form
    item_bytes: int = 4
    zero_point: int = 0
    low: int = 0
    high: int = 0

    @property
    def lanes(self) -> int:
        """Bytes in each operand of a multiply-add."""
        return 4 if self.simd else 1

    @property
    def shift_bytes(self) -> int:
        """For each channel: the right shift, and then the left one."""
        return {Form.RAW: 0, Form.GENERAL: 2}.get(self.form, 1)

    @property
    def spans_int8(self) -> bool:
        return (self.low, self.high) == (-128, 127)

    @property
    def is_offset_binary(self) -> bool:
        """Whether an output is a clip to [0, 255] with its top bit flipped."""
        return self.simd and self.form is Form.RECTIFIED and self.spans_int8 and self.zero_point == -128


@dataclass(frozen=True, eq=False)
class Constants:
    """A filter's constants, output channels first, with the input's zero point folded into the biases."""

    scaling: Scaling
    weights: Array  # (channels, kernel rows, kernel columns, inputs)
    biases: Array
    multipliers: Array  # (channels, 1), or (channels, 0) for raw accumulators
    shifts: Array  # (channels, scaling.shift_bytes)

    @property
    def is_uniform(self) -> bool:
        return bool((self.multipliers == self.multipliers[0]).all() and (self.shifts == self.shifts[0]).all())


def whole_words(size_bytes: int) -> int:
    return size_bytes + -size_bytes % 4


def as_words(*fields: Array) -> Array:
    """Joins the rows of the fields into records of little-endian words, with zeros after the last."""
    parts = [np.frombuffer(field.tobytes(), np.uint8).reshape(len(field), field[0].nbytes) for field in fields]
    joined = np.concatenate(parts, axis=1)
    return np.pad(joined, ((0, 0), (0, -joined.shape[1] % 4))).view("<u4")


@lru_cache(maxsize=4)
def fold_constants(node: Node, simd: bool) -> Constants | None:
    """None for a filter that these kernels leave to the portable ones."""
    op = node.op
    assert isinstance(op, Filter)
    if not (found := constant_filter(node)):
        return None
    weights, bias = found
    kernel = op.window.y.kernel, op.window.x.kernel
    filters = weights.reshape(-1, bias.size).T if isinstance(op, Depthwise) else weights
    filters = filters.reshape(bias.size, *kernel, -1).copy()
    biases = bias.astype(np.int64)
    if op.requantization:
        scaling, multipliers, shifts = _choose_form(op.requantization, filters, biases, op.input_zero_point, simd)
    else:
        scaling, multipliers, shifts = Scaling(simd, Form.RAW), *np.zeros((2, bias.size, 0))
    biases -= op.input_zero_point * filters.sum(axis=(1, 2, 3), dtype=np.int64)
    return Constants(scaling, filters, biases.astype("<i4"), multipliers.astype("<i4"), shifts.astype(np.uint8))


def _choose_form(
    rule: Requantization, filters: Array, biases: Array, input_zero_point: int, simd: bool
) -> tuple[Scaling, Array, Array]:
    """Rewrites, in place, the channels that would rule out a short form although their output never changes."""
    multipliers, right = (
        np.broadcast_to(values, biases.shape).copy() for values in (rule.multipliers, -rule.exponents)
    )
    sums = Sums.of(filters, biases, input_zero_point)
    awkward = (sums.largest_accumulator >= _ACCUMULATOR_LIMIT) | (right < 1) | (right > _SHIFT_LIMIT)
    if awkward.any():
        is_constant, lowest = sums.constant_outputs(rule)
        fixed = awkward & sums.never_wrap(rule) & is_constant
        filters[fixed], multipliers[fixed], right[fixed] = 0, 1 << 30, 1
        biases[fixed] = 4 * (lowest[fixed] - rule.zero_point)
        awkward &= ~fixed
    is_rectified = rule.low >= rule.zero_point
    form = Form.RECTIFIED if is_rectified else Form.SIGNED
    if rule.dtype != np.int8 or ((right < 0).any() if simd and is_rectified else awkward.any()):
        form = Form.GENERAL
    scaling = Scaling(simd, form, rule.dtype.itemsize, int(rule.zero_point), int(rule.low), int(rule.high))
    shifts = np.stack([np.maximum(right, 0), np.maximum(-right, 0)], axis=1)
    return scaling, multipliers[:, None], shifts[:, : scaling.shift_bytes]
