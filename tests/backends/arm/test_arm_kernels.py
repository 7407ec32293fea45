"""Each offer of the ARMv7E-M back end against the reference, band by band."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from tests.support import kernel_bench as nodes
from tests.support.elementwise_cases import two_inputs
from tests.support.kernel_bench import INT8, INT16, Bench, filter_node, pick, random_axis, relu, same_axis
from tests.support.layers import case
from tests.support.needs import need_tool
from tests.support.payloads import WARNINGS, need_toolchain
from tinyq.backends.arm.dsp.elementwise import _as_gate
from tinyq.backends.waits import pricing_chip
from tinyq.devices.opener import open_device
from tinyq.formula.expression import Formula, literal
from tinyq.frontends.tflite.lower import import_model
from tinyq.graph import Tensor
from tinyq.ops.convolution import Convolution, Depthwise, FilterAndLookup
from tinyq.ops.elementwise import Map, ScaledProduct
from tinyq.ops.pooling import AveragePool
from tinyq.ops.reduction import Sum
from tinyq.ops.requantization import Requantization, Rule
from tinyq.ops.window import Axis, Window
from tinyq.passes.pipeline import optimize_graph


def new_bench(seed, target="cortex-m4"):
    return Bench(target, np.random.default_rng(seed))


def run(bench, toolchain="gcc", cflags=(), **options):
    need_toolchain(bench.target, toolchain)
    assert bench.trials
    if "board" in options:  # its link is slow, so one offer of each kind must do
        bench.trials = list({(t.node, t.kernel.name.split()[0]): t for t in bench.trials}.values())
    with open_device(bench.payload(), toolchain=toolchain, cflags=(*WARNINGS, *cflags), **options) as device:
        return [trial.run(device, with_scratch="board" not in options) for trial in bench.trials]


@pytest.fixture(params=[("cortex-m4", None), ("cortex-m7", "mps2-an500")], ids=str)
def core(request):
    """A target, and the options that run it on the built-in emulator or on QEMU."""
    target, board = request.param
    if board:
        need_tool("qemu-system-arm")
    return target, {"board": board, "emulate": True} if board else {}


def three_wide(rng, size, stride=1):
    return pick(
        rng,
        same_axis(size, 3, stride),
        Axis(size * stride + 2, size, 3, stride),
        Axis(size, (size + 1) // stride + 1, 3, stride, pad=2),
    )


def random_winograd(rng):
    y, x = three_wide(rng, pick(rng, 1, 2, 3, 6)), three_wide(rng, pick(rng, 8, 9, 10, 11, 23))
    window = Window(y, x, pick(rng, 8, 9, 14, 16, 34, 40, 70))
    return filter_node(rng, Convolution, window, pick(rng, 4, 6, 8), pick(rng, -128, 127, 5))


def random_long(rng):
    """Deep enough to need chunks, or wide enough to need several strips."""
    y, x, depth = pick(
        rng,
        (random_axis(rng), random_axis(rng, (1,)), pick(rng, 3, 8, 13)),
        (same_axis(pick(rng, 2, 7, 31)), same_axis(pick(rng, 3, 4, 10)), pick(rng, 8, 17, 40, 130, 333)),
    )
    return filter_node(rng, Convolution, Window(y, x, depth), pick(rng, 4, 7, 8, 22), pick(rng, -128, 127, 5))


def random_3x3(rng):
    y, x = (three_wide(rng, pick(rng, *sizes), pick(rng, 1, 1, 2, 3)) for sizes in ((1, 2, 5), (1, 2, 3, 7, 18, 33)))
    channels = pick(rng, 1, 3, 8, 50)
    family, inputs = pick(rng, (Depthwise, channels), (Depthwise, channels), (Convolution, 1))
    return filter_node(rng, family, Window(y, x, inputs), channels, pick(rng, -128, 127, 0, 37))


def random_line(rng):
    axes = [same_axis(1), same_axis(pick(rng, 1, 4, 9, 40, 63), pick(rng, 2, 3, 4, 5), pick(rng, 1, 1, 2))]
    window = Window(*axes[:: pick(rng, 1, -1)], pick(rng, 1, 3, 8, 300))
    return filter_node(rng, Depthwise, window, window.channels, pick(rng, -128, 127, 0))


def random_pixel(rng):
    y, x = (Axis(size, 1, size) for size in (pick(rng, 1, 3, 7, 23), pick(rng, 1, 1, 2)))
    window = Window(y, x, pick(rng, 4, 12, 900))
    return filter_node(rng, Depthwise, window, window.channels, pick(rng, -128, 127, 0))


def random_dense(rng):
    window = Window(same_axis(1), same_axis(1), pick(rng, 3, 8, 32, 64, 96, 100, 640))
    return filter_node(rng, Convolution, window, pick(rng, 1, 2, 8, 12, 21), pick(rng, -128, 5))


def random_shallow(rng):
    y, x, depth = pick(
        rng,
        (same_axis(pick(rng, 1, 5, 9)), same_axis(pick(rng, 8, 11, 24, 48)), pick(rng, 1, 3, 4, 8, 11, 12)),
        (same_axis(5, 3, pick(rng, 1, 2)), same_axis(pick(rng, 20, 33), 3, pick(rng, 1, 2, 3)), 1),
        (same_axis(pick(rng, 20, 300), pick(rng, 2, 5), pick(rng, 1, 2), pick(rng, 1, 2)), same_axis(1), 2),
    )
    return filter_node(rng, Convolution, Window(y, x, depth), pick(rng, 1, 5, 24, 600 // x.size), pick(rng, -128, 5))


def random_dot(rng):
    whole = Window(Axis(3, 1, 3), Axis(2, 1, 2), 5)
    window = pick(rng, whole, *(Window(same_axis(3), same_axis(n), pick(rng, 1, 6, 7, 64, 333)) for n in (1, 1, 4)))
    return filter_node(rng, Convolution, window, 1, pick(rng, -128, 5))


def scaled_product(meaning):
    def formula(a, b):
        first, second = (x.cast(np.int32) - zero for x, zero in zip((a, b), meaning.zero_points, strict=True))
        scaling = meaning.requantization
        return scaling.requantized(
            first * second, *(literal(each[0], each.dtype) for each in scaling.operands.values())
        )

    return Map(Formula.of(formula, a=INT8, b=INT8), meaning=meaning)


def random_channel_map(rng):
    """A MUL or an ADD, of equal shapes or with one value for each channel."""
    shape = (1, pick(rng, 8, 9), 11, pick(rng, 3, 16, 17, 40))
    shapes = pick(rng, (shape, shape), (shape, shape[-1:]), ((1, 1, 1, shape[-1]), shape))
    kind, activation = pick(rng, "MUL", "MUL", "ADD"), pick(rng, "NONE", "NONE", "RELU6")
    made = case(f"map {rng.integers(10**6)}", two_inputs, shapes[0], kind, shapes[1], activation=activation)
    return optimize_graph(import_model(made.model()).graph).nodes[0]


# With part of the name of the kernel that each is meant for.
FAMILIES = {
    **dict.fromkeys(nodes.FAMILIES, ""),
    random_winograd: "winograd",
    random_long: "smlal",
    random_3x3: "3x3",
    random_line: "line",
    random_pixel: "pixel",
    random_dense: "",
    random_shallow: "by channel",
    random_dot: "dot",
    nodes.random_wide_pool: "",
    nodes.random_reduction: "",
    random_channel_map: "",
}


def mixed_bench(seed, target="cortex-m4", rounds=1):
    bench = new_bench(seed, target)
    for family in [*FAMILIES] * rounds:
        bench.add_any_offer(family(bench.rng), FAMILIES[family])
    return bench


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("target", "seed", "rounds"), [("cortex-m4", 1, 22), ("cortex-m7", 2, 8)])
def test_random_shapes_on_random_bands(family, target, seed, rounds):
    bench = new_bench(seed, target)
    for _ in range(rounds):
        bench.add_any_offer(family(bench.rng), FAMILIES[family])
    assert len(bench.trials) >= rounds // 5
    run(bench)


@pytest.mark.parametrize(("target", "seed", "rounds"), [("cortex-m4", 1, 6), ("cortex-m7", 2, 2)])
def test_int16_filters(target, seed, rounds):
    bench = new_bench(seed, target)
    plain = nodes.random_convolution, nodes.random_pointwise, nodes.random_depthwise, nodes.random_column, random_dense
    for family in (*plain, random_3x3, random_line, random_shallow, random_dot) * rounds:
        bench.add_any_offer(nodes.random_int16(bench.rng, family), FAMILIES[family])
    assert len(bench.trials) > 4 * rounds
    run(bench)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7"])
def test_int16_sums_at_and_beyond_32_bits(target):
    """511 weights of -128 just fit."""
    bench, levels = new_bench(14, target), np.array([-32768, -4200, -1, 255, 32767], np.int16)
    for kernel, depth, channels, bias, bounds in [
        (1, 511, 4, 0, (-32768, 32767)),
        (1, 512, 4, 0, (-32768, 32767)),
        (1, 2001, 9, 2**24, (0, 32767)),
        (3, 70, 3, 0, (-900, 7000)),
        (2, 5, 6, 2**33, (-32768, 32767)),
    ]:
        window = Window(same_axis(5, kernel), same_axis(2, kernel), depth)
        node = filter_node(bench.rng, Convolution, window, channels, 0)
        node.inputs[1].data[0], node.inputs[1].data[1] = -128, 127
        scales = np.resize([2.0**-17.1, 2.0**-16.3, 2.0**-9.5, 2.0**-19.2], channels)
        scaling = Requantization(scales, 0, *bounds, INT16, Rule.FIXED_WIDE)
        node = nodes.with_int16_input(node, scaling, bench.rng.integers(-bias, bias + 1, channels))
        assert {"smlald" in offer.name for offer in bench.offers(node)} == {depth != 511}
        bench.add_every_offer(node, [np.broadcast_to(levels[:, None, None], node.inputs[0].shape).copy()])
        bench.add_any_offer(node)
    run(bench)


@pytest.mark.parametrize("bounds", [(-32768, 32767), (0, 32767), (-900, 7000)])
def test_the_one_rounding_of_int16_around_its_ties(bounds):
    """For scales that need a shift to the left, none, and one to the right."""
    bench, window = new_bench(13), Window(same_axis(1), same_axis(16), 2)
    pixels, results = np.zeros((1, 1, 16, 2), np.int16), (-950.5, -1.5, -0.5, 0.5, 1.5, 120.5, 950.5)
    pixels[0, 0, :, 0] = range(-8, 8)
    for shifts in ((-2, 0, 9), (1, 16), (8, 19)):
        scales = np.repeat([mantissa / 2.0**shift for shift in shifts for mantissa in (0.5, 0.7)], len(results))
        node = filter_node(bench.rng, Convolution, window, len(scales), 0)
        node.inputs[1].data[..., 0] = 1
        scaling = Requantization(scales, 0, *bounds, INT16, Rule.FIXED_WIDE)
        node = nodes.with_int16_input(
            node, scaling, np.round(np.resize(results, len(scales)) / scales).astype(np.int64)
        )
        assert bench.offers(node)
        bench.add_every_offer(node, [pixels])
    run(bench)


def test_rows_and_pixels_beyond_the_reach_of_an_offset():
    bench = new_bench(3)
    for _ in range(12):
        bench.add_any_offer(nodes.random_wide(bench.rng))
    run(bench)


@pytest.mark.parametrize(
    ("toolchain", "flags"),
    [
        ("gcc", "-O0"),
        ("gcc", "-Os -mfloat-abi=soft"),
        ("gcc", "-Ofast -flto -ffunction-sections"),
        ("gcc", "-O2 -fno-omit-frame-pointer -mfpu=fpv4-sp-d16 -mfloat-abi=softfp"),
        ("zig", "-O0"),
        ("zig", "-O3 -flto"),
    ],
)
def test_compilers_and_flags(toolchain, flags):
    run(mixed_bench(4), toolchain, flags.split())


@pytest.mark.parametrize(("board", "target"), [("mps2-an386", "cortex-m4"), ("mps2-an500", "cortex-m7")])
def test_on_qemu_which_faults_on_misaligned_double_words(board, target):
    need_tool("qemu-system-arm")
    bench = mixed_bench(5, target, rounds=2)
    bench.trials = [trial for trial in bench.trials if trial.scratch.start < 8000]  # the serial link is slow
    run(bench, board=board, emulate=True)


def extremes(window):
    """Whole pixels at one end of the range or the other, in changing patterns."""
    signs = np.random.default_rng(0).random((1, window.y.size, window.x.size, 1)) < 0.5
    signs[0, 0, :4], signs[0, -1, -4:] = True, False
    return np.where(signs, -128, 127).astype(np.int8).repeat(window.channels, axis=3)


@pytest.mark.parametrize("weights", [(-128, 127), (127, -128), (-128, -128), (-1, -128), (127, 127)])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_the_largest_sums_and_weights_that_cannot_share_a_halfword(core, weights, is_scaled):
    """A paired channel's sum has 24 bits, which 512 such weights fill."""
    target, options = core
    bench = new_bench(6, target)
    for depth in (508, 512, 520):
        window = Window(same_axis(1), same_axis(9), depth)
        scaling = Requantization(np.full(4, 2.0**-16.1), 0, -128, 127, INT8) if is_scaled else None
        node = filter_node(bench.rng, Convolution, window, 4, 0, (scaling, np.zeros(4, np.int32)))
        node.inputs[1].data[0::2], node.inputs[1].data[1::2] = weights
        bench.add_every_offer(node, [extremes(window)])
    run(bench, **options)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7"])
