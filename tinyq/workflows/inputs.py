"""The samples that a command works on: the user's, or else seeded noise."""

from collections.abc import Sequence

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.samples import SampleSource, read_samples
from tinyq.frontends.audio.clips import Clips, is_sound, read_clips, seeded_clip
from tinyq.graph import Array, Graph, Tensor
from tinyq.model import Model


def choose_inputs(
    model: Model | Graph, source: SampleSource, samples: int | None, seed: int, by_default: int
) -> list[Array]:
    """`by_default` is how many seeded samples to make if no number is asked for."""
    _require_counts(samples, 0)
    tensors = model.graph.inputs if isinstance(model, Model) else model.inputs
    if source is None:
        return seeded_inputs(tensors, samples or by_default, seed)
    given = model.read_samples(source) if isinstance(model, Model) else read_samples(source, tensors)
    return given.first(samples).inputs


def choose_clips(
    model: Model | None, source: SampleSource, samples: int | None, seed: int, by_default: int
) -> Clips | None:
    """For a model with an audio front end: the user's sound, or else seeded noise."""
    if model is None or model.listener is None:
        return None
    if is_sound(source):
        return read_clips(source, model.listener).first(samples)
    _require_counts(samples, seed)
    return seeded_clip(model.listener, samples or by_default, seed)


def _require_counts(samples: int | None, seed: int) -> None:
    if samples is not None and samples < 1:
        raise RequestError(f"cannot use {samples} samples; ask for at least 1")
    if seed < 0:
        raise RequestError(f"the seed is {seed}; give 0 or more")


def seeded_inputs(tensors: Sequence[Tensor], samples: int, seed: int) -> list[Array]:
    """Noise over the whole range of a narrow integer type; for others, noise of varying loudness."""
    _require_counts(None, seed)
    random = np.random.default_rng(seed)
    arrays = []
    for tensor in tensors:
        shape = (samples, *tensor.shape)
        if tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2:
            limits = np.iinfo(tensor.dtype)
            arrays.append(random.integers(limits.min, limits.max, shape, tensor.dtype, endpoint=True))
        else:
            loudness = np.resize([1, 100, 10, 0.1], samples).reshape(-1, *[1] * len(tensor.shape))
            arrays.append((random.standard_normal(shape) * loudness).astype(tensor.dtype))
    return arrays
