"""Multiplies patches by weights on a scalar core, with pixels packed as `triples` explains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinyq.backends.riscv import triples
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.patches import Arguments, PatchSource
from tinyq.backends.riscv.scaling import Constants, Form, pack_records
from tinyq.backends.riscv.triples import BATCH_CHANNELS, LANE_OFFSET
from tinyq.codegen.unit import SELF, Unit
from tinyq.graph import Array
from tinyq.integers import ceil_div

_TILES = (6, 4), (3, 8)  # pixels, channels
_DRIVER_BYTES = 300
_PIXEL_CYCLES, _CALL_CYCLES = 12, 8  # in the driver
_SHARING = 4  # how many layers are taken to share each function, for want of knowing


def triple_methods(source: PatchSource, constants: Constants) -> Iterator["TripleMethod"]:
    if constants.scaling.simd or source.groups > 1 or source.window.output_pixels < 3:
        return
    weights = constants.weights.reshape(len(constants.weights), -1)
    unroll = 4 if weights.shape[1] % 8 else 8
    weights = np.pad(weights, ((0, 0), (0, -weights.shape[1] % unroll)))
    chunk_steps = _longest_chunk(weights, unroll)
    yield from (TripleMethod(source, constants, weights, unroll, chunk_steps, *tile) for tile in _TILES)


def _longest_chunk(weights: Array, unroll: int) -> int:
    """How many steps of each filter can be summed before a lane might overflow, whatever the input."""
    rounds = abs(weights.astype(np.int16)).reshape(len(weights), -1, unroll).sum(axis=2)
    count = rounds.shape[1]
    lengths = sorted({ceil_div(count, chunks) for chunks in range(1, count + 1)}, reverse=True)
    largest = (np.add.reduceat(rounds, range(0, count, length), axis=1).max() for length in lengths)
    return unroll * next(length for length, most in zip(lengths, largest, strict=True) if 128 * most < LANE_OFFSET)


@dataclass(frozen=True)
class TripleMethod:
    source: PatchSource
    constants: Constants
    weights: Array  # (channels, steps), with zeros up to a multiple of `unroll`
    unroll: int
    chunk_steps: int
    pixels: int
    channels: int

    @property
    def name(self) -> str:
        return f"triple convolution {self.pixels}x{self.channels}"

    @property
    def _chunks(self) -> int:
        return ceil_div(self.weights.shape[1], self.chunk_steps)

    @property
    def _blocks(self) -> int:
        return ceil_div(len(self.weights), self.channels)

    @property
    def _pack_unroll(self) -> int:
        return next(size for size in (4, 3, 1) if self.source.patches.span % size == 0)

    @cached_property
    def _functions(self) -> tuple[Listing, Listing, Listing]:
        scaling = self.constants.scaling
        shared = replace(scaling, zero_point=0) if scaling.form is Form.SIGNED else scaling
        return (
            triples.pack_function(scaling.target, self.pixels, self._pack_unroll),
            triples.multiply_function(scaling.target, self.pixels, self.channels, self.unroll),
            triples.finish_function(shared, self.pixels, self._chunks > 1),
        )

    @property
    def flash_bytes(self) -> int:
        constant_bytes = self._blocks * self.channels * self.weights.shape[1] + 9 * len(self.weights)
        return constant_bytes + _DRIVER_BYTES + sum(function.flash_bytes for function in self._functions) // _SHARING

    @property
    def scratch_bytes(self) -> int:
        return 4 * triples.words_for(self.pixels) * (self.weights.shape[1] + self._chunks * BATCH_CHANNELS)

    @cached_property
    def _tile_cycles(self) -> float:
        (channels, steps), patches, chunks = self.weights.shape, self.source.patches, self._chunks
        pack, multiply, finish = self._functions
        batches = ceil_div(channels, BATCH_CHANNELS)
        each_chunk = multiply.cycles(blocks=self._blocks / batches, rounds=steps / chunks / self.unroll)
        each_batch = chunks * (each_chunk + _CALL_CYCLES)
        each_batch += finish.cycles(channels=channels / batches, chunks=chunks) + _CALL_CYCLES
        packing = pack.cycles(rows=patches.rows, rounds=patches.span // self._pack_unroll)
        return self.pixels * _PIXEL_CYCLES + packing + batches * each_batch

    def cycles(self, height: int, shortest: int) -> int:
        return 40 + round(ceil_div(height * self.source.width, self.pixels) * self._tile_cycles)

    @cached_property
    def _ordered_weights(self) -> Array:
        """The weights by batch, chunk, block, step and channel."""
        weights = np.pad(self.weights, ((0, -len(self.weights) % self.channels), (0, 0)))
        blocks = weights.reshape(self._blocks, self.channels, -1).transpose(0, 2, 1)
        size = BATCH_CHANNELS // self.channels
        pieces = [
            blocks[first : first + size, step : step + self.chunk_steps]
            for first in range(0, self._blocks, size)
            for step in range(0, weights.shape[1], self.chunk_steps)
        ]
        return np.concatenate(pieces, axis=None)

    def emit(self, unit: Unit, arguments: Arguments, shortest: int) -> str:
        constants = self.constants
        biases = (constants.biases.astype(np.int64) - self._chunks * LANE_OFFSET).astype("<i4")
        weights = unit.constant("weights", self._ordered_weights)
        records = unit.constant("records", pack_records(biases, constants.multipliers).ravel())
        shifts = unit.constant("shifts", constants.shifts) if constants.shifts.size else f"(const uint8_t *){records}"
        return (
            f"{self._driver(unit)}({arguments.patch}, {arguments.output}, {arguments.height} * {self.source.width}, "
            f"{weights}, {records}, {shifts}, {arguments.scratch});"
        )

    def _driver(self, unit: Unit) -> str:
        (channels, steps), scaling, patches = self.weights.shape, self.constants.scaling, self.source.patches
        pack, multiply, finish = (function.define(unit) for function in self._functions)
        words, pixels = triples.words_for(self.pixels), self.pixels
        record_words = 1 + self.constants.multipliers.shape[1]
        stride = str(patches.pixel_stride)
        if self.source.row_gap:
            stride = f"pixels % {self.source.width} ? {stride} : {patches.pixel_stride + self.source.row_gap}"
        text = f"""
