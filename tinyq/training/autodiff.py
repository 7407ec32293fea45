"""Builds the "run" and "train" graphs of a model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.scheme import Scheme
from tinyq.formula.expression import Expr
from tinyq.graph import Graph, Node, Tensor, constant
from tinyq.layers.builder import Builder
from tinyq.layers.scaling import real_value
from tinyq.ops.fpreq import masked
from tinyq.ops.training.backward import FilterGradient
from tinyq.ops.training.descent import Descent, mixed
from tinyq.training.channels import join_channels, take_channels
from tinyq.training.forward import Saved, float_filter, masked_node, quantized_filter
from tinyq.training.gradients import Gradient, gradient_like, input_gradient, passes_gradient
from tinyq.training.losses import add_loss
from tinyq.training.parameters import Parameters, clipping_for, split_parameters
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
    mean_squares: tuple[Tensor, ...]  # of each parameter's gradient, where clipping goes by a running mean

    @property
    def state(self) -> list[Tensor]:
        """In the order that a checkpoint stores it."""
        return [self.steps, *(tensor for layer in self.trained for tensor in layer.state), *self.mean_squares]


def training_graphs(trainee: Trainee, scheme: Scheme) -> TrainingGraphs:
    path = gradient_path(trainee, scheme.biases)
    for node in reversed(path):
        if not passes_gradient(node):
            remedy = "train only the layers after it, with --update head or a scheme file"
            is_last = node in gradient_path(trainee, [trainee.head.layer.index])
            raise RequestError(f"{node.layer} blocks the gradient; {'end the model before it' if is_last else remedy}")
    reached = {node.output for node in path}
    layers = {
        node: split_parameters(
            node, node.layer.index in scheme.biases, scheme.weights.get(node.layer.index, 0), node.inputs[0] in reached
        )
        for node in path
        if is_trainable(node)
    }
    trained = tuple(layer for layer in layers.values() if layer.state)
    steps = Tensor("steps", (1,), np.dtype(np.uint32), initial=np.zeros(1, np.uint32))
    run = _run_graph(trainee.graph, layers)
    step = _TrainingStep(trainee, path, layers)
    train = step.graph(steps)
    return TrainingGraphs(trainee, scheme, run, train, trained, steps, tuple(step.mean_squares))


def gradient_path(trainee: Trainee, trained: Iterable[int]) -> list[Node]:
    """The nodes between those layers and the scores."""
    reached = {trainee.filters[index].output for index in trained}
    for node in trainee.body:
        if reached.intersection(node.inputs):
            reached.update(node.outputs)
    return [node for node in trainee.body if node.output in reached]


def _run_graph(graph: Graph, layers: dict[Node, Parameters]) -> Graph:
    b = Builder(graph.nodes[0].layer)
    for node in graph.nodes:
        b.layer = node.layer
        if node in layers:
            quantized_filter(b, layers[node], masked=False)
        else:
            b.nodes.append(node)
    return Graph(tuple(b.nodes), graph.inputs, graph.outputs)


class _TrainingStep:
    def __init__(self, trainee: Trainee, path: list[Node], layers: dict[Node, Parameters]) -> None:
        self.trainee, self.path, self.layers = trainee, path, layers
        self.b = Builder(trainee.head.layer)
        self.saved: dict[Node, Saved] = {}
        self.gradients: dict[Tensor, Gradient] = {}
        self.mean_squares: list[Tensor] = []
        self.wanted = {node.output for node in path}
        self.rate = Tensor("learning_rate", (1,), np.dtype(np.float32))
        self.key = Tensor("key", (1,), np.dtype(np.uint32))

    def graph(self, steps: Tensor) -> Graph:
        loss = add_loss(self.b, self.trainee, self._forward())
        self.gradients[self.trainee.scores] = Gradient(loss.gradient)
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
        return b.map(lambda q: real_value(q, stored), [stored], scores)

    def _backward(self, node: Node, incoming: Gradient) -> None:
        if node in self.layers:
            self._through_filter(self.layers[node], incoming)
            return
        gradient = incoming.floats(self.b)
        if mask := self.saved[node].mask:
            gradient = self.b.map(masked, [gradient, mask], gradient_like(self.b, gradient))
        for index, tensor in enumerate(node.inputs):
            if tensor in self.wanted:
                self._accumulate(tensor, Gradient(input_gradient(self.b, node, index, gradient)))

    def _through_filter(self, layer: Parameters, incoming: Gradient) -> None:
        """Weights change only after the gradient has passed through them."""
        b, node, saved = self.b, layer.node, self.saved[layer.node]
        hidden_layers = sum(other.parts[-1].weights.is_state for other in self.layers.values()) - 1
        clipping = clipping_for(self.trainee.loss, hidden_layers, is_head=node is self.trainee.head)
        multipliers = layer.multipliers
        gradient = incoming.narrowed(b, layer.narrowing, multipliers, saved.mask)

        def descend(op: Descent, parameter: Tensor, values: Tensor, multipliers: Tensor, *more: Tensor) -> None:
            self._descend(op, parameter, [values, gradient.unit, multipliers, self.rate, self.key, *more])

        if layer.bias.is_state:
            descend(layer.bias_descent(clipping), layer.bias, gradient.values, multipliers)
        pieces = []
        for part, image in zip(layer.parts, saved.part_inputs, strict=True):
            channels = part.channels if layer.splits_outputs else range(layer.bias.size)
            if layer.passes_gradient or part.weights.is_state:
                own = take_channels(b, gradient.values, channels, layer.bias.size)
            if layer.passes_gradient:
                pieces.append(
                    b.emit(FilterGradient(part.filter), [own, part.weights], gradient_like(b, image, np.int32))
                )
            if part.weights.is_state:
                own_multipliers = constant("multipliers", np.take(np.asarray(multipliers.data), channels))
                descend(layer.weight_descent(part, clipping), part.weights, own, own_multipliers, image)
        if pieces:
            sums = join_channels(b, pieces, [part.channels for part in layer.parts], node.inputs[0].shape)
            self._accumulate(node.inputs[0], Gradient(sums, gradient.unit))

    def _descend(self, op: Descent, parameter: Tensor, operands: list[Tensor]) -> None:
        """Clipping each sample's gradient would weigh the samples differently for each tensor. That can do for picking
        a class, but real values and probabilities drift, so for those the clipping goes by a running mean."""
        if not self.trainee.takes_labels:
            norm = Tensor(f"{parameter.name}_mean_square", (1,), np.dtype(np.float32), initial=np.zeros(1, np.float32))
            self.mean_squares.append(norm)
            operands = [*operands, norm]
        else:
            norm = self.b.temporary("squared_norm", (1,), np.float32)
        self.b.emit_several(op, [parameter, *operands], [parameter, norm])

    def _accumulate(self, tensor: Tensor, gradient: Gradient) -> None:
        """A tensor that several nodes read gets the sum of what each sends back."""
        if tensor in self.gradients:
            terms = [term.floats(self.b) for term in (gradient, self.gradients[tensor])]
            gradient = Gradient(self.b.map(Expr.__add__, terms, gradient_like(self.b, tensor)))
        self.gradients[tensor] = gradient
