"""The geometry that convolutions and pools share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tinyq.graph import Array, Node, Rows, RowUse
from tinyq.integers import ceil_div


@dataclass(frozen=True)
class Axis:
    """Output position i reads input positions i * stride - pad + k * dilation, for k below `kernel`.

    Positions outside the input are padding. The padding on either side is always less than `reach`.
    """

    size: int
    output_size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def extent(self, outputs: int) -> int:
        """The input positions, padding included, that so many neighbouring outputs span."""
        return (outputs - 1) * self.stride + self.reach

    @property
    def pad_after(self) -> int:
        return max(0, self.extent(self.output_size) - self.pad - self.size)

    @property
    def padded_size(self) -> int:
        return self.pad + self.size + self.pad_after

    @property
    def row_use(self) -> RowUse:
        return RowUse(self.size, self.stride, self.reach, self.pad)

    def band(self, outputs: range) -> Self:
        """The geometry of these outputs alone, over just the inputs that they read."""
        inputs = self.row_use.span(outputs)
        return replace(
            self, size=len(inputs), output_size=len(outputs), pad=max(0, self.pad - outputs.start * self.stride)
        )

    def taps_inside(self) -> list[range]:
        """For each output, the taps that are not padding."""
        overhangs = (self.pad - output * self.stride for output in range(self.output_size))
        return [
            range(
                max(0, ceil_div(before, self.dilation)), min(self.kernel, ceil_div(before + self.size, self.dilation))
            )
            for before in overhangs
        ]

    def tap(self, k: int) -> slice:
        """Where tap k of each output lies in the padded input."""
        first = k * self.dilation
        return slice(first, first + (self.output_size - 1) * self.stride + 1, self.stride)


@dataclass(frozen=True)
class Window:
    """A window that slides over one image of y.size rows, x.size columns and `channels` channels.

    The tensors' own shapes may differ from that as long as their sizes agree: a dense layer is a column of pixels.
    """

    y: Axis
    x: Axis
    channels: int

    @property
    def taps(self) -> int:
        return self.y.kernel * self.x.kernel

    @property
    def output_pixels(self) -> int:
        return self.y.output_size * self.x.output_size

    @property
    def pad_widths(self) -> tuple[tuple[int, int], ...]:
        """Before and after each axis of a batch of images."""
        return (0, 0), (self.y.pad, self.y.pad_after), (self.x.pad, self.x.pad_after), (0, 0)

    @property
    def is_padded(self) -> bool:
        return any(map(any, self.pad_widths))

    @property
    def is_pointwise(self) -> bool:
        """Whether output pixel i reads input pixel i and no other."""
        return all(
            a.kernel == 1 and a.size == a.output_size and (a.stride == 1 or a.size == 1) for a in (self.y, self.x)
        )

    def rows(self, node: Node) -> Rows:
        """For a node that slides it over its first input, and reads any others whole."""
        count = self.y.output_size
        return Rows(count, (self.y.row_use, *(None for _ in node.inputs[1:])), (RowUse(count),))

    def band(self, rows: range) -> Self:
        return replace(self, y=self.y.band(rows))

    def tap_views(self, samples: Array, fill: float) -> Iterator[Array]:
        """For each tap in row-major order, what every output reads there: (samples, rows, columns, channels)."""
        images = samples.reshape(len(samples), self.y.size, self.x.size, self.channels)
        if self.is_padded:
            images = np.pad(images, self.pad_widths, constant_values=fill)
        for row in range(self.y.kernel):
            for column in range(self.x.kernel):
                yield images[:, self.y.tap(row), self.x.tap(column)]
