"""Runs a network on many samples at once.

Steps are lowered to nodes, so integer ones give just what the chip will. Float filters go to BLAS, which is many times
faster than the reference and differs in the last bits.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from tinyq.frontends.network import Network, Step
from tinyq.frontends.tflite.steps import lower_step
from tinyq.graph import Array, Graph, Node, Tensor
from tinyq.layers.builder import Builder
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.float_filter import FloatFilter

Values = dict[Tensor, Array]  # samples first

_BATCH_ELEMENTS = 1 << 17
_LOWERED: WeakKeyDictionary[Step, Graph] = WeakKeyDictionary()


def lowered(step: Step) -> Graph:
    """Until a network has its scales, a conversion from floats to floats only marks a change of width."""
    if step not in _LOWERED:
        b = Builder(step.layer)
        is_mark = step.kind in ("QUANTIZE", "DEQUANTIZE") and step.source.dtype.kind == step.output.dtype.kind == "f"
        result = lower_step(b, replace(step, kind="RESHAPE") if is_mark else step, step.inputs, step.output)
        _LOWERED[step] = Graph(tuple(b.nodes), tuple(step.variables), (result,))
    return _LOWERED[step]


def operand_values(node: Node, values: Mapping[Tensor, Array]) -> list[Array]:
    return [values[tensor] if tensor.data is None else tensor.data[None] for tensor in node.inputs]


def multiplies_matrices(node: Node, op: FloatFilter) -> bool:
    """Whether each sample has weights of its own."""
    return not node.inputs[1].is_constant and op.window.is_pointwise and op.groups == 1


def _filtered(node: Node, op: FloatFilter, images: Array, weights: Array, bias: Array) -> Array:
    if multiplies_matrices(node, op):
        rows = images.reshape(len(images), -1, op.window.channels)
        sums = rows @ weights.reshape(len(weights), -1, op.window.channels).swapaxes(1, 2)
    elif op.depthwise:
        sums = Depthwise(op.window, 0, None, weights.shape[-1] // op.groups).products(images, weights[0])
    else:
        sums = Convolution(op.window, 0, None, op.groups).products(images, weights[0])
    return (sums.reshape(len(sums), -1, bias.shape[-1]) + bias[:, None]).clip(*op.bounds or (-np.inf, np.inf))


def trace_nodes(graph: Graph, inputs: Sequence[Array]) -> Values:
    values = dict(zip(graph.inputs, inputs, strict=True)) | {t: np.asarray(t.initial)[None] for t in graph.state}
    for node in graph.nodes:
        op, operands = node.op, operand_values(node, values)
        with np.errstate(all="ignore"):
            results = [_filtered(node, op, *operands)] if isinstance(op, FloatFilter) else op.evaluate(node, operands)
        values |= {t: array.reshape(len(array), *t.shape) for t, array in zip(node.outputs, results, strict=True)}
    return values


def batches(graph: Graph, count: int) -> Iterator[slice]:
    size = max(1, _BATCH_ELEMENTS // max(tensor.size for tensor in (*graph.inputs, *graph.producers, *graph.outputs)))
    return (slice(first, first + size) for first in range(0, count, size))


def run_graph(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Each sample starts from reset."""
    count = len(inputs[0]) if inputs else 1
    traces = (trace_nodes(graph, [array[own] for array in inputs]) for own in batches(graph, count))
    parts = [[values[t] if t.data is None else t.data[None] for t in graph.outputs] for values in traces]
    return list(map(np.concatenate, zip(*parts, strict=True)))


def run_step(step: Step, values: Mapping[Tensor, Array]) -> Array:
    return run_graph(lowered(step), [values[tensor] for tensor in step.variables])[0]


def trace(network: Network, inputs: Sequence[Array]) -> Values:
    values = dict(zip(network.inputs, inputs, strict=True))
    for step in network.steps:
        values[step.output] = run_step(step, values)
    return values
