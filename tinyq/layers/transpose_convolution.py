"""A transposed convolution, as plain convolutions and a shuffle.

Along an axis, input i adds tap k to position i * stride + k. So position q * stride + phase is the sum over j of input
q - j times tap j * stride + phase: a convolution over q, with a set of filters for each phase.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinyq.graph import Array, Operator, Tensor
from tinyq.integers import ceil_div
from tinyq.layers.blockers import require
from tinyq.layers.builder import Builder, Output, check_shape, known_values
from tinyq.layers.filters import ACCUMULATORS, centred_weights, filter_bias, filter_requantization, weight_scales
from tinyq.layers.scaling import float_range, require_symmetric, scale_and_zero
from tinyq.layers.windows import Padding, Sliding, emit_for_each_image, require_image, sliding_axis
from tinyq.ops.convolution import Convolution
from tinyq.ops.float_filter import FloatFilter
from tinyq.ops.movement import Concatenate
from tinyq.ops.window import Axis, Window


@dataclass(frozen=True)
class _Phases:
    count: int
    axis: Axis  # of the convolution
    kept: range  # the output's positions among the interleaved results


def _phases(size: int, output_size: int, kernel: int, stride: int, padding: Padding) -> _Phases:
    forward = sliding_axis(output_size, kernel, stride, 1, padding)
    require(forward.output_size == size, f"an output of {output_size} comes from {forward.output_size}", size)
    first, skipped = divmod(forward.pad, stride)
    last = (forward.pad + output_size - 1) // stride
    # Taps of zero let the last window reach the input even where nothing is added to its positions.
    taps = max(ceil_div(kernel, stride), last - size + 2)
    return _Phases(
        stride, Axis(size, last - first + 1, taps, pad=taps - 1 - first), range(skipped, skipped + output_size)
    )


def _idle_taps(phases: _Phases, kernel: int, phase: int) -> int:
    """How many of a phase's first taps are zero, and can go without the padding outgrowing the window."""
    axis = phases.axis
    return min(axis.kernel - ceil_div(kernel - phase, phases.count), axis.pad, axis.kernel - 1 - axis.pad_after)


def _phase_filters(weights: Array, y: _Phases, x: _Phases) -> Array:
    filters, height, width, depth = weights.shape
    shape = (filters, y.axis.kernel, y.count, x.axis.kernel, x.count, depth)
    check_shape(shape, weights.dtype)
    extra = (y.axis.kernel * y.count - height, x.axis.kernel * x.count - width)
    split = np.pad(weights, ((0, 0), (0, extra[0]), (0, extra[1]), (0, 0))).reshape(shape)
    return split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(-1, y.axis.kernel, x.axis.kernel, depth).copy()


def transpose_convolution(
    b: Builder,
    image: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    wanted: Output,
    *,
    sizes: Sequence[int],
    sliding: Sliding,
    activation: str = "NONE",
) -> Tensor:
    """Weights are as a convolution's. `sizes` are the output's rows and columns, over which the window slides."""
    require_image(image)
    require_image(weights, "weight tensor")
    is_float, channels = image.dtype == np.float32, weights.shape[0]
    weights, types = centred_weights(b, weights), ["float32"] if is_float else ["int8", "int16"]
    values = known_values(weights, "weights", (*weights.shape[:3], image.shape[3]), *types)
    output = b.output(wanted, (image.shape[0], *sizes, channels), image)
    require_symmetric(image, output)
    y, x = map(_phases, image.shape[1:3], sizes, weights.shape[1:3], sliding.strides, sliding.paddings)
    filters, accumulator = _phase_filters(values, y, x), ACCUMULATORS[image.dtype.name]
    biases = known_values(bias, "bias", (channels,), accumulator) if bias else np.zeros(channels, accumulator)

    def convolve(own: Array, y_axis: Axis, result: Tensor) -> Tensor:
        phases, window = len(own) // channels, Window(y_axis, x.axis, image.shape[3])
        tiled = b.constant("bias", np.tile(biases, phases))
        op: Operator = FloatFilter(window, float_range(activation))
        if not is_float:
            scale, zero = scale_and_zero(image)
            scales, tiled = np.tile(scale * weight_scales(weights, 0), phases), filter_bias(b, tiled, image, tiled.size)
            op = Convolution(window, zero, filter_requantization(b, scales, tiled, output, activation))
        return emit_for_each_image(b, op, [image, b.constant("filters", own), tiled], result)

    if y.count * x.count == 1:
        return convolve(filters, y.axis, output)
    batch, rows, columns = image.shape[0], y.axis.output_size, x.axis.output_size
    whole = b.temporary_like("uncropped", (batch, rows * y.count, columns * x.count, channels), output)
    whole = output if whole.size == output.size else whole
    idle = [_idle_taps(y, weights.shape[1], phase) for phase in range(y.count)]
    if any(idle) and not is_float:  # a convolution for each phase of the rows, without its taps of zero
        parts = [
            convolve(
                own[:, count:].copy(),
                replace(y.axis, kernel=y.axis.kernel - count, pad=y.axis.pad - count),
                b.temporary_like("phase", (batch, rows, columns, x.count * channels), output),
            )
            for own, count in zip(np.split(filters, y.count), idle, strict=True)
        ]
        whole = b.emit(Concatenate(batch * rows), parts, whole)
    else:
        packed = b.temporary_like("phases", (batch, rows, columns, y.count, x.count, channels), output)
        whole = b.transpose(convolve(filters, y.axis, packed), (0, 1, 3, 2, 4, 5), whole)
    return whole if whole.size == output.size else b.slice(whole, {1: y.kept, 2: x.kept}, output)
