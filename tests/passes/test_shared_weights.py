"""Steps with scales of their own share their weights and their code, and every tensor keeps its values."""

import pytest

import tinyq
from tests.passes.test_pipeline import optimized
from tests.support.networks import Network
from tests.support.targets import check_program
from tests.support.unrolled import UNITS, unrolled_network
from tinyq.backends.riscv.lowering import lower
from tinyq.model import model_from_bytes
from tinyq.ops.convolution import Filter
from tinyq.ops.elementwise import Map


@pytest.mark.parametrize(
    ("options", "rounding"),
    [({}, "tflm"), ({"biased": True}, "tflm"), ({"type": "int16", "biased": True}, "tflm"), ({}, "litert")]
    + [({"gain": gain, "type": type}, "tflm") for gain, type in [(300, "int8"), (2000, "int8"), (300, "int16")]],
)
def test_filters_become_one_of_each_kind(options, rounding):
    model = model_from_bytes("net", unrolled_network(7, own_scales=True, **options).data, rounding=rounding)
    filters = [node for node in optimized(model.graph).nodes if isinstance(node.op, Filter)]
    kinds = {(n.op.requantization, n.op.input_zero_point, *(t.data.tobytes() for t in n.inputs[1:])) for n in filters}
    assert len(kinds) == 2
    assert sorted(node.row_count for node in filters) == [1] * 6 + [3, 4]


def test_int16_steps_need_no_64_bit_arithmetic():
    graph = optimized(unrolled_network(7, own_scales=True, type="int16", biased=True).graph)
    rescales = [node for node in graph.nodes if isinstance(node.op, Map) and node.layer.kind == "FULLY_CONNECTED"]
    assert len(rescales) == 13
    assert all(lower(node.op.formula) for node in rescales)


def test_steps_with_one_set_of_scales_are_left_whole():
    graph = optimized(unrolled_network(7, own_scales=False).graph)
    assert all(node.op.requantization for node in graph.nodes if isinstance(node.op, Filter))


@pytest.mark.parametrize(("padding", "split"), [("VALID", 3), ("SAME", 2)])
def test_a_head_shared_by_images_with_other_zero_points_pads_each_with_its_own(padding, split):
    net = Network()
    images = [net.input(size, size, 8) for size in (6, 5, 4)]
    images[0].zero, images[1].zero, images[2].zero = -128, -128, 40
    outputs = [net.conv(image, 16, kernel=3, padding=padding) for image in images]
    for _, inputs, *_ in net.file.operators:
        inputs[1:] = net.file.operators[0][1][1:]
    filters = [node.op for node in optimized(net.model(*outputs).graph).nodes if isinstance(node.op, Filter)]
    assert sum(op.requantization is None for op in filters) == split


def test_products_with_other_scales_have_one_formula():
    net = Network()
    factors = [net.input(256), net.input(256)]
    for _ in range(12):
        factors.append(net.elementwise("MUL", factors[0], factors[-1]))
    recipes = {lower(node.op.formula)[0] for node in optimized(net.model(factors[-1]).graph).nodes}
    assert len(recipes) == 1


@pytest.mark.parametrize("target", ["cortex-m4", "d45", "cortex-m0plus"])
def test_another_step_costs_much_less_than_its_weights_and_is_verified(target):
    short, long = (tinyq.convert(unrolled_network(steps, own_scales=True), target) for steps in (9, 13))
    assert (long.flash_bytes - short.flash_bytes) / 4 < 0.9 * UNITS**2
    assert sum(layer.kind == "FULLY_CONNECTED" for layer in check_program(long).layers) == 25
