"""Sums of int8 along an axis."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.scaling import family
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.reduction import Sum
from tinyq.targets import Target

_REGISTERS = 22
_BLOCK_CHANNELS = 4
TAP_UNROLL = 8


class Totals:
    """The sums of a few neighbouring channels, in registers."""

    def __init__(self, code: Assembler, by_words: bool) -> None:
        self._code = code
        self._lanes = [code.new("li", 1 << 8 * lane) for lane in range(4)] if by_words else []

    def add(self, totals: list[str], source: Pointer) -> None:
        code = self._code
        if self._lanes:
            word = code.load("lw", source[0])
            for total, lane in zip(totals, self._lanes, strict=True):
                code.op("smaqa", total, word, lane)
            code.release(word)
            return
        for channel, total in enumerate(totals):
            value = code.load("lb", source[channel])
            code.op("add", total, total, value)
            code.release(value)


def for_each_block(
    code: Assembler, channels: int, source: Pointer, block: Callable[[int], None], *others: Pointer
) -> None:
    """`block` advances the pointers by the number of channels that it is given."""
    blocks, rest = divmod(channels, _BLOCK_CHANNELS)
    code.sweep(blocks, _BLOCK_CHANNELS, [source, *others], lambda: block(_BLOCK_CHANNELS), 1)
    if rest:
        block(rest)


@lru_cache(maxsize=256)
def _sum_function(core: Target, extent: int, inner: int, resumes: bool) -> Listing:
    code = Assembler(core, ["const int8_t *input", "int32_t *output", "int32_t outer"], _REGISTERS)
    source, target = (Pointer(code, register) for register in code.arguments[:2])
    adder = Totals(code, code.simd and inner % 4 == 0)

    def block(channels: int) -> None:
        totals = [code.load("lw", target[4 * i]) if resumes else code.new("li", 0) for i in range(channels)]

        def step() -> None:
            adder.add(totals, source)
            source.advance(inner)

        code.sweep(extent, inner, [source], step, TAP_UNROLL)
        for channel, total in enumerate(totals):
            code.store("sw", total, target[4 * channel])
        code.release(*totals)
        source.advance(channels - extent * inner)
        target.advance(4 * channels)

    end = code.arguments[2]
    code.add_product(end, source.register, end, extent * inner)
    with code.until(code.variable(end, on_stack=False), "outer", source, target):
        for_each_block(code, inner, source, block, target)
        source.advance((extent - 1) * inner)
    return code.finish("sum", f"{'Adds' if resumes else 'Sums'} {extent} rows of {inner}")


def sum_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op, values = node.op, node.inputs[0]
    if not isinstance(op, Sum) or values.is_constant or (values.dtype, node.output.dtype) != (np.int8, np.int32):
        return

    def parts(rows: range) -> tuple[Listing, int]:
        if op.outer > 1:
            return _sum_function(target, op.extent, op.inner, False), len(rows)
        return _sum_function(target, len(rows), op.inner, rows.start > 0), 1

    def emit(unit: Unit, call: Call) -> str:
        function, outer = parts(call.rows)
        return f"{function.define(unit)}({call.input(0)}, {call.output(0)}, {outer});"

    def cycles(rows: int) -> int:
        function, outer = parts(range(rows))
        return function.cycles(outer=outer)

    yield Kernel(f"{family(target)} sum", emit, cycles, parts(range(node.row_count))[0].flash_bytes)
