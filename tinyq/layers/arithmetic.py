"""Elementwise layers of two inputs, which broadcast."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tinyq.formula import float_math
from tinyq.formula.expression import Expr, clamp, leading_zeros, literal, maximum, minimum, select
from tinyq.formula.fixed_point import doubling_high_multiply, one_over_one_plus, rounding_shift, wrapping_shift_left
from tinyq.graph import Tensor
from tinyq.layers.blockers import CALIBRATE, QUANTIZE_FULLY, REPLACE_LAYER, require
from tinyq.layers.builder import Builder, Output, broadcast_shape, zero_value
from tinyq.layers.scaling import (
    activation_bounds,
    activation_range,
    centred,
    checked_multiplier,
    float_range,
    require_one_type,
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


def _output(b: Builder, first: Tensor, second: Tensor, wanted: Output) -> Tensor:
    require_one_type(first, second)
    return b.output(wanted, broadcast_shape(first, second), first)


def _scales(first: Tensor, second: Tensor, output: Tensor) -> list[float]:
    require_symmetric(first, second, output)
    first_scale, _ = scale_and_zero(first, may_vanish=True)
    return [first_scale, scale_and_zero(second, may_vanish=first_scale > 0)[0], scale_and_zero(output)[0]]


def _is_plain(tensor: Tensor) -> bool:
    return tensor.dtype in (np.float32, np.int32, np.int64)


def _plain(b: Builder, function: Binary, first: Tensor, second: Tensor, output: Tensor, activation: str = "") -> Tensor:
    """Combines float32s, or wide integers with no scale, which wrap. A layer with no `activation` keeps infinities."""
    require(output.quantization is None, "int32 operands have no scale", output, QUANTIZE_FULLY)
    clamps_floats = activation and output.dtype == np.float32
    low, high = float_range(activation) if clamps_floats else activation_bounds(activation or "NONE")

    def apply(x: Expr, y: Expr) -> Expr:
        wrapping = x.dtype if x.dtype.kind == "f" else f"u{x.dtype.itemsize}"
        value = function(x.cast(wrapping), y.cast(wrapping)).cast(x.dtype)
        value = maximum(value, low) if np.isfinite(low) else value
        return minimum(value, high) if np.isfinite(high) else value

    return b.map(apply, [first, second], output)


def _on_common_scale(x: Expr, tensor: Tensor, headroom: int, ratio: float) -> Expr:
    return rescale(centred(x, tensor) << headroom, ratio)


def add(
    b: Builder, first: Tensor, second: Tensor, wanted: Output, *, activation: str = "NONE", subtract: bool = False
) -> Tensor:
    combine = operator.sub if subtract else operator.add
    output = _output(b, first, second, wanted)
    if _is_plain(first):
        return _plain(b, combine, first, second, output, activation)
    scales = _scales(first, second, output)
    bounds = activation_range(activation, output)
    headroom = 20 if output.dtype == np.int8 else 15
    common = 2 * max(scales[:2])
    ratios = [scales[0] / common, scales[1] / common, common / (2**headroom * scales[2])]

    def fixed(x: Expr, y: Expr) -> Expr:
        total = combine(
            _on_common_scale(x, first, headroom, ratios[0]), _on_common_scale(y, second, headroom, ratios[1])
        )
        return stored(rescale(total, ratios[2]), output, bounds)

    def floating(x: Expr, y: Expr) -> Expr:
        left, right, result = (scale_and_zero(tensor, may_vanish=True) for tensor in (first, second, output))
        total = rounded_sum(x, *left, y, *right, *result)
        return clamp(total, *bounds)

    function = floating if b.rounding.float_add and not subtract and output.dtype == np.int8 else fixed
    return b.map(function, [first, second], output, Slopes((1.0, -1.0 if subtract else 1.0), *bounds))


def multiply(b: Builder, first: Tensor, second: Tensor, wanted: Output, *, activation: str = "NONE") -> Tensor:
    output = _output(b, first, second, wanted)
    if _is_plain(first):
        return _plain(b, operator.mul, first, second, output, activation)
    ratio = scale_ratio(b.rounding, *_scales(first, second, output))
    bounds = activation_range(activation, output)

    def product(x: Expr, y: Expr) -> Expr:
        return stored(rescale(centred(x, first) * centred(y, second), ratio), output, bounds)

    scaling = Requantization(np.array([ratio]), zero_value(output), *bounds, output.dtype)
    return b.map(product, [first, second], output, ScaledProduct((zero_value(first), zero_value(second)), scaling))


def _signed_quotient(x: Expr, y: Expr) -> Expr:
    """Of the int32s that two uint32s stand for. Dividing the lowest by -1 wraps, where C would trap."""
    divisor = y.cast(np.int32)
    quotient = (x.cast(np.int32) / select(y + 1 < 2, 1, divisor)).cast(np.uint32)
    return select(divisor.equals(-1), 0 - x, quotient)


def divide(b: Builder, first: Tensor, second: Tensor, wanted: Output, *, activation: str = "NONE") -> Tensor:
    """An int8 is multiplied by a fixed-point reciprocal. A divisor of 0, which stops the interpreters, counts as 1."""
    output = _output(b, first, second, wanted)
    if first.dtype == np.int32:
        return _plain(b, _signed_quotient, first, second, output, activation)
    if _is_plain(first):
        return _plain(b, operator.truediv, first, second, output, activation)
    scales = _scales(first, second, output)
    unit = scales[1] * scales[2]
    require(unit > 0, "a divisor's scale is positive", f"{scales[1]:g}", CALIBRATE)
    multiplier, exponent = checked_multiplier(scales[0] / unit)
    bounds = activation_range(activation, output)

    def quotient_of(x: Expr, y: Expr) -> Expr:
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

    return b.map(quotient_of, [first, second], output)


def _floored_division(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The quotient, rounded down, and the remainder, which has the divisor's sign."""
    if x.dtype.kind == "f":
        quotient, rest = float_math.wide_floor(x.cast(np.float64) / y.cast(np.float64)), float_math.remainder(x, y)
        return quotient, select(select(y < 0, rest > 0, rest < 0), rest + y, rest)
    x, y = x.cast(np.int32).cast(np.uint32), y.cast(np.int32).cast(np.uint32)
    y = select(y.equals(0), 1, y)
    quotient = _signed_quotient(x, y)
    rest = x - quotient * y
    is_too_high = (rest > 0) & ((rest ^ y).cast(np.int32) < 0)
    return (quotient - is_too_high.cast(np.uint32)).cast(np.int32), select(is_too_high, rest + y, rest).cast(np.int32)


