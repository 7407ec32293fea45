"""Elementwise operators of two inputs, which broadcast."""

import operator
from collections.abc import Callable

import numpy as np

from tinyq.formula.expression import Expr, clamp, leading_zeros, maximum, minimum, select
from tinyq.formula.fixed_point import doubling_high_multiply, one_over_one_plus, rounding_shift, wrapping_shift_left
from tinyq.graph import Tensor
from tinyq.importer.blockers import CALIBRATE, QUANTIZE_FULLY, REPLACE_LAYER, require
from tinyq.importer.builder import Builder, broadcast_shape
from tinyq.importer.scaling import (
    activation_bounds,
    activation_range,
    centred,
    fixed_point,
    float_range,
    require_symmetric,
    rescale,
    scale_and_zero,
    scale_ratio,
    stored,
)
from tinyq.ops.elementwise import ScaledProduct, Slopes
from tinyq.ops.fpreq import rounded_sum
from tinyq.ops.requantization import Requantization

Binary = Callable[[Expr, Expr], Expr]

_MOST_TERMS = 100  # C99 promises a function only 127 parameters


def _operands(b: Builder) -> tuple[Tensor, Tensor, Tensor]:
    first, second = b.input(0), b.input(1)
    require(first.dtype == second.dtype, "both inputs have one type", f"{first.dtype}, {second.dtype}", QUANTIZE_FULLY)
    return first, second, b.output(broadcast_shape(first, second), like=first)


def _scales(first: Tensor, second: Tensor, output: Tensor) -> list[float]:
    require_symmetric(first, second, output)
    first_scale, _ = scale_and_zero(first, may_vanish=True)
    return [first_scale, scale_and_zero(second, may_vanish=first_scale > 0)[0], scale_and_zero(output)[0]]


def _is_plain(b: Builder) -> bool:
    return b.input(0).dtype in (np.float32, np.int32)


def lower_plain(b: Builder, function: Binary) -> None:
    """Of float32, or of int32 with no scale, which wraps."""
    first, second, output = _operands(b)
    require(output.quantization is None, "int32 operands have no scale", output, QUANTIZE_FULLY)
    low, high = activation_bounds(b.options.get("activation", "NONE"))
    if "activation" in b.options and output.dtype == np.float32:
        low, high = float_range(b.options["activation"])

    def apply(x: Expr, y: Expr) -> Expr:
        value = function(x, y) if x.dtype.kind == "f" else function(x.cast(np.uint32), y.cast(np.uint32)).cast(np.int32)
        value = maximum(value, low) if np.isfinite(low) else value
        return minimum(value, high) if np.isfinite(high) else value

    b.map(apply, [first, second], output)


def _on_common_scale(x: Expr, tensor: Tensor, headroom: int, ratio: float) -> Expr:
    return rescale(centred(x, tensor) << headroom, ratio)


def lower_add(b: Builder, subtract: bool = False) -> None:
    combine = operator.sub if subtract else operator.add
    if _is_plain(b):
        return lower_plain(b, combine)
    first, second, output = tensors = _operands(b)
    scales = _scales(*tensors)
    bounds = activation_range(b.options["activation"], output)
    headroom = 20 if output.dtype == np.int8 else 15
    common = 2 * max(scales[:2])
    ratios = [scales[0] / common, scales[1] / common, common / (2**headroom * scales[2])]

    def fixed(x: Expr, y: Expr) -> Expr:
        total = combine(
            _on_common_scale(x, first, headroom, ratios[0]), _on_common_scale(y, second, headroom, ratios[1])
        )
        return stored(rescale(total, ratios[2]), output, bounds)

    def floating(x: Expr, y: Expr) -> Expr:
        left, right, result = (scale_and_zero(tensor, may_vanish=True) for tensor in tensors)
        total = rounded_sum(x, *left, y, *right, *result)
        return clamp(total, *bounds)

    function = floating if b.rounding == "fpreq" and not subtract and output.dtype == np.int8 else fixed
    b.map(function, [first, second], output, Slopes((1.0, -1.0 if subtract else 1.0), *bounds))


