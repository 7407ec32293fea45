"""Convolutions and dense layers."""

from dataclasses import replace

import numpy as np

from tinyq.formula.expression import Expr
from tinyq.graph import Array, Tensor, constant
from tinyq.layers.blockers import CALIBRATE, QUANTIZE_FULLY, Refusal, require
from tinyq.layers.builder import Builder, Output, zero_value
from tinyq.layers.products import multiply_matrices, scaled_total
from tinyq.layers.scaling import activation_range, checked_multiplier, float_range, require_symmetric, scale_and_zero
from tinyq.layers.windows import Sliding, emit_for_each_image, require_image, sliding_window
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.float_filter import FloatFilter
from tinyq.ops.movement import Concatenate
from tinyq.ops.reduction import Sum
from tinyq.ops.requantization import Requantization, Rule
from tinyq.ops.window import Axis, Window

ACCUMULATORS = {"int8": "int32", "int16": "int64", "float32": "float32"}  # by the input's type
_WIDE_BIAS_BITS = 47  # leaves an int64 room for the 16-bit multiplier
_WIDE_MULTIPLIER_BITS = 14


def centred_weights(b: Builder, weights: Tensor) -> Tensor:
    """Takes the zero point off constant int8 weights, which may make them wide."""
    own = weights.quantization
    if weights.data is None or weights.dtype != np.int8 or own is None or own.zero_point == 0:
        return weights

    def centred() -> Tensor:
        values = np.asarray(weights.data, np.int16) - own.zero_point
        is_narrow = values.min() >= -128 and values.max() <= 127
        return constant(weights.name, values.astype(np.int8) if is_narrow else values, replace(own, zero_point=0))

    return b.shared(weights, "centred", centred)


def _is_wide(weights: Tensor) -> bool:
    """Whether they are int8 weights that lost a zero point, and so need a ninth bit."""
    return weights.dtype == np.int16 and weights.data is not None and np.abs(weights.data, dtype=int).max() <= 255


def weight_scales(weights: Tensor, axis: int, may_have_zero: bool = False) -> Array:
    """A float64 for each output channel, of weights that must be int8 or wide."""
    quantization = weights.quantization
    if quantization is None or not (weights.dtype == np.int8 or _is_wide(weights)):
        found = f"{weights.dtype} weights" + (" with no scale" if quantization is None else "")
        raise Refusal("weights are quantized to int8", found, QUANTIZE_FULLY)
    zero = quantization.zero_point
    is_allowed = zero == 0 or (may_have_zero and weights.dtype == np.int8)
    require(is_allowed, "weights have a zero point of 0", zero, QUANTIZE_FULLY)
    per_channel = len(quantization.scales) > 1
    require(not per_channel or quantization.axis == axis, f"weight scales run along axis {axis}", quantization.axis)
    return np.broadcast_to(np.array(quantization.scales), weights.shape[axis])


def filter_bias(b: Builder, bias: Tensor | None, image: Tensor, channels: int) -> Tensor:
    """The layer's bias, checked, or zeros where it has none."""
    if bias is None:
        is_wide = image.dtype == np.int16 and not b.rounding.narrow_missing_bias
        return b.constant("bias", np.zeros(channels, np.int64 if is_wide else np.int32))
    allowed = ("int32", "int64") if image.dtype == np.int16 else ("int32",)
    require(bias.dtype.name in allowed, f"the bias is {' or '.join(allowed)}", bias.dtype, QUANTIZE_FULLY)
    require(bias.size == channels, f"there is a bias for each of {channels} channels", bias.size)
    if bias.dtype == np.int64:
        largest = np.inf if bias.data is None else np.abs(bias.data.astype(np.float64)).max()
        require(largest < 2**_WIDE_BIAS_BITS, f"an int64 bias is a constant below 2^{_WIDE_BIAS_BITS}", largest)
    return b.reshape(bias, (bias.size,))


