"""Every primitive: NumPy against Python's own integers, and C against NumPy."""

import math
import operator
import subprocess
from functools import cache

import numpy as np
import pytest

from tests.support.needs import need_tool
from tests.support.payloads import WARNINGS, arena, device_running, every_build, step
from tinyq.codegen.formula import formula_statements
from tinyq.codegen.unit import Unit, c_type
from tinyq.formula import primitives
from tinyq.formula.expression import (
    BOOL,
    Formula,
    Operation,
    clamp,
    leading_zeros,
    literal,
    lookup,
    maximum,
    minimum,
    round_half_away,
    select,
)

TABLE = np.arange(-800, 800, 100, np.int16)
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge)


def integer_results(a, b):
    bits, is_signed = 8 * a.dtype.itemsize, a.dtype.kind == "i"
    x, y = (a >> bits // 2 + 1, b >> bits // 2 + 1) if is_signed else (a, b)  # signed arithmetic must not overflow
    return [
        *(x + y, x - y, 5 - x, x * y, x / select(y.equals(0), 1, y), x << (b & 15), 1 << (b & 15), a >> (b & bits - 1)),
        *(a & b, a | b, a ^ b, minimum(a, b), maximum(a, 3), clamp(a, 0, 9), lookup(TABLE, a & 15), a.cast(BOOL)),
        *(compare(a, b) for compare in COMPARISONS),
        *(a.cast(dtype) for dtype in (np.int8, np.uint16, np.int64)),
        *(leading_zeros(a.cast(np.int32)), a.cast(np.int32).cast(np.float32), a.reinterpret(f"u{bits // 8}")),
        *(clamp(a.cast(np.int32), -limit, limit - 1) for limit in (128, 32768)),
    ]


def float_results(a, b):
    tame = select(a.equals(a), clamp(a, -1e9, 1e9), 0)
    return [
        *(a + b, a - b, a * b, a / b, 1 / a, a * b + a, (a + b) - a, a / 3, a * 0, a + 0, a - a, a / a),
        *(minimum(a, b), maximum(a, b), maximum(a, 0), minimum(a, -0.0), clamp(a, -math.inf, math.inf), a * math.inf),
        *(compare(a, b) for compare in COMPARISONS),
        *(a.equals(b), select(a < b, literal(-0.0, a.dtype), 0), tame.cast(np.int32), round_half_away(tame)),
        a.cast(np.float32),
        *(join(*(x.reinterpret(f"u{x.dtype.itemsize}") < 9 for x in (a, b))) for join in (operator.and_, operator.or_)),
    ]


@cache
def case(dtype):
    """A formula, and its arguments: all pairs of some hard values and some random ones."""
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        hard = np.array([0, limits.smallest_subnormal, limits.tiny, 0.5, 2.5, limits.max, np.inf, np.nan], dtype)
        values = [*hard, *-hard, np.nextafter(hard[3], hard[0]), *random.normal(size=9)]
    else:
        limits = np.iinfo(dtype)
        values = [limits.min, limits.max, 0, 1, 128, *random.integers(limits.min, limits.max, 12, dtype).tolist()]
    values = np.array(values, dtype)
    formula = Formula.of(float_results if dtype.kind == "f" else integer_results, a=dtype, b=dtype)
    return formula, np.repeat(values, len(values)), np.tile(values, len(values))


def c_steps(dtypes):
    """Step i reads case i's arguments from the arena, and writes its results there, each 8 bytes an element."""
    unit, steps = Unit("test"), []
    for index, dtype in enumerate(dtypes):
        formula, a, _ = case(dtype)
        cells = [
            f"(({c_type(term.dtype)} *)((uint64_t *)arena + {k * a.size}))[i]"
            for k, term in enumerate(formula.parameters + formula.results)
        ]
        statements, results = formula_statements(unit, formula, cells[:2])
        statements += [f"{cell} = {result};" for cell, result in zip(cells[2:], results, strict=True)]
        steps.append(f"for (int i = 0; index == {index} && i < {a.size}; i++) {{ {' '.join(statements)} }}")
    return unit.text(), "\n".join(steps)


def check_c(dtypes, target, **options):
    definitions, body = c_steps(dtypes)
    with device_running(body, target, definitions=definitions, arena_bytes=1 << 18, **options) as device:
        for index, dtype in enumerate(dtypes):
            formula, *arguments = case(dtype)
            stride = 8 * arguments[0].size
            for k, argument in enumerate(arguments):
                device.write(arena(k * stride, argument.nbytes), argument.tobytes())
            step(device, index)
            for k, result in enumerate(formula.evaluate(*arguments)):
                expected = result.astype(np.int32) if result.dtype == BOOL else result
                found = np.frombuffer(device.read(arena((k + 2) * stride, expected.nbytes)), expected.dtype)
                bits = f"u{expected.itemsize}"
                wrong = (found.view(bits) != expected.view(bits)) & ~((found != found) & (expected != expected))
                assert not wrong.any(), (dtype, k, [array[wrong][0] for array in (*arguments, expected, found)])


ALL_TYPES = ("int32", "uint32", "int64", "uint64", "float32", "float64")


def test_the_cases_use_every_primitive():
    used = {term.primitive for dtype in ALL_TYPES for term in case(dtype)[0].terms if isinstance(term, Operation)}
    assert used == {value for value in vars(primitives).values() if isinstance(value, primitives.Primitive)}


@every_build
@pytest.mark.parametrize("level", ["-O0", "-Ofast"])
def test_c_gives_numpys_bits(target, toolchain, level):
    # 64-bit arithmetic would wait for zig to build a runtime for each core. That runtime also misrounds subnormal
    # float64 quotients, which no operator computes.
    dtypes = ("int32", "uint32", "float32") if toolchain == "zig" and target != "portable" else ALL_TYPES
    check_c(dtypes, target, toolchain=toolchain, cflags=[level, *WARNINGS])


def test_c_is_strict_and_defined():
    flags = ["-std=c99", "-pedantic", "-fsanitize=undefined,float-cast-overflow", *WARNINGS]
    check_c(ALL_TYPES, "portable", toolchain="gcc", cflags=flags)


def test_c_is_also_cpp():
    definitions, body = c_steps(ALL_TYPES)
    source = f"#include <stdint.h>\n{definitions}\nvoid step(int index, void *arena) {{ {body} }}"
    command = [need_tool("g++"), "-std=c++17", "-pedantic", *WARNINGS, "-fsyntax-only", "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_scalars_and_arrays_give_the_same_types_and_bits(dtype):
    """NumPy 1 promotes scalars by their values."""
    formula, a, b = case(dtype)
    whole = formula.evaluate(a, b)
    assert [result.dtype for result in whole] == [term.dtype for term in formula.results]
    for i in range(0, a.size, 23):
        for arguments in ((a[i].item(), b[i].item()), (a[i : i + 1], b[i]), (a[i], b[i : i + 1])):
            for result, expected in zip(formula.evaluate(*arguments), whole, strict=True):
                assert result.dtype == expected.dtype
                np.testing.assert_array_equal(result.ravel(), expected[i : i + 1])


def test_integers_follow_c():
    def results(a, b):
        return a / b, a >> 1, a << 3, leading_zeros(a), a.cast(np.int8), (a.cast(np.uint32) * 2**31).cast(np.int32)

    formula = Formula.of(results, a=np.int32, b=np.int32)
    assert formula.evaluate(-7, 2) == [-3, -4, -56, 0, -7, -(2**31)]
    assert formula.evaluate(200, -3) == [-66, 100, 1600, 24, -56, 0]
    assert formula.evaluate(0, 1)[3] == 32


def test_ties_round_away_from_zero():
    values = [0.49999997, 0.5, 1.5, 2.5, -0.49999997, -0.5, -2.5, 8388609]
    (rounded,) = Formula.of(round_half_away, x=np.float32).evaluate(values)
    assert rounded.tolist() == [0, 1, 2, 3, 0, -1, -3, 8388609]


def test_an_expression_is_not_a_condition():
    with pytest.raises(TypeError, match="select"):
        Formula.of(lambda x: x if x < 0 else x + 1, x=np.int32)
