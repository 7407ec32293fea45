"""Each test checks that a rewrite happens, or does not, and that every tensor keeps its values."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.needs import need_shared
from tests.support.nodes import filter_node, graph_of, node, noise, tensor, window_over
from tinyq.formula.expression import Formula, clamp, round_half_away
from tinyq.formula.fixed_point import scale_fixed
from tinyq.frontends.tflite.lower import import_model
from tinyq.graph import Operator, constant
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.elementwise import LinearPair, Lookup, Map
from tinyq.ops.fpreq import FloatRescale
from tinyq.ops.movement import Pad, Reshape, Strided
from tinyq.ops.pooling import AveragePool, MaxPool
from tinyq.ops.reduction import Sum
from tinyq.ops.requantization import Rule
from tinyq.passes.linear_form import BYTES
from tinyq.passes.pipeline import optimize_graph
from tinyq.passes.ranges import find_ranges
from tinyq.reference import Reference

pytestmark = pytest.mark.filterwarnings("error")
IMAGE = (1, 6, 5, 8)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def optimized(graph, inputs=None):
    result, rng = optimize_graph(graph), np.random.default_rng(1)
    assert (result.inputs, result.outputs) == (graph.inputs, graph.outputs)
    before, after, ranges = Reference(graph), Reference(result), find_ranges(graph)
    for _ in range(4):
        sample = inputs or [noise(rng, (1, *t.shape), t.dtype) for t in graph.inputs]
        expected = before.trace(sample)
        for own, values in after.trace(sample).items():
            if own.subset:
                np.testing.assert_array_equal(values, expected[own.subset.whole][..., own.subset.channels])
            elif own in expected:
                np.testing.assert_array_equal(values, expected[own])
        for own, bounds in ranges.items():
            values = expected[own].reshape(-1, len(bounds.low))
            assert ((bounds.low <= values) & (values <= bounds.high)).all()
    return result


def kinds(graph):
    return [type(n.op) for n in graph.nodes]


def mapped(function, *inputs, dtypes=(np.int8,)):
    formula = Formula.of(function, **{f"x{i}": t.dtype for i, t in enumerate(inputs)})
    shape = np.broadcast_shapes(*(t.shape for t in inputs))
    outputs = [tensor((-(-np.prod(shape) // 8),), np.uint8) if d is bool else tensor(shape, d) for d in dtypes]
    return node(Map(formula), inputs, *outputs)


def wide(x):
    return x.cast(np.int32)


def narrow(x, low=-128, high=127):
    return clamp(x, low, high).cast(np.int8)


def unclamped_sum(a, b):
    return round_half_away((a.cast(np.float32) * 0.0713 + b.cast(np.float32) * 0.0419) / 0.0611 + 7)


def all_pairs():
    return [array.astype(np.int8)[None] for array in np.meshgrid(BYTES, BYTES)]


def test_constants_fold_and_only_state_keeps_unread_work_alive(rng):
    source, state = tensor((4,), np.int32), replace(tensor((4,), np.int32), initial=np.zeros(4, np.int32))
    halved = mapped(lambda x: x >> 1, constant("c", noise(rng, (4,), np.int32)), dtypes=[np.int32])
    unread = mapped(lambda x: x >> 2, source, dtypes=[np.int32])
    mixed = mapped(lambda x, y: x ^ y, source, halved.output, dtypes=[np.int32])
    result = optimized(graph_of([halved, unread, node(Reshape(), [source], state), mixed]))
    assert kinds(result) == [Reshape, Map]
    assert result.nodes[1].inputs[1].is_constant


def test_a_chain_through_floats_with_a_scalar_becomes_one_lookup():
    real = mapped(lambda x: x.cast(np.float32) * 0.3, tensor(IMAGE), dtypes=[np.float32])
    shifted = mapped(
        lambda x, c: x * x - c, real.output, constant("c", np.full(8, 90, np.float32)), dtypes=[np.float32]
    )
    back = mapped(lambda x: narrow(round_half_away(x)), shifted.output)
    assert kinds(optimized(graph_of([real, shifted, back]))) == [Lookup]


def test_lookups_that_undo_each_other_vanish():
    there = mapped(lambda x: (wide(x) + 128).cast(np.uint8), tensor(IMAGE), dtypes=[np.uint8])
    back = mapped(lambda x: (wide(x) - 128).cast(np.int8), there.output)
    assert kinds(optimized(graph_of([there, back]))) == [Reshape]


@pytest.mark.parametrize("is_read_elsewhere", [False, True])
@pytest.mark.parametrize("family", [Convolution, MaxPool, LinearPair])
def test_a_clamp_folds_into_a_producer_that_nothing_else_reads(rng, family, is_read_elsewhere):
    image = tensor(IMAGE)
    producer = {
        Convolution: filter_node(rng, image, 8),
        MaxPool: node(MaxPool(window_over(image, 2), -50, 127), [image], tensor(IMAGE)),
        LinearPair: mapped(lambda a, b: narrow(unclamped_sum(a, b)), image, tensor(IMAGE)),
    }[family]
    relu = mapped(lambda x: narrow(wide(x), -70, 60), producer.output)
    result = optimized(graph_of([producer, relu], [relu.output] + [producer.output] * is_read_elsewhere))
    assert kinds(result) == [family] + [Lookup] * is_read_elsewhere


@pytest.mark.parametrize("mask_type", [bool, np.int8])
@pytest.mark.parametrize("is_strict", [False, True])
def test_an_add_with_a_mask_loses_its_floats(mask_type, is_strict):
    def add(a, b):
        total = unclamped_sum(a, b)
        passes = (total > -20) & (total < 100) if is_strict else clamp(total, -20, 100).equals(total)
        return narrow(total, -20, 100), passes.cast(mask_type)

    graph = graph_of([mapped(add, tensor((256, 256)), tensor((256, 256)), dtypes=[np.int8, mask_type])])
    (result,) = optimized(graph, all_pairs()).nodes
    assert not any(term.dtype.kind == "f" for term in result.op.formula.terms)


@pytest.mark.parametrize(
    ("function", "tables"),
    [
        (lambda a, b: narrow(scale_fixed(wide(a), 1600000000, -1) + scale_fixed(wide(b), 1300000000, -1)), 2),
        (lambda a, b: narrow(scale_fixed(wide(a) * wide(b), 1600000000, -6)), 0),
    ],
)
def test_pairs_with_no_linear_form(function, tables):
    (result,) = optimized(graph_of([mapped(function, tensor((256, 256)), tensor((256, 256)))]), all_pairs()).nodes
    assert sum(hasattr(term, "table") for term in result.op.formula.terms) == tables


def padded(widths, value):
    return node(Pad(widths, value), [tensor(IMAGE)], tensor(np.add(IMAGE, np.sum(widths, axis=1)).tolist()))


@pytest.mark.parametrize("same", [False, True])
@pytest.mark.parametrize(
    ("widths", "value", "fuses"),
    [
        (((0, 0), (1, 0), (0, 1), (0, 0)), 3, True),
        (((0, 0), (1, 0), (0, 1), (0, 0)), 4, False),
        (((0, 0), (3, 0), (0, 0), (0, 0)), 3, False),
        (((0, 0), (1, 1), (0, 0), (0, 2)), 3, False),
    ],
)
def test_a_pad_fuses_where_windows_can_stand_for_it(rng, widths, value, fuses, same):
    pad = padded(widths, value)
    result = optimized(graph_of([pad, filter_node(rng, pad.output, kernel=3, stride=2, same=same)]))
    assert (Pad not in kinds(result)) == fuses


@pytest.mark.parametrize(
    ("family", "value", "fuses"), [(MaxPool, -9, True), (MaxPool, 0, False), (AveragePool, -9, False)]
)
def test_a_pad_fuses_into_a_pool_only_where_it_never_counts(family, value, fuses):
    pad = padded(((0, 0), (1, 1), (1, 1), (0, 0)), value)
    pool = node(family(window_over(pad.output, 3, same=False), -9, 127), [pad.output], tensor(IMAGE))
    assert (Pad not in kinds(optimized(graph_of([pad, pool])))) == fuses


def test_transposes_are_absorbed(rng):
    planar = node(Strided(0, (8, 30), (1, 8)), [tensor(IMAGE)], tensor((1, 1, 1, 240)))
    readers = [
        filter_node(rng, planar.output, 3),
        node(Sum(8, 30, 1), [planar.output], tensor((8,), np.int32)),
        node(Strided(0, (30, 8), (1, 30)), [planar.output], tensor(IMAGE)),
    ]
    assert kinds(optimized(graph_of([planar, *readers], [n.output for n in readers]))) == [Convolution, Sum, Reshape]
    assert Strided in kinds(
        optimized(graph_of([planar, node(Sum(2, 4, 30), [planar.output], tensor((60,), np.int32))]))
    )


def test_a_copy_of_state_is_not_read_past_a_write(rng):
    state = replace(tensor(IMAGE), initial=np.zeros(IMAGE, np.int8))
    old = node(Reshape(), [state], tensor(IMAGE))
    optimized(graph_of([old, node(Reshape(), [tensor(IMAGE)], state), filter_node(rng, old.output, 4)]))


def test_filters_take_their_usual_forms(rng):
    assert kinds(optimized(graph_of([filter_node(rng, tensor((1, 5, 5, 1)), multiplier=4, kernel=3)]))) == [Convolution]
    assert kinds(optimized(graph_of([filter_node(rng, tensor(IMAGE), 16, groups=8, kernel=3)]))) == [Depthwise]


@pytest.mark.parametrize("shape", [(1, 6, 5, 4), (120,)])
def test_float_rules_leave_the_filter(rng, shape):
    layer = replace(filter_node(rng, tensor(IMAGE), 4, rule=Rule.FLOAT32), outputs=(tensor(shape),))
    result = optimized(graph_of([layer]))
    assert kinds(result)[:2] == [Convolution, FloatRescale]
    assert result.nodes[0].op.requantization is None


def silenced(count, bias_value=0):
    def edit(weights, bias, scales):
        weights[:count], bias[:count] = 0, bias_value

    return edit


def drowned(weights, bias, scales):
    bias[:6], scales[:6] = 2**30, 2e-8


def channel_counts(graph):
    return [n.output.shape[-1] for n in graph.nodes]


@pytest.mark.parametrize(("edit", "kept"), [(silenced(9, 900), 8), (drowned, 12), (silenced(16), 4), (silenced(3), 16)])
def test_constant_channels_go_through_pools_maps_and_flattening(rng, edit, kept):
    first = filter_node(rng, tensor(IMAGE), 16, edit=edit)
    depthwise = filter_node(rng, first.output, kernel=2, same=False)
    pool = node(AveragePool(window_over(depthwise.output, 2, 2), -128, 127), [depthwise.output], tensor((1, 3, 2, 16)))
    scaled = mapped(lambda x, c: narrow(wide(x) * wide(c) >> 6), pool.output, constant("c", noise(rng, (16,), np.int8)))
    flat = node(Reshape(), [scaled.output], tensor((1, 1, 1, 96)))
    result = optimized(graph_of([first, depthwise, pool, scaled, flat, filter_node(rng, flat.output, 3)]))
    assert channel_counts(result) == [kept] * 4 + [3]


@pytest.mark.parametrize(("bias_value", "kept"), [(0, 8), (20000, 16)])
def test_under_padding_only_the_zero_point_is_constant(rng, bias_value, kept):
    first = filter_node(rng, tensor(IMAGE), 16, edit=silenced(8, bias_value))
    assert channel_counts(optimized(graph_of([first, filter_node(rng, first.output, 3, kernel=3)]))) == [kept, 3]


@pytest.mark.parametrize("reader", ["filter", "unknown", "state weights", "output"])
def test_unread_channels_go_unless_something_else_may_read_them(rng, reader):
    class Unknown(Operator):
        def evaluate(self, node, inputs):
            return inputs

    def ignoring(weights, bias, scales):
        weights[..., 4:] = 0

    first = filter_node(rng, tensor(IMAGE), 16)
    second, other = (filter_node(rng, first.output, 3, edit=ignoring) for _ in range(2))
    if reader == "unknown":
        other = node(Unknown(), [first.output], tensor(first.output.shape))
    if reader == "state weights":
        image, weights, bias = other.inputs
        other = replace(other, inputs=(image, replace(weights, data=None, initial=weights.data), bias))
    outputs = [second.output, first.output if reader == "output" else other.output]
    assert channel_counts(optimized(graph_of([first, second, other], outputs)))[0] == (4 if reader == "filter" else 16)


@pytest.mark.parametrize("seed", range(25))
def test_random_residual_networks_with_dead_channels(seed):
    rng = np.random.default_rng(seed)

    def edit(weights, bias, scales):
        dead = rng.random(len(bias)) < 0.6
        bias[dead], scales[dead] = rng.choice([0, 2**30, -(2**31), 2**31 - 1]), rng.choice([1e-11, 3e-8, 1e-3])
        weights[..., rng.random(weights.shape[3]) < 0.4] = 0

    nodes = [filter_node(rng, tensor(IMAGE), 12, edit=edit)]
    for _ in range(3):
        trunk = nodes[-1].output
        nodes.append(filter_node(rng, trunk, 18, edit=edit, kernel=rng.choice([1, 1, 3])))
        nodes.append(filter_node(rng, nodes[-1].output, edit=edit, kernel=3))
        nodes.append(filter_node(rng, nodes[-1].output, 12, edit=edit))
        nodes.append(mapped(lambda a, b: narrow(wide(a) + wide(b) >> 1), trunk, nodes[-1].output))
    nodes.append(node(Sum(1, 30, 12), [nodes[-1].output], tensor((1, 1, 1, 12), np.int32)))
    nodes.append(mapped(lambda x: narrow(x >> 5), nodes[-1].output))
    graph = graph_of([*nodes, filter_node(rng, nodes[-1].output, 3, edit=edit)])
    assert sum(n.macs for n in optimized(graph).nodes) < sum(n.macs for n in graph.nodes)


@pytest.mark.parametrize("shape", [(8, 1), (1, 8), (2, 4, 1), (4, 1, 2), (8,)])
def test_ranges_follow_channels_through_reshapes_and_broadcasts(rng, shape):
    first = filter_node(rng, tensor((1, 1, 1, 3)), 8, edit=silenced(4))
    moved = node(Reshape(), [first.output], tensor(shape))
    other = constant("c", noise(rng, (8 if shape[-1] == 1 else shape[-1],), np.int8))
    optimized(graph_of([first, moved, mapped(lambda x, c: narrow(wide(x) + wide(c)), moved.output, other)]))


def test_ranges_do_not_grow_with_a_long_flat_tensor(rng):
    layer = node(Lookup(noise(rng, 256, np.int8), np.dtype(np.int8)), [tensor((1, 5000))], tensor((1, 5000)))
    assert len(find_ranges(graph_of([layer]))[layer.output].low) == 1


def test_a_table_of_floats_is_made_only_if_c_can_spell_it():
    for function, family in ((lambda x: x, Lookup), (lambda x: 1 / x, Map)):
        real = mapped(lambda x, f=function: f(x.cast(np.float32)), tensor(IMAGE), dtypes=[np.float32])
        assert kinds(optimized(graph_of([real]))) == [family]


def test_visual_wake_words_loses_half_its_work():
    graph = import_model(need_shared("models/benchmark/vww.tflite").read_bytes()).graph
    assert sum(n.macs for n in optimized(graph).nodes) <= 3_766_476
