"""Convolutions and dense layers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.layout import Layout, Operands, Product, choose_layout
from tinyq.backends.riscv.scaling import fold_constants
from tinyq.backends.riscv.staging import Staging, stage_function
from tinyq.backends.riscv.tile_product import tile_products
from tinyq.backends.riscv.triple_product import triple_products
from tinyq.codegen.unit import SELF, Unit, indent
from tinyq.graph import Node
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.targets import Feature, Target

_STRIP_BYTES, _FEWEST_STRIP_ROWS = 3072, 3
_DRIVER_BYTES, _STRIP_INSTRUCTIONS = 180, 30


def convolution_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    simd = target.has(Feature.PACKED_SIMD)
    op = node.op
    if not (isinstance(op, Convolution) or (isinstance(op, Depthwise) and op.window.channels == 1)):
        return
    constants = fold_constants(node, simd)
    if not constants:
        return
    layout = choose_layout(op.window, op.groups if isinstance(op, Convolution) else 1, op.input_zero_point, simd)
    y = op.window.y
    strip_rows = y.output_size
    if layout.staging:
        fitting = (_STRIP_BYTES // layout.row_bytes - y.reach) // y.stride + 1
        strip_rows = min(strip_rows, max(fitting, _FEWEST_STRIP_ROWS))
    products: list[Product] = [*tile_products(layout, constants, strip_rows), *triple_products(layout, constants)]
    plans = [_Plan(layout, product, node.output.nbytes // y.output_size, strip_rows) for product in products]
    if plans and layout.staging and strip_rows > 1:
        plans.append(replace(min(plans, key=lambda plan: plan.instructions(y.output_size)), strip_rows=1))
    yield from (plan.kernel() for plan in plans)


@dataclass(frozen=True)
class _Plan:
    layout: Layout
    product: Product
    output_row_bytes: int
    strip_rows: int  # of output, at most

    def strips(self, rows: int) -> list[int]:
        """Their heights, as the driver divides them: nearly equal, the shortest first."""
        count = -(-rows // self.strip_rows)
        return [(rows + index) // count for index in range(count)]

    def input_rows(self, rows: int) -> int:
        y = self.layout.window.y
        return (rows - 1) * y.stride + y.reach

    def instructions(self, rows: int) -> int:
        total, strips = 0, self.strips(rows)
        for height in set(strips):
            count = self.product.instructions(height, strips[0])
            if self.layout.staging:
                stage = stage_function(self.layout.staging)
                count += _STRIP_INSTRUCTIONS + stage.instructions(above=0, rows=self.input_rows(height), below=0)
            total += count * strips.count(height)
        return total

    def scratch_bytes(self, rows: int) -> int:
        """The product's own, and then the strip."""
        staging = self.layout.staging
        strip_bytes = (
            staging.first_row + self.input_rows(min(rows, self.strip_rows)) * staging.row_bytes if staging else 0
        )
        return self.product.scratch_bytes + strip_bytes

    def kernel(self) -> Kernel:
        flash_bytes = self.product.flash_bytes
        if self.layout.staging:
            flash_bytes += stage_function(self.layout.staging).flash_bytes + _DRIVER_BYTES
        return Kernel(self.product.name, self.emit, cache(self.instructions), flash_bytes, self.scratch_bytes)

    def emit(self, unit: Unit, call: Call) -> str:
        band, output = self.layout.window.y.band(call.rows), f"(uint8_t *){call.output(0)}"
        if not self.layout.staging:
            operands = Operands(call.input(0), output, str(band.output_size), call.scratch)
            return self.product.emit(unit, operands, band.output_size)
        driver = self._driver(unit, self.layout.staging, self.strips(band.output_size)[0])
        return f"{driver}({call.input(0)}, {output}, {call.scratch}, {band.pad}, {band.size}, {band.output_size});"

    def _driver(self, unit: Unit, staging: Staging, shortest: int) -> str:
        y, stage = self.layout.window.y, stage_function(staging).define(unit)
        product = self.product.emit(unit, Operands("patch", "output", "height", "scratch"), shortest)
        text = f"""
/* A band of a {y.kernel}x{staging.x.kernel} convolution, in strips of up to {self.strip_rows} rows */
__attribute__((noinline)) static void {SELF}(
    const int8_t *input, uint8_t *output, uint8_t *scratch, int32_t pad, int32_t input_rows, int32_t rows)
{{
    uint8_t *strip = scratch + {self.product.scratch_bytes};
    const int8_t *patch = (const int8_t *)strip + {staging.first_row if staging.unfolded else staging.lead};
    int32_t top = -pad;
    for (int32_t strips = (rows + {self.strip_rows - 1}) / {self.strip_rows}; strips > 0; strips--) {{
        const int32_t height = rows / strips, bottom = top + (height - 1) * {y.stride} + {y.reach};
        const int32_t first = top < 0 ? 0 : top, end = bottom > input_rows ? input_rows : bottom;
        {stage}(input + first * {staging.input_bytes}, strip, first - top, end - first, bottom - end);
{indent(product, 2)}
        output += height * {self.output_row_bytes};
        top += height * {y.stride};
        rows -= height;
    }}
}}"""
        return unit.define("convolution", text)
