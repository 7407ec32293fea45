"""Narrows a gradient to int16: one pass finds its largest magnitude, and a second rounds it."""

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_CYCLES, call_function, scalar_function
from tinyq.codegen.text import loop
from tinyq.codegen.unit import SELF, Unit, c_literal, c_type
from tinyq.graph import Node
from tinyq.ops.training.backward import MAGNITUDE, NARROWED, NEXT_UNIT, ROUNDER, Narrowing

_OVERWRITING = f"""
/* An int16_t that may take the place of a wider value. */
#ifdef __GNUC__
typedef int16_t __attribute__((may_alias)) {SELF};
#else
typedef int16_t {SELF};
#endif"""


def narrowing_kernels(node: Node, *, for_gnu_c: bool) -> list[Kernel]:
    """Only GCC and clang can be told that the result overwrites the input."""
    op, (values, _, scales, *masks) = node.op, node.inputs
    assert isinstance(op, Narrowing)
    lanes = range(1 if scales.size % 8 else 8)  # a byte of the mask at a time
    byte = "mask[at >> 3]" if len(lanes) == 8 else "(uint32_t)mask[at >> 3] >> (at & 7)"
    passes = [f"bits & {1 << i}" if masks else "" for i in lanes]
    operands = [f"(float)values[at + {i}], scales[c + {i}]" for i in lanes]

    def sweep(statements: list[str]) -> str:
        body = "\n".join([f"const uint32_t bits = {byte};"] * len(masks) + statements)
        return loop(
            "int32_t at = 0; at < size;",
            loop(f"int32_t c = 0; c < channels; c += {len(lanes)}, at += {len(lanes)}", body),
        )

    def emit(unit: Unit, call: Call) -> str:
        magnitude, narrowed = scalar_function(unit, "magnitude", MAGNITUDE), scalar_function(unit, "narrowed", NARROWED)
        measures = [
            f"if ({passes[i] and f'({passes[i]}) && '}(own = {magnitude}({operands[i]})) > largest) largest = own;"
            for i in lanes
        ]
        rounds = [f"{narrowed}({operands[i]}, rounder)" for i in lanes]
        stores = [
            f"result[at + {i}] = {f'{passes[i]} ? {rounds[i]} : (int16_t)0' if masks else rounds[i]};" for i in lanes
        ]
        body = f"""uint32_t largest = 0, own;
{sweep(measures)}
const float rounder = {scalar_function(unit, "rounder", ROUNDER)}(largest, precision);
{sweep(stores)}
*next_unit = {scalar_function(unit, "next_unit", NEXT_UNIT)}(unit, rounder, factor);"""
        arguments: dict[str, object] = {
            f"const {c_type(values.dtype)} *values": call.input(0),
            "float unit": f"*({call.input(1)})",
            "const float *scales": call.input(2),
            **({"const uint8_t *mask": call.input(3)} if masks else {}),
            f"{unit.define('overwriting_t', _OVERWRITING)} *result": call.output(0),
            "float *next_unit": call.output(1),
            "int32_t size": values.size,
            "int32_t channels": scales.size,
            "int32_t precision": op.bits,
            "float factor": c_literal(np.float32(op.factor), np.float32),
        }
        return call_function(unit, "narrow", arguments, body)

    cycles = CALL_CYCLES + (24 if len(lanes) == 8 else 40) * values.size
    return [Kernel("narrowing", emit, lambda rows: cycles, flash_bytes=80, in_place=for_gnu_c)]
