"""Each offer of the Helium back end against the reference, band by band, on QEMU."""

from dataclasses import replace

import numpy as np
import pytest

from tests.backends import test_copies as copies
from tests.support import kernel_bench as nodes
from tests.support.kernel_bench import Bench, filter_node, pick, relu, same_axis
from tests.support.needs import need_tool
from tests.support.payloads import WARNINGS, need_toolchain
from tinyq.devices.opener import open_device
from tinyq.graph import Tensor
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.window import Window


def new_bench(seed):
    return Bench("cortex-m55", np.random.default_rng(seed))


def run(bench, toolchain="gcc", cflags=()):
    need_tool("qemu-system-arm")
    need_toolchain(bench.target, toolchain)
    assert bench.trials
    with open_device(bench.payload(), toolchain=toolchain, cflags=(*WARNINGS, *cflags)) as device:
        return [trial.run(device) for trial in bench.trials]


def random_image_depthwise(rng):
    kernel, stride = pick(rng, 2, 3, 3, 3, 4, 5, 7, 9), pick(rng, 1, 1, 2, 3)
    y, x = (
        pick(rng, *[same_axis(int(rng.integers(1, 12)), kernel, stride)] * 2, nodes.random_axis(rng, (1,)))
        for _ in "yx"
    )
    window = Window(y, x, pick(rng, 3, 8, 12, 16, 40, 130))
    return filter_node(rng, Depthwise, window, window.channels, pick(rng, -128, 127, 5))


def random_int16_filter(rng):
    """Half of them have scales that shift left."""
    node = nodes.random_int16(rng, pick(rng, nodes.random_convolution, nodes.random_pointwise, nodes.random_depthwise))
    if (rule := node.op.requantization) and rng.random() < 0.5:
        steep = replace(rule, scales=rule.scales * 2.0 ** rng.integers(0, 10, len(rule.scales)))
        return replace(node, op=replace(node.op, requantization=steep))
    return node


def random_run_time_weights(rng):
    node = pick(rng, nodes.random_convolution, nodes.random_pointwise)(rng)
    image, *others = node.inputs
    return replace(node, inputs=(image, *(Tensor(each.name, each.shape, each.dtype) for each in others)))


def random_copy(rng):
    make = pick(rng, copies.reshape, copies.strided, copies.concatenate, copies.pad, copies.take)
    return make(rng, copies.random_source(rng))


FAMILIES = {
    nodes.random_convolution: "helium",
    nodes.random_pointwise: "helium",
    nodes.random_depthwise: "helium",
    nodes.random_column: "helium",
    random_image_depthwise: "quads",
    random_int16_filter: "helium",
    random_run_time_weights: "run-time weights",
    random_copy: "helium",
    nodes.random_map: "helium",
    nodes.random_wide_pool: "helium",
    nodes.random_reduction: "helium",
}


def mixed_bench(seed, rounds):
    bench = new_bench(seed)
    for family, name in list(FAMILIES.items()) * rounds:
        bench.add_any_offer(family(bench.rng), name)
    assert len(bench.trials) > len(FAMILIES) * rounds // 2
    return bench


@pytest.mark.parametrize(("toolchain", "rounds"), [("gcc", 8), ("zig", 2)])
def test_offers_are_exact_on_any_bands(toolchain, rounds):
    run(mixed_bench(rounds, rounds), toolchain)


def test_pixels_further_apart_than_an_offset_reaches():
    bench = new_bench(0)
    for _ in range(6):
        bench.add_any_offer(nodes.random_wide(bench.rng), "helium")
    run(bench)


def test_windows_too_long_for_a_low_overhead_loop():
    bench = new_bench(1)
    for family, channels in ((Depthwise, 136), (Convolution, 42)):
        window = Window(same_axis(14, 14), same_axis(14, 14), channels)
        node = filter_node(bench.rng, family, window, channels, 7)
        bench.add(node, bench.offers(node)[0], [range(14)])
    assert bench.payload().files["entry.c"].count("subs lr, lr") >= 2
    run(bench)


def test_instructions_for_each_product():
    bench, window = new_bench(0), Window(same_axis(12, 3), same_axis(12, 3), 32)
    for family in (Convolution, Depthwise):
        node = filter_node(bench.rng, family, window, 32, -128, (relu(np.full(32, 1e-3)), np.zeros(32, np.int32)))
        bench.add(node, min(bench.offers(node), key=lambda kernel: kernel.cycles(12)), [range(12)])
    per_mac = [cost.instructions / trial.node.macs for cost, trial in zip(run(bench), bench.trials, strict=True)]
    assert per_mac[0] < 0.14
    assert per_mac[1] < 0.7
