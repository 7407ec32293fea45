"""Elementwise operators, reductions and normalizations. Each works in whatever order its input lies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tinyq.formula import float_math
from tinyq.formula.expression import Expr, clamp, maximum, select
from tinyq.frontends.network import as_transpose, floats, integers
from tinyq.frontends.onnx.layout import View, laid_out
from tinyq.frontends.onnx.scope import Call, Known, Translate, Value, largest_view
from tinyq.layers.blockers import REPLACE_LAYER, require
from tinyq.layers.builder import resolve_axis
from tinyq.layers.scaling import LARGEST_FLOAT

_RECTIFIERS: dict[tuple[float, float], str] = {(0, math.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}


def _each(call: Call, kind: str, view: View, *operands: float, **options: Any) -> View:
    return replace(view, tensor=call.r.map(kind, view.tensor, *operands, **options))


def unary(kind: str) -> Translate:
    return lambda call: _each(call, kind, call.view())


def curve(function: Callable[..., Expr], **defaults: Any) -> Translate:
    """The function is also given the attributes that have `defaults`."""

    def translate(call: Call) -> View:
        settings = {name: call.get(name, default) for name, default in defaults.items()}
        return _each(call, "CURVE", call.view(), function=lambda x: function(x, **settings))

    return translate


def softplus(x: Expr) -> Expr:
    return maximum(x, 0) + float_math.log(float_math.exp(0 - float_math.absolute(x)) + 1)


def selu(x: Expr, alpha: float, gamma: float = 1.0) -> Expr:
    return select(x < 0, float_math.elu(x) * alpha, x) * gamma


def hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return clamp(x * alpha + beta, 0, 1)


def leaky_relu(call: Call) -> View:
    return _each(call, "LEAKY_RELU", call.view(), alpha=call.get("alpha", 0.01))


def clip(call: Call) -> View:
    view = call.view()
    low, high = float(call.array(1, "min", -math.inf).item()), float(call.array(2, "max", math.inf).item())
    if view.stored:
        low, high = ((end - view.stored.zero_point) * view.stored.scale for end in (low, high))
    if kind := _RECTIFIERS.get((low, high if high < LARGEST_FLOAT else math.inf)):
        return _each(call, kind, view)
    view = _each(call, "MAXIMUM", view, low) if low > -LARGEST_FLOAT else view
    return _each(call, "MINIMUM", view, high) if high < LARGEST_FLOAT else view


def power(call: Call) -> View:
    view, exponents = call.view(), np.unique(call.array(1, "exponent"))
    shape = np.broadcast_shapes(view.shape, call.value(1).shape)
    require(math.prod(shape) == view.tensor.size, "the exponent does not repeat the base", list(shape), REPLACE_LAYER)
    view = view.reshaped(shape)
    rule = "the exponent is one of 0.5, -0.5, -1, 1, 2, 3 and 4"
    require(len(exponents) == 1 and exponents[0] in (0.5, -0.5, -1, 1, 2, 3, 4), rule, exponents[:4], REPLACE_LAYER)
    exponent = exponents.item()
    if exponent == -1:
        return _each(call, "CURVE", view, function=lambda x: 1 / x)
    if exponent % 1:
        return _each(call, "SQRT" if exponent > 0 else "RSQRT", view)
    return reduce(lambda product, _: combine(call, "MUL", product, view), range(int(exponent) - 1), view)


def combine(call: Call, kind: str, first: Value, second: Value) -> View:
    """The larger of the computed operands stays where it is, and the other is brought to its order."""
    shape = np.broadcast_shapes(first.shape, second.shape)
    main = largest_view([first, second]).with_rank(len(shape))
    if main.shape != shape or any(isinstance(v, View) and v.places.size != main.places.size for v in (first, second)):
        axes = main.cheapest_axes()
        return View.of(call.r.map(kind, call.laid_out(first, axes), call.laid_out(second, axes)), axes)
    operands = []
    for value in (first, second):
        if isinstance(value, Known):
            value = value.moved(lambda array: _beside(array, main))
            operands.append(value.tensor(f"{call.r.layer.name}/constant"))
        else:
            order = value.places.ravel()[np.argsort(main.places.ravel())]
            if as_transpose(order) is None:
                value, order = View.of(laid_out(call.r, value)), np.argsort(main.places.ravel())
            operands.append(laid_out(call.r, View(value.tensor, order.reshape(main.tensor.shape))))
    return View(call.r.map(kind, *operands), main.places)


def _beside(array: np.ndarray, view: View) -> np.ndarray:
    """A constant in the order of the view's tensor, with no axis along which it only repeats."""
    spread = np.broadcast_to(array, view.shape).ravel()[np.argsort(view.places.ravel())].reshape(view.tensor.shape)
    for axis in range(spread.ndim):
        if (spread == spread.take([0], axis)).all():
            spread = spread.take([0], axis)
    return spread


