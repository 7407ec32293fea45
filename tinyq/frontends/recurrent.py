"""Recurrent layers as steps, unrolled over time. Every turn shares the weights, and no state outlives a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tinyq.frontends.network import Recorder
from tinyq.graph import Tensor

Dense = tuple[Tensor, Tensor]  # weights of (units, depth), and a bias
State = Sequence[Tensor]  # each (batch, units), the hidden state first
Cell = Callable[[Recorder, Tensor, State], State]


def _gates(r: Recorder, joined: Tensor, units: int) -> list[Tensor]:
    return [r.slice(joined, {1: range(first, first + units)}) for first in range(0, joined.shape[1], units)]


@dataclass(frozen=True)
class Lstm:
    """The rows of the weights are the input, output and forget gates and then the candidate."""

    of_input: Dense
    of_hidden: Dense

    def __call__(self, r: Recorder, x: Tensor, state: State) -> State:
        hidden, memory = state
        units = hidden.shape[1]
        sums = r.map("ADD", r.dense(x, *self.of_input), r.dense(hidden, *self.of_hidden))
        admit, show, keep = _gates(r, r.map("LOGISTIC", r.slice(sums, {1: range(3 * units)})), units)
        candidate = r.map("TANH", r.slice(sums, {1: range(3 * units, 4 * units)}))
        memory = r.map("ADD", r.map("MUL", keep, memory), r.map("MUL", admit, candidate))
        return r.map("MUL", show, r.map("TANH", memory)), memory


@dataclass(frozen=True)
class Gru:
    """Each pair is for the update and reset gates together, and then for the candidate."""

    of_input: tuple[Dense, Dense]
    of_hidden: tuple[Dense, Dense]
    resets_product: bool  # the reset gate multiplies the hidden state's product with the weights, not the state

    def __call__(self, r: Recorder, x: Tensor, state: State) -> State:
        (hidden,) = state
        sums = r.map("ADD", r.dense(x, *self.of_input[0]), r.dense(hidden, *self.of_hidden[0]))
        keep, reset = _gates(r, r.map("LOGISTIC", sums), hidden.shape[1])
        if self.resets_product:
            recalled = r.map("MUL", reset, r.dense(hidden, *self.of_hidden[1]))
        else:
            recalled = r.dense(r.map("MUL", reset, hidden), *self.of_hidden[1])
        candidate = r.map("TANH", r.map("ADD", r.dense(x, *self.of_input[1]), recalled))
        return [r.map("ADD", candidate, r.map("MUL", keep, r.map("SUB", hidden, candidate)))]


@dataclass(frozen=True)
class Elman:
    of_input: Dense
    of_hidden: Dense
    activation: str

    def __call__(self, r: Recorder, x: Tensor, state: State) -> State:
        return [r.map(self.activation, r.map("ADD", r.dense(x, *self.of_input), r.dense(state[0], *self.of_hidden)))]


def unroll(r: Recorder, cell: Cell, sequence: Tensor, state: State, *, backward: bool = False) -> tuple[Tensor, State]:
    """The sequence is (turns, batch, depth). Gives the hidden states in the sequence's order, and the last state."""
    turns, batch, depth = sequence.shape
    rows, history = r.reshape(sequence, (turns * batch, depth)), {}
    for turn in range(turns)[:: -1 if backward else 1]:
        state = cell(r, r.slice(rows, {0: range(turn * batch, (turn + 1) * batch)}), state)
        history[turn] = state[0]
    parts = [history[turn] for turn in range(turns)]
    return r.add("PACK", parts, (turns, *state[0].shape), axis=0, values_count=turns), state
