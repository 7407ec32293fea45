"""`tinyq run`: outputs and accuracy, from the NumPy reference or from the generated C on a device."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np

from tinyq.devices.device import Cost, Device, DeviceFault, DeviceInfo
from tinyq.devices.opener import open_device
from tinyq.errors import RequestError
from tinyq.formats.atomic import write_file
from tinyq.formats.samples import Samples, SampleSource
from tinyq.frontends.audio.clips import Clips, Heard
from tinyq.graph import Array, Graph, Tensor
from tinyq.model import Model, ModelSource, as_model
from tinyq.options import pop_loading
from tinyq.program import Program
from tinyq.reference import Reference
from tinyq.workflows.convert import as_program, convert
from tinyq.workflows.listening import hear_on
from tinyq.workflows.rounding import Distance, distances_from_default
from tinyq.workflows.scoring import class_count, mean_squared_error, predict

Progress = Callable[[int, int], None] | None


@dataclass(frozen=True, eq=False)
class Results:
    outputs: list[Array]  # one for each of the model's outputs, samples first
    predictions: Array  # the class that output 0 names, for each sample
    accuracy: float | None  # None without labels, or with labels that output 0 cannot name
    test_accuracy: float | None  # on the samples marked by `is_test`
    device: DeviceInfo | None  # None for the reference
    rounding_distances: tuple[Distance, ...] = ()  # from the default rounding's outputs, where another was asked for
    mean_squared_error: float | None = None  # where `y` has a real value for each of output 0's, and is no labels
    features: Array | None = None  # of one clip of sound: a row for each whole window
    seconds: Array | None = None  # when, in that clip, each run's last window ends

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes an .npz of `output0`, `output1` and so on, with a clip's `features` and `seconds`."""
        archive = io.BytesIO()
        arrays: dict[str, Any] = {f"output{index}": array for index, array in enumerate(self.outputs)}
        if self.features is not None:
            arrays |= {"features": self.features, "seconds": self.seconds}
        np.savez(archive, **arrays)
        write_file(path, archive.getvalue())


def run(
    model: ModelSource | Program,
    inputs: SampleSource,
    *,
    samples: int | None = None,
    real: bool = False,
    board: str | os.PathLike[str] | None = None,
    port: str | None = None,
    emulate: bool = False,
    toolchain: str = "auto",
    cflags: Sequence[str] = (),
    progress: Progress = None,
    **conversion: Any,
) -> Results:
    """Runs the samples in order, from reset: in the reference, unless given a `target`, a `board` or a program.

    With `real`, a quantized output is given as the float32 values that it stands for. Other keywords are those of
    `convert`. The result's `write` saves the outputs.
    """
    if isinstance(model, Program) or board or conversion.get("target"):
        program = as_program(model, board, conversion)
        loaded = model_of(program)
        data = loaded.read_samples(inputs).first(samples)
        with open_device(
            program.payload, board=board, port=port, emulate=emulate, toolchain=toolchain, cflags=cflags
        ) as device:
            results = run_on(device, program, data, progress)
    else:
        if unknown := sorted(conversion.keys() - signature(convert).parameters.keys()):
            raise RequestError(f"run has no option {unknown[0]!r}; `help(tinyq.run)` lists them")
        loaded = as_model(model, **pop_loading(conversion))
        unused = {"port": port, "emulate": emulate, "cflags": cflags, "toolchain": toolchain != "auto", **conversion}
        if flag := next((key.replace("_", "-") for key, value in unused.items() if value), None):
            raise RequestError(f"--{flag} means nothing to the NumPy reference; add --target or --board to run the C")
        data = loaded.read_samples(inputs).first(samples)
        results = _run_in_reference(loaded.graph, data, progress)
    results = replace(results, rounding_distances=distances_from_default(loaded, data, results.outputs))
    return replace(results, outputs=list(map(_real, loaded.graph.outputs, results.outputs))) if real else results


def _real(tensor: Tensor, stored: Array) -> Array:
    return tensor.real(stored).astype(np.float32) if tensor.quantization else stored


def _run_in_reference(graph: Graph, data: Samples, progress: Progress) -> Results:
    if not isinstance(data, Clips):
        return _results(_collect(Reference(graph).batches(data.inputs), len(data), progress), graph, data, None)
    heard = []
    for clip in data.heard_by(graph):
        heard.append(clip)
        if progress:
            progress(len(heard), len(data.hops))
    return _results_of_clips(heard, graph, data, None)


def run_on(device: Device, program: Program, data: Samples, progress: Progress = None) -> Results:
    graph = program.routines["run"].graph
    if isinstance(data, Clips):
        return _results_of_clips(list(hear_on(device, program, data, progress)), graph, data, device.info)
    return _results(_collect(_device_outputs(device, program, data), len(data), progress), graph, data, device.info)


def model_of(program: Program) -> Model:
    assert program.model, "`convert` records the model"
    return program.model


def run_sample(device: Device, program: Program, sample: Sequence[Array]) -> Cost:
    program.routines["run"].load(device, sample)
    try:
        return device.run()
    except DeviceFault as fault:
        fault.args = (f"{fault}\n`tinyq verify` with the same options runs step by step, and names the layer",)
        raise


def _device_outputs(device: Device, program: Program, data: Samples) -> Iterator[list[Array]]:
    routine = program.routines["run"]
    device.reset()
    for sample in zip(*data.inputs, strict=True):
        run_sample(device, program, sample)
        yield [
            np.frombuffer(device.read(place), tensor.dtype).reshape(1, *tensor.shape)
            for tensor, place in zip(routine.graph.outputs, routine.outputs, strict=True)
        ]


def _collect(batches: Iterable[list[Array]], total: int, progress: Progress) -> list[Array]:
    parts, done = [], 0
    for batch in batches:
        parts.append(batch)
        done += len(batch[0])
        if progress:
            progress(done, total)
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _results_of_clips(heard: list[Heard], graph: Graph, clips: Clips, device: DeviceInfo | None) -> Results:
    results = _results(clips.outputs(heard), graph, clips, device)
    if clips.names:
        return results
    return replace(results, features=heard[0].features, seconds=clips.listener.seconds(len(clips)))


def _results(outputs: list[Array], graph: Graph, data: Samples, device: DeviceInfo | None) -> Results:
    predictions, classes = predict(graph, outputs[0]), class_count(graph.outputs[0])
    if data.labels is None or (classes and data.labels.max() >= classes):
        error = None
        if data.targets is not None and data.targets.size == outputs[0].size:
            error = mean_squared_error(graph.outputs[0], outputs[0], data.targets)
        return Results(outputs, predictions, None, None, device, mean_squared_error=error)
    right = predictions == data.labels
    test_accuracy = float(right[data.is_test].mean()) if data.is_test is not None and data.is_test.any() else None
    return Results(outputs, predictions, float(right.mean()), test_accuracy, device)
