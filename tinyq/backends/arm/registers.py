"""Gives each named register of an assembly function a real one, and moves loads to where they cost least."""

from dataclasses import dataclass
from itertools import accumulate

from tinyq.targets import Feature, Target

POOL = (*(f"r{number}" for number in range(13)), "lr")
LOW = POOL[:8]  # the ones that 16-bit encodings can name


class OutOfRegisters(Exception):
    """More values are live than there are registers. Nothing is spilled: the generator tries a smaller tile."""


class Register:
    """A variable, which holds a real register from its first mention to its last, or to the end of a loop it enters."""

    is_aligned = False  # a pointer to words, which LDRD may use


@dataclass(frozen=True, eq=False)
class Loop:
    trips: int | str  # for the estimate: a count, or the name of one that is known only at run time


@dataclass(frozen=True)
class Slot:
    """A word of the stack: a local, or an argument after the fourth."""

    index: int
    is_argument: bool = False


@dataclass
class Address:
    base: Register | Slot
    offset: int | Register = 0
    advance: int = 0  # added to the base by the access itself; the offset is then 0 or the same


Operand = Register | Address | int | str


class Instruction:
    def __init__(
        self, mnemonic: str, operands: tuple[Operand, ...], result: Register | None, loops: tuple[Loop, ...]
    ) -> None:
        self.mnemonic, self.operands, self.result, self.loops = mnemonic, operands, result, loops
        last = operands[-1] if operands else None
        self.address = address = last if isinstance(last, Address) else None
        parts = (*operands, address.base, address.offset) if address else operands
        self.mentions = [part for part in parts if isinstance(part, Register)]

    @property
    def moved(self) -> Register | Slot | None:
        return self.address.base if self.address and self.address.advance else None


def lifetimes(code: list[Instruction], arguments: list[Register]) -> dict[Register, tuple[int, int]]:
    """Each register is live after the instructions from its first index up to, but not including, its second."""
    loop_ends = {loop: index for index, instruction in enumerate(code) for loop in instruction.loops}
    firsts, lasts = dict.fromkeys(arguments, -1), dict.fromkeys(arguments, 0)
    for index, instruction in enumerate(code):
        for register in instruction.mentions:
            firsts.setdefault(register, index)
            lasts[register] = index
    spans = {}
    for register, first in firsts.items():
        final, outside = code[lasts[register]], code[first].loops if first >= 0 else ()
        entered = next((loop_ends[loop] for loop in final.loops if loop not in outside), 0)
        spans[register] = first, max(lasts[register] + (register in (final.result, final.moved)), entered)
    return spans


def _live_counts(spans: dict[Register, tuple[int, int]], length: int) -> list[int]:
    steps = [0] * (length + 2)
    for first, last in spans.values():
        steps[max(first, 0)] += 1
        steps[last] -= 1
    return list(accumulate(steps))


def hoist_loads(code: list[Instruction], arguments: list[Register], core: Target) -> None:
    """Moves each load of a new value up, as far as free registers allow, without passing another access.

    On a Cortex-M4, n accesses in a row take n + 1 cycles, so a load moves only if it can join the access before it.
    A Cortex-M7 issues a load beside a multiply, so there a load stays one instruction clear of that access.
    """
    spans = lifetimes(code, arguments)
    live = _live_counts(spans, len(code))
    for index, load in enumerate(code):
        if not load.address or not load.result or spans[load.result][0] != index:
            continue
        needs, moved, to = load.mentions, load.moved, index
        while to > 1 and live[to - 2] < len(POOL):
            passed = code[to - 1]
            if passed.address or passed.loops != load.loops or not passed.operands:
                break
            if passed.result in needs or moved in passed.mentions:
                break
            to -= 1
        joins = to > 0 and code[to - 1].address is not None and code[to - 1].loops == load.loops
        if core.has(Feature.DUAL_ISSUE):
            to += joins
        elif not joins:
            continue
        if 0 < to < index:
            code.insert(to, code.pop(index))
            live[to : index + 1] = [count + 1 for count in live[to - 1 : index]]


def assign(code: list[Instruction], arguments: list[Register]) -> dict[Register, str]:
    """Values that are loaded and pointers get low registers where they can, and sums high ones, for shorter code."""
    spans = lifetimes(code, arguments)
    pointers = {i.address.base for i in code if i.address}
    summed = {i.result for i in code if i.mnemonic.startswith("smla")}
    crowded = max(_live_counts(spans, len(code))) > len(LOW)
    names = dict(zip(arguments, POOL, strict=False))
    busy_until = dict.fromkeys(POOL, -1) | {names[register]: spans[register][1] for register in arguments}
    for register, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        if register not in names:
            free = [name for name in POOL if busy_until[name] <= first]
            if not free:
                raise OutOfRegisters
            names[register] = name = free[-1 if crowded and register in summed and register not in pointers else 0]
            busy_until[name] = last
    return names
