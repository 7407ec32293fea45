"""Products of matrices. A float or a constant int8 right operand serves as the weights of a dense layer."""

import math
from collections.abc import Callable

import numpy as np

from tinyq.graph import Shape, Tensor
from tinyq.layers.blockers import SHRINK, Refusal, require
from tinyq.layers.builder import MAX_NODES, Builder, Output
from tinyq.layers.filters import ACCUMULATORS, filter_requantization, multiply_rows, row_window
from tinyq.layers.products import multiply_matrices
from tinyq.layers.scaling import float32, require_one_type, require_symmetric, scale_and_zero
from tinyq.ops.float_filter import FloatFilter
from tinyq.ops.movement import Concatenate
from tinyq.ops.requantization import Requantization


def _swapped(b: Builder, tensor: Tensor) -> Tensor:
    rank = len(tensor.shape)
    return b.transpose(tensor, (*range(rank - 2), rank - 1, rank - 2))


def _scaling(b: Builder, left: Tensor, right: Tensor, bias: Tensor, output: Tensor) -> Requantization:
    product = scale_and_zero(left)[0] * scale_and_zero(right)[0]
    product = float32(product) if b.rounding.float32_ratios else product
    return filter_requantization(b, np.full(bias.size, product), bias, output, "NONE")


def _multiplier(b: Builder, left: Tensor, right: Tensor, output: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Gives the function that writes the product of one pair of their matrices."""
    units, depth = right.shape[-2:]
    bias = b.constant("bias", np.zeros(units, ACCUMULATORS[left.dtype.name]))
    if left.dtype == np.float32:
        return lambda x, weights, y: b.emit(FloatFilter(row_window(x, depth), None), [x, weights, bias], y)
    scaling = _scaling(b, left, right, bias, output)
    return lambda x, weights, y: multiply_rows(b, x, weights, bias, scaling, y)


def _matrices(b: Builder, tensor: Tensor, batch: Shape, shape: Shape) -> list[Tensor]:
    """The matrix that each position of the batch reads, in the given shape."""
    count = math.prod(tensor.shape[:-2])
    stack = b.reshape(tensor, (count, *tensor.shape[-2:]))
    own = [b.slice(stack, {0: range(i, i + 1)}, b.temporary_like("matrix", shape, tensor)) for i in range(count)]
    return [own[i] for i in np.broadcast_to(np.arange(count).reshape(tensor.shape[:-2]), batch).flat]


def batch_matmul(
    b: Builder, left: Tensor, right: Tensor, wanted: Output, *, adj_x: bool = False, adj_y: bool = False
) -> Tensor:
    """`adj_x` and `adj_y` swap the last two axes of the left and the right operand."""
    shapes = f"{list(left.shape)} and {list(right.shape)}"
    require_one_type(left, right)
    require(min(len(left.shape), len(right.shape)) >= 2, "both operands have at least 2 axes", shapes)
    left = _swapped(b, left) if adj_x else left
    right = right if adj_y else _swapped(b, right)
    (rows, depth), (units, right_depth) = left.shape[-2:], right.shape[-2:]
    require(depth == right_depth, "the matrices can be multiplied", shapes)
    try:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        raise Refusal("the batches broadcast", shapes) from None
    output = b.output(wanted, (*batch, rows, units), left)
    require_symmetric(left, right, output)
    if left.dtype == np.int16 or (left.dtype == np.int8 and not right.is_constant):
        bias = b.constant("bias", np.zeros(1, ACCUMULATORS[left.dtype.name]))
        return multiply_matrices(b, left, right, bias, _scaling(b, left, right, bias, output), output)
    multiply = _multiplier(b, left, right, output)
    if right.size == units * depth:
        return multiply(left, b.reshape(right, (units, 1, 1, depth)), output)
    require(math.prod(batch) < MAX_NODES, f"a batch holds under {MAX_NODES:,} matrices", list(batch), SHRINK)
    pairs = zip(_matrices(b, left, batch, (rows, depth)), _matrices(b, right, batch, (units, 1, 1, depth)), strict=True)
    products = [multiply(*pair, b.temporary_like("product", (rows, units), output)) for pair in pairs]
    return b.emit(Concatenate(1), products, output)
