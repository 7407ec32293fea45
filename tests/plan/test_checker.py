from dataclasses import replace

import pytest

import tinyq
from tests.support.networks import mobile_network
from tinyq.plan.checker import UnsafePlan, check_plan
from tinyq.plan.plan import Compute, Move


@pytest.fixture(scope="module")
def plan():
    return tinyq.convert(mobile_network(), optimize="ram").routines["run"].plan


def with_actions(plan, actions):
    return replace(plan, stages=(replace(plan.stages[0], actions=tuple(actions)),))


def with_action(plan, position, action):
    return with_actions(plan, [*plan.actions[:position], action, *plan.actions[position + 1 :]])


def positions(plan, kind):
    found = [position for position, action in enumerate(plan.actions) if isinstance(action, kind)]
    assert found
    return found[:: 1 + len(found) // 12]


def shifted(operands, distance):
    return (replace(operands[0], address=operands[0].address + distance), *operands[1:])


BREAKAGES = {
    "input read from the wrong place": lambda call: replace(call, inputs=shifted(call.inputs, 4)),
    "output written to the wrong place": lambda call: replace(call, outputs=shifted(call.outputs, 4)),
    "output outside the arena": lambda call: replace(call, outputs=shifted(call.outputs, 1 << 20)),
    "scratch on the input": lambda call: replace(
        call, scratch=range(call.inputs[0].address, call.inputs[0].address + len(call.scratch) + 4)
    ),
    "too little scratch": lambda call: replace(call, kernel=replace(call.kernel, scratch_bytes=lambda rows: 1 << 20)),
    "scratch that another kernel left": lambda call: replace(call, kernel=replace(call.kernel), is_set_up=True),
    "a row too many": lambda call: replace(call, rows=range(call.rows.start, call.rows.stop + 1)),
}


def test_the_unbroken_plan_passes(plan):
    check_plan(with_actions(plan, plan.actions))


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_call_is_rejected(plan, breakage):
    for position in positions(plan, Compute):
        with pytest.raises(UnsafePlan):
            check_plan(with_action(plan, position, BREAKAGES[breakage](plan.actions[position])))


@pytest.mark.parametrize("kind", [Compute, Move])
def test_a_missing_action_is_rejected(plan, kind):
    for position in positions(plan, kind):
        with pytest.raises(UnsafePlan):
            check_plan(with_actions(plan, plan.actions[:position] + plan.actions[position + 1 :]))


def test_overwriting_a_tensor_that_is_needed_later_is_rejected(plan):
    first, last = plan.actions[0], plan.inputs[0].offset + plan.inputs[0].size - 4
    with pytest.raises(UnsafePlan, match="overwritten"):
        check_plan(with_actions(plan, [Move(first.node, plan.inputs[0].offset, last, 4), *plan.actions]))


def test_an_arena_that_is_too_small_is_rejected(plan):
    with pytest.raises(UnsafePlan, match="outside the arena"):
        check_plan(replace(plan, arena_bytes=plan.arena_bytes // 2))
