"""The cycles that a kernel loses to flash, for its price. Code that does well on the slowest flash does well on any."""

from functools import cache

from tinyq.chips import CHIPS, Chip, FlashPath
from tinyq.targets import Target

_MARGIN_BYTES = 48  # the two ends of a loop or a table fill their cache lines only in part


@cache
def pricing_chip(core: Target) -> Chip | None:
    """Of the chips whose cores have this one's features, that with the slowest flash, and then the smallest cache."""
    alike = [chip for chip in CHIPS.values() if chip.target.runs(core) and core.runs(chip.target)]
    return max(alike, key=lambda chip: (_wait(chip.data, 1 << 20, 1), -chip.data.lines), default=None)


def _wait(path: FlashPath, size: int, passes: int) -> int:
    misses_again = size + _MARGIN_BYTES > path.lines * path.line_bytes
    return size * (passes if misses_again else 1) * path.wait_states // path.read_bytes


def data_wait(core: Target, size: int, passes: int = 1) -> int:
    """For reading `size` bytes from start to end, `passes` times. What outgrows the cache misses on every pass."""
    chip = pricing_chip(core)
    return _wait(chip.data, size, passes) if chip else 0


def code_wait(core: Target, size: int, passes: int = 1) -> int:
    """Likewise, for running through `size` bytes of code."""
    chip = pricing_chip(core)
    return _wait(chip.code, size, passes) if chip else 0
