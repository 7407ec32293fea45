"""Writes the steps that `lowering` chose, on values that are in registers."""

from tinyq.backends.arm.assembler import ThumbWriter, is_immediate
from tinyq.backends.arm.dsp.lowering import LOADS, SHIFTS
from tinyq.backends.arm.instructions import Address, Register
from tinyq.backends.recipes import Recipe, Step


def operate(asm: ThumbWriter, step: Step, sources: list[Register]) -> Register:
    """Writes a step that has operands, in the form that may have a short encoding."""
    name, _, immediate, shift = step
    if name in LOADS.values():
        return asm.op(name, Address(sources[0], sources[1], scale=immediate or 0))
    tail = [shift] if shift else []
    if immediate is None:
        return asm.op(name + "s" * (name in ("add", "sub") and not shift), *sources, *tail)
    if name.endswith("sat"):
        return asm.op(name, immediate, *sources, *tail)
    if name in ("add", "sub"):
        name += "s" if is_immediate(immediate) else "w"
    return asm.op(name + "s" * (name in SHIFTS), *sources, immediate)


def apply_recipe(asm: ThumbWriter, recipe: Recipe, arguments: list[Register]) -> list[Register]:
    """A recipe of one input and no table, for each of some values that are already in registers."""
    constants = {i: asm.constant(step.immediate or 0) for i, step in enumerate(recipe.steps) if step.name == "li"}
    results = []
    for argument in arguments:
        values: list[Register] = []
        for index, step in enumerate(recipe.steps):
            sources = [values[each] for each in step.operands]
            values.append(operate(asm, step, sources) if sources else constants.get(index, argument))
        results.append(values[recipe.results[0]])
    return results
