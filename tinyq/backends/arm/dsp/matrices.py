"""Products of two activations, in tiles of 2 rows by 4 columns.

Both operands are packed as int16, so a step is six loads and eight SMLAD. Registers: 8 sums, 2 pointers, 4 operands.
Sums of int16 products need 64 bits, and so SMLALD and tiles of 2 by 2.
"""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from tinyq.backends.arm.assembler import ThumbWriter, plan_loop
from tinyq.backends.arm.calls import Function
from tinyq.backends.arm.dsp.lowering import lower
from tinyq.backends.arm.dsp.operations import apply_recipe
from tinyq.backends.arm.dsp.wide_sums import round_wide, wide_constants
from tinyq.backends.arm.dsp.widening import widened_order
from tinyq.backends.arm.instructions import SIGNED_LOADS, STORES, Register
from tinyq.backends.kernel import Kernel
from tinyq.backends.matrices import MOST_DEPTH, Lines, PackedProduct
from tinyq.backends.recipes import Recipe
from tinyq.graph import Node
from tinyq.integers import ceil_div
from tinyq.ops.product import MatrixProduct
from tinyq.targets import Target

_TILE_ROWS, _TILE_COLUMNS = 2, 4
_MOST_WORDS = 9  # of a row, spelled out for a whole tile
_PACKED_A_TRIP = 16


class _WideScale(NamedTuple):
    """The constants of `round_wide`."""

    multiplier: int
    shift: int
    low: int
    high: int


def _finish(op: MatrixProduct, item_bytes: int) -> Recipe | _WideScale | None:
    if item_bytes == 1:
        lowered = lower(op.finish) if op.depth <= MOST_DEPTH else None
        return lowered[0] if lowered else None
    scales = op.meaning
    if not scales or any(op.zero_points) or (found := wide_constants(scales, np.array(op.depth * 2.0**30))) is None:
        return None
    return _WideScale(int(found[0, 0]), int(found[0, 1]), scales.low, scales.high)


def product_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if isinstance(op, MatrixProduct) and (finish := _finish(op, size := node.inputs[0].dtype.itemsize)):
        shape = ceil_div(op.depth, 2), op.shape[-1], node.output.dtype.itemsize
        packed = PackedProduct(
            node, op, partial(_pack, core, size), partial(_multiply, core, finish, *shape), _TILE_ROWS, 4 * shape[0]
        )
        yield from packed.kernels("smlad product")


@cache
def _pack(core: Target, item_bytes: int, lines: Lines) -> Function:
    """As int16 less the zero point, in the order in which SXTB16 leaves the items of a word."""
    asm = ThumbWriter(f"Packs rows of {lines.depth}.", "const void *source", "void *target", "int rows", core=core)
    source, target, rows = asm.arguments
    offsets, stride = asm.constant((-lines.zero_point & 0xFFFF) * 0x10001), lines.item_stride * item_bytes

    def centred(pair: Register) -> Register:
        return asm.op("sadd16", pair, offsets) if lines.zero_point else pair

    def pack(count: int) -> None:
        order, whole = widened_order(count, item_bytes), count // 4 * 4 if stride == 1 else 0
        for first in reversed(range(whole, count, 8)):
            places = range(first, min(first + 8, count))
            items = {
                place: asm.load(source, order[place] * stride, SIGNED_LOADS[item_bytes]) for place in reversed(places)
            }
            words = {}
            for place in reversed(places[::2]):
                if place + 1 in items:
                    words[place] = centred(asm.op("pkhbt", items[place], items[place + 1], "lsl #16"))
                else:
                    words[place] = asm.op("uxth", centred(items[place]))
            for place, word in words.items():
                asm.store(word, target, 2 * place)
        loaded = {first: asm.load(source, first) for first in reversed(range(0, whole, 4))}
        words = {}
        for first, word in loaded.items():
            words[first + 2], words[first] = (asm.op("sxtab16", offsets, word, *turn) for turn in (["ror #8"], []))
        for place, word in words.items():
            asm.store(word, target, 2 * place)
        asm.advance(target, 4 * ceil_div(count, 2))

    trips = (lines.depth - 1) // _PACKED_A_TRIP
    with asm.count_down(rows, "rows"):
        if trips:
            with asm.repeat(trips):
                pack(_PACKED_A_TRIP)
                asm.advance(source, _PACKED_A_TRIP * stride)
        pack(lines.depth - trips * _PACKED_A_TRIP)
        asm.advance(source, lines.line_stride * item_bytes - trips * _PACKED_A_TRIP * stride)
    return Function("pack", asm.finish())


@cache
def _multiply(
    core: Target, finish: Recipe | _WideScale, words: int, units: int, output_bytes: int, height: int
) -> Function:
    parameters = "const void *left", "const void *right", "void *output", "int rows"
    asm = ThumbWriter(f"Multiplies {height} x {2 * words} by {2 * words} x {units}.", *parameters, core=core)
    left, right, *others = asm.arguments
    output_slot, rows_slot = map(asm.save, others)
    line, is_wide = 4 * words, isinstance(finish, _WideScale)
    columns = _TILE_COLUMNS // (1 + is_wide)

    def tile(width: int) -> None:
        sums: dict[tuple[int, int], Register] = {}
        pairs = {key: (asm.constant(0), asm.constant(0)) for key in product(range(height), range(width)) if is_wide}

        def add(key: tuple[int, int], *factors: Register) -> None:
            if is_wide:
                asm.op_long("smlald", pairs[key], *factors)
            elif key in sums:
                asm.op("smlad", *factors, sums[key], into=sums[key])
            else:
                sums[key] = asm.op("smuad", *factors)

        def steps(count: int, moves: bool) -> None:
            for word in reversed(range(count)):
                values = [asm.load(left, row * line + 4 * word) for row in reversed(range(height))][::-1]
                for column in reversed(range(width)):
                    weights = asm.load(right, column * line + 4 * word)
                    for row, value in enumerate(values):
                        add((row, column), value, weights)
            if moves:
                asm.advance(left, 4 * count)
                asm.advance(right, 4 * count)

        is_rare = height < _TILE_ROWS or width < columns <= units
        first, trips, unroll = plan_loop(words - 1, _MOST_WORDS // 3 if is_rare else _MOST_WORDS - 1)
        steps(first + 1, moves=trips > 0)
        if trips:
            with asm.until(left, asm.save(asm.add(left, 4 * trips * unroll)), trips):
                steps(unroll, moves=True)
            asm.advance(left, -line)
        asm.advance(right, (width - bool(trips)) * line)
        if isinstance(finish, _WideScale):
            constants = asm.constant(finish.multiplier), asm.constant(finish.shift)
            results = {key: round_wide(asm, total, *constants, finish.low, finish.high) for key, total in pairs.items()}
        else:
            results = dict(zip(sums, apply_recipe(asm, finish, list(sums.values())), strict=True))
        output = asm.load(output_slot)
        for row, column in sorted(results, reverse=True):
            asm.store(results[row, column], output, (row * units + column) * output_bytes, STORES[output_bytes])
        asm.advance(output, width * output_bytes)
        asm.store(output, output_slot)

    blocks, rest = divmod(units, columns)
    end = asm.save(asm.add(right, blocks * columns * line))
    with asm.count_down(rows_slot, "rows"):
        if blocks:
            with asm.until(right, end, blocks):
                tile(columns)
        if rest:
            tile(rest)
        asm.advance(right, -units * line)
        asm.advance(left, height * line)
        if height > 1:
            asm.store(asm.add(asm.load(output_slot), (height - 1) * units * output_bytes), output_slot)
    return Function("product", asm.finish())
