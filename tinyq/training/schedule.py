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
_ONE_HELD_OUT_IN = 5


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


def make_schedule(samples: Samples, labels: Array | None, epochs: int, learning_rate: float, seed: int) -> Schedule:
    """Checks the settings too. Without `is_test`, a fifth is held out: of each class, where there are labels."""
    if not isinstance(epochs, int | np.integer) or not 0 <= epochs * len(samples) < 1 << 32:
        raise RequestError(f"cannot train for {epochs!r} epochs; give a whole number such as {DEFAULT_EPOCHS}")
    if not 0 < learning_rate <= LARGEST_RATE:
        raise RequestError(f"the learning rate must be above 0 and at most {LARGEST_RATE:.0f}, not {learning_rate}")
    is_test = samples.is_test
    if is_test is None:
        shuffled = _random(seed, 0).permutation(len(samples))
        by_class = shuffled if labels is None else shuffled[np.argsort(labels[shuffled], kind="stable")]
        is_test = np.isin(np.arange(len(samples)), by_class[_ONE_HELD_OUT_IN - 1 :: _ONE_HELD_OUT_IN])
    if is_test.all():
        raise RequestError("is_test holds out every sample; mark those to train on with 0")
    return Schedule(np.flatnonzero(~is_test), np.flatnonzero(is_test), int(epochs), float(learning_rate), seed)


def _random(seed: int, stream: int) -> np.random.RandomState:
    """The one generator whose sequence NumPy promises never to change."""
    return np.random.RandomState([seed % 2**32, stream])
