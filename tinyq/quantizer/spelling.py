"""Restates float steps in the operators that have integer forms, and in the ways that round best."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tinyq.frontends.network import Network, Recorder, Step, floats, integers
from tinyq.graph import Array, Tensor, constant
from tinyq.quantizer.channels import is_real
from tinyq.quantizer.operators import MOST_JOINED
from tinyq.quantizer.tracing import run_step

_INT32_CODE = 2  # in TFLite's schema
_MOST_AVERAGED = 16  # taps of a pool that becomes a filter, whose weights take flash
_NEGLIGIBLE = 1e-6  # a floor that only guards against dividing by 0, where an integer RSQRT saturates anyway
_MASKED = -256.0  # stands for the -infinity of an attention mask, which no scale could hold


def _mean(r: Recorder, x: Tensor, axes: Sequence[int]) -> Tensor:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return r.add("MEAN", [x, integers(axes)], shape, keep_dims=True)


def _normalized(r: Recorder, x: Tensor, gain: Tensor, offset: Tensor, epsilon: float) -> Tensor:
    last = [len(x.shape) - 1]
    centred = r.map("SUB", x, _mean(r, x, last))
    factor = r.map("RSQRT", r.map("ADD", _mean(r, r.map("MUL", centred, centred), last), epsilon))
    return r.map("ADD", r.map("MUL", r.map("MUL", centred, factor), gain), offset)


def _inverse_root(r: Recorder, y: Tensor) -> Tensor | None:
    """1 / y as an RSQRT, if y is a square root, perhaps with a floor and broadcast, as in PyTorch's `normalize`."""
    step = next((own for own in reversed(r.steps) if own.output is y), None)
    if step is None or step.kind not in ("SQRT", "MAXIMUM", "BROADCAST_TO"):
        return None
    if step.kind == "SQRT":
        return r.map("RSQRT", step.source)
    floor = step.inputs[1].data
    if step.kind == "MAXIMUM" and (floor is None or floor.max() > _NEGLIGIBLE):
        return None
    return _inverse_root(r, step.source)


def _quotient(r: Recorder, step: Step) -> Tensor:
    x, y = step.inputs
    if y.data is not None:
        inverse = floats(1 / y.data)
    else:
        root = _inverse_root(r, y) if x.shape == step.output.shape else None
        inverse = root or r.map("CURVE", y, function=lambda value: 1 / value)
    return r.map("MUL", *((inverse, x) if x.is_constant else (x, inverse)), **step.options)


