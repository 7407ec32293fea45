"""`tinyq verify`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyq.cli import options, phrases
from tinyq.cli.output import print_facts, print_json, progress_bar, say, size
from tinyq.errors import Error
from tinyq.formats.atomic import write_file
from tinyq.formats.junit import Case, junit_xml

if TYPE_CHECKING:
    from tinyq.workflows.verify import Verdict


@options.command
@options.model
@options.optional_inputs
@options.target
@options.board
@options.device
@options.planning
@options.loading
@options.training
@options.name
@options.sampling
@click.option("--junit", type=options.PATH, metavar="FILE", help="Also write JUnit XML, with a test for each layer.")
@options.as_json
def verify(
    model: Path,
    inputs: Path | None,
    junit: Path | None,
    as_json: bool,
    **settings: Any,
) -> int:
    """Build MODEL's C, run it on INPUTS or on seeded noise, and compare every step with the reference.

    Without INPUTS it runs 4 samples. The exit status is 1 at the first difference.

    \b
    Example:
      tinyq verify kws.tflite --target cortex-m7
      tinyq verify kws.tflite test.npz --board stm32f746g-disco --port /dev/ttyACM0
    """
    from tinyq.model import name_from_path
    from tinyq.workflows.verify import verify

    options.protect(junit, model, inputs)
    suite = f"tinyq.verify.{name_from_path(model)}"
    try:
        loaded = options.load_model(model, settings)
        data = options.read_inputs(loaded, inputs) if inputs else None
        with progress_bar("Verifying") as progress:
            verdict = verify(loaded, data, progress=progress, **options.given(settings))
    except Error as error:
        if junit:  # or CI would show the last run's results
            write_file(junit, junit_xml(suite, [Case("build and run", error=str(error))], {}))
        raise
    if junit:
        write_file(junit, junit_xml(suite, _cases(verdict), dict(phrases.device(verdict.device))))
    if as_json:
        print_json({"exact": verdict.exact, **vars(verdict)})
    else:
        _print(verdict)
    return 0 if verdict.exact else 1


def _cases(verdict: Verdict) -> list[Case]:
    failures = {verdict.mismatch.layer: str(verdict.mismatch)} if verdict.mismatch else {}
    layers = sorted({*verdict.layers, *failures}, key=lambda layer: layer.index)
    return [Case(str(layer), failure=failures.get(layer)) for layer in layers] or [Case("outputs")]


def _print(verdict: Verdict) -> None:
    facts, mismatch = phrases.device(verdict.device), verdict.mismatch
    if verdict.stack_bytes is not None:
        facts.append(("Stack", size(verdict.stack_bytes)))
    if mismatch is None:
        print_facts(facts)
        say(phrases.verdict(verdict).capitalize() + ".", color="green")
        return
    print_facts(
        [
            *facts,
            ("Tensor", mismatch.tensor),
            (
                "Element",
                f"{list(mismatch.element)}, the first of {mismatch.differing:,} wrong in {mismatch.compared:,}",
            ),
            ("Expected", str(mismatch.expected)),
            ("Found", str(mismatch.found)),
        ]
    )
    say(
        f"Mismatch: {mismatch.layer} is the first to differ from the reference, on sample {mismatch.sample}.",
        color="red",
    )
