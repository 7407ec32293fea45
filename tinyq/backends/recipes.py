"""An integer formula as a list of one core's instructions, without branches and not yet given registers."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tinyq.formula.expression import Cast, Expr, Formula, Parameter, Reinterpret, TableEntry
from tinyq.formula.facts import Facts
from tinyq.graph import Array

FIXED, BY_ROW, BY_ELEMENT = range(3)  # how often a step's result changes


class Step(NamedTuple):
    """An instruction whose operands are the results of earlier steps, and perhaps then an immediate.

    "li" is a constant. "table" is the address of the table that its immediate names, or with an operand, that many
    bytes into that table. Any other step with no operand loads the input that its immediate names.
    """

    name: str
    operands: tuple[int, ...] = ()
    immediate: int | None = None
    shift: str = ""  # of the last operand, on a core that can


class Recipe(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def rewritten(self, rewrite: Callable[[Step, dict[int, Step]], Step]) -> "Recipe":
        """Each step is rewritten, and shown those of its operands that nothing else uses. Unused steps go."""
        uses = Counter(operand for step in self.steps for operand in step.operands) + Counter(self.results)
        steps: list[Step] = []
        renumbered: dict[int, int] = {}

        def keep(index: int) -> int:
            if index not in renumbered:
                step = self.steps[index]
                step = rewrite(step, {each: self.steps[each] for each in step.operands if uses[each] == 1})
                step = step._replace(operands=tuple(map(keep, step.operands)))
                renumbered[index] = len(steps)
                steps.append(step)
            return renumbered[index]

        results = tuple(map(keep, self.results))
        return Recipe(tuple(steps), results)


class Unsupported(Exception):
    pass


def as_int32(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


class Lowering:
    """A value is the index of the step that leaves the term's low 32 bits, extended by its sign or zeros.

    A core names its `loads` for each type, and writes table entries and computed terms.
    """

    loads: dict[str, str]

    def __init__(self, formula: Formula) -> None:
        self.facts, self._formula = Facts(formula), formula
        self._values: dict[Expr, int] = {}
        self._steps: dict[Step, int] = {}
        self.tables: list[Array] = []

    def recipe(self) -> Recipe | None:
        """None for bitmasks, float arithmetic, division and values beyond 32 bits."""
        formula = self._formula
        if any(term.dtype.name not in self.loads for term in formula.parameters + formula.results):
            return None
        try:
            results = tuple(self.value(_before_wrapping(result)) for result in formula.results)
        except Unsupported:
            return None
        return Recipe(tuple(self._steps), results)

    def step(self, name: str, *operands: int, immediate: int | None = None, shift: str = "") -> int:
        return self._steps.setdefault(Step(name, operands, immediate, shift), len(self._steps))

    def constant(self, value: int) -> int:
        return self.step("li", immediate=as_int32(value))

    def value(self, term: Expr) -> int:
        if term not in self._values:
            self._values[term] = self._lower(term)
        return self._values[term]

    def _lower(self, term: Expr) -> int:
        if term.dtype.name not in self.loads and not self.facts.fits_int32(term):
            raise Unsupported
        if (constant := self.facts.constant(term)) is not None:
            return self.constant(constant)
        if isinstance(term, Parameter):
            return self.step(self.loads[term.dtype.name], immediate=self._formula.parameters.index(term))
        if isinstance(term, Reinterpret) and term.dtype.itemsize == 4:
            return self.value(term.operands[0])
        if isinstance(term, TableEntry) and term.dtype.name in self.loads:
            if not any(table is term.table for table in self.tables):
                self.tables.append(term.table)
            index = [table is term.table for table in self.tables].index(True)
            return self.entry(term, self.step("table", immediate=index))
        if isinstance(term, TableEntry) or any(each.dtype.kind == "f" for each in (term, *term.operands)):
            raise Unsupported
        return self.computed(term)

    def entry(self, term: TableEntry, table: int) -> int:
        raise NotImplementedError

    def computed(self, term: Expr) -> int:
        raise NotImplementedError


def _before_wrapping(result: Expr) -> Expr:
    """A store narrows its value anyway."""
    source = result.operands[0] if isinstance(result, Cast) else result
    return source if result.dtype.itemsize < 4 and source.dtype in (np.int32, np.uint32) else result
