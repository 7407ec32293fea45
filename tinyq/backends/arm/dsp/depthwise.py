"""Depthwise filters of any size, stride, dilation and multiplier: their offers and tables. `planes` has the code."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.dsp.planes import Plane, plane_function
from tinyq.backends.arm.dsp.rescaling import choose_rescaling, low_words
from tinyq.backends.geometry import cropped
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.ops.convolution import Depthwise
from tinyq.ops.window import Axis
from tinyq.targets import Target

_WIDEST_TILES = (6, 2)


def depthwise_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Depthwise) or not (found := constant_filter(node, or_int16=True)):
        return
    window, outputs = op.window, len(found[1])
    (x, kept_columns), (y, kept_rows) = cropped(window.x), cropped(window.y)
    weights = found[0].reshape(window.y.kernel, window.x.kernel, outputs)[kept_rows, kept_columns].transpose(2, 0, 1)
    if not weights.size or not all(map(len, y.taps_inside() + x.taps_inside())) or y.size * (x.size + 1) >= 2**15:
        return  # an output that meets only padding, or a plane beyond the row table's 16 bits
    size = node.inputs[0].dtype.itemsize
    sums = Sums.of(weights, found[1], op.input_zero_point, centred=window.is_padded, input_bits=8 * size)
    if not (rescaling := choose_rescaling(op.requantization, sums, np.zeros(outputs, np.int64))):
        return
    zero_point = op.input_zero_point * window.is_padded
    spec = Plane(x, y.kernel, y.dilation, window.channels, op.multiplier, zero_point, rescaling.code, core, size)
    is_line = x.size == x.output_size == x.kernel == 1
    if is_line:  # seen as one row, so that its taps can pair up; each shape of band then has its own code
        spec, weights = replace(spec, x=y, kernel_rows=1, row_dilation=1), weights.swapaxes(1, 2)

    in_place = op.multiplier == 1 and node.output.dtype.itemsize == size  # a channel is copied before it is overwritten

    def geometry(rows: range) -> tuple[Plane, Axis]:
        band = window.y.band(rows)
        pad = window.y.row_use.span(rows).start - (rows.start * y.stride - y.pad)
        band = replace(band, kernel=y.kernel, pad=pad)
        return (replace(spec, x=band), Axis(1, 1)) if is_line else (spec, band)

    def middle(rows: int) -> tuple[Plane, Axis]:
        first = (y.output_size - rows) // 2
        return geometry(range(first, first + rows))

    def priced(plane: Plane, widest: int) -> Assembled:
        return plane_function(replace(plane, rescale=plane.rescale.typical, zero_point=-128 * window.is_padded), widest)

    def cycles(rows: int, widest: int) -> int:
        plane, band = middle(rows)
        kernel_rows = 1 if is_line else sum(map(len, y.taps_inside())) / y.output_size
        return priced(plane, widest).cycles(copied=band.size, rows=band.output_size, kernel_rows=kernel_rows)

    def scratch_bytes(rows: int) -> int:
        size = min(y.size, (rows - 1) * y.stride + window.y.reach)
        return (size + 1) // 2 * 4 if is_line else size * spec.row_bytes

    def kernel(widest: int) -> Kernel:
        def emit(unit: Unit, call: Call) -> str:
            plane, band = geometry(call.rows)
            table = layer_table(unit, node, _table(spec, weights, rescaling.constants))
            rows = unit.constant("depthwise_rows", _row_table(plane, band))
            arguments = call.input(0), table, call.output(0), rows, call.scratch
            return call_to(unit, "depthwise", plane_function(plane, widest), *arguments)

        flash_bytes = priced(spec, widest).code_bytes + outputs * spec.channel_bytes + 6 * y.output_size * (not is_line)
        return Kernel(
            "smlad depthwise", emit, cache(lambda rows: cycles(rows, widest)), flash_bytes, scratch_bytes, in_place
        )

    yield from map(kernel, _WIDEST_TILES)


def _table(spec: Plane, weights: Array, constants: Array) -> Array:
    """SXTB16 takes alternate bytes, so a word holds four weights of a row in the order 0, 2, 1, 3."""
    padded = np.pad(weights, ((0, 0), (0, 0), (0, spec.weight_row_bytes - weights.shape[2])))
    words = np.ascontiguousarray(padded.reshape(len(weights), -1, 4)[..., [0, 2, 1, 3]]).view("<u4")
    return np.concatenate([low_words(constants), words.reshape(len(weights), -1)], axis=1)


def _row_table(spec: Plane, band: Axis) -> Array:
    """The input and output rows; then for each output row, where it starts in the plane and the table, and its taps."""
    entries = [band.size, band.output_size]
    for output, taps in enumerate(band.taps_inside()):
        row = output * band.stride - band.pad + taps.start * band.dilation
        entries += [row * spec.row_bytes, 4 + 4 * spec.rescale.words + taps.start * spec.weight_row_bytes, len(taps)]
    return np.array(entries, np.uint16)
