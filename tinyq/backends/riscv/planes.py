"""Depthwise filters work on one channel at a time, gathered into a padded plane where a word holds several taps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyq.backends.riscv.scaling import Constants, Form, Scaling, pack_records
from tinyq.graph import Array
from tinyq.integers import round_up
from tinyq.ops.window import Axis

_RESIDENT_WEIGHTS = {True: 8, False: 9}  # registers, with SIMD and without
TAPS_AT_ONCE = 4  # words of one kernel row


@dataclass(frozen=True)
class Planes:
    """Of `y`, only the kernel, stride and dilation count: heights and vertical padding are arguments.

    A channel's record holds its bias, its multiplier, its kernel rows and its shifts. For SIMD, a kernel row is whole
    words of the input's type.
    """

    scaling: Scaling
    y: Axis
    x: Axis
    channels: int
    multiplier: int
    zero_point: int
    tile_rows: int
    tile_columns: int  # at most
    count: int = 1  # planes that are gathered together: one, or all the channels of a word

    @property
    def pitch(self) -> int:
        return round_up(self.x.extent(self.x.output_size) * self.scaling.input_bytes)

    @property
    def column_stride(self) -> int:
        """The bytes from one output's window to the next one's."""
        return self.x.stride * self.scaling.input_bytes

    @property
    def reach_bytes(self) -> int:
        return self.x.reach * self.scaling.input_bytes

    @property
    def columns(self) -> range:
        """The image's columns that any window reads. Cropped taps can leave the padding negative."""
        return self.x.row_use.span(range(self.x.output_size))

    @property
    def row_bytes(self) -> int:
        """The planes take turns row by row, so each lies at a fixed distance from the first."""
        return self.count * self.pitch

    @property
    def kernel_row_bytes(self) -> int:
        """For SIMD, dilation is spelled out as weights of zero."""
        return round_up(self.reach_bytes) if self.scaling.simd else self.x.kernel

    @property
    def weights_offset(self) -> int:
        return 4 if self.scaling.form is Form.RAW else 8

    @property
    def shifts_offset(self) -> int:
        return self.weights_offset + self.y.kernel * self.kernel_row_bytes - self.hides_shift

    @property
    def hides_shift(self) -> bool:
        """Whether the shift takes the last kernel row's spare byte, which then has to be cleared after loading."""
        return self.scaling.simd and self.keeps_weights and self.scaling.shift_bytes == 1 and self.reach_bytes % 4 > 0

    @property
    def record_bytes(self) -> int:
        return round_up(self.shifts_offset + self.scaling.shift_bytes)

    def pack(self, constants: Constants, kernels: Array) -> Array:
        """`kernels` is (channels, rows, columns)."""
        item_bytes = self.scaling.input_bytes
        spread = np.zeros((*kernels.shape[:2], self.kernel_row_bytes // item_bytes), f"<i{item_bytes}")
        step = self.x.dilation if self.scaling.simd else 1
        spread[:, :, : step * self.x.kernel : step] = kernels
        weights = spread.view(np.int8).reshape(len(spread), -1)[:, : self.shifts_offset - self.weights_offset]
        return pack_records(constants.biases, constants.multipliers, weights, constants.shifts).ravel()

    def reads(self, column: int) -> list[tuple[int, int]]:
        """(position, tap) for each multiply-add of an output with a kernel row. Words start on even bytes."""
        start, x = column * self.column_stride, self.x
        if not self.scaling.simd:
            return [(start + tap * x.dilation, tap) for tap in range(x.kernel)]
        skew, spacing = start % 2, x.dilation * self.scaling.input_bytes
        taps = sorted({(tap * spacing + skew) // 4 * 4 - skew for tap in range(x.kernel)})
        return [(start + tap, tap) for tap in taps]

    def _taps(self, columns: int) -> list[int]:
        return sorted({tap for column in range(columns) for _, tap in self.reads(column)})

    @cached_property
    def taps(self) -> list[int]:
        return self._taps(min(self.x.output_size, 2))

    @cached_property
    def keeps_weights(self) -> bool:
        """Whether a channel's weights stay in registers. That shapes the records, so the width has no say."""
        words = len(self._taps(2))
        return self.y.kernel * words <= _RESIDENT_WEIGHTS[self.scaling.simd] and words <= TAPS_AT_ONCE

    def plane_bytes(self, rows: int) -> int:
        """The planes have room for the word after the last, which a SIMD tile may read."""
        return self.y.extent(rows) * self.row_bytes + 4
