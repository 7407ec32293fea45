"""Float32 convolutions and dense layers.

A sum's order is fixed, so speed comes only from working on a few output channels, the lanes, at once.
"""

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable import window
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function, record, scalar_function
from tinyq.codegen.formula import opaque
from tinyq.codegen.text import loop
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.float_filter import FloatFilter

_LAYER_BYTES, _LANE_BYTES = 36, 60
_PASS_CYCLES, _TAP_CYCLES, _STEP_CYCLES, _PRODUCT_CYCLES, _FINISH_CYCLES = 25, 16, 6, 5, 20  # with a float unit


def _emit(unit: Unit, call: Call, node: Node, op: FloatFilter, lanes: int) -> str:
    def hidden(text: str) -> str:
        return opaque(unit, np.dtype(np.float32), text)

    def add_products(value: str, weight: str) -> str:
        """Both may use the lane's number, {k}."""
        products = (hidden(f"{value.format(k=k)} * {hidden(weight.format(k=k))}") for k in range(lanes))
        return "\n".join(f"sum{k} = {hidden(f'sum{k} + {product}')};" for k, product in enumerate(products))

    filters, depth = node.inputs[2].size, op.window.channels // op.groups
    fields = window.fields(op.window) | {"filters": filters, "depth": depth, "group_filters": filters // op.groups}
    if op.depthwise:
        value = hidden("values[{k}]" if op.groups == filters else "values[0]")
        tap = "const float *own = weights + (y * layer->kernel_x + x) * layer->filters + c;\n"
        tap += add_products(value, "own[{k}]")
    else:
        fields["filter_size"] = op.window.taps * depth
        products = (
            f"const float value = {hidden('*values++')};\n{add_products('value', 'own[{k} * layer->filter_size]')}"
        )
        tap = "const float *own = weights + c * layer->filter_size + (y * layer->kernel_x + x) * layer->depth;\n"
        tap += loop("const float *end = own + layer->depth; own < end; own++", products)
    finish = scalar_function(unit, "finish", op.finish)
    lines = [
        "const int32_t plane = c / layer->group_filters * layer->depth;",
        *(f"float sum{k} = {hidden('0.0f')};" for k in range(lanes)),
        window.each_tap(f"const float *values = input + pixel + plane;\n{tap}"),
        *(f"*output++ = {finish}(sum{k}, bias[c + {k}]);" for k in range(lanes)),
    ]
    name = "float_depthwise" if op.depthwise else "float_convolution"
    arguments = {f"const float *{role}": call.input(i) for i, role in enumerate(("input", "weights", "bias"))}
    arguments = record(unit, name, fields) | arguments | {"float *output": call.output(0)}
    body = window.each_pixel(loop(f"int32_t c = 0; c < layer->filters; c += {lanes}", "\n".join(lines)))
    return call_function(unit, name, arguments | window.band_arguments(op.window, call.rows), body)


def _offer(node: Node, op: FloatFilter, lanes: int) -> Kernel:
    _, weights, bias = node.inputs
    products = weights.size // bias.size * (_STEP_CYCLES + lanes * _PRODUCT_CYCLES)
    each_pass = _PASS_CYCLES + op.window.taps * _TAP_CYCLES + products + lanes * _FINISH_CYCLES
    constants = sum(tensor.nbytes for tensor in (weights, bias) if tensor.is_constant)
    return Kernel(
        "portable float filter" + f" x{lanes}" * (lanes > 1),
        lambda unit, call: _emit(unit, call, node, op, lanes),
        cycles=lambda rows: 2 * CALL_CYCLES + rows * op.window.x.output_size * bias.size // lanes * each_pass,
        flash_bytes=constants + _LAYER_BYTES + 2 * CALL_BYTES + _LANE_BYTES * (lanes - 1),
    )


def kernels(node: Node, op: FloatFilter) -> list[Kernel]:
    filters = node.inputs[2].size
    adjacent = filters if op.depthwise and op.groups == filters else filters // op.groups
    most = next(lanes for lanes in (4, 3, 2, 1) if adjacent % lanes == 0)
    return [_offer(node, op, lanes) for lanes in dict.fromkeys((most, 1))]