/* {steps} inputs to {channels} channels, {pixels} pixels at a time; the last pixel fills up the last tile */
__attribute__((noinline)) static void {SELF}(const int8_t *patch, uint8_t *output, int32_t pixels,
    const int8_t *weights, const uint32_t *records, const uint8_t *shifts, void *scratch)
{{
    uint32_t *packed = (uint32_t *)scratch, *sums = packed + {words * steps};
    while (pixels > 0) {{
        const int8_t *patches[{pixels}], *next = weights;
        uint8_t *outputs[{pixels}];
        for (int i = 0; i < {pixels}; i++) {{
            patches[i] = patch;
            outputs[i] = output;
            if (--pixels > 0) {{
                patch += {stride};
                output += {channels * scaling.item_bytes};
            }}
        }}
        {pack}(patches, packed, {patches.rows}, {patches.span}, {patches.row_stride - patches.span});
        for (int32_t first = 0; first < {channels}; first += {BATCH_CHANNELS}) {{
            const int32_t count = {channels} - first < {BATCH_CHANNELS} ? {channels} - first : {BATCH_CHANNELS};
            const int32_t blocks = (count + {self.channels - 1}) >> {self.channels.bit_length() - 1};
            for (int32_t chunk = 0; chunk < {self._chunks}; chunk++) {{
                const int32_t done = chunk * {self.chunk_steps};
                const int32_t steps = {steps} - done < {self.chunk_steps} ? {steps} - done : {self.chunk_steps};
                {multiply}(packed + done * {words}, next, sums + chunk * {words * BATCH_CHANNELS}, steps, blocks);
                next += steps * blocks * {self.channels};
            }}
            {finish}(outputs, first * {scaling.item_bytes}, sums, records + first * {record_words},
                shifts + first * {scaling.shift_bytes}, count, {self._chunks}, {scaling.zero_point});
        }}
    }}
}}"""
        return unit.define("triples", text)
