"""Depthwise layers in plain C for ARMv6-M, within the limits that `narrow_layer` explains."""

from collections.abc import Iterator
from dataclasses import dataclass

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function
from tinyq.backends.portable.narrow_layer import NarrowLayer, add_product, hot_function
from tinyq.backends.portable.narrow_scaling import finish_cycles, finish_function
from tinyq.codegen.text import loop, loops, wrapped
from tinyq.codegen.unit import Unit, c_type
from tinyq.integers import round_up

_MOST_PLANE_TAPS = 64  # that are written out


@dataclass(frozen=True, eq=False)
class _PlaneKernel:
    """Copies one channel at a time to scratch, with its padding, so that every tap is at a constant offset."""

    layer: NarrowLayer
    multiplier: int

    def _filter_row(self, unit: Unit) -> str:
        """Here a weight serves one input, so it stays signed: it is widened once for the channel."""
        layer, (y, x) = self.layer, (self.layer.window.y, self.layer.window.x)
        products = []
        for row in range(y.kernel):
            products += ["values += pitch;"] * (row > 0)
            factors = (f"taps[{row * x.kernel + k}] * values[{k * x.dilation}]" for k in range(x.kernel))
            products += [add_product(unit, each, "sum") for each in factors]
        each = f"""
const {layer.unsigned} *values = plane;
uint32_t product, sum = 0;
{chr(10).join(products)}
*output = {finish_function(unit, layer.node, layer.op.requantization)}(sum, record);
plane += stride;"""
        parameters = f"const {layer.unsigned} *plane, const uint32_t *taps, {c_type(layer.node.output.dtype)} *output, "
        parameters += "const uint32_t *record, int32_t pitch, int32_t stride, int32_t step, int32_t count"
        body = "(void)pitch;\n" * (y.kernel == 1) + loop(";; output += step", f"{each}\nif (--count == 0) break;")
        return hot_function(unit, "filter_line", parameters, body)

    def emit(self, unit: Unit, call: Call) -> str:
        layer = self.layer
        fields = {
            "pitch": self.layer.window.x.padded_size,
            "multiplier": self.multiplier,
            "padding": layer.op.input_zero_point + layer.lift,
        }
        arguments = layer.arguments(unit, call, "plane_layer", fields)
        arguments["const int8_t *weights"] = unit.constant("weights", layer.weights)
        arguments["uint32_t *taps"] = f"(uint32_t *)(void *){call.scratch}"
        arguments["int32_t plane_rows"] = self.layer.window.y.extent(len(call.rows))
        copy = hot_function(
            unit,
            "copy_line",
            f"{layer.unsigned} *to, const {layer.signed} *from, int32_t step, int32_t count",
            "for (int32_t at = count * step; --count >= 0;) "
            f"to[count] = ({layer.unsigned})(from[at -= step] + {layer.lift});",
        )
        line, taps = self._filter_row(unit), layer.window.taps
        source, first = "input + y * layer->width * layer->channels", "plane + pad_y * pitch + layer->pad_x"
        if self.layer.window.x.padded_size == 1:  # a column is one line
            stage = f"{copy}({first}, input, layer->channels, height);"
            run = f"{line}(plane, taps, output, records, layer->dilation_y, layer->stride_y, layer->filters, rows);"
        else:
            stage = loop(
                "int32_t y = 0; y < height; y++",
                f"{copy}({first} + y * pitch,\n        {source}, layer->channels, layer->width);",
            )
            run = loop(
                "int32_t y = 0; y < rows; y++",
                f"{line}(plane + y * layer->stride_y * pitch, taps,\n"
                "        output + y * layer->output_width * layer->filters, records,\n"
                "        layer->dilation_y * pitch, layer->stride_x, layer->filters, layer->output_width);",
            )
        each_filter = f"for (int32_t i = 0; i < {taps}; i++) taps[i] = (uint32_t)*weights++;\n{run}"
        filters = loop(
            f"int32_t m = 0; m < layer->multiplier; m++, output++, records += {layer.record_words}", each_filter
        )
        body = f"""
const int32_t pitch = layer->pitch;
{layer.unsigned} *plane = ({layer.unsigned} *)(taps + {taps});
for (int32_t i = 0; i < plane_rows * pitch; i++) plane[i] = ({layer.unsigned})layer->padding;
{loop("int32_t c = 0; c < layer->channels; c++, input++", f"{stage}{chr(10)}{filters}")}"""
        return call_function(unit, "plane_depthwise", arguments, body)

    def offer(self) -> Kernel:
        layer, window = self.layer, self.layer.window
        output = 14 + 6 * window.taps + window.y.kernel + finish_cycles(layer.op.requantization)
        line = 0 if window.x.padded_size == 1 else 60

        def cycles(rows: int) -> int:
            staged = window.y.extent(rows) * (line // 2 + 10 * window.x.size)
            filtered = 60 + 9 * window.taps + rows * (line + window.x.output_size * output)
            return 4 * CALL_CYCLES + (window.channels + 1) * staged + len(layer.bias) * filtered

        def scratch_bytes(rows: int) -> int:
            return 4 * window.taps + round_up(window.y.extent(rows) * window.x.padded_size * layer.input_bytes)

        flash_bytes = layer.weights.size + layer.table_bytes + 3 * CALL_BYTES + 200
        return Kernel("portable plane depthwise", self.emit, cycles, flash_bytes + 8 * window.taps, scratch_bytes)


def _column_kernel(layer: NarrowLayer) -> Kernel:
    """Where a window is whole rows of the image, as in streaming models, one index walks both inputs and weights."""
    y, x, channels = layer.window.y, layer.window.x, layer.window.channels

    def emit(unit: Unit, call: Call) -> str:
        output = c_type(layer.node.output.dtype)
        each = f"""
uint32_t product, sum = 0;
{loop("int32_t at = last; at >= 0; at -= channels", add_product(unit, "(uint32_t)(input[at] * weights[at])", "sum"))}
*output++ = {finish_function(unit, layer.node, layer.op.requantization)}(sum, records);
input++, weights++, records += {layer.record_words};"""
        parameters = f"const {layer.signed} *input, const int8_t *weights, {output} *output, const uint32_t *records, "
        parameters += "int32_t channels, int32_t last"
        body = loop(f"const {output} *end = output + channels; output != end;", each)
        arguments = (
            f"{call.input(0)} + row * {y.stride * x.size * channels}",
            unit.constant("weights", layer.weights.T),
            f"{call.output(0)} + row * {channels}",
            layer.records(unit, lift=0),
            f"{channels}, {(layer.window.taps - 1) * channels}",
        )
        function = hot_function(unit, "filter_columns", parameters, body)
        return loops({"row": len(call.rows)}, wrapped(f"{function}({', '.join(arguments)});"))

    row_cycles = CALL_CYCLES + channels * (20 + 9 * layer.window.taps + finish_cycles(layer.op.requantization))
    flash_bytes = layer.weights.size + layer.table_bytes + 2 * CALL_BYTES
    return Kernel("portable column depthwise", emit, lambda rows: rows * row_cycles, flash_bytes, shared_bytes=200)


def depthwise_kernels(layer: NarrowLayer, multiplier: int) -> Iterator[Kernel]:
    window = layer.window
    if window.taps <= _MOST_PLANE_TAPS:
        yield _PlaneKernel(layer, multiplier).offer()
    if multiplier == window.y.dilation == 1 and window.x.kernel == window.x.size and not window.is_padded:
        yield _column_kernel(layer)
