"""The code for depthwise filters of any size, a channel at a time.

The channel is first copied into a plane of 16-bit scratch, less its zero point, so that neighbours share a word for
SMLAD and padding can be skipped: sideways when the code is written, and above and below by a table of each output
row's kernel rows. Registers: a tile's sums, 2 pointers, a count of kernel rows, and the operands in the rest.
"""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.dsp.rescaling import Rescale
from tinyq.backends.arm.instructions import SIGNED_LOADS, Register, Slot
from tinyq.backends.kernel import OutOfRegisters
from tinyq.integers import ceil_div
from tinyq.ops.window import Axis
from tinyq.targets import Target

_MOST_TILE_MACS = 128  # for a kernel row, to keep the loop small
_COPY_RUN = 8
_Tap = tuple[int, int, int]  # a tile's output, a column of the kernel, and the input's from the tile's origin


@dataclass(frozen=True)
class Plane:
    x: Axis
    kernel_rows: int
    row_dilation: int
    channels: int
    multiplier: int
    zero_point: int  # to take off, or 0 where there is no padding and it is folded into the starts
    rescale: Rescale
    core: Target
    input_bytes: int
    tile: int = 1
    by_weight: bool = False  # whether to hold inputs while weights pass, or the reverse

    @property
    def row_bytes(self) -> int:
        return (self.x.size + 1) // 2 * 4

    @property
    def weight_row_bytes(self) -> int:
        return (self.x.kernel + 3) // 4 * 4

    @property
    def channel_bytes(self) -> int:
        """Of the table: the start, the other constants, and the weights."""
        return 4 + 4 * self.rescale.words + self.kernel_rows * self.weight_row_bytes


