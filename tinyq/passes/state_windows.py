"""Keeps a streaming model's windows in its state, where they move on in place.

Such a model reads its past from a variable, joins the newest rows to it, works on that window, and saves all but the
oldest rows: three copies of the window. Here the window itself becomes the state, and one `Push` is all that is left.
Where only slices of it are read, such as its last rows or half of its channels, each of those is a window instead.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tinyq.graph import Array, Graph, Node, Subset, Tensor
from tinyq.ops.movement import Concatenate, Push, Reshape, Strided
from tinyq.passes.folding import remove_dead_nodes


@dataclass(frozen=True)
class _Trail:
    """How a tensor is picked out of `origin`: the position there of each element, and the nodes between."""

    origin: Tensor
    positions: Array
    nodes: tuple[Node, ...] = ()


def _trail(graph: Graph, node: Node | None, tensor: Tensor) -> _Trail:
    """Of a tensor that `node` writes. It goes back through reshapes and slices, until a window or state."""
    positions = np.arange(tensor.size)
    nodes: tuple[Node, ...] = ()
    while node and isinstance(node.op, Reshape | Strided):
        positions = node.op.indices()[positions] if isinstance(node.op, Strided) else positions
        nodes, tensor = (*nodes, node), node.inputs[0]
        node = graph.producers.get(tensor)
    return _Trail(tensor, positions, nodes)


def _pushing(graph: Graph, variable: Tensor, save: Node) -> Graph:
    """The same graph, if the variable that `save` writes is anything else than the past of a window."""
    saved = _trail(graph, save, variable)
    join = graph.producers.get(saved.origin)
    if not (join and isinstance(join.op, Concatenate) and len(join.inputs) == 2):
        return graph
    (past, newest), window, outer = join.inputs, join.output, join.op.outer
    read = _trail(graph, graph.producers.get(past), past)
    is_private = all(len(graph.consumers[t]) == 1 and t not in graph.outputs for t in _tensors(read))
    carried = np.arange(window.size).reshape(outer, -1)[:, newest.size // outer :].ravel()
    if read.origin is not variable or not is_private or not np.array_equal(saved.positions[read.positions], carried):
        return graph
    start = np.ravel(np.asarray(variable.initial))[read.positions]
    initial = np.full(window.size, start[0])
    initial[carried] = start
    parts = {part: _trail(graph, graph.producers[part], part).positions for part in _read_parts(graph, window, save)}
    if outer > 1 or not all(_newest_count(positions, window, newest) for positions in parts.values()):
        parts = {window: np.arange(window.size)}
    changed: dict[Node, list[Node]] = {save: []}
    for part, positions in parts.items():
        producer, own = graph.producers[part], newest
        changed[producer] = []
        if part is not window:
            count = _newest_count(positions, window, newest)
            own = Tensor(f"{part.name}/newest", (count,), part.dtype)
            picking = Strided(int(positions[-count]) - past.size, (count,), (1,))
            changed[producer].append(Node(picking, (newest,), (own,), producer.layer))
        # As a subset of all its channels, it is still compared with that tensor of the model as it was.
        link = Subset(part, tuple(range(part.shape[-1])))
        kept = replace(part, initial=initial[positions].reshape(part.shape), file_index=None, subset=link)
        changed[producer].append(Node(Push(outer), (kept, own), (kept,), producer.layer))
        changed[producer].append(Node(Reshape(), (kept,), (part,), producer.layer))
    return graph.rewritten(lambda node: changed.get(node, [node]))


def _read_parts(graph: Graph, tensor: Tensor, save: Node) -> Iterator[Tensor]:
    """The first reshapes and slices of a tensor that anything is done with, other than to save them."""
    readers = [node for node in graph.consumers[tensor] if node is not save]
    only_picks = all(isinstance(node.op, Reshape | Strided) and node.output.is_activation for node in readers)
    if tensor in graph.outputs or not only_picks:
        yield tensor
    else:
        for node in readers:
            yield from _read_parts(graph, node.output, save)


def _newest_count(positions: Array, window: Tensor, newest: Tensor) -> int:
    """For a part of a window that moves on as a window itself, how many of its elements are new. Otherwise 0."""
    count = np.count_nonzero(positions >= window.size - newest.size)
    follows = count and np.array_equal(positions[:-count] + newest.size, positions[count:])
    return int(count) if follows and count < len(positions) and (np.diff(positions[-count:]) == 1).all() else 0


def _tensors(trail: _Trail) -> list[Tensor]:
    return [trail.origin, *(node.output for node in trail.nodes)]


def _reading_state_directly(graph: Graph) -> Graph:
    """A copy of state is not needed by whatever runs before that state next changes."""
    originals: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        originals = {copy: state for copy, state in originals.items() if state not in node.outputs}
        if any(tensor in originals for tensor in node.inputs):
            node = replace(node, inputs=tuple(originals.get(tensor, tensor) for tensor in node.inputs))
        is_copy = isinstance(node.op, Reshape) and node.inputs[0].is_state and node.output.is_activation
        if is_copy and node.output.shape == node.inputs[0].shape:
            originals[node.output] = node.inputs[0]
        nodes.append(node)
    return remove_dead_nodes(replace(graph, nodes=tuple(nodes)))


def keep_state_in_place(graphs: Mapping[str, Graph]) -> dict[str, Graph]:
    """A variable that only one of the graphs has may give way to a new piece of state."""
    users = Counter(tensor for graph in graphs.values() for tensor in graph.state)

    def rewritten(graph: Graph) -> Graph:
        for variable in (tensor for tensor in graph.state if users[tensor] == 1):
            saves = [node for node in graph.nodes if variable in node.outputs]
            graph = _pushing(graph, variable, saves[0]) if len(saves) == 1 else graph
        return _reading_state_directly(graph) if graph.state else graph

    return {key: rewritten(graph) for key, graph in graphs.items()}
