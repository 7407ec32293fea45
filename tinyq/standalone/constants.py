"""float32 kernels of a vector and a constant, each with an optional activation."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from tinyq.codegen.unit import Unit
from tinyq.errors import RequestError
from tinyq.formula.expression import Expr, Formula, clamp, maximum, minimum
from tinyq.graph import Array
from tinyq.options import require_choice
from tinyq.standalone.checks import scalar, typed
from tinyq.standalone.export import INVALID, EntryPoint, Standalone, Trial, refuse_if
from tinyq.standalone.loops import DEFAULT_UNROLL, element_loops
from tinyq.standalone.stimuli import SPECIAL_FLOATS, TYPICAL_SIZE, noise, null_trials
from tinyq.targets import Target


def _squared(x: Expr) -> Expr:
    return x * x


OPERATIONS: dict[str, tuple[str, Callable[[Expr, Expr], Expr]]] = {
    "add": ("x + constant", lambda x, c: x + c),
    "sub": ("x - constant", lambda x, c: x - c),
    "rsub": ("constant - x", lambda x, c: c - x),
    "mul": ("x * constant", lambda x, c: x * c),
    "div": ("x / constant", lambda x, c: x / c),
    "rdiv": ("constant / x", lambda x, c: c / x),
    "min": ("x > constant ? constant : x", minimum),
    "max": ("x < constant ? constant : x", maximum),
    "sqrdiff": ("(x - constant) * (x - constant)", lambda x, c: _squared(x - c)),
}
_ACTIVATION_TEXTS = {"none": "", "relu": ", raised to 0", "minmax": ", raised to lower and then cut to upper"}
_TRIAL_BOUNDS = ((-1.0, 2.0), (2.0, -1.0), (-0.0, 0.0), (0.0, -0.0), (-np.inf, np.inf), (np.nan, np.nan))


def _formula(operation: str, activation: str) -> Formula:
    require_choice("activation", activation, _ACTIVATION_TEXTS)

    def compute(x: Expr, constant: Expr, *bounds: Expr) -> Expr:
        value = OPERATIONS[operation][1](x, constant)
        return clamp(value, *bounds) if bounds else maximum(value, 0) if activation == "relu" else value

    names = ["input", "constant", *(["lower", "upper"] if activation == "minmax" else [])]
    return Formula.of(compute, **dict.fromkeys(names, np.float32))


class ConstantKernel(Protocol):
    def __call__(
        self,
        x: ArrayLike,
        constant: float,
        activation: str = "none",
        lower: float | None = None,
        upper: float | None = None,
    ) -> Array: ...


def _kernel(operation: str) -> ConstantKernel:
    def kernel(
        x: ArrayLike, constant: float, activation: str = "none", lower: float | None = None, upper: float | None = None
    ) -> Array:
        formula = _formula(operation, activation)
        bounds = [scalar(name, bound) for name, bound in (("lower", lower), ("upper", upper)) if bound is not None]
        if len(bounds) != (2 if activation == "minmax" else 0):
            raise RequestError("activation='minmax' needs both lower and upper, and the other activations take neither")
        return formula.evaluate(typed("x", x, np.float32), scalar("constant", constant), *bounds)[0]

    kernel.__name__ = kernel.__qualname__ = f"{operation}_constant"
    kernel.__doc__ = f"{OPERATIONS[operation][0]} in float32, and then the activation: 'none', 'relu' or 'minmax'."
    return kernel


add_constant = _kernel("add")
sub_constant = _kernel("sub")
rsub_constant = _kernel("rsub")
mul_constant = _kernel("mul")
div_constant = _kernel("div")
rdiv_constant = _kernel("rdiv")
min_constant = _kernel("min")
max_constant = _kernel("max")
sqrdiff_constant = _kernel("sqrdiff")


def export(
    name: str, target: Target, operation: str, *, activation: str = "none", unroll: int = DEFAULT_UNROLL
) -> Standalone:
    unit, formula = Unit(name), _formula(operation, activation)
    scalars = [f"float {parameter.name}" for parameter in formula.parameters[1:]]
    function = EntryPoint(
        name,
        ["size_t size", "const float *input", *scalars, "float *output"],
        f"""For each x of the input: {OPERATIONS[operation][0]}{_ACTIVATION_TEXTS[activation]}. The output may be the
        input. Returns 0, or {INVALID} for a null pointer.""",
        "\n".join([refuse_if("!input", "!output"), element_loops(unit, formula, ["input"], unroll), "return 0;"]),
    )
    method = f"float32 in blocks of {unroll}, activation {activation}"
    return Standalone(unit, [function], lambda: _trials(operation, activation, unroll), method)


def _trials(operation: str, activation: str, unroll: int) -> Iterator[Trial]:
    random, kernel = np.random.default_rng(0), _kernel(operation)

    def trial(x: Array, constant: float, bounds: tuple[float, ...], *, in_place: bool = False) -> Trial:
        bounds = bounds if activation == "minmax" else ()
        output = x if in_place else noise(random, x.size, np.float32)
        return Trial([x.size, x, constant, *bounds, output], {"output": kernel(x, constant, activation, *bounds)})

    yield (typical := trial(random.standard_normal(TYPICAL_SIZE, np.float32), 0.7, _TRIAL_BOUNDS[0]))
    for constant in SPECIAL_FLOATS.tolist():
        for bounds in _TRIAL_BOUNDS if activation == "minmax" else _TRIAL_BOUNDS[:1]:
            yield trial(SPECIAL_FLOATS, constant, bounds)
    for size in range(3 * unroll + 1):
        yield trial(noise(random, size, np.float32), random.normal(), _TRIAL_BOUNDS[0], in_place=size % 3 == 0)
    yield from null_trials(typical.arguments)