def float_operands(b: Builder, weights: Tensor, bias: Tensor | None, channels: int) -> list[Tensor]:
    """A float32 layer's weights and bias, checked."""
    bias = bias or b.constant("bias", np.zeros(channels, np.float32))
    is_float = weights.dtype == bias.dtype == np.float32
    require(is_float, "a float32 layer has float32 parameters", f"{weights.dtype} and {bias.dtype}", QUANTIZE_FULLY)
    require(bias.size == channels, f"there is a bias for each of {channels} channels", bias.size)
    return [weights, b.reshape(bias, (channels,))]


def filter_requantization(
    b: Builder, accumulator_scales: Array, bias: Tensor, output: Tensor, activation: str, rule: Rule | None = None
) -> Requantization:
    """`accumulator_scales` are the input's scale times the weights'."""
    scale, zero = scale_and_zero(output)
    if b.rounding.unsigned and rule is None:
        accumulator_scales = accumulator_scales.astype(np.float32).astype(np.float64)
    scales = accumulator_scales / scale
    _, exponent = checked_multiplier(float(scales.max()))
    rule = rule or b.rounding.filter_rule or (Rule.FIXED_WIDE if bias.dtype == np.int64 else Rule.FIXED)
    fits = rule is not Rule.FIXED_WIDE or exponent <= _WIDE_MULTIPLIER_BITS
    require(fits, f"a ratio of scales is below 2^{_WIDE_MULTIPLIER_BITS}", f"{scales.max():.3g}", CALIBRATE)
    scaling = Requantization(scales, zero, *activation_range(activation, output), output.dtype, rule)
    return scaling.rounding_once() if b.rounding.rounds_once else scaling


def convolution(
    b: Builder,
    image: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    wanted: Output,
    *,
    sliding: Sliding,
    activation: str = "NONE",
    depthwise: bool = False,
) -> Tensor:
    """Weights are (filters, rows, columns, channels / groups), or if `depthwise`, (1, rows, columns, filters)."""
    require_image(image)
    require_image(weights, "weight tensor")
    filters, *kernel, depth = weights.shape
    channels, count = image.shape[3], depth if depthwise else filters
    window, output = sliding_window(b, image, kernel, sliding, wanted, count)
    ratio, rest = divmod(depth, channels) if depthwise else divmod(channels, depth)
    found = f"{channels} channels and weights {list(weights.shape)}"
    if depthwise:
        require(rest == 0 and filters == 1, "each input channel has the same number of filters", found)
    else:
        require(rest == 0 and filters % ratio == 0, "channels divide evenly into groups", found)
    weights = b.reshape(weights, (filters, window.y.kernel, window.x.kernel, depth))
    if image.dtype == np.float32:
        float_op = FloatFilter(window, float_range(activation), channels if depthwise else ratio, depthwise)
        return emit_for_each_image(b, float_op, [image, *float_operands(b, weights, bias, count)], output)
    require_symmetric(image, output)
    weights = centred_weights(b, weights)
    (scale, zero), scales = scale_and_zero(image), weight_scales(weights, 3 if depthwise else 0)
    bias = filter_bias(b, bias, image, count)
    scaling = filter_requantization(b, scale * scales, bias, output, activation)
    op = (Depthwise if depthwise else Convolution)(window, zero, scaling, ratio)
    return emit_for_each_image(b, op, [image, weights, bias], output)


def row_window(source: Tensor, depth: int) -> Window:
    rows = source.size // depth
    return Window(Axis(rows, rows), Axis(1, 1), depth)


def row_filter(source: Tensor, depth: int, requantization: Requantization | None) -> Convolution:
    """Multiplies each run of `depth` elements of the source by weights of shape (units, 1, 1, depth)."""
    return Convolution(row_window(source, depth), scale_and_zero(source)[1], requantization)


