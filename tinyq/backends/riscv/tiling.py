"""How a convolution is cut into register tiles, and how its constants are laid out for them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinyq.backends.riscv.patches import Patches
from tinyq.backends.riscv.scaling import Constants, Form, Scaling, pack_records
from tinyq.backends.riscv.strips import SPLIT_ORDER
from tinyq.graph import Array
from tinyq.integers import ceil_div, round_up

_DENSE_UNROLL = 8


class Loop(NamedTuple):
    """A patch's steps: some in line, then a loop over groups of them, and then some more in line."""

    head: int
    trips: int
    group: int
    tail: int


@dataclass(frozen=True)
class Tiling:
    """`blocks` tiles of `pixels` by `channels` outputs lie side by side in pixels of `output_channels`.

    A block's record holds its biases, its weights in the order of use, its multipliers and its shifts. If `uniform`,
    one multiplier and its shifts stand before all the records instead.
    """

    scaling: Scaling
    patches: Patches
    pixels: int
    channels: int
    blocks: int
    output_channels: int
    word_aligned: bool  # the outputs of each tile
    uniform: bool
    ragged: bool  # whether a run may end in part of a tile
    loop_instructions: int  # how far to unroll

    @property
    def lines(self) -> int:
        """The rows of sums in a tile. A pixel of int16 has one for its low bytes and one for its high bytes."""
        return self.pixels * self.scaling.input_bytes

    @property
    def row_steps(self) -> int:
        return ceil_div(self.patches.span, self.scaling.lanes)

    @property
    def steps(self) -> int:
        return self.patches.rows * self.row_steps

    @property
    def pixel_bytes(self) -> int:
        return self.output_channels * self.scaling.item_bytes

    @property
    def header_bytes(self) -> int:
        return round_up(4 + self.scaling.shift_bytes) if self.uniform else 0

    @property
    def scales_offset(self) -> int:
        """The multipliers' offset in a record."""
        return 4 * self.channels + round_up(self.steps * self.scaling.lanes * self.channels)

    @property
    def record_bytes(self) -> int:
        scale_bytes = 0 if self.uniform or self.scaling.form is Form.RAW else 4 + self.scaling.shift_bytes
        return self.scales_offset + round_up(scale_bytes * self.channels)

    @property
    def constant_bytes(self) -> int:
        return self.header_bytes + self.blocks * self.record_bytes

    @property
    def is_by_columns(self) -> bool:
        """Whether steps go down a patch's columns. One loop then covers the patch, with its shorter side in line."""
        return 1 < self.patches.rows <= self.row_steps

    @property
    def input_strides(self) -> list[int]:
        """From each step's inputs to the next one's. The list repeats."""
        patches, step_bytes = self.patches, self.scaling.lanes * self.scaling.input_bytes
        if patches.rows == 1:
            return [step_bytes]
        count, inner, outer = self.row_steps, step_bytes, patches.row_stride
        if self.is_by_columns:
            count, inner, outer = patches.rows, outer, inner
        return [inner] * (count - 1) + [outer - (count - 1) * inner]

    @property
    def rings(self) -> tuple[int, int]:
        """The registers for inputs and for weights. A side with one for each operand is held, and the other streams.

        With SIMD a load must be three cycles ahead of its use, so the rings are longer beside a short side.
        """
        lines, channels = self.lines, self.channels
        if not self.scaling.simd:
            return (lines, 2) if channels > lines else (min(lines, 2), channels)
        if channels > 4:
            return 2 * lines, 4
        if channels > 2:
            return 3 if lines == 3 else 2, channels
        return max(lines, 2), 2 * channels

    @property
    def registers(self) -> int:
        """Two pointers and the sums need registers throughout. The operands and the scaler take turns at the rest."""
        operands = sum(self.rings) + (0 if self.scaling.simd else 2)
        return 2 + self.lines * self.channels + max(operands, 6 + self.scaling.shifts_left)

    @cached_property
    def loop(self) -> Loop:
        """With SIMD, the last step stands after the loop, since it must not load ahead."""
        products = self.lines * self.channels * (1 if self.scaling.simd else 2)
        in_line = self.loop_instructions // (products + self.lines + self.channels)
        tail, period = int(self.scaling.simd), len(self.input_strides)
        if self.scaling.simd:
            sides = zip((self.lines, self.channels), self.rings, strict=True)
            period = math.lcm(period, *(ring // math.gcd(count, ring) for count, ring in sides))
            # A loop's own instructions fit in the slots that the products leave free, so a short one is as fast.
            group = period * (2 if period == 1 and in_line > 3 else 1)
        else:
            most = max(_DENSE_UNROLL if self.pixels == 1 and in_line > 3 else in_line, period)
            group = min(range(most - most % period, most // 2, -period), key=lambda size: self.steps % size)
        trips, head = divmod(self.steps - tail, group)
        is_short = trips < 1 if self.pixels == 1 else trips < 2 or self.steps <= in_line
        return Loop(self.steps - tail, 0, 0, tail) if is_short else Loop(head, trips, group, tail)

    @property
    def rounds(self) -> int:
        """Trips of a dense layer's inner loop, which are an argument, so that layers of other sizes share the code."""
        return self.loop.trips if self.pixels == self.patches.rows == 1 else 0

    def pack(self, constants: Constants, first_channel: int) -> Array:
        own, lanes = slice(first_channel, first_channel + self.blocks * self.channels), self.scaling.lanes
        weights: Array = constants.weights[own].reshape(-1, self.patches.rows, self.patches.span)
        weights = np.pad(weights, ((0, 0), (0, 0), (0, -self.patches.span % lanes)))
        if self.is_by_columns:
            weights = weights.reshape(len(weights), self.patches.rows, -1, lanes).transpose(0, 2, 1, 3)
        steps = weights.reshape(self.blocks, self.channels, -1, lanes).transpose(0, 2, 1, 3)
        biases = constants.biases[own]
        if self.scaling.input_bytes > 1:
            steps = steps[..., SPLIT_ORDER]
            biases = (biases + 128 * constants.weights[own].sum(axis=(1, 2, 3), dtype=np.int64)).astype("<i4")
        fields = [biases.reshape(self.blocks, -1), pack_records(steps)]
        scales = constants.multipliers[own], constants.shifts[own]
        if self.uniform:
            return np.concatenate([pack_records(*(field[:1] for field in scales)), pack_records(*fields)], axis=None)
        return pack_records(
            *fields, *(field.reshape(self.blocks, field.size // self.blocks) for field in scales)
        ).ravel()
