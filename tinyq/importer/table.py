"""Every operator that tinyq accepts. The manual's table is generated from this one."""

import operator
from functools import partial

from tinyq.formula import float_math
from tinyq.formula.expression import Expr, clamp, maximum
from tinyq.importer import (
    activations,
    arithmetic,
    batch_matmul,
    conditions,
    conversions,
    curves,
    filters,
    lstm,
    movement,
    pools,
    reductions,
    resizing,
    shapes,
    softmax,
    svdf,
    transpose_convolution,
    variables,
)
from tinyq.importer.activations import QuantizedUnary, Unary
from tinyq.importer.builder import Lowering

_INT8 = ("int8",)
_QUANTIZED = ("int8", "int16")
_MOVABLE = ("int8", "int16", "int32", "int64", "float32", "bool")
_FLOAT = ("float32",)
_INT8_OR_FLOAT = ("int8", "float32")
_REAL = ("int8", "int16", "float32")
_NUMERIC = ("int8", "int16", "int32", "float32")
_BOOL = ("bool",)
_COMPARABLE = ("int8", "int32", "int64", "float32")


def _unary(
    of_float: Unary, quantized: QuantizedUnary | None = None, types: tuple[str, ...] = _FLOAT, limits: str = ""
) -> Lowering:
    return Lowering(partial(activations.lower_unary, of_float=of_float, quantized=quantized), types, limits)


def _tabulated(function: Unary) -> Lowering:
    limits = "int8 as LiteRT has it; tflite-micro has only float32"
    return _unary(function, partial(curves.tabulate, function=function), _INT8_OR_FLOAT, limits)


def _predicate(function: arithmetic.Binary, types: tuple[str, ...] = _COMPARABLE) -> Lowering:
    return Lowering(partial(conditions.lower_predicate, function=function), types)


