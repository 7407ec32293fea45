"""`tinyq inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyq.cli import layer_rows, options, phrases
from tinyq.cli.output import print_facts, print_json, print_table, say, size

if TYPE_CHECKING:
    from tinyq.workflows.footprint import Peak
    from tinyq.workflows.inspect import Inspection, Port

_MOST_ALIKE = 3


@options.command
@options.model
@options.target
@options.board
@options.name
@options.planning
@options.loading
@options.training
@click.option("--measure", is_flag=True, help="Build and run the C, for its stack and its true flash.")
@options.building
@layer_rows.option
@options.as_json
def inspect(model: Path, all_layers: bool, as_json: bool, **settings: Any) -> int:
    """Show MODEL's layers, inputs and outputs, RAM and flash, or everything that blocks its conversion.

    With --board, the exit status is 2 if the model does not fit.

    \b
    Example:
      tinyq inspect kws.tflite --board stm32f746g-disco
      tinyq inspect kws.tflite --measure --cflags=-Os
    """
    from tinyq.workflows.inspect import inspect

    found = inspect(model, **options.given(settings))
    if as_json:
        print_json(found)
    else:
        _print(found, all_layers)
    return 2 if found.board and not found.board.fits else 0


def _print(found: Inspection, all_layers: bool) -> None:
    rows = found.layers if all_layers else layer_rows.folded(found.layers)
    print_table(
        [">#", "Layer", "Output", ">MACs", ">RAM", ">Flash", "Name"],
        [
            (
                x.index,
                x.kind,
                phrases.shape(x.shape),
                x.macs or None,
                x.ram_bytes,
                x.flash_bytes,
                phrases.short_name(x.name),
            )
            for x in rows
        ],
        total=(None, "Total", None, found.macs, found.arena_bytes, found.flash_bytes, None),
    )
    layer_rows.explain(found.layers, rows)
    if found.peak:
        _print_peak(found.peak)
    say()
    built_bytes = found.flash_bytes if found.measured else None
    print_facts(
        [
            (
                "Model",
                f"{found.name} for {found.target}: {phrases.count(len(found.layers), 'layer')}, {found.macs:,} MACs",
            ),
            *((f"Input {index}", _describe_port(port)) for index, port in enumerate(found.inputs)),
            *((f"Output {index}", _describe_port(port)) for index, port in enumerate(found.outputs)),
            *phrases.trains(found.trains),
            *phrases.memory(found, found.stack_bytes, built_bytes, found.tested_stack_bytes),
            *([("Board", phrases.fit(found, found.board))] if found.board else []),
        ]
    )
    if saving := found.quantizing_saves:
        say(
            f"Quantizing the float layers to int8 would save about {size(saving.flash_bytes)} of flash and "
            f"{size(saving.ram_bytes)} of RAM, and let them use the tuned kernels: see `tinyq quantize`."
        )
    elif any(port.dtype == "float32" for port in found.inputs):
        say("With --io int8 the input is given already quantized, in a quarter of the bytes.")


def _print_peak(peak: Peak) -> None:
    manner = ", streamed a few rows at a time" if peak.streamed else ""
    overlap = ", which overlap" if sum(holder.bytes for holder in peak.holders) > peak.bytes else ""
    say()
    say(f"The peak of {size(peak.bytes)} is in {phrases.layer_range(peak.layers)}{manner}. It holds these{overlap}:")
    alike: dict[tuple[str, str, int], list[str]] = {}
    for holder in sorted(peak.holders, key=lambda holder: -holder.bytes):
        key = holder.role, phrases.shape(holder.shape), holder.bytes
        alike.setdefault(key, []).append(phrases.short_name(holder.name, 48))
    rows = []
    for (role, shape, each), names in alike.items():
        if len(names) > _MOST_ALIKE:
            rows.append((role, shape, each * len(names), f"{names[0]} and {len(names) - 1} like it"))
        else:
            rows += [(role, shape, each, name) for name in names]
    print_table(["Role", "Shape", ">Bytes", "Name"], rows)


def _describe_port(port: Port) -> str:
    quantization = "" if port.scale is None else f", scale {port.scale:.9g}, zero point {port.zero_point}"
    return f"{port.dtype} {phrases.shape(port.shape)}{quantization} ({phrases.short_name(port.name)})"
