"""The parts of TFLite's schema that tinyq reads: type names, operator names and operator options."""

from typing import Any, NamedTuple

import numpy as np
from tflite.BuiltinOperator import BuiltinOperator
from tflite.BuiltinOptions import BuiltinOptions
from tflite.TensorType import TensorType


def _members(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_NAMES = _members(BuiltinOperator)
OPTIONS_NAMES = _members(BuiltinOptions)
TYPE_NAMES = {number: name.lower() for number, name in _members(TensorType).items()} | {19: "int2"}

# The newest version that LiteRT has of each operator that tinyq takes, if it has more than one.
_BY_NEWEST_VERSION = {
    2: "COS DEPTH_TO_SPACE DIV EXP FLOOR_MOD GREATER L2_NORMALIZATION LEAKY_RELU LESS_EQUAL LOG LOG_SOFTMAX RANGE "
    "REDUCE_PROD SELECT_V2 SIGN SIN SPACE_TO_DEPTH SQRT SQUARED_DIFFERENCE SQUEEZE SUM",
    3: "ARG_MAX ARG_MIN AVERAGE_POOL_2D FLOOR_DIV GELU GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD "
    "REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT SPLIT_V TANH TILE TOPK_V2",
    4: "BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO MAXIMUM MINIMUM NOT_EQUAL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR "
    "REVERSE_V2 SELECT SOFTMAX SPACE_TO_BATCH_ND SVDF UNIDIRECTIONAL_SEQUENCE_LSTM",
    5: "ABS EMBEDDING_LOOKUP EQUAL FILL PACK SPLIT SUB TRANSPOSE_CONV",
    6: "ADD DYNAMIC_UPDATE_SLICE GATHER_ND PAD PADV2 QUANTIZE UNPACK",
    7: "CONCATENATION DEPTHWISE_CONV_2D",
    8: "CONV_2D GATHER MUL SLICE STRIDED_SLICE",
    9: "CAST DEQUANTIZE TRANSPOSE",
    14: "FULLY_CONNECTED",
}
NEWEST_VERSIONS = {kind: version for version, kinds in _BY_NEWEST_VERSION.items() for kind in kinds.split()}

PADDINGS = ("SAME", "VALID")
ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")


class Field(NamedTuple):
    """`code` is a struct code, "text" or "integers". An enumeration is read as one of its `names`.

    A deprecated field has no name.
    """

    name: str
    code: str = "i"
    default: Any = 0
    names: tuple[str, ...] = ()

    def stored(self, value: Any) -> Any:
        if self.code in ("text", "integers"):
            return value.encode() if self.code == "text" else np.array(value, np.int32)
        return self.names.index(value) if self.names else value


def _flag(name: str) -> Field:
    return Field(name, "?", False)


_PADDING = Field("padding", "b", 0, PADDINGS)
_ACTIVATION = Field("activation", "b", 0, ACTIVATIONS)
_SLIDING = (_PADDING, Field("stride_w"), Field("stride_h"))
_DILATION = (Field("dilation_w", default=1), Field("dilation_h", default=1))
_BIAS_TYPE = Field("bias_type", "b")
_CORNERS = (_flag("align_corners"), _flag("half_pixel_centers"))
_MASKS = tuple(Field(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis"))
_POOL = ("Pool2DOptions", (*_SLIDING, Field("filter_w"), Field("filter_h"), _ACTIVATION))
_REDUCER = ("ReducerOptions", (_flag("keep_dims"),))

# For each operator, its table of options and that table's first fields, in the order of their slots.
OPTIONS: dict[str, tuple[str, tuple[Field, ...]]] = {
    "ADD": ("AddOptions", (_ACTIVATION,)),
    "ARG_MAX": ("ArgMaxOptions", (Field("output_type", "b"),)),
    "ARG_MIN": ("ArgMinOptions", (Field("output_type", "b"),)),
    "AVERAGE_POOL_2D": _POOL,
    "BATCH_MATMUL": ("BatchMatMulOptions", (_flag("adj_x"), _flag("adj_y"))),
    "CALL_ONCE": ("CallOnceOptions", (Field("init_subgraph_index"),)),
    "CONCATENATION": ("ConcatenationOptions", (Field("axis"), _ACTIVATION)),
    "CONV_2D": ("Conv2DOptions", (*_SLIDING, _ACTIVATION, *_DILATION, _BIAS_TYPE)),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", (*_SLIDING, Field("depth_multiplier"), _ACTIVATION, *_DILATION)),
    "DEPTH_TO_SPACE": ("DepthToSpaceOptions", (Field("block_size"),)),
    "DIV": ("DivOptions", (_ACTIVATION,)),
    "FULLY_CONNECTED": (
        "FullyConnectedOptions",
        (
            _ACTIVATION,
            Field("weights_format", "b"),
            _flag("keep_num_dims"),
            _flag("asymmetric_quantize_inputs"),
            _BIAS_TYPE,
        ),
    ),
    "GATHER": ("GatherOptions", (Field("axis"), Field("batch_dims"))),
    "GELU": ("GeluOptions", (_flag("approximate"),)),
    "IF": ("IfOptions", (Field("then_subgraph_index"), Field("else_subgraph_index"))),
    "L2_NORMALIZATION": ("L2NormOptions", (_ACTIVATION,)),
    "LEAKY_RELU": ("LeakyReluOptions", (Field("alpha", "f", 0.0),)),
    "MAX_POOL_2D": _POOL,
    "MEAN": _REDUCER,
    "MIRROR_PAD": ("MirrorPadOptions", (Field("mode", "b", 0, ("REFLECT", "SYMMETRIC")),)),
    "MUL": ("MulOptions", (_ACTIVATION,)),
    "PACK": ("PackOptions", (Field("values_count"), Field("axis"))),
    "REDUCE_ALL": _REDUCER,
    "REDUCE_ANY": _REDUCER,
    "REDUCE_MAX": _REDUCER,
    "REDUCE_MIN": _REDUCER,
    "RESHAPE": ("ReshapeOptions", (Field("new_shape", "integers", ()),)),
    "RESIZE_BILINEAR": ("ResizeBilinearOptions", (Field(""), Field(""), *_CORNERS)),
    "RESIZE_NEAREST_NEIGHBOR": ("ResizeNearestNeighborOptions", _CORNERS),
    "REVERSE_SEQUENCE": ("ReverseSequenceOptions", (Field("seq_dim"), Field("batch_dim"))),
    "SHAPE": ("ShapeOptions", (Field("output_type", "b"),)),
    "SOFTMAX": ("SoftmaxOptions", (Field("beta", "f", 0.0),)),
    "SPACE_TO_DEPTH": ("SpaceToDepthOptions", (Field("block_size"),)),
    "SPLIT": ("SplitOptions", (Field("num_splits"),)),
    "SPLIT_V": ("SplitVOptions", (Field("num_splits"),)),
    "SQUEEZE": ("SqueezeOptions", (Field("squeeze_dims", "integers", ()),)),
    "STRIDED_SLICE": ("StridedSliceOptions", (*_MASKS, _flag("offset"))),
    "SUB": ("SubOptions", (_ACTIVATION,)),
    "SUM": _REDUCER,
    "SVDF": ("SVDFOptions", (Field("rank"), _ACTIVATION)),
    "TRANSPOSE_CONV": ("TransposeConvOptions", (*_SLIDING, _ACTIVATION, _BIAS_TYPE)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (
        "UnidirectionalSequenceLSTMOptions",
        (
            _ACTIVATION,
            Field("cell_clip", "f", 0.0),
            Field("proj_clip", "f", 0.0),
            _flag("time_major"),
            _flag("asymmetric_quantize_inputs"),
            _flag("diagonal_recurrent_tensors"),
        ),
    ),
    "UNPACK": ("UnpackOptions", (Field("num"), Field("axis"))),
    "VAR_HANDLE": ("VarHandleOptions", (Field("container", "text", ""), Field("shared_name", "text", ""))),
    "WHILE": ("WhileOptions", (Field("cond_subgraph_index"), Field("body_subgraph_index"))),
}
