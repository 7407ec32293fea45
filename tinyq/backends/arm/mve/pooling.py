"""Pools, sums and maxima, with a channel in each lane. Tail predication covers the channels that fill no vector."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.dsp.calls import call_to
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, VectorWriter
from tinyq.backends.arm.mve.blocks import Blocks, vectors
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import at
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.ops.pooling import MaxPool, Pool
from tinyq.ops.reduction import Maximum, Sum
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


def reduction_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op, source, result = node.op, node.inputs[0].dtype if node.inputs else None, node.output.dtype
    if not isinstance(op, Sum | Maximum) or source not in (np.int8, np.int16, np.int32):
        return
    if result != (np.int32 if isinstance(op, Sum) else source):
        return
    rows_accumulate = node.rows is not None and node.rows.outputs[0] is None

    def function(resumes: bool) -> Assembled:
        return _reduce(isinstance(op, Maximum), node.inputs[0].dtype.itemsize, op.inner, resumes)

    def sizes(rows: int) -> tuple[int, int]:
        return (1, op.extent * rows // node.row_count) if rows_accumulate else (rows, op.extent)

    def emit(unit: Unit, call: Call) -> str:
        own = function(rows_accumulate and call.rows.start > 0)
        return call_to(unit, "reduce", own, call.input(0), call.output(0), *sizes(len(call.rows)))

    def cycles(rows: int) -> int:
        outer, extent = sizes(rows)
        return function(False).cycles(
            outer=outer, extent=extent, vectors=vectors(extent * node.inputs[0].dtype.itemsize)
        )

    yield Kernel("helium reduction", emit, cycles, function(False).code_bytes)


@cache
def _reduce(is_maximum: bool, size: int, inner: int, resumes: bool) -> Assembled:
    """A band that `resumes` starts from the output of the one before."""
    summary = f"The {'maxima' if is_maximum else 'sums'} of {inner} columns" + ", continued" * resumes
    asm = VectorWriter(summary, "const void *input", "void *output", "int32_t outer", "int32_t extent")
    block, output, outer, extent = asm.arguments
    lane_bytes, start = (size, -1 << 8 * size - 1) if is_maximum else (4, 0)
    lanes, suffix = VECTOR_BYTES // lane_bytes, {1: "b", 2: "h", 4: ""}[lane_bytes]

    def columns(count: int) -> None:
        masked = count < lanes
        total = asm.load_vector(output, lane_bytes, masked=masked) if resumes else asm.splat(start, lane_bytes)
        source = asm.op("mov", first)
        with asm.hardware_loop(extent, "extent"):
            values = asm.load_vector(source, size, lane_bytes, then=inner * size, masked=masked)
            asm.vector(f"vmax.s{8 * size}" if is_maximum else "vadd.i32", total, values, into=total)
        asm.store_vector(total, output, lane_bytes, then=count * lane_bytes, masked=masked)
        asm.advance(first, count * size)

    if inner % lanes and inner > 1:
        asm.limit_lanes(asm.constant(inner % lanes), lane_bytes)
    block_bytes = asm.op("mul", extent, asm.constant(inner * size))
    with asm.count_down(outer, "outer"):
        first = asm.op("mov", block)
        if inner == 1:
            total = asm.load(output, kind=f"ldr{suffix}") if resumes else asm.constant(start)
            with asm.hardware_loop(extent, "vectors", size):
                values = asm.load_vector(first, size, then=VECTOR_BYTES)
                asm.op(f"{'vmaxv' if is_maximum else 'vaddva'}.s{8 * size}", values, into=total)
            asm.store(total, output, kind=f"str{suffix}")
            asm.advance(output, lane_bytes)
        else:
            if inner >= lanes:
                with asm.repeat(inner // lanes):
                    columns(lanes)
            if inner % lanes:
                columns(inner % lanes)
        asm.op("add", block, block_bytes, into=block)
    return asm.finish()
