"""The C around a product of matrices: the loops over its batch, and the strips that pass through scratch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tinyq.backends.function import Function
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import at, loop, loops, stepped
from tinyq.codegen.unit import Unit
from tinyq.graph import Node, Shape
from tinyq.integers import ceil_div, round_up
from tinyq.ops.movement import c_order_strides, row_axis
from tinyq.ops.product import MatrixProduct

MOST_DEPTH = 1 << 15  # products of 9-bit factors that an int32 holds
_STRIP_BYTES = (4096, 0)  # of the left operand
_DRIVER_CYCLES, _DRIVER_BYTES = 12, 120  # of the compiled C


def band_shape(op: MatrixProduct, rows: int) -> Shape:
    axis = row_axis(op.shape[:-1])
    return op.shape if axis is None else (*op.shape[:axis], rows, *op.shape[axis + 1 :])


def for_each_matrix(node: Node, call: Call, statements: Callable[[str, str, str, int], str]) -> str:
    """`statements` is given pointers to the left, the right and the output matrix, and the output's rows."""
    op = node.op
    assert isinstance(op, MatrixProduct)
    (*batch, rows, _), axis = band_shape(op, len(call.rows)), row_axis(op.shape[:-1])
    counts = {f"i{k}": size for k, size in enumerate(batch) if size > 1}

    def moved(pointer: str, strides: Shape) -> str:
        return stepped(pointer, (strides[k] * (size > 1) for k, size in enumerate(batch)))

    pointers = []
    for index, view in enumerate(op.views):
        is_skipped = node.rows and not node.rows.inputs[index] and (not index or axis != len(batch))
        skipped = call.rows.start * view.strides[axis or 0] if is_skipped else 0
        pointers.append(moved(at(call.input(index), view.offset + skipped), view.strides))
    return loops(counts, statements(pointers[0], pointers[1], moved(call.output(0), c_order_strides(op.shape)), rows))


class Lines(NamedTuple):
    """The rows of an operand, to be copied into scratch in the form that a core multiplies."""

    operand: int
    depth: int
    line_stride: int
    item_stride: int
    zero_point: int


@dataclass(frozen=True)
class PackedProduct:
    """The right matrix is packed whole, and the left in strips. `multiply` writes the function for tiles of a height:
    it takes the two packed operands, the output, and a count of such tiles."""

    node: Node
    op: MatrixProduct
    pack: Callable[[Lines], Function]
    multiply: Callable[[int], Function]
    tile_rows: int
    line_bytes: int  # of a packed row

    def kernels(self, name: str) -> Iterator[Kernel]:
        rows, step = self.op.shape[-2], self.tile_rows
        fitting = (max(step, size // self.line_bytes // step * step) for size in _STRIP_BYTES)
        return (self._kernel(name, strip) for strip in sorted({min(n, round_up(rows, step)) for n in fitting}))

    def _kernel(self, name: str, strip: int) -> Kernel:
        op, step, units = self.op, self.tile_rows, self.op.shape[-1]
        pack_left, pack_right = (
            self.pack(Lines(index, op.depth, view.strides[-2], view.strides[-1], op.zero_points[index]))
            for index, view in enumerate(op.views)
        )

        def tiles(rows: int) -> list[tuple[Function, int, int]]:
            """Whole tiles and then single rows: the function, its first row and its count."""
            parts = (step, 0, rows // step), (1, rows - rows % step, rows % step)
            return [(self.multiply(height), first, count) for height, first, count in parts if count]

        def emit(unit: Unit, call: Call) -> str:
            right_bytes = units * self.line_bytes

            def one_strip(left: str, output: str, rows: int) -> str:
                lines = [f"{pack_left.define(unit)}({left}, {call.scratch} + {right_bytes}, {rows});"]
                for function, first, count in tiles(rows):
                    pointers = at(call.scratch, right_bytes + first * self.line_bytes), at(output, first * units)
                    lines.append(f"{function.define(unit)}({pointers[0]}, {call.scratch}, {pointers[1]}, {count});")
                return "\n".join(lines)

            def matrix(left: str, right: str, output: str, rows: int) -> str:
                lines = [f"{pack_right.define(unit)}({right}, {call.scratch}, {units});"]
                looped, stride = (rows - 1) // strip * strip, op.views[0].strides[-2]
                if looped:
                    body = one_strip(f"{left} + row * {stride}", f"{output} + row * {units}", strip)
                    lines.append(loop(f"int32_t row = 0; row < {looped}; row += {strip}", body))
                return "\n".join(
                    [*lines, one_strip(at(left, looped * stride), at(output, looped * units), rows - looped)]
                )

            return for_each_matrix(self.node, call, matrix)

        def cycles(band: int) -> int:
            *batch, rows, _ = band_shape(op, band)
            strips = ceil_div(rows, strip)
            calls = (strips - 1) * (_DRIVER_CYCLES + pack_left.cycles(rows=0) + self.multiply(step).cycles(rows=0))
            work = sum(function.cycles(rows=count) for function, _, count in tiles(rows))
            return math.prod(batch) * (pack_right.cycles(rows=units) + pack_left.cycles(rows=rows) + work + calls)

        def scratch_bytes(band: int) -> int:
            return (units + min(strip, band_shape(op, band)[-2])) * self.line_bytes

        functions = pack_left, pack_right, *(function for function, _, _ in tiles(op.shape[-2]))
        flash_bytes = _DRIVER_BYTES + sum(function.flash_bytes for function in functions) + self.node.constant_bytes
        return Kernel(f"{name} in strips of {strip}", emit, cache(cycles), flash_bytes, scratch_bytes)
