"""The ways to run each stretch of a timeline, each with its price and the arena that it needs."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tinyq.backends.kernel import Kernel
from tinyq.graph import Node
from tinyq.integers import ceil_div, round_up
from tinyq.plan.plan import MOVE_CYCLES_PER_BYTE
from tinyq.plan.storage import Buffer, Timeline
from tinyq.plan.streaming import Chain, Stream, Workspace

_LONGEST_CHAIN = 48
_MOST_ROUNDS = 64  # bounds the table of bands in flash
_SHARING_ROUNDS = 3
_DISPATCH_CYCLES, _DISPATCH_FLASH_BYTES = 30, 10  # for each action of a stream
_CALL_FLASH_BYTES = 100  # for the first, middle and last bands of each streamed node


@dataclass(frozen=True)
class Overlap:
    """`result` may start `lead` or more bytes below `source`, or, where `lead` is None, at the same address."""

    source: Buffer
    result: Buffer
    lead: int | None

    @property
    def extent(self) -> int:
        return max((self.lead or 0) + self.source.size, self.result.size)

    @property
    def saving(self) -> int:
        return self.source.size + self.result.size - self.extent


@dataclass(frozen=True)
class Segment:
    chain: Chain
    kernels: tuple[Kernel, ...]
    price: float  # cycles, plus flash at the going rate
    scratch_bytes: int
    overlap: Overlap | None = None
    stream: Stream | None = None
    workspace: Workspace | None = None
    sets_up_once: bool = False  # a node's bands follow each other, and only the first fills its scratch

    @property
    def work_bytes(self) -> int:
        """Rolling rows, and then scratch."""
        return (self.workspace.size if self.workspace else 0) + self.scratch_bytes

    @property
    def arena_bytes(self) -> int:
        chain = self.chain
        whole = chain.timeline.live_bytes[chain.span.start] + sum(buffer.size for buffer in chain.results)
        return whole + self.work_bytes - (self.overlap.saving if self.overlap else 0)


def _flash_share(kernel: Kernel, sharers: Counter[str]) -> float:
    return kernel.flash_bytes + kernel.shared_bytes / max(sharers[kernel.name], 1)


@dataclass(frozen=True)
class Market:
    """The kernels on offer, how many cycles a byte of flash is worth, and the most that one call may take."""

    offers: Mapping[Node, Sequence[Kernel]]
    cycles_per_flash_byte: float
    grain: int
    longest_calls: Mapping[Node, float]  # in cycles; empty unless the run is cut into steps

    @cached_property
    def _sharers(self) -> Counter[str]:
        """How many layers bear each kernel's shared code: at first all that could, and then those that would."""
        sharers = Counter(name for kernels in self.offers.values() for name in {kernel.name for kernel in kernels})
        for _ in range(_SHARING_ROUNDS):
            prices = (
                [
                    (k.cycles(node.row_count) + _flash_share(k, sharers) * self.cycles_per_flash_byte, k.name)
                    for k in own
                ]
                for node, own in self.offers.items()
            )
            sharers = Counter([min(own)[1] for own in prices])
        return sharers

    def flash_bytes(self, kernel: Kernel) -> float:
        return _flash_share(kernel, self._sharers)

    def allows(self, node: Node, kernel: Kernel, height: int) -> bool:
        return node not in self.longest_calls or kernel.cycles(height) <= self.longest_calls[node]

    def tallest_bands(self, node: Node) -> set[int]:
        """For each kernel that cannot do the node in one call, the heights that need the fewest."""
        found = set()
        for kernel in self.offers[node]:
            if not self.allows(node, kernel, node.row_count):
                tallest = bisect(range(1, node.row_count), False, key=lambda h: not self.allows(node, kernel, h))
                found |= {tallest, tallest - tallest % 2} - {0}  # many kernels take rows or pixels in pairs
        return found

    def quotes(self, node: Node, bands: Counter[int], sets_up_once: bool = False) -> list[tuple[float, int, Kernel]]:
        """Price and scratch of each kernel for these band heights, cheapest first."""
        found = [
            (
                sum(kernel.cycles(height) * times for height, times in bands.items())
                - kernel.setup_cycles * (bands.total() - 1) * sets_up_once
                + self.flash_bytes(kernel) * self.cycles_per_flash_byte,
                round_up(max(map(kernel.scratch_bytes, bands)), self.grain),
                kernel,
            )
            for kernel in self.offers[node]
            if all(self.allows(node, kernel, height) for height in bands)
        ]
        return sorted(found, key=lambda quote: quote[:2])


def all_segments(timeline: Timeline, market: Market) -> list[Segment]:
    """Sorted by where they end. Streams are left out wherever they could neither lower the peak nor shorten a call."""
    singles = [Chain(timeline, range(position, position + 1)) for position in range(len(timeline.nodes))]
    plain = [list(_whole_calls(chain, market)) for chain in singles]
    chains = [chain for chain in (*singles, *_promising_chains(timeline)) if chain.can_stream]
    floor = _lowest_conceivable_peak(timeline, chains)
    is_tight = [not segments or min(segments, key=lambda s: s.price).arena_bytes > floor for segments in plain]
    streams: list[Segment] = []
    for chain in chains:
        heights = _heights(chain.fewest_rows) if any(is_tight[p] for p in chain.span) else set()
        heights |= market.tallest_bands(chain.nodes[0]) if len(chain.nodes) == 1 else set()
        streams += _streams(chain, market, sorted(heights)) if heights else ()
    return sorted([*(s for segments in plain for s in segments), *streams], key=lambda s: s.chain.span.stop)


