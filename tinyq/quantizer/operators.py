"""The integer operators that tflite-micro and LiteRT both have, and what they ask of their scales."""

from tinyq.frontends.network import FILTERS, SELECTIONS
from tinyq.graph import Quantization

COMPARISONS = frozenset({"EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"})
_NARROW = COMPARISONS | {
    "GATHER", "MIRROR_PAD", "RESIZE_BILINEAR", "HARD_SWISH", "ELU", "LOG_SOFTMAX", "L2_NORMALIZATION", "ARG_MAX",
    "ARG_MIN", "REDUCE_MAX", "REDUCE_MIN",
}  # fmt: skip
_EITHER = FILTERS | {
    "BATCH_MATMUL", "ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM", "SELECT_V2", "PRELU", "RELU",
    "RELU6", "LEAKY_RELU", "LOGISTIC", "TANH", "RSQRT", "SOFTMAX", "MEAN", "SUM",
    "AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_NEAREST_NEIGHBOR", "RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE",
    "PAD", "PADV2", "CONCATENATION", "PACK", "BROADCAST_TO",
}  # fmt: skip
# The bits that each kind's activations may have.
INTEGER_OPERATORS = dict.fromkeys(_NARROW, (8,)) | dict.fromkeys(_EITHER, (8, 16))

KEEP_SCALE = SELECTIONS | {"AVERAGE_POOL_2D", "RESIZE_BILINEAR", "MAXIMUM", "MINIMUM", "SELECT_V2", "RELU6"}

_PROBABILITY, _SIGNED_UNIT = Quantization((2.0**-8,), -128), Quantization((2.0**-7,))
FIXED_SCALES = {
    ("LOGISTIC", 8): _PROBABILITY,
    ("SOFTMAX", 8): _PROBABILITY,
    ("TANH", 8): _SIGNED_UNIT,
    ("L2_NORMALIZATION", 8): _SIGNED_UNIT,
    ("LOG_SOFTMAX", 8): Quantization((2.0**-4,), 127),
    **{(kind, 16): Quantization((2.0**-15,)) for kind in ("LOGISTIC", "SOFTMAX", "TANH")},
}
MOST_JOINED = 10  # inputs of tflite-micro's CONCATENATION
