"""The .tflite that training writes, as the real interpreters see it."""

import numpy as np
import pytest

from tests.support.interpreters import INTERPRETERS, assert_matches_interpreter
from tests.support.needs import need_module, need_shared, shared_models
from tests.training.networks import DIFFERENTIABLE, SPARSE_RESIDUAL, build, labelled, residual, shared_binary
from tinyq.errors import RequestError
from tinyq.formats.tflite_tree import read_tree, write_tree
from tinyq.model import load, model_from_bytes
from tinyq.reference import Reference
from tinyq.training.autodiff import training_graphs
from tinyq.training.learner import Learner, Task, trainable_model
from tinyq.training.schemes import exact_scheme
from tinyq.training.trainee import find_trainee
from tinyq.workflows.inputs import seeded_inputs
from tinyq.workflows.train import train


def after_steps(model, update, classes, count):
    model, trainee = trainable_model(model, Task("cross-entropy", classes))
    learner = Learner(model, training_graphs(trainee, exact_scheme(trainee, update)))
    reference, samples = Reference(learner.graphs.train), seeded_inputs(model.graph.inputs, count, seed=0)
    for step, sample in enumerate(zip(*samples, strict=True)):
        values = reference.trace([*sample, np.int32([step % 2]), np.float32([0.2])])
        assert np.isfinite(values[learner.graphs.train.outputs[0]])
    return learner, reference.state, samples


def assert_file_computes_what_was_learnt(learner, state, samples):
    tuned = learner.tuned_file(state)
    expected = Reference(learner.graphs.run, state).run(samples)
    np.testing.assert_array_equal(model_from_bytes("tuned", tuned, rounding="fpreq").run(samples), expected)
    return tuned


@pytest.mark.parametrize("classes", [None, 6])
@pytest.mark.parametrize("define", DIFFERENTIABLE)
def test_the_file_holds_what_was_learnt_and_interpreters_run_it(define, classes):
    learner, state, samples = after_steps(build(define)[1], "all", classes, 4)
    assert all((state[tensor] != tensor.initial).any() for tensor in learner.graphs.state)
    tuned = assert_file_computes_what_was_learnt(learner, state, samples)
    assert classes in (None, model_from_bytes("tuned", tuned).graph.outputs[0].size)
    for rounding in ("tflm", "litert"):
        assert_matches_interpreter(tuned, samples, rounding)


def filter_weights(model):
    return {index: node.inputs[1].data for index, node in find_trainee(model.graph).filters.items()}


def test_only_the_named_shares_change(tmp_path):
    (tmp_path / "sparse.toml").write_text(SPARSE_RESIDUAL)
    model = build(residual)[1]
    tuned = assert_file_computes_what_was_learnt(*after_steps(model, tmp_path / "sparse.toml", None, 8))
    before, after = filter_weights(model), filter_weights(model_from_bytes("tuned", tuned))
    changed = {index: int((before[index] != after[index]).any(axis=(0, 1, 2)).sum()) for index in before}
    assert changed == {0: 0, 1: 0, 2: 6, 3: 3, 6: 0, 7: 0, 9: 4}


@pytest.mark.parametrize("shared", ["tensor", "buffer"])
def test_a_frozen_layer_keeps_weights_that_it_shared(tmp_path, shared):
    tree = read_tree(build(shared_binary)[1].data)
    if shared == "buffer":
        graph = tree.Subgraphs[0]
        image, weights, bias = graph.Operators[1].Inputs
        graph.Operators[1].Inputs = np.int32([image, len(graph.Tensors), bias])
        graph.Tensors.append(graph.Tensors[weights].but(Name=b"twin"))
    model = model_from_bytes("twins", write_tree(tree))
    (tmp_path / "second.toml").write_text("version = 1\nweights = {1 = 1}")
    before = filter_weights(model)
    after = filter_weights(train(model, labelled(model, 20, 2), update=tmp_path / "second.toml", epochs=1).model)
    assert np.array_equal(before[0], before[1]) and np.array_equal(before[0], after[0])
    assert not np.array_equal(before[1], after[1])


REAL_MODELS = shared_models("benchmark") + shared_models("field")


@pytest.mark.parametrize("path", REAL_MODELS)
def test_rewriting_a_real_model_loses_nothing(path):
    need_module("ai_edge_litert")
    from ai_edge_litert.schema_py_generated import ModelT

    def fields(value):
        if isinstance(value, list):
            return [fields(item) for item in value]
        if hasattr(value, "__dict__"):
            return {name: fields(item) for name, item in vars(value).items()}
        return value.tobytes() if isinstance(value, np.ndarray) else value

    data = need_shared(path).read_bytes()
    before, after = (fields(ModelT.InitFromPackedBuf(file, 0)) for file in (data, write_tree(read_tree(data))))
    assert before == after


UNTRAINABLE = {
    "does not get int8 scores": ("nnid_16x8", "cnn_16x8"),
    "outputs, from layer": ("face_detection", "yolo_person", "detection", "arm_rnnoise_int8"),
    "one score a class": ("people_flow", "unet"),
    "keeps state": ("okay_nabu_v1", "okay_nabu_v2", "dtln", "keyword_svdf", "mnist_lstm"),
}
ONLY_A_NEW_HEAD_TRAINS = {
    "outputs independently": ("ecg_autoencoder", "hps_shared_tiled"),
    "blocks the gradient": ("attention",),
    "MINIMUM. blocks": ("arrhythmia",),
    "PRELU. blocks": ("dilated_grouped",),
}


@pytest.mark.parametrize("path", REAL_MODELS)
def test_a_real_model_trains_or_is_refused_for_its_own_cause(path):
    model = load(need_shared(path))
    name = need_shared(path).stem.rpartition("__")[2]
    for update, classes, causes in (("head", 3, UNTRAINABLE), ("biases", None, UNTRAINABLE | ONLY_A_NEW_HEAD_TRAINS)):
        if cause := next((cause for cause, names in causes.items() if name in names), None):
            with pytest.raises(RequestError, match=cause):
                after_steps(model, update, classes, 1)
            continue
        trained = after_steps(model, update, classes, 1)
        tuned = assert_file_computes_what_was_learnt(*trained)
        for rounding in ("tflm", "litert"):
            INTERPRETERS[rounding](tuned).invoke([array[0] for array in trained[2]])
