"""The logistic and tanh of the desktop interpreters' LSTM: gemmlowp's steps in 16 bits, held in int32 expressions.

Qm.n has m integer bits and n = 15 - m fractional ones. The results are Q0.15.
"""

import math

from tinyq.formula.expression import Expr, Operand, minimum, select
from tinyq.formula.fixed_point import rounding_shift

_ONE = 2**15 - 1  # as near as Q0.15 comes


def _fixed(value: float, integer_bits: int = 0) -> int:
    return round(value * 2 ** (15 - integer_bits))


def _times(x: Expr, y: Operand) -> Expr:
    return (x * y + (1 << 14)) >> 15


def _exp_of_negative(x: Expr, integer_bits: int) -> Expr:
    fraction_bits = 15 - integer_bits
    quarter = 1 << fraction_bits - 2
    last_quarter = (x & quarter - 1) - quarter
    near = (last_quarter << integer_bits) + _fixed(1 / 8)
    square = _times(near, near)
    higher_terms = _times(rounding_shift(_times(square, square), 2) + _times(square, near), _fixed(1 / 3)) + square
    centre = _fixed(math.exp(-1 / 8))
    result = minimum(_times(near + rounding_shift(higher_terms, 1), centre) + centre, _ONE)
    quarters = last_quarter - x
    for power in range(-2, integer_bits):
        scaled = _times(result, _fixed(math.exp(-(2.0**power))))
        result = select((quarters & 1 << fraction_bits + power).equals(0), result, scaled)
    return result


def _two_over_one_plus(x: Expr) -> Expr:
    """2 / (1 + x) as Q2.13."""
    half_denominator = (x >> 1) + (1 << 14)
    estimate = _times(half_denominator, _fixed(-32 / 17, 2)) + _fixed(48 / 17, 2)
    for _ in range(3):
        estimate = estimate + (_times(estimate, _fixed(1, 2) - _times(half_denominator, estimate)) << 2)
    return estimate


def logistic(x: Expr) -> Expr:
    """The argument is Q3.12."""
    upper = minimum(_two_over_one_plus(_exp_of_negative(minimum(x, 0 - x), 3)) << 1, _ONE)
    return select(x.equals(0), _fixed(1 / 2), select(x < 0, _ONE - upper, upper))


def tanh(x: Expr, integer_bits: int) -> Expr:
    """With one more integer bit, the same bits are 2x."""
    ratio = _two_over_one_plus(_exp_of_negative(minimum(x, 0 - x), integer_bits + 1))
    upper = minimum((ratio - _fixed(1, 2)) << 2, _ONE)
    return select(x.equals(0), 0, select(x < 0, 0 - upper, upper))
