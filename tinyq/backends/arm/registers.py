"""Gives each named register of an assembly function a real one."""

from itertools import accumulate

from tinyq.backends.arm.instructions import Instruction, Register
from tinyq.backends.kernel import OutOfRegisters

POOL = (*(f"r{number}" for number in range(13)), "lr")
LOW = POOL[:8]  # the ones that 16-bit encodings can name
WITHOUT_R9 = tuple(name for name in POOL if name != "r9")
Spans = dict[Register, tuple[int, int]]


def lifetimes(code: list[Instruction], arguments: list[Register]) -> Spans:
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
        spans[register] = first, max(lasts[register] + (register in final.writes), entered)
    return spans


def live_counts(spans: Spans, length: int) -> list[int]:
    """How many registers are live after each instruction."""
    steps = [0] * (length + 2)
    for first, last in spans.values():
        steps[max(first, 0)] += 1
        steps[last] -= 1
    return list(accumulate(steps))


def assign(code: list[Instruction], arguments: list[Register], pool: tuple[str, ...]) -> dict[Register, str]:
    """Sums, and what is loaded to start one, get high registers where they can. That leaves the low ones, and so the
    short encodings, to pointers and to the loads of the inner loop."""
    spans = lifetimes(code, arguments)
    pointers = {i.address.base for i in code if i.address}
    summed = {result for i in code if i.mnemonic.startswith("smla") for result in i.results}
    crowded = max(live_counts(spans, len(code))) > len(LOW)
    names = dict(zip(arguments, pool, strict=False))
    busy_until = dict.fromkeys(pool, -1) | {names[register]: spans[register][1] for register in arguments}
    for register, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        if register not in names:
            free = [name for name in pool if busy_until[name] <= first]
            if not free:
                raise OutOfRegisters
            names[register] = name = free[-1 if crowded and register in summed and register not in pointers else 0]
            busy_until[name] = last
    return names
