"""Sums, maxima and the positions of maxima."""

from typing import Any

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function, scalar_function, unsigned
from tinyq.codegen.text import loops
from tinyq.codegen.unit import Unit, c_type
from tinyq.formula.expression import Formula, maximum
from tinyq.graph import Node
from tinyq.ops.reduction import Accumulation, ArgMax, Maximum, Reduction, Sum


def _sum(unit: Unit, node: Node, op: Reduction) -> str:
    source, result = node.inputs[0].dtype, node.output.dtype
    if result.kind == "f":  # a formula, so that no compiler flag reorders the additions
        add = scalar_function(unit, "add", Formula.of(lambda a, b: a + b, a=result, b=result))
        total, step = c_type(result), f"total = {add}(total, column[k * inner]);"
    else:
        total = c_type(result) if op.extent << 8 * source.itemsize <= np.iinfo(result).max else unsigned(result)
        step = f"total += ({total})column[k * inner];"
    return f"""
{total} total = resume ? ({total})*output : 0;
for (int32_t k = 0; k < extent; k++) {step}
*output++ = ({c_type(result)})total;"""


def _maximum(unit: Unit, node: Node, op: Reduction) -> str:
    dtype = node.output.dtype
    larger = scalar_function(unit, "larger", Formula.of(maximum, a=dtype, b=dtype))
    return f"""
{c_type(dtype)} best = resume ? *output : column[0];
for (int32_t k = 0; k < extent; k++) best = {larger}(best, column[k * inner]);
*output++ = best;"""


def _arg_max(unit: Unit, node: Node, op: Reduction) -> str:
    return f"""
int32_t best = 0;
for (int32_t k = 1; k < extent; k++) best = column[k * inner] > column[best * inner] ? k : best;
*output++ = ({c_type(node.output.dtype)})best;"""


# Each gives the C that reduces `column` to `*output`.
_COLUMNS = {Sum: ("sum", _sum), Maximum: ("maximum", _maximum), ArgMax: ("arg_max", _arg_max)}


def kernel(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, Reduction)
    name, column = _COLUMNS[type(op)]
    element = c_type(node.inputs[0].dtype)

    def emit(unit: Unit, call: Call) -> str:
        outer, extent, resumes = op.band(call.rows)
        arguments: dict[str, Any] = {
            f"const {element} *input": call.input(0),
            f"{c_type(node.output.dtype)} *output": call.output(0),
            "int32_t outer": outer,
            "int32_t extent": extent,
            "int32_t inner": op.inner,
        }
        if isinstance(op, Accumulation):
            arguments["int resume"] = int(resumes)
        body = f"const {element} *column = input + block * extent * inner + i;{column(unit, node, op)}"
        return call_function(unit, name, arguments, loops({"block": "outer", "i": "inner"}, body))

    def cycles(rows: int) -> int:
        outer, extent, _ = op.band(range(rows))
        return CALL_CYCLES + outer * op.inner * (12 + 8 * extent)

    return Kernel(f"portable {name}", emit, cycles, CALL_BYTES)
