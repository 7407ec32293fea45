"""Applies a recipe to every element of inputs that broadcast, through a function that a core writes.

The function sees its operands as rows of columns. It takes pointers to the inputs, the outputs and the tables, and a
count of rows. What is the same for a whole row it computes once for it.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from tinyq.backends.function import Function
from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.recipes import BY_ELEMENT, BY_ROW, FIXED, Recipe
from tinyq.codegen.text import loops, stepped
from tinyq.codegen.unit import Unit
from tinyq.graph import Array, Node
from tinyq.ops.elementwise import Map
from tinyq.targets import Target


class Access(NamedTuple):
    """How the function walks through an input or an output."""

    item_bytes: int
    by_row: bool = True
    by_column: bool = True


@dataclass(frozen=True)
class MapLoop:
    target: Target
    recipe: Recipe
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    tables: int
    columns: int
    lanes: int
    is_aligned: bool  # every row of the outputs that holds whole words starts on one

    @property
    def parameters(self) -> list[str]:
        inputs = [f"const void *input{index}" for index in range(len(self.inputs))]
        outputs = [f"void *output{index}" for index in range(len(self.outputs))]
        return [*inputs, *outputs, *(f"const void *table{index}" for index in range(self.tables)), "int32_t rows"]

    @cached_property
    def rates(self) -> list[int]:
        rates: list[int] = []
        for step in self.recipe.steps:
            if step.name in ("li", "table"):
                rates.append(FIXED)
            elif not step.operands:
                rates.append(BY_ELEMENT if self.inputs[step.immediate or 0].by_column else BY_ROW)
            else:
                rates.append(max(BY_ROW, *(rates[each] for each in step.operands)))
        return rates

    def at(self, rate: int) -> list[int]:
        return [index for index, own in enumerate(self.rates) if own == rate]

    def last_uses(self, rate: int) -> dict[int, int]:
        """For the results of that rate, the step that reads each last. Those needed beyond these steps are left out."""
        steps = self.recipe.steps
        last = {each: index for index, step in enumerate(steps) for each in step.operands}
        kept = {each for step, own in zip(steps, self.rates, strict=True) if own > rate for each in step.operands}
        return {each: last[each] for each in self.at(rate) if each not in kept and each not in self.recipe.results}

    @property
    def most_alive(self) -> int:
        """Of the values of one element."""
        deaths, alive, most = Counter(self.last_uses(BY_ELEMENT).values()), 0, 0
        for index in self.at(BY_ELEMENT):
            alive += 1 - deaths[index]
            most = max(most, alive)
        return most


@dataclass(frozen=True)
class MapOffer:
    node: Node
    target: Target
    recipe: Recipe
    tables: list[Array]
    lanes: int
    write: Callable[[MapLoop], Function]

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

    def _function(self, rows: int) -> Function:
        node, ((_, by_row), (columns, by_column)) = self.node, self._axes(rows)[-2:]
        inputs = tuple(map(Access, (tensor.dtype.itemsize for tensor in node.inputs), by_row, by_column))
        outputs = tuple(Access(tensor.dtype.itemsize) for tensor in node.outputs)
        is_aligned = all(each.nbytes // node.row_count % 4 == 0 for each in node.outputs)
        shape = len(self.tables), columns, min(self.lanes, columns), is_aligned
        return self.write(MapLoop(self.target, self.recipe, inputs, outputs, *shape))

    def cycles(self, rows: int) -> int:
        *outer, count, _ = (size for size, _ in self._axes(rows))
        return math.prod(outer) * self._function(rows).cycles(rows=count)

    def kernel(self, name: str) -> Kernel:
        node, first = self.node, self.node.inputs[0]
        constant_bytes = node.constant_bytes + sum(table.nbytes for table in self.tables)
        flash_bytes = self._function(node.row_count).flash_bytes + constant_bytes
        # Loads and stores change places, so an output may only lie on the very elements that it is computed from.
        is_alike = first.is_constant or (first.size, first.nbytes) == (node.output.size, node.output.nbytes)
        in_place = len(node.outputs) == 1 and is_alike
        return Kernel(f"{name} x{self.lanes}", self.emit, cache(self.cycles), flash_bytes, in_place=in_place)

    def emit(self, unit: Unit, call: Call) -> str:
        node, axes = self.node, self._axes(len(call.rows))
        outer = {f"i{axis}": size for axis, (size, _) in enumerate(axes[:-2])}

        def moved(pointer: str, varies: list[bool]) -> str:
            sizes = [size if own else 1 for (size, _), own in zip(axes, varies, strict=True)]
            return stepped(pointer, (math.prod(sizes[axis + 1 :]) * varies[axis] for axis in range(len(outer))))

        arguments = [moved(call.input(i), [varies[i] for _, varies in axes]) for i in range(len(node.inputs))]
        arguments += [moved(call.output(i), [True] * len(axes)) for i in range(len(node.outputs))]
        arguments += [unit.constant("table", table) for table in self.tables]
        return loops(outer, f"{self._function(len(call.rows)).define(unit)}({', '.join(arguments)}, {axes[-2][0]});")
