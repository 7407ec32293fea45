"""Maximum and average pools, with a channel in each lane. Tail predication covers the channels that fill no vector."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, VectorWriter
from tinyq.backends.arm.mve.blocks import Blocks, vectors
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import at
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.ops.pooling import MaxPool, Pool
from tinyq.targets import Target

_MOST_TAPS = 160  # which are all spelled out, within the reach of a low-overhead loop
_LINE_PIXELS = 1 << 16, 8
_MOST_RECIPROCALS = 1024


def pool_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op, size = node.op, node.output.dtype.itemsize
    if not isinstance(op, Pool) or op.window.taps > _MOST_TAPS:
        return
    window, is_maximum = op.window, isinstance(op, MaxPool)
    # A rounding product with a reciprocal that is a little too large takes ties away from zero, as an average must. It
    # is exact while the largest sum, times the count, is below a quarter of the lane's range.
    exact = (lane for lane in (2, 4) if window.taps**2 << 8 * size - 1 < 1 << 8 * lane - 2)
    lane_bytes = size if is_maximum else next(exact, 0)
    counts = np.outer(list(map(len, window.y.taps_inside())), list(map(len, window.x.taps_inside())))
    is_uneven = not is_maximum and window.is_padded
    if not lane_bytes or (is_uneven and counts.size > _MOST_RECIPROCALS):
        return
    table = _reciprocals(counts, lane_bytes) if is_uneven else None
    whole = Blocks(window, size, op.low * is_maximum, window.channels * size)
    for blocks in whole.sizes(*_LINE_PIXELS[: 1 + window.is_padded]):
        yield _pool_offer(blocks, _pool_line(is_maximum, blocks, lane_bytes, op.low, op.high), table)


def _reciprocals(counts: Array, lane_bytes: int) -> Array:
    half = 1 << 8 * lane_bytes - 1
    return np.minimum(half // counts.astype(np.int64) + 1, half - 1).astype(np.uint32)


def _pool_offer(blocks: Blocks, function: Assembled, table: Array | None) -> Kernel:
    def emit(unit: Unit, call: Call) -> str:
        start = f"{unit.define('pool_line', function.text)}(source, target, block_rows * columns"
        if table is None:
            return blocks.call(unit, call, "pool", f"{start});", 0)
        own = at(unit.constant("reciprocals", table), call.rows.start * table.shape[1])
        return blocks.call(unit, call, "pool", f"{start}, table);\ntable += block_rows * columns;", 0, own)

    def cycles(rows: int) -> int:
        return blocks.cycles(rows, lambda height, width: function.cycles(pixels=height * width))

    flash_bytes = function.code_bytes + blocks.code_bytes + (0 if table is None else table.nbytes)
    return Kernel("helium pool", emit, cache(cycles), flash_bytes, blocks.staged_bytes)


def _pool_line(is_maximum: bool, blocks: Blocks, lane_bytes: int, low: int, high: int) -> Assembled:
    """Padding takes no part in an average, so a padded one reads each pixel's reciprocal from a table."""
    taps, size, channels, bits = blocks.tap_offsets, blocks.item_bytes, blocks.window.channels, 8 * lane_bytes
    summary = f"The {'maximum' if is_maximum else 'average'} of {len(taps)} taps, for a line of pixels"
    own = ["const uint32_t *reciprocals"] * (not is_maximum and blocks.window.is_padded)
    asm = VectorWriter(summary, "const void *input", "void *output", "int32_t pixels", *own)
    corner, pixel, pixels, *table = asm.arguments
    limits, step = np.iinfo(f"i{size}"), VECTOR_BYTES // lane_bytes * size
    ends = ("vmax", low, limits.min), ("vmin", high, limits.max)
    bounds = [(name, asm.splat(bound, lane_bytes)) for name, bound, limit in ends if bound != limit]
    reciprocal = None if is_maximum or table else asm.constant(int(_reciprocals(np.array(len(taps)), lane_bytes)))
    with asm.count_down(pixels, "pixels"):
        source, target = asm.op("mov", corner), asm.op("mov", pixel)
        if table:
            reciprocal = asm.load(table[0])
            asm.advance(table[0], 4)
        with asm.hardware_loop(channels, vectors(channels * lane_bytes), lane_bytes):
            moves = (following - here for here, following in zip(taps, (*taps[1:], step), strict=True))
            total = asm.load_vector(source, size, lane_bytes, then=next(moves))
            for move in moves:
                values = asm.load_vector(source, size, lane_bytes, then=move)
                total = asm.vector(f"vmax.s{bits}" if is_maximum else f"vadd.i{bits}", total, values)
            if reciprocal:
                total = asm.vector(f"vqrdmulh.s{bits}", total, reciprocal)
            for name, bound in bounds:
                total = asm.vector(f"{name}.s{bits}", total, bound)
            asm.store_vector(total, target, size, lane_bytes, then=step)
        asm.advance(corner, blocks.line_step)
        asm.advance(pixel, blocks.pixel_bytes)
    return asm.finish()
