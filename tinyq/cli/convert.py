"""`tinyq convert`."""

from pathlib import Path
from typing import Any

import click

from tinyq.cli import options, phrases
from tinyq.cli.output import print_facts, print_json, warn
from tinyq.options import FORMATS


@options.command
@options.model
@click.option("-o", "--output", type=options.PATH, metavar="DIR", required=True, help="The folder to write into.")
@options.target
@options.board
@options.name
@options.choice("--format", FORMATS, "The build system")
@options.planning
@options.loading
@options.training
@options.as_json
def convert(model: Path, output: Path, format: str | None, as_json: bool, **settings: Any) -> None:
    """Write MODEL as C. Needs no compiler or emulator, and leaves DIR's other files alone.

    \b
    Example:
      tinyq convert kws.tflite -o build/kws --target cortex-m4 --ram-budget 48K
    """
    from tinyq.workflows.convert import convert, cycle_count
    from tinyq.workflows.footprint import tested_stack_bytes
    from tinyq.workflows.inspect import trained_scheme

    program = convert(model, **options.given(settings))
    paths = program.write(output, format or FORMATS[0])
    scheme = trained_scheme(program)
    if settings["step_cycles"] and (program.longest_step_cycles or 0) > cycle_count(settings["step_cycles"]):
        warn(
            f"the longest step takes more than {settings['step_cycles']} cycles, since a layer cannot be cut so finely"
        )
    if as_json:
        print_json({**phrases.program_fields(program), "trains": scheme, "files": paths})
        return
    names = ", ".join(str(path.relative_to(output)) for path in paths)
    print_facts(
        [
            ("Wrote", f"{names} in {output}"),
            ("Target", program.target),
            *phrases.trains(scheme),
            *phrases.memory(program, tested_stack_bytes=tested_stack_bytes(program)),
        ]
    )
