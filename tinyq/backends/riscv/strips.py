"""Copies a convolution's input rows into scratch, where the tiles find them padded, aligned and contiguous."""

import math
from dataclasses import dataclass
from functools import lru_cache

from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS, SIGNED_LOADS, STORES
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.words import EVEN_BYTES, byte_pattern, swap_bytes
from tinyq.integers import round_up
from tinyq.ops.window import Axis
from tinyq.targets import Target

_UNROLL = 8
_SHIFTED_SPAN_LIMIT = 48
SPLIT_ORDER = [0, 2, 1, 3]


@dataclass(frozen=True)
class StripFormat:
    """A line is an input row with its padding, placed so that the row itself starts on a word.

    A strip's row is a line or, if `unfolded`, each output's taps of that line: group by group, each in whole words.
    Unfolding builds its line at the start of scratch, and the rows follow.
    """

    x: Axis
    pixel_bytes: int
    groups: int
    zero_point: int
    target: Target
    grain: int = 4  # the bytes of four inputs, of which rows and groups hold a whole number
    unfolded: bool = False

    @property
    def input_bytes(self) -> int:
        return self.x.size * self.pixel_bytes

    @property
    def lead(self) -> int:
        """The bytes from the start of a line to its padding."""
        return -self.x.pad * self.pixel_bytes % 4

    @property
    def line_bytes(self) -> int:
        return round_up(self.lead + self.x.padded_size * self.pixel_bytes, self.grain)

    @property
    def span(self) -> int:
        return self.x.kernel * self.pixel_bytes // self.groups

    @property
    def group_stride(self) -> int:
        return round_up(self.span, self.grain)

    @property
    def pixel_stride(self) -> int:
        return self.groups * self.group_stride if self.unfolded else self.x.stride * self.pixel_bytes

    @property
    def row_bytes(self) -> int:
        return self.x.output_size * self.pixel_stride if self.unfolded else self.line_bytes

    @property
    def unfolds_from_line(self) -> bool:
        return self.unfolded and bool(self.x.pad or self.x.pad_after or (self.is_shifted and self.input_bytes % 4))

    @property
    def is_shifted(self) -> bool:
        """Whether to unfold by shifting whole words, in line."""
        return self.groups == 1 and (self.x.dilation == 1 or self.x.kernel == 1) and self.span <= _SHIFTED_SPAN_LIMIT

    @property
    def first_row(self) -> int:
        """The first row's offset in scratch."""
        return self.line_bytes if self.unfolds_from_line else 0


def _fill_words(code: Assembler, target: Pointer, count: int, pattern: str) -> None:
    """Advances `target`."""

    def step() -> None:
        code.store("sw", pattern, target[0])
        target.advance(4)

    code.sweep(count, 4, [target], step, _UNROLL)


