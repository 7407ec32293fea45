"""What each sample should give: checks `y` against the model, and warns of what the data cannot teach."""

import warnings

import numpy as np

from tinyq.errors import ModelWarning, RequestError
from tinyq.formats.samples import Samples
from tinyq.graph import Array, Tensor
from tinyq.ops.training.descent import WEIGHT_LIMIT
from tinyq.training.learner import Learner, State
from tinyq.training.trainee import Trainee

_MOST_LISTED = 20
_MOST_SATURATED = 0.1  # of the head's weights


def read_answers(trainee: Trainee, samples: Samples, model_input: Tensor) -> Array:
    """An int32 label for each sample, or float32 targets in the shape of the scores."""
    if trainee.takes_labels:
        return _labels(trainee, samples).astype(np.int32)
    size, targets = trainee.scores.size, samples.targets
    if not samples.has_targets and trainee.can_rebuild_input:
        targets = model_input.real(samples.inputs[0]).reshape(len(samples), size)
    elif trainee.loss == "binary" and samples.labels is not None and (targets is None or targets.shape[1] != size):
        targets = np.eye(trainee.classes)[_labels(trainee, samples), -size:]
    if targets is None or targets.shape[1] != size:
        each = "0 or 1" if trainee.loss == "binary" else "real value"
        found = f"{targets.shape[1]} a sample" if targets is not None else "words" if samples.has_targets else "no y"
        raise RequestError(f"--loss {trainee.loss} needs in y a {each} for each of the {size} outputs, found {found}")
    is_usable = (targets >= 0) & (targets <= 1) if trainee.loss == "binary" else np.abs(targets) <= 1e30
    if len(wrong := np.argwhere(~is_usable)):
        wanted = "from 0 to 1" if trainee.loss == "binary" else "finite"
        raise RequestError(
            f"sample {wrong[0][0]} has the target {targets[tuple(wrong[0])]:g}; targets must be {wanted}"
        )
    return targets.astype(np.float32).reshape(-1, *trainee.scores.shape)


def _labels(trainee: Trainee, samples: Samples) -> Array:
    labels, last = samples.labels, trainee.classes - 1
    if labels is None:
        other = "; for real values use --loss mse, and for several labels at once --loss binary"
        raise RequestError(f"the data needs labels: in y, a class number from 0 to {last} for each sample{other}")
    if len(wrong := np.flatnonzero((labels < 0) | (labels > last))):
        raise RequestError(
            f"sample {wrong[0]} has label {labels[wrong[0]]}, but the head's classes are 0 to {last}; "
            "correct the labels, or use --add-classes N or --classes N"
        )
    return labels


def samples_by_class(trainee: Trainee, answers: Array) -> Array:
    """With a binary loss, each output is a class, and a sample may be of several."""
    if trainee.takes_labels:
        return np.bincount(answers, minlength=trainee.classes)
    return np.count_nonzero(answers.reshape(-1, trainee.scores.size) > 0.5, axis=0)


def warn_of_gaps(trainee: Trainee, answers: Array) -> None:
    """`answers` are those that will be trained on."""
    text = _out_of_range(trainee, answers) if trainee.loss == "mse" else _missing_classes(trainee, answers)
    if text:
        warnings.warn(text, ModelWarning, stacklevel=3)


def warn_of_saturation(learner: Learner, state: State) -> None:
    """A classifier can do with the direction of its weights, but real values need their size too."""
    weights = learner.graphs.trained[-1].parts[-1].weights
    before, after = (np.isin(w, (-WEIGHT_LIMIT, WEIGHT_LIMIT)) for w in (np.asarray(weights.initial), state[weights]))
    if learner.graphs.trainee.loss == "mse" and np.mean(after & ~before) > _MOST_SATURATED:
        text = (
            f"{after.mean():.0%} of the head's weights ended at the limit of their range, which training cannot widen, "
            "so the error is larger than it need be. Train more layers with --update, or start from a model "
            "that is nearer to this data"
        )
        warnings.warn(text, ModelWarning, stacklevel=3)


def _missing_classes(trainee: Trainee, answers: Array) -> str | None:
    missing = np.flatnonzero(samples_by_class(trainee, answers) == 0).tolist()
    if not missing:
        return None
    listed = ", ".join(map(str, missing[:_MOST_LISTED]))
    more = f" and {len(missing) - _MOST_LISTED:,} more" if len(missing) > _MOST_LISTED else ""
    return (
        f"no training samples of class{'es' * (len(missing) > 1)} {listed}{more}: the tuned model will learn never to "
        "name a class that it is not shown, even one that it knew. Add some samples of each"
    )


def _out_of_range(trainee: Trainee, targets: Array) -> str | None:
    if trainee.output_range is None:
        return None
    low, high = trainee.output_range
    step = (high - low) / 255
    outside = np.count_nonzero((targets < low - step) | (targets > high + step))
    if not outside:
        return None
    return (
        f"{outside:,} of {targets.size:,} targets lie outside the output's range of {low:.3g} to {high:.3g}, which "
        f"training cannot widen; they run from {targets.min():.3g} to {targets.max():.3g}. Scale them, or quantize the "
        "model again on data that covers them"
    )
