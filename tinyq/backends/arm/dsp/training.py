"""The inner loops of training, on weights in the file's order.

A step takes four elements of up to three rows against two columns of the matrix: 6 sums, 4 words of weights, 2 of a
row and 2 pointers. Forward, a column's four weights are one word, whose even and odd bytes SXTB16 takes apart.
Backward, they lie in four rows of the matrix, so halfwords of two rows are first joined into such a word.
"""

from collections.abc import Sequence
from functools import cache

from tinyq.backends.arm.assembler import ThumbWriter, plan_loop
from tinyq.backends.arm.instructions import Register
from tinyq.backends.kernel import Kernel
from tinyq.backends.portable.backward import multiplying_kernels
from tinyq.backends.portable.backward.products import (
    STAGED_PARAMETERS,
    TAPS_PARAMETERS,
    Product,
    StagingMultiplier,
    Taps,
)
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.targets import Target

_STEP, _UNROLL, _LANES = 4, 3, 4
_Sums = list[list[Register]]  # by row and column


class _Multiplier(StagingMultiplier):
    name = "smlad"
    most_rows = (3, 3)
    product_cycles, matrix_cycles, tap_cycles = 0.9, 1.3, 3.0
    code_bytes = 400

    def staging(self, product: Product) -> tuple[Sequence[int], bool]:
        return (0, 2, 1, 3) if product.is_forward else range(_STEP), False

    def product_function(self, unit: Unit, product: Product) -> str:
        return unit.define("product", _product(product, self.target))

    def taps_function(self, unit: Unit, taps: Taps) -> str:
        if taps.channels % _LANES:
            return super().taps_function(unit, taps)
        return unit.define("taps", _taps(taps, self.target))


def training_kernels(node: Node, core: Target) -> list[Kernel]:
    return multiplying_kernels(node, _Multiplier(core))


@cache
def _product(product: Product, core: Target) -> str:
    asm = ThumbWriter(str(product), *STAGED_PARAMETERS, core=core)
    left, matrix, result = asm.arguments
    left.is_aligned = True
    steps, step_bytes = product.depth // _STEP, 2 * _STEP * product.rows
    first, trips, unroll = plan_loop(steps, _UNROLL)
    result_slot, end = asm.save(result), asm.save(asm.add(left, steps * step_bytes))

    def take_steps(sums: _Sums, count: int) -> None:
        for step in range(count):
            _step(asm, product, sums, left, step * step_bytes, matrix, step * _STEP)
        asm.advance(left, count * step_bytes)
        asm.advance(matrix, product.matrix_at(count * _STEP, 0))

    for width, blocks in ((2, product.columns // 2), (1, product.columns % 2)):
        if not blocks:
            continue
        offsets = [[4 * (row * product.result_stride + c) for c in range(width)] for row in range(product.rows)]
        with asm.repeat(blocks, on_stack=True):
            target = asm.load(result_slot) if product.accumulates else None
            sums = [[asm.load(target, at) if target else asm.constant(0) for at in line] for line in offsets]
            asm.fence()  # the steps need every register, so no store may wait among them
            take_steps(sums, first)
            if trips:
                with asm.until(left, end, trips):
                    take_steps(sums, unroll)
            for d in range(product.depth % _STEP):
                weights = [asm.load(matrix, product.matrix_at(d, c), "ldrsb") for c in range(width)]
                for row, line in enumerate(sums):
                    value = asm.load(left, 2 * (d * product.rows + row), "ldrsh")
                    for total, weight in zip(line, weights, strict=True):
                        asm.op("smlabb", value, weight, total, into=total)
            asm.add(left, -steps * step_bytes, into=left)
            asm.add(matrix, product.matrix_at(-steps * _STEP, width), into=matrix)
            target = asm.load(result_slot)
            for line, own in zip(sums, offsets, strict=True):
                for total, at in zip(line, own, strict=True):
                    asm.store(total, target, at)
            asm.store(asm.add(target, 4 * width), result_slot)
    return asm.finish().text


def _step(asm: ThumbWriter, product: Product, sums: _Sums, left: Register, at: int, matrix: Register, d: int) -> None:
    def bytes_apart(word: Register, count: int = 2) -> list[Register]:
        return [asm.op("sxtb16", word, *["ror #8"] * odd) for odd in reversed(range(count))][::-1]

    width = len(sums[0])
    if product.is_forward:
        words = [asm.load(matrix, product.matrix_at(d, column)) for column in range(width)]
        halves: Sequence[Sequence[Register]] = list(zip(*map(bytes_apart, words), strict=True))
    else:
        rows = [asm.load(matrix, product.matrix_at(d + i, 0), "ldrh" if width > 1 else "ldrb") for i in range(_STEP)]
        halves = [bytes_apart(asm.op("pkhbt", *rows[i : i + 2], "lsl #16"), width) for i in (0, 2)]
    for row, line in enumerate(sums):
        values = [asm.load(left, at + 8 * row + 4 * half) for half in range(2)]
        for value, weights in zip(values, halves, strict=True):
            for total, weight in zip(line, weights, strict=True):
                asm.op("smlad", value, weight, total, into=total)


@cache
def _taps(taps: Taps, core: Target) -> str:
    """Four channels at a time. The weights' pointer is at a row's lowest address, since offsets reach farther up."""
    asm = ThumbWriter(str(taps), *TAPS_PARAMETERS, core=core)
    values, weights, result, rows = asm.arguments
    (value_row, value_column), (weight_row, weight_column) = taps.value_strides, taps.weight_strides
    lowest = min(0, (taps.columns - 1) * weight_column)
    asm.add(weights, lowest, into=weights)
    rows_slot, end = asm.save(rows), asm.save(asm.add(result, 4 * taps.channels))
    with asm.until(result, end, taps.channels // _LANES):
        sums = [asm.constant(0) for _ in range(_LANES)]
        source, own = asm.op("mov", values), asm.op("mov", weights)
        source.is_aligned = True
        with asm.count_down(asm.load(rows_slot), "rows"):
            for column in range(taps.columns):
                word = asm.load(own, column * weight_column - lowest)
                odd = asm.op("sxtb16", word, "ror #8")
                pairs = asm.op("sxtb16", word), odd
                loaded = [asm.load(source, 2 * column * value_column + 4 * half) for half in range(2)]
                for lane, total in enumerate(sums):
                    name = f"smla{'bt'[lane % 2]}{'bt'[lane // 2]}"
                    asm.op(name, loaded[lane // 2], pairs[lane % 2], total, into=total)
            asm.advance(source, 2 * value_row)
            asm.advance(own, weight_row)
        for lane in reversed(range(_LANES)):
            asm.store(sums[lane], result, 4 * lane)
        asm.advance(result, 4 * _LANES)
        asm.add(values, 2 * _LANES, into=values)
        asm.add(weights, _LANES, into=weights)
    return asm.finish().text
