"""Layer normalization along the last axis."""

import numpy as np

from tinyq.formula import float_math
from tinyq.formula.expression import Expr, maximum
from tinyq.formula.fixed_point import doubling_high_multiply, rounding_shift, widened
from tinyq.graph import Array, Tensor
from tinyq.layers.blockers import CALIBRATE, SHRINK, require
from tinyq.layers.builder import Builder, Output
from tinyq.layers.reductions import row_sums
from tinyq.layers.scaling import scale_and_zero, stored

_LONGEST = 1 << 15  # keeps a row's sum of squares within an int32


def _of_floats(b: Builder, source: Tensor, gain: Array, offset: Array, output: Tensor, epsilon: float) -> Tensor:
    depth, sums = source.shape[-1], row_sums(b, source, np.float32)
    means = b.map(lambda total: total / depth, [sums], b.temporary_like("mean", sums.shape, sums))
    squares = b.temporary_like("squares", source.shape, source)
    squares = b.map(lambda x, mean: (x - mean) * (x - mean), [source, means], squares)
    factors = b.temporary_like("factor", sums.shape, sums)
    b.map(lambda total: 1 / float_math.sqrt(total / depth + epsilon), [row_sums(b, squares, np.float32)], factors)
    operands = [source, means, factors, b.constant("gain", gain), b.constant("offset", offset)]
    return b.map(lambda x, mean, factor, times, plus: (x - mean) * factor * times + plus, operands, output)


def _inverse_root(x: Expr) -> Expr:
    """Halving and negating the exponent comes within 9%, and each of Newton's steps squares the error."""
    root = ((381 << 22) - (x.reinterpret(np.int32) >> 1)).reinterpret(np.float32)
    for _ in range(3):
        root = root * (1.5 - x * 0.5 * root * root)
    return root


def _of_bytes(b: Builder, source: Tensor, gain: Array, offset: Array, output: Tensor, epsilon: float) -> Tensor:
    """With sums S of x and Q of x^2 over d elements, the normalized value is (d x - S) / sqrt(d Q - S^2 + epsilon).

    The root is taken once for each row, in float. The rest is fixed point, good to about a thousandth of a step.
    """
    depth, scale, output_scale = source.shape[-1], scale_and_zero(source)[0], scale_and_zero(output)[0]
    require(depth <= _LONGEST, f"a normalized axis has at most {_LONGEST:,} elements", depth, SHRINK)
    gain, offset = (array.astype(np.float64) / output_scale for array in (gain, offset))
    # Before the gain, a value is below sqrt(d). After it, as many bits of fraction are kept as an int32 has room for.
    fraction = 28 - int(np.abs(gain).max() * depth**0.5 + np.abs(offset).max() + 1).bit_length()
    require(fraction >= 8, "the gain and offset suit the output's scale", f"{output_scale:g}", CALIBRATE)
    spare = 30 - (depth.bit_length() + 1) // 2
    squares = b.map(lambda x: x.cast(np.int32) * x.cast(np.int32), [source], b.temporary("x2", source.shape, np.int16))
    sums = row_sums(b, source, np.int32)

    def reciprocal(total: Expr, of_squares: Expr) -> Expr:
        spread = (widened(of_squares) * depth - widened(total) * widened(total)).cast(np.float32)
        return (_inverse_root(maximum(spread + epsilon * (depth / scale) ** 2, 1.001)) * 2.0**31).cast(np.int32)

    def finish(x: Expr, total: Expr, factor: Expr, times: Expr, plus: Expr) -> Expr:
        normal = (widened(x.cast(np.int32) * depth - total) * widened(factor) >> 31 - spare).cast(np.int32)
        return stored(rounding_shift(doubling_high_multiply(normal, times) + plus, fraction), output)

    factors = b.map(reciprocal, [sums, row_sums(b, squares, np.int32)], b.temporary_like("factor", sums.shape, sums))
    times, plus = gain * 2.0 ** (31 + fraction - spare), offset * 2.0**fraction
    constants = b.constant("gain", times.round().astype(np.int32)), b.constant("offset", plus.round().astype(np.int32))
    return b.map(finish, [source, sums, factors, *constants], output)


def normalize(b: Builder, source: Tensor, gain: Array, offset: Array, wanted: Output, *, epsilon: float) -> Tensor:
    """The source is float32 or int8. The gain and the offset are float32 in both cases."""
    output = b.output(wanted, source.shape, source)
    return (_of_floats if source.dtype == np.float32 else _of_bytes)(b, source, gain, offset, output, epsilon)
