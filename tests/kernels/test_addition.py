import numpy as np
import pytest

import tinyq
from tests.support.kernels import LEVELS, prove
from tests.support.payloads import BUILDS
from tinyq.kernels import add_fpreq, add_fpreq_bitmask, add_fpreq_mask
from tinyq.standalone.catalog import generate

NAMES = ("add_fpreq", "add_fpreq_mask", "add_fpreq_bitmask")
A, B = np.mgrid[-128:128, -128:128].astype(np.int8)
REALISTIC = (0.0447614, -17, 0.1131189, -3, 0.0532362, -128)
# Scales, and a word of the method that they get.
FIXED = [
    (REALISTIC, "linear"),
    ((0.5, 0, 0.25, -0.0, 1, 128), "linear"),
    ((0.001, 5, -0.002, 9, 0.7, -20), "linear"),
    ((0.1, 3, 0.013, 0, 0.1, -128), "tables"),
    ((0.1, 3, 0.05, -7, 0.1, 1), "float32"),
]


def plain_statement(a, b, s1, z1, s2, z2, sy, zy):
    f = np.float32
    with np.errstate(over="ignore"):
        v = (((a.astype(f) - f(z1)) * f(s1) + (b.astype(f) - f(z2)) * f(s2)) / f(sy) + f(zy)).astype(np.float64)
    t = np.sign(v) * np.floor(np.abs(v) + 0.5)
    y = np.clip(t, -128, 127)
    return y.astype(np.int8), t == y


def random_scales(seed):
    random = np.random.default_rng(seed)
    return tuple(np.ravel([random.uniform(0.005, 0.3, 3), random.integers(-128, 128, 3)], order="F").tolist())


@pytest.mark.parametrize(
    "scales",
    [
        *(scales for scales, _ in FIXED),
        *map(random_scales, range(10)),
        (1 / 255, -128, 1 / 255, -128, 2 / 255, -128),
        (1e20, 0.5, 1, 0, 1e-30, 0),
    ],
)
def test_the_reference_is_the_formula(scales):
    y, kept = plain_statement(A, B, *scales)
    arguments = (A, *scales[:2], B, *scales[2:])
    found = [add_fpreq(*arguments), *add_fpreq_mask(*arguments), *add_fpreq_bitmask(*arguments)]
    expected = [y, y, kept.astype(np.int8), y, np.packbits(kept, bitorder="little")]
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_a_result_at_the_bound_is_kept_and_spare_bits_are_zero():
    y, mask = add_fpreq_bitmask([127, 127, -128, -128, 0], 1, 0, [0, 1, 0, -1, 0], 1, 0, 1, 0)
    assert (y.tolist(), mask.tolist()) == ([127, 127, -128, -128, 0], [0b10101])


@pytest.mark.parametrize("build", range(len(BUILDS)), ids=map("-".join, BUILDS))
@pytest.mark.parametrize("level", range(len(LEVELS)), ids=LEVELS)
def test_all_pairs_on_every_build(build, level):
    """The variants take turns, and each build has fixed scales at one of the levels below -Ofast."""
    fixed = {"scales": FIXED[build % 4][0]} if level == build // 2 % 3 else {}
    prove(NAMES[(build + level) % 3], *BUILDS[build], [LEVELS[level]], **fixed)


@pytest.mark.parametrize(("scales", "method"), FIXED)
def test_fixed_scales_get_the_cheapest_exact_form(scales, method):
    assert method in generate("add_fpreq_mask", "cortex-m4", scales=scales).method
    prove("add_fpreq_mask", scales=scales)


@pytest.mark.parametrize("toolchain", ["gcc", "zig"])
@pytest.mark.parametrize(("name", "most", "most_if_fixed"), list(zip(NAMES, (30, 38, 38), (10, 16, 16), strict=True)))
def test_instructions_on_a_cortex_m4f(toolchain, name, most, most_if_fixed):
    assert prove(name, toolchain=toolchain).instructions_per_element <= most
    assert prove(name, toolchain=toolchain, scales=REALISTIC).instructions_per_element <= most_if_fixed


@pytest.mark.parametrize("scales", [FIXED[3][0], *map(random_scales, range(6))])
def test_the_count_does_not_depend_on_the_fixed_scales(scales):
    assert prove("add_fpreq", toolchain="gcc", scales=scales).instructions_per_element <= 10


def test_the_c_arguments_are_tinyengines():
    header = " ".join(generate("add_fpreq_mask", "d45").files("d45")["add_fpreq_mask.h"].split())
    assert (
        "int add_fpreq_mask(int size, const int8_t *input1, float scale1, float zero1, const int8_t *input2, "
        "float scale2, float zero2, float output_scale, float output_zero, int8_t *output, int8_t *mask);"
    ) in header


@pytest.mark.parametrize("position", [0, 2, 4])
@pytest.mark.parametrize("scale", [0, 1e-60, 1e60, np.inf, np.nan])
def test_a_scale_must_be_finite_and_not_zero(position, scale):
    scales = [*REALISTIC[:position], scale, *REALISTIC[position + 1 :]]
    with pytest.raises(tinyq.Error, match="must be finite and not zero"):
        add_fpreq(A, *scales[:2], B, *scales[2:])
    with pytest.raises(tinyq.Error, match="must be finite and not zero"):
        generate("add_fpreq", "cortex-m4", scales=scales)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([1, 2], 1, 0, [1, 2, 3], 1, 0), r"a \(2,\) and b \(3,\) do not broadcast"),
        (([200], 1, 0, [1], 1, 0), "cannot hold 200"),
        (([1], 1, 0, [0.5], 1, 0), "cannot hold 0.5"),
        (([1], 1, np.nan, [1], 1, 0), "zero point must be finite"),
        (([1], [1, 2], 0, [1], 1, 0), "one number"),
        (([1], 1e38, 0, [1], 1, 0), "overflows"),
        (("text", 1, 0, [1], 1, 0), "real numbers"),
        (([[1], [1, 2]], 1, 0, [1], 1, 0), "not an array"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(tinyq.Error, match=words):
        add_fpreq(*arguments, 1, 0)
