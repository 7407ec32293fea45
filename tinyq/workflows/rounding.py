"""How far another rounding moves a model's outputs from the default's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.formats.samples import SampleSource
from tinyq.graph import Array
from tinyq.model import Model, as_model
from tinyq.options import ROUNDINGS


@dataclass(frozen=True)
class Distance:
    """For one output, in its stored units."""

    output: int
    elements: int
    differing: int
    largest: float
    samples: int
    top_changed: int  # samples whose largest element is another one

    def __str__(self) -> str:
        text = f"output{self.output}: {self.differing:,} of {self.elements:,} elements differ from {ROUNDINGS[0]}'s"
        if self.differing:
            text += f", by at most {self.largest:g}; the top class changes in {self.top_changed:,} of {self.samples:,}"
        return text


def distances_from_default(model: Model, inputs: SampleSource, outputs: Sequence[Array]) -> tuple[Distance, ...]:
    """`outputs` are what the model gave for `inputs`, samples first. Empty for a model with the default rounding."""
    if model.rounding == ROUNDINGS[0]:
        return ()
    defaults = as_model(model, rounding=ROUNDINGS[0]).run(inputs)
    distances = []
    for index, arrays in enumerate(zip(outputs, defaults, strict=True)):
        own, default = (array.reshape(len(array), -1).astype(np.float64) for array in arrays)
        gaps = np.abs(own - default)
        top_changed = int((own.argmax(axis=1) != default.argmax(axis=1)).sum())
        distances.append(Distance(index, own.size, int((gaps > 0).sum()), float(gaps.max()), len(own), top_changed))
    return tuple(distances)
