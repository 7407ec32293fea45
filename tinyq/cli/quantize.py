"""`tinyq quantize`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyq.cli import options, phrases
from tinyq.cli.output import print_facts, print_json, print_table, progress_bar, say, size, warn
from tinyq.options import ACTIVATION_TYPES, WEIGHT_TYPES

if TYPE_CHECKING:
    from tinyq.workflows.quantize import Quantized

_LAYERS_SHOWN = 5
_LARGE_ERROR = 0.1  # of an output's standard deviation


@options.command
@options.model
@click.argument("data", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, metavar="FILE", required=True, help="The .tflite file to write.")
@options.choice("--activations", ACTIVATION_TYPES, "Wider is more accurate, and slower")
@options.choice("--weights", WEIGHT_TYPES, "Narrower is smaller, and less accurate")
@options.io
@options.together(options.outputs, options.layout, options.audio)
@options.as_json
def quantize(model: Path, data: Path, output: Path, as_json: bool, **settings: Any) -> None:
    """Make a full-integer .tflite file of the float .tflite or .onnx MODEL.

    DATA holds about 100 real inputs, scaled as in training. Those marked in `is_test` are held out to measure the
    error, or else a fifth of them.

    \b
    Example:
      tinyq quantize net.onnx samples.npz -o net.tflite
    """
    from tinyq.workflows.quantize import quantize

    options.protect(output, model, data)
    loaded = options.load_model(model, {name: settings.pop(name) for name in ("outputs", "layout", "audio")})
    with progress_bar("Quantizing") as progress:
        result = quantize(loaded, data, output, progress=progress, **options.given(settings))
    if as_json:
        fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
        print_json(fields | {"model": model, "output": output})
        return
    print_facts(_facts(result, output))
    say()
    print_table(
        [">Layer", "Kind", ">Share of error", "Name"],
        [(x.index, x.kind, f"{x.share:.0%}", phrases.short_name(x.name, 48)) for x in result.layers[:_LAYERS_SHOWN]],
    )
    if any((error.relative or 0) > _LARGE_ERROR for error in result.errors):
        finer = "--weights int8" if result.weights != WEIGHT_TYPES[0] else "--activations int16"
        remedy = f", or try {finer}" if result.activations == ACTIVATION_TYPES[0] else ""
        warn(f"the error is large; check that the samples are scaled as in training, give more of them{remedy}")


def _facts(result: Quantized, output: Path) -> list[tuple[str, str]]:
    facts = [
        ("Types", f"{result.activations} activations, {result.weights} weights"),
        ("Samples", f"{result.calibration_samples:,} to calibrate, {result.held_out_samples:,} held out"),
    ]
    for index, error in enumerate(result.errors):
        share = "" if error.relative is None else f" ({error.relative:.2%} of the output's standard deviation)"
        label = f"Error {index}" if result.errors[1:] else "Error"
        facts.append((label, f"RMS {error.rms:.3g}{share}, at most {error.largest:.3g}"))
    if result.accuracy is not None:
        facts.append(("Accuracy", f"{result.accuracy_before:.1%} before, {result.accuracy:.1%} after"))
    return [*facts, ("Wrote", f"{output}, {size(result.file_bytes)}; the float model has {result.float_file_bytes:,}")]
