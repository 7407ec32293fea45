"""The geometry of convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinyq.graph import Operator, Tensor
from tinyq.integers import ceil_div
from tinyq.layers.blockers import SHRINK, require
from tinyq.layers.builder import Builder, Output, check_shape
from tinyq.ops.movement import Concatenate
from tinyq.ops.window import Axis, Window

MAX_REACH = 1 << 15
MAX_BATCH = 1024


Padding = str | tuple[int, int]  # "SAME", "VALID", or so many positions before and after


@dataclass(frozen=True)
class Sliding:
    """How a window moves: each pair is for rows and then columns."""

    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    paddings: tuple[Padding, Padding] = ("VALID", "VALID")


def sliding_axis(size: int, kernel: int, stride: int, dilation: int, padding: Padding) -> Axis:
    require(min(kernel, stride, dilation) > 0, "kernel, stride and dilation are positive", (kernel, stride, dilation))
    reach = (kernel - 1) * dilation + 1
    require(max(reach, stride) <= MAX_REACH, f"a window spans at most {MAX_REACH:,}", max(reach, stride), SHRINK)
    if isinstance(padding, str):
        total = max(0, (ceil_div(size, stride) - 1) * stride + reach - size) if padding == "SAME" else 0
        padding = total // 2, total - total // 2
    require(0 <= min(padding) <= max(padding) < reach, f"padding is less than a window of {reach}", padding)
    require(reach <= size + sum(padding), f"an unpadded window fits the input's {size}", reach)
    count = (size + sum(padding) - reach) // stride + 1
    return Axis(size, count, kernel, stride if count > 1 else 1, dilation if kernel > 1 else 1, padding[0])


def require_image(tensor: Tensor, what: str = "input") -> None:
    require(len(tensor.shape) == 4, f"the {what} has 4 axes", list(tensor.shape))


def sliding_window(
    b: Builder, image: Tensor, kernel: Sequence[int], sliding: Sliding, wanted: Output, channels: int
) -> tuple[Window, Tensor]:
    """The window over an image, and its output of so many channels."""
    y, x = map(sliding_axis, image.shape[1:3], kernel, sliding.strides, sliding.dilations, sliding.paddings)
    check_shape((y.padded_size, x.padded_size, image.shape[3]), image.dtype)
    output = b.output(wanted, (image.shape[0], y.output_size, x.output_size, channels), image)
    if y.size == y.kernel == 1:
        y, x = x, Axis(1, 1)  # a sequence runs down the rows, which the planner can stream
    return Window(y, x, image.shape[3]), output


def emit_for_each_image(b: Builder, op: Operator, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
    """A window slides over one image, so a batch takes a node for each."""
    images, *others = inputs
    count = images.shape[0]
    if count == 1:
        return b.emit(op, inputs, output)
    require(count <= MAX_BATCH, f"a batch has at most {MAX_BATCH:,} images", count, "export with a batch size of 1")
    shape = (1, *output.shape[1:]) if output.shape[0] == count else (output.size // count,)
    results = [
        b.emit(op, [b.slice(images, {0: range(i, i + 1)}), *others], b.temporary_like(f"image{i}", shape, output))
        for i in range(count)
    ]
    return b.emit(Concatenate(1), results, output)