def _whole_calls(chain: Chain, market: Market) -> Iterator[Segment]:
    (node,) = chain.nodes
    in_place = _in_place(chain)
    for price, scratch_bytes, kernel in market.quotes(node, Counter([node.row_count])):
        yield Segment(chain, (kernel,), price, scratch_bytes, in_place if kernel.in_place else None)


def _in_place(chain: Chain) -> Overlap | None:
    (node,), storage = chain.nodes, chain.timeline.storage
    output = node.output
    if not output.is_activation or not storage.spans_buffer(output):
        return None
    for buffer in chain.timeline.dying(chain.span):
        slots = [slot for slot, tensor in enumerate(node.inputs) if storage.buffer.get(tensor) is buffer]
        alike = all(
            (node.inputs[slot].dtype, node.inputs[slot].shape) == (output.dtype, output.shape) for slot in slots
        )
        source = node.inputs[slots[0]]
        if (alike or slots == [0]) and storage.spans_buffer(source) and output.nbytes <= source.nbytes:
            return Overlap(buffer, storage.buffer[output], None)
    return None


def _promising_chains(timeline: Timeline) -> Iterator[Chain]:
    """Chains with no cut inside that holds as little as their ends, where two shorter chains would do as well."""
    sizes, counts = timeline.live_bytes, timeline.live_count
    for start in range(len(timeline.nodes)):
        for stop in range(start + 2, min(start + _LONGEST_CHAIN, len(timeline.nodes)) + 1):
            inner = range(start + 1, stop)
            if timeline.nodes[stop - 1].row_count == 1 or (
                sizes[stop - 1] <= sizes[start] and counts[stop - 1] <= counts[start]
            ):
                break
            size, count = max(sizes[start], sizes[stop]), max(counts[start], counts[stop])
            if not any(sizes[cut] <= size and counts[cut] <= count for cut in inner):
                yield Chain(timeline, range(start, stop))


def _lowest_conceivable_peak(timeline: Timeline, chains: list[Chain]) -> int:
    """Whatever is alive at the cuts between segments must fit."""
    starts: dict[int, list[int]] = {}
    for chain in chains:
        starts.setdefault(chain.span.stop, []).append(chain.span.start)
    lowest = [timeline.input_bytes]
    for cut, size in enumerate(timeline.live_bytes[1:], start=1):
        lowest.append(max(size, min(lowest[start] for start in [cut - 1, *starts.get(cut, [])])))
    return lowest[-1]


def _heights(rows: int) -> set[int]:
    ladder = {step << power for step in (1, 3) for power in range(rows.bit_length())} | {5, ceil_div(rows, 2)}
    return {height for height in ladder if rows <= height * _MOST_ROUNDS and 2 * height <= rows + 1}


def _streams(chain: Chain, market: Market, heights: list[int]) -> Iterator[Segment]:
    storage = chain.timeline.storage
    fresh = [b for b in chain.results if storage.spans_buffer(chain.writers[b][0].tensor)]
    pairs = [(source, result) for source in chain.timeline.dying(chain.span) for result in fresh]
    action_price = _DISPATCH_CYCLES + _DISPATCH_FLASH_BYTES * market.cycles_per_flash_byte
    sets_up_once = len(chain.nodes) == 1 and bool(market.longest_calls)
    for height in heights:
        stream = Stream(chain, height)
        bands = [stream.band_heights(member) for member in range(len(chain.nodes))]
        quotes = [market.quotes(node, own, sets_up_once) for node, own in zip(chain.nodes, bands, strict=True)]
        if not all(quotes):
            continue
        overhead = sum(own.total() * action_price + _CALL_FLASH_BYTES * market.cycles_per_flash_byte for own in bands)
        halos = [size for rows in stream.rolling.values() for size in rows.halo.tolist() if size]
        carrying = len(halos) * action_price + sum(halos) * MOVE_CYCLES_PER_BYTE
        layouts = [(stream.workspace(parked=False), carrying)]
        if halos and (parked := stream.workspace(parked=True)).size < layouts[0][0].size:
            layouts.append((parked, 2 * carrying))
        overlaps: list[tuple[Overlap | None, float]] = [(None, 0.0)]
        best = max((Overlap(s, r, stream.lead(s, r)) for s, r in pairs), key=lambda o: o.saving, default=None)
        if best and best.saving > 0:
            overlaps.append((best, best.source.size * MOVE_CYCLES_PER_BYTE))  # it may first have to be moved up
        for kernels, price, scratch_bytes in _kernel_sets(quotes):
            for workspace, carry_price in layouts:
                for overlap, move_price in overlaps:
                    total = price + overhead + carry_price + move_price
                    yield Segment(chain, kernels, total, scratch_bytes, overlap, stream, workspace, sets_up_once)


def _kernel_sets(quotes: list[list[tuple[float, int, Kernel]]]) -> Iterator[tuple[tuple[Kernel, ...], float, int]]:
    """The cheapest kernels, then the cheapest that need less scratch than those, and so on."""
    while all(quotes):
        prices, scratches, kernels = zip(*(own[0] for own in quotes), strict=True)
        yield kernels, sum(prices), max(scratches)
        quotes = [[quote for quote in own if quote[1] < max(scratches)] for own in quotes]
