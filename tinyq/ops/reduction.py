"""Reductions. A mean or a global average pool is a Sum and then a Map, so that a stream of rows can end in one."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinyq.graph import Array, Node, Operator, Rows, RowUse


@dataclass(frozen=True, eq=False)
class Reduction(Operator):
    """Reduces the middle axis of an input seen as (outer, extent, inner)."""

    outer: int
    extent: int
    inner: int

    def blocks(self, samples: Array) -> Array:
        return samples.reshape(len(samples), self.outer, self.extent, self.inner)

    def rows(self, node: Node) -> Rows | None:
        use = RowUse(self.outer)
        return Rows(self.outer, (use,), (use,)) if self.outer > 1 else None

    def band(self, rows: range) -> tuple[int, int, bool]:
        """Its `outer` and `extent`, and whether it resumes from what the output holds."""
        return len(rows), self.extent, False


class Accumulation(Reduction):
    """With an `outer` of 1, the rows are those of `extent`: the first band starts the output, and others add to it."""

    def rows(self, node: Node) -> Rows | None:
        return super().rows(node) or Rows(self.extent, (RowUse(self.extent),), (None,))

    def band(self, rows: range) -> tuple[int, int, bool]:
        return super().band(rows) if self.outer > 1 else (1, len(rows), rows.start > 0)


class Sum(Accumulation):
    """Adds the stored values, in the output's type. Floats are added in order, starting from zero."""

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        blocks, dtype = self.blocks(inputs[0]), node.output.dtype
        if dtype.kind == "f":
            return [blocks.cumsum(axis=2, dtype=dtype)[:, :, -1] + dtype.type(0)]
        return [blocks.sum(axis=2, dtype=dtype)]


class Maximum(Accumulation):
    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return [self.blocks(inputs[0]).max(axis=2)]


class ArgMax(Reduction):
    """The first of equal maxima."""

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return [self.blocks(inputs[0]).argmax(axis=2).astype(node.output.dtype)]
