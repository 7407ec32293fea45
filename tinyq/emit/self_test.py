"""The optional power-on self-test. Its input comes from a generator and its results are hashed, so it is small."""

import zlib
from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from tinyq.codegen.unit import c_literal, c_type, indent
from tinyq.emit.interface import Interface
from tinyq.emit.stages import StageFunction
from tinyq.graph import Array, Tensor
from tinyq.plan.plan import Compute, Stage
from tinyq.reference import Reference

_MULTIPLIER = 2654435761


def _step(tensor: Tensor) -> float:
    """What spreads a signed byte over a fair share of the input's range."""
    return {"float32": 1 / 64, "int16": 255}.get(tensor.dtype.name, 1)


def _built_in_input(tensor: Tensor) -> Array:
    index = np.arange(tensor.size, dtype=np.uint32)
    noise = ((index * index + index) * np.uint32(_MULTIPLIER) >> np.uint32(24)).astype(np.int32) - 128
    return (noise * _step(tensor)).astype(tensor.dtype)[None]


def _results(stage: Stage) -> list[tuple[Tensor, int]]:
    """What the stage's last node leaves in the arena, and where. A final softmax alone would hide small errors."""
    first = next(action for action in stage.actions if isinstance(action, Compute) and action.node is stage.nodes[-1])
    return [(operand.tensor, operand.address) for operand in first.outputs if operand.address is not None]


def _stage_calls(functions: list[StageFunction]) -> Iterator[tuple[Stage, str]]:
    for function in functions:
        edges = accumulate((len(stage.actions) for stage in function.stages), initial=0)
        for stage, (first, end) in zip(function.stages, pairwise(edges), strict=True):
            yield stage, function.call(str(first), str(end))


def self_test_text(interface: Interface, functions: list[StageFunction]) -> str:
    name, graph = interface.name, interface.plans["run"].graph
    values = Reference(graph).trace([_built_in_input(tensor) for tensor in graph.inputs])
    lines, expected = [], 0
    for index, tensor in enumerate(graph.inputs):
        step = c_literal(_step(tensor), np.float32 if tensor.dtype.kind == "f" else np.int32)
        noise = f"(int32_t)((i * i + i) * {_MULTIPLIER}u >> 24) - 128"
        lines.append(f"for (uint32_t i = 0; i < {tensor.size}; i++) {{")
        lines += [f"    {name}_input{index}(arena)[i] = ({c_type(tensor.dtype)})(({noise}) * {step});", "}"]
    for stage, call in _stage_calls(functions):
        lines.append(call)
        for tensor, address in _results(stage):
            if np.isnan(values[tensor]).any():  # cores disagree on its bits
                continue
            lines.append(f"crc = {name}_self_test_crc(crc, arena + {address}, {tensor.nbytes});")
            expected = zlib.crc32(values[tensor].tobytes(), expected)
    body = indent("\n".join(lines))
    return f"""\
#ifdef {interface.macro}_SELF_TEST
static uint32_t {name}_self_test_crc(uint32_t crc, const uint8_t *bytes, size_t count) {{
    while (count--) {{
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
    }}
    return crc;
}}

int {name}_self_test(void *memory, void *state) {{
    uint8_t *const arena = (uint8_t *)memory;
    uint32_t crc = {name}_self_test_crc(0xFFFFFFFFu, arena, 0);
    {name}_reset(state);
{body}
    {name}_reset(state);
    return ~crc != 0x{expected:08X}u;
}}
#endif"""
