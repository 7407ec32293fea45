"""WHILE, which is unrolled, and IF, whose branches both run. Their subgraphs' nodes belong to the calling layer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinyq.formula.expression import select
from tinyq.frontends.tflite.scope import Operands, Scope
from tinyq.graph import Graph, Tensor
from tinyq.layers.blockers import SHRINK, Refusal, require
from tinyq.layers.builder import Builder
from tinyq.ops.movement import Reshape
from tinyq.passes.pieces import join_pieces_once

MAX_TRIPS = 4096
_FIXED_STEPS = "export the model with a fixed batch size and a fixed number of steps, or loop in your own code"
_OWN_BRANCHES = "export each branch as a model of its own, and choose between them in your code"
_DEEPEST = 16


def _passed(b: Builder, argument: Tensor, parameter: Tensor) -> Tensor:
    """The same stored values, under the scale that the subgraph gives them."""
    require(argument.dtype == parameter.dtype, f"a subgraph is given what it takes, {parameter}", argument)
    if argument.quantization == parameter.quantization:
        return argument
    if argument.is_constant:
        return b.shared(
            argument, parameter.quantization, lambda: replace(argument, quantization=parameter.quantization)
        )
    return b.emit(Reshape(), [argument], replace(parameter, shape=argument.shape))


def _call(outer: Scope, index: int, arguments: Sequence[Tensor]) -> list[Tensor]:
    callers = (*outer.callers, outer.index)
    is_other = 0 <= index < len(outer.file.subgraphs) and index not in callers and len(callers) <= _DEEPEST
    require(is_other, f"an operator calls another subgraph, at most {_DEEPEST} deep", index)
    inner = replace(outer, index=index, callers=callers, tensors={}, handles={})
    graph = inner.subgraph
    require(len(graph.inputs) == len(arguments), f"subgraph {index} takes {len(graph.inputs)} inputs", len(arguments))
    for own, argument in zip(graph.inputs, arguments, strict=True):
        inner.tensors[own] = _passed(inner.builder, argument, inner.declared(own))
    require(next(inner.calls) <= 2 * MAX_TRIPS, f"loops make at most {MAX_TRIPS:,} trips in all", "more", SHRINK)
    for operator in graph.operators:
        try:
            inner.lower(inner, operator)
        except Refusal as refusal:
            raise Refusal(f"in its {operator.kind}, {refusal.rule}", refusal.found, refusal.remedy) from None
    return list(map(inner.read, graph.outputs))


def _flag(results: Sequence[Tensor]) -> Tensor:
    is_flag = len(results) == 1 and results[0].size == 1 and results[0].dtype == np.uint8
    require(is_flag, "a condition is one bool", list(results[:3]))
    return results[0]


def _outputs(b: Builder, o: Operands, values: Sequence[Tensor]) -> list[Tensor]:
    require(len(values) == len(o.operator.outputs), f"it gives {len(o.operator.outputs)} results", len(values))
    graph, outputs = o.scope.subgraph, []
    used = {*graph.outputs, *(index for operator in graph.operators for index in operator.inputs)}
    for wanted, value in zip(o.all_wanted(), values, strict=True):
        # LiteRT keeps no result that nothing reads, so such a one cannot be compared with it.
        wanted = replace(wanted, is_open=True, file_index=wanted.file_index if wanted.file_index in used else None)
        outputs.append(b.output(wanted, value.shape, value))
    return outputs


def _returned(b: Builder, o: Operands, values: Sequence[Tensor]) -> list[Tensor]:
    return [b.emit(Reshape(), [value], output) for value, output in zip(values, _outputs(b, o, values), strict=True)]


def loop(b: Builder, o: Operands) -> list[Tensor]:
    """The counter is constant at every trip, so the condition and the indices that depend on it are too."""
    values, first = o.inputs(), len(b.nodes)
    while True:
        goes_on = _flag(_call(o.scope, o.options["cond_subgraph_index"], values)).data
        if goes_on is None:
            raise Refusal("a loop has a fixed number of trips", "one that depends on the data", _FIXED_STEPS)
        if not goes_on.item():
            break
        values = _call(o.scope, o.options["body_subgraph_index"], values)
    results = _returned(b, o, values)
    b.nodes[first:] = join_pieces_once(Graph(tuple(b.nodes[first:]), (), tuple(results))).nodes
    return results


def branch(b: Builder, o: Operands) -> list[Tensor]:
    (flag, *arguments), first = o.inputs(), len(b.nodes)
    indices = o.options["then_subgraph_index"], o.options["else_subgraph_index"]
    if (known := _flag([flag]).data) is not None:
        return _returned(b, o, _call(o.scope, indices[not known.item()], arguments))
    taken, other = (_call(o.scope, index, arguments) for index in indices)
    writes_state = any(tensor.is_state for node in b.nodes[first:] for tensor in node.outputs)
    require(not writes_state, "a branch changes no variable", "one that does", _OWN_BRANCHES)
    kinds = [[f"{tensor.dtype}{list(tensor.shape)}" for tensor in results] for results in (taken, other)]
    require(kinds[0] == kinds[1], "both branches give the same shapes", f"{kinds[0]} and {kinds[1]}", _OWN_BRANCHES)
    return [
        b.map(
            lambda flag, x, y: select(flag.cast(np.int32) > 0, x, y),
            [b.reshape(flag, ()), *(b.reshape(tensor, output.shape) for tensor in pair)],
            output,
        )
        for *pair, output in zip(taken, other, _outputs(b, o, taken), strict=True)
    ]
