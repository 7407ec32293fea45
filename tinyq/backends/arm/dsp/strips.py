"""Gathers the input of a few neighbouring output pixels into a strip of 16-bit scratch, padding included.

A strip is a run of columns, and a column holds the channels of each kernel row in turn. A pixel's window is then
consecutive halfwords, and neighbours share the columns that they have in common, which are widened only once.
Where windows do not overlap like that, each pixel has one column of its own, which holds all its taps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from tinyq.backends.arm.assembler import LARGEST_OFFSET, Assembled
from tinyq.backends.arm.dsp.widening import pad_columns, widen_columns, widened_order
from tinyq.backends.kernel import Call
from tinyq.codegen.text import either, loop
from tinyq.codegen.unit import SELF, Unit, c_type, indent
from tinyq.graph import Node
from tinyq.integers import ceil_div
from tinyq.ops.convolution import Filter
from tinyq.ops.window import Axis, Window

_FEW_BYTES = 48  # in a column: one call should then widen all its rows
_STRIP_CYCLES, _LINE_CYCLES, _DRIVER_BYTES = 45, 22, 330  # of the compiled C


@dataclass(frozen=True)
class Strip:
    window: Window
    groups: int
    is_transposed: bool  # the image is one column, seen here as one row; a band is then a stretch of that row
    pixels: int = 2
    input_bytes: int = 1

    @property
    def channels(self) -> int:
        return self.window.channels // self.groups

    @cached_property
    def shares_columns(self) -> bool:
        x = self.window.x
        return x.dilation == 1 and x.stride < x.kernel

    @cached_property
    def line_halfwords(self) -> int:
        """Channels that are widened by words must start at a word."""
        return self.channels + (self.channels > 4) * (self.channels % 2)

    @cached_property
    def column_lines(self) -> int:
        return self.window.y.kernel if self.shares_columns else self.window.taps

    @cached_property
    def column_halfwords(self) -> int:
        """Each pixel's window must start at a word."""
        used = self.column_lines * self.line_halfwords
        return used + used * self._columns_a_pixel % 2

    @property
    def pixel_halfwords(self) -> int:
        return self._columns_a_pixel * self.column_halfwords

    @cached_property
    def _columns_a_pixel(self) -> int:
        return self.window.x.stride if self.shares_columns else 1

    def columns(self, pixels: int) -> int:
        return (pixels - 1) * self.window.x.stride + self.window.x.kernel if self.shares_columns else pixels

    @cached_property
    def reads(self) -> tuple[tuple[int, ...], int]:
        """Byte offsets, and the words that are read at each. Taking columns in turn lets two pixels share loads."""
        x, column = self.window.x, self.column_halfwords
        reach = 2 * column * (self.columns(2) + 1)
        if self.shares_columns and column % 2 == 0 and x.kernel <= 5 and reach <= LARGEST_OFFSET:
            return tuple(2 * column * k for k in sorted(range(x.kernel), key=lambda k: k % x.stride)), column // 2
        return (0,), (self.columns(1) * column + 1) // 2

    @property
    def depth(self) -> int:
        return 2 * len(self.reads[0]) * self.reads[1]

    @cached_property
    def order(self) -> list[int]:
        """For each halfword as it is read, the index of its weight, or -1."""
        held = [-1] * (self.columns(1) * self.column_halfwords + 1)
        order = widened_order(self.channels, self.input_bytes)
        for tap in range(self.window.taps):
            row, column = divmod(tap, self.window.x.kernel)
            first = row * self.line_halfwords + column * self._tap_halfwords
            held[first : first + self.channels] = [tap * self.channels + c for c in order]
        taps, words = self.reads
        return [held[tap // 2 + 2 * word + half] for word in range(words) for tap in taps for half in (0, 1)]

    @property
    def _tap_halfwords(self) -> int:
        return self.column_halfwords if self.shares_columns else self.window.y.kernel * self.line_halfwords

    @property
    def _step(self) -> int:
        """Input pixels from one column to the next."""
        return 1 if self.shares_columns else self.window.x.stride

    def scratch_bytes(self, rows: int) -> int:
        pixels = min(self.pixels, rows) if self.is_transposed else self.pixels
        return (self.columns(pixels) * self.column_halfwords + 1) // 2 * 4

    @cached_property
    def _lines_at_once(self) -> int:
        y = self.window.y
        is_near = y.reach * self.window.x.size * self.window.channels * self.input_bytes <= LARGEST_OFFSET
        return y.kernel if is_near and y.kernel * self.channels <= _FEW_BYTES else 1

    def _widen(self, lines: int) -> Assembled:
        pixel_bytes = self.window.channels * self.input_bytes
        row_bytes = self.window.y.dilation * self.window.x.size * pixel_bytes
        runs = tuple((line * row_bytes, 2 * line * self.line_halfwords) for line in range(lines))
        return widen_columns(self.channels, runs, self._step * pixel_bytes, 2 * self.column_halfwords, self.input_bytes)

    def _pad(self, lines: int, value: int) -> Assembled:
        halfwords = lines * self.line_halfwords
        return pad_columns(halfwords, value, 2 * self.column_halfwords, self.line_halfwords % 2 == 0)

    @property
    def code_bytes(self) -> int:
        lines = {1, self._lines_at_once}
        return _DRIVER_BYTES + sum(self._widen(n).code_bytes + self._pad(n, 0).code_bytes for n in lines)

    @property
    def hot_code_bytes(self) -> int:
        """What runs for every strip, even one with no padding."""
        return _DRIVER_BYTES + self._widen(self._lines_at_once).code_bytes

    def gather_cycles(self, pixels: int) -> int:
        """Padding is taken to cost as much as input."""
        widening = self._widen(self._lines_at_once).cycles(columns=self.columns(pixels)) + _LINE_CYCLES
        return _STRIP_CYCLES + self.column_lines // self._lines_at_once * widening

    def count(self, rows: int) -> int:
        """Of the strips in a band."""
        return (
            ceil_div(rows, self.pixels)
            if self.is_transposed
            else rows * ceil_div(self.window.x.output_size, self.pixels)
        )

    def cycles(self, rows: int, multiply_cycles: Callable[[int], int]) -> int:
        def one_strip(pixels: int) -> int:
            return self.gather_cycles(pixels) + multiply_cycles(pixels) if pixels else 0

        rows, width = (1, rows) if self.is_transposed else (rows, self.window.x.output_size)
        return rows * self.groups * (width // self.pixels * one_strip(self.pixels) + one_strip(width % self.pixels))

    def driver(self, unit: Unit, node: Node, pair: str | None, single: str | None, table_words: int) -> str:
        """`pair` and `single` name the functions that multiply two pixels and one."""
        y, x, outputs = self.window.y, self.window.x, node.inputs[2].size
        band = ("size", "pad", "count")
        height, top, rows = (1, 0, 1) if self.is_transposed else band
        width, left, count = band if self.is_transposed else (x.size, x.pad, x.output_size)
        is_grouped = self.groups > 1
        target = f"output + (y * {count} + x) * {outputs}" + f" + group * {outputs // self.groups}" * is_grouped
        table = "table" + f" + group * {table_words}" * is_grouped
        if pair:
            multiply = f"if (pixels > 1) {pair}(strip, {table}, target, pixels / 2);"
            last = f"strip + (pixels - 1) * {self.pixel_halfwords}, {table}, target + (pixels - 1) * {outputs}"
            multiply += f"\nif (pixels % 2) {single}({last}, 1);" * bool(single)
        else:
            multiply = f"{single}(strip, {table}, target, pixels);"
        columns = f"(pixels - 1) * {x.stride} + {x.kernel}" if self.shares_columns else "pixels"
        gather = self.gather(unit, node, height, width, left)
        if not self.shares_columns:
            gather = loop(f"int kx = 0; kx < {x.kernel}; kx++", gather)
        body = f"{gather}\n{c_type(node.output.dtype)} *target = {target};\n{multiply}"
        if is_grouped:
            body = loop(f"int group = 0; group < {self.groups}; group++", body)
        body = (
            f"int pixels = {count} - x < {self.pixels} ? {count} - x : {self.pixels};\nint columns = {columns};\n{body}"
        )
        body = f"int top = y * {y.stride} - {top};\n" + loop(f"int x = 0; x < {count}; x += {self.pixels}", body)
        body = "(void)size;\n" * (not _is_padded(x if self.is_transposed else y)) + loop(
            f"int y = 0; y < {rows}; y++", body
        )
        return define_driver(unit, node, "strip", body)

    def gather(self, unit: Unit, node: Node, height: int | str, width: int | str, left: int | str) -> str:
        """Fills every column's lines for one tap `kx`, or for all if columns are shared."""
        assert isinstance(node.op, Filter)
        y, x, step, column = self.window.y, self.window.x, self._step, self.column_halfwords
        zero_point, pads_x, pads_y = node.op.input_zero_point, _is_padded(x), _is_padded(y)
        lines = [f"int first = x * {x.stride} - {left}" + f" + kx * {x.dilation}" * (not self.shares_columns) + ";"]
        if pads_x:
            lines += [
                f"int begin = first < 0 ? ({step - 1} - first) / {step} : 0;",
                f"int end = first < {width} ? ({width} + {step - 1} - first) / {step} : 0;",
                "if (end > columns) end = columns;",
                "if (begin > end) begin = end;",
            ]
        begin, end = ("begin", "end") if pads_x else ("0", "columns")
        line = "strip" + f" + kx * {self._tap_halfwords}" * (not self.shares_columns)
        offset = f"(row * {x.size} + first + {begin} * {step}) * {self.window.channels}"
        offset += f" + group * {self.channels}" * (self.groups > 1)

        def pad(count: int) -> str:
            return unit.define("pad", self._pad(count, zero_point).text)

        def copy(count: int) -> str:
            widen = unit.define("widen", self._widen(count).text)
            text = f"{widen}(input + {offset}, line + {begin} * {column}, {end} - {begin});"
            if not pads_x:
                return text
            after = f"if (end < columns) {pad(count)}(line + end * {column}, columns - end);"
            return f"if (begin > 0) {pad(count)}(line, begin);\nif (begin < end) {text}\n{after}"

        def each_row() -> str:
            text = f"int row = top + ky * {y.dilation};\nint16_t *line = {line} + ky * {self.line_halfwords};\n"
            text += either(f"row >= 0 && row < {height}", copy(1), f"{pad(1)}(line, columns);") if pads_y else copy(1)
            return loop(f"int ky = 0; ky < {y.kernel}; ky++", text)

        if self._lines_at_once == 1:
            return "\n".join([*lines, each_row()])
        at_once = f"int row = top;\nint16_t *line = {line};\n{copy(y.kernel)}"
        inside = f"top >= 0 && top + {y.reach} <= {height}"
        return "\n".join([*lines, either(inside, at_once, each_row()) if pads_y else at_once])


def define_driver(unit: Unit, node: Node, scratch: str, body: str) -> str:
    """A C function of a band's input rows, padding above and output rows, among others."""
    source, result = c_type(node.inputs[0].dtype), c_type(node.output.dtype)
    pointers = f"const {source} *input, const uint32_t *table, {result} *output, int16_t *{scratch}"
    head = f"__attribute__((noinline)) static void {SELF}(\n    {pointers}, int size, int pad, int count)"
    return unit.define("convolve", f"{head}\n{{\n{indent(body)}\n}}")


def call_driver(name: str, table: str, call: Call, y: Axis) -> str:
    band = y.band(call.rows)
    pointers = f"{call.input(0)}, {table}, {call.output(0)}, (int16_t *)(void *)({call.scratch})"
    return f"{name}({pointers}, {band.size}, {band.pad}, {band.output_size});"


def _is_padded(axis: Axis) -> bool:
    return bool(axis.pad or axis.pad_after)


def strip_for(window: Window, groups: int) -> Strip:
    """An image whose kernel spans its width is a line of wide pixels, so that tiles can run down it."""
    x = window.x
    if x.output_size == 1 and x.kernel == x.size and x.dilation == 1 and not x.pad and (x.size == 1 or groups == 1):
        return Strip(replace(window, y=Axis(1, 1), x=window.y, channels=x.size * window.channels), groups, True)
    return Strip(window, groups, False)
