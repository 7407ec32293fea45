"""Products of matrices. Unless it is an int8 activation, the right operand serves as the weights of a dense layer."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tinyq.formula.expression import Expr, Formula, literal
from tinyq.graph import Shape, Tensor
from tinyq.layers.blockers import SHRINK, Refusal, require
from tinyq.layers.builder import MAX_NODES, Builder, Output
from tinyq.layers.filters import ACCUMULATORS, filter_requantization, multiply_rows, row_window
from tinyq.layers.scaling import float32, require_one_type, require_symmetric, scale_and_zero, stored
from tinyq.ops.float_filter import FloatFilter
from tinyq.ops.movement import Concatenate, Strided, c_order_strides
from tinyq.ops.product import MatrixProduct
from tinyq.ops.requantization import Requantization


def _swapped(b: Builder, tensor: Tensor) -> Tensor:
    rank = len(tensor.shape)
    return b.transpose(tensor, (*range(rank - 2), rank - 1, rank - 2))


def _scaling(b: Builder, left: Tensor, right: Tensor, bias: Tensor, output: Tensor) -> Requantization:
    product = scale_and_zero(left)[0] * scale_and_zero(right)[0]
    product = float32(product) if b.rounding.float32_ratios else product
    return filter_requantization(b, np.full(bias.size, product), bias, output, "NONE")


def _of_activations(b: Builder, left: Tensor, right: Tensor, output: Tensor) -> Tensor:
    scaling = _scaling(b, left, right, b.constant("bias", np.zeros(1, np.int32)), output)

    def view(tensor: Tensor) -> Strided:
        own = (1,) * (len(output.shape) - len(tensor.shape)) + tensor.shape
        strides = tuple(stride * (size > 1) for size, stride in zip(own, c_order_strides(own), strict=True))
        return Strided(0, (*output.shape[:-2], *own[-2:]), strides)

    def finish(total: Expr) -> Expr:
        operands = (literal(values[0], values.dtype) for values in scaling.operands.values())
        return stored(scaling.scaled(total, *operands), output).cast(output.dtype)

    product = partial(MatrixProduct, (view(left), view(right)), (scale_and_zero(left)[1], scale_and_zero(right)[1]))
    if not scaling.rule.float_type:
        return b.emit(product(Formula.of(finish, total=np.int32)), [left, right], output)
    totals = b.temporary("sums", output.shape, np.int32)  # since the tuned kernels have no float arithmetic
    return b.map(finish, [b.emit(product(Formula.of(lambda x: x, x=np.int32)), [left, right], totals)], output)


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
    if left.dtype == np.int8 and not right.is_constant:
        return _of_activations(b, left, right, output)
    multiply = _multiplier(b, left, right, output)
    if right.size == units * depth:
        return multiply(left, b.reshape(right, (units, 1, 1, depth)), output)
    require(math.prod(batch) < MAX_NODES, f"a batch holds under {MAX_NODES:,} matrices", list(batch), SHRINK)
    pairs = zip(_matrices(b, left, batch, (rows, depth)), _matrices(b, right, batch, (units, 1, 1, depth)), strict=True)
    products = [multiply(*pair, b.temporary_like("product", (rows, units), output)) for pair in pairs]
    return b.emit(Concatenate(1), products, output)
