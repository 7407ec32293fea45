"""Updates a parameter in place. Weights' gradients are not stored, but computed twice: for the norm and the step."""

from dataclasses import replace

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.backward.arithmetic import add, block_size, multiply
from tinyq.backends.portable.backward.geometry import each_tap_row
from tinyq.backends.portable.backward.products import Multiplier, Product
from tinyq.backends.portable.calls import call_function, scalar_function
from tinyq.codegen.text import block, either, loop, loops
from tinyq.codegen.unit import SELF, Unit, c_literal, c_type
from tinyq.graph import Node
from tinyq.ops.convolution import Depthwise
from tinyq.ops.training import descent
from tinyq.ops.training.backward import group_count
from tinyq.ops.training.descent import BiasDescent, Descent, WeightDescent

_MOST_COLUMNS = 128  # of weights whose sums wait in scratch together
_CHANNEL_CYCLES, _WEIGHT_CYCLES = 130, 45


def _two_passes(unit: Unit, call: Call, node: Node, hint: str, more: dict[str, object], body: str) -> str:
    """`body` adds to `squares` on the first pass, and is `updating` on the second, when `rate` has been clipped."""
    op, times = node.op, multiply(unit)
    assert isinstance(op, Descent)
    numbers = {"to_scale": op.to_scale, "step_factor": float(op.factors[1]), "square_factor": float(op.square_factor)}
    arguments: dict[str, object] = {
        f"{c_type(node.output.dtype)} *values": call.output(0),
        "const int16_t *gradient": call.input(1),
        "float unit": f"{times}(*({call.input(2)}), {c_literal(op.factors[0], np.float32)})",
        "const float *multipliers": call.input(3),
        "float rate": f"*({call.input(4)})",
        "uint32_t key": f"{_random_word(unit)}(*({call.input(5)}), {op.stream}u)",
        "float *norm": call.output(1),
        "int32_t *sums": f"(int32_t *)(void *)({call.scratch})",
        **{f"float {name}": c_literal(np.float32(value), np.float32) for name, value in numbers.items()},
    }
    clipped = scalar_function(unit, "clipped_rate", descent.CLIPPED_RATE)
    clip = f"if (updating) rate = {times}({clipped}(rate, {times}(squares, square_factor)), step_factor);"
    if node.outputs[1].is_state:
        mean = scalar_function(unit, "running_mean", descent.RUNNING_MEAN)
        clip = f"if (updating) squares = {mean}(*norm, squares);\n{clip}"
    passes = loops({"updating": 2}, f"{clip}\n{body}")
    text = f"float squares = {c_literal(descent.FIRST_SQUARE, np.float32)};\n{passes}\n*norm = squares;"
    return call_function(unit, hint, arguments | more, text)


def _random_word(unit: Unit) -> str:
    return scalar_function(unit, "random_word", descent.RANDOM_WORD)


def _factors(unit: Unit, channel: str) -> str:
    reciprocal = scalar_function(unit, "reciprocal", descent.RECIPROCAL)
    return f"""const float reciprocal = {reciprocal}(multipliers[{channel}], to_scale);
const float to_real = {multiply(unit)}(unit, reciprocal);"""


def _to_step(unit: Unit) -> str:
    return f"{multiply(unit)}({multiply(unit)}(to_real, rate), reciprocal)"


def _add_squares(unit: Unit, own: str) -> str:
    return f"squares = {add(unit)}(squares, {multiply(unit)}({multiply(unit)}({own}, to_real), to_real));"


