"""`tinyq train`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyq.cli import options
from tinyq.cli.output import print_facts, print_json, print_table, printable, progress_bar, say, size
from tinyq.errors import ToolError

if TYPE_CHECKING:
    from tinyq.workflows.train import Epoch, Training


@options.command
@options.model
@click.argument("data", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, metavar="FILE", required=True, help="The .tflite file to write.")
@click.option("--update", metavar="SCHEME", help="What learns: head, biases, all or a scheme file.  [default: head]")
@options.task
@click.option("--epochs", type=click.IntRange(min=0), metavar="N", help="Passes over the data.  [default: 10]")
@click.option("--learning-rate", type=float, metavar="RATE", help="At the start; it falls to 0.  [default: 0.2]")
@click.option("--ram-budget", metavar="SIZE", help="Train as much as fits in this RAM, such as 96K.")
@options.seed
@click.option("--restart", is_flag=True, help="Start again, and do not resume from FILE.checkpoint.")
@click.option("--start-from", type=options.PATH, metavar="CHECKPOINT", help="Parameters that a device has saved.")
@options.io
@options.audio
@options.target_or_reference
@options.board
@options.device
@options.as_json
def train(model: Path, data: Path, output: Path, as_json: bool, **settings: Any) -> None:
    """Fine-tune MODEL on the samples in DATA, whose `y` holds labels or targets.

    Samples marked in `is_test` are held out, or else a fifth of them. The same command resumes a broken run.

    \b
    A scheme file names layers as `tinyq inspect` numbers them. The head always learns.
      version = 1
      biases = 20                      # the last 20 before the head, or a list of layers
      weights = {55 = 0.25, 57 = 1.0}  # shares of their input channels

    \b
    Example:
      tinyq train kws.tflite digits.npz -o tuned.tflite --update biases --classes 10
      tinyq train autoencoder.tflite healthy.npz -o tuned.tflite --loss mse
    """
    from tinyq.workflows.train import checkpoint_path, train

    options.protect(output, model, data, settings["start_from"])
    loaded = options.load_model(model, settings)
    samples = options.read_inputs(loaded, data)
    try:
        with progress_bar("Training") as progress:
            hooks = {"progress": progress, "on_epoch": _show_epoch}
            result = train(loaded, samples, output, **options.given(settings | hooks))
    except (KeyboardInterrupt, ToolError):
        if (kept := checkpoint_path(output)) and kept.exists():
            click.echo(printable(f"Kept {kept}; run the same command to resume."), err=True)
        raise
    if as_json:
        fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
        print_json(fields | {"model": model, "output": output})
    else:
        _print_classes(result)
        print_facts(_facts(result, output))


def _show_epoch(epoch: Epoch) -> None:
    accuracy = "" if epoch.accuracy is None else f", held-out accuracy {epoch.accuracy:.1%}"
    error = "" if epoch.mean_squared_error is None else f", held-out error {epoch.mean_squared_error:.4g}"
    click.echo(f"Epoch {epoch.number}: loss {epoch.loss:.4f}{accuracy}{error}", err=True)


def _print_classes(result: Training) -> None:
    if not result.by_class:
        return
    rows = [
        (
            f"{row.number} {row.name or ''}".strip(),
            row.training_samples,
            row.held_out_samples,
            *("unknown" if share is None else f"{share:.1%}" for share in (row.accuracy_before, row.accuracy)),
        )
        for row in result.by_class
    ]
    print_table(["Class", ">Trained on", ">Held out", ">Before", ">After"], rows)
    say()


def _facts(result: Training, output: Path) -> list[tuple[str, str]]:
    resumed = f", resumed at step {result.resumed_at_step:,}" if result.resumed_at_step else ""
    facts = [("Trained", str(result.scheme)), ("On", f"{result.device}, {result.training_samples:,} samples{resumed}")]
    if result.class_names:
        facts.append(("Classes", ", ".join(f"{number} {name}" for number, name in enumerate(result.class_names))))
    if result.ram_bytes is not None:
        facts.append(("RAM", f"{size(result.ram_bytes)} of arena and state"))
    if result.accuracy is not None:
        change = f"{result.accuracy_before:.1%} before, {result.accuracy:.1%} after"
        untested = sum(row.accuracy is None for row in result.by_class)
        gap = f", which lack {untested} of the {len(result.by_class)} classes" if untested else ""
        facts.append(("Accuracy", f"{change}, on {result.held_out_samples:,} held-out samples{gap}"))
    if result.mean_squared_error is not None:
        change = f"{result.mean_squared_error_before:.4g} before, {result.mean_squared_error:.4g} after"
        facts.append(("Error", f"{change}: the mean square, on {result.held_out_samples:,} held-out samples"))
    return [*facts, ("Wrote", str(output))]
