"""Products of two activations. Both are packed as int16, so a step of a 4 x 4 tile is eight loads and sixteen KMADA."""

from collections.abc import Iterator
from functools import lru_cache, partial

from tinyq.backends.kernel import Kernel
from tinyq.backends.matrices import MOST_DEPTH, Lines, PackedProduct
from tinyq.backends.recipes import Recipe
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS, STORES
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.lowering import lower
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
    if lowered := lower(op.finish):
        multiply = partial(_multiply, core, lowered[0], ceil_div(op.depth, 2), op.shape[-1], node.output.dtype.itemsize)
        yield from PackedProduct(node, op, partial(_pack, core), multiply, _TILE).kernels("simd product")


@lru_cache(maxsize=256)
def _pack(core: Target, lines: Lines) -> Listing:
    code = Assembler(core, ["const int8_t *source", "void *target", "int32_t rows"])
    source, target = (Pointer(code, register) for register in code.arguments[:2])

    def item() -> None:
        value = code.load("lb", source[0])
        code.add_constant(value, value, -lines.zero_point)
        code.store("sh", value, target[0])
        code.release(value)
        source.advance(lines.item_stride)
        target.advance(2)

    with code.countdown(code.arguments[2], "rows", source, target):
        code.sweep(lines.depth, 2, [target, source], item, 4 * _UNROLL)
        if lines.depth % 2:
            code.store("sh", "zero", target[0])
            target.advance(2)
        source.advance(lines.line_stride - lines.depth * lines.item_stride)
    return code.finish("pack", f"Packs rows of {lines.depth}")


@lru_cache(maxsize=256)
def _multiply(core: Target, finish: Recipe, words: int, units: int, output_bytes: int, height: int) -> Listing:
    code = Assembler(core, ["const void *left", "const void *right", "void *output", "int32_t rows"], len(REGISTERS))
    left, right, output = (Pointer(code, register) for register in code.arguments[:3])
    line, block_end = 4 * words, code.variable(on_stack=True)

    def tile(width: int = _TILE) -> None:
        sums = {(row, column): code.new("li", 0) for row in range(height) for column in range(width)}

        def step() -> None:
            values = [code.load("lw", left[row * line]) for row in range(height)]
            for column in range(width):
                weights = code.load("lw", right[column * line])
                for row, value in enumerate(values):
                    code.op("kmada", sums[row, column], value, weights)
                code.release(weights)
            code.release(*values)
            left.advance(4)
            right.advance(4)

        code.sweep(words, 4, [left, right], step, _UNROLL if width == _TILE else 1)
        left.advance(-line)
        right.advance((width - 1) * line)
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
    return code.finish("product", f"Multiplies {height} x {2 * words} by {2 * words} x {units}")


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
