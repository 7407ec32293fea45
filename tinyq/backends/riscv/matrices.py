"""Products of two activations, four products an instruction.

The bytes are multiplied as they are. What the zero points change depends on one operand's row at a time, so it is found
while that row is packed, and stored behind it. A sum starts from the corrections of its two rows.

Sums of int16 products outgrow a register. A left row is packed as its low bytes and its high bytes, each with a sum.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import product

import numpy as np

from tinyq.backends.kernel import Kernel
from tinyq.backends.matrices import MOST_DEPTH, Lines, PackedProduct
from tinyq.backends.recipes import Recipe
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS, STORES
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.lowering import lower
from tinyq.backends.riscv.words import byte_pattern
from tinyq.formula.expression import Expr, Formula, clamp
from tinyq.graph import Node
from tinyq.integers import ceil_div
from tinyq.ops.product import MatrixProduct
from tinyq.ops.requantization import Rule
from tinyq.targets import Feature, Target

_TILE = 4
_UNROLL = 4
_MOST_INT16_DEPTH = 256  # products of an int16 and a byte that an int32 holds


def product_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, MatrixProduct) or not core.has(Feature.PACKED_SIMD) or op.depth > MOST_DEPTH:
        return
    if node.inputs[0].dtype == np.int16:
        yield from _int16_kernels(node, op, core)
    elif lowered := lower(op.finish):
        yield from _int8_kernels(node, op, core, lowered[0])


def _int16_kernels(node: Node, op: MatrixProduct, core: Target) -> Iterator[Kernel]:
    rule = op.meaning
    if not rule or rule.rule is not Rule.FIXED_WIDE or any(op.zero_points) or op.depth > _MOST_INT16_DEPTH:
        return
    multiplier, right = (int(values[0]) for values in rule.operands.values())

    def finish(low: Expr, high: Expr) -> Expr:
        """Multiplies 256 * high + low piece by piece, from the bottom. The last 24 bits of the product are dropped."""
        upper = high + (low >> 8)
        carried = (upper & 0xFFFF) * multiplier + ((low & 0xFF) * multiplier >> 8) >> 16
        halves = (upper >> 16) * multiplier + carried >> right - 25
        return clamp((halves + 1 >> 1) + rule.zero_point, rule.low, rule.high).cast(rule.dtype)

    if right >= 25 and (lowered := lower(Formula.of(finish, low=np.int32, high=np.int32))):
        words = ceil_div(op.depth, 2)
        multiply = partial(_multiply, core, lowered[0], 2, words, op.shape[-1], node.output.dtype.itemsize)
        packed = PackedProduct(node, op, partial(_pack_int16, core), multiply, _TILE // 2, 8 * words)
        yield from packed.kernels("simd product")


def _int8_kernels(node: Node, op: MatrixProduct, core: Target, finish: Recipe) -> Iterator[Kernel]:
    words = ceil_div(op.depth, 4)

    def pack(lines: Lines) -> Listing:
        view, other_zero = op.views[lines.operand], op.zero_points[1 - lines.operand]
        on_words = lines.item_stride == 1 and math.gcd(4, view.offset, *view.strides[:-1]) == 4
        start = 0 if lines.operand else lines.depth * lines.zero_point * other_zero
        return _pack(core, lines, on_words and not node.inputs[lines.operand].is_constant, -other_zero, start)

    multiply = partial(_multiply, core, finish, 1, words, op.shape[-1], node.output.dtype.itemsize)
    yield from PackedProduct(node, op, pack, multiply, _TILE, 4 * words + 4).kernels("simd product")


@lru_cache(maxsize=256)
def _pack(core: Target, lines: Lines, on_words: bool, factor: int, start: int) -> Listing:
    """A row is padded to whole words with zeros. Its correction is start + factor * its sum."""
    code = Assembler(core, ["const int8_t *source", "void *target", "int32_t rows"])
    source, target = (Pointer(code, register) for register in code.arguments[:2])
    ones, multiplier, first = (code.new("li", value) for value in (byte_pattern(1), factor, start))

    def word(count: int = 4) -> None:
        is_whole = on_words and count == 4
        value = code.load("lw" if is_whole else "lbu", source[0])
        for lane in range(1, 1 if is_whole else count):
            item = code.load("lbu", source[lane * lines.item_stride])
            code.op("insb", value, item, lane)
            code.release(item)
        code.op("smaqa", total, value, ones)
        code.store("sw", value, target[0])
        code.release(value)
        source.advance(count * lines.item_stride)
        target.advance(4)

    with code.countdown(code.arguments[2], "rows", source, target):
        total = code.new("li", 0)
        code.sweep(lines.depth // 4, 4, [target, source], word, _UNROLL)
        if lines.depth % 4:
            word(lines.depth % 4)
        code.op("mul", total, total, multiplier)
        code.op("add", total, total, first)
        code.store("sw", total, target[0])
        target.advance(4)
        source.advance(lines.line_stride - lines.depth * lines.item_stride)
    return code.finish("pack", f"Packs rows of {lines.depth}")


@lru_cache(maxsize=256)
def _pack_int16(core: Target, lines: Lines) -> Listing:
    """Two items take two words: on the left their low and their high bytes, and on the right themselves and a gap."""
    code = Assembler(core, ["const int16_t *source", "void *target", "int32_t rows"])
    source, target = (Pointer(code, register) for register in code.arguments[:2])

    def pair(count: int = 2) -> None:
        for half, load in enumerate(["lh"] if lines.operand else ["lbu", "lb"]):
            items = [code.load(load, source[2 * index * lines.item_stride + half]) for index in range(count)]
            code.op("pkbb16", items[0], items[1] if count > 1 else "zero", items[0])
            code.store("sw", items[0], target[4 * half])
            code.release(*items)
        source.advance(2 * count * lines.item_stride)
        target.advance(8)

    with code.countdown(code.arguments[2], "rows", source, target):
        code.sweep(lines.depth // 2, 8, [target, source], pair, _UNROLL)
        if lines.depth % 2:
            pair(1)
        source.advance(2 * (lines.line_stride - lines.depth * lines.item_stride))
    return code.finish("pack", f"Packs rows of {lines.depth}")


@lru_cache(maxsize=256)
def _multiply(
    core: Target, finish: Recipe, item_bytes: int, steps: int, units: int, output_bytes: int, height: int
) -> Listing:
    code = Assembler(core, ["const void *left", "const void *right", "void *output", "int32_t rows"], len(REGISTERS))
    left, right, output = (Pointer(code, register) for register in code.arguments[:3])
    step_bytes, block_end = 4 * item_bytes, code.variable(on_stack=True)
    length = steps * step_bytes
    line = length + 4 * (item_bytes == 1)
    offsets = [row * line + 4 * half for row in range(height) for half in range(item_bytes)]

    def first_sums(width: int) -> list[list[str]]:
        """For each column, one for each of the offsets."""
        if item_bytes > 1:
            return [[code.new("li", 0) for _ in offsets] for _ in range(width)]
        sums, starts = [], [code.load("lw", left[offset + length]) for offset in offsets]
        for column in range(width):
            correction = code.load("lw", right[column * line + length])
            sums.append([code.new("add", start, correction) for start in starts])
            code.release(correction)
        code.release(*starts)
        return sums

    def tile(width: int = _TILE) -> None:
        sums = first_sums(width)

        def step() -> None:
            values = [code.load("lw", left[offset]) for offset in offsets]
            for column, totals in enumerate(sums):
                weights = code.load("lw", right[column * line])
                for total, value in zip(totals, values, strict=True):
                    code.op("smaqa" if item_bytes == 1 else "kmada", total, value, weights)
                code.release(weights)
            code.release(*values)
            left.advance(step_bytes)
            right.advance(step_bytes)

        code.sweep(steps, step_bytes, [left, right], step, _UNROLL if width == _TILE else 1)
        left.advance(-length)
        right.advance(width * line - length)
        constants = {i: code.new("li", each.immediate or 0) for i, each in enumerate(finish.steps) if each.name == "li"}
        for column, row in product(range(width), range(height)):
            result = _finished(code, finish, sums[column][row * item_bytes :][:item_bytes], constants)
            code.store(STORES[output_bytes], result, output[(row * units + column) * output_bytes])
            code.release(result)
        code.release(*constants.values())
        output.advance(width * output_bytes)

    with code.countdown(code.arguments[3], "rows", left, right, output):
        code.sweep(units // _TILE, _TILE * output_bytes, [output, left, right], tile, 1, block_end)
        if units % _TILE:
            tile(units % _TILE)
        left.advance(height * line)
        right.advance(-units * line)
        output.advance((height - 1) * units * output_bytes)
    depth = 4 * steps // item_bytes
    return code.finish("product", f"Multiplies {height} x {depth} by {depth} x {units}")


def _finished(code: Assembler, finish: Recipe, totals: list[str], constants: dict[int, str]) -> str:
    """Takes over the registers of the totals, and gives that of the result."""
    last_uses = {each: index for index, step in enumerate(finish.steps) for each in step.operands}
    held: dict[int, str] = {}
    read = {step.immediate for step in finish.steps if step.name == "lw"}
    code.release(*(total for index, total in enumerate(totals) if index not in read))
    for index, (name, operands, immediate, _) in enumerate(finish.steps):
        if operands:
            sources = [held.get(each) or constants[each] for each in operands]
            held[index] = code.new("mv", sources.pop(0)) if name == "maddr32" else code.take()
            code.op(name, held[index], *sources, *(() if immediate is None else (immediate,)))
            code.release(*(held[each] for each in dict.fromkeys(operands) if each in held and last_uses[each] == index))
        elif name != "li":
            held[index] = totals[immediate or 0]
    return held.get(finish.results[0]) or code.new("mv", constants[finish.results[0]])
