"""The assembly under the compact filters, and the tables that it reads.

No size, scale or zero point is in the code, so one function serves every layer of its kind, and a layer costs only its
table. A table is a head, and then for each block of channels their weights and a word or two each:

    bytes of input that a block reads | blocks, channels in the first block | offset, two bounds | [the one multiplier]
    weights..., start * 32 + right shift, [multiplier], start * 32 + right shift, [multiplier], ...

Where the channels do not fill the blocks, the second block overlaps the first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinyq.backends.analysis import Sums
from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.dsp.rescaling import low_words
from tinyq.backends.arm.instructions import Register
from tinyq.graph import Array
from tinyq.ops.requantization import Requantization
from tinyq.targets import Target

_SHIFT_BITS = 5
_HEAD_BYTES = 12


@dataclass(frozen=True)
class Form:
    """All that the code depends on."""

    core: Target
    lanes: int
    has_one_scale: bool
    is_narrowed: bool  # to less than an int8's range
    has_nibbles: bool  # two channels' weights share each byte

    @property
    def step_words(self) -> int:
        """Of weights, for four inputs."""
        return self.lanes >> self.has_nibbles


@dataclass(frozen=True, eq=False)
class Channels:
    """What turns each channel's sum into its output."""

    scaling: Requantization
    weights: Array  # a row for each channel
    words: Array  # start and shift; multiplier

    @staticmethod
    def of(weights: Array, bias: Array, scaling: Requantization, zero_point: int, lift: int) -> "Channels | None":
        """`lift` is what the kernel adds to each input. None where a start, a sum or a scale is too large."""
        sums = Sums.of(weights, bias, zero_point)
        starts = sums.offset - lift * weights.sum(axis=1, dtype=np.int64)
        multipliers, rights = scaling.multipliers.astype(np.int64), -scaling.exponents.astype(np.int64)
        fits = (abs(starts) < 2**31 >> _SHIFT_BITS) & (sums.largest_accumulator < 2**30) & (rights >= 0) & (rights < 31)
        is_constant, outputs = sums.constant_outputs(scaling)
        if not (fits | is_constant & sums.never_wrap(scaling)).all():
            return None
        # A dead channel's bias is often huge. It becomes half of twice its output.
        starts = np.where(fits, starts << _SHIFT_BITS | rights, 2 * (outputs - scaling.zero_point) << _SHIFT_BITS)
        return Channels(scaling, weights * fits[:, None], np.stack([starts, np.where(fits, multipliers, 2**30)], 1))

    def form(self, core: Target, lanes: int, has_nibbles: bool) -> Form:
        is_narrowed = self.scaling.high - self.scaling.low < 255
        return Form(core, lanes, bool(np.ptp(self.words[:, 1]) == 0), is_narrowed, has_nibbles)

    def blocks(self, lanes: int) -> Array:
        """The channels of each."""
        firsts = np.arange(len(self.words) - lanes, -lanes, -lanes)[::-1].clip(min=0)
        return firsts[:, None] + np.arange(lanes)

    def table(self, form: Form, weights: Array, input_bytes: int) -> Array:
        """`weights` has the bytes of each block in order."""
        scaling, blocks = self.scaling, self.blocks(form.lanes)
        offset, headroom = scaling.zero_point - scaling.low - 128, 255 - (scaling.high - scaling.low)
        head = [
            input_bytes,
            len(blocks) | ((len(self.words) - 1) % form.lanes + 1) << 16,
            offset & 0xFFFF | headroom << 16 | (scaling.high - 127 & 0xFF) << 24,
            *self.words[: int(form.has_one_scale), 1],
        ]
        words = np.ascontiguousarray(weights, np.int8).reshape(len(blocks), -1).view("<u4")
        constants = self.words[blocks, : 2 - form.has_one_scale].reshape(len(blocks), -1)
        return low_words(np.concatenate([head, np.concatenate([words, constants], axis=1).ravel()]))

    def table_bytes(self, form: Form, depth: int) -> int:
        each = depth // (1 + form.has_nibbles) + (4 if form.has_one_scale else 8)
        return _HEAD_BYTES + 4 * form.has_one_scale + self.blocks(form.lanes).size * each


_Sums = list[list[Register]]  # by pixel and lane


