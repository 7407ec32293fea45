"""Depthwise layers of int8 as dot products, which do up to 16 taps at once where a lane for each channel does four.

VST4 interleaves four input rows into a "quad", in which a word holds one channel of one column. A gather of four words
is then a square of 4x4 inputs of one channel, and VMLADAV with a square of weights is that part of a window's sum. A
square holds four 3x3 windows. Their weights are the same 16 bytes moved down a byte or along a word, so the table
holds them once, between zeros, and they are loaded from several offsets.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.calls import layer_table
from tinyq.backends.arm.instructions import Address, Register
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, Vector, VectorWriter
from tinyq.backends.arm.mve.blocks import fill, vectors
from tinyq.backends.arm.mve.finishing import GROUP, HALVES, PARAMETERS, SUM_BYTES, FilterLayer, Finish, each_group
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import call_function
from tinyq.backends.portable.window import band_arguments
from tinyq.codegen.text import at, loop, wrapped
from tinyq.codegen.unit import Unit
from tinyq.integers import ceil_div, round_up

_SIDE = 4
_HELD = 5  # vectors of weights that stay in registers, beside the gather's offsets and two of inputs
_LARGEST_KERNEL = 12
_BLOCK_PIXELS = (100, 36, 1)
_QUAD_CYCLES, _DRIVER_BYTES = 40, 260  # of the compiled C


@dataclass(frozen=True)
class _Shape:
    """A stripe is the output rows from the same quads, and a tile is those of its outputs from the same squares."""

    finish: Finish
    kernel: tuple[int, int]
    strides: tuple[int, int]
    width: int  # of the output

    @property
    def quads(self) -> int:
        return ceil_div(self.kernel[0], _SIDE)

    @property
    def squares(self) -> int:
        """Across a window."""
        return ceil_div(self.kernel[1], _SIDE)

    @cached_property
    def tile(self) -> tuple[int, int]:
        """Its rows and columns of outputs."""
        (height, width), (down, along) = self.kernel, self.strides
        rows = min(2, 1 + (_SIDE - height) // down) if self.quads == 1 else 1
        return rows, min(_SIDE // rows, self.width, 1 + (_SIDE * self.squares - width) // along)

    @property
    def column_bytes(self) -> int:
        return _SIDE * self.finish.channels

    @property
    def columns(self) -> int:
        """Of a quad, as far as the last tile reads."""
        return (self.width - 1) // self.tile[1] * self.tile[1] * self.strides[1] + _SIDE * self.squares

    @property
    def channel_bytes(self) -> int:
        return self.quads * self.squares * VECTOR_BYTES

    @property
    def weight_bytes(self) -> int:
        return VECTOR_BYTES + GROUP * self.channel_bytes


def quad_kernels(layer: FilterLayer) -> Iterator[Kernel]:
    window, y, x = layer.window, layer.window.y, layer.window.x
    if layer.input_bytes > 1 or (y.reach, x.reach) != (y.kernel, x.kernel) or max(y.kernel, x.kernel) > _LARGEST_KERNEL:
        return
    shape = _Shape(layer.finish, (y.kernel, x.kernel), (y.stride, x.stride), x.output_size)
    copied_bytes = min(x.size, shape.columns - x.pad) * window.channels  # a stride may leave the last columns unread
    if copied_bytes >= VECTOR_BYTES and x.kernel > 1:
        most, stripe_pixels = ceil_div(y.output_size, shape.tile[0]), shape.tile[0] * shape.width
        for stripes in dict.fromkeys(min(most, ceil_div(pixels, stripe_pixels)) for pixels in _BLOCK_PIXELS):
            yield _Offer(layer, shape, stripes, _interleave(copied_bytes)).kernel()


@cache
def _interleave(row_bytes: int) -> Assembled:
    rows = (f"const int8_t *row{k}" for k in range(_SIDE))
    asm = VectorWriter(f"Interleaves four rows of {row_bytes} bytes", *rows, "void *quad")
    sources, target = asm.arguments, asm.load(asm.stacked[0])

    def write() -> None:
        rows = [asm.load_vector(source, 1, then=VECTOR_BYTES, into=Vector(f"q{k}")) for k, source in enumerate(sources)]
        for part in range(len(rows)):
            asm.effect(f"vst4{part}.8", "{q0, q1, q2, q3}", Address(target))
        asm.advance(target, _SIDE * VECTOR_BYTES)

    with asm.hardware_loop(row_bytes // VECTOR_BYTES, row_bytes // VECTOR_BYTES):
        write()
    if again := -row_bytes % VECTOR_BYTES:
        for pointer in (*sources, target):
            asm.advance(pointer, -again * (_SIDE if pointer is target else 1))
        write()
    return asm.finish()


@cache
def _filter_stripes(shape: _Shape) -> Assembled:
    """Takes the count of `stripes` as well. It sums whole stripes, though `pixels` may end a row short."""
    (rows, columns), (down, along) = shape.tile, shape.strides
    summary = f"A {shape.kernel[0]}x{shape.kernel[1]} window on each of {shape.finish.channels} channels, from quads"
    asm = VectorWriter(summary, *PARAMETERS, "int32_t stripes")
    quad_bytes, (tiles, rest) = shape.columns * shape.column_bytes, divmod(shape.width, columns)
    # For each square: where its inputs are, and for each output that it reaches, where the weights are.
    squares = [
        (
            quad * quad_bytes + square * _SIDE * shape.column_bytes,
            {
                (row, column): (quad * shape.squares + square) * VECTOR_BYTES - _SIDE * column * along - row * down
                for row in range(rows)
                for column in range(columns)
                if column * along < (square + 1) * _SIDE and square * _SIDE < column * along + shape.kernel[1]
            },
        )
        for quad in range(shape.quads)
        for square in range(shape.squares)
    ]

    def load_weights(offset: int) -> Register:
        return asm.vector("vldrb.u8" if offset % 4 else "vldrw.u32", Address(weights, offset))

    def write_tile(width: int) -> None:
        totals: dict[tuple[int, int], Register] = {}
        end = columns * along * shape.column_bytes
        for (here, outputs), following in zip(squares, [*(start for start, _ in squares[1:]), end], strict=True):
            inputs = asm.vector("vldrw.u32", Address(source, offsets))
            asm.advance(source, following - here)
            for (row, column), offset in outputs.items():
                if column < width:
                    total, own = totals.get((row, column)), held.get(offset) or load_weights(offset)
                    totals[row, column] = asm.op("vmladava.s8" if total else "vmladav.s8", inputs, own, into=total)
                    if here == max(start for start, reached in squares if (row, column) in reached):
                        asm.store(totals[row, column], sums, (row * shape.width + column) * SUM_BYTES)
        asm.advance(sums, width * SUM_BYTES)

    with each_group(asm, shape.finish, shape.weight_bytes) as frame:
        offsets, weights = asm.ramp(shape.column_bytes), asm.add(asm.load(frame.table), VECTOR_BYTES)
        source_start, sums_start = asm.load(frame.input), asm.load(frame.sums)
        with asm.repeat(len(HALVES), on_stack=True):
            with asm.repeat(HALVES.shape[1], on_stack=True):
                wanted = [offset for _, outputs in squares for offset in outputs.values()]
                held = {offset: load_weights(offset) for offset in wanted[:_HELD]}
                source, sums = asm.op("mov", source_start), asm.op("mov", sums_start)
                with asm.count_down(asm.load(asm.stacked[1]), "stripes"):
                    with asm.hardware_loop(tiles, tiles):
                        write_tile(columns)
                    if rest:
                        write_tile(rest)
                    moved = (tiles + bool(rest)) * columns * along * shape.column_bytes
                    asm.advance(source, shape.quads * quad_bytes - moved)
                    asm.advance(sums, (rows - 1) * shape.width * SUM_BYTES)
                for pointer, amount in ((weights, shape.channel_bytes), (source_start, 2 * _SIDE), (sums_start, 4)):
                    asm.add(pointer, amount, into=pointer)
            asm.advance(source_start, _SIDE - _SIDE * GROUP)
        asm.move_slot(frame.input, _SIDE * GROUP)
    return asm.finish()


@dataclass(frozen=True, eq=False)
class _Offer:
    """Scratch holds a row of padding, a block's sums, and its quads."""

    layer: FilterLayer
    shape: _Shape
    stripes: int
    interleave: Assembled

    @property
    def _row_bytes(self) -> int:
        return self.layer.window.x.size * self.layer.window.channels

    @property
    def _quad_bytes(self) -> int:
        return self.shape.columns * self.shape.column_bytes

    def _stripes(self, rows: int) -> int:
        return min(self.stripes, ceil_div(rows, self.shape.tile[0]))

    def _layout(self, rows: int) -> tuple[int, int, int]:
        """Where the sums and the quads start, and where the quads end."""
        shape, sums = self.shape, round_up(self._row_bytes)
        quads = sums + self._stripes(rows) * shape.tile[0] * shape.width * SUM_BYTES
        return sums, quads, quads + self._stripes(rows) * shape.quads * self._quad_bytes

    def _table(self, unit: Unit) -> str:
        layer, shape = self.layer, self.shape
        sides = _SIDE * shape.quads, _SIDE * shape.squares
        filled = np.pad(
            layer.weights[..., 0], [(0, 0), *((0, a - b) for a, b in zip(sides, shape.kernel, strict=True))]
        )
        quads = filled.reshape(len(filled), shape.quads, _SIDE, -1).swapaxes(2, 3)
        groups = layer.grouped(quads)[:, HALVES].reshape(shape.finish.groups, -1)
        return layer_table(unit, layer.node, layer.table(np.pad(groups, ((0, 0), (VECTOR_BYTES, 0)))))

    def _emit(self, unit: Unit, call: Call) -> str:
        layer, shape, (y, x) = self.layer, self.shape, (self.layer.window.y, self.layer.window.x)
        stripe_rows, (sums, quads, end) = shape.tile[0], self._layout(len(call.rows))
        block_rows, output_bytes = self.stripes * stripe_rows, shape.finish.pixel_bytes
        filler = unit.define("fill", fill(1).text)
        interleave = unit.define("interleave", self.interleave.text)
        function = unit.define("filter_stripes", _filter_stripes(shape).text)
        rows = (at("top", k) for k in range(_SIDE))
        lines = (
            f"(uint32_t)({row}) < (uint32_t)height ? input + ({row}) * {self._row_bytes} : padding" for row in rows
        )
        place = f"quads + (stripe * {shape.quads} + k) * {self._quad_bytes} + {x.pad * shape.column_bytes}"
        quad = f"""const int32_t top = (y + stripe * {stripe_rows}) * {y.stride} - pad_y + {_SIDE} * k;
{wrapped(f"{interleave}({', '.join(lines)}, {place});")}"""
        target = f"(uint8_t *)output + y * {shape.width * output_bytes}"
        each = f"""const int32_t block_rows = rows - y < {block_rows} ? rows - y : {block_rows};
const int32_t stripes = (block_rows + {stripe_rows - 1}) / {stripe_rows};
{loop("int32_t stripe = 0; stripe < stripes; stripe++", loop(f"int32_t k = 0; k < {shape.quads}; k++", quad))}
{function}(quads, table, {target}, block_rows * {shape.width}, scratch + {sums}, stripes);"""
        body = f"""const int8_t *padding = (const int8_t *)scratch;
{filler}(scratch, {layer.zero_point}, {self._row_bytes});
{filler}(quads, {layer.zero_point}, quad_bytes);
{loop(f"int32_t y = 0; y < rows; y += {block_rows}", each)}"""
        arguments = {
            "const int8_t *input": call.input(0),
            "void *output": call.output(0),
            "const uint32_t *table": self._table(unit),
            "uint8_t *scratch": call.scratch,
            "uint8_t *quads": f"{call.scratch} + {quads}",
            "int32_t quad_bytes": end - quads,
            **band_arguments(layer.window, call.rows),
        }
        return call_function(unit, "depthwise_quads", arguments, body)

    def _cycles(self, rows: int) -> int:
        shape, function = self.shape, _filter_stripes(self.shape)
        stripes = ceil_div(rows, shape.tile[0])
        blocks = ceil_div(stripes, self.stripes)
        staging = stripes * shape.quads * (_QUAD_CYCLES + self.interleave.cycles())
        work = blocks * function.cycles(stripes=stripes / blocks, pixels=rows * shape.width / blocks)
        return 2 * vectors(self._layout(rows)[2]) + staging + work

    def kernel(self) -> Kernel:
        code_bytes = _DRIVER_BYTES + _filter_stripes(self.shape).code_bytes + self.interleave.code_bytes
        return Kernel(
            f"helium depthwise quads of {self.stripes}",
            self._emit,
            cache(self._cycles),
            code_bytes + self.layer.table_bytes(self.shape.weight_bytes),
            lambda rows: self._layout(rows)[2] + _SIDE * GROUP,  # the channels that fill the last group read that far
        )
