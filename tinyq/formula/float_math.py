"""Functions of float32 expressions, which need no C library and give the same bits everywhere.

`exp`, `log`, `elu` and `tanh` use the reductions and coefficients of glibc's expf, logf, expm1f and tanhf, which are
not always correctly rounded, so that they agree with an interpreter on Linux to the last bit.
"""

import math
from collections.abc import Sequence

import numpy as np

from tinyq.formula.expression import Expr, clamp, literal, lookup, minimum, select

_SIGN = 1 << 31


def _hexadecimal(text: str) -> list[float]:
    return [float.fromhex(number) for number in text.split()]


_EXP_STEPS = 32
_EXP_POWERS = np.array([2.0 ** (step / _EXP_STEPS) for step in range(_EXP_STEPS)])
_EXP_POLYNOMIAL = _hexadecimal("1.c6af84b912394p-5 1.ebfce50fac4f3p-3 1.62e42ff0c52d6p-1 1")

_LN2_HIGH, _LN2_LOW = _hexadecimal("1.62e3p-1 1.2fefa2p-17")
_EXPM1_POLYNOMIAL = (-2.0109921195e-07, 4.0082177293e-06, -7.9365076090e-05, 1.5873016091e-03, -3.3333335072e-02, 1)

_LOG_LOWEST_BITS = 0x3F330000  # of 0.699, where the first of 16 intervals starts
_LOG_RECIPROCALS = _hexadecimal(
    "1.661ec79f8f3be 1.571ed4aaf883d 1.49539f0f010b0 1.3c995b0b80385 1.30d190c8864a5 1.25e227b0b8ea0 "
    "1.1bb4a4a1a343f 1.12358f08ae5ba 1.0953f419900a7 1 1.e608cfd9a47acp-1 1.ca4b31f026aa0p-1 "
    "1.b2036576afce6p-1 1.9c2d163a1aa2dp-1 1.886e6037841edp-1 1.767dcf5534862p-1"
)
_LOG_CENTRES = np.array([0 - math.log(reciprocal) for reciprocal in _LOG_RECIPROCALS])
_LOG_POLYNOMIAL = _hexadecimal("-1.00ea348b88334p-2 1.5575b0be00b6ap-2 -1.ffffef20a4123p-2 1")


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The highest power comes first."""
    value = literal(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


def _bits(x: Expr) -> Expr:
    return x.reinterpret(np.uint32)


def _select_bits(condition: Expr, if_true: Expr | float, if_false: Expr) -> Expr:
    """Chooses between integers, so that a compiler told to assume finite numbers still passes the others on."""
    chosen = _bits(if_true) if isinstance(if_true, Expr) else int(np.float32(if_true).view(np.uint32))
    return select(condition, chosen, _bits(if_false)).reinterpret(np.float32)


def is_nan(x: Expr) -> Expr:
    return _bits(x) & _SIGN - 1 > 0x7F800000


def negative(x: Expr) -> Expr:
    return (_bits(x) ^ _SIGN).reinterpret(np.float32)


def absolute(x: Expr) -> Expr:
    return (_bits(x) & _SIGN - 1).reinterpret(np.float32)


def _with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return (_bits(magnitude) & _SIGN - 1 | _bits(x) & _SIGN).reinterpret(np.float32)


def _at_most(x: Expr, limit: float) -> Expr:
    """|x|, or the limit where that is less or x is NaN."""
    return minimum(_bits(absolute(x)), int(np.float32(limit).view(np.uint32))).reinterpret(np.float32)


def nearest_even(x: Expr) -> Expr:
    """From 2^23 up a float32 has no fraction, so adding that much rounds one off."""
    size = absolute(x)
    return _select_bits(_bits(size) < 150 << 23, _with_sign_of(x, size + 2.0**23 - 2.0**23), x)


def floor(x: Expr) -> Expr:
    nearest = nearest_even(x)
    return _select_bits(nearest > x, nearest - 1, nearest)


def ceiling(x: Expr) -> Expr:
    return negative(floor(negative(x)))


def _split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """An int32 k and a float64 r within half a step of 0, with exp(x) = 2^(k / _EXP_STEPS + r). x stops at 200."""
    scaled = _with_sign_of(x, _at_most(x, 200)).cast(np.float64) * (_EXP_STEPS / math.log(2))
    whole = (scaled + (2.0**20 + 0.5)).cast(np.int32) - 2**20
    return whole, (scaled - whole.cast(np.float64)) * (1 / _EXP_STEPS)


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + 1023).cast(np.int64) << 52).reinterpret(np.float64)


def _narrow(x: Expr) -> Expr:
    """A float64 that may be too large for a float32, which C leaves undefined."""
    largest = float(np.finfo(np.float32).max)
    return _select_bits(x >= largest + 2.0**103, math.inf, clamp(x, -largest, largest).cast(np.float32))


def exp(x: Expr) -> Expr:
    whole, rest = _split_exponent(x)
    power = lookup(_EXP_POWERS, whole & _EXP_STEPS - 1) * _power_of_two(whole >> 5)
    return _select_bits(is_nan(x), x, _narrow(polynomial(rest, _EXP_POLYNOMIAL) * power))


def _exp_minus_one(x: Expr) -> Expr:
    """In float32 throughout, for x from -20 to 20 but not between 0 and 2: x = k ln 2 + r, and a quotient in r."""
    size = _bits(absolute(x))
    nearest = (x * (1 / math.log(2)) + _with_sign_of(x, literal(0.5, np.float32))).cast(np.int32)
    k = select(size <= 0x3EB17218, 0, select(size < 0x3F851592, -1, nearest))
    high, low = x - k.cast(np.float32) * _LN2_HIGH, k.cast(np.float32) * _LN2_LOW
    rest = high - low
    lost = high - rest - low

    half = rest * 0.5
    square = rest * half
    series = polynomial(square, _EXPM1_POLYNOMIAL)
    term = 3 - series * half
    quotient = square * ((series - term) / (6 - rest * term))
    error = rest * (quotient - lost) - lost - square

    power, inverse = ((exponent + 127 << 23).reinterpret(np.float32) for exponent in (k, 0 - k))
    above = select(k < 23, 1 - inverse - (error - rest), rest - (error + inverse) + 1) * power
    below = select(k.equals(-1), (rest - error) * 0.5 - 0.5, (1 - (error - rest)) * power - 1)
    value = select(k.equals(0), rest - (rest * quotient - square), select(k < 0, below, above))
    return _select_bits(size < 0x33000000, x, value)


def elu(x: Expr) -> Expr:
    is_negative = _bits(x) - (_SIGN + 1) < 0x7F800000
    return _select_bits(is_negative, _exp_minus_one(negative(_at_most(x, 20))), x)


def tanh(x: Expr) -> Expr:
    size = _at_most(x, 10)
    is_small = size < 1
    grown = _exp_minus_one(size * select(is_small, literal(-2, np.float32), 2))
    quotient = select(is_small, grown, 2) / (grown + 2)
    value = _select_bits(_bits(size) < 0x24000000, size, select(is_small, quotient, 1 - quotient))
    return _select_bits(is_nan(x), x, _with_sign_of(x, value))


def _for_positive(x: Expr, value: Expr, at_zero: Expr | float) -> Expr:
    """`value` where x is positive and finite. Infinity stays, and a negative x gives NaN."""
    outside = _select_bits(_bits(x).equals(0x7F800000), x, _select_bits(_bits(x) > 0x7F800000, math.nan, value))
    return _select_bits(_bits(absolute(x)).equals(0), at_zero, outside)


def log(x: Expr) -> Expr:
    is_subnormal = _bits(x) < 1 << 23
    bits = (_bits(_select_bits(is_subnormal, x * 2.0**23, x)) & _SIGN - 1).cast(np.int32)
    offset = bits - _LOG_LOWEST_BITS
    interval, exponent = offset >> 19 & 15, offset >> 23
    fraction = (bits - (exponent << 23)).reinterpret(np.float32).cast(np.float64)
    rest = fraction * lookup(np.array(_LOG_RECIPROCALS), interval) - 1
    whole = (exponent - is_subnormal.cast(np.int32) * 23).cast(np.float64) * math.log(2)
    value = polynomial(rest, _LOG_POLYNOMIAL) * rest + (lookup(_LOG_CENTRES, interval) + whole)
    return _for_positive(x, value.cast(np.float32), -math.inf)


def sqrt(x: Expr) -> Expr:
    """Correctly rounded: halving the exponent is within 7%, and each of Newton's steps squares the error."""
    wide = minimum(_bits(absolute(x)), 0x7F7FFFFF).reinterpret(np.float32).cast(np.float64)
    root = ((wide.reinterpret(np.int64) >> 1) + (1023 << 51)).reinterpret(np.float64)
    for _ in range(4):
        root = (root + wide / root) * 0.5
    return _for_positive(x, root.cast(np.float32), x)
