"""Layers that change an image's size: by resampling, or by trading pixels for channels or for a batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from tinyq.formula.expression import minimum
from tinyq.graph import Array, Tensor
from tinyq.layers.blockers import SHRINK, require
from tinyq.layers.builder import Builder, Output, zero_value
from tinyq.layers.movement import Widths, paired, take_along_axes
from tinyq.layers.windows import MAX_REACH, require_image
from tinyq.ops.movement import Pad, padded
from tinyq.ops.resampling import ONE, Bilinear


@dataclass(frozen=True)
class _Stretch:
    """Where the positions along one axis of the output lie in the input."""

    size: int
    new_size: int
    align_corners: bool
    half_pixel_centers: bool

    @property
    def spans(self) -> tuple[int, int]:
        inset = self.align_corners and self.new_size > 1
        return self.size - inset, self.new_size - inset

    def centres(self) -> Array:
        centres = np.arange(self.new_size, dtype=np.float32) + np.float32(self.half_pixel_centers / 2)
        return centres * np.float32(self.spans[0] / self.spans[1])

    def nearest(self) -> list[int]:
        positions = self.centres().astype(np.float64) + self.align_corners / 2
        return np.minimum(positions.astype(np.int64), self.size - 1).tolist()

    def positions(self) -> Array:
        return self.centres() - np.float32(self.half_pixel_centers / 2)

    def in_fixed_point(self, rounds_once: bool) -> tuple[int, ...]:
        """TFLite rounds the step from one position to the next, so its positions drift along the axis."""
        if rounds_once:
            positions = np.rint(self.positions() * ONE).astype(np.int64)
        else:
            step = (ONE * self.spans[0] + self.spans[1] // 2) // self.spans[1]
            positions = np.arange(self.new_size) * step + (step // 2 - ONE // 2) * self.half_pixel_centers
        return tuple(positions.clip(0, (self.size - 1) * ONE).tolist())

    def neighbours(self) -> list[tuple[list[int], Array]]:
        """The inputs before each position and their weights, and then those after it."""
        positions = self.positions()
        first, second = (side(positions).clip(0, self.size - 1) for side in (np.floor, np.ceil))
        weight = positions - first
        return [(first.astype(int).tolist(), 1 - weight), (second.astype(int).tolist(), weight)]


def resize(
    b: Builder,
    image: Tensor,
    sizes: Sequence[int],
    wanted: Output,
    *,
    bilinear: bool,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Tensor:
    require_image(image)
    require(len(sizes) == 2, "a new size has rows and columns", sizes[:8])
    require(max(sizes) <= MAX_REACH, f"a resized side is at most {MAX_REACH:,}", sizes, SHRINK)
    shape = (image.shape[0], *sizes, image.shape[3])
    output = b.output(wanted, shape, image)
    require(output.shape == shape, f"the output has the shape {list(shape)}", list(output.shape))
    y, x = (_Stretch(image.shape[axis], shape[axis], align_corners, half_pixel_centers) for axis in (1, 2))
    if not bilinear:
        return take_along_axes(b, image, {1: y.nearest(), 2: x.nearest()}, output)
    if b.rounding.unsigned:
        real = b.map(lambda q: q.cast(np.int32) + 128, [image], b.temporary("real", image.shape, np.float32))
        blend = _float_bilinear(b, real, y, x, b.temporary_like("blend", shape, real))
        return b.map(lambda value: minimum((value + 0.5).cast(np.int32), 255) - 128, [blend], output)
    if image.dtype != np.float32:
        return b.emit(Bilinear(*(axis.in_fixed_point(b.rounding.rounds_once) for axis in (y, x))), [image], output)
    return _float_bilinear(b, image, y, x, output)


def _float_bilinear(b: Builder, image: Tensor, y: _Stretch, x: _Stretch, output: Tensor) -> Tensor:
    """Adds a corner at a time, in the interpreters' order."""
    total = b.constant("zero", np.zeros(1, np.float32))
    for count, ((column, across), (row, down)) in enumerate(product(x.neighbours(), y.neighbours()), start=1):
        corner = take_along_axes(b, image, {1: row, 2: column}, b.temporary_like("corner", output.shape, image))
        weights = b.constant("down", down.reshape(-1, 1, 1)), b.constant("across", across.reshape(-1, 1))
        result = output if count == 4 else b.temporary_like("blend", output.shape, image)
        total = b.map(lambda pixel, so_far, y, x: so_far + pixel * y * x, [corner, total, *weights], result)
    return total


