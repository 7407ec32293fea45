"""Rewrites a .tflite file with trained parameters, or with a new head. Layers go by index in the main subgraph."""

from collections.abc import Mapping, Sequence

import numpy as np
from tflite import ActivationFunctionType, BuiltinOptions

from tinyq.errors import RequestError
from tinyq.formats.tflite_tree import Branch
from tinyq.formats.tflite_writer import TfliteWriter, quantization_entry, tensor_entry
from tinyq.graph import Array, Quantization, Tensor, constant

# Zero weights cannot calibrate a scale. These let weights reach +-2 and logits +-32.
_HEAD_WEIGHT_SCALE = 2 / 127
_LOGIT_SCALE = 0.25
_WEIGHTS, _BIAS = 1, 2
_KEEP_THE_SCALE = ("RESHAPE", "SQUEEZE", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN")
_SET_THEIR_OWN_SCALE = ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "QUANTIZE", "DEQUANTIZE")


def with_parameters(data: bytes, parameters: Mapping[int, tuple[Array, Array]]) -> bytes:
    """`parameters` holds each changed layer's weights and bias."""
    file = TfliteWriter(data)
    graph = file.graph
    for index, (weights, bias) in parameters.items():
        operator = graph.Operators[index]
        stored = graph.Tensors[operator.Inputs[_WEIGHTS]]
        old = file.model.Buffers[stored.Buffer].Data  # none if an operator expands them
        if old is None or weights.tobytes() != old.tobytes():
            symmetric = stored.Quantization.but(ZeroPoint=np.zeros(len(stored.Quantization.Scale), np.int64))
            file.set_operand(operator, _WEIGHTS, stored.but(Quantization=symmetric), weights)
        _set_bias(file, operator, bias)
    return file.finish()


def with_only_layers(data: bytes, layers: Sequence[int], outputs: Sequence[int]) -> bytes:
    """An interpreter looks up every operator code, so those that fall out of use are replaced too."""
    file = TfliteWriter(data)
    file.graph.Operators, file.model.SignatureDefs = [file.graph.Operators[index] for index in layers], None
    used = {operator.OpcodeIndex for graph in file.model.Subgraphs for operator in graph.Operators or ()}
    codes = file.model.OperatorCodes
    codes[:] = [code if index in used else codes[min(used)] for index, code in enumerate(codes)]
    return file.finish(outputs=outputs)


def with_new_head(data: bytes, head: int, classes: int, *, independent: bool = False) -> bytes:
    """That layer gets `classes` outputs and zeros for parameters.

    A logistic function after it becomes a softmax; or the other way round, if the classes are `independent`.
    """
    file = TfliteWriter(data)
    operator = file.graph.Operators[head]
    shape = (classes, *file.graph.Tensors[operator.Inputs[_WEIGHTS]].Shape[1:])
    scales = (_HEAD_WEIGHT_SCALE,) * (classes if file.kind(operator) == "CONV_2D" else 1)
    if operator.BuiltinOptions:
        operator.BuiltinOptions.FusedActivationFunction = ActivationFunctionType.NONE
    old_classes = _set_head(file, operator, np.zeros(shape, np.int8), scales, np.zeros(classes, np.int32))
    _resize_scores(file, operator.Outputs[0], old_classes, classes, new_logits=True, independent=independent)
    return file.finish()


