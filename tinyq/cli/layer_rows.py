"""Keeps a table of layers short: those that cost nothing are left out, and an unrolled layer's steps share rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tinyq.cli import phrases
from tinyq.cli.output import say

if TYPE_CHECKING:
    from tinyq.workflows.footprint import LayerFootprint

Row = TypeVar("Row", bound="LayerFootprint")

option = click.option("--all-layers", is_flag=True, help="Give every layer a row, even a free or repeated one.")

_SUMMED = ("macs", "flash_bytes", "instructions", "cycles", "milliseconds")


def folded(layers: Sequence[Row]) -> list[Row]:
    groups: dict[int, list[Row]] = {}
    for layer in layers:
        if not _is_free(layer):
            groups.setdefault(layer.index if layer.repeats is None else layer.repeats, []).append(layer)
    return [_merged(group) if len(group) > 1 else group[0] for group in groups.values()]


def explain(layers: Sequence[Row], rows: Sequence[Row]) -> None:
    """Says what `folded` did to the table above."""
    if len(rows) == len(layers):
        return
    free, notes = [layer.kind for layer in layers if _is_free(layer)], []
    if free:
        notes.append(f"Not shown: {phrases.count(len(free), 'layer')} with no cost ({', '.join(dict.fromkeys(free))}).")
    if len(rows) + len(free) < len(layers):
        notes.append("A row with xN adds up N like layers of unrolled steps.")
    say(" ".join([*notes, "--all-layers lists each."]))


def _is_free(layer: LayerFootprint) -> bool:
    return layer.ram_bytes is None and not any(getattr(layer, name, None) for name in _SUMMED)


def _merged(group: Sequence[Row]) -> Row:
    def known(name: str) -> list[Any]:
        return [value for layer in group if (value := getattr(layer, name, None)) is not None]

    totals: dict[str, Any] = {name: sum(known(name)) for name in _SUMMED if known(name)}
    totals |= {name: sum(known(name)) / len(known(name)) for name in ("portable_share", "saturated") if known(name)}
    kind = f"{group[0].kind} x{len(group)}"
    return replace(group[0], kind=kind, ram_bytes=max(known("ram_bytes"), default=None), **totals)
