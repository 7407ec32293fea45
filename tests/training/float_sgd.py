"""Plain SGD in float64 on a model's dense layers, at the best of several rates: what integer training is held to."""

import numpy as np

import tinyq
from tests.training.networks import logistic
from tinyq.graph import Graph
from tinyq.model import as_model
from tinyq.reference import Reference
from tinyq.training.learner import Task, trainable_model
from tinyq.training.trainee import ancestors

RATES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3])[:, None, None]
EPOCHS = 10


class Dense:
    """Has a copy of the layer's real parameters for each rate."""

    def __init__(self, node):
        image, weights, bias = node.inputs
        scales, rule = np.resize(weights.quantization.scales, bias.size), node.op.requantization
        self.weights = np.tile(weights.data.reshape(bias.size, -1).T * scales, (len(RATES), 1, 1))
        self.bias = np.tile(bias.data * scales * image.quantization.scale, (len(RATES), 1, 1))
        self.floor = 0 if rule.low == rule.zero_point else -np.inf


def _activations(layers, x, is_logistic):
    values = [np.broadcast_to(x, (len(RATES), *x.shape))]
    for layer in layers:
        values.append(np.maximum(values[-1] @ layer.weights + layer.bias, layer.floor))
    return values[:-1], logistic(values[-1]) if is_logistic else values[-1]


def _float_outputs(nodes, x, y, is_test, loss, is_logistic):
    layers, rng = [Dense(node) for node in nodes], np.random.default_rng(0)
    order = np.concatenate([rng.permutation(np.flatnonzero(~is_test)) for _ in range(EPOCHS)])
    for step, sample in enumerate(order):
        inputs, output = _activations(layers, x[sample, None], is_logistic)
        change = (output - y[sample]) * RATES * (1 + np.cos(np.pi * step / len(order))) / 2
        change *= output * (1 - output) if is_logistic and loss == "mse" else 1
        for layer, image, result in reversed(list(zip(layers, inputs, [*inputs[1:], output], strict=True))):
            change = change * (result > layer.floor)
            onward = change @ layer.weights.swapaxes(1, 2)
            layer.weights -= image.swapaxes(1, 2) * change
            layer.bias -= change
            change = onward
    return _activations(layers, x[is_test], is_logistic)[1]


def _error(outputs, targets, loss):
    if loss == "mse":
        return np.square(outputs - targets).mean(axis=(-2, -1))
    shares = outputs.clip(1 / 512, 1 - 1 / 512)  # an int8 probability is no surer than this
    return -np.log(np.where(targets, shares, 1 - shares)).mean(axis=(-2, -1))


def errors_of_tinyq_and_float(model, x, y, update, loss, classes=None, **options):
    """The loss on the last 30% of the samples, after training "head" or "all" on the others. `x` is int8 or real."""
    start, trainee = trainable_model(as_model(model), Task(loss, classes), io="int8")
    graph, nodes = start.graph, list(trainee.filters.values())[-1 if update == "head" else 0 :]
    if x.dtype != np.int8:
        unit = graph.inputs[0].quantization
        x = np.clip(np.rint(x / unit.scale) + unit.zero_point, -128, 127).astype(np.int8)
    x, y = x.reshape(len(x), *graph.inputs[0].shape), np.float32(y).reshape(len(x), -1)
    is_test, first = np.arange(len(x)) >= 0.7 * len(x), nodes[0].inputs[0]
    frozen = ancestors(graph.nodes, first)
    features = first.real(Reference(Graph(frozen, graph.inputs, (first,))).run([x])[0] if frozen else x)
    is_logistic = graph.nodes[-1].layer.kind == "LOGISTIC"
    with np.errstate(all="ignore"):  # the highest rates diverge
        floats = _float_outputs(nodes, features.reshape(len(x), -1), y, is_test, loss, is_logistic or loss == "binary")
        best = np.nanmin(_error(floats, y[is_test], loss))
    tuned = tinyq.train(start, {"x": x, "y": y, "is_test": is_test}, update=update, loss=loss, **options).model
    outputs = graph.outputs[0].real(tuned.run(x[is_test])[0])
    if loss == "binary" and not is_logistic:
        outputs = logistic(outputs)
    return _error(outputs.reshape(y[is_test].shape), y[is_test], loss), best
