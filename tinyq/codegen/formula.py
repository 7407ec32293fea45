"""Prints a formula as C that gives NumPy's bits under any compiler flags."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyq.codegen.unit import SELF, Unit, c_literal, c_type
from tinyq.formula import primitives
from tinyq.formula.expression import BOOL, Cast, Expr, Formula, Literal, Operation, Parameter, Reinterpret, TableEntry
from tinyq.formula.narrow_products import with_narrow_products

_LONGEST_INLINE = 60
_REPEAT_OPERANDS = (primitives.MINIMUM, primitives.MAXIMUM)  # in their spelling
_IF_NAN_IS_ASSUMED_AWAY = "#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__"

_LEADING_ZEROS = f"""
static inline int32_t {SELF}(uint32_t x) {{
#if defined(__GNUC__) && defined(__ARM_FEATURE_CLZ)
    return x ? __builtin_clz(x) : 32;
#else
    int32_t count = 32;
    for (; x; x >>= 1) count--;
    return count;
#endif
}}"""


def opaque(unit: Unit, dtype: np.dtype[Any], text: str, *, anew: bool = False) -> str:
    kind, bits = c_type(dtype), 8 * dtype.itemsize
    if anew:
        purpose = "Hides it anew at each use, or a loop could multiply by a reciprocal, and x - x could become 0."
    else:
        purpose = "Hides a value from the optimizer, so that no flag can fuse, reorder or simplify arithmetic on it."
    asm = "__asm__ __volatile__" if anew else "__asm__"
    in_integers = f'#elif defined(__GNUC__) && (defined(__arm__) || defined(__riscv))\n    {asm}("" : "+r"(x));\n'
    body = f"""
/* {purpose} */
static inline {kind} {SELF}({kind} x) {{
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & {dtype.itemsize})
    {asm}("" : "+{"t" if bits == 32 else "w"}"(x));
#elif defined(__GNUC__) && defined(__riscv_flen) && __riscv_flen >= {bits}
    {asm}("" : "+f"(x));
{in_integers if bits == 32 else ""}#elif defined(__GNUC__) && defined(__x86_64__)
    {asm}("" : "+x"(x));
#else
    volatile {kind} stored = x;
    x = stored;
#endif
    return x;
}}"""
    return f"{unit.define(f'f{bits}_anew' if anew else f'f{bits}', body)}({text})"


def reinterpreted(unit: Unit, source: np.dtype[Any], result: np.dtype[Any], text: str) -> str:
    """C for the same bits as another type of the same size."""
    body = f"""
static inline {c_type(result)} {SELF}({c_type(source)} x) {{
{_IF_NAN_IS_ASSUMED_AWAY}
    volatile /* or the compiler would take it that these are the bits of a finite number */
#endif
    union {{ {c_type(source)} from; {c_type(result)} to; }} bits;
    bits.from = x;
    return bits.to;
}}"""
    return f"{unit.define(f'bits_as_{result.name}', body)}({text})"


def _float_comparison(unit: Unit, term: Operation, operands: list[str]) -> str:
    """It must not see the values that it selects between, or it becomes fmax and loses signed zeros."""
    dtype, spelling = term.operands[0].dtype, term.primitive.spelling
    signed = np.dtype(f"i{dtype.itemsize}")
    integer, largest = c_type(signed), f"INT{8 * dtype.itemsize}_MAX"
    infinity = hex(np.array(np.inf, dtype).view(signed))
    body = f"""
