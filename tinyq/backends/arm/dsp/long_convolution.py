"""Convolutions by `long_products`: their tables, and the strips of pixels that pass through scratch.

Scratch holds the spread weights, then a padded copy of a few input rows if the window needs padding, then a strip's
triples. Either all the weights are spread once, or, where they are many, a block at a time for each strip.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.dsp.copying import PIECE_BYTES, copy_rows, fill
from tinyq.backends.arm.dsp.drivers import call_driver, define_driver
from tinyq.backends.arm.dsp.long_products import (
    FIELD_BITS,
    HEAD_WORDS,
    LANES,
    MIDDLE,
    PIXELS,
    LongTile,
    Patches,
    multiply,
    spread_blocks,
    spread_pixels,
)
from tinyq.backends.arm.dsp.rescaling import (
    LOOKUP_WORDS,
    Rescaling,
    as_line,
    choose_rescaling,
    low_words,
    without_idle_weights,
)
from tinyq.backends.kernel import Call, Kernel, OutOfRegisters
from tinyq.backends.waits import code_wait, data_wait
from tinyq.codegen.text import at, block, loop
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.integers import ceil_div, round_up
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.window import Window
from tinyq.targets import Target

_SCRATCH_BYTES = (28 << 10, 14 << 10, 7 << 10, 7 << 9)  # the sizes that offers aim to keep within
_DEPTHS = range(8, 2049)
_FEWEST_PIXELS = 5  # to share the cost of spreading the weights
_ENOUGH_MACS = 250_000  # in a strip, for its overheads to vanish once the weights stay spread
_STRIP_CYCLES, _DRIVER_BYTES, _PADDING_BYTES = 30, 110, 110  # of the compiled C


def long_convolution_kernels(node: Node, core: Target, lookup: Array | None = None) -> Iterator[Kernel]:
    op = node.op
    if (
        not isinstance(op, Convolution | Depthwise)
        or node.output.dtype != np.int8
        or not (found := constant_filter(node))
    ):
        return
    window, channels = op.window, len(found[1])
    if (op.groups if isinstance(op, Convolution) else window.channels) > 1 or window.x.reach > window.x.kernel:
        return
    filters = found[0].reshape(channels, -1) if isinstance(op, Convolution) else found[0].reshape(-1, channels).T
    if channels < LANES or window.output_pixels < _FEWEST_PIXELS or filters.shape[1] not in _DEPTHS:
        return
    if not (arranged := _arrange(op, filters, found[1], core, lookup)):
        return
    with suppress(OutOfRegisters):  # as the steepest scales are
        ways = (True, False) if lookup is None else (False,)  # spread weights have lost the head of their table
        plans = (_Strips(node, window, *arranged, spreads_once) for spreads_once in ways)
        yield from [sized.kernel() for plan in plans for sized in plan.sizes()]


def _arrange(
    op: Filter, filters: Array, bias: Array, core: Target, lookup: Array | None
) -> tuple[LongTile, Callable[[], Array]] | None:
    """The tile that these weights allow, and what makes their table."""
    assert op.requantization
    channels, depth = filters.shape
    chosen = (np.minimum(np.arange(0, channels, LANES), channels - LANES)[:, None] + np.arange(LANES)).ravel()
    weights, scales, no_gains = filters[chosen].astype(np.int64), op.requantization.select(chosen), 0 * chosen
    weights, sums = without_idle_weights(weights, Sums.of(weights, bias[chosen], op.input_zero_point), scales)
    if line := as_line(scales, sums, no_gains, totals=range(2 * MIDDLE)):
        line = line.followed_by(lookup)
        tile = LongTile(core, 1, depth, channels, line.code, starts_inside=True)
        return tile, partial(_table, weights, _first_fields(line.constants[:, 0], 0), line)
    if not (rescaling := choose_rescaling(scales, sums, no_gains)):
        return None
    rescaling, starts = rescaling.followed_by(lookup), rescaling.constants[:, 0]
    if min((starts + sums.least).min(), -(starts + sums.most).max()) > -MIDDLE:
        carries = bool(sums.largest_accumulator.reshape(-1, 2).sum(axis=1).max() >= MIDDLE)
        tile = LongTile(core, 1, depth, channels, rescaling.code, starts_inside=True, is_signed=True, carries=carries)
        return tile, partial(_table, weights, _first_fields(starts, MIDDLE), rescaling)
    for chunks in range(1, depth):
        steps = ceil_div(depth, chunks)
        steps = round_up(steps, 4) if chunks > 1 else steps  # which unrolls well
        padded = np.pad(weights, ((0, 0), (0, chunks * steps - depth)))
        if Sums.of(padded.reshape(-1, steps), np.zeros(1), 0).largest_accumulator.max() < MIDDLE:
            tile = LongTile(core, chunks, steps, channels, rescaling.code, starts_inside=False)
            return tile, partial(_table, padded, starts - chunks * MIDDLE, rescaling)
    raise AssertionError("a few products always fit a field")


def _first_fields(starts: Array, raised_by: int) -> Array:
    """For each two channels, the two words that their accumulators begin with."""
    first, second = starts[0::2] + raised_by, starts[1::2]
    return (first + (first + second << FIELD_BITS) + (second << 2 * FIELD_BITS)).astype("<i8").view("<u4")


def _table(weights: Array, starts: Array, rescaling: Rescaling) -> Array:
    blocks = len(weights) // LANES
    steps = weights.reshape(blocks, LANES, -1)[:, [0, 2, 3, 1]].swapaxes(1, 2)
    words = np.ascontiguousarray(steps, np.int8).view("<u4")
    parts = [low_words(part).reshape(blocks, -1) for part in (starts, rescaling.constants[:, 1:], words)]
    return np.append(rescaling.head, np.concatenate(parts, axis=1))


@dataclass(frozen=True)
class _Strips:
    node: Node
    window: Window
    tile: LongTile
    table: Callable[[], Array]
    spreads_once: bool
    pixels: int = PIXELS  # in a strip, at most

    def sizes(self) -> Iterator["_Strips"]:
        """For each size of scratch, the fewest strips that fit it, all about as long."""
        window, lengths = self.window, set()
        for limit in _SCRATCH_BYTES:
            most = (limit - self._weight_bytes) // self.tile.triple_bytes * PIXELS
            if self.spreads_once:
                most = min(most, round_up(_ENOUGH_MACS // (self.tile.depth * self.tile.channels) + 1, PIXELS))
            if most >= PIXELS:
                whole = replace(self, pixels=most)._group_rows * window.x.output_size
                lengths.add(round_up(ceil_div(whole, ceil_div(whole, most)), PIXELS))
        is_single = self.spreads_once and self.tile.blocks > 1  # one strip gains nothing by holding all the weights
        return (replace(self, pixels=n) for n in sorted(lengths) if not (is_single and n >= window.output_pixels))

    @cached_property
    def _weight_bytes(self) -> int:
        return self.tile.block_bytes * (self.tile.blocks if self.spreads_once else 1)

    @cached_property
    def _group_rows(self) -> int:
        """The output rows whose input is padded at one time."""
        y, width = self.window.y, self.window.x.output_size
        groups = ceil_div(y.output_size, max(1, self.pixels // width)) if self.window.is_padded else 1
        return ceil_div(y.output_size, groups)

    @cached_property
    def _row_bytes(self) -> int:
        """Of the image that the pixels are taken from, which is the padded copy if there is one."""
        x = self.window.x
        return (x.pad + x.size + x.pad_after) * self.window.channels

    def _input_rows(self, rows: int) -> int:
        return (rows - 1) * self.window.y.stride + self.window.y.reach

    @cached_property
    def _padded_bytes(self) -> int:
        return round_up(self._input_rows(self._group_rows) * self._row_bytes, PIECE_BYTES) * self.window.is_padded

    @cached_property
    def _patches(self) -> Patches:
        y, x, channels = self.window.y, self.window.x, self.window.channels
        run, row_step, line_step = x.kernel * channels, y.dilation * self._row_bytes, y.stride * self._row_bytes
        step = x.stride * channels if x.output_size > 1 else line_step
        patches = (
            Patches(run * y.kernel, step)
            if y.kernel == 1 or run == row_step
            else Patches(run, step, y.kernel, row_step)
        )
        gap = line_step - x.output_size * step
        return replace(patches, width=x.output_size, gap=gap) if gap else patches

    @cached_property
    def _spread(self) -> Assembled:
        return spread_pixels(self._patches, self.tile.triple_bytes, self.tile.core)

    @cached_property
    def _copy(self) -> Assembled:
        row_bytes = self.window.x.size * self.window.channels
        return copy_rows(row_bytes, row_bytes, self._row_bytes, self.tile.core)

    def kernel(self) -> Kernel:
        window, core, width = self.window, self.tile.core, self.window.x.output_size
        typical = replace(self.tile, rescale=self.tile.rescale.typical)
        tiles, table_bytes = (
            multiply(typical, not self.spreads_once),
            4 * (self.tile.blocks * (HEAD_WORDS + typical.depth) + LOOKUP_WORDS * typical.rescale.looks_up),
        )
        in_turn = [tiles, self._spread, *[self._copy, fill(typical.core)] * window.is_padded]
        code_bytes = (
            sum(function.code_bytes for function in in_turn) + _DRIVER_BYTES + _PADDING_BYTES * window.is_padded
        )

        def cycles(rows: int) -> int:
            total, strips = spread_blocks(typical).cycles() * self.spreads_once, 0
            for group_rows, groups in _pieces(rows, self._group_rows):
                total += groups * window.is_padded * self._copy.cycles(rows=self._input_rows(group_rows))
                for pixels, times in _pieces(group_rows * width, self.pixels):
                    triples, strips = ceil_div(pixels, PIXELS), strips + groups * times
                    total += groups * times * (self._spread.cycles(triples=triples) + tiles.cycles(triples=triples))
            waits = data_wait(core, table_bytes, 1 if self.spreads_once else strips) + code_wait(
                core, code_bytes, strips
            )
            return total + strips * _STRIP_CYCLES + self._padded_bytes // 2 + waits

        def scratch_bytes(rows: int) -> int:
            triples = ceil_div(min(self.pixels, rows * width), PIXELS)
            return self._weight_bytes + self._padded_bytes + triples * typical.triple_bytes

        return Kernel(
            f"smlal strips of {self.pixels}",
            self._emit,
            cache(cycles),
            code_bytes + table_bytes + spread_blocks(typical).code_bytes * self.spreads_once,
            scratch_bytes,
            in_place=window.is_pointwise and self.tile.channels <= window.channels,
        )

    def _emit(self, unit: Unit, call: Call) -> str:
        table, pixels = layer_table(unit, self.node, self.table()), len(call.rows) * self.window.x.output_size
        if self.window.is_pointwise and pixels <= self.pixels and not self.spreads_once:
            triples = at(call.scratch, self._weight_bytes)
            end = f"{triples} + {ceil_div(pixels, PIXELS) * self.tile.triple_bytes}"
            ends = call.input(0), call.output(0)
            spread = call_to(unit, "spread", self._spread, *ends, triples, pixels - 1, end, self.tile.channels)
            blocks = table, triples, end, self.tile.blocks, call.scratch
            return f"{spread}\n{call_to(unit, 'multiply', multiply(self.tile, True), *blocks)}"
        return call_driver(self._driver(unit), table, call, self.window.y)

    def _driver(self, unit: Unit) -> str:
        width, tile, patches = self.window.x.output_size, self.tile, self._patches
        source = f"{'padded' if self.window.is_padded else 'input'} + done * {patches.pixel_step}"
        source += f" + done / {width} * {patches.gap}" * bool(patches.width)
        spread = [source, "output", "triples", "pixels - 1", "end", tile.channels]
        spread += [f"{width - 1} - done % {width}"] * bool(patches.width)
        blocks = ["scratch" if self.spreads_once else "table", "triples", "end", tile.blocks]
        blocks += ["scratch"] * (not self.spreads_once)
        strip = f"""
