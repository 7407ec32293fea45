"""A graph's inputs and outputs: their shapes, their scales and which of them hold channels first."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto

from tinyq.graph import Shape
from tinyq.layers.blockers import FIX_SHAPES, REPLACE_LAYER, require

_TYPES: dict[int, type] = {
    TensorProto.FLOAT: np.float32,
    TensorProto.INT8: np.int8,
    TensorProto.UINT8: np.uint8,
    TensorProto.INT32: np.int32,
    TensorProto.INT64: np.int64,
}
_READS_CHANNELS_FIRST = ("Conv", "ConvTranspose", "Pool", "Resize", "BatchNormalization", "InstanceNormalization")
_CHANGES_AXES = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Shape", "Gemm", "MatMul")


def declared_type(info: ValueInfoProto) -> np.dtype:
    code = info.type.tensor_type.elem_type
    found = f"{TensorProto.DataType.Name(code).lower()} in {info.name!r}"
    require(code in _TYPES, "inputs are float32 or integers of 8, 32 or 64 bits", found, REPLACE_LAYER)
    return np.dtype(_TYPES[code])


def declared_shape(info: ValueInfoProto) -> Shape:
    """A symbolic batch is 1. It is the first axis, unless another has "batch" in its name."""
    dims = info.type.tensor_type.shape.dim
    batch = next((axis for axis, dim in enumerate(dims) if "batch" in dim.dim_param.lower()), 0)
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in dims]
    is_fixed = all(size >= 0 or axis == batch for axis, size in enumerate(sizes))
    found = f"{info.name!r} of [{', '.join(str(dim.dim_value or dim.dim_param or '?') for dim in dims)}]"
    require(is_fixed and info.type.tensor_type.HasField("shape"), "only the batch may be symbolic", found, FIX_SHAPES)
    return tuple(size if size >= 0 else 1 for size in sizes)


def is_channels_first(name: str, nodes: Sequence[NodeProto], *, is_input: bool) -> bool:
    """Whether the value reaches a convolution or its like, or comes from one, with its axes as they are."""
    names = {name}
    for node in nodes if is_input else reversed(nodes):
        near, far = (node.input, node.output) if is_input else (node.output, node.input)
        if names.intersection(near):
            if node.op_type.endswith(_READS_CHANNELS_FIRST):
                return not any(attribute.name == "channels_last" and attribute.i for attribute in node.attribute)
            if not node.op_type.endswith(_CHANGES_AXES):
                names.update(far)
    return False


def first_scaling(name: str, nodes: Sequence[NodeProto], constants: Mapping[str, np.ndarray]) -> tuple[float, int]:
    """The scale and zero point with which an integer input is first read. The file says it nowhere else."""
    names = {name}
    for node in nodes:
        for position in (position for position, other in enumerate(node.input) if other in names):
            if node.op_type.startswith(("DequantizeLinear", "QLinear", "QGemm")):
                scale, zero = [*node.input, "", ""][position + 1 : position + 3]
                return float(constants.get(scale, np.ones(1)).flat[0]), int(constants.get(zero, np.zeros(1)).flat[0])
            if node.op_type not in ("Cast", "Shape"):
                names.update(node.output)
    return 1.0, 0