def binary(kind: str) -> Translate:
    """Also for operators of any number of inputs."""

    def translate(call: Call) -> Value:
        first, *others = call.values()
        for other in others:
            if isinstance(first, Known) and isinstance(other, Known):
                first = View.of(first.tensor("constant"))
            first = combine(call, kind, first, other)
        return first

    return translate


def reduced(call: Call, kind: str, view: View, axes: Sequence[int], keep: bool = True) -> View:
    order, axes = view.cheapest_axes(), [resolve_axis(axis, len(view.shape)) for axis in axes]
    source, own = laid_out(call.r, view, order), sorted({order.index(axis) for axis in axes})
    shape = [1 if axis in own else size for axis, size in enumerate(source.shape)]
    result = View.of(call.r.add(kind, [source, integers(own)], shape, keep_dims=True), order)
    return result if keep else result.reshaped([size for axis, size in enumerate(view.shape) if axis not in axes])


def reduction(kind: str) -> Translate:
    def translate(call: Call) -> View:
        view, axes = call.view(), call.integers(1, "axes", ())
        if not axes and call.get("noop_with_empty_axes"):
            return view
        return reduced(call, kind, view, axes or range(len(view.shape)), call.get("keepdims", 1))

    return translate


def global_pool(kind: str) -> Translate:
    return lambda call: reduced(call, kind, call.view(), range(2, len(call.view().shape)))


def euclidean_norm(call: Call) -> View:
    squares = replace(call, inputs=[combine(call, "MUL", call.view(), call.view()), *call.inputs[1:]])
    sums = reduction("SUM")(squares)
    assert isinstance(sums, View)
    return _each(call, "SQRT", sums)


def arg_extreme(kind: str) -> Translate:
    def translate(call: Call) -> View:
        call.expect("select_last_index", 0)
        view, axis = call.view(), call.axis(0)
        order = view.cheapest_axes()
        source, own = laid_out(call.r, view, order), order.index(axis)
        shape = source.shape[:own] + source.shape[own + 1 :]
        indices = call.r.add(kind, [source, integers([own])], shape, np.int64)
        result = View.of(indices, [other for other in order if other != axis])
        return result.reshaped((*view.shape[:axis], 1, *view.shape[axis + 1 :])) if call.get("keepdims", 1) else result

    return translate


def softmax(kind: str, **options: float) -> Translate:
    def translate(call: Call) -> View:
        view, axis = call.view(), call.axis(-1)
        axes = [*(other for other in view.cheapest_axes() if other != axis), axis]
        return View.of(call.r.map(kind, laid_out(call.r, view, axes), **options), axes)

    return translate


def _per_channel(call: Call, position: int, what: str) -> np.ndarray:
    return call.array(position, what).reshape(-1, *[1] * (len(call.view().shape) - 2))


def batch_normalization(call: Call) -> View:
    call.expect("training_mode", 0)
    gain, offset, mean, variance = (_per_channel(call, position, "statistics") for position in range(1, 5))
    factor = gain / np.sqrt(variance.astype(np.float64) + call.get("epsilon", 1e-5))
    return combine(call, "ADD", combine(call, "MUL", call.view(), Known(factor)), Known(offset - mean * factor))


def _normalized(call: Call, axis: int, gain: np.ndarray, offset: np.ndarray) -> View:
    view = call.view()
    shape = view.shape[axis:]
    source = laid_out(call.r, view.reshaped((*view.shape[:axis], -1)))
    parameters = (floats(np.broadcast_to(array, (1,) * axis + shape).ravel()) for array in (gain, offset))
    result = call.r.add("NORMALIZE", [source, *parameters], source.shape, epsilon=call.get("epsilon", 1e-5))
    return View.of(result).reshaped(view.shape)


def layer_normalization(call: Call) -> View:
    return _normalized(call, call.axis(-1), call.array(1, "gain"), call.array(2, "offset", 0.0))


def instance_normalization(call: Call) -> View:
    gain, offset = (Known(_per_channel(call, position, "gain and offset")) for position in (1, 2))
    return combine(call, "ADD", combine(call, "MUL", _normalized(call, 2, np.ones(1), np.zeros(1)), gain), offset)
