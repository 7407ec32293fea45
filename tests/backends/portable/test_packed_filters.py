"""The filters for the Cortex-M0+ against the reference, band by band."""

import numpy as np
import pytest

import tinyq
from tests.support import kernel_bench as nodes
from tests.support.kernel_bench import Bench, filter_node, pick, same_axis
from tests.support.networks import Network
from tests.support.payloads import WARNINGS, need_toolchain
from tests.support.targets import check_program
from tinyq.backends.portable import packed_filters, pooling
from tinyq.build.elf import read_image
from tinyq.build.toolchain import find_toolchain
from tinyq.devices.opener import open_device
from tinyq.formula.expression import Formula
from tinyq.formula.facts import operands_of
from tinyq.formula.fixed_point import doubling_high_multiply, widened
from tinyq.formula.narrow_products import with_narrow_products
from tinyq.formula.primitives import DIVIDE, MULTIPLY
from tinyq.graph import Tensor
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.pooling import AveragePool
from tinyq.ops.requantization import Requantization, Rule
from tinyq.ops.window import Axis, Window


def random_stream(rng):
    """A depthwise filter with no padding, on whole rows."""
    taps, rows, stride, width = (pick(rng, *each) for each in ((1, 5, 70), (1, 4), (1, 2), (1, 1, 3)))
    y = Axis((rows - 1) * stride + taps, rows, taps, stride)
    return filter_node(rng, Depthwise, Window(y, Axis(width, 1, width), 6), 6, pick(rng, -128, 3))


def random_int16(rng):
    return nodes.random_int16(rng, pick(rng, nodes.random_convolution, nodes.random_depthwise, random_stream))


