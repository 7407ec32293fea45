"""Fits a function that was written for all the registers into one fewer, by keeping variables on the stack."""

import math
from dataclasses import replace

from tinyq.backends.arm.instructions import Address, Instruction, Operand, Register, Slot
from tinyq.backends.arm.registers import POOL, lifetimes, live_counts
from tinyq.backends.kernel import OutOfRegisters

_USUAL_TRIPS = 8  # of a loop whose count is known only at run time


def spill(code: list[Instruction], arguments: list[Register], registers: int, slots: int) -> int:
    """Rewrites the code, and returns how many words of the stack it has now. The least used variables go first."""
    stand_ins: set[Register] = set()
    while True:
        spans = lifetimes(code, arguments)
        live = live_counts(spans, len(code))
        if (most := max(live)) <= registers:
            return slots
        at = live.index(most)
        idle = [
            register
            for register, (first, last) in spans.items()
            if first <= at < last and register not in stand_ins and register not in code[at].mentions
        ]
        if most > len(POOL) or not idle:
            raise OutOfRegisters
        chosen, slot = min(idle, key=lambda register: _uses(code, register)), Slot(slots)
        entry = [Instruction("str", (chosen, Address(slot)), 0, ())] * (chosen in arguments)
        code[:] = entry + [new for old in code for new in _through_slot(old, chosen, slot, stand_ins)]
        stand_ins.add(chosen)
        slots += 1


def _uses(code: list[Instruction], register: Register) -> int:
    """Loads and stores that keeping it on the stack would add to a call."""
    return sum(
        ((register in each.reads) + (register in each.writes))
        * math.prod(loop.trips if isinstance(loop.trips, int) else _USUAL_TRIPS for loop in each.loops)
        for each in code
        if register in each.mentions
    )


def _through_slot(old: Instruction, register: Register, slot: Slot, stand_ins: set[Register]) -> list[Instruction]:
    if register not in old.mentions:
        return [old]
    stand_in = Register()
    stand_ins.add(stand_in)

    def swapped(operand: Operand) -> Operand:
        if isinstance(operand, Address):
            base, offset = (stand_in if part is register else part for part in (operand.base, operand.offset))
            return replace(operand, base=base, offset=offset)  # type: ignore[arg-type]
        return stand_in if operand is register else operand

    return [
        *[Instruction("ldr", (stand_in, Address(slot)), 1, old.loops)] * (register in old.reads),
        Instruction(old.mnemonic, tuple(map(swapped, old.operands)), len(old.results), old.loops),
        *[Instruction("str", (stand_in, Address(slot)), 0, old.loops)] * (register in old.writes),
    ]