def lower_mul(b: Builder) -> None:
    if _is_plain(b):
        return lower_plain(b, operator.mul)
    first, second, output = tensors = _operands(b)
    ratio = scale_ratio(b.rounding, *_scales(*tensors))
    bounds = activation_range(b.options["activation"], output)

    def multiply(x: Expr, y: Expr) -> Expr:
        return stored(rescale(centred(x, first) * centred(y, second), ratio), output, bounds)

    zeros = [scale_and_zero(tensor, may_vanish=True)[1] for tensor in tensors]
    scaling = Requantization(np.array([ratio]), zeros[2], *bounds, output.dtype)
    b.map(multiply, [first, second], output, ScaledProduct((zeros[0], zeros[1]), scaling))


def lower_div(b: Builder) -> None:
    """An int8 is multiplied by a fixed-point reciprocal. A divisor of 0, which stops the interpreters, counts as 1."""
    if _is_plain(b):
        return lower_plain(b, operator.truediv)
    first, second, output = tensors = _operands(b)
    scales = _scales(*tensors)
    unit = scales[1] * scales[2]
    require(unit > 0, "a divisor's scale is positive", f"{scales[1]:g}", CALIBRATE)
    multiplier, exponent = fixed_point(scales[0] / unit)
    bounds = activation_range(b.options["activation"], output)

    def divide(x: Expr, y: Expr) -> Expr:
        x, y = centred(x, first), centred(y, second)
        x, y = select(y < 0, 0 - x, x), maximum(maximum(y, 0 - y), 1)
        spare, headroom = leading_zeros(y), leading_zeros(x ^ x >> 31) - 1
        reciprocal = one_over_one_plus(wrapping_shift_left(y, spare) & 2**31 - 1)
        quotient = doubling_high_multiply(
            doubling_high_multiply(wrapping_shift_left(x, headroom), reciprocal), multiplier
        )
        shift = 31 - spare + headroom - exponent
        # Past 31 the interpreters' shift is undefined, and the true quotient is below a half.
        return stored(select(shift > 31, 0, rounding_shift(quotient, clamp(shift, 0, 31))), output, bounds)

    b.map(divide, [first, second], output)


def lower_add_n(b: Builder) -> None:
    inputs = b.inputs()
    require(all(tensor.dtype == np.float32 for tensor in inputs), "all inputs have one type", "several", QUANTIZE_FULLY)
    output = b.output(broadcast_shape(*inputs), like=inputs[0])
    require(len(inputs) <= _MOST_TERMS, f"a sum has at most {_MOST_TERMS} inputs", len(inputs), REPLACE_LAYER)
    b.map(lambda first, *others: sum(others, first + 0), inputs, output)


def _square(x: Expr) -> Expr:
    return x * x


def lower_squared_difference(b: Builder) -> None:
    if _is_plain(b):
        return lower_plain(b, lambda x, y: _square(x - y))
    first, second, output = tensors = _operands(b)
    scales = _scales(*tensors)
    headroom = 7 if output.dtype == np.int8 else 0
    common = 2 * max(scales[:2])

    def squared_difference(x: Expr, y: Expr) -> Expr:
        left = _on_common_scale(x, first, headroom, scales[0] / common)
        right = _on_common_scale(y, second, headroom, scales[1] / common)
        return stored(rescale(_square(left - right), common**2 / (4**headroom * scales[2])), output)

    b.map(squared_difference, [first, second], output)


def lower_extreme(b: Builder, largest: bool) -> None:
    """MAXIMUM and MINIMUM compare stored values, whatever their scales."""
    first, second, output = _operands(b)

    def extreme(x: Expr, y: Expr) -> Expr:
        if x.dtype.kind == "f":
            return select(x > y if largest else x < y, x, y)
        return (maximum if largest else minimum)(x.cast(np.int32), y.cast(np.int32))

    b.map(extreme, [first, second], output)


def lower_prelu(b: Builder) -> None:
    if _is_plain(b):
        return lower_plain(b, lambda x, alpha: select(x >= 0, x, x * alpha))
    source, alphas = b.input(0), b.input(1)
    require(alphas.dtype == np.int8, "the slopes are int8", alphas.dtype, QUANTIZE_FULLY)
    output = b.output(broadcast_shape(source, alphas), like=source)
    scales = _scales(source, alphas, output)

    def prelu(x: Expr, alpha: Expr) -> Expr:
        value = centred(x, source)
        above = rescale(value, scale_ratio(b.rounding, scales[0], 1, scales[2]))
        below = rescale(value * centred(alpha, alphas), scale_ratio(b.rounding, *scales))
        return stored(select(value < 0, below, above), output)

    b.map(prelu, [source, alphas], output)
