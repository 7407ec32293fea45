"""ONNX files for the tests: built with the onnx package, and quantized and run by onnxruntime."""

import logging

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization


class OnnxBuilder:
    """Any operator is a method: `g.Conv(x, weights, pads=[1, 1])`. Arrays, lists and numbers become initializers."""

    def __init__(self, opset=20):
        self.rng, self.opset = np.random.default_rng(0), opset
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, *shape, dtype=np.float32):
        name = f"input{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def weights(self, *shape, fan_in=None):
        return (self.rng.standard_normal(shape) / np.sqrt(fan_in or np.prod(shape[1:]))).astype(np.float32)

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(
            value, np.float32 if np.ndim(value) < 2 and type(np.ravel([value]).tolist()[0]) is float else None
        )
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{kind}{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(kind, list(map(self._name, inputs)), names, names[0], **attributes))
            return names[0] if outputs == 1 else names

        return add

    def conv(self, x, inputs, outputs, *kernel, group=1, **attributes):
        weights = self.weights(outputs, inputs // group, *kernel) * np.float32(1.4)
        return self.Conv(x, weights, self.weights(outputs, fan_in=20), group=group, **attributes)

    def dense(self, x, inputs, outputs):
        return self.Gemm(x, self.weights(outputs, inputs), self.weights(outputs, fan_in=20), transB=1)

    def linear(self, x, inputs, outputs):
        return self.Add(self.MatMul(x, self.weights(inputs, outputs, fan_in=inputs)), self.weights(outputs, fan_in=20))

    def save(self, folder, *outputs, name="net", **options):
        results = [onnx.ValueInfoProto(name=output) for output in outputs]
        graph = helper.make_graph(self.nodes, name, self.inputs, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=10))
        onnx.save(model, path := folder / f"{name}.onnx", **options)
        return path


def cnn(g):
    x = g.Relu(g.conv(g.input("batch", 3, 12, 10), 3, 8, 3, 3, pads=[1] * 4))
    x = g.Relu(g.conv(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 8, 6, 3, 3, pads=[1] * 4, strides=[2, 2]))
    return g.dense(g.Relu(g.dense(g.Flatten(x), 54, 12)), 12, 5)


def mobile(g):
    x = g.HardSwish(g.conv(g.input(1, 3, 8, 8), 3, 8, 3, 3, pads=[1] * 4))
    y = g.Clip(g.conv(x, 8, 16, 3, 3, group=8, pads=[1] * 4), 0.0, 6.0)
    y = g.Mul(y, g.Sigmoid(g.conv(g.GlobalAveragePool(y), 16, 16, 1, 1)))
    y = g.AveragePool(g.Add(x, g.conv(y, 16, 8, 1, 1)), kernel_shape=[3, 3], strides=[2, 2])
    return g.Softmax(g.dense(g.Flatten(y), 72, 4))


def unet(g):
    x = g.LeakyRelu(g.conv(g.input(1, 2, 8, 8), 2, 4, 3, 3, pads=[1] * 4), alpha=0.1)
    low = g.Relu(g.conv(x, 4, 8, 2, 2, strides=[2, 2], group=2))
    up = g.ConvTranspose(
        low, g.weights(8, 4, 3, 3), g.weights(4, fan_in=20), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]
    )
    large = g.Resize(low, "", [1.0, 1.0, 2.0, 2.0], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    return g.Tanh(g.conv(g.Concat(x, up, large, axis=1), 16, 3, 1, 1))


def causal(g):
    x = g.Pad(g.input(1, 4, 16), [0, 0, 4, 0, 0, 0])
    x = g.BatchNormalization(g.conv(x, 4, 8, 3, dilations=[2]), *(abs(g.weights(8, fan_in=1)) + 0.5 for _ in range(4)))
    x = g.MaxPool(g.Elu(x), kernel_shape=[3], strides=[2], pads=[1, 1])
    return g.dense(g.ReduceMean(g.conv(x, 8, 8, 3), [2], keepdims=0), 8, 3)


def attention(g):
    x = g.linear(g.input(1, 6, 5), 5, 8)
    q, k, v = (g.Reshape(part, [1, 6, 2, 4]) for part in g.Split(g.linear(x, 8, 24), axis=2, num_outputs=3, outputs=3))
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    mixed = g.MatMul(g.Softmax(g.Mul(scores, 0.5)), g.Transpose(v, perm=[0, 2, 1, 3]))
    x = g.Add(x, g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [1, 6, 8]))
    x = g.LayerNormalization(x, g.weights(8, fan_in=9) + 1, g.weights(8, fan_in=9))
    return g.dense(g.ReduceMean(g.Gelu(g.linear(x, 8, 12)), [1], keepdims=0), 12, 3)


def recurrent(kind, turns=5, **attributes):
    def network(g):
        rows, ways = {"LSTM": 32, "GRU": 24, "RNN": 8}[kind], 1 + (attributes.get("direction") == "bidirectional")
        weights = [g.weights(ways, rows, 4, fan_in=4), g.weights(ways, rows, 8, fan_in=8), g.weights(ways, 2 * rows)]
        history = getattr(g, kind)(
            g.Transpose(g.input(1, turns, 4), perm=[1, 0, 2]), *weights, hidden_size=8, **attributes
        )
        last = g.Gather(g.Reshape(g.Transpose(history, perm=[2, 0, 1, 3]), [1, turns, -1]), -1, axis=1)
        return g.dense(last, 8 * ways, 3)

    return network


NETWORKS = {network.__name__: network for network in (cnn, mobile, unet, causal, attention)}
RECURRENT = {
    "lstm": recurrent("LSTM", direction="bidirectional"),
    "gru": recurrent("GRU", linear_before_reset=1),
    "rnn": recurrent("RNN"),
}


def saved_network(folder, network, **options):
    g = OnnxBuilder()
    return g.save(folder, network(g), **options)


def samples_for(path, count, seed=0):
    """Noise whose neighbouring values are alike, as those of real signals are."""
    shape = [dim.dim_value or 1 for dim in onnx.load(path).graph.input[0].type.tensor_type.shape.dim]
    noise = np.random.default_rng(seed).standard_normal((count, *shape))
    return ((noise + np.roll(noise, 1, -1) + np.roll(noise, 2, -1)) / 2).astype(np.float32)


def onnxruntime_outputs(path, samples):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return np.array([session.run(None, {"input0": sample})[0] for sample in samples])


def quantized_by_onnxruntime(path, samples, form="QDQ", activations="QInt8", weights="QInt8", per_channel=True):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"input0": sample} for sample in samples])

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)  # it advises preprocessing
    try:
        types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
        output = path.with_name(f"{path.stem}_int8.onnx")
        quantization.quantize_static(
            path, output, Reader(), quantization.QuantFormat[form], per_channel=per_channel, **types
        )
    finally:
        logging.disable(logging.NOTSET)
    return output
