"""Dense layers with one output. The tiles would compute it twice, since they take channels in pairs."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import Assembled, ThumbWriter, sweep
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.dsp.rescaling import Rescale, choose_rescaling, low_words
from tinyq.backends.arm.instructions import SIGNED_LOADS
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.waits import data_wait
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.convolution import Convolution
from tinyq.targets import Target

_WORDS_A_TRIP = (16, 4)


def dot_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if (
        not isinstance(op, Convolution)
        or node.inputs[2].size > 1
        or not (found := constant_filter(node, or_int16=True))
    ):
        return
    window, weights, size = op.window, found[0].ravel(), node.inputs[0].dtype.itemsize
    is_whole = window.output_pixels == 1 and weights.size == node.inputs[0].size and not window.is_padded
    sums = Sums.of(weights[None], found[1], op.input_zero_point, input_bits=8 * size)
    rescaling = choose_rescaling(op.requantization, sums, np.zeros(1, np.int64))
    if not rescaling or not (window.is_pointwise or is_whole):
        return
    # SXTB16 takes alternate bytes, and int16 inputs come as neighbours.
    fours = np.pad(weights, (0, -weights.size % 4)).reshape(-1, 4)[:, [0, 2, 1, 3] if size == 2 else slice(None)]
    table = np.concatenate([np.ascontiguousarray(fours).view("<u4").ravel(), low_words(rescaling.constants[0])])

    def kernel(unroll: int) -> Kernel:
        function = _function(weights.size, size, rescaling.code, unroll, core)

        def emit(unit: Unit, call: Call) -> str:
            arguments = call.input(0), layer_table(unit, node, table), call.output(0)
            return call_to(unit, "dot", function, *arguments, len(call.rows) * window.x.output_size)

        def cycles(rows: int) -> int:
            pixels = rows * window.x.output_size
            return function.cycles(pixels=pixels) + data_wait(core, table.nbytes, pixels)

        return Kernel("smlad dot", emit, cycles, function.code_bytes + table.nbytes)

    yield from map(kernel, _WORDS_A_TRIP)


@cache
def _function(depth: int, input_bytes: int, rescale: Rescale, unroll: int, core: Target) -> Assembled:
    """The table holds the weights, and then the start and the other constants."""
    parameters = "const void *input", "const uint32_t *table", "void *output", "int pixels"
    asm = ThumbWriter(f"One output of {depth} inputs.", *parameters, core=core)
    source, table, target, pixels = asm.arguments
    words, rest = divmod(depth, 4)

    def add_words(count: int) -> None:
        for word in reversed(range(count)):
            weights = asm.load(table, 4 * word)
            values = [asm.load(source, 4 * (word * input_bytes + half)) for half in reversed(range(input_bytes))][::-1]
            for half, turn in enumerate(([], ["ror #8"])):
                pair = values[half] if input_bytes == 2 else asm.op("sxtb16", values[0], *turn)
                asm.op("smlad", pair, asm.op("sxtb16", weights, *turn), total, into=total)
        asm.advance(source, 4 * count * input_bytes)
        asm.advance(table, 4 * count)

    with asm.count_down(pixels, "pixels"):
        total = asm.load(table, 4 * (words + bool(rest)))
        sweep(asm, words, unroll, add_words)
        for item in reversed(range(rest)):
            weight = asm.load(table, (0, 2, 1)[item] if input_bytes == 2 else item, "ldrsb")
            asm.op("mla", asm.load(source, item * input_bytes, SIGNED_LOADS[input_bytes]), weight, total, into=total)
        asm.advance(source, rest * input_bytes)
        constants = [asm.load(table, 4 * (bool(rest) + 1 + index)) for index in range(rescale.words)]
        asm.store(rescale.apply(asm, total, constants), target, 0, rescale.store)
        asm.advance(target, rescale.output_bytes)
        asm.add(table, -4 * words, into=table)
    return asm.finish()
