"""A model as the user holds it: the file's bytes, its graph, and the NumPy reference to run it."""

import os
import re
import unicodedata
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tinyq.errors import ModelWarning, RequestError
from tinyq.formats.samples import Samples, SampleSource, read_samples
from tinyq.formats.tflite_file import read_model_file
from tinyq.frontends.boundary import Imported
from tinyq.frontends.tflite.lower import import_model
from tinyq.graph import Array, Graph, Layer, Tensor
from tinyq.options import BOUNDARIES, ROUNDINGS, require_choice
from tinyq.reference import Reference

FrontEnd = Callable[[bytes, str, str], Imported]  # of a file's bytes, a rounding and a boundary


@dataclass(frozen=True, eq=False)
class Model:
    name: str  # a C identifier, made from the file's name
    data: bytes = field(repr=False)  # in the format that `front_end` reads
    graph: Graph = field(repr=False)
    layers: tuple[Layer, ...] = field(repr=False)
    rounding: str
    io: str
    front_end: FrontEnd = field(default=import_model, repr=False)
    warnings: tuple[str, ...] = ()

    def as_tflite(self, purpose: str) -> bytes:
        if self.front_end is not import_model:
            raise RequestError(f"{purpose} needs a plain .tflite file; give one")
        return self.data

    def run(self, samples: SampleSource) -> list[Array]:
        """One array for each of the model's outputs, samples first. State starts from reset at each call."""
        return Reference(self.graph).run(self.read_samples(samples).inputs)

    def read_samples(self, source: SampleSource) -> Samples:
        return read_samples(source, [self._with_range(tensor) for tensor in self.graph.inputs])

    def _with_range(self, tensor: Tensor) -> Tensor:
        """A float input borrows the quantization that the model gives it, which tells how to scale pixels."""
        quantized = [node.output for node in self.graph.consumers[tensor] if node.output.dtype.name == "int8"]
        return (
            replace(tensor, quantization=quantized[0].quantization)
            if tensor.dtype.kind == "f" and quantized
            else tensor
        )


ModelSource = Model | str | os.PathLike[str]


def load(path: str | os.PathLike[str], *, rounding: str = ROUNDINGS[0], io: str = BOUNDARIES[0]) -> Model:
    """Reads a .tflite file, or the C array that `xxd -i` makes of one."""
    if not isinstance(path, str | os.PathLike):
        raise RequestError(
            f"expected the path of a .tflite file, or what tinyq.load returns, found {type(path).__name__}"
        )
    model = model_from_bytes(name_from_path(path), read_model_file(Path(path)), rounding=rounding, io=io)
    for text in model.warnings:
        warnings.warn(text, ModelWarning, stacklevel=2)
    return model


def model_from_bytes(
    name: str, data: bytes, *, rounding: str = ROUNDINGS[0], io: str = BOUNDARIES[0], front_end: FrontEnd = import_model
) -> Model:
    require_choice("rounding", rounding, ROUNDINGS)
    require_choice("io", io, BOUNDARIES)
    imported = front_end(data, rounding, io)
    return Model(name, data, imported.graph, imported.layers, rounding, io, front_end, imported.warnings)


def as_model(source: ModelSource, *, rounding: str | None = None, io: str | None = None) -> Model:
    """Loads a path. A Model is taken as it is, unless another rounding or boundary is asked for."""
    if not isinstance(source, Model):
        return load(source, rounding=rounding or ROUNDINGS[0], io=io or BOUNDARIES[0])
    rounding, io = rounding or source.rounding, io or source.io
    if (rounding, io) == (source.rounding, source.io):
        return source
    return model_from_bytes(source.name, source.data, rounding=rounding, io=io, front_end=source.front_end)


def name_from_path(path: str | os.PathLike[str]) -> str:
    letters = unicodedata.normalize("NFKD", Path(path).stem.casefold())  # macOS and Linux spell accents differently
    name = "_".join(re.findall("[a-z0-9]+", "".join(c for c in letters if not unicodedata.combining(c))))
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")
