"""Elementwise layers of one input: how all are made, and the piecewise ones."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tinyq.formula import float_math
from tinyq.formula.expression import Expr, clamp, maximum, select
from tinyq.formula.fixed_point import rounding_shift
from tinyq.graph import Tensor
from tinyq.layers.blockers import CALIBRATE, require
from tinyq.layers.builder import Builder, Output
from tinyq.layers.scaling import (
    activation_range,
    centred,
    checked_multiplier,
    float32,
    require_symmetric,
    rescale,
    scale_and_zero,
    scale_ratio,
    stored,
)
from tinyq.ops.elementwise import Leak, Slopes

Unary = Callable[[Expr], Expr]
UnaryLayer = Callable[[Builder, Tensor, Output], Tensor]
Quantized = Callable[[Builder, Tensor, Tensor], Tensor]

_COARSE_WARNING = (
    "this HARD_SWISH's output scale is over 512 times its input's. The interpreters, and so tinyq, then give one step "
    "above or below zero where the true result is zero. Calibrate the model on inputs that reach this layer"
)


def unary(plain: Unary, quantized: Quantized | None = None) -> UnaryLayer:
    """Makes a layer from a function of float32 or plain int32 and, if it has one, its quantized form."""

    def layer(b: Builder, source: Tensor, wanted: Output) -> Tensor:
        output = b.output(wanted, source.shape, source)
        if quantized is None or source.dtype in (np.float32, np.int32):
            return b.map(plain, [source], output)
        require_symmetric(source, output)
        return quantized(b, source, output)

    return layer


def _ratio(b: Builder, source: Tensor, output: Tensor, factor: float = 1.0) -> float:
    return scale_ratio(b.rounding, scale_and_zero(source)[0], factor, scale_and_zero(output)[0])


def _rectifier(b: Builder, source: Tensor, output: Tensor, activation: str) -> Tensor:
    ratio = _ratio(b, source, output)
    if activation == "RELU6" and not b.rounding.relu6_rescales:  # the output's scale is taken to be the input's
        bounds = activation_range(activation, source)
        return b.map(lambda x: clamp(x.cast(np.int32), *bounds), [source], output, Slopes((1 / ratio,), *bounds))
    bounds = activation_range(activation, output)
    slopes = Slopes((1.0,), *bounds)
    return b.map(lambda x: stored(rescale(centred(x, source), ratio), output, bounds), [source], output, slopes)


def leaky_relu(b: Builder, source: Tensor, wanted: Output, *, alpha: float) -> Tensor:
    require(math.isfinite(alpha), "alpha is finite", alpha)
    output = b.output(wanted, source.shape, source)
    if source.dtype == np.float32:
        return b.map(lambda x: select(x > 0, x, x * alpha), [source], output, Leak(alpha))
    require_symmetric(source, output)

    def leaky(x: Expr) -> Expr:
        value = centred(x, source)
        below = rescale(value, _ratio(b, source, output, abs(alpha)))
        above = rescale(value, _ratio(b, source, output))
        return stored(select(value < 0, 0 - below if alpha < 0 else below, above), output)

    return b.map(leaky, [source], output, Leak(alpha))


def _negated(x: Expr) -> Expr:
    return float_math.negative(x) if x.dtype.kind == "f" else (0 - x.cast(np.uint32)).cast(np.int32)


def _absolute(b: Builder, source: Tensor, output: Tensor) -> Tensor:
    def magnitude(x: Expr) -> Expr:
        value = centred(x, source)
        return stored(rescale(maximum(value, 0 - value), _ratio(b, source, output)), output)

    return b.map(magnitude, [source], output)


def _multiplier16(real: float) -> tuple[int, int]:
    multiplier, exponent = checked_multiplier(real)
    return min(multiplier + (1 << 15) >> 16, 0x7FFF), exponent


def _hard_swish(b: Builder, source: Tensor, output: Tensor) -> Tensor:
    """Works in int16: x on the output's scale, times a gate that rises from 0 to 1 as x goes from -3 to 3."""
    scale, output_scale = scale_and_zero(source)[0], scale_and_zero(output)[0]
    real = float32 if b.rounding.float32_hard_swish else float
    multiplier, exponent = _multiplier16(real(scale / 128 / output_scale))
    require(exponent <= 0, "the input's scale is below 128 times the output's", scale / output_scale, CALIBRATE)
    gate_multiplier, gate_exponent = _multiplier16(real(scale / 128 / (3 / 32768)))
    if is_coarse := exponent < -15:  # the interpreters' rounding mask overflows its int16, which leaves only a sign
        b.warn(_COARSE_WARNING)

    def doubled(x: Expr, times: int) -> Expr:
        return clamp(x << min(times, 15), -0x8000, 0x7FFF)

    def swish(x: Expr) -> Expr:
        fine = centred(x, source) << 7
        gate = doubled(fine, max(gate_exponent - 1, 0)) * gate_multiplier + (1 << 14) >> 15
        gate = doubled(gate, 1) if gate_exponent > 0 else rounding_shift(gate, -gate_exponent)
        product = (gate + (1 << 15) >> 1) * (fine * multiplier + (1 << 14) >> 15) / (1 << 15)
        return stored(product >> 31 | 1 if is_coarse else rounding_shift(product, -exponent), output)

    return b.map(swish, [source], output)


relu = unary(lambda x: maximum(x, 0), partial(_rectifier, activation="RELU"))
relu6 = unary(lambda x: clamp(x, 0, 6), partial(_rectifier, activation="RELU6"))
relu_n1_to_1 = unary(lambda x: clamp(x, -1, 1), partial(_rectifier, activation="RELU_N1_TO_1"))
negate = unary(_negated)
absolute = unary(lambda x: float_math.absolute(x) if x.dtype.kind == "f" else maximum(x, _negated(x)), _absolute)
hard_swish = unary(lambda x: x * clamp(x + 3, 0, 6) / 6, _hard_swish)
