"""Table look-ups, sums and products of bytes. Loads come in runs, so that each costs one cycle."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tinyq.backends.analysis import Sums
from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.dsp.rescaling import Rescale, choose_rescaling, clamp, low_words
from tinyq.backends.arm.instructions import Register
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import at
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.ops.elementwise import LinearPair, Lookup, Map, ScaledProduct
from tinyq.targets import Target

_RUNS = (16, 1)  # elements a trip
_BATCH = 4  # elements in registers at once
_FEWEST_GATED_ROWS = 16
_ROWS_A_TRIP, _LONG_TRIPS = 8, range(25, 7, -1)
_GATE_SHIFT = 23  # the most that a difference of two bytes allows
_GATE_NUDGES = sorted(range(-24, 25), key=abs)
_FEWEST_PRODUCTS = 16  # to be worth the search for their form


@dataclass(frozen=True)
class _Sum:
    """Its constants are a factor for each input, and an offset."""

    shift: int
    low: int
    high: int

    def __call__(self, asm: ThumbWriter, a: Register, b: Register, constants: list[Register]) -> Register:
        total = asm.op("mla", b, constants[1], asm.op("mla", a, constants[0], constants[2]))
        return self.finish(asm, total, [])

    def line(self, asm: ThumbWriter, fixed: Register, side: int, constants: list[Register]) -> list[Register]:
        """With the input on that side fixed, the slope and intercept of what `finish` takes, and its constants."""
        return [constants[1 - side], asm.op("mla", fixed, constants[side], constants[2])]

    def finish(self, asm: ThumbWriter, total: Register, constants: list[Register]) -> Register:
        return clamp(asm, total, self.shift, self.low, self.high)


@dataclass(frozen=True)
class _Product:
    """Its constants are those of a channel."""

    zero_points: tuple[int, ...]
    rescale: Rescale

    def __call__(self, asm: ThumbWriter, a: Register, b: Register, constants: list[Register]) -> Register:
        factors = (asm.add(value, -zero, into=value) for value, zero in zip((a, b), self.zero_points, strict=True))
        return self.finish(asm, asm.op("mla", *factors, constants[0]), constants[1:])

    def line(self, asm: ThumbWriter, fixed: Register, side: int, constants: list[Register]) -> list[Register]:
        slope = asm.add(fixed, -self.zero_points[side])
        intercept = asm.op("mls", slope, asm.constant(self.zero_points[1 - side]), constants[0])
        return [slope, intercept, *constants[1:], *self.rescale.spare_constants(asm)]

    def finish(self, asm: ThumbWriter, total: Register, constants: list[Register]) -> Register:
        return self.rescale.apply(asm, total, constants)


@dataclass(frozen=True)
class _Gate:
    """A product whose scale goes into the slope of each channel's line. Its constants are that scale and an offset."""

    zero_points: tuple[int, ...]
    end: _Sum

    def line(self, asm: ThumbWriter, fixed: Register, side: int, constants: list[Register]) -> list[Register]:
        slope = asm.op("smmulr", asm.op("lsls", asm.add(fixed, -self.zero_points[side]), _GATE_SHIFT), constants[0])
        return [slope, asm.op("mls", slope, asm.constant(self.zero_points[1 - side]), constants[1])]

    def finish(self, asm: ThumbWriter, total: Register, constants: list[Register]) -> Register:
        return self.end.finish(asm, total, constants)


def elementwise_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    op = node.op
    if isinstance(op, Lookup) and op.table.itemsize == 1 and node.inputs[0].size == node.output.size:
        yield from _kernels(node, "lookup", op.table, partial(_lookup, core))
    if not isinstance(op, Map) or [tensor.dtype for tensor in node.inputs + node.outputs] != [np.int8] * 3:
        return
    sizes = [tensor.size for tensor in node.inputs]
    period = min(sizes) if min(sizes) < node.output.size else 0
    if max(sizes) < node.output.size or (period and not _repeats_last_axis(op, node, sizes.index(period))):
        return
    if found := _as_sum(op) if isinstance(op, LinearPair) else _as_product(op, node):
        combine, table = found
        repeated = sizes.index(period) if period else None
        function = partial(_pair, combine, repeated, period, core)
        if repeated is not None and node.output.size >= _FEWEST_GATED_ROWS * period:
            pixels = node.output.size // period
            line, words = (_as_gate(op, repeated) if isinstance(combine, _Product) else None) or found
            for run in sorted({_ROWS_A_TRIP, min(_LONG_TRIPS, key=lambda count: pixels % count)}):
                yield _by_channel(node, line, words, repeated, run, core)
        yield from _kernels(node, "add" if isinstance(combine, _Sum) else "multiply", table, function, period)


