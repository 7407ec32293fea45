"""`tinyq profile`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyq.chips import CHIPS
from tinyq.cli import layer_rows, options, phrases
from tinyq.cli.output import print_facts, print_json, print_table, progress_bar, say
from tinyq.formats.atomic import write_file

if TYPE_CHECKING:
    from tinyq.workflows.profile import Profile


@options.command
@options.model
@options.optional_inputs
@click.option("--html", type=options.PATH, metavar="FILE", help="Also write one self-contained page with charts.")
@options.target
@options.board
@options.choice("--chip", list(CHIPS), "Estimate time on this chip", "the core with no wait states")
@options.device
@options.name
@options.planning
@options.loading
@options.training
@options.sampling
@layer_rows.option
@options.as_json
def profile(
    model: Path,
    inputs: Path | None,
    html: Path | None,
    all_layers: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Show each of MODEL's layers with its instructions, cycles, time, MACs, RAM and flash.

    With INPUTS, also the share of its outputs that saturate on them. With --update, a training step is shown.

    \b
    Example:
      tinyq profile kws.tflite test.npz --html kws.html
      tinyq profile kws.tflite --board nucleo-f446re --emulate
    """
    from tinyq.workflows.profile import profile

    options.protect(html, model, inputs)
    loaded = options.load_model(model, settings)
    data = options.read_inputs(loaded, inputs) if inputs else None
    with progress_bar("Profiling") as progress:
        found = profile(loaded, data, progress=progress, **options.given(settings))
    if html:
        from tinyq.cli.report import report_html

        write_file(html, report_html(found))
    if as_json:
        print_json({key: value for key, value in vars(found).items() if key != "program"})
        return
    _print_layers(found, all_layers)
    say()
    print_facts([*phrases.profile(found), *([("Wrote", str(html))] if html else [])])


def _print_layers(found: Profile, all_layers: bool) -> None:
    """Columns that the device cannot fill are left out."""
    layers = found.layers if all_layers else layer_rows.folded(found.layers)
    whole = found.cycles or found.instructions
    times = [layer.cycles if found.cycles else layer.instructions for layer in layers]
    rows: list[Any] = [*layers, found]
    columns: dict[str, list[object]] = {
        ">#": [*(layer.index for layer in layers), None],
        "Layer": [*(layer.kind for layer in layers), "Total"],
        ">Instructions": [row.instructions for row in rows],
        f">Cycles\n({found.cycles_are})": [row.cycles for row in rows],
        f">ms\n({found.cycles_are})": [phrases.milliseconds(row.milliseconds) or None for row in rows],
        ">Share": [*(f"{time / whole:.1%}" if time and whole else None for time in times), None],
        ">Portable\nC": [phrases.part(row.portable_share) or None for row in rows],
        ">MACs": [row.macs or None for row in rows],
        ">RAM": [*(layer.ram_bytes for layer in layers), found.arena_bytes],
        ">Flash": [row.flash_bytes for row in rows],
    }
    if not found.seeded:
        columns[">Saturated"] = [*(None if x.saturated is None else f"{x.saturated:.1%}" for x in layers), None]
    filled = {heading: cells for heading, cells in columns.items() if any(cell is not None for cell in cells)}
    *body, total = zip(*filled.values(), strict=True)
    print_table(list(filled), body, total)
    layer_rows.explain(found.layers, layers)
