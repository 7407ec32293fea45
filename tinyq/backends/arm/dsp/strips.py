"""A strip: the input of a few neighbouring output pixels as 16-bit scratch, padding included.

A strip is a run of columns, and a column holds the channels of each kernel row in turn. A pixel's window is then
consecutive halfwords, and neighbours share the columns that they have in common, which are widened only once.
Where windows do not overlap like that, each pixel has one column of its own, which holds all its taps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from tinyq.backends.arm.assembler import LARGEST_OFFSET, Assembled
from tinyq.backends.arm.dsp.widening import pad_columns, widen_columns, widened_order
from tinyq.integers import ceil_div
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
            first = row * self.line_halfwords + column * self.tap_halfwords
            held[first : first + self.channels] = [tap * self.channels + c for c in order]
        taps, words = self.reads
        return [held[tap // 2 + 2 * word + half] for word in range(words) for tap in taps for half in (0, 1)]

    @property
    def tap_halfwords(self) -> int:
        return self.column_halfwords if self.shares_columns else self.window.y.kernel * self.line_halfwords

    @property
    def step(self) -> int:
        """Input pixels from one column to the next."""
        return 1 if self.shares_columns else self.window.x.stride

    def scratch_bytes(self, rows: int) -> int:
        pixels = min(self.pixels, rows) if self.is_transposed else self.pixels
        return (self.columns(pixels) * self.column_halfwords + 1) // 2 * 4

    @cached_property
    def lines_at_once(self) -> int:
        y = self.window.y
        is_near = y.reach * self.window.x.size * self.window.channels * self.input_bytes <= LARGEST_OFFSET
        return y.kernel if is_near and y.kernel * self.channels <= _FEW_BYTES else 1

    @cached_property
    def _together(self) -> int:
        """Pixels of a word or two that follow each other would otherwise spend a third of their time on the loop."""
        return 32 // self.channels if self.window.is_pointwise and self.groups == 1 and self.channels in (4, 8) else 1

    def widen(self, lines: int) -> Assembled:
        pixel_bytes = self.window.channels * self.input_bytes
        row_bytes = self.window.y.dilation * self.window.x.size * pixel_bytes
        runs = tuple((line * row_bytes, 2 * line * self.line_halfwords) for line in range(lines))
        return widen_columns(
            self.channels, runs, self.step * pixel_bytes, 2 * self.column_halfwords, self.input_bytes, self._together
        )

    def pad(self, lines: int, value: int) -> Assembled:
        halfwords = lines * self.line_halfwords
        return pad_columns(halfwords, value, 2 * self.column_halfwords, self.line_halfwords % 2 == 0)

    @property
    def code_bytes(self) -> int:
        lines = {1, self.lines_at_once}
        return _DRIVER_BYTES + sum(self.widen(n).code_bytes + self.pad(n, 0).code_bytes for n in lines)

    @property
    def hot_code_bytes(self) -> int:
        """What runs for every strip, even one with no padding."""
        return _DRIVER_BYTES + self.widen(self.lines_at_once).code_bytes

    def gather_cycles(self, pixels: int) -> int:
        """Padding is taken to cost as much as input."""
        runs, rest = divmod(self.columns(pixels), self._together) if self._together > 1 else (0, self.columns(pixels))
        widening = self.widen(self.lines_at_once).cycles(runs=runs, columns=rest) + _LINE_CYCLES
        return _STRIP_CYCLES + self.column_lines // self.lines_at_once * widening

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


def strip_for(window: Window, groups: int) -> Strip:
    """An image whose kernel spans its width is a line of wide pixels, so that tiles can run down it."""
    x = window.x
    if x.output_size == 1 and x.kernel == x.size and x.dilation == 1 and not x.pad and (x.size == 1 or groups == 1):
        return Strip(replace(window, y=Axis(1, 1), x=window.y, channels=x.size * window.channels), groups, True)
    return Strip(window, groups, False)
