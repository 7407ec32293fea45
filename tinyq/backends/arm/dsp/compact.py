"""Filters for when flash is scarce: a loop over pixels in C and one short assembly function, which all layers share.

They take about twice the cycles of code that is written for one layer.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tinyq.backends.analysis import constant_filter
from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.dsp.compact_loops import Channels, Form, multiply_bytes, multiply_columns, multiply_taps
from tinyq.backends.geometry import cropped_filters
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.nibbles import as_nibbles, fits_nibbles
from tinyq.backends.portable.calls import call_function, record
from tinyq.backends.portable.window import band_arguments, fields
from tinyq.backends.waits import data_wait
from tinyq.codegen.unit import Unit, indent
from tinyq.graph import Array, Node
from tinyq.integers import ceil_div, round_up
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.window import Window
from tinyq.targets import Feature, Target

_LIFT = 128  # C widens bytes quickest as unsigned
_LARGEST_SIZE = 1 << 15  # of channels, which a halfword counts; and of inputs, so that sums of nibbles cannot wrap
_DRIVER_BYTES, _LAYER_BYTES, _DENSE_CALL_BYTES = 340, 76, 28
_CALL_CYCLES, _PIXEL_CYCLES, _TAP_CYCLES, _WORD_CYCLES, _BYTE_CYCLES = 90, 40, 16, 12, 11

_EACH_PIXEL = """\
{start}
for (int32_t top = -pad_y; rows--; top += layer->stride_y) {{
    for (int32_t column = 0; column < layer->output_width; column++, output += layer->filters) {{
        const int32_t left = column * layer->stride_x - layer->pad_x;
        {pixel_start}
        for (int32_t y = top, ky = layer->kernel_y; ky--; y += layer->dilation_y) {{
            for (int32_t x = left, kx = layer->kernel_x; kx--; x += layer->dilation_x) {{
                const int is_inside = (uint32_t)y < (uint32_t)height && (uint32_t)x < (uint32_t)layer->width;
                const int8_t *from = is_inside ? input + (y * layer->width + x) * channels : padding;
{tap}
            }}
        }}
{pixel_end}
    }}
}}"""
_PADDING = """\
const int32_t channels = layer->channels;
int8_t *const padding = (int8_t *)scratch + layer->padding_at;
for (int32_t i = layer->padding_bytes; i--;) ((volatile int8_t *)padding)[i] = (int8_t)layer->zero; /* not memset */"""
_WORD = "typedef uint32_t __attribute__((may_alias)) word;"
_WIDEN = """\
const int8_t *const end = from + channels;
if (channels & 3) {
    do to[0] = (uint16_t)(*from++ + 128), to += (uintptr_t)to & 2 ? 3 : 1;
    while (from != end);
} else do {
    const uint32_t four = *(const word *)(const void *)from ^ 0x80808080u;
    ((word *)(void *)to)[0] = four & 0x00FF00FFu, ((word *)(void *)to)[2] = four >> 8 & 0x00FF00FFu;
    to += 8, from += 4;
} while (from != end);"""
_MULTIPLY_PAIR = """\
if (!waiting && (rows || column + 1 < layer->output_width)) {
    waiting = output;
} else { /* the first pixel is stored last, so one that is left over overwrites the noise of a second */
    function(scratch, table, waiting ? waiting : output, output);
    waiting = 0;
}"""
_CONVOLUTION = _EACH_PIXEL.format(
    start=f"{_WORD}\n{_PADDING}\nint8_t *waiting = 0;",
    pixel_start="uint16_t *to = (uint16_t *)(void *)scratch + (waiting ? 2 : 0);",
    tap=indent(_WIDEN, 4),
    pixel_end=indent(_MULTIPLY_PAIR, 2),
)
_DEPTHWISE = _EACH_PIXEL.format(
    start=f"{_WORD}\n{_PADDING}",
    pixel_start="word *taps = (word *)(void *)scratch;",
    tap=indent("*taps++ = (uint32_t)(uintptr_t)from;", 4),
    pixel_end=indent("function(scratch, table, output);", 2),
)


def compact_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Convolution | Depthwise) or not (found := constant_filter(node)):
        return
    window, filters = cropped_filters(op, found[0])
    count, scaling = len(filters), op.requantization
    is_depthwise = isinstance(op, Depthwise) and window.channels > 1
    if not scaling or scaling.dtype != np.int8:
        return
    if op.groups > 1 if isinstance(op, Convolution) else is_depthwise and (op.multiplier > 1 or count < 4):
        return
    is_whole = not window.is_padded and all(a.size == a.kernel == a.reach for a in (window.y, window.x))
    lift = 0 if is_depthwise or is_whole else _LIFT
    weights = filters.reshape(count, -1)
    if count >= _LARGEST_SIZE or not (channels := Channels.of(weights, found[1], scaling, op.input_zero_point, lift)):
        return
    if is_depthwise:
        yield _depthwise(node, window, channels, channels.form(core, 4, False))
        return
    lanes = 4 if is_whole and (count % 4 == 0 or count > 32) else min(count, 2)
    for has_nibbles in (False, True)[: 1 + (lanes > 1 and fits_nibbles(weights) and weights.shape[1] < _LARGEST_SIZE)]:
        form = channels.form(core, lanes, has_nibbles)
        yield _dense(node, channels, form) if is_whole else _convolution(node, window, channels, form)


def _by_steps(channels: Channels, form: Form, order: Array) -> Array:
    """For each block and step, four weights of each lane. `order` gives the input that each meets, or one beyond."""
    padded = np.pad(channels.weights, ((0, 0), (0, 3)))[:, order]
    steps = padded[channels.blocks(form.lanes)].reshape(-1, form.lanes, len(order) // 4, 4).swapaxes(1, 2)
    return as_nibbles(steps[:, :, 0::2], steps[:, :, 1::2]) if form.has_nibbles else steps


def _name(kind: str, form: Form) -> str:
    return f"compact {kind}" + " int4" * form.has_nibbles


def _table_cycles(form: Form, table_bytes: int, passes: int) -> int:
    """Spent on flash, as the other filters count it: on its wait states, and on switching between its two buses."""
    switches = table_bytes * passes // 8 * (not form.core.has(Feature.DUAL_ISSUE))
    return data_wait(form.core, table_bytes, passes) + switches


def _dense(node: Node, channels: Channels, form: Form) -> Kernel:
    depth, function = round_up(channels.weights.shape[1], 4), multiply_bytes(form)

    def emit(unit: Unit, call: Call) -> str:
        table = layer_table(unit, node, channels.table(form, _by_steps(channels, form, np.arange(depth)), depth))
        return call_to(unit, "dense", function, call.input(0), table, call.output(0))

    table_bytes = channels.table_bytes(form, depth)
    cycles = function.cycles(blocks=len(channels.blocks(form.lanes)), steps=depth // 4)
    cycles += _table_cycles(form, table_bytes, 1)
    flash_bytes = table_bytes + _DENSE_CALL_BYTES
    return Kernel(_name("dense", form), emit, lambda rows: cycles, flash_bytes, shared_bytes=function.code_bytes)


def _convolution(node: Node, window: Window, channels: Channels, form: Form) -> Kernel:
    depth, function = round_up(channels.weights.shape[1], 4), multiply_columns(form)
    by_words = window.channels % 4 == 0
    order = np.arange(depth).reshape(-1, 4)[:, [0, 1, 2, 3] if by_words else [0, 2, 1, 3]].ravel()
    widening = window.channels // 4 * _WORD_CYCLES if by_words else window.channels * _BYTE_CYCLES
    pair = function.cycles(blocks=len(channels.blocks(form.lanes)), steps=depth // 4)
    pixel, table_bytes = _PIXEL_CYCLES + window.taps * (_TAP_CYCLES + widening), channels.table_bytes(form, depth)

    def cycles(rows: int) -> int:
        pixels = rows * window.x.output_size
        pairs = ceil_div(pixels, 2)
        return _CALL_CYCLES + pixels * pixel + pairs * pair + _table_cycles(form, table_bytes, pairs)

    def table() -> Array:
        return channels.table(form, _by_steps(channels, form, order), 4 * depth)

    return Kernel(
        _name("convolution", form),
        _emitter(node, window, "convolution", function, table, 4 * depth),
        cycles,
        table_bytes + _LAYER_BYTES,
        lambda rows: 4 * depth + window.channels * window.is_padded,
        in_place=window.is_pointwise and node.output.nbytes <= node.inputs[0].nbytes,
        shared_bytes=function.code_bytes + _DRIVER_BYTES,
    )


def _depthwise(node: Node, window: Window, channels: Channels, form: Form) -> Kernel:
    function, blocks = multiply_taps(form), channels.blocks(form.lanes)
    pixel = _PIXEL_CYCLES + window.taps * _TAP_CYCLES + function.cycles(blocks=len(blocks), steps=window.taps)
    table_bytes, padding = channels.table_bytes(form, window.taps), 5 * window.channels * window.is_padded

    def cycles(rows: int) -> int:
        pixels = rows * window.x.output_size
        return _CALL_CYCLES + padding + pixels * pixel + _table_cycles(form, table_bytes, pixels)

    def table() -> Array:
        return channels.table(form, channels.weights[blocks].swapaxes(1, 2), 4 * window.taps)

    return Kernel(
        _name("depthwise", form),
        _emitter(node, window, "depthwise", function, table, 4 * window.taps),
        cycles,
        table_bytes + _LAYER_BYTES,
        lambda rows: 4 * window.taps + window.channels * window.is_padded,
        shared_bytes=function.code_bytes + _DRIVER_BYTES,
    )


def _emitter(
    node: Node, window: Window, kind: str, function: Assembled, table: Callable[[], Array], list_bytes: int
) -> Callable[[Unit, Call], str]:
    """Scratch holds `list_bytes` of what the function reads, and then a pixel of padding."""
    op = node.op
    assert isinstance(op, Convolution | Depthwise)
    body, outputs = (_DEPTHWISE, "int8_t *") if kind == "depthwise" else (_CONVOLUTION, "int8_t *, int8_t *")
    numbers = fields(window) | {
        "filters": node.inputs[2].size,
        "zero": op.input_zero_point,
        "padding_at": list_bytes,
        "padding_bytes": window.channels * window.is_padded,
    }

    def emit(unit: Unit, call: Call) -> str:
        band = band_arguments(op.window, call.rows)
        # The rows that a band is given are those of the whole window, before it was cropped.
        band["int32_t pad_y"] -= op.window.y.pad - window.y.pad
        arguments = record(unit, "compact", numbers) | {
            "const int8_t *input": call.input(0),
            "int8_t *output": call.output(0),
            "uint8_t *scratch": call.scratch,
            "const uint32_t *table": layer_table(unit, node, table()),
            f"void (*function)(const void *, const uint32_t *, {outputs})": unit.define(
                f"{kind}_pixels", function.text
            ),
        }
        return call_function(unit, f"compact_{kind}", arguments | band, body)

    return emit
