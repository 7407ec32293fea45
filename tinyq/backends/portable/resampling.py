"""Bilinear resampling, straight from the input's pixels."""

from collections.abc import Sequence

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function, narrowest
from tinyq.codegen.unit import Unit, c_type
from tinyq.graph import Array, Node
from tinyq.ops.resampling import FRACTION_BITS, ONE, Bilinear


def _body(element: str, total: str) -> str:
    return f"""
const int32_t row = width * channels;
for (int32_t i = 0; i < y_count; i++) {{
    const int32_t down = ys[i] & {ONE - 1};
    const {element} *top = input + ((ys[i] >> {FRACTION_BITS}) - first_row) * row;
    const int32_t below = down ? row : 0;
    for (int32_t j = 0; j < x_count; j++) {{
        const int32_t across = xs[j] & {ONE - 1};
        const int32_t w11 = down * across, w10 = down * {ONE} - w11, w01 = across * {ONE} - w11;
        const int32_t w00 = {ONE * ONE} - w11 - w10 - w01;
        const {element} *left = top + (xs[j] >> {FRACTION_BITS}) * channels, *right = left + (across ? channels : 0);
        const {element} *end = output + channels;
        do {{
            {total} total = ({total})left[below] * w10 + ({total})right[below] * w11;
            total += ({total})*left++ * w00 + ({total})*right++ * w01;
            *output++ = ({element})((total - (total < 0) + {ONE * ONE // 2}) >> {2 * FRACTION_BITS});
        }} while (output != end);
    }}
}}"""


def _table(positions: Sequence[int]) -> Array:
    return np.array(positions, narrowest(positions, (np.uint16, np.int32)))


def kernel(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, Bilinear)
    _, _, width, channels = node.inputs[0].shape
    element, is_narrow = c_type(node.output.dtype), node.output.dtype == np.int8
    ys, xs = _table(op.stacked_ys(node).tolist()), _table(op.xs)
    written = len(ys) // node.row_count

    def emit(unit: Unit, call: Call) -> str:
        use = node.rows.inputs[0] if node.rows else None
        arguments = {
            f"const {element} *input": call.input(0),
            f"{element} *output": call.output(0),
            f"const {c_type(ys.dtype)} *ys": f"&{unit.constant('positions', ys)}[{call.rows.start * written}]",
            "int32_t y_count": len(call.rows) * written,
            f"const {c_type(xs.dtype)} *xs": unit.constant("positions", xs),
            "int32_t x_count": len(xs),
            "int32_t first_row": use.span(call.rows).start if use else 0,
            "int32_t width": width,
            "int32_t channels": channels,
        }
        return call_function(unit, "bilinear", arguments, _body(element, "int32_t" if is_narrow else "int64_t"))

    row_cycles = written * len(xs) * (30 + channels * (18 if is_narrow else 30))
    flash_bytes = 2 * CALL_BYTES + ys.nbytes + xs.nbytes
    return Kernel("portable bilinear", emit, lambda rows: 2 * CALL_CYCLES + rows * row_cycles, flash_bytes)
