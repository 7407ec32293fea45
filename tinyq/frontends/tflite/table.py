"""Every operator that tinyq accepts. The manual's table is generated from this one."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass

from tinyq.formats.tflite_custom import DECODE, DETECTION
from tinyq.formula import float_math
from tinyq.formula.expression import Expr
from tinyq.frontends.tflite import adapters, complex_numbers, control, packed_weights, shapes, signal, variables
from tinyq.frontends.tflite.scope import Lower, Operands
from tinyq.frontends.tflite.tensors import PACKED
from tinyq.graph import Tensor
from tinyq.layers import (
    activations,
    arithmetic,
    conditions,
    conversions,
    curves,
    indexing,
    movement,
    reductions,
    resizing,
    softmax,
)
from tinyq.layers.activations import unary
from tinyq.layers.batch_matmul import batch_matmul
from tinyq.layers.builder import Builder
from tinyq.layers.detection import SCORE_TYPES
from tinyq.layers.signal import framing, loudness, spectra

_INT8 = ("int8",)
_MOVABLE = ("int8", "int16", "int32", "int64", "float32", "bool")
_FLOAT = ("float32",)
_INT8_OR_FLOAT = ("int8", "float32")
_REAL = ("int8", "int16", "float32")
_NUMERIC = ("int8", "int16", "int32", "float32")
_INT16 = ("int16",)
_UINT32 = ("uint32",)
_SAMPLES = ("int16", "int32", "float32")
_UNSET = "a result that is not valid yet may differ, since tflite-micro leaves it unset"
_BOOL = ("bool",)
_INT64 = ("int64",)
_COMPLEX = ("complex64",)
_NEAREST_END = "an index outside the axis, if computed at run time, gives its nearest end"
_COMPARABLE = ("int8", "int32", "int64", "float32")
_AS_LITERT = "integers as LiteRT has them; tflite-micro has only float32"


@dataclass(frozen=True)
class Lowering:
    """A row of the table. `types` are those allowed for input `main_input`; `limits` is for the manual."""

    lower: Lower
    types: tuple[str, ...] = ()
    limits: str = ""
    main_input: int = 0
    has_weights: bool = False  # which a float32 layer may store as integers

    @property
    def takes_twins(self) -> bool:
        """Whether a uint8 operator becomes the int8 layer."""
        return "int8" in self.types and "uint8" not in self.types


def _call(layer: Callable[..., Tensor], *lists: str, tensors: int = 1, **fixed: object) -> Lower:
    """Passes an operator straight on: its `tensors`, then its constant `lists`, and its options by name."""
    names = inspect.signature(layer).parameters

    def lower(b: Builder, o: Operands) -> Tensor:
        constants = (o.integers(position, what) for position, what in enumerate(lists, tensors))
        options = {name: value for name, value in o.options.items() if name in names}
        return layer(b, *o.inputs(range(tensors)), *constants, o.wanted(), **options, **fixed)

    return lower


def _comparison(test: arithmetic.Binary, types: tuple[str, ...] = _COMPARABLE) -> Lowering:
    return Lowering(_call(conditions.compare, tensors=2, test=test), types)


LOWERINGS: dict[str, Lowering] = {
    "CONV_2D": Lowering(adapters.convolution, _REAL, "any stride, dilation and groups", has_weights=True),
    "DEPTHWISE_CONV_2D": Lowering(
        adapters.convolution, _REAL, "any stride, dilation and depth multiplier", has_weights=True
    ),
    "FULLY_CONNECTED": Lowering(adapters.fully_connected, _REAL, has_weights=True),
    "AVERAGE_POOL_2D": Lowering(adapters.pool, _REAL),
    "MAX_POOL_2D": Lowering(adapters.pool, _REAL),
    "MEAN": Lowering(_call(reductions.reduce_sum, "axes", mean=True), _REAL),
    "SUM": Lowering(_call(reductions.reduce_sum, "axes"), _NUMERIC),
    "REDUCE_MAX": Lowering(_call(reductions.reduce_max, "axes"), _NUMERIC),
    "REDUCE_MIN": Lowering(_call(reductions.reduce_max, "axes", least=True), _NUMERIC),
    "REDUCE_ANY": Lowering(_call(reductions.reduce_max, "axes"), _BOOL),
    "REDUCE_ALL": Lowering(_call(reductions.reduce_max, "axes", least=True), _BOOL),
    "ARG_MAX": Lowering(_call(reductions.arg_max, "axes"), _NUMERIC),
    "ARG_MIN": Lowering(_call(reductions.arg_max, "axes", least=True), _NUMERIC),
    "L2_NORMALIZATION": Lowering(
        _call(reductions.l2_normalization), _INT8_OR_FLOAT, "at most 8,192 int8s along the last axis"
    ),
    "SOFTMAX": Lowering(_call(softmax.softmax), _REAL, "int8 may give int16"),
    "LOG_SOFTMAX": Lowering(_call(softmax.log_softmax), _INT8_OR_FLOAT),
    "ADD": Lowering(_call(arithmetic.add, tensors=2), _NUMERIC + _INT64),
    "SUB": Lowering(_call(arithmetic.add, tensors=2, subtract=True), _NUMERIC + _INT64),
    "MUL": Lowering(_call(arithmetic.multiply, tensors=2), _NUMERIC + _INT64),
    "DIV": Lowering(
        _call(arithmetic.divide, tensors=2),
        ("int8", "int32", "float32"),
        "an integer divisor of 0 counts as one step; a tiny int8 quotient is 0, where the interpreters overflow",
    ),
    "FLOOR_DIV": Lowering(_call(arithmetic.floor_divide, tensors=2), _NUMERIC, "an integer divisor of 0 counts as 1"),
    "FLOOR_MOD": Lowering(_call(arithmetic.floor_divide, tensors=2, remainder=True), _NUMERIC, "as `FLOOR_DIV`"),
    "POW": Lowering(_call(arithmetic.power, tensors=2), ("int32", "float32"), "an int32 to a negative power is 1"),
    "ADD_N": Lowering(lambda b, o: arithmetic.add_floats(b, o.inputs(), o.wanted()), _FLOAT),
    "SQUARED_DIFFERENCE": Lowering(_call(arithmetic.squared_difference, tensors=2), _NUMERIC),
    "MAXIMUM": Lowering(_call(arithmetic.extreme, tensors=2, largest=True), _NUMERIC + _INT64),
    "MINIMUM": Lowering(_call(arithmetic.extreme, tensors=2, largest=False), _NUMERIC + _INT64),
    "PRELU": Lowering(_call(arithmetic.prelu, tensors=2), _REAL),
    "EQUAL": _comparison(Expr.equals, (*_COMPARABLE, "bool")),
    "NOT_EQUAL": _comparison(conditions.differ, (*_COMPARABLE, "bool")),
    "LESS": _comparison(operator.lt),
    "LESS_EQUAL": _comparison(operator.le),
    "GREATER": _comparison(operator.gt),
    "GREATER_EQUAL": _comparison(operator.ge),
    "LOGICAL_AND": _comparison(operator.and_, _BOOL),
    "LOGICAL_OR": _comparison(operator.or_, _BOOL),
    "LOGICAL_NOT": Lowering(_call(conditions.logical_not), _BOOL),
    "SELECT": Lowering(_call(conditions.choose, tensors=3, by_row=True), _MOVABLE, main_input=1),
    "SELECT_V2": Lowering(_call(conditions.choose, tensors=3), _MOVABLE, main_input=1),
    "RELU": Lowering(_call(activations.relu), _REAL),
    "RELU6": Lowering(_call(activations.relu6), _REAL),
    "RELU_N1_TO_1": Lowering(_call(activations.relu_n1_to_1), _INT8_OR_FLOAT),
    "LEAKY_RELU": Lowering(_call(activations.leaky_relu), _REAL),
    "ELU": Lowering(_call(curves.elu), _INT8_OR_FLOAT),
    "HARD_SWISH": Lowering(_call(activations.hard_swish), _INT8_OR_FLOAT),
    "LOGISTIC": Lowering(_call(curves.logistic), _REAL),
    "TANH": Lowering(_call(curves.tanh), _REAL),
    "GELU": Lowering(
        _call(curves.gelu), _REAL, "integers as LiteRT has them; float32 [to a tolerance](exactness.md#tolerances)"
    ),
    "ABS": Lowering(_call(activations.absolute), _NUMERIC),
    "RSQRT": Lowering(_call(curves.rsqrt), _REAL, "a negative integer gives the highest value"),
    "SQRT": Lowering(_call(curves.square_root), _REAL, _AS_LITERT),
    "SQUARE": Lowering(_call(unary(lambda x: x * x)), _FLOAT),
    "NEG": Lowering(_call(activations.negate), ("int32", "float32")),
    "EXP": Lowering(_call(curves.tabulated(float_math.exp)), _REAL, _AS_LITERT),
    "LOG": Lowering(_call(curves.tabulated(float_math.log)), _REAL, _AS_LITERT),
    "FLOOR": Lowering(_call(unary(float_math.floor)), _FLOAT),
    "CEIL": Lowering(_call(unary(float_math.ceiling)), _FLOAT),
    "ROUND": Lowering(_call(unary(float_math.nearest_even)), _FLOAT),
    "RESIZE_NEAREST_NEIGHBOR": Lowering(_call(resizing.resize, "new size", bilinear=False), _REAL),
    "RESIZE_BILINEAR": Lowering(_call(resizing.resize, "new size", bilinear=True), _REAL),
    "SPACE_TO_DEPTH": Lowering(_call(resizing.space_to_depth), _MOVABLE),
    "DEPTH_TO_SPACE": Lowering(_call(resizing.depth_to_space), _MOVABLE),
    "SPACE_TO_BATCH_ND": Lowering(
        _call(resizing.space_to_batch, "block shape", "paddings"),
        _MOVABLE,
        "pads with the zero point, where tflite-micro leaves the value unset",
    ),
    "BATCH_TO_SPACE_ND": Lowering(_call(resizing.batch_to_space, "block shape", "crops"), _MOVABLE),
    "BROADCAST_TO": Lowering(_call(movement.broadcast, "new shape"), _MOVABLE),
    "FILL": Lowering(adapters.fill, _MOVABLE, main_input=1),
    "TILE": Lowering(_call(movement.tile, "multiples"), _MOVABLE),
    "ZEROS_LIKE": Lowering(_call(movement.zeros_like), ("uint8", *_MOVABLE)),
    "REDUCE_PROD": Lowering(shapes.reduce_prod, ("int32",), "of a shape; folded away"),
    "QUANTIZE": Lowering(_call(conversions.quantize), ("int8", "uint8", "int16", "int32", "float32")),
    "DEQUANTIZE": Lowering(
        packed_weights.dequantize, ("int8", "uint8", "int16", *PACKED), "a constant is expanded at conversion"
    ),
    "DENSIFY": Lowering(packed_weights.densify, limits="expanded at conversion"),
    DECODE: Lowering(packed_weights.decode, limits="look-up tables; expanded at conversion"),
    "CAST": Lowering(adapters.cast, ("uint8", "uint32", *_MOVABLE)),
    "RESHAPE": Lowering(shapes.reshape, _MOVABLE + _COMPLEX),
    "SQUEEZE": Lowering(shapes.squeeze, _MOVABLE + _COMPLEX),
    "EXPAND_DIMS": Lowering(shapes.expand_dims, _MOVABLE + _COMPLEX),
    "SHAPE": Lowering(shapes.shape_of, _MOVABLE, "folded away"),
    "TRANSPOSE": Lowering(_call(movement.transpose, "permutation"), _MOVABLE + _COMPLEX),
    "PAD": Lowering(adapters.pad, _MOVABLE),
    "PADV2": Lowering(adapters.pad, _MOVABLE),
    "MIRROR_PAD": Lowering(_call(movement.mirror_pad, "paddings"), _MOVABLE),
    "GATHER": Lowering(_call(indexing.gather, tensors=2), _MOVABLE, _NEAREST_END),
    "GATHER_ND": Lowering(_call(indexing.gather_nd, tensors=2), _MOVABLE, _NEAREST_END),
    "EMBEDDING_LOOKUP": Lowering(adapters.embedding_lookup, _REAL, _NEAREST_END, main_input=1, has_weights=True),
    "REVERSE_SEQUENCE": Lowering(_call(indexing.reverse_sequence, tensors=2), _MOVABLE),
    "DYNAMIC_UPDATE_SLICE": Lowering(_call(movement.update_slice, "start", tensors=2), _MOVABLE),
    "TOPK_V2": Lowering(adapters.top_k, _NUMERIC + _INT64),
    DETECTION: Lowering(adapters.detection, SCORE_TYPES, "both kinds of suppression; rows past the count are 0"),
    "RFFT2D": Lowering(complex_numbers.rfft, _FLOAT, "in float32, [to a tolerance](exactness.md#tolerances)"),
    "COMPLEX_ABS": Lowering(complex_numbers.magnitude, _COMPLEX, "as `RFFT2D`"),
    "REAL": Lowering(complex_numbers.part, _COMPLEX),
    "IMAG": Lowering(complex_numbers.part, _COMPLEX),
    "WHILE": Lowering(control.loop, limits="a fixed number of trips; unrolled"),
    "IF": Lowering(control.branch, limits="both branches run, so neither may change a variable"),
    "RANGE": Lowering(shapes.number_range, ("int32", "int64", "float32"), "of constants; folded away"),
    "BROADCAST_ARGS": Lowering(shapes.broadcast_args, ("int32", "int64"), "folded away"),
    "CONCATENATION": Lowering(adapters.concatenation, _MOVABLE, "no fused activation"),
    "PACK": Lowering(adapters.concatenation, _MOVABLE),
    "SPLIT": Lowering(shapes.split, _MOVABLE, main_input=1),
    "SPLIT_V": Lowering(shapes.split_v, _MOVABLE),
    "UNPACK": Lowering(shapes.unpack, _MOVABLE),
    "SLICE": Lowering(shapes.plain_slice, _MOVABLE + _COMPLEX),
    "STRIDED_SLICE": Lowering(shapes.strided_slice, _MOVABLE + _COMPLEX),
    "REVERSE_V2": Lowering(_call(movement.reverse, "axes"), _MOVABLE),
    "TRANSPOSE_CONV": Lowering(adapters.transpose_conv, _REAL, "constant weights", main_input=2, has_weights=True),
    "BATCH_MATMUL": Lowering(_call(batch_matmul, tensors=2), _REAL, has_weights=True),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Lowering(
        adapters.sequence_lstm, _REAL, "four gates; no peephole, projection or layer normalization", has_weights=True
    ),
    "SVDF": Lowering(adapters.svdf, _INT8, "int8 or int16 state"),
    "SignalFramer": Lowering(signal.framer, _INT16, _UNSET),
    "SignalStacker": Lowering(signal.stacker, _INT16, _UNSET),
    "SignalDelay": Lowering(_call(framing.delay), _INT16),
    "SignalOverlapAdd": Lowering(_call(framing.overlap_add), ("int16", "float32")),
    "SignalWindow": Lowering(_call(spectra.window, tensors=2), _INT16),
    "SignalFftAutoScale": Lowering(signal.auto_scale, _INT16),
    "SignalRfft": Lowering(_call(spectra.real_fft), _SAMPLES, f"a length that is {spectra.FFT_LENGTHS}"),
    "SignalIrfft": Lowering(_call(spectra.inverse_real_fft), _SAMPLES, "as `SignalRfft`"),
    "SignalEnergy": Lowering(_call(spectra.energy), _INT16, "0 for the other bins, which tflite-micro leaves unset"),
    "SignalFilterBank": Lowering(signal.filter_bank, _UINT32, "constant weights"),
    "SignalFilterBankSquareRoot": Lowering(_call(loudness.square_root, tensors=2), ("uint64",)),
    "SignalFilterBankSpectralSubtraction": Lowering(signal.spectral_subtraction, _UINT32),
    "SignalPCAN": Lowering(signal.pcan, _UINT32, "a constant table"),
    "SignalFilterBankLog": Lowering(_call(loudness.logarithm), _UINT32),
    "CALL_ONCE": Lowering(variables.call_once, limits="before any use of a variable"),
    "VAR_HANDLE": Lowering(variables.handle),
    "READ_VARIABLE": Lowering(variables.read),
    "ASSIGN_VARIABLE": Lowering(variables.assign),
}
