"""Updates a parameter in place. Its gradient is computed twice, for the norm and for the step, and never stored."""

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.backward.arithmetic import add, add_product, block_size, float_scratch, multiply
from tinyq.backends.portable.backward.geometry import filter_pointer, filter_type, tap_type
from tinyq.backends.portable.text import scalar_function
from tinyq.codegen.unit import SELF, Unit, c_literal, indent
from tinyq.formula.expression import Formula
from tinyq.graph import Node
from tinyq.ops.convolution import Depthwise
from tinyq.ops.training.backward import group_count
from tinyq.ops.training.descent import (
    CLIPPED_RATE,
    FIRST_SQUARE,
    RANDOM_WORD,
    STEPPED,
    STEPPED_WEIGHT,
    Descent,
    WeightDescent,
)

_LARGEST_BLOCK = 8
_BITS = Formula.of(lambda x: x.reinterpret(np.uint32), x=np.float32)
_CENTRE = f"""
static void {SELF}(const int8_t *input, int32_t size, int32_t zero_point, float *result) {{
    for (int32_t i = 0; i < size; i++) result[i] = (float)(input[i] - zero_point);
}}"""


def bias_descent_kernels(node: Node) -> list[Kernel]:
    def emit(unit: Unit, call: Call) -> str:
        return _statement(unit, call, node, _bias(unit))

    cycles = 12 * node.inputs[1].size + 120 * node.output.size
    return [Kernel("bias descent", emit, cycles=lambda rows: cycles, flash_bytes=200 + node.inputs[2].nbytes)]