@pytest.mark.parametrize("zero_point", [-128, 3], ids=["rectified", "signed"])
def test_sums_that_fill_their_fields_of_a_long_product(target, zero_point):
    """64 weights of 127 just fit 21 bits, with 65 they take two chunks, and -128 is one too many at 64.
    A bias of 8191 just fits beside them. At 32, two sums just fit one field together, with a bias below 4096."""
    bench = new_bench(12, target)
    sizes = (63, 2**19), (64, 2**19), (65, 2**19), (129, 2**19), (64, 8191), (64, -8191), (64, -8193)
    sizes += (32, 4095), (32, -4095), (32, -4097), (32, 8200)
    for (depth, bias), weights in product(sizes, ((127, 127), (-128, -128), (127, -128), (-127, 127))):
        window = Window(same_axis(1), same_axis(23), depth)
        scaling = Requantization(np.full(4, 2.0**-13.1), zero_point, -128, 127, INT8), np.full(4, bias, np.int32)
        node = filter_node(bench.rng, Convolution, window, 4, 0, scaling)
        node.inputs[1].data[0::2], node.inputs[1].data[1::2] = weights
        kernel = next(offer for offer in bench.offers(node) if "smlal" in offer.name)
        bench.add(node, kernel, [range(1)], [extremes(window)])
    run(bench)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7"])