def bias_descent_kernels(node: Node) -> list[Kernel]:
    op, size, channels = node.op, node.inputs[1].size, node.output.size
    assert isinstance(op, BiasDescent)

    def emit(unit: Unit, call: Call) -> str:
        lanes = range(block_size(channels, 4))
        columns = loop(
            "int32_t at = c; at < size; at += channels", "\n".join(f"s{i} += gradient[at + {i}];" for i in lanes)
        )
        stores = "\n".join(f"sums[c + {i}] = s{i};" for i in lanes)
        summing = f"int32_t {', '.join(f's{i} = 0' for i in lanes)};\n{columns}\n{stores}"
        stepped, random = scalar_function(unit, "stepped_bias", descent.STEPPED_BIAS), _random_word(unit)
        step = f"values[c] = {stepped}(\n    values[c], sums[c], {_to_step(unit)}, limit, {random}(key, (uint32_t)c));"
        measure = _add_squares(unit, f"{multiply(unit)}((float)sums[c], (float)sums[c])")
        each = f"if (!sums[c]) continue;\n{_factors(unit, 'c')}\n{either('updating', step, measure)}"
        body = loop(f"int32_t c = 0; c < channels && !updating; c += {len(lanes)}", summing)
        body += "\n" + loops({"c": "channels"}, each)
        counts: dict[str, object] = {"int32_t size": size, "int32_t channels": channels, "int32_t limit": op.limit}
        return _two_passes(unit, call, node, "bias_descent", counts, body)

    cycles = 4 * size + _CHANNEL_CYCLES * channels
    return [Kernel("bias descent", emit, lambda rows: cycles, flash_bytes=120, scratch_bytes=lambda rows: 4 * channels)]


def _row_type(unit: Unit) -> str:
    text = f"""
/* One output channel's weights, while their sums come by in order. */
typedef struct {{
    float squares, to_fixed;
    int32_t bound;
    uint32_t random;
}} {SELF};"""
    return unit.define("weight_row_t", text)


def _visit(unit: Unit) -> str:
    """Measures or steps some weights of a row. Their sums are too large by `excess`, from the input's zero point."""
    square = f"{multiply(unit)}(sum, sum)"
    measure = f"const float sum = (float)(sums[i] - excess);\nsquares = {add(unit)}(squares, {square});"
    stepped = scalar_function(unit, "stepped_weight", descent.STEPPED_WEIGHT)
    step = f"""values[i * stride] = {stepped}(values[i * stride], sums[i] - excess, to_fixed, bound, random);
random += {descent.GOLDEN_RATIO:#x}u;"""
    head = f"""static void {SELF}({_row_type(unit)} *row, int32_t updating, int8_t *values, int32_t stride,
    const int32_t *sums, int32_t excess, int32_t count)"""
    measuring = f"float squares = row->squares;\n{loops({'i': 'count'}, measure)}\nrow->squares = squares;"
    stepping = f"""const float to_fixed = row->to_fixed;
const int32_t bound = row->bound;
uint32_t random = row->random;
{loops({"i": "count"}, step)}
row->random = random;"""
    return unit.define("visit_weights", block(head, either("updating", stepping, measuring)))


def _by_rows(unit: Unit, channels: int, rows: int, body: str) -> str:
    """`body` visits the weights of `rows` channels from `first` on."""
    to_fixed, bound = (
        scalar_function(unit, *pair) for pair in (("to_fixed", descent.TO_FIXED), ("bound", descent.BOUND))
    )
    start = f"""{_factors(unit, "first + r")}
rows[r].squares = 0;
rows[r].to_fixed = {to_fixed}({_to_step(unit)});
rows[r].bound = {bound}(rows[r].to_fixed);
rows[r].random = {_random_word(unit)}(key, (uint32_t)(first + r));"""
    end = f"{_factors(unit, 'first + r')}\n{_add_squares(unit, 'rows[r].squares')}"
    text = f"""{_row_type(unit)} rows[{rows}];
{loops({"r": rows}, start)}
{body}
{loop(f"int32_t r = 0; r < {rows} && !updating; r++", end)}"""
    return loop(f"int32_t first = 0; first < {channels}; first += {rows}", text)


