"""Table look-ups and linear pairs."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.scaling import family
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.elementwise import LinearPair, Lookup
from tinyq.targets import Target

_UNROLL = 8


def _for_each_element(code: Assembler, pointers: Sequence[Pointer], count: str, element: Callable[[], None]) -> None:
    """The first pointer must move a byte at a time. The loops are called `groups` and `rest`."""
    end = code.new("andi", count, -_UNROLL)
    for name, size, length in (("groups", _UNROLL, end), ("rest", 1, count)):
        if name == "rest":
            code.op("andi", count, count, _UNROLL - 1)
        with code.skipped_if("beq", length, "zero"):
            code.op("add", end, length, pointers[0].register)
            with code.until(code.variable(end, on_stack=False), name, *pointers):
                for _ in range(size):
                    element()


def _cycles(function: Listing, elements: int) -> int:
    groups, rest = divmod(elements, _UNROLL)
    return function.cycles(groups=groups, rest=rest)


@lru_cache
def _lookup_function(core: Target) -> Listing:
    code = Assembler(core, ["const void *input", "void *output", "const uint8_t *table", "int32_t count"])
    source, target = (Pointer(code, register) for register in code.arguments[:2])
    table, count = code.arguments[2:]

    def element() -> None:
        value = code.load("lbu", source[0])
        code.op("add", value, value, table)
        code.load("lbu", Pointer(code, value)[0], value)
        code.store("sb", value, target[0])
        code.release(value)
        source.advance(1)
        target.advance(1)

    _for_each_element(code, [source, target], count, element)
    return code.finish("lookup", "Looks each byte up in a table")


def lookup_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Lookup) or op.table.itemsize != 1 or node.inputs[0].size != node.output.size:
        return
    function, row_size = _lookup_function(target), node.output.size // node.row_count

    def emit(unit: Unit, call: Call) -> str:
        table = unit.constant("table", op.table.view(np.uint8))
        return f"{function.define(unit)}({call.input(0)}, {call.output(0)}, {table}, {len(call.rows) * row_size});"

    flash_bytes = function.flash_bytes + op.table.nbytes
    yield Kernel("scalar lookup", emit, lambda rows: _cycles(function, rows * row_size), flash_bytes, in_place=True)


@lru_cache
def _pair_function(core: Target, spans_int8: bool) -> Listing:
    parameters = ["const int8_t *a", "const int8_t *b", "int8_t *output", "const int32_t *form", "int32_t count"]
    code = Assembler(core, parameters, 20)
    a, b, target, form = (Pointer(code, register) for register in code.arguments[:4])
    first, second, offset, shift, low, high = (code.load("lw", form[4 * index]) for index in range(6))
    code.release(form.register)

    def element() -> None:
        value, other = code.load("lb", a[0]), code.load("lb", b[0])
        code.op("mul", value, value, first)
        code.op("add", value, value, offset)
        if code.simd:
            code.op("maddr32", value, other, second)
        else:
            code.op("mul", other, other, second)
            code.op("add", value, value, other)
        code.op("sra", value, value, shift)
        if not code.simd:
            code.unless("bge", value, low, ("mv", value, low))
            code.unless("bge", high, value, ("mv", value, high), chance=0)
        elif spans_int8:
            code.op("sclip32", value, value, 7)
        else:
            code.op("maxw", value, value, low)
            code.op("minw", value, value, high)
        code.store("sb", value, target[0])
        code.release(value, other)
        for pointer in (a, b, target):
            pointer.advance(1)

    _for_each_element(code, [a, b, target], code.arguments[4], element)
    summary = "Clamps (first a + second b + offset) >> shift; the form lists those, low and high"
    return code.finish("linear_pair", summary)


def pair_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, LinearPair) or any(tensor.size != node.output.size for tensor in node.inputs):
        return
    function = _pair_function(target, (op.low, op.high) == (-128, 127))
    row_size = node.output.size // node.row_count
    form = np.array([op.form.first, op.form.second, op.form.offset, op.form.shift, op.low, op.high]).astype(np.int32)

    def emit(unit: Unit, call: Call) -> str:
        operands = f"{call.input(0)}, {call.input(1)}, {call.output(0)}, {unit.constant('form', form)}"
        return f"{function.define(unit)}({operands}, {len(call.rows) * row_size});"

    name, flash_bytes = f"{family(target)} linear pair", function.flash_bytes + form.nbytes
    yield Kernel(name, emit, lambda rows: _cycles(function, rows * row_size), flash_bytes, in_place=True)
