"""Builds a tensor that a loop fills in only once.

A loop that collects its results cuts its buffer apart and joins it again at every trip, with one more piece in it.
Following each piece back to the tensor that it came from leaves only the last of those joins in use.
"""

from dataclasses import replace
from typing import NamedTuple

from tinyq.graph import Graph, Node, Tensor
from tinyq.ops.movement import Concatenate, Reshape, Strided
from tinyq.passes.folding import remove_dead_nodes


class _Piece(NamedTuple):
    source: Tensor
    elements: range


def _within(pieces: list[_Piece], start: int, size: int) -> list[_Piece]:
    found = []
    for source, elements in pieces:
        if kept := elements[max(start, 0) : max(start + size, 0)]:
            found.append(_Piece(source, kept))
        start -= len(elements)
    return found


def _cut_out(piece: _Piece, node: Node, nodes: list[Node]) -> Tensor:
    source, size = piece.source, len(piece.elements)
    if size == source.size:
        return source
    part = Tensor(f"{source.name}/piece", (size,), source.dtype, source.quantization)
    nodes.append(Node(Strided(piece.elements.start, (size,), (1,)), (source,), (part,), node.layer))
    return part


def join_pieces_once(graph: Graph) -> Graph:
    made_of: dict[Tensor, list[_Piece]] = {}

    def pieces(tensor: Tensor) -> list[_Piece]:
        return made_of.get(tensor) or [_Piece(tensor, range(tensor.size))]

    nodes: list[Node] = []
    for node in graph.nodes:
        op, is_fixed = node.op, not any(tensor.is_state for tensor in node.inputs + node.outputs)
        if is_fixed and isinstance(op, Concatenate) and op.outer == 1:
            made_of[node.output] = [piece for tensor in node.inputs for piece in pieces(tensor)]
            node = replace(node, inputs=tuple(_cut_out(piece, node, nodes) for piece in made_of[node.output]))
        elif is_fixed and isinstance(op, Reshape | Strided) and op.aliases(node):
            start = op.offset if isinstance(op, Strided) else 0
            made_of[node.output] = _within(pieces(node.inputs[0]), start, node.output.size)
        nodes.append(node)
    return remove_dead_nodes(replace(graph, nodes=tuple(nodes)))
