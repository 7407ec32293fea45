"""Convolutions and dense layers: which tiles to use, and how their inputs reach them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tinyq.backends.analysis import constant_filter
from tinyq.backends.arm.assembler import LARGEST_OFFSET, Assembled
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.dsp.copying import PIECE_BYTES, copy_rows
from tinyq.backends.arm.dsp.drivers import call_driver, strip_driver
from tinyq.backends.arm.dsp.rescaling import Method
from tinyq.backends.arm.dsp.strips import Strip, strip_for
from tinyq.backends.arm.dsp.tiles import Feed, Tile, multiply
from tinyq.backends.arm.dsp.weights import Blocks, arrange
from tinyq.backends.arm.dsp.widening import widen_columns, widened_order
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.waits import code_wait, data_wait
from tinyq.codegen.text import at
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.integers import ceil_div, round_up
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.targets import Feature, Target

_LOOP_BYTES = (560, 160)  # of multiplying, spelled out; the first usually leaves a whole tile's loop within 1 KB
_SHRINK_BYTES = 110  # what is taken off that, where a long rescaling or odd steps would overfill the cache
_BYTES_A_SUM = 6.5  # of code, for each sum in each step
_DENSE_WORDS = 8  # a turn of the loop that dense layers of any length share
_MOST_COPIED_BYTES = 20 << 10
_STRIP_MACS = (40_000, 6_000, 0)  # the work that makes a strip's overheads negligible, tolerable, or ignores them


@cache
def _priced(tile: Tile) -> Assembled:
    return multiply(replace(tile, layout=replace(tile.layout, rescale=tile.layout.rescale.typical)))


@dataclass(frozen=True, eq=False)
class _Tiling:
    """Pairs of pixels, and a slower function for one that is left over."""

    blocks: Blocks
    pair: Tile | None
    single: Tile
    in_ram: bool = False  # whether the table, which every tile reads, is first copied to the start of scratch

    def cycles(self, pixels: int) -> int:
        pairs, singles = divmod(pixels, 2) if self.pair else (0, pixels)
        uses = ((self.pair, pairs), (self.single, singles))
        return sum(_priced(p).cycles(tiles=tiles, blocks=self.blocks.count) for p, tiles in uses if p and tiles)

    @cached_property
    def table_bytes(self) -> int:
        groups, single = len(self.blocks.weights), self.single
        return groups * self.blocks.table_bytes(
            single.words * len(single.taps) * (4 if single.feed is Feed.BYTES else 2)
        )

    @cached_property
    def ram_bytes(self) -> int:
        return round_up(self.table_bytes, PIECE_BYTES) * self.in_ram

    def table_cycles(self, pixels: int) -> int:
        """What it costs to get the table out of flash."""
        core = self.single.core
        if self.in_ram:
            return data_wait(core, self.ram_bytes) + _copy(core).cycles(rows=self.ram_bytes // PIECE_BYTES)
        passes = ceil_div(pixels, 2) if self.pair else pixels
        switches = self.table_bytes * passes // 8 * (not core.has(Feature.DUAL_ISSUE))  # between the two buses
        return data_wait(core, self.table_bytes, passes) + switches

    @property
    def setup_cycles(self) -> int:
        return self.table_cycles(0) * self.in_ram

    def place_table(self, unit: Unit, node: Node, call: Call, table: Array) -> tuple[str, str, Call]:
        """The statement that copies the table, if any; the table's name; and the call with the scratch that is left."""
        if not self.in_ram:
            return "", layer_table(unit, node, table), call
        name = layer_table(unit, node, np.pad(table.ravel(), (0, self.ram_bytes // 4 - table.size)))
        copy = call_to(unit, "copy", _copy(self.single.core), name, call.scratch, self.ram_bytes // PIECE_BYTES)
        rest = replace(call, scratch=f"{call.scratch} + {self.ram_bytes}")
        return f"{copy}\n" * (not call.is_set_up), f"(const uint32_t *)(void *){call.scratch}", rest

    def code_bytes(self, leaves_one: bool) -> int:
        return sum(
            _priced(p).code_bytes for p in (self.pair, self.single if leaves_one or not self.pair else None) if p
        )

    @cached_property
    def scratch_bytes(self) -> int:
        return 4 * self.single.words * (2 if self.pair else 1) * (self.single.feed is Feed.COPY)


def _copy(core: Target) -> Assembled:
    return copy_rows(PIECE_BYTES, PIECE_BYTES, PIECE_BYTES, core)


def _tilings(blocks: Blocks, single: Tile, in_pairs: bool, pixels: int) -> Iterator[_Tiling]:
    quick, small = (_tiling(blocks, single, in_pairs, loop_bytes) for loop_bytes in _LOOP_BYTES)
    for step in (1, 2):
        shorter = _tiling(blocks, single, in_pairs, _LOOP_BYTES[0] - step * _SHRINK_BYTES)
        if _priced(quick.pair or quick.single).code_bytes > 1024 and shorter.cycles(pixels) < quick.cycles(pixels):
            quick = shorter
    yield from (quick, small)
    if pixels > 2 and quick.table_bytes <= _MOST_COPIED_BYTES:
        yield replace(quick, in_ram=True)


def _tiling(blocks: Blocks, single: Tile, in_pairs: bool, loop_bytes: int) -> _Tiling:
    def unrolled(tile: Tile, code_bytes: int) -> Tile:
        steps = len(tile.taps) * (2 if tile.feed is Feed.BYTES else 1)
        return replace(
            tile, unroll=max(1, round(code_bytes / (_BYTES_A_SUM * tile.pixels * blocks.layout.lanes * steps)))
        )

    if not in_pairs:
        return _Tiling(blocks, None, unrolled(single, loop_bytes))
    pair = replace(single, pixels=2, channels=int(blocks.advances.sum()))
    return _Tiling(blocks, unrolled(pair, loop_bytes), unrolled(single, loop_bytes // 4))


def _lanes(channels: int, in_pairs: bool) -> int:
    """The widest tile that wastes little on channels computed twice."""
    choices = (4, 2) if in_pairs else (8, 6, 4, 2)
    return min(choices, key=lambda lanes: ceil_div(channels, lanes) * (2 * lanes + 2))


def convolution_kernels(node: Node, core: Target, lookup: Array | None = None) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Convolution | Depthwise) or not (constants := constant_filter(node, or_int16=True)):
        return
    weights, bias = constants
    window, size = op.window, node.inputs[0].dtype.itemsize
    if isinstance(op, Convolution):
        filters = weights.reshape(op.groups, len(bias) // op.groups, -1)
    elif window.channels == 1:
        filters = weights.reshape(1, window.taps, -1).swapaxes(1, 2)
    else:
        return
    groups, channels, depth = filters.shape
    is_whole = window.output_pixels == 1 and depth == node.inputs[0].size and not window.is_padded
    is_flat = groups == 1 and (window.is_pointwise or is_whole)
    strip = None if is_flat else replace(strip_for(window, groups), input_bytes=size)
    pixels, halfwords = (strip.window.x.output_size, strip.pixel_halfwords) if strip else (window.output_pixels, depth)
    in_pairs = pixels > 1 and 4 * halfwords < LARGEST_OFFSET  # one pointer must reach both pixels
    lanes = _lanes(channels, in_pairs)
    blocks = arrange(op, filters, bias, size, lanes, lookup)
    if (
        blocks
        and lanes == 8
        and channels > 64
        and depth % (2 * _DENSE_WORDS)
        and blocks.layout.rescale.method is Method.STEEP
    ):
        # Eight such long rescalings, and the steps that a loop leaves over, would crowd the loop out of the cache.
        blocks = arrange(op, filters, bias, size, 6, lookup)
    if blocks is None:
        return
    tile = Tile(blocks.layout, core, input_bytes=size)
    if strip:
        taps, words = strip.reads
        single = replace(tile, words=words, taps=taps, pixel_bytes=2 * halfwords, output_gap=channels * (groups - 1))
        widths = sorted({min(pixels, 2 + macs // (channels * depth) // 2 * 2) for macs in _STRIP_MACS})
        for tiling in _tilings(blocks, single, in_pairs, window.output_pixels):
            yield from (_windowed(node, tiling, replace(strip, pixels=width)) for width in widths)
        return
    if size == 2:  # already as wide as a strip; a copy aligns an odd depth, and lets the output overwrite the input
        for feed in [Feed.COPY, *[Feed.STRIP] * (depth % 2 == 0 or pixels == 1)]:
            single = replace(tile, feed=feed, words=(depth + 1) // 2, pixel_bytes=2 * depth)
            yield from (_pointwise(node, tiling) for tiling in _tilings(blocks, single, in_pairs, pixels))
        return
    if pixels == 1 and depth % (2 * _DENSE_WORDS) == 0 and depth > 2 * _DENSE_WORDS:
        yield _dense(node, blocks, replace(tile, unroll=_DENSE_WORDS))
    else:
        single = replace(tile, feed=Feed.COPY, words=(depth + 1) // 2, pixel_bytes=depth)
        yield from (_pointwise(node, tiling) for tiling in _tilings(blocks, single, in_pairs, pixels))
    if pixels == 1 and depth % 4 == 0:
        single = replace(tile, feed=Feed.BYTES, words=depth // 4, pixel_bytes=depth)
        yield from (_pointwise(node, _tiling(blocks, single, False, loop_bytes // 2)) for loop_bytes in _LOOP_BYTES)


def _dense(node: Node, blocks: Blocks, tile: Tile) -> Kernel:
    """Dense layers are mostly weights, so the one function for them all is most of what can be saved."""
    depth = node.inputs[0].size
    widen = widen_columns(16, ((0, 0),), 16, 32)

    def emit(unit: Unit, call: Call) -> str:
        table = layer_table(unit, node, blocks.table(widened_order(depth)))
        widened = call_to(unit, "widen", widen, call.input(0), call.scratch, depth // 16)
        arguments = call.scratch, table, call.output(0), 1, at(call.scratch, 2 * depth)
        return f"{widened}\n{call_to(unit, 'multiply', multiply(tile), *arguments)}"

    code = _priced(tile)
    cycles = widen.cycles(columns=depth // 16) + code.cycles(
        tiles=1, blocks=blocks.count, turns=depth // (2 * tile.unroll)
    )
    flash_bytes = widen.code_bytes + code.code_bytes + blocks.table_bytes(depth)
    cycles += data_wait(tile.core, blocks.table_bytes(depth)) + blocks.table_bytes(depth) // 16
    return Kernel("smlad dense", emit, lambda rows: cycles, flash_bytes, lambda rows: 2 * depth, in_place=True)


def _pointwise(node: Node, tiling: _Tiling) -> Kernel:
    assert isinstance(node.op, Convolution | Depthwise)
    width, channels = node.op.window.x.output_size, node.inputs[2].size
    depth = node.inputs[1].size // channels
    order = widened_order(depth, tiling.single.input_bytes) + [-1] * (depth % 2)

    def emit(unit: Unit, call: Call) -> str:
        copy, table, call = tiling.place_table(unit, node, call, tiling.blocks.table(order))
        pixels = len(call.rows) * width
        pairs = pixels // 2 if tiling.pair else 0
        calls = []
        for tile, first, tiles in ((tiling.pair, 0, pairs), (tiling.single, 2 * pairs, pixels - 2 * pairs)):
            if tile and tiles:
                source, target = at(call.input(0), first * depth), at(call.output(0), first * channels)
                scratch = [call.scratch] * (tile.feed is Feed.COPY)
                calls.append(call_to(unit, "multiply", multiply(tile), source, table, target, tiles, *scratch))
        return copy + "\n".join(calls)

    return Kernel(
        "smlad pointwise" + ("" if tiling.scratch_bytes else " without scratch"),
        emit,
        cache(lambda rows: tiling.cycles(rows * width) + tiling.table_cycles(rows * width)),
        tiling.code_bytes(leaves_one=width % 2 == 1) + tiling.table_bytes,
        lambda rows: tiling.ram_bytes + tiling.scratch_bytes,
        in_place=tiling.scratch_bytes > 0 and node.output.nbytes <= node.inputs[0].nbytes,
        setup_cycles=tiling.setup_cycles,
    )


def _windowed(node: Node, tiling: _Tiling, strip: Strip) -> Kernel:
    op, core = node.op, tiling.single.core
    assert isinstance(op, Convolution | Depthwise)
    leaves_one = strip.is_transposed or strip.window.x.output_size % 2 == 1

    def emit(unit: Unit, call: Call) -> str:
        table = tiling.blocks.table(strip.order)
        copy, name, call = tiling.place_table(unit, node, call, table)
        pair = unit.define("multiply", multiply(tiling.pair).text) if tiling.pair else None
        is_all_pairs = not leaves_one or (len(call.rows) == node.row_count and strip.window.x.output_size % 2 == 0)
        single = None if pair and is_all_pairs else unit.define("multiply", multiply(tiling.single).text)
        return copy + call_driver(
            strip_driver(unit, node, strip, pair, single, table.shape[1]), name, call, op.window.y
        )

    hot_bytes = tiling.code_bytes(leaves_one=False) + strip.hot_code_bytes

    def cycles(rows: int) -> int:
        waits = tiling.table_cycles(rows * op.window.x.output_size) + code_wait(core, hot_bytes, strip.count(rows))
        return strip.cycles(rows, tiling.cycles) + waits

    return Kernel(
        f"smlad strips of {strip.pixels}",
        emit,
        cache(cycles),
        tiling.code_bytes(leaves_one) + strip.code_bytes + tiling.table_bytes,
        lambda rows: tiling.ram_bytes + strip.scratch_bytes(rows),
        setup_cycles=tiling.setup_cycles,
    )
