"""From the file's tensors to the graph's, with the checks that hold for every tensor."""

import math

import numpy as np

from tinyq.formats.tflite_file import FileTensor
from tinyq.frontends.boundary import printable
from tinyq.frontends.tflite.constants import constant_values
from tinyq.graph import Quantization, Tensor
from tinyq.layers.blockers import CALIBRATE, QUANTIZE_FULLY, REPLACE_LAYER, require
from tinyq.layers.builder import check_shape

# Types that only constants have, and what they are widened to.
PACKED: dict[str, np.dtype] = {"int2": np.dtype(np.int8), "int4": np.dtype(np.int8), "float16": np.dtype(np.float32)}
DTYPES = {name: np.dtype(name) for name in ("int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float32")}
DTYPES |= PACKED
DTYPES |= {"bool": np.dtype(np.uint8), "complex64": np.dtype(np.float32)}  # which stands for its real parts


def tensor_name(entry: FileTensor, index: int) -> str:
    return printable(entry.name) or f"tensor{index}"


def declared_tensor(entry: FileTensor, index: int, in_main_subgraph: bool = True) -> Tensor:
    """A constant, a variable (as state that starts at its zero point) or an activation, as the file declares it."""
    require(entry.type in DTYPES, "tensors are integers, bool or float32", entry.type, REPLACE_LAYER)
    require(not entry.has_unknown_scales, "scales are for a tensor, a channel or a block", "others", QUANTIZE_FULLY)
    dtype = DTYPES[entry.type]
    is_empty_list = entry.shape == (0,)  # of axes, or the shape of a scalar
    if not is_empty_list:
        check_shape(entry.shape, dtype)
    quantization = _quantization(entry, dtype)
    data = initial = None
    if entry.is_variable:
        initial = np.broadcast_to(dtype.type(quantization.zero_point if quantization else 0), entry.shape)
    elif len(entry.data) or is_empty_list or entry.sparsity:
        data = constant_values(entry, dtype, quantization.axis if quantization else 0)
    file_index = index if in_main_subgraph and entry.type not in (*PACKED, "complex64") else None
    return Tensor(tensor_name(entry, index), entry.shape, dtype, quantization, data, initial, file_index)


def _quantization(entry: FileTensor, dtype: np.dtype) -> Quantization | None:
    if not entry.scales or entry.blocks or dtype.kind == "f":
        return None
    zero_point, *others = dict.fromkeys(entry.zero_points or (0,))
    require(not others, "all channels have one zero point", [zero_point, *others[:3]], QUANTIZE_FULLY)
    limits = np.iinfo(dtype)
    require(limits.min <= zero_point <= limits.max, f"a zero point fits its type, {dtype}", zero_point)
    for scale in entry.scales:
        require(0 <= scale < math.inf, "scales are finite and not negative", scale, CALIBRATE)
    # Old converters gave the biases of a depthwise layer the axis of its weights.
    axis = entry.quantized_dimension if len(entry.scales) > 1 and len(entry.shape) > 1 else 0
    if len(entry.scales) > 1:
        fits = entry.shape[axis : axis + 1] == (len(entry.scales),) and axis >= 0
        require(fits, "there is a scale for each channel", f"{len(entry.scales)} on axis {axis} of {list(entry.shape)}")
    return Quantization(entry.scales, zero_point, axis)
