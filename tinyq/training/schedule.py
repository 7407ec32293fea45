"""Which sample each step learns from, and how fast. Both follow from the step's number, so a run can resume."""

import math
from dataclasses import dataclass

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.samples import Samples
from tinyq.graph import Array
from tinyq.ops.training.descent import LARGEST_RATE

DEFAULT_EPOCHS = 10
DEFAULT_RATE = 0.2
_SAMPLES_FOR_EACH_HELD_OUT = 5


@dataclass(frozen=True, eq=False)
class Schedule:
    training: Array  # indices of samples
    held_out: Array
    epochs: int
    first_rate: float
    seed: int

    @property
    def steps(self) -> int:
        return self.epochs * len(self.training)

    def order(self, epoch: int) -> Array:
        return _random(self.seed, epoch + 1).permutation(self.training)

    def rate(self, step: int) -> float:
        return self.first_rate * (1 + math.cos(math.pi * step / self.steps)) / 2


def make_schedule(samples: Samples, classes: int, epochs: int, learning_rate: float, seed: int) -> Schedule:
    """Checks the labels and settings too. Without `is_test`, a fifth of each class is held out."""
    if not isinstance(epochs, int | np.integer) or not 0 <= epochs * len(samples) < 1 << 32:
        raise RequestError(f"cannot train for {epochs!r} epochs; give a whole number such as {DEFAULT_EPOCHS}")
    if not 0 < learning_rate <= LARGEST_RATE:
        raise RequestError(f"the learning rate must be above 0 and at most {LARGEST_RATE:.0f}, not {learning_rate}")
    labels, is_test = samples.labels, samples.is_test
    if labels is None:
        raise RequestError(f"the data needs labels: in y, a class number from 0 to {classes - 1} for each sample")
    if len(wrong := np.flatnonzero((labels < 0) | (labels >= classes))):
        raise RequestError(
            f"sample {wrong[0]} has label {labels[wrong[0]]}, but the head's classes are 0 to {classes - 1}; "
            "correct the labels, or train a new head with --classes N"
        )
    if is_test is None:
        shuffled = _random(seed, 0).permutation(len(labels))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        is_test = np.isin(
            np.arange(len(labels)), by_class[_SAMPLES_FOR_EACH_HELD_OUT - 1 :: _SAMPLES_FOR_EACH_HELD_OUT]
        )
    if is_test.all():
        raise RequestError("is_test holds out every sample; mark those to train on with 0")
    return Schedule(np.flatnonzero(~is_test), np.flatnonzero(is_test), int(epochs), float(learning_rate), seed)


def _random(seed: int, stream: int) -> np.random.RandomState:
    """The one generator whose sequence NumPy promises never to change."""
    return np.random.RandomState([seed % 2**32, stream])
