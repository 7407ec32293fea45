"""Turns an integer formula into packed-SIMD and RV32IM instructions without branches, not yet given registers."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tinyq.backends.riscv.instructions import clip_to, fits_immediate
from tinyq.formula import primitives
from tinyq.formula.expression import BOOL, Cast, Expr, Formula, Operation, Parameter, TableEntry
from tinyq.formula.facts import Facts, type_bounds
from tinyq.graph import Array

LOADS = {"int8": "lb", "uint8": "lbu", "int16": "lh", "uint16": "lhu", "int32": "lw", "uint32": "lw", "float32": "lw"}
_PLAIN = {primitives.ADD: "add", primitives.AND: "and", primitives.OR: "or", primitives.XOR: "xor"}


class Step(NamedTuple):
    """An instruction whose operands are the results of earlier steps, and perhaps then an immediate.

    A load with no operand reads the input that its immediate names, and "table" is the address of the table so named.
    The first operand of MADDR32 is the value that it adds to.
    """

    name: str
    operands: tuple[int, ...] = ()
    immediate: int | None = None


class Recipe(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[int, ...]


class _Unsupported(Exception):
    pass


def lower(formula: Formula) -> tuple[Recipe, list[Array]] | None:
    """The recipe and its tables; None for bitmasks, float arithmetic, division and values beyond 32 bits."""
    if any(term.dtype.name not in LOADS for term in formula.parameters + formula.results):
        return None
    lowering = _Lowering(formula)
    try:
        results = tuple(lowering.value(lowering.before_wrapping(result)) for result in formula.results)
    except _Unsupported:
        return None
    return _with_fused_products(Recipe(tuple(lowering.steps), results)), lowering.tables


def _with_fused_products(recipe: Recipe) -> Recipe:
    """A sum that is all that is wanted of a product and of another value becomes a MADDR32. Unused steps go."""
    uses = Counter(operand for step in recipe.steps for operand in step.operands) + Counter(recipe.results)
    steps: list[Step] = []
    renumbered: dict[int, int] = {}

    def keep(index: int) -> int:
        if index not in renumbered:
            step = recipe.steps[index]
            if step.name == "add" and all(uses[each] == 1 and recipe.steps[each].operands for each in step.operands):
                other, product = sorted(step.operands, key=lambda each: recipe.steps[each].name == "mul")
                if recipe.steps[product].name == "mul":
                    step = Step("maddr32", (other, *recipe.steps[product].operands))
            step = step._replace(operands=tuple(map(keep, step.operands)))
            renumbered[index] = len(steps)
            steps.append(step)
        return renumbered[index]

    results = tuple(map(keep, recipe.results))
    return Recipe(tuple(steps), results)


class _Lowering:
    """A value is the index of the step that leaves the term's low 32 bits, extended by its sign or zeros."""

    def __init__(self, formula: Formula) -> None:
        self._facts, self._parameters = Facts(formula), formula.parameters
        self._values: dict[Expr, int] = {}
        self.steps: dict[Step, int] = {}
        self.tables: list[Array] = []

    def _step(self, name: str, *operands: int, immediate: int | None = None) -> int:
        return self.steps.setdefault(Step(name, operands, immediate), len(self.steps))

    def _constant(self, value: int) -> int:
        return self._step("li", immediate=(value + 2**31) % 2**32 - 2**31)

    def _with(self, name: str, value: int, constant: int) -> int:
        """An operation that has a form with an immediate."""
        constant = (constant + 2**31) % 2**32 - 2**31
        if not constant and name in ("add", "or", "xor", "sll", "srl", "sra"):
            return value
        if fits_immediate(constant):
            return self._step("sltiu" if name == "sltu" else f"{name}i", value, immediate=constant)
        return self._step(name, value, self._constant(constant))

    def _binary(self, name: str, first: Expr, second: Expr) -> int:
        if (constant := self._facts.constant(second)) is not None:
            return self._with(name, self.value(first), constant)
        return self._step(name, self.value(first), self.value(second))

    def before_wrapping(self, result: Expr) -> Expr:
        """A store narrows its value anyway."""
        source = result.operands[0] if isinstance(result, Cast) else result
        return source if result.dtype.itemsize < 4 and source.dtype in (np.int32, np.uint32) else result

    def value(self, term: Expr) -> int:
        if term not in self._values:
            if term.dtype.name not in LOADS and not self._facts.fits_int32(term):
                raise _Unsupported
            self._values[term] = self._lower(term)
        return self._values[term]

    def _lower(self, term: Expr) -> int:
        facts = self._facts
        if (constant := facts.constant(term)) is not None:
            return self._constant(constant)
        if isinstance(term, Parameter):
            return self._step(LOADS[term.dtype.name], immediate=self._parameters.index(term))
        if isinstance(term, TableEntry):
            return self._entry(term)
        if any(each.dtype.kind == "f" for each in (term, *term.operands)):
            raise _Unsupported
        if factors := facts.high_multiply(term):
            return self._step("kwmmul.u", *map(self.value, factors))
        if isinstance(term, Operation):
            shorter = self._idiom(term) if term.dtype == np.int32 else None
            return self._operation(term) if shorter is None else shorter
        (low, high), (lowest, highest) = facts.bounds[term.operands[0]], type_bounds(term.dtype)
        value, spare_bits = self.value(term.operands[0]), 32 - 8 * term.dtype.itemsize
        if lowest <= low and high <= highest:
            return value
        if term.dtype == BOOL:
            return self._step("sltu", self._constant(0), value)
        return self._with("sra" if lowest else "srl", self._with("sll", value, spare_bits), spare_bits)

    def _entry(self, term: TableEntry) -> int:
        """Neighbouring entries share their address."""
        if term.dtype.name not in LOADS:
            raise _Unsupported
        if not any(table is term.table for table in self.tables):
            self.tables.append(term.table)
        table = self._step("table", immediate=[table is term.table for table in self.tables].index(True))
        (index,), size, skipped = term.operands, term.dtype.itemsize, 0
        if (shifted := self._facts.with_constant(index, primitives.ADD)) and fits_immediate(shifted[1] * size):
            index, skipped = shifted
        address = self._step("add", self._with("sll", self.value(index), size.bit_length() - 1), table)
        return self._step(LOADS[term.dtype.name], address, immediate=skipped * size)

    def _idiom(self, term: Operation) -> int | None:
        """The value of a term, if there is something shorter than its operations one by one."""
        facts = self._facts
        if (x := facts.magnitude(term)) is not None:
            return self._step("maxw", self._step("sub", self._constant(0), self.value(x)), self.value(x))
        if (shift := facts.rounding_shift(term)) and facts.bounds[shift[0]][0] > -(2**31):
            value = self.value(shift[0])
            if facts.bounds[shift[0]][0] < 0 < shift[1]:  # SRAI.u rounds ties upward
                value = self._step("add", value, self._with("sra", value, 31))
            return self._step("srai.u", value, immediate=shift[1])
        if (shift := facts.with_constant(term, primitives.SHIFT_RIGHT)) and shift[1] > 0:
            rounded = facts.with_constant(shift[0], primitives.ADD)
            if rounded and rounded[1] == 1 << shift[1] - 1:
                return self._step("srai.u", self.value(rounded[0]), immediate=shift[1])
        # A zero point that is added before the clamp, where that cannot overflow, leaves the bounds of a whole type.
        inner, added = facts.with_constant(term, primitives.ADD) or (term, 0)
        if (bounded := facts.clamp(inner)) and (clip := clip_to(bounded[1] + added, bounded[2] + added)):
            low, high = facts.bounds[bounded[0]]
            if bounded[1] <= low and high <= bounded[2]:
                return self._with("add", self.value(bounded[0]), added)
            if low + added >= -(2**31) and high + added < 2**31:
                return self._step(clip[0], self._with("add", self.value(bounded[0]), added), immediate=clip[1])
        return None

    def _operation(self, term: Operation) -> int:
        facts, primitive = self._facts, term.primitive
        if primitive is primitives.SELECT:
            condition, chosen, other = map(self.value, term.operands)
            return self._step("maddr32", other, self._step("sub", chosen, other), condition)
        if len(term.operands) != 2:
            raise _Unsupported
        first, second = term.operands
        is_signed = facts.fits_int32(first) and facts.fits_int32(second)
        less = "slt" if is_signed else "sltu"
        if primitive in (*_PLAIN, primitives.MULTIPLY) and facts.constant(first) is not None:
            first, second = second, first
        constant = facts.constant(second)
        match primitive:
            case _ if primitive in _PLAIN:
                return self._binary(_PLAIN[primitive], first, second)
            case primitives.SUBTRACT if constant is not None:
                return self._with("add", self.value(first), -constant)
            case primitives.MULTIPLY if constant and 0 < constant < 2**32 and not constant & constant - 1:
                return self._with("sll", self.value(first), constant.bit_length() - 1)
            case primitives.SUBTRACT | primitives.MULTIPLY:
                name = "sub" if primitive is primitives.SUBTRACT else "mul"
                return self._step(name, self.value(first), self.value(second))
            case primitives.SHIFT_LEFT | primitives.SHIFT_RIGHT if term.dtype.itemsize == 4:
                right = "sra" if term.dtype == np.int32 else "srl"
                return self._binary("sll" if primitive is primitives.SHIFT_LEFT else right, first, second)
            case primitives.LESS:
                return self._binary(less, first, second)
            case primitives.LESS_EQUAL:
                return self._with("xor", self._binary(less, second, first), 1)
            case primitives.EQUAL:
                return self._with("sltu", self._binary("xor", first, second), 1)
            case primitives.MINIMUM | primitives.MAXIMUM:
                return self._extreme(primitive is primitives.MAXIMUM, first, second, is_signed)
        raise _Unsupported

    def _extreme(self, is_maximum: bool, first: Expr, second: Expr, is_signed: bool) -> int:
        bounds = self._facts.bounds
        for smaller, larger in ((first, second), (second, first)):
            if bounds[smaller][1] <= bounds[larger][0]:
                return self.value(larger if is_maximum else smaller)
        a, b = self.value(first), self.value(second)
        if is_signed:
            return self._step("maxw" if is_maximum else "minw", a, b)
        takes_b = self._step("sltu", a, b) if is_maximum else self._step("sltu", b, a)
        return self._step("maddr32", a, self._step("sub", b, a), takes_b)
