"""Formulas compiled for the D45 and for Arm, against NumPy's evaluation of the same formulas."""

import numpy as np
import pytest

from tests.backends.arm.test_arm_kernels import run as run_on_arm
from tests.backends.arm.test_helium_kernels import run as run_on_helium
from tests.backends.riscv.running import run as run_on_riscv
from tests.formula.test_formula import case
from tests.support.kernel_bench import INT8, INT16, INT32, Bench, make_node, pick
from tinyq.backends.arm.dsp import lowering as arm
from tinyq.backends.riscv import lowering as riscv
from tinyq.formula.expression import BOOL, Formula, clamp, lookup, maximum, minimum, select
from tinyq.formula.facts import Facts
from tinyq.formula.fixed_point import doubling_high_multiply, rounding_shift, scale_fixed
from tinyq.formula.sigmoid import logistic_int16, tanh_int16
from tinyq.graph import Tensor
from tinyq.ops.elementwise import Map

TABLE = np.arange(-800, 900, 100, np.int16)


def run(bench):
    {"d45": run_on_riscv, "cortex-m55": run_on_helium}.get(bench.target.name, run_on_arm)(bench)


@pytest.mark.parametrize("target", ["d45", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_each_primitive_on_hard_values(target, dtype):
    bench, (formula, a, b) = Bench(target, np.random.default_rng(1)), case(dtype)
    inputs = [Tensor(name, a.shape, a.dtype) for name in "ab"]
    for result in formula.results:
        result = result.cast(np.uint8) if result.dtype == BOOL else result
        bench.add_every_offer(
            make_node(Map(Formula(formula.parameters, (result,))), inputs, a.shape, result.dtype), [a, b]
        )
    assert len(bench.trials) > (20 if target == "cortex-m55" else 40)
    run(bench)


def random_term(rng, x, y):
    """Takes and gives int32s of any size, and never overflows."""
    limit, count = pick(rng, 127, 255, 1000, 32767), int(rng.integers(31))
    short, other, zero_point = clamp(x, -32768, 32767), y >> 17, pick(rng, 0, -128, 5, 3000)
    makers = (
        lambda: scale_fixed(x >> 8, int(rng.integers(2**30, 2**31)), int(rng.integers(-12, 4))),
        lambda: scale_fixed(short << 15, pick(rng, 2**30, 1234567890), -(count % 20)),
        lambda: clamp(scale_fixed(x, 2**31 - 1 - count, -count), pick(rng, 0, 1, -1, -limit), limit) + zero_point,
        lambda: pick(rng, maximum, minimum)(pick(rng, x, short, other >> 3), pick(rng, 0, limit, -limit)),
        lambda: doubling_high_multiply(x, pick(rng, y & 2**31 - 1, y >> 2, (y >> 3) + (3 << 29))),
        lambda: rounding_shift(x, count),
        lambda: rounding_shift(short, count % 9),
        lambda: rounding_shift(x, y & 31),
        lambda: doubling_high_multiply(x, y | 1),
        lambda: clamp(x, pick(rng, 0, ~limit, -7) - zero_point, limit - zero_point) + zero_point,
        lambda: clamp(other, ~limit - zero_point, limit - zero_point) + zero_point,
        lambda: (short * other + (1 << count >> 1)) >> count,
        lambda: short * pick(rng, 3, 8, -4) + other * short,
        lambda: select(x < y, short - 2048, 2047 - other),
        lambda: select(short < 0, 0 - short, short) - maximum(other, 9) + minimum(other, 70000),
        lambda: lookup(TABLE, (x & 15) + 1).cast(np.int32) - lookup(TABLE, x & 15).cast(np.int32) * (y & 7),
        lambda: pick(rng, logistic_int16, tanh_int16)(short, *pick(rng, (0, 0), (20000, 13))),
        lambda: x.cast(pick(rng, np.int8, np.uint8, np.int16, np.uint16)).cast(np.int32),
        lambda: (x.cast(np.uint32) * 2654435761 + y.cast(np.uint32) >> count).cast(np.int32),
        lambda: (short.cast(np.int64) - other.cast(np.int64) * 3).cast(np.int32),
    )
    return pick(rng, *makers)()


def random_map(rng):
    def function(*parameters):
        terms = [each.cast(np.int32) for each in parameters]
        for _ in range(rng.integers(1, 6)):
            terms.append(random_term(rng, pick(rng, *terms[-2:]), pick(rng, *terms)))
        return terms[-1].cast(result)

    shape = pick(rng, 1, 2, 5), pick(rng, 1, 3), pick(rng, 1, 2, 7), pick(rng, 1, 4, 6, 8, 37)
    shapes = [shape, *(tuple(pick(rng, size, size, 1) for size in shape) for _ in range(rng.integers(3)))]
    inputs = [Tensor(f"x{i}", shapes[i], pick(rng, INT8, INT16, INT32)) for i in rng.permutation(len(shapes))]
    result = pick(rng, INT8, INT16, INT32)
    return make_node(Map(Formula.of(function, **{each.name: each.dtype for each in inputs})), inputs, shape, result)


@pytest.mark.parametrize(
    ("target", "seed", "count"), [("d45", 2, 150), ("cortex-m4", 3, 250), ("cortex-m7", 4, 60), ("cortex-m55", 5, 120)]
)
def test_random_formulas_with_broadcasting_on_random_bands(target, seed, count):
    bench = Bench(target, np.random.default_rng(seed))
    for _ in range(count):
        bench.add_any_offer(random_map(bench.rng))
    assert len(bench.trials) == count
    run(bench)


def test_ties_on_both_sides_of_where_a_product_can_stand_for_a_shift():
    bench = Bench("d45", np.random.default_rng(1))
    for count, limit in [(1, 127), (11, 127), (12, 127), (13, 127), (7, 32767), (8, 32767), (9, 32767)]:
        halves = np.array([1, 3, limit, 2 * limit - 1, 2 * limit + 1]) << count - 1
        x = np.append(np.add.outer([halves, -halves], [-1, 0, 1]), [1 - 2**30, 2**30 - 1]).astype(np.int32)
        formula = Formula.of(lambda x, n=count, top=limit: clamp(rounding_shift(x >> 1, n), ~top, top), x=INT32)
        bench.add_every_offer(make_node(Map(formula), [Tensor("x", x.shape, INT32)], x.shape, INT32), [2 * x])
    run(bench)


def test_bounds_hold_every_term():
    rng = np.random.default_rng(3)
    for _ in range(60):
        formula = random_map(rng).op.formula
        limits = [np.iinfo(each.dtype) for each in formula.parameters]
        arguments = [rng.choice([own.min, own.max, -1, 0, *rng.integers(own.min, own.max, 9)], 300) for own in limits]
        bounds = Facts(formula).bounds
        for term, values in zip(bounds, Formula(formula.parameters, tuple(bounds)).evaluate(*arguments), strict=True):
            assert bounds[term][0] <= int(values.min()) <= int(values.max()) <= bounds[term][1]


def test_a_rescaling_takes_the_cores_own_instructions():
    def rescale(x):
        return (clamp(scale_fixed(x.cast(np.int32), 1518500250, -7), -133, 122) + 5).cast(np.int8)

    def names(core):
        return [step.name for step in core.lower(Formula.of(rescale, x=np.int16))[0].steps]

    assert names(riscv) == ["lh", "li", "kwmmul.u", "li", "kwmmul.u", "addi", "sclip32"]
    assert names(arm) == ["ldrsh", "li", "smmlar", "add", "add", "ssat"]
