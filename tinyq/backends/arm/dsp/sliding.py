"""Slides one channel's weights, held in registers, along a row.

Each input column is loaded once, and adds to the partial sums of the outputs that it lies under. A multiply-accumulate
names its result apart from its addend, so the sums move along for nothing.
"""

from dataclasses import dataclass
from itertools import groupby

from tinyq.backends.arm.assembler import LARGEST_OFFSET, ThumbWriter
from tinyq.backends.arm.dsp.rescaling import Method, Rescale
from tinyq.backends.arm.instructions import SIGNED_LOADS, Register
from tinyq.ops.window import Axis
from tinyq.targets import Target

COLUMNS_SPELLED_OUT = (12, 8, 6, 2)
Half = tuple[Register, str]  # "b" for the bottom, or "t" for the top


@dataclass(frozen=True)
class Row:
    x: Axis
    inputs: int  # channels: as many as the outputs, or one
    channels: int
    zero_point: int
    rescale: Rescale
    columns: int  # the most to spell out
    core: Target
    input_bytes: int = 1

    @property
    def input_step(self) -> int:
        """In bytes, from one pixel to the next."""
        return self.inputs * self.input_bytes

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.rescale.output_bytes


@dataclass(frozen=True)
class Channel:
    """For each kernel column: the weights of two input rows as a pair, or of one as a single, or of three as both."""

    pairs: list[Register]
    singles: list[Half]
    start: Register
    constants: list[Register]


def slide(
    asm: ThumbWriter, row: Row, channel: Channel, source: Register, target: Register, steps: tuple[int, int]
) -> None:
    """Writes one row of outputs, and leaves the source and the target `steps` bytes on from where they began."""
    x, partial = row.x, [Register() for _ in range(row.x.kernel - 1)]
    source_moved = target_moved = 0

    def inputs(column: int, lines: range) -> tuple[Register, Register]:
        """The first two lines as a pair, and the last."""
        if not 0 <= column < x.size:
            padding = asm.constant((row.zero_point & 0xFFFF) * 0x10001)
            return padding, padding
        offsets = ((line * x.size + column) * row.input_step - source_moved for line in lines)
        values = [asm.load(source, offset, SIGNED_LOADS[row.input_bytes]) for offset in offsets]
        return asm.op("pkhbt", *values[:2], "lsl #16") if len(values) > 1 else values[0], values[-1]

    def outputs(column: int) -> dict[int, int]:
        """Those that it lies under, by tap, the last tap first."""
        places = {tap: divmod(column + x.pad - tap, x.stride) for tap in reversed(range(x.kernel))}
        return {tap: output for tap, (output, between) in places.items() if not between and 0 <= output < x.output_size}

    def rescaled(total: Register) -> Register:
        return row.rescale.apply(asm, total, channel.constants)

    def store(result: Register, output: int) -> None:
        asm.store(row.rescale.output(asm, result), target, output * row.pixel_bytes - target_moved, row.rescale.store)

    def add_column_in_two(column: int) -> None:
        """With one register fewer: the third row is loaded only once the pair is used up."""
        taps, sums, pair = outputs(column), [channel.start, *partial, Register()], inputs(column, range(2))[0]
        for tap in taps:
            asm.op("smlad", pair, channel.pairs[tap], sums[tap], into=sums[tap + 1])
        single, result = inputs(column, range(2, 3))[1], None
        for tap in taps:
            weight, half = channel.singles[tap]
            asm.op(f"smlab{half}", single, weight, sums[tap + 1], into=sums[tap + 1])
            result = rescaled(sums[-1]) if tap == x.kernel - 1 else result
        if result:
            store(result, taps[x.kernel - 1])

    def add_column(column: int) -> None:
        lines = range(2 * bool(channel.pairs) + bool(channel.singles))
        if row.rescale.lends_half and len(lines) == 3:
            add_column_in_two(column)
            return
        (pair, single), sums, finished = inputs(column, lines), [channel.start, *partial, Register()], None
        for tap, output in outputs(column).items():
            total = sums[tap]
            if channel.pairs:
                total = asm.op("smlad", pair, channel.pairs[tap], total, into=sums[tap + 1])
            if channel.singles:
                weight, half = channel.singles[tap]
                asm.op(f"smlab{half}", single, weight, total, into=sums[tap + 1])
            finished = output if tap == x.kernel - 1 else finished
            # A store holds up the next column's loads unless it comes early. Steep scales and far outputs have no
            # registers for that.
            is_near = output * row.pixel_bytes - target_moved <= LARGEST_OFFSET
            if finished is not None and row.rescale.method is not Method.STEEP and is_near:
                store(rescaled(sums[-1]), finished)
                finished = None
        if finished is not None:
            store(rescaled(sums[-1]), finished)

    # Steady columns are real ones, all of whose outputs exist. Each `stride` of them finish one output.
    steady = range(max(0, x.kernel - 1 - x.pad), min(x.size, x.output_size * x.stride - x.pad))
    periods, most = len(steady) // x.stride, max(1, row.columns // x.stride)
    unroll = min(range(1, most + 1), key=lambda n: (n + periods % n > most, periods // n, periods % n))
    trips = periods // unroll if periods > most else 0
    looped = steady[: trips * unroll * x.stride]
    for is_looped, columns in groupby(
        range(-x.pad, (x.output_size - 1) * x.stride + x.kernel - x.pad), looped.__contains__
    ):
        if not is_looped:
            for column in columns:
                add_column(column)
            continue
        with asm.until(target, asm.save(asm.add(target, trips * unroll * row.pixel_bytes)), trips):
            for column in looped[: unroll * x.stride]:
                add_column(column)
            asm.advance(source, unroll * x.stride * row.input_step)
            asm.advance(target, unroll * row.pixel_bytes)
        source_moved, target_moved = len(looped) * row.input_step, trips * unroll * row.pixel_bytes
    asm.advance(source, steps[0] - source_moved)
    asm.advance(target, steps[1] - target_moved)
