"""Runs generated code against the reference."""

import numpy as np

from tinyq.devices.opener import open_device
from tinyq.payload import Place, Region
from tinyq.program import build_program
from tinyq.workflows.inputs import seeded_inputs
from tinyq.workflows.verify import verify_on

WARNINGS = ("-Wall", "-Wextra", "-Werror")


def check_program(program, inputs=None, *, samples=2, cflags=(), **device_options):
    """Asserts that the C builds with no warning and that every step is exact, in an arena full of noise."""
    inputs = seeded_inputs(program.routines["run"].graph.inputs, samples, seed=0) if inputs is None else inputs
    with open_device(program.payload, cflags=(*WARNINGS, *cflags), **device_options) as device:
        if device_options.get("board") is None:
            device.write(
                Place(Region.ARENA, 0, program.arena_bytes), np.random.default_rng(0).bytes(program.arena_bytes)
            )
        verdict = verify_on(device, program, {"run": inputs})
    assert verdict.exact, str(verdict.mismatch)
    return verdict


def check_graph(graph, target, inputs=None, *, optimize="speed", ram_budget=None, **options):
    """Returns the program. Other options go to check_program, and from there to open_device."""
    program = build_program("model", {"run": graph}, target, optimize, ram_budget)
    check_program(program, inputs, **options)
    return program
