"""Takes a windowed kernel over a band, a block of outputs at a time, so that it never meets an edge.

Where the window needs padding, the rows that a block reads are first copied to scratch with their padding.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, VectorWriter
from tinyq.backends.kernel import Call
from tinyq.backends.portable.calls import call_function
from tinyq.backends.portable.window import band_arguments
from tinyq.codegen.text import at, either, loop
from tinyq.codegen.unit import Unit
from tinyq.integers import ceil_div, round_up
from tinyq.ops.window import Axis, Window

_BLOCK_CYCLES, _ROW_CYCLES, _DRIVER_BYTES, _STAGING_BYTES = 20, 12, 100, 140  # of the compiled C


@cache
def copy() -> Assembled:
    asm = VectorWriter("Copies bytes", "void *to", "const void *from", "int32_t bytes")
    target, source, count = asm.arguments
    with asm.hardware_loop(count, "vectors", 1):
        asm.store_vector(asm.load_vector(source, 1, then=VECTOR_BYTES), target, 1, then=VECTOR_BYTES)
    return asm.finish()


@cache
def fill(item_bytes: int) -> Assembled:
    asm = VectorWriter(f"Fills bytes with a {8 * item_bytes}-bit value", "void *to", "int32_t value", "int32_t bytes")
    target, value, count = asm.arguments
    values = asm.vector(f"vdup.{8 * item_bytes}", value)
    with asm.hardware_loop(count, "vectors", 1):
        asm.store_vector(values, target, 1, then=VECTOR_BYTES)
    return asm.finish()


def vectors(size: int) -> int:
    return ceil_div(size, VECTOR_BYTES)


@dataclass(frozen=True)
class Blocks:
    """A block is a piece of one row, or some whole rows. Outputs in one row, or in a column of one, make a line."""

    window: Window
    item_bytes: int
    padding: int
    output_bytes: int  # of a pixel
    reads_beyond: bool = False  # the kernel does, by less than a vector, so it is never given the input itself
    rows: int = 1
    columns: int = 1
    row_pixels: int = 1  # how many of the window's rows a row of the node is

    def sized(self, pixels: int, *, in_line: bool = True) -> "Blocks":
        """With about that many pixels in a block, and an even number where it can be."""
        width, height = self.window.x.output_size, self.window.y.output_size
        if width > pixels:
            return replace(self, columns=round_up(ceil_div(width, ceil_div(width, pixels)), 2))
        rows = 1 if in_line and width > 1 else pixels // width
        return replace(self, rows=min(height, rows - (rows > 1 and rows * width % 2)), columns=width)

    def sizes(self, *pixels: int, in_line: bool = True) -> Iterator["Blocks"]:
        return iter(dict.fromkeys(self.sized(count, in_line=in_line) for count in pixels))

    def flattened(self) -> "Blocks":
        """A pointwise layer as one column, whose lines can be of any length."""
        window, count = self.window, self.window.output_pixels
        column = Window(Axis(count, count), Axis(1, 1), window.channels)
        return replace(self, window=column, row_pixels=window.x.size) if window.is_pointwise else self

    @property
    def is_staged(self) -> bool:
        return self.window.is_padded or self.reads_beyond

    @property
    def pixel_bytes(self) -> int:
        return self.window.channels * self.item_bytes

    @property
    def pitch(self) -> int:
        return self.window.x.padded_size * self.pixel_bytes

    @property
    def line_step(self) -> int:
        """From one window of a line to the next."""
        y, x = self.window.y, self.window.x
        return y.stride * self.pitch if x.output_size == 1 else x.stride * self.pixel_bytes

    @property
    def tap_offsets(self) -> tuple[int, ...]:
        y, x = self.window.y, self.window.x
        rows, columns = range(0, y.reach, y.dilation), range(0, x.reach, x.dilation)
        return tuple(row * self.pitch + column * self.pixel_bytes for row in rows for column in columns)

    @property
    def code_bytes(self) -> int:
        return _DRIVER_BYTES + _STAGING_BYTES * self.is_staged

    def staged_bytes(self, band_rows: int) -> int:
        rows = self.window.y.extent(min(self.rows, band_rows * self.row_pixels))
        return round_up(rows * self.pitch + VECTOR_BYTES * self.reads_beyond) * self.is_staged

    def cycles(self, band_rows: int, block_cycles: Callable[[int, int], int]) -> int:
        """`block_cycles` takes a block's rows and columns."""

        def pieces(total: int, size: int) -> list[tuple[int, int]]:
            return [(size, total // size)] + [(total % size, 1)] * bool(total % size)

        row = (_ROW_CYCLES + copy().cycles(vectors=vectors(self.pitch))) * self.is_staged
        total = 2 * vectors(self.staged_bytes(band_rows))
        for rows, times in pieces(band_rows * self.row_pixels, self.rows):
            across = pieces(self.window.x.output_size, self.columns)
            work = sum(count * (_BLOCK_CYCLES + block_cycles(rows, columns)) for columns, count in across)
            total += times * (work + row * self.window.y.extent(rows))
        return total

    def call(self, unit: Unit, call: Call, hint: str, body: str, used_bytes: int, table: str = "") -> str:
        """`body` is C that makes `block_rows` * `columns` outputs at `target` from the windows at `source`.

        It may use `table`, and `used_bytes` from `scratch` on.
        """
        y, x = self.window.y, self.window.x
        band = range(call.rows.start * self.row_pixels, call.rows.stop * self.row_pixels)
        sizes = band_arguments(self.window, band)
        arguments: dict[str, object] = {"const void *input": call.input(0), "void *output": call.output(0)}
        arguments |= {"const uint32_t *table": table} if table else {}
        arguments |= {"uint8_t *scratch": call.scratch} if used_bytes or self.is_staged else {}
        arguments |= sizes if self.is_staged else {"int32_t rows": len(band)}
        each = f"{body}\ntarget += block_rows * columns * {self.output_bytes};"
        if self.columns < x.output_size:
            count = f"{x.output_size} - x < {self.columns} ? {x.output_size} - x : {self.columns}"
            each = f"const int32_t columns = {count};\n{each}\nsource += {self.columns * self.line_step};"
            each = loop(f"int32_t x = 0; x < {x.output_size}; x += {self.columns}", each)
        else:
            each = f"const int32_t columns = {x.output_size};\n{each}"
        before = "const uint8_t *image = (const uint8_t *)input;\nuint8_t *target = (uint8_t *)output;\n"
        if self.is_staged:
            start, stage = self._staging(unit)
            before += f"uint8_t *padded = {at('scratch', used_bytes)};\n{start}"
            each = f"{stage}\nconst uint8_t *source = padded;\n{each}"
        else:
            each = f"const uint8_t *source = image + y * {y.stride * self.pitch};\n{each}"
        count = f"rows - y < {self.rows} ? rows - y : {self.rows}" if self.rows > 1 else "1"
        each = f"const int32_t block_rows = {count};\n{each}"
        return call_function(unit, hint, arguments, before + loop(f"int32_t y = 0; y < rows; y += {self.rows}", each))

    def _staging(self, unit: Unit) -> tuple[str, str]:
        """C for the start of a band, which writes the padding at the sides once, and for the start of a block."""
        y, x = self.window.y, self.window.x
        filler, copier = unit.define("fill", fill(self.item_bytes).text), unit.define("copy", copy().text)
        first_rows = f"(rows < {self.rows} ? rows : {self.rows})" if self.rows > 1 else "1"
        start = f"{filler}(padded, {self.padding}, (({first_rows} - 1) * {y.stride} + {y.reach}) * {self.pitch});\n"
        row_bytes = x.size * self.pixel_bytes
        each = f"const int32_t row = y * {y.stride} - pad_y + k;\n"
        each += f"uint8_t *line = {at(f'padded + k * {self.pitch}', x.pad * self.pixel_bytes)};\n"
        each += either(
            "row >= 0 && row < height",
            f"{copier}(line, image + row * {row_bytes}, {row_bytes});",
            f"{filler}(line, {self.padding}, {row_bytes});",
        )
        stage = loop(f"int32_t k = 0; k < (block_rows - 1) * {y.stride} + {y.reach}; k++", each)
        return start * bool(x.pad or x.pad_after), stage
