"""`tinyq run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyq.cli import options, phrases
from tinyq.cli.output import print_facts, print_json, print_table, progress_bar, say, warn
from tinyq.cli.timeline import print_timeline
from tinyq.errors import RequestError

if TYPE_CHECKING:
    from tinyq.formats.samples import Samples
    from tinyq.graph import Array
    from tinyq.workflows.run import Results

_SHOWN_SAMPLES, _SHOWN_VALUES = 10, 12


@options.command
@options.model
@click.argument("inputs", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, metavar="OUT.npz", help="Save output0, output1, ... there.")
@click.option("--real", is_flag=True, help="Give quantized outputs as the real values that they stand for.")
@options.target_or_reference
@options.board
@options.device
@options.name
@options.planning
@options.loading
@options.samples
@options.as_json
def run(
    model: Path,
    inputs: Path,
    output: Path | None,
    real: bool,
    samples: int | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Compute MODEL's outputs for INPUTS, and its accuracy or error where they have labels or targets.

    INPUTS is an .npz, .npy, .bin or .csv file, an image, or a folder of images with a subfolder for each class.
    With --audio, it may be a recording, whose scores are shown over time, or such a folder of recordings.

    \b
    Example:
      tinyq run kws.tflite test.npz -o outputs.npz
      tinyq run kws.tflite test.npz --target cortex-m4 --samples 100
      tinyq run wake.tflite clip.wav --audio microwakeword
    """
    from tinyq.workflows.run import run
    from tinyq.workflows.scoring import class_count

    if output and output.suffix.lower() not in (".npz", ""):
        raise RequestError(f"the outputs are saved as a NumPy archive; name it {output.with_suffix('.npz')}")
    options.protect(output, model, inputs)
    loaded = options.load_model(model, settings)
    data = options.read_inputs(loaded, inputs).first(samples)
    with progress_bar("Running") as progress:
        results = run(loaded, data, real=real, progress=progress, **options.given(settings))
    if output:
        results.write(output)
    if results.mean_squared_error is None or data.labels is not None:
        _warn_of_labels(data, class_count(loaded.graph.outputs[0]))
    if loaded.last_layers and results.accuracy is not None:
        warn(f"the accuracy means something only if layer {loaded.last_layers[0]} gives a score for each class")
    if as_json:
        fields = vars(results) | ({"outputs": None, "features": None} if output else {})
        print_json({"samples": len(data), **fields, "classes": data.class_names, "clips": _clip_names(data)})
        return
    if not output and results.seconds is not None:
        scores = results.outputs[0]
        print_timeline(results.seconds, scores if real else loaded.graph.outputs[0].real(scores))
    elif not output:
        _print_outputs(results, data)
        if not real and any(tensor.quantization for tensor in loaded.graph.outputs):
            say("These are stored values; --real shows what they stand for.")
    print_facts([*_facts(results, data), *([("Wrote", str(output))] if output else [])])


def _clip_names(data: Samples) -> tuple[str, ...]:
    from tinyq.frontends.audio.clips import Clips

    return data.names if isinstance(data, Clips) else ()


def _warn_of_labels(data: Samples, classes: int | None) -> None:
    if data.labels is None:
        if data.has_targets:
            warn(
                "no accuracy: y holds other things than classes, which are whole numbers from 0, words or one-hot rows"
            )
    elif classes and data.labels.max() >= classes:
        warn(f"no accuracy: the labels run up to {data.labels.max()}, but the model's classes are 0 to {classes - 1}")
    elif classes and 0 < len(data.class_names) < classes:
        warn(f"the labels name {len(data.class_names)} of the model's {classes} classes, so their numbers may differ")


def _print_outputs(results: Results, data: Samples) -> None:
    for index, array in enumerate(results.outputs):
        columns: dict[str, Any] = {"Clip": names} if (names := _clip_names(data)) else {">Sample": range(len(data))}
        if index == 0 and data.labels is not None and results.accuracy is not None:
            columns |= {">Label": data.labels.tolist(), ">Predicted": results.predictions.tolist()}
        columns[f"Output {index}"] = _aligned(array)
        print_table(list(columns), zip(*columns.values(), strict=False))
        say()
    if len(data) > _SHOWN_SAMPLES or any(array[0].size > _SHOWN_VALUES for array in results.outputs):
        say("Only the first values are shown; -o OUT.npz saves them all.")


def _aligned(array: Array) -> list[str]:
    rows = [[f"{value:.6g}" for value in sample.ravel()[:_SHOWN_VALUES].tolist()] for sample in array[:_SHOWN_SAMPLES]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [" ".join(map(str.rjust, row, widths)) + " ..." * (array[0].size > _SHOWN_VALUES) for row in rows]


def _facts(results: Results, data: Samples) -> phrases.Facts:
    where = results.device.description if results.device else "the NumPy reference"
    heard = f"the model {phrases.count(len(data), 'time')} during the clip,"
    facts = [("Ran", f"{phrases.count(len(data), 'sample') if results.seconds is None else heard} on {where}")]
    if data.class_names:
        facts.append(("Classes", ", ".join(f"{number} {name}" for number, name in enumerate(data.class_names))))
    if results.accuracy is not None:
        facts.append(("Accuracy", phrases.accuracy(results.accuracy, len(data))))
    if results.mean_squared_error is not None:
        facts.append(("Error", f"{results.mean_squared_error:.4g}: the mean square, against y"))
    if results.test_accuracy is not None and data.is_test is not None:
        facts.append(("Held out", phrases.accuracy(results.test_accuracy, int(data.is_test.sum()))))
    return facts + [("Rounding", str(distance)) for distance in results.rounding_distances]
