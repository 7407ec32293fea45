"""Runs a bench of RISC-V kernels on the built-in emulator."""

from tests.support.needs import need_tool
from tests.support.targets import WARNINGS
from tinyq.chips import core_alone
from tinyq.devices.opener import open_device
from tinyq.targets import Feature


def run(bench, toolchain="gcc", cflags=(), **options):
    """Checks every trial's memory, with misaligned accesses forbidden, and gives their costs."""
    if toolchain == "gcc":
        need_tool("riscv64-unknown-elf-gcc")
    assert bench.trials
    options = options or {"check_alignment": True}
    with open_device(bench.payload(), toolchain=toolchain, cflags=(*WARNINGS, *cflags), **options) as device:
        return [trial.run(device) for trial in bench.trials]


def timed(bench):
    """Each trial's cycles and bytes of stack. A core with no timing model is taken to need a cycle an instruction."""
    if bench.target.has(Feature.DUAL_ISSUE):
        return [(cost.cycles, cost.stack_bytes) for cost in run(bench, chip=core_alone(bench.target))]
    return [(cost.instructions, cost.stack_bytes) for cost in run(bench)]
