"""The order that suits a Cortex-M4, and the cycles that it then takes.

Only accesses take more than one cycle. A load takes two and a store one, and either takes one less straight after a
load from the same memory. A load straight after a store takes one more. So loads belong in runs, those through one
pointer together, with a store at the end of each run.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from tinyq.backends.arm.instructions import Address, Instruction, Register, accesses_conflict
from tinyq.backends.arm.registers import lifetimes, live_counts

_LARGEST_DOUBLE_OFFSET = 1020
_FARTHEST_SINK = 16  # instructions


def reorder(code: list[Instruction], arguments: list[Register], registers: int) -> None:
    spans = lifetimes(code, arguments)
    live = live_counts(spans, len(code))
    for index, load in enumerate(code):
        if load.is_load and spans[load.results[0]][0] == index:
            _join_loads(code, live, index, registers)
    code[:] = [i for is_load, run in groupby(code, lambda i: i.is_load) for i in (_by_pointer(run) if is_load else run)]
    live = live_counts(lifetimes(code, arguments), len(code))
    for index in reversed(range(len(code))):
        if code[index].is_store and not code[index - 1].is_load:
            _sink_store(code, live, index, registers)


def _join_loads(code: list[Instruction], live: list[int], index: int, registers: int) -> None:
    """Moves a load up to the one before it, if a register is free all the way."""
    load, to = code[index], index
    needs, moved = load.reads, load.writes[1:]
    while to > 1 and not code[to - 1].is_load:
        passed = code[to - 1]
        if live[to - 2] >= registers or passed.is_barrier or accesses_conflict(passed, load):
            return
        if any(register in needs for register in passed.writes) or (moved and moved[0] in passed.mentions):
            return
        to -= 1
    if 1 < to < index and not _awaits_address(code[to - 1], load):
        code.insert(to, code.pop(index))
        live[to : index + 1] = [count + 1 for count in live[to - 1 : index]]


def _by_pointer(loads: Iterable[Instruction]) -> list[Instruction]:
    run = list(loads)
    results = [load.results[0] for load in run]
    if len(set(results)) < len(run) or any(register in results for load in run for register in load.reads):
        return run
    bases = [load.address.base if load.address else None for load in run]
    return sorted(run, key=lambda load: bases.index(load.address.base if load.address else None))


def _sink_store(code: list[Instruction], live: list[int], index: int, registers: int) -> None:
    """Moves a store down to the end of the next run of loads, if its registers can be held that long."""
    store, to = code[index], index
    held, written = max(0, live[index - 1] - live[index]), store.writes
    while not (to > index and code[to].is_load and not code[to + 1].is_load):
        to += 1
        if to + 1 >= len(code) or to > index + _FARTHEST_SINK:
            return
        passed = code[to]
        held += len(set(store.mentions) & set(passed.mentions))  # this may have been their last use
        if live[to] + held > registers:
            return
        if passed.is_barrier or accesses_conflict(store, passed) or (written and written[0] in passed.mentions):
            return
        if any(register in store.mentions for register in passed.writes):
            return
    if code[index + 1].is_load or not code[to + 1].is_store:
        code.insert(to, code.pop(index))
        live[index : to + 1] = [*(count + held for count in live[index + 1 : to + 1]), live[to]]


def _awaits_address(before: Instruction, access: Instruction) -> bool:
    assert access.address
    return any(register in (access.address.base, access.address.offset) for register in before.writes)


def with_double_loads(code: list[Instruction]) -> list[Instruction]:
    """A run of just two loads, of neighbouring words, is one LDRD of as many cycles."""
    merged = []
    for _, group in groupby(code, lambda instruction: instruction.address is None):
        run = list(group)
        if [instruction.mnemonic for instruction in run] == ["ldr", "ldr"]:
            first, second = (instruction.address for instruction in run)
            if first and isinstance(first.base, Register) and first.base.is_aligned and isinstance(first.offset, int):
                is_next = second == Address(first.base, first.offset + 4) and not first.advance
                if is_next and abs(first.offset) <= _LARGEST_DOUBLE_OFFSET:
                    run = [Instruction("ldrd", (*run[0].results, *run[1].results, first), 2, run[0].loops)]
        merged += run
    return merged


def cycles(code: list[Instruction]) -> Iterator[float]:
    """For each instruction. A branch counts as taken."""
    for before, instruction in zip([code[-1], *code], code, strict=False):
        if not (address := instruction.address):
            yield 2 if instruction.is_branch else bool(instruction.operands)
            continue
        waits = _awaits_address(before, instruction)
        count = 1 + len(instruction.results) + (instruction.is_store and isinstance(address.offset, Register))
        count -= before.is_load and not waits and "ldrd" not in (before.mnemonic, instruction.mnemonic)
        yield count + (waits and address.base in before.results) + (before.is_store and instruction.is_load)
