"""Runs cases as the entry points of one program, and compares the C with the reference."""

from tests.support.targets import WARNINGS
from tinyq.devices.opener import open_device
from tinyq.frontends.tflite.lower import import_model
from tinyq.program import build_program
from tinyq.workflows.verify import verify_on

STRICT_C99 = ("-std=c99", "-pedantic", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O1")
# One build finds undefined behaviour, and the other tempts the compiler to fuse and reorder floats.
TWO_BUILDS = [("portable", STRICT_C99), ("cortex-m4", ("-Ofast",))]


def assert_c_is_exact(listed, target, cflags, rounding="tflm", optimize="speed", toolchain="auto"):
    cases = dict(zip(["run", *(f"case_{case.name}" for case in listed[1:])], listed, strict=True))
    graphs = {key: import_model(case.model(), rounding).graph for key, case in cases.items()}
    program = build_program("model", graphs, target, optimize)
    with open_device(program.payload, toolchain=toolchain, cflags=(*WARNINGS, *cflags), check_alignment=True) as device:
        verdicts = {case.name: verify_on(device, program, {key: case.inputs()}) for key, case in cases.items()}
    assert {name: str(verdict.mismatch) for name, verdict in verdicts.items() if not verdict.exact} == {}
