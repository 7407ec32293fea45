"""Whole float networks: the quantized file is standard, exact in C, and near the float model."""

import json
from functools import cache

import numpy as np
import pytest

import tinyq
from tests.support.float_models import (
    assert_is_standard,
    keras_cnn,
    keras_embedding,
    keras_pools,
    looped_lstm,
    noise_for,
    rms_error,
    tflite_micro_outputs,
)
from tests.support.needs import need_shared
from tests.support.onnx_models import (
    NETWORKS,
    RECURRENT,
    OnnxBuilder,
    onnxruntime_outputs,
    quantized_by_onnxruntime,
    samples_for,
    saved_network,
)
from tests.support.product import saved
from tests.support.targets import check_graph
from tinyq.formats.tflite_file import parse_model

FROM_KERAS = {build.__name__: build for build in (keras_cnn, keras_embedding, keras_pools, looped_lstm)}
NAMES = [*NETWORKS, *RECURRENT, *FROM_KERAS]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    @cache
    def make(name):
        folder = tmp_path_factory.mktemp(name)
        if name in FROM_KERAS:
            return saved(folder, FROM_KERAS[name]())
        return saved_network(folder, (NETWORKS | RECURRENT)[name])

    return make


@pytest.fixture(scope="module")
def quantized(source):
    @cache
    def make(name, **options):
        model = tinyq.load(source(name))
        return model, tinyq.quantize(model, noise_for(model, 100), **options).model

    return make


def relative_error(original, result):
    samples = noise_for(original, 300, seed=1)
    (expected,) = original.run(samples)
    return rms_error(result.run(samples)[0], expected) / expected.std()


@pytest.mark.parametrize("name", NAMES)
def test_the_file_is_full_integer_standard_and_near_the_float_model(name, quantized):
    original, result = quantized(name)
    ports = [[(t.shape, t.dtype) for t in model.graph.inputs + model.graph.outputs] for model in (original, result)]
    assert ports[0] == ports[1]
    assert sum(tensor.type == "float32" for tensor in parse_model(result.data).subgraphs[0].tensors) == 2
    assert relative_error(original, result) < 0.05
    assert_is_standard(result)


@pytest.mark.parametrize("name", ["mobile", "unet", "causal", "attention", "gru", "keras_cnn"])
def test_int16_activations_are_more_accurate(name, quantized):
    original, wide = quantized(name, activations="int16")
    assert relative_error(original, wide) < relative_error(*quantized(name))
    assert_is_standard(wide)


def test_int4_weights_are_smaller(tmp_path):
    g = OnnxBuilder()
    original = tinyq.load(g.save(tmp_path, g.dense(g.Relu(g.dense(g.input(1, 128), 128, 64)), 64, 4)))
    usual, narrow = (tinyq.quantize(original, noise_for(original, 100), weights=own).model for own in ("int8", "int4"))
    assert any(tensor.type == "int4" for tensor in parse_model(narrow.data).subgraphs[0].tensors)
    before, after = (tinyq.convert(model, optimize="flash").flash_bytes for model in (usual, narrow))
    assert after < 0.8 * before
    assert relative_error(original, narrow) < 0.2
    assert_is_standard(narrow)


@pytest.mark.parametrize("name", ["attention", "looped_lstm"])
def test_the_c_is_exact(name, quantized):
    check_graph(quantized(name)[1].graph, "cortex-m4")


def test_it_is_more_accurate_than_onnxruntime_s_quantizer(source):
    """On noise a plain CNN with random weights has little to gain, and room for outliers costs it a little."""
    ratios = []
    for path in map(source, NETWORKS):
        samples, tests = samples_for(path, 100), samples_for(path, 100, seed=1)
        own = tinyq.quantize(path, samples).model.run(tests)[0]
        peer, expected = (onnxruntime_outputs(file, tests) for file in (quantized_by_onnxruntime(path, samples), path))
        ratios.append(rms_error(own, expected) / rms_error(peer, expected))
    assert max(ratios) < 1.15 and np.exp(np.log(ratios).mean()) < 0.8, ratios


def test_all_turns_of_a_loop_share_their_weights_and_scales(tmp_path):
    def distinct(turns):
        model = tinyq.load(saved(tmp_path, looped_lstm(turns)))
        tensors = parse_model(tinyq.quantize(model, noise_for(model, 50)).model.data).subgraphs[0].tensors
        return len({tuple(tensor.scales) for tensor in tensors})

    assert distinct(4) == distinct(6)


def test_real_models_beat_the_recorded_quantizers():
    folder = need_shared("models/float")
    peers, ratios = json.loads((folder / "peer_errors.json").read_text()), {}
    for path in sorted([*folder.glob("*.tflite"), *folder.glob("*.onnx")]):
        data = np.load(path.with_suffix(".npz"))
        found = tflite_micro_outputs(tinyq.quantize(path, data["x"]).model.data, data["test_input0"])
        error = rms_error(found, data["test_output0"])
        assert error < 0.05 * data["test_output0"].std(), path.name
        if path.stem in peers:
            ratios[path.stem] = error / peers[path.stem]
    assert max(ratios.values()) < 1 and np.exp(np.log([*ratios.values()]).mean()) < 0.7, ratios


def test_a_real_looped_lstm_builds_small():
    model = tinyq.load(need_shared("models/sequence/lstm_float.tflite"))
    assert tinyq.inspect(tinyq.quantize(model, noise_for(model, 50)).model, measure=True).flash_bytes < 20_000