LOWERINGS: dict[str, Lowering] = {
    "CONV_2D": Lowering(filters.lower_convolution, _QUANTIZED, "any stride, dilation and groups"),
    "DEPTHWISE_CONV_2D": Lowering(filters.lower_depthwise, _QUANTIZED, "any stride, dilation and depth multiplier"),
    "FULLY_CONNECTED": Lowering(filters.lower_fully_connected, _QUANTIZED),
    "AVERAGE_POOL_2D": Lowering(pools.lower_average_pool, _REAL),
    "MAX_POOL_2D": Lowering(pools.lower_max_pool, _REAL),
    "MEAN": Lowering(partial(reductions.lower_sum, mean=True), _REAL),
    "SUM": Lowering(reductions.lower_sum, _REAL),
    "REDUCE_MAX": Lowering(reductions.lower_reduce_max, _REAL),
    "REDUCE_MIN": Lowering(reductions.lower_reduce_min, _REAL),
    "ARG_MAX": Lowering(reductions.lower_arg_max, _REAL),
    "ARG_MIN": Lowering(partial(reductions.lower_arg_max, smallest=True), _REAL),
    "L2_NORMALIZATION": Lowering(reductions.lower_l2_normalization, _INT8, "at most 8,192 along the last axis"),
    "SOFTMAX": Lowering(softmax.lower_softmax, _REAL, "int8 may give int16"),
    "LOG_SOFTMAX": Lowering(softmax.lower_log_softmax, _INT8_OR_FLOAT),
    "ADD": Lowering(arithmetic.lower_add, _NUMERIC),
    "SUB": Lowering(partial(arithmetic.lower_add, subtract=True), _NUMERIC),
    "MUL": Lowering(arithmetic.lower_mul, _NUMERIC),
    "DIV": Lowering(
        arithmetic.lower_div,
        _INT8_OR_FLOAT,
        "an int8 divisor of 0 counts as one step; a tiny quotient is 0, where the interpreters overflow",
    ),
    "ADD_N": Lowering(arithmetic.lower_add_n, _FLOAT),
    "SQUARED_DIFFERENCE": Lowering(arithmetic.lower_squared_difference, _NUMERIC),
    "MAXIMUM": Lowering(partial(arithmetic.lower_extreme, largest=True), _NUMERIC),
    "MINIMUM": Lowering(partial(arithmetic.lower_extreme, largest=False), _NUMERIC),
    "PRELU": Lowering(arithmetic.lower_prelu, _REAL),
    "EQUAL": _predicate(Expr.equals, (*_COMPARABLE, "bool")),
    "NOT_EQUAL": _predicate(conditions.differ, (*_COMPARABLE, "bool")),
    "LESS": _predicate(operator.lt),
    "LESS_EQUAL": _predicate(operator.le),
    "GREATER": _predicate(operator.gt),
    "GREATER_EQUAL": _predicate(operator.ge),
    "LOGICAL_AND": _predicate(operator.and_, _BOOL),
    "LOGICAL_OR": _predicate(operator.or_, _BOOL),
    "LOGICAL_NOT": Lowering(conditions.lower_not, _BOOL),
    "SELECT": Lowering(partial(conditions.lower_select, broadcasts=False), _NUMERIC, main_input=1),
    "SELECT_V2": Lowering(partial(conditions.lower_select, broadcasts=True), _NUMERIC, main_input=1),
    "RELU": _unary(lambda x: maximum(x, 0), activations.relu, _REAL),
    "RELU6": _unary(lambda x: clamp(x, 0, 6), activations.relu6, _REAL),
    "RELU_N1_TO_1": _unary(lambda x: clamp(x, -1, 1), activations.relu_n1_to_1, _INT8_OR_FLOAT),
    "LEAKY_RELU": Lowering(activations.lower_leaky_relu, _REAL),
    "ELU": _unary(float_math.elu, curves.elu, _INT8_OR_FLOAT),
    "HARD_SWISH": _unary(activations.float_hard_swish, activations.hard_swish, _INT8_OR_FLOAT),
    "LOGISTIC": _unary(curves.float_logistic, curves.logistic, _REAL),
    "TANH": _unary(float_math.tanh, curves.tanh, _REAL),
    "GELU": Lowering(curves.lower_gelu, _INT8, "as LiteRT has it"),
    "ABS": _unary(float_math.absolute, activations.absolute, _REAL),
    "RSQRT": _unary(lambda x: 1 / float_math.sqrt(x), curves.rsqrt, _INT8_OR_FLOAT, "a negative int8 gives 127"),
    "SQRT": _unary(float_math.sqrt),
    "SQUARE": _unary(lambda x: x * x),
    "NEG": _unary(float_math.negative),
    "EXP": _tabulated(float_math.exp),
    "LOG": _tabulated(float_math.log),
    "FLOOR": _unary(float_math.floor),
    "CEIL": _unary(float_math.ceiling),
    "ROUND": _unary(float_math.nearest_even),
    "RESIZE_NEAREST_NEIGHBOR": Lowering(resizing.lower_resize_nearest, _REAL),
    "RESIZE_BILINEAR": Lowering(resizing.lower_resize_bilinear, _REAL),
    "SPACE_TO_DEPTH": Lowering(resizing.lower_space_to_depth, _MOVABLE),
    "DEPTH_TO_SPACE": Lowering(resizing.lower_depth_to_space, _MOVABLE),
    "SPACE_TO_BATCH_ND": Lowering(
        resizing.lower_space_to_batch, _MOVABLE, "pads with the zero point, where tflite-micro leaves the value unset"
    ),
    "BATCH_TO_SPACE_ND": Lowering(resizing.lower_batch_to_space, _MOVABLE),
    "BROADCAST_TO": Lowering(shapes.lower_broadcast, _MOVABLE),
    "FILL": Lowering(partial(shapes.lower_broadcast, source_position=1), _MOVABLE, main_input=1),
    "TILE": Lowering(shapes.lower_tile, _MOVABLE),
    "ZEROS_LIKE": Lowering(shapes.lower_zeros_like, _MOVABLE),
    "REDUCE_PROD": Lowering(shapes.lower_reduce_prod, ("int32",), "of a shape; folded away"),
    "QUANTIZE": Lowering(conversions.lower_quantize, ("int8", "uint8", "int16", "int32", "float32")),
    "DEQUANTIZE": Lowering(conversions.lower_dequantize, ("int8", "uint8", "int16")),
    "CAST": Lowering(conversions.lower_cast, ("uint8", *_MOVABLE)),
    "RESHAPE": Lowering(movement.lower_reshape, _MOVABLE),
    "SQUEEZE": Lowering(movement.lower_squeeze, _MOVABLE),
    "EXPAND_DIMS": Lowering(movement.lower_expand_dims, _MOVABLE),
    "SHAPE": Lowering(shapes.lower_shape, _MOVABLE, "folded away"),
    "TRANSPOSE": Lowering(movement.lower_transpose, _MOVABLE),
    "PAD": Lowering(movement.lower_pad, _MOVABLE),
    "PADV2": Lowering(movement.lower_pad, _MOVABLE),
    "MIRROR_PAD": Lowering(movement.lower_mirror_pad, _MOVABLE),
    "GATHER": Lowering(
        movement.lower_gather,
        _MOVABLE,
        "constant indices, or a constant table, whose ends stand in for indices outside it; no batch_dims",
    ),
    "CONCATENATION": Lowering(movement.lower_concatenation, _MOVABLE, "no fused activation"),
    "PACK": Lowering(movement.lower_pack, _MOVABLE),
    "SPLIT": Lowering(movement.lower_split, _MOVABLE, main_input=1),
    "SPLIT_V": Lowering(movement.lower_split_v, _MOVABLE),
    "UNPACK": Lowering(movement.lower_unpack, _MOVABLE),
    "SLICE": Lowering(movement.lower_slice, _MOVABLE),
    "STRIDED_SLICE": Lowering(movement.lower_strided_slice, _MOVABLE),
    "REVERSE_V2": Lowering(movement.lower_reverse, _MOVABLE),
    "TRANSPOSE_CONV": Lowering(transpose_convolution.lower, _QUANTIZED, "constant weights", main_input=2),
    "BATCH_MATMUL": Lowering(batch_matmul.lower, _QUANTIZED),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Lowering(
        lstm.lower, _QUANTIZED, "four gates; no peephole, projection or layer normalization"
    ),
    "SVDF": Lowering(svdf.lower, ("int8",), "int8 or int16 state"),
    "CALL_ONCE": Lowering(variables.lower_call_once, limits="before any use of a variable"),
    "VAR_HANDLE": Lowering(variables.lower_handle),
    "READ_VARIABLE": Lowering(variables.lower_read),
    "ASSIGN_VARIABLE": Lowering(variables.lower_assign),
}
