"""The steps of a Fourier transform, as formulas of (real, imaginary) pairs of int16, int32 or float32.

Each rounds where KISS FFT does, since tflite-micro's results are that library's. Integers are fractions of their full
scale: a step divides its inputs by their number, so that sums fit, and whatever still overflows wraps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinyq.formula.expression import Expr, Formula
from tinyq.formula.float_math import negative


@dataclass(frozen=True)
class _Complex:
    """Integers are held at twice their width, so `stored` says where they wrap."""

    real: Expr
    imaginary: Expr
    dtype: np.dtype

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imaginary + other.imaginary, self.dtype)

    def __sub__(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imaginary - other.imaginary, self.dtype)

    def __mul__(self, other: _Complex) -> _Complex:
        real = self.real * other.real - self.imaginary * other.imaginary
        return _Complex(real, self.real * other.imaginary + self.imaginary * other.real, self.dtype).rounded()

    def each(self, function: Callable[[Expr], Expr]) -> _Complex:
        return _Complex(function(self.real), function(self.imaginary), self.dtype)

    def rounded(self) -> _Complex:
        bits = 8 * self.dtype.itemsize - 1
        return self if self.dtype.kind == "f" else self.each(lambda x: x + (1 << bits - 1) >> bits)

    def times(self, factor: Expr | int) -> _Complex:
        return self.each(lambda x: x * factor).rounded()

    def share(self, count: int) -> _Complex:
        return self if self.dtype.kind == "f" else self.times(np.iinfo(self.dtype).max // count)

    def stored(self) -> _Complex:
        return self.each(lambda x: x.cast(self.dtype).cast(x.dtype))

    def halved(self) -> _Complex:
        return self.each(lambda x: x * 0.5 if self.dtype.kind == "f" else x.cast(np.int32).cast(x.dtype) >> 1)

    def conjugate(self) -> _Complex:
        flipped = negative(self.imaginary) if self.dtype.kind == "f" else 0 - self.imaginary
        return _Complex(self.real, flipped, self.dtype)

    def plus_turned(self, other: _Complex) -> _Complex:
        """self + i * other"""
        return _Complex(self.real - other.imaginary, self.imaginary + other.real, self.dtype)

    def minus_turned(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.imaginary, self.imaginary - other.real, self.dtype)


def _formula(function: Callable[..., Sequence[_Complex]], dtype: np.dtype, count: int) -> Formula:
    wide = dtype if dtype.kind == "f" else np.dtype(f"i{2 * dtype.itemsize}")

    def of_parts(*parts: Expr) -> list[Expr]:
        numbers = (_Complex(parts[at].cast(wide), parts[at + 1].cast(wide), dtype) for at in range(0, len(parts), 2))
        return [part.cast(dtype) for result in function(*numbers) for part in (result.real, result.imaginary)]

    return Formula.of(of_parts, **{f"{part}{index}": dtype for index in range(count) for part in ("re", "im")})


def _radix3(a: _Complex, b: _Complex, c: _Complex, third: _Complex) -> list[_Complex]:
    total = b + c
    middle, side = a - total.halved(), (b - c).times(third.imaginary)
    return [a + total, middle.plus_turned(side), middle.minus_turned(side)]


def _radix4(a: _Complex, b: _Complex, c: _Complex, d: _Complex, inverse: bool) -> list[_Complex]:
    even_sum, even_difference, odd_sum, odd_difference = a + c, a - c, b + d, b - d
    behind, ahead = even_difference.minus_turned(odd_difference), even_difference.plus_turned(odd_difference)
    return [even_sum + odd_sum, ahead if inverse else behind, even_sum - odd_sum, behind if inverse else ahead]


def _radix5(points: Sequence[_Complex], fifth: _Complex, two_fifths: _Complex) -> list[_Complex]:
    a, b, c, d, e = points
    outer, inner, outer_gap, inner_gap = b + e, c + d, b - e, c - d
    near = a + outer.times(fifth.real) + inner.times(two_fifths.real)
    far = a + outer.times(two_fifths.real) + inner.times(fifth.real)
    near_side = outer_gap.times(fifth.imaginary) + inner_gap.times(two_fifths.imaginary)
    far_side = outer_gap.times(two_fifths.imaginary) - inner_gap.times(fifth.imaginary)
    results = near.plus_turned(near_side), far.plus_turned(far_side), far.minus_turned(far_side)
    return [a + (outer + inner), *results, near.minus_turned(near_side)]


def root_count(radix: int) -> int:
    """How many of the radix's own roots of unity, from the first on, its butterfly is told."""
    return radix // 2 * (radix % 2)


@cache
def butterfly(dtype: np.dtype, radix: int, inverse: bool) -> Formula:
    """Transforms 2, 3, 4 or 5 points. It takes them, a twiddle factor for each but the first, and then its roots."""

    def transform(*numbers: _Complex) -> list[_Complex]:
        first, *others = (point.share(radix) for point in numbers[:radix])
        points = [first, *(point * twiddle for point, twiddle in zip(others, numbers[radix:], strict=False))]
        roots = numbers[2 * radix - 1 :]
        match points:
            case [a, b]:
                return [a + b, a - b]
            case [a, b, c]:
                return _radix3(a, b, c, *roots)
            case [a, b, c, d]:
                return _radix4(a, b, c, d, inverse)
        return _radix5(points, *roots)

    return _formula(transform, dtype, 2 * radix - 1 + root_count(radix))


@cache
def mirror_step(dtype: np.dtype, inverse: bool) -> Formula:
    """Turns bins k and n - k of the transform of n pairs of samples into those of the 2n samples, or back.

    It takes the two bins and a twiddle factor.
    """

    def step(low: _Complex, high: _Complex, twiddle: _Complex) -> list[_Complex]:
        low, high = low.share(2), high.conjugate().stored().share(2)
        even, odd = (low + high).stored(), ((low - high).stored() * twiddle).stored()
        if inverse:
            return [even + odd, (even - odd).conjugate()]
        mirrored = _Complex(even.real - odd.real, odd.imaginary - even.imaginary, dtype)
        return [(even + odd).halved(), mirrored.halved()]

    return _formula(step, dtype, 3)


@cache
def end_step(dtype: np.dtype, inverse: bool) -> Formula:
    """Likewise between bin 0 of the pairs and the real parts of the samples' first and last bins."""

    def step(ends: _Complex) -> list[_Complex]:
        ends = ends if inverse else ends.share(2)
        mixed = _Complex(ends.real + ends.imaginary, ends.real - ends.imaginary, dtype)
        return [mixed.stored().share(2) if inverse else mixed]

    return _formula(step, dtype, 1)
