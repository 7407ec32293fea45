"""Runs a chain of nodes in rounds, a band of rows each, so that the tensors between them never exist whole.

Nothing is computed twice: the rows that a window still needs (its halo) are carried into the next round. A chain of
one node streams too, which is what lets an output overwrite the rows of its input that are finished with.

Arrays here have an entry for each round, plus entry 0 for "before the first".
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyq.graph import Array, Node, RowUse, Tensor
from tinyq.integers import ceil_div, round_up
from tinyq.plan.plan import reads, writes
from tinyq.plan.storage import Buffer, Timeline

_NEVER = 1 << 40


@dataclass(frozen=True)
class Access:
    member: int  # the node's position in the chain
    tensor: Tensor
    use: RowUse | None


def _is_divisible(node: Node) -> bool:
    return node.row_count > 1 and all(use is None or use.reach == use.stride for _, use in writes(node))


class Chain:
    """Consecutive nodes, and how they use each buffer."""

    def __init__(self, timeline: Timeline, span: range) -> None:
        self.timeline, self.span = timeline, span
        self.nodes = timeline.nodes[span.start : span.stop]
        self.readers: dict[Buffer, list[Access]] = {}
        self.writers: dict[Buffer, list[Access]] = {}
        for member, node in enumerate(self.nodes):
            for table, operands in ((self.readers, reads(node)), (self.writers, writes(node))):
                for tensor, use in operands:
                    if tensor.is_activation:
                        table.setdefault(timeline.storage.buffer[tensor], []).append(Access(member, tensor, use))
        self.links = [buffer for buffer in self.writers if buffer in self.readers]
        self.rolling = [buffer for buffer in self.links if timeline.last[buffer] < span.stop]
        self.results = [buffer for buffer in timeline.born(span) if buffer not in self.rolling]

    @property
    def can_stream(self) -> bool:
        spans_buffer = self.timeline.storage.spans_buffer
        accesses = (access for buffer in self.links for access in self.readers[buffer] + self.writers[buffer])
        state_users = Counter(t for node in self.nodes for t in {*node.inputs, *node.outputs} if t.is_state)
        return (
            all(map(_is_divisible, self.nodes))
            and all(access.use and spans_buffer(access.tensor) for access in accesses)
            and all(state_users[tensor] <= 1 for node in self.nodes for tensor in node.outputs)
        )

    @property
    def fewest_rows(self) -> int:
        return min(node.row_count for node in self.nodes)


@dataclass(frozen=True)
class RollingRows:
    """The part of a tensor that exists: in each round, its bytes from `base` on, starting with `halo` old ones."""

    base: Array
    halo: Array
    capacity: int
    members: range  # from the node that writes it to the last that reads it

    @cached_property
    def largest_halo(self) -> int:
        return int(self.halo.max())


@dataclass(frozen=True)
class Workspace:
    """Offsets of the rolling rows. Those in `parking` keep only their halo there between rounds, and share the rest."""

    offsets: dict[Buffer, int]
    parking: dict[Buffer, int]
    size: int


class Stream:
    """A chain at one pace: `height` rows a round of its shortest node, and as many of the others as that needs."""

    def __init__(self, chain: Chain, height: int) -> None:
        self.chain = chain
        self.done = self._pace(height)
        self.rolling = {buffer: self._roll(buffer) for buffer in chain.rolling}

    def _pace(self, height: int) -> Array:
        """How many rows each node has done by the end of each round.

        Demand runs backwards: the last node moves at its own pace, and every other does just the rows that its readers
        need in that round. A window reaches ahead, so early nodes must get ahead. Starting the count well before round
        zero lets them do that in bands of the usual height, and rounds in which nothing happens are dropped at the end.
        """
        chain = self.chain
        rounds = ceil_div(chain.fewest_rows, height)
        progress = np.arange(-2 * rounds, 2 * rounds + 1) * height
        ends: dict[int, Array] = {}
        for member in reversed(range(len(chain.nodes))):
            demands = [
                _rows_to_supply(writer, reader, ends[reader.member])
                for buffer in chain.links
                for writer in chain.writers[buffer]
                if writer.member == member
                for reader in chain.readers[buffer]
            ]
            own_pace = ceil_div(progress * chain.nodes[member].row_count, chain.fewest_rows)
            ends[member] = np.max(demands, axis=0) if demands else own_pace
        counts = np.array([[node.row_count] for node in chain.nodes])
        done = np.hstack([0 * counts, np.clip([ends[member] for member in sorted(ends)], 0, counts), counts])
        return done[:, np.diff(done.sum(axis=0), prepend=-1) > 0]

    def _written(self, access: Access) -> Array:
        """How far into its buffer an output has been written."""
        done, use = self.done[access.member], access.use
        if use is None:
            return (done > 0) * access.tensor.nbytes
        rows = np.clip((done - 1) * use.stride - use.pad + use.reach, 0, use.rows)
        return (done > 0) * rows * (access.tensor.nbytes // use.rows)

    def _needed_from(self, access: Access) -> Array:
        """The first byte of its buffer that a reader has yet to finish with."""
        done, use = self.done[access.member], access.use
        first = np.clip(done * use.stride - use.pad, 0, use.rows) * (access.tensor.nbytes // use.rows) if use else 0
        finished = done == self.chain.nodes[access.member].row_count
        return np.where(finished, _NEVER, first + self.chain.timeline.storage.offset[access.tensor])

    def _roll(self, buffer: Buffer) -> RollingRows:
        """A round holds the bytes from the first that a reader still needs to the last that has been written.

        Those that the round before wrote are the halo, which is moved down to make room for the new rows.
        """
        (writer,), readers = self.chain.writers[buffer], self.chain.readers[buffer]
        written = self._written(writer)
        needed = np.min([self._needed_from(reader) for reader in readers], axis=0)
        # Whole words keep every row as aligned as it would be in the whole tensor.
        grain = self.chain.timeline.storage.grain
        base = np.append(0, np.minimum(needed, written)[:-1] // grain * grain)
        top = round_up(written, grain)
        halo = np.append(0, np.where(needed < written, top, 0)[:-1] - base[1:]).clip(0)
        return RollingRows(base, halo, int((top - base).max()), range(writer.member, readers[-1].member + 1))

    def band_heights(self, member: int) -> Counter[int]:
        return Counter(height for height in np.diff(self.done[member]).tolist() if height)

    def lead(self, source: Buffer, result: Buffer) -> int:
        """How far below its source a result must start so that it only ever overwrites bytes that are finished with.

        That is the most by which writing ever gets ahead of reading. A reader that comes before the writer has already
        had its turn in the same round; any other has only had the one before.
        """
        (writer,) = self.chain.writers[result]
        needed = np.min(
            [
                self._needed_from(reader)[slice(1, None) if reader.member < writer.member else slice(-1)]
                for reader in self.chain.readers[source]
            ],
            axis=0,
        )
        return round_up(max(0, int((self._written(writer)[1:] - needed).max())), self.chain.timeline.storage.grain)

    def workspace(self, parked: bool) -> Workspace:
        """Rows with a halo either stay put for the whole stream, or park it at the price of a second copy."""
        always = range(len(self.chain.nodes))
        parking: dict[Buffer, int] = {}
        size = 0
        for buffer, rows in self.rolling.items():
            if parked and rows.largest_halo:
                parking[buffer], size = size, size + rows.largest_halo
        placed = [(0, size, always)]
        offsets = {}
        lifetimes = {
            b: always if rows.largest_halo and not parked else rows.members for b, rows in self.rolling.items()
        }
        for buffer in sorted(self.rolling, key=lambda b: (lifetimes[b] != always, -self.rolling[b].capacity)):
            capacity, lifetime, offset = self.rolling[buffer].capacity, lifetimes[buffer], 0
            for start, end, other in sorted(placed, key=lambda block: block[0]):
                if other.start < lifetime.stop and lifetime.start < other.stop and start < offset + capacity:
                    offset = max(offset, end)
            offsets[buffer] = offset
            placed.append((offset, offset + capacity, lifetime))
        return Workspace(offsets, parking, max(end for _, end, _ in placed))


def _rows_to_supply(writer: Access, reader: Access, reader_rows: Array) -> Array:
    """Rows of work that the writer must have done. Not clipped, so that the pace carries on past both ends."""
    assert writer.use and reader.use
    read_rows = (reader_rows - 1) * reader.use.stride - reader.use.pad + reader.use.reach
    written_rows = ceil_div(read_rows * writer.use.rows, reader.use.rows)
    return ceil_div(written_rows + writer.use.pad, writer.use.stride)
