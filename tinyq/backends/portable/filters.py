"""Convolutions, depthwise convolutions and dense layers.

One pass over a window computes several output channels, its lanes: a vector for this computer, and four registers
for a microcontroller. With one lane, any layer fits and the code is smallest. Where C that was written for vectors
meets a core with none, it takes the same weights four lanes at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tinyq.backends.analysis import Sums
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.nibbles import as_nibbles, fits_nibbles
from tinyq.backends.portable import window
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function, record, scalar_function, unsigned
from tinyq.codegen.text import block, loops, plus
from tinyq.codegen.unit import SELF, Unit, c_type
from tinyq.formula.expression import Expr, Formula, clamp
from tinyq.graph import Array, Node
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.requantization import Requantization

_REGISTER_LANES = 4
_VECTOR_LANES = (16, 8, _REGISTER_LANES)
_LAYER_BYTES = 36
_FUNCTION_BYTES, _LANE_BYTES = 560, 50
_PIXEL_CYCLES, _PASS_CYCLES, _RUN_CYCLES, _STEP_CYCLES, _STORE_CYCLES = 40, 25, 18, 7, 14
_REQUANTIZE_CYCLES = {1: 45, 2: 60, 4: 90}  # by the bytes in an input
_LANES_AT_ONCE = f"""/* How many of a group's channels one pass takes: a vector of them, or what fits in registers. */
#if defined(__SSE2__) || defined(_M_X64) || defined(__ARM_NEON) || defined(_M_ARM64) || defined(__ALTIVEC__) \\
    || defined(__riscv_vector) || defined(__wasm_simd128__)
#define {SELF} {{}}
#else
#define {SELF} {_REGISTER_LANES}
#endif"""


@dataclass(frozen=True)
class _Loops:
    """The C that differs between kinds of filter. It adds the products for channels c, c + 1, ... to `sums`."""

    name: str
    fields: dict[str, int]
    accumulate: str
    start: str = ""  # before the first pass


def _in_groups(name: str, fields: dict[str, int], accumulate: str) -> _Loops:
    """Keeps `plane` at the first input channel of c's group by counting, since some cores cannot divide."""
    step = "if (c == group_end) plane += layer->depth, group_end += layer->group_filters;\n"
    return _Loops(name, fields, step + accumulate, "int32_t plane = 0, group_end = layer->group_filters;\n")


def _scale_tables(requantization: Requantization) -> dict[str, Array]:
    """One entry each where all channels have the same scale."""
    tables = requantization.operands
    is_uniform = all((table == table[0]).all() for table in tables.values())
    return {name: table[:1] if is_uniform else table for name, table in tables.items()}


def _requantize(unit: Unit, scaling: Requantization, accumulator: np.dtype[Any]) -> str:
    def requantize(total: Expr, low: Expr, high: Expr, zero: Expr, *operands: Expr) -> Expr:
        return (clamp(scaling.scaled(total, *operands), low - zero, high - zero) + zero).cast(scaling.dtype)

    tables = {name: table.dtype for name, table in scaling.operands.items()}
    formula = Formula.of(requantize, total=accumulator, low=np.int32, high=np.int32, zero=np.int32, **tables)
    return scalar_function(unit, "requantize", formula)


