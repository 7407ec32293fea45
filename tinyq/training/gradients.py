"""How a gradient passes back through each operator that has no parameters.

A gradient is taken with respect to a tensor's real values, and has the tensor's shape. Rounding counts as the identity.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinyq.formula.expression import Expr
from tinyq.graph import Node, Tensor, constant
from tinyq.layers.builder import Builder
from tinyq.ops.convolution import Depthwise
from tinyq.ops.elementwise import Map, ScaledProduct
from tinyq.ops.movement import Concatenate, Pad, Reshape, Strided, c_order_strides
from tinyq.ops.pooling import AveragePool, MaxPool
from tinyq.ops.reduction import Maximum, Sum
from tinyq.ops.training.backward import FilterGradient, MaxPoolGradient, Scatter, shortened
from tinyq.ops.window import Axis, Window
from tinyq.training.classifier import is_trainable


def passes_gradient(node: Node) -> bool:
    op = node.op
    if isinstance(op, Map):
        is_broadcast = any(t.is_activation and t.size != node.output.size for t in node.inputs)
        return _slopes(op, node) is not None and len(node.outputs) == 1 and not is_broadcast
    if isinstance(op, MaxPool | Maximum | AveragePool) and node.output.dtype != np.int8:
        return False
    return is_trainable(node) or type(op) in _RULES


def scaled(b: Builder, gradient: Tensor, factors: Tensor, mask: Tensor | None = None) -> Tensor:
    """The gradient times the factors, ready to be multiplied by weights or activations."""

    def scale(g: Expr, factor: Expr, passes: Expr | None = None) -> Expr:
        return shortened(g * factor, passes)

    return b.map(scale, [gradient, factors, *([mask] if mask else [])], like(b, gradient))


def input_gradient(b: Builder, node: Node, index: int, gradient: Tensor) -> Tensor:
    """The gradient of one of the node's inputs, from its output's."""
    return b.reshape(_RULES[type(node.op)](b, node.op, node, index, gradient), node.inputs[index].shape)


def like(b: Builder, tensor: Tensor) -> Tensor:
    return b.temporary("gradient", tensor.shape, np.float32)


def _slopes(op: Map, node: Node) -> tuple[float, ...] | None:
    """A product is linear too, if one of its factors is a constant number."""
    if not isinstance(op.meaning, ScaledProduct):
        return op.meaning.weights if op.meaning else None
    factors = [t.real(t.data).item() if t.data is not None and t.size == 1 else None for t in reversed(node.inputs)]
    return tuple(factor or 0.0 for factor in factors) if factors.count(None) == 1 else None


def _linear(b: Builder, op: Map, node: Node, index: int, gradient: Tensor) -> Tensor:
    slopes = _slopes(op, node)
    assert slopes
    slope = slopes[index]
    return gradient if slope == 1 else b.map(lambda g: g * slope, [gradient], like(b, gradient))


def _reshape(b: Builder, op: Reshape, node: Node, index: int, gradient: Tensor) -> Tensor:
    return gradient


def _strided(b: Builder, op: Strided, node: Node, index: int, gradient: Tensor) -> Tensor:
    return b.emit(Scatter(op), [gradient], like(b, node.inputs[0]))


def _pad(b: Builder, op: Pad, node: Node, index: int, gradient: Tensor) -> Tensor:
    shape = node.inputs[0].shape
    strides = c_order_strides(tuple(size + sum(width) for size, width in zip(shape, op.widths, strict=True)))
    offset = sum(before * stride for (before, _), stride in zip(op.widths, strides, strict=True))
    return b.emit(Strided(offset, shape, strides), [gradient], like(b, node.inputs[0]))


def _concatenate(b: Builder, op: Concatenate, node: Node, index: int, gradient: Tensor) -> Tensor:
    blocks = [tensor.size // op.outer for tensor in node.inputs]
    block = Strided(sum(blocks[:index]), (op.outer, blocks[index]), (sum(blocks), 1))
    return b.emit(block, [gradient], like(b, node.inputs[index]))


def _sum(b: Builder, op: Sum, node: Node, index: int, gradient: Tensor) -> Tensor:
    repeat = Strided(0, (op.outer, op.extent, op.inner), (op.inner, 0, 1))
    return b.emit(repeat, [gradient], like(b, node.inputs[0]))


def _maximum(b: Builder, op: Maximum, node: Node, index: int, gradient: Tensor) -> Tensor:
    window = Window(Axis(op.outer, op.outer), Axis(op.extent, 1, op.extent), op.inner)
    return b.emit(MaxPoolGradient(window), [gradient, node.inputs[0]], like(b, node.inputs[0]))


def _max_pool(b: Builder, op: MaxPool, node: Node, index: int, gradient: Tensor) -> Tensor:
    return b.emit(MaxPoolGradient(op.window), [gradient, node.inputs[0]], like(b, node.inputs[0]))


def _average_pool(b: Builder, op: AveragePool, node: Node, index: int, gradient: Tensor) -> Tensor:
    """A depthwise filter of ones, and then a division by how many of a window's taps lie inside the image."""
    window = op.window
    counts = sum(window.tap_views(np.ones((1, math.prod(node.inputs[0].shape)), np.float32), 0))
    shares = constant("shares", np.float32(1) / np.asarray(counts)[..., :1])
    pixels = b.reshape(gradient, (*shares.shape[:-1], window.channels))
    ones = constant("ones", np.ones((1, window.y.kernel, window.x.kernel, window.channels), np.int8))
    spread = FilterGradient(Depthwise(window, 0, None))
    return b.emit(spread, [scaled(b, pixels, shares), ones], like(b, node.inputs[0]))


_RULES: dict[type, Callable[[Builder, Any, Node, int, Tensor], Tensor]] = {
    Map: _linear,
    Reshape: _reshape,
    Strided: _strided,
    Pad: _pad,
    Concatenate: _concatenate,
    Sum: _sum,
    Maximum: _maximum,
    MaxPool: _max_pool,
    AveragePool: _average_pool,
}
