"""A finished assembly function: what it costs, and its C."""

import math
from dataclasses import dataclass
from functools import cached_property

from tinyq.backends.riscv.instructions import Instruction
from tinyq.backends.riscv.schedule import schedule
from tinyq.codegen.assembly import naked_function
from tinyq.codegen.unit import Unit

_CALL_BYTES, _CALL_INSTRUCTIONS = 24, 8


@dataclass(frozen=True, eq=False)
class Listing:
    name: str
    summary: str
    parameters: tuple[str, ...]
    body: tuple[Instruction, ...]
    counts: dict[tuple[str, ...], float]  # instructions for each trip of the named loops, outermost first

    @cached_property
    def flash_bytes(self) -> int:
        return _CALL_BYTES + sum(instruction.size for instruction in self.body)

    def instructions(self, **trips: float) -> int:
        """The instructions of one call, given the trips of the loops that depend on arguments."""
        terms = (count * math.prod(trips[name] for name in loops) for loops, count in self.counts.items())
        return _CALL_INSTRUCTIONS + round(sum(terms))

    @cached_property
    def _text(self) -> str:
        lines = [line for instruction in schedule(self.body) for line in instruction.text.splitlines()]
        indented = (line if line.endswith(":") else f"  {line}" for line in lines)
        return naked_function(self.summary, self.parameters, indented)

    def define(self, unit: Unit) -> str:
        return unit.define(self.name, self._text)
