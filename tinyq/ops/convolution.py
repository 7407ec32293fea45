"""Everything that multiplies by weights. A dense layer is a 1x1 convolution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.graph import Array, Node, Operator, Rows
from tinyq.ops.requantization import Requantization
from tinyq.ops.window import Window


@dataclass(frozen=True, eq=False)
class Filter(Operator):
    """bias + sum(weight * (input - input_zero_point)), wrapping in the bias's type; padding adds nothing.

    The inputs are the image (int8 or int16), the int8 weights and the bias (int32 or int64). Weights and bias are
    usually constants, but may be state or activations. With no requantization, the accumulators are the output.
    Constant weights that had a zero point may be wide: int16s from -255 to 255.
    """

    window: Window
    input_zero_point: int
    requantization: Requantization | None

    def products(self, centred: Array, weights: Array) -> Array:
        """The sums of products for one set of weights, in the float type of both arguments."""
        raise NotImplementedError

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        images, weights, bias = inputs
        # Floats hold these integer sums exactly, in any order, and reach BLAS.
        largest_sum = node.inputs[1].size // node.inputs[2].size << (8 * images.itemsize + 6 + weights.itemsize)
        exact = np.float32 if largest_sum <= 1 << 24 else np.float64
        centred = np.subtract(images, self.input_zero_point, dtype=exact)
        if len(weights) == 1:
            sums = self.products(centred, weights[0].astype(exact))
        else:
            pairs = zip(np.broadcast_to(centred, (len(weights), *centred.shape[1:])), weights, strict=True)
            sums = np.concatenate([self.products(image[None], own.astype(exact)) for image, own in pairs])
        integers = sums.astype(bias.dtype) if exact is np.float32 else sums.astype(np.int64).astype(bias.dtype)
        accumulators = integers + bias.reshape(len(bias), 1, 1, -1)
        return [self.requantization.apply(accumulators) if self.requantization else accumulators]

    def rows(self, node: Node) -> Rows:
        return self.window.rows(node)

    def macs(self, node: Node) -> int:
        return self.window.output_pixels * node.inputs[1].size


@dataclass(frozen=True, eq=False)
class Convolution(Filter):
    """Weights are (output channels, kernel rows, kernel columns, input channels / groups)."""

    groups: int = 1

    def products(self, centred: Array, weights: Array) -> Array:
        window = self.window
        taps = list(window.tap_views(centred, 0))
        patches = np.stack(taps, axis=3) if len(taps) > 1 else taps[0]
        by_group = patches.reshape(-1, window.taps, self.groups, window.channels // self.groups).transpose(2, 0, 1, 3)
        filters = weights.reshape(self.groups, len(weights) // self.groups, -1)
        sums = by_group.reshape(self.groups, -1, filters.shape[2]) @ filters.transpose(0, 2, 1)
        return sums.transpose(1, 0, 2).reshape(len(centred), window.y.output_size, window.x.output_size, -1)


@dataclass(frozen=True, eq=False)
class Depthwise(Filter):
    """Weights are (1, kernel rows, kernel columns, output channels); output c reads input c // multiplier."""

    multiplier: int = 1

    def products(self, centred: Array, weights: Array) -> Array:
        window = self.window
        sums = np.zeros((len(centred), window.y.output_size, window.x.output_size, weights.shape[-1]), weights.dtype)
        for view, tap in zip(window.tap_views(centred, 0), weights.reshape(window.taps, -1), strict=True):
            sums += (view.repeat(self.multiplier, axis=3) if self.multiplier > 1 else view) * tap
        return sums


@dataclass(frozen=True, eq=False)
class FilterAndLookup(Operator):
    """A filter, each of whose int8 outputs is then replaced by its entry in a table, as by a Lookup."""

    filter: Filter
    table: Array

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return [self.table[self.filter.evaluate(node, inputs)[0].view(np.uint8)]]

    def rows(self, node: Node) -> Rows:
        return self.filter.rows(node)

    def macs(self, node: Node) -> int:
        return self.filter.macs(node)
