"""A matrix multiplication that gets three products from each SMLAL, where SMLAD gives two.

Two numbers share a word as a + b * z, with z = 2^21. The 64-bit product of two such words has three fields:

    (x0 + x1 z) (w0 + w1 z) = x0 w0 + (x0 w1 + x1 w0) z + x1 w1 z^2
    (x2 + x0 z) (w0 + w1 z) = x2 w0 + (x2 w1 + x0 w0) z + x0 w1 z^2

Each middle field mixes two products, but one of the two stands alone in the other line and can be taken off at the end.
So two accumulators hold the six sums of 3 pixels by 2 channels, as long as each sum keeps within 21 bits. Longer sums
are made in chunks that do.

A tile is 3 pixels, a triple, by 4 channels, a block. Registers: 8 of accumulators, 2 pointers and 4 operands. A step is
four loads and four SMLAL for 12 products: 9 cycles on a Cortex-M4 and 4 on an M7. Both operands are first spread into
such words in scratch, which also spares the tiles every wait for flash.
"""

from dataclasses import dataclass
from functools import cache

from tinyq.backends.arm.assembler import Assembled, ThumbWriter, plan_loop
from tinyq.backends.arm.dsp.rescaling import Method, Rescale
from tinyq.backends.arm.instructions import Pair, Register, Slot
from tinyq.integers import ceil_div
from tinyq.targets import Feature, Target

FIELD_BITS = 21
MIDDLE = 1 << FIELD_BITS - 1  # where a field starts from if its channel's own start is added later
PIXELS, LANES = 3, 4
HEAD_WORDS = 3 * LANES  # before a block's weights: what its sums start from, and then two constants for each channel
_SPREAD_STEPS = 4
_LONGEST_RUN = 10  # of input bytes, spelled out


@dataclass(frozen=True)
class LongTile:
    core: Target
    chunks: int
    steps: int  # in each chunk
    channels: int
    rescale: Rescale
    starts_inside: bool  # whether the fields begin at their channels' starts, or at MIDDLE
    is_signed: bool = False  # the starts inside are the true ones, with MIDDLE added in the two lower fields
    carries: bool = True  # whether the two sums in a middle field may together overflow it

    @property
    def depth(self) -> int:
        return self.chunks * self.steps

    @property
    def blocks(self) -> int:
        return ceil_div(self.channels, LANES)

    @property
    def block_bytes(self) -> int:
        """Once it is spread."""
        return 4 * HEAD_WORDS + 8 * self.depth

    @property
    def triple_bytes(self) -> int:
        """Its spread inputs, and then where each of its pixels' outputs begin."""
        return 8 * self.depth + 4 * PIXELS


@dataclass(frozen=True)
class Patches:
    """Where the pixels' inputs lie: each has `rows` runs of `run` bytes, `row_step` apart."""

    run: int
    pixel_step: int
    rows: int = 1
    row_step: int = 0
    width: int = 0  # if not zero, after this many pixels the next is a further `gap` on
    gap: int = 0


@cache
def multiply(tile: LongTile, spreads_blocks: bool) -> Assembled:
    """Each block in turn meets all the "triples". Blocks come spread, or else are spread one by one into `block`.

    Here and below, the number of channels is an argument so that layers of one depth share their code.
    """
    summary = f"Multiplies 3 x 4 (pixels x channels) by SMLAL, {tile.depth} deep."
    parameters = "const void *table", "const void *triples", "const void *triples_end", "int blocks"
    asm = ThumbWriter(summary, *parameters, *["void *block"] * spreads_blocks, core=tile.core)
    tile.rescale.begin(asm, asm.arguments[0])
    # The tiles' pointers stay a word behind, so that the last load of a trip also moves them.
    first_triple, triples_end = (asm.save(asm.add(pointer, -4)) for pointer in asm.arguments[1:3])
    table_slot, channel_slot = asm.save(asm.arguments[0]), asm.save(asm.constant(0))
    block_slot = asm.stacked[0] if spreads_blocks else table_slot
    with asm.count_down(asm.save(asm.arguments[3]), tile.blocks):
        table = asm.load(table_slot)
        if spreads_blocks:
            _spread_block(asm, tile, table, asm.load(block_slot))
            asm.fence()
        weights = asm.add(asm.load(block_slot), 4 * HEAD_WORDS - 4)
        asm.store(table if spreads_blocks else asm.add(table, tile.block_bytes), table_slot)
        inputs, loop_end = asm.load(first_triple), asm.save(asm.add(weights, 8 * tile.steps))
        with asm.until(inputs, triples_end, "triples"):
            _tile(asm, tile, inputs, weights, loop_end, channel_slot)
        channel = asm.add(asm.load(channel_slot), LANES)
        if tile.channels % LANES:  # the last block steps back over the one before
            beyond = asm.add(channel, LANES - tile.channels)
            channel = asm.add(asm.op("and", beyond, beyond, "asr #31"), tile.channels - LANES)
        asm.store(channel, channel_slot)
    return asm.finish()


