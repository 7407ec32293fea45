"""Operators that read or write at listed positions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.formula.expression import Formula
from tinyq.formula.float_math import sort_key
from tinyq.graph import Array, Node, Operator, Rows, RowUse


@dataclass(frozen=True, eq=False)
class PutChannels(Operator):
    """The first input, an image of so many rows and channels, with the second's channels in the place of `replaced`."""

    height: int
    channels: int
    replaced: tuple[int, ...]

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        image, values = inputs
        result = image.reshape(len(image), -1, self.channels).copy()
        result[..., self.replaced] = values.reshape(len(values), -1, len(self.replaced))
        return [result]

    def rows(self, node: Node) -> Rows:
        use = RowUse(self.height)
        return Rows(self.height, (use, use), (use,))


@dataclass(frozen=True, eq=False)
class Pick(Operator):
    """Takes along the middle axis of (outer, size, inner), at the second input's indices or else at the nearest end."""

    outer: int
    size: int
    inner: int

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        source, indices = inputs
        places = indices.clip(0, self.size - 1).reshape(len(indices), 1, -1, 1)
        return [np.take_along_axis(source.reshape(len(source), self.outer, self.size, self.inner), places, axis=2)]


@dataclass(frozen=True, eq=False)
class TopK(Operator):
    """The `count` largest of each run of `size` elements, largest and then earliest first, and their positions."""

    size: int
    count: int

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        rows = inputs[0].reshape(len(inputs[0]), -1, self.size)
        (keys,) = Formula.of(sort_key, x=rows.dtype).evaluate(rows)
        best = np.argsort(~keys, axis=2, kind="stable")[..., : self.count]
        return [np.take_along_axis(rows, best, axis=2), best.astype(node.outputs[1].dtype)]
