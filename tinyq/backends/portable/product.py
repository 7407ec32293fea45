"""Products of two activations."""

import math

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.matrices import band_shape, for_each_matrix
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function, scalar_function
from tinyq.codegen.text import loops
from tinyq.codegen.unit import Unit, c_type
from tinyq.graph import Node
from tinyq.ops.product import MatrixProduct

_MAC_CYCLES, _OUTPUT_CYCLES, _CODE_BYTES = 11, 35, 200


def kernel(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, MatrixProduct)
    (*_, row_stride, left_stride), (*_, unit_stride, right_stride) = (view.strides for view in op.views)
    left_zero, right_zero = op.zero_points
    item, total = c_type(node.inputs[0].dtype), c_type(op.finish.parameters[0].dtype)

    def emit(unit: Unit, call: Call) -> str:
        body = f"""
const {item} *a = left + i * {row_stride}, *b = right + j * {unit_stride};
u{total} total = 0;
for (int32_t k = 0; k < {op.depth}; k++) {{
    total += (u{total})((a[k * {left_stride}] + {-left_zero}) * (b[k * {right_stride}] + {-right_zero}));
}}
*output++ = {scalar_function(unit, "finish", op.finish)}(({total})total);"""
        names = f"const {item} *left", f"const {item} *right", f"{c_type(node.output.dtype)} *output", "int32_t rows"

        def matrix(*arguments: object) -> str:
            nest = loops({"i": "rows", "j": op.shape[-1]}, body)
            return call_function(unit, "product", dict(zip(names, arguments, strict=True)), nest)

        return for_each_matrix(node, call, matrix)

    def cycles(rows: int) -> int:
        return CALL_CYCLES + math.prod(band_shape(op, rows)) * (_OUTPUT_CYCLES + _MAC_CYCLES * op.depth)

    return Kernel("portable product", emit, cycles, CALL_BYTES + _CODE_BYTES + node.constant_bytes)
