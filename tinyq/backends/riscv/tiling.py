"""How a convolution is cut into register tiles, and how its constants are laid out for them."""

from dataclasses import dataclass

import numpy as np

from tinyq.backends.riscv.patches import Patches
from tinyq.backends.riscv.scaling import Constants, Form, Scaling, pack_records
from tinyq.graph import Array
from tinyq.integers import ceil_div, round_up

DENSE_UNROLL = 8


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
        return 8 if self.uniform else 0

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
    def registers(self) -> int:
        """Two pointers and the sums need registers throughout. The operands and the scaler take turns at the rest."""
        operands = min(self.pixels, self.channels) + (2 if self.scaling.simd else 4)  # one side held, one streaming
        return 2 + self.pixels * self.channels + max(operands, 7 if self.scaling.form is Form.GENERAL else 6)

    @property
    def unroll(self) -> int:
        """The steps that are written in line."""
        products = self.pixels * self.channels * (1 if self.scaling.simd else 2)
        return self.loop_instructions // (products + self.pixels + self.channels)

    @property
    def rounds(self) -> int:
        """Trips of a dense layer's inner loop, if that is the only thing in which its inputs differ from others'."""
        is_plain = self.pixels == self.patches.rows == 1 and self.steps % DENSE_UNROLL == 0
        return self.steps // DENSE_UNROLL if is_plain and self.unroll >= DENSE_UNROLL // 2 else 0

    def pack(self, constants: Constants, first_channel: int) -> Array:
        own, lanes = slice(first_channel, first_channel + self.blocks * self.channels), self.scaling.lanes
        weights = constants.weights[own].reshape(-1, self.patches.rows, self.patches.span)
        weights = np.pad(weights, ((0, 0), (0, 0), (0, -self.patches.span % lanes)))
        steps = weights.reshape(self.blocks, self.channels, -1, lanes).transpose(0, 2, 1, 3)
        fields = [constants.biases[own].reshape(self.blocks, -1), pack_records(steps)]
        scales = constants.multipliers[own], constants.shifts[own]
        if self.uniform:
            return np.concatenate([pack_records(*(field[:1] for field in scales)), pack_records(*fields)], axis=None)
        return pack_records(
            *fields, *(field.reshape(self.blocks, field.size // self.blocks) for field in scales)
        ).ravel()
