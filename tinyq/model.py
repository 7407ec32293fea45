"""A model as the user holds it: the file's bytes, its graph, and the NumPy reference to run it."""

import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tinyq.errors import ModelWarning, RequestError
from tinyq.formats.audio_recipe import Recipe, RecipeSource, read_recipe
from tinyq.formats.onnx_file import is_onnx, read_onnx_file, refuse_unexported
from tinyq.formats.samples import Samples, SampleSource, read_samples
from tinyq.formats.tflite_file import read_model_file
from tinyq.frontends.audio.clips import Clips, is_sound, read_clips
from tinyq.frontends.audio.listener import Listener, build_listener
from tinyq.frontends.boundary import Imported
from tinyq.frontends.tflite.lower import import_model
from tinyq.graph import Array, Graph, Layer, Tensor
from tinyq.options import BOUNDARIES, LAYOUTS, ROUNDINGS, require_choice
from tinyq.reference import Reference

# Takes a file's bytes, a rounding and a boundary; and `outputs` and `layout`, where the user has given them.
FrontEnd = Callable[..., Imported]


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
    last_layers: tuple[int, ...] = ()  # whose results replace the file's outputs
    layout: str = LAYOUTS[0]
    listener: Listener | None = field(default=None, repr=False)  # the audio front end before it

    @property
    def audio(self) -> Recipe | None:
        return self.listener.recipe if self.listener else None

    def as_tflite(self, purpose: str) -> bytes:
        if self.front_end is not import_model:
            raise RequestError(f"{purpose} needs a .tflite file; `tinyq quantize` makes one of the float ONNX model")
        return self.data

    def run(self, samples: SampleSource) -> list[Array]:
        """One array for each of the model's outputs, samples first. State starts from reset at each call."""
        data = self.read_samples(samples)
        if isinstance(data, Clips):
            return data.outputs(list(data.heard_by(self.graph)))
        return Reference(self.graph).run(data.inputs)

    def read_samples(self, source: SampleSource) -> Samples:
        if self.listener and is_sound(source):
            return read_clips(source, self.listener)
        try:
            return read_samples(source, [self._with_range(tensor) for tensor in self.graph.inputs])
        except RequestError as error:
            if self.listener:
                raise RequestError(f"{error}. This was read as features; give sound as a .wav file") from None
            raise

    def _with_range(self, tensor: Tensor) -> Tensor:
        """A float input borrows the quantization that the model gives it, which tells how to scale pixels."""
        quantized = [node.output for node in self.graph.consumers[tensor] if node.output.dtype.name == "int8"]
        if tensor.dtype.kind == "f" and quantized:
            return replace(tensor, quantization=quantized[0].quantization)
        return tensor


LayerNumbers = int | str | Sequence[int]
ModelSource = Model | str | os.PathLike[str]


def load(
    path: str | os.PathLike[str],
    *,
    rounding: str = ROUNDINGS[0],
    io: str = BOUNDARIES[0],
    outputs: LayerNumbers = (),
    layout: str = LAYOUTS[0],
    audio: RecipeSource | None = None,
) -> Model:
    """Reads a .tflite file, the C array that `xxd -i` makes of one, or an .onnx file.

    `outputs` ends the model at those layers. `audio` puts a front end before it: a preset, or a recipe file.
    """
    data, front_end = read_model(path)
    options: dict[str, Any] = {"rounding": rounding, "io": io, "outputs": outputs, "layout": layout, "audio": audio}
    model = model_from_bytes(name_from_path(path), data, front_end=front_end, **options)
    for text in model.warnings:
        warnings.warn(text, ModelWarning, stacklevel=2)
    return model


def read_model(path: str | os.PathLike[str]) -> tuple[bytes, FrontEnd]:
    if not isinstance(path, str | os.PathLike):
        raise RequestError(
            f"expected the path of a model file, or what tinyq.load returns, found {type(path).__name__}"
        )
    refuse_unexported(Path(path))
    return (read_onnx_file(Path(path)), import_onnx) if is_onnx(Path(path)) else (read_model_file(path), import_model)


def import_onnx(data: bytes, rounding: str, io: str, **others: Any) -> Imported:
    """The front end, which is loaded only when a model needs it."""
    from tinyq.frontends.onnx import lower

    return lower.import_model(data, rounding, io, **others)


def model_from_bytes(
    name: str,
    data: bytes,
    *,
    rounding: str = ROUNDINGS[0],
    io: str = BOUNDARIES[0],
    outputs: LayerNumbers = (),
    layout: str = LAYOUTS[0],
    audio: RecipeSource | None = None,
    front_end: FrontEnd = import_model,
) -> Model:
    require_choice("rounding", rounding, ROUNDINGS)
    require_choice("io", io, BOUNDARIES)
    require_choice("layout", layout, LAYOUTS)
    last = _layer_numbers(outputs)
    if layout != LAYOUTS[0] and front_end is not import_onnx:
        raise RequestError("--layout is for .onnx files, whose images hold channels first; leave it out")
    others: dict[str, Any] = ({"outputs": last} if last else {}) | ({"layout": layout} if layout != LAYOUTS[0] else {})
    found = front_end(data, rounding, io, **others)
    listener = None if audio is None else build_listener(read_recipe(audio), found.graph, found.layers[-1].index + 1)
    notes = found.warnings + (listener.warnings if listener else ())
    if io == "int8" and any(tensor.dtype.kind == "f" for tensor in found.graph.inputs):
        notes += ("--io int8 leaves an input float32, since the model computes on floats; see `tinyq quantize`",)
    return Model(name, data, found.graph, found.layers, rounding, io, front_end, notes, last, layout, listener)


def as_model(
    source: ModelSource,
    *,
    rounding: str | None = None,
    io: str | None = None,
    outputs: LayerNumbers | None = None,
    layout: str | None = None,
    audio: RecipeSource | None = None,
) -> Model:
    """Loads a path. A Model is taken as it is, unless other options are asked for."""
    asked = {"rounding": rounding, "io": io, "outputs": outputs, "layout": layout, "audio": audio}
    given: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
    if not isinstance(source, Model):
        return load(source, **given)
    values = source.rounding, source.io, source.last_layers, source.layout, source.audio
    own: dict[str, Any] = dict(zip(asked, values, strict=True))
    if own | given == own:
        return source
    return model_from_bytes(source.name, source.data, front_end=source.front_end, **own | given)


def _layer_numbers(outputs: LayerNumbers) -> tuple[int, ...]:
    given = outputs.split(",") if isinstance(outputs, str) else outputs
    items: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not all(str(item).strip().isdecimal() for item in items):
        raise RequestError(f"outputs are layers' numbers, as `inspect` shows them, such as 4 or 4,7; found {outputs!r}")
    return tuple(map(int, items))


def name_from_path(path: str | os.PathLike[str]) -> str:
    letters = unicodedata.normalize("NFKD", Path(path).stem.casefold())  # macOS and Linux spell accents differently
    name = "_".join(re.findall("[a-z0-9]+", "".join(c for c in letters if not unicodedata.combining(c))))
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")
