"""What every front end ends with: a graph with the inputs and outputs that were asked for, and its layers."""

from dataclasses import dataclass, replace

import numpy as np

from tinyq.errors import RequestError
from tinyq.graph import Graph, Layer, Node, Tensor
from tinyq.ops.movement import Reshape, Strided
from tinyq.ops.sign_flip import SignFlip

_FOREIGN = (np.dtype(np.float32), np.dtype(np.uint8))
_LONGEST_NAME = 1000


@dataclass(frozen=True)
class Imported:
    graph: Graph
    layers: tuple[Layer, ...]
    warnings: tuple[str, ...] = ()


def printable(name: str | bytes) -> str:
    """A name from a file, without the control characters that a terminal would obey. Bad UTF-8 comes as bytes."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(name)[:_LONGEST_NAME])


def require_layer(index: int, count: int) -> None:
    if index >= count:
        raise RequestError(f"--outputs names layer {index}; the model's are 0 to {count - 1}")


def finish_import(graph: Graph, layers: tuple[Layer, ...], io: str, warnings: tuple[str, ...] = ()) -> Imported:
    graph = _without_conversions(graph) if io == "int8" else graph
    return Imported(_with_own_outputs(graph, layers[-1]), layers, warnings)


def _is_conversion(node: Node) -> bool:
    is_explicit = node.layer.kind in ("QUANTIZE", "DEQUANTIZE") and not _only_moves(node)
    return is_explicit or isinstance(node.op, SignFlip)


def _only_moves(node: Node) -> bool:
    return isinstance(node.op, Reshape | Strided)


def _retyped(tensor: Tensor, like: Tensor) -> Tensor:
    return replace(tensor, dtype=like.dtype, quantization=like.quantization, file_index=None)


def _input_changes(graph: Graph, tensor: Tensor) -> tuple[Node, dict[Tensor, Tensor]] | None:
    """The conversion that alone uses an input, perhaps after changes of layout, and what stands in for each tensor."""
    path = [tensor]
    while len(users := graph.consumers[path[-1]]) == 1 and path[-1] not in graph.outputs:
        (node,) = users
        if _is_conversion(node):
            return node, {step: _retyped(step, node.output) for step in path} | {path[-1]: node.output}
        if not _only_moves(node):
            break
        path.append(node.output)
    return None


def _output_changes(graph: Graph, tensor: Tensor) -> tuple[Node, dict[Tensor, Tensor]] | None:
    """Likewise for the conversion that leads to an output, and to nothing else."""
    path = [tensor]
    while (node := graph.producers.get(path[-1])) and len(graph.consumers[path[-1]]) == (len(path) > 1):
        if _is_conversion(node):
            return node, {step: _retyped(step, node.inputs[0]) for step in path} | {path[-1]: node.inputs[0]}
        if not _only_moves(node):
            break
        path.append(node.inputs[0])
    return None


def _without_conversions(graph: Graph) -> Graph:
    """Drops the conversion at each float32 or uint8 input and output that has one to itself."""
    found = [_input_changes(graph, tensor) for tensor in graph.inputs if tensor.dtype in _FOREIGN]
    found += [_output_changes(graph, tensor) for tensor in graph.outputs if tensor.dtype in _FOREIGN]
    dropped: dict[Node, dict[Tensor, Tensor]] = {}
    for node, changes in filter(None, found):
        dropped.setdefault(node, changes)
    stand_ins = {old: new for changes in dropped.values() for old, new in changes.items()}

    def changed(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(stand_ins.get(tensor, tensor) for tensor in tensors)

    kept = (node for node in graph.nodes if node not in dropped)
    nodes = tuple(replace(node, inputs=changed(node.inputs), outputs=changed(node.outputs)) for node in kept)
    return Graph(nodes, changed(graph.inputs), changed(graph.outputs))


def _with_own_outputs(graph: Graph, last_layer: Layer) -> Graph:
    """Copies each output that is a constant, state, an input or an earlier output, so that a node writes every one."""
    nodes = list(graph.nodes)
    outputs: dict[Tensor, None] = {}
    for tensor in graph.outputs:
        if tensor not in graph.producers or tensor in outputs:
            copy = replace(tensor, data=None, initial=None)
            nodes.append(Node(Reshape(), (tensor,), (copy,), last_layer))
            tensor = copy
        outputs[tensor] = None
    return Graph(tuple(nodes), graph.inputs, tuple(outputs))