def space_to_depth(b: Builder, image: Tensor, wanted: Output, *, block_size: int) -> Tensor:
    require_image(image)
    (batch, height, width, channels), block = image.shape, block_size
    require(block > 0 and height % block == width % block == 0, f"blocks divide {height} by {width}", block)
    blocks = b.reshape(image, (batch * height // block, block, width // block, block * channels))
    output = b.output(wanted, (batch, height // block, width // block, channels * block**2), image)
    return b.transpose(blocks, (0, 2, 1, 3), output)


def depth_to_space(b: Builder, image: Tensor, wanted: Output, *, block_size: int) -> Tensor:
    require_image(image)
    (batch, height, width, channels), block = image.shape, block_size
    require(block > 0 and channels % block**2 == 0, f"a block's pixels divide {channels} channels", block)
    blocks = b.reshape(image, (batch * height, width, block, channels // block))
    output = b.output(wanted, (batch, height * block, width * block, channels // block**2), image)
    return b.transpose(blocks, (0, 2, 1, 3), output)


def _borders(source: Tensor, blocks: Sequence[int], widths: Widths) -> tuple[tuple[int, int], ...]:
    require(len(source.shape) in (3, 4), "the input has 3 or 4 axes", list(source.shape))
    require(len(blocks) == len(source.shape) - 2 and min(blocks) > 0, "each inner axis has a block size", blocks[:8])
    return paired(widths, len(blocks))


def space_to_batch(b: Builder, source: Tensor, blocks: Sequence[int], paddings: Widths, wanted: Output) -> Tensor:
    widths = _borders(source, blocks, paddings)
    batch, *sizes, channels = source.shape
    sizes = list(padded(sizes, widths))
    splits = [(size // block, block) for size, block in zip(sizes, blocks, strict=True)]
    require([math.prod(split) for split in splits] == sizes, f"blocks divide the padded {sizes}", blocks)
    output = b.output(wanted, (batch * math.prod(blocks), *(count for count, _ in splits), channels), source)
    if any(map(any, widths)):
        larger = b.temporary_like("padded", (batch, *sizes, channels), source)
        source = b.emit(Pad(((0, 0), *widths, (0, 0)), zero_value(output)), [source], larger)
    split = b.reshape(source, (batch, *sum(splits, ()), channels))
    return b.transpose(split, (2, 0, 1, 3) if len(blocks) == 1 else (2, 4, 0, 1, 3, 5), output)


def batch_to_space(b: Builder, source: Tensor, blocks: Sequence[int], widths: Widths, wanted: Output) -> Tensor:
    crops = _borders(source, blocks, widths)
    count, *sizes, channels = source.shape
    batch, rest = divmod(count, math.prod(blocks))
    require(rest == 0, f"blocks divide a batch of {count}", blocks)
    whole = [size * block for size, block in zip(sizes, blocks, strict=True)]
    kept = [range(before, size - after) for size, (before, after) in zip(whole, crops, strict=True)]
    output = b.output(wanted, (batch, *map(len, kept), channels), source)
    split = b.reshape(source, (*blocks, batch, *sizes, channels))
    merged = b.transpose(split, (1, 2, 0, 3) if len(blocks) == 1 else (2, 3, 0, 4, 1, 5))
    return b.slice(b.reshape(merged, (batch, *whole, channels)), dict(enumerate(kept, 1)), output)
