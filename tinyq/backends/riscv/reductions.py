"""Sums and maxima along an axis, and what pools share with them."""

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import SIGNED_LOADS, STORES, Address
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.scaling import family
from tinyq.backends.riscv.words import byte_pattern
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.reduction import Maximum, Sum
from tinyq.targets import Target

_REGISTERS = 22
TAP_UNROLL = 8


class Reducer:
    """Sums a block of neighbouring channels in registers, or keeps their maxima, a word at a time where it can.

    A sum has a register to itself, and takes its lane of a word by a product with a one. Maxima of int8 stay packed.
    """

    def __init__(self, code: Assembler, is_maximum: bool, item_bytes: int, channels: int, taps: int) -> None:
        self._code, self._is_maximum, self._item_bytes, self._channels = code, is_maximum, item_bytes, channels
        may_saturate = item_bytes == 2 and taps >= 1 << 16  # in KMADA
        by_words = code.simd and channels * item_bytes % 4 == 0 and item_bytes < 4 and not may_saturate
        self.is_packed = by_words and is_maximum and item_bytes == 1
        shifts = range(0, 32, 8 * item_bytes) if by_words and not is_maximum else ()
        self._ones = [code.new("li", 1 << shift) for shift in shifts]

    def constant(self, value: int) -> str:
        """A newly taken register with that value for each of its channels."""
        return self._code.new("li", byte_pattern(value) if self.is_packed else value)

    def for_each_block(self, block: Callable[[list[int]], None], source: Pointer, target: Pointer, size: int) -> None:
        """`block` is told the first channel of each of its registers. `size` is the bytes of an output."""
        spacing = 4 if self.is_packed else 1

        def step(channels: int = 4 * spacing) -> None:
            block(list(range(0, channels, spacing)))
            source.advance(channels * self._item_bytes)
            target.advance(channels * size)

        blocks, rest = divmod(self._channels, 4 * spacing)
        self._code.sweep(blocks, 4 * spacing * self._item_bytes, [source, target], step, 1)
        if rest:
            step(rest)

    def load(self, source: Pointer, index: int) -> str:
        size = 4 if self.is_packed or self._ones else self._item_bytes
        return self._code.load(SIGNED_LOADS[size], source[index * size])

    def take_in(self, results: list[str], source: Pointer) -> None:
        code, together = self._code, max(len(self._ones), 1)
        for index, first in enumerate(range(0, len(results), together)):
            value = self.load(source, index)
            for result, one in zip(results[first:], self._ones, strict=False):
                code.op("smaqa" if self._item_bytes == 1 else "kmada", result, value, one)
            if self._is_maximum:
                self.keep(results[first], value, larger=True)
            elif not self._ones:
                code.op("add", results[first], results[first], value)
            code.release(value)

    def keep(self, best: str, rival: str, *, larger: bool) -> None:
        if self._code.simd:
            self._code.op((("minw", "maxw"), ("smin8", "smax8"))[self.is_packed][larger], best, best, rival)
        else:
            self._code.unless("bge", *((best, rival) if larger else (rival, best)), ("mv", best, rival), chance=0.4)

    def store(self, result: str, address: Address, size: int) -> None:
        self._code.store(STORES[4 if self.is_packed else size], result, address)


@lru_cache(maxsize=256)
def _reduction_function(
    core: Target, is_maximum: bool, item_bytes: int, extent: int, inner: int, resumes: bool
) -> Listing:
    """Its loop is called `outer`. One that resumes starts from what the output holds."""
    code = Assembler(core, ["const void *input", "void *output", "int32_t outer"], _REGISTERS)
    source, target = (Pointer(code, register) for register in code.arguments[:2])
    reducer = Reducer(code, is_maximum, item_bytes, inner, sys.maxsize if resumes else extent)
    row_bytes = inner * item_bytes
    size, start = (item_bytes, -(1 << 8 * item_bytes - 1)) if is_maximum else (4, 0)

    def block(channels: list[int]) -> None:
        load = SIGNED_LOADS[4 if reducer.is_packed else size]
        results = [code.load(load, target[size * each]) if resumes else reducer.constant(start) for each in channels]

        def step() -> None:
            reducer.take_in(results, source)
            source.advance(row_bytes)

        code.sweep(extent, row_bytes, [source], step, TAP_UNROLL * (2 if len(results) == 1 else 1))
        for channel, result in zip(channels, results, strict=True):
            reducer.store(result, target[size * channel], size)
        code.release(*results)
        source.advance(-extent * row_bytes)

    end = code.arguments[2]
    code.add_product(end, source.register, end, extent * row_bytes)
    with code.until(code.variable(end, on_stack=False), "outer", source, target):
        reducer.for_each_block(block, source, target, size)
        source.advance((extent - 1) * row_bytes)
    name = "maximum" if is_maximum else "sum"
    return code.finish(name, f"{'Continues the' if resumes else 'The'} {name} of {extent} rows of {inner}")


def reduction_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Sum | Maximum) or (values := node.inputs[0]).is_constant:
        return
    is_maximum = isinstance(op, Maximum)
    if values.dtype not in (np.int8, np.int16, np.int32) or node.output.dtype != (values.dtype if is_maximum else "i4"):
        return

    def parts(rows: range) -> tuple[Listing, int]:
        outer, extent, resumes = op.band(rows)
        return _reduction_function(target, is_maximum, values.dtype.itemsize, extent, op.inner, resumes), outer

    def emit(unit: Unit, call: Call) -> str:
        function, outer = parts(call.rows)
        return f"{function.define(unit)}({call.input(0)}, {call.output(0)}, {outer});"

    def cycles(rows: int) -> int:
        function, outer = parts(range(rows))
        return function.cycles(outer=outer)

    whole = parts(range(node.row_count))[0]
    yield Kernel(f"{family(target)} {whole.name}", emit, cycles, whole.flash_bytes)
