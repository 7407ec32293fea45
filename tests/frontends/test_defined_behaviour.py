"""No formula overflows, shifts too far, divides by zero or reads outside a table, whatever its operands."""

import numpy as np
import pytest

from tests.support.builder import stimuli
from tests.support.cases import FILTER_CASES, REDUCTION_CASES
from tests.support.elementwise_cases import ELEMENTWISE_CASES
from tests.support.movement_cases import MOVEMENT_CASES
from tinyq.formula import primitives
from tinyq.formula.expression import Cast, Formula, Operation, TableEntry
from tinyq.frontends.tflite.lower import import_model
from tinyq.ops.elementwise import Map
from tinyq.options import ROUNDINGS
from tinyq.reference import Reference

CASES = {case.name: case for case in (*FILTER_CASES, *REDUCTION_CASES, *ELEMENTWISE_CASES, *MOVEMENT_CASES)}
EXACT = {
    primitives.ADD: np.add,
    primitives.SUBTRACT: np.subtract,
    primitives.MULTIPLY: np.multiply,
    primitives.SHIFT_LEFT: np.left_shift,
}


def within(values, low, high):
    return bool(np.all((values >= low) & (values <= high)))


def is_defined(term, operands):
    if isinstance(term, TableEntry):
        return within(operands[0], 0, len(term.table) - 1)
    if term.dtype.kind not in "iu":
        return True
    limits = np.iinfo(term.dtype)
    if isinstance(term, Cast) and operands[0].dtype.kind == "f":
        return within(np.trunc(operands[0].astype(np.float64)), limits.min, limits.max)
    if not isinstance(term, Operation):
        return True
    if term.primitive in (primitives.SHIFT_LEFT, primitives.SHIFT_RIGHT) and not within(
        operands[1], 0, limits.bits - 1
    ):
        return False
    if term.primitive is primitives.DIVIDE:
        return bool(np.all(operands[1] > 0))
    if term.primitive in EXACT and term.dtype.kind == "i":
        return within(EXACT[term.primitive](*(operand.astype(object) for operand in operands)), limits.min, limits.max)
    return True


def undefined_terms(formula, arguments):
    values = dict(zip(formula.terms, Formula(formula.parameters, formula.terms).evaluate(*arguments), strict=True))
    return [term for term in formula.terms if not is_defined(term, [values[operand] for operand in term.operands])]


def any_values(rng, dtype):
    if dtype.kind == "f":
        specials = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 3e38, -3e38] * 10, dtype)
        return rng.permutation(np.append(rng.integers(0, 2**32, 420, np.uint32).view(dtype), specials))
    return rng.permutation(stimuli(rng, (100,), dtype.name, 1).ravel())


def test_the_check_can_fail():
    assert undefined_terms(Formula.of(lambda x: x + 1, x=np.int32), [np.array([2**31 - 1])])
    assert undefined_terms(Formula.of(lambda x: x.cast(np.int32), x=np.float32), [np.array([np.nan])])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_formulas_are_defined(rounding):
    rng = np.random.default_rng(0)
    for name, case in CASES.items():
        graph = import_model(case.model(), rounding).graph
        reached = Reference(graph).trace(case.inputs())
        for node in graph.nodes:
            if isinstance(node.op, Map):
                # Steps within a layer get what the case's extreme inputs lead to; the layer's own inputs get anything.
                arguments = [
                    np.resize(reached[t], 500) if t.file_index is None and t in reached else any_values(rng, t.dtype)
                    for t in node.inputs
                ]
                assert not undefined_terms(node.op.formula, arguments), name
