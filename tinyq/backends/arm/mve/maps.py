"""Any integer formula, on four elements at a time, in a tail-predicated loop.

That loop runs along a row's columns, or along the rows where there is one column. What does not change in it is
computed before it, as far as the registers reach, and again at each use beyond that.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import lru_cache

from tinyq.backends.arm.assembler import Assembled
from tinyq.backends.arm.calls import Function
from tinyq.backends.arm.instructions import Address, Register
from tinyq.backends.arm.mve.assembler import LoopTooLong, VectorWriter
from tinyq.backends.arm.mve.lowering import LOADS, UPDATES, lower
from tinyq.backends.kernel import Kernel, OutOfRegisters
from tinyq.backends.map_loops import MapLoop, MapOffer
from tinyq.graph import Node
from tinyq.integers import ceil_div
from tinyq.ops.elementwise import Map
from tinyq.targets import Target

_LANES = 4
_HELD = ((7, 8), (5, 5), (3, 5), (2, 3), (1, 3), (0, 3), (0, 0))  # vectors and scalars to keep, in the order tried
_SCALAR_LOADS = dict(zip(LOADS.values(), ("ldrsb", "ldrb", "ldrsh", "ldrh", "ldr", "ldr"), strict=True))


def map_kernels(node: Node, core: Target) -> Iterator[Kernel]:
    if isinstance(node.op, Map) and (lowered := lower(node.op.formula)):
        with suppress(LoopTooLong):
            yield MapOffer(node, core, *lowered, 1, _map_function).kernel("helium map")


class _Function(Function):
    def cycles(self, **trips: float) -> int:
        return self.code.cycles(**trips, vectors=ceil_div(round(trips["rows"]), _LANES))


@lru_cache(maxsize=1024)
def _map_function(loop: MapLoop) -> _Function:
    for vectors, scalars in _HELD:
        with suppress(OutOfRegisters):
            return _Function("map", _MapWriter(loop).write(vectors, scalars))
    raise OutOfRegisters


class _MapWriter:
    def __init__(self, loop: MapLoop) -> None:
        self.loop, self.steps = loop, loop.recipe.steps
        self.asm = asm = VectorWriter("A formula on each element", *loop.parameters)
        self.arguments = [*asm.arguments, *map(asm.load, asm.stacked)]
        self.uses = Counter(each for step in self.steps for each in step.operands) + Counter(loop.recipe.results)
        self.varies: list[bool] = []
        for step in self.steps:
            is_input = step.name in LOADS.values() and not step.operands
            own = is_input and loop.inputs[step.immediate or 0].by_column
            self.varies.append(own or any(self.varies[each] for each in step.operands))

    def write(self, vectors: int, scalars: int) -> Assembled:
        asm, loop = self.asm, self.loop
        accesses, rows, is_flat = loop.inputs + loop.outputs, self.arguments[-1], loop.columns == 1
        with nullcontext() if is_flat else asm.count_down(rows, "rows"):
            values = self._hoisted(vectors, scalars)
            trips = ceil_div(loop.columns, _LANES)
            with asm.hardware_loop(rows, "vectors", 4) if is_flat else asm.hardware_loop(loop.columns, trips, 4):
                results = [self._value(index, values) for index in loop.recipe.results]
                for value, pointer, own in zip(results, self.arguments[len(loop.inputs) :], loop.outputs, strict=False):
                    asm.store_vector(value, pointer, own.item_bytes, 4)
                for pointer, access in zip(self.arguments, accesses, strict=False):
                    asm.advance(pointer, _LANES * access.item_bytes * access.by_column)
            for pointer, access in zip(self.arguments, () if is_flat else accesses, strict=False):
                row, moved = (loop.columns, trips * _LANES) if access.by_column else (1, 0)
                asm.advance(pointer, (row * access.by_row - moved) * access.item_bytes)
        return asm.finish()

    def _hoisted(self, vectors: int, scalars: int) -> dict[int, Register]:
        """Of the constant values that the loop reads, those that it reads most."""
        read = Counter(
            each for step, varies in zip(self.steps, self.varies, strict=True) if varies for each in step.operands
        )
        wanted = [index for index, _ in read.most_common() if not self.varies[index]]
        kept = [index for index in wanted if self.steps[index].name not in ("li", "table")][:vectors]
        kept += [index for index in wanted if self.steps[index].name == "li"][:scalars]
        values: dict[int, Register] = {}
        return {index: self._value(index, values) for index in kept}

    def _value(self, index: int, values: dict[int, Register]) -> Register:
        if index in values:
            return values[index]
        asm, (name, operands, immediate, _) = self.asm, self.steps[index]
        if name == "li":
            return asm.constant(immediate or 0)
        if name == "table":
            return self.arguments[len(self.loop.inputs + self.loop.outputs) + (immediate or 0)]
        # Constants come last, so that they take a register for the least time.
        order = sorted(dict.fromkeys(operands), key=lambda each: not self.varies[each])
        found = {each: self._value(each, values) for each in order}
        sources = [found[each] for each in operands]
        if name in LOADS.values():
            result = asm.vector(name, Address(sources[0], sources[1])) if operands else self._input(index)
        elif name.startswith("vcmp"):
            asm.effect(*name.split(), *sources[:2])
            result = asm.vector("vpsel", *sources[2:])
        elif name in UPDATES:
            is_spent = self.uses[operands[0]] == operands.count(operands[0]) and self.varies[operands[0]]
            result = asm.vector(name, *sources[1:], into=sources[0] if is_spent else asm.vector("vmov", sources[0]))
        else:
            result = asm.vector(name, *sources, *(() if immediate is None else (immediate,)))
        if name != "vdup.32":
            values[index] = result
        return result

    def _input(self, index: int) -> Register:
        name, _, number, _ = self.steps[index]
        pointer = self.arguments[number or 0]
        if self.varies[index]:
            return self.asm.vector(name, Address(pointer))
        return self.asm.vector("vdup.32", self.asm.load(pointer, kind=_SCALAR_LOADS[name]))
