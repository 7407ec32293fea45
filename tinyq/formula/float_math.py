"""Functions of float32 expressions, which need no C library and give the same bits everywhere.

`exp`, `log`, `power`, `elu` and `tanh` use the reductions and coefficients of glibc's expf, logf, powf, expm1f and
tanhf, which are not always correctly rounded, so that they agree with an interpreter on Linux to the last bit.
"""

import math
from collections.abc import Sequence

import numpy as np

from tinyq.formula.expression import Expr, clamp, literal, lookup, minimum, select

_SIGN = 1 << 31
INFINITY_BITS = 0x7F800000  # a finite magnitude's bits are below these, and a NaN's above


def bits_of(value: float) -> int:
    """Those of a float32. Without their signs, floats are in the order of their bits."""
    return int(np.float32(value).view(np.uint32))


def _hexadecimal(text: str) -> list[float]:
    return [float.fromhex(number) for number in text.split()]


_EXP_STEPS = 32
_EXP_POWERS = np.array([2.0 ** (step / _EXP_STEPS) for step in range(_EXP_STEPS)])
_EXP_POLYNOMIAL = _hexadecimal("1.c6af84b912394p-5 1.ebfce50fac4f3p-3 1.62e42ff0c52d6p-1 1")

_LN2_HIGH, _LN2_LOW = _hexadecimal("1.62e3p-1 1.2fefa2p-17")
_WIDE_LN2_HIGH, _WIDE_LN2_LOW = _hexadecimal("1.62e42feep-1 1.a39ef35793c76p-33")
_EXPM1_POLYNOMIAL = (-2.0109921195e-07, 4.0082177293e-06, -7.9365076090e-05, 1.5873016091e-03, -3.3333335072e-02, 1)

# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of the error function.
_ERF_RATE, _ERF_POLYNOMIAL = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)

_LOG_LOWEST_BITS = 0x3F330000  # of 0.699, where the first of 16 intervals starts
_LOG_RECIPROCALS = _hexadecimal(
    "1.661ec79f8f3be 1.571ed4aaf883d 1.49539f0f010b0 1.3c995b0b80385 1.30d190c8864a5 1.25e227b0b8ea0 "
    "1.1bb4a4a1a343f 1.12358f08ae5ba 1.0953f419900a7 1 1.e608cfd9a47acp-1 1.ca4b31f026aa0p-1 "
    "1.b2036576afce6p-1 1.9c2d163a1aa2dp-1 1.886e6037841edp-1 1.767dcf5534862p-1"
)
_LOG_CENTRES = np.array([0 - math.log(reciprocal) for reciprocal in _LOG_RECIPROCALS])
_LOG_POLYNOMIAL = _hexadecimal("-1.00ea348b88334p-2 1.5575b0be00b6ap-2 -1.ffffef20a4123p-2 1")
_LOG2_POLYNOMIAL = _hexadecimal(
    "1.27616c9496e0bp-2 -1.71969a075c67ap-2 1.ec70a6ca7baddp-2 -1.7154748bef6c8p-1 1.71547652ab82bp0"
)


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
    chosen = _bits(if_true) if isinstance(if_true, Expr) else bits_of(if_true)
    return select(condition, chosen, _bits(if_false)).reinterpret(np.float32)


def is_nan(x: Expr) -> Expr:
    return _bits(x) & _SIGN - 1 > INFINITY_BITS


def negative(x: Expr) -> Expr:
    return (_bits(x) ^ _SIGN).reinterpret(np.float32)


def absolute(x: Expr) -> Expr:
    return (_bits(x) & _SIGN - 1).reinterpret(np.float32)


def _with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return (_bits(magnitude) & _SIGN - 1 | _bits(x) & _SIGN).reinterpret(np.float32)


def _at_most(x: Expr, limit: float) -> Expr:
    """|x|, or the limit where that is less or x is NaN."""
    return minimum(_bits(absolute(x)), bits_of(limit)).reinterpret(np.float32)


def nearest_even(x: Expr) -> Expr:
    """From 2^23 up a float32 has no fraction, so adding that much rounds one off."""
    size = absolute(x)
    return _select_bits(_bits(size) < bits_of(2.0**23), _with_sign_of(x, size + 2.0**23 - 2.0**23), x)


def floor(x: Expr) -> Expr:
    nearest = nearest_even(x)
    return _select_bits(nearest > x, nearest - 1, nearest)


