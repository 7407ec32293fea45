"""QuantizeLinear and DequantizeLinear, and the QLinear operators, each of which is a float operator between them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from tinyq.frontends.onnx import arithmetic, filters, movement
from tinyq.frontends.onnx.layout import Stored, View, channels_last, transposed
from tinyq.frontends.onnx.scope import Call, Known, Translate, Value
from tinyq.graph import Array
from tinyq.layers.blockers import CALIBRATE, QUANTIZE_FULLY, REPLACE_LAYER, Refusal, require


def _scales(call: Call, position: int) -> Array:
    scales = call.array(position, "scale").astype(np.float32)
    require(scales.size and ((scales > 0) & np.isfinite(scales)).all(), "scales are positive", scales.min(), CALIBRATE)
    return scales


def stored_as(call: Call, position: int, dtype: np.dtype | None = None) -> Stored:
    """The scale at this position, and the zero point after it."""
    usual = dtype or tensor_dtype_to_np_dtype(call.get("output_dtype") or TensorProto.UINT8)
    scales, zeros = _scales(call, position), call.array(position + 1, "zero point", np.zeros(1, usual))
    require(scales.size == zeros.size == 1, "only weights have a scale for each channel", scales.size, QUANTIZE_FULLY)
    require(zeros.dtype in (np.int8, np.uint8), "activations are int8 or uint8", zeros.dtype, QUANTIZE_FULLY)
    return Stored(zeros.dtype, scales.item(), zeros.item())


def rounded(call: Call, view: View, stored: Stored) -> View:
    return View(call.r.map("ROUND_TO", view.tensor, quantization=stored.as_int8), view.places, stored)


def quantize(call: Call) -> View:
    return rounded(call, call.view(), stored_as(call, 1))


def _read_as(call: Call, view: View, scale: float, zero_point: int) -> View:
    """The stored integers may be read with another scale than the one that they were written with."""
    stored, tensor = view.stored, view.tensor
    if stored is None:
        raise Refusal("the input is int8 or uint8", tensor.dtype, QUANTIZE_FULLY)
    if (scale, zero_point) == (stored.scale, stored.zero_point):
        return replace(view, stored=None)
    steps = call.r.map("ADD", call.r.map("DIV", tensor, stored.scale), stored.zero_point - zero_point)
    real = View(call.r.map("MUL", steps, scale), view.places)
    return replace(rounded(call, real, Stored(stored.dtype, scale, zero_point)), stored=None)


def _real(call: Call, position: int, axis: int = 0) -> Value:
    """The input at this position, dequantized by the two after it. A constant may have scales along an axis."""
    value = call.value(position)
    if isinstance(value, View):
        own = stored_as(call, position + 1, value.stored.dtype if value.stored else None)
        return _read_as(call, value, own.scale, own.zero_point)
    call.expect("block_size", 0)
    require("int" in value.values.dtype.name, "quantized constants are integers", value.values.dtype, QUANTIZE_FULLY)
    scales, zeros = _scales(call, position + 1), call.array(position + 2, "zero point", 0).astype(np.int64)
    trailing = [1] * (len(value.shape) - 1 - axis % max(len(value.shape), 1))
    scales, zeros = (array.reshape(-1, *trailing) if array.size > 1 else array.reshape(()) for array in (scales, zeros))
    values = (value.values.astype(np.int64) - zeros).astype(np.float32) * scales
    return Known(np.asarray(values), np.broadcast_to(scales, value.shape))


def dequantize(call: Call) -> Value:
    return _real(call, 0, call.get("axis", 1))


def cast(call: Call) -> View:
    view, dtype = call.view(), tensor_dtype_to_np_dtype(call.attributes["to"])
    is_between_indices = dtype in (np.int32, np.int64) and view.tensor.dtype.kind == "i"
    if dtype == (view.stored or view.tensor).dtype or is_between_indices:
        return view
    found = f"{(view.stored or view.tensor).dtype} to {dtype}"
    require(view.stored and dtype == np.float32, "a cast is from a byte to float32", found, REPLACE_LAYER)
    return _read_as(call, view, 1.0, 0)


def _between(call: Call, translate: Translate, inputs: Sequence[Value | None], output: int) -> View:
    """An operator with no scale at position `output` gives floats. With no zero point, it keeps its input's type."""
    result = translate(replace(call, inputs=inputs))
    assert isinstance(result, View)
    dtype = next((value.stored.dtype for value in call.inputs if isinstance(value, View) and value.stored), None)
    return rounded(call, result, stored_as(call, output, dtype)) if call.optional(output) else result


def _real_bias(call: Call, position: int, factor: float = 1.0) -> Known | None:
    if call.optional(position) is None:
        return None
    return Known(call.array(position, "bias") * (_scales(call, 1) * _scales(call, 4)).astype(np.float64) * factor)


def convolution(call: Call) -> View:
    return _between(call, filters.convolution, [_real(call, 0), _real(call, 3), _real_bias(call, 8)], 6)


def gemm(call: Call) -> View:
    weights = _real(call, 3, 0 if call.get("transB") else 1)
    return _between(call, filters.gemm, [_real(call, 0), weights, _real_bias(call, 6, call.get("alpha", 1))], 7)


def of_two(translate: Translate) -> Translate:
    return lambda call: _between(call, translate, [_real(call, 0), _real(call, 3, -1)], 6)


def of_one(translate: Translate) -> Callable[[Call], View]:
    def wrapped(call: Call) -> View:
        source = _real(call, 0)
        if not call.get("channels_last"):
            return _between(call, translate, [source], 3)
        assert isinstance(source, View)
        axes = channels_last(len(source.shape))
        result = _between(call, translate, [transposed(call.r, source, np.argsort(axes).tolist())], 3)
        return transposed(call.r, result, axes)

    return wrapped


def softmax(call: Call) -> View:
    require(call.get("opset", 13) >= 13, "the opset is 13 or later", call.get("opset"), REPLACE_LAYER)
    return of_one(arithmetic.softmax("SOFTMAX", beta=1.0))(call)


def concatenate(call: Call) -> View:
    return _between(call, movement.concatenate, [_real(call, first) for first in range(2, len(call.inputs), 3)], 0)
