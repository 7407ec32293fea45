"""Products of two int8 or two int16 activations, as attention has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinyq.formula.expression import Formula
from tinyq.graph import Array, Node, Operator, Rows, RowUse, Shape
from tinyq.ops.movement import Strided, row_axis
from tinyq.ops.requantization import Requantization


@dataclass(frozen=True, eq=False)
class MatrixProduct(Operator):
    """output[..., i, j] = finish(sum over k of (left[..., i, k] - its zero point) * (right[..., j, k] - its own)).

    Each operand is read through a view of that shape, which can stand for any transposes and broadcasting.
    """

    views: tuple[Strided, Strided]
    zero_points: tuple[int, int]
    finish: Formula  # of an int32, or for int16 operands an int64
    meaning: Requantization | None = None  # what `finish` does, if it scales

    @property
    def shape(self) -> Shape:
        return (*self.views[0].shape[:-1], self.views[1].shape[-2])

    @property
    def depth(self) -> int:
        return self.views[0].shape[-1]

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        left, right = (  # floats hold these integer sums exactly, and reach BLAS
            np.subtract(array.reshape(len(array), -1)[:, view.indices()], zero, dtype=float).reshape(-1, *view.shape)
            for array, view, zero in zip(inputs, self.views, self.zero_points, strict=True)
        )
        totals = (left @ right.swapaxes(-1, -2)).astype(np.int64)
        return self.finish.evaluate(totals.astype(self.finish.parameters[0].dtype))

    def rows(self, node: Node) -> Rows | None:
        """Along the first of the batch's axes and the rows that is longer than 1. An operand is cut there too, if its
        view reads it in equal stretches."""
        if (axis := row_axis(self.shape[:-1])) is None:
            return None
        use = RowUse(self.shape[axis])

        def is_cut(view: Strided, size: int) -> bool:
            others = replace(view, shape=(*view.shape[:axis], 1, *view.shape[axis + 1 :])).indices()
            return view.strides[axis] * use.rows == size and 0 <= others.min() <= others.max() < view.strides[axis]

        left, right = (use if is_cut(v, t.size) else None for v, t in zip(self.views, node.inputs, strict=True))
        return Rows(use.rows, (left, right if axis < len(self.shape) - 2 else None), (use,))

    def macs(self, node: Node) -> int:
        return math.prod(self.shape) * self.depth
