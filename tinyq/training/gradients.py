"""How a gradient passes back through each operator that has no parameters.

A gradient is taken with respect to a tensor's real values, and has the tensor's shape. Rounding counts as the identity.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinyq.formula import float_math
from tinyq.formula.expression import Expr, Formula, literal, lookup, select
from tinyq.graph import Node, Shape, Tensor, constant
from tinyq.layers.builder import Builder
from tinyq.layers.scaling import real_value
from tinyq.ops.convolution import Depthwise
from tinyq.ops.elementwise import ALL_BYTES, Leak, Map, ScaledProduct, Slopes
from tinyq.ops.movement import Concatenate, Pad, Reshape, Strided, c_order_strides
from tinyq.ops.pooling import AveragePool, MaxPool
from tinyq.ops.reduction import Maximum, Sum
from tinyq.ops.training.backward import FilterGradient, MaxPoolGradient, Narrowing, Scatter, bits_for
from tinyq.ops.window import Axis, Window
from tinyq.training.trainee import is_trainable

_SMALLEST_SLOPE = 2.0**-30  # so that no gradient becomes subnormal
_ONE = constant("one", np.ones(1, np.float32))
Slope = Callable[[Expr], Expr]


def _tanh_slope(x: Expr) -> Expr:
    value = float_math.tanh(x)
    return 1 - value * value


def _hard_swish_slope(x: Expr) -> Expr:
    return select(x < -3, 0.0, select(x > 3, 1.0, x * (1 / 3) + 0.5))


_SLOPES_BY_KIND: dict[str, Slope] = {
    "LOGISTIC": lambda x: _tanh_slope(x * 0.5) * 0.25,
    "TANH": _tanh_slope,
    "HARD_SWISH": _hard_swish_slope,
}


def passes_gradient(node: Node) -> bool:
    op = node.op
    if isinstance(op, Map):
        is_known = op.meaning is not None or node.layer.kind in (*_SLOPES_BY_KIND, "QUANTIZE", "DEQUANTIZE")
        return is_known and len(node.outputs) == 1
    if isinstance(op, MaxPool | Maximum | AveragePool) and node.output.dtype != np.int8:
        return False
    return is_trainable(node) or type(op) in _RULES


@dataclass(frozen=True)
class Gradient:
    """Float32 values; or integers, and the one float32 that each of them counts."""

    values: Tensor
    unit: Tensor = _ONE

    def narrowed(self, b: Builder, op: Narrowing, scales: Tensor, mask: Tensor | None = None) -> "Gradient":
        outputs = b.temporary("narrow_gradient", self.values.shape, np.int16), b.temporary("unit", (1,), np.float32)
        return Gradient(*b.emit_several(op, [self.values, self.unit, scales, *([mask] if mask else [])], outputs))

    def floats(self, b: Builder) -> Tensor:
        if self.unit is _ONE:
            return self.values
        unit = b.reshape(self.unit, (1,) * len(self.values.shape))
        return b.map(lambda g, unit: g.cast(np.float32) * unit, [self.values, unit], gradient_like(b, self.values))


def input_gradient(b: Builder, node: Node, index: int, gradient: Tensor) -> Tensor:
    """The gradient of one of the node's inputs, from its output's."""
    rule = _RULES[Map if isinstance(node.op, Map) else type(node.op)]
    return b.reshape(rule(b, node.op, node, index, gradient), node.inputs[index].shape)


def gradient_like(b: Builder, tensor: Tensor, dtype: type = np.float32) -> Tensor:
    return b.temporary("gradient", tensor.shape, dtype)


def _changed(b: Builder, function: Callable[..., Expr], gradient: Tensor, *others: Tensor) -> Tensor:
    return b.map(function, [gradient, *others], gradient_like(b, gradient))


def _map(b: Builder, op: Map, node: Node, index: int, gradient: Tensor) -> Tensor:
    source, meaning = node.inputs[index], op.meaning
    if isinstance(meaning, ScaledProduct):
        other = node.inputs[1 - index]
        gradient = _changed(b, lambda g, x: g * real_value(x, other, may_vanish=True), gradient, other)
    elif isinstance(meaning, Slopes) and meaning.weights[index] != 1:
        gradient = _changed(b, lambda g: g * meaning.weights[index], gradient)
    elif isinstance(meaning, Leak):
        gradient = _times_slope(b, gradient, source, lambda x: select(x > 0, literal(1, np.float32), meaning.alpha))
    elif node.layer.kind in _SLOPES_BY_KIND:
        gradient = _times_slope(b, gradient, source, _SLOPES_BY_KIND[node.layer.kind])
    return _summed_to(b, gradient, op.input_shapes(node)[index])


def _times_slope(b: Builder, gradient: Tensor, source: Tensor, slope: Slope) -> Tensor:
    def slope_at(stored: Expr) -> Expr:
        value = slope(real_value(stored, source))
        return select(float_math.absolute(value) < _SMALLEST_SLOPE, 0.0, value)

    shaped = b.reshape(source, gradient.shape)
    if source.dtype != np.int8:
        return _changed(b, lambda g, x: g * slope_at(x), gradient, shaped)
    (table,) = Formula.of(slope_at, x=np.int8).evaluate(ALL_BYTES)
    return _changed(b, lambda g, x: g * lookup(table, x.cast(np.uint8)), gradient, shaped)


def _summed_to(b: Builder, gradient: Tensor, shape: Shape) -> Tensor:
    """An element that was broadcast gets the sum of what its copies get."""
    for axis, (length, own) in enumerate(zip(gradient.shape, shape, strict=True)):
        if own != length:
            before, after = gradient.shape[:axis], gradient.shape[axis + 1 :]
            total = b.temporary("gradient", (*before, 1, *after), np.float32)
            gradient = b.emit(Sum(math.prod(before), length, math.prod(after)), [gradient], total)
    return gradient


def _reshape(b: Builder, op: Reshape, node: Node, index: int, gradient: Tensor) -> Tensor:
    return gradient


def _strided(b: Builder, op: Strided, node: Node, index: int, gradient: Tensor) -> Tensor:
    return b.emit(Scatter(op), [gradient], gradient_like(b, node.inputs[0]))


def _pad(b: Builder, op: Pad, node: Node, index: int, gradient: Tensor) -> Tensor:
    shape = node.inputs[0].shape
    strides = c_order_strides(op.padded_shape(node))
    offset = sum(before * stride for (before, _), stride in zip(op.widths, strides, strict=True))
    return b.emit(Strided(offset, shape, strides), [gradient], gradient_like(b, node.inputs[0]))


def _concatenate(b: Builder, op: Concatenate, node: Node, index: int, gradient: Tensor) -> Tensor:
    blocks = [tensor.size // op.outer for tensor in node.inputs]
    block = Strided(sum(blocks[:index]), (op.outer, blocks[index]), (sum(blocks), 1))
    return b.emit(block, [gradient], gradient_like(b, node.inputs[index]))


def _sum(b: Builder, op: Sum, node: Node, index: int, gradient: Tensor) -> Tensor:
    repeat = Strided(0, (op.outer, op.extent, op.inner), (op.inner, 0, 1))
    return b.emit(repeat, [gradient], gradient_like(b, node.inputs[0]))


def _maximum(b: Builder, op: Maximum, node: Node, index: int, gradient: Tensor) -> Tensor:
    window = Window(Axis(op.outer, op.outer), Axis(op.extent, 1, op.extent), op.inner)
    return b.emit(MaxPoolGradient(window), [gradient, node.inputs[0]], gradient_like(b, node.inputs[0]))


def _max_pool(b: Builder, op: MaxPool, node: Node, index: int, gradient: Tensor) -> Tensor:
    return b.emit(MaxPoolGradient(op.window), [gradient, node.inputs[0]], gradient_like(b, node.inputs[0]))


def _average_pool(b: Builder, op: AveragePool, node: Node, index: int, gradient: Tensor) -> Tensor:
    """The pool is a depthwise filter of ones, and then a division by how many of its taps lie inside the image."""
    window = op.window
    counts = sum(window.tap_views(np.ones((1, math.prod(node.inputs[0].shape)), np.float32), 0))
    shares = constant("shares", np.float32(1) / np.asarray(counts)[..., :1])
    pixels = b.reshape(gradient, (*shares.shape[:-1], window.channels))
    ones = constant("ones", np.ones((1, window.y.kernel, window.x.kernel, window.channels), np.int8))
    shared = Gradient(b.map(Expr.__mul__, [pixels, shares], gradient_like(b, pixels)))
    narrow = shared.narrowed(b, Narrowing(bits_for(window.taps)), _ONE)
    sums = gradient_like(b, node.inputs[0], np.int32)
    sums = b.emit(FilterGradient(Depthwise(window, 0, None)), [narrow.values, ones], sums)
    return Gradient(sums, narrow.unit).floats(b)


_RULES: dict[type, Callable[[Builder, Any, Node, int, Tensor], Tensor]] = {
    Map: _map,
    Reshape: _reshape,
    Strided: _strided,
    Pad: _pad,
    Concatenate: _concatenate,
    Sum: _sum,
    Maximum: _maximum,
    MaxPool: _max_pool,
    AveragePool: _average_pool,
}
