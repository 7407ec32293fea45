"""The samples that `tinyq quantize` works from: read, checked, and split into two parts."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tinyq.errors import ModelWarning, RequestError
from tinyq.formats.sample_images import IMAGE_SUFFIXES
from tinyq.formats.samples import Samples, SampleSource, read_samples
from tinyq.graph import Array, Quantization
from tinyq.model import Model

_FEWEST_SAMPLES, _ADVISED_SAMPLES = 10, 50
_MOST_CALIBRATED, _MOST_HELD_OUT = 256, 1000
_MOST_ELEMENTS = 1 << 27  # of all tensors and samples, which are in memory together
_UNIT_RANGE = Quantization((1 / 255,), -128)
_ASSUMES_UNIT_RANGE = "pixels are taken as 0 to 1; if the model was trained on another scaling, give an .npz"


def read_calibration(model: Model, source: SampleSource) -> Samples:
    """A float model has no range that would tell how pixels are scaled, so images get the usual one."""
    if not model.listener and _holds_images(source) and all(t.dtype.kind == "f" for t in model.graph.inputs):
        samples = read_samples(source, [replace(t, quantization=_UNIT_RANGE) for t in model.graph.inputs])
        samples = replace(samples, doubts=(_ASSUMES_UNIT_RANGE,))
    else:
        samples = model.read_samples(source)
    _check(samples)
    for doubt in samples.doubts:
        warnings.warn(doubt, ModelWarning, stacklevel=3)
    return samples


def _holds_images(source: SampleSource) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return Path(source).is_dir() or Path(source).suffix.lower() in IMAGE_SUFFIXES


def _distinct(inputs: Sequence[Array]) -> int:
    return len({hash(b"".join(array.tobytes() for array in sample)) for sample in zip(*inputs, strict=True)})


def _check(samples: Samples) -> None:
    for index, array in enumerate(samples.inputs):
        if len(bad := np.flatnonzero(~np.isfinite(array.reshape(len(array), -1)).all(axis=1))):
            raise RequestError(
                f"input {index} holds NaN or infinity in {len(bad)} of {len(array)} samples, first in sample {bad[0]}; "
                "remove or fill those samples"
            )
    count, distinct, remedy = len(samples), _distinct(samples.inputs), "give about 100 real ones, as varied as in use"
    if count < _FEWEST_SAMPLES:
        raise RequestError(f"too few samples: found {count}, and ranges need at least {_FEWEST_SAMPLES}; {remedy}")
    if distinct < _FEWEST_SAMPLES:
        found = "the data is constant: all samples are the same" if distinct == 1 else f"only {distinct} samples differ"
        raise RequestError(f"{found}, so they show no ranges; {remedy}")
    if distinct < _ADVISED_SAMPLES:
        warnings.warn(f"{distinct} different samples may miss values; {remedy}", ModelWarning, stacklevel=4)
    for index in (index for index, array in enumerate(samples.inputs) if array.min() == array.max()):
        text = f"input {index} is constant in these samples, so the model will clip its other values; {remedy}"
        warnings.warn(text, ModelWarning, stacklevel=4)


def split_samples(samples: Samples, elements: int) -> tuple[Array, Array]:
    """The samples to calibrate on, and those to hold out. Both are shuffled, since files are often sorted by class."""
    order = np.random.default_rng(0).permutation(len(samples))
    is_test = np.arange(len(order)) < len(order) // 5
    if samples.is_test is not None and samples.is_test.any():
        is_test = samples.is_test[order]
        if (left := np.count_nonzero(~is_test)) < _FEWEST_SAMPLES * 4 // 5:
            raise RequestError(f"too few samples: is_test leaves {left} to calibrate on; mark fewer, or leave it out")
    most = min(max(_MOST_ELEMENTS // max(elements, 1), 16), _MOST_CALIBRATED)
    return order[~is_test][:most], order[is_test][: most * _MOST_HELD_OUT // _MOST_CALIBRATED]
