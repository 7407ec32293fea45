"""Each float operator, at each width, becomes integer ones that the interpreters really have."""

import numpy as np
import pytest

import tinyq
from tests.support.float_models import assert_is_standard, noise_for, rms_error
from tests.support.onnx_models import OnnxBuilder, onnxruntime_outputs
from tinyq.errors import RequestError

CAUSAL = np.tri(6, dtype=bool)
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}
UNARY = "Relu Sigmoid Tanh HardSwish HardSigmoid Elu Selu Gelu Softplus Erf Abs Neg LeakyRelu Softmax LogSoftmax"


def flipped(g, x):
    return g.Transpose(x, perm=[0, 1, 3, 2])


def positive(g, x):
    return g.Add(g.Abs(x), 1.0)


def zero_unless(g, flags, x):
    return g.Where(flags, x, 0.0)


LAYERS = {
    **{kind: lambda g, x, kind=kind: getattr(g, kind)(x) for kind in UNARY.split()},
    **{kind: lambda g, x, kind=kind: getattr(g, kind)(x, flipped(g, x)) for kind in ("Sub", "Max", "Min", "MatMul")},
    **{
        f"Reduce{kind}": lambda g, x, kind=kind: getattr(g, f"Reduce{kind}")(x, [2])
        for kind in ("Mean", "Sum", "Max", "Min", "L2")
    },
    **{mode: lambda g, x, mode=mode: g.Pad(x, [0, 0, 1, 2] * 2, mode=mode) for mode in ("reflect", "edge", "wrap")},
    **{
        mode: lambda g, x, mode=mode: g.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode=mode) for mode in ("nearest", "linear")
    },
    "Div": lambda g, x: g.Div(x, positive(g, flipped(g, x))),
    "normalize": lambda g, x: g.Div(x, g.Expand(g.Clip(g.ReduceL2(x, [3]), 1e-12), [1, 4, 6, 6])),
    "offset_after_doubling": lambda g, x: g.Add(g.Add(y := g.conv(x, 4, 4, 1, 1), y), 2.0),
    "Clip": lambda g, x: g.Clip(x, -0.5, 1.5),
    "hardtanh": lambda g, x: g.Clip(g.MaxPool(x, **WINDOW), -1.0, 1.0),
    "relu6": lambda g, x: g.Clip(g.Mul(x, 4.0), 0.0, 6.0),
    "PRelu": lambda g, x: g.PRelu(x, g.weights(4, 1, 1, fan_in=9)),
    "AveragePool": lambda g, x: g.AveragePool(x, **WINDOW),
    "padded_average": lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "padded_maximum": lambda g, x: g.MaxPool(x, pads=[1] * 4, **WINDOW),
    "InstanceNormalization": lambda g, x: g.InstanceNormalization(x, [1.0, 2.0, 0.5, 1.0], [0.0, 1.0, 0.0, -1.0]),
    "DepthToSpace": lambda g, x: g.DepthToSpace(x, blocksize=2),
    "Expand": lambda g, x: g.Expand(g.ReduceMean(x, [3]), [1, 4, 6, 3]),
    "Gather": lambda g, x: g.Gather(x, [4, 0, 1], axis=2),
    "reversed": lambda g, x: g.Slice(x, [-1], [-9], [3], [-2]),
    "softplus_with_threshold": lambda g, x: g.Where(g.Greater(x, 20.0), x, g.Softplus(x)),
    "masked_attention": lambda g, x: g.Softmax(g.Where(CAUSAL, x, -np.inf)),
    "nan_guard": lambda g, x: g.Where(g.IsNaN(y := g.Softmax(x)), 0.0, y),
    "larger": lambda g, x: g.Where(g.Less(x, y := flipped(g, x)), y, x),
    "logic": lambda g, x: zero_unless(g, g.And(g.Or(g.Greater(x, 0.0), CAUSAL), g.Not(g.Equal(x, 0.0))), x),
}


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", LAYERS)
def test_it_has_an_integer_form(name, activations, tmp_path):
    g = OnnxBuilder()
    model = tinyq.load(path := g.save(tmp_path, LAYERS[name](g, g.input(1, 4, 6, 6))))
    samples = noise_for(model, 10, seed=1)
    expected = onnxruntime_outputs(path, samples)
    np.testing.assert_allclose(model.run(samples)[0], expected, atol=1e-4)
    result = tinyq.quantize(model, noise_for(model, 50), activations=activations).model
    assert rms_error(result.run(samples)[0], expected) < 0.04 * expected.std()
    assert_is_standard(result)


@pytest.mark.parametrize(("activations", "share"), [("int8", 0.02), ("int16", 0.01)])
def test_a_confident_classifier_keeps_its_logarithms(activations, share, tmp_path):
    g = OnnxBuilder()
    model = tinyq.load(g.save(tmp_path, g.LogSoftmax(g.Gemm(g.input(1, 20), g.weights(20, 10, fan_in=0.1)))))
    samples = noise_for(model, 20, seed=1)
    (expected,) = model.run(samples)
    assert expected.min() < -32
    result = tinyq.quantize(model, noise_for(model, 100), activations=activations).model
    assert rms_error(result.run(samples)[0], expected) < share * expected.std()
    assert_is_standard(result)
    integer = tinyq.quantize(model, noise_for(model, 100), activations=activations, io="int8").model
    assert integer.graph.outputs[0].dtype == activations


def test_a_model_that_computes_nothing_is_refused(tmp_path):
    g = OnnxBuilder()
    model = tinyq.load(g.save(tmp_path, g.Flatten(g.input(1, 4))))
    with pytest.raises(RequestError, match="nothing to quantize"):
        tinyq.quantize(model, noise_for(model, 50))
