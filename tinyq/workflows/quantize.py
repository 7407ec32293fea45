"""`tinyq quantize`: a full-integer .tflite file from a float model and some samples."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.atomic import require_writable, write_file
from tinyq.formats.audio_recipe import RecipeSource
from tinyq.formats.samples import SampleSource
from tinyq.frontends.network import Network
from tinyq.frontends.tflite.networks import read_network
from tinyq.graph import Array, Graph
from tinyq.model import LayerNumbers, Model, ModelSource, as_model, import_onnx, model_from_bytes
from tinyq.options import ACTIVATION_TYPES, BOUNDARIES, WEIGHT_TYPES, require_choice
from tinyq.quantizer.integer_network import nearest_stored
from tinyq.quantizer.pipeline import Settings, quantize_network
from tinyq.quantizer.tracing import run_graph
from tinyq.reference import Reference
from tinyq.workflows.calibration import read_calibration, split_samples
from tinyq.workflows.scoring import class_count, predict


@dataclass(frozen=True)
class OutputError:
    """Against the float model, in real units. `relative` is the RMS over the float output's standard deviation."""

    name: str
    rms: float
    largest: float
    relative: float | None


@dataclass(frozen=True)
class LayerLoss:
    """A layer of the float model, and its estimated share of the squared error at the outputs."""

    index: int
    kind: str
    name: str
    share: float


@dataclass(frozen=True, eq=False)
class Quantized:
    """Errors and accuracies are of the held-out samples, as tflite-micro computes the file."""

    model: Model = field(repr=False)  # the integer one; its `data` is the .tflite file
    activations: str
    weights: str
    float_file_bytes: int
    file_bytes: int
    calibration_samples: int
    held_out_samples: int
    errors: tuple[OutputError, ...]
    accuracy_before: float | None
    accuracy: float | None
    layers: tuple[LayerLoss, ...]  # the worst first


def quantize(
    model: ModelSource,
    data: SampleSource,
    output: str | os.PathLike[str] | None = None,
    *,
    activations: str = ACTIVATION_TYPES[0],
    weights: str = WEIGHT_TYPES[0],
    io: str = BOUNDARIES[0],
    outputs: LayerNumbers | None = None,
    layout: str | None = None,
    audio: RecipeSource | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Quantized:
    """Quantizes a float .tflite or .onnx model, and writes the result to `output`.

    Samples marked in `is_test` are held out, or else a fifth of them. The same arguments give the same file.
    """
    settings = _settings(activations, weights, io)
    if output is not None:
        _check_output(Path(output))
    source = as_model(model, outputs=outputs, layout=layout, audio=audio)
    network, names = _float_network(source)
    samples = read_calibration(source, data)
    fitted, held_out = split_samples(samples, sum(tensor.size for tensor in network.producers))

    def advance(share: float) -> None:
        if progress:
            progress(round(share * 100), 100)

    calibration = [array[fitted] for array in samples.inputs]
    written, losses = quantize_network(network, names, calibration, settings, lambda share: advance(0.9 * share))
    result = model_from_bytes(source.name, written)
    tests = [array[held_out] for array in samples.inputs]
    before, after = run_graph(source.graph, tests), _integer_outputs(result.graph, tests)
    labels = None if samples.labels is None else samples.labels[held_out]
    total, worst = sum(losses.values()) or 1, sorted(losses, key=lambda layer: -losses[layer])
    if output is not None:
        write_file(output, written)
    advance(1)
    return Quantized(
        result,
        activations,
        weights,
        len(source.data),
        len(written),
        len(fitted),
        len(held_out),
        tuple(map(_error, names, before, after)),
        _accuracy(source.graph, before[0], labels),
        _accuracy(source.graph, after[0], labels),
        tuple(LayerLoss(layer.index, layer.kind, layer.name, losses[layer] / total) for layer in worst),
    )


def _settings(activations: str, weights: str, io: str) -> Settings:
    require_choice("type of activations", activations, ACTIVATION_TYPES)
    require_choice("type of weights", weights, WEIGHT_TYPES)
    require_choice("io", io, BOUNDARIES)
    if (activations, weights) == ("int16", "int4"):
        raise RequestError("tflite-micro has no int4 weights with int16 activations; choose one of the two")
    return Settings(int(activations.removeprefix("int")), int(weights.removeprefix("int")), io == BOUNDARIES[0])


def _check_output(path: Path) -> None:
    require_writable(path)
    if path.suffix.lower() == ".onnx":
        raise RequestError(f"the result is a .tflite file, not an ONNX one; name it {path.with_suffix('.tflite')}")


def _float_network(source: Model) -> tuple[Network, Sequence[str]]:
    """And the names of its outputs."""
    for node in source.graph.nodes:
        if node.output.quantization and node.layer.kind not in ("QUANTIZE", "CAST"):
            raise RequestError(
                f"the model is already quantized: {node.layer} gives {node.output.dtype}. "
                "Give it to `tinyq convert` as it is, or quantize the float model that it was made from"
            )
    if source.front_end is not import_onnx:
        return read_network(source.data, source.last_layers), [tensor.name for tensor in source.graph.outputs]
    from tinyq.frontends.onnx.translate import translate

    translation = translate(source.data, source.layout, source.last_layers)
    return translation.network, translation.output_names


def _integer_outputs(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """From real values to real values, whatever the types at the boundary."""
    given = [
        nearest_stored(array, tensor) if array.dtype.kind == "f" and tensor.quantization else array.astype(tensor.dtype)
        for array, tensor in zip(inputs, graph.inputs, strict=True)
    ]
    return [tensor.real(array) for tensor, array in zip(graph.outputs, Reference(graph).run(given), strict=True)]


def _error(name: str, before: Array, after: Array) -> OutputError:
    differences, spread = after.astype(float) - before, float(before.std())
    rms = float(np.sqrt(np.square(differences).mean()))
    return OutputError(name, rms, float(np.abs(differences).max()), rms / spread if spread else None)


def _accuracy(graph: Graph, outputs: Array, labels: Array | None) -> float | None:
    classes = class_count(graph.outputs[0])
    if labels is None or (classes and labels.max() >= classes):
        return None
    return float(np.mean(predict(graph, outputs) == labels))
