"""Convolutions with a dozen weights to a channel, or fewer.

A tile would spend as long on loading constants as on its products. Here one channel's weights and constants stay in
registers while a strip of pixels passes, so an output takes only the loads of its inputs, and the table is read once
for the strip.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.calls import layer_table
from tinyq.backends.arm.dsp.drivers import call_driver, strip_driver
from tinyq.backends.arm.dsp.rescaling import Rescale, choose_rescaling, low_words
from tinyq.backends.arm.dsp.strips import Strip, strip_for
from tinyq.backends.arm.instructions import Register
from tinyq.backends.arm.registers import POOL
from tinyq.backends.kernel import Call, Kernel, OutOfRegisters
from tinyq.backends.waits import code_wait, data_wait
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.ops.convolution import Convolution
from tinyq.ops.window import Axis, Window
from tinyq.targets import Feature, Target

_MOST_WORDS = 6
_STRIP_PIXELS = (256, 128, 32)
_FEWEST_PIXELS = 8
_PIXELS_A_TRIP = range(10, 4, -1)
_LONG_TRIPS = (16, 14, 12)  # worth their code only where no band leaves pixels over


@dataclass(frozen=True)
class _Pass:
    reads: tuple[int, ...]  # the offsets of a pixel's words in the strip
    pixel_bytes: int
    channels: int
    rescale: Rescale
    core: Target


def shallow_kernels(node: Node, core: Target, lookup: Array | None = None) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Convolution) or op.groups > 1 or not (found := constant_filter(node, or_int16=True)):
        return
    window, size, weights = op.window, node.inputs[0].dtype.itemsize, found[0].reshape(len(found[1]), -1)
    if window.is_pointwise:  # its rows are run together
        window = Window(Axis(window.output_pixels, window.output_pixels), Axis(1, 1), window.channels)
    strip = replace(strip_for(window, 1), input_bytes=size)
    if strip.depth > 2 * _MOST_WORDS or (width := strip.window.x.output_size) < _FEWEST_PIXELS:
        return
    sums = Sums.of(weights, found[1], op.input_zero_point, input_bits=8 * size)
    if not (rescaling := choose_rescaling(op.requantization, sums, np.zeros(len(weights), np.int64))):
        return
    halves = np.where(np.array(strip.order) < 0, 0, weights[:, strip.order]).astype("<i2", order="C")
    rescaling = rescaling.followed_by(lookup)
    table = np.append(rescaling.head, np.concatenate([low_words(rescaling.constants), halves.view("<u4")], axis=1))
    taps, words = strip.reads
    reads = tuple(tap + 4 * word for word in range(words) for tap in taps)
    each = _Pass(reads, 2 * strip.pixel_halfwords, len(weights), rescaling.code, core)
    row = op.window.x.output_size if op.window.is_pointwise else width
    for most in sorted({min(width, most) for most in _STRIP_PIXELS}):
        together = min(_PIXELS_A_TRIP, key=lambda count: most % count)
        yield _kernel(node, window.y, replace(strip, pixels=most), together, each, table)
    if together := next((count for count in _LONG_TRIPS if row % count == 0), 0):
        yield _kernel(node, window.y, replace(strip, pixels=most - most % together), together, each, table)


def _kernel(node: Node, y: Axis, strip: Strip, together: int, each: _Pass, table: Array) -> Kernel:
    leaves_some = strip.is_transposed or strip.window.x.output_size % together or strip.pixels % together
    scale = y.output_size // node.row_count  # of the strip's rows to the node's
    many, one = (_function(replace(each, rescale=each.rescale.typical), count) for count in (together, 1))

    def emit(unit: Unit, call: Call) -> str:
        name = unit.define("multiply", _function(each, together).text)
        single = unit.define("multiply", _function(each, 1).text) if leaves_some else None
        driver = strip_driver(unit, node, strip, name, single, table.size, together)
        band = replace(call, rows=range(call.rows.start * scale, call.rows.stop * scale))
        return call_driver(driver, layer_table(unit, node, table), band, y)

    def multiply_cycles(pixels: int) -> int:
        uses = zip((many, one), divmod(pixels, together), strict=True)
        return sum(function.cycles(trips=trips) for function, trips in uses if trips)

    def cycles(rows: int) -> int:
        strips, hot_bytes = strip.count(rows * scale), many.code_bytes + strip.hot_code_bytes
        waits = data_wait(each.core, table.nbytes, strips) + code_wait(each.core, hot_bytes, strips)
        return strip.cycles(rows * scale, multiply_cycles) + waits

    flash_bytes = many.code_bytes + one.code_bytes * bool(leaves_some) + strip.code_bytes + table.nbytes
    name = f"smlad by channel of {strip.pixels}"
    return Kernel(name, emit, cache(cycles), flash_bytes, lambda rows: strip.scratch_bytes(rows * scale))


@cache
def _function(each: _Pass, together: int) -> Assembled:
    try:
        return _assemble(each, together, is_thrifty=False)
    except OutOfRegisters:  # as steep scales and far outputs can be
        return _assemble(each, together, is_thrifty=True)


def _assemble(each: _Pass, together: int, is_thrifty: bool) -> Assembled:
    """For each channel, the table holds its start, its other constants and its weights."""
    parameters = "const int16_t *strip", "const uint32_t *table", "void *output", "int trips"
    summary = f"{2 * len(each.reads)} weights to a channel, on {together} pixels a trip."
    asm, rescale = ThumbWriter(summary, *parameters, core=each.core), each.rescale
    step, words = each.channels * rescale.output_bytes, 1 + rescale.words + len(each.reads)
    strip, first_table, first_target, trips = asm.arguments
    rescale.begin(asm, first_table)
    end = asm.save(asm.op("mla", trips, asm.constant(together * each.pixel_bytes), strip))
    strip_slot, table_slot, target_slot = map(asm.save, (strip, first_table, first_target))
    spare = rescale.spare_constants(asm) if words + 5 < len(POOL) and not is_thrifty else []
    # Results wait for the end of the next pixels' run of loads, where a store costs a Cortex-M4 nothing.
    fitting = 0 if is_thrifty else (len(POOL) - 2 - words - len(spare)) // (len(each.reads) + 1)
    group, order = max(fitting, 1), range(together)[::-1]

    def store(results: dict[int, Register]) -> None:
        for pixel, result in [(pixel, rescale.output(asm, results.pop(pixel))) for pixel in list(results)]:
            asm.store(result, target, pixel * step, rescale.store)

    with asm.repeat(each.channels, on_stack=True):
        source, target, table = map(asm.load, (strip_slot, target_slot, table_slot))
        start, *constants = [asm.load(table, 4 * word) for word in reversed(range(words))][::-1]
        constants, weights = constants[: rescale.words] + spare, constants[rescale.words :]
        asm.advance(table, 4 * words)
        asm.store(table, table_slot)
        asm.store(asm.add(target, rescale.output_bytes), target_slot)
        with asm.until(source, end, "trips"):
            pending: dict[int, Register] = {}
            for pixels in (order[first : first + group] for first in range(0, together, group)):
                loads = (asm.load(source, p * each.pixel_bytes + offset) for p in pixels for offset in each.reads[::-1])
                values = iter(list(loads)) if fitting else loads
                store(pending)
                if not each.core.has(Feature.DUAL_ISSUE):
                    asm.fence()
                for pixel in pixels:
                    total = start
                    for pair in reversed(weights):
                        total = asm.op("smlad", next(values), pair, total)
                    pending[pixel] = rescale.apply(asm, total, constants)
            store(pending)
            asm.advance(source, together * each.pixel_bytes)
            asm.advance(target, together * step)
    return asm.finish()
