"""Finds the fastest program within a flash budget, by raising the price of flash until one fits.

What layers share is only known once the C is written, so each try is written and sized as a whole.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, TypeVar

from tinyq.plan.planner import GOALS, LEAST_FLASH, Goal

_TRIES = 7  # narrow the price to within a tenth
_DEAREST = 1e5  # cycles for a byte


class Sized(Protocol):
    @property
    def flash_bytes(self) -> int: ...

    @property
    def flash_doubt_bytes(self) -> int: ...


Candidate = TypeVar("Candidate", bound=Sized)


def fit_flash(usual: Candidate, goal: Goal, build: Callable[[Goal], Candidate | None], budget_bytes: int) -> Candidate:
    """The smallest where none fits with room for the estimate's error. `build` gives None if the RAM is too little."""

    def fits(candidate: Candidate) -> bool:
        return candidate.flash_bytes + candidate.flash_doubt_bytes <= budget_bytes

    if fits(usual):
        return usual
    best = min(filter(None, [usual, build(GOALS["flash"]), build(LEAST_FLASH)]), key=lambda each: each.flash_bytes)
    low, high = goal.cycles_per_flash_byte, _DEAREST
    for _ in range(_TRIES if fits(best) else 0):
        rate = math.sqrt(low * high)
        tried = build(replace(goal, cycles_per_flash_byte=rate))
        if tried and fits(tried):
            best, high = tried, rate
        else:
            low = rate
    return best
