"""add_fpreq and its variants, with TinyEngine's arguments and arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tinyq.codegen.formula import reinterpreted
from tinyq.codegen.unit import Unit
from tinyq.errors import RequestError
from tinyq.formula.expression import Expr, Formula, lookup, maximum, minimum
from tinyq.graph import Array
from tinyq.ops.elementwise import LinearForm
from tinyq.ops.fpreq import clamped_with_mask, rounded_sum
from tinyq.passes.linear_form import BYTES, TableForm, find_form
from tinyq.standalone.checks import common_shape, require_scales, scalar, typed
from tinyq.standalone.export import INVALID, EntryPoint, Standalone, Trial, refuse_if
from tinyq.standalone.loops import DEFAULT_UNROLL, Mask, element_loops, finite_test, scale_test
from tinyq.standalone.stimuli import mask_buffer, noise, null_trials
from tinyq.targets import Target

_SCALARS = ("scale1", "zero1", "scale2", "zero2", "output_scale", "output_zero")
_PARAMETERS = (
    "int size",
    *("const int8_t *input1", "float scale1", "float zero1"),
    *("const int8_t *input2", "float scale2", "float zero2"),
    *("float output_scale", "float output_zero", "int8_t *output"),
)
_INPUTS = {"input1": np.int8, "input2": np.int8}
_ALL_PAIRS = np.stack(np.meshgrid(BYTES, BYTES, indexing="ij")).astype(np.int8).reshape(2, -1)
_PAIRS_PER_TRIAL = 2048
# One as in real models, and one of round numbers, which put thousands of pairs on ties.
_TRIAL_SCALES = ((0.0393891, -128, 0.1041954, 4, 0.0509457, -128), (0.1, 3, 0.05, -7, 0.1, 1))

_SUM = Formula.of(
    lambda a, b, s1, z1, s2, z2, scale, zero: rounded_sum(a, s1, z1, b, s2, z2, scale, zero),
    **_INPUTS,
    **dict.fromkeys(_SCALARS, np.float32),
)


def _clamped(total: Formula, mask: Mask) -> Formula:
    return Formula(total.parameters, clamped_with_mask(total.results[0])[: 1 if mask is Mask.NONE else 2])


def _checked(values: Sequence[ArrayLike]) -> list[Array]:
    if len(values) != len(_SCALARS):
        raise RequestError(f"got {len(values)} numbers for the scales; give six: {','.join(_SCALARS)}")
    scalars = [scalar(name, value) for name, value in zip(_SCALARS, values, strict=True)]
    for name, value in zip(_SCALARS, scalars, strict=True):
        if "scale" in name:
            require_scales(name, value)
        elif not np.isfinite(value):
            raise RequestError(f"{name} is {value} as a float32; a zero point must be finite")
    for scale, zero in (scalars[:2], scalars[2:4]):
        if (abs(float(zero)) + 128) * abs(float(scale)) > float(np.finfo(np.float32).max):
            raise RequestError(f"a scale of {scale:g} with a zero point of {zero:g} overflows float32")
    return scalars


def _add(a: ArrayLike, b: ArrayLike, scalars: Sequence[ArrayLike], mask: Mask) -> list[Array]:
    first, second = typed("a", a, np.int8), typed("b", b, np.int8)
    common_shape(a=first, b=second)
    return _clamped(_SUM, mask).evaluate(first, second, *_checked(scalars))


def add_fpreq(
    a: ArrayLike,
    a_scale: float,
    a_zero: float,
    b: ArrayLike,
    b_scale: float,
    b_zero: float,
    y_scale: float,
    y_zero: float,
) -> Array:
    """round(((a - a_zero) * a_scale + (b - b_zero) * b_scale) / y_scale + y_zero), clamped to int8.

    Every step is rounded to float32, and ties go away from zero.
    """
    return _add(a, b, (a_scale, a_zero, b_scale, b_zero, y_scale, y_zero), Mask.NONE)[0]


def add_fpreq_mask(
    a: ArrayLike,
    a_scale: float,
    a_zero: float,
    b: ArrayLike,
    b_scale: float,
    b_zero: float,
    y_scale: float,
    y_zero: float,
) -> tuple[Array, Array]:
    """`add_fpreq`, and an int8 array that is 1 where the result was not clamped."""
    y, kept = _add(a, b, (a_scale, a_zero, b_scale, b_zero, y_scale, y_zero), Mask.BYTES)
    return y, Mask.BYTES.pack(kept)


def add_fpreq_bitmask(
    a: ArrayLike,
    a_scale: float,
    a_zero: float,
    b: ArrayLike,
    b_scale: float,
    b_zero: float,
    y_scale: float,
    y_zero: float,
) -> tuple[Array, Array]:
    """`add_fpreq`, and its mask as a flat uint8 array, lowest bit first, with zeros in the spare bits."""
    y, kept = _add(a, b, (a_scale, a_zero, b_scale, b_zero, y_scale, y_zero), Mask.BITS)
    return y, Mask.BITS.pack(kept)


@dataclass(frozen=True)
class _Sum:
    """A way to compute the result before its clamp."""

    formula: Formula
    method: str
    constants: dict[str, int] = field(default_factory=dict)  # uint32 arguments of the formula, after the inputs


def _integer_sum(form: LinearForm | TableForm) -> _Sum:
    def linear(a: Expr, b: Expr, first: Expr, second: Expr, offset: Expr) -> Expr:
        return (a.cast(np.uint32) * first + offset + b.cast(np.uint32) * second).cast(np.int32) >> form.shift

    if isinstance(form, LinearForm):
        formula = Formula.of(linear, **_INPUTS, **dict.fromkeys(form.words, np.uint32))
        return _Sum(formula, "a linear integer form", form.words)
    # Indexed by the bytes' bits, the tables need no offset.
    first, second = np.roll([form.first, form.second], 128, axis=1)

    def tabled(a: Expr, b: Expr) -> Expr:
        return (
            lookup(first, a.cast(np.uint8)).cast(np.int32) + lookup(second, b.cast(np.uint8)).cast(np.int32)
        ) >> form.shift

    return _Sum(Formula.of(tabled, **_INPUTS), "two integer tables")


def _cheapest_sum(scalars: Sequence[Array], mask: Mask) -> _Sum:
    margin = int(mask is not Mask.NONE)  # one step beyond each bound tells the clamped results from the others
    table = _SUM.evaluate(BYTES[:, None], BYTES, *scalars)[0].clip(-128 - margin, 127 + margin)
    form = find_form(table)
    if form is None:
        return _Sum(_SUM, "float32 arithmetic, since these scales have no integer form")
    found = _integer_sum(form)
    # Where the results stop short of the clamp, the form may still run past them.
    reached = found.formula.evaluate(*_ALL_PAIRS, *found.constants.values())[0].clip(-128 - margin, 127 + margin)
    (value,) = found.formula.results
    value = maximum(value, int(table.min())) if reached.min() < table.min() else value
    value = minimum(value, int(table.max())) if reached.max() > table.max() else value
    return _Sum(
        Formula(found.formula.parameters, (value,)), f"{found.method}, proved on all 65,536 pairs", found.constants
    )


def _declarations(constants: dict[str, int]) -> list[str]:
    if not constants:
        return []
    values = ", ".join(f"{value}u" for value in constants.values())
    return [
        "/* A compiler that sees the factors may turn a multiply-add into a longer run of shifts and adds. */",
        f"volatile uint32_t hidden[] = {{{values}}};",
        "const uint32_t " + ", ".join(f"{name} = hidden[{i}]" for i, name in enumerate(constants)) + ";",
    ]


def export(
    name: str, target: Target, mask: Mask, *, scales: Sequence[float] | None = None, unroll: int = DEFAULT_UNROLL
) -> Standalone:
    unit = Unit(name)
    if scales is None:
        total = _Sum(_SUM, "float32 arithmetic")
        refusals = [f"!{scale_test(unit) if 'scale' in key else finite_test(unit)}({key})" for key in _SCALARS]
        refused = "a scale that is zero or not finite"
    else:
        fixed = [value + np.float32(0) for value in _checked(scales)]
        total = _cheapest_sum(fixed, mask)
        float32, uint32 = np.dtype(np.float32), np.dtype(np.uint32)
        refusals = [
            reinterpreted(unit, float32, uint32, key) + (f" != {value.view(uint32):#x}u" if value else " << 1 != 0")
            for key, value in zip(_SCALARS, fixed, strict=True)
        ]
        refused = "any values but " + ", ".join(
            f"{key} = {value!s}" for key, value in zip(_SCALARS, fixed, strict=True)
        )
    body = [
        "if (size <= 0) return 0;",
        refuse_if("!input1", "!input2", "!output", *["!mask"] * len(mask.parameters)),
        refuse_if(*refusals),
        *_declarations(total.constants),
        element_loops(unit, _clamped(total.formula, mask), list(_INPUTS), unroll, mask),
        "return 0;",
    ]
    comment = f"""output = ((input1 - zero1) * scale1 + (input2 - zero2) * scale2) / output_scale + output_zero in
        float32, rounded with ties away from zero and clamped. The output may be an input. {mask.comment}
        Returns 0, or {INVALID} for a null pointer or {refused}."""
    function = EntryPoint(name, [*_PARAMETERS, *mask.parameters], comment, "\n".join(body))
    return Standalone(
        unit, [function], lambda: _trials(_TRIAL_SCALES if scales is None else [scales], mask, unroll), total.method
    )


def _trials(scale_sets: Sequence[Sequence[float]], mask: Mask, unroll: int) -> Iterator[Trial]:
    random = np.random.default_rng(0)

    def trial(a: Array, b: Array, scalars: Sequence[float], *, in_place: bool = False, skew_bytes: int = 0) -> Trial:
        y, kept = _add(a, b, scalars, Mask.BYTES)
        masks, results = mask_buffer(random, mask, kept)
        output = a if in_place else noise(random, a.size, np.int8)
        arguments = [a.size, a, *scalars[:2], b, *scalars[2:], output, *masks]
        return Trial(arguments, {"output": y, **results}, skew_bytes=skew_bytes)

    for scalars in scale_sets:
        for a, b in np.split(random.permutation(_ALL_PAIRS, axis=1), _ALL_PAIRS.shape[1] // _PAIRS_PER_TRIAL, axis=1):
            yield trial(a, b, scalars)
    for size in range(3 * max(unroll, 8) + 1):
        a, b = noise(random, (2, size), np.int8)
        yield (last := trial(a, b, scalars, in_place=size % 3 == 0, skew_bytes=size % 4))
    yield from null_trials(last.arguments)
    for position, value in ((2, 0.0), (5, np.nan), (7, np.inf), (8, np.nan)):
        yield Trial([*last.arguments[:position], value, *last.arguments[position + 1 :]], returns=INVALID)
