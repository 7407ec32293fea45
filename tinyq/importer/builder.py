"""What a lowering works with: one operator of the file, and the graph that is being built."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinyq.formats.tflite_file import FileOperator, ModelFile, Subgraph
from tinyq.formula.expression import Expr, Formula, parameter
from tinyq.graph import Array, Layer, Node, Operator, Quantization, Shape, Tensor
from tinyq.importer.blockers import FIX_SHAPES, SHRINK, Refusal, require
from tinyq.importer.tensors import check_shape, declared_tensor
from tinyq.ops.elementwise import Map, ScaledProduct, Slopes
from tinyq.ops.movement import Reshape, Strided, c_order_strides

MAX_NODES = 100_000
_LARGEST_FOLD = 4096  # elements: enough for any arithmetic on shapes, and too few for a damaged file to abuse


@dataclass
class Scope:
    """One subgraph's tensors so far. All subgraphs of a model share `nodes` and `variables`."""

    file: ModelFile
    rounding: str
    lower: Callable[["Scope", FileOperator, Layer], None]  # any operator, for those that call a subgraph
    subgraph_index: int = 0
    nodes: list[Node] = field(default_factory=list)
    variables: dict[Any, Any] = field(default_factory=dict)
    tensors: dict[int, Tensor] = field(default_factory=dict)
    reshaped_constants: dict[tuple[Tensor, Shape], Tensor] = field(default_factory=dict)

    @property
    def subgraph(self) -> Subgraph:
        return self.file.subgraphs[self.subgraph_index]

    def declared(self, index: int) -> Tensor:
        return declared_tensor(self.subgraph.tensors[index], index, self.subgraph_index == 0)

    def read(self, index: int) -> Tensor:
        if index not in self.tensors:
            tensor = self.declared(index)
            require(not tensor.is_activation, "a tensor is written before it is read", f"no source for {tensor.name!r}")
            self.tensors[index] = tensor
        return self.tensors[index]


class Builder:
    """Lowers one operator. Methods that add a node return its output, which is a constant if all its inputs are."""

    def __init__(self, scope: Scope, operator: FileOperator, layer: Layer) -> None:
        self.scope, self.operator, self.layer = scope, operator, layer
        self._output_indices: dict[Tensor, int] = {}

    @property
    def options(self) -> Mapping[str, Any]:
        return self.operator.options

    @property
    def rounding(self) -> str:
        return self.scope.rounding

    @property
    def follows_desktop(self) -> bool:
        """Whether to compute as TFLite and LiteRT do, where they differ from tflite-micro."""
        return self.rounding in ("tflite-runtime", "litert")

    def optional_input(self, position: int) -> Tensor | None:
        indices = self.operator.inputs
        return self.scope.read(indices[position]) if position < len(indices) and indices[position] >= 0 else None

    def input(self, position: int) -> Tensor:
        tensor = self.optional_input(position)
        if tensor is None or tensor.size == 0:
            raise Refusal(f"the operator has an input {position}", "none")
        return tensor

    def inputs(self) -> list[Tensor]:
        return [self.input(position) for position in range(max(1, len(self.operator.inputs)))]

    def integers(self, position: int, what: str, count: int | None = None) -> list[int]:
        """An input that must be known now: axes, a shape or a permutation."""
        tensor = self.optional_input(position)
        if tensor is None or tensor.data is None:
            raise Refusal(f"the {what} must be constant", "one computed at run time" if tensor else "none", FIX_SHAPES)
        require(tensor.dtype in (np.int32, np.int64), f"the {what} must be int32 or int64", tensor.dtype)
        require(tensor.size <= _LARGEST_FOLD and count in (None, tensor.size), f"the {what} must fit the input", tensor)
        return tensor.data.ravel().tolist()

    def output(self, shape: Iterable[int], position: int = 0, like: Tensor | None = None) -> Tensor:
        """The file's tensor for a result of this shape, to be written by one node. It has the type of `like`."""
        shape = tuple(shape)
        require(position < len(self.operator.outputs), f"the operator has an output {position}", "none")
        index = self.operator.outputs[position]
        tensor = self.scope.declared(index)
        require(tensor.is_activation and index not in self.scope.tensors, "a tensor is written once", tensor)
        require(like is None or like.dtype == tensor.dtype, "the output has the input's type", f"{tensor.dtype}")
        check_shape(shape, tensor.dtype)
        if tensor.size != math.prod(shape):
            is_open = self.scope.subgraph.tensors[index].is_dynamic or not tensor.shape
            require(is_open, f"the output has the shape that the operator gives, {list(shape)}", list(tensor.shape))
            tensor = replace(tensor, shape=shape)
        self._output_indices[tensor] = index
        return tensor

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

    def define(self, output: Tensor, data: Array) -> Tensor:
        """Gives an output a value that is known now."""
        result = replace(output, data=data.astype(output.dtype).reshape(output.shape))
        if output in self._output_indices:
            self.scope.tensors[self._output_indices[output]] = result
        return result

    def emit_several(self, op: Operator, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        node = Node(op, tuple(inputs), tuple(outputs), self.layer)
        known = [tensor.data[None] for tensor in inputs if tensor.data is not None]
        is_small = all(tensor.size <= _LARGEST_FOLD for tensor in (*inputs, *outputs))
        if len(known) == len(inputs) and is_small and all(tensor.is_activation for tensor in outputs):
            return [self.define(*pair) for pair in zip(outputs, op.evaluate(node, known), strict=True)]
        require(len(self.scope.nodes) < MAX_NODES, f"a model comes to at most {MAX_NODES:,} steps", "more", SHRINK)
        self.scope.nodes.append(node)
        self.scope.tensors.update({self._output_indices[t]: t for t in outputs if t in self._output_indices})
        return list(outputs)

    def emit(self, op: Operator, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return self.emit_several(op, inputs, [output])[0]

    def map(
        self,
        function: Callable[..., Expr],
        inputs: Sequence[Tensor],
        output: Tensor,
        meaning: Slopes | ScaledProduct | None = None,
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
        # Layers that share weights in the file share them in the graph.
        reshaped = replace(tensor, shape=shape, data=tensor.data.reshape(shape))
        return self.scope.reshaped_constants.setdefault((tensor, shape), reshaped)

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


@dataclass(frozen=True)
class Lowering:
    """A row of the operator table. `types` are those allowed for input `main_input`; `limits` is for the manual."""

    lower: Callable[[Builder], object]
    types: tuple[str, ...] = ()
    limits: str = ""
    main_input: int = 0


def formula_of(function: Callable[..., Expr | Sequence[Expr]], inputs: Sequence[Tensor]) -> Formula:
    parameters = tuple(parameter(f"x{index}", tensor.dtype) for index, tensor in enumerate(inputs))
    results = function(*parameters)
    return Formula(parameters, (results,) if isinstance(results, Expr) else tuple(results))


def broadcast_shape(*tensors: Tensor) -> Shape:
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        raise Refusal("shapes broadcast", " and ".join(str(list(tensor.shape)) for tensor in tensors)) from None


def resolve_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"an axis is one of the tensor's {rank}", axis)
    return axis % rank
