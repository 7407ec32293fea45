"""Finds the cheapest exact way from accumulators to outputs that a filter's constants allow."""

from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.graph import Array, Node
from tinyq.ops.convolution import Depthwise, Filter
from tinyq.ops.requantization import Requantization, Rule
from tinyq.targets import Feature, Target

# The short forms add the zero point before they shift, and without SIMD they multiply the accumulator by four.
_ACCUMULATOR_LIMIT = 1 << 29
_SHIFT_LIMIT = 21
CUT_OFF_BITS = 22


class Form(Enum):
    RAW = "raw"
    RECTIFIED = "rectified"  # every negative product is clamped, so it does not matter how their ties round
    SIGNED = "signed"
    GENERAL = "general"  # any shift, left or right, of any accumulator
    WIDE = "wide"  # the one rounding of an int64 accumulator, for those that an int32 holds
    SINGLE = "single"  # the same, where the whole shift fits into the multiplier


@dataclass(frozen=True)
class Scaling:
    """All that the code depends on. What differs between channels is data."""

    target: Target
    form: Form
    item_bytes: int = 4  # of an output
    zero_point: int = 0
    low: int = 0
    high: int = 0
    input_bytes: int = 1
    may_overflow: bool = False  # whether the accumulator of int16 inputs can outgrow an int32
    rounds_twice: bool = True  # or else no channel shifts, and the short form for rectified outputs serves for all
    shifts_left: bool = False  # before it multiplies
    shifts_by_product: bool = False  # whether a signed form's `away_multiplier` is exact for every channel

    @property
    def simd(self) -> bool:
        return self.target.has(Feature.PACKED_SIMD)

    @property
    def lanes(self) -> int:
        """Bytes in each operand of a multiply-add."""
        return 4 if self.simd else 1

    @property
    def shift_bytes(self) -> int:
        """A channel stores its right shift, and then its left one."""
        return 0 if self.form in (Form.RAW, Form.SINGLE) else 1 + self.shifts_left

    @property
    def is_offset_binary(self) -> bool:
        """Whether an output is a clip to [0, 255] with its top bit flipped."""
        return self.simd and self.form is Form.RECTIFIED and (self.zero_point, self.low, self.high) == (-128, -128, 127)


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


def family(target: Target) -> str:
    return "simd" if target.has(Feature.PACKED_SIMD) else "scalar"


def pack_records(*fields: Array) -> Array:
    """Joins the rows of the fields into records of little-endian words, with zeros after the last."""
    parts = [np.frombuffer(field.tobytes(), np.uint8).reshape(len(field), field[0].nbytes) for field in fields]
    joined = np.concatenate(parts, axis=1)
    return np.pad(joined, ((0, 0), (0, -joined.shape[1] % 4))).view("<u4")


@lru_cache(maxsize=4)
def filter_constants(node: Node, target: Target) -> Constants | None:
    """A filter's constants, or None if these kernels leave it to the portable ones."""
    op = node.op
    assert isinstance(op, Filter)
    input_bytes = node.inputs[0].dtype.itemsize
    if not (found := constant_filter(node, or_int16=target.has(Feature.PACKED_SIMD))):
        return None
    weights, bias = found
    kernel = op.window.y.kernel, op.window.x.kernel
    filters = weights.reshape(-1, bias.size).T if isinstance(op, Depthwise) else weights
    filters = filters.reshape(bias.size, *kernel, -1).copy()
    biases, rule = bias.astype(np.int64), op.requantization
    sums = Sums.of(filters, biases, op.input_zero_point, input_bits=8 * input_bytes)
    if not rule:
        scaling, multipliers, shifts = Scaling(target, Form.RAW), *np.zeros((2, bias.size, 0), np.int32)
    elif rule.rule is Rule.FIXED:
        scaling, multipliers, shifts = _choose_form(rule, sums, filters, biases, target)
    else:
        rule = _with_modest_dead_channels(rule, sums, filters, biases)
        sums = Sums.of(filters, biases, 0, input_bits=16)
        if not (wide := _wide_form(rule, sums, filters, target)):
            return None
        scaling, multipliers, shifts = wide
    if input_bytes > 1:
        scaling = replace(scaling, input_bytes=2, may_overflow=bool(sums.largest_accumulator.max() >= 2**31))
    biases -= op.input_zero_point * filters.sum(axis=(1, 2, 3), dtype=np.int64)
    return Constants(scaling, filters, biases.astype("<i4"), multipliers.astype("<i4"), shifts.astype(np.uint8))


