"""Maximum and average pools of int8."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from tinyq.backends.geometry import Stretch, stretches
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.scaling import family
from tinyq.backends.riscv.strips import byte_pattern
from tinyq.backends.riscv.sums import TAP_UNROLL, Totals, for_each_block
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.pooling import MaxPool, Pool
from tinyq.targets import Target

_REGISTERS = 24
_REGION_LIMIT = 9  # beyond which the portable loops are a better use of flash


@dataclass(frozen=True)
class _Pooling:
    target: Target
    is_maximum: bool
    low: int
    high: int
    channels: int
    input_width: int
    output_width: int
    rows: int
    columns: int
    outputs: int  # in a row
    y_stride: int
    x_stride: int


@lru_cache(maxsize=256)
def _pool_function(pool: _Pooling) -> Listing:
    """The function for one region of the output. Its loop over the rows is called `rows`."""
    code = Assembler(pool.target, ["const int8_t *input", "int8_t *output", "int32_t rows"], _REGISTERS)
    source, target = (Pointer(code, register) for register in code.arguments[:2])
    channels, row_bytes = pool.channels, pool.input_width * pool.channels

    def for_each_tap(visit: Callable[[], None]) -> None:
        def tap() -> None:
            visit()
            source.advance(channels)

        def row() -> None:
            code.sweep(pool.columns, channels, [source], tap, TAP_UNROLL)
            source.advance(row_bytes - pool.columns * channels)

        code.sweep(pool.rows, row_bytes, [source], row, TAP_UNROLL // pool.columns)
        source.advance(-pool.rows * row_bytes)

    reduce = (_maximum_writer if pool.is_maximum else _average_writer)(code, pool, source, target, for_each_tap)

    def block(count: int) -> None:
        reduce(count)
        source.advance(count)
        target.advance(count)

    def pixel() -> None:
        for_each_block(code, channels, source, block, target)
        source.advance((pool.x_stride - 1) * channels)

    end = code.arguments[2]
    code.add_product(end, target.register, end, pool.output_width * channels)
    with code.until(code.variable(end, on_stack=False), "rows", target, source):
        code.sweep(pool.outputs, channels, [target, source], pixel, 1)
        source.advance(pool.y_stride * row_bytes - pool.outputs * pool.x_stride * channels)
        target.advance((pool.output_width - pool.outputs) * channels)
    kind = "maximum" if pool.is_maximum else "average"
    return code.finish(f"{kind}_pool", f"The {kind} of {pool.rows}x{pool.columns} windows of {channels} channels")


_ForEachTap = Callable[[Callable[[], None]], None]


def _maximum_writer(
    code: Assembler, pool: _Pooling, source: Pointer, target: Pointer, for_each_tap: _ForEachTap
) -> Callable[[int], None]:
    by_words = code.simd and pool.channels % 4 == 0
    low, high = (code.new("li", byte_pattern(limit) if by_words else limit) for limit in (pool.low, pool.high))

    def keep(larger: bool, best: str, rival: str) -> None:
        if code.simd:
            code.op((("minw", "maxw"), ("smin8", "smax8"))[by_words][larger], best, best, rival)
        else:
            code.unless("bge", *((best, rival) if larger else (rival, best)), ("mv", best, rival), chance=0.4)

    def reduce(channels: int) -> None:
        largest = [code.new("mv", low) for _ in range(1 if by_words else channels)]

        def visit() -> None:
            for channel, best in enumerate(largest):
                value = code.load("lw" if by_words else "lb", source[channel])
                keep(True, best, value)
                code.release(value)

        for_each_tap(visit)
        for channel, best in enumerate(largest):
            if pool.high < 127:
                keep(False, best, high)
            code.store("sw" if by_words else "sb", best, target[channel])
        code.release(*largest)

    return reduce


def _average_writer(
    code: Assembler, pool: _Pooling, source: Pointer, target: Pointer, for_each_tap: _ForEachTap
) -> Callable[[int], None]:
    adder, count = Totals(code, code.simd and pool.channels % 4 == 0), pool.rows * pool.columns
    divisor, half = code.new("li", count), code.new("li", count // 2)
    low, high = (code.new("li", limit) for limit in (pool.low, pool.high))

    def reduce(channels: int) -> None:
        totals = [code.new("li", 0) for _ in range(channels)]
        for_each_tap(lambda: adder.add(totals, source))
        for channel, total in enumerate(totals):
            code.op("add", total, total, half)
            code.unless("blt", half, total, ("sub", total, total, half), ("sub", total, total, half), chance=0.5)
            code.op("div", total, total, divisor)
            if (pool.low, pool.high) != (-128, 127):
                code.unless("bge", total, low, ("mv", total, low))
                code.unless("bge", high, total, ("mv", total, high))
            code.store("sb", total, target[channel])
        code.release(*totals)

    return reduce


def pool_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Pool) or node.output.dtype != np.int8 or node.inputs[0].is_constant:
        return
    y, x, channels = op.window.y, op.window.x, op.window.channels
    if y.dilation * x.dilation > 1 or len(stretches(y)) * len(stretches(x)) > _REGION_LIMIT:
        return

    def parts(rows: range) -> Iterator[tuple[Listing, Stretch, Stretch]]:
        for down in stretches(y.band(rows)):
            for across in stretches(x):
                shape = channels, x.size, x.output_size, down.taps, across.taps, across.outputs, y.stride, x.stride
                pool = _Pooling(target, isinstance(op, MaxPool), int(op.low), int(op.high), *shape)
                yield _pool_function(pool), down, across

    def emit(unit: Unit, call: Call) -> str:
        return "\n".join(
            f"{function.define(unit)}({call.input(0)} + {(down.first_input * x.size + across.first_input) * channels}, "
            f"{call.output(0)} + {(down.first_output * x.output_size + across.first_output) * channels}, "
            f"{down.outputs});"
            for function, down, across in parts(call.rows)
        )

    @cache
    def cycles(rows: int) -> int:
        first = (y.output_size - rows) // 2
        return sum(function.cycles(rows=down.outputs) for function, down, _ in parts(range(first, first + rows)))

    flash_bytes = sum(function.flash_bytes for function in {part[0] for part in parts(range(y.output_size))})
    yield Kernel(f"{family(target)} pool", emit, cycles, flash_bytes)
