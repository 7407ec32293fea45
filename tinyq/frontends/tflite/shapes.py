"""Operators that only describe, each in its own terms, a reshape or a slice; and those that compute with shapes."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tinyq.frontends.tflite.scope import Operands
from tinyq.graph import Tensor
from tinyq.layers.blockers import REPLACE_LAYER, require
from tinyq.layers.builder import Builder, broadcast_shape, known_values, resolve_axis, with_value
from tinyq.layers.movement import with_axis
from tinyq.ops.movement import Reshape


def shape_of(b: Builder, o: Operands) -> Tensor:
    shape = o.input(0).shape
    return with_value(b.output(o.wanted(), [len(shape)]), np.array(shape))


def reduce_prod(b: Builder, o: Operands) -> Tensor:
    require(len(o.input(0).shape) == 1, "a product is of a list of sizes", o.input(0), REPLACE_LAYER)
    product = math.prod(o.integers(0, "list of sizes"))
    require(0 <= product < 2**31, "a product of sizes fits an int32", "a larger one")
    return with_value(b.output(o.wanted(), (), o.input(0)), np.array(product))


def number_range(b: Builder, o: Operands) -> Tensor:
    start, end, step = (
        known_values(t, "bound of a range", t.shape, o.input(0).dtype.name).flat[0] for t in o.inputs((0, 1, 2))
    )
    with np.errstate(all="ignore"):
        span = (end - start) / step
    require(0 < span < math.inf, "a range is not empty", f"{start} to {end} by {step}")
    output = b.output(o.wanted(), [math.ceil(span)], o.input(0))
    return with_value(output, np.cumsum([start, *[step] * (output.size - 1)], dtype=output.dtype))


def broadcast_args(b: Builder, o: Operands) -> Tensor:
    shapes = [Tensor("", tuple(o.integers(i, "shape")), np.dtype(bool)) for i in (0, 1)]
    shape = broadcast_shape(*shapes)
    return with_value(b.output(o.wanted(), [len(shape)]), np.array(shape))


def _reshaped(b: Builder, o: Operands, source: Tensor, shape: Sequence[int]) -> Tensor:
    require(math.prod(shape) == source.size, f"the new shape holds all of {list(source.shape)}", list(shape))
    return b.emit(Reshape(), [source], b.output(o.wanted(), shape, source))


def reshape(b: Builder, o: Operands) -> Tensor:
    source = o.input(0)
    declared = o.scope.subgraph.tensors[o.output_index()].shape
    if math.prod(declared) == source.size and min(declared, default=1) > 0:
        shape = list(declared)
    else:
        shape = o.integers(1, "new shape") if o.optional(1) else list(o.options["new_shape"])
        if shape.count(-1) == 1 and 0 not in shape:
            shape[shape.index(-1)] = source.size // -math.prod(shape)
    return _reshaped(b, o, source, shape)


def squeeze(b: Builder, o: Operands) -> Tensor:
    source = o.input(0)
    rank = len(source.shape)
    axes = {resolve_axis(axis, rank) for axis in o.options["squeeze_dims"]} or range(rank)
    return _reshaped(b, o, source, [size for axis, size in enumerate(source.shape) if size > 1 or axis not in axes])


def expand_dims(b: Builder, o: Operands) -> Tensor:
    source = o.input(0)
    axis = resolve_axis(o.integers(1, "axis", 1)[0], len(source.shape) + 1)
    return _reshaped(b, o, source, (*source.shape[:axis], 1, *source.shape[axis:]))


def _nothing(b: Builder, shape: Sequence[int], like: Tensor) -> Tensor:
    """An empty tensor, which only a concatenation takes."""
    return b.constant("nothing", np.zeros(shape, like.dtype), like.quantization)


def _pieces(b: Builder, o: Operands, source: Tensor, axis: int, sizes: list[int], keep: bool = True) -> list[Tensor]:
    fits = min(sizes) >= 0 and sum(sizes) == source.shape[axis]
    require(fits, f"the pieces make up an axis of {source.shape[axis]}", list(sizes[:8]))
    pieces = []
    for position, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
        shape = with_axis(source.shape, axis, *[size] * keep)
        if size:
            pieces.append(b.slice(source, {axis: range(end - size, end)}, b.output(o.wanted(position), shape, source)))
        else:
            pieces.append(_nothing(b, shape, source))
    return pieces


def split(b: Builder, o: Operands) -> list[Tensor]:
    source, count = o.input(1), len(o.operator.outputs)
    axis = resolve_axis(o.integers(0, "axis", 1)[0], len(source.shape))
    return _pieces(b, o, source, axis, [source.shape[axis] // count] * count)


def split_v(b: Builder, o: Operands) -> list[Tensor]:
    source, sizes = o.input(0), o.integers(1, "sizes", len(o.operator.outputs))
    axis = resolve_axis(o.integers(2, "axis", 1)[0], len(source.shape))
    if -1 in sizes:
        sizes[sizes.index(-1)] = source.shape[axis] - sum(sizes) - 1
    return _pieces(b, o, source, axis, sizes)


def unpack(b: Builder, o: Operands) -> list[Tensor]:
    source = o.input(0)
    axis = resolve_axis(o.options["axis"], len(source.shape))
    return _pieces(b, o, source, axis, [1] * len(o.operator.outputs), keep=False)


def plain_slice(b: Builder, o: Operands) -> Tensor:
    source = o.input(0)
    rank = len(source.shape)
    ranges = {}
    for axis, (begin, size) in enumerate(zip(o.integers(1, "begin", rank), o.integers(2, "size", rank), strict=True)):
        end = source.shape[axis] if size == -1 else begin + size
        require(0 <= begin <= end <= source.shape[axis], f"a slice lies within {source.shape[axis]}", f"{begin}:{end}")
        ranges[axis] = range(begin, end)
    if not all(ranges.values()):  # as what a loop has collected before its first trip
        return _nothing(b, tuple(map(len, ranges.values())), source)
    return b.slice(source, ranges, b.output(o.wanted(), map(len, ranges.values()), source))


def strided_slice(b: Builder, o: Operands) -> Tensor:
    source, begins = o.input(0), o.integers(1, "begin")
    ends, steps = o.integers(2, "end", len(begins)), o.integers(3, "strides", len(begins))
    rank = len(source.shape)

    def marked(name: str, position: int) -> bool:
        return bool(o.options[f"{name}_mask"] >> position & 1)

    ranges: dict[int, range] = {}
    shape: list[int] = []
    axis = 0
    for position, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if marked("ellipsis", position):
            later = sum(not marked("new_axis", other) for other in range(position + 1, len(begins)))
            skipped = source.shape[axis : max(axis, rank - later)]
            shape += skipped
            axis += len(skipped)
        elif marked("new_axis", position):
            shape.append(1)
        else:
            require(axis < rank and step != 0, f"a slice has a stride for each of at most {rank} axes", steps[:8])
            first = None if marked("begin", position) else begin
            last = None if marked("end", position) else end + begin * o.options["offset"]
            if marked("shrink_axis", position):
                ranges[axis] = range(source.shape[axis])[first:][:1]
            else:
                ranges[axis] = range(source.shape[axis])[first:last:step]
                shape.append(len(ranges[axis]))
            require(ranges[axis], "a slice is not empty", f"{begin}:{end}:{step} of {source.shape[axis]}")
            axis += 1
    return b.slice(source, ranges, b.output(o.wanted(), (*shape, *source.shape[axis:]), source))
