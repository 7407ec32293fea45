"""Copies. The planner drops most of them by placing tensors inside each other."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.text import CALL_BYTES, CALL_CYCLES, call_function, narrowest
from tinyq.codegen.formula import formula_statements
from tinyq.codegen.text import block, loops
from tinyq.codegen.unit import Unit, c_type
from tinyq.formula.expression import Formula, literal
from tinyq.graph import Node
from tinyq.ops.movement import Concatenate, Pad, Strided, Take, c_order_strides, row_axis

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


@dataclass(frozen=True)
class _Move:
    """Copies a block of elements from an input to the output. An axis is (size, input stride, output stride)."""

    operand: int
    axes: tuple[tuple[int, int, int], ...]
    input_offset: int = 0
    output_offset: int = 0

    def split(self, itemsize: int) -> tuple[list[tuple[int, int, int]], int]:
        """The axes to loop over, merged where possible, and the run of elements to copy in each turn."""
        merged: list[tuple[int, int, int]] = []
        for size, source, destination in (axis for axis in self.axes if axis[0] != 1):
            if merged and merged[-1][1:] == (size * source, size * destination):
                size *= merged.pop()[0]
            merged.append((size, source, destination))
        if merged and merged[-1][1:] == (1, 1) and merged[-1][0] * itemsize >= _SHORTEST_CALL_BYTES:
            return merged[:-1], merged[-1][0]
        return merged, 1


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


def _constant_bytes(node: Node) -> int:
    return sum(tensor.nbytes for tensor in node.inputs if tensor.is_constant)


def _kernel(
    node: Node,
    name: str,
    moves: Callable[[range], list[_Move]],
    *,
    fill: Callable[[Unit, Call], str] | None = None,
    in_place: bool = False,
) -> Kernel:
    """`moves` gives those of a band of rows, counted from the start of the band's operands."""
    dtype = node.output.dtype

    def emit_move(unit: Unit, call: Call, move: _Move) -> str:
        axes, run = move.split(dtype.itemsize)
        source = _index(move.input_offset, (axis[1] for axis in axes))
        destination = _index(move.output_offset, (axis[2] for axis in axes))
        body = loops({f"i{k}": axis[0] for k, axis in enumerate(axes)}, _copy(unit, dtype, source, destination, run))
        return _with_pointers(call, dtype, move.operand, body)

    def emit(unit: Unit, call: Call) -> str:
        copies = (emit_move(unit, call, move) for move in moves(call.rows))
        return "\n".join([*([fill(unit, call)] if fill else []), *copies])

    whole = moves(range(node.row_count))
    cycles = 4 * node.output.size if fill else 0
    for move in whole:
        axes, run = move.split(dtype.itemsize)
        cycles += math.prod(axis[0] for axis in axes) * _run_cycles(run * dtype.itemsize)
    flash_bytes = 2 * CALL_BYTES * len(whole) + _constant_bytes(node)
    return Kernel(f"portable {name}", emit, _banded(node, cycles), flash_bytes, in_place=in_place)


def _banded(node: Node, whole_cycles: int) -> Callable[[int], int]:
    return lambda rows: CALL_CYCLES + whole_cycles * rows // node.row_count


def _resized(shape: tuple[int, ...], axis: int | None, size: int) -> tuple[int, ...]:
    return tuple(size if own == axis else whole for own, whole in enumerate(shape))


def reshape(node: Node) -> Kernel:
    return _kernel(node, "copy", lambda rows: [_Move(0, ((node.output.size, 1, 1),))], in_place=True)


def strided(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, Strided)

    def moves(rows: range) -> list[_Move]:
        shape, offset = op.shape, op.offset
        if node.rows and (use := node.rows.inputs[0]):
            shape, offset = _resized(shape, row_axis(shape), len(rows)), offset % (node.inputs[0].size // use.rows)
        return [_Move(0, tuple(zip(shape, op.strides, c_order_strides(op.shape), strict=True)), input_offset=offset)]

    # A contiguous slice only moves its elements down.
    return _kernel(node, "strided copy", moves, in_place=bool(op.aliases(node)))


def concatenate(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, Concatenate)
    widths = [tensor.size // op.outer for tensor in node.inputs]
    offsets = list(accumulate(widths, initial=0))

    def moves(rows: range) -> list[_Move]:
        blocks = op.outer // node.row_count * len(rows)
        return [
            _Move(i, ((blocks, width, offsets[-1]), (width, 1, 1)), output_offset=offsets[i])
            for i, width in enumerate(widths)
            if width
        ]

    return _kernel(node, "concatenate", moves)


def pad(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, Pad)
    shape, dtype = node.inputs[0].shape, node.output.dtype
    axis, strides = row_axis(op.padded_shape(node)), c_order_strides(op.padded_shape(node))

    def fill(unit: Unit, call: Call) -> str:
        _, (value,) = formula_statements(unit, Formula((), (literal(op.value, dtype),)), [])
        element, count = c_type(dtype), node.output.size // node.row_count * len(call.rows)
        arguments = {f"{element} *to": call.output(0), f"{element} value": value, "int32_t count": count}
        return call_function(unit, "fill", arguments, loops({"i": "count"}, "to[i] = value;"))

    def moves(rows: range) -> list[_Move]:
        band, before = shape, [before for before, _ in op.widths]
        if axis is not None and node.rows and (use := node.rows.inputs[0]):
            band, before[axis] = _resized(shape, axis, len(use.span(rows))), max(0, before[axis] - rows.start)
        offset = sum(width * stride for width, stride in zip(before, strides, strict=True))
        axes = tuple(zip(band, c_order_strides(shape), strides, strict=True))
        return [_Move(0, axes, output_offset=offset)] if all(band) else []

    return _kernel(node, "pad", moves, fill=fill)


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
    return Kernel("portable take", emit, cycles, 3 * CALL_BYTES + indices.nbytes + _constant_bytes(node))
