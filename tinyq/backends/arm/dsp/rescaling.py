"""From a sum in a register to a stored output: the instructions, and the constants that each channel needs.

A channel has a start, which its sum begins from, and up to two more words. A sum may come out of a kernel shifted left
by a `gain` of 8, or negated, which negating the start and the multiplier undoes.
"""

from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from tinyq.backends.analysis import Sums
from tinyq.backends.arm.assembler import STACK_TABLE, ThumbWriter
from tinyq.backends.arm.dsp.fitting import LARGEST_SHIFT, WORDS, fit_lines
from tinyq.backends.arm.instructions import STORES, Register
from tinyq.graph import Array
from tinyq.ops.requantization import Requantization, Rule

_USUAL_SHIFT = 4
LOOKUP_WORDS = 64


class Method(Enum):
    RAW = "raw"  # the accumulator is the output
    LINE = "line"  # 2 instructions, where `fit_lines` finds them: nearly always after a ReLU
    PRODUCTS = "products"  # 3: each rounding is a multiplication, for shifts of 2 to about 12
    RECTIFIED = "rectified"  # 4: the second is a shift, where negative ties are clamped anyway
    SIGNED = "signed"  # 5: negative ties too
    STEEP = "steep"  # 7: scales of a half or more too; 8 with a `shift`, for scales of one or more
    ONCE = "once"  # 2 or 3: the one rounding of an int16 filter, whose multipliers have 15 bits


@dataclass(frozen=True)
class Rescale:
    """All that the code depends on, so that layers with equal ones can share it."""

    method: Method
    output_bytes: int = 4
    shift: int = 0
    zero_point: int = 0
    low: int = 0
    high: int = 0
    looks_up: bool = False  # `apply` then gives an index from `low` on, and `output` its entry in a table of bytes
    lends_half: bool = False  # the top half of the spare constant is another's, and is not positive; see `_clamp`

    @property
    def words(self) -> int:
        """For each channel, after its start."""
        return {Method.RAW: 0, Method.ONCE: 1}.get(self.method, 2)

    @property
    def typical(self) -> "Rescale":
        """One that costs as much. Pricing offers by it lets layers of one shape assemble them once."""
        if self.method is Method.ONCE:
            return self
        is_narrowed = self.method is not Method.RAW and self.high - self.low < 256**self.output_bytes - 1
        bounds = (-100, 100) if is_narrowed else (self.low, self.high)
        shift = self.shift if self.method is Method.STEEP else 1
        return replace(self, shift=shift, zero_point=1, low=bounds[0], high=bounds[1])

    @property
    def may_negate_without_gain(self) -> bool:
        return self.method in (Method.LINE, Method.STEEP)

    @property
    def store(self) -> str:
        return STORES[self.output_bytes]

    @property
    def offset(self) -> int:
        """The zero point, as `clamp` wants it."""
        return self.zero_point - self.low - (0 if self.looks_up else 1 << 8 * self.output_bytes - 1)

    def begin(self, asm: ThumbWriter, table: Register) -> None:
        """First in a function: takes from the start of its table what `Rescaling.head` put there."""
        if self.looks_up:
            asm.keep_table(table, LOOKUP_WORDS)

    def output(self, asm: ThumbWriter, applied: Register) -> Register:
        return asm.load(STACK_TABLE, applied, "ldrb") if self.looks_up else applied

    def _clamp(self, asm: ThumbWriter, value: Register, shift: int) -> Register:
        if self.lends_half:  # which this turns to zero
            return asm.op("usat16", 8, value)
        if self.looks_up:  # the table repeats the entry of `high`
            return asm.op("usat", 8, value, *([f"asr #{shift}"] if shift else []))
        return clamp(asm, value, shift, self.low, self.high, self.output_bytes)

    def spare_constants(self, asm: ThumbWriter) -> list[Register]:
        """What saves `apply` an instruction if it follows a channel's own constants, where a register is to spare."""
        return [asm.constant(self.offset)] if self.method is Method.PRODUCTS and self.offset else []

    def apply(self, asm: ThumbWriter, total: Register, constants: list[Register], gain: int = 0) -> Register:
        if self.method is Method.RAW:
            return asm.op("asrs", total, gain) if gain else total
        if self.method is Method.LINE:
            value, shift = asm.op("smmla", total, *constants), self.shift + gain
            return self._clamp(asm, asm.add(value, 128 * self.looks_up << shift, into=value), shift)
        offset = self.offset
        if self.method is Method.ONCE:
            return self._round_once(asm, total, constants[0], offset)
        multiplier, right, *spare = constants
        if self.method is Method.STEEP and self.shift:
            # A shift reads only the low byte of its register; the next holds a left shift.
            value = asm.op("lsl", asm.op("asrs", total, gain) if gain else total, asm.op("lsrs", right, 8))
            value = asm.op("smmulr", value, multiplier)
        elif gain or self.method is Method.STEEP:
            value = asm.op("smmulr", asm.op("asrs", total, gain - 1) if gain else asm.op("lsls", total, 1), multiplier)
        else:
            value = asm.op("smmlar", total, multiplier, total)
        if self.method is Method.PRODUCTS:
            return self._round_by_product(asm, value, right, spare)
        if self.method is Method.SIGNED:
            value = asm.op("add", value, value, "asr #31")
        elif self.method is Method.STEEP:  # doubled, so that a shift of none can still stop one bit short
            value = asm.op("add", asm.op("asrs", value, 31), value, "lsl #1")
        value = asm.add(asm.op("asr", value, right), 2 * offset + 1)  # one bit short, so that adding 1 rounds
        return self._clamp(asm, value, 1)

    def apply_to_all(self, asm: ThumbWriter, totals: list[Register], constants: list[Register]) -> list[Register]:
        """For several sums of one channel. A spare constant takes the register of the multiplier once that is used."""
        if self.method is not Method.PRODUCTS:
            return [self.apply(asm, total, constants) for total in totals]
        values = [asm.op("smmlar", total, constants[0], total) for total in totals]
        spare = self.spare_constants(asm)
        return [self._round_by_product(asm, value, constants[1], spare) for value in values]

    def _round_by_product(self, asm: ThumbWriter, value: Register, factor: Register, spare: list[Register]) -> Register:
        value = asm.op("smmlar" if spare else "smmulr", value, factor, *spare)
        value = value if spare else asm.add(value, self.offset, into=value)
        return self._clamp(asm, value, 0)

    def _round_once(self, asm: ThumbWriter, total: Register, multiplier: Register, offset: int) -> Register:
        is_rectified, right = (self.low, self.high) == (0, 2**15 - 1), max(self.shift, 0)
        value = asm.op("lsls", total, -self.shift) if self.shift < 0 else total
        value = asm.op("smmul" if right else "smmulr", value, multiplier)
        value = asm.add(value, ((self.zero_point if is_rectified else offset) << right) + (1 << right >> 1), into=value)
        if is_rectified:
            return asm.op("usat", 15, value, *([f"asr #{right}"] if right else []))
        return self._clamp(asm, value, right)


