"""Takes some of a tensor's channels apart, for a layer of which only a share trains, and joins them again."""

import math
from collections.abc import Sequence

import numpy as np

from tinyq.graph import Shape, Tensor
from tinyq.layers.builder import Builder
from tinyq.ops.movement import Concatenate, Take


def take_channels(b: Builder, tensor: Tensor, channels: Sequence[int], total: int) -> Tensor:
    """The tensor has `total` channels, whatever its shape says."""
    pixels = tensor.size // total
    if list(channels) == list(range(total)):
        return tensor
    taken = b.temporary_like("part", (pixels, len(channels)), tensor)
    return b.emit(Take(1, tuple(channels)), [b.reshape(tensor, (pixels, total))], taken)


def join_channels(b: Builder, pieces: Sequence[Tensor], channels: Sequence[Sequence[int]], shape: Shape) -> Tensor:
    if len(pieces) == 1:
        return b.reshape(pieces[0], shape)
    order = np.argsort(np.concatenate(channels)).tolist()
    pixels = math.prod(shape) // len(order)
    joined = b.emit(Concatenate(pixels), pieces, b.temporary("parts", (pixels, len(order)), pieces[0].dtype))
    return b.reshape(take_channels(b, joined, order, len(order)), shape)