def _tile(asm: ThumbWriter, tile: LongTile, inputs: Register, weights: Register, loop_end: Slot, channel: Slot) -> None:
    def head(word: int) -> Register:
        return asm.load(weights, 4 * (word + 1 - HEAD_WORDS))

    def accumulators() -> list[list[Pair]]:
        """For each two channels, that of pixels 0 and 1, and that of pixels 2 and 0."""
        if tile.starts_inside:
            starts = [(head(2 * half), head(2 * half + 1)) for half in range(2)]
            return [[(low, high), (asm.op("mov", low), asm.op("mov", high))] for low, high in starts]
        low, high = asm.constant(MIDDLE), asm.add(asm.constant(MIDDLE << 10), 2 * MIDDLE >> 11)
        copies = [(asm.op("mov", low), asm.op("mov", high)) for _ in range(3)]
        return [copies[:2], [copies[2], (low, high)]]

    if tile.chunks == 1:
        sums = accumulators()
        _accumulate(asm, tile, inputs, weights, sums, loop_end)
    else:
        totals = [[asm.save(start) for _ in range(PIXELS)] for start in map(head, range(LANES))]
        with asm.repeat(tile.chunks, on_stack=True):
            asm.store(asm.add(weights, 8 * tile.steps), loop_end)
            sums = accumulators()
            _accumulate(asm, tile, inputs, weights, sums, loop_end)
            for half in range(2):
                for values, slots in zip(_separate(asm, tile, *sums[half]), totals[2 * half :], strict=False):
                    for value, slot in zip(values, slots, strict=True):
                        asm.store(asm.op("adds", asm.load(slot), value), slot)
    asm.add(weights, -8 * tile.depth, into=weights)

    words: list[Register] = []
    for lane in range(LANES):
        if tile.chunks > 1:
            values = [asm.load(slot) for slot in totals[lane]]
        else:
            if lane % 2 == 0:
                both = _separate(asm, tile, *sums[lane // 2])
            values = both[lane % 2]
            if not tile.starts_inside:
                start = head(lane)
                values = [asm.op("adds", value, start) for value in values]
        constants = [head(LANES + 2 * lane), head(LANES + 2 * lane + 1)]
        outputs = [tile.rescale.output(asm, each) for each in tile.rescale.apply_to_all(asm, values, constants)]
        for word, output in zip(words, outputs, strict=False):
            asm.op("bfi", output, 8 * lane, 8, into=word)
        words = words or outputs
    offset, *pixels = asm.load(channel), *(asm.load(inputs, 4 + 4 * pixel) for pixel in range(PIXELS))
    asm.advance(inputs, 4 * PIXELS)
    for word, pixel in zip(words, pixels, strict=True):
        asm.store(word, pixel, offset)


def _accumulate(
    asm: ThumbWriter, tile: LongTile, inputs: Register, weights: Register, sums: list[list[Pair]], loop_end: Slot
) -> None:
    def add_steps(count: int) -> None:
        for step in range(count):
            operand = cache(lambda pointer, word, step=step: asm.load(pointer, 8 * step + 4 * word + 4))
            for half, pixels in ((0, 0), (0, 1), (1, 0), (1, 1)):
                asm.op_long("smlal", sums[half][pixels], operand(weights, half), operand(inputs, pixels))
        asm.advance(inputs, 8 * count)
        asm.advance(weights, 8 * count)

    # A step is 24 bytes of code. On a Cortex-M4 the whole loop over blocks must stay within a 1 KB cache.
    # An M7 would mispredict the end of a short loop.
    is_dual, method = tile.core.has(Feature.DUAL_ISSUE), tile.rescale.method
    most = 32 if is_dual and tile.steps <= 32 else 17 if is_dual or method is Method.LINE else 12
    most = max(most, 16 * (method is Method.PRODUCTS and tile.starts_inside))
    first, trips, unroll = plan_loop(tile.steps, most)
    add_steps(first)
    if trips:
        with asm.until(weights, loop_end, trips):
            add_steps(unroll)


def _separate(asm: ThumbWriter, tile: LongTile, first: Pair, second: Pair) -> list[list[Register]]:
    """The six sums, by channel and pixel. No lower field is negative, so none borrows from the next."""

    def field(word: Register) -> Register:
        value = asm.op("ubfx", word, 0, FIELD_BITS)
        return asm.add(value, -MIDDLE * tile.is_signed, into=value)

    def upper_fields(halves: Pair, known: Register) -> Pair:
        """The middle field less `known`, and the top one less what their total carried into it."""
        low, high = halves
        part = asm.op("rsb", known, low, f"lsr #{FIELD_BITS}")
        middle = asm.op("add", part, high, f"lsl #{32 - FIELD_BITS}")
        top = asm.op("add", high, part, f"asr #{32 - FIELD_BITS}") if tile.carries else high
        return field(middle), asm.op("asrs", top, 2 * FIELD_BITS - 32)

    x0w0, x2w0 = field(first[0]), field(second[0])
    x2w1, x0w1 = upper_fields(second, x0w0)
    x1w0, x1w1 = upper_fields(first, x0w1)
    return [[x0w0, x2w0, x1w0], [x0w1, x2w1, x1w1]]


@cache
def spread_blocks(tile: LongTile) -> Assembled:
    parameters = "const uint32_t *table", "void *spread", "int blocks"
    asm = ThumbWriter(f"Spreads weights, {tile.depth} deep.", *parameters, core=tile.core)
    table, spread, blocks = asm.arguments
    with asm.count_down(blocks, tile.blocks):
        _spread_block(asm, tile, table, spread)
    return asm.finish()


def _spread_block(asm: ThumbWriter, tile: LongTile, table: Register, block: Register) -> None:
    """A word of the table holds one step's weights, of the channels 0, 2, 3 and 1."""

    def each_word(count: int, spreads: bool) -> None:
        for index, word in [(index, asm.load(table, 4 * index)) for index in reversed(range(count))]:
            if not spreads:
                asm.store(word, block, 4 * index)
                continue
            for half, top_byte in ((1, asm.op("lsls", word, 8)), (0, word)):
                high = asm.op("and", high_field, top_byte, f"asr #{24 - FIELD_BITS}")
                asm.store(asm.op("sxtab", high, word, *["ror #8"] * half), block, 8 * index + 4 * half)
        asm.advance(table, 4 * count)
        asm.advance(block, 4 * count * (1 + spreads))

    high_field = asm.op("lsls", asm.constant(-1), FIELD_BITS)
    for words, spreads in ((HEAD_WORDS, False), (tile.depth, True)):
        if trips := words // _SPREAD_STEPS:
            with asm.repeat(trips):
                each_word(_SPREAD_STEPS, spreads)
        each_word(words % _SPREAD_STEPS, spreads)


@cache
def spread_pixels(patches: Patches, triple_bytes: int, core: Target) -> Assembled:
    """Fills the "triples". Once no pixel is `left`, the last triple repeats its last."""
    parameters = ["const int8_t *input", "int8_t *output", "void *triples", "int left"]
    parameters += ["const void *triples_end", "int channels", *["int left_in_row"] * bool(patches.width)]
    summary = f"Spreads {patches.rows} x {patches.run} bytes a pixel, three pixels at a time."
    asm = ThumbWriter(summary, *parameters, core=core)
    source, output, target, left = asm.arguments
    triples_end, channels = asm.stacked[:2]

    def take_pixel(place: int) -> Register:
        taken = asm.op("mov", source)
        asm.store(output, target, triple_bytes - 4 * (PIXELS - place))
        with asm.when(left):
            asm.op("adds", output, asm.load(channels), into=output)
            asm.add(left, -1, into=left)
            asm.add(source, patches.pixel_step, into=source)
            if patches.width:  # without a branch, which would often be mispredicted
                left_in_row = asm.stacked[2]
                column = asm.add(asm.load(left_in_row), -1)
                asm.store(asm.op("mls", asm.op("asrs", column, 31), asm.constant(patches.width), column), left_in_row)
                asm.op("mls", asm.op("asrs", column, 31), asm.constant(patches.gap), source, into=source)
        return taken

    def spread(count: int) -> None:
        for step in reversed(range(count)):
            x0, x2, x1 = (asm.load(pixel, step, "ldrsb") for pixel in pixels)
            asm.store(asm.op("add", x2, x0, f"lsl #{FIELD_BITS}"), target, 8 * step + 4)
            asm.store(asm.op("add", x0, x1, f"lsl #{FIELD_BITS}"), target, 8 * step)
        for pointer, size in (*((pixel, 1) for pixel in pixels), (target, 8)):
            asm.advance(pointer, size * count)

    with asm.until(target, triples_end, "triples"):
        pixels = [take_pixel(place) for place in range(PIXELS)]
        first, trips, unroll = plan_loop(patches.run, _LONGEST_RUN)
        with asm.repeat(patches.rows, on_stack=trips > 0):
            spread(first)
            if trips:
                with asm.repeat(trips):
                    spread(unroll)
            for pixel in pixels if patches.rows > 1 else ():
                asm.add(pixel, patches.row_step - patches.run, into=pixel)
        asm.add(target, triple_bytes - 8 * patches.rows * patches.run, into=target)
    return asm.finish()
