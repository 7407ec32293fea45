"""clip, clamp and the kernels of a vector and a constant."""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import tinyq
from tests.support.kernels import LEVELS, prove
from tests.support.payloads import BUILDS
from tinyq import kernels
from tinyq.build.toolchain import find_toolchain
from tinyq.standalone.catalog import generate
from tinyq.standalone.checks import DTYPES
from tinyq.standalone.stimuli import SPECIAL_FLOATS, noise

PLAIN = {
    "add": lambda x, c: x + c,
    "sub": lambda x, c: x - c,
    "rsub": lambda x, c: c - x,
    "mul": lambda x, c: x * c,
    "div": lambda x, c: x / c,
    "rdiv": lambda x, c: c / x,
    "min": lambda x, c: np.where(c < x, c, x),
    "max": lambda x, c: np.where(c > x, c, x),
    "sqrdiff": lambda x, c: (x - c) * (x - c),
}
ACTIVATIONS = ("none", "relu", "minmax")


def bounded(x, lower, upper):
    x = x if lower is None else np.where(x < lower, lower, x)
    return x if upper is None else np.where(x > upper, upper, x)


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found) | np.isnan(found), np.signbit(expected) | np.isnan(expected))


@pytest.mark.parametrize("operation", PLAIN)
def test_constant_references(operation):
    kernel, x = getattr(kernels, f"{operation}_constant"), np.append(SPECIAL_FLOATS, np.float32([0.1, -7]))
    for c in x:
        with np.errstate(all="ignore"):
            plain = PLAIN[operation](x, np.full_like(x, c))
        assert_same_bits(kernel(x, c), plain)
        assert_same_bits(kernel(x, c, "relu"), bounded(plain, np.float32(0), None))
        assert_same_bits(kernel(x, c, "minmax", -1, 2), bounded(plain, *np.float32([-1, 2])))


def test_the_rules_for_nan_zeros_and_crossed_bounds():
    x = np.float32([np.nan, -0.0, 0.0, -5, 5])
    for function in (kernels.clamp, kernels.clip):
        assert_same_bits(function(x, 0, 1), np.float32([np.nan, -0.0, 0.0, 0, 1]))
        assert_same_bits(function(x, np.nan, np.nan), x)
        assert_same_bits(function(x, 2, -1), np.float32([np.nan, -1, -1, -1, -1]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_clip_with_every_kind_of_bound_whole_and_by_tiles(dtype):
    random, shape, tile = np.random.default_rng(0), (2, 3, 4, 5), (1, 2, 9, 2)
    x = noise(random, shape, dtype)
    for shapes in itertools.product([None, (), (5,), (2, 1, 4, 1), shape], repeat=2):
        bounds = [None if own is None else noise(random, own, dtype) for own in shapes]
        expected, in_place = bounded(x, *bounds), x.copy()
        assert_same_bits(kernels.clip(x, *bounds), expected)
        for index in range(2 * 2 * 3):
            assert kernels.clip(in_place, *bounds, out=in_place, tile=tile, index=index) is in_place
        assert_same_bits(in_place, expected)
    flat = noise(random, x.size, dtype)
    assert_same_bits(kernels.clip(x, flat), bounded(x, flat.reshape(shape), None))


def test_a_tile_writes_only_itself():
    found = kernels.clip(np.zeros((3, 3), np.int8), 1, tile=(2, 2), index=1)
    assert found.tolist() == [[0, 0, 1], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize("build", range(len(BUILDS)), ids=map("-".join, BUILDS))
def test_equal_bits_on_every_build(build):
    """Types, operations, activations, unroll factors and levels take turns."""
    prove("clip", *BUILDS[build], ["-Ofast"])
    prove("clip", *BUILDS[build], [LEVELS[build % 3]], dtype=DTYPES[1 + build % 3])
    prove("clamp", *BUILDS[build], [LEVELS[-1 - build // 2 % 4]], unroll=1 + build, line_bytes=32 << build % 3)
    for k, operation in enumerate(PLAIN):
        if (k + build // 2) % 3 == 0 or operation == "rdiv":
            settings = {"activation": ACTIVATIONS[(k // 3 + build) % 3], "unroll": 1 + (k + build) % 5}
            prove(f"{operation}_constant", *BUILDS[build], [LEVELS[-1 - k // 3]], **settings)


@pytest.mark.parametrize("parts", [2, 5])
def test_clamp_on_real_threads_shares_no_cache_line(parts):
    files = generate("clamp", "portable").files("portable")
    clamp = ctypes.CDLL(str(find_toolchain("portable").shared_library(files, "clamp.c"))).clamp
    clamp.argtypes = [ctypes.c_size_t, ctypes.c_void_p, *[ctypes.c_float] * 2, ctypes.c_void_p, *[ctypes.c_int] * 2]
    barrier = Barrier(parts)

    def work(x, lower, out, part):
        barrier.wait()
        return clamp(x.size, x.ctypes.data, lower, 99, out.ctypes.data, part, parts)  # ctypes releases the GIL

    with ThreadPoolExecutor(parts) as pool:
        for size, skew in [*itertools.product(range(0, 100, 7), range(0, 16, 5)), (1_000_003, 3)]:
            x, room = np.zeros(size, np.float32), np.zeros(size + 32, np.float32)
            out = room[skew : skew + size]
            # Each part has a lower bound of its own, which shows who wrote what.
            calls = [pool.submit(work, x, 1 + part, out, part) for part in range(parts)]
            assert [call.result() for call in calls] == [0] * parts
            assert np.count_nonzero(room) == np.count_nonzero(out) == size
            handovers = np.flatnonzero(np.diff(out)) + 1
            assert ((out.ctypes.data + 4 * handovers) % 64 == 0).all()
            in_c, out[:] = out.copy(), 0
            list(
                pool.map(
                    lambda p, x=x, out=out: kernels.clamp(x, 1 + p, 99, out=out, part=p, parts=parts), range(parts)
                )
            )
            np.testing.assert_array_equal(out, in_c)
    assert np.ptp(np.bincount(out.astype(int))[1:]) <= 32, "the parts are even"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: kernels.clip(x, np.zeros(2)), "do not broadcast"),
        (lambda x: kernels.clip(x, None, np.zeros((4, 2, 3))), "does not broadcast"),
        (lambda x: kernels.clip(x.astype(np.float64), 0), "float32, int8"),
        (lambda x: kernels.clip(x.astype(np.int8), 300), "cannot hold 300"),
        (lambda x: kernels.clip(x[None, None, None], 0), "axes"),
        (lambda x: kernels.clip(x, 0, tile=(2,)), "each axis"),
        (lambda x: kernels.clip(x, 0, tile=(2, 0)), "tile's size"),
        (lambda x: kernels.clip(x, 0, tile=(2, 2), index=2), "from 0 to 1"),
        (lambda x: kernels.clip(x, 0, out=x.T), "out must be"),
        (lambda x: kernels.clamp(x, 0, 1, out=x, part=2, parts=2), "part must be"),
        (lambda x: kernels.clamp(x, 0, 1, parts=2), "same contiguous"),
        (lambda x: kernels.clamp(x, 0, 1, line_bytes=48), "power of two"),
        (lambda x: kernels.clamp(None, 0, 1), "real numbers"),
        (lambda x: kernels.add_constant(x, 1, "tanh"), "unknown activation"),
        (lambda x: kernels.add_constant(x, 1, "minmax", 0), "both lower and upper"),
        (lambda x: kernels.add_constant(x, 1, lower=0, upper=1), "both lower and upper"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(tinyq.Error, match=words):
        call(np.zeros((2, 3), np.float32))
