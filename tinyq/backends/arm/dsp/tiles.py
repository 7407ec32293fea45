"""The matrix multiplication under every convolution: tiles of 2 pixels by 4 channels, or of 1 pixel by up to 8.

Registers in the inner loop: 8 sums, the input and table pointers, and 4 operands. Everything else is on the stack.
A step is two weights of each channel: for 2 x 4, four loads in a row (5 cycles), 2 SXTB16 and 8 SMLAD, for 16 MACs.
"""

from dataclasses import dataclass
from enum import Enum
from functools import cache

from tinyq.backends.arm.assembler import Assembled, ThumbWriter, plan_loop
from tinyq.backends.arm.dsp.weights import HIGH_GAIN, TableLayout
from tinyq.backends.arm.dsp.widening import widen
from tinyq.backends.arm.instructions import Register, Slot
from tinyq.targets import Target


class Feed(Enum):
    STRIP = "strip"  # already widened, or int16
    COPY = "copy"  # pixels, which each tile first widens into scratch
    BYTES = "bytes"  # int8 pixels, unpacked as they are used: no scratch


@dataclass(frozen=True)
class Tile:
    """A pixel's input is `words` consecutive words, at each of the byte offsets in `taps`."""

    layout: TableLayout
    core: Target
    feed: Feed = Feed.STRIP
    pixels: int = 1
    words: int = 0  # 0 for a single pixel of any multiple of `unroll`, which ends where a fifth argument says
    taps: tuple[int, ...] = (0,)
    pixel_bytes: int = 0  # from one pixel's input to the next, before any copy
    channels: int = 0  # of the output; not needed for one pixel, so layers of any width share that code
    output_gap: int = 0  # in channels, from one pixel's last output to the next one's first
    unroll: int = 1  # the most words to spell out
    input_bytes: int = 1  # of an item, before any copy

    @property
    def read_stride(self) -> int:
        return 4 * self.words if self.feed is Feed.COPY else self.pixel_bytes


class _Table:
    """Reads a table in order. The pointer stays on the last word read, so that a load can also move it."""

    def __init__(self, asm: ThumbWriter, pointer: Register) -> None:
        self.asm, self.pointer, self.offset = asm, pointer, 0
        pointer.is_aligned = True

    def next(self) -> Register:
        self.offset += 4
        value = self.asm.load(self.pointer, self.offset)
        if self.offset == 128:  # beyond the reach of 16-bit loads
            self.settle()
        return value

    def settle(self) -> None:
        self.asm.advance(self.pointer, self.offset)
        self.offset = 0


@cache
def multiply(tile: Tile) -> Assembled:
    """For each of the "tiles", and each of its "blocks" of channels: start the sums, add the products, store.

    The table lists everything in the order that this reads it, so one pointer walks it from end to end for each tile.
    Both it and the input's pointer stay a word behind, so that the last load of a run can also move them.
    """
    layout = tile.layout
    parameters = ["const void *input", "const uint32_t *table", "void *output", "int tiles"]
    summary = f"Multiplies tiles of {tile.pixels} x {layout.lanes} (pixels x channels)."
    fifth = ["void *scratch"] if tile.feed is Feed.COPY else [] if tile.words else ["const void *input_end"]
    asm = ThumbWriter(summary, *parameters, *fifth, core=tile.core)
    inputs, head, output, tiles = asm.arguments
    layout.rescale.begin(asm, head)
    output_slot, tiles_slot = asm.save(output), asm.save(tiles)
    table_end = asm.save(asm.add(asm.op("adds", head, asm.load(head)), -4))
    shared = [asm.save(asm.load(head, 4 + 4 * i)) for i in range(layout.shared_words)]
    table_start = asm.save(asm.add(head, 4 * len(shared), into=head))
    input_slot = asm.save(inputs) if tile.feed is Feed.COPY else None
    if not input_slot:
        asm.add(inputs, -4, into=inputs)
    with asm.count_down(tiles_slot, "tiles"):
        if input_slot:
            inputs = _copy_pixels(asm, tile, input_slot)
        table = _Table(asm, asm.load(table_start))
        bounds = _input_bounds(asm, tile, inputs)
        with asm.until(table.pointer, table_end, "blocks"):
            sums = _block_sums(asm, tile, inputs, table, *bounds)
            _store_outputs(asm, tile, table, sums, shared, output_slot)
        if skipped := (tile.pixels - 1) * tile.channels + tile.pixels * tile.output_gap:
            asm.store(asm.add(asm.load(output_slot), skipped * layout.rescale.output_bytes), output_slot)
        if not input_slot:
            asm.add(inputs, tile.pixels * tile.pixel_bytes, into=inputs)
    return asm.finish()


def _input_bounds(asm: ThumbWriter, tile: Tile, inputs: Register) -> tuple[Slot | None, Slot | None]:
    """Where a tile's input starts, if the code cannot know its length; and where it ends, if it takes a loop."""
    if not tile.words:
        return asm.save(inputs), asm.save(asm.add(asm.load(asm.stacked[0]), -4))
    return None, asm.save(asm.add(inputs, 4 * tile.words)) if tile.words > tile.unroll else None


