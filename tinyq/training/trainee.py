"""Finds what a model's loss is taken of, its head and the other layers that have parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyq.errors import RequestError
from tinyq.graph import Graph, Layer, Node, Tensor
from tinyq.ops.convolution import Filter

_TRAINABLE_KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_KEEP_VALUES = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE")
_PICK_ONE = ("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX")
# What may follow the scores: a loss on logits stands in for the layers that make probabilities of them.
_TAIL_KINDS = {
    "cross-entropy": (*_KEEP_VALUES, *_PICK_ONE, "LOGISTIC"),
    "binary": (*_KEEP_VALUES, *_PICK_ONE, "LOGISTIC"),
    "mse": _KEEP_VALUES,
}


@dataclass(frozen=True, eq=False)
class Trainee:
    graph: Graph
    loss: str
    scores: Tensor  # what the loss is taken of: logits, or for "mse" the output's values
    body: tuple[Node, ...]  # the nodes that the scores need
    tail: tuple[Node, ...]  # the others

    @cached_property
    def filters(self) -> dict[int, Node]:
        """The nodes that can be trained, by layer index and in order."""
        return {node.layer.index: node for node in self.body if is_trainable(node)}

    @property
    def head(self) -> Node:
        return list(self.filters.values())[-1]

    @property
    def takes_labels(self) -> bool:
        """Or else it takes a target for each score."""
        return self.loss == "cross-entropy"

    @property
    def classes(self) -> int:
        """A single logit stands for two classes."""
        return max(self.scores.size, 2)

    @property
    def can_rebuild_input(self) -> bool:
        shapes = {tuple(length for length in t.shape if length > 1) for t in (*self.graph.inputs, self.scores)}
        return self.loss == "mse" and len(self.graph.inputs) == len(shapes) == 1

    @property
    def gives_probabilities(self) -> bool:
        return self.tail_layer(*_PICK_ONE, "LOGISTIC") is not None

    @property
    def output_range(self) -> tuple[float, float] | None:
        """The real values that the scores can take, after their layer's activation. None for floats."""
        if self.scores.dtype.kind == "f":
            return None
        op, limits = self.graph.producers[self.scores].op, np.iinfo(self.scores.dtype)
        rule = op.requantization if isinstance(op, Filter) else None
        low, high = self.scores.real(np.array([rule.low, rule.high] if rule else [limits.min, limits.max])).tolist()
        return low, high

    def tail_layer(self, *kinds: str) -> Layer | None:
        return next((node.layer for node in self.tail if node.layer.kind in kinds), None)


def is_trainable(node: Node) -> bool:
    return (
        isinstance(node.op, Filter)
        and node.op.requantization is not None
        and node.layer.kind in _TRAINABLE_KINDS
        and node.inputs[0].dtype == node.inputs[1].dtype == node.output.dtype == np.int8
        and all(tensor.is_constant for tensor in node.inputs[1:])
    )


def find_trainee(graph: Graph, loss: str = "cross-entropy") -> Trainee:
    if not graph.nodes:
        raise RequestError("the model has no layers to train")
    for node in graph.nodes:
        if any(tensor.is_state for tensor in node.inputs + node.outputs):
            raise RequestError(f"{node.layer} keeps state between samples; only models without state can be trained")
    if len(graph.outputs) != 1:
        layers = " and ".join(
            dict.fromkeys(str(graph.producers[t].layer) for t in graph.outputs if t in graph.producers)
        )
        raise RequestError(f"the model has {len(graph.outputs)} outputs, from {layers}; training needs one")
    scores = graph.outputs[0]
    while scores in graph.producers and (layer := graph.producers[scores].layer).kind in _TAIL_KINDS[loss]:
        scores = next(t for node in graph.nodes if node.layer == layer for t in node.inputs if t.is_activation)
    body = ancestors(graph.nodes, scores)
    trainee = Trainee(graph, loss, scores, body, tuple(node for node in graph.nodes if node not in body))
    last = (body or graph.nodes)[-1].layer
    if not trainee.filters or scores.dtype not in (np.int8, np.float32):
        raise RequestError(f"{last} does not get int8 scores from a convolution or dense layer; train an int8 model")
    if trainee.takes_labels and scores.size != (scores.shape or (1,))[-1]:
        raise RequestError(
            f"{last} gives shape {list(scores.shape)}; cross-entropy needs one score a class; try --loss binary or mse"
        )
    return trainee


def require_fitting_loss(trainee: Trainee) -> None:
    """Refuses outputs whose meaning the loss would change."""
    if trainee.takes_labels and trainee.scores.size > 1 and (layer := trainee.tail_layer("LOGISTIC")):
        raise RequestError(
            f"{layer} scores {trainee.scores.size} outputs independently; "
            "use --loss binary or mse, or give the model a softmax head with --classes N"
        )
    layer = trainee.body[-1].layer if trainee.loss == "mse" else trainee.tail_layer(*_PICK_ONE)
    if not trainee.takes_labels and layer and layer.kind in _PICK_ONE:
        new_head = ", or give the model a new head with --classes N" * (trainee.loss == "binary")
        raise RequestError(f"{layer} picks one class of several; use --loss cross-entropy{new_head}")


def ancestors(nodes: tuple[Node, ...], tensor: Tensor) -> tuple[Node, ...]:
    needed, found = {tensor}, []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            found.append(node)
    return tuple(reversed(found))
