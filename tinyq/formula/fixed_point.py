"""Fixed-point arithmetic on int32 expressions: scaling, and the functions behind softmax, logistic and tanh.

Qm.n has m integer bits and n = 31 - m fractional ones. The steps, and so the roundings, are those of gemmlowp.
A function that takes `bits` also works in an int16, where m + n is 15.
"""

import math
from functools import partial

import numpy as np

from tinyq.formula.expression import Expr, Operand, clamp, leading_zeros, literal, maximum, minimum, select

ONE = 2**31 - 1  # as near as Q0.31 comes


def quantize_multiplier(real: float) -> tuple[int, int]:
    """Gives (m, e) with real = m * 2^(e - 31) and m in [2^30, 2^31); (0, 0) for a multiplier below 2^-32."""
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    return (0, 0) if exponent < -31 else (multiplier, exponent)


def widened(value: Operand) -> Expr:
    return value.cast(np.int64) if isinstance(value, Expr) else literal(value, np.int64)


def doubling_high_multiply(x: Expr, multiplier: Operand) -> Expr:
    """x * multiplier / 2^31 with ties upward, for int32s that are not both the lowest."""
    return ((widened(x) * widened(multiplier) + (1 << 30)) >> 31).cast(np.int32)


def rounding_shift(x: Expr, shift: Operand) -> Expr:
    """x / 2^shift with ties away from zero, for an int32 and a shift of 0 to 31."""
    if not isinstance(shift, Expr) and shift == 0:
        return x
    mask = ((1 << shift.cast(np.uint32)) - 1).cast(np.int32) if isinstance(shift, Expr) else (1 << int(shift)) - 1
    return (x >> shift) + ((x & mask) + (x >> 31) > mask >> 1).cast(np.int32)


def wrapping_shift_left(x: Expr, shift: Operand) -> Expr:
    if not isinstance(shift, Expr) and shift == 0:
        return x
    return (x.cast(np.uint32) << (shift.cast(np.uint32) if isinstance(shift, Expr) else shift)).cast(np.int32)


def scale_fixed(x: Expr, multiplier: int, exponent: int) -> Expr:
    """An int32 times a constant from `quantize_multiplier`, rounded twice as tflite-micro does."""
    return rounding_shift(
        doubling_high_multiply(wrapping_shift_left(x, max(exponent, 0)), multiplier), max(-exponent, 0)
    )


def fixed(value: float, integer_bits: int = 0, bits: int = 31) -> int:
    return round(value * 2 ** (bits - integer_bits))


def _times(x: Expr, y: Operand, bits: int) -> Expr:
    return doubling_high_multiply(x, y) if bits == 31 else (x * y + (1 << bits - 1)) >> bits


def saturating_shift_left(x: Expr, shift: Expr | int) -> Expr:
    return clamp(widened(x) << (widened(shift) if isinstance(shift, Expr) else shift), -(2**31), ONE).cast(np.int32)


def _exp_in_last_quarter(x: Expr, bits: int) -> Expr:
    """exp(x) for a fraction in [-1/4, 0): four terms of the series around -1/8."""
    times, third, centre = partial(_times, bits=bits), fixed(1 / 3, 0, bits), fixed(math.exp(-1 / 8), 0, bits)
    x = x + fixed(1 / 8, 0, bits)
    square = times(x, x)
    higher_terms = rounding_shift(times(rounding_shift(times(square, square), 2) + times(square, x), third) + square, 1)
    result = times(x + higher_terms, centre) + centre
    return result if bits == 31 else minimum(result, 2**bits - 1)


def exp_below_zero(x: Expr, integer_bits: int, bits: int) -> Expr:
    """exp(x) as a fraction: that of x's last quarter, times a constant for each bit of its whole quarters."""
    fraction_bits = bits - integer_bits
    quarter = 1 << fraction_bits - 2
    last_quarter = (x & quarter - 1) - quarter
    result = _exp_in_last_quarter(last_quarter << integer_bits, bits)
    quarters = last_quarter - x
    for power in range(-2, integer_bits):
        scaled = _times(result, fixed(math.exp(-(2.0**power)), 0, bits), bits)
        result = select((quarters & 1 << fraction_bits + power).equals(0), result, scaled)
    return result


