"""Every ONNX operator that tinyq accepts on computed values. Any standard one may be applied to constants."""

from dataclasses import dataclass
from functools import partial

from tinyq.formula import float_math
from tinyq.frontends.onnx import arithmetic, conditions, filters, movement, quantized, sequences
from tinyq.frontends.onnx.arithmetic import binary, curve, global_pool, reduction, unary
from tinyq.frontends.onnx.scope import Call, Translate

RUNTIME_DOMAIN = "com.microsoft"


@dataclass(frozen=True)
class Row:
    """`kind` is TFLite's name for the layer. One that `selects` passes quantized integers on as they are."""

    kind: str
    translate: Translate
    selects: bool = False


def _plain(kind: str) -> Row:
    return Row(kind, unary(kind))


def _binary(kind: str) -> Row:
    return Row(kind, binary(kind))


def _flags(kind: str) -> Row:
    return Row(kind, conditions.flags(kind))


_GELU = Row("GELU", curve(float_math.gelu, approximate="none"))

FLOAT_OPERATORS = {
    "Conv": Row("CONV_2D", filters.convolution),
    "ConvTranspose": Row("TRANSPOSE_CONV", filters.transpose_convolution),
    "Gemm": Row("FULLY_CONNECTED", filters.gemm),
    "MatMul": Row("BATCH_MATMUL", filters.matmul),
    "MaxPool": Row("MAX_POOL_2D", filters.max_pool, selects=True),
    "AveragePool": Row("AVERAGE_POOL_2D", filters.average_pool),
    "GlobalAveragePool": Row("MEAN", global_pool("MEAN")),
    "GlobalMaxPool": Row("REDUCE_MAX", global_pool("REDUCE_MAX"), selects=True),
    "LSTM": Row("LSTM", sequences.lstm),
    "GRU": Row("GRU", sequences.gru),
    "RNN": Row("RNN", sequences.rnn),
    "BatchNormalization": Row("BATCH_NORMALIZATION", arithmetic.batch_normalization),
    "LayerNormalization": Row("LAYER_NORMALIZATION", arithmetic.layer_normalization),
    "InstanceNormalization": Row("INSTANCE_NORMALIZATION", arithmetic.instance_normalization),
    "Softmax": Row("SOFTMAX", arithmetic.softmax("SOFTMAX", beta=1.0)),
    "LogSoftmax": Row("LOG_SOFTMAX", arithmetic.softmax("LOG_SOFTMAX")),
    "ReduceMean": Row("MEAN", reduction("MEAN")),
    "ReduceSum": Row("SUM", reduction("SUM")),
    "ReduceMax": Row("REDUCE_MAX", reduction("REDUCE_MAX"), selects=True),
    "ReduceMin": Row("REDUCE_MIN", reduction("REDUCE_MIN"), selects=True),
    "ReduceL2": Row("REDUCE_L2", arithmetic.euclidean_norm),
    "ArgMax": Row("ARG_MAX", arithmetic.arg_extreme("ARG_MAX"), selects=True),
    "ArgMin": Row("ARG_MIN", arithmetic.arg_extreme("ARG_MIN"), selects=True),
    "Add": _binary("ADD"),
    "Sum": _binary("ADD"),
    "Sub": _binary("SUB"),
    "Mul": _binary("MUL"),
    "Div": _binary("DIV"),
    "Max": _binary("MAXIMUM"),
    "Min": _binary("MINIMUM"),
    "PRelu": _binary("PRELU"),
    "Pow": Row("POW", arithmetic.power),
    "Relu": _plain("RELU"),
    "Clip": Row("CLIP", arithmetic.clip, selects=True),
    "LeakyRelu": Row("LEAKY_RELU", arithmetic.leaky_relu),
    "Sigmoid": _plain("LOGISTIC"),
    "Tanh": _plain("TANH"),
    "HardSwish": _plain("HARD_SWISH"),
    "HardSigmoid": Row("HARD_SIGMOID", curve(arithmetic.hard_sigmoid, alpha=0.2, beta=0.5)),
    "Elu": Row("ELU", curve(arithmetic.selu, alpha=1.0)),
    "Selu": Row("SELU", curve(arithmetic.selu, alpha=1.6732632, gamma=1.050701)),
    "Gelu": _GELU,
    "Erf": Row("ERF", curve(float_math.erf)),
    "Softplus": Row("SOFTPLUS", curve(arithmetic.softplus)),
    "Mish": Row("MISH", curve(lambda x: x * float_math.tanh(arithmetic.softplus(x)))),
    "Swish": Row("SWISH", curve(lambda x, alpha: x / (float_math.exp(x * -alpha) + 1), alpha=1.0)),
    "Reciprocal": Row("RECIPROCAL", curve(lambda x: 1 / x)),
    "Exp": _plain("EXP"),
    "Log": _plain("LOG"),
    "Sqrt": _plain("SQRT"),
    "Abs": _plain("ABS"),
    "Neg": _plain("NEG"),
    "Equal": _flags("EQUAL"),
    "Greater": _flags("GREATER"),
    "GreaterOrEqual": _flags("GREATER_EQUAL"),
    "Less": _flags("LESS"),
    "LessOrEqual": _flags("LESS_EQUAL"),
    "And": _flags("LOGICAL_AND"),
    "Or": _flags("LOGICAL_OR"),
    "Not": _flags("LOGICAL_NOT"),
    "IsNaN": Row("NOT_EQUAL", conditions.is_nan),
    "Where": Row("SELECT_V2", conditions.where),
    "Reshape": Row("RESHAPE", movement.reshape, selects=True),
    "Flatten": Row("RESHAPE", movement.flatten, selects=True),
    "Squeeze": Row("SQUEEZE", movement.squeeze, selects=True),
    "Unsqueeze": Row("EXPAND_DIMS", movement.unsqueeze, selects=True),
    "Identity": Row("RESHAPE", Call.value, selects=True),
    "Dropout": Row("RESHAPE", movement.dropout),
    "Transpose": Row("TRANSPOSE", movement.transpose, selects=True),
    "Slice": Row("STRIDED_SLICE", movement.strided_slice, selects=True),
    "Split": Row("SPLIT", movement.split, selects=True),
    "Gather": Row("GATHER", movement.gather, selects=True),
    "Concat": Row("CONCATENATION", movement.concatenate, selects=True),
    "Expand": Row("BROADCAST_TO", movement.expand, selects=True),
    "Pad": Row("PAD", movement.pad, selects=True),
    "Resize": Row("RESIZE", movement.resize, selects=True),
    "DepthToSpace": Row("DEPTH_TO_SPACE", movement.depth_to_space, selects=True),
    "SpaceToDepth": Row("SPACE_TO_DEPTH", movement.space_to_depth, selects=True),
    f"{RUNTIME_DOMAIN}.Gelu": _GELU,
    "QuantizeLinear": Row("QUANTIZE", quantized.quantize),
    f"{RUNTIME_DOMAIN}.QuantizeLinear": Row("QUANTIZE", quantized.quantize),
}


