"""`tinyq demo`."""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from tinyq.cli import options, phrases
from tinyq.cli.output import print_facts, print_json, progress_bar, say


@options.command
@click.option("-o", "--output", type=options.PATH, metavar="DIR", help="Leave digits.tflite, .npz, .c and .h there.")
@options.target
@options.board
@options.device
@options.as_json
def demo(output: Path | None, as_json: bool, **settings: Any) -> int:
    """Convert, build, run and verify the packaged example, by default on an emulated Cortex-M4.

    \b
    Example:
      tinyq demo -o .
    """
    from tinyq.workflows.demo import demo

    with progress_bar("Building and running") as progress:
        done = demo(output, progress=progress, **options.given(settings))
    program, verdict, cost, results = done.program, done.verdict, done.cost, done.results
    if as_json:
        summary = {"exact": verdict.exact, "accuracy": results.accuracy, **phrases.program_fields(program)}
        print_json({**summary, **vars(cost), "device": verdict.device, "mismatch": verdict.mismatch})
        return 0 if verdict.exact else 1
    print_facts(
        [
            ("Model", "digits: a small residual CNN that reads 8x8 handwritten digits"),
            *phrases.device(verdict.device),
            ("Accuracy", phrases.accuracy(results.accuracy or 0, len(results.predictions))),
            *phrases.time(cost.instructions, cost.cycles, verdict.device),
            *phrases.memory(program, cost.stack_bytes, verdict.device.flash_bytes),
            ("Verified", phrases.verdict(verdict)),
        ]
    )
    if not verdict.exact:
        return 1
    _suggest(output)
    return 0


def _quoted(word: str) -> str:
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(word)


def _suggest(output: Path | None) -> None:
    folder = output or Path()
    model, samples = (_quoted(str(folder / f"digits.{suffix}")) for suffix in ("tflite", "npz"))
    suggestions = {
        **({} if output else {"tinyq demo -o .": "copy the example here"}),
        f"tinyq inspect {model}": "layers, RAM and flash",
        f"tinyq convert {model} -o digits --format cmake": "C for your firmware",
        f"tinyq profile {model} {samples} --html digits.html": "where time and memory go",
        "tinyq boards": "boards to verify on, attached or emulated",
    }
    say()
    say("Try next, with this model or your own:")
    for command, purpose in suggestions.items():
        say(f"  {command.ljust(max(map(len, suggestions)))}  # {purpose}")
