"""Sums and maxima along an axis, with a column in each lane, or across the lanes where there is one column."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.calls import call_to
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, VectorWriter
from tinyq.backends.arm.mve.blocks import vectors
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.reduction import Maximum, Sum
from tinyq.targets import Target


def reduction_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op, source, result = node.op, node.inputs[0].dtype if node.inputs else None, node.output.dtype
    if not isinstance(op, Sum | Maximum) or source not in (np.int8, np.int16, np.int32):
        return
    if result != (np.int32 if isinstance(op, Sum) else source):
        return

    def function(resumes: bool) -> Assembled:
        return _reduce(isinstance(op, Maximum), node.inputs[0].dtype.itemsize, op.inner, resumes)

    def emit(unit: Unit, call: Call) -> str:
        outer, extent, resumes = op.band(call.rows)
        return call_to(unit, "reduce", function(resumes), call.input(0), call.output(0), outer, extent)

    def cycles(rows: int) -> int:
        outer, extent, _ = op.band(range(rows))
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
