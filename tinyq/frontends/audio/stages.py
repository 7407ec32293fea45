"""What the kinds of front end share while they are built."""

from dataclasses import dataclass, field

import numpy as np

from tinyq.errors import RequestError
from tinyq.graph import Layer, Tensor
from tinyq.layers.builder import Builder, Output


@dataclass
class Stages:
    """Each stage is a layer. They are numbered after the model's, whose numbers thus stay as they are."""

    first_index: int
    layers: list[Layer] = field(default_factory=list)
    builder: Builder = field(default_factory=Builder)

    def __call__(self, kind: str) -> Builder:
        """Starts the next stage."""
        self.layers.append(Layer(self.first_index + len(self.layers), kind, f"audio/{kind.lower()}"))
        self.builder.layer = self.layers[-1]
        return self.builder


def of_type(dtype: type) -> Output:
    return Output(np.dtype(dtype))


def like(tensor: Tensor) -> Output:
    return Output(tensor.dtype, tensor.quantization)


def check(holds: object, problem: str) -> None:
    if not holds:
        raise RequestError(f"in the audio recipe, {problem}")