def wide_floor(x: Expr) -> Expr:
    """Rounds a float64 down, and gives a float32."""
    nearest = select(x < 0, x - 2.0**52 + 2.0**52, x + 2.0**52 - 2.0**52)
    has_fraction = (x < 2.0**52) & (x > -(2.0**52)) & x.equals(0).cast(np.int32).equals(0)
    return narrowed(select(has_fraction, select(nearest > x, nearest - 1, nearest), x))


def ceiling(x: Expr) -> Expr:
    return negative(floor(negative(x)))


def _steps(scaled: Expr) -> tuple[Expr, Expr]:
    """The int32 nearest to a float64 below 2^20, and what is left."""
    whole = (scaled + (2.0**20 + 0.5)).cast(np.int32) - 2**20
    return whole, scaled - whole.cast(np.float64)


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + 1023).cast(np.int64) << 52).reinterpret(np.float64)


def narrowed(x: Expr) -> Expr:
    """Rounds a float64 that may be too large for a float32, which C leaves undefined."""
    largest = float(np.finfo(np.float32).max)
    return _select_bits(x >= largest + 2.0**103, math.inf, clamp(x, -largest, largest).cast(np.float32))


def _two_to_the(steps: Expr) -> Expr:
    """2^(steps / _EXP_STEPS) as a float32: a table for the whole steps, and a polynomial for the rest."""
    whole, rest = _steps(steps)
    power = lookup(_EXP_POWERS, whole & _EXP_STEPS - 1) * _power_of_two(whole >> 5)
    return narrowed(polynomial(rest * (1 / _EXP_STEPS), _EXP_POLYNOMIAL) * power)


def exp(x: Expr) -> Expr:
    steps = _with_sign_of(x, _at_most(x, 200)).cast(np.float64) * (_EXP_STEPS / math.log(2))
    return _select_bits(is_nan(x), x, _two_to_the(steps))


def bounded(x: Expr, limit: float) -> Expr:
    """A float within +-limit. A NaN gives -limit."""
    return minimum(select(x > -limit, x, -limit), limit)


def wide_exp(x: Expr) -> Expr:
    """exp of a float64 to about its last bit, for x within +-200: x = k ln 2 + r, and the series in r."""
    x = bounded(x, 200)
    whole, _ = _steps(x * (1 / math.log(2)))
    rest = x - whole.cast(np.float64) * _WIDE_LN2_HIGH - whole.cast(np.float64) * _WIDE_LN2_LOW
    return polynomial(rest, [1 / math.factorial(n) for n in range(13, -1, -1)]) * _power_of_two(whole)


def _exp_minus_one(x: Expr) -> Expr:
    """In float32 throughout, for x from -20 to 20 but not between 0 and 2: x = k ln 2 + r, and a quotient in r."""
    size = _bits(absolute(x))
    nearest = (x * (1 / math.log(2)) + _with_sign_of(x, literal(0.5, np.float32))).cast(np.int32)
    k = select(size <= bits_of(0.5 * math.log(2)), 0, select(size < bits_of(1.5 * math.log(2)), -1, nearest))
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
    return _select_bits(size < bits_of(2.0**-25), x, value)


def elu(x: Expr) -> Expr:
    is_negative = _bits(x) - (_SIGN + 1) < INFINITY_BITS
    return _select_bits(is_negative, _exp_minus_one(negative(_at_most(x, 20))), x)


def tanh(x: Expr) -> Expr:
    size = _at_most(x, 10)
    is_small = size < 1
    grown = _exp_minus_one(size * select(is_small, literal(-2, np.float32), 2))
    quotient = select(is_small, grown, 2) / (grown + 2)
    value = _select_bits(_bits(size) < bits_of(2.0**-55), size, select(is_small, quotient, 1 - quotient))
    return _select_bits(is_nan(x), x, _with_sign_of(x, value))


def erf(x: Expr) -> Expr:
    tail = polynomial(1 / (absolute(x) * _ERF_RATE + 1), _ERF_POLYNOMIAL)
    magnitude = 1 - tail * exp(0 - x * x)
    return select(x < 0, 0 - magnitude, magnitude)