def test_lines_taken_two_outputs_at_a_time(target):
    """Of odd and even lengths, with and without a loop, and with no padding, the usual, and all of it in front."""
    bench = new_bench(15, target)
    for taps, size in product((3, 5), (5, 6, 41, 58)):
        for x in (same_axis(size, taps), Axis(size, size - taps + 1, taps), Axis(size, size, taps, pad=taps - 1)):
            scales = Requantization(2.0 ** bench.rng.uniform(-9, -7, 3), pick(bench.rng, -128, 9), -128, 127, INT8)
            node = filter_node(bench.rng, Depthwise, Window(same_axis(1), x, 3), 3, -37, (scales, np.int32([5, 0, -9])))
            bench.add(node, [offer for offer in bench.offers(node) if "line" in offer.name][-1], [range(1)])
    run(bench)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7"])
def test_a_gate_on_every_pair_of_bytes(target):
    bench, every, forms = new_bench(16, target), np.arange(-128, 128, dtype=np.int8), set()
    inputs = Tensor("x", (256, 256), INT8), Tensor("gate", (256,), INT8)
    for zero_points, scale, bounds in [
        ((-128, -128), 0.0061234, (-128, -128, 127)),
        ((-128, -128), 0.0193577, (-128, -128, 127)),
        ((11, -128), 0.0047911, (-3, -3, 90)),
        ((11, -128), 0.0047911, (-3, -128, 127)),
    ]:
        meaning = ScaledProduct(zero_points, Requantization(np.array([scale]), *bounds, INT8))
        node = nodes.make_node(scaled_product(meaning), inputs, (256, 256))
        forms.add(_as_gate(node.op, 1) is not None)
        kernel = [offer for offer in bench.offers(node) if "by channel" in offer.name][-1]
        bench.add(node, kernel, [range(node.row_count)], [every[:, None].repeat(256, axis=1), every])
    assert forms == {True, False}
    run(bench)


