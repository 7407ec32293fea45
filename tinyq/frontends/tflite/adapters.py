"""Operators whose inputs or options need some rearranging to become a layer's."""

from typing import Any

import numpy as np

from tinyq.formats.tflite_schema import TYPE_NAMES
from tinyq.frontends.tflite.scope import Operands
from tinyq.graph import Tensor
from tinyq.layers import conversions, filters, movement, pools
from tinyq.layers.blockers import REPLACE_LAYER, require
from tinyq.layers.builder import Builder
from tinyq.layers.lstm import lstm
from tinyq.layers.lstm_cells import Cell
from tinyq.layers.svdf import svdf as svdf_layer
from tinyq.layers.transpose_convolution import transpose_convolution
from tinyq.layers.windows import Sliding

_LSTM_EXTRAS = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalization": range(20, 24)}


def _window(o: Operands) -> dict[str, Any]:
    dilations = o.options.get("dilation_h", 1), o.options.get("dilation_w", 1)
    sliding = Sliding((o.options["stride_h"], o.options["stride_w"]), dilations, (o.options["padding"],) * 2)
    return {"sliding": sliding, "activation": o.options["activation"]}


def _filter(b: Builder, o: Operands) -> tuple[Tensor, Tensor, Tensor | None]:
    """The input, the weights and the bias. An option gives the type of a bias that is left out."""
    weights, bias = o.input(1), o.optional(2)
    if bias is None and TYPE_NAMES.get(o.options.get("bias_type", 0)) == "int32":
        bias = b.constant("bias", np.zeros(weights.shape[:1], np.int32))
    return o.input(0), weights, bias


def convolution(b: Builder, o: Operands) -> Tensor:
    return filters.convolution(b, *_filter(b, o), o.wanted(), depthwise=o.operator.kind != "CONV_2D", **_window(o))


def fully_connected(b: Builder, o: Operands) -> Tensor:
    require(o.options["weights_format"] == 0, "weights are in the default order", "shuffled ones", REPLACE_LAYER)
    activation, keep = o.options["activation"], o.options["keep_num_dims"]
    return filters.dense(b, *_filter(b, o), o.wanted(), activation=activation, keep_num_dims=keep)


def transpose_conv(b: Builder, o: Operands) -> Tensor:
    sizes = o.integers(0, "output shape", 4)[1:3]
    return transpose_convolution(b, o.input(2), o.input(1), o.optional(3), o.wanted(), sizes=sizes, **_window(o))


def pool(b: Builder, o: Operands) -> Tensor:
    kernel, average = (o.options["filter_h"], o.options["filter_w"]), o.operator.kind == "AVERAGE_POOL_2D"
    return pools.pool(b, o.input(0), o.wanted(), kernel=kernel, average=average, **_window(o))


def sequence_lstm(b: Builder, o: Operands) -> Tensor:
    for extra, positions in _LSTM_EXTRAS.items():
        require(not any(map(o.optional, positions)), "an LSTM has only its four gates", extra, REPLACE_LAYER)
    require(o.optional(1), "an LSTM has all four gates", "no input gate", REPLACE_LAYER)
    require(o.options["activation"] == "TANH", "the cell's activation is TANH", o.options["activation"], REPLACE_LAYER)
    weights, recurrent, biases = (o.inputs(range(first, first + 4)) for first in (1, 5, 12))
    cell = Cell(weights, recurrent, biases, o.input(18), o.input(19), o.options["cell_clip"])
    return lstm(b, o.input(0), cell, o.wanted(), time_major=o.options["time_major"])


def svdf(b: Builder, o: Operands) -> Tensor:
    return svdf_layer(b, o.inputs((0, 1, 2, 4)), o.optional(3), o.wanted(), rank=o.options["rank"])


def cast(b: Builder, o: Operands) -> Tensor:
    to_bool = o.scope.subgraph.tensors[o.output_index()].type == "bool"
    return conversions.cast(b, o.input(0), o.wanted(), to_bool=to_bool)


def pad(b: Builder, o: Operands) -> Tensor:
    return movement.pad(b, o.input(0), o.integers(1, "paddings"), o.wanted(), o.optional(2))


def fill(b: Builder, o: Operands) -> Tensor:
    return movement.broadcast(b, o.input(1), o.integers(0, "new shape"), o.wanted())


def concatenation(b: Builder, o: Operands) -> Tensor:
    activation = o.options.get("activation", "NONE")
    require(activation == "NONE", "it has no fused activation", activation, REPLACE_LAYER)
    return movement.concatenate(b, o.inputs(), o.wanted(), axis=o.options["axis"], stacks=o.operator.kind == "PACK")
