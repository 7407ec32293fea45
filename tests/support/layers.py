"""Adds seeded layers to a ModelBuilder, with scales that keep their outputs in range. Each returns its output."""

import math

import numpy as np

from tests.support.builder import Case, random_values


def quantization(rng, type="int8"):
    """A scale and a zero point."""
    scale = float(np.exp(rng.uniform(np.log(0.01), np.log(0.1))))
    return (scale, int(rng.integers(-128, 128))) if type == "int8" else (scale / 256, 0)


def source(model, rng, shape, type="int8"):
    return model.input(shape, type, *(quantization(rng, type) if type in ("int8", "int16") else ()))


def case(name, layer, shape, *arguments, input_type="int8", **options):
    """One of the layers below, on an input of this shape."""
    return Case(name, lambda m, rng: layer(m, rng, source(m, rng, shape, input_type), *arguments, **options))


def result(model, rng, shape, type, scale):
    """An output whose zero point leaves room on both sides."""
    return model.tensor(shape, type, scale, rng.integers(-60, 60) if type == "int8" else 0)


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def window_output(x, kernel, stride, dilation, padding):
    axes = zip(x.shape[1:3], pair(kernel), pair(stride), pair(dilation), strict=True)
    return [math.ceil((size - (k - 1) * d * (padding == "VALID")) / s) for size, k, s, d in axes]


def weighted(model, rng, kind, x, shape, output_shape, options, **numbers):
    """`numbers` may give the weights' values, the bias's limit or type (None for no bias) and the multipliers."""
    axis = 3 if kind == "DEPTHWISE_CONV_2D" else 0
    channels = shape[axis]
    if x.type == "float32":
        bias = [model.constant(random_values(rng, channels, x.type))] if numbers.get("bias_type", True) else []
        weights = model.constant(random_values(rng, shape, x.type))
        return model.op(kind, [x, weights, *bias], model.like(x, output_shape), **options)
    terms = math.prod(shape) // channels
    choices = numbers.get("weights")
    values = random_values(rng, shape, "int8") if choices is None else rng.choice(choices, shape).astype(np.int8)
    count = channels if numbers.get("per_channel", True) else 1
    if "multipliers" in numbers:
        multipliers = np.resize(numbers["multipliers"], count)
    else:
        multipliers = rng.uniform(0.3, 1.2, count) / (128 * math.sqrt(terms))
    # A power of two keeps the multipliers exactly as asked, and so their ties.
    y = result(model, rng, output_shape, x.type, x.scale * 2 ** int(rng.integers(-1, 2)))
    scales = multipliers * y.scale / x.scale
    inputs = [x, model.constant(values, scales, axis=axis)]
    if bias_type := numbers.get("bias_type", "int32" if x.type == "int8" else "int64"):
        limit = numbers.get("bias") or np.iinfo(x.type).max * 0.3 / multipliers
        inputs.append(model.constant((rng.uniform(-1, 1, channels) * limit).astype(bias_type), scales * x.scale))
    elif kind != "DEPTHWISE_CONV_2D":  # where tflite-micro takes only a shorter list
        inputs.append(None)
    return model.op(kind, inputs, y, **options)


def _sliding(stride, dilation, padding, activation):
    names = ("stride_h", "stride_w", "dilation_h", "dilation_w", "padding", "activation")
    return dict(zip(names, (*pair(stride), *pair(dilation), padding, activation), strict=True))


def convolution(
    model, rng, x, channels, kernel=1, stride=1, dilation=1, padding="SAME", activation="NONE", groups=1, **numbers
):
    shape = (channels, *pair(kernel), x.shape[3] // groups)
    output_shape = (x.shape[0], *window_output(x, kernel, stride, dilation, padding), channels)
    options = _sliding(stride, dilation, padding, activation)
    return weighted(model, rng, "CONV_2D", x, shape, output_shape, options, **numbers)


def depthwise(
    model, rng, x, kernel=3, stride=1, dilation=1, padding="SAME", activation="NONE", multiplier=1, **numbers
):
    shape = (1, *pair(kernel), x.shape[3] * multiplier)
    output_shape = (x.shape[0], *window_output(x, kernel, stride, dilation, padding), shape[3])
    options = _sliding(stride, dilation, padding, activation) | {"depth_multiplier": multiplier}
    return weighted(model, rng, "DEPTHWISE_CONV_2D", x, shape, output_shape, options, **numbers)


def dense(model, rng, x, units, activation="NONE", keep_num_dims=False, depth=None, **numbers):
    depth = depth or x.shape[-1]
    output_shape = (*x.shape[:-1], units) if keep_num_dims else (math.prod(x.shape) // depth, units)
    options = {"activation": activation, "keep_num_dims": keep_num_dims}
    return weighted(model, rng, "FULLY_CONNECTED", x, (units, depth), output_shape, options, **numbers)


def pool(model, rng, x, kind, kernel=2, stride=2, padding="VALID", activation="NONE"):
    y = model.like(x, (x.shape[0], *window_output(x, kernel, stride, 1, padding), x.shape[3]))
    names = ("filter_h", "filter_w", "stride_h", "stride_w")
    options = dict(zip(names, (*pair(kernel), *pair(stride)), strict=True))
    return model.op(kind, [x], y, padding=padding, activation=activation, **options)


def reduction(model, rng, x, kind, axes, keep_dims=False, gain=None):
    """The output's scale is the input's over `gain`, or the very same."""
    y = model.like(x, np.zeros(x.shape).sum(axis=tuple(axes), keepdims=keep_dims).shape)
    if gain:
        y.scale, y.zero = x.scale / gain, (x.zero // 2 if kind == "MEAN" else 0)
    return model.op(kind, [x, model.constant(axes)], y, keep_dims=keep_dims)


def softmax(model, rng, x, type="int8", beta=1.0):
    if type == "float32":
        return model.op("SOFTMAX", [x], model.like(x), beta=beta)
    bits = 8 * np.dtype(type).itemsize
    scale, zero = (2.0**-15, 0) if x.type == "int16" else (2.0**-bits, -(2 ** (bits - 1)))
    return model.op("SOFTMAX", [x], model.tensor(x.shape, type, scale, zero), beta=beta)


def binary(model, rng, x, kind, other, **options):
    """`other` is a tensor of the model."""
    shape = np.broadcast_shapes(x.shape, other.shape)
    if x.scale is None or kind in ("MINIMUM", "MAXIMUM"):
        return model.op(kind, [x, other], model.like(x, shape), **options)
    span, total = np.iinfo(x.type).max, x.scale + other.scale
    scales = {"MUL": x.scale * other.scale * span, "SQUARED_DIFFERENCE": total**2 * span, "PRELU": x.scale}
    y = result(model, rng, shape, x.type, scales.get(kind, total) * rng.uniform(0.7, 1.6))
    return model.op(kind, [x, other], y, **options)


def move(model, rng, x, kind, shape, *constants, **options):
    return model.op(kind, [x, *map(model.constant, constants)], model.like(x, shape), **options)