def with_lookup(rng, node):
    return replace(node, op=FilterAndLookup(node.op, rng.permutation(256).astype(np.int8)))


@pytest.mark.parametrize(("target", "seed", "rounds"), [("cortex-m4", 17, 8), ("cortex-m7", 18, 3)])
def test_filters_that_look_their_outputs_up(target, seed, rounds):
    bench = new_bench(seed, target)
    plain = nodes.random_convolution, nodes.random_pointwise, nodes.random_depthwise, random_dense
    for family in (*plain, random_3x3, random_shallow, random_long) * rounds:
        if (node := family(bench.rng)).output.dtype == INT8:
            bench.add_any_offer(with_lookup(bench.rng, node), FAMILIES[family] or pick(bench.rng, "", "with lookup"))
    assert {"with lookup" in trial.kernel.name for trial in bench.trials} == {True, False}
    run(bench)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7"])
@pytest.mark.parametrize("mantissa", [0.7123, 0.5], ids=["no ties", "ties"])
def test_a_depthwise_look_up_with_ninth_weights_of_either_sign(target, mantissa):
    bench = new_bench(19, target)
    for height, stride, bounds in [(4, 1, (9, -128, 127)), (6, 2, (-30, -100, 90)), (1, 1, (127, -128, 127))]:
        window = Window(same_axis(height, 3, stride), same_axis(40, 3, stride), 6)
        scaling = Requantization(mantissa / 2.0 ** np.array([2, 3, 6, 8, 7, 9]), *bounds, INT8)
        node = filter_node(bench.rng, Depthwise, window, 6, 21, (scaling, np.int32([0, 7, -900, 4000, 1, 0])))
        weights = node.inputs[1].data
        weights[:] = weights.clip(min=-127) // np.int8([32, 16, 2, 1, 1, 1])
        weights[0, 2, 2] = 1, -2, 0, 127, -128, 5
        node, pixels = with_lookup(bench.rng, node), bench.rng.integers(-128, 128, node.inputs[0].shape, np.int8)
        kernel = [offer for offer in bench.offers(node) if "3x3 with lookup" in offer.name][-3]
        bench.add(node, kernel, [range(node.row_count)], [pixels])
    assert ("usat16" in bench.payload().files["entry.c"]) == (mantissa != 0.5)
    run(bench)


