"""The inner function of every convolution: a run of pixels times a matrix of weights, a register tile at a time."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import cycle, islice

from tinyq.backends.riscv.assembler import Assembler, Pointer, Variable
from tinyq.backends.riscv.instructions import REGISTERS
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.products import Operands, multiply_step
from tinyq.backends.riscv.scaler import Scaler
from tinyq.backends.riscv.scaling import CUT_OFF_BITS, Form
from tinyq.backends.riscv.tiling import Tiling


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
        self.step_end = self._ranked(1 if tiling.loop.trips else len(REGISTERS))
        self.output = self._ranked(2, code.move_aside(code.arguments[1]))
        self.header = self._ranked(5, code.new("mv", self.records.register)) if tiling.uniform else None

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
        blocks, self.length = map(code.move_aside, code.arguments[3:])
        if tiling.rounds:
            code.add_product(self.length, "zero", self.length, tiling.loop.group * tiling.input_strides[0])
        with code.countdown(blocks, "blocks", self.records, self.input):
            self._block()

    def _run(self) -> None:
        code, tiling, stride = self.code, self.tiling, self.tiling.patches.pixel_stride
        block_end, count = self._ranked(3), self._ranked(4, code.arguments[3])
        with block_end.opened(read=False, write=True) as end:
            code.add_constant(end, self.records.register, tiling.blocks * tiling.record_bytes)
        with code.loop("tiles") as top:
            with code.until(block_end, tiling.blocks, self.records, self.input):
                self._block()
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

    def _block(self) -> None:
        """Advances the records and the output by a block."""
        code, tiling = self.code, self.tiling
        totals = [[code.take_plain() for _ in range(tiling.channels)] for _ in range(tiling.lines)]
        for channel, (bias, *others) in enumerate(zip(*totals, strict=True)):
            code.load("lw", self.records[4 * channel], bias)
            for line, other in enumerate(others, 1):
                code.op(*(("li", other, 0) if line % tiling.scaling.input_bytes else ("mv", other, bias)))
        self.records.advance(4 * tiling.channels)
        self._sum_patch(totals)
        self.records.advance(-tiling.steps * tiling.scaling.lanes * tiling.channels % 4)
        self._store(totals if tiling.scaling.input_bytes == 1 else self._joined(totals))
        self.records.advance(tiling.record_bytes - tiling.scales_offset)

    def _sum_patch(self, totals: list[list[str]]) -> None:
        """Advances the records past the weights."""
        code, tiling, loop, lanes = self.code, self.tiling, self.tiling.loop, self.tiling.scaling.lanes
        strides, step_bytes = cycle(tiling.input_strides), lanes * tiling.channels

        def side(pointer: Pointer, offsets: Sequence[int], ring: int) -> Operands:
            ahead = min(len(offsets), ring - 1) if code.simd else 0
            return Operands(code, "lw" if code.simd else "lb", pointer, offsets, ring, ahead)

        pixel_halves = (divmod(line, tiling.scaling.input_bytes) for line in range(tiling.lines))
        offsets = [pixel * tiling.patches.pixel_stride + 4 * half for pixel, half in pixel_halves]
        weights = side(self.records, range(0, step_bytes, lanes), tiling.rings[1])
        inputs = side(self.input, offsets, tiling.rings[0])

        def steps(count: int, is_last: bool = False) -> None:
            for _ in range(count):
                multiply_step(code, totals, (inputs, next(strides)), (weights, step_bytes), is_last)

        steps(loop.head)
        if loop.trips:
            with self.step_end.opened(read=False, write=True) as end:
                if tiling.rounds:
                    code.op("add", end, self.input.register, self.length)
                else:
                    code.add_constant(end, self.records.register, loop.trips * loop.group * step_bytes)
            pointers = (self.input, self.records) if tiling.rounds else (self.records, self.input)
            leads = self.input.lead, self.records.lead
            with code.until(self.step_end, "rounds" if tiling.rounds else loop.trips, *pointers):
                steps(loop.group - 1)
                if code.simd:  # the pointers move while there are still products to pair with
                    self.input.settle(leads[0] + tiling.input_strides[(loop.head - 1) % len(tiling.input_strides)])
                    self.records.settle(leads[1] + step_bytes)
                steps(1)
        steps(loop.tail, is_last=True)
        weights.close()
        inputs.close()
        if tiling.rounds:
            code.op("sub", self.input.register, self.input.register, self.length)
        moved = tiling.steps - tiling.rounds * loop.group
        self.input.advance(-sum(islice(cycle(tiling.input_strides), moved)))

    def _joined(self, totals: list[list[str]]) -> list[list[str]]:
        """Adds 256 times the sums of the high bytes to those of the low ones."""
        code, scaling = self.code, self.tiling.scaling
        for lows, highs in zip(totals[::2], totals[1::2], strict=True):
            for low, high in zip(lows, highs, strict=True):
                if scaling.may_overflow and scaling.form in (Form.WIDE, Form.SINGLE):
                    code.op("sclip32", high, high, CUT_OFF_BITS)
                code.op("slli", high, high, 8)
                code.op("add", low, low, high)
                code.release(high)
        return totals[::2]

    def _store(self, totals: list[list[str]]) -> None:
        code, tiling, scaling = self.code, self.tiling, self.tiling.scaling
        by_words = scaling.simd and tiling.word_aligned and tiling.channels * scaling.item_bytes % 4 == 0
        scaler = Scaler(code, scaling, by_words=by_words)
        if self.header:
            with self.header.opened() as register:
                header = Pointer(code, register)
                scaler.load_channel((header, 0), (header, 4))
        with self.output.opened(write=True) as register:
            output = Pointer(code, register)
            words, lanes = [], 4 // scaling.item_bytes
            for channel in range(tiling.channels):
                if not self.header:
                    shifts = 4 * tiling.channels + scaling.shift_bytes * channel
                    scaler.load_channel((self.records, 4 * channel), (self.records, shifts))
                for pixel, line in enumerate(totals):
                    offset, lane = pixel * tiling.pixel_bytes + channel * scaling.item_bytes, channel % lanes
                    if by_words:
                        scaler.pack(line[channel - lane], line[channel], lane)
                    else:
                        scaler.store(line[channel], output[offset])
                    if by_words and not lane:
                        words.append((line[channel], offset))
                    else:
                        code.release(line[channel])
            scaler.store_words(words, output)
            code.release(*(word for word, _ in words))
            scaler.close()
            output.advance(tiling.channels * scaling.item_bytes)
            output.settle()
