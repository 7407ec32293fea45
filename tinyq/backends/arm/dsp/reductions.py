"""Sums and maxima along an axis, a word at a time, and what pools share with them."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinyq.backends.arm.assembler import Assembled, ThumbWriter, sweep
from tinyq.backends.arm.calls import call_to
from tinyq.backends.arm.instructions import SIGNED_LOADS, STORES, UNSIGNED_LOADS, Register
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import at, loops
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.reduction import Maximum, Sum
from tinyq.targets import Target

MOST_SHORT_TERMS = 256  # bytes whose sum fits a halfword
_WORDS_A_TRIP = 16


def pieces(size: int) -> list[tuple[int, int]]:
    """The offsets and sizes of the words, the halfword and the byte that make up that many bytes, last first."""
    words = [(offset, 4) for offset in range(0, size - 3, 4)]
    return [*words, *((size // (2 * n) * 2 * n, n) for n in (2, 1) if size & n)][::-1]


def _turned(bits: int) -> list[str]:
    return [f"ror #{bits}"] if bits else []


def pick(
    asm: ThumbWriter, a: Register, b: Register, item_bytes: int, *, larger: bool = True, into: Register | None = None
) -> Register:
    """The larger or the smaller in each lane."""
    asm.op(f"ssub{8 * item_bytes}", *((a, b) if larger else (b, a)))
    return asm.op("sel", a, b, into=into)


class Lanes:
    """The sums or the maxima of the channels in one piece of a pixel, which start from `first`, or else from nothing.

    Maxima stay packed. Sums of few bytes are halfwords, of channels 0 and 2 in one register and of 1 and 3 in another.
    """

    def __init__(
        self,
        asm: ThumbWriter,
        is_maximum: bool,
        item_bytes: int,
        size: int,
        is_short: bool,
        first: Register | None = None,
    ) -> None:
        self._asm, self._is_maximum, self._item_bytes = asm, is_maximum, item_bytes
        self.channels, self._is_short = size // item_bytes, is_short and item_bytes == 1
        self._extend = "b16" if self._is_short else "bh"[item_bytes // 2 % 2]
        self._turns = [_turned(8 * item_bytes * n) for n in range(min(self.channels, 2 if self._is_short else 4))]
        if is_maximum:
            self.registers = [first or asm.constant(0x80808080 if item_bytes == 1 else 0x80008000)]
        else:
            self.registers = [
                asm.op(f"sxt{self._extend}", first, *turn) if first else asm.constant(0) for turn in self._turns
            ]

    def take(self, piece: Register) -> None:
        asm = self._asm
        for total, turn in zip(self.registers, self._turns, strict=False):
            if self._is_maximum:
                pick(asm, total, piece, self._item_bytes, into=total)
            else:
                asm.op("adds" if self._item_bytes == 4 else f"sxta{self._extend}", total, piece, *turn, into=total)

    def total(self, channel: int, start: Register | None = None) -> Register:
        """One channel's sum as an int32, perhaps added to another."""
        if not self._is_short:
            return self._asm.op("adds", start, self.registers[channel]) if start else self.registers[channel]
        pair, turn = self.registers[channel % 2], _turned(channel // 2 * 16)
        return self._asm.op("sxtah", start, pair, *turn) if start else self._asm.op("sxth", pair, *turn)


def reduction_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op, dtype = node.op, node.inputs[0].dtype if node.inputs else None
    is_maximum = isinstance(op, Maximum) and dtype in (np.int8, np.int16)
    is_sum = isinstance(op, Sum) and dtype in (np.int8, np.int16, np.int32) and node.output.dtype == np.int32
    if not isinstance(op, Sum | Maximum) or not (is_maximum or is_sum) or node.inputs[0].is_constant:
        return
    size = node.inputs[0].dtype.itemsize

    def calls(rows: range) -> Iterator[tuple[Assembled, int, int, int]]:
        """The function, the calls to it for as many outer blocks, its first term, and its last argument."""
        outer, terms, resumes = op.band(rows)
        if op.inner == 1:
            yield _along_rows(is_maximum, size, terms, resumes, core), 1, 0, outer
            return
        most = MOST_SHORT_TERMS if is_sum and size == 1 else terms
        for first in range(0, terms, most):
            yield (
                _down_columns(is_maximum, size, op.inner, resumes or first > 0, core),
                outer,
                first,
                min(most, terms - first),
            )

    def emit(unit: Unit, call: Call) -> str:
        statements = []
        for function, outer, first, count in calls(call.rows):
            source = at(call.input(0), first * op.inner) + f" + block * {op.extent * op.inner}" * (outer > 1)
            target = call.output(0) + f" + block * {op.inner}" * (outer > 1)
            statement = call_to(unit, "maximum" if is_maximum else "sum", function, source, target, count)
            statements.append(loops({"block": outer} if outer > 1 else {}, statement))
        return "\n".join(statements)

    def cycles(rows: int) -> int:
        return sum(outer * function.cycles(count=count) for function, outer, _, count in calls(range(rows)))

    flash_bytes = sum(function.code_bytes for function in {function for function, *_ in calls(range(node.row_count))})
    yield Kernel("simd maximum" if is_maximum else "simd sum", emit, cache(cycles), flash_bytes)


def _writer(is_maximum: bool, resumes: bool, what: str, core: Target) -> ThumbWriter:
    summary = f"{'Continues the' if resumes else 'The'} {'maxima' if is_maximum else 'sums'} of {what}."
    return ThumbWriter(summary, "const void *input", "void *output", "int count", core=core)


@cache
def _down_columns(is_maximum: bool, item_bytes: int, channels: int, resumes: bool, core: Target) -> Assembled:
    """The count is of pixels."""
    asm = _writer(is_maximum, resumes, f"{channels} channels", core)
    first, target_slot, terms = map(asm.save, asm.arguments)
    pixel_bytes, growth = channels * item_bytes, 1 if is_maximum else 4 // item_bytes

    def block(size: int) -> None:
        source, left = asm.load(first), asm.load(terms)
        asm.store(asm.add(source, size), first)
        held = {offset: Lanes(asm, is_maximum, item_bytes, n, is_short=True) for offset, n in pieces(size)}
        with asm.count_down(left, "count"):
            for offset, n in pieces(size):
                held[offset].take(asm.load(source, offset, UNSIGNED_LOADS[n]))
            asm.advance(source, pixel_bytes)
        target = asm.load(target_slot)
        for offset, n in pieces(size):
            lanes = held[offset]
            if is_maximum:
                if resumes:
                    lanes.take(asm.load(target, offset, UNSIGNED_LOADS[n]))
                asm.store(lanes.registers[0], target, offset, STORES[n])
            for channel in range(0 if is_maximum else lanes.channels):
                place = offset * growth + 4 * channel
                asm.store(lanes.total(channel, asm.load(target, place) if resumes else None), target, place)
        asm.store(asm.add(target, size * growth), target_slot)

    size = next((n for n in (16, 12, 8) if pixel_bytes % n == 0), 12)
    if pixel_bytes >= size:
        with asm.repeat(pixel_bytes // size, on_stack=True):
            block(size)
    if pixel_bytes % size:
        block(pixel_bytes % size)
    return asm.finish()


@cache
def _along_rows(is_maximum: bool, item_bytes: int, extent: int, resumes: bool, core: Target) -> Assembled:
    """The count is of rows. USADA8 adds up four bytes, once their top bits are flipped to make them unsigned."""
    asm = _writer(is_maximum, resumes, f"rows of {extent}", core)
    source, target, rows = asm.arguments
    (words, rest), load = divmod(extent * item_bytes, 4), SIGNED_LOADS[item_bytes]
    helper = None if is_maximum or item_bytes == 4 else asm.constant(0x10001 * (item_bytes - 1))

    def take(count: int) -> None:
        for word in (asm.load(source, 4 * index) for index in reversed(range(count))):
            if is_maximum:
                pick(asm, total, word, item_bytes, into=total)
            elif not helper:
                asm.op("adds", total, word, into=total)
            elif item_bytes == 2:
                asm.op("smlad", word, helper, total, into=total)
            else:
                asm.op("usada8", asm.op("eor", word, 0x80808080), helper, total, into=total)
        asm.advance(source, 4 * count)

    with asm.count_down(rows, "count"):
        if is_maximum and words:
            total = asm.load(source)
            asm.advance(source, 4)
        else:
            total = asm.constant(-(1 << 8 * item_bytes - 1) if is_maximum else -512 * words * (item_bytes == 1))
        sweep(asm, words - (is_maximum and words > 0), _WORDS_A_TRIP, take)
        items = [asm.load(source, offset, load) for offset in reversed(range(0, rest, item_bytes))]
        asm.advance(source, rest)
        if resumes:
            items.append(asm.load(target, 0, load if is_maximum else "ldr"))
        for bits in (16, 8)[: 3 - item_bytes] if is_maximum and words else ():
            total = pick(asm, total, asm.op("lsrs", total, bits), item_bytes)
        for item in items:
            total = pick(asm, total, item, item_bytes) if is_maximum else asm.op("adds", total, item)
        asm.store(total, target, 0, STORES[item_bytes if is_maximum else 4])
        asm.advance(target, item_bytes if is_maximum else 4)
    return asm.finish()
