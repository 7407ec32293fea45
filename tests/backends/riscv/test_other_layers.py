"""Filters, pools and reductions of int16, and the other layers that are not int8 filters, on random bands."""

from dataclasses import replace

import numpy as np
import pytest

from tests.backends.riscv.running import run
from tests.support import kernel_bench
from tests.support.kernel_bench import (
    INT8,
    INT16,
    Bench,
    filter_node,
    make_node,
    pick,
    random_int16,
    random_reduction,
    random_wide_pool,
    same_axis,
    with_int16_input,
)
from tinyq.graph import Tensor
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.pooling import AveragePool, MaxPool
from tinyq.ops.requantization import Requantization, Rule
from tinyq.ops.window import Axis, Window


@pytest.mark.parametrize("family", ["convolution", "pointwise", "depthwise", "column"])
def test_filters(family):
    bench = Bench("d45", np.random.default_rng(1))
    for _ in range(30):
        bench.add_any_offer(random_int16(bench.rng, getattr(kernel_bench, f"random_{family}")))
    assert len(bench.trials) > 22
    run(bench)


@pytest.mark.parametrize(
    ("depth", "scale", "bias", "is_tuned"),
    [
        (511, 2.0**-17, 0, True),
        (512, 2.0**-17, 0, False),
        (2000, 2.0**-14, 2**24, True),
        (2000, 2.0**-16, 0, False),
        (4, 2.0**-17, 2**31, False),
        (4, 0.25, 0, True),
        (4, 10.0, 0, True),
        (4, 20.0, 0, False),
        (4, 2.0**-30, 2**40, True),
        (4, 2.0**-30, -(2**46), True),
    ],
)
def test_sums_beyond_an_int32_are_tuned_only_where_they_saturate(depth, scale, bias, is_tuned):
    bench = Bench("d45", np.random.default_rng(2))
    node = filter_node(bench.rng, Convolution, Window(same_axis(9), same_axis(1), depth), 4, 0)
    node.inputs[1].data[0], node.inputs[1].data[1] = -128, 127
    rule = Requantization(np.full(4, scale), 0, -32768, 32767, INT16, Rule.FIXED_WIDE)
    node = with_int16_input(node, rule, np.full(4, bias, np.int64))
    assert bool(bench.offers(node)) == is_tuned
    if is_tuned:
        levels = np.array([-32768, -16385, -4200, -1, 255, 1000, 4200, 8192, 32767], np.int16)
        bench.add_every_offer(node, [levels.reshape(1, 9, 1, 1).repeat(depth, axis=3)])
        run(bench)


@pytest.mark.parametrize("family", [Convolution, Depthwise])
def test_int16_layers_with_dead_channels_and_large_scales(family):
    bench = Bench("d45", np.random.default_rng(2))
    node = filter_node(bench.rng, family, Window(same_axis(4, 3), same_axis(4, 3), 4), 4, 0)
    node.inputs[1].data[...] //= 64
    rule = Requantization(np.array([0.3, 1.7, 2.0**-30, 0.01]), 0, -32768, 32767, INT16, Rule.FIXED_WIDE)
    bench.add_every_offer(with_int16_input(node, rule, np.array([5, -9, -(2**40), 300])))
    run(bench)


def test_int16_rows_of_every_length_are_split_where_they_lie():
    bench = Bench("d45", np.random.default_rng(2))
    rule = Requantization(np.full(9, 2.0**-9), 0, -32768, 32767, INT16, Rule.FIXED_WIDE)
    for depth in range(1, 9):
        node = filter_node(bench.rng, Convolution, Window(same_axis(1), same_axis(1), depth), 9, 0)
        bench.add_every_offer(with_int16_input(node, rule, np.arange(9)))
    run(bench)


def test_a_depthwise_sum_that_would_wrap_stays_portable():
    bench = Bench("d45", np.random.default_rng(2))
    node = filter_node(bench.rng, Depthwise, Window(same_axis(3, 3), same_axis(3, 3), 2), 2, 0)
    assert bench.offers(with_int16_input(node, None, np.zeros(2, np.int32)))
    assert not bench.offers(with_int16_input(node, None, np.full(2, 2**31 - 9, np.int32)))


def test_depthwise_windows_that_cover_their_image():
    bench = Bench("d45", rng := np.random.default_rng(2))
    for _ in range(30):
        y, x = (Axis(size, 1, size) for size in (pick(rng, 1, 2, 5, 8, 23, 40), pick(rng, 1, 1, 3)))
        channels = pick(rng, 4, 8, 64, 300)
        bench.add_any_offer(filter_node(rng, Depthwise, Window(y, x, channels), channels, pick(rng, -128, 9)), "pixel")
    assert len(bench.trials) == 30
    run(bench)


@pytest.mark.parametrize("family", [random_wide_pool, random_reduction])
@pytest.mark.parametrize("target", ["d45", "rv32imac"])
def test_other_layers(target, family):
    bench = Bench(target, np.random.default_rng(3))
    for _ in range(40):
        bench.add_any_offer(family(bench.rng))
    assert len(bench.trials) == 40
    run(bench)


@pytest.mark.parametrize(("dtype", "counts"), [(INT8, (1, 2, 7, 10, 2896, 2898)), (INT16, (2, 6, 180, 181, 182, 400))])
def test_averages_round_ties_away_from_zero(dtype, counts):
    """Totals are a tie and its neighbours, near zero and near each end, on both sides of the multiplication's limit."""
    bench, limits = Bench("d45", np.random.default_rng(4)), np.iinfo(dtype)
    for count in counts:
        ties = np.array([limits.min, -3, -1, 0, limits.max - 1]) * count + count // 2
        totals = (ties[:, None] + [-1, 0, 1]).ravel().clip(limits.min * count, limits.max * count)
        pixels = ((totals + np.arange(count)[:, None]) // count).astype(dtype).reshape(1, count, 1, -1)
        window = Window(replace(same_axis(count, count, count), pad=0), same_axis(1), len(totals))
        for kind in (AveragePool, MaxPool):
            op = kind(window, limits.min, limits.max)
            node = make_node(op, [Tensor("x", pixels.shape, dtype)], (1, 1, 1, len(totals)), dtype)
            bench.add_every_offer(node, [pixels])
    run(bench)
