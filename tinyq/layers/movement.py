"""Layers that move elements, and leave their stored values as they are. The builder reshapes, transposes and slices."""

import math
import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tinyq.formula.expression import Expr, round_half_away
from tinyq.graph import Tensor
from tinyq.layers.blockers import FIX_SHAPES, Refusal, require
from tinyq.layers.builder import Builder, Output, resolve_axis, zero_value
from tinyq.layers.scaling import (
    checked_multiplier,
    float32,
    require_one_type,
    require_same_scale,
    scale_and_zero,
    stored,
)
from tinyq.ops.movement import (
    Concatenate,
    Pad,
    Reshape,
    Strided,
    Take,
    broadcast_strides,
    c_order_strides,
    padded,
    with_rank,
)

Widths = Sequence[int]  # before and after the first axis, before and after the second, and so on


def with_axis(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    """The shape with these sizes in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def paired(widths: Widths, axes: int) -> tuple[tuple[int, int], ...]:
    require(len(widths) == 2 * axes and min(widths, default=0) >= 0, f"paddings are {axes} pairs of sizes", widths[:12])
    return tuple(zip(widths[::2], widths[1::2], strict=True))


def transpose(b: Builder, source: Tensor, order: Sequence[int], wanted: Output) -> Tensor:
    rank = len(source.shape)
    order = [resolve_axis(axis, rank) for axis in order]
    require(sorted(order) == list(range(rank)), "a permutation names each axis once", order[:8])
    return b.transpose(source, order, b.output(wanted, [source.shape[axis] for axis in order], source))


def reverse(b: Builder, source: Tensor, axes: Sequence[int], wanted: Output) -> Tensor:
    ranges = {resolve_axis(axis, len(source.shape)): range(source.shape[axis])[::-1] for axis in axes}
    return b.slice(source, ranges, b.output(wanted, source.shape, source))


def pad(b: Builder, source: Tensor, widths: Widths, wanted: Output, fill: Tensor | None = None) -> Tensor:
    pairs = paired(widths, len(source.shape))
    output = b.output(wanted, padded(source.shape, pairs), source)
    value = zero_value(output)
    if fill is not None:
        if fill.data is None:
            raise Refusal("the value to pad with must be constant", "one computed at run time", FIX_SHAPES)
        require(fill.dtype == source.dtype and fill.size == 1, f"the value to pad with is one {source.dtype}", fill)
        require_same_scale(fill, output)
        value = fill.data.item()
    return b.emit(Pad(pairs, value) if pairs else Reshape(), [source], output)


def take_along_axes(b: Builder, source: Tensor, indices: dict[int, list[int]], output: Tensor) -> Tensor:
    """Picks indices along each of some axes in turn, the innermost first, while there is least to copy."""
    needed = sorted(
        axis for axis, picks in indices.items() if len(picks) != source.shape[axis] or picks != list(range(len(picks)))
    )
    if not needed:
        return b.emit(Reshape(), [source], output)
    for axis in reversed(needed):
        shape = with_axis(source.shape, axis, len(indices[axis]))
        result = output if axis == needed[0] else b.temporary_like(f"axis{axis}", shape, source)
        source = b.emit(Take(axis, tuple(indices[axis])), [source], result)
    return source


def mirror_pad(b: Builder, source: Tensor, widths: Widths, wanted: Output, *, mode: str) -> Tensor:
    """`mode` is REFLECT, or SYMMETRIC, which repeats the edge."""
    pairs = list(zip(source.shape, paired(widths, len(source.shape)), strict=True))
    for size, pair in pairs:
        require(max(pair) <= size - (mode == "REFLECT"), f"a mirrored border fits inside an axis of {size}", pair)
    output = b.output(wanted, [size + sum(pair) for size, pair in pairs], source)
    rule: Literal["reflect", "symmetric"] = "reflect" if mode == "REFLECT" else "symmetric"
    indices = {axis: np.pad(range(size), pair, rule).tolist() for axis, (size, pair) in enumerate(pairs) if any(pair)}
    return take_along_axes(b, source, indices, output)


def _on_scale_of(b: Builder, part: Tensor, output: Tensor) -> Tensor:
    """Only uint8s are rescaled where they are joined, and in float32."""
    if part.quantization == output.quantization:
        return part
    scale, zero = scale_and_zero(part)
    ratio = float32(scale * float32(1 / scale_and_zero(output)[0]))
    checked_multiplier(ratio * 256)

    def rescaled(x: Expr) -> Expr:
        unsigned = (x.cast(np.int32) + 128).cast(np.float32)
        return stored(round_half_away(unsigned * ratio + float32(-(zero + 128) * ratio)), output)

    return b.map(rescaled, [part], b.temporary_like("rescaled", part.shape, output))


def concatenate(b: Builder, parts: Sequence[Tensor], wanted: Output, *, axis: int, stacks: bool = False) -> Tensor:
    """Joins the parts along an axis of theirs, or, if it `stacks` them, along a new one and whatever their scales."""
    require_one_type(*parts)
    axis = resolve_axis(axis, len(parts[0].shape) + stacks)
    shapes = [(*part.shape[:axis], 1, *part.shape[axis:]) if stacks else part.shape for part in parts]
    for shape in shapes:
        agrees = len(shape) == len(shapes[0]) and with_axis(shape, axis) == with_axis(shapes[0], axis)
        require(agrees, f"inputs differ only along axis {axis}", f"{list(shapes[0])} and {list(shape)}")
    output = b.output(wanted, with_axis(shapes[0], axis, sum(shape[axis] for shape in shapes)), parts[0])
    if b.rounding.unsigned and not stacks:
        parts = [_on_scale_of(b, part, output) for part in parts]
    for part in () if stacks else parts:
        require_same_scale(part, output)
    return b.emit(Concatenate(math.prod(shapes[0][:axis])) if len(parts) > 1 else Reshape(), parts, output)


def update_slice(b: Builder, source: Tensor, update: Tensor, starts: Sequence[int], wanted: Output) -> Tensor:
    """The source with a block replaced, which is moved inward if it would stick out."""
    require_one_type(source, update)
    fits = len(starts) == len(update.shape) == len(source.shape) and all(map(operator.le, update.shape, source.shape))
    require(fits, f"the update and its start fit in {source}", f"{update} and {starts[:8]}")
    output = b.output(wanted, source.shape, source)
    block = {}
    for axis, length in enumerate(update.shape):
        first = min(max(starts[axis], 0), source.shape[axis] - length)
        block[axis] = range(first, first + length)
    # The update grows to the source's size along one axis after another, by what lies before and after it.
    for axis in reversed(range(len(starts))):
        inside, size = block.pop(axis), source.shape[axis]
        if len(inside) < size:
            sides = range(inside.start), range(inside.stop, size)
            before, after = ([b.slice(source, block | {axis: side})] if side else [] for side in sides)
            grown = b.temporary_like("updated", with_axis(update.shape, axis, size), source)
            update = b.emit(Concatenate(math.prod(update.shape[:axis])), [*before, update, *after], grown)
    return b.emit(Reshape(), [update], output)


def broadcast(b: Builder, source: Tensor, shape: Sequence[int], wanted: Output) -> Tensor:
    output = b.output(wanted, shape, source)
    own = with_rank(source.shape, len(shape))
    fits = len(own) == len(shape) and all(size in (1, new) for size, new in zip(own, shape, strict=True))
    require(fits, f"{list(source.shape)} broadcasts to the new shape", list(shape))
    return b.emit(Strided(0, tuple(shape), broadcast_strides(own)), [source], output)


def tile(b: Builder, source: Tensor, multiples: Sequence[int], wanted: Output) -> Tensor:
    """Reads the source with an axis of stride 0 before each of its own."""
    require(len(multiples) == len(source.shape), "there is a multiple for each axis", multiples[:8])
    pairs = list(zip(multiples, source.shape, strict=True))
    output = b.output(wanted, [times * size for times, size in pairs], source)
    strides = sum(((0, stride) for stride in c_order_strides(source.shape)), ())
    return b.emit(Strided(0, sum(pairs, ()), strides), [source], output)


def zeros_like(b: Builder, source: Tensor, wanted: Output) -> Tensor:
    """Gives stored zeros, whatever the zero point, as the interpreters do."""
    output = b.output(wanted, source.shape, source)
    return b.emit(Strided(0, (output.size,), (0,)), [b.constant("zero", np.zeros(1, output.dtype))], output)
