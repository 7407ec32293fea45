"""Comparisons, logic and selection, as in SELU or `where`. A bool is a uint8 of 0 or 1."""

from collections.abc import Callable

import numpy as np

from tinyq.formula.expression import Expr, Operand, select
from tinyq.graph import Tensor
from tinyq.layers.blockers import CALIBRATE, REPLACE_LAYER, require
from tinyq.layers.builder import Builder, Output, broadcast_shape
from tinyq.layers.scaling import centred, require_one_type, rescale, scale_and_zero

_HEADROOM = 8


def differ(x: Expr, y: Operand) -> Expr:
    return x.equals(y).cast(np.int32) ^ 1


def _comparable(x: Expr, tensor: Tensor) -> Expr:
    """An int8 is compared by its real value, rounded to 1/256."""
    if tensor.dtype != np.int8:
        return x.cast(np.int32) if tensor.dtype == np.uint8 else x
    scale, _ = scale_and_zero(tensor, may_vanish=True)
    require(scale < 2**15, "a compared int8 has a scale below 2^15", f"{scale:g}", CALIBRATE)
    return rescale(centred(x, tensor) << _HEADROOM, scale)


def compare(b: Builder, first: Tensor, second: Tensor, wanted: Output, *, test: Callable[[Expr, Expr], Expr]) -> Tensor:
    require_one_type(first, second)
    output = b.output(wanted, broadcast_shape(first, second))
    require(output.dtype == np.uint8, "the output is bool", output.dtype)
    return b.map(lambda x, y: test(_comparable(x, first), _comparable(y, second)), [first, second], output)


def logical_not(b: Builder, source: Tensor, wanted: Output) -> Tensor:
    return b.map(lambda x: x.cast(np.int32).equals(0), [source], b.output(wanted, source.shape, source))


def choose(
    b: Builder, condition: Tensor, first: Tensor, second: Tensor, wanted: Output, *, by_row: bool = False
) -> Tensor:
    """Passes stored values on, whatever their scales. `by_row` lays a condition of one axis along the first."""
    require(condition.dtype == np.uint8, "the condition is bool", condition.dtype, REPLACE_LAYER)
    require_one_type(first, second)
    if by_row and len(condition.shape) == 1:
        condition = b.reshape(condition, (condition.size, *[1] * (len(first.shape) - 1)))
    operands = [condition, first, second]
    output = b.output(wanted, broadcast_shape(*operands), first)
    wide = np.promote_types(output.dtype, np.int32) if output.dtype.kind == "i" else output.dtype
    return b.map(lambda flag, x, y: select(flag.cast(np.int32) > 0, x.cast(wide), y.cast(wide)), operands, output)
