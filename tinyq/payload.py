"""What a device is given to run, and how memory on it is named."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from tinyq.targets import Target

ALIGNMENT = 16
ENTRY_NAMES = ("tinyq_run", "tinyq_reset", "tinyq_step")
ENTRY_POINTS = """\
#ifdef __cplusplus
extern "C" {
#endif
void tinyq_reset(void *state);
void tinyq_run(void *arena, void *state);                  /* the call that ships */
void tinyq_step(uint32_t index, void *arena, void *state); /* one of the payload's pieces of work */
#ifdef __cplusplus
}
#endif"""


class Region(IntEnum):
    ARENA = 0
    STATE = 1


@dataclass(frozen=True)
class Place:
    region: Region
    offset: int
    size: int


@dataclass(frozen=True)
class Payload:
    """C for one target. Only `entry.c` is compiled; it includes the other files and defines the ENTRY_POINTS."""

    target: Target
    files: Mapping[str, str]
    arena_bytes: int
    state_bytes: int
    step_count: int
