"""Replaces maps of one or two bytes by what their formulas come to on every possible input."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tinyq.formula.expression import BOOL, Expr, Formula, clamp
from tinyq.graph import Array, Graph, Node, Tensor
from tinyq.ops.elementwise import LinearForm, LinearPair, Lookup, Map
from tinyq.passes.linear_form import BYTES, find_linear_form, find_table_form

# A table of wider entries, or two tables, cost about 1 KB of flash, which a few elements or terms do not repay.
_FEWEST_ELEMENTS = 128
_FEWEST_TERMS = 16


def all_bytes(dtype: np.dtype) -> Array:
    """Every value of a one-byte type, in the order of a Lookup's table."""
    return np.arange(256, dtype=np.uint8).view(dtype)


def _is_uniform(tensor: Tensor) -> bool:
    return tensor.data is not None and tensor.data.tobytes() == tensor.data.flat[:1].tobytes() * tensor.size


def _variables(node: Node) -> list[Tensor]:
    """The distinct inputs that vary, or none for a node that is no plain map."""
    if not isinstance(node.op, Map) or any(p.dtype == BOOL for p in node.op.formula.parameters):
        return []
    return [tensor for tensor in dict.fromkeys(node.inputs) if not _is_uniform(tensor)]


def _evaluate(node: Node, values: dict[Tensor, Array]) -> Sequence[Array]:
    assert isinstance(node.op, Map)
    return node.op.formula.evaluate(*(values[t] if t in values else np.asarray(t.data).flat[0] for t in node.inputs))


def _unary_source(node: Node) -> Tensor | None:
    variables = _variables(node)
    return variables[0] if len(variables) == len(node.outputs) == 1 and variables[0].size == node.output.size else None


def tabulate_unary_maps(graph: Graph) -> Graph:
    """A chain of unary maps that starts from a byte becomes one Lookup, whatever types lie between."""
    tables: dict[Tensor, tuple[Tensor, Array]] = {}
    nodes = []
    for node in graph.nodes:
        source = _unary_source(node)
        if source is not None and (source in tables or source.dtype.itemsize == 1):
            # A byte that others read too is the better start: it is computed anyway.
            is_inner = source in tables and (source.dtype.itemsize > 1 or len(graph.consumers[source]) == 1)
            start, values = tables[source] if is_inner else (source, all_bytes(source.dtype))
            (table,) = _evaluate(node, {source: values})
            if start.is_activation and node.output.is_activation:
                tables[node.output] = start, table
            is_worthwhile = table.itemsize == 1 or (node.output.size >= _FEWEST_ELEMENTS and np.isfinite(table).all())
            if is_worthwhile and start.shape == node.output.shape:
                node = replace(node, op=Lookup(table, start.dtype), inputs=(start,))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _with_clamping_shown(values: Array, mask: Array) -> Array:
    """Moves the results that the mask marks as clamped one step outside, on a side where others are not."""
    low, high = values.min(), values.max()
    extended = values.astype(np.int32)
    for edge, step in ((low, -1), (high, 1)):
        if mask[values == edge].any():
            extended[(values == edge) & ~mask] += step
    return extended


def _pair_operator(node: Node, results: Sequence[Array]) -> Map | None:
    assert isinstance(node.op, Map)
    values, *masks = results
    low, high = int(values.min()), int(values.max())
    table, passing = values, range(0)
    if masks:
        mask = masks[0].astype(bool)
        table = _with_clamping_shown(values, mask)
        passing = range(int(table[mask].min()), int(table[mask].max()) + 1) if mask.any() else passing
        if not passing or not np.array_equal((table >= passing.start) & (table < passing.stop), masks[0]):
            return None
    form: Callable[[Expr, Expr], Expr] | None = find_linear_form(table)
    if isinstance(form, LinearForm) and not masks:
        # A bound that the form never passes is no clamp, and kernels have the type's own for nothing.
        ends = [form.first * a + form.second * b + form.offset >> form.shift for a in (-128, 127) for b in (-128, 127)]
        return LinearPair(form, low if min(ends) < low else -128, high if max(ends) > high else 127)
    if form is None and node.output.size >= _FEWEST_ELEMENTS and len(node.op.formula.terms) >= _FEWEST_TERMS:
        form = find_table_form(table)
    if form is None:
        return None

    def pair(a: Expr, b: Expr) -> list[Expr]:
        total = form(a, b)
        # The form is proved only as far as the table goes, so an edge of the table must not be compared with.
        bounded = clamp(total, int(table.min()), int(table.max()))
        passes = (bounded - passing.start).cast(np.uint32) < len(passing)
        return [clamp(total, low, high).cast(np.int8), *(passes.cast(mask.dtype) for mask in masks)]

    return Map(Formula.of(pair, a=np.int8, b=np.int8))


def _is_pair(node: Node, variables: Sequence[Tensor]) -> bool:
    """Two int8s give an int8, and perhaps a mask."""
    if len(variables) != 2 or any(tensor.dtype != np.int8 for tensor in (*variables, node.output)):
        return False
    return len(node.outputs) <= 2 and node.outputs[-1].dtype.itemsize == 1 and not isinstance(node.op, LinearPair)


def find_pair_forms(graph: Graph) -> Graph:
    found: dict[bytes, Map | None] = {}
    nodes = []
    for node in graph.nodes:
        variables = _variables(node)
        if _is_pair(node, variables):
            results = _evaluate(node, dict(zip(variables, (BYTES[:, None], BYTES), strict=True)))
            key = b"".join(result.dtype.char.encode() + result.tobytes() for result in results)
            if key not in found:
                found[key] = _pair_operator(node, results)
            if op := found[key]:
                node = replace(node, op=op, inputs=tuple(variables))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