def gelu(x: Expr, approximate: str = "none") -> Expr:
    if approximate == "tanh":
        return x * 0.5 * (tanh((x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)


def _for_positive(x: Expr, value: Expr, at_zero: Expr | float) -> Expr:
    """`value` where x is positive and finite. Infinity stays, and a negative x gives NaN."""
    outside = _select_bits(_bits(x).equals(INFINITY_BITS), x, _select_bits(_bits(x) > INFINITY_BITS, math.nan, value))
    return _select_bits(_bits(absolute(x)).equals(0), at_zero, outside)


def _split_logarithm(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Sees |x| as 2^exponent times an interval's centre times (1 + rest)."""
    is_subnormal = _bits(x) < 1 << 23
    bits = (_bits(_select_bits(is_subnormal, x * 2.0**23, x)) & _SIGN - 1).cast(np.int32)
    offset = bits - _LOG_LOWEST_BITS
    interval, exponent = offset >> 19 & 15, offset >> 23
    fraction = (bits - (exponent << 23)).reinterpret(np.float32).cast(np.float64)
    rest = fraction * lookup(np.array(_LOG_RECIPROCALS), interval) - 1
    return (exponent - is_subnormal.cast(np.int32) * 23).cast(np.float64), interval, rest


def log(x: Expr) -> Expr:
    exponent, interval, rest = _split_logarithm(x)
    value = polynomial(rest, _LOG_POLYNOMIAL) * rest + (lookup(_LOG_CENTRES, interval) + exponent * math.log(2))
    return _for_positive(x, value.cast(np.float32), -math.inf)


def power(x: Expr, y: Expr) -> Expr:
    """2^(y log2 |x|), and then C's rules for zeros, infinities and a negative x."""
    size, is_negative = absolute(x), _bits(x) >= _SIGN
    exponent, interval, rest = _split_logarithm(size)
    log2 = polynomial(rest, _LOG2_POLYNOMIAL) * rest + (lookup(_LOG_CENTRES / math.log(2), interval) + exponent)
    log2 = select(_bits(size).equals(0), -1e300, select(_bits(size) < INFINITY_BITS, log2, 1e300))
    finite = _with_sign_of(y, _at_most(y, 2.0**100)).cast(np.float64)
    value = _two_to_the(bounded(bounded(log2, 1e200) * finite, 200) * _EXP_STEPS)
    is_whole = _bits(nearest_even(y)).equals(_bits(y))
    is_odd = (_at_most(y, 2.0**24).cast(np.int32) & is_whole.cast(np.int32)).equals(1)
    has_root = (_bits(size) - 1 >= INFINITY_BITS - 1) | is_whole
    value = _select_bits(is_negative, _select_bits(is_odd, negative(value), value), value)
    value = _select_bits(is_nan(x) | is_nan(y) | is_negative & has_root.cast(np.int32).equals(0), math.nan, value)
    return _select_bits(_bits(absolute(y)).equals(0) | _bits(x).equals(bits_of(1)), 1.0, value)


def remainder(x: Expr, y: Expr) -> Expr:
    """C's fmod, which is exact: a long division in float64, 28 bits of the quotient at a time."""
    rest, divisor = absolute(x).cast(np.float64), absolute(y).cast(np.float64)
    for place in range(252, -1, -28):
        unit = divisor * 2.0**place
        rest = rest - bounded(rest / unit, 2.0**29).cast(np.int32).cast(np.float64) * unit
    is_defined = (_bits(absolute(x)) < INFINITY_BITS) & (_bits(absolute(y)) - 1 < INFINITY_BITS)
    value = _select_bits(_bits(absolute(y)).equals(INFINITY_BITS), x, _with_sign_of(x, narrowed(rest)))
    return _select_bits(is_defined.cast(np.int32).equals(0), math.nan, value)


def sort_key(x: Expr) -> Expr:
    """An integer that is ordered as a number of any type is. Both zeros are equal, and a NaN is the least."""
    if x.dtype.kind != "f":
        return x if x.dtype == np.int64 else x.cast(np.int32)
    size = _bits(absolute(x)).cast(np.int32)
    return select(is_nan(x), -(2**31), select(_bits(x) >= _SIGN, 0 - size, size))


def inverse_root(x: Expr, steps: int) -> Expr:
    """Roughly 1 / sqrt(x), with no division or float64: a guess from the bits, and so many of Newton's steps."""
    root = (0x5F3759DF - (_bits(x) >> 1)).reinterpret(np.float32)
    for _ in range(steps):
        root = root * (1.5 - x * root * root * 0.5)
    return root


def sqrt(x: Expr) -> Expr:
    """Correctly rounded: halving the exponent is within 7%, and each of Newton's steps squares the error."""
    wide = minimum(_bits(absolute(x)), INFINITY_BITS - 1).reinterpret(np.float32).cast(np.float64)
    root = ((wide.reinterpret(np.int64) >> 1) + (1023 << 51)).reinterpret(np.float64)
    for _ in range(4):
        root = (root + wide / root) * 0.5
    return _for_positive(x, root.cast(np.float32), x)
