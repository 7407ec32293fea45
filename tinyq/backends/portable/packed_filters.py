"""Convolutions and depthwise layers in plain C for cores with few registers, no SIMD and a 32-bit multiply.

Inputs and weights are made unsigned by adding 128, since ARMv6-M loads only unsigned bytes at constant offsets. That
adds to a sum a constant, which goes into the bias, and 128 times the sum of the inputs, which all channels share.

A product is then below 2^16, so one multiply does two: a word holds the same element of two pixels' patches, one in
each half. The products are added up whole, and their upper halves again on their own. The second total is the upper
pixel's sum, and taking it out of the first leaves the lower pixel's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tinyq.backends.analysis import constant_filter
from tinyq.backends.geometry import cropped_filters
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable import window
from tinyq.backends.portable.narrow_scaling import channel_records, finish_cycles, finish_function
from tinyq.backends.portable.text import CALL_BYTES, CALL_CYCLES, call_function, record
from tinyq.codegen.text import block, loop, wrapped
from tinyq.codegen.unit import SELF, Unit, c_type
from tinyq.graph import Array, Node
from tinyq.integers import ceil_div, round_up
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.window import Window

_SUMS = 4  # with two pointers, an input and a product, they fill the eight registers that ARMv6-M computes in
_UNROLLS = (8, 7, 6, 5, 4, 3)
_LOOP_CYCLES = 5
_MOST_PLANE_TAPS = 64  # that are written out

_IF_FEW_REGISTERS = "#if defined(__GNUC__) && defined(__thumb__) && !defined(__thumb2__)"
_IN_ORDER = f"""/* Has a value computed here. Compilers otherwise regroup the sums, and run out of registers. */
{_IF_FEW_REGISTERS}
#define {SELF}(value) __asm__ __volatile__("" : "+l"(value))
#else
#define {SELF}(value) (void)0
#endif"""
_APART = f"""/* Gives a hot loop all of the registers. */
#if defined(__GNUC__)
#define {SELF} __attribute__((noinline))
#else
#define {SELF}
#endif"""


def _hot_function(unit: Unit, hint: str, parameters: str, body: str) -> str:
    return unit.define(hint, block(wrapped(f"static {unit.define('apart', _APART)} void {SELF}({parameters})"), body))


def _product(unit: Unit, factors: str, total: str, upper_total: str = "") -> str:
    keep = unit.define("in_order", _IN_ORDER)
    text = f"product = {factors}; {keep}(product); {total} += product; {keep}({total});"
    return text + f"\nproduct >>= 16; {keep}(product); {upper_total} += product; {keep}({upper_total});" * bool(
        upper_total
    )


@dataclass(frozen=True, eq=False)
class _Layer:
    """A filter without the taps that only meet padding. Weights are a row for each output channel."""

    node: Node
    op: Filter
    window: Window
    weights: Array
    bias: Array

    def records(self, unit: Unit) -> str:
        offsets = self.bias - (self.op.input_zero_point + 128) * self.weights.sum(axis=1, dtype=np.int64)
        return unit.constant("records", channel_records(offsets, self.op.requantization))

    @property
    def record_words(self) -> int:
        return channel_records(self.bias, self.op.requantization).shape[1]

    def arguments(self, unit: Unit, call: Call, hint: str, fields: dict[str, int]) -> dict[str, Any]:
        return {
            **record(unit, hint, window.fields(self.window) | {"filters": len(self.bias)} | fields),
            "const int8_t *input": call.input(0),
            f"{c_type(self.node.output.dtype)} *output": call.output(0),
            "const uint32_t *records": self.records(unit),
            **window.band_arguments(self.window, call.rows),
        }