def multiply_rows(
    b: Builder, left: Tensor, weights: Tensor, bias: Tensor, scaling: Requantization, output: Tensor
) -> Tensor:
    """A dense layer whose weights may be computed at run time."""
    weights = centred_weights(b, weights)
    (units, _, _, depth), offset = weights.shape, -zero_value(weights)
    has_one_scale, is_product = np.ptp(scaling.scales) == 0, weights.dtype == left.dtype and not weights.is_constant
    if offset == 0 and (weights.dtype == np.int8 or _is_wide(weights)) and not (is_product and has_one_scale):
        return b.emit(row_filter(left, depth, scaling), [left, weights, bias], output)
    require(has_one_scale, "weights that are computed at run time have one scale", weights)
    rows = left.size // depth
    shaped = output if output.shape[-2:] == (rows, units) else b.temporary_like("product", (rows, units), output)
    if is_product:
        matrices = b.reshape(left, (rows, depth)), b.reshape(weights, (units, depth))
        result = multiply_matrices(b, *matrices, bias, scaling, shaped)
    else:
        result = _multiply_by_planes(b, left, weights, bias, scaling, shaped)
    return result if shaped is output else b.emit(Concatenate(1), [result], output)


def _multiply_by_planes(
    b: Builder, left: Tensor, weights: Tensor, bias: Tensor, scaling: Requantization, output: Tensor
) -> Tensor:
    """Filters need int8 weights with no zero point, so others are split: weight - zero = 256 * high + low + offset."""
    (units, _, _, depth), rows, offset = weights.shape, output.shape[-2], -zero_value(weights)
    planes = [weights]
    if weights.dtype == np.int16:
        offset = 128
        halves = (lambda w: (w.cast(np.int32) & 255) - 128, lambda w: w.cast(np.int32) >> 8)
        planes = [b.map(half, [weights], b.temporary("half", weights.shape, np.int8)) for half in halves]
    biases = bias, b.constant("bias", np.zeros(units, bias.dtype))
    sums = [
        b.emit(row_filter(left, depth, None), [left, plane, own], b.temporary("sums", (rows, units), bias.dtype))
        for plane, own in zip(planes, biases, strict=False)
    ]
    row_sums = b.emit(Sum(rows, depth, 1), [left], b.temporary("row_sums", (rows, 1), bias.dtype))
    wrapping = np.dtype(f"u{bias.dtype.itemsize}")
    modulus = 1 << 8 * wrapping.itemsize

    def finish(row_sum: Expr, *parts: Expr) -> Expr:
        total = (row_sum.cast(wrapping) - scale_and_zero(left)[1] * depth % modulus) * (offset % modulus)
        for place, part in enumerate(parts):
            total = total + (part.cast(wrapping) << 8 * place)
        return scaled_total(total.cast(bias.dtype), scaling, output)

    return b.map(finish, [row_sums, *sums], output)


def dense(
    b: Builder,
    source: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    wanted: Output,
    *,
    activation: str = "NONE",
    keep_num_dims: bool = False,
) -> Tensor:
    """Weights are (units, depth). The result is (rows, units), unless it keeps the source's leading axes."""
    require(len(weights.shape) == 2, "the weight tensor has 2 axes", list(weights.shape))
    units, depth = weights.shape
    require(source.size % depth == 0, f"the input divides into rows of {depth}", list(source.shape))
    leading = source.shape[:-1] if keep_num_dims and source.shape[-1:] == (depth,) else (source.size // depth,)
    output = b.output(wanted, (*leading, units), source)
    if source.dtype == np.float32:
        operands = float_operands(b, b.reshape(weights, (units, 1, 1, depth)), bias, units)
        return b.emit(FloatFilter(row_window(source, depth), float_range(activation)), [source, *operands], output)
    require_symmetric(source, output)
    rule = b.rounding.dense_rule
    if source.dtype == weights.dtype == np.int16:  # as in attention; only LiteRT has it, and in fixed point
        rule = None
        require_symmetric(weights)
        products = np.full(units, scale_and_zero(weights)[0] * scale_and_zero(source)[0])
    else:
        products = weight_scales(weights, 0, may_have_zero=True) * scale_and_zero(source)[0]
    bias = filter_bias(b, bias, source, units)
    if b.rounding.float32_ratios and weights.quantization and len(weights.quantization.scales) == 1:
        products = products.astype(np.float32).astype(np.float64)
    scaling = filter_requantization(b, products, bias, output, activation, rule)
    return multiply_rows(b, source, b.reshape(weights, (units, 1, 1, depth)), bias, scaling, output)
