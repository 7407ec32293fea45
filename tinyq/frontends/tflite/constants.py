"""A constant's values, however the file packs them: in four bits, as float16, sparse, or as indices into a palette."""

import math

import numpy as np

from tinyq.formats.tflite_file import FileTensor, Palette, Sparsity
from tinyq.graph import Array, Shape
from tinyq.integers import ceil_div
from tinyq.layers.blockers import require
from tinyq.ops.movement import c_order_strides

_NARROW_BITS = {"int4": 4, "int2": 2}


def constant_values(entry: FileTensor, dtype: np.dtype, channel_axis: int) -> Array:
    count = math.prod(entry.shape)
    if entry.palette:
        return _from_palette(entry, entry.palette, dtype, channel_axis)
    if entry.sparsity is None:
        return _plain(entry, entry.data, dtype, count).reshape(entry.shape)
    places, values = _sparse_places(entry.sparsity, entry.shape), np.zeros(count, dtype)
    values[places] = _plain(entry, entry.data, dtype, len(places))
    return values.reshape(entry.shape)


def _plain(entry: FileTensor, data: memoryview, dtype: np.dtype, count: int) -> Array:
    stored = np.dtype(np.float16) if entry.type == "float16" else dtype
    bits = _NARROW_BITS.get(entry.type, 8 * stored.itemsize)
    size = ceil_div(count * bits, 8)
    require(len(data) >= size, f"a constant {entry.type}{list(entry.shape)} has {size} bytes", len(data))
    values = np.frombuffer(data[:size], stored)
    if bits < 8:  # the lowest bits come first
        values = np.stack([values << spare >> 8 - bits for spare in range(8 - bits, -1, -bits)], axis=1).ravel()[:count]
    with np.errstate(invalid="ignore"):
        return values.astype(dtype, copy=False)


def _from_palette(entry: FileTensor, palette: Palette, dtype: np.dtype, axis: int) -> Array:
    count, bits = math.prod(entry.shape), palette.bits
    channels, axis = palette.runs or (max(len(entry.scales), 1), axis)
    fits = channels == 1 or (channels,) == entry.shape[axis : axis + 1]
    require(fits, "a compressed constant has one table, or one for each channel", f"{channels} on axis {axis}")
    fits = 0 < bits <= 8 and count * bits <= 8 * len(entry.data)
    require(fits, f"a compressed constant has {count} indices of 1 to 8 bits", f"{len(entry.data)} bytes of {bits}")
    digits = np.unpackbits(np.frombuffer(entry.data, np.uint8), count=count * bits).reshape(count, bits)
    indices = (np.packbits(digits, axis=1) >> 8 - bits).reshape(entry.shape)
    length = len(palette.values) // dtype.itemsize // channels
    require(indices.max(initial=0) < length, f"a compressed constant's indices are below {length}", "a larger one")
    starts = (np.arange(channels) * length).reshape([-1 if own == axis else 1 for own in range(indices.ndim)])
    return _plain(entry, palette.values, dtype, length * channels)[indices + starts]


def _sparse_places(sparsity: Sparsity, shape: Shape) -> Array:
    """Where each stored value lies in the flat tensor.

    The values are the leaves of a tree that has a level for each axis, and for each axis of a block. A node's place is
    its parent's, plus its position along that level times the level's stride.
    """
    order, blocked, levels, rank = sparsity.order, sparsity.blocked_axes, sparsity.levels, len(shape)

    def check(condition: object) -> None:
        require(condition, f"a sparse constant's indices fit {list(shape)}", "others")

    check(sorted(order) == list(range(len(levels))) and len(levels) == rank + len(blocked))
    check(len(set(blocked)) == len(blocked) and set(blocked) <= set(range(rank)))
    sizes, strides = list(shape), list(c_order_strides(shape))
    for number, axis in enumerate(blocked, rank):
        block = levels[order.index(number)].size
        check(block > 0 and shape[axis] % block == 0)
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    places = np.zeros(1, int)
    for axis, level in zip(order, levels, strict=True):
        if level.segments is None or level.indices is None:
            places = (places[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        counts = np.diff(level.segments)
        check(len(counts) == len(places) and counts.min(initial=0) >= 0 and counts.sum() == len(level.indices))
        check(counts.max(initial=0) <= sizes[axis] and ((level.indices >= 0) & (level.indices < sizes[axis])).all())
        places = places.repeat(counts) + level.indices * strides[axis]
    return places
