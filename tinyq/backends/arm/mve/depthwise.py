"""Depthwise layers of any geometry, int8 or int16, with a channel in each lane.

VMULLB and VMULLT multiply the even and the odd lanes into words, which is how `finishing` wants the sums.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.calls import layer_table
from tinyq.backends.arm.instructions import Address, Register
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, VectorWriter
from tinyq.backends.arm.mve.blocks import Blocks
from tinyq.backends.arm.mve.finishing import GROUP, PARAMETERS, SUM_BYTES, FilterLayer, Finish, each_group, filter_layer
from tinyq.backends.arm.mve.quads import quad_kernels
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.convolution import Depthwise
from tinyq.targets import Target

_HELD = 3  # taps whose weights stay in registers
_MOST_TAPS = 256  # which are all spelled out
_BLOCK_PIXELS = (64, 8)


def depthwise_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    if not isinstance(node.op, Depthwise) or not (layer := filter_layer(node)):
        return
    finish, multiplier = layer.finish, node.op.multiplier
    is_ragged = finish.channels % GROUP > 0 and multiplier == 1
    blocks = Blocks(layer.window, layer.input_bytes, layer.zero_point, finish.pixel_bytes, is_ragged)
    if layer.window.taps <= _MOST_TAPS and (multiplier == 1 or blocks.pixel_bytes < 2**16):
        yield from (_offer(layer, sized, multiplier) for sized in blocks.sizes(*_BLOCK_PIXELS))
    if multiplier == 1:
        yield from quad_kernels(layer)


@cache
def _filter_line(finish: Finish, item_bytes: int, taps: tuple[int, ...], step: int, gathers: bool) -> Assembled:
    """Where channels share inputs it `gathers` them, and a group's weights follow the offsets of its inputs."""
    asm = VectorWriter(f"{len(taps)} taps on each of {finish.channels} channels, for a line of pixels", *PARAMETERS)
    with each_group(asm, finish, GROUP * len(taps) + VECTOR_BYTES * gathers) as frame:
        weights, source, sums = (asm.load(slot) for slot in (frame.table, frame.input, frame.sums))
        offsets = asm.load_vector(weights, then=VECTOR_BYTES) if gathers else None
        held = [asm.load_vector(weights, 1, 2, then=GROUP) for _ in taps[: _HELD - gathers]]
        with asm.hardware_loop(asm.load(frame.pixels), "pixels"):
            totals: list[Register] = []
            for index, (here, following) in enumerate(zip(taps, (*taps[1:], step), strict=True)):
                own = held[index] if index < len(held) else asm.load_vector(weights, 1, 2, then=GROUP)
                if offsets:
                    inputs = asm.vector("vldrb.s16" if item_bytes == 1 else "vldrh.u16", Address(source, offsets))
                    asm.advance(source, following - here)
                else:
                    inputs = asm.load_vector(source, item_bytes, 2, then=following - here)
                for half, name in enumerate(("vmullb.s16", "vmullt.s16")):
                    products = asm.vector(name, inputs, own)
                    if index:
                        asm.vector("vadd.i32", totals[half], products, into=totals[half])
                    else:
                        totals.append(products)
            asm.advance(weights, -GROUP * (len(taps) - len(held)))
            for total in totals:
                asm.store_vector(total, sums, then=VECTOR_BYTES)
        if not gathers:
            asm.move_slot(frame.input, GROUP * item_bytes)
    return asm.finish()


def _offer(layer: FilterLayer, blocks: Blocks, multiplier: int) -> Kernel:
    function = _filter_line(layer.finish, layer.input_bytes, blocks.tap_offsets, blocks.line_step, multiplier > 1)
    sum_bytes, taps = blocks.rows * blocks.columns * SUM_BYTES, layer.window.taps

    def emit(unit: Unit, call: Call) -> str:
        weights = layer.grouped(layer.weights.reshape(-1, taps)).swapaxes(1, 2).reshape(layer.finish.groups, -1)
        if multiplier > 1:
            offsets = layer.grouped(np.arange(layer.finish.channels) // multiplier * layer.input_bytes)
            weights = np.hstack([offsets.astype("<u2").view(np.int8), weights])
        table = layer_table(unit, layer.node, layer.table(weights))
        body = f"{unit.define('filter_line', function.text)}(source, table, target, block_rows * columns, scratch);"
        return blocks.call(unit, call, "depthwise", body, sum_bytes, table)

    return Kernel(
        f"helium depthwise of {blocks.rows * blocks.columns}",
        emit,
        cache(lambda rows: blocks.cycles(rows, lambda height, width: function.cycles(pixels=height * width))),
        function.code_bytes + blocks.code_bytes + layer.table_bytes(GROUP * taps + VECTOR_BYTES * (multiplier > 1)),
        lambda rows: sum_bytes + blocks.staged_bytes(rows),
    )
