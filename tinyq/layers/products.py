"""Products of two integer matrices that are read as they are, with no table of weights prepared from either."""

import numpy as np

from tinyq.formula.expression import Expr, Formula, literal
from tinyq.graph import Tensor
from tinyq.layers.builder import Builder
from tinyq.layers.scaling import scale_and_zero, stored
from tinyq.ops.movement import Strided, broadcast_strides, with_rank
from tinyq.ops.product import MatrixProduct
from tinyq.ops.requantization import Requantization


def scaled_total(total: Expr, scaling: Requantization, output: Tensor) -> Expr:
    """For a scaling that is the same in every channel."""
    operands = (literal(values[0], values.dtype) for values in scaling.operands.values())
    return stored(scaling.scaled(total, *operands), output, (scaling.low, scaling.high)).cast(output.dtype)


def multiply_matrices(
    b: Builder, left: Tensor, right: Tensor, bias: Tensor, scaling: Requantization, output: Tensor
) -> Tensor:
    """(..., rows, depth) by (..., units, depth), with batches that broadcast. The sums have the bias's type."""

    def view(tensor: Tensor) -> Strided:
        own = with_rank(tensor.shape, len(output.shape))
        return Strided(0, (*output.shape[:-2], *own[-2:]), broadcast_strides(own))

    views, zero_points = (view(left), view(right)), (scale_and_zero(left)[1], scale_and_zero(right)[1])
    if bias.data is not None and not bias.data.any() and not scaling.rule.float_type:
        finish = Formula.of(lambda total: scaled_total(total, scaling, output), total=bias.dtype)
        return b.emit(MatrixProduct(views, zero_points, finish, scaling), [left, right], output)

    def with_bias(total: Expr, offset: Expr) -> Expr:
        wrapping = np.dtype(f"u{bias.dtype.itemsize}")
        return scaled_total((total.cast(wrapping) + offset.cast(wrapping)).cast(bias.dtype), scaling, output)

    # The tuned products have neither a bias nor float arithmetic.
    sums = MatrixProduct(views, zero_points, Formula.of(lambda total: total, total=bias.dtype))
    return b.map(with_bias, [b.emit(sums, [left, right], b.temporary("sums", output.shape, bias.dtype)), bias], output)
