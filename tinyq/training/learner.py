"""A model made ready to learn, and the ways its state leaves it: as a checkpoint, or as a tuned .tflite."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.checkpoint import HASH_BYTES
from tinyq.formats.tflite_edit import with_new_head, with_parameters
from tinyq.graph import Array, Tensor
from tinyq.model import Model, as_model, model_from_bytes
from tinyq.ops.convolution import Convolution
from tinyq.ops.sign_flip import SignFlip
from tinyq.training.autodiff import TrainingGraphs
from tinyq.training.classifier import Classifier, find_classifier, require_cross_entropy

State = dict[Tensor, Array]
_MOST_CLASSES = 1 << 16


def trainable_model(model: Model, classes: int | None, io: str | None = None) -> tuple[Model, Classifier]:
    """The model with float requantization, and with a new head if there are `classes`."""
    model.as_tflite("training")
    if any(isinstance(node.op, SignFlip) for node in as_model(model, io="model").graph.nodes):
        raise RequestError("the model has the uint8 layers of TensorFlow 1; convert it again to int8 to train it")
    if model.last_layers:
        raise RequestError("a tuned file holds the whole model, so train it without --outputs")
    model = as_model(model, rounding="fpreq", io=io)
    classifier = find_classifier(model.graph)
    if classes is not None:
        head = classifier.head
        if not isinstance(classes, int | np.integer) or not 2 <= classes <= _MOST_CLASSES:
            raise RequestError(f"a new head has from 2 to {_MOST_CLASSES:,} classes, not {classes!r}")
        if not isinstance(head.op, Convolution) or head.op.groups > 1 or head.inputs[2].size != classifier.logits.size:
            raise RequestError(f"{head.layer} does not give each class a filter over all features; leave out --classes")
        data = with_new_head(model.data, head.layer.index, classes)
        model = model_from_bytes(model.name, data, rounding=model.rounding, io=model.io, audio=model.audio)
        classifier = find_classifier(model.graph)
    require_cross_entropy(classifier)
    return model, classifier


@dataclass(frozen=True, eq=False)
class Learner:
    model: Model
    graphs: TrainingGraphs

    @cached_property
    def model_hash(self) -> bytes:
        """Covers what gives a checkpoint's bytes their meaning. The target, plan and boundary play no part."""
        scheme = self.graphs.scheme
        text = repr((scheme.biases, [(index, float(share)) for index, share in scheme.weights.items()]))
        return hashlib.sha256(self.model.data + text.encode()).digest()[:HASH_BYTES]

    @property
    def state_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.graphs.state)

    def initial_state(self) -> State:
        return {tensor: np.array(tensor.initial) for tensor in self.graphs.state}

    def pack(self, state: State) -> bytes:
        return b"".join(state[tensor].tobytes() for tensor in self.graphs.state)

    def unpack(self, data: bytes) -> State:
        state, offset = {}, 0
        for tensor in self.graphs.state:
            state[tensor] = np.frombuffer(data, tensor.dtype, tensor.size, offset).reshape(tensor.shape)
            offset += tensor.nbytes
        return state

    def tuned_file(self, state: State) -> bytes:
        layers = {p.node.layer.index: (p.whole_weights(state), state[p.bias]) for p in self.graphs.trained}
        return with_parameters(self.model.data, layers)