def clamp(asm: ThumbWriter, value: Register, shift: int, low: int, high: int, output_bytes: int = 1) -> Register:
    """`value >> shift` must be offset so that `low` is the type's lowest value. Each bound is then one saturation."""
    bits, top = 8 * output_bytes, (1 << 8 * output_bytes - 1) - 1
    value = asm.op("ssat", bits, value, *([f"asr #{shift}"] if shift else []))
    if high - low == 2 * top + 1:
        return value
    value = asm.op("ssat", bits, asm.add(value, 2 * top + 1 - (high - low)))
    return asm.add(value, high - top, into=value)


@dataclass(frozen=True, eq=False)
class Rescaling:
    code: Rescale
    constants: Array  # int64, to be cut to 32 bits: for each channel, its start and `code.words` more
    head: Array = field(default_factory=lambda: np.zeros(0, np.uint32))  # the words that a kernel's table starts with

    def followed_by(self, lookup: Array | None) -> "Rescaling":
        """For int8 outputs, and the table of a Lookup."""
        if lookup is None:
            return self
        entries = lookup[np.minimum(self.code.low + np.arange(256), self.code.high) % 256]
        return Rescaling(replace(self.code, looks_up=True), self.constants, entries.view("<u4"))


def as_line(
    requantization: Requantization,
    sums: Sums,
    gains: Array,
    halves: Array | None = None,
    usual_shift: int = _USUAL_SHIFT,
    totals: range = WORDS,
) -> Rescaling | None:
    if (requantization.dtype, requantization.rule) != (np.int8, Rule.FIXED):
        return None
    if not sums.never_wrap(requantization).all():
        return None
    if requantization.low < requantization.zero_point - 8 and requantization.exponents.max() < 0:
        return None  # ties that round both ways put a kink in the staircase, so a search would be wasted
    # Layers with the same shift share their code. A line needs about log2(1 / scale^2) - 17 bits of it to be sure.
    suffices = -2 * requantization.exponents.min() - 16 <= usual_shift < -1 - requantization.magnitudes.max()
    lines = fit_lines(requantization, sums, gains, halves, usual_shift, totals) if suffices else None
    lines = lines or fit_lines(requantization, sums, gains, halves, LARGEST_SHIFT, totals)
    if lines is None:
        return None
    return Rescaling(Rescale(Method.LINE, 1, lines.shift, 0, requantization.low, requantization.high), lines.constants)