static inline int {SELF}({c_type(dtype)} a, {c_type(dtype)} b) {{
    a = {opaque(unit, dtype, "a")}, b = {opaque(unit, dtype, "b")};
{_IF_NAN_IS_ASSUMED_AWAY}
    /* These flags let a comparison with NaN come out either way, so the bits are compared. */
    volatile union {{ {c_type(dtype)} real; {integer} bits; }} first = {{a}}, second = {{b}};
    const {integer} x = first.bits, y = second.bits, m = x & {largest}, n = y & {largest};
    return m <= {infinity} && n <= {infinity} && {spelling.format("(x < 0 ? -m : m)", "(y < 0 ? -n : n)")};
#else
    return {spelling.format("a", "b")};
#endif
}}"""
    relation = {primitives.LESS: "less", primitives.LESS_EQUAL: "at_most", primitives.EQUAL: "equal"}[term.primitive]
    return f"{unit.define(f'f{8 * dtype.itemsize}_{relation}', body)}({', '.join(operands)})"


def _literal(unit: Unit, term: Literal) -> str:
    """Fast-math flags would let the compiler replace an infinity, a NaN or -0."""
    if term.dtype.kind == "f" and (not np.isfinite(term.value) or (term.value == 0 and np.signbit(term.value))):
        bits = np.dtype(f"u{term.dtype.itemsize}")
        return reinterpreted(unit, bits, term.dtype, c_literal(term.value.view(bits), bits))
    return c_literal(term.value, term.dtype)


def _is_rounded(term: Expr) -> bool:
    return isinstance(term, Operation) and term.primitive.rounds and term.dtype.kind == "f"


def _float_arithmetic(unit: Unit, term: Operation, operands: list[str]) -> str:
    first, second = (
        text if _is_rounded(operand) else opaque(unit, term.dtype, text)
        for operand, text in zip(term.operands, operands, strict=True)
    )
    if term.primitive is primitives.DIVIDE or (term.primitive is primitives.SUBTRACT and first == second):
        second = opaque(unit, term.dtype, operands[1], anew=True)
    return opaque(unit, term.dtype, term.primitive.spelling.format(first, second))


def _saturation_bits(term: Expr) -> int | None:
    """For an int32 clamped to the range of a narrower signed type, which Arm does in one instruction."""
    bounds = []
    for primitive in (primitives.MINIMUM, primitives.MAXIMUM):
        if not (isinstance(term, Operation) and term.primitive is primitive and isinstance(term.operands[1], Literal)):
            return None
        bounds.append(int(term.operands[1].value))
        term = term.operands[0]
    return {(127, -128): 8, (32767, -32768): 16}.get((bounds[0], bounds[1])) if term.dtype == np.int32 else None


def _spelled_operands(term: Expr) -> tuple[Expr, ...]:
    return term.operands[0].operands[:1] if _saturation_bits(term) else term.operands


def _saturated(unit: Unit, bits: int, text: str) -> str:
    body = f"""
static inline int32_t {SELF}(int32_t x) {{
#if defined(__GNUC__) && !defined(__clang__) && defined(__ARM_FEATURE_SAT)
    __asm__("ssat %0, #{bits}, %1" : "=r"(x) : "r"(x)); /* GCC misses it in an unrolled loop */
    return x;
#else
    x = x > INT{bits}_MIN ? x : INT{bits}_MIN;
    return x < INT{bits}_MAX ? x : INT{bits}_MAX;
#endif
}}"""
    return f"{unit.define(f'saturate{bits}', body)}({text})"


def _spell(unit: Unit, term: Expr, operands: list[str]) -> tuple[str, bool]:
    """The term's text, and whether it needs parentheses as an operand."""
    if isinstance(term, Literal):
        return _literal(unit, term), False
    if isinstance(term, Cast):
        return (f"{operands[0]} != 0", True) if term.dtype == BOOL else (f"({c_type(term.dtype)}){operands[0]}", False)
    if isinstance(term, Reinterpret):
        return reinterpreted(unit, term.operands[0].dtype, term.dtype, operands[0]), False
    if isinstance(term, TableEntry):
        return f"{unit.constant('table', term.table)}[{operands[0]}]", False
    assert isinstance(term, Operation)
    if term.primitive is primitives.LEADING_ZEROS:
        function = unit.define("leading_zeros", _LEADING_ZEROS)
        return term.primitive.spelling.format(f"(uint32_t){operands[0]}", leading_zeros=function), False
    if bits := _saturation_bits(term):
        return _saturated(unit, bits, operands[0]), False
    if _is_rounded(term):
        return _float_arithmetic(unit, term, operands), False
    if term.primitive.compares and term.operands[0].dtype.kind == "f":
        return _float_comparison(unit, term, operands), False
    if term.dtype == BOOL and term.primitive in (primitives.AND, primitives.OR):
        operands = [f"(int){operands[0]}", operands[1]]  # or clang warns that && or || may have been meant
    return term.primitive.spelling.format(*operands, type=c_type(term.dtype)), True


def formula_statements(unit: Unit, formula: Formula, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Declarations of temporaries (t0, t1, ...), and then an expression for each result.

    `arguments` are C names or array elements, one for each parameter.
    """
    formula = formula if unit.has_long_multiply else with_narrow_products(formula)
    uses = Counter(formula.results)
    for term in reversed(formula.terms):
        if uses[term]:
            uses.update(_spelled_operands(term))
            if isinstance(term, Operation) and term.primitive in _REPEAT_OPERANDS and not _saturation_bits(term):
                uses.update(term.operands)
    texts: dict[Expr, str] = dict(zip(formula.parameters, arguments, strict=True))
    compound: set[Expr] = set()
    statements: list[str] = []
    for term in formula.terms:
        if isinstance(term, Parameter) or not uses[term]:
            continue
        operands = [f"({texts[o]})" if o in compound else texts[o] for o in _spelled_operands(term)]
        text, is_compound = _spell(unit, term, operands)
        if not isinstance(term, Literal) and (uses[term] > 1 or len(text) > _LONGEST_INLINE):
            texts[term] = f"t{len(statements)}"
            statements.append(f"const {c_type(term.dtype)} {texts[term]} = {text};")
        else:
            texts[term] = text
            if is_compound:
                compound.add(term)
    return statements, [texts[result] for result in formula.results]
