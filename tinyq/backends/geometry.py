"""Where a window meets the image and where it meets padding, for kernels that write the two cases apart."""

from dataclasses import dataclass, replace
from itertools import groupby

from tinyq.graph import Array
from tinyq.integers import ceil_div
from tinyq.ops.convolution import Depthwise, Filter
from tinyq.ops.window import Axis, Window


def cropped(axis: Axis) -> tuple[Axis, slice]:
    """The axis without the outer taps that only ever meet padding, and the taps that are kept."""
    last_start = (axis.output_size - 1) * axis.stride
    first = max(0, ceil_div(axis.pad - last_start, axis.dilation))
    end = max(first + 1, min(axis.kernel, (axis.size - 1 + axis.pad) // axis.dilation + 1))
    kept = replace(axis, kernel=end - first, pad=axis.pad - first * axis.dilation)
    is_axis = first < axis.kernel and max(kept.pad, kept.pad_after) < kept.reach
    return (kept, slice(first, end)) if is_axis else (axis, slice(0, axis.kernel))


def cropped_filters(op: Filter, weights: Array) -> tuple[Window, Array]:
    """The cropped window, and its weights as (output channels, rows, columns, inputs).

    A dilated axis stays whole, since its bands would no longer start at the same input rows.
    """
    (y, rows), (x, columns) = (cropped(a) if a.dilation == 1 else (a, slice(None)) for a in (op.window.y, op.window.x))
    filters = weights.swapaxes(0, 3) if isinstance(op, Depthwise) else weights
    return Window(y, x, op.window.channels), filters[:, rows, columns]


def is_whole_image(window: Window) -> bool:
    """Whether there is one output pixel, with a tap on every input pixel and none on padding."""
    is_covered = all(axis.kernel == axis.size == axis.reach for axis in (window.y, window.x))
    return is_covered and not window.is_padded and window.output_pixels == 1


@dataclass(frozen=True)
class Stretch:
    """Neighbouring outputs whose windows have the same taps inside the image."""

    first_output: int
    outputs: int
    first_input: int
    taps: int


def stretches(axis: Axis) -> list[Stretch]:
    """Of an axis with no dilation. A window that padding cuts short always stands alone."""
    inside = axis.taps_inside()
    runs = [(taps, list(outputs)) for taps, outputs in groupby(range(axis.output_size), inside.__getitem__)]
    return [Stretch(run[0], len(run), run[0] * axis.stride - axis.pad + taps.start, len(taps)) for taps, run in runs]
