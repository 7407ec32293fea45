"""Scalar functions that get three products from two multiplications.

Three pixels' inputs a, b and c become the words a + (c << 21) and b + (c << 10), which are multiplied by each weight
and summed like any others. While the true sums A, B and C stay within 21 bits, the two wrapped sums still tell them
apart: the first holds A and the low 11 bits of C, and taking those bits out of the second leaves B below the rest of C.

Sizes are arguments, so all the layers of a model share these few functions.
"""

from functools import lru_cache

from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.products import Operands, multiply_step
from tinyq.backends.riscv.scaler import Scaler
from tinyq.backends.riscv.scaling import Form, Scaling
from tinyq.targets import Target

_LANE_BITS, _OVERLAP_SHIFT = 21, 10
LANE_OFFSET = 1 << _LANE_BITS - 1  # added to each sum, so that none is negative and borrows from its neighbour
_STARTS = LANE_OFFSET, LANE_OFFSET + (LANE_OFFSET << _OVERLAP_SHIFT)
BATCH_CHANNELS = 32  # whose sums wait in scratch together


def words_for(pixels: int) -> int:
    return pixels // 3 * 2


@lru_cache
def pack_function(core: Target, pixels: int, unroll: int) -> Listing:
    """Its loops are called `rows` and `rounds`. The span must be a multiple of `unroll`."""
    parameters = ["const int8_t *const *patches", "uint32_t *packed", "int32_t rows", "int32_t span", "int32_t gap"]
    code = Assembler(core, parameters, 17)
    table, packed, rows, span, gap = code.arguments
    sources = [Pointer(code, code.load("lw", Pointer(code, table)[4 * pixel])) for pixel in range(pixels)]
    target, end = Pointer(code, packed), table
    with code.countdown(rows, "rows"):
        code.op("add", end, sources[0].register, span)
        with code.until(code.variable(end, on_stack=False), "rounds", *sources, target):
            for _ in range(unroll):
                for triple in range(0, pixels, 3):
                    a, b, c = (code.load("lb", source[0]) for source in sources[triple : triple + 3])
                    for word, shift in ((a, _LANE_BITS), (b, _OVERLAP_SHIFT)):
                        shifted = code.new("slli", c, shift)
                        code.op("add", word, word, shifted)
                        code.store("sw", word, target[0])
                        code.release(word, shifted)
                        target.advance(4)
                    code.release(c)
                for source in sources:
                    source.advance(1)
        for source in sources:
            code.op("add", source.register, source.register, gap)
    return code.finish("pack_triples", f"Packs the inputs of {pixels} pixels, every three into two words")


@lru_cache
def multiply_function(core: Target, pixels: int, channels: int, unroll: int) -> Listing:
    """Its loops are called `blocks` and `rounds`. The steps must be a multiple of `unroll`."""
    parameters = ["const uint32_t *packed", "const int8_t *weights", "uint32_t *sums"]
    code = Assembler(core, [*parameters, "int32_t steps", "int32_t blocks"], len(REGISTERS))
    packed, weights = (Pointer(code, register) for register in code.arguments[:2])
    words, steps = words_for(pixels), code.arguments[3]
    code.add_product(steps, packed.register, steps, 4 * words)
    start, end = code.variable(code.new("mv", packed.register), on_stack=True), code.variable(steps, on_stack=False)
    sums, blocks = code.variable(code.arguments[2], on_stack=True), code.arguments[4]
    with code.countdown(blocks, "blocks"):
        totals = [[code.take_plain() for _ in range(channels)] for _ in range(words)]
        for word, line in enumerate(totals):
            for total in line:
                code.op("li", total, _STARTS[word % 2])
        inputs = Operands(code, "lw", packed, range(0, 4 * words, 4), 2)
        filters = Operands(code, "lb", weights, range(channels), channels if channels <= words else 2)
        with code.until(end, "rounds", packed, weights):
            for _ in range(unroll):
                multiply_step(code, totals, (inputs, 4 * words), (filters, channels))
        inputs.close()
        filters.close()
        start.fetch(packed.register)
        with sums.opened(write=True) as register:
            target = Pointer(code, register)
            for total in (total for channel in zip(*totals, strict=True) for total in channel):
                code.store("sw", total, target[0])
                target.advance(4)
            target.settle()
    return code.finish("multiply_triples", f"Packed sums for {pixels} pixels, {channels} channels at a time")


