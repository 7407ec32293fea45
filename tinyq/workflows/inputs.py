"""The samples that a command works on: the user's, or else seeded noise."""

from collections.abc import Sequence

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.samples import SampleSource, read_samples
from tinyq.graph import Array, Graph, Tensor
from tinyq.model import Model


def choose_inputs(
    model: Model | Graph, source: SampleSource, samples: int | None, seed: int, by_default: int
) -> list[Array]:
    """`by_default` is how many seeded samples to make if no number is asked for."""
    if samples is not None and samples < 1:
        raise RequestError(f"cannot use {samples} samples; ask for at least 1")
    tensors = model.graph.inputs if isinstance(model, Model) else model.inputs
    if source is None:
        return seeded_inputs(tensors, samples or by_default, seed)
    given = model.read_samples(source) if isinstance(model, Model) else read_samples(source, tensors)
    return given.first(samples).inputs


def seeded_inputs(tensors: Sequence[Tensor], samples: int, seed: int) -> list[Array]:
    """Noise over the whole range of a narrow integer type; for others, noise of varying loudness."""
    if seed < 0:
        raise RequestError(f"the seed is {seed}; give 0 or more")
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
