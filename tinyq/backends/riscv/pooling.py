"""Maximum and average pools of int8 and int16."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from tinyq.backends.geometry import stretches
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.pool_windows import by_windows, regions
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.reductions import TAP_UNROLL, Reducer
from tinyq.backends.riscv.scaling import family
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.pooling import MaxPool, Pool
from tinyq.ops.window import Axis
from tinyq.targets import Target

_REGISTERS = 26
_REGION_LIMIT = 9  # beyond which a function for each is too much flash


@dataclass(frozen=True)
class _Pooling:
    target: Target
    is_maximum: bool
    item_bytes: int
    low: int
    high: int
    channels: int
    input_width: int
    taps: int  # at most

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.item_bytes

    @property
    def row_bytes(self) -> int:
        return self.input_width * self.pixel_bytes

    @property
    def kind(self) -> str:
        return "maximum" if self.is_maximum else "average"


class _PixelWriter:
    """Writes the code for one output pixel, given how to visit its taps."""

    def __init__(self, code: Assembler, pool: _Pooling, count: int | str) -> None:
        """`count` is the number of taps, or a register that holds it.

        With SIMD an average is one KWMMUL.u by a little more than 2^31 / count, which sends ties away from zero. Other
        quotients are at least 1 / (2 * count) from a tie, and the excess moves them by less than |total| / 2^31.
        """
        self._code, self._pool = code, pool
        self.source, self.target = (Pointer(code, register) for register in code.arguments[:2])
        self._reducer = Reducer(code, pool.is_maximum, pool.item_bytes, pool.channels, pool.taps)
        self._low, self._high = map(self._reducer.constant, (pool.low, pool.high))
        self._multiplies = code.simd and pool.taps**2 << 8 * pool.item_bytes - 1 < 1 << 30
        if pool.is_maximum:
            return
        if isinstance(count, int):
            self._count = code.new("li", min(2**31 // count + 1, 2**31 - 1) if self._multiplies else count)
        else:
            self._count, self._multiplies = count, False
        self._half = "" if self._multiplies else code.new("srli", self._count, 1)

    def write(self, for_each_tap: Callable[[Callable[[], None]], None], is_in_line: bool = False) -> None:
        """Advances both pointers by a pixel. Where no loop visits the taps, a maximum starts as the first of them."""
        code, pool, reducer = self._code, self._pool, self._reducer
        highest, starts_with_tap = (1 << 8 * pool.item_bytes - 1) - 1, pool.is_maximum and is_in_line

        def block(channels: list[int]) -> None:
            start = self._low if pool.is_maximum else "zero"
            results = [] if starts_with_tap else [code.new("mv", start) for _ in channels]

            def visit() -> None:
                if results:
                    reducer.take_in(results, self.source)
                else:
                    results.extend(reducer.load(self.source, index) for index in range(len(channels)))

            for_each_tap(visit)
            for channel, result in zip(channels, results, strict=True):
                if not pool.is_maximum:
                    self._divide(result)
                if pool.low > ~highest and (starts_with_tap or not pool.is_maximum):
                    reducer.keep(result, self._low, larger=True)
                if pool.high < highest:
                    reducer.keep(result, self._high, larger=False)
                reducer.store(result, self.target[channel * pool.item_bytes], pool.item_bytes)
            code.release(*results)

        reducer.for_each_block(block, self.source, self.target, pool.item_bytes)

    def _divide(self, total: str) -> None:
        code, half = self._code, self._half
        if self._multiplies:
            code.op("kwmmul.u", total, total, self._count)
            return
        code.op("add", total, total, half)
        code.unless("blt", half, total, ("sub", total, total, half), ("sub", total, total, half), chance=0.5)
        code.op("div", total, total, self._count)


@lru_cache(maxsize=256)
def _region_function(pool: _Pooling, rows: int, columns: int, outputs: int, y_stride: int, x: Axis) -> Listing:
    """The function for `outputs` in a row whose windows have those taps inside the image. Its loop is called `rows`."""
    code = Assembler(pool.target, ["const void *input", "void *output", "int32_t rows"], _REGISTERS)
    writer, pixel_bytes = _PixelWriter(code, pool, rows * columns), pool.pixel_bytes
    source, target = writer.source, writer.target

    def for_each_tap(visit: Callable[[], None]) -> None:
        def tap() -> None:
            visit()
            source.advance(pixel_bytes)

        def row() -> None:
            code.sweep(columns, pixel_bytes, [source], tap, TAP_UNROLL)
            source.advance(pool.row_bytes - columns * pixel_bytes)

        code.sweep(rows, pool.row_bytes, [source], row, TAP_UNROLL // columns)
        source.advance(-rows * pool.row_bytes)

    def pixel() -> None:
        writer.write(for_each_tap, is_in_line=0 < rows * columns <= TAP_UNROLL)
        source.advance((x.stride - 1) * pixel_bytes)

    end = code.arguments[2]
    code.add_product(end, target.register, end, x.output_size * pixel_bytes)
    with code.until(code.variable(end, on_stack=False), "rows", target, source):
        code.sweep(outputs, pixel_bytes, [target, source], pixel, 1)
        source.advance(y_stride * pool.row_bytes - outputs * x.stride * pixel_bytes)
        target.advance((x.output_size - outputs) * pixel_bytes)
    return code.finish(f"{pool.kind}_pool", f"The {pool.kind} of {rows}x{columns} windows of {pool.channels} channels")


@lru_cache(maxsize=256)
def _window_function(pool: _Pooling) -> Listing:
    """The function for one window of any size. Its loops are called `rows` and `columns`."""
    code = Assembler(pool.target, ["const void *input", "void *output", "int32_t rows", "int32_t columns"], _REGISTERS)
    rows, columns = code.arguments[2:]
    writer = _PixelWriter(code, pool, 1 if pool.is_maximum else code.new("mul", rows, columns))
    code.add_product(rows, "zero", rows, pool.row_bytes)
    code.add_product(columns, "zero", columns, pool.pixel_bytes)
    source = writer.source

    def for_each_tap(visit: Callable[[], None]) -> None:
        window_end, row_end = code.new("add", source.register, rows), code.take()
        with code.until(code.variable(window_end, on_stack=False), "rows", source):
            code.op("add", row_end, source.register, columns)
            with code.until(code.variable(row_end, on_stack=False), "columns", source):
                visit()
                source.advance(pool.pixel_bytes)
            code.op("sub", source.register, source.register, columns)
            source.advance(pool.row_bytes)
        code.op("sub", source.register, source.register, rows)
        code.release(window_end, row_end)

    writer.write(for_each_tap)
    return code.finish(f"{pool.kind}_window", f"The {pool.kind} of one window of {pool.channels} channels")


def pool_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Pool) or node.output.dtype not in (np.int8, np.int16) or node.inputs[0].is_constant:
        return
    y, x = op.window.y, op.window.x
    if y.dilation * x.dilation > 1:
        return
    values = node.output.dtype.itemsize, int(op.low), int(op.high)
    pool = _Pooling(target, isinstance(op, MaxPool), *values, op.window.channels, x.size, op.window.taps)
    if len(stretches(y)) * len(stretches(x)) <= _REGION_LIMIT:
        yield _by_regions(pool, y, x)
    if op.window.is_padded:
        function = _window_function(pool)
        yield by_windows(
            family(target), op.window, pool.item_bytes, function.define, function.cycles, function.flash_bytes
        )


def _by_regions(pool: _Pooling, y: Axis, x: Axis) -> Kernel:
    def parts(rows: range) -> Iterator[tuple[Listing, int, int, int]]:
        for down, across, source, target in regions(y.band(rows), x, pool.channels):
            function = _region_function(pool, down.taps, across.taps, across.outputs, y.stride, x)
            yield function, source, target, down.outputs

    def emit(unit: Unit, call: Call) -> str:
        return "\n".join(
            f"{function.define(unit)}({call.input(0)} + {source}, {call.output(0)} + {target}, {height});"
            for function, source, target, height in parts(call.rows)
        )

    @cache
    def cycles(rows: int) -> int:
        first = (y.output_size - rows) // 2
        return sum(function.cycles(rows=height) for function, _, _, height in parts(range(first, first + rows)))

    flash_bytes = sum(function.flash_bytes for function in {part[0] for part in parts(range(y.output_size))})
    return Kernel(f"{family(pool.target)} pool", emit, cycles, flash_bytes)