def weight_descent_kernels(node: Node) -> list[Kernel]:
    """One converts the layer's input to floats as it goes, and a faster one does so first, into scratch."""
    assert isinstance(node.op, WeightDescent)
    layer, size = node.op.filter, node.inputs[5].size
    block = block_size(layer.window.channels // group_count(layer), _LARGEST_BLOCK)
    is_depthwise, zero_point = isinstance(layer, Depthwise), layer.input_zero_point

    def emit(unit: Unit, call: Call) -> str:
        name = _weights(unit, block, is_depthwise, is_converted=False)
        return _statement(unit, call, node, name, call.input(5), str(zero_point))

    def emit_converted(unit: Unit, call: Call) -> str:
        name = _weights(unit, block, is_depthwise, is_converted=True)
        conversion = f"{unit.define('centre', _CENTRE)}({call.input(5)}, {size}, {zero_point}, {float_scratch(call)});"
        return f"{conversion}\n{_statement(unit, call, node, name, float_scratch(call))}"

    flash_bytes, updates = 200 + node.inputs[2].nbytes, 90 * node.output.size
    return [
        Kernel("weight descent", emit, lambda rows: updates + 9 * node.macs, flash_bytes),
        Kernel(
            "weight descent from floats",
            emit_converted,
            lambda rows: updates + 6 * node.macs + 10 * size,
            flash_bytes,
            scratch_bytes=lambda rows: 4 * size,
        ),
    ]


def _statement(unit: Unit, call: Call, node: Node, name: str, *more: str) -> str:
    op = node.op
    assert isinstance(op, Descent)
    arguments = [
        filter_pointer(unit, op.filter, node.inputs[2].size),
        call.output(0),
        call.input(1),
        call.input(2),
        *(c_literal(factor, np.float32) for factor in (*op.factors, op.square_factor)),
        str(op.limit),
        f"*({call.input(3)})",
        f"{scalar_function(unit, 'random_word', RANDOM_WORD)}(*({call.input(4)}), {op.stream}u)",
        *more,
    ]
    return f"*({call.output(1)}) = {name}({', '.join(arguments)});"


def _bias(unit: Unit) -> str:
    body = f"""float sum = 0;
for (int32_t pixel = 0; pixel < f->output_pixels; pixel++)
    sum = {add(unit)}(sum, gradient[pixel * f->output_channels + channel]);
{_use(unit, STEPPED, "int32_t", ["sum"], "values[channel]")}"""
    return _two_passes(unit, "bias_descent", "int32_t", "", body)


def _weights(unit: Unit, block: int, is_depthwise: bool, is_converted: bool) -> str:
    element, centred = ("float", "x[{}]") if is_converted else ("int8_t", "(float)(x[{}] - zero_point)")
    sums = [f"s{i}" for i in range(block)]
    products = "\n".join(f"{s} = {add_product(unit)}({s}, d, {centred.format(i)});" for i, s in enumerate(sums))
    value = "values[t * f->output_channels + channel]" if is_depthwise else "values[index]"
    body = f"""const int32_t width = f->input_channels / f->groups, group = channel / (f->output_channels / f->groups);
for (int32_t t = 0; t < f->tap_count; t++) {{
    const {tap_type(unit)} *tap = f->taps + t;
    for (int32_t first = group * width; first < (group + 1) * width; first += {block}) {{
        float {", ".join(f"{s} = 0" for s in sums)};
        for (int32_t row = 0; row < tap->rows; row++) {{
            const float *from = gradient + (tap->output + row * f->output_row_step) * f->output_channels + channel;
            const int32_t read = (tap->input + row * f->input_row_step) * f->input_channels + first;
            for (int32_t column = 0; column < tap->columns; column++) {{
                const float d = from[column * f->output_channels];
                const {element} *x = input + read + column * f->input_column_step * f->input_channels;
                if (d == 0) continue;
{indent(products, 4)}
            }}
        }}
{indent(_use(unit, STEPPED_WEIGHT, "int8_t", sums, value), 2)}
    }}
}}"""
    parameters = f", const {element} *input" + ("" if is_converted else ", int32_t zero_point")
    return _two_passes(unit, "weight_descent", "int8_t", parameters, body)


def _use(unit: Unit, rounding: Formula, value_type: str, sums: list[str], value: str) -> str:
    times, stepped = multiply(unit), scalar_function(unit, "stepped", rounding)
    bits = scalar_function(unit, "float_bits", _BITS)
    reals = "\n".join(f"{s} = {times}({s}, to_real);" for s in sums)
    measures = "\n".join(f"squares = {add(unit)}(squares, {times}({s}, {s})), digest += {bits}({s});" for s in sums)
    return f"""{reals}
if (updating) {{
    const float reals[] = {{{", ".join(sums)}}};
    for (int32_t i = 0; i < {len(sums)}; i++, index++)
        {value} = ({value_type}){stepped}(
            {value}, {times}(reals[i], to_step), limit, key, index);
}} else {{
{indent(measures)}
}}"""


def _two_passes(unit: Unit, hint: str, value_type: str, more_parameters: str, body: str) -> str:
    times, clipped = multiply(unit), scalar_function(unit, "clipped_rate", CLIPPED_RATE)
    text = f"""
static uint32_t {SELF}(
    const {filter_type(unit)} *layer, {value_type} *values, const float *gradient, const float *reciprocals,
    float real_factor, float step_factor, float square_factor, int32_t limit, float rate,
    uint32_t key{more_parameters}) {{
    const {filter_type(unit)} copy = *layer, *f = &copy; /* which a store to `values` cannot alias */
    float squares = {c_literal(FIRST_SQUARE, np.float32)};
    uint32_t digest = 0;
    for (int updating = 0; updating < 2; updating++) {{
        uint32_t index = 0;
        if (updating) rate = {times}({clipped}(rate, {times}(squares, square_factor)), step_factor);
        for (int32_t channel = 0; channel < f->output_channels; channel++) {{
            const float to_real = {times}(reciprocals[channel], real_factor);
            const float to_step = {times}(rate, reciprocals[channel]);
{indent(body, 3)}
        }}
    }}
    return digest;
}}"""
    return unit.define(hint, text)
