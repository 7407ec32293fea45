"""Comparisons and Where. A flag is held as a uint8 with no scale."""

import numpy as np

from tinyq.frontends.onnx.layout import View
from tinyq.frontends.onnx.scope import Call, Known, Translate, Value, largest_view


def _elementwise(call: Call, kind: str, values: list[Value], gives_flags: bool = True) -> View:
    """It works in the order in which the largest computed operand lies."""
    shape = np.broadcast_shapes(*(value.shape for value in values))
    axes = largest_view(values).with_rank(len(shape)).cheapest_axes()
    operands = [call.laid_out(_as_held(value), axes) for value in values]
    dtype = np.uint8 if gives_flags else operands[-1].dtype
    return View.of(call.r.add(kind, operands, [shape[axis] for axis in axes], dtype), axes)


def _as_held(value: Value) -> Value:
    return Known(value.values.astype(np.uint8)) if isinstance(value, Known) and value.values.dtype == bool else value


def flags(kind: str) -> Translate:
    return lambda call: _elementwise(call, kind, call.values())


def is_nan(call: Call) -> View:
    return _elementwise(call, "NOT_EQUAL", [call.view()] * 2)


def where(call: Call) -> View:
    return _elementwise(call, "SELECT_V2", list(map(call.value, range(3))), gives_flags=False)
