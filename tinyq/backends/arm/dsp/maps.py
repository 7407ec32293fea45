"""Any integer formula, as the function that `map_loops` calls.

A few neighbouring elements are computed side by side, so that their loads come in runs. Pointers, constants and the
values of a row compete for the registers that this leaves. The least used are kept on the stack.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import lru_cache

from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.calls import Function
from tinyq.backends.arm.dsp.elementwise import elementwise_kernels
from tinyq.backends.arm.dsp.lowering import LOADS, lower
from tinyq.backends.arm.dsp.operations import operate
from tinyq.backends.arm.instructions import STORES, Register, Slot
from tinyq.backends.arm.registers import POOL
from tinyq.backends.kernel import Kernel, OutOfRegisters
from tinyq.backends.map_loops import MapLoop, MapOffer
from tinyq.backends.recipes import BY_ELEMENT, BY_ROW, FIXED
from tinyq.graph import Node
from tinyq.ops.elementwise import Map
from tinyq.targets import Target

_MOST_IN_LINE = 100  # instructions
_BATCHES = (4, 2, 1)  # elements in registers at once
_Place = Register | Slot


def map_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    """Maps that have kernels of their own are left to those, whose code all such layers share."""
    op = node.op
    yield from (special := list(elementwise_kernels(node, core)))
    if special or not isinstance(op, Map) or not (lowered := lower(op.formula)):
        return
    recipe, tables = lowered
    length = sum(bool(step.operands) for step in recipe.steps) + len(node.inputs + node.outputs)
    most = next(n for n in (8, 4, 2, 1) if n == 1 or (n * length <= _MOST_IN_LINE and n <= node.output.size))
    for lanes in sorted({1, most}):
        yield MapOffer(node, core, recipe, tables, lanes, _function).kernel("map")


@lru_cache(maxsize=1024)
def _function(loop: MapLoop) -> Function:
    """Its loop is called "rows"."""
    found = []
    for batch in (n for n in _BATCHES if n <= loop.lanes):
        for held in range(len(POOL) - batch * loop.most_alive, 0, -1):
            with suppress(OutOfRegisters):
                found.append(_MapWriter(loop, batch, held).write())
                break
    if not found:
        raise OutOfRegisters
    return Function("map", min(found, key=lambda code: code.cycles(rows=64)))


class _MapWriter:
    """`held` pointers and values keep their registers through the loop."""

    def __init__(self, loop: MapLoop, batch: int, held: int) -> None:
        self.loop, self.steps, self.batch = loop, loop.recipe.steps, batch
        summary = f"A formula over rows of {loop.columns} elements, {loop.lanes} at a time."
        self.asm = ThumbWriter(summary, *loop.parameters, core=loop.target)
        self.accesses, self.first_output = loop.inputs + loop.outputs, len(loop.inputs)
        self.read = {step.immediate for step in self.steps if step.name in LOADS.values() and not step.operands}
        # The cycles that each would lose on the stack, in a group of elements. An output's pointer ends the loop.
        losses: Counter[int | str] = Counter({f"pointer{self.first_output}": 1 << 20, "end": 1})
        for index, access in enumerate(self.accesses):
            if access.by_column and (index in self.read or index >= self.first_output):
                losses[f"pointer{index}"] += loop.lanes // batch + 2
        used = [each for index in loop.at(BY_ELEMENT) for each in self.steps[index].operands]
        for each in (*used, *loop.recipe.results):
            if loop.rates[each] != BY_ELEMENT:
                losses[each] += 2 * (loop.lanes // batch)
        self.held = {key for key, _ in losses.most_common(held)}
        self.shared: dict[int, _Place] = {}
        self.pointers: list[_Place] = []

    def _kept(self, key: int | str, place: _Place) -> _Place:
        if key in self.held:
            return self._register(place)
        return place if isinstance(place, Slot) else self.asm.save(place)

    def _register(self, place: _Place) -> Register:
        return self.asm.load(place) if isinstance(place, Slot) else place

    def _advance(self, place: _Place, amount: int) -> None:
        if amount:
            self._leave(place, self._register(place), amount)

    def _leave(self, place: _Place, pointer: Register, amount: int) -> None:
        self.asm.advance(pointer, amount)
        if amount and isinstance(place, Slot):
            self.asm.store(pointer, place)

    def write(self) -> Assembled:
        asm, loop, count = self.asm, self.loop, len(self.accesses)
        arguments: list[_Place] = [*asm.arguments, *asm.stacked]
        self.pointers = [self._kept(f"pointer{index}", place) for index, place in enumerate(arguments[:count])]
        output, size = self._register(self.pointers[self.first_output]), loop.outputs[0].item_bytes
        groups, rest = divmod(loop.columns, loop.lanes)
        end = asm.op("mla", self._register(arguments[-1]), asm.constant(loop.columns * size), output)
        last = self._kept("end" if groups == 1 else "", end)
        for index in loop.at(FIXED):
            name, operands, immediate, _ = self.steps[index]
            if name == "li":
                place: _Place = asm.constant(immediate or 0)
            elif operands:
                place = asm.add(self._register(self.shared[operands[0]]), immediate or 0)
            else:
                place = arguments[count + (immediate or 0)]
            is_only_moved = all(step.name == "table" for step in self.steps if index in step.operands)
            self.shared[index] = place if name == "table" and is_only_moved else self._kept(index, place)
        # If no input that a row shares changes with the row, what comes of them is computed only once.
        by_row = any(access.by_row and not access.by_column for access in loop.inputs)
        if not by_row:
            self._compute_row()
        with asm.until(output, last, "rows"):
            if by_row:
                self._compute_row()
            row_end = self._kept("end", asm.add(output, groups * loop.lanes * size)) if groups > 1 else None
            with asm.until(output, row_end, groups) if row_end else nullcontext():
                self._group(loop.lanes)
            if rest:
                self._group(rest)
            for index, (place, access) in enumerate(zip(self.pointers, loop.inputs, strict=False)):
                if index in self.read and access.by_column and not access.by_row:
                    self._advance(place, -loop.columns * access.item_bytes)
        return asm.finish()

    def _compute_row(self) -> None:
        (own,), last_uses = self._compute(BY_ROW, range(1), 1), self.loop.last_uses(BY_ROW)
        self.shared |= {index: self._kept(index, value) for index, value in own.items() if index not in last_uses}

    def _compute(self, rate: int, lanes: range, advance: int) -> list[dict[int, Register]]:
        """Emits the steps of that rate, and moves their inputs on by `advance` elements. Gives each lane's results."""
        own: list[dict[int, Register]] = [{} for _ in lanes]
        for index in self.loop.at(rate):
            name, operands, immediate, _ = self.steps[index]
            if operands:
                common = {
                    each: self._register(self.shared[each]) for each in dict.fromkeys(operands) if each not in own[0]
                }
                for values in own:
                    values[index] = operate(
                        self.asm, self.steps[index], [values.get(each) or common[each] for each in operands]
                    )
                continue
            place, access = self.pointers[immediate or 0], self.loop.inputs[immediate or 0]
            pointer = self._register(place)
            for lane, values in zip(lanes, own, strict=True):
                values[index] = self.asm.load(pointer, lane * access.item_bytes, name)
            self._leave(place, pointer, advance * access.item_bytes * (access.by_column or access.by_row))
        return own

    def _group(self, count: int) -> None:
        """Computes and stores that many neighbouring elements, and moves the pointers past them.

        Each batch goes backwards, so that its last accesses are at offset 0 and move the pointers for nothing.
        """
        for first in range(0, count, self.batch):
            lanes = range(min(self.batch, count - first))[::-1]
            own = self._compute(BY_ELEMENT, lanes, len(lanes))
            outputs = zip(self.loop.recipe.results, self.pointers[self.first_output :], self.loop.outputs, strict=True)
            for result, place, (size, _, _) in outputs:
                pointer, common = self._register(place), self.shared.get(result)
                for lane, values in zip(lanes, own, strict=True):
                    self.asm.store(self._register(common or values[result]), pointer, lane * size, STORES[size])
                self._leave(place, pointer, len(lanes) * size)
