"""The Fourier transform of real samples.

2n samples are taken as n complex points. These are put in digit-reversed order, and each stage of butterflies then
merges short transforms into longer ones. A last step unmixes the even samples' spectrum from the odd ones'.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyq.formula.butterflies import butterfly, end_step, mirror_step, root_count
from tinyq.formula.expression import Formula
from tinyq.graph import Array, Node, Operator, Rows
from tinyq.ops.signal.spectrum import frame_rows

LONGEST_FFT = 16384


def radices(length: int) -> tuple[int, ...] | None:
    """Those of the stages for so many samples, the last stage's first. None if there is no such transform."""
    if length % 2 or not 4 <= length <= LONGEST_FFT:
        return None
    found, rest = [], length // 2
    for radix in (4, 2, 3, 5):
        while rest % radix == 0:
            found.append(radix)
            rest //= radix
    return tuple(found) if rest == 1 else None


@dataclass(frozen=True, eq=False)
class RealFft(Operator):
    """Along the last axis, from samples to length / 2 + 1 bins as (real, imaginary) pairs, or back.

    Too few samples are padded with zeros. Either way an integer result is divided by `length`, and a float one is not.
    """

    length: int
    dtype: np.dtype
    inverse: bool = False

    @property
    def points(self) -> int:
        return self.length // 2

    def stages(self) -> Iterator[tuple[int, int]]:
        """The radix of each, and the length of the transforms that it merges."""
        span = 1
        for radix in reversed(radices(self.length) or ()):
            yield radix, span
            span *= radix

    @cached_property
    def places(self) -> Array:
        """Where each point goes before the first stage."""
        return np.arange(self.points).reshape(radices(self.length) or ()).transpose().ravel()

    @cached_property
    def twiddles(self) -> Array:
        return self._on_circle(-2 * math.pi * index / self.points for index in range(self.points))

    @cached_property
    def mirror_twiddles(self) -> Array:
        """For bins 1 to points / 2."""
        return self._on_circle(-math.pi * (k / self.points + 0.5) for k in range(1, self.points // 2 + 1))

    def _on_circle(self, angles: Iterable[float]) -> Array:
        pairs = np.array([(math.cos(angle), math.sin(-angle if self.inverse else angle)) for angle in angles])
        if self.dtype.kind != "f":
            pairs = np.floor(0.5 + np.iinfo(self.dtype).max * pairs)
        return pairs.astype(self.dtype)

    def rows(self, node: Node) -> Rows | None:
        return frame_rows(node)

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        frames = inputs[0].reshape(-1, inputs[0].shape[-1])
        if self.inverse:
            result = self._transform(self._mixed(frames.reshape(len(frames), -1, 2)))
        else:
            padded = np.pad(frames, ((0, 0), (0, self.length - frames.shape[1])))
            result = self._unmixed(self._transform(padded.reshape(len(frames), -1, 2)))
        return [result.reshape(len(inputs[0]), -1)]

    def _transform(self, points: Array) -> Array:
        data = np.empty_like(points)
        data[:, self.places] = points
        for radix, span in self.stages():
            legs = data.reshape(-1, radix, span, 2).swapaxes(0, 1)
            steps = np.arange(span) * (self.points // (radix * span))
            twiddles = (self.twiddles[steps * leg] for leg in range(1, radix))
            roots = (self.twiddles[self.points // radix * (index + 1)] for index in range(root_count(radix)))
            legs[:] = _apply(butterfly(self.dtype, radix, self.inverse), *legs, *twiddles, *roots)
        return data

    def _mirrored(self, source: Array, count: int) -> Array:
        result, low = np.zeros((len(source), count, 2), self.dtype), np.arange(1, self.points // 2 + 1)
        step, high = mirror_step(self.dtype, self.inverse), self.points - low
        result[:, low], result[:, high] = _apply(step, source[:, low], source[:, high], self.mirror_twiddles)
        return result

    def _unmixed(self, points: Array) -> Array:
        bins = self._mirrored(points, self.points + 1)
        (bins[:, [0, -1], 0],) = _apply(end_step(self.dtype, False), points[:, 0])
        return bins

    def _mixed(self, bins: Array) -> Array:
        points = self._mirrored(bins, self.points)
        (points[:, 0],) = _apply(end_step(self.dtype, True), bins[:, [0, -1], 0])
        return points


def _apply(formula: Formula, *numbers: Array) -> list[Array]:
    """Each number and each result has (real, imaginary) along its last axis."""
    parts = formula.evaluate(*(number[..., part] for number in numbers for part in (0, 1)))
    return [np.stack(parts[at : at + 2], axis=-1) for at in range(0, len(parts), 2)]
