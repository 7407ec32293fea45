"""Layers that change a tensor's type or scale."""

import numpy as np

from tinyq.formula.expression import Expr, round_half_away
from tinyq.formula.float_math import bounded
from tinyq.graph import Array, Tensor
from tinyq.layers.blockers import QUANTIZE_FULLY, Refusal, require
from tinyq.layers.builder import Builder, Output, with_value
from tinyq.layers.conditions import differ
from tinyq.layers.scaling import centred, real_value, rescale, scale_and_zero, stored, type_range
from tinyq.ops.elementwise import Quantizing, Slopes

_FLOAT_LIMIT = 2.0**30  # within the range of an int32


def quantize(b: Builder, source: Tensor, wanted: Output) -> Tensor:
    output = b.output(wanted, source.shape)
    require(output.dtype.name in ("int8", "uint8", "int16", "int32"), "the output is an integer", output.dtype)
    scale, _ = scale_and_zero(output)

    def from_integer(x: Expr) -> Expr:
        own_scale, zero = scale_and_zero(source)
        offset = (x.cast(np.uint32) - zero % 2**32).cast(np.int32) if x.dtype == np.int32 else centred(x, source)
        return stored(rescale(offset, own_scale / scale), output)

    if source.dtype == np.float32:
        return b.map(
            lambda x: stored(round_half_away(bounded(x / scale, _FLOAT_LIMIT)), output), [source], output, Quantizing()
        )
    return b.map(from_integer, [source], output, Slopes((1.0,), *type_range(output.dtype)))


def real_constant(tensor: Tensor) -> Array:
    """The float32 values that a constant stands for. It may have a scale for each channel."""
    own, data = tensor.quantization, np.asarray(tensor.data)
    if data.dtype.kind == "f":
        return data
    if own is None:
        raise Refusal("integer weights have a scale", f"{tensor.dtype} with none", QUANTIZE_FULLY)
    scales = np.reshape(own.scales, [-1 if axis == own.axis else 1 for axis in range(data.ndim)])
    with np.errstate(over="ignore"):
        return ((data.astype(np.int64) - own.zero_point) * scales).astype(np.float32)


def dequantize(b: Builder, source: Tensor, wanted: Output) -> Tensor:
    output = b.output(wanted, source.shape)
    require(output.dtype == np.float32, "the output is float32", output.dtype)
    if source.data is not None:
        return with_value(output, real_constant(source))
    # The interpreters multiply in float64, where the product is exact, so rounding it once in float32 is the same.
    return b.map(lambda x: real_value(x, source), [source], output)


def cast(b: Builder, source: Tensor, wanted: Output, *, to_bool: bool = False) -> Tensor:
    """Converts stored values. Integers wrap; floats lose their fraction, and stop at 2^30."""
    output = b.output(wanted, source.shape)
    if to_bool:
        return b.map(lambda x: differ(x if x.dtype.itemsize >= 4 else x.cast(np.int32), 0), [source], output)
    is_truncation = source.dtype.kind == "f" and output.dtype.kind != "f"
    return b.map(lambda x: bounded(x, _FLOAT_LIMIT).cast(np.int32) if is_truncation else x, [source], output)