def _block_sums(
    asm: ThumbWriter, tile: Tile, inputs: Register, table: _Table, start: Slot | None, end: Slot | None
) -> dict[tuple[int, int], Register]:
    """By pixel and lane. The words that do not fill a trip of the loop come first, and `inputs` is left as it was.

    For an input of any length, the trips are "turns".
    """
    first, trips, unroll = plan_loop(tile.words, tile.unroll) if tile.words else (0, 0, tile.unroll)
    starts = [table.next() for _ in range(tile.layout.lanes)]
    sums = {(0, lane): total for lane, total in enumerate(starts)}
    _accumulate(asm, tile, inputs, table, sums, first)
    if not end:
        return sums
    for pixel in range(1, tile.pixels if not first else 0):
        sums |= {(pixel, lane): asm.op("mov", total) for lane, total in enumerate(starts)}
    table.settle()
    asm.advance(inputs, 4 * first)
    with asm.until(inputs, end, trips or "turns"):
        _accumulate(asm, tile, inputs, table, sums, unroll)
        table.settle()
        asm.advance(inputs, 4 * unroll)
    if start:
        asm.load(start, into=inputs)
    else:
        asm.advance(inputs, -4 * tile.words)
    return sums


def _copy_pixels(asm: ThumbWriter, tile: Tile, input_slot: Slot) -> Register:
    source, target = asm.load(input_slot), asm.load(asm.stacked[0])
    runs = [(pixel * tile.pixel_bytes, pixel * tile.read_stride) for pixel in range(tile.pixels)]
    moved = widen(asm, source, target, runs, tile.pixel_bytes // tile.input_bytes, tile.input_bytes)
    asm.advance(source, tile.pixels * tile.pixel_bytes - moved[0])
    asm.store(source, input_slot)
    return asm.add(target, -4 - moved[1], into=target)


def _accumulate(
    asm: ThumbWriter,
    tile: Tile,
    inputs: Register,
    table: _Table,
    sums: dict[tuple[int, int], Register],
    words: int,
) -> None:
    for word in range(words):
        loaded: dict[int, Register] = {}
        if tile.layout.lanes == 8 and word % 2 == 0 and tile.feed is not Feed.BYTES:
            asm.fence()  # ten loads still make three runs, and the last is then a pair of weights: one LDRD
        for tap in tile.taps:
            # Where windows overlap, one pixel's input at this tap was the other's at the last, and is still loaded.
            offsets = [4 + 4 * word + tap + pixel * tile.read_stride for pixel in range(tile.pixels)]
            loaded = {offset: loaded.get(offset) or asm.load(inputs, offset) for offset in reversed(offsets)}
            values = [loaded[offset] for offset in offsets]
            if tile.feed is Feed.BYTES:
                _step(asm, tile.layout, table, sums, [asm.op("sxtb16", value) for value in values])
                values = [asm.op("sxtb16", value, "ror #8") for value in values]
            _step(asm, tile.layout, table, sums, values)


def _step(
    asm: ThumbWriter, layout: TableLayout, table: _Table, sums: dict[tuple[int, int], Register], values: list[Register]
) -> None:
    def add_products(lane: int, weights: Register) -> None:
        for pixel, value in reversed(list(enumerate(values))):  # pixel 0 last: at first, its sum is every pixel's start
            total = sums.get((pixel, lane))
            sums[pixel, lane] = asm.op("smlad", value, weights, total or sums[0, lane], into=total)

    for low in range(0, layout.lanes, 2):
        weights = table.next()
        add_products(low + 1, weights if layout.is_paired else asm.op("sxtb16", weights, "ror #8"))
        add_products(low, asm.op("sxtb16", weights))


def _store_outputs(
    asm: ThumbWriter,
    tile: Tile,
    table: _Table,
    sums: dict[tuple[int, int], Register],
    shared: list[Slot],
    slot: Slot,
) -> None:
    layout, rescale, words = tile.layout, tile.layout.rescale, tile.layout.rescale.words
    if layout.is_paired:
        for pixel, lane in [key for key in sums if key[1] % 2]:
            sums[pixel, lane] = asm.op("subs", sums[pixel, lane], sums[pixel, lane - 1])
    results, common, spare = {}, {}, rescale.spare_constants(asm)
    addend_bytes, addend_load = (2, "ldrsh") if layout.is_short else (4, "ldr")
    addends, end = table.offset + 4, table.offset + layout.constant_bytes
    for lane in sorted(range(layout.stored), key=lambda lane: lane % 2 * layout.is_shared):
        if layout.constant_bytes:
            addend = [asm.load(table.pointer, addends + addend_bytes * lane, addend_load) for _ in range(words - 1)]
            constants = [asm.load(table.pointer, end - 4 * (layout.lanes - 1 - lane)), *addend]
        else:
            if lane < 2:
                common[lane] = [asm.load(constant) for constant in shared[words * lane : words * (lane + 1)]]
            constants = common[lane % 2]
        gain = HIGH_GAIN * (layout.is_paired and lane % 2)
        for pixel in range(tile.pixels):
            channel = pixel * (tile.channels + tile.output_gap) + lane
            results[channel * rescale.output_bytes] = rescale.apply(asm, sums[pixel, lane], constants + spare, gain)
    table.offset = end
    output = asm.load(slot)
    distance = table.next() if layout.steps_back else None
    table.settle()
    results = {offset: rescale.output(asm, result) for offset, result in results.items()}
    for offset in sorted(results, reverse=True):
        asm.store(results[offset], output, offset, rescale.store)
    if distance:
        asm.op("adds", output, distance, into=output)
    else:
        asm.advance(output, layout.stored * rescale.output_bytes)
    asm.store(output, slot)
