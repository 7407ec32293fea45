"""The checkpoint file of one run of `tinyq train`."""

import hashlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.atomic import write_file
from tinyq.formats.checkpoint import HASH_BYTES, Checkpoint, decode_checkpoint, model_hash_in
from tinyq.formats.scheme import Scheme
from tinyq.graph import Array
from tinyq.model import Model
from tinyq.training.learner import Learner, State, model_hasher
from tinyq.training.schedule import Schedule
from tinyq.training.schemes import Update, trimmed_schemes
from tinyq.training.trainee import Trainee

_SHORTEST_INTERVAL_S = 2.0
_WORK_FOR_EACH_SAVE = 10  # so that reading the state over a slow link takes a tenth of the time at most


def read_checkpoint(path: Path, learner: Learner, remedy: str) -> Checkpoint:
    try:
        return decode_checkpoint(path.read_bytes(), learner.model_hash, learner.state_bytes)
    except OSError as error:
        raise RequestError(f"cannot read {path}: {error.strerror}; {remedy}") from None
    except RequestError as error:
        raise RequestError(f"{path} {error}; {remedy}") from None


def saved_scheme(path: Path, model: Model, trainee: Trainee, update: Update | None) -> Scheme | None:
    """The scheme that a RAM budget chose for this checkpoint, if one did.

    Asking the budget again will not do: another target, or another version of tinyq, fits other layers into it.
    """
    try:
        wanted = model_hash_in(path.read_bytes())
    except OSError:
        return None  # a first run; or else `read_checkpoint` will say what is wrong
    hash_of = model_hasher(model, trainee)
    return next((scheme for scheme in trimmed_schemes(trainee, update) if hash_of(scheme) == wanted), None)


class CheckpointFile:
    """Keeps a run's state in a file. With no path, it keeps nothing."""

    def __init__(
        self, path: Path | None, learner: Learner, start: State, data: Sequence[Array], plan: Schedule
    ) -> None:
        self._path, self._learner, self._start = path, learner, start
        digest = hashlib.sha256(learner.pack(start) + repr((plan.epochs, plan.first_rate, plan.seed)).encode())
        for array in (*data, plan.training.astype(np.int64)):
            digest.update(array.tobytes())
        self._run_hash = digest.digest()[:HASH_BYTES]
        self._due = 0.0

    def resume(self) -> State:
        """Where an earlier, broken run got to, or else the start."""
        if self._path is None or not self._path.exists():
            return self._start
        remedy = "repeat the command that made it, or start again with --restart"
        checkpoint = read_checkpoint(self._path, self._learner, remedy)
        if checkpoint.run_hash != self._run_hash:
            raise RequestError(f"{self._path} is from a run with other data or settings; {remedy}")
        return self._learner.unpack(checkpoint.state)

    def save(self, state: State) -> None:
        if self._path is not None:
            checkpoint = Checkpoint(self._learner.model_hash, self._run_hash, self._learner.pack(state))
            write_file(self._path, checkpoint.encode())

    def save_if_due(self, get_state: Callable[[], State]) -> None:
        started = time.monotonic()
        if self._path is not None and started >= self._due:
            self.save(get_state())
            now = time.monotonic()
            self._due = now + max(_SHORTEST_INTERVAL_S, _WORK_FOR_EACH_SAVE * (now - started))

    def remove(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
