"""The kernels of training on random shapes, band by band, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import kernel_bench as nodes
from tests.support.kernel_bench import INT8, INT16, INT32, Bench, make_node
from tests.support.payloads import WARNINGS
from tests.support.targets import check_graph
from tinyq.backends import candidates
from tinyq.devices.opener import open_device
from tinyq.graph import Graph, Layer, Node, Tensor, constant
from tinyq.ops.convolution import Depthwise
from tinyq.ops.elementwise import Bitmask
from tinyq.ops.fpreq import FloatRescale
from tinyq.ops.requantization import Requantization, Rule
from tinyq.ops.training.backward import FilterGradient, PlainFilter, bits_for
from tinyq.ops.training.descent import WeightDescent

SHAPES = (nodes.random_convolution, nodes.random_pointwise, nodes.random_depthwise)
TARGETS = ["cortex-m4", "d45", "rv32imac", "cortex-m0plus"]
LAYER = Layer(0, "TEST", "test")


class FastestBench(Bench):
    """Its int16 values are gradients, narrow enough for any sum here."""

    def offers(self, node):
        return candidates(node, self.target)[:1]

    def _values(self, tensor):
        return super()._values(tensor) >> 5 * (tensor.dtype == INT16)


def random_filters(rng, count, shapes=SHAPES):
    for _ in range(count):
        for shape in shapes:
            node = shape(rng)
            yield replace(node.op, requantization=None), *node.inputs[:2], node.output.shape


@pytest.mark.parametrize("target", TARGETS)
def test_filters_and_their_gradients_are_exact(target, seed=0):
    rng = np.random.default_rng([seed, TARGETS.index(target)])
    bench = FastestBench(target, rng)
    for op, image, weights, shape in (*random_filters(rng, 5), *random_filters(rng, 1, [nodes.random_wide])):
        if not isinstance(op, Depthwise) or op.multiplier == 1:
            bench.add_any_offer(make_node(PlainFilter(op), [image, weights], shape, INT32))
        bench.add_any_offer(make_node(FilterGradient(op), [Tensor("g", shape, INT16), weights], image.shape, INT32))
    with open_device(bench.payload(), cflags=WARNINGS) as device:
        for trial in bench.trials:
            trial.run(device)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_weights_descend_exactly_at_the_largest_gradients(target, seed=0):
    rng, descents = np.random.default_rng([seed, TARGETS.index(target)]), []
    for op, image, weights, shape in random_filters(rng, 3):
        gradient = rng.choice([-1, 1, 1], shape) << bits_for(255 * op.window.output_pixels)
        multipliers = np.float32(2 ** rng.uniform(-12, -6, shape[-1]) * (rng.random(shape[-1]) < 0.9))
        numbers = gradient.astype(np.int16), np.float32([1e-8]), multipliers, np.float32([0.5]), np.uint32([7])
        state = Tensor("w", weights.shape, INT8, initial=weights.data)
        inputs = state, *(constant("number", data) for data in numbers), image
        outputs = state, Tensor("norm", (1,), np.dtype(np.float32))
        descents.append(Node(WeightDescent(op, 0.05, 1.0, 1.0, 3), inputs, outputs, LAYER))
    ports = [(node.inputs[-1], node.outputs[1]) for node in descents]
    check_graph(Graph(tuple(descents), *zip(*ports, strict=True)), target, samples=1)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_float_rescaling_rounds_ties_and_extremes_as_its_formula_does(target):
    rng, rescales = np.random.default_rng(0), []
    sums = Tensor("sums", (400, 8), INT32)
    values = np.r_[-190:190, -(2**31), 2**31 - 1, rng.integers(-(2**31), 2**31, 18)].repeat(8).astype(np.int32)
    scales = np.float32([0.25, 0.125, 1 / 6, 0.1, np.nextafter(np.float32(0.25), 0), 1e-7, 1e-42, 0])
    for limits in ((-128, -128, 127), (120, -128, 127), (-3, -3, 20)):
        for masks in ([], [Bitmask("mask", (400,), np.dtype(np.uint8))]):
            rule = Requantization(np.float64(scales), *limits, INT8, Rule.FLOAT32)
            inputs, output = (sums, constant("scales", scales)), Tensor("y", sums.shape, INT8)
            rescales.append(Node(FloatRescale(rule, is_masked=bool(masks)), inputs, (output, *masks), LAYER))
    graph = Graph(tuple(rescales), (sums,), tuple(tensor for node in rescales for tensor in node.outputs))
    program = check_graph(graph, target, [values.reshape(1, *sums.shape)], cflags=["-Ofast"])
    assert {kernel.name for kernel in program.routines["run"].plan.kernels.values()} == {"float rescale"}