@dataclass(frozen=True, eq=False)
class _PatchKernel:
    """Copies the patches of one or two pixels to scratch, and runs every filter over them."""

    layer: _Layer
    pixels: int

    @property
    def lanes(self) -> int:
        return _SUMS // self.pixels

    @property
    def _step_cycles(self) -> int:
        return 14 if self.pixels == 2 else 18

    @cached_property
    def unroll(self) -> int:
        size = self.layer.weights.shape[1]
        return min(_UNROLLS, key=lambda steps: ceil_div(size, steps) * (steps * self._step_cycles + _LOOP_CYCLES))

    @cached_property
    def weights(self) -> Array:
        """(passes, steps, lanes). Spare steps meet inputs of zero, and spare lanes make sums that nothing reads."""
        filters, size = self.layer.weights.shape
        padded = np.pad(self.layer.weights, ((0, -filters % self.lanes), (0, -size % self.unroll)))
        return (padded.view(np.uint8) ^ 128).reshape(-1, self.lanes, padded.shape[1]).swapaxes(1, 2)

    @property
    def _element(self) -> str:
        return "uint32_t" if self.pixels == 2 else "uint8_t"

    def _multiply(self, unit: Unit) -> str:
        totals = [[f"both{k}", f"upper{k}"] if self.pixels == 2 else [f"sum{k}"] for k in range(self.lanes)]
        steps = [
            f"value = values[{step}];\n"
            + "\n".join(
                _product(unit, f"weights[{step * self.lanes + k}] * value", *own) for k, own in enumerate(totals)
            )
            for step in range(self.unroll)
        ]
        steps.append(f"values += {self.unroll}, weights += {self.unroll * self.lanes};")
        results = [f"{own[0]} - ({own[1]} << 16)" if self.pixels == 2 else own[0] for own in totals]
        results = [text for result, own in zip(results, totals, strict=True) for text in (result, *own[1:])]
        each_pass = f"""
const {self._element} *values = patch;
uint32_t value, product, {", ".join(f"{name} = 0" for own in totals for name in own)};
{block("do", chr(10).join(steps))} while (values != end);
{wrapped(", ".join(f"sums[{k}] = {result}" for k, result in enumerate(results)))};
sums += {_SUMS};"""
        parameters = f"const {self._element} *patch, const {self._element} *end, const uint8_t *weights, uint32_t *sums"
        return _hot_function(
            unit, "multiply", f"{parameters}, const uint32_t *last", f"{block('do', each_pass)} while (sums != last);"
        )

    def _pack(self, unit: Unit) -> str:
        """Copies a run of inputs, and adds them to `totals`."""
        sources = "ab"[: self.pixels]
        stored = "x | y << 16" if self.pixels == 2 else "(uint8_t)x"
        each = [f"const uint32_t {v} = (uint32_t)({p}[count] + 128);" for p, v in zip(sources, "xy", strict=False)]
        each += [", ".join(f"total_{v} += {v}" for v in "xy"[: self.pixels]) + ";", f"patch[count] = {stored};"]
        body = f"""
uint32_t {", ".join(f"total_{v} = totals[{k}]" for k, v in enumerate("xy"[: self.pixels]))};
{block("while (--count >= 0)", chr(10).join(each))}
{", ".join(f"totals[{k}] = total_{v}" for k, v in enumerate("xy"[: self.pixels]))};"""
        pointers = ", ".join(f"const int8_t *{source}" for source in sources)
        return _hot_function(unit, "pack", f"{self._element} *patch, {pointers}, int32_t count, uint32_t *totals", body)

    def _finish(self, unit: Unit) -> str:
        layer = self.layer
        finish = finish_function(unit, layer.node, layer.op.requantization)
        each = (
            f"*output++ = {finish}(*sums - excess, records);\nsums += {self.pixels}, records += {layer.record_words};"
        )
        output = c_type(layer.node.output.dtype)
        parameters = f"const uint32_t *sums, const uint32_t *records, {output} *output, const {output} *end"
        return _hot_function(
            unit, "finish_pixel", f"{parameters}, uint32_t excess", f"{block('do', each)} while (output != end);"
        )

    def _gather(self, unit: Unit) -> str:
        """C that fills `patch` for the windows whose corners are in `top` and `left`."""
        pack, each = self._pack(unit), range(self.pixels)

        def source(k: int, x: str) -> str:
            return f"input + (y{k} * layer->width + {x}) * depth"

        def inside(value: str, size: str) -> str:
            return f"(uint32_t){value} < (uint32_t){size}"

        if self.layer.window.taps == 1:
            rows = ", ".join(f"y{k} = top[{k}]" for k in each)
            sources = ", ".join(source(k, f"left[{k}]") for k in each)
            return f"const int32_t {rows};\n" + wrapped(f"{pack}(patch, {sources}, depth, totals);")
        whole = " && ".join(f"left[{k}] >= 0 && left[{k}] + layer->kernel_x <= layer->width" for k in each)
        tap = [f"const int32_t x{k} = left[{k}] + x * layer->dilation_x;" for k in each]
        tap += [
            f"const int is_inside{k} = {inside(f'y{k}', 'height')} && {inside(f'x{k}', 'layer->width')};" for k in each
        ]
        sources = ", ".join(f"is_inside{k} ? {source(k, f'x{k}')} : padding" for k in each)
        tap += [wrapped(f"{pack}(next, {sources}, run, totals);"), "next += run;"]
        row = [f"const int32_t y{k} = top[{k}] + y * layer->dilation_y;" for k in each]
        row.append(loop("int32_t x = 0; x < layer->kernel_x; x += taps", "\n".join(tap)))
        return f"""/* A kernel row is copied in one run where it lies within the image's width. */
const int32_t taps = layer->dilation_x == 1 && {wrapped(whole, "&&")} ? layer->kernel_x : 1;
const int32_t run = taps * depth;
{self._element} *next = patch;
{loop("int32_t y = 0; y < layer->kernel_y; y++", chr(10).join(row))}"""

    def emit(self, unit: Unit, call: Call) -> str:
        layer, (passes, steps, _) = self.layer, self.weights.shape
        arguments = layer.arguments(unit, call, "patch_layer", {"steps": steps, "sums": passes * _SUMS})
        arguments["const uint8_t *weights"] = unit.constant("weights", self.weights)
        arguments["uint32_t *sums"] = f"(uint32_t *)(void *){call.scratch}"
        unused = "(void)height;\n"
        if layer.window.taps > 1:
            run = np.full(layer.window.x.kernel * layer.window.channels, layer.op.input_zero_point, np.int8)
            arguments["const int8_t *padding"] = unit.constant("padding", run if layer.window.is_padded else run[:1])
            unused = ""
        corner = """top[k] = row, left[k] = column * layer->stride_x - layer->pad_x;
if (k + 1 < pixels && ++column == layer->output_width) column = 0, row += layer->stride_y; /* the last one repeats */"""
        finish = f"{self._finish(unit)}(sums + k, records, output, output + layer->filters, totals[k] << 7);"
        each = f"""
int32_t top[{self.pixels}], left[{self.pixels}];
uint32_t totals[{self.pixels}] = {{0}};
{loop(f"int32_t k = 0; k < {self.pixels}; k++", corner)}
{self._gather(unit)}
{self._multiply(unit)}(patch, patch + layer->steps, weights, sums, sums + layer->sums);
{loop(f"int32_t k = 0; k < {self.pixels} && k < pixels; k++, output += layer->filters", finish)}"""
        body = f"""
const int32_t depth = layer->channels;
{self._element} *patch = ({self._element} *)(sums + layer->sums);
int32_t row = -pad_y, column = 0;
{unused}for (int32_t i = layer->kernel_y * layer->kernel_x * depth; i < layer->steps; i++) patch[i] = 0;
{loop(f"int32_t pixels = rows * layer->output_width; pixels > 0; pixels -= {self.pixels}", each)}"""
        return call_function(unit, "packed_convolution", arguments, body)

    def offer(self) -> Kernel:
        layer, (passes, steps, _) = self.layer, self.weights.shape
        each_pass = 24 + steps * self._step_cycles + steps // self.unroll * _LOOP_CYCLES
        patches = 130 + 90 * layer.window.y.kernel + steps * (6 + 5 * self.pixels) + passes * each_pass
        pixel = 40 + len(layer.bias) * finish_cycles(layer.op.requantization)

        def cycles(rows: int) -> int:
            pixels = rows * layer.window.x.output_size
            return 4 * CALL_CYCLES + ceil_div(pixels, self.pixels) * patches + pixels * pixel

        scratch_bytes = 4 * passes * _SUMS + round_up(steps * (4 if self.pixels == 2 else 1))
        flash_bytes = self.weights.size + 4 * layer.record_words * len(layer.bias) + 3 * CALL_BYTES + 400
        name = f"portable packed convolution {self.pixels}x{self.lanes}"
        return Kernel(name, self.emit, cycles, flash_bytes, lambda rows: scratch_bytes)


