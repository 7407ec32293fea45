"""Reading and writing at listed positions."""

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function, scalar_function
from tinyq.codegen.unit import Unit, c_type
from tinyq.formula.expression import Formula
from tinyq.formula.float_math import sort_key
from tinyq.graph import Node
from tinyq.ops.indexing import Pick, PutChannels, TopK


def put_channels(node: Node) -> Kernel:
    op, element = node.op, c_type(node.output.dtype)
    assert isinstance(op, PutChannels)
    row_pixels = node.output.size // op.height // op.channels
    body = """
if (output != input) for (int32_t i = 0; i < pixels * channels; i++) output[i] = input[i];
for (; pixels > 0; pixels--, output += channels) {
    for (int32_t k = 0; k < count; k++) output[replaced[k]] = *values++;
}"""

    def emit(unit: Unit, call: Call) -> str:
        arguments = {
            f"const {element} *input": call.input(0),
            f"const {element} *values": call.input(1),
            f"{element} *output": call.output(0),
            "const int32_t *replaced": unit.constant("channels", np.array(op.replaced, np.int32)),
            "int32_t count": len(op.replaced),
            "int32_t channels": op.channels,
            "int32_t pixels": len(call.rows) * row_pixels,
        }
        return call_function(unit, "put_channels", arguments, body)

    def cycles(rows: int) -> int:
        copying = 0 if rows == op.height else 7 * op.channels
        return CALL_CYCLES + rows * row_pixels * (6 + 9 * len(op.replaced) + copying)

    return Kernel("portable put", emit, cycles, 3 * CALL_BYTES + 4 * len(op.replaced), in_place=True)


def pick(node: Node) -> Kernel:
    op, indices, element = node.op, node.inputs[1], c_type(node.output.dtype)
    assert isinstance(op, Pick)
    body = f"""
for (; outer > 0; outer--, input += size * inner) {{
    for (int32_t k = 0; k < count; k++) {{
        const int32_t index = indices[k] < 0 ? 0 : indices[k] < size ? (int32_t)indices[k] : size - 1;
        const {element} *from = input + index * inner;
        for (int32_t i = 0; i < inner; i++) *output++ = from[i];
    }}
}}"""

    def emit(unit: Unit, call: Call) -> str:
        pointers = {
            f"const {element} *input": call.input(0),
            f"const {c_type(indices.dtype)} *indices": call.input(1),
            f"{element} *output": call.output(0),
        }
        sizes = {"outer": op.outer, "size": op.size, "inner": op.inner, "count": indices.size}
        return call_function(unit, "pick", pointers | {f"int32_t {name}": n for name, n in sizes.items()}, body)

    cycles = CALL_CYCLES + op.outer * indices.size * (14 + 7 * op.inner)
    return Kernel("portable pick", emit, lambda rows: cycles, 3 * CALL_BYTES + node.constant_bytes)


def top_k(node: Node) -> Kernel:
    op, source, element = node.op, node.inputs[0], c_type(node.output.dtype)
    assert isinstance(op, TopK)
    position = c_type(node.outputs[1].dtype)

    def emit(unit: Unit, call: Call) -> str:
        key = scalar_function(unit, "sort_key", Formula.of(sort_key, x=source.dtype))
        body = f"""
for (; rows > 0; rows--, input += size, values += count, positions += count) {{
    for (int32_t i = 0; i < size; i++) {{
        int32_t k = i < count ? i : count;
        for (; k > 0 && {key}(values[k - 1]) < {key}(input[i]); k--) {{
            if (k < count) values[k] = values[k - 1], positions[k] = positions[k - 1];
        }}
        if (k < count) values[k] = input[i], positions[k] = ({position})i;
    }}
}}"""
        pointers = {
            f"const {element} *input": call.input(0),
            f"{element} *values": call.output(0),
            f"{position} *positions": call.output(1),
        }
        sizes = {"int32_t rows": source.size // op.size, "int32_t size": op.size, "int32_t count": op.count}
        return call_function(unit, "top_k", pointers | sizes, body)

    return Kernel("portable top k", emit, lambda rows: CALL_CYCLES + source.size * (20 + op.count), 5 * CALL_BYTES)
