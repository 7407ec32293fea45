"""3x3 convolutions by Winograd's F(2x2, 3x3): 16 products for four outputs, in place of 36, in exact integers.

The transform's halves are left out, so sums come out four times too large. Transformed inputs stay within 4 * 128 and
weights within 9 * 128, which fit halfwords; partial sums may wrap, since only the final one must fit.
Weights stay one byte each in flash. They are transformed into scratch, four channels at a time, for each strip.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import LARGEST_OFFSET, Assembled, ThumbWriter, plan_loop
from tinyq.backends.arm.calls import layer_table
from tinyq.backends.arm.dsp.drivers import call_driver, define_driver, gather
from tinyq.backends.arm.dsp.rescaling import Rescale, choose_rescaling, low_words
from tinyq.backends.arm.dsp.strips import Strip
from tinyq.backends.arm.dsp.widening import widened_order
from tinyq.backends.arm.instructions import Register
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import loop
from tinyq.codegen.unit import Unit, c_type
from tinyq.graph import Array, Node
from tinyq.integers import ceil_div
from tinyq.ops.convolution import Convolution
from tinyq.targets import Target

_GAIN = 2
_LANES = 4  # output channels at a time, for two tiles: 8 sums, 2 pointers and 4 operands
_PAIR_PIXELS = 4  # the width of two tiles
_SUM_BYTES = 32  # the 8 sums of a position follow its weights, so that they need no pointer of their own
_DEPTHS = range(8, 129)  # with fewer channels the transforms cost too much; with more, offsets are out of reach
_MOST_UNROLLED = 12  # which keeps the whole function within a 1 KB cache
_MOST_STRIP_BYTES = 8192  # of transformed input
_BLOCK_CYCLES = 20  # of the compiled C


@dataclass(frozen=True)
class _Shape:
    words: int  # of a pixel's input channels, as halfwords
    core: Target

    @property
    def position_bytes(self) -> int:
        return 4 * _LANES * self.words + _SUM_BYTES

    @property
    def pair_bytes(self) -> int:
        """Of transformed input, in the order position, word, tile."""
        return 16 * 8 * self.words


def winograd_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Convolution) or op.groups > 1 or not (found := constant_filter(node)):
        return
    window, channels = op.window, len(found[1])
    if any((axis.kernel, axis.stride, axis.dilation) != (3, 1, 1) for axis in (window.y, window.x)):
        return
    width = window.x.output_size
    if window.channels not in _DEPTHS or channels < _LANES or width < 2 * _PAIR_PIXELS:
        return
    weights = found[0].reshape(channels, -1)
    rescaling = choose_rescaling(
        op.requantization, Sums.of(weights, found[1], op.input_zero_point), np.full(channels, _GAIN, np.int64)
    )
    if rescaling is None:
        return
    strip = Strip(replace(window, y=replace(window.y, kernel=4)), 1, False)
    shape = _Shape(strip.line_halfwords // 2, core)
    pairs, most = (
        ceil_div(width, _PAIR_PIXELS),
        min(width // _PAIR_PIXELS, max(2, _MOST_STRIP_BYTES // shape.pair_bytes)),
    )
    fewest = ceil_div(pairs, most)
    for strip_pairs in sorted({ceil_div(pairs, count) for count in (fewest, 2 * fewest)}):
        sized = replace(strip, pixels=strip_pairs * _PAIR_PIXELS)
        yield _kernel(node, sized, shape, rescaling.code, partial(_table, weights, rescaling.constants))


def _table(weights: Array, constants: Array) -> Array:
    """A row for each four channels: their taps, for each word of input channels, and then their constants."""
    channels, depth = len(weights), weights.shape[1] // 9
    chosen = np.minimum(np.arange(0, channels, _LANES), channels - _LANES)[:, None] + np.arange(_LANES)
    taps = weights.reshape(channels, 9, depth)[:, [0, 1, 2, 6, 7, 8, 3, 4, 5]][..., widened_order(depth)]
    taps = np.pad(taps, ((0, 0), (0, 0), (0, depth % 2)))[chosen].reshape(len(chosen), _LANES, 9, -1, 2)
    interleaved = taps.transpose(0, 3, 1, 2, 4).reshape(len(chosen), -1, 4)[..., [0, 2, 1, 3]]  # for SXTB16
    words = np.ascontiguousarray(interleaved).view("<u4").reshape(len(chosen), -1)
    return np.concatenate([words, low_words(constants[chosen]).reshape(len(chosen), -1)], axis=1)


def _kernel(node: Node, strip: Strip, shape: _Shape, rescale: Rescale, table: partial[Array]) -> Kernel:
    assert isinstance(node.op, Convolution)
    y, x, channels = node.op.window.y, node.op.window.x, node.inputs[2].size
    blocks, weight_words = ceil_div(channels, _LANES), 18 * shape.words
    block_words = weight_words + _LANES * (1 + rescale.words)
    input_bytes = strip.pixels // _PAIR_PIXELS * shape.pair_bytes
    inputs, weights = _transform_inputs(shape), _transform_weights(shape)
    tiles = _multiply(shape, channels, rescale.typical)

    def driver(unit: Unit) -> str:
        """A strip is a whole number of tile pairs, so the last steps back. A missing second row is overwritten."""
        element, row = c_type(node.output.dtype), x.output_size * channels
        block = f"""const uint32_t *block = table + c / {_LANES} * {block_words};
{element} *target = output + y * {row} + x * {channels} + (c + {_LANES} < {channels} ? c : {channels - _LANES});
{unit.define("winograd_weights", weights.text)}(block, strip);
int next_row = y + 1 < count ? {row * rescale.output_bytes} : 0;
{unit.define("winograd", _multiply(shape, channels, rescale).text)}(
    scratch, strip, block + {weight_words}, target, pixels / {_PAIR_PIXELS}, next_row);"""
        body = f"""int pixels = {x.output_size} - x < {strip.pixels} ? ({x.output_size + 3} - x) & ~3 : {strip.pixels};
