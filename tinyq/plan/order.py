"""Searches the orders in which a graph can run for one with a low peak."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tinyq.graph import Graph, Node, Tensor
from tinyq.plan.storage import Buffer, Storage

_BEAM_WIDTH = 24
_MOST_PARTIALS = 24_000  # kept over the whole search, so the beam narrows for graphs of thousands of nodes
_MOST_BRANCHES = 6  # ready nodes tried from each partial order, which bounds the work on very wide graphs


class _Ready(NamedTuple):
    """The nodes that can run, the latest to become so first. Partial orders share all but the front of the list."""

    position: int
    rest: "_Ready | None"


def _in_front(positions: Sequence[int], rest: _Ready | None) -> _Ready | None:
    for position in reversed(positions):
        rest = _Ready(position, rest)
    return rest


def _branches(ready: _Ready | None) -> Iterator[tuple[int, list[int], _Ready | None]]:
    """Each node to try, with those before it and after it in the list."""
    passed: list[int] = []
    while ready and len(passed) < _MOST_BRANCHES:
        yield ready.position, passed, ready.rest
        passed, ready = [*passed, ready.position], ready.rest


@dataclass(frozen=True)
class _Partial:
    peak: int
    area: int  # memory summed over time, which breaks ties away from the peak
    live: int
    done: int  # a bit for each node
    ready: _Ready | None
    last: int = -1
    before: "_Partial | None" = None


def predecessors(graph: Graph) -> list[set[int]]:
    """For each node, the positions of those that must run first."""
    latest: dict[Tensor, int] = {}
    found = []
    for position, node in enumerate(graph.nodes):
        found.append({latest[tensor] for tensor in node.inputs + node.outputs if tensor in latest})
        latest |= dict.fromkeys([*node.outputs, *(tensor for tensor in node.inputs if tensor.is_state)], position)
    return found


def low_peak_order(graph: Graph, storage: Storage) -> list[Node]:
    """A beam search over the sets of nodes that have run, counting every buffer as whole."""
    before = predecessors(graph)
    needs = [sum(1 << other for other in others) for others in before]
    successors: list[list[int]] = [[] for _ in graph.nodes]
    operands = [[] if node in storage.views else storage.buffers(node.inputs + node.outputs) for node in graph.nodes]
    users: dict[Buffer, int] = {}
    for position, others in enumerate(before):
        for other in others:
            successors[other].append(position)
        for buffer in operands[position]:
            users[buffer] = users.get(buffer, 0) | 1 << position
    inputs, outputs = set(storage.buffers(graph.inputs)), set(storage.buffers(graph.outputs))

    def advance(partial: _Partial, position: int, passed: list[int], rest: _Ready | None) -> _Partial:
        done = partial.done | 1 << position
        born = sum(b.size for b in operands[position] if b not in inputs and not users[b] & partial.done)
        freed = sum(b.size for b in operands[position] if b not in outputs and users[b] & done == users[b])
        unlocked = [other for other in successors[position] if needs[other] & done == needs[other]]
        ready = _in_front(unlocked + passed, rest)
        during = partial.live + born
        return _Partial(
            max(partial.peak, during), partial.area + during, during - freed, done, ready, position, partial
        )

    start = sum(buffer.size for buffer in inputs)
    beam = [
        _Partial(start, 0, start, 0, _in_front([position for position, need in enumerate(needs) if not need], None))
    ]
    width = max(2, min(_BEAM_WIDTH, _MOST_PARTIALS // max(len(graph.nodes), 1)))
    for _ in graph.nodes:
        grown = [advance(partial, *branch) for partial in beam for branch in _branches(partial.ready)]
        best: dict[int, _Partial] = {}
        for partial in sorted(grown, key=lambda p: (p.peak, p.live, p.area)):
            best.setdefault(partial.done, partial)
        beam = list(best.values())[:width]

    order, partial = [], beam[0]
    while partial.before:
        order.append(graph.nodes[partial.last])
        partial = partial.before
    return order[::-1]
