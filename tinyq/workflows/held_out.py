"""How well a model that is being trained does on the held-out samples, as tflite-micro computes its file."""

from dataclasses import dataclass

import numpy as np

from tinyq.graph import Array
from tinyq.model import model_from_bytes
from tinyq.reference import Reference
from tinyq.training.learner import Learner, State
from tinyq.workflows.scoring import mean_squared_error, predict


@dataclass(frozen=True)
class Marks:
    """None where the loss has no such figure, or there is no sample to take it on."""

    accuracy: float | None = None
    by_class: tuple[float | None, ...] = ()
    mean_squared_error: float | None = None


def mark(learner: Learner, state: State, held_out: list[Array]) -> Marks:
    """With a binary loss, accuracy is the share of outputs that are on the right side of a half."""
    *inputs, answers = held_out
    if not len(answers):
        return Marks()
    trainee, graph = learner.graphs.trainee, model_from_bytes("tuned", learner.tuned_file(state), io="int8").graph
    outputs = Reference(graph).run(inputs)[0]
    if trainee.loss == "mse":
        return Marks(mean_squared_error=mean_squared_error(graph.outputs[0], outputs, answers))
    if trainee.takes_labels:
        right = predict(graph, outputs) == answers
        groups = (right[answers == number] for number in range(trainee.classes))
        return Marks(float(right.mean()), tuple(float(group.mean()) if len(group) else None for group in groups))
    said = graph.outputs[0].real(outputs).reshape(len(outputs), -1) > (0.5 if trainee.gives_probabilities else 0)
    right = np.equal(said, answers.reshape(said.shape) > 0.5)
    return Marks(float(right.mean()), tuple(right.mean(axis=0).tolist()))
