"""Depthwise filters with one output pixel, as streaming models have. No input is used twice, so none is gathered.

The halves of two taps' words make a word of two channels by two taps. One SMAQA sums all of that, and another only the
even channel, with the other's weights masked off. Their difference is the odd channel's sum.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinyq.backends.geometry import is_whole_image
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.scaler import Scaler
from tinyq.backends.riscv.scaling import Constants, Form, Scaling, pack_records
from tinyq.backends.riscv.words import EVEN_BYTES
from tinyq.codegen.unit import Unit
from tinyq.graph import Array
from tinyq.ops.convolution import Depthwise

_UNROLL = 6  # pairs of taps


def _records(constants: Constants) -> Array:
    """For each four channels: the starts of their sums, their weights, their multipliers and their shifts."""
    groups = len(constants.biases) // 4
    starts = constants.biases.copy()
    starts[1::2] += starts[0::2]
    weights = constants.weights.reshape(4 * groups, -1)
    weights = np.pad(weights, ((0, 0), (0, weights.shape[1] % 2))).reshape(groups, 2, 2, -1, 2).transpose(0, 3, 1, 4, 2)
    others = (each.reshape(groups, 4 * each.shape[1]) for each in (constants.multipliers, constants.shifts))
    return pack_records(starts.reshape(groups, 4), weights, *others).ravel()


@cache
def _function(scaling: Scaling, taps: int, channels: int) -> Listing:
    code = Assembler(scaling.target, ["const int8_t *input", "void *output", "const uint32_t *records"], len(REGISTERS))
    source, target, records = (Pointer(code, register) for register in code.arguments)
    evens, lanes = code.new("li", EVEN_BYTES), 4 // scaling.item_bytes

    def add_taps(sums: list[str], count: int = 2) -> None:
        words = [code.load("lw", source[tap * channels]) for tap in range(count)]
        for half, packing in enumerate(("pkbb16", "pktt16")):
            values, weights = code.new(packing, words[-1], words[0]), code.load("lw", records[4 * half])
            masked = code.new("and", weights, evens)
            code.op("smaqa", sums[2 * half + 1], values, weights)
            code.op("smaqa", sums[2 * half], values, masked)
            code.release(values, weights, masked)
        code.release(*words)
        source.advance(count * channels)
        records.advance(8)

    def group() -> None:
        sums = [code.load("lw", records[4 * lane]) for lane in range(4)]
        records.advance(16)
        code.sweep(taps // 2, 8, [records, source], lambda: add_taps(sums), _UNROLL)
        if taps % 2:
            add_taps(sums, 1)
        for odd in (1, 3):
            code.op("sub", sums[odd], sums[odd], sums[odd - 1])
        scaler = Scaler(code, scaling, by_words=True)
        for lane, total in enumerate(sums):
            scaler.load_channel((records, 4 * lane), (records, 16 + scaling.shift_bytes * lane))
            scaler.pack(sums[lane - lane % lanes], total, lane % lanes)
        scaler.store_words([(sums[lane], lane * scaling.item_bytes) for lane in range(0, 4, lanes)], target)
        scaler.close()
        code.release(*sums)
        records.advance(0 if scaling.form is Form.RAW else 16 + 4 * scaling.shift_bytes)
        source.advance(4 - taps * channels)
        target.advance(4 * scaling.item_bytes)

    code.sweep(channels // 4, 4 * scaling.item_bytes, [target, source, records], group, 1)
    return code.finish("depthwise", f"Depthwise on the whole of {taps} x {channels}")


def pixel_kernels(op: Depthwise, constants: Constants) -> Iterator[Kernel]:
    window, scaling = op.window, constants.scaling
    if (
        not (scaling.simd and scaling.input_bytes == op.multiplier == 1 and is_whole_image(window))
        or window.channels % 4
    ):
        return
    function, records = _function(scaling, window.taps, window.channels), _records(constants)

    def emit(unit: Unit, call: Call) -> str:
        return f"{function.define(unit)}({call.input(0)}, {call.output(0)}, {unit.constant('records', records)});"

    yield Kernel("simd depthwise pixel", emit, lambda rows: function.cycles(), function.flash_bytes + records.nbytes)
