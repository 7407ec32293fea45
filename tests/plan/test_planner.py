import numpy as np
import pytest

import tinyq
from tests.support.interpreters import assert_matches_interpreter
from tests.support.networks import Network, mobile_network, random_network
from tests.support.targets import check_program
from tinyq.passes.pipeline import optimize_graph
from tinyq.plan.plan import Compute
from tinyq.plan.planner import Planner
from tinyq.program import DoesNotFit
from tinyq.targets import CORTEX_M4, TARGET_NAMES
from tinyq.workflows.inputs import seeded_inputs


def smallest_bytes(model, target):
    with pytest.raises(DoesNotFit) as refusal:
        tinyq.convert(model, target, ram_budget=0)
    return refusal.value.smallest_bytes


def budgets(model, target, count):
    roomy = tinyq.convert(model, target, ram_budget="64M").arena_bytes
    return sorted({int(size) for size in np.linspace(smallest_bytes(model, target), roomy, count)})


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs_stay_exact_at_every_budget(seed):
    model, target = random_network(seed), TARGET_NAMES[seed % len(TARGET_NAMES)]
    assert_matches_interpreter(model.data, seeded_inputs(model.graph.inputs, 1, seed))
    for budget in budgets(model, target, 3):
        program = tinyq.convert(model, target, ram_budget=budget)
        assert program.arena_bytes <= budget
        check_program(program, samples=1, cflags=("-O1",), check_alignment=True)


@pytest.mark.parametrize("seed", range(100, 136))
def test_the_checker_accepts_the_plan_for_any_budget(seed):
    planner = Planner(optimize_graph(random_network(seed).graph), CORTEX_M4, "speed")
    for slack in (0, 4, 100, 400, 1000, 4000):
        limit = planner.smallest_arena_bytes + slack
        assert planner.plan(limit).arena_bytes <= limit


def test_wide_middle_tensors_never_exist_whole():
    model = mobile_network()
    widest = max(tensor.nbytes for tensor in model.graph.producers)
    program = tinyq.convert(model, optimize="ram")
    assert program.arena_bytes < widest
    check_program(program)


def test_streaming_computes_no_row_twice():
    plan = tinyq.convert(mobile_network(), optimize="ram").routines["run"].plan
    for node in plan.kernels:
        calls = [action for action in plan.actions if isinstance(action, Compute) and action.node is node]
        assert [row for call in calls for row in call.rows] == list(range(node.row_count))


def test_an_output_overlaps_its_input():
    net = Network()
    x = net.input(32, 16, 8)
    model = net.model(net.conv(net.conv(net.conv(x, 8, kernel=3), 8, kernel=3), 8, kernel=3))
    assert smallest_bytes(model, "portable") <= 32 * 16 * 8 * 1.25


def test_reshapes_slices_and_concatenations_are_views():
    net = Network()
    top = net.rows(net.reshape(net.input(4, 8, 4), (1, 8, 4, 4)), 2, 4)
    program = tinyq.convert(net.model(net.concatenate(net.conv(top, 4), net.conv(top, 4), axis=1)), "portable")
    assert {step.node.layer.kind for step in program.routines["run"].steps} == {"CONV_2D"}
    check_program(program)


def test_branches_are_ordered_for_the_lowest_peak():
    net = Network()
    x = net.input(1, 1, 8)
    wide = [net.dense(x, 1000) for _ in range(4)]  # the file runs all four before it narrows any
    assert tinyq.convert(net.model(*(net.dense(y, 4) for y in wide)), "portable").arena_bytes < 2000


def test_the_images_of_a_batch_are_priced_once():
    net = Network()
    images = net.file.input((5, 6, 6, 4), scale=0.05, zero=0)
    program = tinyq.convert(net.model(net.conv(images, 8, kernel=3)))
    kernels = [kernel for node, kernel in program.routines["run"].plan.kernels.items() if node.macs]
    assert len(kernels) == 5 > len(set(kernels))


def test_a_larger_budget_is_never_slower():
    model = mobile_network()
    plans = [tinyq.convert(model, ram_budget=budget).routines["run"].plan for budget in budgets(model, "cortex-m4", 2)]
    tight, roomy = (sum(a.kernel.cycles(len(a.rows)) for a in p.actions if isinstance(a, Compute)) for p in plans)
    assert roomy <= tight and len(plans[1].actions) < len(plans[0].actions)


def test_a_budget_that_is_too_small_names_the_smallest_that_works():
    model = mobile_network()
    smallest = smallest_bytes(model, "cortex-m4")
    assert tinyq.convert(model, ram_budget=smallest).arena_bytes == smallest
    with pytest.raises(tinyq.Error, match=f"needs {smallest:,} bytes.*allows {smallest - 1:,}"):
        tinyq.convert(model, ram_budget=smallest - 1)
