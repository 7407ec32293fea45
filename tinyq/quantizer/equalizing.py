"""Gives weak channels more of a tensor's steps.

A tensor has one scale, but a filter has one for each channel. So the filter that writes a channel can amplify it for
nothing, if those that read it divide by the same gain. Channels that meet, as in a residual sum, share a gain.
"""

from dataclasses import replace

import numpy as np

from tinyq.frontends.network import FILTERS, Network, Step
from tinyq.graph import Array, Tensor
from tinyq.quantizer.channels import after_affine, before_affine, carried, channel_count, is_real, weight_matrices
from tinyq.quantizer.disjoint_sets import DisjointSets
from tinyq.quantizer.loops import turns
from tinyq.quantizer.ranges import tail_length
from tinyq.quantizer.tracing import Values

_PINNED = -1
_MOST_ROOM = 256.0
_MARGIN = 3  # in tail lengths
_SPARE = 1.5  # of a channel's room stays unused, since few samples show its range
_STRENGTH = 0.75  # at 1 all channels would be equally wide, and the weights that read them most unequal


def _passed_on(step: Step) -> list[Tensor]:
    """The inputs of an elementwise step whose gains its output has."""
    if step.activation == "RELU_N1_TO_1":
        return []
    if step.kind in ("RELU", "RELU6", "LEAKY_RELU", "PRELU"):
        return [step.source]
    if step.kind == "MUL" and step.inputs[0] is not step.inputs[1]:
        return [max(step.variables, key=lambda tensor: tensor.size)]
    return step.variables if step.kind in ("ADD", "SUB") and len(step.variables) == 2 else []


def _channel_sets(network: Network) -> dict[Tensor, Array]:
    """For each channel a number, which is the same for those that must have one gain, and 0 where that is 1."""
    sets, marks, count = DisjointSets[int](), dict[Tensor, Array](), 1
    looped = {step for steps in turns(network) for step in steps}
    for tensor in (*network.inputs, *network.producers):
        marks[tensor] = np.arange(count, count := count + channel_count(tensor))

    def tie(*rows: Array) -> None:
        for column in np.unique(np.vstack(np.broadcast_arrays(*rows)), axis=0).astype(int).T.tolist():
            sets.join(filter(None, column))

    def pin(*tensors: Tensor) -> None:
        sets.join([_PINNED, *(mark for tensor in tensors for mark in marks[tensor].tolist())])

    pin(*network.inputs, *network.outputs)
    for step in network.steps:
        own = marks[step.output]
        if step in looped or not is_real(step.output):
            pin(*step.variables, step.output)
        elif step.kind in FILTERS:
            groups, *_, depth = weight_matrices(step).shape
            if channel_count(step.source) != groups * depth:
                pin(step.source)
            if step.activation == "RELU_N1_TO_1":
                pin(step.output)
        elif passed := _passed_on(step):
            tie(own, *(marks[tensor] for tensor in passed))
            pin(*(tensor for tensor in step.variables if tensor not in passed))
        elif (rows := carried(step, marks)) is not None:
            tie(own, *np.unique(rows, axis=0))
        else:
            pin(*step.variables, step.output)
    roots = np.array([0 if sets.root(mark) == sets.root(_PINNED) else sets.root(mark) for mark in range(count)])
    return {tensor: roots[own] for tensor, own in marks.items() if is_real(tensor)}


def _reach(values: Array) -> Array:
    """For each channel, how high new samples may be expected to go."""
    peaks = values.reshape(len(values), -1, values.shape[-1] if values.ndim > 1 else 1).max(axis=1).clip(min=0)
    return peaks.max(axis=0) + _MARGIN * tail_length(peaks)


def _headroom(values: Array, ceiling: float) -> Array:
    """By how much each channel could grow and stay within the tensor's range. An idle one might not stay idle."""
    highs, lows = _reach(values).clip(max=ceiling), _reach(-values)
    used = np.maximum(highs / (highs.max() or 1), lows / (lows.max() or 1))
    return np.where(used > 0, 1 / used.clip(min=1 / _MOST_ROOM), 1)


def equalize(network: Network, values: Values) -> Network:
    """A RELU6 keeps its limit. That cuts an amplified channel off sooner, but no sooner than the range would."""
    sets = _channel_sets(network)
    room = np.full(max(own.max() for own in sets.values()) + 1, _MOST_ROOM)
    for tensor, own in sets.items():
        if own.any() and (step := network.producers[tensor]).kind != "PADV2":
            ceiling = 6 if "RELU6" in (step.kind, step.activation) else np.inf
            np.minimum.at(room, own, _headroom(values[tensor], ceiling))
    gains = np.append(1, (room[1:] / _SPARE).clip(min=1) ** _STRENGTH)

    def amplified(step: Step) -> Step:
        if step.kind not in FILTERS or not (sets[step.source].any() or sets[step.output].any()):
            return step
        return after_affine(before_affine(step, 1 / gains[sets[step.source]]), gains[sets[step.output]])

    return replace(network, steps=tuple(map(amplified, network.steps)))
