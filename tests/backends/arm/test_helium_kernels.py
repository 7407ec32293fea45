"""Each offer of the Helium back end against the reference, band by band, on QEMU."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import kernel_bench as nodes
from tests.support.kernel_bench import INT8, INT16, INT32, Bench, filter_node, make_node, pick, relu, same_axis
from tests.support.needs import need_tool
from tests.support.payloads import WARNINGS, need_toolchain
from tinyq.devices.opener import open_device
from tinyq.graph import Tensor, constant
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.reduction import Maximum, Sum
from tinyq.ops.requantization import Requantization, Rule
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
    node = pick(rng, nodes.random_convolution, nodes.random_pointwise, nodes.random_depthwise)(rng)
    image, weights, bias = node.inputs
    scales = 2.0 ** rng.uniform(-1, 1, bias.size) / (100 * (weights.size / bias.size) ** 0.5)
    scales = pick(rng, scales, scales, 2.0 ** np.round(np.log2(scales)), scales * 2.0 ** rng.integers(0, 9, bias.size))
    limits = pick(rng, (-32768, 32767), (0, 32767), (-9000, 12000))
    op = replace(node.op, input_zero_point=0, requantization=Requantization(scales, 0, *limits, INT16, Rule.FIXED_WIDE))
    inputs = replace(image, dtype=INT16), weights, constant("b", rng.integers(-(2**20), 2**20, bias.size))
    return make_node(op, inputs, node.output.shape, INT16)


def random_int16_pool(rng):
    node = nodes.random_pool(rng)
    op = replace(node.op, low=256 * node.op.low, high=256 * node.op.high + 255)
    return make_node(op, [replace(node.inputs[0], dtype=INT16)], node.output.shape, INT16)


def random_reduction(rng):
    sizes = pick(rng, 1, 1, 4), pick(rng, 1, 3, 16, 50), pick(rng, 1, 1, 3, 4, 10, 16, 300)
    family, dtype = pick(rng, Sum, Maximum), pick(rng, INT8, INT16, INT32)
    return make_node(family(*sizes), [Tensor("x", sizes, dtype)], sizes[::2], INT32 if family is Sum else dtype)


FAMILIES = {
    nodes.random_convolution: "helium",
    nodes.random_pointwise: "helium",
    nodes.random_depthwise: "helium",
    nodes.random_column: "helium",
    random_image_depthwise: "quads",
    random_int16_filter: "helium",
    nodes.random_pool: "helium",
    random_int16_pool: "helium",
    random_reduction: "helium",
}


def mixed_bench(seed, rounds):
    bench = new_bench(seed)
    for family, name in list(FAMILIES.items()) * rounds:
        bench.add_any_offer(family(bench.rng), name)
    assert len(bench.trials) > len(FAMILIES) * rounds // 2
    return bench


@pytest.mark.parametrize(("toolchain", "rounds"), [("gcc", 12), ("zig", 3)])
def test_offers_are_exact_on_any_bands(toolchain, rounds):
    run(mixed_bench(rounds, rounds), toolchain)


def test_pixels_further_apart_than_an_offset_reaches():
    bench = new_bench(0)
    for _ in range(6):
        bench.add_any_offer(nodes.random_wide(bench.rng), "helium")
    run(bench)


def test_multiplies_make_up_much_of_the_work():
    bench, window = new_bench(0), Window(same_axis(12, 3), same_axis(12, 3), 32)
    for family in (Convolution, Depthwise):
        node = filter_node(bench.rng, family, window, 32, -128, (relu(np.full(32, 1e-3)), np.zeros(32, np.int32)))
        bench.add(node, min(bench.offers(node), key=lambda kernel: kernel.cycles(12)), [range(12)])
    per_mac = [cost.instructions / trial.node.macs for cost, trial in zip(run(bench), bench.trials, strict=True)]
    assert per_mac[0] < 0.14
    assert per_mac[1] < 0.7
