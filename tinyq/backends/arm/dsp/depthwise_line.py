"""Depthwise filters of up to five taps on an image of one row or one column, with no scratch.

Registers: 3 of weights, 3 constants, 2 pointers, 4 partial sums, the input and the finished sum.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.dsp.calls import call_to, layer_table
from tinyq.backends.arm.dsp.rescaling import choose_rescaling, low_words
from tinyq.backends.arm.dsp.sliding import COLUMNS_SPELLED_OUT, Channel, Row, slide
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.integers import ceil_div
from tinyq.ops.convolution import Depthwise
from tinyq.targets import Target

_MOST_TAPS = 5


def depthwise_line_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Depthwise) or op.multiplier > 1 or not (found := constant_filter(node, or_int16=True)):
        return
    window, channels = op.window, op.window.channels
    is_column = window.x.size == window.x.output_size == window.x.kernel == 1
    along, across = (window.y, window.x) if is_column else (window.x, window.y)
    if (
        across.size * across.output_size * across.kernel * along.dilation > 1
        or not along.stride <= along.kernel <= _MOST_TAPS
    ):
        return
    weights = found[0].reshape(-1, channels).T
    size = node.inputs[0].dtype.itemsize
    sums = Sums.of(weights, found[1], op.input_zero_point, input_bits=8 * size)
    if not (rescaling := choose_rescaling(op.requantization, sums, np.zeros(channels, np.int64))):
        return
    packed = np.ascontiguousarray(np.pad(weights, ((0, 0), (0, -along.kernel % 4)))).view("<u4")
    table = np.concatenate([packed, low_words(rescaling.constants)], axis=1)

    def kernel(columns: int) -> Kernel:
        whole = Row(along, channels, channels, op.input_zero_point, rescaling.code, columns, core, size)

        def emit(unit: Unit, call: Call) -> str:
            """A column's bands are stretches of the line, and each shape of them has its own code."""
            function = _function(replace(whole, x=along.band(call.rows)) if is_column else whole)
            return call_to(unit, "depthwise", function, call.input(0), layer_table(unit, node, table), call.output(0))

        def priced(rows: int) -> Assembled:
            first = (node.row_count - rows) // 2
            band = along.band(range(first, first + rows)) if is_column else along
            return _function(replace(whole, x=band, zero_point=-128, rescale=whole.rescale.typical))

        flash_bytes = priced(node.row_count).code_bytes + table.nbytes
        return Kernel("sliding depthwise line", emit, cache(lambda rows: priced(rows).cycles()), flash_bytes)

    yield from map(kernel, COLUMNS_SPELLED_OUT[::2])


@cache
def _function(row: Row) -> Assembled:
    taps, size = row.x.kernel, row.rescale.output_bytes
    parameters = "const void *input", "const uint32_t *table", "void *output"
    asm = ThumbWriter(f"Depthwise 1x{taps} on {row.x.size} x {row.channels}.", *parameters, core=row.core)
    source, first, target = asm.arguments
    table_slot, packed = asm.save(first), ceil_div(taps, 4)
    with asm.until(target, asm.save(asm.add(target, row.pixel_bytes)), row.channels):
        table = asm.load(table_slot)
        words = [asm.load(table, 4 * index) for index in reversed(range(packed + 1 + row.rescale.words))][::-1]
        asm.advance(table, 4 * len(words))
        asm.store(table, table_slot)
        # SXTB16 puts taps 0 and 2 of a word in one register, and 1 and 3 in another.
        pairs = {tap: asm.op("sxtb16", words[tap // 4], *["ror #8"] * (tap % 2)) for tap in range(taps) if tap % 4 < 2}
        singles = [(pairs[tap & ~2], "bt"[tap // 2 % 2]) for tap in range(taps)]
        channel = Channel([], singles, words[packed], words[packed + 1 :])
        slide(asm, row, channel, source, target, (row.input_bytes, size))
    return asm.finish()
