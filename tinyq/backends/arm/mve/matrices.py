"""Convolutions and dense layers whose weights are known only at run time, as in attention and training.

Each call lays the weights out in scratch as a constant layer's are in flash, and then runs that layer's code.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, VectorWriter
from tinyq.backends.arm.mve.blocks import copy, vectors
from tinyq.backends.arm.mve.convolution import Offer, offers
from tinyq.backends.arm.mve.finishing import GROUP, HALVES, filter_layer
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, call_function
from tinyq.codegen.text import loops, wrapped
from tinyq.codegen.unit import Unit
from tinyq.graph import Node, constant
from tinyq.ops.convolution import Convolution
from tinyq.targets import Target

_MOST_WEIGHTS = 8192  # whose copy is worth its RAM
_CHANNEL_CYCLES, _DRIVER_BYTES = 20, 140  # of the compiled C
_HALF = HALVES.shape[1]


def matrix_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    if not isinstance(node.op, Convolution) or node.op.groups > 1:
        return
    image, weights, bias = node.inputs
    if (weights.is_constant and bias.is_constant) or image.dtype != np.int8 or weights.size > _MOST_WEIGHTS:
        return
    zeros = (constant(tensor.name, np.zeros(tensor.shape, tensor.dtype)) for tensor in (weights, bias))
    layer = filter_layer(replace(node, inputs=(image, *zeros)))
    if layer and layer.weights.size == weights.size:
        yield from (_kernel(offer) for offer in offers(layer) if offer.has_whole_vectors)


@cache
def _spread(depth: int, zero_point: int) -> Assembled:
    summary = f"Moves a channel's {depth} weights into a table, and takes the inputs' zero point into its bias"
    asm = VectorWriter(summary, "const int8_t *weights", "void *lanes", "int32_t bias", "void *offset")
    source, target, bias, offset = asm.arguments
    total = asm.constant(0)

    def move(*, masked: bool = False) -> None:
        values = asm.load_vector(source, 1, then=VECTOR_BYTES, masked=masked)  # lanes that are masked off get zero
        asm.op("vaddva.s8", values, into=total)
        asm.store_vector(values, target, then=_HALF * VECTOR_BYTES)

    whole, rest = divmod(depth, VECTOR_BYTES)
    if whole:
        with asm.hardware_loop(whole, whole):
            move()
    if rest:
        asm.limit_lanes(asm.constant(rest), 1)
        move(masked=True)
    asm.store(asm.op("mls", total, asm.constant(zero_point), bias), offset)
    return asm.finish()


def _kernel(offer: Offer) -> Kernel:
    layer, finish, half_bytes = offer.layer, offer.layer.finish, offer.tile.half_bytes
    depth, table_bytes = layer.weights[0].size, layer.table_bytes(2 * half_bytes)
    spread, inner = _spread(depth, layer.zero_point), offer.kernel()

    def emit(unit: Unit, call: Call) -> str:
        size = finish.constant_bytes
        place = f"group + half * {half_bytes} + k * {VECTOR_BYTES}, bias[c], constants + 4 * (half * {_HALF} + k)"
        body = f"""
uint8_t *group = table + c / {GROUP} * {2 * half_bytes + size}, *constants = group + {2 * half_bytes};
const int32_t half = c & 1, k = (c & {GROUP - 1}) >> 1;
if (half + k == 0) {unit.define("copy", copy().text)}(constants, scales + c / {GROUP} * {size // 4}, {size});
{wrapped(f"{unit.define('spread', spread.text)}(weights + c * {depth}, {place});")}"""
        arguments = {
            "const int8_t *weights": call.input(1),
            "const int32_t *bias": call.input(2),
            "const uint32_t *scales": unit.constant("scales", layer.table(np.zeros((finish.groups, 0), np.int8))),
            "uint8_t *table": call.scratch,
        }
        arrange = call_function(unit, "arrange", arguments, loops({"c": finish.channels}, body))
        rest = replace(call, scratch=f"({call.scratch} + {table_bytes})")
        return f"{arrange}\n{offer.emit_with(unit, rest, f'(const uint32_t *)(void *){call.scratch}')}"

    arranging = finish.channels * (_CHANNEL_CYCLES + spread.cycles())
    arranging += finish.groups * copy().cycles(vectors=vectors(finish.constant_bytes))
    unarranged = table_bytes - layer.table_bytes(0)
    return Kernel(
        f"{inner.name} with run-time weights",
        emit,
        lambda rows: arranging + inner.cycles(rows),
        inner.flash_bytes - unarranged + spread.code_bytes + _DRIVER_BYTES + CALL_BYTES + 4 * finish.channels,
        lambda rows: table_bytes + inner.scratch_bytes(rows),
    )
