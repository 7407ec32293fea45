"""Convolutions and dense layers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.patches import Arguments, PatchMethod, PatchSource, choose_source
from tinyq.backends.riscv.scaling import filter_constants
from tinyq.backends.riscv.strips import StripFormat, split_function, strip_function
from tinyq.backends.riscv.tile_method import tile_methods
from tinyq.backends.riscv.triple_method import triple_methods
from tinyq.codegen.unit import SELF, Unit, indent
from tinyq.graph import Node
from tinyq.integers import ceil_div
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.targets import Target

_STRIP_BYTES, _FEWEST_STRIP_ROWS = 3072, 3
_DRIVER_BYTES, _STRIP_CYCLES = 180, 30


def convolution_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not (isinstance(op, Convolution) or (isinstance(op, Depthwise) and op.window.channels == 1)):
        return
    constants = filter_constants(node, target)
    if not constants:
        return
    source = choose_source(
        op.window, op.groups if isinstance(op, Convolution) else 1, op.input_zero_point, constants.scaling
    )
    y = op.window.y
    strip_rows = y.output_size
    if source.strip:
        fitting = (_STRIP_BYTES // source.row_bytes - y.reach) // y.stride + 1
        strip_rows = min(strip_rows, max(fitting, _FEWEST_STRIP_ROWS))
    methods: list[PatchMethod] = [*tile_methods(source, constants, strip_rows), *triple_methods(source, constants)]
    offers = [_Offer(source, method, node.output.nbytes // y.output_size, strip_rows) for method in methods]
    if offers and source.strip and strip_rows > 1:
        offers.append(replace(min(offers, key=lambda offer: offer.cycles(y.output_size)), strip_rows=1))
    yield from (offer.kernel() for offer in offers)


@dataclass(frozen=True)
class _Offer:
    source: PatchSource
    method: PatchMethod
    output_row_bytes: int
    strip_rows: int  # of output, at most

    def strips(self, rows: int) -> list[int]:
        """The strips' heights, as the driver divides them: nearly equal, the shortest first."""
        count = ceil_div(rows, self.strip_rows)
        return [(rows + index) // count for index in range(count)]

    def _staging(self, strip: StripFormat) -> tuple[Listing | None, Listing | None]:
        """The functions that copy a strip and that split it, where it needs them."""
        if self.source.is_split_directly:
            return None, split_function(strip.target, ends_short=strip.row_bytes - strip.input_bytes >= 4)
        split = split_function(strip.target, ends_short=False) if self.source.item_bytes > 1 else None
        return strip_function(strip), split

    def cycles(self, rows: int) -> int:
        total, strips = 0, self.strips(rows)
        for height in set(strips):
            count = self.method.cycles(height, strips[0])
            if strip := self.source.strip:
                rows_read = self.source.window.y.extent(height)
                trips = {"above": 0, "rows": rows_read, "below": 0, "groups": rows_read * strip.row_bytes // 8}
                count += _STRIP_CYCLES + sum(each.cycles(**trips) for each in self._staging(strip) if each)
            total += count * strips.count(height)
        return total

    def scratch_bytes(self, rows: int) -> int:
        """Scratch holds the method's own bytes, and then the strip."""
        strip, input_rows = self.source.strip, self.source.window.y.extent(min(rows, self.strip_rows))
        strip_bytes = strip.first_row + input_rows * strip.row_bytes if strip else 0
        return self.method.scratch_bytes + strip_bytes

    def kernel(self) -> Kernel:
        flash_bytes = self.method.flash_bytes
        if self.source.strip:
            flash_bytes += sum(each.flash_bytes for each in self._staging(self.source.strip) if each) + _DRIVER_BYTES
        return Kernel(self.method.name, self.emit, cache(self.cycles), flash_bytes, self.scratch_bytes)

    def emit(self, unit: Unit, call: Call) -> str:
        band, output = self.source.window.y.band(call.rows), f"(uint8_t *){call.output(0)}"
        if not self.source.strip:
            arguments = Arguments(call.input(0), output, str(band.output_size), call.scratch)
            return self.method.emit(unit, arguments, band.output_size)
        driver = self._driver(unit, self.source.strip, self.strips(band.output_size)[0])
        return f"{driver}({call.input(0)}, {output}, {call.scratch}, {band.pad}, {band.size}, {band.output_size});"

    def _driver(self, unit: Unit, strip: StripFormat, shortest: int) -> str:
        y, item_bytes, (stage, split) = self.source.window.y, self.source.item_bytes, self._staging(strip)
        source, lines = f"input + first * {strip.input_bytes // item_bytes}", []
        if stage:
            lines.append("const int32_t end = bottom > input_rows ? input_rows : bottom;")
            lines.append(f"{stage.define(unit)}({source}, strip, first - top, end - first, bottom - end);")
        else:
            lines.append("(void)input_rows;")
        if split:
            rows = f"strip + {strip.first_row}"
            lines.append(
                f"{split.define(unit)}({rows if stage else source}, {rows}, (bottom - top) * {strip.row_bytes});"
            )
        lines.append(self.method.emit(unit, Arguments("patch", "output", "height", "scratch"), shortest))
        work = "\n".join(lines)
        text = f"""
/* A band of a {y.kernel}x{strip.x.kernel} convolution, in strips of up to {self.strip_rows} rows */
__attribute__((noinline)) static void {SELF}(const int{8 * item_bytes}_t *input, uint8_t *output, uint8_t *scratch,
    int32_t pad, int32_t input_rows, int32_t rows)
{{
    uint8_t *strip = scratch + {self.method.scratch_bytes};
    const int8_t *patch = (const int8_t *)strip + {strip.first_row if strip.unfolded else strip.lead};
    int32_t top = -pad;
    for (int32_t strips = (rows + {self.strip_rows - 1}) / {self.strip_rows}; strips > 0; strips--) {{
        const int32_t height = rows / strips, bottom = top + (height - 1) * {y.stride} + {y.reach};
        const int32_t first = top < 0 ? 0 : top;
{indent(work, 2)}
        output += height * {self.output_row_bytes};
        top += height * {y.stride};
        rows -= height;
    }}
}}"""
        return unit.define("convolution", text)
