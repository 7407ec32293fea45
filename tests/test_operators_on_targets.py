"""The one table of operator cases, which the front end's tests hold to the interpreters, on every target."""

import zlib

import pytest

from tests.support.case_runner import STRICT_C99, assert_c_is_exact
from tests.support.cases import CASES
from tests.support.flags import FLAG_SETS, firmware_flags
from tests.support.needs import need_tool
from tests.support.payloads import DISTINCT_TARGETS
from tinyq.options import ROUNDINGS
from tinyq.targets import TARGET_NAMES

GCC = {"cortex": "arm-none-eabi-gcc", "d45": "riscv64-unknown-elf-gcc", "rv32imac": "riscv64-unknown-elf-gcc"}
ROUNDED = ("conv", "dense", "depthwise", "add", "logistic")


def batches(names, size=10):
    """Cases share a program, as its entry points, since starting a compiler costs more than a case does."""
    groups = (names[first : first + size] for first in range(0, len(names), size))
    return [pytest.param(group, id=f"{group[0]}..{group[-1]}") for group in groups]


def pick(choices, *keys):
    """Spreads the batches over the values of an option, the same way in every run."""
    return choices[zlib.crc32(repr(keys).encode()) % len(choices)]


def check_cases(names, *arguments, **options):
    assert_c_is_exact([CASES[name] for name in names], *arguments, **options)


@pytest.mark.parametrize("target", DISTINCT_TARGETS)
@pytest.mark.parametrize("names", batches(list(CASES)))
def test_gcc(names, target):
    need_tool(GCC.get(target.split("-")[0], "gcc"))
    cflags = STRICT_C99 if target == "portable" else firmware_flags(pick(FLAG_SETS, names, target), target, "gcc")
    check_cases(names, target, cflags, optimize=pick(["speed", "ram", "flash"], target, names), toolchain="gcc")


@pytest.mark.parametrize("target", ["cortex-m4", "d45", "rv32imac"])
@pytest.mark.parametrize("names", batches(list(CASES)))
def test_clang(names, target):
    check_cases(names, target, firmware_flags(pick(FLAG_SETS, names, target, "clang"), target, "zig"), toolchain="zig")


@pytest.mark.parametrize("rounding", ROUNDINGS[1:])
@pytest.mark.parametrize("names", batches([name for name in CASES if name.startswith(ROUNDED)]))
def test_other_roundings(names, rounding):
    check_cases(names, pick(TARGET_NAMES, names, rounding), ["-Ofast"], rounding)