def weight_descent(node: Node, multiplier: Multiplier) -> Kernel:
    """For a few output channels, one tap and some input channels at a time, the sums are a product over the pixels."""
    assert isinstance(node.op, WeightDescent)
    layer, window, channels = node.op.filter, node.op.filter.window, node.inputs[3].size
    groups = group_count(layer)
    width, step = window.channels // groups, window.channels * (1 if window.is_pointwise else window.x.stride)
    rows, columns = block_size(channels // groups, multiplier.most_rows[0]), block_size(width, _MOST_COLUMNS)
    sum_count = rows * (columns + 1)  # and for each row, the sum of its gradient
    product = Product(rows, 0, columns, (1, channels), step, columns, accumulates=not window.is_pointwise)

    def emit(unit: Unit, call: Call) -> str:
        def run(count: int) -> str:
            left = f"gradient + (written * {channels} + first)"
            matrix = f"input + (read * {window.channels} + first / {channels // groups} * {width} + column)"
            totals = loops({"r": rows, "p": count}, f"totals[r] += ({left})[p * {channels} + r];")
            own = replace(product, depth=count)
            return f"{totals}\n{multiplier.multiply(unit, own, left, matrix, 'sums', f'sums + {sum_count}')}"

        weights = f"values + (((first + r) * {window.taps} + tap) * {width} + column)"
        excess = f"totals[r] * {layer.input_zero_point}"
        visit = f"{_visit(unit)}(rows + r, updating, {weights}, 1,\n    sums + r * {columns}, {excess}, {columns});"
        piece = f"""int32_t *totals = sums + {rows * columns};
{loop(f"int32_t i = {0 if product.accumulates else rows * columns}; i < {sum_count}; i++", "sums[i] = 0;")}
{each_tap_row(unit, window, run)}
{loops({"r": rows}, visit)}"""
        body = loops({"tap": window.taps}, loop(f"int32_t column = 0; column < {width}; column += {columns}", piece))
        more: dict[str, object] = {"const int8_t *input": call.input(6)}
        return _two_passes(unit, call, node, "weight_descent", more, _by_rows(unit, channels, rows, body))

    matrix_size, run_length = (
        node.macs // channels,
        window.output_pixels if window.is_pointwise else window.x.output_size,
    )
    cycles = multiplier.cycles(channels, matrix_size, is_forward=False) + _WEIGHT_CYCLES * node.output.size
    scratch_bytes = 4 * sum_count + multiplier.scratch_bytes(rows, run_length)
    flash_bytes = 500 + multiplier.code_bytes
    return Kernel(f"{multiplier.name} weight descent", emit, lambda _: cycles, flash_bytes, lambda _: scratch_bytes)


def depthwise_descent_kernels(node: Node) -> list[Kernel]:
    """A weight's sum shares no operand with another's, so each is a loop of its own."""
    assert isinstance(node.op, WeightDescent) and isinstance(node.op.filter, Depthwise)
    layer, window, channels = node.op.filter, node.op.filter.window, node.inputs[3].size

    def run(count: int) -> str:
        step = 1 if window.is_pointwise else window.x.stride
        value = (
            f"input[(read + p * {step}) * {window.channels} + first / {layer.multiplier}] - ({layer.input_zero_point})"
        )
        return loops({"p": count}, f"sum += gradient[(written + p) * {channels} + first] * ({value});")

    def emit(unit: Unit, call: Call) -> str:
        summing = loops({"tap": window.taps}, f"int32_t sum = 0;\n{each_tap_row(unit, window, run)}\nsums[tap] = sum;")
        body = f"{summing}\n{_visit(unit)}(rows, updating, values + first, {channels}, sums, 0, {window.taps});"
        more: dict[str, object] = {"const int8_t *input": call.input(6)}
        return _two_passes(unit, call, node, "depthwise_descent", more, _by_rows(unit, channels, 1, body))

    cycles = 8 * node.macs + _WEIGHT_CYCLES * node.output.size
    return [Kernel("depthwise descent", emit, lambda rows: cycles, 600, lambda rows: 4 * window.taps)]
