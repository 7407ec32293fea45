"""One step of gradient descent on a tensor of integers. docs/training.md states the same arithmetic for users."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.formula.expression import Expr, Formula, clamp, maximum, minimum, select
from tinyq.formula.float_math import bits_of, inverse_root
from tinyq.graph import Array, Node, Operator
from tinyq.ops.convolution import Depthwise, Filter
from tinyq.ops.training.backward import group_count, ordered_sum

LARGEST_RATE = 1024.0
# A sum of squares that starts here absorbs subnormal terms, so a processor that flushes them to zero agrees.
FIRST_SQUARE = 2.0**-80
GOLDEN_RATIO = 0x9E3779B9
_SMALLEST_SCALE = 2.0**-40  # a channel with a smaller one is dead, and is left as it is
WEIGHT_LIMIT = 127


def mixed(x: Expr) -> Expr:
    """MurmurHash3's finalizer of a uint32."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def _random_word(key: Expr, index: Expr) -> Expr:
    return mixed(key + index * GOLDEN_RATIO)


def _clipped_rate(rate: Expr, squares: Expr) -> Expr:
    """rate / max(1, sqrt(squares)). A rate that is negative, huge or no number counts as zero."""
    bits = rate.reinterpret(np.uint32)
    sane = select(bits <= bits_of(LARGEST_RATE), bits, 0).reinterpret(np.float32)
    return sane * select(squares > 1.0, inverse_root(squares, 3), 1.0)


def _reciprocal(multiplier: Expr, to_scale: Expr) -> Expr:
    scale = multiplier * to_scale
    return select(scale < _SMALLEST_SCALE, 0.0, 1 / maximum(scale, _SMALLEST_SCALE))


def _stepped_bias(value: Expr, total: Expr, to_step: Expr, limit: Expr, random: Expr) -> Expr:
    """value - step, rounded up or down at random so that it is right on average, and kept within +-limit."""
    step = clamp(total.cast(np.float32) * to_step, -(2.0**29), 2.0**29)
    whole = step.cast(np.int32)
    fraction = ((step - whole.cast(np.float32)) * 65536.0).cast(np.int32)
    change = whole + ((fraction + (random >> 16).cast(np.int32)) >> 16)
    # Bounds on the change that cannot overflow; each is exact on the side where it can bind.
    return clamp(
        value - clamp(change, maximum(value, 0) - (2**31 - 1), minimum(value, 0) + (2**31 - 1)), 0 - limit, limit
    )


def _stepped_weight(value: Expr, total: Expr, to_fixed: Expr, bound: Expr, random: Expr) -> Expr:
    """The same for an int8, whose step fits in fixed point once the sum is bounded."""
    fixed = (clamp(total, 0 - bound, bound).cast(np.float32) * to_fixed).cast(np.int32)
    moved = clamp(value - ((fixed + (random >> 16).cast(np.int32)) >> 16), -128, WEIGHT_LIMIT)
    return maximum(moved, -WEIGHT_LIMIT).cast(np.int8)


RANDOM_WORD = Formula.of(_random_word, key=np.uint32, index=np.uint32)
CLIPPED_RATE = Formula.of(_clipped_rate, rate=np.float32, squares=np.float32)
# Averages over about 64 steps, but rises at once for a sample far above the average, such as the first.
RUNNING_MEAN = Formula.of(
    lambda mean, squares: maximum(mean * (63 / 64) + squares * (1 / 64), squares * (1 / 8)),
    mean=np.float32,
    squares=np.float32,
)
RECIPROCAL = Formula.of(_reciprocal, multiplier=np.float32, to_scale=np.float32)
STEPPED_BIAS = Formula.of(
    _stepped_bias, value=np.int32, total=np.int32, to_step=np.float32, limit=np.int32, random=np.uint32
)
# A step of 256 saturates any weight, so neither the factor nor the sum need be larger than it takes to make one.
TO_FIXED = Formula.of(lambda to_step: minimum(to_step, 256.0) * 65536.0, to_step=np.float32)
BOUND = Formula.of(
    lambda to_fixed: (2.0**24 / maximum(to_fixed, 2.0**-7 + 2.0**-30)).cast(np.int32) + 1, to_fixed=np.float32
)
STEPPED_WEIGHT = Formula.of(
    _stepped_weight, value=np.int32, total=np.int32, to_fixed=np.float32, bound=np.int32, random=np.uint32
)


