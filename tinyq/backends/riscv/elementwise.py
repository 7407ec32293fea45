"""Table look-ups and linear pairs."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import STORES, UNSAVED_REGISTERS, Address
from tinyq.backends.riscv.listing import CALL_BYTES, Listing
from tinyq.backends.riscv.scaling import family
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.ops.elementwise import LinearPair, Lookup
from tinyq.targets import Feature, Target

_UNROLL, _REGISTERS = 16, 20


def _for_each_element(
    code: Assembler,
    pointers: Sequence[Pointer],
    count: str,
    element: Callable[[int], str],
    word: Callable[[], str] | None,
) -> None:
    """Stores bytes through the last pointer. The loops are called `groups` and `rest`.

    `element` gives the result at an offset from the pointers, in a newly taken register. `word` gives four at once.
    """
    end, target = code.new("andi", count, -_UNROLL), pointers[-1]
    for name, size, length in (("groups", _UNROLL, end), ("rest", 1, count)):
        if name == "rest":
            code.op("andi", count, count, _UNROLL - 1)
        with code.skipped_if("beq", length, "zero"):
            code.op("add", end, length, pointers[0].register)
            with code.until(code.variable(end, on_stack=False), name, *pointers):
                step = 4 if word and size > 1 else 1
                for _ in range(size // step):
                    value = word() if word and step > 1 else element(0)
                    code.store(STORES[step], value, target[0])
                    code.release(value)
                    for pointer in pointers:
                        pointer.advance(step)


def _packed(code: Assembler, element: Callable[[int], str]) -> str:
    word = element(0)
    for lane in range(1, 4):
        value = element(lane)
        code.op("insb", word, value, lane)
        code.release(value)
    return word


def _stores_words(node: Node, core: Target) -> bool:
    is_aligned = node.output.size // node.row_count % 4 == 0 and not node.inputs[0].is_constant
    return is_aligned and core.has(Feature.PACKED_SIMD)


def _kernel(name: str, node: Node, function: Listing, emit: Callable[[Unit, Call], str], table_bytes: int) -> Kernel:
    def cycles(rows: int) -> int:
        groups, rest = divmod(rows * node.output.size // node.row_count, _UNROLL)
        return function.cycles(groups=groups, rest=rest)

    code_bytes = function.flash_bytes - CALL_BYTES
    return Kernel(name, emit, cycles, CALL_BYTES + table_bytes, in_place=True, shared_bytes=code_bytes)


@lru_cache
def _lookup_function(core: Target, by_words: bool) -> Listing:
    """In a word, an address moves from one byte's entry to the next one's by a SMAQA of that word with -1 and 1."""
    parameters = ["const void *input", "void *output", "const uint8_t *entry_of_zero", "int32_t count"]
    code = Assembler(core, parameters, _REGISTERS if by_words else UNSAVED_REGISTERS)
    source, target = (Pointer(code, register) for register in code.arguments[:2])
    table, count = code.arguments[2:]
    differences = [code.new("li", 0x01FF << 8 * lane) for lane in range(3 * by_words)]

    def address() -> str:
        value = code.load("lb", source[0])
        code.op("add", value, value, table)
        return value

    def element(_: int) -> str:
        entry = address()
        return code.load("lbu", Address(entry, 0), entry)

    def word() -> str:
        entry, indices = address(), code.load("lw", source[0])

        def next_entry(lane: int) -> str:
            if lane:
                code.op("smaqa", entry, indices, differences[lane - 1])
            return code.load("lbu", Address(entry, 0))

        result = _packed(code, next_entry)
        code.release(entry, indices)
        return result

    _for_each_element(code, [source, target], count, element, word if by_words else None)
    return code.finish("lookup", "Looks each byte up in a table")


def lookup_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Lookup) or op.table.itemsize != 1 or node.inputs[0].size != node.output.size:
        return
    function, row_size = _lookup_function(target, _stores_words(node, target)), node.output.size // node.row_count

    def emit(unit: Unit, call: Call) -> str:
        table = unit.constant("table", np.roll(op.table.view(np.uint8), 128))
        return (
            f"{function.define(unit)}({call.input(0)}, {call.output(0)}, {table} + 128, {len(call.rows) * row_size});"
        )

    yield _kernel(f"{family(target)} lookup", node, function, emit, op.table.nbytes)


@lru_cache
def _pair_function(core: Target, spans_int8: bool, by_words: bool) -> Listing:
    parameters = ["const int8_t *a", "const int8_t *b", "int8_t *output", "const int32_t *form", "int32_t count"]
    code = Assembler(core, parameters, _REGISTERS)
    a, b, target, form = (Pointer(code, register) for register in code.arguments[:4])
    first, second, offset, shift, low, high = (code.load("lw", form[4 * index]) for index in range(6))
    code.release(form.register)

    def element(lane: int) -> str:
        value, other = code.load("lb", a[lane]), code.load("lb", b[lane])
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
        code.release(other)
        return value

    word = partial(_packed, code, element) if by_words else None
    _for_each_element(code, [a, b, target], code.arguments[4], element, word)
    summary = "Clamps (first a + second b + offset) >> shift; the form lists those, low and high"
    return code.finish("linear_pair", summary)


def pair_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, LinearPair) or any(tensor.size != node.output.size for tensor in node.inputs):
        return
    function = _pair_function(target, (op.low, op.high) == (-128, 127), _stores_words(node, target))
    row_size = node.output.size // node.row_count
    form = np.array([op.form.first, op.form.second, op.form.offset, op.form.shift, op.low, op.high]).astype(np.int32)

    def emit(unit: Unit, call: Call) -> str:
        operands = f"{call.input(0)}, {call.input(1)}, {call.output(0)}, {unit.constant('form', form)}"
        return f"{function.define(unit)}({operands}, {len(call.rows) * row_size});"

    yield _kernel(f"{family(target)} linear pair", node, function, emit, form.nbytes)
