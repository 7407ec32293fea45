"""MEAN, SUM, REDUCE_MAX, REDUCE_MIN, ARG_MAX, ARG_MIN and L2_NORMALIZATION."""

import math
from collections.abc import Collection

import numpy as np

from tinyq.formula.expression import Expr, clamp, maximum
from tinyq.formula.fixed_point import doubling_high_multiply, inverse_square_root, rounding_shift, scale_fixed
from tinyq.formula.float_math import negative
from tinyq.graph import Quantization, Shape, Tensor
from tinyq.importer.blockers import SHRINK, require
from tinyq.importer.builder import Builder, formula_of, resolve_axis
from tinyq.importer.scaling import centred, fixed_point, require_same_scale, scale_and_zero, stored, type_range
from tinyq.ops.elementwise import Map, Slopes
from tinyq.ops.reduction import ArgMax, Maximum, Sum

_LONGEST_NORM = 8192  # keeps the sum of squares below 2^29


def emit_sum(b: Builder, op: Sum, source: Tensor, shape: Shape) -> Tensor:
    """Int32 totals of stored values, with the scale and zero point that make them the real totals."""
    limit = (1 << 31 - 8 * source.dtype.itemsize) * 2 - 1
    require(op.extent <= limit, f"a sum of {source.dtype} has at most {limit:,} terms", op.extent, SHRINK)
    own = source.quantization
    quantization = own and Quantization(own.scales, own.zero_point * op.extent)
    return b.emit(op, [source], b.temporary("sum", shape, np.int32, quantization))


def _gather_axes(b: Builder, source: Tensor, axes: Collection[int]) -> tuple[Tensor, tuple[int, int, int]]:
    """The input with the reduced axes side by side, and its (outer, extent, inner)."""
    shape = source.shape
    extent = math.prod(shape[axis] for axis in axes)
    long_axes = [axis for axis in axes if shape[axis] > 1]
    first, last = min(long_axes, default=0), max(long_axes, default=-1)
    outer = math.prod(shape[:first])
    if math.prod(shape[first : last + 1]) != extent:
        after = range(first, len(shape))
        source = b.transpose(source, [*range(first), *sorted(after, key=lambda axis: axis not in axes)])
    return source, (outer, extent, source.size // (outer * extent))


def _reduction(b: Builder, keeps_type: bool = True) -> tuple[Tensor, tuple[int, int, int], Tensor]:
    source = b.input(0)
    axes = {resolve_axis(axis, len(source.shape)) for axis in b.integers(1, "axes", None if keeps_type else 1)}
    kept = [axis for axis in range(len(source.shape)) if axis not in axes or b.options.get("keep_dims")]
    shape = [1 if axis in axes else source.shape[axis] for axis in kept]
    output = b.output(shape, like=source if keeps_type else None)
    return *_gather_axes(b, source, axes), output


def lower_sum(b: Builder, mean: bool = False) -> None:
    source, blocks, output = _reduction(b)
    count = blocks[1]
    if source.dtype == np.float32:
        sums = b.emit(Sum(*blocks), [source], b.temporary_like("sum", output.shape, source) if mean else output)
        if mean:
            b.map(lambda total: total / count, [sums], output)
        return
    scale, zero = scale_and_zero(source)
    multiplier, exponent = fixed_point(scale / scale_and_zero(output)[0])
    if mean:
        shift = min(count.bit_length() - 1, 31 + exponent)
        multiplier, exponent = (multiplier << shift) // count, exponent - shift

    def finish(total: Expr) -> Expr:
        offset = (total.cast(np.uint32) - zero * count % 2**32).cast(np.int32) if zero else total
        return stored(scale_fixed(offset, multiplier, exponent), output)

    totals = emit_sum(b, Sum(*blocks), source, output.shape)
    b.map(finish, [totals], output, Slopes((1 / count if mean else 1.0,), *type_range(output.dtype)))


def _complement(b: Builder, source: Tensor, output: Tensor | None = None) -> Tensor:
    """Reverses the order of all values, so that the maximum finds the minimum."""
    output = output or b.temporary("complement", source.shape, source.dtype)
    return b.map(lambda x: negative(x) if x.dtype.kind == "f" else -1 - x.cast(np.int32), [source], output)


def lower_reduce_max(b: Builder) -> None:
    source, blocks, output = _reduction(b)
    require_same_scale(source, output)
    b.emit(Maximum(*blocks), [source], output)


def lower_reduce_min(b: Builder) -> None:
    source, blocks, output = _reduction(b)
    require_same_scale(source, output)
    largest = b.emit(Maximum(*blocks), [_complement(b, source)], b.temporary("largest", output.shape, output.dtype))
    _complement(b, largest, output)


def lower_arg_max(b: Builder, smallest: bool = False) -> None:
    source, blocks, output = _reduction(b, keeps_type=False)
    require(output.dtype in (np.int32, np.int64), "an index is int32 or int64", output.dtype)
    b.emit(ArgMax(*blocks), [_complement(b, source) if smallest else source], output)


def lower_l2_normalization(b: Builder) -> None:
    """Along the last axis. The output's scale is 1/128, whatever the file says."""
    source = b.input(0)
    output = b.output(source.shape, like=source)
    *outer, depth = source.shape or (1,)
    require(depth <= _LONGEST_NORM, f"a normalized axis has at most {_LONGEST_NORM:,} elements", depth, SHRINK)
    squares = b.temporary("squares", source.shape, np.int32)
    squares = b.map(lambda x: centred(x, source) * centred(x, source), [source], squares)
    totals = b.emit(Sum(source.size // depth, depth, 1), [squares], b.temporary("sum", (*outer, 1), np.int32))
    parts = [b.temporary_like(name, totals.shape, totals) for name in ("factor", "shift")]

    def normalize(x: Expr, factor: Expr, shift: Expr) -> Expr:
        product = doubling_high_multiply(centred(x, source) << maximum(7 - shift, 0), factor)
        return clamp(rounding_shift(product, maximum(shift - 7, 0)), -128, 127)

    b.map(normalize, [source, *b.emit_several(Map(formula_of(inverse_square_root, [totals])), [totals], parts)], output)
