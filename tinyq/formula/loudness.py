"""The roots, gain curve and logarithms that turn energy into features. The integer ones give tflite-micro's results."""

import numpy as np
from numpy.typing import NDArray

from tinyq.formula.expression import Expr, leading_zeros, literal, lookup, maximum, minimum, select
from tinyq.formula.float_math import bits_of
from tinyq.integers import ceil_div

GAIN_TABLE_ENTRIES = 125
LARGEST_DIVISOR = 2800
SNR_BITS = 12  # after the point, in a ratio of signal to noise
_LOG_SEGMENTS = np.arange(129) / 128
_LOG_EXCESS = np.rint((np.log2(1 + _LOG_SEGMENTS) - _LOG_SEGMENTS) * 2**16).astype(np.uint16)
_LN_2 = round(np.log(2) * 2**16)
_ROOT_GUESSES = np.rint(np.sqrt((np.arange(64, 256) + 0.5) * 2**24)).astype(np.uint16)


def rounded_root(x: Expr) -> Expr:
    """The uint32 nearest to the square root of a uint64. That of a value below 2^32 stays below 2^16.

    With x shifted up to fill its 64 bits, a table and a step of Newton's method give the root of the upper word, and
    what that leaves gives 16 more bits. The square of this estimate then tells whether it is off by one.
    """
    high, low = (x >> 32).cast(np.uint32), x.cast(np.uint32) | 1
    is_small = high.equals(0)
    upper, lower = select(is_small, low, high), select(is_small, 0, low)
    shift = (leading_zeros(upper) & 30).cast(np.uint32)
    top, rest = upper << shift | lower >> 1 >> 31 - shift, lower << shift
    guess = lookup(_ROOT_GUESSES, (top >> 24) - 64).cast(np.uint32)
    better = minimum(guess + top / guess >> 1, 0xFFFF)
    root = better - (better * better > top).cast(np.uint32)
    more = minimum((top - root * root << 15 | rest >> 17) / root, 0xFFFF)
    estimate = (root << 16 | more) >> (shift >> 1) + select(is_small, literal(16, np.uint32), 0)
    wide = estimate.cast(np.uint64)
    # From estimate^2 - estimate, which parts it from the root below, to estimate^2 + estimate.
    below = wide * wide - wide
    largest = select(is_small, literal(0xFFFF, np.uint32), 0xFFFFFFFF)
    is_low = (x > below + wide + wide).cast(np.uint32) & (estimate < largest).cast(np.uint32)
    return estimate + is_low - (x <= below).cast(np.uint32)


def noise_gain(table: NDArray, noise: Expr) -> Expr:
    """The gain for a uint32. The table has those of 0 and 1, and then a parabola for each octave, in four entries."""
    spare = leading_zeros(maximum(noise, 2))
    position = (noise << spare.cast(np.uint32) >> 21 & 1023).cast(np.int32)
    start, slope, bend = (lookup(table, 122 + index - 4 * spare).cast(np.int32) for index in range(3))
    curve = start + (((bend * position >> 5) + slope * 32) * position + 2**14 >> 15)
    return select(noise < 2, lookup(table, noise & 1), curve.cast(np.int16)).cast(np.uint32)


def shrunk(ratio: Expr) -> Expr:
    """A uint32 ratio r becomes r^2 / 4 below 2, and r - 1 above, with 6 bits after the point."""
    return select(ratio < 2 << SNR_BITS, ratio * ratio >> 2 * SNR_BITS - 4, (ratio >> SNR_BITS - 6) - 64)


def scaled_log(x: Expr, scale: int) -> Expr:
    """scale * ln(x) of a uint32, or 0. The bits after x's first stand for their logarithm, which a table mends."""
    spare = leading_zeros(x | 1)
    fraction = (x << spare.cast(np.uint32) >> 15 & 0xFFFF).cast(np.int32)
    segment = fraction >> 9
    low, high = (lookup(_LOG_EXCESS, entry).cast(np.int32) for entry in (segment, segment + 1))
    binary = ((31 - spare << 16) + fraction + low + ((high - low) * (fraction & 511) >> 16)).cast(np.uint32)
    natural = (binary.cast(np.uint64) * _LN_2 + 2**15 >> 16).cast(np.uint32)
    return natural * (scale % 2**32) + 2**15 >> 16


def as_byte(x: Expr, divisor: int) -> Expr:
    """(x * 256 + divisor / 2) / divisor, but at most 255, as an int32. x is not negative.

    Some cores divide slowly, so it multiplies. With 23 bits after the point, that is exact while divisor^2 < 2^23.
    """
    scaled = minimum(x.cast(np.uint32), divisor) * ceil_div(256 << 23, divisor) + ceil_div(divisor // 2 << 23, divisor)
    return minimum(scaled >> 23, 255).cast(np.int32)


def quick_root(x: Expr) -> Expr:
    """Of a finite float32 that is not negative, to 5 digits. Unlike `float_math.sqrt`, it needs no float64."""
    half, inverse = x * 0.5, (0x5F375A86 - (x.reinterpret(np.int32) >> 1)).reinterpret(np.float32)
    for _ in range(2):
        inverse = inverse * (1.5 - half * inverse * inverse)
    return x * inverse


def quick_log(x: Expr) -> Expr:
    """Of a normal positive float32, likewise: that of its power of two, and a series for the rest, which is near 1."""
    bits = x.reinterpret(np.int32)
    exponent = bits - bits_of(0.5**0.5) >> 23
    rest = (bits - (exponent << 23)).reinterpret(np.float32)
    ratio = (rest - 1) / (rest + 1)
    square = ratio * ratio
    return exponent.cast(np.float32) * float(np.log(2)) + ratio * ((square * (2 / 5) + 2 / 3) * square + 2)
