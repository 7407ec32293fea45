"""Turns an integer formula into Thumb-2 instructions that neither branch nor use the flags.

Rounding, a zero point and a clamp each add a constant or shift. Those are put off for as long as they can be merged,
so that a whole rescaling ends in one addition and one SSAT, which shifts its operand for nothing.
"""

from typing import NamedTuple

import numpy as np

from tinyq.backends.arm.assembler import LARGEST_OFFSET, is_immediate
from tinyq.backends.recipes import Lowering, Recipe, Step, Unsupported, as_int32
from tinyq.formula import primitives
from tinyq.formula.expression import BOOL, Cast, Expr, Formula, Operation, TableEntry
from tinyq.formula.facts import operands_of, type_bounds
from tinyq.graph import Array

LOADS = {"int8": "ldrsb", "uint8": "ldrb", "int16": "ldrsh", "uint16": "ldrh"}
LOADS |= dict.fromkeys(("int32", "uint32", "float32"), "ldr")
_BITWISE = {primitives.AND: "and", primitives.OR: "orr", primitives.XOR: "eor"}
SHIFTS = ("lsl", "lsr", "asr")
_LOWEST, _HIGHEST = -(2**31), 2**31 - 1
_SATURATIONS = [("usat", bits, 0, 2**bits - 1) for bits in range(1, 32)]
_SATURATIONS += [("ssat", bits, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in range(1, 32)]


def lower(formula: Formula) -> tuple[Recipe, list[Array]] | None:
    """The recipe and its tables."""
    lowering = _Lowering(formula)
    if not (recipe := lowering.recipe()):
        return None
    return recipe.rewritten(lambda step, own: step).rewritten(_fused), lowering.tables


def _fused(step: Step, own: dict[int, Step]) -> Step:
    """Takes in a product or a shift that nothing else wants."""
    if step.name not in ("add", "sub", *_BITWISE.values()) or len(step.operands) != 2 or step.shift:
        return step
    for other, last in (step.operands, step.operands[::-1]):
        inner, is_reversed = own.get(last), step.name == "sub" and last != step.operands[1]
        if inner and inner.name == "mul" and step.name in ("add", "sub") and not is_reversed:
            return Step("mla" if step.name == "add" else "mls", (*inner.operands, other))
        if inner and inner.name in SHIFTS and inner.immediate:
            name = "rsb" if is_reversed else step.name
            return Step(name, (other, *inner.operands), shift=f"{inner.name} #{inner.immediate}")
    return step


class _Pending(NamedTuple):
    """(value + addend) >> shift, where the sum wraps to an int32 from `low` to `high`."""

    value: int
    low: int
    high: int
    addend: int = 0
    shift: int = 0

    @property
    def bounds(self) -> tuple[int, int]:
        return self.low >> self.shift, self.high >> self.shift

    def plus(self, amount: int) -> "_Pending | None":
        """None if the sum would overflow."""
        amount <<= self.shift
        moved = self._replace(low=self.low + amount, high=self.high + amount, addend=self.addend + amount)
        return moved if moved.low >= _LOWEST and moved.high <= _HIGHEST else None


class _Lowering(Lowering):
    loads = LOADS

    def _add(self, value: int, constant: int) -> int:
        if not (constant := as_int32(constant)):
            return value
        if abs(constant) <= LARGEST_OFFSET or is_immediate(abs(constant)):
            return self.step("add" if constant > 0 else "sub", value, immediate=abs(constant))
        return self.step("add", value, self.constant(constant))

    def _shift(self, name: str, value: int, count: int) -> int:
        return self.step(name, value, immediate=count) if count else value

    def _settled(self, pending: _Pending) -> int:
        return self._shift("asr", self._add(pending.value, pending.addend), pending.shift)

    def _plus(self, pending: _Pending, amount: int) -> _Pending | None:
        return pending.plus(amount) or _Pending(self._settled(pending), *pending.bounds).plus(amount)

    def _shifted(self, pending: _Pending, count: int) -> _Pending:
        return pending._replace(shift=min(pending.shift + count, 31))

    def entry(self, term: TableEntry, table: int) -> int:
        (index,), size = term.operands, term.dtype.itemsize
        pending = self._pending(index) if self.facts.fits_int32(index) else None
        if (moved := self.facts.with_constant(index, primitives.ADD)) and moved[1] > 0:
            value, skipped = self.value(moved[0]), moved[1]
        elif pending and not pending.shift:
            value, skipped = pending.value, pending.addend
        else:
            value, skipped = self.value(index), 0
        base = self.step("table", table, immediate=as_int32(skipped * size)) if skipped else table
        return self.step(LOADS[term.dtype.name], base, value, immediate=size.bit_length() - 1)

    def computed(self, term: Expr) -> int:
        facts = self.facts
        if factors := facts.high_multiply(term):
            return self._high_multiply(*factors)
        if pending := self._idiom(term):
            return self._settled(pending)
        if isinstance(term, Operation):
            return self._operation(term)
        value, bits = self.value(term.operands[0]), 8 * term.dtype.itemsize
        if self._keeps_value(term) or (bits >= 32 and term.dtype != BOOL):
            return value
        if term.dtype == BOOL:
            return self.step("eor", self._is_zero(value), immediate=1)
        return self.step(("sxt" if term.dtype.kind == "i" else "uxt") + ("b" if bits == 8 else "h"), value)

    def _keeps_value(self, term: Expr) -> bool:
        """Whether it is a conversion to a type that holds its operand."""
        if isinstance(term, Operation | TableEntry) or not term.operands or term.operands[0] not in self.facts.bounds:
            return False
        (low, high), (lowest, highest) = self.facts.bounds[term.operands[0]], type_bounds(term.dtype)
        return lowest <= low and high <= highest

    def _high_multiply(self, x: Expr, y: Expr) -> int:
        """SMMULR of x and twice y. Where doubling y wraps, the product is off by x, which SMMLAR puts back."""
        bounds = self.facts.bounds
        if self.facts.constant(x) is not None:
            x, y = y, x
        raised = self.facts.with_constant(x.operands[0], primitives.SHIFT_LEFT) if isinstance(x, Cast) else None
        if raised and raised[1] and self.facts.constant(y) == 2**30 and self.facts.fits_int32(x.operands[0]):
            return self._shift("lsl", self.value(raised[0]), raised[1] - 1)
        if (constant := self.facts.constant(y)) is not None and constant >= -(2**30):
            factors = self.value(x), self.constant(2 * constant)
            return self.step("smmlar", *factors, factors[0]) if constant >= 2**30 else self.step("smmulr", *factors)
        for a, b in ((x, y), (y, x)):
            if bounds[b][0] >= -(2**30) and bounds[b][1] < 2**30:
                return self.step("smmulr", self.value(a), self._shift("lsl", self.value(b), 1))
        x, y = (y, x) if bounds[y][0] < 0 else (x, y)
        value, doubled = self.value(x), self._shift("lsl", self.value(y), 1)
        lost = value if bounds[y][0] >= 2**30 else self.step("and", value, self._shift("asr", doubled, 31))
        if bounds[y][0] < 0:
            lost = self.step("sub", lost, self.step("and", value, self._shift("asr", self.value(y), 31)))
        return self.step("smmlar", value, doubled, lost)

    def _pending(self, term: Expr, *, wanted_offset: int = 0, is_rectified: bool = False) -> _Pending:
        """Of a term that an int32 holds. `wanted_offset` is about to be added. With `is_rectified`, a value that is
        not positive may be given as any other such."""
        known = self.facts.constant(term) is None and self._idiom(term, wanted_offset, is_rectified)
        return known or _Pending(self.value(term), *self.facts.bounds[term])

    def _idiom(self, term: Expr, wanted_offset: int = 0, is_rectified: bool = False) -> _Pending | None:
        facts = self.facts
        if not facts.fits_int32(term) or not term.operands or not all(map(facts.fits_int32, term.operands)):
            return None
        if self._keeps_value(term) and not facts.high_multiply(term):
            return self._pending(term.operands[0], wanted_offset=wanted_offset, is_rectified=is_rectified)
        if (found := facts.rounding_shift(term)) and found[1] and facts.bounds[found[0]][0] > _LOWEST:
            return self._rounded(*found, is_rectified)
        if found := facts.with_constant(term, primitives.SHIFT_RIGHT):
            return self._shifted(self._pending(found[0]), found[1])
        for primitive, sign in ((primitives.ADD, 1), (primitives.SUBTRACT, -1)):
            if found := facts.with_constant(term, primitive):
                amount = sign * found[1]
                return self._plus(self._pending(found[0], wanted_offset=wanted_offset + amount), amount)
        if bounded := facts.clamp(term):
            x, low, high = bounded
        elif found := facts.with_constant(term, primitives.MAXIMUM):
            x, low, high = *found, _HIGHEST
        elif found := facts.with_constant(term, primitives.MINIMUM):
            x, low, high = found[0], _LOWEST, found[1]
        else:
            return None
        return self._clamped(self._pending(x, is_rectified=low >= 0), low, high, wanted_offset) if low < high else None

    def _rounded(self, x: Expr, count: int, is_rectified: bool) -> _Pending | None:
        """Ties go away from zero once 1 is taken off what is negative."""
        pending, (low, high) = self._pending(x), self.facts.bounds[x]
        if low < 0 and not is_rectified:
            value = self._settled(pending)
            pending = _Pending(self.step("add", value, value, shift="asr #31"), low - 1, high)
        halves = self._plus(self._shifted(pending, count - 1), 1)
        return halves and self._shifted(halves, 1)

    def _clamped(self, x: _Pending, low: int, high: int, wanted_offset: int) -> _Pending | None:
        """One saturation does it, if some offset puts each bound that can be reached at an end of its range."""
        least, most = x.bounds
        if low <= least and most <= high:
            return x
        if high < least or most < low:
            return None
        has_floor, has_ceiling, low, high = least < low, most > high, max(low, least), min(high, most)
        options = []
        for name, bits, bottom, top in _SATURATIONS:
            offset = bottom - low if has_floor else top - high
            is_wide_enough = top - bottom == high - low if has_floor and has_ceiling else top - bottom >= high - low
            if is_wide_enough and least + offset >= _LOWEST and most + offset <= _HIGHEST:
                options.append((offset != wanted_offset, not x.plus(offset), abs(offset), offset, name, bits))
        if not options:
            raised = has_floor and has_ceiling and self._clamped(x, low, _HIGHEST, 0)
            return self._clamped(raised, _LOWEST, high, wanted_offset) if raised else None
        *_, offset, name, bits = min(options)
        moved = self._plus(x, offset)
        assert moved
        shift = f"asr #{moved.shift}" if moved.shift else ""
        value = self.step(name, self._add(moved.value, moved.addend), immediate=bits, shift=shift)
        return _Pending(value, low, high, -offset)

    def _is_zero(self, value: int) -> int:
        return self._shift("lsr", self.step("clz", value), 5)

    def _sign_of_difference(self, first: Expr, second: Expr) -> int:
        """A value that is negative exactly if the first is less."""
        facts = self.facts
        if not (facts.fits_int32(first) and facts.fits_int32(second)):
            return self.step("qsub", *(self.step("eor", self.value(each), immediate=2**31) for each in (first, second)))
        (first_low, first_high), (second_low, second_high) = facts.bounds[first], facts.bounds[second]
        if first_low - second_high >= _LOWEST and first_high - second_low <= _HIGHEST:
            return self._difference(first, second)
        return self.step("qsub", self.value(first), self.value(second))

    def _difference(self, first: Expr, second: Expr) -> int:
        if (constant := self.facts.constant(second)) is not None:
            return self._add(self.value(first), -constant)
        if (constant := self.facts.constant(first)) is not None and is_immediate(constant % 2**32):
            return self.step("rsb", self.value(second), immediate=constant % 2**32)
        return self.step("sub", self.value(first), self.value(second))

    def _product(self, first: Expr, second: Expr) -> int:
        """A shift, or a shift and an addition, needs no register for the constant."""
        value, constant = self.value(first), self.facts.constant(second) or 0
        for rest, name in ((0, ""), (1, "add"), (-1, "rsb")):
            if 1 < (power := constant - rest) < 2**32 and not power & power - 1:
                count = power.bit_length() - 1
                return (
                    self.step(name, value, value, shift=f"lsl #{count}") if rest else self._shift("lsl", value, count)
                )
        return value if constant == 1 else self.step("mul", value, self.value(second))

    def _bitwise(self, name: str, first: Expr, second: Expr) -> int:
        value, constant = self.value(first), self.facts.constant(second)
        if constant is not None and is_immediate(constant % 2**32):
            return self.step(name, value, immediate=constant % 2**32)
        if constant is not None and name == "and" and is_immediate(~constant % 2**32):
            return self.step("bic", value, immediate=~constant % 2**32)
        return self.step(name, value, self.value(second))

    def _choice(self, first: Expr, second: Expr, if_less: Expr, otherwise: Expr) -> int:
        mask = self._shift("asr", self._sign_of_difference(first, second), 31)
        return self.step("add", self.value(otherwise), self.step("and", self._difference(if_less, otherwise), mask))

    def _selection(self, term: Operation) -> int:
        if (x := self.facts.magnitude(term)) is not None:
            value = self.value(x)
            return self.step("sub", self.step("eor", value, value, shift="asr #31"), value, shift="asr #31")
        condition, chosen, other = term.operands
        if (compared := operands_of(condition, primitives.LESS)) and compared[0].dtype.kind != "f":
            return self._choice(compared[0], compared[1], chosen, other)
        return self.step("mla", self.value(condition), self._difference(chosen, other), self.value(other))

    def _operation(self, term: Operation) -> int:
        facts, primitive = self.facts, term.primitive
        if primitive is primitives.SELECT:
            return self._selection(term)
        if primitive is primitives.LEADING_ZEROS:
            return self.step("clz", self.value(term.operands[0]))
        if len(term.operands) != 2:
            raise Unsupported
        first, second = term.operands
        if primitive in (*_BITWISE, primitives.ADD, primitives.MULTIPLY) and facts.constant(first) is not None:
            first, second = second, first
        constant = facts.constant(second)
        match primitive:
            case _ if primitive in _BITWISE:
                return self._bitwise(_BITWISE[primitive], first, second)
            case primitives.ADD if constant is not None:
                return self._add(self.value(first), constant)
            case primitives.ADD:
                return self.step("add", self.value(first), self.value(second))
            case primitives.SUBTRACT:
                return self._difference(first, second)
            case primitives.MULTIPLY:
                return self._product(first, second)
            case primitives.SHIFT_LEFT | primitives.SHIFT_RIGHT if term.dtype.itemsize == 4:
                name = "lsl" if primitive is primitives.SHIFT_LEFT else "asr" if term.dtype == np.int32 else "lsr"
                if constant is None:
                    return self.step(name, self.value(first), self.value(second))
                return self._shift(name, self.value(first), constant)
            case primitives.LESS:
                return self._shift("lsr", self._sign_of_difference(first, second), 31)
            case primitives.LESS_EQUAL:
                return self.step("eor", self._shift("lsr", self._sign_of_difference(second, first), 31), immediate=1)
            case primitives.EQUAL:
                return self._is_zero(self._difference(first, second))
            case primitives.MINIMUM:
                return self._choice(first, second, first, second)
            case primitives.MAXIMUM:
                return self._choice(first, second, second, first)
        raise Unsupported
