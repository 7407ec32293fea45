"""Leaves filters with integer requantization only, which is all that tuned kernels have."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tinyq.graph import Graph, Node, Tensor, constant
from tinyq.ops.convolution import Filter
from tinyq.ops.elementwise import Map
from tinyq.ops.fpreq import FloatRescale
from tinyq.ops.movement import Reshape
from tinyq.ops.requantization import Rule


def _split(node: Node) -> Iterator[Node]:
    op = node.op
    if not (isinstance(op, Filter) and op.requantization and op.requantization.rule.float_type):
        yield node
        return
    output, bias = node.output, node.inputs[2]
    scales = op.requantization.operands["scale"]
    scales = scales[:1] if (scales == scales[0]).all() else scales
    # The scales broadcast along the last axis, so an output of another shape is reached through a copy-free reshape.
    fits = len(scales) == 1 or output.shape[-1:] == (bias.size,)
    shape = output.shape if fits else (op.window.y.output_size, op.window.x.output_size, bias.size)
    accumulators = Tensor(f"{output.name}/accumulators", shape or (1,), bias.dtype)
    scaled = output if shape == output.shape and shape else Tensor(f"{output.name}/scaled", shape or (1,), output.dtype)
    yield replace(node, op=replace(op, requantization=None), outputs=(accumulators,))
    operands = (accumulators, constant(f"{output.name}/scales", scales))
    is_float32 = op.requantization.rule is Rule.FLOAT32 and bias.dtype == np.int32
    rescale = FloatRescale(op.requantization) if is_float32 else Map(op.requantization.formula(bias.dtype))
    yield Node(rescale, operands, (scaled,), node.layer)
    if scaled is not output:
        yield Node(Reshape(), (scaled,), (output,), node.layer)


def split_float_rules(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(part for node in graph.nodes for part in _split(node)))
