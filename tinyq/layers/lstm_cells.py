"""The arithmetic of an LSTM's cell, in which tflite-micro and the desktop interpreters differ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tinyq.formula import float_math, short_fixed_point
from tinyq.formula.expression import Expr, clamp
from tinyq.formula.fixed_point import rounding_shift
from tinyq.formula.sigmoid import logistic_int16, tanh_int16
from tinyq.graph import Tensor
from tinyq.layers.blockers import CALIBRATE, require
from tinyq.layers.curves import float_logistic
from tinyq.layers.rounding import Rounding
from tinyq.layers.scaling import float32, rescale, round_away, scale_and_zero, stored

GATE_POWER = -12  # gates are Q3.12 before their activation, and Q0.15 after it
_ACTIVATED_SCALE = 2.0**-15


@dataclass(frozen=True)
class Cell:
    """An LSTM's parameters and state. Each group holds the input, forget, cell and output gates in that order."""

    input_weights: Sequence[Tensor]  # (units, depth)
    recurrent_weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    hidden: Tensor  # state, (batch, units)
    memory: Tensor
    clip: float = 0.0  # the memory's largest magnitude, if positive
    result: Tensor | None = None  # has the scale that a short LSTM writes the hidden state in, if that is another

    def is_short(self, rounding: Rounding) -> bool:
        return rounding.short_lstm and self.hidden.dtype == np.int8


@dataclass(frozen=True)
class _Arithmetic:
    """Functions of int32 expressions. `tanh` is told the power of two that is its argument's scale."""

    logistic: Callable[[Expr], Expr]
    tanh: Callable[[Expr, int], Expr]
    scale_down: Callable[[Expr, float], Expr]


def saturated(x: Expr) -> Expr:
    return clamp(x, -32768, 32767)


_MICRO = _Arithmetic(
    lambda x: logistic_int16(x, 0, 0),
    lambda x, power: tanh_int16(x, 3 << max(power - GATE_POWER, 0), max(GATE_POWER - power, 0)),
    lambda x, scale: saturated(rescale(x, scale)),
)
_DESKTOP = _Arithmetic(
    short_fixed_point.logistic,
    lambda x, power: short_fixed_point.tanh(x, 15 + power),
    lambda x, scale: rounding_shift(x, -round_away(math.log2(scale))),
)


def _float_update(limit: float, admit: Expr, keep: Expr, candidate: Expr, show: Expr, old: Expr) -> list[Expr]:
    new = float_logistic(keep) * old + float_logistic(admit) * float_math.tanh(candidate)
    new = clamp(new, -limit, limit) if limit > 0 else new
    return [float_math.tanh(new) * float_logistic(show), new]


def cell_update(cell: Cell, rounding: Rounding) -> Callable[..., list[Expr]]:
    """Gives the function from the four gates and the old cell to the new hidden state and cell."""
    if cell.hidden.dtype == np.float32:
        return partial(_float_update, cell.clip)
    hidden = cell.result if cell.result and cell.is_short(rounding) else cell.hidden
    cell_scale, limit = scale_and_zero(cell.memory)[0], cell.clip
    arithmetic, lowest, highest = (_DESKTOP, -15, -9) if cell.is_short(rounding) else (_MICRO, -24, -1)
    power = round_away(math.log2(cell_scale))
    require(
        lowest <= power <= highest, f"the cell's scale is between 2^{lowest} and 2^{highest}", cell_scale, CALIBRATE
    )
    bound = int(min(limit / cell_scale, 32767)) if limit > 0 else None
    hidden_ratio = _ACTIVATED_SCALE**2 / scale_and_zero(hidden)[0]
    hidden_ratio = float32(hidden_ratio) if arithmetic is _DESKTOP else hidden_ratio

    def update(*operands: Expr) -> list[Expr]:
        admit, keep, candidate, show, old = (operand.cast(np.int32) for operand in operands)
        kept = arithmetic.scale_down(arithmetic.logistic(keep) * old, _ACTIVATED_SCALE)
        added = arithmetic.scale_down(
            arithmetic.logistic(admit) * arithmetic.tanh(candidate, GATE_POWER), _ACTIVATED_SCALE**2 / cell_scale
        )
        new = saturated(kept + added) if bound is None else clamp(kept + added, -bound, bound)
        shown = rescale(arithmetic.tanh(new, power) * arithmetic.logistic(show), hidden_ratio)
        return [stored(shown, hidden).cast(hidden.dtype), new.cast(np.int16)]

    return update
