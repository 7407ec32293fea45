"""Turns an integer formula into packed-SIMD and RV32IM instructions without branches, not yet given registers."""

from functools import partial, reduce

import numpy as np

from tinyq.backends.recipes import Lowering, Recipe, Step, Unsupported, as_int32
from tinyq.backends.riscv.instructions import away_multiplier, clip_to, fits_immediate
from tinyq.formula import primitives
from tinyq.formula.expression import BOOL, Expr, Formula, Operation, Parameter, TableEntry
from tinyq.formula.facts import type_bounds
from tinyq.graph import Array

LOADS = {"int8": "lb", "uint8": "lbu", "int16": "lh", "uint16": "lhu", "int32": "lw", "uint32": "lw", "float32": "lw"}
_PLAIN = {primitives.ADD: "add", primitives.AND: "and", primitives.OR: "or", primitives.XOR: "xor"}


def lower(formula: Formula) -> tuple[Recipe, list[Array]] | None:
    """The recipe and its tables."""
    lowering = _Lowering(formula)
    recipe = lowering.recipe()
    return (recipe.rewritten(_with_fused_product), lowering.tables) if recipe else None


def _with_fused_product(step: Step, own: dict[int, Step]) -> Step:
    """A sum that is all that is wanted of a product and of another value becomes a MADDR32, which adds to its first."""
    if step.name == "add" and all(each in own and own[each].name not in ("li", "table") for each in step.operands):
        other, product = sorted(step.operands, key=lambda each: own[each].name == "mul")
        if own[product].name == "mul":
            return Step("maddr32", (other, *own[product].operands))
    return step


