import re

import pytest

import tinyq
from tests.support.networks import Network, mobile_network, random_network
from tests.support.targets import check_program
from tinyq.devices.opener import open_device
from tinyq.plan.plan import Move
from tinyq.plan.steps import run_steps


def deep_network():
    """Its convolution has rows that are too long for a step, and its dense layer has only one."""
    net = Network()
    return net.model(net.dense(net.reshape(net.conv(net.input(4, 4, 32), 32, kernel=3), (1, 512)), 64))


@pytest.mark.parametrize("target", ["cortex-m4", "rv32imac"])
@pytest.mark.parametrize("network", [mobile_network, deep_network])
def test_steps_take_about_their_estimates_and_no_more_than_was_asked(network, target):
    program = tinyq.convert(network(), target, step_cycles="30K")
    header, steps = program.files[f"{program.name}.h"], run_steps(program.routines["run"].plan)
    assert re.findall(r"_(?:STEPS|LONGEST_STEP_CYCLES) (\d+)", header) == [
        str(len(steps)),
        str(program.longest_step_cycles),
    ]
    assert len(steps) > 1 and program.longest_step_cycles <= 30_000
    with open_device(program.payload) as device:
        longest = max(cost.cycles or cost.instructions for cost in (device.step(step.actions) for step in steps))
    assert 0.7 < longest / program.longest_step_cycles < 1.3
    check_program(program, samples=1)


def test_weights_are_copied_to_ram_once_for_all_the_steps_of_a_layer():
    net = Network()
    model = net.model(net.conv(net.input(16, 16, 16), 32, kernel=3, stride=2))
    stepped = tinyq.convert(model, step_cycles="50K")
    first, *rest = stepped.routines["run"].plan.actions
    assert rest and all(call.is_set_up for call in rest) and not first.is_set_up
    assert len(re.findall(r"_copy\(\w+_table", stepped.files[f"{stepped.name}.c"])) == 1
    check_program(stepped, samples=1)


@pytest.mark.parametrize("seed", range(6))
def test_the_shortest_steps_stay_exact(seed):
    target, optimize = ("cortex-m4", "portable", "rv32imac")[seed % 3], ("speed", "ram")[seed % 2]
    program = tinyq.convert(random_network(seed), target, optimize=optimize, step_cycles=300)
    assert all(action.size <= 400 for action in program.routines["run"].plan.actions if isinstance(action, Move))
    check_program(program, samples=1, cflags=("-O1",))


def test_verify_runs_the_step_function():
    program = tinyq.convert(mobile_network(), step_cycles="30K", name="net")
    program.files["net.c"] = re.sub(r"(void net_step\(.*?)case 1:", r"\1case -1:", program.files["net.c"], flags=re.S)
    assert not tinyq.verify(program, samples=1).exact


@pytest.mark.parametrize("cycles", [0, -5, "fast", "200KB"])
def test_what_is_no_number_of_cycles_is_refused(cycles):
    with pytest.raises(tinyq.Error, match="200K"):
        tinyq.convert(mobile_network(), step_cycles=cycles)
