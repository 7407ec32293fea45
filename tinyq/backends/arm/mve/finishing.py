"""What every Helium filter shares: the loop over groups of eight channels, and the way from their sums to outputs.

A filter leaves one group's sums for a run of pixels in scratch. They are then requantized in a loop of their own, in
which the group's constants stay in registers. A pixel's sums are two vectors, of the even channels and the odd ones,
since Helium narrows two vectors into one by interleaving their lanes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tinyq.backends.analysis import Sums, constant_filter
from tinyq.backends.arm.instructions import Address, Register, Slot
from tinyq.backends.arm.mve.assembler import VECTOR_BYTES, VectorWriter
from tinyq.backends.geometry import cropped_filters
from tinyq.graph import Array, Node
from tinyq.integers import ceil_div
from tinyq.ops.convolution import Convolution, Filter
from tinyq.ops.requantization import Rule
from tinyq.ops.window import Window

GROUP = 8
SUM_BYTES = 4 * GROUP  # of scratch, for each pixel
HALVES = np.arange(GROUP).reshape(-1, 2).T  # the channels of a group whose sums are in each vector
PARAMETERS = ("const void *input", "const uint32_t *table", "void *output", "int32_t pixels", "void *sums")


@dataclass(frozen=True)
class Finish:
    """All that the code depends on, so that layers with equal ones share it."""

    channels: int  # of each part
    parts: int = 1  # of a grouped convolution, whose function is called for one part at a time
    output_bytes: int = 4
    rule: Rule | None = None  # with none, the accumulators are the output
    is_steep: bool = False  # some channel shifts left, or has no second rounding
    zero_point: int = 0
    low: int = 0
    high: int = 0

    @property
    def groups(self) -> int:
        return ceil_div(self.channels, GROUP)

    @property
    def pixel_bytes(self) -> int:
        return self.parts * self.channels * self.output_bytes

    @property
    def item_bytes(self) -> tuple[int, ...]:
        """Of each channel's constants: its bias, any left shift, its multiplier and its right shift."""
        return (4, *[1] * self.is_steep, 4, 1) if self.rule else (4,)

    @property
    def constant_bytes(self) -> int:
        return GROUP * sum(self.item_bytes)

    @property
    def has_negative_ties(self) -> bool:
        return self.rule is Rule.FIXED and self.low < self.zero_point


@dataclass(frozen=True, eq=False)
class FilterLayer:
    """A filter without the taps that only meet padding. Weights are (channels, rows, columns, inputs)."""

    node: Node
    window: Window
    zero_point: int
    weights: Array
    finish: Finish
    constants: tuple[Array, ...]

    @property
    def input_bytes(self) -> int:
        return self.node.inputs[0].dtype.itemsize

    def grouped(self, values: Array) -> Array:
        """Values for each channel, as (groups, GROUP, ...), with zeros to fill each part's last group."""
        parts = values.reshape(self.finish.parts, self.finish.channels, -1)
        filled = np.pad(parts, ((0, 0), (0, -self.finish.channels % GROUP), (0, 0)))
        return filled.reshape(-1, GROUP, *values.shape[1:])

    def table(self, weights: Array) -> Array:
        """For each group, its row of these int8 weights and then its constants."""
        pairs = zip(self.constants, self.finish.item_bytes, strict=True)
        fields = [weights, *(self.grouped(values)[:, HALVES].astype(f"<i{size}") for values, size in pairs)]
        rows = [np.ascontiguousarray(field).reshape(len(weights), -1).view(np.uint8) for field in fields]
        return np.concatenate(rows, axis=1).view("<u4")

    def table_bytes(self, weight_bytes: int) -> int:
        return self.finish.parts * self.finish.groups * (weight_bytes + self.finish.constant_bytes)


def filter_layer(node: Node) -> FilterLayer | None:
    """Sums are of 32 bits, which must hold them, or wrap as the reference's do."""
    op, image = node.op, node.inputs[0]
    assert isinstance(op, Filter)
    if not (found := constant_filter(node, or_int16=True)):
        return None
    window, filters = cropped_filters(op, found[0])
    sums = Sums.of(filters, found[1], op.input_zero_point, input_bits=8 * image.dtype.itemsize)
    scales, parts = op.requantization, op.groups if isinstance(op, Convolution) else 1
    shape = len(filters) // parts, parts
    if scales is None:
        return FilterLayer(node, window, op.input_zero_point, filters, Finish(*shape), (sums.offset,))
    exponents = np.where(scales.multipliers > 0, scales.exponents, -1).astype(np.int64)
    if scales.rule is Rule.FIXED:
        multipliers, left = scales.multipliers, exponents.clip(min=0)
        is_steep = exponents.max() >= (scales.low >= scales.zero_point)
    else:  # one rounding: a product that is cut short loses nothing to a rounding shift after it
        multipliers, left = scales.operands["multiplier"] << 16, (exponents + 1).clip(min=0)
        is_steep = left.any()
        if (sums.largest_accumulator >= 2**31 >> left.clip(max=31)).any():
            return None
    limits = scales.zero_point, scales.low, scales.high
    finish = Finish(*shape, scales.dtype.itemsize, scales.rule, bool(is_steep), *limits)
    constants = (sums.offset, *[left] * finish.is_steep, multipliers, exponents - left)
    return FilterLayer(node, window, op.input_zero_point, filters, finish, constants)


