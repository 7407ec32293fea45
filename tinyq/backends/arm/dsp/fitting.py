"""Finds a straight line that gives exactly the outputs of tflite-micro's two roundings.

As a function of a channel's sum, the output is a staircase of at most 255 steps. Any line that crosses each level
between the same two integers has the same floor, so checking the steps proves it for every sum. There is enough slack
for all channels to share one shift, which then costs nothing, since SSAT shifts its operand.
"""

from dataclasses import dataclass

import numpy as np

from tinyq.backends.analysis import Sums
from tinyq.graph import Array
from tinyq.integers import ceil_div
from tinyq.ops.requantization import Requantization

_FAR = 1 << 62
WORDS = range(1 - 2**31, 2**31)
LARGEST_SHIFT = 12  # keeps every product below within 63 bits
_NUDGES = (0, 1, -1, 2, -2, 3, -3, 4, -4, 7, -7, 16, -16, 61, -61, 1 << 16 | 1)  # the last is for a single step


@dataclass(frozen=True, eq=False)
class Lines:
    """output - low - 128 = saturate((high word of ((sum << gain) + start) * multiplier) + addend >> shift + gain)."""

    shift: int
    constants: Array  # start, multiplier and addend for each channel


def steps(requantization: Requantization) -> Array:
    """For each channel and each output above the lowest, the least accumulator that reaches it."""
    levels = np.arange(requantization.low + 1, requantization.high + 1, dtype=np.int64) - requantization.zero_point
    exponents = requantization.exponents.astype(np.int64)[:, None]
    right = np.maximum(-exponents, 0)
    half = (1 << right) >> 1
    high_words = ((levels << right) - half + ((levels <= 0) & (right > 0))).clip(-(1 << 31), 1 << 31)
    multipliers = np.maximum(requantization.multipliers.astype(np.int64)[:, None] << np.maximum(exponents, 0), 1)
    return -(((1 << 30) - (high_words << 31)) // multipliers)


def first_hit(step: int, modulus: int, low: int, high: int) -> int | None:
    """The least k with low <= k * step % modulus <= high, by Euclid's descent. 0 <= low <= high < modulus."""
    step %= modulus
    if low == 0:
        return 0
    if step == 0:
        return None
    k = ceil_div(low, step)
    if k * step <= high:
        return k
    wraps = first_hit(modulus, step, -high % step, -low % step)
    return None if wraps is None else ceil_div(low + wraps * modulus, step)


def _split(multiplier: int, low: int, high: int, starts: range) -> tuple[int, int] | None:
    """A start and an addend with low <= start * multiplier + addend * 2^32 <= high; if it can be, an int16 addend."""
    too_low = max(0, ((low - (32767 << 32)) // multiplier - starts.start) // starts.step + 1)
    for tried in (starts[too_low:], starts):
        gap, width = (low - tried.start * multiplier) % 2**32, high - low
        k = 0 if gap + width >= 2**32 else first_hit(multiplier * tried.step, 2**32, gap, gap + width)
        if k is not None and k < len(tried):
            return tried[k], -((tried[k] * multiplier - low) >> 32)
    return None


def fit_lines(
    requantization: Requantization,
    sums: Sums,
    gains: Array,
    low_halves: Array | None,
    most_shift: int,
    totals: range = WORDS,
) -> Lines | None:
    """For int8 outputs. `low_halves` dictates the low 16 bits of each start, so that they can double as a weight.
    A start and its channel's sum, with its gain, always add up to one of `totals`.

    The slope is the true scale, or failing that a slightly nudged one. For a given slope, every step of the staircase
    bounds the line's intercept from above and from below. If a gap is left, `_split` looks for a start and an addend
    that put the intercept in it.
    """
    is_constant, lowest = sums.constant_outputs(requantization)
    exponents = requantization.exponents.astype(np.int64)
    steepest = requantization.magnitudes[~is_constant].max(initial=-31)
    shift = min(-1 - int(steepest), most_shift)  # that slope must fit 31 bits
    if shift < 0 or (np.maximum(-sums.least, sums.most) << gains).max() >= len(totals) // 2:
        return None
    halves = np.zeros_like(lowest) if low_halves is None else low_halves.astype(np.int64) & 0xFFFF
    spacing = 1 if low_halves is None else 1 << 16

    # A channel with one output is a flat line: no slope, and that output as its addend.
    constants = np.stack([halves, 0 * halves, (lowest - requantization.low - 128) << (shift + gains)], axis=1)
    # Where the sum is constant too, a quarter of the start can stand in for the addend, which then fits a halfword.
    is_idle = is_constant & (sums.least == sums.most) & (low_halves is None and totals.start < 0)
    constants[is_idle] = constants[is_idle, 2:] * (4, 0, 0) + (0, 2**30, 0)

    ideal = np.rint(np.ldexp(requantization.multipliers.astype(np.float64), (exponents + 1 + shift).astype(np.int32)))
    edges = steps(requantization) - sums.offset[:, None]
    pending = np.flatnonzero(~is_constant)
    for nudge in _NUDGES:
        if not len(pending):
            break
        least, most, gain = sums.least[pending], sums.most[pending], gains[pending]
        multipliers = (ideal[pending].astype(np.int64) + nudge).clip(1, 2**31 - 1)
        lows, highs = _intercepts(edges[pending], least, most, multipliers << gain, 32 + shift + gain)
        # Any start will do that keeps the total in its range, and has the low half that was asked for.
        firsts, ends = totals.start - (least << gain), totals.stop - (most << gain)
        firsts += (halves[pending] - firsts) % spacing
        failed = []
        for channel, multiplier, low, high, first, end in np.stack(
            [pending, multipliers, lows, highs, firsts, ends], 1
        ).tolist():
            if low <= high and (found := _split(multiplier, low, high, range(first, end, spacing))):
                constants[channel] = found[0], multiplier, found[1]
            else:
                failed.append(channel)
        pending = np.array(failed, np.int64)
    return None if len(pending) else Lines(shift, constants)


def _intercepts(edges: Array, least: Array, most: Array, slopes: Array, fraction_bits: Array) -> tuple[Array, Array]:
    """For each channel, the lowest and highest intercept with which its line makes every step that its sums reach.

    The line must be at a level when the sum is at that level's edge, and still below it one sum earlier.
    """
    least, most, slopes = least[:, None], most[:, None], slopes[:, None]
    heights = np.arange(edges.shape[1], dtype=np.int64) - 127 << fraction_bits[:, None]
    lows = (heights - edges.clip(least, most) * slopes).max(axis=1, where=edges <= most, initial=-_FAR)
    highs = (heights - 1 - (edges - 1).clip(least, most) * slopes).min(axis=1, where=edges > least, initial=_FAR)
    return lows, highs
