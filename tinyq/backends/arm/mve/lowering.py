"""Turns an integer formula into Helium instructions on four lanes of 32 bits."""

import numpy as np

from tinyq.backends.recipes import Lowering, Recipe, Step, Unsupported
from tinyq.formula import primitives
from tinyq.formula.expression import BOOL, Cast, Expr, Formula, Operation, Parameter, TableEntry
from tinyq.formula.facts import type_bounds
from tinyq.graph import Array

LOADS = {
    "int8": "vldrb.s32",
    "uint8": "vldrb.u32",
    "int16": "vldrh.s32",
    "uint16": "vldrh.u32",
    "int32": "vldrw.u32",
    "uint32": "vldrw.u32",
}
UPDATES = ("vmla.s32", "vqdmlah.s32")  # these add to their first operand
_WITH_SCALAR = {primitives.ADD: "vadd.i32", primitives.SUBTRACT: "vsub.i32", primitives.MULTIPLY: "vmul.i32"}
_BITWISE = {primitives.AND: "vand", primitives.OR: "vorr", primitives.XOR: "veor"}
_EXTREMES = {primitives.MINIMUM: "vmin", primitives.MAXIMUM: "vmax"}
# Signed and unsigned, with the operands exchanged: Helium has no unsigned "lower".
_CONDITIONS = {
    primitives.LESS: ("s32 gt", "u32 hi"),
    primitives.LESS_EQUAL: ("s32 ge", "u32 cs"),
    primitives.EQUAL: ("i32 eq", "i32 eq"),
}


def lower(formula: Formula) -> tuple[Recipe, list[Array]] | None:
    """Only "li" and "table" give scalars. "vcmp" chooses between its last two operands by comparing the first two."""
    lowering = _Lowering(formula)
    recipe = lowering.recipe()
    if recipe is None or any(recipe.steps[result].name == "li" for result in recipe.results):
        return None

    def fused(step: Step, sole: dict[int, Step]) -> Step:
        for other, product in (step.operands, step.operands[::-1]) if step.name == "vadd.i32" else ():
            factors = sole[product].operands if product in sole and sole[product].name == "vmul.i32" else ()
            if factors and recipe.steps[factors[1]].name == "li" and recipe.steps[other].name != "li":
                return Step("vmla.s32", (other, *factors))
        return step

    return recipe.rewritten(fused), lowering.tables


class _Lowering(Lowering):
    loads = LOADS

    def _vector(self, term: Expr) -> int:
        value = self.value(term)
        return value if self.facts.constant(term) is None else self.step("vdup.32", value)

    def _splat(self, value: int) -> int:
        return self.step("vdup.32", self.constant(value))

    def _with_scalar(self, name: str, first: Expr, second: Expr) -> int:
        if self.facts.constant(first) is not None and name != "vsub.i32":
            first, second = second, first
        return self.step(name, self._vector(first), self.value(second))

    def _shifted(self, name: str, value: int, count: int) -> int:
        return self.step(name, value, immediate=min(count, 32)) if count else value

    def _is_signed(self, *terms: Expr) -> bool:
        return all(map(self.facts.fits_int32, terms))

    def entry(self, term: TableEntry, table: int) -> int:
        offsets = self._shifted("vshl.i32", self._vector(term.operands[0]), term.dtype.itemsize.bit_length() - 1)
        return self.step(LOADS[term.dtype.name], table, offsets)

    def computed(self, term: Expr) -> int:
        facts = self.facts
        if factors := facts.high_multiply(term):
            return self._with_scalar("vqrdmulh.s32", *factors)
        if not isinstance(term, Operation):
            return self._converted(term)
        if term.dtype == np.int32 and (x := facts.magnitude(term)) is not None:
            return self.step("vabs.s32", self._vector(x))
        if term.dtype == np.int32 and (shift := facts.rounding_shift(term)):
            value = self._vector(shift[0])
            if facts.bounds[shift[0]][0] < 0 < shift[1]:  # VRSHR rounds ties upward, so negative values first lose 1
                value = self.step("vqdmlah.s32", value, value, self.constant(1))
            return self._shifted("vrshr.s32", value, shift[1])
        return self._operation(term)

    def _converted(self, term: Expr) -> int:
        (source,), spare_bits = term.operands, 32 - 8 * term.dtype.itemsize
        (low, high), (lowest, highest) = self.facts.bounds[source], type_bounds(term.dtype)
        if (lowest <= low and high <= highest) or (spare_bits == 0 and term.dtype != BOOL):
            return self.value(source)
        if term.dtype == BOOL:
            return self.step("vmin.u32", self.value(source), self._splat(1))
        if isinstance(term, Cast) and isinstance(source, Parameter) and source.dtype.itemsize == term.dtype.itemsize:
            return self.step(LOADS[term.dtype.name], immediate=self._formula.parameters.index(source))
        raised = self._shifted("vshl.i32", self.value(source), spare_bits)
        return self._shifted("vshr.s32" if lowest else "vshr.u32", raised, spare_bits)

    def _choice(self, condition: Expr, chosen: int, other: int) -> int:
        if isinstance(condition, Operation) and condition.primitive.compares:
            if any(each.dtype.kind == "f" for each in condition.operands):
                raise Unsupported
            test, (first, second) = _CONDITIONS[condition.primitive], condition.operands
            compared = self._vector(second), self._vector(first)
            return self.step(f"vcmp.{test[not self._is_signed(first, second)]}", *compared, chosen, other)
        return self.step("vcmp.i32 ne", self._vector(condition), self.constant(0), chosen, other)

    def _operation(self, term: Operation) -> int:
        primitive, first, last = term.primitive, term.operands[0], term.operands[-1]
        if primitive.compares:
            return self._choice(term, self._splat(1), self._splat(0))
        if primitive is primitives.SELECT:
            return self._choice(first, *map(self._vector, term.operands[1:]))
        if primitive is primitives.LEADING_ZEROS:
            return self.step("vclz.i32", self._vector(first))
        if primitive in _WITH_SCALAR:
            return self._with_scalar(_WITH_SCALAR[primitive], first, last)
        if primitive in (primitives.SHIFT_LEFT, primitives.SHIFT_RIGHT):
            return self._shift(first, last, primitive is primitives.SHIFT_LEFT)
        if primitive in _BITWISE:
            return self.step(_BITWISE[primitive], self._vector(first), self._vector(last))
        if primitive in _EXTREMES:
            for smaller, larger in ((first, last), (last, first)):
                if self.facts.bounds[smaller][1] <= self.facts.bounds[larger][0]:
                    return self._vector(larger if primitive is primitives.MAXIMUM else smaller)
            name = f"{_EXTREMES[primitive]}.{'s' if self._is_signed(first, last) else 'u'}32"
            return self.step(name, self._vector(first), self._vector(last))
        raise Unsupported

    def _shift(self, x: Expr, count: Expr, is_left: bool) -> int:
        kind, value = "s32" if self._is_signed(x) else "u32", self._vector(x)
        if (known := self.facts.constant(count)) is None:
            counts = self._vector(count) if is_left else self.step("vneg.s32", self._vector(count))
            return self.step(f"vshl.{kind}", value, counts)
        return self._shifted("vshl.i32" if is_left else f"vshr.{kind}", value, known)
