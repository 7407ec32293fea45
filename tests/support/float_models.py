"""Float .tflite files in the forms that TensorFlow gives Keras models, and measures of a quantized one's error."""

import numpy as np

from tests.support.builder import ModelBuilder
from tests.support.control_cases import loop
from tests.support.interpreters import TfliteMicro, assert_matches_interpreter
from tests.support.needs import need_module
from tinyq.frontends.tflite.lower import import_model


def _real(graph, *shape):
    return graph.tensor(shape, "float32")


def _weights(graph, rng, *shape, fan_in=16):
    return graph.constant((rng.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32))


def _dense(graph, rng, x, units):
    parameters = [_weights(graph, rng, units, x.shape[-1], fan_in=x.shape[-1] / 2), _weights(graph, rng, units)]
    return graph.op("FULLY_CONNECTED", [x, *parameters], _real(graph, 1, units))


def keras_cnn():
    """Its batch normalization comes after a ReLU, so the converter leaves it as a MUL and an ADD."""
    m, rng, steps = ModelBuilder(), np.random.default_rng(0), {"stride_h": 2, "stride_w": 2, "padding": "SAME"}
    x = m.input((1, 8, 8, 1), "float32")
    parameters = [_weights(m, rng, 8, 3, 3, 1, fan_in=4), _weights(m, rng, 8)]
    x = m.op("CONV_2D", [x, *parameters], _real(m, 1, 4, 4, 8), activation="RELU", **steps)
    x = m.op("ADD", [m.op("MUL", [x, _weights(m, rng, 8, fan_in=1)], m.like(x)), _weights(m, rng, 8)], m.like(x))
    parameters = [_weights(m, rng, 1, 3, 3, 8, fan_in=4), _weights(m, rng, 8)]
    x = m.op("DEPTHWISE_CONV_2D", [x, *parameters], _real(m, 1, 2, 2, 8), depth_multiplier=1, **steps)
    x = _dense(m, rng, m.op("RESHAPE", [x, m.constant([1, 32])], _real(m, 1, 32)), 10)
    return m.finish(m.op("SOFTMAX", [x], m.like(x), beta=1.0))


def keras_pools():
    """The converter gives the axis of a 1D global pool as a scalar."""
    m, rng = ModelBuilder(), np.random.default_rng(0)
    parameters = [_weights(m, rng, 8, 3, fan_in=3), _weights(m, rng, 8)]
    x = m.op("FULLY_CONNECTED", [m.input((1, 6, 3), "float32"), *parameters], _real(m, 1, 6, 8), keep_num_dims=True)
    pools = [m.op(kind, [x, m.constant(1)], _real(m, 1, 8)) for kind in ("MEAN", "REDUCE_MAX")]
    return m.finish(_dense(m, rng, m.op("CONCATENATION", pools, _real(m, 1, 16), axis=-1), 4))


def keras_embedding():
    """Keras takes indices as floats, and counts negative ones from the end."""
    m, rng = ModelBuilder(), np.random.default_rng(0)
    indices = m.op("CAST", [m.input((1, 6), "float32")], m.tensor((1, 6), "int32"))
    is_negative = m.op("LESS", [indices, m.constant(0)], m.tensor((1, 6), "bool"))
    from_end = m.op("ADD", [indices, m.constant(8)], m.like(indices))
    indices = m.op("SELECT_V2", [is_negative, from_end, indices], m.like(indices))
    x = m.op("GATHER", [_weights(m, rng, 8, 4), indices], _real(m, 1, 6, 4))
    return m.finish(_dense(m, rng, m.op("RESHAPE", [x, m.constant([1, 24])], _real(m, 1, 24)), 4))


def looped_lstm(turns=6, units=8):
    m, rng = ModelBuilder(), np.random.default_rng(0)

    def step(body, counter, sequence, hidden, memory):
        def apply(kind, *inputs):
            return body.op(kind, list(inputs), body.like(inputs[0]))

        x = body.op("GATHER", [sequence, counter], _real(body, 1, 3))
        sums = apply("ADD", _dense(body, rng, x, 4 * units), _dense(body, rng, hidden, 4 * units))
        gates = body.op("SPLIT", [body.constant(1), sums], [body.like(hidden) for _ in range(4)], num_splits=4)
        admit, keep, new, show = map(apply, ("LOGISTIC", "LOGISTIC", "TANH", "LOGISTIC"), gates)
        memory = apply("ADD", apply("MUL", keep, memory), apply("MUL", admit, new))
        return sequence, apply("MUL", show, apply("TANH", memory)), memory

    rest = m.constant(np.zeros((1, units), np.float32))
    _, hidden, _ = loop(m, [m.input((turns, 1, 3), "float32"), rest, rest], turns, step)
    return m.finish(_dense(m, rng, hidden, 4))


def noise_for(model, count, seed=0):
    """For a loaded model with one input."""
    return np.random.default_rng(seed).standard_normal((count, *model.graph.inputs[0].shape), np.float32)


def tflite_micro_outputs(data, samples):
    interpreter, outputs = TfliteMicro(data), []
    index = import_model(data).graph.outputs[0].file_index
    for sample in samples:
        interpreter.invoke([sample])
        outputs.append(interpreter.tensor(index))
    return np.array(outputs)


def rms_error(found, expected):
    return np.sqrt(np.square(found.reshape(expected.shape) - expected).mean())


def assert_is_standard(model):
    """tflite-micro gives the reference's bits, and LiteRT, as its users open a file, nearly the same outputs."""
    samples = noise_for(model, 4, seed=1)
    assert_matches_interpreter(model.data, [samples])
    need_module("ai_edge_litert")
    from ai_edge_litert.interpreter import Interpreter

    litert, (expected,) = Interpreter(model_content=model.data), model.run(samples)
    litert.allocate_tensors()
    litert.set_tensor(litert.get_input_details()[0]["index"], samples[0])
    litert.invoke()
    assert rms_error(litert.get_tensor(litert.get_output_details()[0]["index"]), expected[0]) <= expected.std() / 10
