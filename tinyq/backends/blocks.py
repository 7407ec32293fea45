"""Every operator that only moves elements, as a list of rectangular blocks to copy or fill."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from tinyq.graph import Node, Shape
from tinyq.ops.movement import Concatenate, Pad, Push, Reshape, Strided, Take, c_order_strides, row_axis

_MOST_PROGRESSIONS = 4  # of a Take's indices; more are better read from a table


class CopyAxis(NamedTuple):
    size: int
    source_stride: int
    target_stride: int


@dataclass(frozen=True)
class Block:
    """Goes from an input to the output; with no `operand`, it is filled with a pad's value. All counts are elements."""

    operand: int | None
    axes: tuple[CopyAxis, ...]
    source_offset: int = 0
    target_offset: int = 0

    def merged(self) -> tuple[list[CopyAxis], int]:
        """The fewest axes to loop over, and the run of neighbouring elements to do in each turn."""
        axes: list[CopyAxis] = []
        for size, source, target in (axis for axis in self.axes if axis.size != 1):
            if axes and axes[-1][1:] == (size * source, size * target):
                size *= axes.pop().size
            axes.append(CopyAxis(size, source, target))
        is_run = axes and axes[-1][1:] == (int(self.operand is not None), 1)
        return (axes[:-1], axes[-1].size) if is_run else (axes, 1)


def blocks_of(node: Node, rows: range) -> list[Block] | None:
    """Those of a band of rows, in order, counted from the start of its operands. None for any other operator."""
    op = node.op
    match op:
        case Reshape():
            found = [Block(0, (_run(node.output.size),))]
        case Strided():
            found = [_strided(node, op, rows)]
        case Concatenate():
            found = list(_concatenated(node, op, rows))
        case Pad():
            found = list(_padded(node, op, rows))
        case Push():
            found = _pushed(node, op)
        case Take() if len(taken := _taken(node, op, rows)) <= _MOST_PROGRESSIONS:
            found = taken
        case _:
            return None
    return [block for block in found if all(axis.size for axis in block.axes)]


def may_overwrite_input(node: Node) -> bool:
    """A reshape or a contiguous slice only moves its elements down."""
    return isinstance(node.op, Reshape | Strided) and bool(node.op.aliases(node))


def _run(size: int) -> CopyAxis:
    return CopyAxis(size, 1, 1)


def _resized(shape: Shape, axis: int | None, size: int) -> Shape:
    return tuple(size if own == axis else whole for own, whole in enumerate(shape))


def _strided(node: Node, op: Strided, rows: range) -> Block:
    shape, offset = op.shape, op.offset
    if node.rows and (use := node.rows.inputs[0]):
        shape, offset = _resized(shape, row_axis(shape), len(rows)), offset % (node.inputs[0].size // use.rows)
    return Block(0, tuple(map(CopyAxis, shape, op.strides, c_order_strides(op.shape))), source_offset=offset)


def _concatenated(node: Node, op: Concatenate, rows: range) -> Iterator[Block]:
    widths = [tensor.size // op.outer for tensor in node.inputs]
    offsets, count = list(accumulate(widths, initial=0)), op.outer // node.row_count * len(rows)
    for operand, width in enumerate(widths):
        yield Block(operand, (CopyAxis(count, width, offsets[-1]), _run(width)), target_offset=offsets[operand])


def _padded(node: Node, op: Pad, rows: range) -> Iterator[Block]:
    """The two borders of each axis, within the interior of the axes before it; and then the interior."""
    shape, widths = node.inputs[0].shape, list(op.widths)
    axis, strides = row_axis(op.padded_shape(node)), c_order_strides(op.padded_shape(node))
    if axis is not None and node.rows and (use := node.rows.inputs[0]):
        shape, before = _resized(shape, axis, len(use.span(rows))), min(max(0, use.pad - rows.start), len(rows))
        widths[axis] = before, len(rows) - before - shape[axis]
    offset = 0
    outer: tuple[CopyAxis, ...] = ()
    for size, (before, after), stride in zip(shape, widths, strides, strict=True):
        for first, width in ((0, before), (before + size, after)):
            yield Block(None, (*outer, CopyAxis(width * stride, 0, 1)), target_offset=offset + first * stride)
        outer, offset = (*outer, CopyAxis(size, 0, stride)), offset + before * stride
    yield Block(0, tuple(map(CopyAxis, shape, c_order_strides(node.inputs[0].shape), strides)), target_offset=offset)


def _pushed(node: Node, op: Push) -> list[Block]:
    """One move serves all of the window's blocks: what spills from each into the one before is then overwritten."""
    width, new = node.output.size // op.outer, node.inputs[1].size // op.outer
    return [
        Block(0, (_run(node.output.size - new),), source_offset=new),
        Block(1, (CopyAxis(op.outer, new, width), _run(new)), target_offset=width - new),
    ]


def _taken(node: Node, op: Take, rows: range) -> list[Block]:
    """A block for each stretch of evenly spaced indices, or one for indices that are each repeated alike."""
    shape, indices = node.inputs[0].shape, op.indices
    outer, inner = math.prod(shape[: op.axis]), math.prod(shape[op.axis + 1 :])
    if outer > 1:
        outer = outer // node.row_count * len(rows)
    else:  # a band of repeated rows has the same indices as the first rows
        indices = indices[: len(indices) // node.row_count * len(rows)]
    times = indices.count(indices[0])
    times = times if indices == tuple(index for index in indices[::times] for _ in range(times)) else 1
    distinct, found, first = indices[::times], [], 0
    while first < len(distinct):
        step, end = distinct[min(first + 1, len(distinct) - 1)] - distinct[first], first + 1
        while end < len(distinct) and distinct[end] - distinct[end - 1] == step:
            end += 1
        along = CopyAxis(end - first, step * inner, times * inner), CopyAxis(times, 0, inner), _run(inner)
        axes = CopyAxis(outer, shape[op.axis] * inner, len(op.indices) * inner), *along
        found.append(Block(0, axes, distinct[first] * inner, first * times * inner))
        first = end
    return found
