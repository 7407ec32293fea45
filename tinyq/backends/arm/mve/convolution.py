"""Convolutions and dense layers. Their inputs are read where they lie, or gathered into a patch for each pixel."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, VectorWriter
from tinyq.backends.arm.mve.blocks import Blocks, vectors
from tinyq.backends.arm.mve.finishing import HALVES, SUM_BYTES, FilterLayer, filter_layer
from tinyq.backends.arm.mve.products import Tile, multiply
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import loop, loops
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.ops.convolution import Convolution
from tinyq.targets import Target

_UNROLLS = (8, 1)
_MOST_SCATTERED_STEPS, _MOST_GATHERED_VECTORS = 48, 600  # which are all spelled out
_BLOCK_PIXELS = (64, 16, 4)


def convolution_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    if isinstance(node.op, Convolution) and (layer := filter_layer(node)):
        yield from (offer.kernel() for offer in offers(layer))


def offers(layer: FilterLayer) -> Iterator["Offer"]:
    window, size, finish = layer.window, layer.input_bytes, layer.finish
    blocks = Blocks(window, size, layer.zero_point, finish.pixel_bytes).flattened()
    starts, run_bytes = _runs(blocks, finish.parts)
    depth_bytes, lanes = len(starts) * run_bytes, VECTOR_BYTES // size

    def variants(tile: Tile, fresh: tuple[int, ...], is_gathered: bool) -> Iterator[Offer]:
        is_even = is_gathered or len(starts) == 1
        unrolls = dict.fromkeys(min(most, max(len(tile.reads) - 4, 1)) for most in _UNROLLS)
        for unroll in unrolls if is_even else [_MOST_SCATTERED_STEPS]:
            for sized in blocks.sizes(*_BLOCK_PIXELS, in_line=not is_gathered):
                yield Offer(layer, sized, replace(tile, unroll=unroll), fresh, is_gathered)

    # A run's last vector steps back to end with it, and has zero weights for what it reads again.
    own_lanes = lanes // 2 if run_bytes == 8 and size == 1 else lanes
    span = own_lanes * size
    pieces = [(min(first, run_bytes - span), min(span, run_bytes - first)) for first in range(0, run_bytes, span)]
    if run_bytes >= span and (len(starts) == 1 or len(starts) * len(pieces) <= _MOST_SCATTERED_STEPS):
        reads = tuple(start + first for start in starts for first, _ in pieces)
        tile = Tile(finish, size, own_lanes, reads, blocks.line_step, blocks.pixel_bytes // finish.parts % 4 == 0, 0)
        yield from variants(tile, tuple(count // size for _, count in pieces) * len(starts), False)
    if len(starts) * vectors(run_bytes) <= _MOST_GATHERED_VECTORS:
        reads = tuple(range(0, depth_bytes, VECTOR_BYTES))
        yield from variants(Tile(finish, size, lanes, reads, VECTOR_BYTES * len(reads), True, 0), (), True)


def _runs(blocks: Blocks, parts: int) -> tuple[tuple[int, ...], int]:
    """Where a window's unbroken runs of inputs start, and their length."""
    taps, x = blocks.tap_offsets, blocks.window.x
    if parts > 1:
        return taps, blocks.pixel_bytes // parts
    together = x.kernel if x.reach == x.kernel else 1
    if taps[-1] == (len(taps) - 1) * blocks.pixel_bytes:
        together = len(taps)
    return taps[::together], together * blocks.pixel_bytes


@cache
def _gather(starts: tuple[int, ...], run_bytes: int, step: int, patch_bytes: int) -> Assembled:
    """Whole vectors are stored, so each run spoils the start of the next before that is written."""
    asm = VectorWriter("Gathers a line of windows", "const void *input", "void *patches", "int32_t pixels")
    source, target, pixels = asm.arguments
    pieces = [
        (k * run_bytes + i, start + i) for k, start in enumerate(starts) for i in range(0, run_bytes, VECTOR_BYTES)
    ]
    if run_bytes % VECTOR_BYTES:
        asm.limit_lanes(asm.constant(run_bytes % VECTOR_BYTES), 1)
    with asm.hardware_loop(pixels, "pixels"):
        for (to, origin), (next_to, next_origin) in zip(pieces, [*pieces[1:], (patch_bytes, step)], strict=True):
            is_short = run_bytes - to % run_bytes < VECTOR_BYTES
            values = asm.load_vector(source, 1, then=next_origin - origin, masked=is_short)
            asm.store_vector(values, target, 1, then=next_to - to)
    return asm.finish()


