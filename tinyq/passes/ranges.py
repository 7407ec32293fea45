"""Proves bounds on each channel of each integer activation, whatever the graph's inputs are."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tinyq.formula.expression import BOOL
from tinyq.graph import Array, Graph, Node, Tensor
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.elementwise import LinearPair, Lookup, Map
from tinyq.ops.movement import Reshape
from tinyq.ops.pooling import Pool
from tinyq.ops.reduction import Accumulation, Sum
from tinyq.ops.window import Axis
from tinyq.passes.tabulation import all_bytes

_WIDEST_ACCUMULATOR = 1 << 47  # times a 16-bit multiplier, it still fits an int64
_LARGEST_SCALED = 2.0**29  # no rule's shift or cast wraps below this, so requantization is monotonic


@dataclass(frozen=True)
class Range:
    """Element i of a tensor lies in [low[i % n], high[i % n]], where n is the length of these int64 arrays."""

    low: Array
    high: Array

    @property
    def is_constant(self) -> Array:
        return self.low == self.high

    def by_channel(self, count: int) -> Range:
        shared = np.gcd(count, len(self.low))
        low, high = self.low.reshape(-1, shared).min(axis=0), self.high.reshape(-1, shared).max(axis=0)
        return Range(np.tile(low, count // shared), np.tile(high, count // shared))

    def where(self, is_proved: Array, dtype: np.dtype) -> Range:
        limits = np.iinfo(dtype)
        low, high = self.low.astype(np.int64), self.high.astype(np.int64)
        return Range(np.where(is_proved, low, limits.min), np.where(is_proved, high, limits.max))


class Ranges(dict[Tensor, Range]):
    def __init__(self) -> None:
        super().__init__()
        self._filtered: dict[tuple[object, ...], Range] = {}

    def filtered(self, node: Node, op: Filter) -> Range:
        """Worked out once for all the images of a batch, each of which has a node."""
        image = self[node.inputs[0]]
        key = op, *node.inputs[1:], image.low.tobytes(), image.high.tobytes()
        if key not in self._filtered:
            self._filtered[key] = _filter(node, op, image)
        return self._filtered[key]

    def __missing__(self, tensor: Tensor) -> Range:
        if tensor.data is not None:
            rows = tensor.data.reshape(-1, math.prod(tensor.shape[-1:])).astype(np.int64)
            return Range(rows.min(axis=0), rows.max(axis=0))
        limits = np.iinfo(tensor.dtype)
        return Range(np.array([limits.min], np.int64), np.array([limits.max], np.int64))


def _tap_sets(axis: Axis) -> Array:
    """The distinct sets of taps that fall inside the input, as rows of zeros and ones."""
    return np.array([[tap in taps for tap in range(axis.kernel)] for taps in set(axis.taps_inside())], np.int64)


def _accumulators(node: Node, op: Filter, image: Range) -> Range:
    weights, bias = (np.asarray(tensor.data, np.int64) for tensor in node.inputs[1:])
    if isinstance(op, Depthwise):
        weights = weights.swapaxes(0, 3)
    filters, depth = len(weights), weights.shape[3]
    groups = op.groups if isinstance(op, Convolution) else op.window.channels
    image = image.by_channel(op.window.channels)
    one, other = (
        weights * (bound - op.input_zero_point).reshape(groups, 1, 1, depth).repeat(filters // groups, axis=0)
        for bound in (image.low, image.high)
    )
    rows, columns = _tap_sets(op.window.y), _tap_sets(op.window.x).T
    low = (rows @ np.minimum(one, other).sum(axis=3) @ columns).min(axis=(1, 2))
    high = (rows @ np.maximum(one, other).sum(axis=3) @ columns).max(axis=(1, 2))
    return Range(low + bias.ravel(), high + bias.ravel())


def _filter(node: Node, op: Filter, image: Range) -> Range:
    sums, bias = _accumulators(node, op, image), node.inputs[2]
    largest = np.maximum(np.abs(sums.low.astype(float)), np.abs(sums.high.astype(float)))
    is_proved = largest <= min(np.iinfo(bias.dtype).max, _WIDEST_ACCUMULATOR)
    if (scaling := op.requantization) is None:
        return sums.where(is_proved, bias.dtype)
    is_proved &= largest * scaling.scales < _LARGEST_SCALED
    low, high = scaling.apply(np.array([sums.low, sums.high]).astype(bias.dtype))
    return _clipped(Range(low, high).where(is_proved, scaling.dtype), scaling.low, scaling.high)


def _clipped(values: Range, low: int, high: int) -> Range:
    return Range(values.low.clip(low, high), values.high.clip(low, high))


def _map(node: Node, op: Map, ranges: Ranges) -> Range:
    # Only a period that divides an input's last axis survives broadcasting. Most are far shorter than that axis.
    periods = [math.gcd(len(ranges[tensor].low), math.prod(tensor.shape[-1:])) for tensor in node.inputs]
    channels = math.lcm(*periods)
    inputs = [ranges[t].by_channel(period).by_channel(channels) for t, period in zip(node.inputs, periods, strict=True)]
    if isinstance(op, Lookup):
        values, table = all_bytes(node.inputs[0].dtype), op.table.astype(np.int64)
        # A flat tensor can have millions of channels, but only a few distinct ranges.
        _, first, kind = np.unique(inputs[0].low * 512 + inputs[0].high, return_index=True, return_inverse=True)
        occurs = (inputs[0].low[first, None] <= values) & (values <= inputs[0].high[first, None])
        low, high = np.where(occurs, table, table.max()).min(axis=1), np.where(occurs, table, table.min()).max(axis=1)
        return Range(low[kind], high[kind])
    if isinstance(op, LinearPair):
        a, b = (np.array([own.low, own.high]) for own in inputs)
        corners = op.formula.evaluate(a[:, None], b)[0].astype(np.int64)
        return Range(corners.min(axis=(0, 1)), corners.max(axis=(0, 1)))
    is_constant = np.all([own.is_constant for own in inputs], axis=0)
    results = np.zeros(channels, np.int64)
    results[is_constant] = op.formula.evaluate(*(own.low[is_constant] for own in inputs))[0]
    return Range(results, results).where(is_constant, node.output.dtype)


def _output_range(node: Node, ranges: Ranges) -> Range | None:
    op = node.op
    if isinstance(op, Filter):
        has_constants = all(tensor.is_constant for tensor in node.inputs[1:])
        return ranges.filtered(node, op) if has_constants else None
    if isinstance(op, Map):
        return None if any(p.dtype == BOOL for p in op.formula.parameters) else _map(node, op, ranges)
    if isinstance(op, Pool):
        return _clipped(ranges[node.inputs[0]].by_channel(op.window.channels), op.low, op.high)
    if isinstance(op, Accumulation):
        values = ranges[node.inputs[0]].by_channel(op.inner)
        if not isinstance(op, Sum):
            return values
        fits = np.maximum(-values.low.astype(float), values.high) * op.extent < np.iinfo(node.output.dtype).max
        return Range(values.low * op.extent, values.high * op.extent).where(fits, node.output.dtype)
    return ranges[node.inputs[0]] if isinstance(op, Reshape) else None


def find_ranges(graph: Graph) -> Ranges:
    """A tensor of which nothing is known has the range of its type."""
    ranges = Ranges()
    for node in graph.nodes:
        is_plain = len(node.outputs) == 1 and node.output.is_activation
        is_signed = all(tensor.dtype.kind == "i" and tensor.size for tensor in node.inputs + node.outputs)
        if is_plain and is_signed and (found := _output_range(node, ranges)):
            ranges[node.output] = found
    return ranges
