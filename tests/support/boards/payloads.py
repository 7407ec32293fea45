"""A payload that misbehaves on request, the example model, and board folders."""

import functools
import shutil
from enum import IntEnum

import tinyq
from tinyq.devices.board.catalog import FIRMWARE
from tinyq.example import MODEL
from tinyq.payload import Payload, Place, Region
from tinyq.targets import find_target

WARNINGS = ("-Wall", "-Wextra", "-Werror")
ARENA = Place(Region.ARENA, 0, 701)  # more than one frame, and no whole number of words
COUNTER = Place(Region.STATE, 0, 4)
WILD_ADDRESS = 0x9FF00000


class Step(IntEnum):
    SCALE = 0
    COUNT = 1
    TRAP = 2
    READ_WILDLY = 3
    WRITE_BEFORE_ARENA = 4
    WRITE_BEYOND_ARENA = 5
    WRITE_BEYOND_STATE = 6
    USE_STACK = 7
    OVERFLOW_STACK = 8
    HANG = 9


_SOURCE = f"""
#include <stdint.h>

enum {{ {", ".join(step.name for step in Step)} }};

static __attribute__((noinline)) uint32_t descend(uint32_t depth) {{
    volatile uint32_t words[8];
    for (int i = 0; i < 8; i++) words[i] = depth;
    uint32_t below = depth ? descend(depth - 1) : 0;
    return below + words[0];
}}

void tinyq_reset(void *state) {{ *(uint32_t *)state = 0; }}

void tinyq_step(uint32_t index, void *arena, void *state) {{
    volatile uint8_t *bytes = arena;
    uint32_t *counter = state;
    switch (index) {{
    case SCALE: for (int i = 0; i < {ARENA.size}; i++) bytes[i] = (uint8_t)(bytes[i] * 0.75f); break;
    case COUNT: ++*counter; break;
    case TRAP: __builtin_trap();
    case READ_WILDLY: *counter = *(volatile uint32_t *){WILD_ADDRESS}; break;
    case WRITE_BEFORE_ARENA: bytes[-1] = 0; break;
    case WRITE_BEYOND_ARENA: bytes[{ARENA.size}] = 0; break;
    case WRITE_BEYOND_STATE: counter[1] = 0; break;
    case USE_STACK: *counter = descend(20); break;
    case OVERFLOW_STACK: *counter = descend(1200); break;
    case HANG: for (;;) bytes[0] = 0;
    }}
}}

void tinyq_run(void *arena, void *state) {{
    tinyq_step(SCALE, arena, state);
    tinyq_step(COUNT, arena, state);
}}
"""


def trial_payload(target, extra_source=""):
    return Payload(find_target(target), {"entry.c": _SOURCE + extra_source}, ARENA.size, COUNTER.size, len(Step))


def only(step):
    return range(step, step + 1)


def check_basics(device):
    """Moves every byte value both ways, and computes with floats."""
    data = bytes(index * 7 % 256 for index in range(ARENA.size))
    device.reset()
    device.write(ARENA, data)
    device.run()
    assert device.read(ARENA) == bytes(value * 3 // 4 for value in data)
    assert device.read(COUNTER) == bytes([1, 0, 0, 0])


@functools.cache
def example_program(target):
    return tinyq.convert(MODEL, target)


def copy_board(name, parent, *replacements):
    """A user's own folder, made from a built-in one by replacing (old, new) texts in its board.toml."""
    folder = shutil.copytree(FIRMWARE / "boards" / name, parent / "my board")
    text = (folder / "board.toml").read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    (folder / "board.toml").write_text(text)
    return folder
