"""Small classifiers, each built twice: as a .tflite file, and as float64 functions that share nothing with tinyq."""

import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np

from tests.support.builder import ModelBuilder
from tinyq.model import model_from_bytes


@dataclass
class RealLayer:
    function: object  # of the inputs' real values; a max pool also gets the values that chose its winners
    inputs: list
    output: object
    relu: bool
    is_clamped: bool = True


def logistic(x):
    return 1 / (1 + np.exp(-x))


def hard_swish(x):
    return x * np.clip(x + 3, 0, 6) / 6


def leaky_relu(x):
    return np.where(x > 1e-6, x, 0.2 * x)


CURVES = {"TANH": np.tanh, "LOGISTIC": logistic, "HARD_SWISH": hard_swish, "LEAKY_RELU": leaky_relu}


def windows(x, kernel, stride, padding, dilation=1, fill=0.0):
    """(rows, columns, kernel rows, kernel columns, channels)."""
    x = x[0]
    reach = [(k - 1) * dilation + 1 for k in kernel]
    if padding == "SAME":
        totals = [max(0, (-(-n // stride) - 1) * stride + r - n) for n, r in zip(x.shape, reach, strict=False)]
        x = np.pad(x, [(t // 2, t - t // 2) for t in totals] + [(0, 0)], constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(x, reach, axis=(0, 1))
    return views[::stride, ::stride, :, ::dilation, ::dilation].transpose(0, 1, 3, 4, 2)


def real(operand, stored):
    scale = np.float64(np.float32(operand.scale))
    if np.ndim(scale):
        scale = scale.reshape([-1 if axis == operand.axis else 1 for axis in range(len(operand.shape))])
    return (stored.reshape(operand.shape).astype(np.float64) - operand.zero) * scale


class Network:
    """Scales are calibrated on one sample, and tightly, so that some values are clamped."""

    def __init__(self, name):
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.file, self.layers, self.typical = ModelBuilder(), [], {}

    def input(self, *shape, is_float=False):
        if is_float:
            stored = self.file.tensor((1, *shape), scale=1 / 64, zero=-9)
            x = self.file.op("QUANTIZE", [self.file.input((1, *shape), "float32")], stored)
        else:
            x = self.file.input((1, *shape), scale=1 / 64, zero=-9)
        self.typical[x] = real(x, self.rng.integers(-128, 128, x.shape))
        return x

    def layer(self, kind, function, inputs, more=(), keeps_scale=False, fixed=None, **options):
        relu = options.get("activation") == "RELU"
        value = function(*(self.typical[x] for x in inputs))
        value = np.maximum(value, 0) if relu else value
        scale = max(np.abs(value).max(), 0.1) / (280 if relu else 140)
        if keeps_scale:
            output = self.file.like(inputs[0], value.shape)
        else:
            scale, zero = fixed or (scale, -128 if relu else 3)
            output = self.file.tensor(value.shape, scale=scale, zero=zero)
        self.typical[output] = value
        self.layers.append(RealLayer(function, inputs, output, relu))
        return self.file.op(kind, [*inputs, *more], output, **options)

    def parameters(self, x, shape, axis, per_channel=True):
        fan_in = np.prod(shape) / shape[axis]
        scales = self.rng.uniform(0.7, 1.4, shape[axis] if per_channel else None) / 50 / fan_in**0.5
        weights = self.file.constant(self.rng.integers(-90, 91, shape, np.int8), scales, axis=axis)
        bias = self.file.constant(self.rng.integers(-900, 900, shape[axis], np.int32), scales * x.scale)
        self.typical |= {operand: real(operand, operand.data) for operand in (weights, bias)}
        return weights, bias

    def conv(self, x, channels, kernel=(1, 1), stride=1, padding="SAME", dilation=1, groups=1, activation="RELU"):
        def convolve(x, w, b):
            patches = np.split(windows(x, kernel, stride, padding, dilation), groups, axis=4)
            sums = [np.einsum("hwyxi,oyxi->hwo", p, f) for p, f in zip(patches, np.split(w, groups), strict=True)]
            return np.concatenate(sums, axis=2)[None] + b

        operands = [x, *self.parameters(x, (channels, *kernel, x.shape[3] // groups), 0)]
        return self.layer("CONV_2D", convolve, operands, activation=activation, **_slide(stride, padding, dilation))

    def depthwise(self, x, kernel=(3, 3), stride=1, padding="SAME", multiplier=1):
        def convolve(x, w, b):
            return (windows(x.repeat(multiplier, axis=3), kernel, stride, padding) * w).sum(axis=(2, 3))[None] + b

        operands = [x, *self.parameters(x, (1, *kernel, x.shape[3] * multiplier), 3)]
        options = {"activation": "RELU", "depth_multiplier": multiplier, **_slide(stride, padding, 1)}
        return self.layer("DEPTHWISE_CONV_2D", convolve, operands, **options)

    def dense(self, x, units, activation="NONE", has_bias=True, weights=None):
        fresh, bias = self.parameters(x, (units, int(np.prod(x.shape))), 0, per_channel=False)
        operands = [x, weights or fresh, *([bias] if has_bias else [])]
        return self.layer(
            "FULLY_CONNECTED", lambda x, w, b=0: x.reshape(1, -1) @ w.T + b, operands, activation=activation
        )

    def add(self, a, b, activation="NONE"):
        return self.layer("ADD", np.add, [a, b], activation=activation)

    def pool(self, kind, x, size, stride, padding="SAME", activation="NONE"):
        def average(x):
            return np.nanmean(windows(x, (size, size), stride, padding, fill=np.nan), axis=(2, 3))[None]

        def largest(x):
            taps = windows(x, (size, size), stride, padding, fill=-np.inf)
            return taps.max(axis=(2, 3))[None]

        options = {"filter_w": size, "filter_h": size, "stride_w": stride, "stride_h": stride, "padding": padding}
        function = average if kind == "AVERAGE" else largest
        return self.layer(f"{kind}_POOL_2D", function, [x], keeps_scale=True, activation=activation, **options)

    def mean(self, x, axes=(1, 2)):
        return self.layer("MEAN", lambda x: x.mean(axis=axes), [x], [self.file.constant(axes)])

    def move(self, kind, function, x, *constants):
        return self.layer(kind, function, [x], [self.file.constant(c) for c in constants], keeps_scale=True)

    def reshape(self, x, shape):
        return self.move("RESHAPE", lambda x: x.reshape(shape), x, shape)

    def curve(self, kind, x):
        function = CURVES[kind]
        fixed = {"TANH": (1 / 128, 0), "LOGISTIC": (1 / 256, -128)}.get(kind)
        output = self.layer(kind, function, [x], fixed=fixed, **({"alpha": 0.2} if kind == "LEAKY_RELU" else {}))
        self.layers[-1].is_clamped = not fixed
        return output

    def to_floats(self, x):
        return self.file.op("DEQUANTIZE", [x], self.file.tensor(x.shape, "float32"))

    def squash(self, kind, x):
        """Has no float64 function: it ends a network, or blocks its gradient."""
        output = self.file.tensor(x.shape, scale=1 / 256, zero=-128)
        self.typical[output] = np.tanh(self.typical[x])
        return self.file.op(kind, [x], output, **({"beta": 1.0} if kind == "SOFTMAX" else {}))


def _slide(stride, padding, dilation):
    return {"stride_w": stride, "stride_h": stride, "padding": padding, "dilation_w": dilation, "dilation_h": dilation}


def residual(n):
    widths = [[0, 0], [1, 0], [2, 1], [0, 0]]
    x = n.conv(n.input(8, 7, 2), 8, (3, 3), activation="NONE")
    x = n.add(x, n.conv(n.depthwise(n.conv(x, 12)), 8, activation="NONE"))
    x = n.depthwise(n.move("PAD", lambda x: np.pad(x, widths), x, widths), stride=2, padding="VALID")
    return n.squash("SOFTMAX", n.dense(n.mean(n.conv(x, 7)), 4))


def pools(n):
    x = n.conv(n.input(9, 10, 1), 6, (2, 3), activation="NONE")
    x = n.pool("AVERAGE", n.pool("MAX", x, 3, 2), 3, 1, activation="RELU")
    x = n.conv(n.depthwise(x, (2, 2), multiplier=2), 10, (3, 3), stride=2, groups=2)
    return n.dense(n.dense(n.reshape(x, (1, 90)), 9, "RELU", has_bias=False), 3)


def pooled_head(n):
    x = n.conv(n.conv(n.input(6, 6, 3), 4, (3, 3), dilation=2), 5, stride=2, activation="NONE")
    return n.reshape(n.pool("AVERAGE", n.conv(n.add(x, x, "RELU"), 5, activation="NONE"), 3, 1, "VALID"), (1, 5))


def moves(n):
    x = n.conv(n.input(1, 12, 3), 4, (1, 3))
    half = n.move("SLICE", lambda x: x[..., 1:3], x, [0, 0, 0, 1], [1, 1, 12, 2])
    x = n.layer("CONCATENATION", lambda a, b: np.concatenate([a, b], axis=3), [half, x], keeps_scale=True, axis=3)
    x = n.move("TRANSPOSE", lambda x: x.transpose(0, 3, 1, 2), x, [0, 3, 1, 2])
    return n.dense(n.move("REDUCE_MAX", lambda x: x.max(axis=(2, 3)), x, [2, 3]), 3)


def shared_binary(n):
    x = n.dense(n.input(10), 10, "RELU")
    x = n.dense(x, 10, "RELU", weights=n.layers[0].inputs[1])
    return n.squash("LOGISTIC", n.dense(x, 1))


def gated(n):
    """Squeeze and excitation, between every curve that the gradient crosses."""
    x = n.curve("HARD_SWISH", n.conv(n.input(4, 3, 2), 8, (3, 3), activation="NONE"))
    gate = n.curve("LOGISTIC", n.dense(n.curve("TANH", n.dense(n.mean(x), 5)), 8))
    x = n.layer("MUL", np.multiply, [x, n.reshape(gate, (1, 1, 1, 8))])
    return n.dense(n.curve("LEAKY_RELU", n.conv(x, 4, activation="NONE")), 3)


def autoencoder(n):
    return n.dense(n.dense(n.dense(n.input(12), 16, "RELU"), 6), 12)


def bounded(n):
    """An autoencoder between floats, whose outputs lie from 0 to 1."""
    x = n.input(6, is_float=True)
    return n.to_floats(n.curve("LOGISTIC", n.dense(n.curve("TANH", n.dense(x, 8)), 6)))


def tagger(n):
    return n.squash("LOGISTIC", n.dense(n.dense(n.input(12), 16, "RELU"), 3))


def blocked(n):
    return n.dense(n.dense(n.squash("SOFTMAX", n.dense(n.input(6), 5)), 5, "RELU"), 3)


DIFFERENTIABLE = (residual, pools, pooled_head, moves, shared_binary, gated)
# Shares of a 1x1 convolution, a depthwise layer and the head, with frozen layers on the gradient's way.
SPARSE_RESIDUAL = "version = 1\nbiases = [0]\n[weights]\n2 = 0.5\n3 = 0.25\n9 = 0.5\n"


@cache
def build(define):
    """The network, and its tinyq model."""
    network = Network(define.__name__)
    return network, model_from_bytes(define.__name__, network.file.finish(define(network)))


def labelled(model, count, classes):
    """Samples whose class shows in their values: noise around one pattern for each class."""
    rng, shape = np.random.default_rng(1), model.graph.inputs[0].shape
    labels = np.arange(count) % classes
    patterns = rng.integers(-100, 100, (classes, *shape))
    return {"x": (patterns[labels] + rng.integers(-25, 26, (count, *shape))).astype(np.int8), "y": labels}