def with_wider_head(
    data: bytes, head: int, weights: Tensor, bias: Tensor, added: tuple[int, int], *, independent: bool
) -> bytes:
    """That layer keeps its parameters, and gains so many outputs before and after its own.

    Those before are zero. So are those after, if classes are `independent`; otherwise they start as the mean of the
    others, which is never the largest, so that the model still answers as it did.
    """
    assert weights.data is not None and bias.data is not None and weights.quantization
    file = TfliteWriter(data)
    operator = file.graph.Operators[head]
    stored = weights.data.reshape(file.graph.Tensors[operator.Inputs[_WEIGHTS]].Shape)
    wider, scales = np.pad(stored, [added, *[(0, 0)] * (stored.ndim - 1)]), weights.quantization.scales
    if len(scales) > 1 or file.kind(operator) == "CONV_2D":
        scales = tuple(np.pad(np.resize(scales, len(stored)), added, "maximum").tolist())
    wider_bias, known = np.pad(bias.data.ravel(), added), len(wider) - added[1]
    if not independent:
        shares = np.resize(scales, known) / scales[-1] / known
        for values in (wider, wider_bias):
            values[known:] = np.rint(np.tensordot(shares, values[:known], 1))
    old_classes = _set_head(file, operator, wider, scales, wider_bias)
    _resize_scores(file, operator.Outputs[0], old_classes, len(wider), new_logits=False, independent=independent)
    return file.finish()


def _set_head(file: TfliteWriter, operator: Branch, weights: Array, scales: tuple[float, ...], bias: Array) -> int:
    """Returns how many outputs it had."""
    old = file.graph.Tensors[operator.Inputs[_WEIGHTS]]
    quantization = quantization_entry(Quantization(scales))
    entry = old.but(Shape=np.array(weights.shape, np.int32), ShapeSignature=None, Quantization=quantization)
    file.set_operand(operator, _WEIGHTS, entry, weights)
    _set_bias(file, operator, bias)
    return int(old.Shape[0])


def _resize_scores(
    file: TfliteWriter, index: int, old_classes: int, classes: int, *, new_logits: bool, independent: bool
) -> None:
    """Resizes one tensor, and all that follow from it."""
    graph = file.graph
    tensor = graph.Tensors[index]
    # Scores that a reshape has spread over other axes become one row again.
    leading = tensor.Shape[:-1] if list(tensor.Shape[-1:]) == [old_classes] else np.ones_like(tensor.Shape[:-1])
    tensor.Shape, tensor.ShapeSignature = np.array([*leading, classes], np.int32), None
    if new_logits:
        tensor.Quantization = quantization_entry(Quantization((_LOGIT_SCALE,)))
    for position, operator in enumerate(graph.Operators):
        kind = file.kind(operator)
        if index not in operator.Inputs or kind == "SHAPE" or (kind == "ARG_MAX" and not independent):
            continue
        if kind not in _KEEP_THE_SCALE + _SET_THEIR_OWN_SCALE:
            raise RequestError(
                f"layer {position} ({kind}) follows the head and depends on its classes, which must stay as they are"
            )
        still_logits = new_logits and kind in _KEEP_THE_SCALE
        _resize_scores(
            file, operator.Outputs[0], old_classes, classes, new_logits=still_logits, independent=independent
        )
        if kind == "RESHAPE":
            shape = graph.Tensors[operator.Outputs[0]].Shape
            operator.BuiltinOptionsType, operator.BuiltinOptions = BuiltinOptions.NONE, None
            file.set_operand(operator, 1, tensor_entry(constant("scores_shape", shape)), shape)
        elif kind == "LOGISTIC" and not independent:
            file.set_kind(operator, "SOFTMAX", version=2, beta=1.0)
        elif kind == "SOFTMAX" and independent:
            file.set_kind(operator, "LOGISTIC", version=2)


def _set_bias(file: TfliteWriter, operator: Branch, bias: Array) -> None:
    """Makes the bias anew, since the layer may have had none."""
    image, weights, *old = (file.graph.Tensors[index] for index in operator.Inputs if index >= 0)
    scales = np.float64(image.Quantization.Scale[0]) * weights.Quantization.Scale.astype(np.float64)
    entry = tensor_entry(constant("", bias.ravel(), Quantization(tuple(scales))))
    file.set_operand(operator, _BIAS, entry.but(Name=old[0].Name if old else (weights.Name or b"") + b"/bias"), bias)
