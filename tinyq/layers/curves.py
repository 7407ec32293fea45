"""Smooth functions of one input. Those of an int8 become tables."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tinyq.formula import float_math
from tinyq.formula.expression import Expr, Formula, maximum, minimum, select
from tinyq.formula.fixed_point import doubling_high_multiply, inverse_square_root, rounding_shift, scale_fixed
from tinyq.formula.interpolation import interpolate, interpolation_table
from tinyq.formula.sigmoid import logistic_int16, logistic_q4, tanh_int16, tanh_q4
from tinyq.graph import Array, Tensor
from tinyq.layers.activations import Unary, UnaryLayer, unary
from tinyq.layers.blockers import CALIBRATE, require
from tinyq.layers.builder import Builder, Output
from tinyq.layers.scaling import (
    centred,
    checked_multiplier,
    float32,
    require_output_scale,
    round_away,
    scale_and_zero,
    stored,
    type_range,
)
from tinyq.ops.elementwise import ALL_BYTES, Lookup


def _emit_table(b: Builder, source: Tensor, output: Tensor, values: Array) -> Tensor:
    """`values` go with ALL_BYTES, and are clamped."""
    table = values.clip(*type_range(output.dtype)).astype(output.dtype)
    return b.emit(Lookup(table, source.dtype), [b.reshape(source, output.shape)], output)


def _real_values(source: Tensor) -> Array:
    scale, zero = scale_and_zero(source)
    with np.errstate(over="ignore"):
        return (ALL_BYTES.astype(np.float32) - np.float32(zero)) * np.float32(scale)


def _emit_real_table(b: Builder, source: Tensor, output: Tensor, results: Array) -> Tensor:
    """Quantizes the float32 results that go with `_real_values`. A NaN gives the lowest value."""
    scale, zero = scale_and_zero(output)
    steps = (float32(result * float32(1 / scale)) for result in results.tolist())
    values = [-128 if math.isnan(step) else round_away(step) + zero for step in steps]
    return _emit_table(b, source, output, np.array(values))


def _emit_curve(b: Builder, source: Tensor, output: Tensor, curve: Callable[[Array], Array]) -> Tensor:
    """From a function of real values: a table of all int8s, or one that int16s interpolate in."""
    if source.dtype == np.int8:
        return _emit_real_table(b, source, output, curve(_real_values(source)))
    span, output_span = (scale_and_zero(tensor)[0] * 65535 for tensor in (source, output))
    lowest = -32768 * scale_and_zero(output)[0]

    def finite(x: Array) -> Array:
        return np.nan_to_num(curve(x), nan=lowest, neginf=lowest).clip(max=output_span * 2.0**40)

    with np.errstate(all="ignore"):
        table = interpolation_table(finite, span, 0, np.float32, output_span)
    return b.map(lambda x: interpolate(table, x.cast(np.int32)), [source], output)


def _tabulate(b: Builder, source: Tensor, output: Tensor, function: Unary) -> Tensor:
    formula = Formula.of(function, x=np.float32)
    return _emit_curve(b, source, output, lambda x: formula.evaluate(x.astype(np.float32))[0])


def tabulated(function: Unary) -> UnaryLayer:
    """Makes a layer of float32, int8 or int16 from any float32 function."""
    return unary(function, partial(_tabulate, function=function))


def _gelu_by_erfc(values: Array) -> Array:
    x = values.astype(np.float32).clip(-1e30, 1e30)
    return x * np.float32(0.5) * np.array([math.erfc(value) for value in x * np.float32(-math.sqrt(0.5))], np.float32)


def _gelu_by_tanh(x: Expr) -> Expr:
    return x * 0.5 * (float_math.tanh((x + x * 0.044715 * x * x) * math.sqrt(2 / math.pi)) + 1)


def gelu(b: Builder, source: Tensor, wanted: Output, *, approximate: bool = False) -> Tensor:
    table = partial(_tabulate, function=_gelu_by_tanh) if approximate else partial(_emit_curve, curve=_gelu_by_erfc)
    return unary(partial(float_math.gelu, approximate="tanh" if approximate else "none"), table)(b, source, wanted)


def _square_root(b: Builder, source: Tensor, output: Tensor) -> Tensor:
    """LiteRT rounds this one down. It fails on a negative input, which here counts as zero."""

    def root(x: Expr) -> Expr:
        real = maximum(centred(x, source), 0).cast(np.float32) * scale_and_zero(source)[0]
        return stored(minimum(float_math.sqrt(real) / scale_and_zero(output)[0], 2.0**17).cast(np.int32), output)

    return b.map(root, [source], output)


def _rsqrt(b: Builder, source: Tensor, output: Tensor) -> Tensor:
    """The interpreters fail on a negative input, which here gives the highest value, as zero does."""
    (scale, zero), (output_scale, output_zero) = scale_and_zero(source), scale_and_zero(output)
    if source.dtype == np.int16 and b.rounding.float_tables:
        highest = 32767 * output_scale
        return _tabulate(b, source, output, lambda x: select(x > 0, 1 / float_math.sqrt(x), highest))
    real = float32 if b.rounding.float32_ratios else float
    product = real(real(math.sqrt(scale)) * output_scale)
    multiplier, exponent = checked_multiplier(1 / product if product else math.inf)
    require(exponent >= -11, "the output's scale suits the input's", f"{output_scale:g} and {scale:g}", CALIBRATE)

    def root(x: Expr) -> Expr:
        factor, shift = inverse_square_root(x)
        return scale_fixed(doubling_high_multiply(1 << 20 - shift, factor), multiplier, exponent - 20)

    if source.dtype == np.int16:
        return b.map(
            lambda x: select(x.cast(np.int32) > 0, stored(root(x.cast(np.int32)), output), 32767), [source], output
        )
    values = ALL_BYTES.astype(np.int32) - zero
    (roots,) = Formula.of(root, x=np.int32).evaluate(np.maximum(values, 1))
    return _emit_table(b, source, output, np.where(values > 0, roots.astype(np.int64) + output_zero, 127))


def _sigmoid_int8(b: Builder, source: Tensor, output: Tensor, function: Unary, bits: int, offset: int) -> Tensor:
    """`function` takes Q4.27 to Q0.31, of which the output keeps `bits`; beyond 15 it saturates."""
    scale, zero = scale_and_zero(source)
    require(2.0**-27 <= scale < 2.0**35, "the input's scale is in range", scale, CALIBRATE)
    fraction, exponent = math.frexp(scale * 2**27)
    radius = 15 << 27 >> exponent
    values = ALL_BYTES.astype(np.int32) - zero
    inside = np.abs(values) < radius

    def curve(x: Expr) -> Expr:
        return rounding_shift(function(scale_fixed(x, round(fraction * 2**31), min(exponent, 31))), 31 - bits) + offset

    (results,) = Formula.of(curve, x=np.int32).evaluate(values * inside)
    return _emit_table(b, source, output, np.where(inside, results, np.where(values <= -radius, -128, 127)))


def _sigmoid_int16(
    b: Builder, source: Tensor, output: Tensor, function: Callable[[Expr, int, int], Expr], shifts: tuple[int, ...]
) -> Tensor:
    """A scale within 0.07% of 2^shift / 4096, for one of `shifts`, is taken as exactly that."""
    require_output_scale(output, 2.0**-15, 0)
    scale, _ = scale_and_zero(source)
    multiplier, shift = 0.0, round(math.log2(scale * 4096))
    if shift not in shifts or abs(math.log2(scale * 4096) - shift) >= 1e-3:
        multiplier, shift = scale * 4096 * 3, 0
        while multiplier <= 0x7FFF / 2 and shift <= 30:
            multiplier, shift = multiplier * 2, shift + 1
        require(1 <= multiplier < 1 << 16 and shift <= 30, "the input's scale is in range", scale, CALIBRATE)
    return b.map(lambda x: function(x.cast(np.int32), int(multiplier), shift), [source], output)


def _plain_logistic(x: Expr) -> Expr:
    return 1 / (float_math.exp(float_math.negative(x)) + 1)


def float_logistic(x: Expr) -> Expr:
    """Takes the interpreters' shortcuts at both ends."""
    return select(x > 16.619047164916992, 1, select(x < -9, float_math.exp(x), _plain_logistic(x)))


def _logistic(b: Builder, source: Tensor, output: Tensor) -> Tensor:
    if source.dtype == np.int16:
        return _sigmoid_int16(b, source, output, logistic_int16, (0,))
    if b.rounding.float_tables:
        return _tabulate(b, source, output, _plain_logistic)
    return _sigmoid_int8(b, source, output, logistic_q4, 8, -128)


def _tanh(b: Builder, source: Tensor, output: Tensor) -> Tensor:
    if source.dtype == np.int16:
        return _sigmoid_int16(b, source, output, tanh_int16, (0, 1))
    if b.rounding.float_tables:
        return _tabulate(b, source, output, float_math.tanh)
    return _sigmoid_int8(b, source, output, tanh_q4, 7, 0)


logistic = unary(float_logistic, _logistic)
tanh = unary(float_math.tanh, _tanh)
elu = unary(float_math.elu, partial(_tabulate, function=lambda x: select(x < 0, float_math.exp(x) - 1, x)))
rsqrt = unary(lambda x: 1 / float_math.sqrt(x), _rsqrt)
square_root = unary(float_math.sqrt, _square_root)
