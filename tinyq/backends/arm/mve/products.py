"""The inner loops of convolutions and dense layers: dot products by VMLADAV, whose sums are in scalar registers.

Only the eight even registers can hold such a sum. A tile uses them all, for two pixels of four channels or one pixel
of eight. That includes LR, which low-overhead loops count in, so these loops end in ordinary branches.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from tinyq.backends.arm.assembler import Assembled, plan_loop
from tinyq.backends.arm.instructions import Address, Register
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, VectorWriter
from tinyq.backends.arm.mve.finishing import GROUP, PARAMETERS, SUM_BYTES, Finish, Frame, each_group

_HALF = GROUP // 2
_HELD = 5  # vectors of weights that stay in registers, beside two of inputs and one of other weights
_EDGE = 2  # steps at each end that stay outside a loop: the first use held weights, and the last may overlap


@dataclass(frozen=True)
class Tile:
    """A step multiplies one vector of each pixel's inputs. Weights are (half, step, channel, lane) for each group."""

    finish: Finish
    item_bytes: int
    lanes: int
    reads: tuple[int, ...]  # where each step's inputs are
    pixel_bytes: int
    is_aligned: bool  # all of those are words
    unroll: int  # the most steps between the edges that are spelled out. A loop needs them evenly spaced
    pixels: int = 2

    @property
    def half_bytes(self) -> int:
        return len(self.reads) * _HALF * self.lanes


@cache
def multiply(tile: Tile) -> Assembled:
    """With pairs, `pixels` is even and their loop is called `pairs`. Otherwise there is one pixel."""
    depth, channels = len(tile.reads) * tile.lanes, tile.finish.channels
    what = "pairs of pixels" if tile.pixels == 2 else "one pixel"
    asm = VectorWriter(f"{channels} channels of {what}, from up to {depth} inputs each", *PARAMETERS)
    with each_group(asm, tile.finish, 2 * tile.half_bytes, one_pixel=tile.pixels == 1) as frame:
        (_pairs if tile.pixels == 2 else _single)(asm, tile, frame)
    return asm.finish()


def _pairs(asm: VectorWriter, tile: Tile, frame: Frame) -> None:
    weights, half = asm.load(frame.table), asm.save(asm.load(frame.sums))
    with asm.repeat(2, on_stack=True):
        held = [_load_weights(asm, tile, weights) for _ in range(min(_HELD, _HALF * len(tile.reads)))]
        streamed = tile.half_bytes - len(held) * tile.lanes
        first, sums = asm.load(frame.input), asm.load(half)
        pointers = first, asm.add(first, tile.pixel_bytes)
        totals = [[Register() for _ in range(_HALF)] for _ in pointers]

        def write(steps: range) -> None:
            """Each load comes between two multiplies, and so takes no time of its own."""
            inputs = [_load_inputs(asm, tile, first, steps[0])]
            for step in steps:
                for channel in range(_HALF):
                    index = step * _HALF + channel
                    own = held[index] if index < len(held) else _load_weights(asm, tile, weights)
                    _accumulate(asm, tile, step, totals[0][channel], inputs[0], own)
                    if channel == 0:
                        inputs[1:] = [_load_inputs(asm, tile, pointers[1], step)]
                    elif channel == _HALF - 1 and step + 1 in steps:
                        inputs[0] = _load_inputs(asm, tile, first, step + 1)
                    _accumulate(asm, tile, step, totals[1][channel], inputs[1], own)

        pairs = asm.op("lsrs", asm.load(frame.pixels), 1)
        with asm.count_down(asm.save(pairs) if _plan(tile)[1] else pairs, "pairs"):
            _each_step(asm, tile, write)
            asm.advance(weights, -streamed)
            for own in totals:
                _store(asm, own, sums, SUM_BYTES)
        asm.advance(weights, streamed)
        asm.move_slot(half, VECTOR_BYTES)


def _single(asm: VectorWriter, tile: Tile, frame: Frame) -> None:
    source, weights = asm.load(frame.input), asm.load(frame.table)
    halves = [(pointer, [Register() for _ in range(_HALF)]) for pointer in (weights, asm.add(weights, tile.half_bytes))]

    def write(steps: range) -> None:
        for step in steps:
            inputs = _load_inputs(asm, tile, source, step)
            for pointer, totals in halves:
                for total in totals:
                    _accumulate(asm, tile, step, total, inputs, _load_weights(asm, tile, pointer))

    _each_step(asm, tile, write)
    sums = asm.load(frame.sums)
    for _, totals in halves:
        _store(asm, totals, sums, VECTOR_BYTES)


def _plan(tile: Tile) -> tuple[int, int, int]:
    return plan_loop(len(tile.reads) - 2 * _EDGE, tile.unroll)


def _each_step(asm: VectorWriter, tile: Tile, write: Callable[[range], None]) -> None:
    (before, turns, unroll), count = _plan(tile), len(tile.reads)
    if not turns:
        return write(range(count))
    write(range(_EDGE + before))
    with asm.repeat(turns):
        write(range(_EDGE + before, _EDGE + before + unroll))
    write(range(count - _EDGE, count))


def _load_inputs(asm: VectorWriter, tile: Tile, pointer: Register, step: int) -> Register:
    here, following = (*tile.reads, 2 * tile.pixel_bytes if tile.pixels == 2 else tile.reads[-1])[step : step + 2]
    if tile.lanes * tile.item_bytes < VECTOR_BYTES:
        return asm.load_vector(pointer, 1, 2, then=following - here)
    return asm.load_vector(pointer, 4 if tile.is_aligned else 1, then=following - here)


def _load_weights(asm: VectorWriter, tile: Tile, pointer: Register) -> Register:
    return asm.load_vector(pointer, *((4,) if tile.lanes == VECTOR_BYTES else (1, 2)), then=tile.lanes)


def _accumulate(asm: VectorWriter, tile: Tile, step: int, total: Register, inputs: Register, weights: Register) -> None:
    asm.op(f"vmladav{'a' * (step > 0)}.s{8 * VECTOR_BYTES // tile.lanes}", inputs, weights, into=total)


def _store(asm: VectorWriter, totals: list[Register], sums: Register, then: int) -> None:
    for pair, advance in zip(list(pairwise(totals))[::2], (8, then - 8), strict=True):
        asm.effect("strd", *pair, Address(sums, 0, advance))
