"""Whole models for tests: a few named blocks, and seeded random graphs with branches."""

import math

import numpy as np

from tests.support.builder import ModelBuilder
from tinyq.model import model_from_bytes


class Network:
    """Adds layers with random weights, scaled so that activations neither die nor saturate."""

    def __init__(self, seed=0, quirky=False, largest_weight=127):
        """A quirky network has what training leaves in real ones: activations, dead channels and odd scales."""
        self.file, self.rng, self.quirky = ModelBuilder(), np.random.default_rng(seed), quirky
        self.largest_weight = largest_weight

    def input(self, *shape, name=None):
        return self.file.input((1, *shape), scale=0.05, zero=self.rng.integers(-20, 20), name=name)

    def model(self, *outputs, name="net"):
        return model_from_bytes(name, self.file.finish(list(outputs)))

    def _result(self, shape, name=None):
        return self.file.tensor(shape, scale=self.rng.uniform(0.04, 0.06), zero=self.rng.integers(-30, 30), name=name)

    def _parameters(self, x, shape, channels, axis):
        most = self.largest_weight
        scales = self.rng.uniform(0.7, 1.3, channels) / (100 * math.sqrt(math.prod(shape) / channels)) * (127 / most)
        weights, bias = self.rng.integers(-most, most + 1, shape, np.int64), self.rng.integers(-999, 999, channels)
        if self.quirky:
            quirks = self.rng.choice(5, channels, p=self.rng.dirichlet([3, 1, 1, 0.3, 0.3]))
            weights.swapaxes(0, axis)[quirks == 1] = 0
            scales[quirks == 2], bias[quirks == 2] = 1e-8, bias[quirks == 2] << 20
            scales[quirks == 3] *= 300
            weights.swapaxes(0, axis)[quirks == 4, ..., 0] = -128
        constants = weights.astype(np.int8), bias.astype(np.int32)
        return self.file.constant(constants[0], scales, axis=axis), self.file.constant(constants[1], scales * x.scale)

    def _slide(self, kind, x, parameters, channels, kernel, stride, padding, name=None, **options):
        sizes = [-(-(size if padding == "SAME" else size - kernel + 1) // stride) for size in x.shape[1:3]]
        shape = (x.shape[0], *sizes, channels)
        y = self._result(shape, name) if parameters else self.file.like(x, shape)
        if self.quirky and self.rng.random() < 0.6:
            options["activation"] = self.rng.choice(["RELU", "RELU6"])
            y.zero = -128 if parameters and self.rng.random() < 0.7 else y.zero
        return self.file.op(kind, [x, *parameters], y, padding=padding, stride_w=stride, stride_h=stride, **options)

    def conv(self, x, channels, kernel=1, stride=1, padding="SAME", name=None):
        parameters = self._parameters(x, (channels, kernel, kernel, x.shape[3]), channels, 0)
        return self._slide("CONV_2D", x, parameters, channels, kernel, stride, padding, name)

    def depthwise(self, x, kernel=3, stride=1, padding="SAME"):
        channels = x.shape[3]
        parameters = self._parameters(x, (1, kernel, kernel, channels), channels, 3)
        return self._slide("DEPTHWISE_CONV_2D", x, parameters, channels, kernel, stride, padding, depth_multiplier=1)

    def pool(self, x, kind="MAX_POOL_2D", kernel=2, stride=2):
        return self._slide(kind, x, (), x.shape[3], kernel, stride, "SAME", filter_w=kernel, filter_h=kernel)

    def dense(self, x, units):
        parameters = self._parameters(x, (units, math.prod(x.shape)), units, 0)
        return self.file.op("FULLY_CONNECTED", [x, *parameters], self._result((1, units)))

    def add(self, a, b):
        return self.elementwise("ADD", a, b)

    def elementwise(self, kind, *operands):
        return self.file.op(kind, list(operands), self._result(operands[0].shape))

    def transpose(self, x, order):
        return self.file.op("TRANSPOSE", [x, self.file.constant(order)], self.file.like(x, [x.shape[i] for i in order]))

    def mean(self, x):
        return self.file.op("MEAN", [x, self.file.constant([1, 2])], self._result((1, x.shape[3])))

    def reshape(self, x, shape):
        return self.file.op("RESHAPE", [x, self.file.constant(shape)], self.file.like(x, shape))

    def rows(self, x, first, count):
        shape = (1, count, *x.shape[2:])
        corner, size = self.file.constant([0, first, 0, 0]), self.file.constant(shape)
        return self.file.op("SLICE", [x, corner, size], self.file.like(x, shape))

    def every_other(self, x, first):
        """Every second row and column, from (first, 0) on."""
        shape = (1, (x.shape[1] - first + 1) // 2, (x.shape[2] + 1) // 2, x.shape[3])
        bounds = [self.file.constant(list(v)) for v in ([0, first, 0, 0], x.shape, [1, 2, 2, 1])]
        return self.file.op("STRIDED_SLICE", [x, *bounds], self.file.like(x, shape))

    def pad(self, x, widths):
        shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
        return self.file.op("PAD", [x, self.file.constant(widths)], self.file.like(x, shape))

    def upsample(self, x):
        size = [2 * x.shape[1], 2 * x.shape[2]]
        return self.file.op(
            "RESIZE_NEAREST_NEIGHBOR", [x, self.file.constant(size)], self.file.like(x, (1, *size, x.shape[3]))
        )

    def concatenate(self, a, b, axis):
        b.scale, b.zero = a.scale, a.zero
        shape = [size + b.shape[axis] * (i == axis) for i, size in enumerate(a.shape)]
        return self.file.op("CONCATENATION", [a, b], self.file.like(a, shape), axis=axis)

    def inverted_residual(self, x, expansion=4):
        return self.add(x, self.conv(self.depthwise(self.conv(x, x.shape[3] * expansion)), x.shape[3]))


def mobile_network(seed=0, name="net"):
    """Wide middle tensors, a residual and a global pool: everything that streaming has to cross."""
    net = Network(seed)
    x = net.inverted_residual(net.conv(net.input(24, 16, 3), 8, kernel=3))
    return net.model(net.dense(net.mean(net.conv(net.depthwise(x, stride=2), 32)), 5), name=name)


def random_network(seed):
    net = Network(seed, quirky=seed % 3 > 0)
    rng = net.rng

    def pick(items):
        return items[rng.integers(len(items))]

    def channels():
        return pick([1, 3, 4, 6, 8, 16, 20])

    def grow(x):
        _, height, width, depth = x.shape
        kernel, stride = pick([1, 2, 3, 3, 5]), pick([1, 1, 1, 2, 3] if height > 6 else [1])
        padding = pick(["SAME", "SAME", "VALID"]) if min(height, width) >= kernel else "SAME"
        first = int(rng.integers(height // 2 + 1))
        return pick(
            [
                lambda: net.conv(x, channels()),
                lambda: net.conv(x, channels(), kernel, stride, padding),
                lambda: net.depthwise(x, kernel, stride, padding),
                lambda: net.pool(x, pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), kernel, stride),
                lambda: net.inverted_residual(x, pick([1, 2, 3])),
                lambda: net.add(x, pick([other for other in tensors if other.shape == x.shape])),
                lambda: net.concatenate(x, net.conv(x, depth), axis=pick([1, 3])),
                lambda: net.every_other(x, min(first, height - 1)),
                lambda: net.pad(x, [[0, 0], *rng.integers(0, [[4], [2], [3]], (3, 2)).tolist()]),
                lambda: net.upsample(x) if height * width < 200 else net.pool(x),
                lambda: net.elementwise(pick(["RELU", "HARD_SWISH"]), x),
                lambda: net.elementwise(pick(["MUL", "SUB"]), x, net.dense(net.mean(x), depth)),
                lambda: net.transpose(x, pick([[0, 2, 1, 3], [0, 3, 1, 2]])),
                lambda: net.reshape(x, (1, width, height, depth)),
                lambda: net.rows(x, first, int(rng.integers(-(-(height - first) // 2), height - first + 1))),
            ]
        )()

    tensors = [
        net.input(int(rng.integers(5, 24)), int(rng.integers(1, 12)), channels()) for _ in range(pick([1, 1, 2]))
    ]
    inputs = list(tensors)
    for _ in range(rng.integers(4, 12)):
        tensors.append(grow(tensors[-1] if rng.random() < 0.75 else pick(tensors)))
    used = {operand for _, operands, *_ in net.file.operators for operand in operands}
    ends = [x for x in tensors if x not in used or (x not in inputs and rng.random() < 0.05)]
    return net.model(*(net.mean(x) if x in inputs or rng.random() < 0.5 else x for x in ends))
