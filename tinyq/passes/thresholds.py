"""Quantizes floats to bytes with integers alone, since a float division is slow on every core.

The size of x / scale is first estimated from the float's own bits, to less than half a step. A table then holds, for
each estimate, the least size of x that rounds to the next step. That never falls as x rises, and nor does the formula
that it replaces. So the two are equal everywhere if they are at both ends of every step, which is checked.
"""

import math
from dataclasses import replace

import numpy as np

from tinyq.formula.expression import Expr, Formula, clamp, lookup, minimum
from tinyq.graph import Array, Graph, Node, Quantization
from tinyq.ops.elementwise import Map, Quantizing

_FEWEST_ELEMENTS = 64  # to repay a table of up to 1 KB
_INFINITY, _LARGEST_NAN = 0x7F800000, 0x7FFFFFFF
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127
_KEPT_BITS = 15  # of the fraction, and of 1 / scale


def _floats(sizes: Array) -> Array:
    """The positive floats with these bits, and then the negative ones."""
    return np.stack([sizes, sizes | 1 << 31]).astype(np.uint32).view(np.float32)


def _thresholds(formula: Formula, zero_point: int, count: int) -> Array:
    """By bisection: the least size, as a float's bits, that comes 1, 2, ... steps from zero with either sign."""
    steps = np.arange(1, count + 1)
    low, high = np.zeros(count, np.int64), np.full(count, _INFINITY)
    while (low < high).any():
        middle = (low + high) // 2
        reaches = abs(formula.evaluate(_floats(middle))[0].astype(np.int64) - zero_point).max(axis=0) >= steps
        low, high = np.where(reaches, low, np.minimum(middle + 1, high)), np.where(reaches, middle, high)
    return low


def _by_thresholds(thresholds: Array, own: Quantization, dtype: np.dtype) -> Formula:
    fraction, power = math.frexp(1 / own.scale)
    reciprocal, shift = int(fraction * 2**_KEPT_BITS), _EXPONENT_BIAS + 2 * _KEPT_BITS - power
    limits = np.iinfo(dtype)

    def quantize(x: Expr) -> Expr:
        bits = x.reinterpret(np.uint32)
        size = (bits & _LARGEST_NAN).cast(np.int32)
        product = ((bits << 8 | 1 << 31) >> 31 - _KEPT_BITS).cast(np.int32) * reciprocal
        estimate = minimum(product >> clamp(shift - (size >> _FRACTION_BITS), 0, 31), len(thresholds) - 1)
        steps = estimate - (lookup((thresholds - 1).astype(np.int32), estimate) - size >> 31)
        sign = (bits | bits + (_LARGEST_NAN - _INFINITY)).cast(np.int32) >> 31  # a NaN counts as negative
        return clamp((steps ^ sign) - sign + own.zero_point, limits.min, limits.max).cast(dtype)

    return Formula.of(quantize, x=np.float32)


def _restated(node: Node) -> Node:
    op, output, own = node.op, node.output, node.output.quantization
    if not (isinstance(op, Map) and isinstance(op.meaning, Quantizing) and own):
        return node
    if output.dtype.itemsize > 1 or output.size < _FEWEST_ELEMENTS:
        return node
    limits = np.iinfo(output.dtype)
    count = 128 if max(limits.max - own.zero_point, own.zero_point - limits.min) <= 128 else 256
    thresholds = _thresholds(op.formula, own.zero_point, count)
    formula = _by_thresholds(thresholds, own, output.dtype)
    firsts, lasts = np.append(thresholds, [0, _INFINITY + 1]), np.append(thresholds[1:] - 1, _INFINITY)
    lasts = np.append(lasts, [thresholds[0] - 1, _LARGEST_NAN])
    results = [each.evaluate(_floats(ends))[0] for each in (op.formula, formula) for ends in (firsts, lasts)]
    is_same = all(np.array_equal(results[0], other) for other in results)
    return replace(node, op=Map(formula)) if is_same else node


def quantize_by_thresholds(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(map(_restated, graph.nodes)))
