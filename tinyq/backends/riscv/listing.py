"""A finished assembly function: what it costs, and its C."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from tinyq.backends.riscv.instructions import Instruction
from tinyq.backends.riscv.schedule import estimate_cycles, schedule
from tinyq.codegen.assembly import naked_function
from tinyq.codegen.unit import Unit

CALL_BYTES, _CALL_CYCLES = 24, 8
Trips = tuple[tuple[str, ...], int]  # the named loops around an instruction, and the trips of all the others


@dataclass(frozen=True, eq=False)
class Listing:
    name: str
    summary: str
    parameters: tuple[str, ...]
    body: tuple[Instruction, ...]
    trips: tuple[Trips, ...]  # of each instruction
    dual_issue: bool

    @cached_property
    def flash_bytes(self) -> int:
        return CALL_BYTES + sum(instruction.size for instruction in self.body)

    @cached_property
    def _cycles(self) -> dict[tuple[str, ...], float]:
        """Cycles for each trip of the named loops. A core that issues one instruction at a time takes one for each."""
        found: dict[tuple[str, ...], float] = defaultdict(float)
        pairs = zip(self.body, self.trips, strict=True)
        for (is_boundary, (loops, repeats)), group in groupby(pairs, lambda pair: (pair[0].is_boundary, pair[1])):
            run = [instruction for instruction, _ in group]
            if not self.dual_issue:
                found[loops] += repeats * sum(each.executed for each in run)
            elif is_boundary:
                found[loops] += repeats * sum(each.executed / 2 + each.stall for each in run)
            else:
                found[loops] += repeats * estimate_cycles(run)
        return found

    def cycles(self, **trips: float) -> int:
        """The estimated cycles of one call, given the trips of the loops that depend on arguments."""
        terms = (count * math.prod(trips[name] for name in loops) for loops, count in self._cycles.items())
        return _CALL_CYCLES + round(sum(terms))

    @cached_property
    def _text(self) -> str:
        lines = [line for instruction in schedule(self.body) for line in instruction.text.splitlines()]
        indented = (line if line.endswith(":") else f"  {line}" for line in lines)
        return naked_function(self.summary, self.parameters, indented, self.flash_bytes - CALL_BYTES)

    def define(self, unit: Unit) -> str:
        return unit.define(self.name, self._text)
