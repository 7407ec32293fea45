"""Formulas applied to every element, with broadcasting and bitmasks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function
from tinyq.codegen.formula import formula_statements
from tinyq.codegen.text import loops
from tinyq.codegen.unit import Unit, c_literal, c_type
from tinyq.formula.expression import BOOL, Expr, Formula, Operation, TableEntry, clamp
from tinyq.graph import Node
from tinyq.ops.elementwise import LinearPair, Lookup, Map, linear_sum


@dataclass(frozen=True)
class _Body:
    """The C for one element, in terms of the inputs x0, x1, ... and of further arguments."""

    name: str
    statements: Sequence[str]
    results: Sequence[str]
    arguments: dict[str, str]


def _linear_pair(a: Expr, b: Expr, first: Expr, second: Expr, offset: Expr, shift: Expr, low: Expr, high: Expr) -> Expr:
    return clamp(linear_sum(a, b, first, second, offset) >> shift, low, high).cast(np.int8)


def _body(unit: Unit, op: Map) -> _Body:
    """The commonest maps take their constants as arguments, so that all their layers share one function."""
    if isinstance(op, Lookup):
        table = {f"const {c_type(op.table.dtype)} *table": unit.constant("table", op.table)}
        return _Body("lookup", [], ["table[(uint8_t)x0]"], table)
    if isinstance(op, LinearPair):
        values: dict[str, Any] = {name: np.uint32(word) for name, word in op.form.words.items()}
        values |= {"shift": np.int32(op.form.shift), "low": np.int32(op.low), "high": np.int32(op.high)}
        formula = Formula.of(_linear_pair, x0=np.int8, x1=np.int8, **{name: v.dtype for name, v in values.items()})
        arguments = {f"{c_type(v.dtype)} {name}": c_literal(v, v.dtype) for name, v in values.items()}
        return _Body("linear_pair", *formula_statements(unit, formula, ["x0", "x1", *values]), arguments)
    names = [f"x{i}" for i in range(len(op.formula.parameters))]
    return _Body("map", *formula_statements(unit, op.formula, names), {})


def _flat_index(axes: Sequence[int]) -> str:
    index = f"i{axes[0]}" if axes else "0"
    for depth, axis in enumerate(axes[1:]):
        index = f"({index}) * n{axis} + i{axis}" if depth else f"{index} * n{axis} + i{axis}"
    return index


def _emit(unit: Unit, call: Call, node: Node, op: Map) -> str:
    axes, body = op.merged_axes(node), _body(unit, op)
    arguments: dict[str, Any] = {}
    lines = [f"const int32_t at = {_flat_index(range(len(axes)))};"]
    for i, (tensor, parameter) in enumerate(zip(node.inputs, op.formula.parameters, strict=True)):
        if parameter in op.formula.terms:
            arguments[f"const {c_type(tensor.dtype)} *input{i}"] = call.input(i)
            own = [k for k, (_, varies) in enumerate(axes) if varies[i]]
            index = "at" if len(own) == len(axes) else _flat_index(own)
            value = f"input{i}[at >> 3] >> (at & 7) & 1" if parameter.dtype == BOOL else f"input{i}[{index}]"
            lines.append(f"const {c_type(parameter.dtype)} x{i} = {value};")
    lines += body.statements
    for i, (tensor, result, text) in enumerate(zip(node.outputs, op.formula.results, body.results, strict=True)):
        arguments[f"{c_type(tensor.dtype)} *output{i}"] = call.output(i)
        byte = f"output{i}[at >> 3]"
        bit = f"{byte} = (uint8_t)(((at & 7) ? {byte} : 0) | (({text}) << (at & 7)));"
        lines.append(bit if result.dtype == BOOL else f"output{i}[at] = {text};")
    for k, (size, _) in enumerate(axes):
        arguments[f"int32_t n{k}"] = size if k else size * len(call.rows) // node.row_count
    nest = loops({f"i{k}": f"n{k}" for k in range(len(axes))}, "\n".join(lines))
    return call_function(unit, body.name, arguments | body.arguments, nest)


def _is_safe_in_place(node: Node, op: Map) -> bool:
    """Each element is read before it is written. C lets only bytes overwrite elements of another type."""
    first, output = node.inputs[0], node.output
    if BOOL in (op.formula.results[0].dtype, op.formula.parameters[0].dtype):
        return False
    return first.is_constant or (
        first.size == output.size and (first.dtype == output.dtype or output.dtype.itemsize == 1)
    )


def _term_cycles(term: Expr) -> int:
    if isinstance(term, Operation):
        return 3 if term.operands[-1].dtype.itemsize == 8 or term.operands[-1].dtype.kind == "f" else 1
    return 2 if isinstance(term, TableEntry) else 0


def kernel(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, Map)
    arithmetic = sum(map(_term_cycles, op.formula.terms))
    row_cycles = math.prod(op.shape(node)) // node.row_count * (4 + 2 * len(node.inputs + node.outputs) + arithmetic)
    tables = {id(term.table): term.table.nbytes for term in op.formula.terms if isinstance(term, TableEntry)}
    constants = sum(tables.values()) + node.constant_bytes
    return Kernel(
        "portable map",
        lambda unit, call: _emit(unit, call, node, op),
        cycles=lambda rows: CALL_CYCLES + rows * row_cycles,
        flash_bytes=constants + 2 * CALL_BYTES + (0 if isinstance(op, Lookup | LinearPair) else 40 + 4 * arithmetic),
        in_place=_is_safe_in_place(node, op),
    )
