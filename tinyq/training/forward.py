"""The forward pass of the layers that training touches: parameters as state, and bitmasks of what was not clamped."""

from dataclasses import dataclass, replace

import numpy as np

from tinyq.formula import primitives
from tinyq.formula.expression import Expr, Formula, clamp
from tinyq.formula.facts import operands_of
from tinyq.graph import Node, Tensor, constant
from tinyq.integers import ceil_div
from tinyq.layers.builder import Builder
from tinyq.ops.convolution import Depthwise, Filter
from tinyq.ops.elementwise import Bitmask, Map
from tinyq.ops.fpreq import FloatRescale, wrapping_sum
from tinyq.ops.pooling import Pool
from tinyq.ops.training.backward import PlainFilter
from tinyq.training.channels import join_channels, take_channels
from tinyq.training.parameters import Parameters, Part

_FEW_PIXELS = 36


@dataclass(frozen=True)
class Saved:
    """What a node's backward pass reads from its forward pass."""

    mask: Tensor | None = None
    part_inputs: tuple[Tensor, ...] = ()


def quantized_filter(b: Builder, layer: Parameters, *, masked: bool) -> Saved:
    node = layer.node
    assert isinstance(node.op, Filter) and node.op.requantization
    terms, part_inputs = _accumulate(b, layer)
    masks = [_bitmask(b, node.output)] if masked else []
    rescale = FloatRescale(node.op.requantization, len(terms), is_masked=masked)
    b.emit_several(rescale, [*terms, layer.multipliers], [node.output, *masks])
    return Saved(masks[0] if masked else None, part_inputs)


def float_filter(b: Builder, layer: Parameters, output: Tensor) -> Saved:
    """A head's real outputs. Clamping them to int8 would stop the gradient of a sample that is badly wrong."""
    terms, part_inputs = _accumulate(b, layer)
    scales = constant("scales", layer.weight_scales * np.float32(layer.input_scale))
    b.map(lambda *operands: wrapping_sum(*operands[:-1]).cast(np.float32) * operands[-1], [*terms, scales], output)
    return Saved(None, part_inputs)


def masked_node(b: Builder, node: Node) -> Saved:
    """Adds any node but a filter, with a bitmask if it clamps."""
    op, output = node.op, node.output
    if isinstance(op, Pool) and (op.low, op.high) != (-128, 127):
        pooled = b.emit(replace(op, low=-128, high=127), node.inputs, replace(output, file_index=None))
        formula = Formula.of(lambda x: clamp(x.cast(np.int32), op.low, op.high).cast(np.int8), x=np.int8)
        return masked_node(b, Node(Map(formula), (pooled,), node.outputs, node.layer))
    if isinstance(op, Map) and (unclamped := _is_unclamped(op.formula)) is not None:
        mask = _bitmask(b, output)
        formula = Formula(op.formula.parameters, (*op.formula.results, unclamped))
        b.emit_several(Map(formula), node.inputs, [output, mask])
        return Saved(mask)
    b.nodes.append(node)
    return Saved()


def _bitmask(b: Builder, like: Tensor) -> Tensor:
    return Bitmask(f"{b.layer.name}/mask", (ceil_div(like.size, 8),), np.dtype(np.uint8))


def _is_unclamped(formula: Formula) -> Expr | None:
    """Whether the formula's last clamp of an integer leaves it as it was."""
    for term in reversed(formula.terms):
        if (upper := operands_of(term, primitives.MINIMUM)) and (lower := operands_of(upper[0], primitives.MAXIMUM)):
            return term.equals(lower[0])
    return None


def _accumulate(b: Builder, layer: Parameters) -> tuple[list[Tensor], tuple[Tensor, ...]]:
    """Terms that add up to the accumulators, and each part's input.

    The bias is one of the terms and not an operand of the filters, so that those need not know whether it changes.
    """
    node = layer.node
    assert isinstance(node.op, Filter)
    shape = node.output.shape
    inputs = tuple(take_channels(b, node.inputs[0], part.channels, node.op.window.channels) for part in layer.parts)
    sums = []
    for part, image in zip(layer.parts, inputs, strict=True):
        width = len(part.channels) if layer.splits_outputs else layer.bias.size
        output = b.temporary("sums", (*shape[:-1], width), np.int32)
        if _stays_plain(layer, part):
            sums.append(b.emit(PlainFilter(part.filter), [image, part.weights], output))
        else:
            no_bias = constant("no_bias", np.zeros(width, np.int32))
            sums.append(b.emit(part.filter, [image, part.weights, no_bias], output))
    if layer.splits_outputs:
        sums = [join_channels(b, sums, [part.channels for part in layer.parts], shape)]
    return [*sums, layer.bias], inputs


def _stays_plain(layer: Parameters, part: Part) -> bool:
    """A depthwise layer on a large image gains much from packing its few weights, so it keeps frozen ones twice."""
    op, is_read = part.filter, layer.passes_gradient
    if isinstance(op, Depthwise):
        return op.multiplier == 1 and (part.weights.is_state or (is_read and op.window.output_pixels <= _FEW_PIXELS))
    return part.weights.is_state or is_read
