"""Resource variables, which streaming models use as their memory, and the subgraph that first sets them."""

from dataclasses import replace

from tinyq.frontends.tflite.scope import Operands, Scope
from tinyq.graph import Graph, Tensor
from tinyq.layers.blockers import REPLACE_LAYER, Refusal, require
from tinyq.layers.builder import Builder, check_shape
from tinyq.ops.movement import Reshape
from tinyq.reference import Reference


def _state(b: Builder, o: Operands, like: Tensor) -> Tensor:
    """The variable that input 0 names. Its first use gives it a type and shape, and it starts at the zero point."""
    name = o.scope.handles.get(o.operator.inputs[0]) if o.operator.inputs else None
    if name is None:
        raise Refusal("a variable's handle comes from a VAR_HANDLE", "another source")
    if name not in o.scope.variables:
        check_shape(like.shape, like.dtype)
        o.scope.variables[name] = b.state("variable", like.shape, like)
    return o.scope.variables[name]


def handle(b: Builder, o: Operands) -> list[Tensor]:
    o.scope.handles[o.output_index()] = (o.options["container"], o.options["shared_name"])
    return []


def read(b: Builder, o: Operands) -> Tensor:
    state = _state(b, o, o.scope.declared(o.output_index()))
    return b.emit(Reshape(), [state], b.output(o.wanted(), state.shape, state))


def assign(b: Builder, o: Operands) -> list[Tensor]:
    value = o.input(1)
    state = _state(b, o, value)
    require((value.dtype, value.size) == (state.dtype, state.size), f"the value fits its variable, {state}", value)
    b.emit(Reshape(), [value], state)
    return []


def call_once(b: Builder, o: Operands) -> list[Tensor]:
    """Runs the subgraph now: what it leaves in the variables is their value at reset."""
    outer, index = o.scope, o.options["init_subgraph_index"]
    is_first = outer.index == 0 and not outer.variables
    require(is_first, "there is one CALL_ONCE, before any use of a variable", "a later one", REPLACE_LAYER)
    require(0 < index < len(outer.file.subgraphs), "CALL_ONCE names another subgraph", index)
    inner = Scope(outer.file, Builder(b.layer, b.rounding), outer.lower, index)
    for operator in inner.subgraph.operators:
        inner.lower(inner, operator)
    reference = Reference(Graph(tuple(inner.builder.nodes), (), ()))
    reference.trace([])
    outer.variables |= {
        name: replace(t, initial=reference.state.get(t, t.initial)) for name, t in inner.variables.items()
    }
    return []
