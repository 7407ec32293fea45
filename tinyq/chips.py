"""What a chip adds to its core, for estimates of time: a clock, flash and caches. docs/timing.md gives the sources."""

from dataclasses import dataclass, replace

from tinyq.options import require_choice
from tinyq.targets import CORTEX_M0PLUS, CORTEX_M4, CORTEX_M7, CORTEX_M33, D45, Pipeline, Target


@dataclass(frozen=True)
class FlashPath:
    """How code, or data, comes from flash. The emulator's flash.h has the same fields, and room for 1,024 lines."""

    wait_states: int = 0
    read_bytes: int = 4  # a power of two
    lines: int = 0  # of its cache
    line_bytes: int = 0
    ways: int = 0
    replaces_at_random: bool = False  # or else the line that was used longest ago
    prefetches: bool = False


@dataclass(frozen=True)
class Chip:
    name: str
    target: Target
    pipeline: Pipeline
    calibration: str  # how far to trust an estimate
    memory: str = "memory with no wait states"  # where the code and the weights are taken to be
    clock_hz: int | None = None
    code: FlashPath = FlashPath()
    data: FlashPath = FlashPath()
    narrow_store_cycles: int = 0  # where RAM corrects errors, and so must read a word to change part of it
    fpu: str | None = None  # by default, what chips with the core usually have

    @property
    def has_wait_states(self) -> bool:
        return self.data.wait_states > 0

    def require_target(self, target: Target) -> None:
        self.target.require_runs(target, self.name)


def _m7_cache(kib: int, ways: int) -> FlashPath:
    return FlashPath(16, 32, lines=kib * 1024 // 32, line_bytes=32, ways=ways, replaces_at_random=True)


_STM32F4 = Chip(
    "stm32f4",
    CORTEX_M4,
    Pipeline.M4,
    "good for code, whose rules give published STM32F407 timings within 1%; reads of weights are not calibrated",
    "flash with 5 wait states, behind a 1 KB code cache with prefetch and a 128-byte data cache",
    180_000_000,
    FlashPath(5, 16, lines=64, line_bytes=16, ways=64, prefetches=True),
    FlashPath(5, 16, lines=8, line_bytes=16, ways=8),
)
_STM32L4R5 = Chip(
    "stm32l4r5",
    CORTEX_M4,
    Pipeline.M4,
    "good: its rules give eight published MLPerf Tiny timings within 6%",
    "dual-bank flash with 5 wait states, behind a 1 KB code cache and a 256-byte data cache, with no prefetch",
    120_000_000,
    FlashPath(5, 8, lines=32, line_bytes=32, ways=32),
    FlashPath(5, 8, lines=8, line_bytes=32, ways=8),
)
_NRF52840 = Chip(
    "nrf52840",
    CORTEX_M4,
    Pipeline.M4,
    "rough: the core's rules are measured ones, but the flash's are not calibrated, and its widths are guesses",
    "flash with 3 wait states for code, behind a 2 KB cache, and 2 for data, with no cache",
    64_000_000,
    FlashPath(3, 8, lines=256, line_bytes=8, ways=1),
    FlashPath(2, 4),
)
_M7_CALIBRATION = "fair: its rules give most published STM32H743 timings of AES within 3%, but those have no multiplies"
_STM32F746 = Chip(
    "stm32f746",
    CORTEX_M7,
    Pipeline.M7,
    f"{_M7_CALIBRATION}; the cost of a cache miss is a guess",
    "flash, behind 4 KB caches that miss at 16 cycles, and all RAM as fast as DTCM",
    216_000_000,
    _m7_cache(4, ways=2),
    _m7_cache(4, ways=4),
)
_STM32H7 = replace(
    _STM32F746,
    name="stm32h7",
    memory="flash, behind 16 KB caches that miss at 16 cycles, and all RAM as fast as DTCM",
    clock_hz=480_000_000,
    code=_m7_cache(16, ways=2),
    data=_m7_cache(16, ways=4),
    narrow_store_cycles=2,
)

CHIPS = {chip.name: chip for chip in (_STM32F4, _STM32L4R5, _NRF52840, _STM32F746, _STM32H7)}

_CORE_CALIBRATIONS = {
    CORTEX_M0PLUS.name: "rough: a table, with a one-cycle multiplier; a chip that waits for flash is slower",
    CORTEX_M4.name: "rough: a table of cycles; a chip that waits for flash is slower",
    CORTEX_M33.name: "none: the Cortex-M4's table of cycles stands in; a chip that waits for flash is slower",
    CORTEX_M7.name: f"{_M7_CALIBRATION}; a chip that waits for flash is slower",
    D45.name: "none: its rules come from compilers' tunings, which disagree; external flash is much slower",
}


def find_chip(name: str) -> Chip:
    require_choice("chip", name, CHIPS)
    return CHIPS[name]


def core_alone(target: Target) -> Chip | None:
    """The core with memory that never waits. None if there is no model of its cycles."""
    pipeline = target.pipeline
    return Chip(target.name, target, pipeline, _CORE_CALIBRATIONS.get(target.name, "none")) if pipeline else None