FAMILIES = (
    *(nodes.random_convolution, nodes.random_pointwise, nodes.random_depthwise, nodes.random_column),
    *(random_stream, random_int16, random_int16),
)
STRICT_C99 = ("-std=c99", "-pedantic", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O0")


class PackedBench(Bench):
    def offers(self, node):
        return list(packed_filters.kernels(node))

    def run(self, toolchain="gcc", cflags=()):
        need_toolchain(self.target, toolchain)
        options = {"toolchain": toolchain, "cflags": (*WARNINGS, *cflags), "check_alignment": True}
        with open_device(self.payload(), **options) as device:
            return [trial.run(device) for trial in self.trials]


def linked_functions(payload):
    need_toolchain(payload.target, "gcc")
    options = {"linker_script": "SECTIONS { .text : { *(.text*) } }", "entry": "tinyq_step"}
    return read_image(find_toolchain(payload.target, "gcc").build(payload.files, ["entry.c"], **options)).functions


def mixed_bench(target, seed, rounds):
    bench = PackedBench(target, np.random.default_rng(seed))
    for family in FAMILIES * rounds:
        bench.add_any_offer(family(bench.rng))
    return bench


@pytest.mark.parametrize(
    ("target", "toolchain", "cflags", "rounds"),
    [("portable", "gcc", STRICT_C99, 5), ("cortex-m0plus", "gcc", ["-O0"], 1), ("cortex-m0plus", "zig", ["-Os"], 1)],
)
def test_random_shapes_on_random_bands(target, toolchain, cflags, rounds):
    mixed_bench(target, rounds + len(toolchain + cflags[0]), rounds).run(toolchain, cflags)


@pytest.mark.parametrize("limits", [(0, -32768, 32767), (-32768, -32768, 32767), (-9, 5, 30000)])
def test_halves_round_as_whole_words_do(limits):
    """Each channel's sums pass through a tie of the second rounding, and round multipliers tie the first as well."""
    bench, count = PackedBench("portable", np.random.default_rng(1)), 600
    rng = bench.rng
    scales = np.where(rng.random(count) < 0.5, rng.uniform(1, 2, count), 1 + rng.integers(4, size=count) / 4)
    scales *= 2.0 ** -rng.integers(1, 24, count)
    biases = np.rint((rng.integers(-32000, 32000, count) + 0.5) / scales).clip(-(2**31), 2**31 - 1).astype(np.int32)
    scaling = Requantization(scales, *limits, nodes.INT16)
    node = filter_node(rng, Convolution, Window(same_axis(256), same_axis(1), 1), count, 0, (scaling, biases))
    node.inputs[1].data[:] = 1
    bench.add_every_offer(node, [np.arange(-128, 128, dtype=np.int8).reshape(node.inputs[0].shape)])
    bench.run()


def test_int16_sums_at_the_limits_of_a_word_and_of_the_shifts():
    bench, window = PackedBench("portable", np.random.default_rng(2)), Window(same_axis(300), same_axis(1), 1)
    node = filter_node(bench.rng, Convolution, window, 32, 0)
    exponents = np.arange(3, 35)

    def layer(largest_scale, largest_bias):
        scales = np.append(largest_scale, bench.rng.uniform(1, 2, 32) * 2.0**-exponents)[:32]
        rule = Requantization(scales, 0, -32768, 32767, nodes.INT16, Rule.FIXED_WIDE)
        return nodes.with_int16_input(node, rule, np.minimum(2 ** (exponents + 10), largest_bias) * (-1) ** exponents)

    bench.add_every_offer(layer(0.249, 2**31 - 2**22 - 1))
    assert bench.run()
    assert bench.offers(layer(0.25, 0)) == bench.offers(layer(0.1, 2**31)) == []


@pytest.mark.parametrize("dtype", [nodes.INT8, nodes.INT16])
def test_averages_by_a_reciprocal_are_exact_for_every_count(dtype):
    """The windows overhang by every amount, and each channel has one value, but for a few that move its rounding."""
    bench, limits = PackedBench("portable", np.random.default_rng(3)), np.iinfo(dtype)
    for taps in (256, 257, 360, 361):
        window = Window(Axis(taps, taps, taps, pad=taps - 1), same_axis(1), 64)
        levels = np.append([limits.min, limits.max - 1], bench.rng.integers(limits.min, limits.max, 62))
        values = (levels + bench.rng.integers(2, size=(1, taps, 1, 64))).astype(dtype)
        node = nodes.make_node(
            AveragePool(window, limits.min, limits.max), [Tensor("x", values.shape, dtype)], values.shape, dtype
        )
        bench.add(node, pooling.kernel(node), [range(taps)], [values])
    bench.run()


@pytest.mark.parametrize("divisor", [3, 7, 125, 4095, 65537, 2**31 - 1])
def test_a_constant_divisor_becomes_a_product(divisor):
    formula = Formula.of(lambda x: x / divisor, x=np.int32)
    multiples = np.append(np.random.default_rng(0).integers(2**31, size=200), 2**31) // divisor * divisor
    values = (np.outer(multiples, (1, -1))[..., None] + (-1, 0, 1)).clip(-(2**31), 2**31 - 1).astype(np.int32)
    narrow = with_narrow_products(formula)
    assert not any(operands_of(term, DIVIDE) for term in narrow.terms)
    np.testing.assert_array_equal(narrow.evaluate(values), formula.evaluate(values))


def test_narrow_products_equal_wide_ones():
    def products(a, b, c):
        return doubling_high_multiply(a, b), doubling_high_multiply(a, 1518500250), c * widened(b), widened(a) * -77

    formula, rng = Formula.of(products, a=np.int32, b=np.int32, c=np.int64), np.random.default_rng(0)
    edges = np.array([sign * 2**bits + step for sign in (1, -1) for bits in (0, 15, 16, 30) for step in (-1, 0, 1)])
    values = np.concatenate([edges, [2**31 - 1, 1 - 2**31], rng.integers(-(2**31), 2**31, 300)])
    arguments = np.append(values, -(2**31))[:, None], values, np.append(values, 5)[:, None] * 3
    narrow = with_narrow_products(formula)
    assert not any(operands_of(term, MULTIPLY) and term.dtype.itemsize == 8 for term in narrow.terms)
    np.testing.assert_array_equal(narrow.evaluate(*arguments), formula.evaluate(*arguments))


def test_no_layer_calls_the_library_to_multiply():
    net = Network()
    x = net.conv(net.input(8, 8, 3), 4, 3)
    program = tinyq.convert(net.model(net.mean(x)), "cortex-m0plus", optimize="flash")
    check_program(program)
    assert "__aeabi_lmul" not in linked_functions(program.payload)


def test_gcc_keeps_the_sums_in_registers_and_calls_no_library():
    bench = mixed_bench("cortex-m0plus", 3, 1)
    node = filter_node(bench.rng, Convolution, Window(same_axis(2), same_axis(2), 256), 32, 3)
    bench.add(node, bench.offers(node)[0], [range(2)])
    assert bench.run()[-1].instructions < 3.6 * node.op.macs(node)
    assert [name for name in linked_functions(bench.payload()) if name.startswith("__aeabi")] == []
