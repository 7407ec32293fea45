import pytest

import tinyq
from tests.support.networks import Network
from tests.support.targets import check_program
from tinyq.ops.convolution import FilterAndLookup
from tinyq.workflows.footprint import TESTED_STACK_BYTES


def leaky_network():
    """Of its four look-ups, one reads a tensor that an ADD needs too, and one reads an output of the model."""
    net = Network(3)

    def leaky(x):
        return net.file.op("LEAKY_RELU", [x], net.file.tensor(x.shape, scale=0.03, zero=-90), alpha=0.1)

    shared = net.conv(leaky(net.depthwise(leaky(net.conv(net.input(16, 16, 3), 16, kernel=3)))), 4)
    shown = net.conv(net.add(shared, leaky(shared)), 4)
    return net.model(shown, leaky(shown))


@pytest.mark.parametrize(
    ("target", "options", "fused"),
    [
        ("cortex-m4", {}, 2),
        ("cortex-m4", {"ram_budget": "5K"}, 2),
        ("cortex-m4", {"optimize": "ram"}, 0),
        ("d45", {}, 0),
    ],
)
def test_a_look_up_joins_the_filter_that_only_it_reads(target, options, fused):
    program = tinyq.convert(leaky_network(), target, **options)
    assert sum(isinstance(node.op, FilterAndLookup) for node in program.routines["run"].plan.kernels) == fused
    if fused:
        assert check_program(program, samples=1).stack_bytes < TESTED_STACK_BYTES
