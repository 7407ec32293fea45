"""Depthwise filters with one output pixel, as streaming models have. No weight is used twice, so none is kept.

Four channels go together, a word of input and a word of weights for each tap. Registers: 4 sums, 3 pointers, a count,
and the rest for operands.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.dsp.rescaling import Rescale, choose_rescaling, low_words
from tinyq.backends.geometry import is_whole_image
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.integers import ceil_div
from tinyq.ops.convolution import Depthwise
from tinyq.targets import Target

_MOST_UNROLLED = 6


def depthwise_pixel_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Depthwise) or op.multiplier > 1 or not (found := constant_filter(node)):
        return
    window, channels = op.window, op.window.channels
    if not is_whole_image(window) or channels % 4:
        return
    weights = found[0].reshape(window.taps, channels)
    sums = Sums.of(weights.T, found[1], op.input_zero_point)
    if not (rescaling := choose_rescaling(op.requantization, sums, np.zeros(channels, np.int64))):
        return
    # For each four channels: their starts, their weights, and their other constants.
    constants = low_words(rescaling.constants).reshape(channels // 4, 4, -1)
    words = np.ascontiguousarray(weights).view("<u4").T
    table = np.concatenate([constants[..., 0], words, constants[..., 1:].reshape(len(words), -1)], axis=1)

    def emit(unit: Unit, call: Call) -> str:
        function = _function(window.taps, channels, rescaling.code, core)
        return call_to(unit, "depthwise", function, call.input(0), layer_table(unit, node, table), call.output(0))

    priced = _function(window.taps, channels, rescaling.code.typical, core)
    yield Kernel("depthwise pixel", emit, lambda rows: priced.cycles(), priced.code_bytes + table.nbytes)


@cache
def _function(taps: int, channels: int, rescale: Rescale, core: Target) -> Assembled:
    parameters = "const int8_t *input", "const uint32_t *table", "void *output"
    asm = ThumbWriter(f"Depthwise on the whole of {taps} x {channels}.", *parameters, core=core)
    source, table, target = asm.arguments
    trips = ceil_div(taps, _MOST_UNROLLED)

    def add_taps(count: int) -> None:
        for tap in reversed(range(count)):
            words = asm.load(source, tap * channels), asm.load(table, 4 * tap)
            for odd in (0, 1):
                halves = [asm.op("sxtb16", word, *["ror #8"] * odd) for word in words]
                for mnemonic, total in zip(("smlabb", "smlatt"), sums[odd::2], strict=True):
                    asm.op(mnemonic, *halves, total, into=total)
        asm.advance(source, count * channels)
        asm.advance(table, 4 * count)

    with asm.until(target, asm.save(asm.add(target, channels * rescale.output_bytes)), channels // 4):
        sums = [asm.load(table, 4 * lane) for lane in reversed(range(4))][::-1]
        asm.advance(table, 16)
        with asm.repeat(trips):
            add_taps(taps // trips)
        if taps % trips:
            add_taps(taps % trips)
        results = []
        for lane, total in enumerate(sums):
            constants = [asm.load(table, 4 * (rescale.words * lane + index)) for index in range(rescale.words)]
            results.append(rescale.apply(asm, total, constants))
        for lane in reversed(range(4)):
            asm.store(results[lane], target, lane * rescale.output_bytes, rescale.store)
        asm.advance(target, 4 * rescale.output_bytes)
        asm.add(table, 16 * rescale.words, into=table)
        asm.add(source, 4 - taps * channels, into=source)
    return asm.finish()