class _Lowering(Lowering):
    loads = LOADS

    def _with(self, name: str, value: int, constant: int) -> int:
        """An operation that has a form with an immediate."""
        constant = as_int32(constant)
        if not constant and name in ("add", "or", "xor", "sll", "srl", "sra"):
            return value
        if fits_immediate(constant):
            return self.step("sltiu" if name == "sltu" else f"{name}i", value, immediate=constant)
        return self.step(name, value, self.constant(constant))

    def _binary(self, name: str, first: Expr, second: Expr) -> int:
        if (constant := self.facts.constant(second)) is not None:
            return self._with(name, self.value(first), constant)
        return self.step(name, self.value(first), self.value(second))

    def computed(self, term: Expr) -> int:
        facts = self.facts
        if factors := facts.high_multiply(term):
            return self.step("kwmmul.u", *map(self.value, factors))
        if isinstance(term, Operation):
            shorter = self._idiom(term) if term.dtype == np.int32 else None
            return self._operation(term) if shorter is None else shorter
        (low, high), (lowest, highest) = facts.bounds[term.operands[0]], type_bounds(term.dtype)
        if (
            isinstance(term.operands[0], Parameter)
            and term.dtype != BOOL
            and term.dtype.itemsize == term.operands[0].dtype.itemsize
        ):
            return self.step(LOADS[term.dtype.name], immediate=self._formula.parameters.index(term.operands[0]))
        value, spare_bits = self.value(term.operands[0]), 32 - 8 * term.dtype.itemsize
        if lowest <= low and high <= highest:
            return value
        if term.dtype == BOOL:
            return self.step("sltu", self.constant(0), value)
        return self._with("sra" if lowest else "srl", self._with("sll", value, spare_bits), spare_bits)

    def entry(self, term: TableEntry, table: int) -> int:
        """Neighbouring entries share their address."""
        (index,), size, skipped = term.operands, term.dtype.itemsize, 0
        if (shifted := self.facts.with_constant(index, primitives.ADD)) and fits_immediate(shifted[1] * size):
            index, skipped = shifted
        address = self.step("add", self._with("sll", self.value(index), size.bit_length() - 1), table)
        return self.step(LOADS[term.dtype.name], address, immediate=skipped * size)

    def _idiom(self, term: Operation) -> int | None:
        """The value of a term, if there is something shorter than its operations one by one."""
        facts = self.facts
        if (x := facts.magnitude(term)) is not None:
            return self.step("maxw", self.step("sub", self.constant(0), self.value(x)), self.value(x))
        if (product := self._shift_by_product(term)) is not None:
            return product
        if (shift := facts.rounding_shift(term)) and facts.bounds[shift[0]][0] > -(2**31):
            value = self.value(shift[0])
            if facts.bounds[shift[0]][0] < 0 < shift[1]:  # SRAI.u rounds ties upward
                value = self.step("add", value, self._with("sra", value, 31))
            return self.step("srai.u", value, immediate=shift[1])
        if (shift := facts.with_constant(term, primitives.SHIFT_RIGHT)) and shift[1] > 0:
            rounded = facts.with_constant(shift[0], primitives.ADD)
            if rounded and rounded[1] == 1 << shift[1] - 1:
                return self.step("srai.u", self.value(rounded[0]), immediate=shift[1])
        # A zero point that is added before the clamp, where that cannot overflow, leaves the bounds of a whole type.
        inner, added = facts.with_constant(term, primitives.ADD) or (term, 0)
        if (bounded := facts.clamp(inner)) and (clip := clip_to(bounded[1] + added, bounded[2] + added)):
            low, high = facts.bounds[bounded[0]]
            if bounded[1] <= low and high <= bounded[2]:
                return self._with("add", self.value(bounded[0]), added)
            if low + added >= -(2**31) and high + added < 2**31:
                product = self._shift_by_product(bounded[0], max(-bounded[1], bounded[2]))
                value = self.value(bounded[0]) if product is None else product
                return self.step(clip[0], self._with("add", value, added), immediate=clip[1])
        return None

    def _shift_by_product(self, term: Expr, clamped_at: int = 2**31) -> int | None:
        """A rounding shift of either sign as one KWMMUL.u, if that is exact for results up to the size of the clamp."""
        if not (shift := self.facts.rounding_shift(term)):
            return None
        (low, high), count = self.facts.bounds[shift[0]], shift[1]
        if low < 0 < count and min(max(-low, high), clamped_at + 1 << count) < 1 << 31 - count:
            return self.step("kwmmul.u", self.value(shift[0]), self.constant(away_multiplier(count)))
        return None

    def _operation(self, term: Operation) -> int:
        facts, primitive = self.facts, term.primitive
        if primitive is primitives.SELECT:
            condition, chosen, other = map(self.value, term.operands)
            return self.step("maddr32", other, self.step("sub", chosen, other), condition)
        if primitive is primitives.LEADING_ZEROS:
            return self._leading_zeros(self.value(term.operands[0]))
        if len(term.operands) != 2:
            raise Unsupported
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
                return self.step(name, self.value(first), self.value(second))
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
        raise Unsupported

    def _leading_zeros(self, value: int) -> int:
        """By bisection: the value moves up by 16 bits, 8, 4, 2 and 1, each time that its top has that many zeros."""
        shifts = []
        for power in reversed(range(5)):
            shifts.append(self._with("sll", self._with("sltu", value, 1 << 32 - 2**power), power))
            value = self.step("sll", value, shifts[-1])
        return reduce(partial(self.step, "add"), shifts, self._with("sltu", value, 1))

    def _extreme(self, is_maximum: bool, first: Expr, second: Expr, is_signed: bool) -> int:
        bounds = self.facts.bounds
        for smaller, larger in ((first, second), (second, first)):
            if bounds[smaller][1] <= bounds[larger][0]:
                return self.value(larger if is_maximum else smaller)
        a, b = self.value(first), self.value(second)
        if is_signed:
            return self.step("maxw" if is_maximum else "minw", a, b)
        takes_b = self.step("sltu", a, b) if is_maximum else self.step("sltu", b, a)
        return self.step("maddr32", a, self.step("sub", b, a), takes_b)
