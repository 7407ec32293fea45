"""Models that onnxruntime has quantized, against onnxruntime and on the targets."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from onnx import TensorProto, helper

import tinyq
from tests.support.needs import SHARED, need_shared
from tests.support.onnx_models import (
    NETWORKS,
    OnnxBuilder,
    onnxruntime_outputs,
    quantized_by_onnxruntime,
    samples_for,
    saved_network,
)
from tests.support.payloads import DISTINCT_TARGETS
from tests.support.product import command
from tests.support.targets import check_graph
from tinyq.layers.blockers import UnsupportedModel
from tinyq.ops.float_filter import FloatFilter
from tinyq.ops.requantization import Requantization

FORMS = {
    "qdq": {},
    "qdq-uint8-per-tensor": {"activations": "QUInt8", "per_channel": False},
    "operators": {"form": "QOperator", "activations": "QUInt8"},
    "operators-uint8-weights": {"form": "QOperator", "activations": "QUInt8", "weights": "QUInt8"},
}


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    @cache
    def make(name, form="qdq"):
        path = saved_network(tmp_path_factory.mktemp(name), NETWORKS[name])
        return quantized_by_onnxruntime(path, samples_for(path, 16), **FORMS[form])

    return make


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NETWORKS)
def test_every_layer_is_within_a_step_of_onnxruntime(name, form, quantized):
    path = quantized(name, form)
    found = tinyq.compare(path, samples_for(path, 4, seed=1))
    assert found.difference is None and found.tensors >= 5
    assert found.nearness.differing <= found.nearness.compared / 1000 and found.nearness.output_steps <= 2
    if form.startswith("qdq"):
        assert not any(isinstance(node.op, FloatFilter) for node in tinyq.load(path).graph.nodes)


@pytest.mark.parametrize("target", DISTINCT_TARGETS)
def test_the_c_is_exact(target, quantized):
    check_graph(tinyq.load(quantized("mobile")).graph, target)


@pytest.mark.parametrize("name", ["attention", "unet"])
def test_the_c_of_other_layers_is_exact(name, quantized):
    check_graph(tinyq.load(quantized(name)).graph, "cortex-m4")


@pytest.mark.parametrize("target", ["cortex-m4", "d45"])
def test_rounding_once_is_as_quick_as_tflite_s_rounding(target, quantized, monkeypatch):
    def instructions():
        return tinyq.profile(quantized("cnn"), target=target, io="int8", layout="nhwc", samples=1).instructions

    own = instructions()
    monkeypatch.setattr(Requantization, "rounding_once", lambda rule: rule)
    assert own <= 1.05 * instructions()


@pytest.mark.parametrize("ratio", [0.25, 0.0371])
def test_a_product_is_rounded_once_with_ties_to_even(ratio, tmp_path):
    g, zero = OnnxBuilder(), np.uint8(128)
    weights = np.array([[1, -3, 7]], np.int8)
    result = g.QLinearMatMul(g.input(256, 1, dtype=np.uint8), 1.0, zero, weights, ratio, np.int8(0), 1.0, zero)
    model, x = tinyq.load(g.save(tmp_path, result)), np.arange(256, dtype=np.uint8).reshape(1, 256, 1)
    (found,) = model.run(x)
    assert found.dtype == np.uint8
    np.testing.assert_array_equal(found, (np.rint((x - 128.0) * weights * ratio) + 128).clip(0, 255))
    check_graph(model.graph, "cortex-m4")


def rounded(g, x, scale, zero=0):
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, np.int8(zero)), scale, np.int8(zero))


def test_float_weights_that_training_rounded_and_a_float_bias_run_as_integers(tmp_path):
    g = OnnxBuilder()
    weights = g.Transpose(rounded(g, g.weights(5, 9), 0.0071))
    sums = g.Gemm(rounded(g, g.input(1, 9), 0.023), weights, g.weights(5, fan_in=9))
    path = g.save(tmp_path, rounded(g, g.Relu(sums), 0.017))
    model, samples = tinyq.load(path), samples_for(path, 20)
    assert not any(isinstance(node.op, FloatFilter) for node in model.graph.nodes)
    np.testing.assert_allclose(model.run(samples)[0], onnxruntime_outputs(path, samples), atol=0.018)


def test_an_operator_with_no_zero_point_keeps_its_input_s_type(tmp_path):
    g, scaling = OnnxBuilder(), (0.05, np.int8(3))
    x = g.QuantizeLinear(g.input(1, 8), *scaling)
    path = g.save(
        tmp_path, g.DequantizeLinear(g.QLinearAdd(x, *scaling, x, *scaling, 0.1, domain="com.microsoft"), 0.1)
    )
    samples = samples_for(path, 4)
    np.testing.assert_allclose(tinyq.load(path).run(samples)[0], onnxruntime_outputs(path, samples), atol=1e-6)


def assert_within_a_step(path, shape, scale):
    noise = np.random.default_rng(0).uniform(-128 * scale, 127 * scale, (2, *shape)).astype(np.float32)
    np.testing.assert_allclose(tinyq.load(path).run(noise)[0], onnxruntime_outputs(path, noise), atol=1.01 * scale)


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize(("old", "new"), [((10, 10), (30, 30)), ((7, 140), (5, 297)), ((96, 64), (65, 96))])
def test_a_linear_resize_does_not_drift_along_a_side(coordinates, old, new, tmp_path):
    g, scaling, shape = OnnxBuilder(), (0.03, 3), (1, 2, *old)
    options = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    resized = g.Resize(rounded(g, g.input(*shape), *scaling), "", "", [1, 2, *new], **options)
    path = g.save(tmp_path, rounded(g, resized, *scaling))
    assert_within_a_step(path, shape, 0.03)


@pytest.mark.parametrize("is_qlinear", [False, True])
@pytest.mark.parametrize(("ceil_mode", "with_pads", "pad"), list(product((0, 1), repeat=3)))
def test_an_average_counts_the_taps_that_onnxruntime_does(is_qlinear, ceil_mode, with_pads, pad, tmp_path):
    g, scaling, shape = OnnxBuilder(), (0.03, np.int8(3)), (1, 2, 8, 7)
    x, window = g.QuantizeLinear(g.input(*shape), *scaling), {"kernel_shape": [3, 2], "strides": [2, 2]}
    window |= {"pads": [pad] * 4, "ceil_mode": ceil_mode, "count_include_pad": with_pads}
    if is_qlinear:
        means = g.QLinearAveragePool(x, *scaling, *scaling, domain="com.microsoft", **window)
    else:
        means = g.QuantizeLinear(g.AveragePool(g.DequantizeLinear(x, *scaling), **window), *scaling)
    assert_within_a_step(g.save(tmp_path, g.DequantizeLinear(means, *scaling)), shape, 0.03)


@pytest.mark.parametrize("form", ["qdq", "operators"])
@pytest.mark.parametrize("alpha", [-2.0, 0.5])
def test_a_product_may_have_any_factor(alpha, form, tmp_path):
    path = saved_network(
        tmp_path, lambda g: g.Gemm(g.input(1, 9), g.weights(9, 5), g.weights(5, fan_in=9), alpha=alpha)
    )
    path = quantized_by_onnxruntime(path, samples_for(path, 16), **FORMS[form])
    assert not any(isinstance(node.op, FloatFilter) for node in tinyq.load(path).graph.nodes)
    assert tinyq.compare(path, samples_for(path, 4, seed=1)).difference is None


FLOAT8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
NOT_COMPUTED = {
    "constants are integers": lambda g: g.MatMul(
        g.input(1, 4), g.DequantizeLinear(g.weights(4, 3).astype(FLOAT8), 0.5)
    ),
    "int32 to int8": lambda g: g.Cast(g.input(1, 4, dtype=np.int32), to=TensorProto.INT8),
    "repeat the base": lambda g: g.Pow(g.input(1, 4), np.float32([[2], [2]])),
}


@pytest.mark.parametrize("reason", NOT_COMPUTED)
def test_what_would_give_other_numbers_is_refused(reason, tmp_path):
    with pytest.raises(UnsupportedModel, match=reason):
        tinyq.load(saved_network(tmp_path, NOT_COMPUTED[reason]))


def test_compare_names_the_layer_that_is_wrong(quantized, monkeypatch):
    assert command("compare", quantized("cnn"), "--with", "onnxruntime", "--layout", "nhwc").status == 0
    monkeypatch.setattr(
        Requantization, "rounding_once", lambda r: Requantization(r.scales * 1.1, *list(vars(r).values())[1:])
    )
    done = command("compare", quantized("cnn"))
    assert done.status == 1 and "layer 1 (CONV_2D)" in done.out


def test_a_model_ends_at_a_chosen_layer_and_at_int8(quantized):
    assert [(t.dtype, t.shape) for t in tinyq.load(quantized("cnn"), outputs=1, io="int8").graph.outputs] == [
        (np.int8, (1, 8, 12, 10))
    ]


@pytest.mark.parametrize("name", sorted(path.name for path in SHARED.glob("models/onnx/*.onnx")) or ["none"])
def test_pytorch_exports_are_within_two_steps(name):
    path = need_shared(f"models/onnx/{name}")
    recorded, step = np.load(path.with_suffix(".npz")), tinyq.load(path, io="int8").graph.outputs[0].quantization.scale
    assert np.abs(tinyq.load(path).run(recorded["input0"])[0] - recorded["output0"]).max() < 2.01 * step
