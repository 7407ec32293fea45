"""Operators that compute each element on its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tinyq.formula.expression import BOOL, Expr, Formula, clamp, lookup
from tinyq.graph import Array, Node, Operator, Rows, RowUse, Shape, Tensor
from tinyq.ops.movement import row_axis, with_rank
from tinyq.ops.requantization import Requantization

ALL_BYTES = np.arange(256, dtype=np.uint8).view(np.int8)  # in the order of a `Lookup`'s table


@dataclass(frozen=True)
class Slopes:
    """Says that, in real units, the output is sum(weight * input), clamped at the stored values low and high."""

    weights: tuple[float, ...]
    low: int
    high: int


@dataclass(frozen=True)
class ScaledProduct:
    """Says that the output is exactly this requantization of (a - zero_points[0]) * (b - zero_points[1])."""

    zero_points: tuple[int, int]
    requantization: Requantization


@dataclass(frozen=True)
class Leak:
    """Says that, in real units, the output is the input, times `alpha` where that is negative."""

    alpha: float


class Quantizing:
    """Says that the output is the float input, rounded to the output's scale. So it never falls as that rises."""


Meaning = Slopes | ScaledProduct | Leak | Quantizing


class Bitmask(Tensor):
    """A tensor that a formula reads as one bool for each element."""


@dataclass(frozen=True, eq=False)
class Map(Operator):
    """A formula applied to inputs that broadcast, as in NumPy, to the shape of the outputs.

    A bool parameter or result is a bitmask: a flat uint8 tensor, lowest bit first, with a bit for each element and
    zeros in the spare bits. At least one result is not a bool.
    """

    formula: Formula
    meaning: Meaning | None = None  # what the formula computes, for those who treat that specially

    def shape(self, node: Node) -> Shape:
        return next(
            t.shape for t, result in zip(node.outputs, self.formula.results, strict=True) if result.dtype != BOOL
        )

    def input_shapes(self, node: Node) -> list[Shape]:
        """The inputs' shapes in elements, each with the rank of the outputs."""
        shape = self.shape(node)
        pairs = zip(node.inputs, self.formula.parameters, strict=True)
        return [shape if p.dtype == BOOL else with_rank(t.shape, len(shape)) for t, p in pairs]

    def merged_axes(self, node: Node) -> list[tuple[int, tuple[bool, ...]]]:
        """Runs of axes that broadcast alike: their size, and for each input whether it varies along them."""
        merged: list[tuple[int, tuple[bool, ...]]] = []
        for size, *own_sizes in zip(self.shape(node), *self.input_shapes(node), strict=True):
            varies = tuple(own > 1 for own in own_sizes)
            if size > 1:
                if merged and merged[-1][1] == varies:
                    size *= merged.pop()[0]
                merged.append((size, varies))
        return merged

    def row_axis(self, node: Node) -> int | None:
        """The first axis longer than 1, unless a row of a bitmask would end inside a byte."""
        shape = self.shape(node)
        axis = row_axis(shape)
        has_bits = any(term.dtype == BOOL for term in self.formula.parameters + self.formula.results)
        return None if axis is None or (has_bits and math.prod(shape[axis + 1 :]) % 8) else axis

    def rows(self, node: Node) -> Rows | None:
        axis = self.row_axis(node)
        if axis is None:
            return None
        use = RowUse(self.shape(node)[axis])
        inputs = tuple(use if shape[axis] > 1 else None for shape in self.input_shapes(node))
        return Rows(use.rows, inputs, (use,) * len(node.outputs))

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        shape = self.shape(node)
        arguments = [
            np.unpackbits(array, axis=1, count=math.prod(shape), bitorder="little") if p.dtype == BOOL else array
            for array, p in zip(inputs, self.formula.parameters, strict=True)
        ]
        shaped = [
            array.reshape(len(array), *own) for array, own in zip(arguments, self.input_shapes(node), strict=True)
        ]
        results = [np.broadcast_to(result, (len(result), *shape)) for result in self.formula.evaluate(*shaped)]
        return [
            np.packbits(r.reshape(len(r), -1), axis=1, bitorder="little") if r.dtype == BOOL else r for r in results
        ]


@dataclass(frozen=True, eq=False, init=False)
class Lookup(Map):
    """A function of one byte as a table of 256 entries, indexed by the byte's bits as a uint8."""

    table: Array = field(kw_only=True)

    def __init__(self, table: Array, input_dtype: np.dtype) -> None:
        super().__init__(Formula.of(lambda x: lookup(table, x.cast(np.uint8)), x=input_dtype))
        object.__setattr__(self, "table", table)


@dataclass(frozen=True)
class LinearForm:
    """(first * a + second * b + offset) >> shift, where the sum fits an int32 although its parts may wrap."""

    first: int
    second: int
    offset: int
    shift: int

    @property
    def words(self) -> dict[str, int]:
        """The factors and the offset, as the unsigned words that `linear_sum` takes."""
        return {name: getattr(self, name) % 2**32 for name in ("first", "second", "offset")}

    def __call__(self, a: Expr, b: Expr) -> Expr:
        return linear_sum(a, b, **self.words) >> self.shift


def linear_sum(a: Expr, b: Expr, first: Expr | int, second: Expr | int, offset: Expr | int) -> Expr:
    return (a.cast(np.uint32) * first + b.cast(np.uint32) * second + offset).cast(np.int32)


@dataclass(frozen=True, eq=False, init=False)
class LinearPair(Map):
    """A linear form of two int8 inputs, clamped to an int8 output: what nearly every ADD and SUB comes to."""

    form: LinearForm = field(kw_only=True)
    low: int = field(kw_only=True)
    high: int = field(kw_only=True)

    def __init__(self, form: LinearForm, low: int, high: int) -> None:
        super().__init__(Formula.of(lambda a, b: clamp(form(a, b), low, high).cast(np.int8), a=np.int8, b=np.int8))
        for name, value in (("form", form), ("low", low), ("high", high)):
            object.__setattr__(self, name, value)
