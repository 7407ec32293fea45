"""Tuned copies, for any core that can supply one small loop.

A trip of that loop loads up to eight pieces, each a word where it can be, and then stores them. A long run is cut into
such trips, and short runs are put together into one. The loop follows a block's longest axis; C loops do the others.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from tinyq.backends.blocks import Block, CopyAxis, blocks_of, may_overwrite_input
from tinyq.backends.function import Function
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import at, loops, stepped
from tinyq.codegen.unit import Unit
from tinyq.graph import Node, RowUse, Tensor
from tinyq.ops.movement import Pad

PARAMETERS = "void *target", "const void *source", "int32_t trips"
_WORD, _MOST_PIECES = 4, 8
_REACH = 2000  # of an instruction's offset, on every core
_CALL_BYTES, _LOOP_CYCLES = 16, 5


class Piece(NamedTuple):
    source: int
    target: int
    size: int


@dataclass(frozen=True)
class Trip:
    """All in bytes. Every load comes before every store, so a run may move down onto itself."""

    pieces: tuple[Piece, ...]
    source_step: int = 0
    target_step: int = 0

    @property
    def summary(self) -> str:
        return f"Copies {sum(piece.size for piece in self.pieces)} bytes a trip."


@dataclass(frozen=True)
class _Sweep:
    """Part of a block, in bytes."""

    operand: int | None
    source_offset: int
    target_offset: int
    pieces: tuple[Piece, ...]
    axes: tuple[CopyAxis, ...]  # the last is the loop's

    @property
    def trip(self) -> Trip:
        return Trip(self.pieces, *self.axes[-1][1:]) if self.axes[-1].size > 1 else Trip(self.pieces)

    def spelling_out(self, axis: CopyAxis, count: int, axes: tuple[CopyAxis, ...], skipped: int = 0) -> "_Sweep":
        """With `count` turns of an axis in each trip, from turn `skipped` on."""
        _, source, target = axis
        pieces = (Piece(a + i * source, b + i * target, size) for i in range(count) for a, b, size in self.pieces)
        offsets = self.source_offset + skipped * source, self.target_offset + skipped * target
        return _Sweep(self.operand, *offsets, tuple(pieces), axes)

    def room_for(self, axis: CopyAxis) -> int:
        copies = max(1, _MOST_PIECES // len(self.pieces))  # seven words, a halfword and a byte are nine pieces
        return min(copies, _REACH // max(1, *map(abs, axis[1:])) + 1, axis.size)


def _pieces(run: int, widest: int, period: int) -> tuple[Piece, ...]:
    """The source repeats every `period` bytes."""
    pieces, done = [], 0
    while done < run:
        size = min(widest, 1 << (run - done).bit_length() - 1)
        pieces.append(Piece(done % period, done, size))
        done += size
    return tuple(pieces)


def _packed(sweep: _Sweep) -> Iterator[_Sweep]:
    """Short axes go into the trip whole, and then as much of the longest as fits."""
    axes = sorted(sweep.axes, key=lambda axis: -axis.size)
    while axes and sweep.room_for(axes[-1]) == axes[-1].size:
        sweep = sweep.spelling_out(axes[-1], axes.pop().size, ())
    longest, *outer = axes or [CopyAxis(1, 0, 0)]
    count = sweep.room_for(longest)
    trips, rest = divmod(longest.size, count)
    yield sweep.spelling_out(longest, count, (*outer, CopyAxis(trips, count * longest[1], count * longest[2])))
    if rest:
        yield from _packed(sweep.spelling_out(longest, rest, tuple(outer), skipped=trips * count))


def _sweeps(block: Block, item_bytes: int, alignment: int | None) -> Iterator[_Sweep]:
    """`alignment` is that of both operands, on a core that needs it."""
    element_axes, run = block.merged()
    axes = tuple(CopyAxis(size, source * item_bytes, target * item_bytes) for size, source, target in element_axes)
    whole = _Sweep(block.operand, block.source_offset * item_bytes, block.target_offset * item_bytes, (), axes)
    strides = (stride for axis in axes for stride in axis[1:])
    widest = math.gcd(alignment, whole.source_offset, whole.target_offset, *strides) if alignment else _WORD
    chunk, is_copy = widest * _MOST_PIECES, block.operand is not None
    chunks, rest = divmod(run * item_bytes, chunk)
    along, period = CopyAxis(chunks, chunk * is_copy, chunk), chunk if is_copy else item_bytes
    if chunks:
        yield from _packed(replace(whole, pieces=_pieces(chunk, widest, period), axes=(*axes, along)))
    if rest:
        yield from _packed(replace(whole, pieces=_pieces(rest, widest, period)).spelling_out(along, 1, axes, chunks))


def _alignment(tensor: Tensor, use: RowUse | None) -> int:
    return math.gcd(_WORD, tensor.dtype.itemsize if tensor.is_constant else tensor.nbytes // use.rows if use else 0)


def copy_kernels(node: Node, loop_for: Callable[[Trip], Function], *, needs_alignment: bool) -> Iterator[Kernel]:
    if blocks_of(node, range(node.row_count)) is None:
        return
    uses = node.rows.inputs + node.rows.outputs if node.rows else (None,) * (len(node.inputs) + 1)
    *sources, target = map(_alignment, node.inputs + node.outputs, uses)

    def sweeps(rows: range) -> Iterator[_Sweep]:
        for block in blocks_of(node, rows) or ():
            alignment = target if block.operand is None else min(target, sources[block.operand])
            yield from _sweeps(block, node.output.dtype.itemsize, alignment if needs_alignment else None)

    def cycles(rows: int) -> int:
        middle = (node.row_count - rows) // 2
        return sum(
            math.prod(axis.size for axis in sweep.axes[:-1])
            * (_LOOP_CYCLES + loop_for(sweep.trip).cycles(trips=sweep.axes[-1].size))
            for sweep in sweeps(range(middle, middle + rows))
        )

    def emit(unit: Unit, call: Call) -> str:
        return "\n".join(_statement(unit, call, node, sweep, loop_for(sweep.trip)) for sweep in sweeps(call.rows))

    trips = [sweep.trip for sweep in sweeps(range(node.row_count))]
    flash_bytes = _CALL_BYTES * len(trips) + node.constant_bytes
    flash_bytes += sum(loop_for(trip).flash_bytes for trip in set(trips))
    yield Kernel("unrolled copy", emit, cache(cycles), flash_bytes, in_place=may_overwrite_input(node))


def _statement(unit: Unit, call: Call, node: Node, sweep: _Sweep, loop: Function) -> str:
    *outer, inner = sweep.axes

    if sweep.operand is None:
        assert isinstance(node.op, Pad)
        start = unit.constant("padding", np.full(_WORD, node.op.value, node.output.dtype), word_aligned=True)
    else:
        start = call.input(sweep.operand)
    source = stepped(at(f"(const uint8_t *){start}", sweep.source_offset), [axis.source_stride for axis in outer])
    target = stepped(at(f"(uint8_t *){call.output(0)}", sweep.target_offset), [axis.target_stride for axis in outer])
    counts = {f"i{k}": axis.size for k, axis in enumerate(outer)}
    return loops(counts, f"{loop.define(unit)}({target},\n        {source}, {inner.size});")
