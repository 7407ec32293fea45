"""Joins elementwise steps that all stem from one tensor into one CURVE, which is rounded once, as a table.

GELU, swish and hard sigmoid are exported in many spellings, and all come to the same here.
"""

from collections.abc import Callable
from dataclasses import replace

from tinyq.formula.expression import Expr, Formula, literal
from tinyq.frontends.network import Network, Recorder, Step
from tinyq.graph import Node, Tensor
from tinyq.ops.elementwise import Map
from tinyq.quantizer.channels import is_real
from tinyq.quantizer.loops import beginnings
from tinyq.quantizer.operators import INTEGER_OPERATORS
from tinyq.quantizer.tracing import lowered

_LINEAR = ("ADD", "SUB", "MUL")


def map_node(step: Step) -> Node | None:
    """The step's one node, if that applies the same function at every element."""
    nodes = lowered(step).nodes
    if len(nodes) != 1 or not isinstance(nodes[0].op, Map) or step.kind == "RSQRT":  # which is too steep for a table
        return None
    alike = (t.shape == step.output.shape if t.data is None else (t.data == t.data.flat[0]).all() for t in step.inputs)
    return nodes[0] if all(alike) else None


def _applied(formula: Formula, arguments: list[Expr]) -> Expr:
    terms: dict[Expr, Expr] = dict(zip(formula.parameters, arguments, strict=True))
    for term in formula.terms:
        if term not in terms:
            terms[term] = replace(term, operands=tuple(terms[own] for own in term.operands))
    return terms[formula.results[0]]


def _function(origin: Tensor, chain: list[Step]) -> Callable[[Expr], Expr]:
    def function(x: Expr) -> Expr:
        terms = {origin: x}
        for step in chain:
            node = map_node(step)
            assert node and isinstance(node.op, Map)
            arguments = [terms[t] if t.data is None else literal(t.data.flat[0], t.dtype) for t in node.inputs]
            terms[step.output] = _applied(node.op.formula, arguments)
        return terms[chain[-1].output]

    return function


def _origins(network: Network) -> dict[Tensor, Tensor]:
    """The tensor from which each chain starts. One that something outside the chain reads ends it."""
    kept, ends = beginnings(network), set(network.outputs)
    maps = [step for step in network.steps if step.output not in kept and map_node(step)]
    while True:
        origins: dict[Tensor, Tensor] = {}
        for step in maps:
            first, *others = {t if t in ends else origins.get(t, t) for t in step.variables}
            if not others and is_real(first):
                origins[step.output] = first
        leaks = {t for t, first in origins.items() if any(origins.get(s.output) != first for s in network.consumers[t])}
        if leaks <= ends:
            return origins
        ends |= leaks


def join_curves(network: Network, bits: int) -> Network:
    """At 16 bits a table is coarser than the operators, so it is left for chains that have no other way."""
    origins, sources = _origins(network), dict[Tensor, Tensor]()

    def chain(tensor: Tensor, origin: Tensor) -> list[Step]:
        if tensor is origin:
            return []
        step = network.producers[tensor]
        return [*dict.fromkeys(own for t in step.variables for own in chain(t, origin)), step]

    def join(r: Recorder, step: Step) -> Tensor | None:
        sources.update(zip(network.producers[step.output].inputs, step.inputs, strict=True))
        if step.output not in origins or not is_real(step.output):
            return None
        steps = chain(step.output, origin := origins[step.output])
        are_native = all(bits in INTEGER_OPERATORS.get(own.kind, ()) for own in steps)
        if are_native and (len(steps) == 1 or bits > 8 or all(_is_linear(own) for own in steps)):
            return None
        return r.map("CURVE", sources[origin], function=_function(origin, steps))

    return network.rewritten(join)


def _is_linear(step: Step) -> bool:
    is_plain = step.kind in _LINEAR and step.activation == "NONE"
    return is_plain and any(tensor.is_constant for tensor in step.inputs)
