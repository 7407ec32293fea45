"""Convolutions in plain C for ARMv6-M, with two products from each multiply.

Weights are made unsigned too, by adding 128. That adds 128 times the sum of the inputs, which all channels share.

A product of bytes is then below 2^16, so one multiply does two: a word holds the same element of two pixels'
patches, one in each half. The products are added up whole, and their upper halves again on their own. The second total
is the upper pixel's sum, and taking it out of the first leaves the lower pixel's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function
from tinyq.backends.portable.narrow_depthwise import depthwise_kernels
from tinyq.backends.portable.narrow_layer import NarrowLayer, add_product, hot_function, narrow_layer
from tinyq.backends.portable.narrow_scaling import finish_cycles, finish_function
from tinyq.codegen.text import block, loop, wrapped
from tinyq.codegen.unit import Unit, c_type
from tinyq.graph import Array, Node
from tinyq.integers import ceil_div, round_up
from tinyq.ops.convolution import Convolution, Depthwise

_SUMS = 4  # with two pointers, an input and a product, they fill the eight registers that ARMv6-M computes in
_UNROLLS = (8, 7, 6, 5, 4, 3)
_LOOP_CYCLES = 5


@dataclass(frozen=True, eq=False)
class _PatchKernel:
    """Copies the patches of one or two pixels to scratch, and runs every filter over them."""

    layer: NarrowLayer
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
        return "uint32_t" if self.pixels == 2 else self.layer.unsigned

    def _multiply(self, unit: Unit) -> str:
        totals = [[f"both{k}", f"upper{k}"] if self.pixels == 2 else [f"sum{k}"] for k in range(self.lanes)]
        steps = [
            f"value = values[{step}];\n"
            + "\n".join(
                add_product(unit, f"weights[{step * self.lanes + k}] * value", *own) for k, own in enumerate(totals)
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
        return hot_function(
            unit, "multiply", f"{parameters}, const uint32_t *last", f"{block('do', each_pass)} while (sums != last);"
        )

    def _pack(self, unit: Unit) -> str:
        """Copies a run of inputs, and adds them to `totals`."""
        sources, lift = "ab"[: self.pixels], self.layer.lift
        stored = "x | y << 16" if self.pixels == 2 else f"({self._element})x"
        each = [f"const uint32_t {v} = (uint32_t)({p}[count] + {lift});" for p, v in zip(sources, "xy", strict=False)]
        each += [", ".join(f"total_{v} += {v}" for v in "xy"[: self.pixels]) + ";", f"patch[count] = {stored};"]
        body = f"""
uint32_t {", ".join(f"total_{v} = totals[{k}]" for k, v in enumerate("xy"[: self.pixels]))};
{block("while (--count >= 0)", chr(10).join(each))}
{", ".join(f"totals[{k}] = total_{v}" for k, v in enumerate("xy"[: self.pixels]))};"""
        pointers = ", ".join(f"const {self.layer.signed} *{source}" for source in sources)
        return hot_function(unit, "pack", f"{self._element} *patch, {pointers}, int32_t count, uint32_t *totals", body)

    def _finish(self, unit: Unit) -> str:
        layer = self.layer
        finish = finish_function(unit, layer.node, layer.op.requantization)
        each = (
            f"*output++ = {finish}(*sums - excess, records);\nsums += {self.pixels}, records += {layer.record_words};"
        )
        output = c_type(layer.node.output.dtype)
        parameters = f"const uint32_t *sums, const uint32_t *records, {output} *output, const {output} *end"
        return hot_function(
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
            run = np.full(layer.window.x.kernel * layer.window.channels, layer.op.input_zero_point)
            padding = (run if layer.window.is_padded else run[:1]).astype(layer.node.inputs[0].dtype)
            arguments[f"const {layer.signed} *padding"] = unit.constant("padding", padding)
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

        scratch_bytes = 4 * passes * _SUMS + round_up(steps * (4 if self.pixels == 2 else layer.input_bytes))
        flash_bytes = self.weights.size + layer.table_bytes + 3 * CALL_BYTES + 400
        name = f"portable packed convolution {self.pixels}x{self.lanes}"
        return Kernel(name, self.emit, cycles, flash_bytes, lambda rows: scratch_bytes)


def kernels(node: Node) -> Iterator[Kernel]:
    if not (layer := narrow_layer(node)):
        return
    if isinstance(layer.op, Depthwise):
        yield from depthwise_kernels(layer, layer.op.multiplier)
    elif isinstance(layer.op, Convolution) and layer.op.groups == 1:
        if layer.input_bytes == 1 and layer.window.output_pixels > 1:
            yield _PatchKernel(layer, pixels=2).offer()
        yield _PatchKernel(layer, pixels=1).offer()