def _repeats_last_axis(op: Map, node: Node, index: int) -> bool:
    """As a gate or a bias for each channel does."""
    period = op.shape(node)[-1]
    return op.input_shapes(node)[index][-1] == node.inputs[index].size == period > 1


def _as_sum(op: LinearPair) -> tuple[_Sum, Array] | None:
    form = op.form
    offset = form.offset - (op.low + 128 << form.shift)
    corners = [form.first * a + form.second * b + offset for a in (-128, 127) for b in (-128, 127)]
    if form.shift >= 32 or max(map(abs, corners)) >= 2**31:
        return None
    return _Sum(form.shift, op.low, op.high), low_words(np.array([form.first, form.second, offset], np.int64))


def _as_product(op: Map, node: Node) -> tuple[_Product, Array] | None:
    meaning = op.meaning
    if not isinstance(meaning, ScaledProduct) or node.output.size < _FEWEST_PRODUCTS:
        return None
    ends = np.outer(*(np.array([-128, 127], np.int64) - zero_point for zero_point in meaning.zero_points))
    zero = np.zeros(1, np.int64)
    found = choose_rescaling(meaning.requantization, Sums(zero + ends.min(), zero + ends.max(), zero), zero)
    return (_Product(meaning.zero_points, found.code), low_words(found.constants)) if found else None


def _as_gate(op: Map, side: int) -> tuple[_Gate, Array] | None:
    """Slopes are rounded, so every pair of inputs is tried: each bounds the offset from above and from below."""
    assert isinstance(op.meaning, ScaledProduct)
    zero_points, scaling = op.meaning.zero_points, op.meaning.requantization
    gates, values = (np.arange(-128, 128, dtype=np.int64) - zero_points[index] for index in (side, 1 - side))
    products, scale = np.outer(gates, values), scaling.scales.item()
    shift = 31 - int(abs(products).max() * scale + abs(scaling.zero_point - scaling.low - 128) + 2).bit_length()
    ideal = round(scale * 2.0 ** (shift + 32 - _GATE_SHIFT))
    if shift < 1:
        return None
    outputs = scaling.apply(products.astype(np.int32)[..., None])[..., 0].astype(np.int64)
    for factor in (ideal + nudge for nudge in _GATE_NUDGES):
        totals = np.outer((gates * factor << _GATE_SHIFT) + 2**31 >> 32, values)
        least = (outputs - scaling.low - 128 << shift) - totals
        offset = least.max(where=outputs > scaling.low, initial=-(2**31))
        is_exact = offset < least.min(where=outputs < scaling.high, initial=2**31) + (1 << shift)
        if is_exact and abs(totals + offset).max() < 2**31:
            return _Gate(zero_points, _Sum(shift, scaling.low, scaling.high)), low_words(np.array([factor, offset, 0]))
    return None


