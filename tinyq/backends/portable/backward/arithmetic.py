"""Float arithmetic as small C functions that no compiler flag can change."""

import numpy as np

from tinyq.backends.kernel import Call
from tinyq.backends.portable.text import scalar_function
from tinyq.codegen.formula import opaque
from tinyq.codegen.unit import SELF, Unit
from tinyq.formula.expression import Formula

_ADD = Formula.of(lambda a, b: a + b, a=np.float32, b=np.float32)
_MULTIPLY = Formula.of(lambda a, b: a * b, a=np.float32, b=np.float32)


def add(unit: Unit) -> str:
    return scalar_function(unit, "add_f32", _ADD)


def multiply(unit: Unit) -> str:
    return scalar_function(unit, "multiply_f32", _MULTIPLY)


def add_product(unit: Unit) -> str:
    text = f"""
/* The product is always exact, so fusing it with the sum changes nothing. */
static inline float {SELF}(float sum, float a, float b) {{
#if defined(__FP_FAST_FMAF) && defined(__OPTIMIZE__)
    sum = __builtin_fmaf(a, b, sum);
#else
    sum += a * b;
#endif
    return {opaque(unit, np.dtype(np.float32), "sum")};
}}"""
    return unit.define("add_product", text)


def block_size(count: int, largest: int) -> int:
    """How many of `count` sums to keep in registers at once, so that none is left over."""
    return max(size for size in range(1, largest + 1) if count % size == 0)


def float_scratch(call: Call) -> str:
    return f"(float *)(void *)({call.scratch})"
