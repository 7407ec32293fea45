"""Convolution, depthwise and dense layers with float requantization, made of the operators that graphs use."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from tinyq.errors import RequestError
from tinyq.formula.expression import Formula
from tinyq.graph import Array, Layer, Node, Shape, Tensor, constant
from tinyq.layers.windows import MAX_REACH, sliding_axis
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.fpreq import masked_requantization
from tinyq.ops.requantization import Requantization, Rule
from tinyq.ops.window import Axis, Window
from tinyq.options import require_choice
from tinyq.standalone.checks import require_integer, require_scales, typed
from tinyq.standalone.loops import Mask

# The axes of one input, and of the weights.
AXES = {
    "conv": (("height", "width", "channels"), ("filters", "rows", "columns", "channels / groups")),
    "depthwise": (("height", "width", "channels"), ("1", "rows", "columns", "channels * multiplier")),
    "dense": (("rows", "channels"), ("filters", "channels")),
}


@dataclass(frozen=True)
class FilterLayer:
    node: Node  # from the input, the weights and the bias to int32 accumulators
    requantization: Requantization  # of the scales' magnitudes, which tell whether a product can overflow
    scales: Array

    def formula(self, mask: Mask) -> Formula:
        formula = masked_requantization(self.requantization, self.node.output.dtype)
        return Formula(formula.parameters, formula.results[:1]) if mask is Mask.NONE else formula

    def evaluate(self, samples: Array) -> list[Array]:
        """The outputs and the mask, samples first."""
        constants = [np.asarray(tensor.data)[None] for tensor in self.node.inputs[1:]]
        (accumulators,) = self.node.op.evaluate(self.node, [samples, *constants])
        return self.formula(Mask.BYTES).evaluate(accumulators, self.scales)


def pair(name: str, value: Any) -> tuple[int, int]:
    """For rows and columns, from one number or two."""
    sizes = np.ravel(value).tolist()
    if len(sizes) not in (1, 2):
        raise RequestError(f"{name} must be one number or two, not {value!r}")
    for size in sizes:
        require_integer(name, size, 1, MAX_REACH)
    return sizes[0], sizes[-1]


def require_axes(name: str, shape: Shape, axes: tuple[str, ...]) -> None:
    if len(shape) != len(axes) or min(shape) < 1:
        raise RequestError(f"{name} has shape {shape}; it must be ({', '.join(axes)}), and not empty")


def _window(shape: Shape, taps: Shape, stride: Any, dilation: Any, padding: str) -> Window:
    require_choice("padding", padding, ("same", "valid"))
    axes = []
    for size, count, step, gap in zip(shape, taps, pair("stride", stride), pair("dilation", dilation), strict=False):
        limit = size if padding == "valid" else MAX_REACH
        if (reach := (count - 1) * gap + 1) > limit:
            raise RequestError(f"the window spans {reach:,}; with {padding} padding it may span at most {limit:,}")
        axes.append(sliding_axis(size, count, step, gap, padding.upper()))
    return Window(axes[0], axes[1], shape[2])


def _per_filter(name: str, values: Array, filters: int) -> Array:
    if values.size not in (1, filters):
        raise RequestError(f"{name} has {values.size:,} elements; give one, or one for each of {filters:,} filters")
    return np.broadcast_to(values.ravel(), filters).copy()


def filter_layer(
    kind: str,
    shape: Shape,
    weights: ArrayLike,
    bias: ArrayLike,
    scales: ArrayLike,
    *,
    input_zero: int = 0,
    output_zero: int = 0,
    lower: int = -128,
    upper: int = 127,
    stride: Any = 1,
    dilation: Any = 1,
    padding: str = "same",
) -> FilterLayer:
    taps = typed("weights", weights, np.int8)
    require_axes("the input", shape, AXES[kind][0])
    require_axes("weights", taps.shape, AXES[kind][1])
    for name, value in (("input_zero", input_zero), ("output_zero", output_zero), ("lower", lower)):
        require_integer(name, value, -128, 127)
    require_integer("upper", upper, lower, 127)
    channels, depth, filters = shape[-1], taps.shape[-1], taps.shape[-1 if kind == "depthwise" else 0]
    mismatch = RequestError(
        f"weights of shape {taps.shape} do not suit {channels:,} channels: ({', '.join(AXES[kind][1])})"
    )
    if kind == "dense":
        window, taps = Window(Axis(shape[0], shape[0]), Axis(1, 1), channels), taps.reshape(filters, 1, 1, depth)
    else:
        window = _window(shape, taps.shape[1:3], stride, dilation, padding)
    op: Filter
    if kind == "depthwise":
        if len(taps) != 1 or filters % channels:
            raise mismatch
        op = Depthwise(window, int(input_zero), None, filters // channels)
    else:
        if channels % depth or filters % (channels // depth) or (kind == "dense" and depth != channels):
            raise mismatch
        op = Convolution(window, int(input_zero), None, channels // depth)
    multipliers = _per_filter("scales", typed("scales", scales, np.float32), filters)
    require_scales("one of the scales", multipliers)
    inputs = (
        Tensor("input", (1, window.y.size, window.x.size, channels), taps.dtype),
        constant("weights", taps),
        constant("bias", _per_filter("bias", typed("bias", bias, np.int32), filters)),
    )
    sums = Tensor("accumulators", (1, window.y.output_size, window.x.output_size, filters), np.dtype(np.int32))
    return FilterLayer(
        Node(op, inputs, (sums,), Layer(0, kind, kind)),
        Requantization(np.abs(multipliers), int(output_zero), int(lower), int(upper), taps.dtype, Rule.FLOAT32),
        multipliers,
    )


class FilterKernel(Protocol):
    def __call__(self, x: ArrayLike, weights: ArrayLike, bias: ArrayLike, scales: ArrayLike, **options: Any) -> Any: ...


def _kernel(kind: str, mask: Mask) -> FilterKernel:
    def kernel(x: ArrayLike, weights: ArrayLike, bias: ArrayLike, scales: ArrayLike, **options: Any) -> Any:
        values = typed("x", x, np.int8)
        if kind == "dense":
            batch, shape = values.shape[:-1], (1, *values.shape[-1:])
        else:
            batch, shape = values.shape[:-3], values.shape[-3:]
        layer = filter_layer(kind, shape, weights, bias, scales, **options)
        require_integer("the number of elements in x", values.size, 1, 2**63)
        own_axes = layer.node.output.shape[-1 if kind == "dense" else -3 :]
        y, kept = (array.reshape(*batch, *own_axes) for array in layer.evaluate(values.reshape(-1, *shape)))
        return y if mask is Mask.NONE else (y, mask.pack(kept))

    inputs, weights = AXES[kind]
    kernel.__name__ = kernel.__qualname__ = f"{kind}_fpreq{mask.value}"
    kernel.__doc__ = f"""round(float32(bias + sum(weights * (x - input_zero))) * scales) + output_zero, clamped.

    x is int8 (..., {", ".join(inputs)}), and the weights are int8 ({", ".join(weights)}).
    Options: input_zero, output_zero, lower, upper{"" if kind == "dense" else ", stride, dilation, padding"}.
    Returns the int8 output{"" if mask is Mask.NONE else f" and its mask, as add_fpreq{mask.value} does"}.
    """
    return kernel


conv_fpreq, conv_fpreq_mask, conv_fpreq_bitmask = (_kernel("conv", mask) for mask in Mask)
depthwise_fpreq, depthwise_fpreq_mask, depthwise_fpreq_bitmask = (_kernel("depthwise", mask) for mask in Mask)
dense_fpreq, dense_fpreq_mask, dense_fpreq_bitmask = (_kernel("dense", mask) for mask in Mask)
