"""The fitted lines against the reference's requantization, on every sum that they claim to cover."""

import numpy as np
import pytest

from tinyq.backends.analysis import Sums
from tinyq.backends.arm.dsp.fitting import LARGEST_SHIFT, first_hit, fit_lines, steps
from tinyq.ops.requantization import Requantization

INT8 = np.dtype(np.int8)


def test_first_hit_agrees_with_trying_every_multiple():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        modulus, step = int(rng.integers(1, 200)), int(rng.integers(400))
        low, high = sorted(rng.integers(modulus, size=2).tolist())
        expected = next((k for k in range(modulus) if low <= k * step % modulus <= high), None)
        assert first_hit(step, modulus, low, high) == expected


@pytest.mark.parametrize("zero_point", [-128, 0, 127])
def test_steps_are_where_the_reference_rises(zero_point):
    scales = np.concatenate([2.0 ** np.random.default_rng(1).uniform(-20, 3, 200), 2.0 ** np.arange(-20, 3)])
    requantization = Requantization(scales, zero_point, -128, 127, INT8)
    edges, levels = steps(requantization).T.astype(np.int32), np.arange(-127, 128)[:, None]
    assert (requantization.apply(edges) >= levels).all()
    assert (requantization.apply(edges - 1) < levels).all()


@pytest.mark.parametrize(("gain", "lends_half"), [(0, False), (2, False), (8, False), (0, True)])
@pytest.mark.parametrize(("low", "high"), [(-128, 127), (-20, 90)])
def test_a_line_is_exact_on_every_sum(gain, lends_half, low, high):
    rng, reach = np.random.default_rng(2), 70_000
    scales = np.array([*2.0 ** rng.uniform(-9, -5, 9), 2.0**-7, 2.0**-19.5, 2.0**-31])
    offsets = np.array([*rng.integers(-5000, 5000, 10), 2**19.5 * 30.5, 2**30], np.int64)
    requantization, count = Requantization(scales, low, low, high, INT8), len(scales)
    halves = rng.integers(-128, 128, count) if lends_half else None
    sums = Sums(np.full(count, -reach), np.full(count, reach), offsets)
    lines = fit_lines(requantization, sums, np.full(count, gain), halves, LARGEST_SHIFT)
    starts, multipliers, addends = lines.constants.T
    every = np.arange(-reach, reach + 1)[:, None]
    high_words = ((every << gain) + starts).astype(np.int32) * multipliers >> 32
    found = ((high_words + addends).astype(np.int32) >> lines.shift + gain) + low + 128
    assert (found.clip(low, high) == requantization.apply((every + offsets).astype(np.int32))).all()
    assert halves is None or (starts.astype(np.int16) == halves).all()


def test_no_line_is_claimed_where_ties_round_both_ways():
    sums = Sums(np.array([-(10**5)]), np.array([10**5]), np.array([0]))
    requantization = Requantization(np.array([2.0**-7]), 0, -128, 127, INT8)
    assert fit_lines(requantization, sums, np.array([0]), None, LARGEST_SHIFT) is None
