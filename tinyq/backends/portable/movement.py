"""Copies. The planner drops most of them by placing tensors inside each other."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tinyq.backends.blocks import Block, CopyAxis, blocks_of, may_overwrite_input
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function, narrowest
from tinyq.codegen.formula import formula_statements
from tinyq.codegen.text import block, loops
from tinyq.codegen.unit import Unit, c_type
from tinyq.formula.expression import Formula, literal
from tinyq.graph import Node
from tinyq.ops.movement import Pad, Take

_SHORTEST_CALL_BYTES = 8

_COPY = """
const uint8_t *from = (const uint8_t *)source;
uint8_t *to = (uint8_t *)destination;
/* Compilers merge these into word accesses where the core allows it, and no aliasing rule is broken. */
for (; bytes >= 4; bytes -= 4, from += 4, to += 4) {
    const uint8_t a = from[0], b = from[1], c = from[2], d = from[3];
    to[0] = a, to[1] = b, to[2] = c, to[3] = d;
}
for (; bytes > 0; bytes--) *to++ = *from++;"""


def _split(part: Block, itemsize: int) -> tuple[list[CopyAxis], int]:
    """The axes to loop over, and the run of elements that is worth a call in each turn."""
    axes, run = part.merged()
    is_short = run > 1 and run * itemsize < _SHORTEST_CALL_BYTES
    return ([*axes, CopyAxis(run, 1, 1)], 1) if is_short else (axes, run)


def _index(offset: int, strides: Iterable[int]) -> str:
    terms = [f"i{k}" if stride == 1 else f"i{k} * {stride}" for k, stride in enumerate(strides)]
    return " + ".join([str(offset), *terms] if offset or not terms else terms)


def _copy(unit: Unit, dtype: np.dtype[Any], source_index: str, destination_index: str, run: int) -> str:
    if run == 1:
        return f"to[{destination_index}] = from[{source_index}];"
    arguments = {
        "void *destination": f"&to[{destination_index}]",
        "const void *source": f"&from[{source_index}]",
        "int32_t bytes": run * dtype.itemsize,
    }
    return call_function(unit, "copy", arguments, _COPY)


def _with_pointers(call: Call, dtype: np.dtype[Any], operand: int, body: str) -> str:
    element = c_type(dtype)
    return block("", f"const {element} *from = {call.input(operand)};\n{element} *to = {call.output(0)};\n{body}")


def _run_cycles(run_bytes: int) -> int:
    return 8 if run_bytes < _SHORTEST_CALL_BYTES else 12 + 2 * run_bytes


def _fill(unit: Unit, call: Call, node: Node, index: str, run: int) -> str:
    assert isinstance(node.op, Pad)
    _, (value,) = formula_statements(unit, Formula((), (literal(node.op.value, node.output.dtype),)), [])
    element = c_type(node.output.dtype)
    arguments = {f"{element} *to": f"{call.output(0)} + {index}", f"{element} value": value, "int32_t count": run}
    return call_function(unit, "fill", arguments, loops({"i": "count"}, "to[i] = value;"))


def kernel(node: Node) -> Kernel:
    dtype = node.output.dtype

    def emit_block(unit: Unit, call: Call, part: Block) -> str:
        axes, run = part.merged() if part.operand is None else _split(part, dtype.itemsize)
        counts = {f"i{k}": axis.size for k, axis in enumerate(axes)}
        target = _index(part.target_offset, (axis.target_stride for axis in axes))
        if part.operand is None:
            return loops(counts, _fill(unit, call, node, target, run))
        source = _index(part.source_offset, (axis.source_stride for axis in axes))
        return _with_pointers(call, dtype, part.operand, loops(counts, _copy(unit, dtype, source, target, run)))

    def emit(unit: Unit, call: Call) -> str:
        return "\n".join(emit_block(unit, call, part) for part in blocks_of(node, call.rows) or ())

    whole = [_split(part, dtype.itemsize) for part in blocks_of(node, range(node.row_count)) or ()]
    cycles = sum(math.prod(axis.size for axis in axes) * _run_cycles(run * dtype.itemsize) for axes, run in whole)
    flash_bytes = 2 * CALL_BYTES * len(whole) + node.constant_bytes
    return Kernel("portable copy", emit, _banded(node, cycles), flash_bytes, in_place=may_overwrite_input(node))


def _banded(node: Node, whole_cycles: int) -> Callable[[int], int]:
    return lambda rows: CALL_CYCLES + whole_cycles * rows // node.row_count


def take(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, Take)
    shape, dtype = node.inputs[0].shape, node.output.dtype
    outer, inner, count = math.prod(shape[: op.axis]), math.prod(shape[op.axis + 1 :]), len(op.indices)
    indices = np.array(op.indices, narrowest(op.indices, (np.uint8, np.uint16, np.int32)))

    def emit(unit: Unit, call: Call) -> str:
        source = f"(i0 * {shape[op.axis]} + {unit.constant('indices', indices)}[i1]) * {inner}"
        copy = _copy(unit, dtype, source, f"(i0 * {count} + i1) * {inner}", inner)
        sizes = {"i0": outer, "i1": count}
        banded = "i0" if outer > 1 else "i1"  # a band of repeated rows has the same indices as the first rows
        sizes[banded] = sizes[banded] // node.row_count * len(call.rows)
        return _with_pointers(call, dtype, 0, loops(sizes, copy))

    cycles = _banded(node, outer * count * (4 + _run_cycles(inner * dtype.itemsize)))
    return Kernel("portable take", emit, cycles, 3 * CALL_BYTES + indices.nbytes + node.constant_bytes)
