"""The order that suits a Cortex-M7, and the cycles that it then takes.

The core issues two neighbouring instructions in a cycle if they use different units and their operands are ready.
Each straight stretch of code is rebuilt an instruction at a time, from whichever of the next few can start soonest.
An instruction may jump the queue only if the rest still fit the registers in their old order, so none is ever stuck.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from tinyq.backends.arm.instructions import Instruction, Register, accesses_conflict
from tinyq.backends.arm.registers import lifetimes, live_counts

MISPREDICTION_CYCLES = 8
_LOOK_AHEAD = 28
_PATH_WEIGHTS = (0, 3)  # how far a long chain of dependants may promote an instruction; the better result is kept
_SLACK = 1.12  # what a schedule usually takes, over its busiest unit
_MULTIPLIER, _FIRST_SLOT, _SHIFTER, _LOADER = 1, 2, 4, 8  # a store also takes the multiplier's place
_ADDRESS, _FACTOR, _OPERAND, _ADDEND = range(4)  # when a register is read; a shifted one goes with the addresses
_LATENCIES = {"early": (1, 1, 0, 0), "alu": (2, 1, 1, 0), "word": (2, 2, 1, 0), "narrow": (3, 2, 2, 0)}
_LATENCIES["slow"] = (3, 2, 2, 1)


@cache
def _kind(mnemonic: str, is_shifted: bool) -> tuple[int, str]:
    """The units that an instruction takes, and the name of its latencies."""
    if mnemonic.startswith("ldr"):
        return _LOADER, "word" if mnemonic == "ldr" else "narrow"
    if re.match("str|[su]?m?m(ul|la|ls|ua|us)", mnemonic):
        return _MULTIPLIER, "slow"
    if re.match("[su]sat|[su]xta|pkh|[su]bfx|bfi|rev", mnemonic):
        return _FIRST_SLOT | _SHIFTER, "slow" if "sat" in mnemonic else "alu"
    if re.match("[su]xt|sel|clz|u?q|[su]h?(add|sub|asx|sax)", mnemonic):
        return _FIRST_SLOT, "slow" if "q" in mnemonic else "alu"
    return _SHIFTER * is_shifted, "early" if re.match("ls[lr]|asr", mnemonic) else "alu"


def _units(instruction: Instruction) -> tuple[int, str]:
    return _kind(instruction.mnemonic, isinstance(instruction.operands[-1], str))


def _stages(instruction: Instruction, units: int) -> list[tuple[Register, int]]:
    """When each operand is read."""
    sources = instruction.mentions[len(instruction.results) :]
    updated = [register for register in instruction.results if register in instruction.reads]
    if instruction.address:
        return [(r, _ADDEND if instruction.is_store and not i else _ADDRESS) for i, r in enumerate(sources)]
    if units == _MULTIPLIER:
        return [(r, _FACTOR if i < 2 else _ADDEND) for i, r in enumerate(sources + updated)]
    return [(r, _OPERAND) for r in updated + sources] + [(r, _ADDRESS) for r in sources[-1:] if units & _SHIFTER]


@dataclass(eq=False)
class _Job:
    instruction: Instruction
    units: int
    after: dict[int, int]  # the earlier jobs that it must follow, and by how many cycles
    opened: int  # registers that are first mentioned here
    dying: list[Register]  # those that it mentions and that die in this stretch
    followers: list[tuple[int, int]] = field(default_factory=list)  # the converse of `after`
    path: int = 0  # cycles of the longest chain that depends on it


def _jobs(stretch: list[Instruction], born: set[Register], dying: set[Register], uses_flags: bool) -> list[_Job]:
    jobs: list[_Job] = []
    writer: dict[object, tuple[int, tuple[int, ...]]] = {}
    readers: dict[object, list[int]] = defaultdict(list)
    mentioned: set[Register] = set()
    accesses: list[int] = []
    ordered = _flags_that_matter(stretch, uses_flags)
    for index, instruction in enumerate(stretch):
        units, kind = _units(instruction)
        after = {i: 0 for i in accesses if instruction.address and accesses_conflict(stretch[i], instruction)}
        reads: list[tuple[object, int]] = [*_stages(instruction, units)]
        writes: list[object] = [*instruction.writes]
        # Setting flags that nobody uses counts as reading them: it must only stay out from between a setter and a user.
        if flags := instruction.flags_set or instruction.flags_used:
            writes += [flags] * (index in ordered)
            reads += [(flags, _ADDEND)] * (index not in ordered)
        for value, stage in reads:
            if value in writer:
                source, latencies = writer[value]
                after[source] = max(after.get(source, 0), latencies[stage])
            readers[value].append(index)
        for value in writes:
            for other in readers.pop(value, []) + ([writer[value][0]] if value in writer else []):
                after.setdefault(other, 0)
            writer[value] = index, _LATENCIES[kind if value in instruction.results else "early"]
        after.pop(index, None)
        own = dict.fromkeys(instruction.mentions)
        opened = sum(register in born and register not in mentioned for register in own)
        mentioned.update(own)
        accesses += [index] * bool(instruction.address)
        jobs.append(_Job(instruction, units, after, opened, [register for register in own if register in dying]))
    for index, job in reversed(list(enumerate(jobs))):
        for source, latency in job.after.items():
            jobs[source].followers.append((index, latency))
            jobs[source].path = max(jobs[source].path, job.path + latency)
    return jobs


def _flags_that_matter(stretch: list[Instruction], uses_flags: bool) -> set[int]:
    """The instructions that use flags, and those that set the flags that are used, if only by the branch at the end."""
    found: set[int] = set()
    setters: dict[str | None, int] = {}
    for index, instruction in enumerate(stretch):
        if (used := instruction.flags_used) in setters:
            found |= {setters[used], index}
        setters[instruction.flags_set] = index
        setters.pop(None, None)
    return found | ({setters["NZCV"]} if uses_flags and "NZCV" in setters else set())


def _schedule(
    jobs: list[_Job], live: list[int], now: int, registers: int, path_weight: int
) -> tuple[int, list[Instruction]]:
    """Returns the cycles and the new order. `now` registers are in use at first, and `live` after each job in turn."""
    queue, live, order = list(range(len(jobs))), list(live), []
    awaited, ready_at = [len(job.after) for job in jobs], [0] * len(jobs)
    users: dict[Register, list[int]] = defaultdict(list)  # of each dying register, the jobs that are still queued
    for index, job in enumerate(jobs):
        for register in job.dying:
            users[register].append(index)
    cycle, partner = 0, None  # the units of an instruction that has taken this cycle's first slot
    while queue:
        best, most_live = None, now
        for place, index in enumerate(queue[:_LOOK_AHEAD]):
            if not awaited[index]:
                job = jobs[index]
                excess = most_live + job.opened - registers if place else 0
                if excess <= 0 or excess <= sum(len(users[register]) == 1 for register in job.dying):
                    clashes = partner is not None and job.units & (partner | _FIRST_SLOT) != 0
                    start = max(ready_at[index], cycle + clashes)
                    # What must come first in a cycle goes first, since nearly anything can follow it.
                    is_leader = job.units & _FIRST_SLOT and (partner is None or start > cycle)
                    key = start, not is_leader, place - path_weight * job.path
                    best = min(best, (key, place)) if best else (key, place)
            if live[index] > most_live:
                most_live = live[index]
        assert best
        (start, *_), place = best
        index = queue.pop(place)
        job = jobs[index]
        order.append(job.instruction)
        for follower, latency in job.followers:
            awaited[follower] -= 1
            ready_at[follower] = max(ready_at[follower], start + latency)
        for register in job.dying:
            users[register].remove(index)
        last_users = sorted(max(users[register], default=-1) for register in job.dying)
        now = now + job.opened - last_users.count(-1) if place else live[index]
        for passed in queue[:place]:
            live[passed] += job.opened - bisect_right(last_users, passed)
        cycle, partner = (start + 1, None) if partner is not None and start == cycle else (start, job.units)
    return cycle + (partner is not None), order


def _stretches(code: list[Instruction]) -> Iterator[range]:
    for is_barrier, group in groupby(range(len(code)), lambda index: code[index].is_barrier):
        indices = list(group)
        if not is_barrier:
            yield range(indices[0], indices[-1] + 1)


def reorder(code: list[Instruction], arguments: list[Register], registers: int) -> None:
    spans = lifetimes(code, arguments)
    live = live_counts(spans, len(code))
    for span in _stretches(code):
        stretch = code[span.start : span.stop]
        born = {register for register, (first, _) in spans.items() if first in span}
        dying = {r for r, (_, last) in spans.items() if last in span and r in code[last].reads}
        jobs = _jobs(stretch, born, dying, span.stop < len(code) and code[span.stop].is_branch)
        before = live[span.start - 1] if span.start else len(arguments)
        tries = (_schedule(jobs, live[span.start : span.stop], before, registers, weight) for weight in _PATH_WEIGHTS)
        code[span.start : span.stop] = min(tries, key=lambda found: found[0])[1]


def cycles(code: list[Instruction]) -> Iterator[float]:
    """For each instruction, a share of its stretch's. Most functions are only priced, so this does not schedule."""
    shares = [0.5 * instruction.is_branch for instruction in code]
    for span in _stretches(code):
        uses = Counter(_units(code[index])[0] for index in span)
        busiest = max(
            sum(n for units, n in uses.items() if units & unit) for unit in (_MULTIPLIER, _FIRST_SLOT, _SHIFTER)
        )
        shares[span.start] = _SLACK * max(busiest, len(span) / 2) + 1
    return iter(shares)
