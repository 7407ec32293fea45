"""The loop under copies, concatenations, pads and transposes; and copies and fills of scratch."""

from collections.abc import Iterator
from functools import cache, partial

from tinyq.backends.arm.assembler import Assembled, ThumbWriter, sweep
from tinyq.backends.arm.calls import Function
from tinyq.backends.arm.instructions import STORES, UNSIGNED_LOADS
from tinyq.backends.copies import PARAMETERS, Trip, copy_kernels
from tinyq.backends.kernel import Kernel
from tinyq.graph import Node
from tinyq.targets import Target

PIECE_BYTES = 32  # what a whole table or buffer is rounded up to


def movement_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    return copy_kernels(node, partial(_loop, core), needs_alignment=False)


@cache
def _loop(core: Target, trip: Trip) -> Function:
    """Last piece first, so that the final accesses are at offset 0 and advance the pointers for nothing."""
    asm = ThumbWriter(trip.summary, *PARAMETERS, core=core)
    target, source, trips = asm.arguments
    with asm.count_down(trips, "trips"):
        reads = dict.fromkeys((piece.source, piece.size) for piece in reversed(trip.pieces))
        values = {(offset, size): asm.load(source, offset, UNSIGNED_LOADS[size]) for offset, size in reads}
        asm.advance(source, trip.source_step)
        for piece in reversed(trip.pieces):
            asm.store(values[piece.source, piece.size], target, piece.target, STORES[piece.size])
        asm.advance(target, trip.target_step)
    return Function("copy", asm.finish())


@cache
def copy_rows(row_bytes: int, source_step: int, target_step: int, core: Target) -> Assembled:
    """By words, whether or not they are aligned, and then by bytes."""
    asm = ThumbWriter(f"Copies rows of {row_bytes} bytes.", "const void *source", "void *target", "int rows", core=core)
    source, target, rows = asm.arguments

    def copy(count: int, size: int = 4) -> None:
        suffix = "b" * (size == 1)
        for index, value in [
            (index, asm.load(source, size * index, "ldr" + suffix)) for index in reversed(range(count))
        ]:
            asm.store(value, target, size * index, "str" + suffix)
        asm.advance(source, size * count)
        asm.advance(target, size * count)

    with asm.count_down(rows, "rows"):
        sweep(asm, row_bytes // 4, PIECE_BYTES // 4, copy)
        copy(row_bytes % 4, size=1)
        asm.advance(source, source_step - row_bytes)
        asm.advance(target, target_step - row_bytes)
    return asm.finish()


@cache
def fill(core: Target) -> Assembled:
    asm = ThumbWriter(f"Fills pieces of {PIECE_BYTES} bytes.", "void *target", "uint32_t word", "int pieces", core=core)
    target, word, pieces = asm.arguments
    with asm.count_down(pieces, "pieces"):
        for offset in reversed(range(0, PIECE_BYTES, 4)):
            asm.store(word, target, offset)
        asm.advance(target, PIECE_BYTES)
    return asm.finish()
