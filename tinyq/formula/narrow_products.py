"""Rewrites a formula's 64-bit products as 32-bit ones, for cores where each would be a call to the C library."""

from dataclasses import replace

import numpy as np

from tinyq.formula import primitives
from tinyq.formula.expression import Expr, Formula, literal
from tinyq.formula.facts import Facts, operands_of


def _high_product(a: Expr, b: Expr) -> Expr:
    """`doubling_high_multiply` from halves, the upper ones signed. No partial sum overflows."""
    (a_low, a_high), (b_low, b_high) = ((x & 0xFFFF, x >> 16) for x in (a, b))
    carried = (a_low.cast(np.uint32) * b_low.cast(np.uint32) >> 16).cast(np.int32)
    first = a_high * b_low + carried
    second = a_low * b_high + (first & 0xFFFF) + (1 << 14)
    return ((a_high * b_high + (first >> 16)).cast(np.uint32) * 2 + (second >> 15).cast(np.uint32)).cast(np.int32)


def _whole_product(a: Expr, b: Expr) -> Expr:
    """Modulo 2^64, and so for either sign."""
    (a_low, a_high), (b_low, b_high) = ((x.cast(np.uint32), (x >> 32).cast(np.uint32)) for x in (a, b))
    (a0, a1), (b0, b1) = ((x & 0xFFFF, x >> 16) for x in (a_low, b_low))
    first = a1 * b0 + (a0 * b0 >> 16)
    second = a0 * b1 + (first & 0xFFFF)
    upper = a1 * b1 + (first >> 16) + (second >> 16) + a_low * b_high + a_high * b_low
    return (upper.cast(np.uint64) << 32 | (a_low * b_low).cast(np.uint64)).cast(a.dtype)


def with_narrow_products(formula: Formula) -> Formula:
    facts, new = Facts(formula), dict[Expr, Expr]()

    def factor(term: Expr) -> Expr:
        known = facts.constant(term)
        return new[term].cast(np.int32) if known is None else literal(known, np.int32)

    for term in formula.terms:
        operands = tuple(new[operand] for operand in term.operands)
        if factors := facts.high_multiply(term):
            new[term] = _high_product(*map(factor, factors))
        elif operands_of(term, primitives.MULTIPLY) and term.dtype in (np.int64, np.uint64):
            new[term] = _whole_product(*operands)
        else:
            new[term] = replace(term, operands=operands) if operands else term
    return Formula(formula.parameters, tuple(new[result] for result in formula.results))
