"""Average and maximum pools."""

from collections.abc import Sequence

import numpy as np

from tinyq.formula.expression import Expr, clamp
from tinyq.graph import Tensor
from tinyq.layers.blockers import SHRINK, require
from tinyq.layers.builder import Builder, Output
from tinyq.layers.reductions import emit_sum
from tinyq.layers.scaling import LARGEST_FLOAT, activation_range, float_range, require_same_scale, type_range
from tinyq.layers.windows import Sliding, emit_for_each_image, require_image, sliding_window
from tinyq.ops.convolution import Depthwise
from tinyq.ops.elementwise import Slopes
from tinyq.ops.movement import Pad, Strided, c_order_strides, padded
from tinyq.ops.pooling import AveragePool, MaxPool, rounded_average
from tinyq.ops.reduction import Maximum, Sum
from tinyq.ops.window import Window

MAX_POOL_TAPS = np.iinfo(np.uint16).max  # so that a window of int16 sums within an int32


def pool(
    b: Builder,
    image: Tensor,
    wanted: Output,
    *,
    kernel: Sequence[int],
    sliding: Sliding,
    average: bool,
    activation: str = "NONE",
) -> Tensor:
    """The average or the maximum of each window, in which padding takes no part."""
    require_image(image)
    window, output = sliding_window(b, image, kernel, sliding, wanted, image.shape[3])
    require_same_scale(image, output)
    fits = window.taps <= MAX_POOL_TAPS or _is_global(window)
    require(fits, f"a pool's window has at most {MAX_POOL_TAPS:,} pixels", window.taps, SHRINK)
    return (_average if average else _largest)(b, image, window, output, activation)


def _is_global(window: Window) -> bool:
    return all(axis.output_size == 1 and axis.kernel - axis.pad >= axis.size for axis in (window.y, window.x))


def _reduce_float_windows(b: Builder, image: Tensor, window: Window, op: type[Sum | Maximum], padding: float) -> Tensor:
    """Lays each window's pixels side by side, in the interpreters' order, and reduces them."""
    y, x, batch, channels = window.y, window.x, image.shape[0], window.channels
    image = b.reshape(image, (batch, y.size, x.size, channels))
    if window.is_padded:
        larger = b.temporary_like("padded", padded(image.shape, window.pad_widths), image)
        image = b.emit(Pad(window.pad_widths, padding), [image], larger)
    whole, row, pixel, _ = c_order_strides(image.shape)
    shape = [batch, y.output_size, x.output_size, y.kernel, x.kernel, channels]
    gather = Strided(0, tuple(shape), (whole, row * y.stride, pixel * x.stride, row, pixel, 1))
    taps = b.emit(gather, [image], b.temporary_like("taps", shape, image))
    reduced = b.temporary_like("pooled", [*shape[:3], channels], image)
    return b.emit(op(reduced.size // channels, window.taps, channels), [taps], reduced)


def _largest(b: Builder, image: Tensor, window: Window, output: Tensor, activation: str) -> Tensor:
    if image.dtype == np.float32:
        largest = _reduce_float_windows(b, image, window, Maximum, -LARGEST_FLOAT)
        return b.map(lambda x: clamp(x, *float_range(activation)), [largest], output)
    bounds = activation_range(activation, output)
    if _is_global(window) and bounds == type_range(output.dtype):
        return b.emit(Maximum(image.shape[0], window.y.size * window.x.size, window.channels), [image], output)
    return emit_for_each_image(b, MaxPool(window, *bounds), [image], output)


def _counts(b: Builder, window: Window, sums: Tensor) -> Tensor:
    """How many pixels each of those sums has."""
    rows, columns = (list(map(len, axis.taps_inside())) for axis in (window.y, window.x))
    taps = np.outer(rows, columns).astype(sums.dtype)
    return b.constant("counts", taps.reshape(*sums.shape[1:3], 1) if np.ptp(taps) else taps[0, :1])


def _unsigned_average(b: Builder, image: Tensor, window: Window, output: Tensor, bounds: tuple[int, int]) -> Tensor:
    """Ties go upward, since no uint8 is negative."""
    shape = (image.shape[0], window.y.output_size, window.x.output_size, window.channels)
    if _is_global(window):
        sums = emit_sum(b, Sum(shape[0], window.y.size * window.x.size, window.channels), image, shape)
    else:
        ones = b.constant("ones", np.ones((1, window.y.kernel, window.x.kernel, window.channels), np.int8))
        operands = [image, ones, b.constant("bias", np.zeros(window.channels, np.int32))]
        sums = emit_for_each_image(b, Depthwise(window, 0, None), operands, b.temporary("sums", shape, np.int32))
    sums = b.reshape(sums, output.shape)

    def average(total: Expr, count: Expr) -> Expr:
        return clamp((total + count * 128 + (count >> 1)) / count - 128, *bounds)

    return b.map(average, [sums, _counts(b, window, sums)], output)


def _average(b: Builder, image: Tensor, window: Window, output: Tensor, activation: str) -> Tensor:
    if image.dtype == np.float32:
        sums = b.reshape(_reduce_float_windows(b, image, window, Sum, 0), output.shape)
        counts = _counts(b, window, sums)
        return b.map(lambda total, count: clamp(total / count, *float_range(activation)), [sums, counts], output)
    bounds = activation_range(activation, output)
    if b.rounding.unsigned:
        return _unsigned_average(b, image, window, output, bounds)
    if not _is_global(window):
        return emit_for_each_image(b, AveragePool(window, *bounds), [image], output)
    count = window.y.size * window.x.size
    totals = emit_sum(b, Sum(image.shape[0], count, window.channels), image, output.shape)
    slopes = Slopes((1 / count,), *bounds)
    return b.map(lambda total: clamp(rounded_average(total, count), *bounds), [totals], output, slopes)
