import numpy as np
import pytest

from tinyq.formula import float_math
from tinyq.formula.expression import Formula


def floats():
    rng = np.random.default_rng(0)
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 1.5, 2.5, 88.72, 88.73, -103.9, -104, 2**23 - 0.5]
    parts = rng.integers(0, 2**32, 50_000, np.uint32).view(np.float32), rng.normal(0, 4, 50_000), edges
    return np.concatenate([np.asarray(part, np.float32) for part in parts])


def ordinal(values):
    """Neighbouring floats differ by 1, and so do the two zeros."""
    bits = values.view(np.int32).astype(np.int64)
    return np.where(bits < 0, -1 - (bits & 0x7FFFFFFF), bits)


@pytest.mark.parametrize(
    ("name", "exact", "last_places"),
    [
        ("sqrt", np.sqrt, 0),
        ("floor", np.floor, 0),
        ("ceiling", np.ceil, 0),
        ("nearest_even", np.rint, 0),
        ("negative", np.negative, 0),
        ("absolute", np.abs, 0),
        ("tanh", np.tanh, 2),
        ("elu", lambda x: np.where(x < 0, np.expm1(x), x), 1),
        ("exp", np.exp, 1),
        ("log", np.log, 1),
    ],
)
def test_against_float64(name, exact, last_places):
    x = floats()
    (ours,) = Formula.of(getattr(float_math, name), x=np.float32).evaluate(x)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    numbers = ~np.isnan(expected)
    assert np.array_equal(np.isnan(ours), ~numbers)
    assert np.abs(ordinal(ours) - ordinal(expected))[numbers].max() <= last_places


@pytest.mark.parametrize(("name", "exact", "last_places"), [("power", np.power, 1), ("remainder", np.fmod, 0)])
def test_functions_of_two_against_float64(name, exact, last_places):
    x, edges = floats(), np.append(floats()[-16:], np.float32([-2, -3, 3, 1e-45, 3e38, 2**24 - 1]))
    y = np.concatenate([np.roll(x, 30_000), np.tile(edges, len(edges))])
    x = np.concatenate([x, edges.repeat(len(edges))])
    (ours,) = Formula.of(getattr(float_math, name), x=np.float32, y=np.float32).evaluate(x, y)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64), y.astype(np.float64)).astype(np.float32)
    numbers = ~np.isnan(expected)
    assert np.array_equal(np.isnan(ours), ~numbers)
    assert np.abs(ordinal(ours) - ordinal(expected))[numbers].max() <= last_places
