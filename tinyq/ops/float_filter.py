"""Convolutions and dense layers of float32. They are no `Filter`, whose sums may be taken in any order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.formula.expression import Formula, clamp
from tinyq.graph import Array, Node, Operator, Rows
from tinyq.ops.window import Window


@dataclass(frozen=True, eq=False)
class FloatFilter(Operator):
    """Starts from 0, adds the rounded products by row, column and channel, then the bias, and clamps to any `bounds`.

    The inputs are the image, the weights and the bias. Weights are laid out as a Convolution's, or if `depthwise`, as a
    Depthwise's. Padding adds nothing.
    """

    window: Window
    bounds: tuple[float, float] | None
    groups: int = 1
    depthwise: bool = False

    @property
    def finish(self) -> Formula:
        bounds = self.bounds
        return Formula.of(lambda a, b: clamp(a + b, *bounds) if bounds else a + b, a=np.float32, b=np.float32)

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        (images, weights, bias), window = inputs, self.window
        depth, pixels = window.channels // self.groups, window.output_pixels
        weights = weights.swapaxes(1, 4) if self.depthwise else weights
        weights = weights.reshape(len(weights), 1, self.groups, -1, window.taps, depth)
        weights = weights.transpose(4, 5, 0, 1, 2, 3).copy()  # by tap and then by channel, as they are added
        sums = np.zeros((max(len(images), weights.shape[2]), pixels, *weights.shape[-2:]), np.float32)
        # Zeros can stand for padding unless they meet an infinity.
        insides = window.tap_views(np.ones_like(images[:1], bool), False)
        with np.errstate(all="ignore"):
            for view, inside, tap in zip(window.tap_views(images, 0), insides, weights, strict=True):
                values = view.reshape(len(view), pixels, self.groups, depth)
                counts = np.isfinite(tap).all() or inside[..., 0].reshape(1, pixels, 1, 1)
                for channel in range(depth):
                    np.add(sums, values[..., channel, None] * tap[channel], out=sums, where=counts)
        return self.finish.evaluate(sums.reshape(len(sums), pixels, -1), bias.reshape(len(bias), 1, -1))

    def rows(self, node: Node) -> Rows:
        return self.window.rows(node)

    def macs(self, node: Node) -> int:
        return self.window.output_pixels * node.inputs[1].size
