"""The uint8 models of TensorFlow 1, and weights with a zero point."""

from functools import partial

import numpy as np
import pytest

import tinyq
from tests.support.builder import Case, ModelBuilder, random_values
from tests.support.case_runner import TWO_BUILDS, assert_c_is_exact
from tests.support.cases import CASES
from tests.support.interpreters import assert_matches_interpreter
from tests.support.layers import convolution, dense, depthwise, softmax, source
from tinyq.model import model_from_bytes


def unsigned(case):
    """The same model in uint8, with one scale for each layer's weights, and a zero point that makes a few wide."""

    def build(m, rng):
        outputs = case.build(m, rng)
        for (kind, *_), inputs, *_ in m.operators:
            if "CONV" in kind or kind == "FULLY_CONNECTED":
                weights, image = inputs[1], inputs[2 if kind == "TRANSPOSE_CONV" else 0]
                weights.scale, weights.zero = np.float32(np.mean(weights.scale)), rng.choice([-128, -9, 3, 40])
                if inputs[-1] not in (None, weights, image):
                    inputs[-1].scale = weights.scale * image.scale
        for tensor in (tensor for tensor in m.tensors if tensor.type == "int8"):
            tensor.type, tensor.zero = "uint8", tensor.zero + 128
            if tensor.data is not None:
                tensor.data = (tensor.data.astype(int) + 128).astype(np.uint8)
        return outputs

    return Case(case.name, build)


def joined(m, rng):
    parts = [source(m, rng, (2, 40, 3)) for _ in range(3)]
    return m.op("CONCATENATION", parts, m.like(parts[1], (2, 40, 9)), axis=2)


def attention(m, rng, biased=True):
    """Both operands of a dense layer are activations."""
    x, weights = source(m, rng, (1, 5, 12)), source(m, rng, (7, 12))
    weights.zero *= biased  # so that one case has neither
    bias = m.constant(rng.integers(-9000, 9000, 7).astype(np.int32), x.scale * weights.scale)
    y = m.tensor((1, 5, 7), "int8", x.scale * weights.scale * 900, -20)
    return m.op("FULLY_CONNECTED", [x, weights, bias if biased else None], y, activation="RELU", keep_num_dims=True)


def wide_attention(m, rng, biased):
    x, weights = (source(m, rng, (rows, 12), "int16") for rows in (5, 7))
    bias = m.constant(rng.integers(-(2**30), 2**30, 7), x.scale * weights.scale) if biased else None
    return m.op("FULLY_CONNECTED", [x, weights, bias], m.tensor((5, 7), "int16", x.scale * weights.scale * 2e5))


def offset_dense(m, rng):
    y = dense(m, rng, source(m, rng, (3, 20)), 9, per_channel=False)
    m.operators[-1][1][1].zero = 77
    return y


def network(m, rng):
    x = depthwise(m, rng, convolution(m, rng, source(m, rng, (1, 6, 6, 3)), 8, 3, activation="RELU6"))
    return softmax(m, rng, dense(m, rng, x, 5, depth=288))


def is_int8(case):
    m = ModelBuilder()
    case.build(m, np.random.default_rng(0))
    return m.inputs[0].type == "int8" and not any(tensor.type in ("int16", "float32", "uint8") for tensor in m.tensors)


NOT_IN_LITERT = (
    "abs",
    "batch_mat",
    "broadcast",
    "convolution_no_bias",
    "elu",
    "fill",
    "rsqrt",
    "squared",
    "svdf",
    "var",
)
UNSIGNED = {
    case.name: unsigned(case)
    for case in (
        *filter(is_int8, CASES.values()),
        Case("joined", joined),
        Case("attention", attention),
        Case("network", network),
    )
    if not case.name.startswith(NOT_IN_LITERT)
}
ATTENTION = [Case(f"offset_attention_{biased}", partial(attention, biased=biased)) for biased in (False, True)]
OFFSET = [*ATTENTION, Case("offset_dense", offset_dense)]
WIDE = [Case(f"wide_attention_{biased}", partial(wide_attention, biased=biased)) for biased in (False, True)]


@pytest.mark.parametrize("name", UNSIGNED)
def test_uint8_operators_equal_litert_under_the_default_rounding(name):
    assert_matches_interpreter(UNSIGNED[name].model(), UNSIGNED[name].inputs(), "tflm", interpreter="litert")


@pytest.mark.parametrize("rounding", ["tflm", "litert"])
@pytest.mark.parametrize("case", OFFSET, ids=lambda case: case.name)
def test_dense_weights_with_a_zero_point(case, rounding):
    assert_matches_interpreter(case.model(), case.inputs(), rounding)


@pytest.mark.parametrize("rounding", ["tflm", "litert"])
@pytest.mark.parametrize("case", WIDE, ids=lambda case: case.name)
def test_int16_weights_at_run_time_equal_litert(case, rounding):
    assert_matches_interpreter(case.model(), case.inputs(), rounding, interpreter="litert")


@pytest.mark.parametrize(("target", "cflags"), [*TWO_BUILDS, ("d45", ())])
def test_the_c_is_exact(target, cflags):
    names = (
        "network",
        "depthwise_3x3",
        "depthwise_3x3_strided",
        "depthwise_random1",
        "average_pool_same",
        "convolution_random2",
    )
    assert_c_is_exact([*(UNSIGNED[name] for name in names), *OFFSET, WIDE[1]], target, cflags)


@pytest.mark.parametrize("target", ["cortex-m4", "d45"])
def test_wide_weights_still_get_tuned_kernels_and_only_the_boundary_is_flipped(target):
    model = model_from_bytes("m", UNSIGNED["network"].model())
    assert [node.inputs[1].dtype for node in model.graph.nodes if node.macs] == [np.int16] * 3
    plan = tinyq.convert(model, target).routines["run"].plan
    assert not any("portable" in kernel.name for node, kernel in plan.kernels.items() if node.macs)
    assert sum(node.output.dtype == np.uint8 and node.output.size > 1 for node in plan.graph.nodes) == 1


@pytest.mark.parametrize("target", ["cortex-m4", "d45"])
@pytest.mark.parametrize("case", ATTENTION, ids=lambda case: case.name)
def test_weights_that_are_computed_get_tuned_kernels_too(case, target):
    plan = tinyq.convert(model_from_bytes("m", case.model()), target).routines["run"].plan
    assert ["portable" in kernel.name for node, kernel in plan.kernels.items() if node.macs] == [False]


def test_the_int8_boundary_is_128_lower():
    whole, bare = (model_from_bytes("m", UNSIGNED["network"].model(), io=io) for io in ("model", "int8"))
    samples = random_values(np.random.default_rng(0), (3, 1, 6, 6, 3), "int8")
    assert np.array_equal(bare.run(samples)[0] + 128.0, whole.run((samples + 128.0).astype(np.uint8))[0])


def test_training_is_refused():
    with pytest.raises(tinyq.Error, match="uint8 layers"):
        tinyq.convert(model_from_bytes("m", UNSIGNED["network"].model()), update="head")
