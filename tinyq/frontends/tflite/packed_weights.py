"""Weights that are stored small and expanded at conversion: hybrid (dynamic-range), sparse and compressed ones."""

from dataclasses import replace
from functools import partial

import numpy as np

from tinyq.formats.tflite_file import Palette
from tinyq.frontends.tflite.scope import Operands, Scope
from tinyq.frontends.tflite.tensors import declared_tensor
from tinyq.graph import Array, Tensor, constant
from tinyq.layers import conversions
from tinyq.layers.blockers import QUANTIZE_FULLY, Refusal, require
from tinyq.layers.builder import Builder, known_values, with_value

_WARNING = (
    "the integer weights of a hybrid (dynamic-range) layer were expanded, and it runs in float32. LiteRT also rounds "
    "such a layer's input to 8 bits, so its results differ a little. A full-integer model is smaller and faster"
)
_DECODE_HEADER_BYTES = 16
_UNCOMPRESSED = "give the model from before it was compressed"


def _real_weights(scope: Scope, index: int, is_hybrid: bool) -> Tensor:
    tensor, blocks = scope.read(index), scope.subgraph.tensors[index].blocks
    data = np.asarray(tensor.data)
    if is_hybrid and tensor.dtype == np.uint8 and tensor.quantization:  # the first converters called int8s that
        tensor = constant(tensor.name, data.view(np.int8), replace(tensor.quantization, zero_point=0))
    if blocks is None:
        return constant(tensor.name, conversions.real_constant(tensor))
    count = len(scope.subgraph.tensors)
    has_tensors = 0 <= blocks.scales < count and blocks.zero_points < count
    fits = has_tensors and blocks.size > 0 and tensor.size % blocks.size == 0
    require(fits, "blocks divide the weights, and have a tensor of scales", f"blocks of {blocks.size}")

    def for_each_block(index: int, *types: str) -> Array:
        own = scope.read(index)
        require(own.size * blocks.size == tensor.size, "each block has its own scale and zero point", own)
        return known_values(own, "scales and zero points of blocks", own.shape, *types).reshape(-1, 1)

    values = data.reshape(-1, blocks.size).astype(np.float32)
    if blocks.zero_points >= 0:
        values -= for_each_block(blocks.zero_points, "int8", "int32")
    with np.errstate(all="ignore"):
        return constant(tensor.name, (values * for_each_block(blocks.scales, "float32")).reshape(tensor.shape))


def expand_weights(o: Operands) -> None:
    """Puts float32 constants in the place of a float layer's quantized ones."""
    scope, entries = o.scope, o.scope.subgraph.tensors
    is_float = entries[o.output_index()].type == "float32"
    for position, index in enumerate(o.operator.inputs):
        if index < 0 or "float" in entries[index].type:
            continue
        if (blocks := entries[index].blocks) and not is_float:
            found = f"one for each block of {blocks.size} weights"
            raise Refusal("an integer layer has one scale for each channel at most", found, QUANTIZE_FULLY)
        if is_float and (entries[index].scales or blocks) and scope.read(index).is_constant:
            expand = partial(_real_weights, scope, index, is_hybrid=True)
            o.stand_ins[position] = scope.builder.shared(scope.read(index), "hybrid", expand)
            scope.builder.warn(_WARNING)


def dequantize(b: Builder, o: Operands) -> Tensor:
    source = o.input(0)
    if source.is_constant:
        source = b.shared(source, "real", partial(_real_weights, o.scope, o.operator.inputs[0], is_hybrid=False))
        if o.scope.subgraph.tensors[o.output_index()].is_variable:  # a float16 model gives an LSTM's first state so
            state = o.scope.read(o.output_index())
            return replace(state, initial=known_values(source, "first state", state.shape, state.dtype.name))
    return conversions.dequantize(b, source, o.wanted())


def densify(b: Builder, o: Operands) -> Tensor:
    """A sparse constant is already dense when it is read."""
    source = o.input(0)
    values = known_values(source, "sparse weights", source.shape, source.dtype.name)
    return with_value(b.output(o.wanted(), source.shape, source), values)


def _decoded(o: Operands, position: int) -> Tensor:
    """A TFLM_DECODE's inputs are pairs: packed indices, then a header and the tables that they index."""
    indices, details = (o.scope.subgraph.tensors[index].data for index in o.operator.inputs[2 * position :][:2])
    is_whole = len(indices) and len(details) > _DECODE_HEADER_BYTES
    require(is_whole, "compressed weights have constant indices, a header and a table", "less")
    method, version, _, _, table_version, axis_and_bits, length = details[:7]
    is_table = (method, version, table_version) == (0, 1, 1)
    require(is_table, "weights are compressed by look-up tables", f"method {method}, version {version}", _UNCOMPRESSED)
    index, tables = o.output_index(position), details[_DECODE_HEADER_BYTES:]
    runs = len(tables) // o.scope.declared(index).dtype.itemsize // max(length, 1), axis_and_bits >> 4
    palette = Palette(axis_and_bits & 7, tables, runs)
    entry = replace(o.scope.subgraph.tensors[index], data=indices, palette=palette)
    return declared_tensor(entry, index, o.scope.index == 0)


def decode(b: Builder, o: Operands) -> list[Tensor]:
    """The file decodes shared weights again for each layer that reads them."""
    return [
        b.shared(o.input(2 * position + 1), o.operator.inputs[2 * position], partial(_decoded, o, position))
        for position in range(len(o.operator.outputs))
    ]
