"""C that applies a formula along arrays. Mask and bitmask differ only in how they are stored."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from tinyq.codegen.formula import formula_statements
from tinyq.codegen.text import loop, wrapped
from tinyq.codegen.unit import SELF, Unit, c_type, indent
from tinyq.formula.expression import BOOL, Expr, Formula
from tinyq.formula.float_math import INFINITY_BITS
from tinyq.graph import Array
from tinyq.standalone.checks import require_integer

DEFAULT_UNROLL = 8
_LARGEST_UNROLL = 1024


class Mask(Enum):
    """The values end the kernels' names."""

    NONE = ""
    BYTES = "_mask"
    BITS = "_bitmask"

    @property
    def parameters(self) -> list[str]:
        return [] if self is Mask.NONE else ["int8_t *mask"]

    @property
    def comment(self) -> str:
        if self is Mask.BYTES:
            return "mask[i] is 1 where output[i] was not clamped, else 0."
        if self is Mask.BITS:
            return "Bit i % 8 of mask[i / 8] is 1 where output[i] was not clamped; spare bits are left as they were."
        return ""

    def pack(self, kept: Array) -> Array:
        return np.packbits(kept.ravel(), bitorder="little") if self is Mask.BITS else kept.astype(np.int8)

    def load(self, index: str) -> str:
        if self is Mask.BYTES:
            return f"mask[{index}] != 0"
        return f"(uint8_t)mask[0] >> {index} & 1"

    def store(self, call: str, index: str) -> str:
        """The statement that keeps the results of `element_function`, and changes no other bit."""
        if self is Mask.NONE:
            return f"output[{index}] = {call});"
        kept = f"{call}, &output[{index}])"
        if self is Mask.BYTES:
            return f"mask[{index}] = (int8_t){kept};"
        byte, bit = f"mask[{index} / 8]", f"{index} % 8"
        return f"const int kept = {kept};\n{byte} = (int8_t)(({byte} & ~(1 << {bit})) | kept << {bit});"


def element_function(unit: Unit, formula: Formula, hint: str = "element") -> str:
    """It returns the last result. Where that is a mask, the first result goes through one more parameter."""
    parameters = [f"{c_type(parameter.dtype)} {parameter.name}" for parameter in formula.parameters]
    statements, (*values, returned) = formula_statements(unit, formula, [p.name for p in formula.parameters])
    statements += [f"(void){parameter.name};" for parameter in formula.parameters if parameter not in formula.terms]
    if values:
        parameters.append(f"{c_type(formula.results[0].dtype)} *output")
        statements.append(f"*output = {values[0]};")
    body = indent("\n".join([*statements, f"return {returned};"]))
    head = wrapped(f"static inline {c_type(formula.results[-1].dtype)} {SELF}({', '.join(parameters)})")
    return unit.define(hint, f"{head} {{\n{body}\n}}")


def element_loops(unit: Unit, formula: Formula, arrays: Sequence[str], unroll: int, mask: Mask = Mask.NONE) -> str:
    """Unrolled blocks and then a tail, over `size` elements into `output`. It uses up `size` and the pointers.

    The formula's parameters are C variables of the same names: `arrays`, scalars, and perhaps the mask, which is
    otherwise a result. With a bitmask, a block is one byte of it.
    """
    require_integer("the unroll factor", unroll, 1, _LARGEST_UNROLL)
    unroll = 8 if mask is Mask.BITS else unroll
    function = element_function(unit, formula)
    written = mask if formula.results[-1].dtype == BOOL else Mask.NONE

    def call(index: str) -> str:
        texts = {name: f"{name}[{index}]" for name in arrays} | {"mask": mask.load(index)}
        return f"{function}({', '.join(texts.get(p.name, p.name) for p in formula.parameters)}"

    if written is Mask.BITS:
        bits = [f"bits |= {call(str(k))}, &output[{k}]) << {k};" for k in range(8)]
        block = ["int bits = 0;", *bits, "mask[0] = (int8_t)bits;"]
    else:
        block = [written.store(call(str(k)), str(k)) for k in range(unroll)]
    steps = dict.fromkeys([*arrays, "output"], unroll)
    if mask is not Mask.NONE:
        steps["mask"] = 1 if mask is Mask.BITS else unroll
    block.append(", ".join(f"{name} += {step}" for name, step in steps.items()) + ";")
    loops = {f"; size >= {unroll}; size -= {unroll}": "\n".join(block)}
    if unroll > 1:
        loops["int i = 0; i < (int)size; i++"] = written.store(call("i"), "i")
    return "\n".join(loop(head, body) for head, body in loops.items())


def _is_finite(x: Expr) -> Expr:
    return (x.reinterpret(np.int32) & 0x7FFFFFFF) < INFINITY_BITS


def finite_test(unit: Unit) -> str:
    """Of the bits, since fast-math flags would remove any other."""
    return element_function(unit, Formula.of(_is_finite, x=np.float32), "is_finite")


def scale_test(unit: Unit) -> str:
    def is_scale(x: Expr) -> Expr:
        return (x.reinterpret(np.uint32) & 0x7FFFFFFF) - 1 < INFINITY_BITS - 1

    return element_function(unit, Formula.of(is_scale, x=np.float32), "is_scale")
