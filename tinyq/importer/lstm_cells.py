"""The arithmetic of an LSTM's cell, in which tflite-micro and the desktop interpreters differ."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tinyq.formula import short_fixed_point
from tinyq.formula.expression import Expr, clamp
from tinyq.formula.fixed_point import rounding_shift
from tinyq.formula.sigmoid import logistic_int16, tanh_int16
from tinyq.graph import Tensor
from tinyq.importer.blockers import CALIBRATE, REPLACE_LAYER, require
from tinyq.importer.builder import Builder
from tinyq.importer.scaling import float32, rescale, round_away, scale_and_zero, stored

GATE_POWER = -12  # gates are Q3.12 before their activation, and Q0.15 after it
_ACTIVATED_SCALE = 2.0**-15


@dataclass(frozen=True)
class _Arithmetic:
    """On int32 expressions. `tanh` is told the power of two that is its argument's scale."""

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


def follows_desktop(b: Builder) -> bool:
    """The desktop interpreters have no int16 LSTM."""
    return b.rounding in ("tflite-runtime", "litert") and b.input(0).dtype == np.int8


def cell_update(b: Builder, hidden: Tensor, cell: Tensor) -> Callable[..., list[Expr]]:
    """From the four gates and the old cell, the new hidden state and cell."""
    cell_scale, activation, limit = scale_and_zero(cell)[0], b.options["activation"], b.options["cell_clip"]
    require(activation == "TANH", "the cell's activation is TANH", activation, REPLACE_LAYER)
    own, highest = (_DESKTOP, -9) if follows_desktop(b) else (_MICRO, -1)
    power = round_away(math.log2(cell_scale))
    require(-15 <= power <= highest, f"the cell's scale is between 2^-15 and 2^{highest}", cell_scale, CALIBRATE)
    bound = int(min(limit / cell_scale, 32767)) if limit > 0 else None
    hidden_ratio = _ACTIVATED_SCALE**2 / scale_and_zero(hidden)[0]

    def update(*operands: Expr) -> list[Expr]:
        admit, keep, candidate, show, old = (operand.cast(np.int32) for operand in operands)
        kept = own.scale_down(own.logistic(keep) * old, _ACTIVATED_SCALE)
        added = own.scale_down(own.logistic(admit) * own.tanh(candidate, GATE_POWER), _ACTIVATED_SCALE**2 / cell_scale)
        new = saturated(kept + added) if bound is None else clamp(kept + added, -bound, bound)
        shown = rescale(
            own.tanh(new, power) * own.logistic(show), float32(hidden_ratio) if own is _DESKTOP else hidden_ratio
        )
        return [stored(shown, hidden).cast(hidden.dtype), new.cast(np.int16)]

    return update
