"""Splits a convolution or dense layer by its output channels, where bands of rows are too coarse for a step."""

import math
from dataclasses import replace

import numpy as np

from tinyq.backends import candidates
from tinyq.graph import Graph, Node, Subset, constant
from tinyq.integers import ceil_div, round_up
from tinyq.ops.convolution import Convolution
from tinyq.ops.movement import Concatenate
from tinyq.plan.steps import ACTION_CYCLES
from tinyq.targets import Target

_GOOD_ENOUGH = 1.02  # times a layer's cycles in one call
_MOST_PARTS = 64


def split_long_filters(graph: Graph, target: Target, step_cycles: int) -> Graph:
    return graph.rewritten(lambda node: _best_split(node, target, step_cycles - ACTION_CYCLES))


def _best_split(node: Node, target: Target, limit: int) -> list[Node]:
    op = node.op
    if not isinstance(op, Convolution) or op.groups > 1 or not all(each.is_constant for each in node.inputs[1:]):
        return [node]
    whole, banded = _cycles(node, target, math.inf), _cycles(node, target, limit)
    if banded <= whole * _GOOD_ENOUGH or not node.output.is_activation:
        return [node]
    best, channels = (banded, [node]), node.inputs[2].size
    # Parts that are done a row, two rows, or all rows at a time.
    counts = {ceil_div(round(whole * min(1, rows / node.row_count)), limit * 9 // 10 + 1) for rows in (1, 2, math.inf)}
    widths = {
        round_up(ceil_div(channels, min(max(n + more, 2), _MOST_PARTS)), target.lanes)
        for n in counts
        for more in (0, 1)
    }
    for width in sorted((width for width in widths if width < channels), reverse=True):
        *parts, join = nodes = _split(node, op, width)
        cycles = (len(parts) - 1) * _cycles(parts[0], target, limit) + _cycles(parts[-1], target, limit)
        cycles += 0 if op.window.output_pixels == 1 else _cycles(join, target, math.inf)
        if cycles < best[0] or best[0] == math.inf:
            best = cycles, nodes
    return best[1]


def _cycles(node: Node, target: Target, limit: float) -> float:
    """The least with no call longer than the limit."""
    rows, best = node.row_count, math.inf
    for kernel in candidates(node, target):
        for height in {rows, *range(1, min(rows, 5))} | {ceil_div(rows, bands) for bands in range(2, 9)}:
            if (each := kernel.cycles(height)) <= limit:
                total = rows // height * each + (kernel.cycles(rows % height) if rows % height else 0)
                best = min(best, total - kernel.setup_cycles * (ceil_div(rows, height) - 1))
    return best


def _split(node: Node, op: Convolution, width: int) -> list[Node]:
    """The parts, and then the node that joins their results."""
    image, weights, bias = node.inputs
    output, pixels, parts = node.output, op.window.output_pixels, []
    for first in range(0, bias.size, width):
        own = np.arange(first, min(first + width, bias.size))
        subset = Subset(output, tuple(own.tolist())) if output.shape[-1] == bias.size else None
        shape = (*output.shape[:-1], len(own)) if subset else (pixels, len(own))
        result = replace(output, shape=shape, file_index=None, subset=subset)
        operands = (
            constant(weights.name, np.asarray(weights.data)[own]),
            constant(bias.name, np.asarray(bias.data).ravel()[own]),
        )
        scaled = replace(op, requantization=op.requantization and op.requantization.select(own))
        parts.append(Node(scaled, (image, *operands), (result,), node.layer))
    return [*parts, Node(Concatenate(pixels), tuple(part.output for part in parts), (output,), node.layer)]
