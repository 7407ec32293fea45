"""`tinyq flash`."""

from pathlib import Path
from typing import Any

import click

from tinyq.cli import options
from tinyq.cli.output import print_facts, print_json, progress_bar, size


@options.command
@options.model
@click.option("--board", metavar="NAME|DIR", required=True, help="A board from `tinyq boards`, or a folder.")
@click.option(
    "-o", "--output", type=options.PATH, metavar="DIR", help="Write the firmware there instead of loading it."
)
@options.target
@options.device
@options.name
@options.planning
@options.loading
@options.training
@options.as_json
def flash(model: Path, as_json: bool, **settings: Any) -> None:
    """Build MODEL with the monitor firmware, and program it into a board.

    verify, run, profile and train do this themselves when the board holds something else.

    \b
    Example:
      tinyq flash kws.tflite --board stm32f746g-disco
    """
    from tinyq.workflows.flash import flash

    with progress_bar("Building and loading"):
        done = flash(model, **options.given(settings))
    if as_json:
        print_json(done)
        return
    if done.files:
        result = "wrote " + ", ".join(map(str, done.files))
    elif done.emulator:
        result = f"starts on {done.emulator}"
    else:
        result = f"programmed with {done.programmer}" if done.programmer else "already up to date"
    firmware = f"{size(done.image_bytes)} with the monitor, build {done.build_hash}"
    print_facts([("Board", done.board), ("Compiler", done.compiler), ("Firmware", firmware), ("Result", result)])
