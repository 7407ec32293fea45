"""Copies and fills of scratch."""

from functools import cache

from tinyq.backends.arm.assembler import Assembled, ThumbWriter, plan_loop
from tinyq.targets import Target

PIECE_BYTES = 32  # what a whole table or buffer is rounded up to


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

    first, trips, unroll = plan_loop(row_bytes // 4, PIECE_BYTES // 4)
    with asm.count_down(rows, "rows"):
        copy(first)
        if trips:
            with asm.repeat(trips):
                copy(unroll)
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