def test_winograd_with_transforms_at_their_largest(core):
    target, options = core
    bench = new_bench(7, target)
    window = Window(same_axis(6, 3), same_axis(12, 3), 128)
    node = filter_node(bench.rng, Convolution, window, 4, 127, (None, np.array([0, 2**28, -(2**28), 5], np.int32)))
    checkered = np.where(np.arange(9) % 2, 127, -128).reshape(3, 3, 1)
    node.inputs[1].data[:] = [np.full_like(checkered, -128), np.full_like(checkered, 127), checkered, ~checkered]
    for image in (extremes(window), np.full_like(extremes(window), -128)):
        bench.add_every_offer(node, [image])
    assert any("winograd" in trial.kernel.name for trial in bench.trials)
    run(bench, **options)


@pytest.mark.parametrize(
    ("zero_point", "low", "high"), [(-128, -128, 127), (5, 5, 90), (5, -128, 127), (127, -128, 127)]
)
@pytest.mark.parametrize("shifts", [range(2, 13), range(2, 14), range(1, 17), range(-3, 17)])
def test_both_roundings_around_every_kind_of_tie(core, zero_point, low, high, shifts):
    """Accumulators sweep across a tie of the second rounding, of either sign."""
    target, options = core
    bench = new_bench(8, target)
    window, pixels = Window(same_axis(1), same_axis(16), 4), np.zeros((1, 1, 16, 4), np.int8)
    pixels[0, 0, :, 0] = range(-8, 8)
    results = (-200.5, -100.5, -0.5, 0.5, 1.5, 120.5, 254.5)
    scales = np.repeat([mantissa / 2.0**shift for shift in shifts for mantissa in (0.5, 0.7, 0.999999)], len(results))
    biases = np.round(np.resize(results, len(scales)) / scales).astype(np.int32)
    scaling = Requantization(scales, zero_point, low, high, INT8), biases
    node = filter_node(bench.rng, Convolution, window, len(scales), 0, scaling)
    node.inputs[1].data[..., 0] = 1
    bench.add_every_offer(node, [pixels])
    run(bench, **options)