def _kernels(
    node: Node, name: str, table: Array, function: Callable[[int], Assembled], period: int = 0
) -> Iterator[Kernel]:
    row = node.output.size // node.row_count

    def kernel(run: int) -> Kernel:
        def parts(rows: int) -> list[tuple[Assembled, int, int, int]]:
            """Whole runs, and then what is left: the function, its first element, its elements and its run."""
            whole = rows * row // run * run
            stretches = (0, whole, run), (whole, rows * row - whole, 1)
            return [(function(step), first, count, step) for first, count, step in stretches if count]

        def emit(unit: Unit, call: Call) -> str:
            pointers = [call.output(0), *map(call.input, range(len(node.inputs)))]
            return "\n".join(
                call_to(unit, name, code, layer_table(unit, node, table), *(at(p, first) for p in pointers), count)
                for code, first, count, _ in parts(len(call.rows))
            )

        def cycles(rows: int) -> int:
            return sum(code.cycles(trips=count // (period or step)) for code, _, count, step in parts(rows))

        code_bytes = sum(code.code_bytes for code in {function(run), function(1 if row % run else run)})
        return Kernel(f"{name} by {run}", emit, cache(cycles), code_bytes + table.nbytes, in_place=in_place)

    in_place = node.inputs[0].size == node.output.size
    return map(kernel, sorted({max(n for n in range(1, most + 1) if period % n == 0) for most in _RUNS}))


def _by_channel(
    node: Node, combine: _Sum | _Product | _Gate, table: Array, side: int, run: int, core: Target
) -> Kernel:
    """Where one input has a value for each channel, a channel at a time needs only one product for each element."""
    channels = node.inputs[side].size

    def parts(rows: int) -> list[tuple[Assembled, int, int]]:
        """The function, its first element and its trips."""
        pixels = node.output.size // node.row_count * rows // channels
        trips, rest = divmod(pixels, run)
        stretches = (run, 0, trips), (1, (pixels - rest) * channels, rest)
        return [(_columns(combine, side, channels, core, step), first, n) for step, first, n in stretches if n]

    def emit(unit: Unit, call: Call) -> str:
        name, source, values = layer_table(unit, node, table), call.input(1 - side), call.input(side)
        return "\n".join(
            call_to(unit, "by_channel", code, name, at(call.output(0), first), at(source, first), trips, values)
            for code, first, trips in parts(len(call.rows))
        )

    def cycles(rows: int) -> int:
        return sum(code.cycles(trips=trips) for code, _, trips in parts(rows))

    flash_bytes = sum(code.code_bytes for code, _, _ in parts(node.row_count)) + table.nbytes
    return Kernel("pair by channel", emit, cache(cycles), flash_bytes, in_place=side == 1)


@cache
def _columns(combine: _Sum | _Product | _Gate, side: int, channels: int, core: Target, run: int) -> Assembled:
    parameters = "const uint32_t *form", "int8_t *output", "const int8_t *input", "int trips", "const int8_t *values"
    asm = ThumbWriter(f"Combines {channels} channels with a value each, {run} pixels a trip.", *parameters, core=core)
    form_slot, target_slot, source_slot, trips = map(asm.save, asm.arguments)
    with asm.repeat(channels, on_stack=True):
        form, target, source, values = map(asm.load, (form_slot, target_slot, source_slot, asm.stacked[0]))
        fixed, words = asm.load(values, 0, "ldrsb"), [asm.load(form, 4 * index) for index in range(3)]
        for pointer, slot in ((target, target_slot), (source, source_slot), (values, asm.stacked[0])):
            asm.store(asm.add(pointer, 1), slot)
        slope, intercept, *constants = combine.line(asm, fixed, side, words)
        with asm.count_down(asm.load(trips), "trips"):
            for batch in _batches(run, _BATCH if constants else 2 * _BATCH):
                loaded = [asm.load(source, i * channels, "ldrsb") for i in batch]
                results = [combine.finish(asm, asm.op("mla", x, slope, intercept), constants) for x in loaded]
                for i, value in zip(batch, results, strict=True):
                    asm.store(value, target, i * channels, "strb")
            asm.advance(source, run * channels)
            asm.advance(target, run * channels)
    return asm.finish()


def _batches(run: int, size: int = _BATCH) -> list[range]:
    """Last first, so that the final accesses are at offset 0 and advance the pointers for nothing."""
    return [range(first, min(first + size, run))[::-1] for first in reversed(range(0, run, size))]


@cache
def _lookup(core: Target, run: int) -> Assembled:
    parameters = "const void *table", "void *output", "const void *input", "int count"
    asm = ThumbWriter(f"Looks bytes up, {run} at a time.", *parameters, core=core)
    table, target, source, count = asm.arguments
    with asm.until(target, asm.op("adds", count, target), "trips"):
        for batch in _batches(run, 2 * _BATCH):
            indices = [asm.load(source, i, "ldrb") for i in batch]
            for i, value in zip(batch, [asm.load(table, index, "ldrb") for index in indices], strict=True):
                asm.store(value, target, i, "strb")
        asm.advance(source, run)
        asm.advance(target, run)
    return asm.finish()


@cache
def _pair(combine: _Sum | _Product, repeated: int | None, period: int, core: Target, run: int) -> Assembled:
    """Registers: 3 pointers, 3 constants, and 8 for a batch's inputs. One input may repeat every `period` elements."""
    parameters = "const uint32_t *form", "int8_t *output", "const int8_t *a", "const int8_t *b", "int count"
    verb = "Adds" if isinstance(combine, _Sum) else "Multiplies"
    asm = ThumbWriter(f"{verb} bytes, {run} at a time.", *parameters, core=core)
    form, target, *sources = asm.arguments
    end = asm.save(asm.op("adds", asm.load(asm.stacked[0]), target))
    constants = [asm.load(form, 4 * index) for index in range(3)]
    with asm.until(target, end, "trips"):
        with asm.repeat(period // run or 1, on_stack=True):
            for batch in _batches(run):
                pairs = [[asm.load(source, i, "ldrsb") for source in sources] for i in batch]
                for i, value in zip(batch, [combine(asm, a, b, constants) for a, b in pairs], strict=True):
                    asm.store(value, target, i, "strb")
            for pointer in (*sources, target):
                asm.advance(pointer, run)
        if repeated is not None:
            asm.add(sources[repeated], -period, into=sources[repeated])
    return asm.finish()
