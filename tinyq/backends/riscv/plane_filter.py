"""The depthwise function: gathers each channel into its plane, and filters that.

Where a channel's weights fit in registers, a tile is swept from left to right, and each word of the plane is loaded
once for all the outputs that it meets. Otherwise the tile's sums stay in registers, and the kernel's rows pass by.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tinyq.backends.kernel import OutOfRegisters
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.gathering import row_gatherer
from tinyq.backends.riscv.instructions import REGISTERS
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.planes import TAPS_AT_ONCE, Planes
from tinyq.backends.riscv.products import multiply_add
from tinyq.backends.riscv.scaler import Scaler
from tinyq.backends.riscv.words import byte_pattern

_KERNEL_ROW_USES = 60  # in line


class _Use(NamedTuple):
    """One multiply-add: the plane's bytes from `position` on in `row`, by a kernel row's from `tap` on."""

    position: int
    row: int
    output: tuple[int, int]
    kernel_row: int
    tap: int  # -1 for weights that start one byte into the word


@lru_cache(maxsize=512)
def plane_function(planes: Planes) -> Listing:
    """The function that filters a band, whose rows must be a multiple of the tile's.

    Its loops are called `plane_rows`, `input_rows` and `tiles`. A tile of one row is narrowed until it fits.
    """
    try:
        return _PlaneWriter(planes).write()
    except OutOfRegisters:
        if planes.tile_rows > 1 or planes.tile_columns <= planes.scaling.lanes:
            raise
        return plane_function(replace(planes, tile_columns=max(planes.scaling.lanes, planes.tile_columns - 2)))


class _PlaneWriter:
    def __init__(self, planes: Planes) -> None:
        self.planes = planes
        parameters = ["const void *input", "void *output", "const uint32_t *records", "uint8_t *plane"]
        parameters += ["int32_t pad", "int32_t input_rows", "int32_t rows"]
        self.code = Assembler(planes.scaling.target, parameters, len(REGISTERS))
        self.pixel_bytes = planes.channels * planes.multiplier * planes.scaling.item_bytes

    def write(self) -> Listing:
        code, planes, y = self.code, self.planes, self.planes.y
        first_input, first_output, records, plane, pad, input_rows, rows = code.arguments
        code.add_product(rows, "zero", rows, y.stride * planes.row_bytes)
        self._clear(plane, rows)
        code.add_product(pad, plane, pad, planes.row_bytes)
        code.add_product(input_rows, pad, input_rows, planes.row_bytes)
        self.plane, self.length = (code.variable(register, on_stack=True) for register in (plane, rows))
        self.image, self.image_end = (code.variable(register, on_stack=True) for register in (pad, input_rows))
        self.input, self.output = (code.variable(each, on_stack=True) for each in (first_input, first_output))
        self.records = Pointer(code, records)
        self.scaler = Scaler(code, planes.scaling)
        group_end, plane_end, multiplier_end = (code.variable(on_stack=True) for _ in range(3))
        channel_bytes = planes.multiplier * planes.record_bytes

        def channel() -> None:
            code.sweep(planes.multiplier, planes.record_bytes, [self.records], self._filter, 1, multiplier_end)
            self._move_plane(1)

        def group() -> None:
            self._gather()
            code.sweep(planes.count, channel_bytes, [self.records], channel, 1, plane_end)
            self._move_plane(-planes.count)

        code.sweep(planes.channels // planes.count, planes.count * channel_bytes, [self.records], group, 1, group_end)
        shape = f"{y.kernel}x{planes.x.kernel} depthwise filter"
        return code.finish("depthwise", f"{shape} over rows of {planes.x.size} pixels x {planes.channels} channels")

    def _clear(self, plane: str, length: str) -> None:
        """Fills the plane with padding, once for all channels, since gathering never overwrites the padding."""
        code, planes = self.code, self.planes
        target, pattern, last = code.new("mv", plane), code.new("li", byte_pattern(planes.zero_point)), code.take()
        code.op("add", last, plane, length)
        code.add_constant(last, last, (planes.y.reach - planes.y.stride) * planes.row_bytes)
        pointer = Pointer(code, target)

        def step() -> None:
            code.store("sw", pattern, pointer[0])
            pointer.advance(4)

        with code.until(code.variable(last, on_stack=False), "plane_rows", pointer):
            code.sweep(planes.row_bytes // 4, 4, [pointer], step, 4)
        code.release(target, pattern, last)

    def _move_plane(self, count: int) -> None:
        if self.planes.count > 1:
            with self.plane.opened(write=True) as plane:
                self.code.add_constant(plane, plane, count * self.planes.pitch)

    def _gather(self) -> None:
        code, planes = self.code, self.planes
        source, target = Pointer(code, self.input.fetch()), Pointer(code, self.image.fetch())
        end = self.image_end.fetch()
        with self.input.opened(write=True) as first:
            code.op("addi", first, first, planes.count * planes.scaling.input_bytes)
        with (
            row_gatherer(code, planes, source, target) as gather_row,
            code.until(code.variable(end, on_stack=False), "input_rows", target, source),
        ):
            gather_row()
        code.release(source.register, target.register, end)

    def _filter(self) -> None:
        code, planes, x = self.code, self.planes, self.planes.x
        self.bias = code.load("lw", self.records[0])
        self.weights: dict[tuple[int, int], str] = {}
        if planes.keeps_weights:
            self._load_scale()
            for row in range(planes.y.kernel):
                self._load_weights(row, planes.taps)
        source, target = Pointer(code, self.plane.fetch()), Pointer(code, self.output.fetch())
        end = self.length.fetch()
        code.op("add", end, end, source.register)
        with self.output.opened(write=True) as first:
            code.op("addi", first, first, planes.scaling.item_bytes)
        width = planes.tile_columns
        if x.output_size > width:
            # Every tile starts on a word, and the last one is as full as it can be.
            period = planes.scaling.lanes // math.gcd(planes.scaling.lanes, planes.column_stride)
            width = min(range(width - width % period, width // 2, -period), key=lambda size: -x.output_size % size)
        tiles, rest = divmod(x.output_size, width)

        def tile(columns: int) -> None:
            (self._tile_by_columns if planes.keeps_weights else self._tile_by_kernel_rows)(source, target, columns)
            source.advance(columns * planes.column_stride)
            target.advance(columns * self.pixel_bytes)

        with code.until(code.variable(end, on_stack=False), "tiles", source, target):
            code.sweep(tiles, width * planes.column_stride, [source, target], lambda: tile(width), 1)
            if rest:
                tile(rest)
            source.advance(planes.tile_rows * planes.y.stride * planes.row_bytes - x.output_size * planes.column_stride)
            target.advance((planes.tile_rows - 1) * x.output_size * self.pixel_bytes)
        code.release(source.register, target.register, end, self.bias, *self.weights.values())
        self.scaler.release_channel()
        self.records.advance(planes.record_bytes)

    def _load_weights(self, kernel_row: int, taps: list[int]) -> None:
        """Words that start between the stored ones are shifted together from them, to keep the records short."""
        code, planes = self.code, self.planes
        record, offset = self.records, planes.weights_offset + kernel_row * planes.kernel_row_bytes
        needed = {tap + side for tap in taps for side in ((1, -3) if tap % planes.scaling.lanes else (0,))}
        load = "lw" if planes.scaling.simd else "lb"
        stored = {
            tap: code.load(load, record[offset + tap]) for tap in sorted(needed) if 0 <= tap < planes.kernel_row_bytes
        }
        last = stored.get(planes.kernel_row_bytes - 4)
        if last and planes.hides_shift and kernel_row == planes.y.kernel - 1:
            code.op("slli", last, last, 8)
            code.op("srli", last, last, 8)
        for tap in taps:
            if tap in stored:
                word = stored[tap]
            elif tap - 3 not in stored:
                word = code.new("slli", stored[tap + 1], 8)
            else:
                word = code.new("srli", stored[tap - 3], 24)
                if tap + 1 in stored:
                    upper = code.new("slli", stored[tap + 1], 8)
                    code.op("or", word, word, upper)
                    code.release(upper)
            self.weights[kernel_row, tap] = word
        code.release(*(word for tap, word in stored.items() if tap not in taps))

    def _uses(self, columns: int, kernel_rows: int) -> list[_Use]:
        planes, y = self.planes, self.planes.y
        return sorted(
            _Use(position, row * y.stride + kernel_row * y.dilation, (row, column), kernel_row, tap)
            for column in range(columns)
            for position, tap in planes.reads(column)
            for row in range(planes.tile_rows)
            for kernel_row in range(kernel_rows)
        )

    def _tile_by_columns(self, source: Pointer, target: Pointer, columns: int) -> None:
        """Works left to right, so that only the outputs whose windows cover the current column hold registers."""
        code, planes = self.code, self.planes
        uses = self._uses(columns, planes.y.kernel)
        words = _Words(code, planes, source, uses)
        left = Counter(use.output for use in uses)
        totals: dict[tuple[int, int], str] = {}
        for use in uses:
            weight = self.weights[use.kernel_row, use.tap]
            with words.operand(use) as word:
                if use.output in totals:
                    self._multiply_add(totals[use.output], word, weight)
                else:
                    totals[use.output] = self._start_sum(word, weight)
            left[use.output] -= 1
            if not left[use.output]:
                self._store(totals[use.output], target, use.output)

    def _multiply_add(self, total: str, word: str, weight: str) -> None:
        multiply_add(self.code, total, word, weight, 4 // self.planes.scaling.input_bytes)

    def _start_sum(self, word: str, weight: str) -> str:
        if self.code.simd:
            total = self.code.new("mv", self.bias)
            self._multiply_add(total, word, weight)
        else:
            total = self.code.new("mul", word, weight)
            self.code.op("add", total, total, self.bias)
        return total

    def _tile_by_kernel_rows(self, source: Pointer, target: Pointer, columns: int) -> None:
        code, planes, y = self.code, self.planes, self.planes.y
        uses = self._uses(columns, 1)
        totals = {output: code.new("mv", self.bias) for output in sorted({use.output for use in uses})}

        def kernel_row() -> None:
            at_once = TAPS_AT_ONCE if planes.scaling.simd else 2 * TAPS_AT_ONCE
            for first in range(0, len(planes.taps), at_once):
                taps = planes.taps[first : first + at_once]
                self._load_weights(0, taps)
                some = [use for use in uses if use.tap in taps]
                words = _Words(code, planes, source, some)
                for use in some:
                    with words.operand(use) as word:
                        self._multiply_add(totals[use.output], word, self.weights[0, use.tap])
                code.release(*self.weights.values())
                self.weights.clear()
            self.records.advance(planes.kernel_row_bytes)
            source.advance(y.dilation * planes.row_bytes)

        code.sweep(y.kernel, planes.kernel_row_bytes, [self.records, source], kernel_row, _KERNEL_ROW_USES // len(uses))
        self.records.advance(-y.kernel * planes.kernel_row_bytes)
        self.records.settle()
        source.advance(-y.kernel * y.dilation * planes.row_bytes)
        self._load_scale()
        for output, total in totals.items():
            self._store(total, target, output)
        self.scaler.release_channel()

    def _load_scale(self) -> None:
        self.scaler.load_channel((self.records, 4), (self.records, self.planes.shifts_offset))

    def _store(self, total: str, target: Pointer, output: tuple[int, int]) -> None:
        row, column = output
        self.scaler.store(total, target[(row * self.planes.x.output_size + column) * self.pixel_bytes])
        self.code.release(total)


class _Words:
    """The plane's operands for a list of uses, each loaded once and held until its last use."""

    def __init__(self, code: Assembler, planes: Planes, source: Pointer, uses: list[_Use]) -> None:
        self._code, self._planes, self._source = code, planes, source
        self._held: dict[tuple[int, int], str] = {}
        self._left = Counter((use.row, use.position) for use in uses)
        self._whole = {use.position for use in uses if planes.reach_bytes - use.tap > 2}
        for row, position in list(self._left):
            self._left.update((row, half) for half in self._halves(position))

    def _halves(self, position: int) -> list[int]:
        """The aligned words that an unaligned one is put together from. One will do, if the rest meets zero weights."""
        if position % self._planes.scaling.lanes == 0:
            return []
        return [position - 2, position + 2] if position in self._whole else [position - 2]

    def _get(self, row: int, position: int) -> str:
        code, planes = self._code, self._planes
        if (row, position) not in self._held:
            if halves := self._halves(position):
                lower, upper = self._get(row, halves[0]), self._get(row, halves[-1])
                for half in halves:
                    self._done(row, half)
                word = code.new("pkbt16", upper, lower) if len(halves) > 1 else code.new("srli", lower, 16)
            else:
                word = code.load("lw" if planes.scaling.simd else "lb", self._source[row * planes.row_bytes + position])
            self._held[row, position] = word
        return self._held[row, position]

    def _done(self, row: int, position: int) -> None:
        self._left[row, position] -= 1
        if not self._left[row, position]:
            self._code.release(self._held.pop((row, position)))

    @contextmanager
    def operand(self, use: _Use) -> Iterator[str]:
        yield self._get(use.row, use.position)
        self._done(use.row, use.position)
