"""Products of two activations through any views, on each back end that has a kernel for them."""

import numpy as np
import pytest

from tests.backends.test_compiled_maps import run
from tests.support.kernel_bench import INT8, INT16, INT32, Bench, make_node, pick
from tinyq.backends import portable
from tinyq.formula.expression import Formula, clamp, literal
from tinyq.formula.fixed_point import scale_fixed
from tinyq.graph import Graph, Node, Tensor
from tinyq.ops.movement import Strided, c_order_strides
from tinyq.ops.product import MatrixProduct
from tinyq.ops.requantization import Requantization, Rule
from tinyq.passes.layout import absorb_movement


def random_operand(rng, shape, dtype):
    """A tensor with its axes in any order, perhaps longer than is read or broadcast, and the view that undoes that."""
    own = [
        pick(rng, size, size, size, size + 2, 1 if axis < len(shape) - 2 else size) for axis, size in enumerate(shape)
    ]
    order = pick(rng, np.arange(len(shape)), rng.permutation(len(shape))).tolist()
    tensor = Tensor("x", tuple(own[axis] for axis in order), dtype)
    strides = tuple(c_order_strides(tensor.shape)[order.index(axis)] * (size > 1) for axis, size in enumerate(own))
    offset = sum(stride for stride, size, read in zip(strides, own, shape, strict=True) if size > read)
    return tensor, Strided(offset, shape, strides)


def random_operands(rng, dtype):
    batch = pick(rng, (), (1,), (3,), (2, 1, 2))
    rows, units, depth = pick(rng, 1, 2, 7, 12), pick(rng, 1, 3, 4, 10, 16), pick(rng, 1, 2, 7, 16, 18, 49, 300)
    return zip(*(random_operand(rng, (*batch, n, depth), dtype) for n in (rows, units)), strict=True)


def random_int16_product(rng):
    tensors, views = random_operands(rng, INT16)
    scale = 2.0 ** pick(rng, -10.3, -15, -16.7, -19.1, -24.5)
    bounds = pick(rng, (-32768, 32767), (-32768, 32767), (-900, 7000))
    scaling = Requantization(np.array([scale]), 0, *bounds, INT16, Rule.FIXED_WIDE)
    operands = [literal(values[0], values.dtype) for values in scaling.operands.values()]
    op = MatrixProduct(views, (0, 0), Formula.of(lambda x: scaling.requantized(x, *operands), x=np.int64), scaling)
    return make_node(op, tensors, op.shape, INT16)


def random_product(rng):
    tensors, views = random_operands(rng, INT8)
    multiplier, exponent, zero = int(rng.integers(2**30, 2**31)), pick(rng, -12, -9, -6, 1), pick(rng, -128, 0, 9)

    def rescale(total):
        return (clamp(scale_fixed(total, multiplier, exponent), -128 - zero, 127 - zero) + zero).cast(np.int8)

    finish, dtype = pick(rng, *[(rescale, INT8)] * 3, (lambda total: total, INT32))
    op = MatrixProduct(views, (pick(rng, -128, 127, 0), pick(rng, -128, 127, 5)), Formula.of(finish, total=np.int32))
    return make_node(op, tensors, op.shape, dtype)


@pytest.mark.parametrize(("target", "seed"), [("cortex-m4", 1), ("cortex-m7", 2), ("d45", 3), ("cortex-m0plus", 4)])
def test_random_products_on_random_bands(target, seed):
    bench = Bench(target, np.random.default_rng(seed))
    if not bench.target.back_ends:
        bench.offers = lambda node: portable.kernels(node, bench.target)
    families = [random_product] * 18 + [random_int16_product] * 12
    for family in families:
        bench.add_any_offer(family(bench.rng))
    assert len(bench.trials) >= len(families) - 4 * (target == "d45")  # the deepest int16 sums stay in plain C
    run(bench)


@pytest.mark.parametrize(("shape", "is_absorbed"), [((2, 3, 4), True), ((2, 4, 3), False)])
def test_a_transpose_is_absorbed_only_where_a_view_can_stand_for_it(shape, is_absorbed):
    source, moved = Tensor("x", (3, 2, 4), INT8), Tensor("moved", (2, 3, 4), INT8)
    view = Strided(0, shape, c_order_strides(shape))
    op = MatrixProduct((view, view), (3, -7), Formula.of(lambda total: total, total=np.int32))
    product = make_node(op, [moved, moved], op.shape, INT32)
    transpose = Node(Strided(0, (2, 3, 4), (4, 8, 1)), (source,), (moved,), product.layer)
    after = absorb_movement(Graph((transpose, product), (source,), product.outputs)).nodes[-1]
    assert after.inputs == ((source,) * 2 if is_absorbed else product.inputs)
    values = {source: np.random.default_rng(0).integers(-128, 128, (1, 24), dtype=np.int8)}
    values[moved] = transpose.op.evaluate(transpose, [values[source]])[0]
    found, expected = (node.op.evaluate(node, [values[each] for each in node.inputs])[0] for node in (after, product))
    assert np.array_equal(found, expected)