@dataclass(frozen=True)
class Frame:
    """The function's arguments, on the stack to leave every register free. `table` is the current group's."""

    input: Slot
    table: Slot
    output: Slot
    pixels: Slot
    sums: Slot


@contextmanager
def each_group(asm: VectorWriter, finish: Finish, weight_bytes: int, *, one_pixel: bool = False) -> Iterator[Frame]:
    """The block writes a group's sums. The function has `PARAMETERS`, and its loop over pixels is called `pixels`."""
    source, table, output, pixels = map(asm.save, asm.arguments)
    frame = Frame(source, table, output, pixels, asm.stacked[0])
    channels_left = asm.save(asm.constant(finish.channels)) if finish.channels % GROUP or not finish.rule else None
    with asm.repeat(finish.groups, on_stack=True):
        yield frame
        constants = asm.add(asm.load(table), weight_bytes)
        left = asm.load(channels_left) if channels_left else None
        write = (_requantizer if finish.rule else _copier)(asm, finish, constants, left)
        sums, target = asm.load(frame.sums), asm.load(output)
        asm.store(asm.add(target, GROUP * finish.output_bytes), output)
        with asm.hardware_loop(1 if one_pixel else asm.load(pixels), "pixels"):
            write(sums, target)
            asm.advance(target, finish.pixel_bytes)
        asm.move_slot(table, weight_bytes + finish.constant_bytes)
        if channels_left:
            asm.move_slot(channels_left, -GROUP)


_PixelWriter = Callable[[Register, Register], None]


def _copier(asm: VectorWriter, finish: Finish, constants: Register, left: Register | None) -> _PixelWriter:
    assert left
    biases = [asm.load_vector(constants, then=VECTOR_BYTES) for _ in HALVES]
    places, counts = asm.ramp(8), [asm.op("lsrs", count, 1) for count in (asm.add(left, 1), left)]

    def write(sums: Register, target: Register) -> None:
        for first, bias, count in zip((target, asm.add(target, 4)), biases, counts, strict=True):
            total = asm.vector("vadd.i32", asm.load_vector(sums, then=VECTOR_BYTES), bias)
            asm.limit_lanes(count, 4)
            asm.effect("vpst", "")
            asm.effect("vstrwt.32", total, Address(first, places))

    return write


def _requantizer(asm: VectorWriter, finish: Finish, constants: Register, left: Register | None) -> _PixelWriter:
    def pairs(pointer: Register) -> Iterator[list[Register]]:
        for size in finish.item_bytes:
            yield [asm.load_vector(pointer, size, 4, then=4 * size) for _ in HALVES]

    def each(mnemonic: str, values: list[Register], operands: list[Register]) -> list[Register]:
        return [asm.vector(mnemonic, *pair) for pair in zip(values, operands, strict=True)]

    # A steep layer has more constants than there are registers, and loads them for each pixel.
    held = [] if finish.is_steep else list(pairs(constants))
    one = asm.constant(1) if finish.has_negative_ties else None
    narrow = _narrower(asm, finish)
    if left:
        asm.limit_lanes(left, 2)

    def write(sums: Register, target: Register) -> None:
        own = iter(held) if held else pairs(asm.op("mov", constants))
        values = [asm.vector("vadd.i32", asm.load_vector(sums, then=VECTOR_BYTES), bias) for bias in next(own)]
        if finish.is_steep:
            values = each("vshl.s32", values, next(own))
        values = each("vqrdmulh.s32" if finish.rule is Rule.FIXED else "vqdmulh.s32", values, next(own))
        shifts = next(own)
        if one:  # VRSHL rounds ties upward, so a negative value first adds the high word of twice itself: -1
            signs = each("vand", values, shifts) if finish.is_steep else values
            values = [asm.vector("vqdmlah.s32", sign, one, into=v) for v, sign in zip(values, signs, strict=True)]
        packed = narrow(each("vrshl.s32", values, shifts))
        asm.store_vector(packed, target, finish.output_bytes, 2, masked=bool(left))

    return write


def _narrower(asm: VectorWriter, finish: Finish) -> Callable[[list[Register]], Register]:
    """From two vectors of scaled sums to outputs in 16-bit lanes.

    No vector is free for a bound, so each is a saturation, once an addition has moved it to an end of the type.
    """
    bits = 8 * finish.output_bytes
    spare = 2**bits - 1 - (finish.high - finish.low)
    offset = finish.zero_point - finish.low * bool(spare)
    lowered = asm.constant(offset) if offset else None
    bounds = [asm.constant(value) for value in (spare, finish.high + 1 - 2**bits)] if spare else []

    def interleaved(name: str, values: list[Register]) -> Register:
        for half, value in zip("bt", values, strict=False):
            asm.vector(name.format(half), value, into=values[0])
        return values[0]

    def narrow(values: list[Register]) -> Register:
        if bits == 8:
            values = [interleaved("vqmovn{}.s32", values)]
        if lowered:
            values = [asm.vector(f"vqadd.s{2 * bits}", value, lowered) for value in values]
        packed = interleaved(f"vqmov{'u' * bool(spare)}n{{}}.s{2 * bits}", values)
        for name, bound in zip(("vqadd.u", "vadd.i"), bounds, strict=False):
            packed = asm.vector(f"{name}{bits}", packed, bound)
        return packed

    return narrow
