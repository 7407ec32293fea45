"""Multiplies patches by weights with register tiles, which read the patches where they lie."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinyq.backends.kernel import OutOfRegisters
from tinyq.backends.riscv.patches import Arguments, PatchSource
from tinyq.backends.riscv.scaling import Constants, Form, family
from tinyq.backends.riscv.tiles import tile_function
from tinyq.backends.riscv.tiling import Tiling
from tinyq.codegen.text import loops
from tinyq.codegen.unit import Unit
from tinyq.graph import Array
from tinyq.integers import ceil_div

_FAST_LOOP_INSTRUCTIONS, _SMALL_LOOP_INSTRUCTIONS = 170, 50
_SHORT_RUN = 24  # pixels, below which a last tile that repeats some of them is a large share of the work


def _shapes(constants: Constants, run: int) -> list[tuple[int, int]]:
    """(pixels, channels): as many sums as leave registers for their operands, in shapes that suit most runs."""
    scaling = constants.scaling
    if scaling.input_bytes > 1:
        return [(2, 4)] if run > 1 else [(1, 8), (1, 4)]
    if run > 2 or (run == 2 and scaling.simd):
        pairs = [2] * (scaling.simd and run < _SHORT_RUN and run % 2 == 0 and run % 4 * (run % 3) > 0)
        return [(pixels, 4) for pixels in dict.fromkeys((min(run, 4), min(run, 3), *pairs))]
    return [(1, 16), (1, 8)] if scaling.simd and len(constants.biases) >= 16 else [(run, 8)]


def tile_methods(source: PatchSource, constants: Constants, height: int) -> Iterator["TileMethod"]:
    """The methods worth offering for strips of up to `height` rows."""
    run = source.width * (1 if source.row_gap else height)
    methods = [TileMethod(source, constants, *tile) for tile in _shapes(constants, run)]
    methods = [method for method in methods if method.fits_registers()]
    yield from methods
    if methods and run > 1:  # dense layers all share one function, which a second size would only add to
        best = min(methods, key=lambda method: method.cycles(height, height))
        if (small := replace(best, loop_instructions=_SMALL_LOOP_INSTRUCTIONS)).fits_registers():
            yield small


@dataclass(frozen=True)
class TileMethod:
    source: PatchSource
    constants: Constants
    pixels: int
    channels: int
    loop_instructions: int = _FAST_LOOP_INSTRUCTIONS
    scratch_bytes: int = 0

    @property
    def name(self) -> str:
        return f"{family(self.constants.scaling.target)} convolution {self.pixels}x{self.channels}"

    @cached_property
    def _parts(self) -> list[Tiling]:
        """The tilings of a group's channels: whole tiles, and then the rest."""
        scaling, total = self.constants.scaling, len(self.constants.biases)
        blocks, rest = divmod(total // self.source.groups, self.channels)
        whole = Tiling(
            scaling,
            self.source.patches,
            self.pixels,
            self.channels,
            blocks,
            output_channels=total,
            word_aligned=total // self.source.groups * scaling.item_bytes % 4 == 0,
            uniform=scaling.form is not Form.RAW and self.constants.is_uniform,
            ragged=self.source.width % self.pixels > 0,
            loop_instructions=self.loop_instructions,
        )
        last = replace(whole, channels=rest, blocks=1, loop_instructions=_SMALL_LOOP_INSTRUCTIONS)
        return [part for part in (whole, last) if part.blocks * part.channels]

    def _parts_for(self, shortest: int) -> list[Tiling]:
        """A run too short for the tile gets a narrower one, which reads the same records."""
        run = self.source.width * (1 if self.source.row_gap else shortest)
        return self._parts if run >= self.pixels else [replace(part, pixels=run, ragged=True) for part in self._parts]

    def _joins_rows(self, parts: list[Tiling]) -> bool:
        return not self.source.row_gap and parts[0].pixels > 1

    def fits_registers(self) -> bool:
        try:
            for part in self._parts:
                tile_function(part)
        except OutOfRegisters:
            return False
        return True

    @property
    def flash_bytes(self) -> int:
        return sum(tile_function(part).flash_bytes + self.source.groups * part.constant_bytes for part in self._parts)

    def cycles(self, height: int, shortest: int) -> int:
        parts = self._parts_for(shortest)
        runs = 1 if self._joins_rows(parts) else height
        tiles = ceil_div(height * self.source.width // runs, parts[0].pixels)
        counts = (tile_function(part).cycles(tiles=tiles, blocks=part.blocks, rounds=part.rounds) for part in parts)
        return self.source.groups * runs * sum(counts)

    @cached_property
    def _records(self) -> Array:
        packed, channel = [], 0
        for part in self._parts * self.source.groups:
            packed.append(part.pack(self.constants, channel))
            channel += part.blocks * part.channels
        return np.concatenate(packed)

    def emit(self, unit: Unit, arguments: Arguments, shortest: int) -> str:
        source, parts = self.source, self._parts_for(shortest)
        patch, target, records = arguments.patch, arguments.output, unit.constant("records", self._records)
        pixels, trips = f"{arguments.height} * {source.width}", {}
        if not self._joins_rows(parts) and arguments.height != "1":
            pixels, trips = str(source.width), {"row": arguments.height}
            patch += f" + row * {source.window.y.stride * source.row_bytes}"
            target += f" + row * {source.width * parts[0].pixel_bytes}"
        if source.strip and source.groups > 1:
            trips["group"] = str(source.groups)
            patch += f" + group * {source.strip.group_stride}"
            target += f" + group * {parts[0].pixel_bytes // source.groups}"
            records += f" + group * {len(self._records) // source.groups}"
        calls = []
        for part in parts:
            counts = pixels if part.pixels > 1 else f"{part.blocks}, {part.rounds}"
            calls.append(f"{tile_function(part).define(unit)}({patch}, {target}, {records}, {counts});")
            target += f" + {part.blocks * part.channels * part.scaling.item_bytes}"
            records += f" + {part.constant_bytes // 4}"
        return loops(trips, "\n".join(calls))
