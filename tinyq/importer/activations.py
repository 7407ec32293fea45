"""Elementwise operators of one input: how all are lowered, and the piecewise ones."""

import math
from collections.abc import Callable

import numpy as np

from tinyq.formula.expression import Expr, clamp, maximum, select
from tinyq.formula.fixed_point import rounding_shift
from tinyq.graph import Tensor
from tinyq.importer.blockers import CALIBRATE, require
from tinyq.importer.builder import Builder
from tinyq.importer.scaling import (
    activation_range,
    centred,
    fixed_point,
    float32,
    require_symmetric,
    rescale,
    scale_and_zero,
    scale_ratio,
    stored,
)
from tinyq.ops.elementwise import Slopes

Unary = Callable[[Expr], Expr]
QuantizedUnary = Callable[[Builder, Tensor, Tensor], object]


def lower_unary(b: Builder, of_float: Unary, quantized: QuantizedUnary | None = None) -> None:
    source = b.input(0)
    output = b.output(source.shape, like=source)
    if quantized is None or source.dtype == np.float32:
        b.map(of_float, [source], output)
    else:
        require_symmetric(source, output)
        quantized(b, source, output)


def _ratio(b: Builder, source: Tensor, output: Tensor, factor: float = 1.0) -> float:
    return scale_ratio(b.rounding, scale_and_zero(source)[0], factor, scale_and_zero(output)[0])


def _rectifier(b: Builder, source: Tensor, output: Tensor, activation: str) -> None:
    bounds = activation_range(activation, output)
    ratio = _ratio(b, source, output)
    b.map(
        lambda x: stored(rescale(centred(x, source), ratio), output, bounds), [source], output, Slopes((1.0,), *bounds)
    )


def relu(b: Builder, source: Tensor, output: Tensor) -> None:
    _rectifier(b, source, output, "RELU")


def relu_n1_to_1(b: Builder, source: Tensor, output: Tensor) -> None:
    _rectifier(b, source, output, "RELU_N1_TO_1")


def relu6(b: Builder, source: Tensor, output: Tensor) -> None:
    if b.follows_desktop:
        return _rectifier(b, source, output, "RELU6")
    # tflite-micro only clamps, and takes the output's scale to be the input's.
    bounds = activation_range("RELU6", source)
    b.map(
        lambda x: clamp(x.cast(np.int32), *bounds), [source], output, Slopes((1 / _ratio(b, source, output),), *bounds)
    )


def lower_leaky_relu(b: Builder) -> None:
    alpha = b.options["alpha"]
    require(math.isfinite(alpha), "alpha is finite", alpha)

    def quantized(b: Builder, source: Tensor, output: Tensor) -> None:
        def leaky(x: Expr) -> Expr:
            value = centred(x, source)
            below = rescale(value, _ratio(b, source, output, abs(alpha)))
            above = rescale(value, _ratio(b, source, output))
            return stored(select(value < 0, 0 - below if alpha < 0 else below, above), output)

        b.map(leaky, [source], output)

    lower_unary(b, lambda x: select(x > 0, x, x * alpha), quantized)


def absolute(b: Builder, source: Tensor, output: Tensor) -> None:
    def magnitude(x: Expr) -> Expr:
        value = centred(x, source)
        return stored(rescale(maximum(value, 0 - value), _ratio(b, source, output)), output)

    b.map(magnitude, [source], output)


def float_hard_swish(x: Expr) -> Expr:
    return x * clamp(x + 3, 0, 6) / 6


def _multiplier16(real: float) -> tuple[int, int]:
    multiplier, exponent = fixed_point(real)
    return min(multiplier + (1 << 15) >> 16, 0x7FFF), exponent


def hard_swish(b: Builder, source: Tensor, output: Tensor) -> None:
    """In int16 steps: x on the output's scale, times a gate that rises from 0 to 1 as x goes from -3 to 3."""
    scale, output_scale = scale_and_zero(source)[0], scale_and_zero(output)[0]
    real = float32 if b.follows_desktop else float
    multiplier, exponent = _multiplier16(real(scale / 128 / output_scale))
    require(exponent <= 0, "the input's scale is below 128 times the output's", scale / output_scale, CALIBRATE)
    gate_multiplier, gate_exponent = _multiplier16(real(scale / 128 / (3 / 32768)))

    def doubled(x: Expr, times: int) -> Expr:
        return clamp(x << min(times, 15), -0x8000, 0x7FFF)

    def swish(x: Expr) -> Expr:
        fine = centred(x, source) << 7
        gate = doubled(fine, max(gate_exponent - 1, 0)) * gate_multiplier + (1 << 14) >> 15
        gate = doubled(gate, 1) if gate_exponent > 0 else rounding_shift(gate, -gate_exponent)
        product = (gate + (1 << 15) >> 1) * (fine * multiplier + (1 << 14) >> 15) / (1 << 15)
        return stored(rounding_shift(product, -exponent), output)

    b.map(swish, [source], output)
