"""Maximum and average pools of int8 and int16, a word of channels at a time.

Small windows are spelled out, in a function for each shape that padding leaves of them. Any other takes one function
with loops over its rows and columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.calls import Function, call_to
from tinyq.backends.arm.dsp.reductions import MOST_SHORT_TERMS, Lanes, pick, pieces
from tinyq.backends.arm.dsp.rescaling import clamp
from tinyq.backends.arm.instructions import STORES, UNSIGNED_LOADS, Register
from tinyq.backends.geometry import stretches
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.pool_windows import by_windows, regions
from tinyq.codegen.text import at
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.pooling import MaxPool, Pool
from tinyq.ops.window import Axis
from tinyq.targets import Target

_MOST_TAPS = 64  # that are spelled out
_MOST_REGIONS = 9  # each is a call, and most need a function of their own
_FRACTION_BITS = 14


@dataclass(frozen=True)
class _Pooling:
    is_maximum: bool
    item_bytes: int
    x: Axis
    channels: int
    low: int
    high: int
    core: Target

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.item_bytes

    @property
    def kind(self) -> str:
        return "Maximum" if self.is_maximum else "Average"

    @property
    def bounds(self) -> list[int]:
        """In each lane of a word, unless they are those of the type."""
        mask = 256**self.item_bytes - 1
        return [(bound & mask) * (0xFFFFFFFF // mask) for bound in (self.low, self.high) if self.high - self.low < mask]


def pool_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Pool) or node.output.dtype not in (np.int8, np.int16) or node.inputs[0].is_constant:
        return
    y, x, size = op.window.y, op.window.x, node.output.dtype.itemsize
    if y.dilation * x.dilation > 1:
        return
    pool = _Pooling(isinstance(op, MaxPool), size, x, op.window.channels, int(op.low), int(op.high), core)
    is_small = min(y.kernel, y.size) * min(x.kernel, x.size) <= _MOST_TAPS
    if is_spelled := is_small and len(stretches(y)) * len(stretches(x)) <= _MOST_REGIONS:
        yield _by_regions(pool, y)
    if op.window.is_padded or not is_spelled:
        code = _window(pool, op.window.taps <= MOST_SHORT_TERMS)
        yield by_windows("simd", op.window, size, Function("pool_window", code).define, code.cycles, code.code_bytes)


def _by_regions(pool: _Pooling, y: Axis) -> Kernel:
    x = pool.x

    def calls(band: Axis) -> Iterator[tuple[Assembled, int, int, int, int]]:
        for down, across, source, target in regions(band, x, pool.channels):
            yield _region(pool, down.taps, across.taps, y.stride), source, target, down.outputs, across.outputs

    def emit(unit: Unit, call: Call) -> str:
        return "\n".join(
            call_to(unit, "pool", function, at(call.input(0), source), at(call.output(0), target), height, width)
            for function, source, target, height, width in calls(y.band(call.rows))
        )

    whole = list(calls(y))
    fixed = sum(function.cycles(rows=0, columns=0) for function, *_ in whole) // len(stretches(y))
    total = sum(function.cycles(rows=height, columns=width) for function, *_, height, width in whole)
    code_bytes = sum(function.code_bytes for function in {function for function, *_ in whole})
    return Kernel("simd pool", emit, lambda rows: fixed + (total - fixed) * rows // y.output_size, code_bytes)


@cache
def _region(pool: _Pooling, height: int, width: int, y_stride: int) -> Assembled:
    """For outputs whose windows have that much left once padding is cut off. If the channels are not whole words, the
    last word steps back over the one before."""
    x, pixel_bytes, size = pool.x, pool.pixel_bytes, pool.item_bytes
    summary = f"{pool.kind} of {height}x{width} on {x.size} x {pool.channels}."
    asm = ThumbWriter(summary, "const void *input", "void *output", "int rows", "int columns", core=pool.core)
    source_slot, target_slot, rows, columns = map(asm.save, asm.arguments)
    taps = [(row * x.size + column) * pixel_bytes for row in range(height) for column in range(width)][::-1]
    constants = [asm.constant(value) for value in (pool.bounds if pool.is_maximum else _divisor(pool, len(taps)))]

    def reduce(offset: int, piece: int) -> None:
        loaded = (asm.load(source, tap + offset, UNSIGNED_LOADS[piece]) for tap in taps)
        lanes = Lanes(asm, pool.is_maximum, size, piece, is_short=True, first=next(loaded))
        for value in loaded:
            lanes.take(value)
        if pool.is_maximum:
            asm.store(_bounded(asm, pool, lanes, constants), target, offset, STORES[piece])
            return
        means = [_mean(asm, pool, lanes, channel, constants) for channel in range(lanes.channels)]
        for channel in reversed(range(lanes.channels)):
            asm.store(means[channel], target, offset + channel * size, STORES[size])

    words, rest = divmod(pixel_bytes, 4)
    with asm.count_down(rows, "rows"):
        source, target, left = map(asm.load, (source_slot, target_slot, columns))
        asm.store(asm.add(source, y_stride * x.size * pixel_bytes), source_slot)
        asm.store(asm.add(target, x.output_size * pixel_bytes), target_slot)
        with asm.count_down(left, "columns"):
            for offset, piece in [(pixel_bytes - 4, 4)] if words and rest else pieces(rest):
                reduce(offset, piece)
            if words:
                with asm.repeat(words):
                    reduce(0, 4)
                    asm.advance(source, 4)
                    asm.advance(target, 4)
            asm.advance(source, x.stride * pixel_bytes - 4 * words)
            asm.advance(target, rest)
    return asm.finish()


def _bounded(asm: ThumbWriter, pool: _Pooling, maxima: Lanes, bounds: list[Register]) -> Register:
    best, size = maxima.registers[0], pool.item_bytes
    return pick(asm, pick(asm, best, bounds[0], size), bounds[1], size, larger=False) if bounds else best


def _divisor(pool: _Pooling, taps: int) -> list[int]:
    """A reciprocal, and for bytes an addend that rounds and puts the lower bound where `clamp` wants it.

    The reciprocal is a little high, which takes ties away from zero. That moves a quotient by at most 2^21 / 2^30, and
    any other is at least 1 / (2 * 64) from a tie.
    """
    addend = (1 << _FRACTION_BITS - 1) - (pool.low + 128 << _FRACTION_BITS)
    return [(1 << 30) // taps + 1, addend][: 3 - pool.item_bytes]


def _mean(asm: ThumbWriter, pool: _Pooling, sums: Lanes, channel: int, constants: list[Register]) -> Register:
    if pool.item_bytes == 1:
        mean = asm.op(f"smlaw{'bt'[channel // 2]}", constants[0], sums.registers[channel % 2], constants[1])
        return clamp(asm, mean, _FRACTION_BITS, pool.low, pool.high)
    return _clamped(asm, pool, asm.op("smmulr", asm.op("lsls", sums.total(channel), 2), constants[0]))


def _clamped(asm: ThumbWriter, pool: _Pooling, mean: Register) -> Register:
    lowest = -(1 << 8 * pool.item_bytes - 1)
    return (
        clamp(asm, asm.add(mean, lowest - pool.low), 0, pool.low, pool.high, pool.item_bytes) if pool.bounds else mean
    )


@cache
def _window(pool: _Pooling, is_short: bool) -> Assembled:
    """For one window. Its loops are called "rows" and "columns"."""
    parameters = "const void *input", "void *output", "int rows", "int columns"
    asm = ThumbWriter(f"{pool.kind} of a window of {pool.channels} channels.", *parameters, core=pool.core)
    corner, target_slot, rows, columns = map(asm.save, asm.arguments)
    pixel_bytes, size = pool.pixel_bytes, pool.item_bytes
    row_gap = asm.op("mls", asm.arguments[3], asm.constant(pixel_bytes), asm.constant(pool.x.size * pixel_bytes))
    gap_slot = asm.save(row_gap)

    def mean(total: Register, count: Register) -> Register:
        """Half the count, with the sign of the total, takes ties away from zero."""
        half = asm.op("sub", asm.op("eor", asm.op("lsrs", count, 1), total, "asr #31"), total, "asr #31")
        return _clamped(asm, pool, asm.op("sdiv", asm.op("adds", total, half), count))

    def block(block_bytes: int) -> None:
        source, rows_left = asm.load(corner), asm.load(rows)
        asm.store(asm.add(source, block_bytes), corner)
        held = {piece: Lanes(asm, pool.is_maximum, size, piece[1], is_short) for piece in pieces(block_bytes)}
        with asm.count_down(rows_left, "rows"):
            with asm.count_down(asm.load(columns), "columns"):
                for (offset, piece), lanes in held.items():
                    lanes.take(asm.load(source, offset, UNSIGNED_LOADS[piece]))
                asm.advance(source, pixel_bytes)
            asm.op("adds", source, asm.load(gap_slot), into=source)
        target = asm.load(target_slot)
        if pool.is_maximum:
            bounds = [asm.constant(bound) for bound in pool.bounds]
            for (offset, piece), lanes in held.items():
                asm.store(_bounded(asm, pool, lanes, bounds), target, offset, STORES[piece])
        else:
            count = asm.op("mul", asm.load(rows), asm.load(columns))
            for (offset, _), lanes in held.items():
                for channel in range(lanes.channels):
                    asm.store(mean(lanes.total(channel), count), target, offset + channel * size, STORES[size])
        asm.store(asm.add(target, block_bytes), target_slot)

    most = 16 if pool.is_maximum else 8
    if pixel_bytes >= most:
        with asm.repeat(pixel_bytes // most, on_stack=True):
            block(most)
    if pixel_bytes % most:
        block(pixel_bytes % most)
    return asm.finish()
