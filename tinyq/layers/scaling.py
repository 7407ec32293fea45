"""Scales, zero points and fused activations, formed as the interpreters form them."""

import math

import numpy as np

from tinyq.formula.expression import Expr, clamp
from tinyq.formula.fixed_point import quantize_multiplier, scale_fixed
from tinyq.graph import Tensor
from tinyq.layers.blockers import CALIBRATE, QUANTIZE_FULLY, REPLACE_LAYER, Refusal, require
from tinyq.layers.rounding import Rounding

MAX_MULTIPLIER = 2.0**30
LARGEST_FLOAT = float(np.finfo(np.float32).max)

_ACTIVATION_BOUNDS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


def float32(value: float) -> float:
    """Rounds to float32. Doing so after each + - * / on doubles gives float32 arithmetic, under any NumPy."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def round_away(value: float) -> int:
    """C's round(), saturating far outside every type's range."""
    return int(math.copysign(math.floor(min(abs(value), 2.0**40) + 0.5), value))


def type_range(dtype: np.dtype) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


def scale_and_zero(tensor: Tensor, may_vanish: bool = False) -> tuple[float, int]:
    """The tensor must be quantized, with one scale. Converters give an operand of all zeros a scale of 0."""
    quantization = tensor.quantization
    if quantization is None:
        raise Refusal("the operands are quantized", f"{tensor.dtype} with no scale", QUANTIZE_FULLY)
    require(len(quantization.scales) == 1, "only weights have a scale for each channel", tensor)
    require(
        may_vanish or quantization.scale > 0, "an activation's scale is positive", f"0 in {tensor.name!r}", CALIBRATE
    )
    return quantization.scale, quantization.zero_point


def require_one_type(*tensors: Tensor) -> None:
    types = dict.fromkeys(tensor.dtype.name for tensor in tensors)
    require(len(types) == 1, "the inputs have one type", " and ".join(types), QUANTIZE_FULLY)


def require_symmetric(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype == np.int16:
            _, zero = scale_and_zero(tensor, may_vanish=True)
            require(zero == 0, "int16 tensors have a zero point of 0", zero)


def require_same_scale(source: Tensor, output: Tensor) -> None:
    """Refuses, as the interpreters do, to pass stored values on where that would change their meaning."""
    if source.quantization and output.quantization:
        (scale, zero), (output_scale, output_zero) = (scale_and_zero(t, may_vanish=True) for t in (source, output))
        found = f"{scale:g} and {zero}, against {output_scale:g} and {output_zero}"
        same = abs(scale - output_scale) <= 1e-6 and zero == output_zero
        require(same, "inputs have the output's scale and zero point", found, QUANTIZE_FULLY)


def require_output_scale(output: Tensor, scale: float, zero: int) -> None:
    found = scale_and_zero(output)
    matches = abs(found[0] / scale - 1) <= 0.001 and found[1] == zero
    require(matches, f"the output has scale 1/{1 / scale:g} and zero point {zero}", f"{found[0]:g} and {found[1]}")


def activation_bounds(activation: str) -> tuple[float, float]:
    require(activation in _ACTIVATION_BOUNDS, "a fused activation is a kind of ReLU", activation, REPLACE_LAYER)
    return _ACTIVATION_BOUNDS[activation]


def float_range(activation: str) -> tuple[float, float]:
    """Even with no fused activation, the interpreters clamp infinities."""
    low, high = activation_bounds(activation)
    return max(low, -LARGEST_FLOAT), min(high, LARGEST_FLOAT)


def activation_range(activation: str, output: Tensor) -> tuple[int, int]:
    """The stored values between which a fused activation clamps."""
    lowest, highest = type_range(output.dtype)
    if activation == "NONE":
        return lowest, highest
    scale, zero = scale_and_zero(output)
    low, high = (zero + round_away(float32(bound / scale)) for bound in activation_bounds(activation))
    return max(low, lowest), min(high, highest)


def scale_ratio(rounding: Rounding, first: float, second: float, output: float) -> float:
    """first * second / output, in the precision that the rounding asks for."""
    return float32(float32(first * second) / output) if rounding.float32_ratios else first * second / output


def checked_multiplier(multiplier: float) -> tuple[int, int]:
    """`quantize_multiplier`, for a multiplier that shifts by less than an int32's width."""
    require(0 <= multiplier < MAX_MULTIPLIER, "a ratio of scales is below 2^30", f"{multiplier:.3g}", CALIBRATE)
    return quantize_multiplier(multiplier)


def rescale(x: Expr, multiplier: float) -> Expr:
    return scale_fixed(x, *checked_multiplier(multiplier))


def centred(x: Expr, tensor: Tensor) -> Expr:
    """A stored value of up to 16 bits less its zero point, as an int32."""
    return x.cast(np.int32) - scale_and_zero(tensor, may_vanish=True)[1]


def real_value(x: Expr, tensor: Tensor, may_vanish: bool = False) -> Expr:
    """The float32 that a stored value of up to 16 bits stands for. A float stands for itself."""
    return (
        x if tensor.dtype.kind == "f" else centred(x, tensor).cast(np.float32) * scale_and_zero(tensor, may_vanish)[0]
    )


def stored(x: Expr, output: Tensor, bounds: tuple[int, int] | None = None) -> Expr:
    """Adds the output's zero point to an int32 and clamps it, in the order that cannot overflow."""
    _, zero = scale_and_zero(output)
    low, high = bounds or type_range(output.dtype)
    return clamp(x, max(low - zero, -(2**31)), min(high - zero, 2**31 - 1)) + zero
