"""Operators that carry a gradient from a layer's output back to its input.

Gradients are float32, and every sum of them starts at +0 and runs in one stated order. A gradient that is about to be
multiplied by weights or activations is first cut to 16 significant bits, which makes each product exact: a fused
multiply-add then gives the same bits as two operations, and a term that is zero may be skipped.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.formula.expression import Expr, select
from tinyq.graph import Array, Node, Operator
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.movement import Strided
from tinyq.ops.window import Window

_BITS_OF_SMALLEST_GRADIENT = (127 - 60) << 23  # 2^-60
# From this many sums on, a Python loop over the terms is quicker than storing every partial sum.
_MANY_SUMS = 256


def shortened(gradient: Expr, passes: Expr | None = None) -> Expr:
    """Rounded to 16 significant bits; zero unless it `passes`. Tiny values go too, so no subnormal ever arises."""
    bits = gradient.reinterpret(np.uint32)
    kept = (bits & 0x7FFFFFFF) >= _BITS_OF_SMALLEST_GRADIENT
    return select(kept if passes is None else kept & passes, (bits + 0x80) & 0xFFFFFF00, 0).reinterpret(np.float32)


def ordered_sum(terms: Array) -> Array:
    """Along the first axis, first to last, which np.sum does not promise."""
    return np.add.accumulate(terms)[-1] + np.float32(0)


def ordered_products(first: Array, second: Array) -> Array:
    """ordered_sum(first * second), for operands that broadcast."""
    shape = np.broadcast_shapes(first.shape[1:], second.shape[1:])
    if math.prod(shape) < _MANY_SUMS:
        return ordered_sum(first * second)
    sums = np.zeros(shape, np.float32)
    for a, b in zip(first, second, strict=True):
        sums += a * b
    return sums


def group_count(layer: Filter) -> int:
    """A depthwise layer is a convolution with a group for each input channel."""
    return layer.groups if isinstance(layer, Convolution) else layer.window.channels


def _canvas(window: Window) -> tuple[Array, Iterator[Array]]:
    """Zeros for the window's input, and for each tap the part of it that the tap read, with padding."""
    y, x = window.y, window.x
    padded = np.zeros((y.pad + y.size + y.pad_after, x.pad + x.size + x.pad_after, window.channels), np.float32)
    views = (padded[y.tap(row), x.tap(column)] for row in range(y.kernel) for column in range(x.kernel))
    return padded[None, y.pad : y.pad + y.size, x.pad : x.pad + x.size], views


@dataclass(frozen=True, eq=False)
class FilterGradient(Operator):
    """From the shortened gradient of a filter's accumulators, and its weights, to the gradient of its input.

    For each tap in turn, a sum over the output channels of a group is added to the result.
    """

    filter: Filter

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        window, groups = self.filter.window, group_count(self.filter)
        gradient = inputs[0].reshape(window.output_pixels, groups, -1).transpose(2, 0, 1)
        weights = inputs[1].astype(np.float32)
        if isinstance(self.filter, Depthwise):
            weights = weights.reshape(window.taps, groups, -1, 1).transpose(2, 0, 1, 3)
        else:
            weights = weights.reshape(groups, len(gradient), window.taps, -1).transpose(1, 2, 0, 3)
        sums = ordered_products(gradient[:, None, :, :, None], weights[:, :, None])
        result, views = _canvas(window)
        for view, tap_sums in zip(views, sums, strict=True):
            view += tap_sums.reshape(view.shape)
        return [result]

    def macs(self, node: Node) -> int:
        return self.filter.window.output_pixels * node.inputs[1].size


@dataclass(frozen=True, eq=False)
class MaxPoolGradient(Operator):
    """From a max pool's output gradient and int8 input: each goes to its window's first largest element, in order."""

    window: Window

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        winners = np.stack(list(self.window.tap_views(inputs[1].astype(np.int16), -129))).argmax(axis=0)[0]
        gradient = inputs[0].reshape(winners.shape)
        result, views = _canvas(self.window)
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