def floor_divide(b: Builder, first: Tensor, second: Tensor, wanted: Output, *, remainder: bool = False) -> Tensor:
    """Divides stored values, whatever their scales. An integer divisor of 0 counts as 1."""
    return b.map(lambda x, y: _floored_division(x, y)[remainder], [first, second], _output(b, first, second, wanted))


def power(b: Builder, first: Tensor, second: Tensor, wanted: Output) -> Tensor:
    """An int32 wraps. Its negative powers, at which the interpreters stop, are 1."""

    def by_squaring(x: Expr, exponent: Expr) -> Expr:
        square, total = x.cast(np.uint32), literal(1, np.uint32)
        for bit in range(31 if second.data is None else max(int(second.data.max()), 1).bit_length()):
            total, square = select((maximum(exponent, 0) & 1 << bit) > 0, total * square, total), square * square
        return total

    output = _output(b, first, second, wanted)
    if first.dtype == np.float32 and second.data is not None and second.size == 1 and first.shape != second.shape:
        given = second.data.item()
        if 1 <= given < 2**31 and abs(given - round(given)) < 1e-5:
            return b.map(partial(_whole_power, round(given)), [first], output)
    return b.map(float_math.power if first.dtype == np.float32 else by_squaring, [first, second], output)


def _whole_power(exponent: int, x: Expr) -> Expr:
    """LiteRT multiplies instead where one whole exponent is broadcast, and keeps each product finite."""
    if exponent == 1:
        return x
    half = _whole_power(exponent // 2, x)
    square = clamp(half * half, *float_range("NONE"))
    return clamp(square * x, *float_range("NONE")) if exponent % 2 else square


def add_floats(b: Builder, inputs: Sequence[Tensor], wanted: Output) -> Tensor:
    require_one_type(*inputs)
    output = b.output(wanted, broadcast_shape(*inputs), inputs[0])
    require(len(inputs) <= _MOST_TERMS, f"a sum has at most {_MOST_TERMS} inputs", len(inputs), REPLACE_LAYER)
    return b.map(lambda first, *others: sum(others, first + 0), inputs, output)


def _square(x: Expr) -> Expr:
    return x * x


def squared_difference(b: Builder, first: Tensor, second: Tensor, wanted: Output) -> Tensor:
    output = _output(b, first, second, wanted)
    if _is_plain(first):
        return _plain(b, lambda x, y: _square(x - y), first, second, output)
    scales = _scales(first, second, output)
    headroom = 7 if output.dtype == np.int8 else 0
    common = 2 * max(scales[:2])

    def squared(x: Expr, y: Expr) -> Expr:
        left = _on_common_scale(x, first, headroom, scales[0] / common)
        right = _on_common_scale(y, second, headroom, scales[1] / common)
        return stored(rescale(_square(left - right), common**2 / (4**headroom * scales[2])), output)

    return b.map(squared, [first, second], output)


def extreme(b: Builder, first: Tensor, second: Tensor, wanted: Output, *, largest: bool) -> Tensor:
    """Picks the larger or smaller stored value, whatever the scales."""

    def pick(x: Expr, y: Expr) -> Expr:
        if x.dtype.kind == "f":
            return select(x > y if largest else x < y, x, y)
        return (maximum if largest else minimum)(float_math.sort_key(x), float_math.sort_key(y))

    return b.map(pick, [first, second], _output(b, first, second, wanted))


def prelu(b: Builder, source: Tensor, alphas: Tensor, wanted: Output) -> Tensor:
    if _is_plain(source):
        output = _output(b, source, alphas, wanted)
        return _plain(b, lambda x, alpha: select(x >= 0, x, x * alpha), source, alphas, output)
    require(alphas.dtype == np.int8, "the slopes are int8", alphas.dtype, QUANTIZE_FULLY)
    output = b.output(wanted, broadcast_shape(source, alphas), source)
    scales = _scales(source, alphas, output)

    def sloped(x: Expr, alpha: Expr) -> Expr:
        value = centred(x, source)
        above = rescale(value, scale_ratio(b.rounding, scales[0], 1, scales[2]))
        below = rescale(value * centred(alpha, alphas), scale_ratio(b.rounding, *scales))
        return stored(select(value < 0, below, above), output)

    return b.map(sloped, [source, alphas], output)
