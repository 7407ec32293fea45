"""Builds the "run" and "train" graphs of a model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.scheme import Scheme
from tinyq.formula.expression import Expr
from tinyq.graph import Array, Graph, Node, Tensor, constant
from tinyq.layers.builder import Builder
from tinyq.ops.convolution import Depthwise
from tinyq.ops.fpreq import masked
from tinyq.ops.training.backward import FilterGradient
from tinyq.ops.training.descent import Descent, mixed
from tinyq.training.channels import join_channels, take_channels
from tinyq.training.forward import Saved, float_filter, masked_node, quantized_filter
from tinyq.training.gradients import input_gradient, like, passes_gradient, real, scaled
from tinyq.training.losses import add_loss
from tinyq.training.parameters import Parameters, split_parameters
from tinyq.training.trainee import Trainee, is_trainable


@dataclass(frozen=True, eq=False)
class TrainingGraphs:
    """`train` takes the model's inputs, a label or targets, and a learning rate. It gives the loss first."""

    trainee: Trainee
    scheme: Scheme
    run: Graph
    train: Graph
    trained: tuple[Parameters, ...]
    steps: Tensor  # counts the calls of `train`

    @property
    def state(self) -> list[Tensor]:
        """In the order that a checkpoint stores it."""
        return [self.steps, *(tensor for layer in self.trained for tensor in layer.state)]


def training_graphs(trainee: Trainee, scheme: Scheme) -> TrainingGraphs:
    path = gradient_path(trainee, scheme.biases)
    for node in reversed(path):
        if not passes_gradient(node):
            remedy = "train only the layers after it, with --update head or a scheme file"
            is_last = node in gradient_path(trainee, [trainee.head.layer.index])
            raise RequestError(f"{node.layer} blocks the gradient; {'end the model before it' if is_last else remedy}")
    layers = {
        node: split_parameters(node, node.layer.index in scheme.biases, scheme.weights.get(node.layer.index, 0))
        for node in path
        if is_trainable(node)
    }
    trained = {node: layer for node, layer in layers.items() if layer.state}
    steps = Tensor("steps", (1,), np.dtype(np.uint32), initial=np.zeros(1, np.uint32))
    run = _run_graph(trainee.graph, trained)
    train = _TrainingStep(trainee, path, layers).graph(steps)
    return TrainingGraphs(trainee, scheme, run, train, tuple(trained.values()), steps)


def gradient_path(trainee: Trainee, trained: Iterable[int]) -> list[Node]:
    """The nodes between those layers and the scores."""
    reached = {trainee.filters[index].output for index in trained}
    for node in trainee.body:
        if reached.intersection(node.inputs):
            reached.update(node.outputs)
    return [node for node in trainee.body if node.output in reached]


def _run_graph(graph: Graph, trained: dict[Node, Parameters]) -> Graph:
    b = Builder(graph.nodes[0].layer)
    for node in graph.nodes:
        b.layer = node.layer
        if node in trained:
            quantized_filter(b, trained[node], masked=False)
        else:
            b.nodes.append(node)
    return Graph(tuple(b.nodes), graph.inputs, graph.outputs)


class _TrainingStep:
    def __init__(self, trainee: Trainee, path: list[Node], layers: dict[Node, Parameters]) -> None:
        self.trainee, self.path, self.layers = trainee, path, layers
        self.b = Builder(trainee.head.layer)
        self.saved: dict[Node, Saved] = {}
        self.gradients: dict[Tensor, Tensor] = {}
        self.wanted = {node.output for node in path}
        self.rate = Tensor("learning_rate", (1,), np.dtype(np.float32))
        self.key = Tensor("key", (1,), np.dtype(np.uint32))

    def graph(self, steps: Tensor) -> Graph:
        loss = add_loss(self.b, self.trainee, self._forward())
        self.gradients[self.trainee.scores] = loss.gradient
        self.b.map_several(lambda count: [count + 1, mixed(count)], [steps], [steps, self.key])
        for node in reversed(self.path):
            self.b.layer = node.layer
            self._backward(node, self.gradients[node.output])
        return Graph(tuple(self.b.nodes), (*self.trainee.graph.inputs, loss.answer, self.rate), loss.outputs)

    def _forward(self) -> Tensor:
        """Returns the real scores."""
        b, stored = self.b, self.trainee.scores
        scores = Tensor("scores", stored.shape, np.dtype(np.float32))
        for node in self.trainee.body:
            b.layer = node.layer
            if node in self.layers and node.output is stored:
                self.saved[node] = float_filter(b, self.layers[node], scores)
                return scores
            if node in self.layers:
                self.saved[node] = quantized_filter(b, self.layers[node], masked=True)
            elif node.output in self.wanted:
                self.saved[node] = masked_node(b, node)
            else:
                b.nodes.append(node)
        return b.map(lambda q: real(q, stored), [stored], scores)

    def _backward(self, node: Node, gradient: Tensor) -> None:
        if node in self.layers:
            self._through_filter(self.layers[node], gradient)
            return
        if mask := self.saved[node].mask:
            gradient = self.b.map(masked, [gradient, mask], like(self.b, gradient))
        for index, tensor in enumerate(node.inputs):
            if tensor in self.wanted:
                self._accumulate(tensor, input_gradient(self.b, node, index, gradient))

    def _through_filter(self, layer: Parameters, gradient: Tensor) -> None:
        """The bias comes first, so that a depthwise gradient can work in place. Weights change after they are read."""
        b, node, saved = self.b, layer.node, self.saved[layer.node]
        is_head = node is self.trainee.head
        gradient = scaled(b, gradient, constant("weight_scales", layer.weight_scales), saved.mask)
        if layer.bias.is_state:
            self._descend(layer.bias_descent(is_head), layer.bias, gradient, layer.reciprocal_scales)
        by_channel = isinstance(node.op, Depthwise) and len(layer.parts) > 1
        image, pieces = node.inputs[0], []
        for part, part_input in zip(layer.parts, saved.part_inputs, strict=True):
            channels = list(part.channels if by_channel else range(layer.bias.size))
            if image in self.wanted or part.weights.is_state:
                own = take_channels(b, gradient, channels, layer.bias.size)
            if image in self.wanted:
                pieces.append(b.emit(FilterGradient(part.filter), [own, part.weights], like(b, part_input)))
            if part.weights.is_state:
                op = layer.weight_descent(part, is_head)
                self._descend(op, part.weights, own, layer.reciprocal_scales[channels], part_input)
        if pieces:
            self._accumulate(image, join_channels(b, pieces, [part.channels for part in layer.parts], image.shape))

    def _descend(self, op: Descent, parameter: Tensor, gradient: Tensor, reciprocals: Array, *more: Tensor) -> None:
        operands = [parameter, gradient, constant("reciprocal_scales", reciprocals), self.rate, self.key, *more]
        self.b.emit_several(op, operands, [parameter, self.b.temporary("gradient_digest", (1,), np.uint32)])

    def _accumulate(self, tensor: Tensor, gradient: Tensor) -> None:
        """A tensor that several nodes read gets the sum of what each sends back."""
        if tensor in self.gradients:
            gradient = self.b.map(Expr.__add__, [gradient, self.gradients[tensor]], like(self.b, tensor))
        self.gradients[tensor] = gradient