const int pixels = total - done < {self.pixels} ? total - done : {self.pixels};
const int8_t *end = triples + (pixels + {PIXELS - 1}) / {PIXELS} * {tile.triple_bytes};
{call_to(unit, "spread", self._spread, *spread)}
{call_to(unit, "multiply", multiply(tile, not self.spreads_once), *blocks)}
output += pixels * {tile.channels};"""
        rows = "rows" if self.window.is_padded else "count"
        body = loop(f"int done = 0, total = {rows} * {width}; done < total; done += {self.pixels}", strip)
        lines = [f"int8_t *triples = (int8_t *)scratch + {self._weight_bytes + self._padded_bytes};"]
        if self.spreads_once:
            lines.append(call_to(unit, "spread_weights", spread_blocks(tile), "table", "scratch", tile.blocks))
        lines.append(self._padding(unit, body) if self.window.is_padded else f"(void)size, (void)pad;\n{body}")
        return define_driver(unit, self.node, "scratch", "\n".join(lines))

    def _padding(self, unit: Unit, strips: str) -> str:
        """Copies of real rows never touch the padding at the sides or above, so only that below must be put back."""
        assert isinstance(self.node.op, Filter)
        y, x, channels, most = self.window.y, self.window.x, self.window.channels, self._group_rows
        padding = f"{(self.node.op.input_zero_point & 0xFF) * 0x01010101:#x}u"
        refill = call_to(unit, "fill", fill(self.tile.core), "padded", padding, self._padded_bytes // PIECE_BYTES)
        target = at(f"padded + (first - top) * {self._row_bytes}", x.pad * channels)
        group = f"""
const int rows = count - y < {most} ? count - y : {most};
const int top = y * {y.stride} - pad, bottom = top + (rows - 1) * {y.stride} + {y.reach};
const int first = top < 0 ? 0 : top, last = bottom > size ? size : bottom;
{block("if (y == 0 || bottom > size)", refill)}
{call_to(unit, "copy", self._copy, f"input + first * {x.size * channels}", target, "last - first")}
{strips}"""
        return f"int8_t *padded = triples - {self._padded_bytes};\n" + loop(f"int y = 0; y < count; y += {most}", group)


def _pieces(total: int, most: int) -> list[tuple[int, int]]:
    """The sizes of the pieces that a total is cut into, and how many have each."""
    return [(size, count) for size, count in ((most, total // most), (total % most, 1)) if size and count]
