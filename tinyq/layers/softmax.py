"""Softmax and its logarithm, along the last axis.

Each element's distance below its row's maximum gives an exponential of at most 1, from a table. Dividing by their sum
is a multiplication and a shift, which are found once for the row.

The formulas are defined for all operands, even a maximum or a sum that the steps before them could never give.
"""

import math
from collections.abc import Callable

import numpy as np

from tinyq.formula import float_math
from tinyq.formula.expression import Expr, Formula, clamp, leading_zeros, lookup, maximum, minimum, select
from tinyq.formula.fixed_point import (
    ONE,
    doubling_high_multiply,
    exp_of_negative,
    log_of_sum,
    one_over_one_plus,
    quantize_multiplier,
    rounding_shift,
    scale_fixed,
)
from tinyq.formula.interpolation import interpolate, interpolation_table
from tinyq.graph import Array, Tensor
from tinyq.layers.blockers import CALIBRATE, require
from tinyq.layers.builder import Builder, Output, formula_of
from tinyq.layers.reductions import row_sums
from tinyq.layers.scaling import require_output_scale, require_symmetric, rescale, scale_and_zero, type_range
from tinyq.ops.elementwise import Map
from tinyq.ops.reduction import Maximum

_DIFFERENCE_BITS = 5  # integer bits of the exponential's argument
_SUM_BITS = 12  # and of the sum of exponentials
_SUM_ONE = 1 << 31 - _SUM_BITS


