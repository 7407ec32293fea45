"""The two functions under bilinear resampling."""

from collections.abc import Iterator
from functools import cache, partial

from tinyq.backends.bilinear import (
    ALMOST_HALVES,
    ONES,
    PIXEL_PARAMETERS,
    ROW_PARAMETERS,
    SIGNS,
    Blending,
    blending_kernels,
)
from tinyq.backends.kernel import Kernel
from tinyq.backends.recipes import as_int32
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.words import EVEN_BYTES
from tinyq.graph import Node
from tinyq.ops.resampling import FRACTION_BITS, ONE
from tinyq.targets import Target

_UNROLL = 4


def _blend(code: Assembler, values: list[str], weights: tuple[str, str]) -> str:
    """Takes over both values."""
    first, second = values
    code.op("mul", first, first, weights[0])
    if code.simd:
        code.op("maddr32", first, second, weights[1])
    else:
        code.op("mul", second, second, weights[1])
        code.op("add", first, first, second)
    code.release(second)
    return first


def _rows(core: Target, shape: Blending) -> Listing:
    code = Assembler(core, ROW_PARAMETERS, 20)
    blended, *rows = (Pointer(code, register) for register in code.arguments[:3])
    up, down = code.new("li", shape.y_one), code.arguments[3]
    code.op("sub", up, up, down)
    signs, evens = (code.new("li", as_int32(value)) if shape.packed else "" for value in (SIGNS, EVEN_BYTES))

    def step() -> None:
        pairs = [[code.load("lw" if shape.packed else "lb", row[0]) for row in rows]]
        if shape.packed:
            for word in pairs[0]:
                code.op("xor", word, word, signs)
            pairs.append([code.new("srli", word, 8) for word in pairs[0]])
            for word in pairs[0] + pairs[1]:
                code.op("and", word, word, evens)
        for half, pair in enumerate(pairs):
            code.store("sw", _blend(code, pair, (up, down)), blended[4 * half])
            code.release(pair[0])
        blended.advance(shape.step_bytes)
        for row in rows:
            row.advance(shape.step_channels)

    code.sweep(shape.width * shape.pixel_steps, shape.step_bytes, [blended, *rows], step, _UNROLL)
    return code.finish("blend_rows", f"Blends two rows of {shape.width * shape.channels} bytes")


def _pixels(core: Target, shape: Blending) -> Listing:
    code = Assembler(core, PIXEL_PARAMETERS, len(REGISTERS))
    output, blended, positions = Pointer(code, code.arguments[0]), code.arguments[1], Pointer(code, code.arguments[2])
    constants = (ALMOST_HALVES, ONES, EVEN_BYTES << 8, SIGNS) if shape.packed else (ONE * ONE // 2,)
    one, half, *masks = (code.new("li", as_int32(value)) for value in (shape.x_one, *constants))

    def rounded(left: Pointer, offset: int, weights: tuple[str, str]) -> str:
        total = _blend(code, [code.load("lw", left[offset + side]) for side in (0, shape.pixel_bytes)], weights)
        if shape.packed:
            code.op("add", total, total, half)
            carry = code.new("srli", total, 15)
            code.op("and", carry, carry, masks[0])
        else:
            carry = code.new("srai", total, 31)
            code.op("add", total, total, half)
        code.op("add", total, total, carry)
        code.release(carry)
        return total

    def step(left: Pointer, weights: tuple[str, str]) -> None:
        value = rounded(left, 0, weights)
        if shape.packed:
            odd = rounded(left, 4, weights)
            for word in (value, odd):
                code.op("and", word, word, masks[1])
            code.op("srli", value, value, 8)
            code.op("xor", odd, odd, masks[2])
            code.op("xor", value, value, odd)
            code.release(odd)
        else:
            code.op("srai", value, value, 2 * FRACTION_BITS)
        code.store("sw" if shape.packed else "sb", value, output[0])
        code.release(value)
        output.advance(shape.step_channels)
        left.advance(shape.step_bytes)

    def pixel() -> None:
        across = code.load("lw", positions[0])
        left = Pointer(code, code.new("srli", across, FRACTION_BITS))
        code.op("add", left.register, left.register, blended)
        code.op("andi", across, across, ONE - 1)
        weights = code.new("sub", one, across), across
        code.sweep(shape.pixel_steps, shape.step_channels, [output, left], partial(step, left, weights), _UNROLL)
        code.release(left.register, *weights)
        positions.advance(4)

    code.sweep(shape.outputs, 4, [positions, output], pixel, 1)
    return code.finish("blend_pixels", f"Blends a row into {shape.outputs} pixels of {shape.channels} channels")


@cache
def _functions(core: Target, shape: Blending) -> tuple[Listing, Listing]:
    return _rows(core, shape), _pixels(core, shape)


def bilinear_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    return blending_kernels(node, partial(_functions, target))
