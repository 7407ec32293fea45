"""Requantization in float32, as TinyEngine does it, and the masks that tell training which results were not clamped."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinyq.formula.expression import ALMOST_HALF, Expr, Formula, Operand, clamp, minimum, select
from tinyq.formula.float_math import bits_of
from tinyq.ops.elementwise import Map
from tinyq.ops.requantization import Requantization


def _rounded(x: Expr) -> Expr:
    """To the nearest int32, ties away from zero, stopping at 2^30. Bits are cheaper to bound than floats."""
    bits = x.reinterpret(np.int32)
    magnitude = minimum(bits & 0x7FFFFFFF, bits_of(2.0**30)).reinterpret(np.float32)
    sign = bits >> 31
    return ((magnitude + ALMOST_HALF).cast(np.int32) ^ sign) - sign


def rounded_sum(
    a: Expr,
    a_scale: Operand,
    a_zero: Operand,
    b: Expr,
    b_scale: Operand,
    b_zero: Operand,
    scale: Operand,
    zero: Operand,
) -> Expr:
    """add_fpreq before its clamp, as an int32. Scales and zero points are numbers, or float32 expressions."""
    return _rounded(((a.cast(np.float32) - a_zero) * a_scale + (b.cast(np.float32) - b_zero) * b_scale) / scale + zero)


def clamped_with_mask(
    value: Expr, low: int = -128, high: int = 127, dtype: np.dtype[Any] | type = np.int8
) -> tuple[Expr, Expr]:
    """An int32 clamped into `dtype`, and the mask: true where that left it unchanged, even at a bound."""
    clamped = clamp(value, low, high)
    return clamped.cast(dtype), clamped.equals(value)


def masked_requantization(requantization: Requantization, accumulator_dtype: np.dtype[Any]) -> Formula:
    """`requantization.formula`, under any rule, with the mask as a second result."""

    def requantize(accumulator: Expr, *operands: Expr) -> tuple[Expr, Expr]:
        r = requantization
        centred, mask = clamped_with_mask(
            r.scaled(accumulator, *operands), r.low - r.zero_point, r.high - r.zero_point, np.int32
        )
        return (centred + r.zero_point).cast(r.dtype), mask

    dtypes = {name: array.dtype for name, array in requantization.operands.items()}
    return Formula.of(requantize, accumulator=accumulator_dtype, **dtypes)


def wrapping_sum(*terms: Expr) -> Expr:
    return sum((term.cast(np.uint32) for term in terms[1:]), terms[0].cast(np.uint32)).cast(np.int32)


@dataclass(frozen=True, eq=False, init=False)
class FloatRescale(Map):
    """A float32 rule, applied to the sum of all int32 inputs but the last, which holds the scales.

    A second output is the bitmask of the results that were not clamped.
    """

    rule: Requantization = field(kw_only=True)

    def __init__(self, rule: Requantization, terms: int = 1, *, is_masked: bool = False) -> None:
        def rescale(*operands: Expr) -> tuple[Expr, ...]:
            scaled = rule.scaled(wrapping_sum(*operands[:-1]), operands[-1])
            return clamped_with_mask(scaled + rule.zero_point, rule.low, rule.high, rule.dtype)[: 1 + is_masked]

        super().__init__(Formula.of(rescale, **{f"term{i}": np.int32 for i in range(terms)}, scale=np.float32))
        object.__setattr__(self, "rule", rule)


def masked(gradient: Expr, mask: Expr) -> Expr:
    """By selection, since multiplying by zero would leave -0 or NaN."""
    if gradient.dtype.kind == "f":
        return masked(gradient.reinterpret(f"u{gradient.dtype.itemsize}"), mask).reinterpret(gradient.dtype)
    return select(mask, gradient, 0)
