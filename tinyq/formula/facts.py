"""What a back end must know to write a formula in a core's own instructions: bounds, and the idioms among its terms."""

import operator
from collections.abc import Callable

import numpy as np

from tinyq.formula import primitives
from tinyq.formula.expression import BOOL, Cast, Expr, Formula, Literal, Operation, Parameter, TableEntry
from tinyq.formula.primitives import Primitive

Bounds = tuple[int, int]

# With one operand fixed these never change direction, so their extremes are at the corners.
_MONOTONIC: dict[Primitive, Callable[[int, int], int]] = {
    primitives.ADD: operator.add,
    primitives.SUBTRACT: operator.sub,
    primitives.MULTIPLY: operator.mul,
    primitives.SHIFT_LEFT: lambda x, count: x << min(max(count, 0), 63),
    primitives.SHIFT_RIGHT: lambda x, count: x >> max(count, 0),
    primitives.MINIMUM: min,
    primitives.MAXIMUM: max,
}


def type_bounds(dtype: np.dtype) -> Bounds:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.kind == "i" else (0, (1 << bits) - 1)


def operands_of(term: Expr, primitive: Primitive) -> tuple[Expr, ...]:
    """The operands, if the term is that operation, and otherwise none."""
    return term.operands if isinstance(term, Operation) and term.primitive is primitive else ()


class Facts:
    """`bounds` holds the least and the greatest value of each integer or bool term, whatever the arguments are.

    The other methods each recognise an idiom, however its constants are spelled, and give None for anything else.
    """

    def __init__(self, formula: Formula) -> None:
        self.bounds: dict[Expr, Bounds] = {}
        for term in formula.terms:
            if term.dtype.kind != "f":
                (low, high), (lowest, highest) = self._unwrapped(term), type_bounds(term.dtype)
                self.bounds[term] = (low, high) if lowest <= low and high <= highest else (lowest, highest)

    def _unwrapped(self, term: Expr) -> Bounds:
        if isinstance(term, Literal):
            return int(term.value), int(term.value)
        if isinstance(term, Parameter) and term.bounds:
            return term.bounds
        if isinstance(term, TableEntry):
            return int(term.table.min()), int(term.table.max())
        known = [self.bounds[operand] for operand in term.operands if operand in self.bounds]
        if not known or len(known) < len(term.operands):
            return type_bounds(term.dtype)
        if all(low == high for low, high in known):
            with np.errstate(all="ignore"):
                values = (np.array(low, each.dtype) for (low, _), each in zip(known, term.operands, strict=True))
                value = int(term.evaluate(*values))
            return value, value
        if not isinstance(term, Operation):
            return known[0]
        if (x := self.magnitude(term)) is not None:
            return 0, max(map(abs, self.bounds[x]))
        if function := _MONOTONIC.get(term.primitive):
            corners = [function(first, second) for first in known[0] for second in known[1]]
            return min(corners), max(corners)
        if term.primitive is primitives.SELECT:
            return min(known[1][0], known[2][0]), max(known[1][1], known[2][1])
        if term.primitive is primitives.AND and (masks := [high for low, high in known if low >= 0]):
            return 0, min(masks)
        return type_bounds(term.dtype)

    def constant(self, term: Expr) -> int | None:
        low, high = self.bounds.get(term, (0, 1))
        return low if low == high else None

    def with_constant(self, term: Expr, primitive: Primitive) -> tuple[Expr, int] | None:
        """(x, c) for that operation on x and then a constant c."""
        if (operands := operands_of(term, primitive)) and (value := self.constant(operands[-1])) is not None:
            return operands[0], value
        return None

    def _without(self, term: Expr, primitive: Primitive, value: int) -> Expr | None:
        found = self.with_constant(term, primitive)
        return found[0] if found and found[1] == value else None

    def high_multiply(self, term: Expr) -> tuple[Expr, ...] | None:
        """The two int64 factors of a `doubling_high_multiply`. An int32 holds each."""
        is_narrowing = isinstance(term, Cast) and (term.operands[0].dtype, term.dtype) == (np.int64, np.int32)
        rounded = self._without(term.operands[0], primitives.SHIFT_RIGHT, 31) if is_narrowing else None
        product = None if rounded is None else self._without(rounded, primitives.ADD, 1 << 30)
        factors = () if product is None else operands_of(product, primitives.MULTIPLY)
        return factors if factors and all(map(self.fits_int32, factors)) else None

    def rounding_shift(self, term: Expr) -> tuple[Expr, int] | None:
        """The operand and the count of a `rounding_shift` by a constant."""
        match operands_of(term, primitives.ADD):
            case shifted, Cast(operands=(carry,)) if found := self.with_constant(shifted, primitives.SHIFT_RIGHT):
                x, mask = found[0], (1 << found[1]) - 1
                match operands_of(carry, primitives.LESS):
                    case half, rest if self.constant(half) == mask >> 1:
                        parts = operands_of(rest, primitives.ADD)
                        is_remainder = parts and self._without(parts[0], primitives.AND, mask) is x
                        if is_remainder and self._without(parts[1], primitives.SHIFT_RIGHT, 31) is x:
                            return found
        return None

    def clamp(self, term: Expr) -> tuple[Expr, int, int] | None:
        """The operand and the constant bounds of an integer `clamp`."""
        upper = self.with_constant(term, primitives.MINIMUM)
        lower = upper and self.with_constant(upper[0], primitives.MAXIMUM)
        return (*lower, upper[1]) if upper and lower else None

    def magnitude(self, term: Expr) -> Expr | None:
        """The x of select(x < 0, 0 - x, x), for a signed integer."""
        match operands_of(term, primitives.SELECT):
            case is_negative, negated, x if self._without(is_negative, primitives.LESS, 0) is x:
                parts = operands_of(negated, primitives.SUBTRACT)
                if parts and self.constant(parts[0]) == 0 and parts[1] is x and self.bounds[x][0] > -(2**31):
                    return x
        return None

    def fits_int32(self, term: Expr) -> bool:
        return term in self.bounds and self.bounds[term][0] >= -(2**31) and self.bounds[term][1] < 2**31
