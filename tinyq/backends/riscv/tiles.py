"""The inner function of every convolution: a run of pixels times a matrix of weights, a register tile at a time."""

from collections.abc import Callable
from functools import lru_cache

from tinyq.backends.riscv.assembler import Assembler, Pointer, Variable
from tinyq.backends.riscv.instructions import REGISTERS
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.scaler import Scaler, multiply_tile
from tinyq.backends.riscv.tiling import DENSE_UNROLL, Tiling


@lru_cache(maxsize=1024)
def tile_function(tiling: Tiling) -> Listing:
    """The function for a run of at least a tile's pixels. Its loop over them is called `tiles`.

    A tile of one pixel takes the trips of its loops `blocks` and `rounds` instead, so that dense layers share it.
    """
    return _TileWriter(tiling).write()


class _TileWriter:
    def __init__(self, tiling: Tiling) -> None:
        """Sums and operands get their registers first. Each value that steers a loop has a rank, by how often it is
        read, and lives on the stack if fewer registers than that are spare.
        """
        self.tiling = tiling
        counts = ["int32_t pixels"] if tiling.pixels > 1 else ["int32_t blocks", "int32_t rounds"]
        parameters = ["const int8_t *input", "void *output", "const uint32_t *records", *counts]
        code = self.code = Assembler(tiling.scaling.target, parameters, min(tiling.registers + 8, len(REGISTERS)))
        self.input, self.records = Pointer(code, code.arguments[0]), Pointer(code, code.arguments[2])
        self.step_end, self.output, self.row_end = self._ranked(1), self._ranked(2, code.arguments[1]), self._ranked(4)
        self.header = self._ranked(6, code.new("mv", self.records.register)) if tiling.uniform else None

    def _ranked(self, rank: int, register: str | None = None) -> Variable:
        return self.code.variable(register, on_stack=len(REGISTERS) - self.tiling.registers < rank)

    def write(self) -> Listing:
        tiling = self.tiling
        self.records.advance(tiling.header_bytes)
        self.records.settle()
        if tiling.pixels > 1:
            self._run()
        else:
            self._one_pixel()
        shape = f"{tiling.pixels} x {tiling.channels} outputs at a time (pixels x channels)"
        inputs = "" if tiling.rounds else f", from {tiling.patches.rows} x {tiling.patches.span} inputs each"
        return self.code.finish("tiles", shape + inputs)

    def _one_pixel(self) -> None:
        code, tiling = self.code, self.tiling
        blocks, length = code.arguments[3:]

        def sum_rounds(totals: list[list[str]]) -> None:
            with self.step_end.opened(read=False, write=True) as end:
                code.op("add", end, self.input.register, length)
            self.records.settle()
            with code.until(self.step_end, "rounds", self.input, self.records):
                for _ in range(DENSE_UNROLL):
                    self._step(totals)
            code.op("sub", self.input.register, self.input.register, length)

        if tiling.rounds:
            code.add_product(length, "zero", length, DENSE_UNROLL * tiling.scaling.lanes)
        with code.countdown(blocks, "blocks", self.records, self.input):
            self._block(sum_rounds if tiling.rounds else self._sum_patch)

    def _run(self) -> None:
        code, tiling, stride = self.code, self.tiling, self.tiling.patches.pixel_stride
        block_end, count = self._ranked(3), self._ranked(5, code.arguments[3])
        with block_end.opened(read=False, write=True) as end:
            code.add_constant(end, self.records.register, tiling.blocks * tiling.record_bytes)
        with code.loop("tiles") as top:
            with code.until(block_end, tiling.blocks, self.records, self.input):
                self._block(self._sum_patch)
            self.records.advance(-tiling.blocks * tiling.record_bytes)
            self.input.advance(tiling.pixels * stride)
            self.records.settle()
            self.input.settle()
            written = tiling.blocks * tiling.channels * tiling.scaling.item_bytes
            with self.output.opened(write=True) as output:
                code.add_constant(output, output, tiling.pixels * tiling.pixel_bytes - written)
            with count.opened(write=True) as left:
                code.op("addi", left, left, -tiling.pixels)
            with count.opened() as left, code.temporary() as whole:
                code.op("li", whole, tiling.pixels)
                code.branch_back("bge", left, whole, top)
        if not tiling.ragged:
            return
        # The last tile overlaps the one before it, so that a remainder needs no code of its own.
        with count.opened() as left, code.skipped_if("bge", "zero", left), code.temporary() as back:
            code.op("addi", back, left, -tiling.pixels)
            code.add_product(self.input.register, self.input.register, back, stride)
            with self.output.opened(write=True) as output:
                code.add_product(output, output, back, tiling.pixel_bytes)
            code.branch_back("beq", "zero", "zero", top)

    def _block(self, add_products: Callable[[list[list[str]]], None]) -> None:
        """Advances the records and the output by a block."""
        code, tiling = self.code, self.tiling
        totals = [[code.take_plain() for _ in range(tiling.channels)] for _ in range(tiling.pixels)]
        for channel, (bias, *others) in enumerate(zip(*totals, strict=True)):
            code.load("lw", self.records[4 * channel], bias)
            for other in others:
                code.op("mv", other, bias)
        self.records.advance(4 * tiling.channels)
        add_products(totals)
        self.records.advance(-tiling.steps * tiling.scaling.lanes * tiling.channels % 4)
        self._store(totals)
        self.records.advance(tiling.record_bytes - tiling.scales_offset)
        code.release(*(total for line in totals for total in line))

    def _sum_patch(self, totals: list[list[str]]) -> None:
        code, tiling, patches = self.code, self.tiling, self.tiling.patches
        step_bytes, pointers = tiling.scaling.lanes * tiling.channels, (self.records, self.input)

        def row() -> None:
            code.sweep(tiling.row_steps, step_bytes, pointers, lambda: self._step(totals), tiling.unroll, self.step_end)
            self.input.advance(patches.row_stride - tiling.row_steps * tiling.scaling.lanes)

        rows_in_line = tiling.unroll // tiling.row_steps
        code.sweep(patches.rows, tiling.row_steps * step_bytes, pointers, row, rows_in_line, self.row_end)
        self.input.advance(-patches.rows * patches.row_stride)

    def _step(self, totals: list[list[str]]) -> None:
        tiling, scaling = self.tiling, self.tiling.scaling
        load = "lw" if scaling.simd else "lb"
        inputs = [(load, self.input, pixel * tiling.patches.pixel_stride) for pixel in range(tiling.pixels)]
        weights = [(load, self.records, channel * scaling.lanes) for channel in range(tiling.channels)]
        multiply_tile(self.code, totals, inputs, weights)
        self.input.advance(scaling.lanes)
        self.records.advance(scaling.lanes * tiling.channels)

    def _store(self, totals: list[list[str]]) -> None:
        code, tiling, scaling = self.code, self.tiling, self.tiling.scaling
        by_words = scaling.is_offset_binary and tiling.word_aligned and tiling.channels % 4 == 0
        scaler = Scaler(code, scaling)
        if self.header:
            with self.header.opened() as register:
                header = Pointer(code, register)
                scaler.load_channel((header, 0), (header, 4))
        with self.output.opened(write=True) as register:
            output = Pointer(code, register)
            words = []
            for channel in range(tiling.channels):
                if not self.header:
                    shifts = 4 * tiling.channels + scaling.shift_bytes * channel
                    scaler.load_channel((self.records, 4 * channel), (self.records, shifts))
                for pixel, line in enumerate(totals):
                    offset = pixel * tiling.pixel_bytes + channel * scaling.item_bytes
                    if not by_words:
                        scaler.store(line[channel], output[offset])
                        continue
                    scaler.scale(line[channel])
                    if channel % 4:
                        code.op("insb", line[channel - channel % 4], line[channel], channel % 4)
                    else:
                        words.append((line[channel], offset))
            if words:
                scaler.store_words(words, output)
            scaler.close()
            output.advance(tiling.channels * scaling.item_bytes)
            output.settle()