@lru_cache
def finish_function(scaling: Scaling, pixels: int, is_chunked: bool) -> Listing:
    """Its loops are called `channels` and `chunks`. A channel's record is its bias and its multiplier.

    The zero point of a signed form is an argument, since it differs from layer to layer.
    """
    parameters = ["uint8_t *const *outputs", "int32_t offset", "const uint32_t *sums", "const uint32_t *records"]
    parameters += ["const uint8_t *shifts", "int32_t channels", "int32_t chunks", "int32_t zero_point"]
    code = Assembler(scaling.target, parameters, len(REGISTERS) if is_chunked else 17 + pixels)
    table, offset, first_sum, first_record, first_shift, channels, chunks, zero_point = code.arguments
    targets = [Pointer(code, code.load("lw", Pointer(code, table)[4 * pixel])) for pixel in range(pixels)]
    for target in targets:
        code.op("add", target.register, target.register, offset)
    code.release(table, offset)
    sums, records, shifts = (Pointer(code, register) for register in (first_sum, first_record, first_shift))
    channel_bytes = 4 * words_for(pixels)
    record_bytes = 4 if scaling.form is Form.RAW else 8
    code.add_product(channels, records.register, channels, record_bytes)
    end, chunk_count = code.variable(channels, on_stack=False), code.variable(chunks, on_stack=True)
    if scaling.form is not Form.SIGNED:
        code.release(zero_point)
    scaler = Scaler(code, scaling, zero_point if scaling.form is Form.SIGNED else "")
    mask = code.new("li", (1 << _LANE_BITS) - 1)
    with code.until(end, "channels", records, sums, shifts, *targets):
        bias = code.load("lw", records[0])
        if is_chunked:
            totals = [bias, *(code.new("mv", bias) for _ in targets[1:])]
            chunk, left = Pointer(code, code.new("mv", sums.register)), chunk_count.fetch()
            with code.countdown(left, "chunks", chunk):
                for pixel in range(0, pixels, 3):
                    for total, part in zip(totals[pixel:], _split(code, chunk, pixel, mask), strict=False):
                        code.op("add", total, total, part)
                        code.release(part)
                chunk.advance(BATCH_CHANNELS * channel_bytes)
            code.release(chunk.register, left)
        scaler.load_channel((records, 4), (shifts, 0))
        for pixel in range(0, pixels, 3):
            parts = totals[pixel : pixel + 3] if is_chunked else _split(code, sums, pixel, mask)
            for part, target in zip(parts, targets[pixel:], strict=False):
                if not is_chunked:
                    code.op("add", part, part, bias)
                scaler.store(part, target[0])
                code.release(part)
                target.advance(scaling.item_bytes)
        records.advance(record_bytes)
        sums.advance(channel_bytes)
        shifts.advance(scaling.shift_bytes)
    return code.finish("finish_triples", f"Unpacks and scales the sums of {pixels} pixels")


def _split(code: Assembler, sums: Pointer, first_pixel: int, mask: str) -> list[str]:
    offset = 4 * words_for(first_pixel)
    first, second = code.load("lw", sums[offset]), code.load("lw", sums[offset + 4])
    middle = code.new("srli", first, _LANE_BITS)
    code.op("and", first, first, mask)
    code.op("slli", middle, middle, _OVERLAP_SHIFT)
    code.op("sub", middle, second, middle)
    code.op("and", middle, middle, mask)
    code.op("sub", second, second, middle)
    code.op("srli", second, second, _OVERLAP_SHIFT)
    return [first, middle, second]
