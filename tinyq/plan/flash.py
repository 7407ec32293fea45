"""Finds the fastest program within a flash budget, by raising the price of flash until one fits.

What layers share is only known once the C is written, so each try is written and sized as a whole.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tinyq.plan.planner import GOALS, LEAST_FLASH, Goal

_TRIES = 7  # narrow the price to within a tenth
_DEAREST = 1e5  # cycles for a byte


Candidate = TypeVar("Candidate")


def fit_flash(
    usual: Candidate,
    goal: Goal,
    build: Callable[[Goal], Candidate | None],
    size: Callable[[Candidate], int],
    budget: int,
) -> Candidate:
    """The smallest, where none fits. `build` gives None if the RAM is too little for a goal."""
    if size(usual) <= budget:
        return usual
    best = min(filter(None, [usual, build(GOALS["flash"]), build(LEAST_FLASH)]), key=size)
    low, high = goal.cycles_per_flash_byte, _DEAREST
    for _ in range(_TRIES if size(best) <= budget else 0):
        rate = math.sqrt(low * high)
        tried = build(replace(goal, cycles_per_flash_byte=rate))
        if tried and size(tried) <= budget:
            best, high = tried, rate
        else:
            low = rate
    return best
