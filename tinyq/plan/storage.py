"""Which activations share bytes: reshapes, slices and concatenations become views of one buffer."""

from collections.abc import Iterable
from dataclasses import dataclass

from tinyq.graph import Alias, Graph, Node, Tensor
from tinyq.integers import round_up
from tinyq.plan.plan import WORD


@dataclass(frozen=True, eq=False)
class Buffer:
    tensor: Tensor  # the one that spans it
    size: int


class Storage:
    def __init__(self, graph: Graph) -> None:
        self._parents: dict[Tensor, tuple[Tensor, int]] = {}
        self.views = {node for node in graph.nodes if self._join(node.op.aliases(node))}
        activations = (*graph.inputs, *graph.producers)
        self.grain = max([WORD, *(tensor.dtype.itemsize for tensor in activations)])  # of every size and address
        roots = {tensor: self._root(tensor) for tensor in activations}
        buffers = {root: Buffer(root, round_up(root.nbytes, self.grain)) for root, _ in roots.values()}
        self.buffer = {tensor: buffers[root] for tensor, (root, _) in roots.items()}
        self.offset = {tensor: offset for tensor, (_, offset) in roots.items()}

    def buffers(self, tensors: Iterable[Tensor]) -> list[Buffer]:
        return list(dict.fromkeys(self.buffer[tensor] for tensor in tensors if tensor.is_activation))

    def spans_buffer(self, tensor: Tensor) -> bool:
        return tensor.nbytes == self.buffer[tensor].tensor.nbytes

    def _root(self, tensor: Tensor) -> tuple[Tensor, int]:
        root, offset = tensor, 0
        while root in self._parents:
            root, step = self._parents[root]
            offset += step
        if root is not tensor:
            self._parents[tensor] = (root, offset)  # keeps long chains of views cheap
        return root, offset

    def _join(self, aliases: tuple[Alias, ...]) -> bool:
        """Honours all of a node's aliases or none. A part that already lies inside something larger cannot move."""
        if not aliases or not all(a.part.is_activation and a.whole.is_activation for a in aliases):
            return False
        roots = [self._root(alias.part)[0] for alias in aliases]
        pairs = list(zip(aliases, roots, strict=True))
        if len(set(roots)) < len(roots) or any(a.offset % WORD or root.nbytes != a.part.nbytes for a, root in pairs):
            return False
        self._parents.update({root: (alias.whole, alias.offset) for alias, root in pairs})
        return True


class Timeline:
    """The nodes that do work, in one order, and the buffers alive at each cut: cut i comes just before node i."""

    def __init__(self, graph: Graph, storage: Storage, order: Iterable[Node]) -> None:
        self.storage = storage
        self.nodes = [node for node in order if node not in storage.views]
        self.first = dict.fromkeys(storage.buffers(graph.inputs), -1)
        self.last = dict(self.first)
        for position, node in enumerate(self.nodes):
            for buffer in storage.buffers(node.inputs + node.outputs):
                self.first.setdefault(buffer, position)
                self.last[buffer] = position
        self.last |= dict.fromkeys(storage.buffers(graph.outputs), len(self.nodes))
        self.input_bytes = sum(buffer.size for buffer in storage.buffers(graph.inputs))

        changes = [[0, 0] for _ in range(len(self.nodes) + 2)]
        for buffer, first in self.first.items():
            for cut, sign in ((first + 1, 1), (self.last[buffer] + 1, -1)):
                changes[cut][0] += sign * buffer.size
                changes[cut][1] += sign
        self.live_bytes: list[int] = []
        self.live_count: list[int] = []
        size = count = 0
        for size_change, count_change in changes[:-1]:
            size, count = size + size_change, count + count_change
            self.live_bytes.append(size)
            self.live_count.append(count)

    def born(self, span: range) -> list[Buffer]:
        written = self.storage.buffers(tensor for position in span for tensor in self.nodes[position].outputs)
        return [buffer for buffer in written if self.first[buffer] >= span.start]

    def dying(self, span: range) -> list[Buffer]:
        """Buffers from before the span that nothing after it reads."""
        read = self.storage.buffers(tensor for position in span for tensor in self.nodes[position].inputs)
        return [buffer for buffer in read if self.first[buffer] < span.start and self.last[buffer] < span.stop]
