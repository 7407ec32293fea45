"""Operators whose inputs or options need some rearranging to become a layer's."""

from dataclasses import replace
from typing import Any

import numpy as np

from tinyq.formats.tflite_schema import TYPE_NAMES
from tinyq.frontends.tflite.scope import Operands
from tinyq.graph import Tensor
from tinyq.layers import conversions, filters, indexing, movement, pools
from tinyq.layers.blockers import QUANTIZE_FULLY, REPLACE_LAYER, require
from tinyq.layers.builder import Builder, zero_value
from tinyq.layers.detection import Suppression, detections
from tinyq.layers.lstm import lstm
from tinyq.layers.lstm_cells import Cell
from tinyq.layers.scaling import float32
from tinyq.layers.svdf import svdf as svdf_layer
from tinyq.layers.transpose_convolution import transpose_convolution
from tinyq.layers.windows import Sliding

# The positions of an LSTM's inputs. Each range has one for each of the input, forget, cell and output gates.
LSTM_WEIGHTS, LSTM_RECURRENT_WEIGHTS, LSTM_BIASES = range(1, 5), range(5, 9), range(12, 16)
_LSTM_HIDDEN, _LSTM_MEMORY = 18, 19
_LSTM_EXTRAS = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalization": range(20, 24)}
_LSTM_WARNING = (
    "the converter gave this LSTM's state, output and intermediate different scales, so tflite-micro and LiteRT "
    "compute different results, and neither is quite the float model's. tinyq follows tflite-micro, or LiteRT with "
    "--rounding litert. To avoid it, export the layer with unroll=True"
)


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


def _require_centred(b: Builder, o: Operands) -> None:
    """The interpreters' int8 convolutions ignore a zero point of the weights, or refuse it."""
    zero = zero_value(o.input(1))
    require(zero == 0 or b.rounding.unsigned, "weights have a zero point of 0", zero, QUANTIZE_FULLY)


def convolution(b: Builder, o: Operands) -> Tensor:
    _require_centred(b, o)
    return filters.convolution(b, *_filter(b, o), o.wanted(), depthwise=o.operator.kind != "CONV_2D", **_window(o))


def fully_connected(b: Builder, o: Operands) -> Tensor:
    require(o.options["weights_format"] == 0, "weights are in the default order", "shuffled ones", REPLACE_LAYER)
    activation, keep = o.options["activation"], o.options["keep_num_dims"]
    return filters.dense(b, *_filter(b, o), o.wanted(), activation=activation, keep_num_dims=keep)


def transpose_conv(b: Builder, o: Operands) -> Tensor:
    _require_centred(b, o)
    sizes = o.integers(0, "output shape", 4)[1:3]
    return transpose_convolution(b, o.input(2), o.input(1), o.optional(3), o.wanted(), sizes=sizes, **_window(o))


def pool(b: Builder, o: Operands) -> Tensor:
    kernel, average = (o.options["filter_h"], o.options["filter_w"]), o.operator.kind == "AVERAGE_POOL_2D"
    return pools.pool(b, o.input(0), o.wanted(), kernel=kernel, average=average, **_window(o))


def _lstm_result(b: Builder, o: Operands) -> Tensor | None:
    """The file gives an int8 hidden state three scales: the variable's, the output's and an intermediate's."""
    hidden, indices = o.input(_LSTM_HIDDEN), o.operator.intermediates[4:5]
    if hidden.dtype != np.int8 or min(indices, default=-1) < 0:
        return None
    result = o.scope.declared(indices[0])
    if result.quantization and {result.quantization, o.wanted().quantization} != {hidden.quantization}:
        b.warn(_LSTM_WARNING)
    return result if result.quantization and result.dtype == hidden.dtype else None


def sequence_lstm(b: Builder, o: Operands) -> Tensor:
    for extra, positions in _LSTM_EXTRAS.items():
        require(not any(map(o.optional, positions)), "an LSTM has only its four gates", extra, REPLACE_LAYER)
    require(o.optional(1), "an LSTM has all four gates", "no input gate", REPLACE_LAYER)
    require(o.options["activation"] == "TANH", "the cell's activation is TANH", o.options["activation"], REPLACE_LAYER)
    weights, recurrent, biases = map(o.inputs, (LSTM_WEIGHTS, LSTM_RECURRENT_WEIGHTS, LSTM_BIASES))
    hidden, memory = o.inputs((_LSTM_HIDDEN, _LSTM_MEMORY))
    cell = Cell(weights, recurrent, biases, hidden, memory, o.options["cell_clip"], _lstm_result(b, o))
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
    parts = [part for part in map(o.optional, range(len(o.operator.inputs))) if part and part.size] or o.inputs()
    return movement.concatenate(b, parts, o.wanted(), axis=o.options["axis"], stacks=o.operator.kind == "PACK")


def embedding_lookup(b: Builder, o: Operands) -> Tensor:
    return indexing.gather(b, o.input(1), o.input(0), o.wanted())


def top_k(b: Builder, o: Operands) -> list[Tensor]:
    return indexing.top_k(b, o.input(0), o.integers(1, "k", 1)[0], o.all_wanted(2))


def _before_dequantize(o: Operands, position: int) -> Tensor:
    """Reading the stored values spares a float32 copy of what is often a detector's largest tensor."""
    tensor, index = o.input(position), o.operator.inputs[position]
    for operator in o.scope.subgraph.operators:
        if operator.kind == "DEQUANTIZE" and operator.outputs == (index,) and operator.inputs and tensor.is_activation:
            source = o.scope.read(operator.inputs[0])
            return source if source.shape == tensor.shape and source.is_activation else tensor
    return tensor


def detection(b: Builder, o: Operands) -> list[Tensor]:
    options = o.options
    rule = Suppression(
        classes=options["num_classes"],
        most_boxes=options["max_detections"],
        least_score=float32(options["nms_score_threshold"]),
        most_overlap=float32(options["nms_iou_threshold"]),
        scales=tuple(float32(options[f"{name}_scale"]) for name in "yxhw"),
        classes_for_each_box=options["max_classes_per_detection"],
        boxes_for_each_class=options["detections_per_class"] if options["use_regular_nms"] else None,
    )
    wanted = [replace(own, shape=None) for own in o.all_wanted(4)]  # converters leave these shapes empty
    return detections(b, _before_dequantize(o, 0), _before_dequantize(o, 1), o.input(2), wanted, rule)
