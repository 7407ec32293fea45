"""Operators that carry a gradient from a layer's output back to its input.

A gradient is narrowed to int16, with one float32 unit for the whole tensor, before it meets weights or activations.
Those sums are exact integers in any order. The few sums of floats start at +0 and run in one stated order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from tinyq.formula.expression import Expr, Formula, clamp, select
from tinyq.graph import Array, Node, Operator, Rows, RowUse
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.movement import Strided
from tinyq.ops.window import Window

_MOST_BITS = 14  # rounding can reach 2^bits, which an int16 must hold
# Below these a gradient is zero. So no subnormal number matters, which some processors would flush to zero.
_SMALLEST_UNIT, _EXPONENTS = 2.0**-60, (127 - 40, 127 + 80)


def ordered_sum(terms: Array) -> Array:
    """Along the first axis, first to last, which np.sum does not promise."""
    return np.add.accumulate(terms)[-1] + np.float32(0)


def group_count(layer: Filter) -> int:
    """A depthwise layer is a convolution with a group for each input channel."""
    return layer.groups if isinstance(layer, Convolution) else layer.window.channels


def bits_for(gain: int) -> int:
    """For a narrowed gradient whose sums, which may be `gain` times as large, must fit an int32."""
    return min(_MOST_BITS, 31 - gain.bit_length())


def _canvas(window: Window, dtype: DTypeLike) -> tuple[Array, Iterator[Array]]:
    """Zeros for the window's input, and for each tap the part of it that the tap read, with padding."""
    y, x = window.y, window.x
    padded = np.zeros((y.padded_size, x.padded_size, window.channels), dtype)
    views = (padded[y.tap(row), x.tap(column)] for row in range(y.kernel) for column in range(x.kernel))
    return padded[None, y.pad : y.pad + y.size, x.pad : x.pad + x.size], views


def _rounder(largest: Expr, bits: Expr) -> Expr:
    """1.5 x 2^23 steps, where 2^bits steps is the least power of two above the largest magnitude.

    Adding it to a float rounds that to whole steps, and leaves their number in the sum's low bits.
    """
    return (clamp((largest >> 24).cast(np.int32), *_EXPONENTS) + 24 - bits << 23 | 1 << 22).reinterpret(np.float32)


def _next_unit(unit: Expr, rounder: Expr, factor: Expr) -> Expr:
    step = ((rounder.reinterpret(np.int32) >> 23) - 23 << 23).reinterpret(np.float32)
    product = unit * step * factor
    return select(product < _SMALLEST_UNIT, 0.0, product)


# A float's bits without its sign, which are in the order of its magnitude.
MAGNITUDE = Formula.of(lambda x, scale: (x * scale).reinterpret(np.uint32) << 1, x=np.float32, scale=np.float32)
ROUNDER = Formula.of(_rounder, largest=np.uint32, bits=np.int32)
NEXT_UNIT = Formula.of(_next_unit, unit=np.float32, rounder=np.float32, factor=np.float32)
NARROWED = Formula.of(
    lambda x, scale, rounder: (x * scale + rounder).reinterpret(np.uint32).cast(np.int16),
    x=np.float32,
    scale=np.float32,
    rounder=np.float32,
)


@dataclass(frozen=True, eq=False)
class Narrowing(Operator):
    """Turns values x unit x scales x `factor` into int16 values of at most 2^bits, and their unit.

    The inputs are the int32 or float32 values, their unit, a scale for each channel and, if only some values pass,
    their bitmask. The others become zero.
    """

    bits: int
    factor: float = 1

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        values, unit, scales, *masks = inputs
        passing = values.astype(np.float32).reshape(-1, scales.size)
        for mask in masks:
            passes = np.unpackbits(mask, count=values.size, bitorder="little").reshape(passing.shape)
            passing = np.where(passes, passing, np.float32(0))
        (rounder,) = ROUNDER.evaluate(MAGNITUDE.evaluate(passing, scales)[0].max(), self.bits)
        return [NARROWED.evaluate(passing, scales, rounder)[0][None], *NEXT_UNIT.evaluate(unit, rounder, self.factor)]


@dataclass(frozen=True, eq=False)
class PlainFilter(Operator):
    """A filter's int32 sums of products, from its input and from weights that are read where they lie, unpacked.

    That is for weights that change, and for those that the backward pass reads too, which then need no second copy.
    """

    filter: Filter

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        centred = np.subtract(inputs[0], self.filter.input_zero_point, dtype=np.float64)
        return [self.filter.products(centred, inputs[1][0].astype(np.float64)).astype(np.int64).astype(np.int32)]

    def rows(self, node: Node) -> Rows:
        return self.filter.window.rows(node)

    def macs(self, node: Node) -> int:
        return self.filter.macs(node)


@dataclass(frozen=True, eq=False)
class FilterGradient(Operator):
    """From the narrowed gradient of a filter's sums, and its weights, to the int32 gradient of its input."""

    filter: Filter

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        window, groups = self.filter.window, group_count(self.filter)
        gradient = inputs[0].astype(np.float64).reshape(window.output_pixels, groups, -1).swapaxes(0, 1)
        weights = inputs[1].astype(np.float64)
        if isinstance(self.filter, Depthwise):
            weights = weights.reshape(window.taps, groups, -1, 1)
        else:
            weights = weights.reshape(groups, gradient.shape[2], window.taps, -1).transpose(2, 0, 1, 3)
        result, views = _canvas(window, np.float64)
        for view, tap in zip(views, weights, strict=True):
            view += (gradient @ tap).swapaxes(0, 1).reshape(view.shape)
        return [result.astype(np.int32)]

    def rows(self, node: Node) -> Rows | None:
        """The filter's window the other way round, for the layers whose kernels work a row at a time."""
        layer, y = self.filter, self.filter.window.y
        by_rows = layer.multiplier == 1 if isinstance(layer, Depthwise) else layer.window.is_pointwise
        if not by_rows or y.stride > 1:
            return None
        return Rows(y.size, (RowUse(y.output_size, 1, y.reach, y.reach - 1 - y.pad), None), (RowUse(y.size),))

    def macs(self, node: Node) -> int:
        return self.filter.macs(node)


@dataclass(frozen=True, eq=False)
class MaxPoolGradient(Operator):
    """From a max pool's output gradient and int8 input: each goes to its window's first largest element, in order."""

    window: Window

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        winners = np.stack(list(self.window.tap_views(inputs[1].astype(np.int16), -129))).argmax(axis=0)[0]
        gradient = inputs[0].reshape(winners.shape)
        result, views = _canvas(self.window, np.float32)
        # An element meets earlier outputs through later taps.
        for tap, view in reversed(list(enumerate(views))):
            view += np.where(winners == tap, gradient, np.float32(0))
        return [result]


@dataclass(frozen=True, eq=False)
class Scatter(Operator):
    """Undoes a slice or transpose: adds each element, in order, to where `source` read it, starting from zeros."""

    source: Strided

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        result = np.zeros(node.output.size, np.float32)
        np.add.at(result, self.source.indices(), inputs[0].ravel())
        return [result[None]]
