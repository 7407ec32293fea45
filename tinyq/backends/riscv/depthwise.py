"""Depthwise convolutions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property

from tinyq.backends.geometry import cropped
from tinyq.backends.kernel import Call, Kernel, OutOfRegisters
from tinyq.backends.riscv.depthwise_pixel import pixel_kernels
from tinyq.backends.riscv.plane_filter import plane_function
from tinyq.backends.riscv.planes import Planes
from tinyq.backends.riscv.scaling import Constants, family, filter_constants
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.window import Axis
from tinyq.targets import Target

# (rows, columns) of outputs in line
_TILES = {True: ((1, 12), (2, 12), (3, 6), (1, 4)), False: ((1, 10), (2, 4), (1, 4))}


def depthwise_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    # With one input channel of int16, a convolution's rows of taps are too short to repay splitting into bytes.
    is_shallow = isinstance(op, Convolution) and op.window.channels == 1 and node.inputs[0].dtype.itemsize == 2
    if not isinstance(op, Filter) or not (isinstance(op, Depthwise) or is_shallow):
        return
    if not (constants := filter_constants(node, target)):
        return
    if constants.scaling.may_overflow:  # KMADA would saturate
        return
    if isinstance(op, Depthwise):
        yield from pixel_kernels(op, constants)
    (y, kernel_rows), (x, kernel_columns) = cropped(op.window.y), cropped(op.window.x)
    kernels = constants.weights[:, kernel_rows, kernel_columns, 0]
    # What was cropped met only padding, whose share of the bias must go with it.
    dropped = constants.weights.sum(axis=(1, 2, 3), dtype="i8") - kernels.sum(axis=(1, 2), dtype="i8")
    constants = replace(constants, biases=(constants.biases + op.input_zero_point * dropped).astype("<i4"))
    shape, multiplier = Axis(0, 0, y.kernel, y.stride, y.dilation), len(kernels) // op.window.channels
    base = Planes(constants.scaling, shape, x, op.window.channels, multiplier, op.input_zero_point, 1, 1)
    offers = [
        _Offer(op.window.y, y, replace(base, tile_rows=rows, tile_columns=columns), constants, kernels, False)
        for rows, columns in _TILES[constants.scaling.simd]
        if y.output_size % rows == 0 and (rows == 1 or base.keeps_weights)
    ]
    if x.size == x.output_size == x.kernel == 1:
        offers.append(replace(offers[0], is_column=True))
    word_channels = 4 // constants.scaling.input_bytes
    if constants.scaling.simd and op.window.channels % word_channels == 0:
        frugal = [offer for offer in offers[-2:] if offer.planes.tile_rows == 1]  # of scratch and flash
        offers = [replace(offer, planes=replace(offer.planes, count=word_channels)) for offer in offers] + frugal
    for offer in offers:
        with suppress(OutOfRegisters):
            yield offer.kernel()


@dataclass(frozen=True)
class _Offer:
    given_y: Axis
    y: Axis  # cropped
    planes: Planes
    constants: Constants
    kernels: Array
    is_column: bool  # the image is one pixel wide, and a band is treated as one row

    def _planes(self, band: Axis) -> Planes:
        if self.is_column:
            return replace(self.planes, y=Axis(0, 0), x=band)
        return self.planes if band.output_size % self.planes.tile_rows == 0 else replace(self.planes, tile_rows=1)

    def _band(self, rows: int) -> Axis:
        """The most costly band of that height."""
        return replace(self.y, size=min(self.y.size, self.planes.y.extent(rows)), output_size=rows, pad=0)

    def cycles(self, rows: int) -> int:
        band = self._band(rows)
        planes = self._planes(band)
        rows, input_rows = (1, 1) if self.is_column else (rows, band.size)
        function = plane_function(planes)
        return function.cycles(plane_rows=planes.y.extent(rows), input_rows=input_rows, tiles=rows // planes.tile_rows)

    def scratch_bytes(self, rows: int) -> int:
        return self._planes(self._band(rows)).plane_bytes(1 if self.is_column else rows)

    def kernel(self) -> Kernel:
        planes = self._planes(self.y)
        flash_bytes = plane_function(planes).flash_bytes + len(self.kernels) * planes.record_bytes
        shape = "column" if self.is_column else f"{planes.tile_rows}x{planes.tile_columns}"
        name = f"{family(planes.scaling.target)} depthwise {shape}"
        return Kernel(name, self.emit, cache(self.cycles), flash_bytes, self.scratch_bytes)

    @cached_property
    def _records(self) -> Array:
        kernels = self.kernels.transpose(0, 2, 1) if self.is_column else self.kernels
        return self._planes(self.y).pack(self.constants, kernels)

    def emit(self, unit: Unit, call: Call) -> str:
        band = self.y.band(call.rows)
        planes = self._planes(band)
        source = call.input(0)
        if skipped := self.y.row_use.span(call.rows).start - self.given_y.row_use.span(call.rows).start:
            source += f" + {skipped * self.planes.x.size * planes.channels}"
        heights = "0, 1, 1" if self.is_column else f"{band.pad}, {band.size}, {band.output_size}"
        function, records = plane_function(planes).define(unit), unit.constant("records", self._records)
        return f"{function}({source}, {call.output(0)}, {records}, {call.scratch}, {heights});"
