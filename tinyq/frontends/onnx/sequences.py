"""LSTM, GRU and RNN."""

from collections.abc import Callable

import numpy as np

from tinyq.frontends.network import floats
from tinyq.frontends.onnx.layout import View, laid_out, transposed
from tinyq.frontends.onnx.scope import Call, Translate
from tinyq.frontends.recurrent import Cell, Dense, Elman, Gru, Lstm, unroll
from tinyq.graph import Tensor
from tinyq.layers.blockers import REPLACE_LAYER, require

_Part = Callable[[int, slice], Dense]  # these rows of the input's weights (0) or the hidden state's (1)
_ALL = slice(None)


def _require_activations(call: Call, *usual: str) -> None:
    found = list(call.get("activations", usual))
    require(found in (list(usual), list(usual) * 2), f"the activations are {', '.join(usual)}", found, REPLACE_LAYER)


def _lstm(call: Call, part: _Part, units: int) -> Cell:
    _require_activations(call, "Sigmoid", "Tanh", "Tanh")
    call.expect("input_forget", 0)
    require(not call.array(7, "peepholes", 0).any(), "an LSTM has only its four gates", "peepholes", REPLACE_LAYER)
    return Lstm(part(0, _ALL), part(1, _ALL))


def _gru(call: Call, part: _Part, units: int) -> Cell:
    _require_activations(call, "Sigmoid", "Tanh")
    of_input, of_hidden = ((part(side, slice(2 * units)), part(side, slice(2 * units, None))) for side in (0, 1))
    return Gru(of_input, of_hidden, bool(call.get("linear_before_reset")))


def _rnn(call: Call, part: _Part, units: int) -> Cell:
    activation = "Relu" if "Relu" in call.get("activations", ()) else "Tanh"
    _require_activations(call, activation)
    return Elman(part(0, _ALL), part(1, _ALL), activation.upper())


def _recurrent(make_cell: Callable[[Call, _Part, int], Cell], states: int) -> Translate:
    def translate(call: Call) -> list[View]:
        call.expect("clip", None)
        r, is_batch_first = call.r, call.expect("layout", 0, 1)
        axes = (1, 0, 2) if is_batch_first else (0, 1, 2)
        sequence, matrices = laid_out(r, call.view(), axes), [call.array(position, "weights") for position in (1, 2)]
        (turns, batch, _), (directions, rows, units) = sequence.shape, matrices[1].shape
        lengths = call.integers(4, "sequence lengths", ())
        require(set(lengths) <= {turns}, "every sequence has the full length", lengths[:4], REPLACE_LAYER)
        biases = call.array(3, "bias", np.zeros((directions, 2 * rows))).reshape(directions, 2, rows)
        backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        backwards = backward[call.expect("direction", *backward)]

        def first_state(position: int, direction: int) -> Tensor:
            if (given := call.optional(position)) is None:
                return floats(np.zeros((batch, units)))
            whole = call.laid_out(given, axes)
            if whole.data is not None:
                return floats(whole.data[direction])
            return r.reshape(r.slice(whole, {0: range(direction, direction + 1)}), (batch, units))

        def run(direction: int) -> list[Tensor]:
            def part(side: int, own: slice) -> Dense:
                weights = floats(matrices[side][direction, own], f"{r.layer.name}/weights")
                return weights, floats(biases[direction, side, own], f"{r.layer.name}/bias")

            state = [first_state(5 + index, direction) for index in range(states)]
            history, last = unroll(r, make_cell(call, part, units), sequence, state, backward=backwards[direction])
            return [history, *last]

        def joined(parts: tuple[Tensor, ...]) -> View:
            """Directions lie beside the units, as the layer after a bidirectional one reads them."""
            *outer, _ = parts[0].shape
            view = View.of(r.concatenate(parts, len(outer))).reshaped((*outer, directions, units))
            if len(outer) == 1:
                return view if is_batch_first else transposed(r, view, (1, 0, 2))
            return transposed(r, view, (1, 0, 2, 3) if is_batch_first else (0, 2, 1, 3))

        return list(map(joined, zip(*map(run, range(directions)), strict=True)))

    return translate


lstm, gru, rnn = _recurrent(_lstm, 2), _recurrent(_gru, 1), _recurrent(_rnn, 1)