def _with_modest_dead_channels(rule: Requantization, sums: Sums, filters: Array, biases: Array) -> Requantization:
    """A dead channel's scale is tiny, and its bias often beyond an int32. It becomes eight times its one output."""
    largest = sums.largest_accumulator
    ends = rule.apply(np.stack([sums.least, sums.most]) + sums.offset)
    never_wrap = (largest < 2**47) & (largest * rule.scales < 2**30)
    dead = never_wrap & (ends[0] == ends[1])
    filters[dead], biases[dead] = 0, 8 * (ends[0, dead].astype(np.int64) - rule.zero_point)
    return replace(rule, scales=np.where(dead, 1 / 8, rule.scales))


def _wide_form(rule: Requantization, sums: Sums, filters: Array, target: Target) -> tuple[Scaling, Array, Array] | None:
    """The high word of accumulator * (multiplier << 16), rounded by what is left of the shift, is the reference's.

    Where nothing would be left, the accumulator is first shifted left. Most scales need neither shift.

    A sum that could outgrow an int32 is summed as 256 * high + low, and its high part is cut off at CUT_OFF_BITS. That
    changes no output as long as every accumulator that is cut off saturates all the same.
    """
    multipliers, right = (values.astype(np.int32) for values in rule.operands.values())
    is_single = bool(((right >= 15) & (right <= 31)).all())
    left, largest = np.maximum(17 - right, 0) * (multipliers > 0) * (not is_single), sums.largest_accumulator
    if rule.dtype != np.int16 or rule.zero_point or left.max() > 16 or (largest >= 2.0 ** (31 - left))[left > 0].any():
        return None
    if largest.max() >= 2**31:
        low_part = 256 * abs(filters.astype(np.int64)).sum(axis=(1, 2, 3)) + abs(sums.offset)
        least_cut = (256 << CUT_OFF_BITS) - 256 - low_part
        saturates = (least_cut * rule.scales > 1.01 * 2**15) & (largest * rule.scales < 2**30)
        if not (saturates | (largest + low_part < 256 << CUT_OFF_BITS)).all():
            return None
    scaling = Scaling(target, Form.WIDE, 2, 0, int(rule.low), int(rule.high), shifts_left=bool(left.any()))
    if is_single:
        scaling, multipliers = replace(scaling, form=Form.SINGLE), multipliers << 31 - right
    else:
        multipliers <<= 16
    shifts = np.stack([np.maximum(right + left - 16, 0), left], axis=1)
    return scaling, multipliers[:, None], shifts[:, : scaling.shift_bytes]


def _choose_form(
    rule: Requantization, sums: Sums, filters: Array, biases: Array, target: Target
) -> tuple[Scaling, Array, Array]:
    """The shortest form that is exact for all channels, with its multipliers and shifts.

    A short form needs modest sums and a modest shift to the right, and one awkward channel denies it to the layer.
    But awkward channels are mostly dead ones, whose output never changes. Those are rewritten in place, as a bias of
    four times that output, no weights, and a scale of a quarter.
    """
    multipliers, right = (np.broadcast_to(each, biases.shape).copy() for each in (rule.multipliers, -rule.exponents))
    rounds_twice = bool(right.any())
    form = Form.SIGNED if rule.low < rule.zero_point and rounds_twice else Form.RECTIFIED
    least_shift = int(rounds_twice and not (form is Form.RECTIFIED and target.has(Feature.PACKED_SIMD)))
    awkward = (sums.largest_accumulator >= _ACCUMULATOR_LIMIT) | (right < least_shift) | (right > _SHIFT_LIMIT)
    if awkward.any():
        is_constant, output = sums.constant_outputs(rule)
        dead = awkward & sums.never_wrap(rule) & is_constant
        filters[dead], multipliers[dead], right[dead] = 0, 1 << 30, 1
        biases[dead] = 4 * (output[dead] - rule.zero_point)
        awkward &= ~dead
    if awkward.any() or (rule.dtype != np.int8 and (rule.zero_point or not target.has(Feature.PACKED_SIMD))):
        form = Form.GENERAL
    bounds = int(rule.zero_point), int(rule.low), int(rule.high)
    scaling = Scaling(
        target, form, rule.dtype.itemsize, *bounds, rounds_twice=rounds_twice, shifts_left=form is Form.GENERAL
    )
    if form is Form.SIGNED and scaling.simd:
        # Products that saturate do so however they round.
        exact_below = 2.0 ** (31 - right)
        unsaturated = (max(rule.high - rule.zero_point, rule.zero_point - rule.low) + 1) * 2.0**right
        is_exact = np.minimum(sums.largest_accumulator, unsaturated) < exact_below
        scaling = replace(scaling, shifts_by_product=bool(is_exact.all()))
    shifts = np.stack([np.maximum(right, 0), np.maximum(-right, 0)], axis=1)
    return scaling, multipliers[:, None], shifts[:, : scaling.shift_bytes]