@dataclass(frozen=True, eq=False)
class _PlaneKernel:
    """Copies one channel at a time to scratch, with its padding, so that every tap is at a constant offset."""

    layer: _Layer
    multiplier: int

    @property
    def _pitch(self) -> int:
        x = self.layer.window.x
        return x.pad + x.size + x.pad_after

    def _plane_rows(self, rows: int) -> int:
        return (rows - 1) * self.layer.window.y.stride + self.layer.window.y.reach

    def _filter_row(self, unit: Unit) -> str:
        """Here a weight serves one input, so it stays signed: it is widened once for the channel."""
        layer, (y, x) = self.layer, (self.layer.window.y, self.layer.window.x)
        products = []
        for row in range(y.kernel):
            products += ["values += pitch;"] * (row > 0)
            factors = (f"taps[{row * x.kernel + k}] * values[{k * x.dilation}]" for k in range(x.kernel))
            products += [_product(unit, each, "sum") for each in factors]
        each = f"""
const uint8_t *values = plane;
uint32_t product, sum = 0;
{chr(10).join(products)}
*output = {finish_function(unit, layer.node, layer.op.requantization)}(sum, record);
plane += stride;"""
        parameters = f"const uint8_t *plane, const uint32_t *taps, {c_type(layer.node.output.dtype)} *output, "
        parameters += "const uint32_t *record, int32_t pitch, int32_t stride, int32_t step, int32_t count"
        body = "(void)pitch;\n" * (y.kernel == 1) + loop(";; output += step", f"{each}\nif (--count == 0) break;")
        return _hot_function(unit, "filter_line", parameters, body)

    def emit(self, unit: Unit, call: Call) -> str:
        layer = self.layer
        fields = {"pitch": self._pitch, "multiplier": self.multiplier, "padding": layer.op.input_zero_point + 128}
        arguments = layer.arguments(unit, call, "plane_layer", fields)
        arguments["const int8_t *weights"] = unit.constant("weights", layer.weights)
        arguments["uint32_t *taps"] = f"(uint32_t *)(void *){call.scratch}"
        arguments["int32_t plane_rows"] = self._plane_rows(len(call.rows))
        copy = _hot_function(
            unit,
            "copy_line",
            "uint8_t *to, const int8_t *from, int32_t step, int32_t count",
            "for (int32_t at = count * step; --count >= 0;) to[count] = (uint8_t)(from[at -= step] + 128);",
        )
        line, taps = self._filter_row(unit), layer.window.taps
        source, first = "input + y * layer->width * layer->channels", "plane + pad_y * pitch + layer->pad_x"
        if self._pitch == 1:  # a column is one line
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
uint8_t *plane = (uint8_t *)(taps + {taps});
for (int32_t i = 0; i < plane_rows * pitch; i++) plane[i] = (uint8_t)layer->padding;
{loop("int32_t c = 0; c < layer->channels; c++, input++", f"{stage}{chr(10)}{filters}")}"""
        return call_function(unit, "plane_depthwise", arguments, body)

    def offer(self) -> Kernel:
        layer, window = self.layer, self.layer.window
        output = 14 + 6 * window.taps + window.y.kernel + finish_cycles(layer.op.requantization)
        line = 0 if self._pitch == 1 else 60

        def cycles(rows: int) -> int:
            staged = self._plane_rows(rows) * (line // 2 + 10 * window.x.size)
            filtered = 60 + 9 * window.taps + rows * (line + window.x.output_size * output)
            return 4 * CALL_CYCLES + (window.channels + 1) * staged + len(layer.bias) * filtered

        def scratch_bytes(rows: int) -> int:
            return 4 * window.taps + round_up(self._plane_rows(rows) * self._pitch)

        flash_bytes = layer.weights.size + 4 * layer.record_words * len(layer.bias) + 3 * CALL_BYTES + 200
        return Kernel("portable plane depthwise", self.emit, cycles, flash_bytes + 8 * window.taps, scratch_bytes)


def kernels(node: Node) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Filter) or not (constants := constant_filter(node)):
        return
    weights, bias = constants
    kept, filters = cropped_filters(op, weights)
    layer = _Layer(node, op, kept, filters.reshape(len(bias), -1), bias)
    if isinstance(op, Depthwise) and layer.window.taps <= _MOST_PLANE_TAPS:
        yield _PlaneKernel(layer, op.multiplier).offer()
    elif isinstance(op, Convolution) and op.groups == 1:
        yield from (_PatchKernel(layer, pixels).offer() for pixels in (2, 1) if pixels <= op.window.output_pixels)
