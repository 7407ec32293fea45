"""The one table of operator cases, which the front end's tests hold to the interpreters, on every target."""

import zlib

import pytest

from tests.support.cases import CASES
from tests.support.needs import need_tool
from tests.support.payloads import DISTINCT_TARGETS
from tests.support.targets import WARNINGS
from tinyq.devices.opener import open_device
from tinyq.frontends.tflite.lower import import_model
from tinyq.options import ROUNDINGS
from tinyq.program import build_program
from tinyq.targets import TARGET_NAMES
from tinyq.workflows.verify import verify_on

GCC = {"cortex": "arm-none-eabi-gcc", "d45": "riscv64-unknown-elf-gcc", "rv32imac": "riscv64-unknown-elf-gcc"}
STRICT_C99 = ("-std=c99", "-pedantic", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O1")
LEVELS = ("-O0", "-Os", "-O2", "-Ofast")
ROUNDED = ("conv", "dense", "depthwise", "add", "logistic")


def batches(names, size=10):
    """Cases share a program, as its entry points, since starting a compiler costs more than a case does."""
    groups = (names[first : first + size] for first in range(0, len(names), size))
    return [pytest.param(group, id=f"{group[0]}..{group[-1]}") for group in groups]


def pick(choices, *keys):
    """Spreads the batches over the values of an option, the same way in every run."""
    return choices[zlib.crc32(repr(keys).encode()) % len(choices)]


def check_cases(names, target, cflags, rounding="tflm", optimize="speed", toolchain="auto"):
    cases = dict(zip(["run", *(f"case_{name}" for name in names[1:])], (CASES[name] for name in names), strict=True))
    graphs = {key: import_model(case.model(), rounding).graph for key, case in cases.items()}
    program = build_program("model", graphs, target, optimize)
    with open_device(program.payload, toolchain=toolchain, cflags=(*WARNINGS, *cflags), check_alignment=True) as device:
        verdicts = {case.name: verify_on(device, program, {key: case.inputs()}) for key, case in cases.items()}
    assert {name: str(verdict.mismatch) for name, verdict in verdicts.items() if not verdict.exact} == {}


@pytest.mark.parametrize("target", DISTINCT_TARGETS)
@pytest.mark.parametrize("names", batches(list(CASES)))
def test_gcc(names, target):
    need_tool(GCC.get(target.split("-")[0], "gcc"))
    cflags = STRICT_C99 if target == "portable" else [pick(LEVELS, names, target)]
    check_cases(names, target, cflags, optimize=pick(["speed", "ram", "flash"], target, names), toolchain="gcc")


@pytest.mark.parametrize("target", ["cortex-m4", "d45", "rv32imac"])
@pytest.mark.parametrize("names", batches(list(CASES)))
def test_clang(names, target):
    check_cases(names, target, [pick(LEVELS, names, target, "clang")], toolchain="zig")


@pytest.mark.parametrize("rounding", ROUNDINGS[1:])
@pytest.mark.parametrize("names", batches([name for name in CASES if name.startswith(ROUNDED)]))
def test_other_roundings(names, rounding):
    check_cases(names, pick(TARGET_NAMES, names, rounding), ["-Ofast"], rounding)
