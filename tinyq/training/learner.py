"""A model made ready to learn, and the ways its state leaves it: as a checkpoint, or as a tuned .tflite."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyq.errors import ModelWarning, RequestError
from tinyq.formats.checkpoint import HASH_BYTES
from tinyq.formats.scheme import Scheme
from tinyq.formats.tflite_edit import with_new_head, with_parameters, with_wider_head
from tinyq.graph import Array, Tensor
from tinyq.model import Model, as_model, model_from_bytes
from tinyq.ops.convolution import Convolution
from tinyq.ops.sign_flip import SignFlip
from tinyq.options import LOSSES, require_choice
from tinyq.training.autodiff import TrainingGraphs
from tinyq.training.trainee import Trainee, find_trainee, require_fitting_loss

State = dict[Tensor, Array]
_MOST_CLASSES = 1 << 16


@dataclass(frozen=True)
class Task:
    """What the user asks a model to learn."""

    loss: str | None = None  # by default, cross-entropy
    classes: int | None = None  # of a new head
    added_classes: int | None = None


def trainable_model(model: Model, task: Task, io: str | None = None) -> tuple[Model, Trainee]:
    """The model with float requantization, and with the head that the task calls for."""
    loss = LOSSES[0] if task.loss is None else task.loss
    require_choice("loss", loss, LOSSES)
    model.as_tflite("training")
    if any(isinstance(node.op, SignFlip) for node in as_model(model, io="model").graph.nodes):
        raise RequestError("the model has the uint8 layers of TensorFlow 1; convert it again to int8 to train it")
    if model.last_layers:
        raise RequestError("a tuned file holds the whole model, so train it without --outputs")
    model = as_model(model, rounding="fpreq", io=io)
    trainee = find_trainee(model.graph, loss)
    if task.classes is not None or task.added_classes is not None:
        data = _with_other_head(model.data, trainee, task)
        model = model_from_bytes(model.name, data, rounding=model.rounding, io=model.io, audio=model.audio)
        trainee = find_trainee(model.graph, loss)
    require_fitting_loss(trainee)
    if task.loss is None and not trainee.gives_probabilities:
        text = (
            f"the model ends in no softmax or sigmoid, and will be trained to tell {trainee.classes} classes apart; "
            "give --loss mse if it predicts values, or --loss cross-entropy if it is a classifier"
        )
        warnings.warn(text, ModelWarning, stacklevel=2)
    return model, trainee


def _with_other_head(data: bytes, trainee: Trainee, task: Task) -> bytes:
    head, is_new = trainee.head, task.added_classes is None
    flag, count, least = ("--classes", task.classes, 2) if is_new else ("--add-classes", task.added_classes, 1)
    if task.classes is not None and not is_new:
        raise RequestError("--classes replaces the head, and --add-classes keeps it; give one of them")
    if trainee.loss == "mse":
        raise RequestError(f"--loss mse has no classes; leave out {flag}")
    if not isinstance(count, int | np.integer) or not least <= count <= _MOST_CLASSES:
        what = "a new head has" if is_new else "a head can gain"
        raise RequestError(f"{what} from {least} to {_MOST_CLASSES:,} classes, not {count!r}")
    if not isinstance(head.op, Convolution) or head.op.groups > 1 or head.inputs[2].size != trainee.scores.size:
        raise RequestError(f"{head.layer} does not give each class a filter over all features; leave out {flag}")
    if is_new:
        return with_new_head(data, head.layer.index, count, independent=not trainee.takes_labels)
    require_fitting_loss(trainee)
    _, weights, bias = head.inputs
    # A single logit is that of class 1, against a class 0 whose logit is zero.
    rows = (int(trainee.takes_labels and trainee.scores.size == 1), count)
    return with_wider_head(data, head.layer.index, weights, bias, rows, independent=not trainee.takes_labels)


def model_hasher(model: Model, trainee: Trainee) -> Callable[[Scheme], bytes]:
    """Hashes what gives a checkpoint's bytes their meaning. The target, plan and boundary play no part."""
    of_file = hashlib.sha256(model.data)

    def with_scheme(scheme: Scheme) -> bytes:
        text = repr((scheme.biases, [(index, float(share)) for index, share in scheme.weights.items()]))
        digest = of_file.copy()
        digest.update((text if trainee.takes_labels else text + trainee.loss).encode())
        return digest.digest()[:HASH_BYTES]

    return with_scheme


@dataclass(frozen=True, eq=False)
class Learner:
    model: Model
    graphs: TrainingGraphs

    @cached_property
    def model_hash(self) -> bytes:
        return model_hasher(self.model, self.graphs.trainee)(self.graphs.scheme)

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
