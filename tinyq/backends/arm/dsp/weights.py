"""Lays out a convolution's weights and constants in the order that its tiles read them.

Two channels share each halfword, as 256 * high + low. SMLAD on the word as it is loaded sums 256 * high + low; one
SXTB16 then exposes the low channel for a second sum, and the difference of the two is 256 times the high channel's.
That halves the unpacking and needs no second register. It needs the high channel's sums to fit in 24 bits.
"""

from dataclasses import dataclass

import numpy as np

from tinyq.backends.analysis import Sums
from tinyq.backends.arm.dsp.rescaling import (
    Rescale,
    Rescaling,
    choose_one_rescaling,
    choose_rescaling,
    low_words,
    without_idle_weights,
)
from tinyq.graph import Array
from tinyq.ops.convolution import Filter

HIGH_GAIN = 8


@dataclass(frozen=True)
class TableLayout:
    """A table is its length in bytes, any shared constants, and then for each `lanes` channels: their starts, their
    weights, their addends or shifts, their multipliers and, if the last block steps back, the distance to the next."""

    lanes: int
    stored: int  # fewer than the lanes, if the layer has fewer channels
    steps_back: bool
    is_paired: bool  # otherwise a halfword is two plain bytes, which take an SXTB16 each
    is_shared: bool  # whether all even channels have the same constants, apart from their starts, and all odd ones
    is_short: bool  # whether the addends or shifts are int16
    rescale: Rescale

    @property
    def shared_words(self) -> int:
        return 2 * self.rescale.words * self.is_shared

    @property
    def constant_bytes(self) -> int:
        """In a block, after its weights."""
        return 0 if self.is_shared else self.lanes * (4 * self.rescale.words - 2 * self.is_short)


@dataclass(frozen=True, eq=False)
class Blocks:
    """Channels in blocks of `layout.lanes`, with their weights in the model's order."""

    layout: TableLayout
    weights: Array  # groups, blocks, lanes, weights
    constants: Array  # groups, blocks, lanes, words
    advances: Array  # in channels, for each block
    head: Array  # the rescaling's, which comes before the table's length and is not counted in it

    @property
    def count(self) -> int:
        return len(self.advances)

    def table_bytes(self, depth: int) -> int:
        """Of one group."""
        layout = self.layout
        block = layout.lanes * (4 + depth) + layout.constant_bytes + 4 * layout.steps_back
        return self.head.nbytes + 4 + 4 * layout.shared_words + self.count * block

    def table(self, order: list[int]) -> Array:
        """`order` gives the weight that meets each halfword of the input in turn, or -1 where that is noise."""
        layout, (groups, blocks) = self.layout, self.weights.shape[:2]
        weights = np.where(np.array(order) < 0, 0, self.weights[..., order])
        low, high, starts = weights[:, :, 0::2], weights[:, :, 1::2], self.constants[..., 0].copy()
        if layout.is_paired:
            starts[..., 1::2] += starts[..., 0::2]
        parts = [starts, _two_to_a_word(256 * high + (low if layout.is_paired else low & 0xFF)).swapaxes(2, 3)]
        if layout.constant_bytes and layout.rescale.words == 2:
            parts.append(_two_to_a_word(self.constants[..., 2]) if layout.is_short else self.constants[..., 2])
        if layout.constant_bytes:
            parts.append(self.constants[..., 1])
        if layout.steps_back:
            parts.append(np.tile(self.advances * layout.rescale.output_bytes, (groups, 1)))
        body = np.concatenate([part.reshape(groups, blocks, -1) for part in parts], axis=2).reshape(groups, -1)
        length = self.table_bytes(len(order)) - self.head.nbytes
        head = [*self.head.tolist(), length, *self.constants[0, 0, :2, 1:].ravel()[: layout.shared_words]]
        return low_words(np.concatenate([np.tile(head, (groups, 1)), body], axis=1))


def _two_to_a_word(halves: Array) -> Array:
    return halves[..., 0::2] & 0xFFFF | halves[..., 1::2] << 16


def arrange(
    op: Filter, filters: Array, bias: Array, input_bytes: int, lanes: int, lookup: Array | None
) -> Blocks | None:
    """`filters` are groups, channels, weights. A layer of one pixel keeps one multiplier, if it has only one."""
    compact = op.window.output_pixels == 1
    groups, channels, depth = filters.shape
    firsts = np.minimum(np.arange(0, channels, lanes), max(channels - lanes, 0))
    within = np.minimum(firsts[:, None] + np.arange(lanes), channels - 1)
    chosen = (np.arange(groups)[:, None, None] * channels + within).ravel()
    weights = filters.reshape(-1, depth)[chosen].astype(np.int64)
    sums = Sums.of(weights, bias[chosen], op.input_zero_point, input_bits=8 * input_bytes)
    scales = op.requantization.select(chosen) if op.requantization else None
    weights, sums = without_idle_weights(weights, sums, scales)

    def rescale(gain: int) -> Rescaling | None:
        gains = np.tile(np.array([0, gain], np.int64), len(chosen) // 2)
        if compact and scales and np.ptp(scales.scales) == 0 and (found := choose_one_rescaling(scales, sums, gains)):
            return found
        return choose_rescaling(scales, sums, gains)

    signs = _signs(weights, may_negate=scales is not None)
    rescaling = rescale(HIGH_GAIN) if signs is not None else None
    if rescaling and signs is not None and (signs[0::2] < 0).any() and not rescaling.code.may_negate_without_gain:
        rescaling = None
    is_paired = rescaling is not None
    if not (rescaling := rescaling or rescale(0)):
        return None
    rescaling = rescaling.followed_by(lookup)
    constants = rescaling.constants.copy()
    if is_paired and signs is not None:
        weights *= signs[:, None]
        constants[:, :2] *= signs[:, None]
    is_shared = compact and bool((constants[2:, 1:] == constants[:-2, 1:]).all())
    is_short = not is_shared and rescaling.code.words == 2 and bool((abs(constants[:, 2:]) < 2**15).all())
    steps_back = channels > lanes and channels % lanes > 0
    layout = TableLayout(lanes, min(lanes, channels), steps_back, is_paired, is_shared, is_short, rescaling.code)
    shape = (groups, len(firsts), lanes, -1)
    return Blocks(
        layout, weights.reshape(shape), constants.reshape(shape), np.diff(firsts, append=channels), rescaling.head
    )


def _signs(weights: Array, may_negate: bool) -> Array | None:
    """256 * -128 + low overflows a halfword if low is negative. Negating either channel usually gets round it."""
    low, high = weights[0::2], weights[1::2]
    signs = np.zeros((len(low), 2), np.int64)
    for low_sign, high_sign in ((1, 1), (1, -1), (-1, 1), (-1, -1))[: 4 if may_negate else 1]:
        halves = 256 * high_sign * high + low_sign * low
        fits = ((halves >= -(2**15)) & (halves < 2**15) & (low_sign * low < 128)).all(axis=1)
        signs[fits & (signs[:, 0] == 0)] = low_sign, high_sign
        if signs.all():
            return signs.ravel()
    return None
