"""Two-dimensional spectra of float32. A complex tensor is two real ones."""

from collections.abc import Sequence

import numpy as np

from tinyq.formula.expression import Expr
from tinyq.formula.float_math import inverse_root
from tinyq.graph import Tensor
from tinyq.layers.blockers import require
from tinyq.layers.builder import Builder, Output, check_shape
from tinyq.layers.filters import dense
from tinyq.layers.signal.spectra import real_fft


def _down_columns(b: Builder, pairs: Tensor, length: int) -> Tensor:
    """Transforms (batch, rows, bins, 2) along its rows, as one product with a matrix."""
    batch, rows, bins, _ = pairs.shape
    check_shape((2 * length, 2 * rows), pairs.dtype)
    angles = 2 * np.pi / length * (np.outer(range(length), range(rows)) % length)
    matrix = np.kron(np.cos(angles), np.eye(2)) + np.kron(np.sin(angles), [[0, 1], [-1, 0]])
    sums = dense(b, b.transpose(pairs, (0, 2, 1, 3)), b.constant("waves", matrix.astype(np.float32)), None, Output())
    return b.transpose(b.reshape(sums, (batch, bins, length, 2)), (0, 2, 1, 3))


def real_fft_2d(b: Builder, source: Tensor, lengths: Sequence[int], wanted: Output) -> list[Tensor]:
    """The last two axes are cut or padded to `lengths`. Gives the real parts and the imaginary ones."""
    require(len(source.shape) >= 2 and min(lengths) > 0, "a spectrum is of the last two axes", f"{source}, {lengths}")
    (*leading, rows, columns), bins = source.shape, lengths[1] // 2 + 1
    if rows > lengths[0] or columns > lengths[1]:
        rows, columns = min(rows, lengths[0]), min(columns, lengths[1])
        source = b.slice(source, {len(leading): range(rows), len(leading) + 1: range(columns)})
    pairs = real_fft(b, source, Output(), fft_length=lengths[1])
    if lengths[0] > 1:
        pairs = _down_columns(b, b.reshape(pairs, (pairs.size // (rows * bins * 2), rows, bins, 2)), lengths[0])
    last, shape = len(pairs.shape) - 1, (*leading, lengths[0], bins)
    return [
        b.slice(pairs, {last: range(part, pairs.shape[last], 2)}, b.output(wanted, shape, source)) for part in (0, 1)
    ]


def magnitude(b: Builder, real: Tensor, imaginary: Tensor, wanted: Output) -> Tensor:
    """A spectrum has many bins, so the root is Newton's for 1 / sqrt(x), in float32 and with no division."""

    def length(x: Expr, y: Expr) -> Expr:
        square = x * x + y * y
        inverse = inverse_root(square, 2)
        root = square * inverse
        return root + (square - root * root) * inverse * 0.5

    return b.map(length, [real, imaginary], b.output(wanted, real.shape, real))