def as_written(requantization: Requantization, sums: Sums, gains: Array, *, by_shift: bool = False) -> Rescaling | None:
    """The first rounding is SMMULR of twice the accumulator, which must have a bit to spare. With no gain to halve, the
    multiplier is doubled instead. That wraps, and SMMLAR adds the accumulator that is lost.

    The second is SMMLAR by 2^(32 - shift) + 1, whose excess sends ties away from zero and is too little to move any
    other output that is not clamped. Otherwise, or `by_shift`, the third word of a channel is a count of 16 bits.
    """
    if requantization.rule is Rule.FIXED_WIDE:
        return None if gains.any() else _rounded_once(requantization, sums)
    if not sums.never_wrap(requantization).all():
        return None
    exponents, multipliers = requantization.exponents.astype(np.int64), requantization.multipliers.astype(np.int64)
    left, right, starts = exponents.clip(min=0) + 1, (-exponents).clip(min=0), sums.offset << gains
    too_large = sums.largest_accumulator >= 2**31 >> np.maximum(left, gains)
    constant, lowest = sums.constant_outputs(requantization)
    bounds = zero_point, low, high = requantization.zero_point, requantization.low, requantization.high
    silent = constant & (lowest == zero_point)  # as channels with huge biases and tiny scales often are
    if (too_large & ~silent).any():
        return None
    shifts, is_signed = right[~silent], low < zero_point
    reach = max(high - zero_point, zero_point - low, 1) + 1
    if shifts.min(initial=2) == 0:
        method, thirds, multipliers = Method.STEEP, left << 8 | right, multipliers * ~silent
    elif (
        not by_shift
        and shifts.min(initial=2) > 1
        and (reach << 2 * int(shifts.max(initial=0)) <= 2**32 or not is_signed)
    ):
        method, thirds = Method.PRODUCTS, ((1 << 32 - right) + is_signed) * ~silent
    else:
        method, thirds = Method.SIGNED if is_signed else Method.RECTIFIED, np.where(silent, 31, right - 1)
    if method is not Method.STEEP:
        multipliers = multipliers << (gains == 0)
    shifts_left = int(method is Method.STEEP and exponents.max() > 0)
    code = Rescale(method, requantization.dtype.itemsize, shifts_left, *bounds)
    return Rescaling(code, np.stack([starts, multipliers, thirds], axis=1))


def _rounded_once(requantization: Requantization, sums: Sums) -> Rescaling | None:
    """Each channel's multiplier is moved up until the product's high word needs the same shift as the others', and
    usually none. A negative shift is made before the product, for scales of a half or more."""
    multipliers, right = (values.astype(np.int64) for values in requantization.operands.values())
    ends = requantization.apply(np.stack([sums.least, sums.most]) + sums.offset)
    matters = (ends != requantization.zero_point).any(axis=0)  # unlike channels with huge biases and tiny scales
    least, most = int(right[matters].min(initial=32)), int(right[matters].max(initial=16))
    shift = max(most - 32, min(least - 16, 0))
    if shift > min(least - 16, LARGEST_SHIFT) or (sums.largest_accumulator[matters] >= 2**31 >> max(-shift, 0)).any():
        return None
    bounds = requantization.zero_point, requantization.low, requantization.high
    constants = np.stack([sums.offset, matters * multipliers << (32 + shift - right).clip(0, 16)], axis=1)
    return Rescaling(Rescale(Method.ONCE, requantization.dtype.itemsize, shift, *bounds), constants)


def choose_rescaling(
    requantization: Requantization | None, sums: Sums, gains: Array, *, by_shift: bool = False
) -> Rescaling | None:
    """The quickest method that is proved exact, if any is. `by_shift` leaves the top half of the third word free."""
    if requantization:
        line = None if by_shift else as_line(requantization, sums, gains)
        return line or as_written(requantization, sums, gains, by_shift=by_shift)
    if ((gains > 0) & (sums.largest_accumulator >= 2**31 >> gains)).any():
        return None
    return Rescaling(Rescale(Method.RAW), (sums.offset << gains)[:, None])


def choose_one_rescaling(requantization: Requantization, sums: Sums, gains: Array) -> Rescaling | None:
    """For channels with one scale and alternating gains: constants that differ only in their starts."""
    least, most = (np.full(2, end) for end in ((sums.least + sums.offset).min(), (sums.most + sums.offset).max()))
    pair = requantization.select(np.arange(2)), Sums(least, most, 0 * least), gains[:2]
    both = as_line(*pair, usual_shift=1) or as_written(*pair)
    if both is None:
        return None
    constants = np.tile(both.constants, (len(gains) // 2, 1))
    constants[:, 0] += sums.offset << gains
    return Rescaling(both.code, constants)


def without_idle_weights(weights: Array, sums: Sums, requantization: Requantization | None) -> tuple[Array, Sums]:
    """Zeroes the weights of channels whose output is constant, so that they stand in the way of no shortcut."""
    if not requantization or not sums.never_wrap(requantization).all():
        return weights, sums
    varies = ~sums.constant_outputs(requantization)[0]
    offset = np.where(varies, sums.offset, sums.offset + sums.least)
    return weights * varies[:, None], Sums(sums.least * varies, sums.most * varies, offset)


def low_words(values: Array) -> Array:
    return (values & 0xFFFFFFFF).astype(np.uint32)
