"""Finds a classifier's logits, its head and the other layers that have parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyq.errors import RequestError
from tinyq.graph import Graph, Layer, Node, Tensor
from tinyq.ops.convolution import Filter

_TRAINABLE_KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
# What may follow the logits without changing which is largest.
_TAIL_KINDS = ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "ARG_MAX", "QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE")


@dataclass(frozen=True, eq=False)
class Classifier:
    graph: Graph
    logits: Tensor
    body: tuple[Node, ...]  # the nodes that the logits need
    tail: tuple[Node, ...]  # the others

    @cached_property
    def filters(self) -> dict[int, Node]:
        """The nodes that can be trained, by layer index and in order."""
        return {node.layer.index: node for node in self.body if is_trainable(node)}

    @property
    def head(self) -> Node:
        return list(self.filters.values())[-1]

    @property
    def classes(self) -> int:
        """A single logit stands for two classes."""
        return max(self.logits.size, 2)

    @property
    def logistic(self) -> Layer | None:
        return next((node.layer for node in self.tail if node.layer.kind == "LOGISTIC"), None)


def is_trainable(node: Node) -> bool:
    return (
        isinstance(node.op, Filter)
        and node.op.requantization is not None
        and node.layer.kind in _TRAINABLE_KINDS
        and node.inputs[0].dtype == node.inputs[1].dtype == node.output.dtype == np.int8
        and all(tensor.is_constant for tensor in node.inputs[1:])
    )


def find_classifier(graph: Graph) -> Classifier:
    if not graph.nodes:
        raise RequestError("the model has no layers to train")
    for node in graph.nodes:
        if any(tensor.is_state for tensor in node.inputs + node.outputs):
            raise RequestError(f"{node.layer} keeps state between samples; only models without state can be trained")
    if len(graph.outputs) != 1:
        layers = " and ".join(
            dict.fromkeys(str(graph.producers[t].layer) for t in graph.outputs if t in graph.producers)
        )
        raise RequestError(
            f"the model has {len(graph.outputs)} outputs, from {layers}; training needs a classifier's one"
        )
    logits = graph.outputs[0]
    while logits in graph.producers and (layer := graph.producers[logits].layer).kind in _TAIL_KINDS:
        logits = next(t for node in graph.nodes if node.layer == layer for t in node.inputs if t.is_activation)
    body = ancestors(graph.nodes, logits)
    classifier = Classifier(graph, logits, body, tuple(node for node in graph.nodes if node not in body))
    last = (body or graph.nodes)[-1].layer
    if not classifier.filters or logits.dtype != np.int8:
        raise RequestError(
            f"{last} does not get int8 scores from a convolution or dense layer; train an int8 classifier"
        )
    if logits.size != (logits.shape or (1,))[-1]:
        raise RequestError(f"{last} gives shape {list(logits.shape)}; training needs a classifier's one score a class")
    return classifier


def require_cross_entropy(classifier: Classifier) -> None:
    """Refuses outputs whose meaning softmax cross-entropy would change."""
    if classifier.logistic and classifier.logits.size > 1:
        raise RequestError(
            f"{classifier.logistic} scores {classifier.logits.size} outputs independently; "
            "give the model a softmax head with --classes N"
        )


def ancestors(nodes: tuple[Node, ...], tensor: Tensor) -> tuple[Node, ...]:
    needed, found = {tensor}, []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            found.append(node)
    return tuple(reversed(found))
