"""int16 convolutions whose sums could outgrow 32 bits: tiles of one pixel by four channels, summed by SMLALD.

Registers: 8 of sums, 2 pointers and 4 operands.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import Assembled, ThumbWriter, plan_loop
from tinyq.backends.arm.calls import layer_table
from tinyq.backends.arm.dsp.drivers import call_driver, strip_driver
from tinyq.backends.arm.dsp.rescaling import choose_rescaling, clamp, low_words
from tinyq.backends.arm.dsp.strips import Strip, strip_for
from tinyq.backends.arm.instructions import Pair, Register
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.waits import data_wait
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.integers import ceil_div
from tinyq.ops.convolution import Convolution
from tinyq.ops.requantization import Requantization, Rule
from tinyq.targets import Target

_LANES = 4
_STEPS_A_TRIP = 12


def wide_constants(scales: Requantization, largest_sums: Array) -> Array | None:
    """Each channel's multiplier and shift for `round_wide`, if that is exact.

    The multiplier is moved up, or the high word of the product down, until that word is the output in halves.
    """
    if (scales.rule, scales.dtype, scales.zero_point) != (Rule.FIXED_WIDE, np.int16, 0):
        return None
    multipliers, right = (values.astype(np.int64) for values in scales.operands.values())
    if ((right < 16) & (multipliers != 0)).any() or (largest_sums * scales.scales >= 2**29).any():
        return None
    return np.stack([multipliers << (33 - right).clip(0, 17), (right - 33).clip(min=0)], axis=1)


def round_wide(asm: ThumbWriter, total: Pair, multiplier: Register, shift: Register, low: int, high: int) -> Register:
    """From a 64-bit sum, which is lost, to an int16."""
    bottom, top = total
    asm.op_long("umull", (bottom, carried := Register()), bottom, multiplier)
    halves = asm.op("asr", asm.op("mla", top, multiplier, carried), shift)
    return clamp(asm, asm.add(halves, 1 - 2 * (low + 2**15)), 1, low, high, 2)


def wide_sum_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Convolution) or op.groups > 1 or not (found := constant_filter(node, or_int16=True)):
        return
    scales, (weights, bias) = op.requantization, found
    if not scales or scales.rule is not Rule.FIXED_WIDE:
        return
    sums, channels = Sums.of(weights, bias, 0, input_bits=16), len(bias)
    constants = wide_constants(scales, sums.largest_accumulator)
    if constants is None or choose_rescaling(scales, sums, np.zeros(channels, np.int64)):
        return
    strip = replace(strip_for(op.window, 1), input_bytes=2, pixels=1)
    function = _function(*strip.reads, channels, scales.low, scales.high, core)
    table_bytes = ceil_div(channels, _LANES) * _LANES * (16 + strip.depth)

    def emit(unit: Unit, call: Call) -> str:
        table = _table(strip, weights.reshape(channels, -1), bias, constants)
        driver = strip_driver(unit, node, strip, None, unit.define("multiply", function.text), table.size)
        return call_driver(driver, layer_table(unit, node, table), call, op.window.y)

    def cycles(rows: int) -> int:
        return strip.cycles(rows, lambda pixels: function.cycles()) + data_wait(core, table_bytes, strip.count(rows))

    yield Kernel(
        "smlald strips", emit, cycles, function.code_bytes + strip.code_bytes + table_bytes, strip.scratch_bytes
    )


def _table(strip: Strip, weights: Array, bias: Array, constants: Array) -> Array:
    """For each four channels: their biases, their weights, and their multipliers and shifts.

    A word holds two weights of two channels, alternately, as SXTB16 takes them.
    """
    ordered = np.where(np.array(strip.order) < 0, 0, weights[:, strip.order]).astype(np.int8)
    biases, ordered, constants = (
        np.pad(part, ((0, -len(bias) % _LANES), (0, 0))).reshape(-1, _LANES, part.shape[1])
        for part in (bias.astype("<i8")[:, None], ordered, constants)
    )
    steps = ordered.reshape(len(ordered), 2, 2, -1, 2).transpose(0, 3, 1, 4, 2).reshape(len(ordered), -1)
    parts = biases.view("<u4"), np.ascontiguousarray(steps).view("<u4"), low_words(constants)
    return np.concatenate([part.reshape(len(ordered), -1) for part in parts], axis=1)


@cache
def _function(taps: tuple[int, ...], words: int, channels: int, low: int, high: int, core: Target) -> Assembled:
    parameters = "const int16_t *strip", "const uint32_t *table", "int16_t *output", "int pixels"
    asm = ThumbWriter(f"One pixel of {channels} channels, with 64-bit sums.", *parameters, core=core)
    inputs, table, output, _ = asm.arguments
    output_slot = asm.save(output)
    first, trips, unroll = plan_loop(words, max(1, _STEPS_A_TRIP // len(taps)))
    end = asm.save(asm.add(inputs, 4 * words))

    def block(stored: int) -> None:
        sums = [(asm.load(table, 8 * lane), asm.load(table, 8 * lane + 4)) for lane in range(_LANES)]
        asm.advance(table, 8 * _LANES)

        def steps(count: int) -> None:
            for step, offset in enumerate(tap + 4 * word for word in range(count) for tap in taps):
                value = asm.load(inputs, offset)
                for lane in range(0, stored, 2):
                    pairs = asm.load(table, 8 * step + 2 * lane)
                    asm.op_long("smlald", sums[lane + 1], value, asm.op("sxtb16", pairs, "ror #8"))
                    asm.op_long("smlald", sums[lane], value, asm.op("sxtb16", pairs))
            asm.advance(inputs, 4 * count)
            asm.advance(table, 8 * count * len(taps))

        steps(first)
        if trips:
            with asm.until(inputs, end, trips):
                steps(unroll)
        asm.advance(inputs, -4 * words)
        for lane, total in enumerate(sums[:stored]):
            result = round_wide(asm, total, asm.load(table, 8 * lane), asm.load(table, 8 * lane + 4), low, high)
            asm.store(result, asm.load(output_slot), 2 * lane, "strh")
        asm.advance(table, 8 * _LANES)
        asm.store(asm.add(asm.load(output_slot), 2 * stored), output_slot)

    if channels >= _LANES:
        with asm.repeat(channels // _LANES, on_stack=True):
            block(_LANES)
    if channels % _LANES:
        block(channels % _LANES)
    return asm.finish()