def _function(
    summary: str, form: Form, pixels: int, step: Callable[..., None], is_depthwise: bool = False
) -> Assembled:
    """`step` moves the input and table pointers on. Trips are "blocks" and "steps"."""
    parameters = "const void *input", "const uint32_t *table", "int8_t *output", "int8_t *second_output"
    asm = ThumbWriter(summary, *parameters[: 2 + pixels], core=form.core)
    start, table, *outputs = asm.arguments
    head, first, *targets = map(asm.save, (table, start, *outputs))
    end = asm.save(asm.op("adds", start, asm.load(table)))
    blocks, advance = (asm.save(asm.load(table, offset, "ldrh")) for offset in (4, 6))
    done = asm.save(asm.constant(0))
    asm.add(table, _HEAD_BYTES + 4 * form.has_one_scale, into=table)
    with asm.count_down(blocks, "blocks"):
        sums = [[asm.constant(0) for _ in range(form.lanes)] for _ in range(pixels)]
        source, limit = asm.load(first), asm.load(end)
        channel = [asm.load(done)] if is_depthwise else []
        with asm.until(source, limit, "steps"):
            step(asm, source, table, sums, *channel)
        outputs_by_pixel = zip(targets, _rescaled(asm, form, asm.load(head), table, sums), strict=True)
        (at,) = channel or [asm.load(done)]
        for target, results in reversed(list(outputs_by_pixel)):
            output = asm.op("adds", asm.load(target), at)
            for lane, result in enumerate(results):
                asm.store(result, output, lane, "strb")
        asm.store(asm.op("adds", at, asm.load(advance)), done)
        asm.store(asm.constant(form.lanes), advance)
    return asm.finish()


def _words(asm: ThumbWriter, pointer: Register, count: int) -> list[Register]:
    """Backwards, so that the last load also moves the pointer."""
    words = [asm.load(pointer, 4 * index) for index in reversed(range(count))]
    asm.advance(pointer, 4 * count)
    return words[::-1]


def _rescaled(asm: ThumbWriter, form: Form, head: Register, table: Register, sums: _Sums) -> _Sums:
    offset = asm.load(head, 8, "ldrsh")
    common = asm.load(head, _HEAD_BYTES) if form.has_one_scale else None
    for lane in range(form.lanes):
        word, multiplier = (*_words(asm, table, 1), common) if common else _words(asm, table, 2)
        for own in sums:
            total = asm.op("asrs", own[lane], 4) if form.has_nibbles else own[lane]
            total = asm.op("add", total, word, f"asr #{_SHIFT_BITS}")
            own[lane] = asm.op("smmulr", asm.op("lsls", total, 1), multiplier)
        right = asm.op("and", word, (1 << _SHIFT_BITS) - 1)
        whole = asm.op("lsl", asm.constant(1), right)
        for own in sums:
            # Twice the half, less one below zero. With no shift it is 1 or 0, which adds nothing.
            value = asm.op("add", own[lane], asm.op("add", whole, own[lane], "asr #31"), "lsr #1")
            own[lane] = asm.op("ssat", 8, asm.op("adds", asm.op("asr", value, right), offset))
    if not form.is_narrowed:
        return sums
    headroom, back = (asm.load(head, at, "ldrb") for at in (10, 11))  # the upper bound is a saturation too
    return [[asm.op("adds", asm.op("ssat", 8, asm.op("adds", value, headroom)), back) for value in own] for own in sums]


def _add_products(asm: ThumbWriter, form: Form, words: list[Register], inputs: _Sums, sums: _Sums) -> None:
    """Of four inputs for each pixel, as their even and their odd halves. Nibbles count sixteen times."""
    for lane in range(form.lanes):
        weights = word = words[lane >> form.has_nibbles]
        if form.has_nibbles:
            weights = asm.op("and", asm.op("lsls", word, 4) if lane % 2 else word, 0xF0F0F0F0)
        for odd in (0, 1):
            halves = asm.op("sxtb16", weights, *["ror #8"] * odd)
            for values, own in zip(inputs, sums, strict=True):
                asm.op("smlad", values[odd], halves, own[lane], into=own[lane])


@cache
def multiply_columns(form: Form) -> Assembled:
    def step(asm: ThumbWriter, source: Register, table: Register, sums: _Sums) -> None:
        words, weights = _words(asm, source, 4), _words(asm, table, form.step_words)
        _add_products(asm, form, weights, [words[0::2], words[1::2]], sums)

    return _function("Multiplies two pixels, whose 16-bit inputs alternate by the word.", form, 2, step)


@cache
def multiply_bytes(form: Form) -> Assembled:
    def step(asm: ThumbWriter, source: Register, table: Register, sums: _Sums) -> None:
        (word,), weights = _words(asm, source, 1), _words(asm, table, form.step_words)
        _add_products(asm, form, weights, [[asm.op("sxtb16", word), asm.op("sxtb16", word, "ror #8")]], sums)

    return _function("Multiplies one pixel.", form, 1, step)


@cache
def multiply_taps(form: Form) -> Assembled:
    def step(asm: ThumbWriter, source: Register, table: Register, sums: _Sums, channel: Register) -> None:
        (pixel,), (weights,) = _words(asm, source, 1), _words(asm, table, 1)
        words = asm.load(pixel, channel), weights
        for odd in (0, 1):
            halves = [asm.op("sxtb16", word, *["ror #8"] * odd) for word in words]
            for mnemonic, total in zip(("smlabb", "smlatt"), sums[0][odd::2], strict=True):
                asm.op(mnemonic, *halves, total, into=total)

    return _function("Depthwise, for one pixel: the input is a pointer for each tap.", form, 1, step, is_depthwise=True)
