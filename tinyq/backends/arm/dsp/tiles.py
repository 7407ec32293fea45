"""The matrix multiplication under every convolution: tiles of 2 pixels by 4 channels, or of 1 pixel by up to 8.

Registers in the inner loop: 8 sums, the input and table pointers, and 4 operands. Everything else is on the stack.
A step is two weights of each channel: for 2 x 4, four loads in a row (5 cycles), 2 SXTB16 and 8 SMLAD, for 16 MACs.
"""

from dataclasses import dataclass
from enum import Enum
from functools import cache

from tinyq.backends.arm.assembler import Assembled, Function
from tinyq.backends.arm.dsp.weights import HIGH_GAIN, Layout
from tinyq.backends.arm.dsp.widening import widen
from tinyq.backends.arm.registers import Register, Slot
from tinyq.targets import Target


class Source(Enum):
    STRIP = "strip"  # already widened
    COPY = "copy"  # int8 pixels, which each tile first widens into scratch
    BYTES = "bytes"  # int8 pixels, unpacked as they are used: no scratch


@dataclass(frozen=True)
class Product:
    """A pixel's input is `words` consecutive words, at each of the byte offsets in `taps`."""

    layout: Layout
    core: Target
    source: Source = Source.STRIP
    pixels: int = 1
    words: int = 0  # 0 for a single pixel of any multiple of `unroll`, which ends where a fifth argument says
    taps: tuple[int, ...] = (0,)
    pixel_bytes: int = 0  # from one pixel's input to the next, before any copy
    channels: int = 0  # of the output; not needed for one pixel, so layers of any width share that code
    output_gap: int = 0  # in channels, from one pixel's last output to the next one's first
    unroll: int = 1  # the most words to spell out

    @property
    def read_stride(self) -> int:
        return 4 * self.words if self.source is Source.COPY else self.pixel_bytes


class _Table:
    """Reads a table in order. The pointer stays on the last word read, so that a load can also move it."""

    def __init__(self, asm: Function, pointer: Register) -> None:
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
def multiply(product: Product) -> Assembled:
    """Trips are "tiles", "blocks" of channels and, for an input of any length, "turns"."""
    layout = product.layout
    parameters = ["const void *input", "const uint32_t *table", "void *output", "int tiles"]
    summary = f"Multiplies tiles of {product.pixels} x {layout.lanes} (pixels x channels)."
    fifth = ["void *scratch"] if product.source is Source.COPY else [] if product.words else ["const void *input_end"]
    asm = Function(summary, *parameters, *fifth, core=product.core)
    inputs, head, output, tiles = asm.arguments
    output_slot, tiles_slot = asm.save(output), asm.save(tiles)
    table_end = asm.save(asm.add(asm.op("adds", head, asm.load(head)), -4))
    shared = [asm.save(asm.load(head, 4 + 4 * i)) for i in range(layout.shared_words)]
    table_start = asm.save(asm.add(head, 4 * len(shared), into=head))
    # Like the table's pointer, the input's stays a word behind, so that its last load also moves it.
    input_slot = asm.save(inputs) if product.source is Source.COPY else None
    if not input_slot:
        asm.add(inputs, -4, into=inputs)
    first, trips, unroll = _plan_loop(product.words, product.unroll) if product.words else (0, 0, product.unroll)
    with asm.count_down(tiles_slot, "tiles"):
        if input_slot:
            inputs = _copy_pixels(asm, product, input_slot)
        table = _Table(asm, asm.load(table_start))
        if product.words:
            loop_end = asm.save(asm.add(inputs, 4 * product.words)) if trips else None
        else:
            loop_start, loop_end = asm.save(inputs), asm.save(asm.add(asm.load(asm.stacked[0]), -4))
        with asm.until(table.pointer, table_end, "blocks"):
            starts = [table.next() for _ in range(layout.lanes)]
            sums: dict[tuple[int, int], Register] = {(0, lane): start for lane, start in enumerate(starts)}
            _accumulate(asm, product, inputs, table, sums, first)
            if loop_end:
                for pixel in range(1, product.pixels if not first else 0):
                    sums |= {(pixel, lane): asm.op("mov", start) for lane, start in enumerate(starts)}
                table.settle()
                asm.advance(inputs, 4 * first)
                with asm.until(inputs, loop_end, trips or "turns"):
                    _accumulate(asm, product, inputs, table, sums, unroll)
                    table.settle()
                    asm.advance(inputs, 4 * unroll)
                if product.words:
                    asm.advance(inputs, -4 * product.words)
                else:
                    asm.load(loop_start, into=inputs)
            _store_outputs(asm, product, table, sums, shared, output_slot)
        if skipped := (product.pixels - 1) * product.channels + product.pixels * product.output_gap:
            asm.store(asm.add(asm.load(output_slot), skipped * layout.rescale.output_bytes), output_slot)
        if not input_slot:
            asm.add(inputs, product.pixels * product.pixel_bytes, into=inputs)
    return asm.finish()


