"""Expressions, and formulas made of them.

Operands of one operation have one type; a Python number takes the type of the other operand. Arithmetic is done on
32- and 64-bit types, so cast narrower ones first. As in C, signed integers must not overflow (use uint32 to wrap),
shifts must be less than the width, and a float must be in range before it is cast to an integer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tinyq.formula import primitives
from tinyq.formula.primitives import Primitive

BOOL = np.dtype(np.bool_)
ALMOST_HALF = 0.5 - 2.0**-25  # the float32 just below


@dataclass(frozen=True, eq=False)
class Expr:
    dtype: np.dtype[Any]
    operands: tuple[Expr, ...]

    def evaluate(self, *operands: Any) -> Any:
        raise NotImplementedError

    def cast(self, dtype: DTypeLike) -> Expr:
        """C's conversion: integers wrap, and floats lose their fraction."""
        return self if self.dtype == dtype else Cast(np.dtype(dtype), (self,))

    def reinterpret(self, dtype: DTypeLike) -> Expr:
        """The same bits as another type of the same size."""
        return Reinterpret(np.dtype(dtype), (self,))

    def equals(self, other: Operand) -> Expr:
        return _apply(primitives.EQUAL, self, other)

    def __add__(self, other: Operand) -> Expr:
        return self if self._is_integer_zero(other) else _apply(primitives.ADD, self, other)

    def __radd__(self, other: Operand) -> Expr:
        return _apply(primitives.ADD, other, self)

    def __sub__(self, other: Operand) -> Expr:
        return self if self._is_integer_zero(other) else _apply(primitives.SUBTRACT, self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return _apply(primitives.SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> Expr:
        return _apply(primitives.MULTIPLY, self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return _apply(primitives.MULTIPLY, other, self)

    def __truediv__(self, other: Operand) -> Expr:
        """Integers are divided as in C, toward zero."""
        return _apply(primitives.DIVIDE, self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return _apply(primitives.DIVIDE, other, self)

    def __lshift__(self, other: Operand) -> Expr:
        return self if self._is_integer_zero(other) else _apply(primitives.SHIFT_LEFT, self, other)

    def __rlshift__(self, other: Operand) -> Expr:
        return _apply(primitives.SHIFT_LEFT, other, self)

    def __rshift__(self, other: Operand) -> Expr:
        return self if self._is_integer_zero(other) else _apply(primitives.SHIFT_RIGHT, self, other)

    def __and__(self, other: Operand) -> Expr:
        return _apply(primitives.AND, self, other)

    def __or__(self, other: Operand) -> Expr:
        return _apply(primitives.OR, self, other)

    def __xor__(self, other: Operand) -> Expr:
        return _apply(primitives.XOR, self, other)

    def __lt__(self, other: Operand) -> Expr:
        return _apply(primitives.LESS, self, other)

    def __le__(self, other: Operand) -> Expr:
        return _apply(primitives.LESS_EQUAL, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return _apply(primitives.LESS, other, self)

    def __ge__(self, other: Operand) -> Expr:
        return _apply(primitives.LESS_EQUAL, other, self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it is evaluated; use select()")

    def _is_integer_zero(self, other: Operand) -> bool:
        return self.dtype.kind != "f" and not isinstance(other, Expr) and other == 0


Operand = Expr | int | float


@dataclass(frozen=True, eq=False)
class Parameter(Expr):
    name: str
    bounds: tuple[int, int] | None = None  # the least and the greatest argument, where callers promise them


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    value: Any

    def evaluate(self, *operands: Any) -> Any:
        return self.value


class Cast(Expr):
    def evaluate(self, *operands: Any) -> Any:
        return operands[0].astype(self.dtype)


class Reinterpret(Expr):
    def evaluate(self, *operands: Any) -> Any:
        return np.asarray(operands[0]).view(self.dtype)


@dataclass(frozen=True, eq=False)
class TableEntry(Expr):
    table: NDArray[Any]

    def evaluate(self, *operands: Any) -> Any:
        return self.table[operands[0]]


@dataclass(frozen=True, eq=False)
class Operation(Expr):
    primitive: Primitive

    def evaluate(self, *operands: Any) -> Any:
        # NumPy 1 widens an operation on two scalars by their values.
        return np.asarray(self.primitive.evaluate(*operands)).astype(self.dtype, copy=False)


def parameter(name: str, dtype: DTypeLike) -> Parameter:
    return Parameter(np.dtype(dtype), (), name)


def literal(value: float, dtype: DTypeLike) -> Expr:
    return Literal(np.dtype(dtype), (), np.array(value, dtype)[()])


def _unify(*operands: Operand) -> tuple[Expr, ...]:
    (dtype,) = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    return tuple(operand if isinstance(operand, Expr) else literal(operand, dtype) for operand in operands)


def _apply(primitive: Primitive, *operands: Operand) -> Expr:
    unified = _unify(*operands)
    return Operation(BOOL if primitive.compares else unified[0].dtype, unified, primitive)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    """Both sides are computed, so both must be defined."""
    sides = _unify(if_true, if_false)
    return Operation(sides[0].dtype, (condition, *sides), primitives.SELECT)


def maximum(x: Expr, bound: Operand) -> Expr:
    """For floats, x unless it is below the bound: a NaN x stays, and so does the sign of a zero."""
    return select(x < bound, bound, x) if x.dtype.kind == "f" else _apply(primitives.MAXIMUM, x, bound)


def minimum(x: Expr, bound: Operand) -> Expr:
    return select(x > bound, bound, x) if x.dtype.kind == "f" else _apply(primitives.MINIMUM, x, bound)


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(x, low), high)


def leading_zeros(x: Expr) -> Expr:
    """Counts those of a 32-bit integer, as an int32; 32 for zero."""
    return Operation(np.dtype(np.int32), (x,), primitives.LEADING_ZEROS)


def lookup(table: NDArray[Any], index: Expr) -> Expr:
    return TableEntry(table.dtype, (index,), table)


def round_half_away(x: Expr) -> Expr:
    """C's round(), as an int32, for magnitudes below 2^31. Adding exactly a half would round 0.49999997 up."""
    almost_half = float(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)))
    return (x + select(x < 0, literal(-almost_half, x.dtype), almost_half)).cast(np.int32)


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of scalars, which NumPy applies to whole arrays by broadcasting."""

    parameters: tuple[Parameter, ...]
    results: tuple[Expr, ...]

    @staticmethod
    def of(function: Callable[..., Expr | Sequence[Expr]], **dtypes: DTypeLike) -> Formula:
        """For example, `Formula.of(lambda a, b: a + b, a=np.int32, b=np.int32)`."""
        parameters = tuple(parameter(name, dtype) for name, dtype in dtypes.items())
        results = function(*parameters)
        return Formula(parameters, (results,) if isinstance(results, Expr) else tuple(results))

    @cached_property
    def terms(self) -> tuple[Expr, ...]:
        """Every expression that the results need, each once and after its operands."""
        ordered: dict[Expr, None] = {}

        def visit(term: Expr) -> None:
            if term not in ordered:
                for operand in term.operands:
                    visit(operand)
                ordered[term] = None

        for result in self.results:
            visit(result)
        return tuple(ordered)

    @cached_property
    def _last_users(self) -> dict[Expr, Expr]:
        users = {operand: term for term in self.terms for operand in term.operands}
        return {term: user for term, user in users.items() if term not in self.results}

    def evaluate(self, *arguments: Any) -> list[NDArray[Any]]:
        values: dict[Expr, Any] = {p: np.asarray(a, p.dtype) for p, a in zip(self.parameters, arguments, strict=True)}
        shape = np.broadcast_shapes(*(value.shape for value in values.values()))
        with np.errstate(all="ignore"):
            for term in self.terms:
                if not isinstance(term, Parameter):
                    values[term] = term.evaluate(*(values[operand] for operand in term.operands))
                    # Freeing temporaries at once lets the next term reuse memory that is still in the cache.
                    for operand in set(term.operands):
                        if self._last_users.get(operand) is term:
                            del values[operand]
        results = [np.asarray(values[result]) for result in self.results]
        return [result if result.shape == shape else np.broadcast_to(result, shape).copy() for result in results]
