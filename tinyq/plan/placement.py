"""Gives every buffer an address in an arena no larger than the hungriest segment needs.

That size is always reachable, by sliding the live buffers apart before a segment that finds no room. A beam search
looks for addresses that need as little sliding as possible, usually none.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tinyq.plan.segments import Overlap, Segment
from tinyq.plan.storage import Buffer, Timeline

_BEAM_WIDTH = 16

Addresses = dict[Buffer, int]


@dataclass(frozen=True)
class Placement:
    """Of one segment, with the placements before it."""

    addresses: Addresses
    work_address: int = 0
    slides: tuple[tuple[int, int, int], ...] = ()  # source, destination and size, in a safe order
    slid_bytes: int = 0  # so far
    before: "Placement | None" = None


def place(timeline: Timeline, inputs: list[Buffer], segments: list[Segment], arena_bytes: int) -> list[Placement]:
    """The placement of the inputs, and then one for each segment."""
    beam = [Placement(addresses) for addresses in _arrangements({}, inputs, None, arena_bytes)]
    for segment in segments:
        span = segment.chain.span
        best: dict[frozenset[tuple[Buffer, int]], tuple[tuple[int, int], Placement]] = {}
        for previous in beam:
            live = {buffer: at for buffer, at in previous.addresses.items() if timeline.last[buffer] >= span.start}
            for placement in _layouts(previous, live, segment, arena_bytes):
                kept = {buffer: at for buffer, at in placement.addresses.items() if timeline.last[buffer] >= span.stop}
                rank = (placement.slid_bytes, -max(map(len, _gaps(kept, arena_bytes)), default=0))
                key = frozenset(kept.items())
                if key not in best or rank < best[key][0]:
                    best[key] = (rank, placement)
        beam = [placement for _, placement in sorted(best.values(), key=lambda entry: entry[0])[:_BEAM_WIDTH]]
    placements = [beam[0]]
    while placements[-1].before:
        placements.append(placements[-1].before)
    return placements[::-1]


def _layouts(previous: Placement, live: Addresses, segment: Segment, arena_bytes: int) -> list[Placement]:
    def around(addresses: Addresses) -> Iterator[Placement]:
        down = sorted((live[b], at, b.size) for b, at in addresses.items() if at < live[b])
        up = sorted(((live[b], at, b.size) for b, at in addresses.items() if at > live[b]), reverse=True)
        slid_bytes = previous.slid_bytes + sum(size for _, _, size in down + up)
        for placed in _arrangements(addresses, segment.chain.results, segment.overlap, arena_bytes):
            room = [gap.start for gap in _gaps(placed, arena_bytes) if len(gap) >= segment.work_bytes]
            if room or not segment.work_bytes:
                yield Placement(placed, room[0] if room else 0, (*down, *up), slid_bytes, previous)

    return list(around(live)) or list(around(_parted(live, segment.overlap, arena_bytes)))


def _parted(live: Addresses, overlap: Overlap | None, arena_bytes: int) -> Addresses:
    """The buffers pushed to both ends, in their order, with all free space just below an overlap's source."""
    boundary = live[overlap.source] if overlap else arena_bytes // 2
    parted, address = {}, 0
    free_bytes = arena_bytes - sum(buffer.size for buffer in live)
    for buffer in sorted(live, key=live.__getitem__):
        parted[buffer] = address + (free_bytes if live[buffer] >= boundary else 0)
        address += buffer.size
    return parted


def _arrangements(live: Addresses, new: list[Buffer], overlap: Overlap | None, arena_bytes: int) -> list[Addresses]:
    arrangements = [live]
    for buffer in sorted(new, key=lambda b: (not overlap or b is not overlap.result, -b.size)):
        own = overlap if overlap and buffer is overlap.result else None
        arrangements = [a | {buffer: at} for a in arrangements for at in _addresses(a, buffer, own, arena_bytes)]
        del arrangements[_BEAM_WIDTH:]
    return arrangements


def _addresses(taken: Addresses, buffer: Buffer, overlap: Overlap | None, arena_bytes: int) -> list[int]:
    """Either end of each gap, which leaves the rest of it in one piece."""
    found = []
    if overlap and overlap.lead is None:
        found.append(taken[overlap.source])
    elif overlap and overlap.lead is not None:
        source = taken[overlap.source]
        others = {other: at for other, at in taken.items() if other is not overlap.source}
        gap = next(gap for gap in _gaps(others, arena_bytes) if source in gap)
        highest = min(source - overlap.lead, gap.stop - buffer.size)
        found += [highest, gap.start] if highest >= gap.start else []
    for gap in _gaps(taken, arena_bytes):
        found += [gap.start, gap.stop - buffer.size] if len(gap) >= buffer.size else []
    return list(dict.fromkeys(found))


def _gaps(taken: Addresses, arena_bytes: int) -> list[range]:
    gaps, start = [], 0
    for address, size in [*sorted((at, buffer.size) for buffer, at in taken.items()), (arena_bytes, 0)]:
        if address > start:
            gaps.append(range(start, address))
        start = max(start, address + size)
    return gaps
