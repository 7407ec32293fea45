"""SVDF: a dense layer whose recent outputs are kept, and then filtered over time."""

from collections.abc import Sequence

import numpy as np

from tinyq.formula.expression import Expr
from tinyq.graph import Array, Tensor
from tinyq.layers.blockers import require
from tinyq.layers.builder import Builder, Output, known_values
from tinyq.layers.filters import row_filter
from tinyq.layers.scaling import (
    checked_multiplier,
    require_symmetric,
    rescale,
    scale_and_zero,
    scale_ratio,
    stored,
    type_range,
)
from tinyq.layers.windows import emit_for_each_image
from tinyq.ops.convolution import Depthwise
from tinyq.ops.movement import Concatenate
from tinyq.ops.reduction import Sum
from tinyq.ops.requantization import Requantization
from tinyq.ops.window import Axis, Window


def _ratio(b: Builder, source: Tensor, weights: Tensor, result: Tensor) -> float:
    ratio = scale_ratio(b.rounding, *(scale_and_zero(tensor)[0] for tensor in (source, weights, result)))
    checked_multiplier(ratio)
    return ratio


def _features(b: Builder, source: Tensor, weights: Array, ratio: float, variable: Tensor) -> Tensor:
    filters, depth = weights.shape
    scaling = Requantization(np.full(filters, ratio), 0, *type_range(variable.dtype), variable.dtype)
    op = row_filter(source, depth, scaling)
    constants = b.constant("weights", weights[:, None, None]), b.constant("bias", np.zeros(filters, np.int32))
    shape = (source.shape[0], 1, filters)
    features = b.emit(op, [source, *constants], b.temporary("features", shape, variable.dtype))
    # The interpreter adds the zero point after it has clamped, and lets the sum wrap.
    zero = scale_and_zero(variable)[1]
    if not zero:
        return features
    return b.map(lambda x: x.cast(np.int32) + zero, [features], b.temporary_like("features", shape, variable))


def _recent(b: Builder, features: Tensor, memory: int, variable: Tensor) -> Tensor:
    """The last `memory` features, oldest first. The state holds whole moments together, unlike the file's variable."""
    if memory == 1:
        return features
    batch, _, filters = features.shape
    state = b.state("past", (batch, memory - 1, filters), variable)
    recent = b.temporary_like("recent", (batch, memory, filters), variable)
    b.emit(Concatenate(batch), [state, features], recent)
    b.slice(recent, {1: range(1, memory)}, state)
    return recent


def _filter_over_time(
    b: Builder, recent: Tensor, weights: Array, bias: Array, ratio: float, zero: int, output: Tensor
) -> Tensor:
    (batch, memory, filters), units = recent.shape, len(bias)
    if weights.dtype == np.int16:
        terms = b.temporary("products", recent.shape, np.int32)
        b.map(lambda x, w: x.cast(np.int32) * w.cast(np.int32), [recent, b.constant("time", weights)], terms)
    else:
        window, taps = Window(Axis(memory, 1, memory), Axis(1, 1), filters), b.constant("time", weights[None, :, None])
        if filters == units:
            scaling = Requantization(np.full(units, ratio), scale_and_zero(output)[1], -128, 127, output.dtype)
            operands = [recent, taps, b.constant("bias", bias)]
            return emit_for_each_image(b, Depthwise(window, zero, scaling), operands, output)
        operands = [recent, taps, b.constant("bias", np.zeros(filters, np.int32))]
        terms = b.temporary("sums", (batch, filters), np.int32)
        terms = emit_for_each_image(b, Depthwise(window, zero, None), operands, terms)
    totals = b.temporary("totals", (batch, units), np.int32)
    totals = b.emit(Sum(batch, terms.size // totals.size, units), [terms], totals)

    def finish(total: Expr, own_bias: Expr) -> Expr:
        return stored(rescale((total.cast(np.uint32) + own_bias.cast(np.uint32)).cast(np.int32), ratio), output)

    return b.map(finish, [totals, b.constant("bias", bias)], output)


def svdf(b: Builder, operands: Sequence[Tensor], bias: Tensor | None, wanted: Output, *, rank: int) -> Tensor:
    """As in the interpreter, no fused activation is applied: the output's range already stands for it."""
    source, feature_weights, time_weights, variable = operands
    require(len(source.shape) == len(time_weights.shape) == 2, "the input and the weights have 2 axes", source)
    (batch, depth), (filters, memory) = source.shape, time_weights.shape
    require(rank > 0 and filters % rank == 0, f"the rank divides the {filters} filters", rank)
    units = filters // rank
    is_state = variable.is_state and variable.dtype in (np.int8, np.int16) and variable.size == batch * filters * memory
    require(is_state, f"the state is an int8 or int16 variable of {batch * filters * memory} elements", variable)
    require_symmetric(variable)
    output = b.output(wanted, (batch, units), source)
    biases = known_values(bias, "bias", (units,), "int32") if bias else np.zeros(units, np.int32)
    # With the units innermost, one Sum adds over both time and rank.
    order = np.arange(filters).reshape(units, rank).T.ravel()
    weights = known_values(feature_weights, "weights", (filters, depth), "int8")[order]
    features = _features(b, source, weights, _ratio(b, source, feature_weights, variable), variable)
    weights = known_values(time_weights, "time weights", (filters, memory), variable.dtype.name)[order].T.copy()
    ratio, zero = _ratio(b, variable, time_weights, output), scale_and_zero(variable)[1]
    return _filter_over_time(b, _recent(b, features, memory, variable), weights, biases, ratio, zero, output)
