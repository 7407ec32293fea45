"""Each offer of the RISC-V back end against the reference, band by band, with misaligned accesses forbidden."""

import re
from itertools import pairwise

import numpy as np
import pytest

from tests.backends.riscv.running import run, timed
from tests.support.kernel_bench import FAMILIES, INT8, Bench, filter_node, random_wide, relu, same_axis
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.requantization import Requantization
from tinyq.ops.window import Axis, Window

pytestmark = pytest.mark.parametrize("target", ["d45", "rv32imac"])


@pytest.mark.parametrize("family", FAMILIES)
def test_random_shapes_on_random_bands(target, family):
    bench = Bench(target, np.random.default_rng(1))
    for _ in range(48):
        bench.add_any_offer(family(bench.rng))
    assert len(bench.trials) > 36
    run(bench)


def test_rows_and_pixels_beyond_the_reach_of_an_offset(target):
    bench = Bench(target, np.random.default_rng(1))
    for _ in range(10):
        bench.add_any_offer(random_wide(bench.rng))
    run(bench)


@pytest.mark.parametrize(
    ("toolchain", "flags"), [("gcc", "-O0"), ("gcc", "-Ofast -flto"), ("gcc", "-Os"), ("zig", "-O0"), ("zig", "-O3")]
)
def test_compilers_and_flags(target, toolchain, flags):
    bench = Bench(target, np.random.default_rng(2))
    for family in FAMILIES * 4:
        bench.add_any_offer(family(bench.rng))
    run(bench, toolchain, flags.split())


@pytest.mark.parametrize("channels", [63, 64, 65, 128, 520])
def test_the_largest_sums(target, channels):
    """Every product is at its extreme, with signs that differ between neighbouring pixels and channels."""
    bench = Bench(target, np.random.default_rng(3))
    signs = np.array([[(pattern >> bit) & 1 for bit in range(3)] for pattern in range(8)]).reshape(1, 24, 1, 1)
    pixels = np.where(signs, -128, 127).astype(np.int8).repeat(channels, axis=3)
    window = Window(same_axis(24), same_axis(1), channels)
    node = filter_node(bench.rng, Convolution, window, 8, 0, (None, np.zeros(8, np.int32)))
    node.inputs[1].data[0::2], node.inputs[1].data[1::2] = -128, 127
    bench.add_every_offer(node, [pixels])
    run(bench)


@pytest.mark.parametrize(("zero_point", "low"), [(-128, -128), (5, 5), (5, -128), (127, -128), (-128, -100)])
def test_both_roundings_around_every_kind_of_tie(target, zero_point, low):
    """Accumulators sweep across a tie of the second rounding, of either sign, for each shift that has a form."""
    bench = Bench(target, np.random.default_rng(4))
    window, pixels = Window(same_axis(1), same_axis(16), 4), np.zeros((1, 1, 16, 4), np.int8)
    pixels[0, 0, :, 0] = range(-8, 8)
    for shifts in (range(1, 12), range(12, 14), range(1, 22), range(22), range(-3, 23)):
        mantissas, results = (0.5, 0.7, 0.999999), (-255.5, -100.5, -0.5, 0.5, 1.5, 120.5, 254.5)
        scales = np.repeat([mantissa / 2.0**shift for shift in shifts for mantissa in mantissas], len(results))
        biases = np.round(np.resize(results, len(scales)) / scales).clip(-(2**30), 2**30).astype(np.int32)
        scaling = Requantization(scales, zero_point, low, 127, INT8), biases
        node = filter_node(bench.rng, Convolution, window, len(scales), 0, scaling)
        node.inputs[1].data[..., 0] = 1
        bench.add_every_offer(node, [pixels])
    run(bench)


def test_depthwise_taps_that_only_meet_padding(target):
    """Without them, the first window starts inside the image."""
    bench = Bench(target, np.random.default_rng(4))
    for x in (Axis(2, 1, 3, 2, 2, 1), Axis(7, 2, 3, 1, 4, 2)):
        for channels in (2, 4):
            bench.add_every_offer(filter_node(bench.rng, Depthwise, Window(same_axis(2), x, channels), channels, 3))
    run(bench)


def test_a_tall_filter_on_bands_of_one_pixel(target):
    bench = Bench(target, np.random.default_rng(4))
    for height in (8, 9, 17):
        node = filter_node(bench.rng, Convolution, Window(same_axis(5, height), same_axis(1), 9), 5, 3)
        for kernel in bench.offers(node):
            bench.add(node, kernel, [range(1), range(1, 5)])
    run(bench)


def keyword_spotting_layer(rng, family, kernel):
    window = Window(same_axis(25, kernel), same_axis(5, kernel), 64)
    scaling = relu(2.0 ** rng.uniform(-9, -7, 64)), rng.integers(-3000, 3000, 64, dtype=np.int32)
    return filter_node(rng, family, window, 64, -128, scaling)


@pytest.mark.parametrize(
    ("family", "kernel", "limits"),
    [(Convolution, 1, {"d45": 0.33, "rv32imac": 2.0}), (Depthwise, 3, {"d45": 1.05, "rv32imac": 3.6})],
)
def test_cycles_per_mac(target, family, kernel, limits):
    bench = Bench(target, np.random.default_rng(5))
    node = keyword_spotting_layer(bench.rng, family, kernel)
    bench.add_every_offer(node)
    assert min(cycles for cycles, _ in timed(bench)) <= limits[target] * node.macs


@pytest.mark.parametrize(("family", "kernel"), [(Convolution, 1), (Depthwise, 3)])
def test_no_load_is_followed_at_once_by_its_use(target, family, kernel):
    bench = Bench(target, np.random.default_rng(5))
    bench.add_every_offer(keyword_spotting_layer(bench.rng, family, kernel))
    source = bench.payload().files["entry.c"]
    lines = re.findall(r'^ +"(?:.*# )? *(.*)\\n"', source, re.MULTILINE)
    words = [re.split(r"[ ,()]+", line) for line in lines]
    loads = [(this, after) for this, after in pairwise(words) if this[0] in ("lw", "lb", "lbu") and "sp" not in this]
    assert len(loads) > 30
    assert [(this, after) for this, after in loads if this[1] in after[2:]] == []


def test_estimates_are_close_and_stacks_small(target):
    bench = Bench(target, np.random.default_rng(6))
    for family in FAMILIES * 4:
        bench.add_every_offer(family(bench.rng))
    cycles, stack_bytes = np.array(timed(bench)).T
    estimates = np.array([trial.kernel.cycles(trial.node.row_count) for trial in bench.trials])
    errors = abs(estimates - cycles) / (cycles + 500)
    assert errors.mean() < 0.1
    assert errors.max() < 0.45, bench.trials[errors.argmax()].kernel.name
    assert stack_bytes.max() <= 400
