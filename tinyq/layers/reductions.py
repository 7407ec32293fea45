"""Sums, means and extremes along axes, and the L2 norm."""

import math
from collections.abc import Collection

import numpy as np

from tinyq.formula.expression import Expr, clamp, maximum
from tinyq.formula.fixed_point import doubling_high_multiply, inverse_square_root, rounding_shift, scale_fixed
from tinyq.formula.float_math import negative, sqrt
from tinyq.graph import Quantization, Shape, Tensor
from tinyq.layers.blockers import SHRINK, require
from tinyq.layers.builder import Builder, Output, resolve_axis
from tinyq.layers.scaling import centred, checked_multiplier, require_same_scale, scale_and_zero, stored, type_range
from tinyq.ops.elementwise import Slopes
from tinyq.ops.reduction import ArgMax, Maximum, Sum

_LEAST_NORM = 1e-6
_LONGEST_NORM = 8192  # keeps the sum of squares below 2^29


def emit_sum(b: Builder, op: Sum, source: Tensor, shape: Shape) -> Tensor:
    """Int32 totals of stored values, with the scale and zero point that make them the real totals."""
    limit = 2**32 // 256**source.dtype.itemsize - 1
    require(op.extent <= limit, f"a sum of {source.dtype} has at most {limit:,} terms", op.extent, SHRINK)
    own = source.quantization
    quantization = own and Quantization(own.scales, own.zero_point * op.extent)
    return b.emit(op, [source], b.temporary("sum", shape, np.int32, quantization))


def row_sums(b: Builder, terms: Tensor, dtype: type) -> Tensor:
    """Along the last axis, which is kept."""
    *outer, depth = terms.shape or (1,)
    return b.emit(Sum(terms.size // depth, depth, 1), [terms], b.temporary("sum", (*outer, 1), dtype))


def reduced_blocks(
    b: Builder, source: Tensor, axes: Collection[int], keep_dims: bool
) -> tuple[Tensor, tuple[int, int, int], list[int]]:
    """The input with the reduced axes side by side, its (outer, extent, inner), and the result's shape."""
    shape = source.shape
    axes = {resolve_axis(axis, len(shape)) for axis in axes}
    extent = math.prod(shape[axis] for axis in axes)
    long_axes = [axis for axis in axes if shape[axis] > 1]
    first, last = min(long_axes, default=0), max(long_axes, default=-1)
    outer = math.prod(shape[:first])
    if math.prod(shape[first : last + 1]) != extent:
        after = range(first, len(shape))
        source = b.transpose(source, [*range(first), *sorted(after, key=lambda axis: axis not in axes)])
    reduced = [1 if axis in axes else size for axis, size in enumerate(shape) if keep_dims or axis not in axes]
    return source, (outer, extent, source.size // (outer * extent)), reduced


def reduce_sum(
    b: Builder, source: Tensor, axes: Collection[int], wanted: Output, *, keep_dims: bool = False, mean: bool = False
) -> Tensor:
    source, blocks, shape = reduced_blocks(b, source, axes, keep_dims)
    output, count = b.output(wanted, shape, source), blocks[1]
    if source.dtype in (np.float32, np.int32):
        sums = b.emit(Sum(*blocks), [source], b.temporary_like("sum", output.shape, source) if mean else output)
        return b.map(lambda total: total / count, [sums], output) if mean else sums
    scale, zero = scale_and_zero(source)
    multiplier, exponent = checked_multiplier(scale / scale_and_zero(output)[0])
    if mean:
        shift = min(count.bit_length() - 1, 31 + exponent)
        multiplier, exponent = (multiplier << shift) // count, exponent - shift

    def finish(total: Expr) -> Expr:
        offset = (total.cast(np.uint32) - zero * count % 2**32).cast(np.int32) if zero else total
        return stored(scale_fixed(offset, multiplier, exponent), output)

    totals = emit_sum(b, Sum(*blocks), source, output.shape)
    return b.map(finish, [totals], output, Slopes((1 / count if mean else 1.0,), *type_range(output.dtype)))


def _complement(b: Builder, source: Tensor, output: Tensor | None = None) -> Tensor:
    """Reverses the order of all values, so that the maximum finds the minimum."""
    output = output or b.temporary("complement", source.shape, source.dtype)
    return b.map(lambda x: negative(x) if x.dtype.kind == "f" else -1 - x.cast(np.int32), [source], output)


def reduce_max(
    b: Builder, source: Tensor, axes: Collection[int], wanted: Output, *, keep_dims: bool = False, least: bool = False
) -> Tensor:
    source, blocks, shape = reduced_blocks(b, source, axes, keep_dims)
    output = b.output(wanted, shape, source)
    require_same_scale(source, output)
    if not least:
        return b.emit(Maximum(*blocks), [source], output)
    largest = b.emit(Maximum(*blocks), [_complement(b, source)], b.temporary("largest", output.shape, output.dtype))
    return _complement(b, largest, output)


def arg_max(b: Builder, source: Tensor, axes: Collection[int], wanted: Output, *, least: bool = False) -> Tensor:
    require(len(axes) == 1, "an index is along one axis", axes)
    source, blocks, shape = reduced_blocks(b, source, axes, keep_dims=False)
    output = b.output(wanted, shape)
    require(output.dtype in (np.int32, np.int64), "an index is int32 or int64", output.dtype)
    return b.emit(ArgMax(*blocks), [_complement(b, source) if least else source], output)


def l2_normalization(b: Builder, source: Tensor, wanted: Output) -> Tensor:
    """Normalizes along the last axis. An int8 output's scale is 1/128, whatever is wanted."""
    output = b.output(wanted, source.shape, source)
    if source.dtype == np.float32:
        squares = b.map(lambda x: x * x, [source], b.temporary_like("squares", source.shape, source))
        sums = row_sums(b, squares, np.float32)
        norms = b.temporary_like("norm", sums.shape, sums)
        norms = b.map(lambda total: maximum(sqrt(total), _LEAST_NORM), [sums], norms)
        return b.map(lambda x, norm: x / norm, [source, norms], output)
    depth = (source.shape or (1,))[-1]
    require(depth <= _LONGEST_NORM, f"a normalized axis has at most {_LONGEST_NORM:,} elements", depth, SHRINK)
    squares = b.temporary("squares", source.shape, np.int32)
    squares = b.map(lambda x: centred(x, source) * centred(x, source), [source], squares)
    totals = row_sums(b, squares, np.int32)
    parts = [b.temporary_like(name, totals.shape, totals) for name in ("factor", "shift")]

    def normalize(x: Expr, factor: Expr, shift: Expr) -> Expr:
        left, right = (7, shift) if b.rounding.unsigned else (maximum(7 - shift, 0), maximum(shift - 7, 0))
        return clamp(rounding_shift(doubling_high_multiply(centred(x, source) << left, factor), right), -128, 127)

    return b.map(normalize, [source, *b.map_several(inverse_square_root, [totals], parts)], output)
