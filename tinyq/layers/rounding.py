"""A rounding is the set of choices in which the interpreters' arithmetic differs. The defaults are tflite-micro's."""

from dataclasses import dataclass, replace

from tinyq.ops.requantization import Rule


@dataclass(frozen=True)
class Rounding:
    filter_rule: Rule | None = None  # None is fixed point, as wide as the bias
    dense_rule: Rule | None = None
    float_add: bool = False
    float32_ratios: bool = False  # scales are multiplied in float32, except for a convolution
    narrow_missing_bias: bool = False  # an int16 filter with no bias sums in int32
    relu6_rescales: bool = False
    float32_hard_swish: bool = False
    float_tables: bool = False  # an int8 logistic or tanh, or an int16 rsqrt, is a table of the float function
    float64_softmax_tables: bool = False
    short_lstm: bool = False  # an int8 LSTM's activations are worked out in 16 bits
    rounds_once: bool = False  # as in ONNX: a resize's positions, and a filter's `Requantization.rounding_once`
    unsigned: bool = False  # int8s stand for the uint8s of TensorFlow 1, whose averages, resizing and joins differ


_DESKTOP = Rounding(
    relu6_rescales=True, float32_hard_swish=True, float_tables=True, float64_softmax_tables=True, short_lstm=True
)
NAMED_ROUNDINGS = {
    "tflm": Rounding(),
    "tflite-runtime": replace(_DESKTOP, float32_ratios=True, narrow_missing_bias=True),
    "litert": replace(_DESKTOP, dense_rule=Rule.FLOAT64),
    "fpreq": Rounding(filter_rule=Rule.FLOAT32, float_add=True),
}


def for_uint8(rounding: Rounding) -> Rounding:
    """tflite-micro has no uint8 layers, so its place is taken by LiteRT."""
    desktop = rounding if rounding.float_tables else NAMED_ROUNDINGS["litert"]
    return replace(desktop, unsigned=True)