@dataclass(frozen=True, eq=False)
class Offer:
    layer: FilterLayer
    blocks: Blocks
    tile: Tile
    fresh: tuple[int, ...]  # if inputs are read where they lie, how many of each step's lanes no earlier step has read
    is_gathered: bool

    @property
    def has_whole_vectors(self) -> bool:
        """Whether a channel's weights are in their own order, sixteen to a step, with zeros only at the end."""
        return self.tile.lanes == VECTOR_BYTES and all(count == VECTOR_BYTES for count in self.fresh)

    @cached_property
    def _functions(self) -> dict[str, Assembled]:
        blocks, found = self.blocks, {}
        if self.is_gathered:
            found["gather"] = _gather(*_runs(blocks, self.tile.finish.parts), blocks.line_step, self.tile.pixel_bytes)
        if blocks.rows * blocks.columns > 1:
            found["pairs"] = multiply(self.tile)
        if blocks.window.x.output_size * blocks.row_pixels % 2:
            found["single"] = multiply(replace(self.tile, pixels=1, pixel_bytes=0))
        return found

    def _table(self) -> Array:
        rows, steps, lanes = (
            self.layer.weights.reshape(len(self.layer.weights), -1),
            len(self.tile.reads),
            self.tile.lanes,
        )
        is_used = np.arange(lanes) >= lanes - np.array(self.fresh)[:, None] if self.fresh else None
        spread = np.zeros((len(rows), steps * lanes), np.int8)
        spread[:, slice(rows.shape[1]) if is_used is None else is_used.ravel()] = rows
        return self.layer.table(self.layer.grouped(spread.reshape(-1, steps, lanes))[:, HALVES].swapaxes(2, 3))

    def _used_bytes(self, pixels: int) -> int:
        return pixels * SUM_BYTES + (pixels * self.tile.pixel_bytes + VECTOR_BYTES) * self.is_gathered

    def emit_with(self, unit: Unit, call: Call, table: str) -> str:
        blocks, step, finish = self.blocks, self.tile.pixel_bytes, self.tile.finish
        if blocks.window.output_pixels == finish.parts == 1 and not (blocks.is_staged or self.is_gathered):
            return call_to(
                unit, "dense", self._functions["single"], call.input(0), table, call.output(0), 1, call.scratch
            )
        lines, inputs, most = ["const int32_t pixels = block_rows * columns;"], "source", blocks.rows * blocks.columns
        is_whole = len(call.rows) == self.layer.node.row_count and blocks.columns == blocks.window.x.output_size
        unused = "single" if is_whole and most % 2 == blocks.window.output_pixels % 2 == 0 else None
        names = {role: unit.define(role, function.text) for role, function in self._functions.items() if role != unused}
        if self.is_gathered:
            inputs = "patches"
            lines.append(f"uint8_t *patches = scratch + {most * SUM_BYTES};")
            if blocks.rows == 1 or blocks.columns == 1:
                lines.append(f"{names['gather']}(source, patches, pixels);")
            else:
                row = f"source + k * {blocks.window.y.stride * blocks.pitch}, patches + k * {blocks.columns * step}"
                lines.append(loop("int32_t k = 0; k < block_rows; k++", f"{names['gather']}({row}, columns);"))
        if "pairs" in names:
            lines.append(f"if (pixels > 1) {names['pairs']}({inputs}, table, target, pixels & ~1, scratch);")
        if "single" in names:
            last = f"{inputs} + (pixels - 1) * {step}, table, target + (pixels - 1) * {blocks.output_bytes}"
            lines.append(f"if (pixels & 1) {names['single']}({last}, 1, scratch);")
        body = "\n".join(lines)
        if finish.parts > 1:
            moves = {
                "source": blocks.pixel_bytes // finish.parts,
                "target": finish.pixel_bytes // finish.parts,
                "table": self.layer.table_bytes(2 * self.tile.half_bytes) // 4 // finish.parts,
            }
            body += "\n" + ", ".join(f"{name} += {amount}" for name, amount in moves.items()) + ";"
            back = ", ".join(f"{name} -= {amount * finish.parts}" for name, amount in moves.items())
            body = f"{loops({'part': finish.parts}, body)}\n{back};"
        return blocks.call(unit, call, "convolution", body, self._used_bytes(most), table)

    def _block_cycles(self, rows: int, columns: int) -> int:
        functions, (pairs, is_odd) = self._functions, divmod(rows * columns, 2)
        cycles = functions["pairs"].cycles(pairs=pairs, pixels=2 * pairs) if pairs else 0
        cycles += functions["single"].cycles() if is_odd else 0
        lines = rows if columns > 1 else 1
        cycles += lines * functions["gather"].cycles(pixels=rows * columns // lines) if self.is_gathered else 0
        return cycles * self.tile.finish.parts

    def kernel(self) -> Kernel:
        blocks, node = self.blocks, self.layer.node
        code_bytes = blocks.code_bytes + sum(function.code_bytes for function in self._functions.values())
        pixels = blocks.rows * blocks.columns
        is_copied = self.is_gathered and self.layer.window.is_pointwise and self.tile.finish.parts == 1
        return Kernel(
            f"helium {'patches' if self.is_gathered else 'convolution'} of {pixels}",
            lambda unit, call: self.emit_with(unit, call, layer_table(unit, node, self._table())),
            cache(lambda rows: blocks.cycles(rows, self._block_cycles)),
            code_bytes + self.layer.table_bytes(2 * self.tile.half_bytes),
            lambda rows: self._used_bytes(pixels) + blocks.staged_bytes(rows),
            in_place=is_copied and node.output.nbytes <= node.inputs[0].nbytes,
        )
