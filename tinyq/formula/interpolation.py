"""The tables of 513 entries with which TFLite interpolates a function of an int16."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tinyq.formula.expression import Expr, lookup

_STEPS = 512


def interpolation_table(
    function: Callable[[NDArray], NDArray], span: float, zero_point: int, real: type, output_span: float = 2
) -> NDArray:
    """A table for inputs that cover `span`, by default of Q0.15 results.

    Each entry takes half of the error midway to the next. A few depend on the float type, `real`, and on the order of
    the steps, which is TFLite's.
    """

    def ends(span: float, zero_point: int) -> NDArray:
        return real(span) / real(65535) * np.array([-32768 - zero_point, 32767 - zero_point], real)

    def scaled(points: NDArray) -> NDArray:
        return function(points.astype(np.float64)).astype(real) * (real(65536) / np.diff(ends(output_span, 0)))

    def rounded(values: NDArray) -> NDArray:
        return np.trunc(values.astype(np.float64) + np.copysign(0.5, values)).astype(real)

    bounds = ends(span, zero_point)
    step = np.diff(bounds) / real(_STEPS)
    points = bounds[0] + np.arange(_STEPS + 1, dtype=real) * step
    samples = rounded(scaled(points[:-1]))
    errors = rounded((scaled(points[1:]) + samples) / 2) - rounded(scaled(points[:-1] + step / 2))
    return np.append(samples - rounded(errors / 2), rounded(scaled(bounds[1:]))).clip(-32768, 32767).astype(np.int16)


def interpolate(table: NDArray, x: Expr) -> Expr:
    """The table's function of an int32 in the range of an int16."""
    index = (x >> 7) + _STEPS // 2
    low, high = (lookup(table, entry).cast(np.int32) for entry in (index, index + 1))
    return low + ((high - low) * (x & 127) + 64 >> 7)
