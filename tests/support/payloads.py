"""Devices that run a few lines of C, for tests of compilers and emulators."""

import pytest

from tests.support.needs import need_tool
from tinyq.devices.opener import open_device
from tinyq.payload import Payload, Place, Region
from tinyq.targets import TARGETS, find_target

WARNINGS = ("-Wall", "-Wextra", "-Werror")
_KINDS = [(target.architecture, target.features, target.back_ends) for target in TARGETS.values()]
DISTINCT_TARGETS = [name for index, name in enumerate(TARGETS) if _KINDS[index] not in _KINDS[:index]]
"""For the costly sweeps: it leaves out a target whose kernels are those of an earlier one."""
BUILDS = [(target, toolchain) for target in DISTINCT_TARGETS for toolchain in ("gcc", "zig")]
every_build = pytest.mark.parametrize(("target", "toolchain"), BUILDS)


def need_toolchain(target, toolchain):
    if toolchain == "gcc":
        need_tool(find_target(target).architecture.gcc_commands[0].split()[0])


def device_running(body, target, *, definitions="", arena_bytes=64, toolchain="auto", **options):
    """`body` is tinyq_step's. tinyq_run does step 0."""
    need_toolchain(target, toolchain)
    source = f"""#include <stddef.h>
#include <stdint.h>
{definitions}
void tinyq_step(uint32_t index, void *arena, void *state) {{
    (void)index, (void)arena, (void)state;
    {body}
}}
void tinyq_run(void *arena, void *state) {{ tinyq_step(0, arena, state); }}
void tinyq_reset(void *state) {{ *(uint8_t *)state = 7; }}
"""
    return open_device(
        Payload(find_target(target), {"entry.c": source}, arena_bytes, 5, 16), toolchain=toolchain, **options
    )


def assembly_device(target, routines, **options):
    """Step i runs routine i, with the arena and a zero in the first two argument registers."""
    arm = target.startswith("cortex")
    head, end = (".syntax unified; .thumb_func;", "bx lr") if arm else ("", "ret")
    definitions = "".join(
        f'void routine{i}(void *, int);\n__asm__(".pushsection .text; .balign 4; {head} routine{i}: {text}; {end}; .popsection");\n'  # noqa: E501
        for i, text in enumerate(routines)
    )
    table = ", ".join(f"routine{i}" for i in range(len(routines)))
    body = f"static void (*const routines[])(void *, int) = {{{table}}}; routines[index](arena, 0);"
    return device_running(body, target, definitions=definitions, **options)


def arena(offset, size):
    return Place(Region.ARENA, offset, size)


def step(device, index):
    return device.step(range(index, index + 1))
