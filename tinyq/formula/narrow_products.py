"""Rewrites 64-bit products, and divisions by constants, as 32-bit products: some cores call the C library for both."""

from dataclasses import replace

import numpy as np

from tinyq.formula import primitives
from tinyq.formula.expression import Expr, Formula, literal
from tinyq.formula.facts import Facts, operands_of
from tinyq.integers import ceil_div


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


def _quotient(x: Expr, divisor: int) -> Expr:
    """Toward zero, by a reciprocal that is rounded up. Its error is too small to move any int32's quotient."""
    sign, bits = (x >> 31).cast(np.uint32), 31 + (divisor - 1).bit_length()
    size = ((x.cast(np.uint32) ^ sign) - sign).cast(np.uint64)
    quotient = _whole_product(size, literal(ceil_div(1 << bits, divisor), np.uint64)) >> bits
    return ((quotient.cast(np.uint32) ^ sign) - sign).cast(np.int32)


def _constant_divisor(term: Expr, facts: Facts) -> int:
    """Or zero, also for a power of two, which compilers turn into shifts."""
    divisor = (facts.constant(term.operands[1]) or 0) if operands_of(term, primitives.DIVIDE) else 0
    return divisor if divisor.bit_count() > 1 else 0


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
        elif term.dtype == np.int32 and (divisor := _constant_divisor(term, facts)) > 0:
            new[term] = _quotient(operands[0], divisor)
        else:
            new[term] = replace(term, operands=operands) if operands else term
    return Formula(formula.parameters, tuple(new[result] for result in formula.results))
