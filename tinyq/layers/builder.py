"""Collects a graph's nodes, and works out at once whatever is constant."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import DTypeLike

from tinyq.formula.expression import BOOL, Expr, Formula
from tinyq.graph import NO_LAYER, Array, Layer, Node, Operator, Quantization, Shape, Tensor
from tinyq.layers.blockers import FIX_SHAPES, REPLACE_LAYER, SHRINK, Refusal, require
from tinyq.layers.rounding import Rounding
from tinyq.ops.elementwise import Bitmask, Map, Meaning
from tinyq.ops.movement import Reshape, Strided, c_order_strides

MAX_NODES = 100_000
MAX_TENSOR_BYTES = 256 << 20
MAX_RANK = 6
LARGEST_FOLD = 4096  # elements: enough for any arithmetic on shapes, and too few for a damaged file to abuse


@dataclass(frozen=True)
class Output:
    """What is wanted of a layer's result. With no `dtype`, it has the type and scale of the layer's input.

    A `shape` is used if it holds as many elements as the layer gives, and is otherwise a fault unless it `is_open`.
    """

    dtype: np.dtype | None = None
    quantization: Quantization | None = None
    name: str = ""
    shape: Shape | None = None
    is_open: bool = False
    file_index: int | None = None


@dataclass
class Builder:
    """Methods that add a node return its output, which is a constant if all its inputs are small constants."""

    layer: Layer = NO_LAYER  # which new nodes belong to; set it before each
    rounding: Rounding = field(default_factory=Rounding)
    nodes: list[Node] = field(default_factory=list)
    warnings: dict[str, dict[Layer, None]] = field(default_factory=dict)  # the layers that each is about
    _forms: dict[tuple[Tensor, Hashable], Tensor] = field(default_factory=dict)

    def warn(self, text: str) -> None:
        self.warnings.setdefault(text, {})[self.layer] = None

    def warning_lines(self) -> tuple[str, ...]:
        return tuple(
            f"layer{'s' * (len(layers) > 1)} {', '.join(str(layer.index) for layer in layers)}: {text}"
            for text, layers in self.warnings.items()
        )

    def output(self, wanted: Output, shape: Iterable[int], like: Tensor | None = None) -> Tensor:
        """The tensor for a layer's result of this shape, which must have the type of `like`."""
        shape, typed = tuple(shape), like if wanted.dtype is None else wanted
        assert typed and typed.dtype is not None, "this layer must be told its output's type"
        require(like is None or like.dtype == typed.dtype, "the output has the input's type", typed.dtype)
        check_shape(shape, typed.dtype)
        if wanted.shape is not None and math.prod(wanted.shape) == math.prod(shape):
            shape = wanted.shape
        elif wanted.shape and not wanted.is_open:
            raise Refusal(f"the output has the shape that the operator gives, {list(shape)}", list(wanted.shape))
        name = wanted.name or self.layer.name
        return Tensor(name, shape, typed.dtype, typed.quantization, file_index=wanted.file_index)

    def temporary(
        self, name: str, shape: Iterable[int], dtype: DTypeLike, quantization: Quantization | None = None
    ) -> Tensor:
        tensor = Tensor(f"{self.layer.name}/{name}", tuple(shape), np.dtype(dtype), quantization)
        if tensor.size > 1:
            check_shape((tensor.size,), tensor.dtype)
        return tensor

    def temporary_like(self, name: str, shape: Iterable[int], like: Tensor) -> Tensor:
        return self.temporary(name, shape, like.dtype, like.quantization)

    def constant(self, name: str, data: Array, quantization: Quantization | None = None) -> Tensor:
        return replace(self.temporary(name, data.shape, data.dtype, quantization), data=data)

    def state(self, name: str, shape: Shape, like: Tensor) -> Tensor:
        """A tensor that outlives a run, and starts at its zero point."""
        initial = np.broadcast_to(like.dtype.type(zero_value(like)), shape)
        return replace(self.temporary_like(name, shape, like), initial=initial)

    def emit_several(self, op: Operator, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        node = Node(op, tuple(inputs), tuple(outputs), self.layer)
        known = [tensor.data[None] for tensor in inputs if tensor.data is not None]
        is_small = all(tensor.size <= LARGEST_FOLD for tensor in (*inputs, *outputs))
        if len(known) == len(inputs) and is_small and all(tensor.is_activation for tensor in outputs):
            return [with_value(*pair) for pair in zip(outputs, op.evaluate(node, known), strict=True)]
        require(len(self.nodes) < MAX_NODES, f"a model comes to at most {MAX_NODES:,} steps", "more", SHRINK)
        self.nodes.append(node)
        return list(outputs)

    def emit(self, op: Operator, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return self.emit_several(op, inputs, [output])[0]

    def map_several(
        self, function: Callable[..., Expr | Sequence[Expr]], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> list[Tensor]:
        """Like `map`, but the function gives a result for each output, and nothing is checked or cast."""
        return self.emit_several(Map(formula_of(function, inputs)), inputs, outputs)

    def map(
        self, function: Callable[..., Expr], inputs: Sequence[Tensor], output: Tensor, meaning: Meaning | None = None
    ) -> Tensor:
        """Applies a function of one expression for each input. Its result is cast to the output's type."""
        shape = broadcast_shape(*inputs)
        if math.prod(shape) == output.size and shape != output.shape and len(inputs) == 1:
            inputs = [self.reshape(inputs[0], output.shape)]
        else:
            fits = broadcast_shape(*inputs, output) == output.shape
            require(fits, f"the output has the inputs' shape, {list(shape)}", list(output.shape))
        formula = formula_of(lambda *values: function(*values).cast(output.dtype), inputs)
        return self.emit(Map(formula, meaning), inputs, output)

    def reshape(self, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        if tensor.shape == shape:
            return tensor
        if tensor.data is None:
            return self.emit(Reshape(), [tensor], self.temporary_like("reshaped", shape, tensor))
        return self.shared(
            tensor, shape, lambda: replace(tensor, shape=shape, data=np.asarray(tensor.data).reshape(shape))
        )

    def shared(self, tensor: Tensor, form: Hashable, make: Callable[[], Tensor]) -> Tensor:
        """Makes each form of a tensor once, so that layers which share weights in the file share them in the graph."""
        if (tensor, form) not in self._forms:
            self._forms[tensor, form] = make()
        return self._forms[tensor, form]

    def transpose(self, tensor: Tensor, order: Sequence[int], output: Tensor | None = None) -> Tensor:
        strides = c_order_strides(tensor.shape)
        shape = tuple(tensor.shape[axis] for axis in order)
        op = Strided(0, shape, tuple(strides[axis] for axis in order))
        return self.emit(op, [tensor], output or self.temporary_like("transposed", shape, tensor))

    def slice(self, tensor: Tensor, ranges: Mapping[int, range], output: Tensor | None = None) -> Tensor:
        """Takes a range along some axes, and the whole of the others."""
        picks = [ranges.get(axis, range(size)) for axis, size in enumerate(tensor.shape)]
        pairs = list(zip(picks, c_order_strides(tensor.shape), strict=True))
        shape = tuple(map(len, picks))
        op = Strided(
            sum(pick.start * stride for pick, stride in pairs),
            shape,
            tuple(pick.step * stride if len(pick) > 1 else stride for pick, stride in pairs),
        )
        return self.emit(op, [tensor], output or self.temporary_like("slice", shape, tensor))


def formula_of(function: Callable[..., Expr | Sequence[Expr]], inputs: Sequence[Tensor]) -> Formula:
    return Formula.of(function, **{f"x{i}": BOOL if isinstance(t, Bitmask) else t.dtype for i, t in enumerate(inputs)})


def broadcast_shape(*tensors: Tensor) -> Shape:
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in tensors if not isinstance(tensor, Bitmask)))
    except ValueError:
        raise Refusal("shapes broadcast", " and ".join(str(list(tensor.shape)) for tensor in tensors)) from None


def resolve_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"an axis is one of the tensor's {rank}", axis)
    return axis % rank


def with_value(tensor: Tensor, data: Array) -> Tensor:
    return replace(tensor, data=data.astype(tensor.dtype).reshape(tensor.shape))


def zero_value(tensor: Tensor) -> int:
    return tensor.quantization.zero_point if tensor.quantization else 0


def known_integers(tensor: Tensor | None, what: str, count: int | None = None) -> list[int]:
    """The values of an operand that must be known now: axes, a shape or a permutation."""
    if tensor is None or tensor.data is None:
        raise Refusal(f"the {what} must be constant", "one computed at run time" if tensor else "none", FIX_SHAPES)
    require(tensor.dtype in (np.int32, np.int64), f"the {what} must be int32 or int64", tensor.dtype)
    require(tensor.size <= LARGEST_FOLD and count in (None, tensor.size), f"the {what} must fit the input", tensor)
    return tensor.data.ravel().tolist()


def known_values(tensor: Tensor, what: str, shape: Shape, *types: str) -> Array:
    if tensor.data is None:
        raise Refusal(f"the {what} must be constant", "one computed at run time", FIX_SHAPES)
    fits = tensor.shape == shape and tensor.dtype.name in types
    require(fits, f"the {what} must be {' or '.join(types)}{list(shape)}", f"{tensor.dtype}{list(tensor.shape)}")
    return tensor.data


def check_shape(shape: Shape, dtype: np.dtype) -> None:
    require(len(shape) <= MAX_RANK, f"a tensor has at most {MAX_RANK} axes", len(shape), REPLACE_LAYER)
    require(min(shape, default=1) > 0, "a tensor's axes are positive", list(shape))
    if math.prod(shape) * dtype.itemsize > MAX_TENSOR_BYTES:
        raise Refusal(f"a tensor takes at most {MAX_TENSOR_BYTES >> 20} MB", f"{dtype}{list(shape)}", SHRINK)
