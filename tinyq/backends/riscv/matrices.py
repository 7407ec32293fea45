"""Products of two activations, four products an instruction.

The bytes are multiplied as they are. What the zero points change depends on one operand's row at a time, so it is found
while that row is packed, and stored behind it. A sum starts from the corrections of its two rows.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial

from tinyq.backends.kernel import Kernel
from tinyq.backends.matrices import MOST_DEPTH, Lines, PackedProduct
from tinyq.backends.recipes import Recipe
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS, STORES
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.lowering import lower
from tinyq.backends.riscv.strips import byte_pattern
from tinyq.graph import Node
from tinyq.integers import ceil_div
from tinyq.ops.product import MatrixProduct
from tinyq.targets import Feature, Target

_TILE = 4
_UNROLL = 4


def product_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, MatrixProduct) or not core.has(Feature.PACKED_SIMD) or op.depth > MOST_DEPTH:
        return
    if not (lowered := lower(op.finish)):
        return
    words = ceil_div(op.depth, 4)

    def pack(lines: Lines) -> Listing:
        view, other_zero = op.views[lines.operand], op.zero_points[1 - lines.operand]
        on_words = lines.item_stride == 1 and math.gcd(4, view.offset, *view.strides[:-1]) == 4
        start = 0 if lines.operand else lines.depth * lines.zero_point * other_zero
        return _pack(core, lines, on_words and not node.inputs[lines.operand].is_constant, -other_zero, start)

    multiply = partial(_multiply, core, lowered[0], words, op.shape[-1], node.output.dtype.itemsize)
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
def _multiply(core: Target, finish: Recipe, words: int, units: int, output_bytes: int, height: int) -> Listing:
    code = Assembler(core, ["const void *left", "const void *right", "void *output", "int32_t rows"], len(REGISTERS))
    left, right, output = (Pointer(code, register) for register in code.arguments[:3])
    line, block_end = 4 * words + 4, code.variable(on_stack=True)

    def tile(width: int = _TILE) -> None:
        sums: dict[tuple[int, int], str] = {}
        starts = [code.load("lw", left[row * line + 4 * words]) for row in range(height)]
        for column in range(width):
            correction = code.load("lw", right[column * line + 4 * words])
            sums |= {(row, column): code.new("add", start, correction) for row, start in enumerate(starts)}
            code.release(correction)
        code.release(*starts)

        def step() -> None:
            values = [code.load("lw", left[row * line]) for row in range(height)]
            for column in range(width):
                weights = code.load("lw", right[column * line])
                for row, value in enumerate(values):
                    code.op("smaqa", sums[row, column], value, weights)
                code.release(weights)
            code.release(*values)
            left.advance(4)
            right.advance(4)

        code.sweep(words, 4, [left, right], step, _UNROLL if width == _TILE else 1)
        left.advance(-4 * words)
        right.advance(width * line - 4 * words)
        constants = {i: code.new("li", each.immediate or 0) for i, each in enumerate(finish.steps) if each.name == "li"}
        for (row, column), total in sums.items():
            result = _finished(code, finish, total, constants)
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
    return code.finish("product", f"Multiplies {height} x {4 * words} by {4 * words} x {units}")


def _finished(code: Assembler, finish: Recipe, total: str, constants: dict[int, str]) -> str:
    """Takes over the register of the total, and gives that of the result."""
    last_uses = {each: index for index, step in enumerate(finish.steps) for each in step.operands}
    held: dict[int, str] = {}
    for index, (name, operands, immediate, _) in enumerate(finish.steps):
        if operands:
            sources = [held.get(each) or constants[each] for each in operands]
            held[index] = code.new("mv", sources.pop(0)) if name == "maddr32" else code.take()
            code.op(name, held[index], *sources, *(() if immediate is None else (immediate,)))
            code.release(*(held[each] for each in dict.fromkeys(operands) if each in held and last_uses[each] == index))
        elif name != "li":
            held[index] = total
    return held.get(finish.results[0]) or code.new("mv", constants[finish.results[0]])
