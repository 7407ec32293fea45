"""Copies, concatenations, pads and state windows, where their runs are long enough for vectors."""

import math
from collections.abc import Iterator

from tinyq.backends.arm.mve.assembler import VECTOR_BYTES
from tinyq.backends.arm.mve.blocks import copy, fill, vectors
from tinyq.backends.blocks import Block, blocks_of, may_overwrite_input
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES
from tinyq.codegen.text import loops, plus, times, wrapped
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.movement import Pad
from tinyq.targets import Target

_SHORTEST_MEAN_RUN = 2 * VECTOR_BYTES  # below which the calls cost more than copying by words
_TURN_CYCLES = 6  # of the compiled C


def _runs(node: Node, rows: range) -> list[tuple[int, int]]:
    """For each block, how many runs it has, and the bytes in one."""
    merged = (block.merged() for block in blocks_of(node, rows) or ())
    return [(math.prod(axis.size for axis in axes), run * node.output.dtype.itemsize) for axes, run in merged]


def movement_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    runs, dtype = _runs(node, range(node.row_count)), node.output.dtype
    if not runs or sum(count * (size - _SHORTEST_MEAN_RUN) for count, size in runs) < 0:
        return
    if isinstance(node.op, Pad) and (dtype.kind != "i" or dtype.itemsize > 4):
        return

    def emit(unit: Unit, call: Call) -> str:
        return "\n".join(_statement(unit, call, node, block) for block in blocks_of(node, call.rows) or ())

    def cycles(rows: int) -> int:
        return whole_cycles * rows // node.row_count + _TURN_CYCLES * len(runs)

    whole_cycles = sum(count * (_TURN_CYCLES + copy().cycles(vectors=vectors(size))) for count, size in runs)
    flash_bytes = CALL_BYTES * len(runs) + node.constant_bytes
    in_place = may_overwrite_input(node)
    yield Kernel("helium copy", emit, cycles, flash_bytes, in_place=in_place, shared_bytes=copy().code_bytes)


def _statement(unit: Unit, call: Call, node: Node, block: Block) -> str:
    (axes, run), size = block.merged(), node.output.dtype.itemsize

    def pointer(start: str, offset: int, strides: list[int]) -> str:
        return plus(start, offset, *(times(f"i{k}", stride) for k, stride in enumerate(strides)))

    target = pointer(call.output(0), block.target_offset, [axis.target_stride for axis in axes])
    if block.operand is None:
        assert isinstance(node.op, Pad)
        function, source = unit.define("fill", fill(size).text), str(int(node.op.value))
    else:
        function = unit.define("copy", copy().text)
        source = pointer(call.input(block.operand), block.source_offset, [axis.source_stride for axis in axes])
    counts = {f"i{k}": axis.size for k, axis in enumerate(axes)}
    return loops(counts, wrapped(f"{function}({target}, {source}, {run * size});"))
