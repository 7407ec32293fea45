"""An LSTM, unrolled over time. Each step multiplies for all four gates at once."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tinyq.formula.expression import Expr
from tinyq.graph import Tensor
from tinyq.layers.blockers import CALIBRATE, require
from tinyq.layers.builder import Builder, Output, formula_of, known_values
from tinyq.layers.filters import ACCUMULATORS, filter_bias, row_filter, row_window, weight_scales
from tinyq.layers.lstm_cells import GATE_POWER, Cell, cell_update, saturated
from tinyq.layers.scaling import float_range, require_symmetric, scale_and_zero
from tinyq.ops.elementwise import Map
from tinyq.ops.float_filter import FloatFilter
from tinyq.ops.movement import Concatenate, Reshape
from tinyq.ops.requantization import Requantization, Rule

_STEPS_AT_ONCE = 4  # of the input's share: enough rows for a kernel to reuse its weights, and little RAM


def _gate_scaling(like: Tensor, weights: Sequence[Tensor], is_short: bool, is_recurrent: bool) -> Requantization:
    scales = np.repeat([scale_and_zero(like)[0] * scale_and_zero(own)[0] for own in weights], weights[0].shape[0])
    scales = (scales.astype(np.float32).astype(np.float64) if is_short else scales) * 2.0**-GATE_POWER
    require(scales.max() < 2**13, "a ratio of scales is below 2^13", f"{scales.max():.3g}", CALIBRATE)
    if is_short and is_recurrent:  # there it saturates only once it is added to the input's share
        return Requantization(scales, 0, -65535, 65535, np.dtype(np.int32))
    rule = Rule.FIXED_WIDE if like.dtype == np.int16 else Rule.FIXED
    return Requantization(scales, 0, -32768, 32767, np.dtype(np.int16), rule)


def _gate_layer(b: Builder, like: Tensor, cell: Cell, *, is_recurrent: bool) -> Callable[[Tensor], Tensor]:
    """Gives the function that emits one source's share of the gates, as (rows, 4, units)."""
    depth, units, is_float = like.shape[-1], cell.hidden.shape[1], like.dtype == np.float32
    tensors = cell.recurrent_weights if is_recurrent else cell.input_weights
    values = [known_values(tensor, "weights", (units, depth), "float32" if is_float else "int8") for tensor in tensors]
    weights = b.constant("weights", np.concatenate(values)[:, None, None])
    biases = np.concatenate([known_values(own, "bias", (units,), ACCUMULATORS[like.dtype.name]) for own in cell.biases])
    bias, scaling = b.constant("bias", np.zeros_like(biases) if is_recurrent else biases), None
    if not is_float:
        bias = filter_bias(b, bias, like, sum(len(weight_scales(tensor, 0)) for tensor in tensors))
        scaling = _gate_scaling(like, tensors, cell.is_short(b.rounding), is_recurrent)

    def emit(source: Tensor) -> Tensor:
        gates = b.temporary("gates", (source.size // depth, 4, units), scaling.dtype if scaling else np.float32)
        if scaling:
            return b.emit(row_filter(source, depth, scaling), [source, weights, bias], gates)
        return b.emit(FloatFilter(row_window(source, depth), float_range("NONE")), [source, weights, bias], gates)

    return emit


def _gate_sum(x: Expr, y: Expr) -> Expr:
    return x + y if x.dtype == np.float32 else saturated(x.cast(np.int32) + y.cast(np.int32))


def _input_shares(b: Builder, sequence: Tensor, cell: Cell) -> Iterator[Tensor]:
    """The input's share of the gates at each step of a (steps, batch, depth) sequence."""
    steps, batch, _ = sequence.shape
    layer = _gate_layer(b, sequence, cell, is_recurrent=False)
    for first in range(0, steps, _STEPS_AT_ONCE):
        shares = layer(b.slice(sequence, {0: range(first, min(first + _STEPS_AT_ONCE, steps))}))
        for row in range(0, shares.shape[0], batch):
            yield b.slice(shares, {0: range(row, row + batch)})


def _unroll(b: Builder, sequence: Tensor, own: Cell) -> list[Tensor]:
    """The hidden state after each step."""
    batch, units = own.hidden.shape
    recurrent = _gate_layer(b, own.hidden, own, is_recurrent=True)
    update = Map(formula_of(cell_update(own, b.rounding), [own.memory] * 5))
    hidden, cell, history = own.hidden, own.memory, []
    for share in _input_shares(b, sequence, own):
        gates = b.temporary_like("gates", share.shape, share)
        gates = b.map(_gate_sum, [recurrent(hidden), share], gates)
        parts = [
            b.slice(gates, {1: range(i, i + 1)}, b.temporary_like("gate", (batch, units), gates)) for i in range(4)
        ]
        results = [b.temporary_like(name, (batch, units), like) for name, like in (("hidden", hidden), ("cell", cell))]
        hidden, cell = b.emit_several(update, [*parts, cell], results)
        history.append(hidden)
    b.emit(Reshape(), [hidden], own.hidden)
    b.emit(Reshape(), [cell], own.memory)
    return history


def lstm(b: Builder, source: Tensor, cell: Cell, wanted: Output, *, time_major: bool = False) -> Tensor:
    """The source is (batch, steps, depth), or with `time_major`, (steps, batch, depth)."""
    hidden, memory = cell.hidden, cell.memory
    require(len(source.shape) == 3, "the input has 3 axes", list(source.shape))
    steps, batch = source.shape[:2] if time_major else source.shape[1::-1]
    found, are_variables = f"{hidden} and {memory}", hidden.is_state and memory.is_state and hidden is not memory
    require(are_variables, "the hidden state and cell are variables", found)
    fits = len(hidden.shape) == 2 and hidden.shape == memory.shape and hidden.shape[0] == batch
    require(fits, f"the hidden state and cell have one shape, with a batch of {batch}", found)
    wide = "float32" if source.dtype == np.float32 else "int16"
    require((hidden.dtype, memory.dtype) == (source.dtype, wide), f"they are {source.dtype} and {wide}", found)
    require_symmetric(source, hidden, memory)
    output = b.output(wanted, (*source.shape[:2], hidden.shape[1]), source)
    if not time_major:
        source = b.reshape(source, (steps, 1, source.shape[2])) if batch == 1 else b.transpose(source, (1, 0, 2))
    return b.emit(Concatenate(1 if time_major else batch), _unroll(b, source, cell), output)