def _copy(code: Assembler, source: Pointer, target: Pointer, size: int, unit: int) -> None:
    """Advances both pointers."""
    load, store = SIGNED_LOADS[unit], STORES[unit]

    def step() -> None:
        value = code.load(load, source[0])
        code.store(store, value, target[0])
        code.release(value)
        source.advance(unit)
        target.advance(unit)

    code.sweep(size // unit, unit, [source, target], step, _UNROLL)


@lru_cache(maxsize=256)
def strip_function(strip: StripFormat) -> Listing:
    """The function that writes a strip. Its loops are called `above`, `rows` and `below`, like its arguments."""
    parameters = ["const void *input", "uint8_t *scratch", "int32_t above", "int32_t rows", "int32_t below"]
    code = Assembler(strip.target, parameters, len(REGISTERS) - 10 if strip.unfolded else 15)
    source, target = (Pointer(code, register) for register in code.arguments[:2])
    above, rows, below = code.arguments[2:]
    pattern = code.new("li", byte_pattern(strip.zero_point))
    line = Pointer(code, code.new("mv", target.register)) if strip.unfolds_from_line else None
    code.add_constant(target.register, target.register, strip.first_row)
    for name, count in (("above", above), ("rows", rows), ("below", below)):
        with code.skipped_if("beq", count, "zero"), code.countdown(count, name, source, target):
            if name != "rows":
                _fill_words(code, target, strip.row_bytes // 4, pattern)
            elif line:
                _write_line(code, strip, source, line, pattern)
                line.advance(-strip.line_bytes)
                code.label()  # the line is read only after it is written
                _unfold(code, strip, line, target, strip.lead)
                line.settle()
            elif strip.unfolded:
                _unfold(code, strip, source, target, 0)
                source.advance(strip.input_bytes)
            else:
                _write_line(code, strip, source, target, pattern)
        code.release(count)
    action = "Unfolds" if strip.unfolded else "Pads"
    return code.finish(
        "stage", f"{action} rows of {strip.x.size} pixels x {strip.pixel_bytes * 4 // strip.grain} channels"
    )


@lru_cache
def split_function(core: Target, ends_short: bool) -> Listing:
    """Turns each four int16s into a word of their low bytes, less 128, and a word of their high bytes.

    An int16 is 256 * high + low + 128, so its products come from two sums of int8 products, and no weight needs
    widening. The lanes end up in SPLIT_ORDER. The loop is called `groups`. With `ends_short`, the source lacks the last
    group's second word.
    """
    code = Assembler(core, ["const void *source", "void *target", "int32_t bytes"])
    (source, target), end = (Pointer(code, register) for register in code.arguments[:2]), code.arguments[2]
    even_bytes, top_bits = code.new("li", EVEN_BYTES), code.new("li", byte_pattern(-128))

    def group(is_short: bool = False) -> None:
        low, high = code.load("lw", source[0]), code.new("li", 0) if is_short else code.load("lw", source[4])
        swap_bytes(code, low, high, even_bytes)
        code.op("xor", low, low, top_bits)
        code.store("sw", high, target[4])
        code.store("sw", low, target[0])
        code.release(low, high)
        source.advance(8)
        target.advance(8)

    code.op("add", end, end, source.register)
    code.add_constant(end, end, -8 * ends_short)
    last = code.variable(end, on_stack=False)
    with code.skipped_if("beq", end, source.register), code.until(last, "groups", source, target):
        group()
    if ends_short:
        group(is_short=True)
    return code.finish("split", "Splits int16 values into words of their low bytes and of their high bytes")


def _write_line(code: Assembler, strip: StripFormat, source: Pointer, line: Pointer, pattern: str) -> None:
    """Advances both pointers by a row."""
    start = strip.lead + strip.x.pad * strip.pixel_bytes
    end = start + strip.input_bytes
    _fill_words(code, line, start // 4, pattern)
    _copy(code, source, line, strip.input_bytes, math.gcd(strip.input_bytes, 4))
    for _ in range(-end % 4):
        code.store("sb", pattern, line[0])
        line.advance(1)
    _fill_words(code, line, (strip.line_bytes - end) // 4, pattern)


def _unfold(code: Assembler, strip: StripFormat, line: Pointer, target: Pointer, lead: int) -> None:
    """Advances `target` by a row, and leaves `line` where it was."""
    stride = strip.x.stride * strip.pixel_bytes
    if strip.is_shifted:
        period = 4 // math.gcd(stride, 4)  # pixels, after which the alignment repeats
        period *= max(1, 8 // (period * strip.group_stride // 4))
        periods, rest = divmod(strip.x.output_size, period)

        def shift(pixels: int) -> None:
            _shift_words(code, strip, line, target, [lead + pixel * stride for pixel in range(pixels)])
            line.advance(pixels * stride)

        code.sweep(periods, period * stride, [line, target], lambda: shift(period), 1)
        shift(rest)
    else:
        line.advance(lead)
        code.sweep(strip.x.output_size, stride, [line, target], lambda: _copy_taps(code, strip, line, target), 1)
        line.advance(-lead)
    line.advance(-strip.x.output_size * stride)


def _copy_taps(code: Assembler, strip: StripFormat, line: Pointer, target: Pointer) -> None:
    """Copies one output's taps, and advances both pointers to the next."""
    size = strip.pixel_bytes // strip.groups
    tap_stride = strip.x.dilation * strip.pixel_bytes

    def tap() -> None:
        _copy(code, line, target, size, math.gcd(size, 4))
        line.advance(tap_stride - size)

    def group() -> None:
        code.sweep(strip.x.kernel, size, [target, line], tap, _UNROLL // size)
        line.advance(size - strip.x.kernel * tap_stride)
        target.advance(strip.group_stride - strip.span)

    code.sweep(strip.groups, size, [line, target], group, 1)
    line.advance((strip.x.stride - 1) * strip.pixel_bytes)


def _shift_words(code: Assembler, strip: StripFormat, line: Pointer, target: Pointer, starts: list[int]) -> None:
    """Copies a span from each start. The bytes that fill a span's last word meet weights of zero, so any will do."""
    pieces = [(start + done, min(4, strip.span - done)) for start in starts for done in range(0, strip.group_stride, 4)]
    loaded: dict[int, str] = {}

    def word(index: int) -> str:
        if index not in loaded:
            if len(loaded) == 3:
                code.release(loaded.pop(next(i for i in loaded if abs(i - index) > 1)))
            loaded[index] = code.load("lw", line[4 * index])
        return loaded[index]

    for offset, size in pieces:
        if size <= 0:
            target.advance(4)
            continue
        index, skew = divmod(offset, 4)
        first = word(index)
        second = word(index + 1) if skew + size > 4 else None
        with code.temporary() as joined:
            if second and skew == 2 and code.simd:
                code.op("pkbt16", joined, second, first)
            elif skew:
                code.op("srli", joined, first, 8 * skew)
                if second and skew + size == 5 and code.simd:
                    code.op("insb", joined, second, size - 1)
                elif second:
                    upper = code.new("slli", second, 32 - 8 * skew)
                    code.op("or", joined, joined, upper)
                    code.release(upper)
            code.store("sw", joined if skew else first, target[0])
        target.advance(4)
    code.release(*loaded.values())
