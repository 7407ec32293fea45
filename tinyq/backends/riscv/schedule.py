"""Orders straight runs of instructions for a core that issues two a cycle, in order, and estimates their cycles.

The rules are the D45's. Such an order also suits a simpler core, since it keeps every result away from its first use.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from tinyq.backends.riscv.instructions import Instruction, Port

_Successors = list[list[tuple[int, int]]]  # for each instruction, those that must follow it, and by how many cycles


def estimate_cycles(run: Sequence[Instruction]) -> float:
    """What a good order of a run takes: the work of its busiest port, or its longest chain of results."""
    work: dict[Port, float] = dict.fromkeys(Port, 0.0)
    ready: dict[str | None, int] = {}
    read: dict[str | None, int] = {}  # a register cannot take a new value before then
    chain = 0
    for instruction in run:
        work[instruction.port] += instruction.executed
        start = max([ready.get(register, 0) for register in instruction.reads], default=0)
        start = max(start, read.get(instruction.writes, 0))
        read.update(dict.fromkeys(instruction.reads, start))
        ready[instruction.writes], chain = start + instruction.latency, max(chain, start + 1)
    alone, arithmetic = work.pop(Port.ALONE), work.pop(Port.ALU)
    paired = max(*work.values(), (arithmetic + sum(work.values())) / 2)
    return max(alone + paired, chain) + sum(instruction.stall for instruction in run)


def schedule(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
    """Accesses through different registers, or at different offsets, must not depend on each other within a run."""
    arriving: dict[str, int] = {}
    for is_boundary, group in groupby(instructions, lambda instruction: instruction.is_boundary):
        run = list(group)
        if not is_boundary:
            after = _successors(run)
            # No one priority is best for every run, so both the writer's order and the longest chain get a try.
            tries = (_issue(run, after, ranks, arriving) for ranks in (range(len(run)), _by_chain(after)))
            _, run, arriving = min(tries, key=lambda tried: tried[0])
        yield from run


def _successors(run: list[Instruction]) -> _Successors:
    after: _Successors = [[] for _ in run]
    writer: dict[object, int] = {}
    readers: dict[object, list[int]] = {}
    for index, instruction in enumerate(run):
        written = instruction.address if instruction.is_store else instruction.writes
        loaded = (instruction.address,) if instruction.is_load else ()
        for place in (*instruction.reads, *loaded):
            if place in writer:
                after[writer[place]].append((index, run[writer[place]].latency))
            readers.setdefault(place, []).append(index)
        for earlier in (*readers.pop(written, ()), writer.get(written, index)):
            if earlier != index:
                after[earlier].append((index, 0))
        writer[written] = index
    return after


def _by_chain(after: _Successors) -> list[int]:
    ranks = [0] * len(after)
    for index in reversed(range(len(after))):
        ranks[index] = min((ranks[later] - cycles for later, cycles in after[index]), default=0)
    return ranks


def _issue(
    run: list[Instruction], after: _Successors, ranks: Sequence[int], arriving: dict[str, int]
) -> tuple[int, list[Instruction], dict[str, int]]:
    """Fills cycle after cycle. Gives the cycles, the order, and how long the next run must wait for each register.

    The busiest port is fed first, then loads, and then the lowest rank. An instruction that issues alone waits for a
    cycle in which no pair is ready.
    """
    blockers = Counter(later for edges in after for later, _ in edges)
    earliest = [max([arriving.get(register, 0) for register in each.reads], default=0) for each in run]
    left = Counter(each.port for each in run if each.port not in (Port.ALU, Port.ALONE))
    ready = [index for index in range(len(run)) if not blockers[index]]
    order, arrivals, now = [], {}, 0
    while ready:
        taken: set[Port] = set()
        for slot in range(2):
            found = [index for index in ready if earliest[index] <= now and run[index].port not in taken]
            alone = [index for index in found if run[index].port is Port.ALONE]
            ports = [run[index].port for index in found if run[index].port is not Port.ALONE]
            has_pair = len(set(ports)) > 1 or ports.count(Port.ALU) > 1
            found = alone if alone and not has_pair else [index for index in found if index not in alone]
            if not found:
                break
            busiest = max(left, key=left.__getitem__, default=None) if slot == 0 else None
            index = min(found, key=lambda i: (run[i].port is not busiest, not run[i].is_load, ranks[i], i))
            instruction = run[index]
            ready.remove(index)
            order.append(instruction)
            if instruction.writes:
                arrivals[instruction.writes] = now + instruction.latency
            for later, cycles in after[index]:
                earliest[later] = max(earliest[later], now + cycles)
                blockers[later] -= 1
                if not blockers[later]:
                    ready.append(later)
            if instruction.port is Port.ALONE:
                break
            taken.add(Port.ALONE)
            if instruction.port is not Port.ALU:
                taken.add(instruction.port)
                left[instruction.port] -= 1
        now += 1
    return now, order, {register: time - now for register, time in arrivals.items() if time > now}