int columns = pixels + 2;
if (x + pixels > {x.output_size}) x = {x.output_size} - pixels;
{gather(unit, node, strip, x.size, x.pad)}
{unit.define("winograd_inputs", inputs.text)}(strip, scratch, pixels / {_PAIR_PIXELS});
{loop(f"int c = 0; c < {channels}; c += {_LANES}", block)}
x += pixels;"""
        body = "int top = y - pad;\n" + loop(f"int x = 0; x < {x.output_size};", body)
        body = f"int16_t *strip = scratch + {input_bytes // 2};\n" + loop("int y = 0; y < count; y += 2", body)
        return define_driver(unit, node, "scratch", body)

    def emit(unit: Unit, call: Call) -> str:
        return call_driver(driver(unit), layer_table(unit, node, table()), call, y)

    def strip_cycles(pairs: int) -> int:
        block = weights.cycles() + tiles.cycles(pairs=pairs) + _BLOCK_CYCLES
        return strip.gather_cycles(pairs * _PAIR_PIXELS) + inputs.cycles(pairs=pairs) + blocks * block if pairs else 0

    whole, rest = divmod(ceil_div(x.output_size, _PAIR_PIXELS), strip.pixels // _PAIR_PIXELS)
    row_cycles = whole * strip_cycles(strip.pixels // _PAIR_PIXELS) + strip_cycles(rest)
    flash_bytes = (
        strip.code_bytes + inputs.code_bytes + weights.code_bytes + tiles.code_bytes + 4 * blocks * block_words
    )
    scratch_bytes = input_bytes + max(16 * shape.position_bytes, strip.scratch_bytes(1))  # weights replace the strip
    name = f"winograd strips of {strip.pixels}"
    return Kernel(name, emit, lambda rows: ceil_div(rows, 2) * row_cycles, flash_bytes, lambda rows: scratch_bytes)


@cache
def _transform_inputs(shape: _Shape) -> Assembled:
    """Along each axis, (a, b, c, d) becomes (a - c, b + c, c - b, b - d), for two channels at once."""
    parameters = "const int16_t *strip", "void *inputs", "int pairs"
    asm = ThumbWriter(f"Transforms tiles of {2 * shape.words} channels.", *parameters, core=shape.core)
    source, target, pairs = asm.arguments
    line = 4 * shape.words

    def across(row: int) -> list[Register]:
        a, b, c, d = (asm.load(source, (4 * column + row) * line) for column in range(4))
        return [asm.op("ssub16", a, c), asm.op("ssub16", b, d), asm.op("sadd16", b, c), asm.op("ssub16", c, b)]

    def down(row: int, mnemonic: str, first: list[Register], second: list[Register]) -> None:
        for batch in (
            ((0, 1), (2, 3)) if row == 1 else ((0, 1, 2, 3),)
        ):  # both rows outlive row 1, leaving few registers
            values = [asm.op(mnemonic, first[i], second[i]) for i in batch]
            for i, value in zip(batch, values, strict=True):
                asm.store(value, target, (4 * row + (0, 3, 1, 2)[i]) * 2 * line)

    with asm.count_down(asm.save(pairs), "pairs"):
        with asm.repeat(2, on_stack=True):
            with asm.until(source, asm.save(asm.add(source, line)), shape.words):
                a, c = across(0), across(2)
                down(0, "ssub16", a, c)
                b = across(1)
                down(1, "sadd16", b, c)
                down(2, "ssub16", c, b)
                down(3, "ssub16", b, across(3))
                asm.advance(source, 4)
                asm.advance(target, 8)
            asm.advance(source, 7 * line)
            asm.advance(target, 4 - 2 * line)
        asm.advance(target, shape.pair_bytes - 8)
    return asm.finish()


@cache
def _transform_weights(shape: _Shape) -> Assembled:
    """Along each axis, (a, b, c) becomes (a, a + b + c, a - b + c, c). Nine words hold two filters' taps."""
    summary = f"Transforms the weights of {_LANES} x {2 * shape.words} channels."
    asm = ThumbWriter(summary, "const uint32_t *table", "void *weights", core=shape.core)
    table, target = asm.arguments
    word = cache(lambda index: asm.load(table, 4 * index))

    def taps(first: int) -> list[Register]:
        words = [word(tap // 2) for tap in range(first, first + 3)]
        return [asm.op("sxtb16", packed, *["ror #8"] * (tap % 2)) for tap, packed in enumerate(words, first)]

    def across(lane: int, row: int, a: Register, b: Register, c: Register) -> None:
        ends = asm.op("sadd16", a, c)
        values = a, asm.op("sadd16", ends, b), asm.op("ssub16", ends, b), c
        is_far = (4 * row + 3) * shape.position_bytes + 4 > LARGEST_OFFSET
        skipped = 4 * row * shape.position_bytes * is_far
        base = asm.add(target, skipped) if skipped else target
        for column, value in enumerate(values):
            asm.store(value, base, (4 * row + column) * shape.position_bytes + 4 * lane - skipped)

    with asm.until(table, asm.save(asm.add(table, 72 * shape.words)), 2 * shape.words):
        for lane in (0, 1):
            top, bottom = taps(9 * lane), taps(9 * lane + 3)
            across(lane, 0, *top)
            across(lane, 3, *bottom)
            ends = [asm.op("sadd16", *pair) for pair in zip(top, bottom, strict=True)]
            middle = taps(9 * lane + 6)
            for row, mnemonic in ((1, "sadd16"), (2, "ssub16")):
                across(lane, row, *(asm.op(mnemonic, *pair) for pair in zip(ends, middle, strict=True)))
        asm.advance(table, 36)
        asm.advance(target, 8)
    return asm.finish()


@cache
def _multiply(shape: _Shape, channels: int, rescale: Rescale) -> Assembled:
    parameters = (
        "const void *inputs",
        "void *weights",
        "const uint32_t *constants",
        "void *output",
        "int pairs",
        "int row",
    )
    summary = f"Multiplies pairs of tiles by {_LANES} x {2 * shape.words} channels, and transforms them back."
    asm = ThumbWriter(summary, *parameters, core=shape.core)
    inputs, first_weight = asm.arguments[:2]
    weights_slot, constants_slot, output_slot = map(asm.save, asm.arguments[1:])
    weights_end = asm.save(asm.add(first_weight, 16 * shape.position_bytes))
    first, trips, unroll = plan_loop(shape.words - 1, _MOST_UNROLLED - 1)  # one more comes first, to start the sums
    with asm.count_down(asm.stacked[0], "pairs"):
        weights = asm.load(weights_slot)
        with asm.until(weights, weights_end, 16):
            sums: dict[tuple[int, int], Register] = {}
            _steps(asm, inputs, weights, sums, first + 1)
            if unroll:
                with asm.until(inputs, asm.save(asm.add(inputs, 8 * unroll * trips)), trips):
                    _steps(asm, inputs, weights, sums, unroll)
            for (tile, lane), total in sorted(sums.items(), reverse=True):
                asm.store(total, weights, 4 * (_LANES * tile + lane))
            asm.advance(weights, _SUM_BYTES)
        sums_at = asm.add(weights, -15 * shape.position_bytes - _SUM_BYTES)
        output, row = asm.load(output_slot), asm.load(asm.stacked[1])
        with asm.repeat(2, on_stack=True):
            constants = asm.load(constants_slot)
            with asm.until(sums_at, asm.save(asm.add(sums_at, 4 * _LANES)), _LANES):
                _outputs(asm, shape, channels, rescale, sums_at, constants, output, row)
            asm.advance(output, (2 * channels - _LANES) * rescale.output_bytes)
        asm.store(output, output_slot)
    return asm.finish()


def _steps(
    asm: ThumbWriter, inputs: Register, weights: Register, sums: dict[tuple[int, int], Register], count: int
) -> None:
    """Six loads in two runs and 8 SMLAD: 16 cycles for 16 products."""
    for first in range(0, count, 8):  # in reach of 16-bit loads
        steps = range(min(8, count - first))
        for step in reversed(steps):
            values = [asm.load(inputs, 8 * step + 4 * tile) for tile in (1, 0)][::-1]
            for lane in reversed(range(_LANES)):
                weight = asm.load(weights, 4 * (_LANES * step + lane))
                for tile, value in enumerate(values):
                    total = sums.get((tile, lane))
                    sums[tile, lane] = (
                        asm.op("smlad", value, weight, total, into=total) if total else asm.op("smuad", value, weight)
                    )
        asm.advance(inputs, 8 * len(steps))
        asm.advance(weights, 4 * _LANES * len(steps))


def _outputs(
    asm: ThumbWriter,
    shape: _Shape,
    channels: int,
    rescale: Rescale,
    sums: Register,
    constants: Register,
    output: Register,
    row: Register,
) -> None:
    """Along each axis, (a, b, c, d) becomes (2a + b + c, b - c - 2d). Position (1, 1) adds once to all four."""

    def across(index: int) -> tuple[Register, Register]:
        skipped = 4 * index * shape.position_bytes * ((4 * index + 3) * shape.position_bytes > LARGEST_OFFSET)
        base = asm.add(sums, skipped) if skipped else sums
        a, b, c, d = (asm.load(base, (4 * index + column) * shape.position_bytes - skipped) for column in range(4))
        if index == 1:
            b = asm.op("adds", b, asm.load(constants))
        return asm.op("add", asm.op("adds", b, c), a, "lsl #1"), asm.op("sub", asm.op("subs", b, c), d, "lsl #1")

    middle = list(zip(across(1), across(2), strict=True))
    upper, lower = [asm.op("adds", *pair) for pair in middle], [asm.op("subs", *pair) for pair in middle]
    lower = [asm.op("sub", total, d, "lsl #1") for total, d in zip(lower, across(3), strict=True)]
    upper = [asm.op("add", total, a, "lsl #1") for total, a in zip(upper, across(0), strict=True)]
    scaling = [asm.load(constants, 4 + 4 * index) for index in range(rescale.words)]
    results = [[rescale.apply(asm, total, scaling, _GAIN) for total in totals] for totals in (lower, upper)]
    for base, (left, right) in zip((asm.op("adds", output, row), output), results, strict=True):
        asm.store(right, base, channels * rescale.output_bytes, rescale.store)
        asm.store(left, base, 0, rescale.store)
    asm.advance(output, rescale.output_bytes)
    asm.advance(constants, 4 + 4 * rescale.words)
    asm.advance(sums, 4)
