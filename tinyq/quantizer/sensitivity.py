"""Finds how much each element matters to the outputs, by carrying a gradient back through the nodes of each step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tinyq.frontends.network import Network, Step
from tinyq.graph import Array, Node, Tensor
from tinyq.ops.elementwise import Map
from tinyq.ops.float_filter import FloatFilter
from tinyq.ops.movement import Concatenate, Pad, Reshape, Strided, Take, with_rank
from tinyq.ops.reduction import Maximum, Sum
from tinyq.quantizer.channels import is_real
from tinyq.quantizer.tracing import Values, batches, lowered, multiplies_matrices, operand_values, trace_nodes

_NUDGE = 1e-3  # of a value, for a slope by finite differences


def _back_through_filter(
    node: Node, op: FloatFilter, operands: Sequence[Array], result: Array, slope: Array
) -> list[Array]:
    (images, weights, _), window, count = operands, op.window, len(slope)
    slope = slope * ((result > op.bounds[0]) & (result < op.bounds[1])) if op.bounds else slope
    if multiplies_matrices(node, op):
        rows = slope.reshape(count, window.output_pixels, -1)
        matrices = (array.reshape(len(array), -1, window.channels) for array in (weights, images))
        return [rows @ next(matrices), rows.swapaxes(1, 2) @ next(matrices)]
    y, x, depth = window.y, window.x, window.channels // op.groups
    taps = (weights[0].swapaxes(0, 3) if op.depthwise else weights[0]).reshape(op.groups, -1, y.kernel, x.kernel, depth)
    by_group = slope.reshape(-1, op.groups, taps.shape[1])
    padded = np.zeros((count, y.padded_size, x.padded_size, window.channels), np.float32)
    for row, column in np.ndindex(y.kernel, x.kernel):
        tap = taps[:, :, row, column]
        share = by_group * tap[:, 0, 0, None] if tap[0].size == 1 else (by_group.swapaxes(0, 1) @ tap).swapaxes(0, 1)
        padded[:, y.tap(row), x.tap(column)] += share.reshape(count, y.output_size, x.output_size, -1)
    return [padded[:, y.pad : y.pad + y.size, x.pad : x.pad + x.size]]


def _back_through_map(node: Node, operands: Sequence[Array], result: Array, slope: Array) -> Iterator[Array | None]:
    for position, (tensor, x) in enumerate(zip(node.inputs, operands, strict=True)):
        if tensor.is_constant or not is_real(tensor):
            yield None
            continue
        nudged = x + np.float32(_NUDGE) * (np.abs(x) + np.abs(x).mean() / 10 + np.float32(1e-20))
        changed = node.op.evaluate(node, [*operands[:position], nudged, *operands[position + 1 :]])[0]
        rise = slope * (changed.reshape(result.shape) - result)
        shape = with_rank(tensor.shape, len(node.output.shape))
        yield rise.sum(tuple(axis for axis, size in enumerate(shape, 1) if size == 1)).reshape(x.shape) / (nudged - x)


def _back_through_movement(node: Node, slope: Array) -> list[Array]:
    """Moving the elements' own numbers shows where each went. Padding comes out as 0."""
    ends = np.cumsum([1, *(tensor.size for tensor in node.inputs)])
    numbers = [np.arange(end - t.size, end).reshape(1, *t.shape) for t, end in zip(node.inputs, ends[1:], strict=True)]
    op = replace(node.op, value=0) if isinstance(node.op, Pad) else node.op
    origins = op.evaluate(node, numbers)[0].ravel()
    totals = np.array([np.bincount(origins, row.ravel(), ends[-1]) for row in slope], np.float32)
    return np.split(totals, ends[:-1], axis=1)[1:]


def _back_through(node: Node, operands: Sequence[Array], result: Array, slope: Array) -> Sequence[Array | None]:
    op = node.op
    if isinstance(op, Reshape):
        return [slope]
    if isinstance(op, FloatFilter):
        return _back_through_filter(node, op, operands, result, slope)
    if isinstance(op, Map):
        return list(_back_through_map(node, operands, result, slope))
    if isinstance(op, Sum | Maximum):
        blocks, shape = op.blocks(operands[0]), (len(slope), op.outer, 1, op.inner)
        if isinstance(op, Sum):
            return [slope.reshape(shape) * np.ones_like(blocks)]
        is_largest = blocks == result.reshape(shape)
        return [slope.reshape(shape) * is_largest / is_largest.sum(2, np.float32, keepdims=True)]
    return _back_through_movement(node, slope) if isinstance(op, Strided | Concatenate | Pad | Take) else []


def _back_through_step(step: Step, values: Values, slope: Array, own: slice) -> Values:
    graph, inputs = lowered(step), [values[tensor][own] for tensor in step.variables]
    if len(graph.nodes) == 1:
        inner = dict(zip((*graph.inputs, *graph.outputs), (*inputs, values[step.output][own]), strict=True))
    else:
        inner = trace_nodes(graph, inputs)
    found = {graph.outputs[0]: slope[own]}
    for node in (node for node in reversed(graph.nodes) if node.output in found):
        shares = _back_through(node, operand_values(node, inner), inner[node.output], found.pop(node.output))
        for tensor, share in zip(node.inputs, shares, strict=False):
            if share is not None and not tensor.is_constant:
                found[tensor] = found.get(tensor, 0) + share.reshape(len(share), *tensor.shape)
    return found


def sensitivities(network: Network, values: Values) -> Values:
    """For each float tensor, the gradient of a randomly signed sum of the outputs, with new signs for each sample.

    On average, (error . gradient)^2 is then the squared error that reaches the outputs, each in units of its spread.
    """
    rng, count = np.random.default_rng(0), len(values[network.inputs[0]])

    def signs(tensor: Tensor, size: float) -> Array:
        return rng.choice(np.array([-size, size], np.float32), (count, *tensor.shape))

    def unit(tensor: Tensor) -> Array:
        return signs(tensor, 1 / (float(values[tensor].std()) or 1))

    found = {tensor: unit(tensor) for tensor in network.outputs if is_real(tensor)}
    for step in reversed(network.steps):
        if not is_real(step.output):
            continue
        slope = found[step.output] = np.nan_to_num(found[step.output]) if step.output in found else unit(step.output)
        after = network.only_consumer(step.output)
        if after and after.kind in ("SOFTMAX", "LOGISTIC") and _is_last(network, after):
            # Few samples are near enough to a boundary between classes to have a gradient, but any new one may be.
            slope = signs(step.output, float(np.sqrt(np.square(slope).mean())))
        with np.errstate(all="ignore"):
            parts = [_back_through_step(step, values, slope, own) for own in batches(lowered(step), count)]
        for tensor in parts[0]:
            found[tensor] = found.get(tensor, 0) + np.concatenate([part[tensor] for part in parts])
    return found | {t: np.nan_to_num(found.get(t, unit(t))) for t in network.inputs if is_real(t)}


def _is_last(network: Network, step: Step) -> bool:
    return all(after.kind == "RESHAPE" and _is_last(network, after) for after in network.consumers[step.output])