def _qlinear(name: str, inputs: int) -> Row:
    row = FLOAT_OPERATORS[name]
    return Row(row.kind, (quantized.of_one if inputs == 1 else quantized.of_two)(row.translate))


# These look at their inputs' types themselves.
INTEGER_OPERATORS = {
    "Shape": Row("SHAPE", movement.shape_of),
    "Size": Row("SHAPE", movement.size_of),
    "Cast": Row("CAST", quantized.cast),
    "DequantizeLinear": Row("DEQUANTIZE", quantized.dequantize),
    "QLinearConv": Row("CONV_2D", quantized.convolution),
    "QLinearMatMul": _qlinear("MatMul", 2),
    f"{RUNTIME_DOMAIN}.DequantizeLinear": Row("DEQUANTIZE", quantized.dequantize),
    f"{RUNTIME_DOMAIN}.QGemm": Row("FULLY_CONNECTED", quantized.gemm),
    f"{RUNTIME_DOMAIN}.QLinearConcat": Row("CONCATENATION", quantized.concatenate),
    f"{RUNTIME_DOMAIN}.QLinearSoftmax": Row("SOFTMAX", quantized.softmax),
    **{f"{RUNTIME_DOMAIN}.QLinear{name}": _qlinear(name, 2) for name in ("Add", "Mul")},
    **{f"{RUNTIME_DOMAIN}.QLinear{name}": _qlinear(name, 1) for name in ("Sigmoid", "LeakyRelu", "GlobalAveragePool")},
    f"{RUNTIME_DOMAIN}.QLinearAveragePool": Row(
        "AVERAGE_POOL_2D", quantized.of_one(partial(filters.average_pool, overhang_is_padding=True))
    ),
}
OPERATORS = FLOAT_OPERATORS | INTEGER_OPERATORS
