"""What a lowering works with: the tensors of a subgraph so far, and one operator's share of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from tinyq.formats.tflite_file import FileOperator, ModelFile, Subgraph
from tinyq.frontends.tflite.tensors import PACKED, declared_tensor
from tinyq.graph import Tensor
from tinyq.layers.blockers import QUANTIZE_FULLY, Refusal, require
from tinyq.layers.builder import Builder, Output, known_integers

VariableName = tuple[str, str]


@dataclass
class Scope:
    """All subgraphs of a model share `variables`, `constants` and `calls`."""

    file: ModelFile
    builder: Builder
    lower: Callable[["Scope", FileOperator], None]  # any operator, for those that call a subgraph
    index: int = 0
    variables: dict[VariableName, Tensor] = field(default_factory=dict)
    handles: dict[int, VariableName] = field(default_factory=dict)
    tensors: dict[int, Tensor] = field(default_factory=dict)
    constants: dict[tuple[int, int], Tensor] = field(default_factory=dict)  # by subgraph and index
    callers: tuple[int, ...] = ()
    calls: Iterator[int] = field(default_factory=count)  # counts those of subgraphs

    @property
    def subgraph(self) -> Subgraph:
        return self.file.subgraphs[self.index]

    def declared(self, index: int) -> Tensor:
        return declared_tensor(self.subgraph.tensors[index], index, self.index == 0)

    def define(self, index: int, tensor: Tensor) -> None:
        type_name = self.subgraph.tensors[index].type
        is_allowed = tensor.is_constant or type_name not in PACKED
        require(is_allowed, f"only constants are {type_name}", "one computed at run time", QUANTIZE_FULLY)
        self.tensors[index] = tensor

    def read(self, index: int) -> Tensor:
        if index not in self.tensors:
            tensor = self.constants.get((self.index, index)) or self.declared(index)
            require(not tensor.is_activation, "a tensor is written before it is read", f"no source for {tensor.name!r}")
            self.tensors[index] = self.constants[self.index, index] = tensor
        return self.tensors[index]


class Operands:
    def __init__(self, scope: Scope, operator: FileOperator) -> None:
        self.scope, self.operator, self.options = scope, operator, operator.options
        self.stand_ins: dict[int, Tensor] = {}  # for some inputs, by position

    def optional(self, position: int) -> Tensor | None:
        if position in self.stand_ins:
            return self.stand_ins[position]
        indices = self.operator.inputs
        return self.scope.read(indices[position]) if position < len(indices) and indices[position] >= 0 else None

    def input(self, position: int) -> Tensor:
        tensor = self.optional(position)
        if tensor is None or tensor.size == 0:
            raise Refusal(f"the operator has an input {position}", "none")
        return tensor

    def inputs(self, positions: Iterable[int] = ()) -> list[Tensor]:
        """By default, all."""
        return list(map(self.input, positions or range(max(1, len(self.operator.inputs)))))

    def integers(self, position: int, what: str, count: int | None = None) -> list[int]:
        return known_integers(self.optional(position), what, count)

    def output_index(self, position: int = 0) -> int:
        require(position < len(self.operator.outputs), f"the operator has an output {position}", "none")
        return self.operator.outputs[position]

    def all_wanted(self, count: int | None = None) -> list[Output]:
        return list(map(self.wanted, range(len(self.operator.outputs) if count is None else count)))

    def wanted(self, position: int = 0) -> Output:
        index = self.output_index(position)
        tensor = self.scope.declared(index)
        is_open = self.scope.subgraph.tensors[index].is_dynamic or bool(self.scope.callers)
        require(tensor.is_activation and index not in self.scope.tensors, "a tensor is written once", tensor)
        return Output(tensor.dtype, tensor.quantization, tensor.name, tensor.shape, is_open, tensor.file_index)


# Gives the tensors for the operator's outputs.
Lower = Callable[[Builder, Operands], Tensor | Sequence[Tensor]]
