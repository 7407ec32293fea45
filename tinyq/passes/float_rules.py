"""Leaves filters with integer requantization only, which is all that tuned kernels have."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from tinyq.graph import Array, Graph, Node, Tensor, constant
from tinyq.ops.convolution import Filter
from tinyq.ops.elementwise import Map
from tinyq.ops.fpreq import FloatRescale
from tinyq.ops.movement import Reshape
from tinyq.ops.requantization import Rule


def finished_by_map(raw: Node, finish: Map, constants: Mapping[str, Array]) -> Iterator[Node]:
    """A filter with no requantization, and then a map of its sums and of constants that gives `raw`'s output.

    A constant has a value for each channel, and is stored as one if they are all the same.
    """
    op, output, bias = raw.op, raw.output, raw.inputs[2]
    assert isinstance(op, Filter)
    operands = [constant(f"{output.name}/{name}", a if np.ptp(a) else a[:1]) for name, a in constants.items()]
    # They broadcast along the last axis, so an output of another shape is reached through a copy-free reshape.
    fits = all(each.size == 1 for each in operands) or output.shape[-1:] == (bias.size,)
    shape = output.shape if fits else (op.window.y.output_size, op.window.x.output_size, bias.size)
    accumulators = Tensor(f"{output.name}/accumulators", shape or (1,), bias.dtype)
    scaled = output if shape == output.shape and shape else Tensor(f"{output.name}/scaled", shape or (1,), output.dtype)
    yield replace(raw, outputs=(accumulators,))
    yield Node(finish, (accumulators, *operands), (scaled,), raw.layer)
    if scaled is not output:
        yield Node(Reshape(), (scaled,), (output,), raw.layer)


def _split(node: Node) -> Iterable[Node]:
    op = node.op
    if not (isinstance(op, Filter) and (scaling := op.requantization) and scaling.rule.float_type):
        return [node]
    sums = node.inputs[2].dtype
    rescale = FloatRescale(scaling) if scaling.rule is Rule.FLOAT32 and sums == np.int32 else Map(scaling.formula(sums))
    return finished_by_map(replace(node, op=replace(op, requantization=None)), rescale, scaling.operands)


def split_float_rules(graph: Graph) -> Graph:
    return graph.rewritten(_split)
