"""The two functions under bilinear resampling."""

from collections.abc import Iterator
from functools import cache, partial

from tinyq.backends.arm.assembler import ThumbWriter, sweep
from tinyq.backends.arm.calls import Function
from tinyq.backends.arm.instructions import Register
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
from tinyq.graph import Node
from tinyq.ops.resampling import FRACTION_BITS, ONE
from tinyq.targets import Target

_STEPS_A_TRIP = 4
_ODD_BYTES = 0xFF00FF00


def bilinear_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    return blending_kernels(node, partial(_functions, core))


@cache
def _functions(core: Target, shape: Blending) -> tuple[Function, Function]:
    return _rows(core, shape), _pixels(core, shape)


def _rows(core: Target, shape: Blending) -> Function:
    asm = ThumbWriter(f"Blends two rows of {shape.width * shape.channels} bytes.", *ROW_PARAMETERS, core=core)
    blended, *rows, down = asm.arguments
    up = asm.op("rsb", down, shape.y_one)

    def steps(count: int) -> None:
        for step in reversed(range(count)):
            pairs = [[asm.load(row, step * shape.step_channels, "ldr" if shape.packed else "ldrsb") for row in rows]]
            if shape.packed:
                words = [asm.op("eor", word, SIGNS) for word in pairs[0]]
                pairs = [[asm.op("uxtb16", word, *turn) for word in words] for turn in ([], ["ror #8"])]
            results = [asm.op("mla", bottom, down, asm.op("mul", top, up)) for top, bottom in pairs]
            for half in reversed(range(len(results))):
                asm.store(results[half], blended, step * shape.step_bytes + 4 * half)
        for row in rows:
            asm.advance(row, count * shape.step_channels)
        asm.advance(blended, count * shape.step_bytes)

    sweep(asm, shape.width * shape.pixel_steps, _STEPS_A_TRIP, steps)
    return Function("blend_rows", asm.finish())


def _pixels(core: Target, shape: Blending) -> Function:
    summary = f"Blends a row into {shape.outputs} pixels of {shape.channels} channels."
    asm = ThumbWriter(summary, *PIXEL_PARAMETERS, core=core)
    output, blended, positions = asm.arguments
    blended_slot, end = asm.save(blended), asm.save(asm.add(positions, 4 * shape.outputs))
    half, *ones = map(asm.constant, (ALMOST_HALVES, ONES) if shape.packed else (ONE * ONE // 2,))

    def rounded(offset: int) -> Register:
        first, second = asm.load(left, offset), asm.load(left, offset + shape.pixel_bytes)
        if shape.packed:
            total = asm.op("mla", second, across, asm.op("mla", first, rest, half))
            return asm.op("adds", total, asm.op("and", ones[0], total, "lsr #15"))
        total = asm.op("mla", second, across, asm.op("mul", first, rest))
        return asm.op("adds", asm.op("add", total, total, "asr #31"), half)

    def steps(count: int) -> None:
        for step in reversed(range(count)):
            if shape.packed:
                odd = asm.op("and", rounded(8 * step + 4), _ODD_BYTES)
                asm.store(asm.op("eor", asm.op("uxtab16", odd, rounded(8 * step), "ror #8"), SIGNS), output, 4 * step)
            else:
                asm.store(asm.op("asrs", rounded(4 * step), 2 * FRACTION_BITS), output, step, "strb")
        asm.advance(left, count * shape.step_bytes)
        asm.advance(output, count * shape.step_channels)

    with asm.until(positions, end, shape.outputs):
        position, first_pixel = asm.load(positions), asm.load(blended_slot)
        asm.advance(positions, 4)
        left = asm.op("add", first_pixel, position, f"lsr #{FRACTION_BITS}")
        across = asm.op("ubfx", position, 0, FRACTION_BITS)
        rest = asm.op("rsb", across, shape.x_one)
        sweep(asm, shape.pixel_steps, _STEPS_A_TRIP, steps)
    return Function("blend_pixels", asm.finish())