@cache
def plane_function(spec: Plane, widest: int) -> Assembled:
    """With the widest tile that fits the registers. In a long row an even width makes all inner tiles alike."""
    count = spec.x.output_size
    widest = max(1, min(widest, _MOST_TILE_MACS // spec.x.kernel))
    for limit in range(widest, 0, -1):
        tiles = ceil_div(count, limit)
        if tiles > 3 and limit * spec.x.stride % 2 and limit > 1:
            continue
        for by_weight in (False, True):
            with suppress(OutOfRegisters):
                return _assemble(
                    replace(spec, tile=ceil_div(count, tiles) if tiles <= 3 else limit, by_weight=by_weight)
                )
    raise AssertionError("a tile of one output always fits")


def _assemble(spec: Plane) -> Assembled:
    """Trips are rows "copied", output "rows", and "kernel_rows"."""
    summary = f"Depthwise {spec.kernel_rows}x{spec.x.kernel} on {spec.x.size} x {spec.channels}."
    parameters = "const void *input", "const uint32_t *table", "void *output", "const uint16_t *rows", "void *plane"
    asm = ThumbWriter(summary, *parameters, core=spec.core)
    source_slot, table_slot, target_slot, band_slot = map(asm.save, asm.arguments)
    with asm.repeat(spec.channels, on_stack=True):
        source = asm.load(source_slot)
        asm.store(asm.add(source, spec.input_bytes), source_slot)
        _copy_plane(asm, spec, source, asm.load(asm.stacked[0]), asm.load(asm.load(band_slot), 0, "ldrh"))
        with asm.repeat(spec.multiplier, on_stack=True):
            band, target = asm.load(band_slot), asm.load(target_slot)
            rows_left, entry_slot, output_slot = map(asm.save, (asm.load(band, 2, "ldrh"), band, target))
            with asm.count_down(rows_left, "rows"):
                _output_row(asm, spec, entry_slot, table_slot, output_slot)
            table, target = asm.load(table_slot), asm.load(target_slot)
            table, target = asm.add(table, spec.channel_bytes), asm.add(target, spec.rescale.output_bytes)
            asm.store(table, table_slot)
            asm.store(target, target_slot)
    return asm.finish()


def _copy_plane(asm: ThumbWriter, spec: Plane, source: Register, plane: Register, rows: Register) -> None:
    offset = asm.constant((-spec.zero_point & 0xFFFF) * 0x10001) if spec.zero_point else None
    step, load = spec.channels * spec.input_bytes, SIGNED_LOADS[spec.input_bytes]

    def copy(count: int) -> None:
        for run in reversed(range(0, count, _COPY_RUN)):
            columns = range(run, min(run + _COPY_RUN, count))[::-1]
            values = {column: asm.load(source, column * step, load) for column in columns}
            for column in (column for column in columns if column % 2 == 0):
                if column + 1 in values:
                    values[column] = asm.op("pkhbt", values[column], values.pop(column + 1), "lsl #16")
                if offset:
                    values[column] = asm.op("sadd16", values[column], offset)
            for column, value in values.items():
                asm.store(value, plane, 2 * column)
        asm.advance(source, count * step)
        asm.advance(plane, (count + 1) // 2 * 4)

    trips = spec.x.size // _COPY_RUN if spec.x.size > 2 * _COPY_RUN else 0
    with asm.count_down(rows, "copied"):
        if trips:
            with asm.repeat(trips):
                copy(_COPY_RUN)
        copy(spec.x.size - trips * _COPY_RUN)


def _output_row(asm: ThumbWriter, spec: Plane, entry_slot: Slot, table_slot: Slot, output_slot: Slot) -> None:
    x, inside, slots = spec.x, spec.x.taps_inside(), (table_slot, output_slot)

    def tile(first: int) -> tuple[int, list[_Tap]]:
        origin = max(0, first * x.stride - x.pad) // 2 * 2
        outputs = range(first, min(first + spec.tile, x.output_size))
        return origin, [
            (o - first, k, o * x.stride - x.pad + k * x.dilation - origin) for o in outputs for k in inside[o]
        ]

    tiles = [tile(first) for first in range(0, x.output_size, spec.tile)]
    entry, plane, table = asm.load(entry_slot), asm.load(asm.stacked[0]), asm.load(table_slot)
    inputs, weights, count = (asm.load(entry, 4 + 2 * i, "ldrh") for i in range(3))
    inputs, weights = asm.op("adds", inputs, plane), asm.op("adds", weights, table)
    asm.store(asm.add(entry, 6), entry_slot)
    if len(tiles) == 1:
        asm.add(inputs, 2 * tiles[0][0], into=inputs)
        _store_tile(asm, spec, _sum_tile(asm, spec, tiles[0][1], inputs, weights, count, table_slot), *slots)
        return
    saved = [asm.save(value) for value in (inputs, weights, count)]
    moved = 0
    for taps, run in groupby(tiles, lambda tile: tile[1]):
        origins = [origin for origin, _ in run]
        step = origins[1] - origins[0] if len(origins) > 1 else 0
        with asm.repeat(len(origins), on_stack=True):
            inputs, weights, count = map(asm.load, saved)
            if step:
                asm.store(asm.add(inputs, 2 * step), saved[0])
            asm.add(inputs, 2 * (origins[0] - moved), into=inputs)
            _store_tile(asm, spec, _sum_tile(asm, spec, taps, inputs, weights, count, table_slot), *slots)
        moved += step * len(origins)


def _sum_tile(
    asm: ThumbWriter,
    spec: Plane,
    taps: list[_Tap],
    inputs: Register,
    weights: Register,
    count: Register,
    table_slot: Slot,
) -> list[Register]:
    table = asm.load(table_slot)
    sums = [asm.load(table) for _ in range(taps[-1][0] + 1)]
    with asm.count_down(count, "kernel_rows") if spec.kernel_rows > 1 else nullcontext():
        _kernel_row(asm, spec, taps, inputs, weights, sums)
        if spec.kernel_rows > 1:
            asm.advance(inputs, spec.row_dilation * spec.row_bytes)
            asm.advance(weights, spec.weight_row_bytes)
    return sums


def _store_tile(asm: ThumbWriter, spec: Plane, sums: list[Register], table_slot: Slot, output_slot: Slot) -> None:
    table, output = asm.load(table_slot), asm.load(output_slot)
    constants = [asm.load(table, 4 + 4 * index) for index in range(spec.rescale.words)]
    constants += spec.rescale.spare_constants(asm)
    results = [spec.rescale.apply(asm, total, constants) for total in sums]
    pixel_bytes = spec.channels * spec.multiplier * spec.rescale.output_bytes
    for index, result in reversed(list(enumerate(results))):
        asm.store(result, output, index * pixel_bytes, spec.rescale.store)
    asm.advance(output, len(sums) * pixel_bytes)
    asm.store(output, output_slot)


def _kernel_row(
    asm: ThumbWriter, spec: Plane, taps: list[_Tap], inputs: Register, weights: Register, sums: list[Register]
) -> None:
    @cache
    def word(base: Register, index: int) -> Register:
        return asm.load(base, 4 * index)

    @cache
    def pair(k: int) -> Register:
        """Weights k and k + 1: in that order if k is even, and the other way round if it is odd."""
        if k % 2:
            return asm.op("pkhbt", pair(k + 1), pair(k - 1))
        return asm.op("sxtb16", word(weights, k // 4), *["ror #8"] * (k % 4 // 2))

    present = set(taps)
    ordered = sorted(taps, key=(lambda t: (t[1], t[2])) if spec.by_weight else (lambda t: (t[2] // 2, t[1])))
    for output, k, column in ordered:
        total = sums[output]
        if column % 2 == 0 and (output, k + 1, column + 1) in present:
            asm.op("smladx" if k % 2 else "smlad", word(inputs, column // 2), pair(k), total, into=total)
        elif column % 2 == 0 or (output, k - 1, column - 1) not in present:
            halves = "bt"[column % 2] + "bt"[k % 2]
            asm.op(f"smla{halves}", word(inputs, column // 2), pair(k - k % 2), total, into=total)
