"""Layers from int8 to int8 as ONNX defines them: the real result, rounded once to the nearest step.

Each is given a step, its inputs and the output's scale, and returns None if it has no integer form for them.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tinyq.formula.expression import Expr, literal, maximum, minimum, select
from tinyq.formula.float_math import bits_of
from tinyq.frontends.network import FILTERS, Step
from tinyq.frontends.tflite.steps import lower_step
from tinyq.graph import Array, Quantization, Tensor, constant
from tinyq.layers.builder import Builder, zero_value
from tinyq.layers.reductions import emit_sum, reduced_blocks
from tinyq.layers.scaling import centred, real_value, scale_and_zero, stored
from tinyq.ops.elementwise import Meaning, Quantizing, ScaledProduct, Slopes
from tinyq.ops.reduction import Sum
from tinyq.ops.requantization import Requantization

INT8 = np.dtype(np.int8)
IntegerLayer = Callable[[Builder, Step, Sequence[Tensor], Tensor], Tensor | None]

_NO_FRACTION = 1.5 * 2**23  # a float32 near this has steps of 1, so adding it rounds, and the low bits count
_FINE_PROBABILITY = Quantization((2.0**-16,), -32768)
_OF_TWO: dict[str, Callable[[Expr, Expr], Expr]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": operator.truediv,
    "MAXIMUM": maximum,
    "MINIMUM": minimum,
}


def nearest(value: Expr, output: Tensor) -> Expr:
    """QuantizeLinear: a float32 division, with ties to even. A NaN gives the lowest value."""
    scale, zero = scale_and_zero(output)
    steps = value / scale
    bounded = minimum(select(steps > -128.0 - zero, steps, -128.0 - zero), 127.0 - zero)
    return (bounded + _NO_FRACTION).reinterpret(np.int32) - (bits_of(_NO_FRACTION) - zero)


def convert(b: Builder, source: Tensor, output: Tensor) -> Tensor:
    """From float32 or any scale, to float32 or int8."""
    if output.dtype.kind == "f":
        return b.map(lambda x: real_value(x, source), [source], output)
    meaning = Quantizing() if source.dtype.kind == "f" else None
    return b.map(lambda x: nearest(real_value(x, source), output), [source], output, meaning)


def _whole_numbers(tensor: Tensor, axis: int | None = None) -> Array:
    """The whole numbers that a dequantized constant was made of."""
    assert tensor.quantization
    scales = np.reshape(tensor.quantization.scales, [-1 if own == axis else 1 for own in range(len(tensor.shape))])
    return np.rint(np.asarray(tensor.data) / scales)


def as_bytes(tensor: Tensor) -> Tensor:
    """A dequantized constant with one scale as an int8 again, if it fits one. Any other tensor stays as it is."""
    own = tensor.quantization
    if tensor.dtype.kind != "f" or own is None or len(set(own.scales)) > 1:
        return tensor
    steps = _whole_numbers(replace(tensor, quantization=Quantization(own.scales[:1])))
    low, high = int(steps.min(initial=0)), int(steps.max(initial=0))
    zero = min(max(0, -128 - low), 127 - high)
    data = (steps + zero).clip(-128, 127).astype(np.int8)
    return constant(tensor.name, data, Quantization(own.scales[:1], zero)) if high - low < 256 else tensor


def _rescaled(value: Expr, ratio: float, output: Tensor) -> Expr:
    rule = _rule(ratio, output)
    return stored(rule.scaled(value, *(literal(own[0], own.dtype) for own in rule.operands.values())), output)


def _rule(ratio: float, output: Tensor) -> Requantization:
    return Requantization(np.array([ratio]), zero_value(output), -128, 127, INT8).rounding_once()


def weighted(b: Builder, step: Step, inputs: Sequence[Tensor], like: Tensor) -> Tensor | None:
    source, weights, bias = inputs
    own = weights.quantization
    if source.dtype != INT8 or own is None:
        return None
    steps = _whole_numbers(weights, own.axis)
    sums = np.rint(np.asarray(bias.data, np.float64) / (np.array(own.scales) * scale_and_zero(source)[0]))
    if np.abs(steps + 0.5).max() > 128 or np.abs(sums).max() > 2**31:
        return None
    is_narrow = -128 <= steps.min() <= steps.max() < 128  # weights that had a zero point may need a ninth bit
    weights = constant(weights.name, steps.astype(np.int8 if is_narrow else np.int16), own)
    sums = sums.clip(max=2**31 - 1)
    return lower_step(b, step, [source, weights, constant(bias.name, sums.astype(np.int32))], like)


def matmul(b: Builder, step: Step, inputs: Sequence[Tensor], like: Tensor) -> Tensor | None:
    inputs = list(map(as_bytes, inputs))
    return lower_step(b, step, inputs, like) if all(tensor.dtype == INT8 for tensor in inputs) else None


def of_two(b: Builder, step: Step, inputs: Sequence[Tensor], like: Tensor) -> Tensor | None:
    """The passes find an integer form with the same results for a float formula of two bytes that is nearly linear."""
    first, second = map(as_bytes, inputs)
    output, are_bytes = replace(like), first.dtype == second.dtype == INT8
    if step.kind == "MUL" and are_bytes and min(first.size, second.size) > 1:
        ratio = scale_and_zero(first)[0] * scale_and_zero(second)[0] / scale_and_zero(output)[0]
        rule = _rule(ratio, output)
        product = None if rule.rule.float_type else ScaledProduct((zero_value(first), zero_value(second)), rule)

        def multiply(x: Expr, y: Expr) -> Expr:
            return _rescaled(centred(x, first) * centred(y, second), ratio, output)

        return b.map(multiply, [first, second], output, product)
    signs = {"ADD": (1.0, 1.0), "SUB": (1.0, -1.0)}.get(step.kind)
    meaning: Meaning | None = Slopes(signs, -128, 127) if signs and are_bytes else None

    def combined(x: Expr, y: Expr) -> Expr:
        return nearest(_OF_TWO[step.kind](real_value(x, first), real_value(y, second)), output)

    return b.map(combined, [first, second], output, meaning)


def summed(b: Builder, step: Step, inputs: Sequence[Tensor], like: Tensor) -> Tensor | None:
    source, axes = inputs[0], np.asarray(inputs[1].data).tolist()
    if source.dtype != INT8:
        return None
    source, blocks, _ = reduced_blocks(b, source, axes, keep_dims=True)
    (scale, zero), count, output = scale_and_zero(source), blocks[1], replace(like)
    ratio = scale / scale_and_zero(output)[0] / (count if step.kind == "MEAN" else 1)
    totals = emit_sum(b, Sum(*blocks), source, output.shape)
    return b.map(lambda total: _rescaled(total - zero * count, ratio, output), [totals], output)


def average_pool(b: Builder, step: Step, inputs: Sequence[Tensor], like: Tensor) -> Tensor | None:
    """One that changes the scale is a depthwise convolution by ones, unless padding makes its windows unequal."""
    (source,), options = inputs, step.options
    if source.dtype != INT8 or (source.quantization != like.quantization and options["padding"] == "SAME"):
        return None
    if source.quantization == like.quantization:
        return lower_step(b, step, inputs, like)
    shape = (1, options["filter_h"], options["filter_w"], source.shape[3])
    ones = b.constant("ones", np.ones(shape, np.int8), Quantization((1 / math.prod(shape[1:3]),)))
    operands = [source, ones, b.constant("bias", np.zeros(shape[3], np.int32))]
    return lower_step(b, replace(step, kind="DEPTHWISE_CONV_2D"), operands, like)


def softmax(b: Builder, step: Step, inputs: Sequence[Tensor], like: Tensor) -> Tensor | None:
    """ONNX lets the output have any scale, so the probabilities are first found to 16 bits."""
    if inputs[0].dtype != INT8:
        return None
    fine = lower_step(b, step, inputs, b.temporary("probabilities", like.shape, np.int16, _FINE_PROBABILITY))
    ratio = _FINE_PROBABILITY.scale / scale_and_zero(like)[0]
    return b.map(lambda x: _rescaled(centred(x, fine), ratio, like), [fine], replace(like))


def normalize(b: Builder, step: Step, inputs: Sequence[Tensor], like: Tensor) -> Tensor | None:
    return lower_step(b, step, inputs, like) if inputs[0].dtype == INT8 else None


INTEGER_LAYERS: dict[str, IntegerLayer] = {
    **dict.fromkeys(FILTERS, weighted),
    **dict.fromkeys(_OF_TWO, of_two),
    "BATCH_MATMUL": matmul,
    "MEAN": summed,
    "SUM": summed,
    "AVERAGE_POOL_2D": average_pool,
    "SOFTMAX": softmax,
    "NORMALIZE": normalize,
}
