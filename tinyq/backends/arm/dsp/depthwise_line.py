"""Depthwise filters of up to five taps on an image of one row or one column, with no scratch.

Registers: 3 of weights, 3 constants, 2 pointers, 4 partial sums, the input and the finished sum.

With 3 or 5 taps at stride 1, two outputs are made at a time. Two inputs are packed once, and then serve several SMLAD:
the even output pairs its weights from the first on, and the odd one from the second. The last few packed inputs stay
in registers, where the partial sums would be.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import LARGEST_OFFSET, Assembled, ThumbWriter
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.dsp.rescaling import Method, choose_rescaling, low_words
from tinyq.backends.arm.dsp.sliding import COLUMNS_SPELLED_OUT, Channel, Row, slide
from tinyq.backends.arm.instructions import SIGNED_LOADS, Register
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.integers import ceil_div
from tinyq.ops.convolution import Depthwise
from tinyq.targets import Target

_MOST_TAPS = 5
_PAIRED_COLUMNS = 18  # the most in a trip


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

    def kernel(columns: int, in_pairs: bool) -> Kernel:
        order = [first + tap for first in range(0, along.kernel - 1, 2) for tap in (0, 1, 1, 2)]
        held = weights[:, order] if in_pairs else np.pad(weights, ((0, 0), (0, -along.kernel % 4)))
        table = np.concatenate([np.ascontiguousarray(held).view("<u4"), low_words(rescaling.constants)], axis=1)
        whole = Row(along, channels, channels, op.input_zero_point, rescaling.code, columns, core, size)

        def emit(unit: Unit, call: Call) -> str:
            """A column's bands are stretches of the line, and each shape of them has its own code."""
            function = _function(replace(whole, x=along.band(call.rows)) if is_column else whole, in_pairs)
            return call_to(unit, "depthwise", function, call.input(0), layer_table(unit, node, table), call.output(0))

        def priced(rows: int) -> Assembled:
            first = (node.row_count - rows) // 2
            band = along.band(range(first, first + rows)) if is_column else along
            return _function(replace(whole, x=band, zero_point=-128, rescale=whole.rescale.typical), in_pairs)

        flash_bytes = priced(node.row_count).code_bytes + table.nbytes
        return Kernel("sliding depthwise line", emit, cache(lambda rows: priced(rows).cycles()), flash_bytes)

    # Steep scales and far columns would each need one register more than pairs leave.
    is_near = 2 * _PAIRED_COLUMNS * channels * max(size, rescaling.code.output_bytes) <= LARGEST_OFFSET
    yield kernel(COLUMNS_SPELLED_OUT[-1], False)
    if along.stride == 1 and along.kernel in (3, 5) and is_near and rescaling.code.method is not Method.STEEP:
        yield kernel(_PAIRED_COLUMNS, True)
    else:
        yield kernel(COLUMNS_SPELLED_OUT[0], False)


@cache
def _function(row: Row, in_pairs: bool) -> Assembled:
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
        if in_pairs:
            weights = [asm.op("sxtb16", word, *turn) for word in words[:packed] for turn in ([], ["ror #8"])]
            _slide_pairs(asm, row, Channel(weights, [], words[packed], words[packed + 1 :]), source, target)
        else:
            # SXTB16 puts taps 0 and 2 of a word in one register, and 1 and 3 in another.
            turns = {tap: ["ror #8"] * (tap % 2) for tap in range(taps) if tap % 4 < 2}
            pairs = {tap: asm.op("sxtb16", words[tap // 4], *turn) for tap, turn in turns.items()}
            singles = [(pairs[tap & ~2], "bt"[tap // 2 % 2]) for tap in range(taps)]
            channel = Channel([], singles, words[packed], words[packed + 1 :])
            slide(asm, row, channel, source, target, (row.input_bytes, size))
    return asm.finish()


def _slide_pairs(asm: ThumbWriter, row: Row, channel: Channel, source: Register, target: Register) -> None:
    """`channel.pairs` holds each tap with the next. Leaves the pointers at the next channel."""
    x, weights, reach = row.x, channel.pairs, row.x.kernel // 2
    ring, moved = [Register() for _ in range(reach + 1)], 0

    def value(column: int, into: Register | None = None) -> Register:
        if 0 <= column < x.size:
            return asm.load(source, (column - moved) * row.input_step, SIGNED_LOADS[row.input_bytes], into)
        return asm.op("movw", row.zero_point & 0xFFFF, into=into)

    def pack(pair: int) -> None:
        packed, column = ring[pair % len(ring)], 2 * pair - x.pad
        asm.op("pkhbt", value(column, packed), value(column + 1), "lsl #16", into=packed)

    def two_outputs(pair: int) -> None:
        pack(pair + reach)
        inputs, results = [ring[(pair + index) % len(ring)] for index in range(len(ring))], []
        for is_odd in range(min(2, x.output_size - 2 * pair)):
            alone = ("smlatb", inputs[0], weights[0]) if is_odd else ("smlabt", inputs[-1], weights[-1])
            total = asm.op(*alone, channel.start)
            for packed, weight in zip(inputs[is_odd:], weights[is_odd::2], strict=False):
                total = asm.op("smlad", packed, weight, total)
            results.append(row.rescale.apply(asm, total, channel.constants))
        for output, result in enumerate(results, 2 * pair - moved):
            asm.store(result, target, output * row.pixel_bytes, row.rescale.store)

    for pair in range(reach):
        pack(pair)
    # The loop takes pairs whose outputs and new inputs all exist, and each trip turns the ring a whole number of times.
    steady = min(x.output_size // 2, (x.size + x.pad) // 2 - reach) * (x.pad <= 2 * reach)
    unroll = min(
        range(len(ring), row.columns // 2 + 1, len(ring)), key=lambda n: (n + steady % n > row.columns // 2, -n)
    )
    if (trips := steady // unroll) > 1:
        with asm.until(target, asm.save(asm.add(target, 2 * trips * unroll * row.pixel_bytes)), trips):
            for pair in range(unroll):
                two_outputs(pair)
            asm.advance(source, 2 * unroll * row.input_step)
            asm.advance(target, 2 * unroll * row.pixel_bytes)
        moved = 2 * trips * unroll
    for pair in range(moved // 2, ceil_div(x.output_size, 2)):
        two_outputs(pair)
    asm.advance(source, row.input_bytes - moved * row.input_step)
    asm.advance(target, row.rescale.output_bytes - moved * row.pixel_bytes)