@dataclass(frozen=True)
class _FilterKernel:
    node: Node
    op: Filter
    lanes: int
    has_nibbles: bool = False  # neighbouring lanes' weights share a byte

    @cached_property
    def sum_type(self) -> str:
        """An int32 where the products cannot overflow it, and otherwise a type that wraps."""
        image, weights, bias = self.node.inputs
        is_known = weights.data is not None and isinstance(self.op, Convolution)
        filters = (
            np.asarray(weights.data)
            if is_known
            else np.full((1, weights.size // bias.size), -128 * weights.dtype.itemsize)
        )
        bits, zero_point = 8 * image.dtype.itemsize, self.op.input_zero_point
        sums = Sums.of(filters, np.zeros(1), zero_point, centred=True, input_bits=bits)
        return "int32_t" if sums.largest_accumulator.max() < 1 << 31 else unsigned(bias.dtype)

    @property
    def weight(self) -> str:
        """A weight's C type."""
        return c_type(self.node.inputs[1].dtype)

    @property
    def has_contiguous_rows(self) -> bool:
        x = self.op.window.x
        return isinstance(self.op, Convolution) and self.op.groups == 1 and 1 in (x.dilation, x.kernel)

    @property
    def is_vector(self) -> bool:
        return self.lanes > _REGISTER_LANES

    def _at_once(self, unit: Unit) -> str:
        """C for the lanes in one pass."""
        return (
            unit.define("LANES", _LANES_AT_ONCE.replace("{}", str(self.lanes))) if self.is_vector else str(self.lanes)
        )

    def _add_products(self, unit: Unit, value: str, first_lane: str = "") -> str:
        """`value` may use the lane's number, {k}. Compilers vectorize a loop, and keep unrolled sums in registers."""
        weight = f"own[{plus(first_lane, '{k}')}]"
        if self.has_nibbles:
            weight = "((int8_t)((uint8_t)own[{k} / 2] << {k} % 2 * 4) >> 4)"

        def add(product: str) -> str:
            return f"sums[{{k}}] += {product if self.sum_type == 'int32_t' else f'({self.sum_type})({product})'};"

        product = f"{value} * {weight}"
        unrolled = "\n".join(add(product).format(k=k) for k in range(min(self.lanes, _REGISTER_LANES)))
        if not self.is_vector:
            return unrolled
        if all(tensor.dtype.itemsize == 1 for tensor in self.node.inputs[:2]):
            product = f"(int16_t)({product})"  # it fits, and vector units multiply twice as many
        vector = loops({"k": self.lanes}, add(product).format(k="k"))
        return f"#if {self._at_once(unit)} > {_REGISTER_LANES}\n{vector}\n#else\n{unrolled}\n#endif"

    def _loops(self, unit: Unit) -> _Loops:
        op, values = self.op, f"const {c_type(self.node.inputs[0].dtype)} *values"
        step = self.lanes >> self.has_nibbles

        def own(index: str) -> str:
            return f"const {self.weight} *own = weights + {f'(({index}) >> 1)' if self.has_nibbles else index};"

        if isinstance(op, Depthwise):
            taps = window.each_tap(f"""
{values} = input + pixel + plane;
{own("(y * layer->kernel_x + x) * layer->filters + c")}
{self._add_products(unit, "(values[{k}] - zero)")}""")
            if op.multiplier == 1:
                return _Loops("depthwise", {}, f"const int32_t plane = c;\n{taps}")
            return _in_groups("depthwise", {"group_filters": op.multiplier, "depth": 1}, taps)
        assert isinstance(op, Convolution)
        fields = {"depth": op.window.channels // op.groups}
        lane, first_tap = "", "const int32_t first_tap = c * layer->kernel_y * layer->kernel_x;\n"
        if self.is_vector:
            lane, first_tap = "lane", f"const int32_t lane = c & ({self.lanes} - {self._at_once(unit)});\n"
            first_tap += "const int32_t first_tap = (c - lane) * layer->kernel_y * layer->kernel_x;\n"

        def run(start: str, column: str, count: str) -> str:
            products = f"const int32_t value = *values++ - zero;\n{self._add_products(unit, 'value', lane)}"
            return f"""
{values} = input + {start};
{own(f"(first_tap + (y * layer->kernel_x + {column}) * {self.lanes}) * layer->depth")}
{block(f"for (const {self.weight} *end = own + {count} * {step}; own < end; own += {step})", products)}"""

        if self.has_contiguous_rows:
            rows = run("(row + first_x) * layer->depth", "first_x", "(end_x - first_x) * layer->depth")
            return _Loops("convolution", fields, first_tap + window.each_kernel_row(rows))
        fields["group_filters"] = self.node.inputs[2].size // op.groups
        taps = window.each_tap(run("pixel + plane", "x", "layer->depth"))
        return _in_groups("grouped_convolution", fields, first_tap + taps)

    def _weights(self, unit: Unit, call: Call) -> str:
        """A convolution's lanes lie side by side, as a depthwise layer's already do."""
        if self.lanes == 1 or (isinstance(self.op, Depthwise) and not self.has_nibbles):
            return call.input(1)
        weights = np.asarray(self.node.inputs[1].data)
        if isinstance(self.op, Convolution):
            weights = weights.reshape(len(weights) // self.lanes, self.lanes, -1).swapaxes(1, 2)
        return unit.constant(
            "weights", as_nibbles(weights[..., 0::2], weights[..., 1::2]) if self.has_nibbles else weights
        )

    def emit(self, unit: Unit, call: Call) -> str:
        op, own, lanes = self.op, self._loops(unit), self._at_once(unit)
        image, _, bias = self.node.inputs
        fields = window.fields(op.window) | {"filters": bias.size, "input_zero": op.input_zero_point} | own.fields
        arguments: dict[str, Any] = {
            f"const {c_type(image.dtype)} *input": call.input(0),
            f"{c_type(self.node.output.dtype)} *output": call.output(0),
            f"const {self.weight} *weights": self._weights(unit, call),
            f"const {c_type(bias.dtype)} *bias": call.input(2),
        }
        result = "total"
        if scaling := op.requantization:
            tables = _scale_tables(scaling)
            step = int(max(map(len, tables.values())) > 1)
            fields |= {"low": scaling.low, "high": scaling.high, "output_zero": scaling.zero_point, "scale_step": step}
            arguments |= {f"const {c_type(t.dtype)} *{name}s": unit.constant(name, t) for name, t in tables.items()}
            entries = ", ".join(f"{name}s[(c + k) * layer->scale_step]" for name in tables)
            requantize = _requantize(unit, scaling, bias.dtype)
            result = f"{requantize}(total, layer->low, layer->high, layer->output_zero,\n        {entries})"
        total, wrapping = c_type(bias.dtype), unsigned(bias.dtype)
        finish = (
            f"const {total} total = ({total})(({wrapping})sums[k] + ({wrapping})bias[c + k]);\n*output++ = {result};"
        )
        channels = block(
            f"for (int32_t c = 0; c < layer->filters; c += {lanes})",
            f"{self.sum_type} sums[{lanes}] = {{0}};\n{own.accumulate}\n{loops({'k': lanes}, finish)}",
        )
        arguments = record(unit, own.name, fields) | arguments | window.band_arguments(op.window, call.rows)
        body = f"const int32_t zero = layer->input_zero;\n{window.each_pixel(own.start + channels)}"
        return call_function(unit, own.name, arguments, body)

    def _row_cycles(self) -> int:
        """The loop nest's trips, each times what GCC's code for it takes on a Cortex-M4.

        A pixel makes one pass for each set of lanes. A pass walks the weights in runs, and then finishes every lane.
        """
        op, (image, weights, bias) = self.op, self.node.inputs
        is_depthwise = isinstance(op, Depthwise)
        loads_and_multiply = (5 if is_depthwise else 3) + self.has_nibbles  # a convolution's lanes share their input
        wide_add = 4 if self.sum_type == "uint64_t" else 0
        products = weights.size // bias.size * (_STEP_CYCLES + self.lanes * (loads_and_multiply + wide_add))
        runs = op.window.y.kernel + (0 if is_depthwise or self.has_contiguous_rows else op.window.taps)
        finish = _STORE_CYCLES if op.requantization is None else _REQUANTIZE_CYCLES[image.dtype.itemsize]
        each_pass = _PASS_CYCLES + products + _RUN_CYCLES * runs + self.lanes * finish
        return op.window.x.output_size * (_PIXEL_CYCLES + bias.size // self.lanes * each_pass)

    def offer(self) -> Kernel:
        row_cycles = self._row_cycles()
        tables = _scale_tables(self.op.requantization).values() if self.op.requantization else ()
        constants = sum(t.nbytes for t in self.node.inputs[1:] if t.is_constant) + sum(t.nbytes for t in tables)
        constants -= self.node.inputs[1].nbytes // 2 * self.has_nibbles
        variant = f" x{self.lanes}" * (self.lanes > 1) + " int4" * self.has_nibbles
        return Kernel(
            f"portable {type(self.op).__name__.lower()}{variant}",
            self.emit,
            cycles=lambda rows: 2 * CALL_CYCLES + rows * row_cycles,
            flash_bytes=constants + _LAYER_BYTES + 2 * CALL_BYTES,
            shared_bytes=_FUNCTION_BYTES + _LANE_BYTES * (self.lanes - 1),
        )


def _adjacent_filters(node: Node) -> int:
    """How many consecutive output channels could share a pass."""
    op, (_, weights, bias) = node.op, node.inputs
    if isinstance(op, Convolution):
        return bias.size // op.groups if weights.is_constant else 1
    return bias.size if isinstance(op, Depthwise) and op.multiplier == 1 else 1


def kernels(node: Node, *, for_vector_units: bool) -> Iterator[Kernel]:
    assert isinstance(node.op, Filter)
    fitting = [
        n for n in (_VECTOR_LANES if for_vector_units else (_REGISTER_LANES,)) if _adjacent_filters(node) % n == 0
    ]
    yield from (_FilterKernel(node, node.op, lanes).offer() for lanes in (*fitting[:1], 1))
    weights = node.inputs[1].data
    if _adjacent_filters(node) % 2 == 0 and weights is not None and fits_nibbles(weights):
        yield _FilterKernel(node, node.op, _REGISTER_LANES if fitting else 2, has_nibbles=True).offer()
