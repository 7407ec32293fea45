"""How the portable kernels define their functions and pass their numbers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tinyq.codegen.formula import formula_statements
from tinyq.codegen.text import block, wrapped
from tinyq.codegen.unit import SELF, Unit, c_type
from tinyq.formula.expression import Formula

CALL_CYCLES = 30
CALL_BYTES = 24


def call_function(unit: Unit, hint: str, arguments: Mapping[str, object], body: str) -> str:
    """Defines a function, and gives the statement that calls it. `arguments` maps declarations to values."""
    name = unit.define(hint, block(wrapped(f"static void {SELF}({', '.join(arguments)})"), body))
    return wrapped(f"{name}({', '.join(map(str, arguments.values()))});")


def scalar_function(unit: Unit, hint: str, formula: Formula) -> str:
    """Defines a formula with one result as a function, and gives its name."""
    statements, (result,) = formula_statements(unit, formula, [p.name for p in formula.parameters])
    parameters = ", ".join(f"{c_type(p.dtype)} {p.name}" for p in formula.parameters)
    head = wrapped(f"static inline {c_type(formula.results[0].dtype)} {SELF}({parameters})")
    return unit.define(hint, block(head, "\n".join([*statements, f"return {result};"])))


def record(unit: Unit, hint: str, fields: Mapping[str, int]) -> dict[str, str]:
    """A layer's numbers as a constant structure: the argument that passes it as `layer`."""
    field_type = c_type(narrowest(fields.values(), (np.int16, np.int32)))
    members = wrapped(f"{field_type} {', '.join(fields)};")
    type_name = unit.define(f"{hint}_t", f"{block('typedef struct', members)} {SELF};")
    values = ", ".join(map(str, fields.values()))
    name = unit.define(f"{hint}_layer", wrapped(f"static const {type_name} {SELF} = {{{values}}};"))
    return {f"const {type_name} *layer": f"&{name}"}


def narrowest(values: Iterable[int], choices: Sequence[Any]) -> np.dtype[Any]:
    numbers = list(values)
    fits = (t for t in choices if np.iinfo(t).min <= min(numbers) and max(numbers) <= np.iinfo(t).max)
    return np.dtype(next(fits))


def unsigned(dtype: np.dtype[Any]) -> str:
    """The type in which sums of `dtype` wrap, without being promoted to int."""
    return f"uint{8 * max(dtype.itemsize, 4)}_t"
