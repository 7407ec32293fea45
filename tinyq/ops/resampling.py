"""Bilinear resampling of int8 or int16 images, in fixed point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.graph import Array, Node, Operator, Rows, RowUse

FRACTION_BITS = 10
ONE = 1 << FRACTION_BITS


def _neighbours(positions: Sequence[int]) -> tuple[Array, Array, Array]:
    """The pixels on either side of each position, and the second one's weight."""
    first, weight = np.divmod(np.array(positions, np.int64), ONE)
    return first, first + (weight > 0), weight


def _blend(images: Array, positions: Sequence[int], axis: int) -> Array:
    first, second, weight = _neighbours(positions)
    weight = weight.reshape(-1, *[1] * (-1 - axis))
    return images.take(first, axis) * (ONE - weight) + images.take(second, axis) * weight


@dataclass(frozen=True, eq=False)
class Bilinear(Operator):
    """Output pixel (i, j) lies at (ys[i], xs[j]) / ONE in the input. It is rounded once, with ties away from zero."""

    ys: tuple[int, ...]
    xs: tuple[int, ...]

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        total = _blend(_blend(inputs[0], self.ys, -3), self.xs, -2)
        return [(total + ONE * ONE // 2 - (total < 0) >> 2 * FRACTION_BITS).astype(node.output.dtype)]

    def stacked_ys(self, node: Node) -> Array:
        """For a batch as one tall image, which it may be since no position lies between two of its images."""
        batch, height = node.inputs[0].shape[:2]
        return np.add.outer(np.arange(batch) * height * ONE, self.ys).ravel().astype(np.int32)

    def rows(self, node: Node) -> Rows | None:
        """A work row is the least stretch that is a whole number of rows in both the input and the output."""
        batch, height = node.inputs[0].shape[:2]
        count = math.gcd(height, len(self.ys))
        if batch > 1 or count == 1:
            return None
        stride, written = height // count, len(self.ys) // count
        first, second, _ = _neighbours(self.ys)
        starts = np.arange(len(self.ys)) // written * stride
        pad = max(0, int((starts - first).max()))
        reach = pad + max(stride, int((second - starts).max()) + 1)
        return Rows(count, (RowUse(height, stride, reach, pad),), (RowUse(len(self.ys), written, written),))