def exp_of_negative(x: Expr, integer_bits: int) -> Expr:
    """exp(x) as Q0.31, for an x of up to 5 integer bits that is not positive."""
    return select(x.equals(0), literal(ONE, np.int32), exp_below_zero(x, integer_bits, 31))


def two_over_one_plus(x: Expr, bits: int = 31) -> Expr:
    """2 / (1 + x) with 2 integer bits, for a fraction in [0, 1): three steps of Newton's method."""
    half_denominator = (x >> 1) + (1 << bits - 1)
    estimate = _times(half_denominator, fixed(-32 / 17, 2, bits), bits) + fixed(48 / 17, 2, bits)
    for _ in range(3):
        error = fixed(1, 2, bits) - _times(half_denominator, estimate, bits)
        estimate = estimate + (_times(estimate, error, bits) << 2)
    return estimate


def one_over_one_plus(x: Expr) -> Expr:
    """1 / (1 + x) as Q0.31, for Q0.31 in [0, 1)."""
    half = two_over_one_plus(x)
    return select(half >= 1 << 30, literal(ONE, np.int32), (half.cast(np.uint32) << 1).cast(np.int32))


def inverse_square_root(x: Expr) -> tuple[Expr, Expr]:
    """A Q0.31 factor and a right shift of 0 to 11, for x below 2^29. An x below 1 counts as 1.

    Five steps of Newton's method in Q3.28, after a shift by pairs of bits.
    """
    bounded = clamp(x, 2, (1 << 29) - 1)
    pairs = (leading_zeros(bounded) - 1 >> 1) - 1
    half = bounded << pairs * 2 >> 2
    estimate = literal(fixed(1, 3), np.int32)
    for _ in range(5):
        cube = saturating_shift_left(doubling_high_multiply(doubling_high_multiply(estimate, estimate), estimate), 6)
        step = doubling_high_multiply(estimate, fixed(1.5, 3)) - doubling_high_multiply(half, cube)
        estimate = saturating_shift_left(step, 3)
    factor = doubling_high_multiply(estimate, fixed(math.sqrt(0.5))) << maximum(pairs - 11, 0)
    return select(x < 2, ONE, factor), maximum(11 - pairs, 0)


def log_of_sum(x: Expr) -> Expr:
    """log(x) as Q5.26, for a Q12.19 of at least 1: a power of sqrt(2), and a rational function of the rest."""
    root_half, fourth_root = fixed(math.sqrt(0.5)), 2**0.25
    quarter = fixed(1 / 4, 6)
    headroom_a = leading_zeros(x) - 1 & 31
    headroom_b = leading_zeros(doubling_high_multiply(x, root_half)) - 1 & 31
    rest_a = saturating_shift_left(doubling_high_multiply(saturating_shift_left(x, headroom_a), root_half), 1)
    rest = minimum(rest_a, saturating_shift_left(x, headroom_b))
    power = maximum((11 - headroom_a << 25) + quarter, (12 - headroom_b << 25) - quarter)

    centre = fixed(1 / fourth_root)
    middle = (rest.cast(np.int64) + centre + 1 >> 1).cast(np.int32)
    step = (rest - centre) * 2
    square = doubling_high_multiply(step, step)
    cubic = doubling_high_multiply(doubling_high_multiply(step, square), fixed(11 / 240 * fourth_root))
    numerator = doubling_high_multiply(step, rest) + cubic
    inner = step + doubling_high_multiply(square, fixed(fourth_root / 20)) + fixed(2 / fourth_root - fourth_root)
    denominator = doubling_high_multiply(middle, inner) + doubling_high_multiply(step, fixed(fourth_root / 4))
    fraction = doubling_high_multiply(rounding_shift(numerator, 6), one_over_one_plus(denominator))
    return saturating_shift_left(doubling_high_multiply(power, fixed(math.log(2))) + fraction, 1)
