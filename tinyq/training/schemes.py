"""From what the user asked to update to a scheme for this model, within a RAM budget if there is one."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tinyq.errors import RequestError
from tinyq.formats.scheme import Scheme, read_scheme_file
from tinyq.ops.convolution import Convolution
from tinyq.training.autodiff import gradient_path
from tinyq.training.gradients import passes_gradient
from tinyq.training.trainee import Trainee

Update = str | os.PathLike[str] | Scheme
_TRIMMED_BY_A_BUDGET = ("biases", "all", None)
_SHARES = (0.25, 0.5, 1.0)


def exact_scheme(trainee: Trainee, update: Update | None) -> Scheme:
    if isinstance(update, Scheme):
        return update
    update = "head" if update is None else update
    indices = list(trainee.filters)
    if update in ("head", "biases", "all"):
        weights = dict.fromkeys(indices, 1.0) if update == "all" else {}
        return _scheme(trainee, [] if update == "head" else indices, weights)
    asked = read_scheme_file(Path(update))
    if isinstance(asked.biases, int) and asked.biases >= len(indices):
        raise RequestError(
            f"{update} asks for {asked.biases} biases, but {len(indices) - 1} layers before the head have one"
        )
    biases = indices[-1 - asked.biases :] if isinstance(asked.biases, int) else asked.biases
    for index in (*biases, *asked.weights):
        if index not in indices:
            choices = ", ".join(map(str, indices))
            raise RequestError(f"{update} names layer {index}, which has nothing to train; choose among {choices}")
    return _scheme(trainee, biases, asked.weights)


def largest_scheme(trainee: Trainee, update: Update | None, fits: Callable[[Scheme], bool]) -> Scheme:
    """As much of `biases` or `all` as fits, from the head backward: biases first, since they cost the least RAM.

    With no `update`, as much of `all` as the gradient can reach. If not even the head fits, the head.
    """
    if update not in _TRIMMED_BY_A_BUDGET:
        return exact_scheme(trainee, update)
    scheme = _last_fitting(_bias_ladder(trainee, update), fits)
    return scheme if update == "biases" else _last_fitting(_weight_ladder(trainee, scheme), fits)


def trimmed_schemes(trainee: Trainee, update: Update | None) -> Iterator[Scheme]:
    """All that `largest_scheme` chooses among. Checkpoints are matched against these, so none may ever be dropped."""
    if update in _TRIMMED_BY_A_BUDGET:
        for scheme in _bias_ladder(trainee, update):
            yield from [scheme] if update == "biases" else _weight_ladder(trainee, scheme)


def _bias_ladder(trainee: Trainee, update: Update | None) -> list[Scheme]:
    indices = list(trainee.filters)
    if update is None:
        indices = [i for i in indices if all(map(passes_gradient, gradient_path(trainee, [i])))]
    return [_scheme(trainee, indices[-n:], {}) for n in range(1, max(len(indices), 1) + 1)]


def _weight_ladder(trainee: Trainee, scheme: Scheme) -> list[Scheme]:
    ladder = [scheme]
    for index in reversed(scheme.biases[:-1]):
        op = trainee.filters[index].op
        for share in _SHARES if isinstance(op, Convolution) and op.groups == 1 else (1.0,):
            ladder.append(_scheme(trainee, scheme.biases, {**ladder[-1].weights, index: share}))
    return ladder


def _last_fitting(ladder: Sequence[Scheme], fits: Callable[[Scheme], bool]) -> Scheme:
    if fits(ladder[-1]):
        return ladder[-1]
    return ladder[max(0, bisect_left(ladder[:-1], True, key=lambda scheme: not fits(scheme)) - 1)]


def _scheme(trainee: Trainee, biases: Iterable[int], weights: Mapping[int, float]) -> Scheme:
    shares = {trainee.head.layer.index: 1.0, **weights}
    return Scheme(tuple(sorted({*biases, *shares})), dict(sorted(shares.items())))