def _product(r: Recorder, step: Step) -> Tensor | None:
    """Constant weights belong in a dense layer, and computed ones in a product of matrices."""
    x, weights = step.inputs[:2]
    if step.kind == "FULLY_CONNECTED" and not (weights.is_constant and step.inputs[2].is_constant):
        rows = r.reshape(x, (x.size // weights.shape[1], weights.shape[1]))
        product = r.add("BATCH_MATMUL", [rows, weights], (rows.shape[0], weights.shape[0]), adj_y=True)
        return r.map("ADD", product, step.inputs[2], activation=step.activation)
    if step.kind == "BATCH_MATMUL" and weights.data is not None and not step.options.get("adj_x"):
        matrix = weights.data.reshape(-1, weights.shape[-1])
        if matrix.shape == weights.shape[-2:]:
            return r.dense(x, floats(matrix if step.options.get("adj_y") else matrix.T, weights.name))
    return None


def _average(r: Recorder, step: Step) -> Tensor | None:
    """Averages span less than their inputs. A pool must keep its input's scale, but a mean or a filter need not."""
    x, options = step.source, dict(step.options)
    window, channels = (options.pop("filter_h"), options.pop("filter_w")), x.shape[3]
    if window == x.shape[1:3] and step.output.size == channels and step.activation == "NONE":
        return _mean(r, x, [1, 2])
    if options["padding"] != "VALID" or math.prod(window) > _MOST_AVERAGED:
        return None
    inputs = x, floats(np.full((1, *window, channels), 1 / math.prod(window))), floats(np.zeros(channels), "bias")
    return r.add("DEPTHWISE_CONV_2D", inputs, step.output.shape, depth_multiplier=1, **options)


def _pooled_maximum(r: Recorder, x: Tensor, axes: Array) -> Tensor | None:
    """tflite-micro pools int16s, but does not reduce them."""
    first, end = int(axes.min()), int(axes.max()) + 1
    outer, length, inner = map(math.prod, (x.shape[:first], x.shape[first:end], x.shape[end:]))
    if end - first != np.unique(axes).size:
        return None
    window: dict[str, Any] = {"filter_h": 1, "filter_w": length, "stride_h": 1, "stride_w": 1, "padding": "VALID"}
    return r.add("MAX_POOL_2D", [r.reshape(x, (1, outer, length, inner))], (1, outer, 1, inner), **window)


def _chosen_index(r: Recorder, flags: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """Keras wraps an embedding's negative indices with a choice, which tflite-micro cannot make between int32s."""
    sides = (flags, if_true), (r.map("LOGICAL_NOT", flags), if_false)
    return r.map("ADD", *(r.map("MUL", r.add("CAST", [own], own.shape, np.int32), value) for own, value in sides))


def _joined(r: Recorder, parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) <= MOST_JOINED:
        return r.concatenate(parts, axis)
    groups = [r.concatenate(parts[i : i + MOST_JOINED], axis) for i in range(0, len(parts), MOST_JOINED)]
    return _joined(r, groups, axis)


def _restated(r: Recorder, step: Step, bits: int) -> Tensor | None:
    kind, inputs, options, x = step.kind, step.inputs, step.options, step.source
    if kind in ("ARG_MAX", "ARG_MIN"):
        return r.add(kind, inputs, step.output.shape, np.int32, output_type=_INT32_CODE)
    if kind in ("SELECT", "SELECT_V2") and step.output.dtype == np.int32 and x.shape == step.output.shape:
        return _chosen_index(r, *inputs)
    if not is_real(step.output):
        return None
    if kind == "NORMALIZE":
        return _normalized(r, x, inputs[1], inputs[2], options["epsilon"])
    if kind == "DIV":
        return _quotient(r, step)
    if kind == "SUB" and inputs[1].data is not None:
        return r.map("ADD", x, floats(-inputs[1].data), **options)
    if kind in ("ADD", "MUL") and x.is_constant:
        return r.map(kind, inputs[1], x, **options)
    if kind == "NEG":
        return r.map("MUL", x, -1.0)
    if kind == "SQUARE" or (kind == "POW" and np.all(inputs[1].data == 2)):
        return r.map("MUL", x, x)
    if kind == "ADD_N":
        return reduce(lambda total, term: r.map("ADD", total, term), inputs)
    if kind == "SELECT" and x.shape == step.output.shape:
        return r.add("SELECT_V2", inputs, x.shape, np.float32)
    if kind == "HARD_SWISH" and bits > 8:
        return r.map("MUL", x, r.map("MUL", r.map("ADD", x, 3.0, activation="RELU6"), 1 / 6))
    if kind == "REDUCE_MAX" and bits > 8:
        return _pooled_maximum(r, x, np.asarray(inputs[1].data) % len(x.shape))
    if kind == "ABS":
        return r.map("MAXIMUM", x, r.map("MUL", x, -1.0))
    if kind == "CONCATENATION" and len(inputs) > MOST_JOINED:
        return _joined(r, inputs, options["axis"])
    if kind == "AVERAGE_POOL_2D":
        return _average(r, step)
    return _product(r, step) if kind in ("FULLY_CONNECTED", "BATCH_MATMUL") else None


def _finite_mask(tensor: Tensor) -> Tensor:
    if tensor.data is None or tensor.data.min() > 30 * _MASKED:
        return tensor
    return floats(tensor.data.clip(min=_MASKED), tensor.name)


def _ends_in_softmax(network: Network, tensor: Tensor) -> bool:
    step = network.only_consumer(tensor)
    return step is not None and (
        step.kind == "SOFTMAX" or (step.kind == "RESHAPE" and _ends_in_softmax(network, step.output))
    )


def respell(network: Network, bits: int) -> Network:
    """Indices become int32, since tflite-micro has no others."""
    narrowed = {t: replace(t, dtype=np.dtype(np.int32)) for t in network.inputs if t.dtype == np.int64}

    def rule(r: Recorder, step: Step) -> Tensor | None:
        if not step.variables:
            return constant(step.output.name, run_step(step, {})[0])
        inputs = tuple(narrowed.get(tensor, tensor) for tensor in step.inputs)
        if step.kind in ("ADD", "SELECT_V2") and _ends_in_softmax(network, step.output):
            inputs = tuple(map(_finite_mask, inputs))
        if step.output.dtype == np.int64 and not any(map(is_real, inputs)):
            return r.add(step.kind, inputs, step.output.shape, np.int32, **step.options)
        result = _restated(r, replace(step, inputs=inputs), bits)
        if result is None and inputs != step.inputs:
            return r.add(step.kind, inputs, step.output.shape, step.output.dtype, **step.options)
        return result and r.reshape(result, step.output.shape)

    return replace(network, inputs=tuple(narrowed.get(t, t) for t in network.inputs)).rewritten(rule)


def dense_as_convolution(r: Recorder, step: Step) -> Tensor | None:
    """tflite-micro gives int4 weights a scale for each channel only in a convolution."""
    if step.kind != "FULLY_CONNECTED":
        return None
    (source, weights, bias), (units, depth) = step.inputs, step.inputs[1].shape
    rows = source.size // depth
    inputs = [r.reshape(source, (1, rows, 1, depth)), r.reshape(weights, (units, 1, 1, depth)), bias]
    result = r.add(
        "CONV_2D", inputs, (1, rows, 1, units), activation=step.activation, padding="VALID", stride_h=1, stride_w=1
    )
    return r.reshape(result, step.output.shape)
