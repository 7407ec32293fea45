"""Splits each layer into what stays constant in flash and what becomes state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinyq.errors import RequestError
from tinyq.graph import Array, Node, Tensor, constant
from tinyq.layers.scaling import scale_and_zero
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.training.backward import Narrowing, bits_for, group_count
from tinyq.ops.training.descent import BiasDescent, WeightDescent

_BIAS_LIMIT = 1 << 30  # leaves room for the products in an int32
_TYPICAL_STEPS = 40  # the root mean square of a calibrated int8 tensor, roughly


@dataclass(frozen=True)
class Clipping:
    """The largest norm of a tensor's gradient: so many stored units for each element, and at most `norm`."""

    units: float
    norm: float = math.inf
    output_steps: float = math.inf  # how far weights may move a typical output, at a rate of 1

    def largest_norm(self, scales: Sequence[float], count: int) -> float:
        mean_square = math.fsum(scale * scale for scale in scales) / len(scales)
        return min(self.norm, max(self.units * math.sqrt(mean_square * count), 2**-20))


def clipping_for(loss: str, hidden_layers: int, *, is_head: bool) -> Clipping:
    """A step that suits the head kills the ReLUs of a narrow hidden layer, so those get less.

    `hidden_layers` counts those that train weights, whose moves add up in the model's output.
    """
    if loss == "cross-entropy":
        return Clipping(math.inf if is_head else 2, norm=1)
    if is_head:
        return Clipping(16, output_steps=64)
    units = 3 if loss == "mse" else 6
    return Clipping(units, output_steps=8 * units / max(hidden_layers, 2))


@dataclass(frozen=True, eq=False)
class Part:
    """The weights for some of a layer's input channels, and the filter that gives their raw accumulators."""

    channels: tuple[int, ...]
    filter: Filter
    weights: Tensor


@dataclass(frozen=True, eq=False)
class Parameters:
    """One layer's weights and bias. Layers that share weights in the file get a copy each."""

    node: Node
    parts: tuple[Part, ...]
    bias: Tensor
    passes_gradient: bool  # to an earlier layer, so that the backward pass reads its weights

    @property
    def state(self) -> list[Tensor]:
        return [tensor for tensor in (*(part.weights for part in self.parts), self.bias) if tensor.is_state]

    @property
    def splits_outputs(self) -> bool:
        """Whether each part gives some of the output channels, and not a share of every sum."""
        return isinstance(self.node.op, Depthwise) and len(self.parts) > 1

    @property
    def input_scale(self) -> float:
        return scale_and_zero(self.node.inputs[0])[0]

    @property
    def weight_scales(self) -> Array:
        assert self.node.inputs[1].quantization
        return np.full(self.bias.size, self.node.inputs[1].quantization.scales, np.float32)

    @property
    def output_scale(self) -> float:
        return scale_and_zero(self.node.output)[0]

    @cached_property
    def multipliers(self) -> Tensor:
        """The forward pass's table, which the backward pass reads too."""
        assert isinstance(self.node.op, Filter) and self.node.op.requantization
        return constant("multipliers", np.resize(self.node.op.requantization.operands["scale"], self.bias.size))

    @property
    def to_scale(self) -> float:
        """Takes a channel's multiplier to its weights' scale."""
        return self.output_scale / self.input_scale

    @property
    def narrowing(self) -> Narrowing:
        """Keeps as many bits as leave every sum of the backward pass within an int32."""
        layer = self.node.op
        assert isinstance(layer, Filter)
        to_input = 128 * layer.window.taps * self.bias.size // group_count(layer)
        to_weight = 255 * layer.window.output_pixels
        return Narrowing(bits_for(max(to_input, to_weight)), self.to_scale)

    def bias_descent(self, clipping: Clipping) -> BiasDescent:
        assert self.bias.initial is not None
        limit = min(max(_BIAS_LIMIT, *map(abs, self.bias.initial.tolist())), 2**31 - 1)
        norm = clipping.largest_norm([self.output_scale], self.bias.size)
        stream = 2 * self.node.layer.index
        return BiasDescent(self.parts[0].filter, self.input_scale, self.to_scale, norm, stream, limit)

    def weight_descent(self, part: Part, clipping: Clipping) -> WeightDescent:
        moves = clipping.output_steps * self.output_scale * math.sqrt(self.bias.size)
        norm = min(
            clipping.largest_norm(self.weight_scales.tolist(), part.weights.size), moves / typical_norm(self.node)
        )
        return WeightDescent(part.filter, self.input_scale, self.to_scale, norm, 2 * self.node.layer.index + 1)

    def whole_weights(self, state: dict[Tensor, Array]) -> Array:
        weights = np.array(self.node.inputs[1].data)
        for part in self.parts:
            if part.weights.is_state:
                weights[..., part.channels if len(self.parts) > 1 else slice(None)] = state[part.weights]
        return weights


def typical_norm(node: Node) -> float:
    """Of the real inputs that one of a filter's outputs sums."""
    image, weights, bias = node.inputs
    assert image.quantization
    return math.sqrt(weights.size / bias.size) * _TYPICAL_STEPS * image.quantization.scale


def split_parameters(node: Node, trains_bias: bool, share: float, passes_gradient: bool) -> Parameters:
    """Trains the weights of that share of the input channels: those whose real weights have the largest norm."""
    op, (_, weights, bias) = node.op, node.inputs
    assert isinstance(op, Convolution | Depthwise) and weights.data is not None and bias.data is not None
    channels = op.window.channels
    count = math.ceil(round(share * channels, 6))
    name = f"layer{node.layer.index}"

    def tensor(role: str, data: Array, trained: bool) -> Tensor:
        if trained:
            return Tensor(f"{name}_{role}", data.shape, data.dtype, initial=data)
        return constant(f"{name}_{role}", data)

    def part(own: list[int], data: Array, trained: bool) -> Part:
        raw = replace(op, window=replace(op.window, channels=len(own)), requantization=None)
        return Part(tuple(own), raw, tensor("weights", np.ascontiguousarray(data), trained))

    everything = part(list(range(channels)), weights.data, count > 0)
    whole = Parameters(node, (everything,), tensor("bias", bias.data.ravel(), trains_bias), passes_gradient)
    if count in (0, channels):
        return whole
    if weights.shape[-1] != channels:
        raise RequestError(f"{node.layer} has groups or a depth multiplier; train all of its weights or none")
    scales = whole.weight_scales if isinstance(op, Depthwise) else whole.weight_scales.reshape(-1, 1, 1, 1)
    squares = np.square(weights.data * scales.astype(np.float64)).reshape(-1, channels)
    ranked = sorted(range(channels), key=lambda channel: -math.fsum(squares[:, channel]))
    frozen, trained = sorted(ranked[count:]), sorted(ranked[:count])
    parts = (part(frozen, weights.data[..., frozen], False), part(trained, weights.data[..., trained], True))
    return replace(whole, parts=parts)
