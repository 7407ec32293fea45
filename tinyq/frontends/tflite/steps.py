"""Lowers a network's step as the TFLite operator of its kind is lowered, so that the two cannot drift apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyq.formats.tflite_file import FileOperator, FileTensor, ModelFile, Subgraph
from tinyq.formats.tflite_schema import OPTIONS
from tinyq.frontends.network import Step, integers
from tinyq.frontends.tflite.lower import lower_operator
from tinyq.frontends.tflite.scope import Scope
from tinyq.graph import Tensor
from tinyq.layers.activations import unary
from tinyq.layers.builder import Builder, Output
from tinyq.layers.normalization import normalize


def operands(step: Step, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The inputs as the operator takes them."""
    if step.kind == "TRANSPOSE_CONV":
        source, weights, bias = inputs
        return [integers(step.output.shape), weights, source, bias]
    return [*inputs, integers(step.output.shape)] if step.kind == "RESHAPE" else list(inputs)


def file_type(tensor: Tensor) -> str:
    """A bool is held as a uint8 with no scale."""
    return "bool" if tensor.dtype == np.uint8 and tensor.quantization is None else tensor.dtype.name


def _entry(tensor: Tensor) -> FileTensor:
    own = tensor.quantization
    scales: dict[str, Any] = (
        {"scales": own.scales, "zero_points": (own.zero_point,), "quantized_dimension": own.axis} if own else {}
    )
    return FileTensor(tensor.name, file_type(tensor), tensor.shape, False, False, memoryview(b""), 0, **scales)


def lower_step(b: Builder, step: Step, inputs: Sequence[Tensor], like: Tensor) -> Tensor:
    """`inputs` stand in for the step's own. The result is a new tensor with the name, type and scale of `like`."""
    wanted = Output(like.dtype, like.quantization, like.name)
    if step.kind == "CURVE":
        return unary(step.options["function"])(b, inputs[0], wanted)
    if step.kind == "NORMALIZE":
        source, gain, offset = inputs
        return normalize(b, source, np.asarray(gain.data), np.asarray(offset.data), wanted, **step.options)
    tensors = operands(step, inputs)
    count, (_, fields) = len(tensors), OPTIONS.get(step.kind, ("", ()))
    defaults = {field.name: field.names[field.default] if field.names else field.default for field in fields}
    operator = FileOperator(step.kind, "", 1, tuple(range(count)), (count,), (), defaults | dict(step.options))
    subgraph = Subgraph(tuple(map(_entry, [*tensors, like])), (operator,), (), ())
    # Only the main subgraph's tensors remember their place in a file, so this one comes second.
    scope = Scope(ModelFile((subgraph, subgraph)), b, lower_operator, index=1, tensors=dict(enumerate(tensors)))
    lower_operator(scope, operator)
    return scope.tensors[count]
