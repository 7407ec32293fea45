"""Any integer formula, as the function that `map_loops` calls.

Constants stay in the registers that are left. A few neighbouring elements are computed side by side, so that each
fills the others' waits, and their outputs are stored as one word.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from tinyq.backends.kernel import Kernel, OutOfRegisters
from tinyq.backends.map_loops import MapLoop, MapOffer
from tinyq.backends.recipes import BY_ELEMENT, BY_ROW, FIXED
from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import REGISTERS, STORES, UNSAVED_REGISTERS, Address, Operand
from tinyq.backends.riscv.listing import Listing
from tinyq.backends.riscv.lowering import LOADS, lower
from tinyq.graph import Node
from tinyq.ops.elementwise import Map
from tinyq.targets import Feature, Target

_MOST_IN_LINE = 400  # instructions
_SLACK = 8  # registers, over all lanes, that no constant takes: few lanes must overlap their own steps


@lru_cache(maxsize=1024)
def _map_function(loop: MapLoop) -> Listing:
    """Its loop is called `rows`. It takes as many lanes as fit the registers, up to those asked for."""
    try:
        return _MapWriter(loop).write()
    except OutOfRegisters:
        if loop.lanes == 1:
            raise
        return _map_function(replace(loop, lanes=loop.lanes // 2))


class _MapWriter:
    def __init__(self, loop: MapLoop) -> None:
        self.loop, self.steps = loop, loop.recipe.steps
        readers = Counter(each for step in self.steps for each in step.operands)
        constants = [index for index, step in enumerate(self.steps) if step.name == "li" and step.immediate]
        # The costliest to build again come first.
        constants.sort(key=lambda index: -readers[index] * (1 + (abs(self.steps[index].immediate or 0) > 2047)))
        alive = loop.most_alive * loop.lanes + len(loop.at(BY_ROW)) - len(loop.last_uses(BY_ROW))
        needed = len(loop.parameters) + 2 + alive + _SLACK // loop.lanes
        self.resident = constants[: max(0, len(REGISTERS) - needed)]
        registers = min(len(REGISTERS), needed + len(self.resident))
        self.code = Assembler(loop.target, loop.parameters, registers)
        self.pointers = [Pointer(self.code, each) for each in self.code.arguments[: len(loop.inputs + loop.outputs)]]
        self.shared: dict[int, str] = {}  # the registers of results that all lanes have in common

    def write(self) -> Listing:
        code, loop = self.code, self.loop
        for index in loop.at(FIXED):
            name, _, immediate, _ = self.steps[index]
            if name == "table":
                self.shared[index] = code.arguments[len(self.pointers) + (immediate or 0)]
            elif index in self.resident or not immediate:
                self.shared[index] = code.new("li", immediate) if immediate else "zero"
        first_output = self.pointers[len(loop.inputs)]
        pointers = [first_output, *(pointer for pointer in self.pointers if pointer is not first_output)]
        end, (groups, rest) = code.arguments[-1], divmod(loop.columns, loop.lanes)
        code.add_product(end, first_output.register, end, loop.columns * loop.outputs[0].item_bytes)
        rows_differ = any(access.by_row and not access.by_column for access in loop.inputs)
        if not rows_differ:
            self.shared |= self._compute(BY_ROW, 1)[0]
        with code.until(code.variable(end, on_stack=False), "rows", *pointers):
            if rows_differ:
                self.shared |= self._compute(BY_ROW, 1)[0]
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
        code, last_uses = self.code, self.loop.last_uses(rate)
        own: list[dict[int, str]] = [{} for _ in range(lanes)]
        for index in self.loop.at(rate):
            name, operands, immediate, _ = self.steps[index]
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
        missing = [each for each in dict.fromkeys(values) if self.loop.rates[each] == FIXED and each not in self.shared]
        return {each: self.code.new("li", self.steps[each].immediate or 0) for each in missing}

    def _group(self, lanes: int = 0) -> None:
        """Computes and stores that many neighbouring elements, and advances the pointers past them."""
        code, loop, lanes = self.code, self.loop, lanes or self.loop.lanes
        own, built = self._compute(BY_ELEMENT, lanes), self._build_constants(loop.recipe.results)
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
    most = min(_MOST_IN_LINE // len(recipe.steps), node.output.size // 2)
    for lanes in (1, *[lanes for lanes in (2, 4, 8) if lanes <= most][-2:]):
        yield MapOffer(node, target, recipe, tables, lanes, _map_function).kernel("simd map")