def _row_maxima(b: Builder, source: Tensor) -> Tensor:
    require(source.shape, "the input has an axis", "a scalar")
    depth = source.shape[-1]
    largest = b.temporary_like("largest", (*source.shape[:-1], 1), source)
    return b.emit(Maximum(source.size // depth, depth, 1), [source], largest)


def _summed_terms(
    b: Builder, term: Callable[[Expr, Expr], Expr], operands: list[Tensor], dtype: type, limit: int = 0
) -> tuple[Tensor, Tensor]:
    """The terms and their sums: int32, or int64 where terms of up to `limit` could overflow that, or float32."""
    terms = b.map(term, operands, b.temporary("exponentials", operands[0].shape, dtype))
    integers = np.int32 if terms.shape[-1] * limit <= ONE else np.int64
    return terms, row_sums(b, terms, dtype if dtype is np.float32 else integers)


def _map_sums(b: Builder, function: Callable[[Expr], tuple[Expr, ...]], sums: Tensor) -> list[Tensor]:
    """What every element of a row needs from its sum, computed once for the row."""
    formula = formula_of(lambda x: function((x if x.dtype == np.int32 else minimum(x, ONE)).cast(np.int32)), [sums])
    results = [b.temporary(f"factor{index}", sums.shape, result.dtype) for index, result in enumerate(formula.results)]
    return b.emit_several(Map(formula), [sums], results)


def _difference_scaling(scale: float) -> tuple[int, int, int]:
    """The multiplier and exponent that make a difference of stored values Q5.26, and the largest that fits."""
    fraction_bits = 31 - _DIFFERENCE_BITS
    require(scale * 2**fraction_bits > 1, "the input's scale times beta is above 2^-26", f"{scale:.3g}", CALIBRATE)
    multiplier, exponent = quantize_multiplier(min(scale * 2**fraction_bits, ONE))
    return multiplier, exponent, (2**_DIFFERENCE_BITS - 1) << fraction_bits >> exponent


def _exponentials(scale: float) -> Array:
    """exp(-i * scale) as Q0.31, for each distance i below the maximum. A last 0 stands for all that add nothing."""
    multiplier, exponent, radius = _difference_scaling(scale)
    formula = Formula.of(lambda x: exp_of_negative(scale_fixed(x, multiplier, exponent), _DIFFERENCE_BITS), x=np.int32)
    (table,) = formula.evaluate(-np.arange(min(radius, 255) + 1))
    return np.append(table[table >= 1 << _SUM_BITS - 1], np.int32(0))[:256]


def _distance(x: Expr, largest: Expr) -> Expr:
    """How far x lies below its row's maximum. The mask changes no true distance, and keeps any other in the table."""
    return (largest.cast(np.int32) - x.cast(np.int32)) & (2 ** (8 * x.dtype.itemsize) - 1)


def _exponential(table: Array, x: Expr, largest: Expr) -> Expr:
    distance = _distance(x, largest)
    return lookup(table, distance if len(table) == 256 else minimum(distance, len(table) - 1))


def _exponential_sums(b: Builder, table: Array, operands: list[Tensor]) -> Tensor:
    """Each row's sum as Q12.19, which has room for 4,096 ones."""

    def term(x: Expr, largest: Expr) -> Expr:
        return _nearest(_exponential(table, x, largest) >> _SUM_BITS - 1)

    return _summed_terms(b, term, operands, np.int32, _SUM_ONE)[1]


def _nearest(halves: Expr) -> Expr:
    """Rounds off one last bit of fraction. Stopping a shift one bit short, for this, cannot overflow as adding can."""
    return (halves + 1) >> 1


def _normalized(total: Expr) -> tuple[Expr, Expr]:
    """Sees a sum as a float, (1 + fraction) * 2^(31 - headroom), so that only 1 + fraction needs a reciprocal."""
    headroom = leading_zeros(total) & 31
    return headroom, (total.cast(np.uint32) << headroom.cast(np.uint32)).cast(np.int32) & ONE


def _rounded_product(product: Expr, shift: Expr, highest: int) -> Expr:
    """Finishes the division: a term times that reciprocal is still too large by 2^(shift + 1)."""
    return minimum(_nearest(product.cast(np.uint32) >> (shift.cast(np.uint32) & 31)), highest).cast(np.int32)


def _softmax_int8(b: Builder, operands: list[Tensor], output: Tensor, beta: float) -> Tensor:
    require(output.dtype in (np.int8, np.int16), "the output is int8 or int16", output.dtype)
    bits = 8 * output.dtype.itemsize
    low, high = type_range(output.dtype)
    require_output_scale(output, 2.0**-bits, low)
    table = _exponentials(scale_and_zero(operands[0])[0] * beta)

    def reciprocal(total: Expr) -> tuple[Expr, Expr]:
        headroom, fraction = _normalized(total)
        return one_over_one_plus(fraction), minimum(_SUM_BITS + 30 - bits - headroom, 31).cast(np.uint8)

    def probability(x: Expr, largest: Expr, factor: Expr, shift: Expr) -> Expr:
        product = doubling_high_multiply(_exponential(table, x, largest), factor)
        return _rounded_product(product, shift, high - low) + low

    return b.map(probability, operands + _map_sums(b, reciprocal, _exponential_sums(b, table, operands)), output)


def _softmax_int16(b: Builder, operands: list[Tensor], output: Tensor, beta: float) -> Tensor:
    require(output.dtype == np.int16, "the output is int16", output.dtype)
    require_symmetric(operands[0])
    require_output_scale(output, 2.0**-15, 0)
    ratio = scale_and_zero(operands[0])[0] * beta / (10 / 65535)
    real = np.float64 if b.rounding.float64_softmax_tables else np.float32
    exponentials = interpolation_table(np.exp, 10, 32767, real)
    reciprocals = interpolation_table(lambda x: 1 / (x + 1), 1, -32768, real)

    def term(x: Expr, largest: Expr) -> Expr:
        return interpolate(exponentials, clamp(rescale(0 - _distance(x, largest), ratio), -65535, 0) + 32767)

    def reciprocal(total: Expr) -> tuple[Expr, Expr]:
        headroom, fraction = _normalized(total)
        position = minimum(_nearest(fraction >> 14) - 32768, 32767)
        return interpolate(reciprocals, position).cast(np.int16), (30 - headroom).cast(np.uint8)

    def probability(term: Expr, factor: Expr, shift: Expr) -> Expr:
        return _rounded_product(term.cast(np.int32) * factor.cast(np.int32), shift, 32767)

    terms, sums = _summed_terms(b, term, operands, np.int16, 32767)
    return b.map(probability, [terms, *_map_sums(b, reciprocal, sums)], output)


def _softmax_float(b: Builder, operands: list[Tensor], output: Tensor, beta: float) -> Tensor:
    require(output.dtype == np.float32, "the output is float32", output.dtype)
    terms, sums = _summed_terms(b, lambda x, largest: float_math.exp((x - largest) * beta), operands, np.float32)
    return b.map(lambda term, total: term / total, [terms, sums], output)


def softmax(b: Builder, source: Tensor, wanted: Output, *, beta: float = 1.0) -> Tensor:
    require(math.isfinite(beta), "beta is finite", beta)
    of_type = {"int8": _softmax_int8, "int16": _softmax_int16, "float32": _softmax_float}[source.dtype.name]
    output = b.output(wanted, source.shape, source if wanted.dtype is None else None)
    return of_type(b, [source, _row_maxima(b, source)], output, beta)


def _log_softmax_int8(b: Builder, operands: list[Tensor], output: Tensor) -> Tensor:
    require_output_scale(output, 1 / 16, 127)
    scale, _ = scale_and_zero(operands[0])
    multiplier, exponent, radius = _difference_scaling(scale)

    def logarithm(total: Expr) -> tuple[Expr, Expr]:
        """Also gives the distance from which the result no longer fits Q5.26."""
        value = log_of_sum(maximum(total, _SUM_ONE))
        reach = 0 - rescale(maximum(value, 1) + -(2**31), 2 ** (31 - exponent) / multiplier)
        return value, minimum(reach, radius + 1)

    def difference(x: Expr, largest: Expr, log_sum: Expr, reach: Expr) -> Expr:
        distance = _distance(x, largest)
        wrapped = scale_fixed(0 - distance, multiplier, exponent).cast(np.uint32) - log_sum.cast(np.uint32)
        return select(distance < reach, clamp(rounding_shift(wrapped.cast(np.int32), 22), -255, 0) + 127, -128)

    sums = _exponential_sums(b, _exponentials(scale), operands)
    return b.map(difference, operands + _map_sums(b, logarithm, sums), output)


def log_softmax(b: Builder, source: Tensor, wanted: Output) -> Tensor:
    operands, output = [source, _row_maxima(b, source)], b.output(wanted, source.shape, source)
    if source.dtype == np.int8:
        return _log_softmax_int8(b, operands, output)
    _, sums = _summed_terms(b, lambda x, largest: float_math.exp(x - largest), operands, np.float32)
    logarithms = b.map(float_math.log, [sums], b.temporary_like("logarithm", sums.shape, sums))
    return b.map(lambda x, largest, log_sum: x - largest - log_sum, [*operands, logarithms], output)
