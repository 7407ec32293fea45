"""The inner loops of training, on weights in the file's order.

Forward, four weights of a column are one word, as SMAQA takes them. One more row of sums, against the zero point, gives
what to take off the others. Backward, two weights are paired for KMADA, which up to nine rows then share.
"""

from collections.abc import Sequence
from functools import cache

from tinyq.backends.kernel import Kernel
from tinyq.backends.portable.backward import multiplying_kernels
from tinyq.backends.portable.backward.arithmetic import block_size
from tinyq.backends.portable.backward.products import (
    STAGED_PARAMETERS,
    TAPS_PARAMETERS,
    Product,
    StagingMultiplier,
    Taps,
)
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.products import multiply_add
from tinyq.backends.riscv.scaling import family
from tinyq.backends.riscv.words import byte_pattern
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.training.backward import PlainFilter
from tinyq.targets import Feature, Target

_MOST_SUMS, _MOST_COLUMNS, _LOOP_PRODUCTS = 18, 4, 54
_DEEPEST_FILTER = 1 << 16  # beyond which a sum could wrap, where KMADA would saturate


class _Multiplier(StagingMultiplier):
    most_rows = (9, 5)
    code_bytes = 700

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.name = family(target)
        costs = (0.6, 1.5, 2.5) if target.has(Feature.PACKED_SIMD) else (2.4, 1.2, 4.3)
        self.product_cycles, self.matrix_cycles, self.tap_cycles = costs

    def staging(self, product: Product) -> tuple[Sequence[int], bool]:
        return range(_step(product, self.target)), _step(product, self.target) == 4

    def product_function(self, unit: Unit, product: Product) -> str:
        return _product(product, self.target).define(unit)

    def taps_function(self, unit: Unit, taps: Taps) -> str:
        return _taps(taps, self.target).define(unit)


def training_kernels(node: Node, target: Target) -> list[Kernel]:
    if isinstance(node.op, PlainFilter) and node.macs // node.output.size > _DEEPEST_FILTER:
        return []
    return multiplying_kernels(node, _Multiplier(target))


def _step(product: Product, target: Target) -> int:
    """How many elements of a row one instruction multiplies."""
    if not target.has(Feature.PACKED_SIMD):
        return 1
    return 4 if product.is_forward and product.depth % 4 == 0 else 2


@cache
def _product(product: Product, target: Target) -> Listing:
    return _ProductWriter(product, target).write()


class _ProductWriter:
    def __init__(self, product: Product, target: Target) -> None:
        self.product, self.lanes = product, _step(product, target)
        code = self.code = Assembler(target, STAGED_PARAMETERS, len(REGISTERS))
        self.left, self.matrix = (Pointer(code, register) for register in code.arguments[:2])
        self.result = code.variable(code.arguments[2], on_stack=True)
        self.step_end, self.block_end = code.variable(on_stack=False), code.variable(on_stack=True)
        zero_point = product.zero_point if self.lanes == 4 else None
        self.zeros = code.new("li", byte_pattern(zero_point)) if zero_point else None

    def write(self) -> Listing:
        product = self.product
        width = min(_MOST_SUMS // (product.rows + bool(self.zeros)), _MOST_COLUMNS, product.columns)
        blocks, rest = divmod(product.columns, width)
        pointers, stride = (self.matrix, self.left), product.matrix_at(0, width)
        self.code.sweep(blocks, stride, pointers, lambda: self._block(width), 1, self.block_end)
        if rest:
            self._block(rest)
        return self.code.finish("product", str(product))

    def _block(self, width: int) -> None:
        code, product = self.code, self.product
        offsets = [[4 * (row * product.result_stride + c) for c in range(width)] for row in range(product.rows)]
        sums = [[code.new("li", 0) for _ in range(width)] for _ in range(product.rows + bool(self.zeros))]
        steps, step_bytes = product.depth // self.lanes, product.rows * min(2 * self.lanes, 4)
        unroll = _LOOP_PRODUCTS // (len(sums) * width) if code.simd else 2
        code.sweep(
            steps, step_bytes, (self.left, self.matrix), lambda: self._step(sums, self.lanes), unroll, self.step_end
        )
        for _ in range(product.depth % self.lanes):
            self._step(sums, 1)
        self.left.advance(-product.rows * product.depth * (1 if self.lanes == 4 else 2))
        self.matrix.advance(product.matrix_at(-product.depth, width))
        with self.result.opened(write=True) as register:
            result = Pointer(code, register)
            for line, own in zip(sums, offsets, strict=False):
                for total, excess, at in zip(line, sums[-1], own, strict=True):
                    if self.zeros:
                        code.op("sub", total, total, excess)
                    if product.accumulates:
                        with code.temporary() as before:
                            code.op("add", total, total, code.load("lw", result[at], before))
                    code.store("sw", total, result[at])
            result.advance(4 * width)
            result.settle()
        code.release(*(total for line in sums for total in line))

    def _step(self, sums: list[list[str]], lanes: int) -> None:
        code, product = self.code, self.product
        weights = [self._weights(column, lanes) for column in range(len(sums[0]))]
        for row, line in enumerate(sums):
            is_staged = row < product.rows
            value = code.load("lw" if lanes > 1 else "lh", self.left[0]) if is_staged else str(self.zeros)
            for total, weight in zip(line, weights, strict=True):
                multiply_add(code, total, value, weight, lanes)
            if is_staged:
                code.release(value)
                self.left.advance(min(2 * lanes, 4))
        code.release(*weights)
        self.matrix.advance(product.matrix_at(lanes, 0))

    def _weights(self, column: int, lanes: int) -> str:
        code = self.code
        first = code.load("lw" if lanes == 4 else "lb", self.matrix[self.product.matrix_at(0, column)])
        if lanes == 2:
            with code.temporary() as second:
                code.op("pkbb16", first, code.load("lb", self.matrix[self.product.matrix_at(1, column)], second), first)
        return first


@cache
def _taps(taps: Taps, target: Target) -> Listing:
    code = Assembler(target, TAPS_PARAMETERS, len(REGISTERS))
    values, weights, result = (Pointer(code, register) for register in code.arguments[:3])
    (value_row, value_column), (weight_row, weight_column) = taps.value_strides, taps.weight_strides
    lanes = block_size(taps.channels, 8 if taps.columns < 4 else 4)

    def block() -> None:
        sums = [code.new("li", 0) for _ in range(lanes)]
        source, own = (Pointer(code, code.new("addi", p.register, -p.lead)) for p in (values, weights))
        left = code.new("mv", code.arguments[3])
        with code.countdown(left, "rows", source, own):
            for column in range(taps.columns):
                for lane, total in enumerate(sums):
                    value = code.load("lh", source[2 * (column * value_column + lane)])
                    weight = code.load("lb", own[column * weight_column + lane])
                    multiply_add(code, total, value, weight, 1)
                    code.release(value, weight)
            source.advance(2 * value_row)
            own.advance(weight_row)
        for lane, total in enumerate(sums):
            code.store("sw", total, result[4 * lane])
        code.release(*sums, source.register, own.register, left)
        for pointer, size in ((result, 4), (values, 2), (weights, 1)):
            pointer.advance(size * lanes)

    code.sweep(taps.channels // lanes, 4 * lanes, (result, values, weights), block, 1)
    return code.finish("taps", str(taps))
