"""Pools over a sliding window, of int8 or int16. Padding takes no part, and the result is clamped to [low, high]."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tinyq.formula.expression import Expr, Formula, clamp, select
from tinyq.graph import Array, Node, Operator, Rows
from tinyq.ops.window import Window


def rounded_average(total: Expr, count: Expr | int) -> Expr:
    """With ties away from zero."""
    return select(total > 0, total + (count >> 1), total - (count >> 1)) / count


@dataclass(frozen=True, eq=False)
class Pool(Operator):
    window: Window
    low: int
    high: int

    def rows(self, node: Node) -> Rows:
        return self.window.rows(node)


class MaxPool(Pool):
    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        largest = reduce(np.maximum, self.window.tap_views(inputs[0], self.low))
        return [largest.clip(self.low, self.high).astype(node.output.dtype)]


class AveragePool(Pool):
    def formula(self, node: Node) -> Formula:
        def average(total: Expr, count: Expr) -> Expr:
            return clamp(rounded_average(total, count), self.low, self.high).cast(node.output.dtype)

        return Formula.of(average, total=np.int32, count=np.int32)

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        totals = reduce(np.add, self.window.tap_views(inputs[0].astype(np.int32), 0))
        counts = reduce(np.add, self.window.tap_views(np.ones_like(inputs[0][:1], np.int32), 0))
        return self.formula(node).evaluate(totals, counts)
