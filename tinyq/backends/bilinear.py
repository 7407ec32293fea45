"""Tuned bilinear resampling of int8 images. Two input rows are blended into scratch, and then its neighbouring pixels.

Enlarging by 2, 4 or 8 needs only coarse weights, whose products fit a halfword. A word then holds two channels, made
unsigned so that neither borrows from the other, and one multiplication serves both. Their ties go away from zero by
adding just under a half, and one more where the top bit then says that the value is not negative.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tinyq.backends.function import Function
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import loops
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.resampling import FRACTION_BITS, ONE, Bilinear

ROW_PARAMETERS = "void *blended", "const int8_t *top", "const int8_t *bottom", "int32_t down"
# A position is the left pixel's offset in scratch, and in its last FRACTION_BITS the weight of the right one.
PIXEL_PARAMETERS = "int8_t *output", "const uint8_t *blended", "const uint32_t *positions"
SIGNS, ONES, ALMOST_HALVES = 0x80808080, 0x00010001, 0x007F007F
_PACKED_ONE = 256  # what the four weights of packed channels add up to
_ROW_CYCLES, _ROW_BYTES = 20, 70  # of the C around the two functions


@dataclass(frozen=True)
class Blending:
    """A step is one channel, with a word of scratch. Packed, it is four, with a word for the even and for the odd."""

    packed: bool
    width: int
    outputs: int  # in a row
    channels: int
    y_one: int  # what the two weights along that axis add up to
    x_one: int

    @property
    def step_channels(self) -> int:
        return 4 if self.packed else 1

    @property
    def step_bytes(self) -> int:
        return 8 if self.packed else 4

    @property
    def pixel_steps(self) -> int:
        return self.channels // self.step_channels

    @property
    def pixel_bytes(self) -> int:
        return self.pixel_steps * self.step_bytes


def blending_kernels(node: Node, functions: Callable[[Blending], tuple[Function, Function]]) -> Iterator[Kernel]:
    """`functions` gives a core's own for the rows and for the pixels."""
    op = node.op
    if not isinstance(op, Bilinear) or node.output.dtype != np.int8:
        return
    _, _, width, channels = node.inputs[0].shape
    y_one, x_one = (ONE // math.gcd(ONE, *positions) for positions in (op.ys, op.xs))
    packed = channels % 4 == 0 and y_one * x_one <= _PACKED_ONE
    shape = Blending(packed, width, len(op.xs), channels, *((y_one, _PACKED_ONE // y_one) if packed else (ONE, ONE)))
    scratch_bytes = (width + 1) * shape.pixel_bytes  # the last pixel's neighbour is noise, and has no weight
    if scratch_bytes >> 32 - FRACTION_BITS:
        return
    ys, (columns, weights) = op.stacked_ys(node), np.divmod(op.xs, ONE)
    xs = (columns * shape.pixel_bytes * ONE + weights * shape.x_one // ONE).astype(np.uint32)
    (down, across), row, written = functions(shape), width * channels, len(ys) // node.row_count

    def emit(unit: Unit, call: Call) -> str:
        use = node.rows.inputs[0] if node.rows else None
        first_row, positions = use.span(call.rows).start if use else 0, unit.constant("positions", xs)
        body = f"""
const int32_t y = {unit.constant("positions", ys)}[{call.rows.start * written} + row], weight = y & {ONE - 1};
const int8_t *const top = {call.input(0)} + ((y >> {FRACTION_BITS}) - {first_row}) * {row};
{down.define(unit)}({call.scratch}, top, weight ? top + {row} : top, weight / {ONE // shape.y_one});
{across.define(unit)}({call.output(0)} + row * {len(xs) * channels}, {call.scratch}, {positions});"""
        return loops({"row": len(call.rows) * written}, body)

    row_cycles = written * (_ROW_CYCLES + down.cycles() + across.cycles())
    flash_bytes = _ROW_BYTES + down.flash_bytes + across.flash_bytes + ys.nbytes + xs.nbytes
    name = "packed bilinear" if packed else "scalar bilinear"
    yield Kernel(name, emit, lambda rows: rows * row_cycles, flash_bytes, lambda rows: scratch_bytes)