@dataclass(frozen=True, eq=False)
class Descent(Operator):
    """Moves a filter's parameter, in place, against its gradient in real units clipped to `largest_norm`.

    The inputs are the parameter, the narrowed gradient of the filter's sums and its unit, the layer's multipliers, the
    learning rate and the step's key. The outputs are the parameter and the gradient's squared norm, which is there to
    be verified: the gradient is never stored, and rounding would hide a wrong one for thousands of steps.

    Where that second output is state, and the last input too, it is a running mean, and the clipping goes by it.
    """

    filter: Filter
    input_scale: float
    to_scale: float  # takes a channel's multiplier to its weights' scale
    largest_norm: float
    stream: int  # tells this parameter's random numbers from the others'

    @property
    def factors(self) -> tuple[np.float32, np.float32]:
        """Over the weights' scale, these take a sum of units to a real gradient, and a real step to a stored one."""
        raise NotImplementedError

    @property
    def square_factor(self) -> np.float32:
        return np.float32(1 / (self.largest_norm * self.largest_norm))

    def sums(self, inputs: Sequence[Array]) -> Array:
        """Over the output pixels, as int32, with a row for each output channel."""
        raise NotImplementedError

    def stepped(self, values: Array, sums: Array, to_step: Array, random: Array) -> Array:
        """The last two have an entry for each row."""
        raise NotImplementedError

    def by_channel(self, parameter: Array) -> Array:
        """A view with a row for each output channel, which is the order of the norm's sum and the random numbers."""
        return parameter.reshape(parameter.shape[1], -1)

    def channel_factors(self, inputs: Sequence[Array]) -> tuple[Array, Array]:
        """For each row, what takes its sums to real gradients, and the reciprocal of its weights' scale."""
        (reciprocals,) = RECIPROCAL.evaluate(inputs[3].reshape(-1, 1), self.to_scale)
        return inputs[2] * self.factors[0] * reciprocals, reciprocals

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        parameter, _, _, _, rate, key = inputs[:6]
        sums, (to_real, reciprocals) = self.sums(inputs), self.channel_factors(inputs)
        by_row = ordered_sum(np.square(sums.astype(np.float32)).T)[:, None] * to_real * to_real
        squares = ordered_sum(np.concatenate([np.full((1, 1), FIRST_SQUARE, np.float32), by_row]))
        if node.outputs[1].is_state:
            (squares,) = RUNNING_MEAN.evaluate(inputs[-1], squares)
        clipped = CLIPPED_RATE.evaluate(rate, squares * self.square_factor)[0] * self.factors[1]
        (random,) = RANDOM_WORD.evaluate(RANDOM_WORD.evaluate(key, self.stream)[0], np.arange(len(sums))[:, None])
        result = parameter.copy()
        to_step = to_real * clipped * reciprocals
        self.by_channel(result)[:] = self.stepped(self.by_channel(parameter), sums, to_step, random)
        return [result, squares]


@dataclass(frozen=True, eq=False)
class BiasDescent(Descent):
    limit: int

    @property
    def factors(self) -> tuple[np.float32, np.float32]:
        return np.float32(1), np.float32(1 / self.input_scale)

    def sums(self, inputs: Sequence[Array]) -> Array:
        return inputs[1].reshape(self.filter.window.output_pixels, -1, 1).sum(axis=0, dtype=np.int32)

    def stepped(self, values: Array, sums: Array, to_step: Array, random: Array) -> Array:
        return STEPPED_BIAS.evaluate(values, sums, to_step, self.limit, random)[0]


class WeightDescent(Descent):
    """Takes the filter's int8 input as a seventh operand."""

    @property
    def factors(self) -> tuple[np.float32, np.float32]:
        return np.float32(self.input_scale), np.float32(1)

    def sums(self, inputs: Sequence[Array]) -> Array:
        window, groups = self.filter.window, group_count(self.filter)
        shape = window.output_pixels, groups, -1
        centred = np.subtract(inputs[6], self.filter.input_zero_point, dtype=np.float64)
        patches = np.concatenate([view.reshape(shape) for view in window.tap_views(centred, 0)], axis=2)
        sums = inputs[1].astype(np.float64).reshape(shape).transpose(1, 2, 0) @ patches.swapaxes(0, 1)
        return sums.reshape(-1, sums.shape[2]).astype(np.int32)

    def stepped(self, values: Array, sums: Array, to_step: Array, random: Array) -> Array:
        """Along a row, the random word goes up by the golden ratio. Each is then as uniform as the first."""
        (to_fixed,) = TO_FIXED.evaluate(to_step)
        words = random + np.arange(sums.shape[1], dtype=np.uint32) * np.uint32(GOLDEN_RATIO)
        return STEPPED_WEIGHT.evaluate(values, sums, to_fixed, *BOUND.evaluate(to_fixed), words)[0]

    def by_channel(self, parameter: Array) -> Array:
        if isinstance(self.filter, Depthwise):
            return parameter.reshape(self.filter.window.taps, -1).T
        return super().by_channel(parameter)

    def macs(self, node: Node) -> int:
        return 2 * self.filter.window.output_pixels * node.output.size
