"""TFLite's integer logistic and tanh, on int32 expressions."""

import numpy as np

from tinyq.formula.expression import Expr, clamp, literal, lookup, select
from tinyq.formula.fixed_point import ONE, exp_of_negative, one_over_one_plus, saturating_shift_left, two_over_one_plus

# TFLite's table is logistic(i / 24) as Q0.16, rounded to nearest except at these entries, which are one more.
_RAISED = (
    *(4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39),
    *(40, 41, 43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255),
)
_STEPS = np.arange(256)
_TABLE = (np.rint(65536 / (1 + np.exp(-_STEPS / 24))) + np.isin(_STEPS, _RAISED)).astype(np.int64)
_FRACTION_BITS = 9

# TFLite interpolates on the magnitude, mirrors the result, and rounds ties away from the middle. All that comes to one
# straight line for each piece of the signed axis, which needs no choice to be made.
_KNOTS = np.concatenate([65536 - _TABLE[[-1, *range(255, 0, -1)]], _TABLE, _TABLE[-1:]])
_PIECES = np.arange(-256, 256)
_SLOPES = np.diff(_KNOTS).astype(np.uint16)
_INTERCEPTS = ((_KNOTS[:-1] - _PIECES * _SLOPES << _FRACTION_BITS) + 512 - (_PIECES < 0)).astype(np.int32)


def _magnitude(x: Expr) -> Expr:
    return select(x < 0, 0 - x, x)


def _on_table_scale(x: Expr, multiplier: int, left_shift: int) -> Expr:
    return x * (3 << left_shift) if multiplier == 0 else (x * multiplier + (1 << left_shift >> 1)) >> left_shift


def _interpolate(x: Expr) -> Expr:
    """The logistic of x / (24 * 2^9) as Q0.25, plus what rounds it to Q0.15. `x` has 18 bits."""
    piece = (x >> _FRACTION_BITS) + len(_TABLE)
    return x * lookup(_SLOPES, piece).cast(np.int32) + lookup(_INTERCEPTS, piece)


def logistic_int16(x: Expr, multiplier: int, left_shift: int) -> Expr:
    """Gives Q0.15. The int16's scale is multiplier / 2^left_shift / (3 * 4096), or for 0, 2^left_shift / 4096."""
    last = (255 << _FRACTION_BITS) - 1
    return _interpolate(clamp(_on_table_scale(x, multiplier, left_shift), -last, last)) >> 10


def tanh_int16(x: Expr, multiplier: int, left_shift: int) -> Expr:
    """Takes the arguments of `logistic_int16`, and gives 2 * logistic(2x) - 1."""
    scaled = clamp(_on_table_scale(x, multiplier, left_shift), -(1 << 16), (1 << 16) - 1)
    return _interpolate(scaled * 2) - ((1 << 24) + 256) >> 9


def logistic_q4(x: Expr) -> Expr:
    """Gives Q0.31 for a Q4.27 above the lowest."""
    upper = one_over_one_plus(exp_of_negative(0 - _magnitude(x), 4))
    return select(x.equals(0), literal(1 << 30, np.int32), select(x < 0, ONE - upper, upper))


def tanh_q4(x: Expr) -> Expr:
    """Gives Q0.31 for a Q4.27 above the lowest. Read as Q5.26, the same bits are 2x."""
    upper = saturating_shift_left(two_over_one_plus(exp_of_negative(0 - _magnitude(x), 5)) - (1 << 29), 2)
    return select(x.equals(0), 0, select(x < 0, 0 - upper, upper))
