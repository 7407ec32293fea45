"""Any integer formula, applied to every element of inputs that broadcast.

The function sees its operands as rows of columns. What is the same for a whole row is computed once for it, and
constants stay in the registers that are left. A few neighbouring elements are computed side by side, so that each
fills the others' waits, and their outputs are stored as one word.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.riscv.assembler import Assembler, OutOfRegisters, Pointer
from tinyq.backends.riscv.instructions import REGISTERS, STORES, UNSAVED_REGISTERS, Address, Operand
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.lowering import LOADS, Recipe, lower
from tinyq.codegen.text import loops
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node, Tensor
from tinyq.ops.elementwise import Map
from tinyq.targets import Feature, Target

_MOST_IN_LINE = 400  # instructions
_SLACK = 8  # registers, over all lanes, that no constant takes: few lanes must overlap their own steps
_FIXED, _BY_ROW, _BY_ELEMENT = range(3)  # how often a step's result changes


class _Access(NamedTuple):
    """How the function walks through an input or an output."""

    item_bytes: int
    by_row: bool = True
    by_column: bool = True


@dataclass(frozen=True)
class _Loop:
    target: Target
    recipe: Recipe
    inputs: tuple[_Access, ...]
    outputs: tuple[_Access, ...]
    tables: int
    columns: int
    lanes: int
    is_aligned: bool  # every row of the outputs that holds whole words starts on one


@lru_cache(maxsize=1024)
def _map_function(loop: _Loop) -> Listing:
    """Its loop is called `rows`. It takes as many lanes as fit the registers, up to those asked for."""
    try:
        return _MapWriter(loop).write()
    except OutOfRegisters:
        if loop.lanes == 1:
            raise
        return _map_function(replace(loop, lanes=loop.lanes // 2))


class _MapWriter:
    def __init__(self, loop: _Loop) -> None:
        self.loop, self.steps = loop, loop.recipe.steps
        self.rates: list[int] = []
        for step in self.steps:
            if step.name in LOADS.values() and not step.operands:
                self.rates.append(_BY_ELEMENT if loop.inputs[step.immediate or 0].by_column else _BY_ROW)
            else:
                self.rates.append(max((max(self.rates[each], _BY_ROW) for each in step.operands), default=_FIXED))
        parameters = [f"const void *input{index}" for index in range(len(loop.inputs))]
        parameters += [f"void *output{index}" for index in range(len(loop.outputs))]
        parameters += [f"const void *table{index}" for index in range(loop.tables)]
        readers = Counter(each for step in self.steps for each in step.operands)
        constants = [index for index, step in enumerate(self.steps) if step.name == "li" and step.immediate]
        # The costliest to build again come first.
        constants.sort(key=lambda index: -readers[index] * (1 + (abs(self.steps[index].immediate or 0) > 2047)))
        needed = len(parameters) + 3 + self._most_alive() + _SLACK // loop.lanes
        self.resident = constants[: max(0, len(REGISTERS) - needed)]
        registers = min(len(REGISTERS), needed + len(self.resident))
        self.code = Assembler(loop.target, [*parameters, "int32_t rows"], registers)
        self.pointers = [Pointer(self.code, each) for each in self.code.arguments[: len(loop.inputs + loop.outputs)]]
        self.shared: dict[int, str] = {}  # the registers of results that all lanes have in common

    def _at(self, rate: int) -> list[int]:
        return [index for index, own in enumerate(self.rates) if own == rate]

    def _last_uses(self, rate: int) -> dict[int, int]:
        """For the results of that rate, the step that reads each last. Those needed beyond these steps are left out."""
        last = {each: index for index, step in enumerate(self.steps) for each in step.operands}
        kept = {each for index in self._at(rate + 1) for each in self.steps[index].operands} | {
            *self.loop.recipe.results
        }
        return {each: last[each] for each in self._at(rate) if each not in kept}

    def _most_alive(self) -> int:
        deaths, alive, most = Counter(self._last_uses(_BY_ELEMENT).values()), 0, 0
        for index in self._at(_BY_ELEMENT):
            alive += 1 - deaths[index]
            most = max(most, alive)
        return most * self.loop.lanes + len(self._at(_BY_ROW)) - len(self._last_uses(_BY_ROW))

    def write(self) -> Listing:
        code, loop = self.code, self.loop
        for index in self._at(_FIXED):
            name, _, immediate = self.steps[index]
            if name == "table":
                self.shared[index] = code.arguments[len(self.pointers) + (immediate or 0)]
            elif index in self.resident or not immediate:
                self.shared[index] = code.new("li", immediate) if immediate else "zero"
        first_output = self.pointers[len(loop.inputs)]
        pointers = [first_output, *(pointer for pointer in self.pointers if pointer is not first_output)]
        end, (groups, rest) = code.arguments[-1], divmod(loop.columns, loop.lanes)
        code.add_product(end, first_output.register, end, loop.columns * loop.outputs[0].item_bytes)
        with code.until(code.variable(end, on_stack=False), "rows", *pointers):
            self.shared |= self._compute(_BY_ROW, 1)[0]
            in_line = 2 if len(self.steps) * loop.lanes < _MOST_IN_LINE // 5 else 1
            code.sweep(groups, loop.lanes * loop.outputs[0].item_bytes, pointers, self._group, in_line)
            if rest:
                self._group(rest)
            for pointer, access in zip(self.pointers, loop.inputs, strict=False):
                if access.by_row != access.by_column:
                    pointer.advance(access.item_bytes * (1 if access.by_row else -loop.columns))
        return code.finish("map", f"A formula over rows of {loop.columns} elements, {loop.lanes} at a time")

    def _compute(self, rate: int, lanes: int) -> list[dict[int, str]]:
        """Emits the steps of that rate. Gives, for each lane, the registers of the results that are still needed."""
        code, last_uses = self.code, self._last_uses(rate)
        own: list[dict[int, str]] = [{} for _ in range(lanes)]
        for index in self._at(rate):
            name, operands, immediate = self.steps[index]
            built = self._build_constants(operands)
            for lane, held in enumerate(own):
                sources = [held.get(each) or built.get(each) or self.shared[each] for each in operands]
                freed = [held.pop(each) for each in dict.fromkeys(operands) if last_uses.get(each) == index]
                if name == "maddr32":
                    total, *sources = sources
                    destination = total if total in freed else code.new("mv", total)
                else:
                    destination = freed[0] if freed else code.take()
                if name not in LOADS.values():
                    tail: tuple[Operand, ...] = () if immediate is None else (immediate,)
                    code.op(name, destination, *sources, *tail)
                elif operands:
                    code.load(name, Address(sources[0], immediate or 0), destination)
                else:
                    offset = lane * self.loop.inputs[immediate or 0].item_bytes
                    code.load(name, self.pointers[immediate or 0][offset], destination)
                code.release(*(register for register in freed if register != destination))
                held[index] = destination
            code.release(*built.values())
        return own

    def _build_constants(self, values: Sequence[int]) -> dict[int, str]:
        missing = [each for each in dict.fromkeys(values) if self.rates[each] == _FIXED and each not in self.shared]
        return {each: self.code.new("li", self.steps[each].immediate or 0) for each in missing}

    def _group(self, lanes: int = 0) -> None:
        """Computes and stores that many neighbouring elements, and advances the pointers past them."""
        code, loop, lanes = self.code, self.loop, lanes or self.loop.lanes
        own, built = self._compute(_BY_ELEMENT, lanes), self._build_constants(loop.recipe.results)
        outputs = zip(loop.recipe.results, self.pointers[len(loop.inputs) :], loop.outputs, strict=True)
        for result, pointer, (item_bytes, _, _) in outputs:
            values = [held.get(result) or built.get(result) or self.shared[result] for held in own]
            is_whole = all(count * item_bytes % 4 == 0 for count in (lanes, loop.lanes, loop.columns))
            is_own = result in own[0] and loop.recipe.results.count(result) == 1
            together = 4 // item_bytes if loop.is_aligned and is_whole and is_own else 1
            for first in range(0, lanes, together):
                word = values[first]
                for lane, value in enumerate(values[first + 1 : first + together], 1):
                    code.op(*(("insb", word, value, lane) if item_bytes == 1 else ("pkbb16", word, value, word)))
                code.store(STORES[together * item_bytes], word, pointer[first * item_bytes])
        code.release(*(register for held in (*own, built) for register in held.values()))
        for pointer, access in zip(self.pointers, loop.inputs + loop.outputs, strict=True):
            pointer.advance(lanes * access.item_bytes * access.by_column)


def map_kernels(node: Node, target: Target) -> Iterator[Kernel]:
    op = node.op
    if not isinstance(op, Map) or not target.has(Feature.PACKED_SIMD) or not (lowered := lower(op.formula)):
        return
    recipe, tables = lowered
    if len(node.inputs) + len(node.outputs) + len(tables) >= UNSAVED_REGISTERS:
        return
    most = next(lanes for lanes in (4, 2, 1) if lanes == 1 or lanes * len(recipe.steps) <= _MOST_IN_LINE)
    for lanes in sorted({1, most if node.output.size >= 2 * most else 1}):
        try:
            yield _Offer(node, target, recipe, tables, lanes).kernel()
        except OutOfRegisters:
            return


@dataclass(frozen=True)
class _Offer:
    node: Node
    target: Target
    recipe: Recipe
    tables: list[Array]
    lanes: int

    def _axes(self, rows: int) -> list[tuple[int, tuple[bool, ...]]]:
        """A band's axes, and which inputs vary along each. The last two are the function's rows and columns."""
        node = self.node
        assert isinstance(node.op, Map)
        (size, varies), *inner = node.op.merged_axes(node) or [(1, (False,) * len(node.inputs))]
        size = size * rows // node.row_count
        if inner:
            return [(size, varies), *inner]
        columns = size if size % self.lanes else self.lanes  # so that, mostly, the size is only an argument
        return [(size // columns, varies), (columns, varies)]

    def _function(self, rows: int) -> Listing:
        node, ((_, by_row), (columns, by_column)) = self.node, self._axes(rows)[-2:]
        inputs = tuple(map(_Access, (tensor.dtype.itemsize for tensor in node.inputs), by_row, by_column))
        outputs = tuple(_Access(tensor.dtype.itemsize) for tensor in node.outputs)
        is_aligned = all(each.nbytes // node.row_count % 4 == 0 for each in node.outputs)
        shape = len(self.tables), columns, min(self.lanes, columns), is_aligned
        return _map_function(_Loop(self.target, self.recipe, inputs, outputs, *shape))

    def cycles(self, rows: int) -> int:
        *outer, count, _ = (size for size, _ in self._axes(rows))
        return math.prod(outer) * self._function(rows).cycles(rows=count)

    def kernel(self) -> Kernel:
        node, first = self.node, self.node.inputs[0]
        constants: list[Array | Tensor] = [*self.tables, *(tensor for tensor in node.inputs if tensor.is_constant)]
        flash_bytes = self._function(node.row_count).flash_bytes + sum(each.nbytes for each in constants)
        # Loads and stores change places, so an output may only lie on the very elements that it is computed from.
        is_alike = first.is_constant or (first.size, first.nbytes) == (node.output.size, node.output.nbytes)
        in_place = len(node.outputs) == 1 and is_alike
        return Kernel(f"simd map x{self.lanes}", self.emit, cache(self.cycles), flash_bytes, in_place=in_place)

    def emit(self, unit: Unit, call: Call) -> str:
        node, axes = self.node, self._axes(len(call.rows))
        outer = {f"i{axis}": size for axis, (size, _) in enumerate(axes[:-2])}

        def moved(pointer: str, varies: list[bool]) -> str:
            sizes = [size if own else 1 for (size, _), own in zip(axes, varies, strict=True)]
            steps = (f"{name} * {math.prod(sizes[axis + 1 :])}" for axis, name in enumerate(outer) if varies[axis])
            return " + ".join([pointer, *steps])

        arguments = [moved(call.input(i), [varies[i] for _, varies in axes]) for i in range(len(node.inputs))]
        arguments += [moved(call.output(i), [True] * len(axes)) for i in range(len(node.outputs))]
        arguments += [unit.constant("table", table) for table in self.tables]
        return loops(outer, f"{self._function(len(call.rows)).define(unit)}({', '.join(arguments)}, {axes[-2][0]});")