@pytest.mark.parametrize(
    ("dtype", "kernel"),
    [
        *product([INT8], [(1, 1), (1, 2), (2, 3), (7, 7), (6, 10), (8, 8), (16, 16), (6, 43)]),
        (INT16, (6, 10)),
        (INT16, (2, 33)),
    ],
)
def test_an_average_rounds_as_the_reference_does(dtype, kernel):
    """For every total of a small window of bytes, and otherwise for those near zero and near each end."""
    bench, count, limits = new_bench(9), kernel[0] * kernel[1], np.iinfo(dtype)
    means = np.arange(-128, 127) if dtype == INT8 and count <= 64 else np.array([limits.min, -1, 0, limits.max - 1])
    totals = np.resize(means[:, None] * count + np.arange(count + 1), (1, len(means) * (count + 1) // 4 + 1, 1, 4))
    pixels = ((totals + np.arange(count)[:, None]) // count).astype(dtype)
    rows = pixels.shape[1]
    window = Window(Axis(rows * kernel[0], rows, kernel[0], kernel[0]), Axis(kernel[1], 1, kernel[1]), 4)
    node = nodes.make_node(
        AveragePool(window, limits.min, limits.max), [Tensor("x", pixels.shape, dtype)], (1, rows, 1, 4), dtype
    )
    bench.add_every_offer(node, [pixels])
    run(bench)


@pytest.mark.parametrize("value", [-128, 127])
def test_sums_too_long_for_a_halfword(core, value):
    target, options = core
    bench = new_bench(10, target)
    node = nodes.make_node(Sum(1, 600, 8), [Tensor("x", (1, 600, 8), INT8)], (1, 8), np.dtype(np.int32))
    bench.add_every_offer(node, [np.full((1, 600, 8), value, np.int8)])
    run(bench, **options)


@pytest.mark.parametrize(("target", "tolerance"), [("cortex-m4", 0.2), ("cortex-m7", 0.3)])
def test_prices_are_close_to_the_chips_cycles_and_stacks_small(target, tolerance):
    bench = new_bench(11, target)
    for family, kernel, stride, inputs in [
        (Convolution, 1, 1, 32),
        (Convolution, 3, 1, 32),
        (Convolution, 3, 2, 3),
        (Depthwise, 3, 2, 32),
        (Depthwise, 5, 1, 32),
    ]:
        window = Window(same_axis(6, kernel, stride), same_axis(17, kernel, stride), inputs)
        scaling = relu(2.0 ** bench.rng.uniform(-9, -7, 32)), bench.rng.integers(-3000, 3000, 32, dtype=np.int32)
        bench.add_every_offer(filter_node(bench.rng, family, window, 32, -128, scaling))
    for trial, cost in zip(bench.trials, run(bench, chip=pricing_chip(bench.target)), strict=True):
        assert trial.kernel.cycles(trial.node.row_count) == pytest.approx(cost.cycles, rel=tolerance), trial.kernel.name
        assert cost.stack_bytes <= 200
