"""Gradients against differences of a float64 network, and the arithmetic of an update."""

import numpy as np
import pytest

from tests.training.networks import DIFFERENTIABLE, SPARSE_RESIDUAL, build, real, residual
from tinyq.ops.elementwise import Bitmask
from tinyq.ops.training.descent import CLIPPED_RATE, RANDOM_WORD, STEPPED_BIAS, Descent, WeightDescent
from tinyq.ops.training.loss import CrossEntropy
from tinyq.reference import Reference
from tinyq.training.autodiff import training_graphs
from tinyq.training.learner import Task, trainable_model
from tinyq.training.schemes import exact_scheme

TOLERANCE = 2e-3  # of a tensor's largest gradient


def graphs_of(model, update):
    model, trainee = trainable_model(model, Task("cross-entropy"))
    return model, training_graphs(trainee, exact_scheme(trainee, update))


def real_loss(network, stored, label, changes):
    """The unrounded network around the point that the integer one is at: each layer starts from its stored output and
    moves as its float64 function does, unless it is clamped. `changes` are added to (layer, operand) pairs."""
    moved = {}
    for number, layer in enumerate(network.layers):
        before = [real(x, stored[x.index] if x.data is None else x.data) for x in layer.inputs]
        if layer.function.__name__ in ("largest", "<lambda>") and len(before) == 1:
            # Ties between maxima go to the first.
            before[0] = before[0] - 1e-6 * np.arange(before[0].size).reshape(before[0].shape)
        after = [
            v + moved.get(x, 0) + changes.get((number, i), 0)
            for i, (x, v) in enumerate(zip(layer.inputs, before, strict=True))
        ]
        output, value = layer.output, layer.function(*before)
        steps = value / output.scale + output.zero
        passes = (steps > (output.zero if layer.relu else -128) - 0.5) & (steps < 127.5)
        moved[output] = layer.function(*after) - value
        if number == len(network.layers) - 1 and len(before) > 1:
            logits = (value + moved[output]).ravel()  # a head is neither rounded nor clamped
        else:
            moved[output] *= passes | (not layer.is_clamped)
            logits = (real(output, stored[output.index]) + moved[output]).ravel()
    logits = np.append(0, logits) if len(logits) == 1 else logits
    return np.logaddexp.reduce(logits) - logits[label]


def real_gradient(node, values):
    inputs = [values.get(t, t.data) for t in node.inputs]
    return node.op.sums(inputs) * node.op.channel_factors(inputs)[0]


def assert_gradients_match(define, update):
    network, model = build(define)
    model, graphs = graphs_of(model, update)
    rng = np.random.default_rng(0)
    x, label = rng.integers(-128, 128, model.graph.inputs[0].shape, np.int8), 1
    stored = {tensor.file_index: value for tensor, value in Reference(model.graph).trace([x]).items()}
    values = Reference(graphs.train).trace([x, np.int32([label]), np.float32([0])])
    assert values[graphs.train.outputs[0]].item() == pytest.approx(real_loss(network, stored, label, {}), rel=1e-5)

    descents = [node for node in graphs.train.nodes if isinstance(node.op, Descent)]
    assert {node.output for node in descents} == set(graphs.state[1:])
    for node in descents:
        layer = next(layer for layer in graphs.trained if layer.node.layer == node.layer)
        ours = np.zeros((1, *node.output.shape))
        node.op.by_channel(ours)[:] = real_gradient(node, values)
        number, position = node.layer.index, 1 if isinstance(node.op, WeightDescent) else 2
        if position == 2 and len(network.layers[number].inputs) == 2:
            continue  # the file has no bias here
        shape = network.layers[number].inputs[position].shape
        places = np.arange(np.prod(shape)).reshape(layer.node.inputs[position].shape)
        places = places[..., layer.parts[-1].channels] if position == 1 and len(layer.parts) > 1 else places
        assert ours.any(), node.layer
        for element in rng.permutation(ours.size)[:16]:
            change = 1e-8 * (np.arange(np.prod(shape)) == places.flat[element]).reshape(shape)
            up, down = (real_loss(network, stored, label, {(number, position): sign * change}) for sign in (1, -1))
            assert ours.flat[element] == pytest.approx((up - down) / 2e-8, abs=TOLERANCE * np.abs(ours).max()), (
                node.layer
            )


@pytest.mark.parametrize("define", DIFFERENTIABLE)
def test_gradients_match_float64(define):
    assert_gradients_match(define, "all")


