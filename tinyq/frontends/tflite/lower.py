"""From the bytes of a .tflite file to a graph, or to every reason why there can be none."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from tinyq.errors import RequestError
from tinyq.formats.tflite_file import FileOperator, ModelFile, Subgraph, parse_model
from tinyq.frontends.boundary import Imported, finish_import, require_layer
from tinyq.frontends.tflite.complex_numbers import lower_both_parts
from tinyq.frontends.tflite.diagnosis import WORDING, check_version, unknown_operator, wrong_type
from tinyq.frontends.tflite.packed_weights import expand_weights
from tinyq.frontends.tflite.scope import Operands, Scope
from tinyq.frontends.tflite.table import LOWERINGS
from tinyq.frontends.tflite.tensors import tensor_name
from tinyq.frontends.tflite.unsigned import lower_unsigned
from tinyq.graph import Graph, Layer, Tensor
from tinyq.layers.blockers import REPLACE_LAYER, Blocker, Refusal, UnsupportedModel, require
from tinyq.layers.builder import Builder
from tinyq.layers.rounding import NAMED_ROUNDINGS


def import_model(data: bytes, rounding: str = "tflm", io: str = "model", outputs: Sequence[int] = ()) -> Imported:
    return import_file(parse_model(data), lower_operator, rounding, io, outputs)


def import_file(
    file: ModelFile, lower: Callable[[Scope, FileOperator], None], rounding: str, io: str, outputs: Sequence[int]
) -> Imported:
    main, b = file.main, Builder(rounding=NAMED_ROUNDINGS[rounding])
    kept = _needed(main, outputs) if outputs else range(len(main.operators))
    scope = Scope(file, b, lower)
    layers = tuple(_layer(main, index, main.operators[index]) for index in kept)
    blockers: list[Blocker] = []
    inputs: list[Tensor] = []
    try:
        inputs = _inputs(scope)
    except Refusal as refusal:
        blockers.append(refusal.at(None, WORDING))
        _assume_written(scope, main.inputs)
    for layer in layers:
        b.layer, operator = layer, main.operators[layer.index]
        try:
            lower(scope, operator)
        except Refusal as refusal:
            blockers.append(refusal.at(layer, WORDING))
            _assume_written(scope, operator.outputs)
    if blockers:
        raise UnsupportedModel(blockers)
    results = [tensor for index in outputs for tensor in main.operators[index].outputs] or main.outputs
    try:
        graph = Graph(tuple(b.nodes), tuple(inputs), _outputs(scope, results))
    except Refusal as refusal:
        raise UnsupportedModel([refusal.at(None, WORDING)]) from None
    return finish_import(graph, layers, io, b.warning_lines())


def _needed(main: Subgraph, last_layers: Sequence[int]) -> list[int]:
    """The operators that those layers' results come from, in this run or, through a variable, in an earlier one."""
    for index in last_layers:
        require_layer(index, len(main.operators))
        if not main.operators[index].outputs or main.operators[index].kind == "VAR_HANDLE":
            raise RequestError(f"--outputs names layer {index}, {main.operators[index].kind}, which gives no values")
    writers: dict[int, list[int]] = {}
    for index, operator in enumerate(main.operators):
        for tensor in operator.inputs[:1] if operator.kind == "ASSIGN_VARIABLE" else operator.outputs:
            writers.setdefault(tensor, []).append(index)
    needed, waiting = set(), [*last_layers, *(i for i, own in enumerate(main.operators) if own.kind == "CALL_ONCE")]
    while waiting:
        needed.add(index := waiting.pop())
        waiting += [writer for tensor in main.operators[index].inputs for writer in writers.pop(tensor, ())]
    return sorted(needed)


def lower_operator(scope: Scope, operator: FileOperator) -> None:
    lowering = LOWERINGS.get(operator.kind)
    if lowering is None:
        raise unknown_operator(operator)
    check_version(scope.builder, operator)
    o, lower = Operands(scope, operator), lowering.lower
    if lowering.types:
        indices = operator.inputs[lowering.main_input :]
        require(indices and indices[0] >= 0, f"the operator has an input {lowering.main_input}", "none")
        o.output_index()
        found = scope.subgraph.tensors[indices[0]].type
        if found == "uint8" and lowering.takes_twins:
            lower = partial(lower_unsigned, lower)
        elif found not in lowering.types:
            raise wrong_type(found, lowering.types)
        if found == "complex64" and len(lowering.types) > 1:
            lower = partial(lower_both_parts, lower)
        if lowering.has_weights:
            expand_weights(o)
    results = lower(scope.builder, o)
    for index, tensor in zip(operator.outputs, [results] if isinstance(results, Tensor) else results, strict=False):
        scope.define(index, tensor)


def _layer(subgraph: Subgraph, index: int, operator: FileOperator) -> Layer:
    names = (tensor_name(subgraph.tensors[output], output) for output in operator.outputs)
    return Layer(index, operator.kind, next(names, operator.kind.lower()))


def _inputs(scope: Scope) -> list[Tensor]:
    main = scope.subgraph
    counts = f"{len(main.inputs)}, {len(main.outputs)} and {len(main.operators)}"
    require(main.inputs and main.outputs and main.operators, "a model has inputs, outputs and operators", counts)
    for index in main.inputs:
        tensor = scope.declared(index)
        require(tensor.is_activation and index not in scope.tensors, "each input is a tensor of its own", tensor)
        scope.define(index, tensor)
    return [scope.tensors[index] for index in main.inputs]


def _outputs(scope: Scope, indices: Sequence[int]) -> tuple[Tensor, ...]:
    types = {scope.subgraph.tensors[index].type for index in (*scope.subgraph.inputs, *indices)}
    require("complex64" not in types, "inputs and outputs are real", "complex64", REPLACE_LAYER)
    outputs = tuple(map(scope.read, indices))
    require(all(tensor.size for tensor in outputs), "no output is empty", "an empty one")
    return outputs


def _assume_written(scope: Scope, indices: tuple[int, ...]) -> None:
    """Lets later layers be checked in their own right, without blaming them for this one."""
    for index in indices:
        with suppress(Refusal):
            scope.tensors.setdefault(index, scope.declared(index))
