"""From accumulators back to narrow integers, under each rounding rule."""

from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, Self

import numpy as np

from tinyq.formula.expression import ALMOST_HALF, Expr, Formula, clamp, round_half_away
from tinyq.formula.fixed_point import (
    doubling_high_multiply,
    quantize_multiplier,
    rounding_shift,
    widened,
    wrapping_shift_left,
)
from tinyq.formula.float_math import nearest_even
from tinyq.graph import Array

_TIE_BITS = 14
_UNSHIFTED_ERROR = 2.0**-27  # in steps and for a scale of 1: an output of 64, with a multiplier that is a quarter off


class Rule(Enum):
    FIXED = "fixed"  # tflite-micro's two roundings of an int32
    FIXED_WIDE = "fixed-wide"  # its one rounding of an int64, with the multiplier cut to 16 bits
    FLOAT32 = "float32"  # the product in that type, with ties away from zero
    FLOAT64 = "float64"
    FLOAT32_EVEN = "float32-even"  # with ties to even

    @property
    def float_type(self) -> str | None:
        return self.value.removesuffix("-even") if self.value.startswith("float") else None


@dataclass(frozen=True, eq=False)
class Requantization:
    """clamp(round(accumulator * scale) + zero_point, low, high), with a scale for each output channel."""

    scales: Array  # float64, formed as the chosen interpreter forms them
    zero_point: int
    low: int
    high: int
    dtype: np.dtype[Any]
    rule: Rule = Rule.FIXED
    is_unshifted: bool = False  # scales below a half are wholly in their multipliers, which are then below 2^30

    def rounding_once(self) -> Self:
        """The nearest thing to ONNX's rule, one rounding with ties to even, that keeps the speed of fixed point.

        With no shift there is no second rounding. A small scale then loses bits, and may be better off with two.
        Ties go upward, so scales with few bits, which make ties common, take the slower way.
        """
        if ((self.scales * 2**_TIE_BITS % 1 == 0) & (self.scales % 1 > 0)).any():
            return replace(self, rule=Rule.FLOAT32_EVEN)
        with np.errstate(divide="ignore"):
            return replace(self, is_unshifted=bool(np.mean(_UNSHIFTED_ERROR / self.scales) < self.scales.mean()))

    @cached_property
    def _fixed_point(self) -> Array:
        pairs = map(quantize_multiplier, self.scales.tolist())
        if self.is_unshifted:
            return np.array([(round(m * 2.0**e), 0) if e < 0 else (m, e) for m, e in pairs], np.int32)
        return np.array(list(pairs), np.int32)

    @property
    def magnitudes(self) -> Array:
        """For each scale, the least e with scale < 2^e. It is the exponent, unless the rule `is_unshifted`."""
        return np.frexp(self.scales)[1] if self.is_unshifted else self.exponents

    @property
    def multipliers(self) -> Array:
        return self._fixed_point[:, 0]

    @property
    def exponents(self) -> Array:
        """Negative for a shift to the right."""
        return self._fixed_point[:, 1]

    def select(self, channels: Array) -> Self:
        return replace(self, scales=self.scales[channels])

    @cached_property
    def operands(self) -> dict[str, Array]:
        """The per-channel arguments of `formula`, which follow the accumulator."""
        if self.rule.float_type:
            return {"scale": self.scales.astype(self.rule.float_type)}
        if self.rule is Rule.FIXED_WIDE:
            reduced = np.minimum((self.multipliers.astype(np.int64) + (1 << 15)) >> 16, 0x7FFF)
            return {"multiplier": reduced.astype(np.int32), "right": (15 - self.exponents).astype(np.int8)}
        found = {"multiplier": self.multipliers, "right": np.maximum(-self.exponents, 0).astype(np.int8)}
        return found | {"left": np.maximum(self.exponents, 0).astype(np.int8)} if self.exponents.max() > 0 else found

    def _float_product(self, accumulator: Expr, scale: Expr) -> Expr:
        product = accumulator.cast(scale.dtype) * scale
        cannot_overflow = accumulator.dtype == np.int32 and self.scales.max() <= 0.5
        return product if cannot_overflow else clamp(product, -(2.0**30), 2.0**30)

    def scaled(self, accumulator: Expr, *operands: Expr) -> Expr:
        """The rounded product as an int32, before the zero point and the clamp."""
        if self.rule is Rule.FLOAT32_EVEN:
            return nearest_even(self._float_product(accumulator, operands[0])).cast(np.int32)
        if self.rule.float_type:
            return round_half_away(self._float_product(accumulator, operands[0]))
        multiplier, right, *left = operands
        if self.rule is Rule.FIXED_WIDE:
            shift = widened(right)
            return ((widened(accumulator) * widened(multiplier) + (1 << (shift - 1))) >> shift).cast(np.int32)
        shifted = wrapping_shift_left(accumulator, left[0]) if left else accumulator
        return rounding_shift(doubling_high_multiply(shifted, multiplier), right.cast(np.int32))

    def requantized(self, accumulator: Expr, *operands: Expr) -> Expr:
        if self.rule is Rule.FLOAT32 and self.low >= self.zero_point:
            # A negative product is clamped away however it rounds, so its sign need not be tested.
            scaled = (self._float_product(accumulator, operands[0]) + ALMOST_HALF).cast(np.int32)
        else:
            scaled = self.scaled(accumulator, *operands)
        bounded = clamp(scaled, self.low - self.zero_point, self.high - self.zero_point)
        return (bounded + self.zero_point).cast(self.dtype)

    def formula(self, accumulator_dtype: np.dtype[Any]) -> Formula:
        dtypes = {name: array.dtype for name, array in self.operands.items()}
        return Formula.of(self.requantized, accumulator=accumulator_dtype, **dtypes)

    @cached_property
    def _formulas(self) -> dict[np.dtype[Any], Formula]:
        """Building a formula costs as much as applying it to a small batch."""
        return {}

    def apply(self, accumulators: Array) -> Array:
        """For an array whose last axis is the channels."""
        if accumulators.dtype not in self._formulas:
            self._formulas[accumulators.dtype] = self.formula(accumulators.dtype)
        return self._formulas[accumulators.dtype].evaluate(accumulators, *self.operands.values())[0]
