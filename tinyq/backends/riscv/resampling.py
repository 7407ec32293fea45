"""Bilinear resampling of int8 images."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS
from tinyq.backends.riscv.listing import Listing
from tinyq.codegen.text import loops
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.resampling import FRACTION_BITS, ONE, Bilinear
from tinyq.targets import Feature, Target


@lru_cache(maxsize=64)
def _row_function(core: Target, width: int, channels: int, outputs: int) -> Listing:
    """The function for the row of outputs at `y`. Each is a sum over four pixels, with weights that channels share.

    A neighbour whose weight is zero may lie outside the image, so the pixel itself stands in for it.
    """
    code = Assembler(core, ["const int8_t *input", "int8_t *output", "const int32_t *xs", "int32_t y"], len(REGISTERS))
    top, _, _, down = code.arguments
    target, xs = Pointer(code, code.arguments[1]), Pointer(code, code.arguments[2])

    def split(position: str, start: str, stride: int) -> tuple[str, str]:
        """The first neighbour's address and the distance to the second. The position becomes that one's weight."""
        first, distance = code.new("srai", position, FRACTION_BITS), code.take()
        code.add_product(first, start, first, stride)
        code.op("andi", position, position, ONE - 1)
        code.op("sltu", distance, "zero", position)
        code.add_product(distance, "zero", distance, stride)
        return first, distance

    row, below = split(down, top, width * channels)
    up = code.new("li", ONE)
    code.op("sub", up, up, down)
    code.release(top)

    def pixel() -> None:
        across = code.load("lw", xs[0])
        left, right = split(across, row, channels)
        code.op("add", right, right, left)
        corners = [Pointer(code, each) for each in (left, right, *(code.new("add", x, below) for x in (left, right)))]
        weights: list[str] = []
        for share in (up, down):
            first, second = code.new("slli", share, FRACTION_BITS), code.new("mul", share, across)
            code.op("sub", first, first, second)
            weights += first, second
        code.release(across)

        def channel() -> None:
            a, b, c, d = (code.load("lb", corner[0]) for corner in corners)
            for total, other, (own_weight, other_weight) in ((a, b, weights[:2]), (c, d, weights[2:])):
                code.op("mul", total, total, own_weight)
                code.op("maddr32", total, other, other_weight)
            code.op("add", a, a, c)
            code.op("srai", c, a, 31)  # SRAI.u rounds ties upward
            code.op("add", a, a, c)
            code.op("srai.u", a, a, 2 * FRACTION_BITS)
            code.store("sb", a, target[0])
            code.release(a, b, c, d)
            for pointer in (target, *corners):
                pointer.advance(1)

        code.sweep(channels, 1, [target, *corners], channel, 6)
        code.release(*weights, *(corner.register for corner in corners))
        xs.advance(4)

    code.sweep(outputs, 4, [xs, target], pixel, 1)
    return code.finish("bilinear", f"A row of {outputs} pixels x {channels} channels, from rows of {width} pixels")


def bilinear_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Bilinear) or node.output.dtype != np.int8 or not target.has(Feature.PACKED_SIMD):
        return
    _, _, width, channels = node.inputs[0].shape
    ys = op.stacked_ys(node)
    function, written = _row_function(target, width, channels, len(op.xs)), len(ys) // node.row_count

    def emit(unit: Unit, call: Call) -> str:
        use = node.rows.inputs[0] if node.rows else None
        first_row, xs = use.span(call.rows).start if use else 0, unit.constant("positions", np.array(op.xs, np.int32))
        y = f"{unit.constant('positions', ys)}[{call.rows.start * written} + row] - {first_row * ONE}"
        output = f"{call.output(0)} + row * {len(op.xs) * channels}"
        body = f"{function.define(unit)}({call.input(0)}, {output}, {xs}, {y});"
        return loops({"row": len(call.rows) * written}, body)

    flash_bytes = function.flash_bytes + 4 * (len(ys) + len(op.xs))
    yield Kernel("simd bilinear", emit, lambda rows: rows * written * function.cycles(), flash_bytes)
