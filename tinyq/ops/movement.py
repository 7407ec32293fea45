"""Operators that move elements without changing them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tinyq.graph import Alias, Array, Node, Operator, Rows, RowUse, Shape


def c_order_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcast_strides(shape: Shape) -> Shape:
    """Those with which an axis of length 1 can be read as one of any length."""
    return tuple(stride if size > 1 else 0 for size, stride in zip(shape, c_order_strides(shape), strict=True))


def with_rank(shape: Shape, rank: int) -> Shape:
    """With the leading axes of length 1 that broadcasting adds."""
    return (1,) * (rank - len(shape)) + shape


def padded(shape: Sequence[int], widths: Sequence[Sequence[int]]) -> Shape:
    """`widths` has a pair for each axis."""
    return tuple(size + sum(pair) for size, pair in zip(shape, widths, strict=True))


def row_axis(shape: Shape) -> int | None:
    """The first axis longer than 1."""
    return next((axis for axis, size in enumerate(shape) if size > 1), None)


class Reshape(Operator):
    """The same bytes under another shape."""

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return inputs

    def aliases(self, node: Node) -> tuple[Alias, ...]:
        return (Alias(node.output, node.inputs[0]),)


@dataclass(frozen=True, eq=False)
class Strided(Operator):
    """Slices and transposes: output index i, within `shape`, is input element offset + sum(i * strides)."""

    offset: int
    shape: Shape
    strides: Shape

    def indices(self) -> Array:
        axes = (np.arange(size) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return np.ravel(sum(np.ix_(*axes), np.int64(self.offset)))

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return [inputs[0].reshape(len(inputs[0]), -1)[:, self.indices()]]

    def aliases(self, node: Node) -> tuple[Alias, ...]:
        axes = zip(self.shape, self.strides, c_order_strides(self.shape), strict=True)
        if any(size > 1 and stride != dense for size, stride, dense in axes):
            return ()
        return (Alias(node.output, node.inputs[0], self.offset * node.output.dtype.itemsize),)

    def rows(self, node: Node) -> Rows | None:
        """Where each output row comes from a stretch of the input of its own, as in a slice but not a transpose."""
        axis = row_axis(self.shape)
        if axis is None or self.aliases(node) or min(self.strides) < 0:
            return None
        inner = zip(self.shape[axis + 1 :], self.strides[axis + 1 :], strict=True)
        extent = sum((size - 1) * stride for size, stride in inner)
        if extent >= self.strides[axis]:
            return None
        row = math.gcd(self.strides[axis], node.inputs[0].size)
        reach = (self.offset % row + extent) // row + 1
        use = RowUse(node.inputs[0].size // row, self.strides[axis] // row, reach, -(self.offset // row))
        return Rows(self.shape[axis], (use,), (RowUse(self.shape[axis]),))


@dataclass(frozen=True, eq=False)
class Concatenate(Operator):
    """Each input is `outer` equal blocks; the output holds their first blocks, then their second, and so on."""

    outer: int

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        count = max(map(len, inputs))
        blocks = [array.reshape(len(array), self.outer, -1) for array in inputs]
        return [np.concatenate([np.broadcast_to(b, (count, *b.shape[1:])) for b in blocks], axis=2)]

    def aliases(self, node: Node) -> tuple[Alias, ...]:
        offsets = accumulate((tensor.nbytes for tensor in node.inputs), initial=0)
        pairs = zip(node.inputs, offsets, strict=False)
        return tuple(Alias(tensor, node.output, offset) for tensor, offset in pairs) if self.outer == 1 else ()

    def rows(self, node: Node) -> Rows | None:
        axis = row_axis(node.output.shape)
        if axis is None or self.outer == 1:
            return None
        use = RowUse(math.gcd(node.output.shape[axis], self.outer))
        return Rows(use.rows, (use,) * len(node.inputs), (use,))


@dataclass(frozen=True, eq=False)
class Pad(Operator):
    """Adds `value` before and after the input along each of its axes."""

    widths: tuple[tuple[int, int], ...]
    value: float

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return [np.pad(inputs[0], ((0, 0), *self.widths), constant_values=self.value)]

    def padded_shape(self, node: Node) -> Shape:
        return padded(node.inputs[0].shape, self.widths)

    def rows(self, node: Node) -> Rows | None:
        shape = self.padded_shape(node)
        axis = row_axis(shape)
        if axis is None:
            return None
        use = RowUse(node.inputs[0].shape[axis], pad=self.widths[axis][0])
        return Rows(shape[axis], (use,), (RowUse(shape[axis]),))


@dataclass(frozen=True, eq=False)
class Take(Operator):
    """Picks `indices` along one axis of the input."""

    axis: int
    indices: tuple[int, ...]

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return [np.take(inputs[0], self.indices, axis=self.axis + 1)]

    def rows(self, node: Node) -> Rows | None:
        """Rows before the axis are independent; along it, only when each is repeated alike, as in upsampling."""
        shape = node.inputs[0].shape
        axis = row_axis(shape)
        if axis is None or axis > self.axis:
            return None
        use = RowUse(shape[axis])
        if axis < self.axis:
            return Rows(use.rows, (use,), (use,))
        times = len(self.indices) // use.rows
        if self.indices != tuple(row for row in range(use.rows) for _ in range(times)):
            return None
        return Rows(use.rows, (use,), (RowUse(len(self.indices), times, times),))


@dataclass(frozen=True, eq=False)
class Push(Operator):
    """Moves a window on in place. It is `outer` blocks, and each drops its oldest elements for those of input 1.

    The window is input 0 and the output: one piece of state.
    """

    outer: int

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        window, newest = (array.reshape(1, self.outer, -1) for array in inputs)
        return [np.concatenate([window[..., newest.shape[2] :], newest], axis=2)]
