"""One step of gradient descent on a tensor of integers. docs/training.md states the same arithmetic for users."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tinyq.formula.expression import Expr, Formula, clamp, maximum, minimum, select
from tinyq.graph import Array, Node, Operator
from tinyq.ops.convolution import Depthwise, Filter
from tinyq.ops.training.backward import group_count, ordered_products, ordered_sum

LARGEST_RATE = 1024.0
# A sum of squares that starts here absorbs subnormal terms, so a processor that flushes them to zero agrees.
FIRST_SQUARE = 2.0**-80
_GOLDEN_RATIO = 0x9E3779B9


def mixed(x: Expr) -> Expr:
    """MurmurHash3's finalizer of a uint32."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def _random_word(key: Expr, index: Expr) -> Expr:
    return mixed(key + index * _GOLDEN_RATIO)


def _clipped_rate(rate: Expr, squares: Expr) -> Expr:
    """rate / max(1, sqrt(squares)), by Newton's method. A rate that is negative, huge or no number counts as zero."""
    root = (0x5F3759DF - (squares.reinterpret(np.uint32) >> 1)).reinterpret(np.float32)
    for _ in range(3):
        root = root * (1.5 - squares * root * root * 0.5)
    bits = rate.reinterpret(np.uint32)
    sane = select(bits <= int(np.float32(LARGEST_RATE).view(np.uint32)), bits, 0).reinterpret(np.float32)
    return sane * select(squares > 1.0, root, 1.0)


def _random_fraction(key: Expr, index: Expr) -> Expr:
    return (_random_word(key, index) >> 16).cast(np.int32)


def _stepped_weight(value: Expr, step: Expr, limit: Expr, key: Expr, index: Expr) -> Expr:
    """The same as `_stepped` for an int8, in fewer instructions."""
    fixed = (clamp(step, -256.0, 256.0) * 65536.0).cast(np.int32)
    return clamp(value - ((fixed + _random_fraction(key, index)) >> 16), 0 - limit, limit)


def _stepped(value: Expr, step: Expr, limit: Expr, key: Expr, index: Expr) -> Expr:
    """value - step, rounded up or down at random so that it is right on average, and kept within +-limit."""
    bounded = clamp(step, -(2.0**29), 2.0**29)
    whole = bounded.cast(np.int32)
    fraction = ((bounded - whole.cast(np.float32)) * 65536.0).cast(np.int32)
    change = whole + ((fraction + _random_fraction(key, index)) >> 16)
    # Bounds on the change that cannot overflow; each is exact on the side where it can bind.
    return clamp(
        value - clamp(change, maximum(value, 0) - (2**31 - 1), minimum(value, 0) + (2**31 - 1)), 0 - limit, limit
    )


RANDOM_WORD = Formula.of(_random_word, key=np.uint32, index=np.uint32)
CLIPPED_RATE = Formula.of(_clipped_rate, rate=np.float32, squares=np.float32)
STEPPED, STEPPED_WEIGHT = (
    Formula.of(function, value=np.int32, step=np.float32, limit=np.int32, key=np.uint32, index=np.uint32)
    for function in (_stepped, _stepped_weight)
)


@dataclass(frozen=True, eq=False)
class Descent(Operator):
    """Moves a filter's parameter, in place, against its gradient in real units clipped to `largest_norm`.

    The inputs are the parameter, the shortened gradient of the accumulators, the reciprocals of the weights' scales,
    the learning rate and the step's key. The outputs are the parameter and a digest, the wrapping sum of the
    gradient's bits: the gradient is never stored, and rounding would hide a wrong one for thousands of steps.
    """

    stepped: ClassVar[Formula]
    filter: Filter
    input_scale: float
    limit: int
    largest_norm: float
    stream: int  # tells this parameter's random numbers from the others'

    @property
    def factors(self) -> tuple[np.float32, np.float32]:
        """Times a reciprocal scale, these take a sum to a real gradient, and a real step to a stored one."""
        raise NotImplementedError

    @property
    def square_factor(self) -> np.float32:
        return np.float32(1 / (self.largest_norm * self.largest_norm))

    def sums(self, inputs: Sequence[Array]) -> Array:
        """Over the output pixels in order, with a row for each output channel."""
        raise NotImplementedError

    def by_channel(self, parameter: Array) -> Array:
        """A view with a row for each output channel, which is the order of the norm's sum and the random numbers."""
        return parameter.reshape(parameter.shape[1], -1)

    def gradient(self, inputs: Sequence[Array]) -> Array:
        return self.sums(inputs) * (inputs[2].reshape(-1, 1) * self.factors[0])

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        parameter, _, reciprocals, rate, key = inputs[:5]
        gradient = self.gradient(inputs)
        flat = gradient.ravel()
        squares = ordered_sum(np.concatenate([np.full(1, FIRST_SQUARE, np.float32), flat * flat])) * self.square_factor
        steps = gradient * (CLIPPED_RATE.evaluate(rate, squares)[0] * self.factors[1] * reciprocals.reshape(-1, 1))
        indices = np.arange(flat.size, dtype=np.uint32).reshape(gradient.shape)
        (own_key,) = RANDOM_WORD.evaluate(key, self.stream)
        result = parameter.copy()
        self.by_channel(result)[:] = self.stepped.evaluate(
            self.by_channel(parameter), steps, self.limit, own_key, indices
        )[0]
        return [result, flat.view(np.uint32).sum(dtype=np.uint32, keepdims=True)]


class BiasDescent(Descent):
    stepped = STEPPED

    @property
    def factors(self) -> tuple[np.float32, np.float32]:
        return np.float32(1), np.float32(1 / self.input_scale)

    def sums(self, inputs: Sequence[Array]) -> Array:
        return ordered_sum(inputs[1].reshape(self.filter.window.output_pixels, -1, 1))


class WeightDescent(Descent):
    """Takes the filter's int8 input as a sixth operand."""

    stepped = STEPPED_WEIGHT

    @property
    def factors(self) -> tuple[np.float32, np.float32]:
        return np.float32(self.input_scale), np.float32(1)

    def sums(self, inputs: Sequence[Array]) -> Array:
        window, groups = self.filter.window, group_count(self.filter)
        pixels = window.output_pixels
        centred = inputs[5].astype(np.float32) - np.float32(self.filter.input_zero_point)
        taps = [view.reshape(pixels, groups, 1, -1) for view in window.tap_views(centred, 0)]
        sums = ordered_products(inputs[1].reshape(pixels, groups, -1, 1), np.concatenate(taps, axis=3))
        return sums.reshape(-1, sums.shape[2])

    def by_channel(self, parameter: Array) -> Array:
        if isinstance(self.filter, Depthwise):
            return parameter.reshape(self.filter.window.taps, -1).T
        return super().by_channel(parameter)

    def macs(self, node: Node) -> int:
        return 2 * self.filter.window.output_pixels * node.output.size
