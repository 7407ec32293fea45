"""Float arithmetic as small C functions that no compiler flag can change."""

import numpy as np

from tinyq.backends.portable.calls import scalar_function
from tinyq.codegen.unit import Unit
from tinyq.formula.expression import Formula

_ADD = Formula.of(lambda a, b: a + b, a=np.float32, b=np.float32)
_MULTIPLY = Formula.of(lambda a, b: a * b, a=np.float32, b=np.float32)


def add(unit: Unit) -> str:
    return scalar_function(unit, "add_f32", _ADD)


def multiply(unit: Unit) -> str:
    return scalar_function(unit, "multiply_f32", _MULTIPLY)


def block_size(count: int, largest: int) -> int:
    """How many of `count` sums to keep in registers at once, so that none is left over."""
    return max(size for size in range(1, largest + 1) if count % size == 0)
