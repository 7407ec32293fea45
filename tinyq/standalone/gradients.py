"""The backward pass of a clamp: a gradient, zeroed where the mask says that the result was clamped."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from tinyq.codegen.unit import Unit, c_type
from tinyq.errors import RequestError
from tinyq.formula.expression import BOOL, Formula
from tinyq.graph import Array
from tinyq.integers import ceil_div
from tinyq.ops.fpreq import masked
from tinyq.standalone.checks import numbers, own_type, typed
from tinyq.standalone.export import INVALID, EntryPoint, Standalone, Trial, refuse_if
from tinyq.standalone.loops import DEFAULT_UNROLL, Mask, element_loops
from tinyq.standalone.stimuli import TYPICAL_SIZE, noise, null_trials
from tinyq.targets import Target


def _formula(dtype: np.dtype | str) -> Formula:
    return Formula.of(masked, gradient=dtype, mask=BOOL)


def apply_mask(gradient: ArrayLike, mask: ArrayLike) -> Array:
    """The gradient where the mask is not zero, else +0. The gradient is float32, int8, int16 or int32."""
    values, flags = own_type("gradient", gradient), numbers("mask", mask)
    if flags.shape not in (values.shape, (values.size,)):
        raise RequestError(f"the mask has shape {flags.shape}; it needs one element for each of {values.shape}")
    return _formula(values.dtype).evaluate(values, flags.reshape(values.shape) != 0)[0]


def apply_bitmask(gradient: ArrayLike, mask: ArrayLike) -> Array:
    """`apply_mask`, for a mask of one bit an element, lowest bit first."""
    values, packed = own_type("gradient", gradient), numbers("mask", mask)
    packed = packed.view(np.uint8) if packed.dtype == np.int8 else typed("mask", packed, np.uint8)
    if packed.size != (needed := ceil_div(values.size, 8)):
        raise RequestError(f"the bitmask has {packed.size:,} bytes; {values.size:,} elements need {needed:,}")
    return apply_mask(values, np.unpackbits(packed, count=values.size, bitorder="little"))


def export(
    name: str, target: Target, mask: Mask, *, dtype: str = "float32", unroll: int = DEFAULT_UNROLL
) -> Standalone:
    unit, element = Unit(name), c_type(dtype)
    loops = element_loops(unit, _formula(dtype), ["gradient"], unroll, mask)
    flag = "mask[i]" if mask is Mask.BYTES else "bit i % 8 of mask[i / 8]"
    function = EntryPoint(
        name,
        ["size_t size", f"const {element} *gradient", "const int8_t *mask", f"{element} *output"],
        f"""output[i] = gradient[i] where {flag} is not zero, else 0. The output may be the gradient.
        Returns 0, or {INVALID} for a null pointer.""",
        "\n".join([refuse_if("!gradient", "!mask", "!output"), loops, "return 0;"]),
    )
    return Standalone(unit, [function], lambda: _trials(mask, dtype, unroll), f"selection of {dtype}")


def _trials(mask: Mask, dtype: str, unroll: int) -> Iterator[Trial]:
    random = np.random.default_rng(0)
    for size in (TYPICAL_SIZE, *range(3 * max(unroll, 8) + 1)):
        gradient = noise(random, size, dtype)
        if mask is Mask.BITS:
            expected = apply_bitmask(gradient, flags := noise(random, ceil_div(size, 8), np.int8))
        else:
            expected = apply_mask(gradient, flags := random.choice(np.array([0, 0, 1, -128], np.int8), size))
        arguments = [size, gradient, flags, gradient if size % 3 == 0 else noise(random, size, dtype)]
        yield Trial(arguments, {"output": expected})
    yield from null_trials(arguments)
