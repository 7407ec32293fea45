"""Float models against onnxruntime, and where their elements move."""

import numpy as np
import pytest

import tinyq
from tests.support.onnx_models import (
    NETWORKS,
    RECURRENT,
    OnnxBuilder,
    onnxruntime_outputs,
    samples_for,
    saved_network,
)
from tests.support.targets import check_graph
from tinyq.ops.movement import Strided


def assert_as_onnxruntime(path):
    samples = samples_for(path, 2)
    np.testing.assert_allclose(tinyq.load(path).run(samples)[0], onnxruntime_outputs(path, samples), 1e-4, 2e-5)


@pytest.mark.parametrize("name", NETWORKS | RECURRENT)
def test_a_network_gives_onnxruntime_s_results(name, tmp_path):
    assert_as_onnxruntime(saved_network(tmp_path, (NETWORKS | RECURRENT)[name]))


SIZES = {
    "inexact_scales": lambda g, x: g.Resize(x, "", [1.0, 1.0, 0.7, 1.3]),
    "kernel_under_stride": lambda g, x: g.ConvTranspose(
        x, g.weights(2, 3, 1, 2), strides=[3, 3], auto_pad="SAME_UPPER"
    ),
    "exponent_with_more_axes": lambda g, x: g.Pow(x, np.full([1] * 5, 2, np.float32)),
}


@pytest.mark.parametrize("name", SIZES)
def test_an_output_has_onnxruntime_s_shape(name, tmp_path):
    assert_as_onnxruntime(saved_network(tmp_path, lambda g: SIZES[name](g, g.input(1, 2, 10, 10))))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_negative_indices_count_from_the_end(dtype, tmp_path):
    g, picks = OnnxBuilder(), np.array([[[-1, 2, -5, 0]]], dtype)
    path = g.save(tmp_path, g.Gather(g.weights(5, 3), g.input(1, 4, dtype=dtype)))
    np.testing.assert_array_equal(tinyq.load(path).run(picks)[0], onnxruntime_outputs(path, picks))
    check_graph(tinyq.load(path).graph, "portable", [picks])


def test_the_c_of_onnx_s_own_float_layers_is_exact(tmp_path):
    g = OnnxBuilder()
    x = g.LayerNormalization(g.input(1, 3, 8), g.weights(8), g.weights(8))
    check_graph(tinyq.load(g.save(tmp_path, g.Selu(g.Mish(g.Gelu(x))))).graph, "portable")


def _random_step(g, x, shape):
    """Gives the new value, and NumPy's zeros of its shape."""
    rng, zeros = g.rng, np.zeros(shape)
    axis = int(rng.integers(len(shape)))
    match rng.integers(9):
        case 0 | 1:
            axes = rng.permutation(len(shape)).tolist()
            return g.Transpose(x, perm=axes), zeros.transpose(axes)
        case 2 | 3:
            sizes, rest = [], zeros.size
            for _ in range(rng.integers(1, 4)):
                sizes.append(int(rng.choice([size for size in (1, 2, 3, 4) if rest % size == 0])))
                rest //= sizes[-1]
            return g.Reshape(x, [*sizes, -1]), zeros.reshape(*sizes, -1)
        case 4:
            return g.Add(x, g.weights(*(size if rng.random() < 0.5 else 1 for size in shape))), zeros
        case 5:
            return g.Sub(g.Softmax(x, axis=axis), g.Mul(x, g.ReduceMean(x, [axis]))), zeros
        case 6:
            parts = g.Slice(x, [-1], [-99], [axis], [-2]), x
            return g.Concat(*parts, axis=axis), np.concatenate(
                [zeros.take(range(0, shape[axis], 2), axis), zeros], axis
            )
        case 7 if len(shape) in (3, 4):
            kernel = [2] * (len(shape) - 2)
            return g.conv(x, shape[1], 3, *kernel, auto_pad="SAME_LOWER"), np.zeros((shape[0], 3, *shape[2:]))
    return g.MatMul(x, g.weights(shape[-1], 4, fan_in=shape[-1])), np.zeros((*shape[:-1], 4))


@pytest.mark.parametrize("seed", range(40))
def test_any_order_of_reshapes_transposes_and_layers_keeps_its_meaning(seed, tmp_path):
    g = OnnxBuilder()
    g.rng, x, shape = np.random.default_rng(seed), g.input(1, 4, 2, 6), (1, 4, 2, 6)
    for _ in range(8):
        x, zeros = _random_step(g, x, shape)
        shape = zeros.shape
    assert_as_onnxruntime(g.save(tmp_path, x))


def _transposes(model):
    return [
        node.layer.kind for node in model.graph.nodes if isinstance(node.op, Strided) and "POOL" not in node.layer.kind
    ]


def test_a_plain_cnn_is_transposed_only_at_its_input(tmp_path):
    path = saved_network(tmp_path, NETWORKS["cnn"])
    assert _transposes(tinyq.load(path)) == ["CONV_2D"]
    assert _transposes(tinyq.load(path, layout="nhwc")) == []


def test_channels_last_turns_the_ends_that_convolutions_use(tmp_path):
    path = saved_network(tmp_path, NETWORKS["unet"])
    samples = samples_for(path, 1)
    (turned,) = tinyq.load(path, layout="nhwc").run(np.moveaxis(samples, 2, -1))
    np.testing.assert_array_equal(np.moveaxis(turned, -1, 2), tinyq.load(path).run(samples)[0])
    tokens = tinyq.load(saved_network(tmp_path, NETWORKS["attention"]), layout="nhwc")
    assert tokens.graph.inputs[0].shape == (1, 6, 5)
