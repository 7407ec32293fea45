"""3x3 depthwise filters, and 3x3 convolutions of one input channel: a channel at a time, with no scratch.

The first two rows of a column are packed for SMLAD. Registers: 4 of weights; 3 constants, one of which lends a half to
the ninth weight; 2 pointers; 2 partial sums; and 3 for the column and the finished sum.
Output rows that meet padding above or below have a function of their own, which skips those taps.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.calls import call_to, layer_table
from tinyq.backends.arm.dsp.rescaling import Method, Rescaling, as_line, as_written, choose_rescaling, low_words
from tinyq.backends.arm.dsp.sliding import COLUMNS_SPELLED_OUT, Channel, Half, Row, slide
from tinyq.backends.arm.instructions import Register
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import at
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.ops.convolution import Convolution, Filter
from tinyq.ops.window import Axis
from tinyq.targets import Target

_WORDS = 5  # for a channel: two of weights, the start, the multiplier, and the addend or shift; see `_by_products`
_PARAMETERS = "const void *input", "const uint32_t *table", "void *output"


def depthwise_3x3_kernels(node: Node, core: Target, lookup: Array | None = None) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Filter) or not (found := constant_filter(node, or_int16=True)):
        return
    y, x, inputs, channels = op.window.y, op.window.x, op.window.channels, len(found[1])
    if any(axis.kernel != 3 or axis.dilation != 1 or axis.stride > 3 for axis in (y, x)):
        return
    if found[0].size != 9 * channels or inputs not in (1, channels):
        return
    weights = found[0].reshape(channels, 9) if isinstance(op, Convolution) else found[0].reshape(9, channels).T
    size = node.inputs[0].dtype.itemsize
    sums = Sums.of(weights, found[1], op.input_zero_point, input_bits=8 * size)
    if not (usual := _with_ninth_weight(op, sums, weights[:, 8])):
        return
    forms = [(weights, usual.followed_by(lookup))]
    if lookup is not None and usual.code.method is Method.SIGNED:
        forms += _by_products(op, sums, weights, lookup)
    for held, rescaling in forms:
        # SXTB16 makes of these a pair of rows 0 and 1 for each column, and then the first two weights of row 2.
        packed = np.ascontiguousarray(held[:, [0, 1, 3, 4, 2, 6, 5, 7]]).view("<u4")
        table = np.append(rescaling.head, np.concatenate([packed, low_words(rescaling.constants)], axis=1))
        for columns in COLUMNS_SPELLED_OUT:
            row = Row(x, inputs, channels, op.input_zero_point, rescaling.code, columns, core, size)
            yield _kernel(node, y, row, table)


def _by_products(op: Filter, sums: Sums, weights: Array, lookup: Array) -> Iterator[tuple[Array, Rescaling]]:
    """Two instructions fewer, for one constant more: the offset, whose top half holds the ninth weight.

    That must not be positive, so some channels are negated, and their second product turns them back. The first
    rounding does not mind if it can meet no tie.
    """
    scaling = op.requantization
    found = scaling and as_written(scaling, sums, np.zeros_like(sums.offset))
    if not scaling or not found or found.code.method is not Method.PRODUCTS:
        return
    signs, largest = np.where(weights[:, 8] > 0, -1, 1), sums.largest_accumulator
    may_tie = largest * (scaling.multipliers & -scaling.multipliers) >= 2**30
    if ((signs < 0) & (may_tie | (weights == -128).any(axis=1))).any() or (largest * scaling.scales).max() > 2**14:
        return
    found, held = found.followed_by(lookup), weights * signs[:, None]
    (starts, multipliers, factors), spares = found.constants.T, held[:, 8] << 16 | found.code.offset & 0xFFFF
    constants = np.stack([starts * signs, multipliers, factors * signs, spares], axis=1)
    if found.code.offset >= 0:
        yield held.astype(np.int8), Rescaling(replace(found.code, lends_half=True), constants, found.head)


def _with_ninth_weight(op: Filter, sums: Sums, ninth: Array) -> Rescaling | None:
    """A line has it in the low half of its start. A shift needs only the low half of its word, and leaves the high."""
    gains = np.zeros_like(sums.offset)
    if op.requantization and (line := as_line(op.requantization, sums, gains, halves=ninth)):
        return line
    if not (plain := choose_rescaling(op.requantization, sums, gains, by_shift=True)):
        return None
    constants = np.pad(plain.constants, ((0, 0), (0, 2 - plain.code.words)))
    constants[:, 2] |= ninth.astype(np.int64) << 16
    return Rescaling(plain.code, constants)


def _kernel(node: Node, y: Axis, row: Row, table: Array) -> Kernel:
    # Padded rows are worth little code where they are few among many.
    padded_columns = 2 if min(y.output_size, row.x.output_size) > 8 else max(2, row.columns // 2)

    def calls(band: Axis, row: Row) -> Iterator[tuple[Assembled, int, int, int]]:
        """The function, first input row, first output row and last argument of each."""
        tops = [output * band.stride - band.pad for output in range(band.output_size)]
        for output, top in enumerate(tops):
            inside = range(max(0, -top), min(3, band.size - top))
            if len(inside) < 3:
                kernel_rows = None if len(inside) == 2 and y.pad else inside
                yield _padded_row(replace(row, columns=padded_columns), kernel_rows), max(top, 0), output, inside.start
        if inner := [output for output, top in enumerate(tops) if 0 <= top <= band.size - 3]:
            yield _inner_rows(row, y.stride), tops[inner[0]], inner[0], len(inner)

    def emit(unit: Unit, call: Call) -> str:
        name, statements = layer_table(unit, node, table), []
        for function, top, output, last in calls(y.band(call.rows), row):
            source = at(call.input(0), top * row.x.size * row.inputs)
            target = at(call.output(0), output * row.x.output_size * row.channels)
            statements.append(call_to(unit, "depthwise", function, source, name, target, last))
        return "\n".join(statements)

    typical = replace(row, rescale=row.rescale.typical, zero_point=-128)
    whole = list(calls(y, typical))
    # A band is charged its share of the padded rows.
    fixed = sum(function.cycles(rows=0) for function, *_ in whole if function is _inner_rows(typical, y.stride))
    shared_out = sum(function.cycles(rows=last) for function, *_, last in whole) - fixed
    flash_bytes = sum(function.code_bytes for function in {function for function, *_ in whole}) + table.nbytes
    return Kernel("sliding depthwise 3x3", emit, lambda rows: fixed + shared_out * rows // y.output_size, flash_bytes)


def _load_channel(asm: ThumbWriter, row: Row, table: Register) -> Channel:
    words = _WORDS + row.rescale.lends_half
    first, second, start, *constants = [asm.load(table, 4 * word) for word in reversed(range(words))][::-1]
    asm.advance(table, 4 * words)
    pairs = [asm.op("sxtb16", first), asm.op("sxtb16", first, "ror #8"), asm.op("sxtb16", second)]
    last = asm.op("sxtb16", second, "ror #8")
    ninth = (start, "b") if row.rescale.method is Method.LINE else (constants[-1], "t")
    return Channel(pairs, [(last, "b"), (last, "t"), ninth], start, constants)


@cache
def _inner_rows(row: Row, stride: int) -> Assembled:
    summary = f"Depthwise 3x3 on {row.x.size} x {row.channels}."
    asm = ThumbWriter(summary, *_PARAMETERS, "int rows", core=row.core)
    source, table, target, count = asm.arguments
    row.rescale.begin(asm, table)
    size, steps = row.rescale.output_bytes, (stride * row.x.size * row.input_step, row.x.output_size * row.pixel_bytes)
    source_back = asm.save(asm.add(asm.op("mul", count, asm.constant(steps[0])), -row.input_bytes * (row.inputs > 1)))
    span = asm.op("mul", count, asm.constant(steps[1]))
    target_back, target_end = asm.save(asm.add(span, -size)), asm.save(asm.op("adds", span, target))
    table_slot = asm.save(table)
    with asm.until(target, asm.save(asm.add(target, row.pixel_bytes)), row.channels):
        table = asm.load(table_slot)
        channel = _load_channel(asm, row, table)
        asm.store(table, table_slot)
        with asm.until(target, target_end, "rows"):
            slide(asm, row, channel, source, target, steps)
        backs = asm.load(source_back), asm.load(target_back)
        asm.store(asm.add(target, size), target_end)
        asm.op("subs", source, backs[0], into=source)
        asm.op("subs", target, backs[1], into=target)
    return asm.finish()


@cache
def _padded_row(row: Row, kernel_rows: range | None) -> Assembled:
    """With no `kernel_rows`, it does top and bottom: rows 0 and 1, or if the first is `skipped`, 1 and 2."""
    summary = f"Depthwise 3x3 on {row.x.size} x {row.channels}, for a row that meets padding."
    asm = ThumbWriter(summary, *_PARAMETERS, "int skipped", core=row.core)
    source, table, target, skipped = asm.arguments
    row.rescale.begin(asm, table)
    table_slot = asm.save(table) if row.rescale.lends_half else None
    with asm.until(target, asm.save(asm.add(target, row.pixel_bytes)), row.channels):
        table = asm.load(table_slot) if table_slot else table
        channel = _load_channel(asm, row, table)
        if table_slot:
            asm.store(table, table_slot)
        last_row = channel.singles if kernel_rows else _shift_rows_up(asm, channel, skipped)
        grid, kept = [[(pair, half) for pair in channel.pairs] for half in "bt"] + [last_row], kernel_rows or range(2)
        padding, start = asm.constant(row.zero_point), channel.start
        for weight, half in (weight for index in range(3) if index not in kept for weight in grid[index]):
            start = asm.op(f"smlab{half}", padding, weight, start)
        pairs, singles = (channel.pairs, []) if len(kept) == 2 else ([], grid[kept[0]])
        steps = row.input_bytes * (row.inputs > 1), row.rescale.output_bytes
        slide(asm, row, Channel(pairs, singles, start, channel.constants), source, target, steps)
    return asm.finish()


def _shift_rows_up(asm: ThumbWriter, channel: Channel, skipped: Register) -> list[Half]:
    """If the first row is `skipped`, rows 1 and 2 become the pairs. Returns the row that is then left over."""
    (left, middle, right), (last, _), (ninth, half) = channel.pairs, channel.singles[0], channel.singles[2]
    third = asm.op("sxth", ninth, *["ror #16"] * (half == "t"))
    with asm.when(skipped):
        below = asm.op("lsls", third, 16)
        asm.op("mov", right, into=third)
        asm.op("pkhtb", below, right, "asr #16", into=right)
        above = asm.op("pkhbt", left, middle, "lsl #16")
        asm.op("pkhtb", asm.op("lsls", last, 16), left, "asr #16", into=left)
        asm.op("pkhtb", last, middle, "asr #16", into=middle)
        asm.op("mov", above, into=last)
    return [*channel.singles[:2], (third, "b")]
