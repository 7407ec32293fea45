"""The gradient of a convolution's, a depthwise layer's or a dense layer's input."""

from itertools import product

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.backward.arithmetic import add, add_product, block_size, float_scratch
from tinyq.backends.portable.backward.geometry import filter_pointer, filter_type, tap_type
from tinyq.codegen.unit import SELF, Unit, indent
from tinyq.graph import Node
from tinyq.ops.convolution import Depthwise
from tinyq.ops.training.backward import FilterGradient, group_count

_FLOAT_REGISTERS = 31  # one is left for the compiler
_MOST_TILE_PIXELS = 9  # each takes an integer register
_DEPTHWISE_BLOCK = 4


def filter_gradient_kernels(node: Node) -> list[Kernel]:
    assert isinstance(node.op, FilterGradient)
    layer, window = node.op.filter, node.op.filter.window
    gradient, weights = node.inputs
    output_channels = gradient.size // window.output_pixels
    flash_bytes = 200 + 16 * window.taps + weights.nbytes * weights.is_constant

    def operands(unit: Unit, call: Call) -> str:
        return f"{filter_pointer(unit, layer, output_channels)}, {call.input(0)}, {call.input(1)}, {call.output(0)}"

    if not isinstance(layer, Depthwise):
        run = window.output_pixels if window.is_pointwise else window.x.output_size
        tile = _best_tile(run, window.channels // group_count(layer))
        return [
            Kernel(
                "convolution gradient",
                lambda unit, call: f"{_convolution(unit, *tile)}({operands(unit, call)});",
                cycles=lambda rows: 5 * node.macs,
                flash_bytes=flash_bytes,
            )
        ]
    block, multiplier = block_size(window.channels, _DEPTHWISE_BLOCK), layer.multiplier
    return [
        Kernel(
            "depthwise gradient",
            lambda unit, call: f"{_depthwise(unit, block, multiplier)}({operands(unit, call)}, {float_scratch(call)});",
            cycles=lambda rows: 12 * node.macs,
            flash_bytes=flash_bytes,
            scratch_bytes=lambda rows: 4 * window.output_pixels * block * multiplier,
            in_place=multiplier == 1 and gradient.size == node.output.size,
        )
    ]


def _best_tile(run: int, width: int) -> tuple[int, int]:
    """The pixels and channels whose sums are kept in registers, for a row of `run` pixels."""

    def instructions(tile: tuple[int, int]) -> float:
        pixels, channels = tile
        # A weight takes three to load and convert, and the loop takes three.
        whole, single = (3 * channels + size * (1 + channels) + 3 for size in (pixels, 1))
        return (run // pixels * whole + run % pixels * single) / channels

    tiles = product(range(1, min(run, _MOST_TILE_PIXELS) + 1), (c for c in range(1, 9) if width % c == 0))
    return min(((p, c) for p, c in tiles if p * c + c + 1 <= _FLOAT_REGISTERS), key=instructions)


def _tile(unit: Unit, pixels: int, channels: int) -> str:
    sums = "\n".join("float " + ", ".join(f"s{p}{c} = 0" for c in range(channels)) + ";" for p in range(pixels))
    pointers = ["g0 = gradient", *(f"g{p} = g{p - 1} + f->output_channels" for p in range(1, pixels))]
    products = "\n".join(
        f"d = *g{p}++;\n" + "\n".join(f"s{p}{c} = {add_product(unit)}(s{p}{c}, d, w{c});" for c in range(channels))
        for p in range(pixels)
    )
    stores = "\nout += f->input_column_step * f->input_channels;\n".join(
        "\n".join(f"out[{c}] = {add(unit)}(out[{c}], s{p}{c});" for c in range(channels)) for p in range(pixels)
    )
    declarations = "\n".join(f"const float *{pointer};" for pointer in pointers)
    text = f"""
/* Adds one tap's share to a group's input channels, at {pixels} pixel{"s" * (pixels > 1)} of a row. */
static void {SELF}(const {filter_type(unit)} *f, const float *gradient, const int8_t *weights, float *result) {{
    const int32_t depth = f->output_channels / f->groups, width = f->input_channels / f->groups;
    const int32_t weight_step = f->tap_count * width;
    for (int32_t channel = 0; channel < width; channel += {channels}) {{
{indent(declarations, 2)}
        float d, *out = result + channel;
{indent(sums, 2)}
        for (const int8_t *w = weights + channel;; w += weight_step) {{
            const float {", ".join(f"w{c} = w[{c}]" for c in range(channels))};
{indent(products, 3)}
            if (g0 == gradient + depth) break;
        }}
{indent(stores, 2)}
    }}
}}"""
    return unit.define(f"gradient_tile_{pixels}x{channels}", text)


def _convolution(unit: Unit, pixels: int, channels: int) -> str:
    tiles = "\n".join(
        f"for (; column + {size} <= tap->columns; column += {size})\n"
        f"    {_tile(unit, size, channels)}(f, from + column * f->output_channels, w, to + column * pixel_step);"
        for size in dict.fromkeys((pixels, 1))
    )
    text = f"""
static void {SELF}(const {filter_type(unit)} *f, const float *gradient, const int8_t *weights, float *result) {{
    const int32_t depth = f->output_channels / f->groups, width = f->input_channels / f->groups;
    const int32_t pixel_step = f->input_column_step * f->input_channels;
    for (int32_t i = 0; i < f->input_pixels * f->input_channels; i++) result[i] = 0;
    for (int32_t group = 0; group < f->groups; group++, gradient += depth, result += width) {{
        for (int32_t t = 0; t < f->tap_count; t++) {{
            const {tap_type(unit)} *tap = f->taps + t;
            const int8_t *w = weights + (group * depth * f->tap_count + t) * width;
            for (int32_t row = 0; row < tap->rows; row++) {{
                const float *from = gradient + (tap->output + row * f->output_row_step) * f->output_channels;
                float *to = result + (tap->input + row * f->input_row_step) * f->input_channels;
                int32_t column = 0;
{indent(tiles, 4)}
            }}
        }}
    }}
}}"""
    return unit.define("convolution_gradient", text)


def _depthwise(unit: Unit, block: int, multiplier: int) -> str:
    """Takes `block` input channels at a time."""
    width, mac = block * multiplier, add_product(unit)

    def accumulate(c: int) -> str:
        if multiplier == 1:
            return f"out[{c}] = {mac}(out[{c}], from[{c}], w[{c}]);"
        return f"""{{
    float sum = 0;
    for (int32_t i = {c * multiplier}; i < {(c + 1) * multiplier}; i++) sum = {mac}(sum, from[i], w[i]);
    out[{c}] = {add(unit)}(out[{c}], sum);
}}"""

    copies = "\n".join(
        f"plane[pixel * {width} + {i}] = gradient[pixel * f->output_channels + {i}];" for i in range(width)
    )
    accumulations = "\n".join(map(accumulate, range(block)))
    text = f"""
/* The gradient of a few channels is first copied to `plane`, so that the result may overwrite it. */
static void {SELF}(
    const {filter_type(unit)} *f, const float *gradient, const int8_t *weights, float *result, float *plane) {{
    const int32_t channels = f->input_channels, pixel_step = f->input_column_step * channels;
    for (int32_t channel = 0; channel < channels; channel += {block}, gradient += {width}, result += {block}) {{
        for (int32_t pixel = 0; pixel < f->output_pixels; pixel++) {{
{indent(copies, 3)}
        }}
        for (int32_t pixel = 0; pixel < f->input_pixels; pixel++)
            {" = ".join(f"result[pixel * channels + {c}]" for c in range(block))} = 0;
        for (int32_t t = 0; t < f->tap_count; t++) {{
            const {tap_type(unit)} *tap = f->taps + t;
            if (!tap->rows) continue;
            const int8_t *stored = weights + (t * channels + channel) * {multiplier};
            const float w[] = {{{", ".join(f"(float)stored[{i}]" for i in range(width))}}};
            for (int32_t row = 0; row < tap->rows; row++) {{
                const float *from = plane + (tap->output + row * f->output_row_step) * {width};
                int32_t to = (tap->input + row * f->input_row_step) * channels;
                for (int32_t left = tap->columns; left; left--, from += {width}, to += pixel_step) {{
                    float *out = result + to;
{indent(accumulations, 5)}
                }}
            }}
        }}
    }}
}}"""
    return unit.define("depthwise_gradient", text)