def _plan_loop(words: int, most: int) -> tuple[int, int, int]:
    """Words before the loop, its trips, and the words in each."""
    if words <= most:
        return words, 0, 0
    unroll = min((n for n in range(1, most + 1) if n + words % n <= most), key=lambda n: (words // n, n + words % n))
    return words % unroll, words // unroll, unroll


def _copy_pixels(asm: Function, product: Product, input_slot: Slot) -> Register:
    source, target = asm.load(input_slot), asm.load(asm.stacked[0])
    runs = [(pixel * product.pixel_bytes, pixel * product.read_stride) for pixel in range(product.pixels)]
    moved = widen(asm, source, target, runs, product.pixel_bytes)
    asm.advance(source, product.pixels * product.pixel_bytes - moved[0])
    asm.store(source, input_slot)
    return asm.add(target, -4 - moved[1], into=target)


def _accumulate(
    asm: Function,
    product: Product,
    inputs: Register,
    table: _Table,
    sums: dict[tuple[int, int], Register],
    words: int,
) -> None:
    for word in range(words):
        loaded: dict[int, Register] = {}
        if product.layout.lanes == 8 and word % 2 == 0 and product.source is not Source.BYTES:
            asm.fence()  # ten loads still make three runs, and the last is then a pair of weights: one LDRD
        for tap in product.taps:
            # Where windows overlap, one pixel's input at this tap was the other's at the last, and is still loaded.
            offsets = [4 + 4 * word + tap + pixel * product.read_stride for pixel in range(product.pixels)]
            loaded = {offset: loaded.get(offset) or asm.load(inputs, offset) for offset in reversed(offsets)}
            values = [loaded[offset] for offset in offsets]
            if product.source is Source.BYTES:
                _step(asm, product.layout, table, sums, [asm.op("sxtb16", value) for value in values])
                values = [asm.op("sxtb16", value, "ror #8") for value in values]
            _step(asm, product.layout, table, sums, values)


def _step(
    asm: Function, layout: Layout, table: _Table, sums: dict[tuple[int, int], Register], values: list[Register]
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
    asm: Function,
    product: Product,
    table: _Table,
    sums: dict[tuple[int, int], Register],
    shared: list[Slot],
    slot: Slot,
) -> None:
    layout, rescale = product.layout, product.layout.rescale
    if layout.is_paired:
        for pixel, lane in [key for key in sums if key[1] % 2]:
            sums[pixel, lane] = asm.op("subs", sums[pixel, lane], sums[pixel, lane - 1])
    results, common = {}, {}
    addend_bytes, addend_load = (2, "ldrsh") if layout.is_short else (4, "ldr")
    addends, end = table.offset + 4, table.offset + layout.constant_bytes
    for lane in sorted(range(layout.stored), key=lambda lane: lane % 2 * layout.is_shared):
        if layout.constant_bytes:
            addend = asm.load(table.pointer, addends + addend_bytes * lane, addend_load)
            constants = [asm.load(table.pointer, end - 4 * (layout.lanes - 1 - lane)), addend]
        else:
            if lane < 2:
                common[lane] = [asm.load(constant) for constant in shared[2 * lane : 2 * lane + 2]]
            constants = common[lane % 2]
        gain = HIGH_GAIN * (layout.is_paired and lane % 2)
        for pixel in range(product.pixels):
            channel = pixel * (product.channels + product.output_gap) + lane
            results[channel * rescale.output_bytes] = rescale.apply(asm, sums[pixel, lane], constants, gain)
    table.offset = end
    output = asm.load(slot)
    distance = table.next() if layout.steps_back else None
    table.settle()
    for offset in sorted(results, reverse=True):
        asm.store(results[offset], output, offset, rescale.store)
    if distance:
        asm.op("adds", output, distance, into=output)
    else:
        asm.advance(output, layout.stored * rescale.output_bytes)
    asm.store(output, slot)
