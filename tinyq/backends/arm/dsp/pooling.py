"""Pools and sums of int8, four channels to a word."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.dsp.calls import call_to
from tinyq.backends.arm.dsp.rescaling import clamp
from tinyq.backends.arm.instructions import Register
from tinyq.backends.geometry import stretches
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import at
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.pooling import MaxPool, Pool
from tinyq.ops.reduction import Sum
from tinyq.ops.window import Axis
from tinyq.targets import Target

_MOST_TERMS = 256  # bytes whose sum fits a halfword
_MOST_TAPS = 64  # all are spelled out
_MOST_REGIONS = 9  # each is a call, and most need a function of their own
_FRACTION_BITS = 14


@dataclass(frozen=True)
class _Region:
    """Outputs whose windows have the same rows and columns left once padding is cut off."""

    is_maximum: bool
    rows: int
    columns: int
    y_stride: int
    x: Axis
    channels: int
    low: int
    high: int
    core: Target


def pool_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Pool) or node.output.dtype != np.int8:
        return
    y, x, channels = op.window.y, op.window.x, op.window.channels
    if channels < 4 or op.window.taps > _MOST_TAPS or len(stretches(y)) * len(stretches(x)) > _MOST_REGIONS:
        return
    if y.dilation * x.dilation > 1:
        return

    def calls(band: Axis) -> Iterator[tuple[Assembled, int, int, int, int]]:
        for down, across in product(stretches(band), stretches(x)):
            region = _Region(
                isinstance(op, MaxPool), down.taps, across.taps, y.stride, x, channels, op.low, op.high, core
            )
            source = (down.first_input * x.size + across.first_input) * channels
            target = (down.first_output * x.output_size + across.first_output) * channels
            yield _pool(region), source, target, down.outputs, across.outputs

    def emit(unit: Unit, call: Call) -> str:
        return "\n".join(
            call_to(unit, "pool", function, at(call.input(0), source), at(call.output(0), target), height, width)
            for function, source, target, height, width in calls(y.band(call.rows))
        )

    whole = list(calls(y))
    fixed = sum(function.cycles(rows=0, columns=0) for function, *_ in whole) // len(stretches(y))
    total = sum(function.cycles(rows=height, columns=width) for function, *_, height, width in whole)
    code_bytes = sum(function.code_bytes for function in {function for function, *_ in whole})
    yield Kernel("simd pool", emit, lambda rows: fixed + (total - fixed) * rows // y.output_size, code_bytes)


@cache
def _pool(spec: _Region) -> Assembled:
    """If the channels are not whole words, the last word steps back over the one before."""
    kind = "Maximum" if spec.is_maximum else "Average"
    summary = f"{kind} of {spec.rows}x{spec.columns} on {spec.x.size} x {spec.channels}."
    asm = ThumbWriter(summary, "const int8_t *input", "int8_t *output", "int rows", "int columns", core=spec.core)
    source_slot, target_slot, rows, columns = map(asm.save, asm.arguments)
    channels, x, words = spec.channels, spec.x, spec.channels // 4
    offsets = [(row * x.size + column) * channels for row in range(spec.rows) for column in range(spec.columns)][::-1]
    reduce = _maximum if spec.is_maximum else _average
    constants = [asm.constant(value) for value in _constants(spec)]
    with asm.count_down(rows, "rows"):
        source, target, left = map(asm.load, (source_slot, target_slot, columns))
        asm.store(asm.add(source, spec.y_stride * x.size * channels), source_slot)
        asm.store(asm.add(target, x.output_size * channels), target_slot)
        with asm.count_down(left, "columns"):
            if channels % 4:
                reduce(
                    asm, spec, constants, source, [offset + channels - 4 for offset in offsets], target, channels - 4
                )
            with asm.repeat(words):
                reduce(asm, spec, constants, source, offsets, target, 0)
                asm.advance(source, 4)
                asm.advance(target, 4)
            asm.advance(source, x.stride * channels - 4 * words)
            asm.advance(target, channels % 4)
    return asm.finish()


def _constants(spec: _Region) -> list[int]:
    if spec.is_maximum:
        return [(bound & 0xFF) * 0x01010101 for bound in (spec.low, spec.high) if (spec.low, spec.high) != (-128, 127)]
    # The reciprocal is a little high, which takes ties away from zero. It errs by at most one unit of the fraction,
    # and any other quotient is at least 2^14 / (2 * 64) units from a tie.
    reciprocal = (1 << 16 + _FRACTION_BITS) // (spec.rows * spec.columns) + 1
    return [reciprocal, (1 << _FRACTION_BITS - 1) - (spec.low + 128 << _FRACTION_BITS)]


def _maximum(
    asm: ThumbWriter,
    spec: _Region,
    bounds: list[Register],
    source: Register,
    offsets: list[int],
    target: Register,
    to: int,
) -> None:
    def pick(a: Register, b: Register, larger: bool) -> Register:
        asm.op("ssub8", *((a, b) if larger else (b, a)))
        return asm.op("sel", a, b)

    best = asm.load(source, offsets[0])
    for offset in offsets[1:]:
        best = pick(best, asm.load(source, offset), larger=True)
    if bounds:
        best = pick(pick(best, bounds[0], larger=True), bounds[1], larger=False)
    asm.store(best, target, to)


def _average(
    asm: ThumbWriter,
    spec: _Region,
    constants: list[Register],
    source: Register,
    offsets: list[int],
    target: Register,
    to: int,
) -> None:
    word = asm.load(source, offsets[0])
    sums = [asm.op("sxtb16", word), asm.op("sxtb16", word, "ror #8")]
    for offset in offsets[1:]:
        _add_bytes(asm, sums, asm.load(source, offset))
    means = [asm.op(f"smlaw{half}", constants[0], pair, constants[1]) for half in "bt" for pair in sums]
    results = [clamp(asm, mean, _FRACTION_BITS, spec.low, spec.high) for mean in means]
    for channel in reversed(range(4)):
        asm.store(results[channel], target, to + channel, "strb")


def _add_bytes(asm: ThumbWriter, sums: list[Register], word: Register) -> None:
    """The first sum holds channels 0 and 2, and the second 1 and 3."""
    asm.op("sxtab16", sums[0], word, into=sums[0])
    asm.op("sxtab16", sums[1], word, "ror #8", into=sums[1])


def sum_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Sum) or (node.inputs[0].dtype, node.output.dtype) != (np.int8, np.int32):
        return
    if op.outer > 1 or op.inner % 4:
        return
    terms_a_row = op.extent // node.row_count

    def parts(rows: range) -> Iterator[tuple[Assembled, int, int]]:
        terms = len(rows) * terms_a_row
        for first in range(0, terms, _MOST_TERMS):
            yield _sum(op.inner, bool(rows.start or first), core), first, min(_MOST_TERMS, terms - first)

    def emit(unit: Unit, call: Call) -> str:
        return "\n".join(
            call_to(unit, "sum", function, at(call.input(0), first * op.inner), call.output(0), terms)
            for function, first, terms in parts(call.rows)
        )

    def cycles(rows: int) -> int:
        return sum(function.cycles(terms=terms) for function, _, terms in parts(range(rows)))

    yield Kernel("simd sum", emit, cache(cycles), _sum(op.inner, False, core).code_bytes)


@cache
def _sum(channels: int, resumes: bool, core: Target) -> Assembled:
    summary = f"{'Adds to the sums of' if resumes else 'Sums'} {channels} channels."
    asm = ThumbWriter(summary, "const int8_t *input", "int32_t *output", "int terms", core=core)
    first, target_slot, terms = map(asm.save, asm.arguments)
    words = next(n for n in (4, 3, 2, 1) if channels % (4 * n) == 0)
    with asm.repeat(channels // (4 * words), on_stack=True):
        source, left = asm.load(first), asm.load(terms)
        asm.store(asm.add(source, 4 * words), first)
        sums = [[asm.constant(0), asm.constant(0)] for _ in range(words)]
        with asm.count_down(left, "terms"):
            for word in reversed(range(words)):
                _add_bytes(asm, sums[word], asm.load(source, 4 * word))
            asm.advance(source, channels)
        target = asm.load(target_slot)
        for word, channel in product(range(words), range(4)):
            offset, pair, turn = 4 * (4 * word + channel), sums[word][channel % 2], ["ror #16"] * (channel // 2)
            total = asm.op("sxtah", asm.load(target, offset), pair, *turn) if resumes else asm.op("sxth", pair, *turn)
            asm.store(total, target, offset)
        asm.store(asm.add(target, 16 * words), target_slot)
    return asm.finish()
