"""What comes just before and after a Fourier transform: scaling, each bin's power, and sums over bands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinyq.formula.expression import Expr, Formula
from tinyq.graph import Array, Node, Operator, Rows, RowUse

LOWEST = -(2**15)


@dataclass(frozen=True)
class AutoScale(Operator):
    """Shifts int16 samples left as far as their peak allows, and gives the shift as a second output.

    Upstream keeps the peak in an int16, where that of -32768 is negative. The older C front end thus ignores such a
    sample, and shifts silence by 15. The signal operator (`restarts`) takes it as the peak, and so forgets all before
    it and any rise of negative samples just after it; it does not shift silence.
    """

    restarts: bool

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        samples = inputs[0].reshape(len(inputs[0]), -1)
        peaks = np.abs(samples).max(axis=1, initial=0)
        if self.restarts:
            for row in np.flatnonzero(samples.min(axis=1) == LOWEST):
                peaks[row] = _restarted_peak(samples[row].tolist())
        shifts = 15 - np.frexp(peaks.astype(np.float32))[1]
        if self.restarts:
            shifts[peaks <= 0] = 0
        return [(samples.astype(np.int32) << shifts[:, None]).astype(np.int16), shifts.astype(np.int32)]


def _restarted_peak(samples: list[int]) -> int:
    peak = 0
    for sample in samples:
        peak = sample if sample > peak or sample == LOWEST else max(peak, -sample)
    return peak


def frame_rows(node: Node) -> Rows | None:
    use = RowUse(math.prod(node.output.shape[:-1]))
    return Rows(use.rows, (use,), (use,)) if use.rows > 1 else None


@dataclass(frozen=True, eq=False)
class ComplexMap(Operator):
    """A formula of the real and the imaginary part of each number, which alternate along the input's last axis."""

    formula: Formula

    def rows(self, node: Node) -> Rows | None:
        return frame_rows(node)

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return self.formula.evaluate(inputs[0][..., ::2], inputs[0][..., 1::2])


class Energy(ComplexMap):
    """The squared magnitudes of int16 bins, as uint32."""

    def __init__(self) -> None:
        def square(part: Expr) -> Expr:
            wide = part.cast(np.int32)
            return (wide * wide).cast(np.uint32)

        super().__init__(Formula.of(lambda re, im: square(re) + square(im), re=np.int16, im=np.int16))


@dataclass(frozen=True, eq=False)
class Band:
    start: int
    weights: Array

    @staticmethod
    def of(row: Array) -> "Band":
        """A row of a matrix without the zeros at its ends, but with at least one weight."""
        used = np.flatnonzero(row) if row.any() else np.zeros(1, int)
        return Band(int(used[0]), row[used[0] : used[-1] + 1])


@dataclass(frozen=True, eq=False)
class BandSums(Operator):
    """A weighted sum of a stretch of the last axis for each band, in the output's type.

    Integers wrap, and floats are added in order, starting from zero.
    """

    bands: tuple[Band, ...]

    def rows(self, node: Node) -> Rows | None:
        return frame_rows(node)

    def macs(self, node: Node) -> int:
        return node.row_count * sum(band.weights.size for band in self.bands)

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        dtype = node.output.dtype
        values = inputs[0].astype(dtype)
        with np.errstate(all="ignore"):
            products = (values[..., b.start : b.start + b.weights.size] * b.weights.astype(dtype) for b in self.bands)
            return [np.stack([terms.cumsum(axis=-1)[..., -1] for terms in products], axis=-1) + dtype.type(0)]