def test_sparse_gradients_match_float64(tmp_path):
    (tmp_path / "sparse.toml").write_text(SPARSE_RESIDUAL)
    assert_gradients_match(residual, tmp_path / "sparse.toml")


@pytest.mark.parametrize("update", ["head", "biases", "all"])
def test_every_bitmask_is_read(update):
    _, graphs = graphs_of(build(residual)[1], update)
    masks = [tensor for tensor in graphs.train.producers if isinstance(tensor, Bitmask)]
    assert bool(masks) == (update != "head")
    assert all(graphs.train.consumers[mask] for mask in masks)
    assert not any(isinstance(tensor, Bitmask) for tensor in graphs.run.producers)


def test_a_step_is_sgd_in_real_units_with_each_gradient_clipped():
    model, graphs = graphs_of(build(residual)[1], "all")
    x = np.random.default_rng(0).integers(-128, 128, model.graph.inputs[0].shape, np.int8)
    values, rate = Reference(graphs.train).trace([x, np.int32([2]), np.float32([0.1])]), 0.1
    norms = []
    for node in (node for node in graphs.train.nodes if isinstance(node.op, Descent)):
        layer = next(layer for layer in graphs.trained if layer.node.layer == node.layer)
        gradient = real_gradient(node, values)
        scales = layer.weight_scales[:, None] * (1 if isinstance(node.op, WeightDescent) else layer.input_scale)
        norms.append(np.linalg.norm(gradient) / node.op.largest_norm)
        moved = node.op.by_channel(values[node.output] - node.output.initial.astype(np.float64))
        np.testing.assert_allclose(moved, -rate * gradient / max(1, norms[-1]) / scales, atol=1.001)
    assert min(norms) < 1 < max(norms)


WORDS = RANDOM_WORD.evaluate(12345, np.arange(100_000))[0][:, None]


def stepped_weights(values, sums, to_step, words):
    return WeightDescent.stepped(None, values, np.int32(sums), np.float32(to_step), words)


@pytest.mark.parametrize("step", [0.0, 0.01, -0.01, 0.5, -2.75, 100_000.25])
def test_rounding_is_to_a_neighbour_and_right_on_average(step):
    (results,) = STEPPED_BIAS.evaluate(7, np.sign(step), abs(step), 1 << 30, WORDS)
    assert set(results.ravel().tolist()) == {np.floor(7 - step), np.ceil(7 - step)}
    assert results.mean() == pytest.approx(7 - step, abs=0.005)


def test_each_weight_of_a_row_is_right_on_average():
    sums = np.arange(-5, 6)
    np.testing.assert_allclose(stepped_weights(7, [sums], 0.13, WORDS).mean(axis=0), 7 - 0.13 * sums, atol=0.006)


@pytest.mark.parametrize("limit", [127, 2**31 - 1])
def test_parameters_saturate(limit):
    values, to_step = [limit, limit - 1, -limit, 1 - limit], [1.5, np.inf, 1.5, 1e30]
    assert STEPPED_BIAS.evaluate(values, [-1, -1, 1, 1], to_step, limit, 0)[0].tolist() == [
        limit,
        limit,
        -limit,
        -limit,
    ]


def test_weights_round_and_saturate_as_biases_do():
    rng, shape = np.random.default_rng(0), WORDS.shape
    values, to_step = rng.integers(-128, 128, shape), 10 ** rng.uniform(-12, 4, shape)
    sums = rng.integers(1 - 2**31, 2**31, shape) >> rng.integers(0, 31, shape)
    (expected,) = STEPPED_BIAS.evaluate(values, sums, to_step, 127, WORDS)
    np.testing.assert_array_equal(stepped_weights(values, sums, to_step, WORDS), expected)


def test_a_senseless_rate_changes_nothing():
    assert not CLIPPED_RATE.evaluate([np.nan, -0.1, np.inf, 1e9], 4.0)[0].any()


@pytest.mark.parametrize("spread", [0.01, 3, 200])
def test_cross_entropy_matches_float64(spread):
    logits = np.random.default_rng(0).normal(0, spread, 1000).astype(np.float32)
    gradient, loss, prediction = CrossEntropy().evaluate(None, [logits[None], np.int32([5])])
    logarithms = logits - np.logaddexp.reduce(logits.astype(np.float64))
    np.testing.assert_allclose(gradient[0], np.exp(logarithms) - (np.arange(1000) == 5), rtol=1e-5, atol=1e-12)
    assert (loss.item(), prediction.item()) == (pytest.approx(-logarithms[5], rel=1e-6), logits.argmax())
