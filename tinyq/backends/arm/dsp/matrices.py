"""Products of two activations, in tiles of 2 rows by 4 columns.

Both operands are packed as int16, so a step is six loads and eight SMLAD. Registers: 8 sums, 2 pointers, 4 operands.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from tinyq.backends.arm.assembler import ThumbWriter, plan_loop
from tinyq.backends.arm.dsp.calls import Function
from tinyq.backends.arm.dsp.lowering import apply, lower
from tinyq.backends.arm.dsp.widening import widened_order
from tinyq.backends.arm.instructions import STORES, Register
from tinyq.backends.arm.registers import OutOfRegisters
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


def product_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if isinstance(op, MatrixProduct) and op.depth <= MOST_DEPTH and (lowered := lower(op.finish)):
        shape = ceil_div(op.depth, 2), op.shape[-1], node.output.dtype.itemsize
        product = PackedProduct(
            node, op, partial(_pack, core), partial(_multiply, core, lowered[0], *shape), _TILE_ROWS, 4 * shape[0]
        )
        with suppress(OutOfRegisters):  # as rows beyond the reach of an offset are
            yield from list(product.kernels("smlad product"))


@cache
def _pack(core: Target, lines: Lines) -> Function:
    """As int16 less the zero point, in the order in which SXTB16 leaves the items of a word."""
    asm = ThumbWriter(f"Packs rows of {lines.depth}.", "const int8_t *source", "void *target", "int rows", core=core)
    source, target, rows = asm.arguments
    offsets, stride = asm.constant((-lines.zero_point & 0xFFFF) * 0x10001), lines.item_stride

    def pack(count: int) -> None:
        order, whole = widened_order(count), count // 4 * 4 if stride == 1 else 0
        for first in reversed(range(whole, count, 8)):
            places = range(first, min(first + 8, count))
            items = {place: asm.load(source, order[place] * stride, "ldrsb") for place in reversed(places)}
            words = {}
            for place in reversed(places[::2]):
                if place + 1 in items:
                    words[place] = asm.op("sadd16", asm.op("pkhbt", items[place], items[place + 1], "lsl #16"), offsets)
                else:
                    words[place] = asm.op("uxth", asm.op("sadd16", items[place], offsets))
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
        asm.advance(source, lines.line_stride - trips * _PACKED_A_TRIP * stride)
    return Function("pack", asm.finish())


@cache
def _multiply(core: Target, finish: Recipe, words: int, units: int, output_bytes: int, height: int) -> Function:
    parameters = "const void *left", "const void *right", "void *output", "int rows"
    asm = ThumbWriter(f"Multiplies {height} x {2 * words} by {2 * words} x {units}.", *parameters, core=core)
    left, right, *others = asm.arguments
    output_slot, rows_slot = map(asm.save, others)
    line = 4 * words

    def tile(width: int) -> None:
        sums: dict[tuple[int, int], Register] = {}

        def steps(count: int, moves: bool) -> None:
            for word in reversed(range(count)):
                values = [asm.load(left, row * line + 4 * word) for row in reversed(range(height))][::-1]
                for column in reversed(range(width)):
                    weights = asm.load(right, column * line + 4 * word)
                    for row, value in enumerate(values):
                        total = sums.get((row, column))
                        operands = (value, weights, total) if total else (value, weights)
                        sums[row, column] = asm.op("smlad" if total else "smuad", *operands, into=total)
            if moves:
                asm.advance(left, 4 * count)
                asm.advance(right, 4 * count)

        is_rare = height < _TILE_ROWS or width < _TILE_COLUMNS <= units
        first, trips, unroll = plan_loop(words - 1, _MOST_WORDS // 3 if is_rare else _MOST_WORDS - 1)
        steps(first + 1, moves=trips > 0)
        if trips:
            with asm.until(left, asm.save(asm.add(left, 4 * trips * unroll)), trips):
                steps(unroll, moves=True)
            asm.advance(left, -line)
        asm.advance(right, (width - bool(trips)) * line)
        results, output = apply(asm, finish, list(sums.values())), asm.load(output_slot)
        for (row, column), result in sorted(zip(sums, results, strict=True), key=lambda pair: pair[0], reverse=True):
            asm.store(result, output, (row * units + column) * output_bytes, STORES[output_bytes])
        asm.advance(output, width * output_bytes)
        asm.store(output, output_slot)

    blocks, rest = divmod(units, _TILE_COLUMNS)
    end = asm.save(asm.add(right, blocks * _TILE_COLUMNS * line))
    with asm.count_down(rows_slot, "rows"):
        if blocks:
            with asm.until(right, end, blocks):
                tile(_TILE_COLUMNS)
        if rest:
            tile(rest)
        asm.advance(right, -units * line)
        asm.advance(left, height * line)
        if height > 1:
            asm.store(asm.add(asm.load(output_slot), (height - 1) * units * output_bytes), output_slot)
    return Function("product", asm.finish())
