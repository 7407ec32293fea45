"""`tinyq convert`: from a model to C."""

import os
import re
from dataclasses import replace
from typing import Any

from tinyq.emit.interface import unreserved
from tinyq.errors import RequestError
from tinyq.formats.audio_recipe import RecipeSource
from tinyq.model import LayerNumbers, ModelSource, as_model
from tinyq.program import DoesNotFit, Program, TooMuchFlash, build_program
from tinyq.targets import RISCV
from tinyq.workflows.targets import choose_target

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


def size_in_bytes(size: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([km]?)(?:i?b)?", str(size).strip().lower())
    if not match:
        raise RequestError(f"{size!r} is not a size; give bytes, or a number with K or M, such as 48K")
    return int(float(match[1]) * _UNITS[match[2]])


def cycle_count(cycles: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([km]?)", str(cycles).strip().lower())
    count = round(float(match[1]) * {"": 1, "k": 1e3, "m": 1e6}[match[2]]) if match else 0
    if count < 1:
        raise RequestError(f"{cycles!r} is not a number of cycles; give one above 0, such as 50000 or 200K")
    return count


def convert(
    model: ModelSource,
    target: str | None = None,
    *,
    optimize: str = "speed",
    ram_budget: int | str | None = None,
    flash_budget: int | str | None = None,
    step_cycles: int | str | None = None,
    reserve_r9: bool = False,
    name: str | None = None,
    board: str | os.PathLike[str] | None = None,
    update: str | os.PathLike[str] | None = None,
    classes: int | None = None,
    add_classes: int | None = None,
    loss: str | None = None,
    rounding: str | None = None,
    io: str | None = None,
    outputs: LayerNumbers | None = None,
    layout: str | None = None,
    audio: RecipeSource | None = None,
) -> Program:
    """Plans and generates C for a model. Nothing is written until the result's `write` is called.

    `ram_budget` counts the arena and the state. A board sets the target, and the plan is made to fit its RAM and
    its flash. `step_cycles` adds NAME_step, and `update` a training step.
    """
    loaded = as_model(model, rounding=rounding, io=io, outputs=outputs, layout=layout, audio=audio)
    name = unreserved(loaded.name) if name is None else name
    budget = None if ram_budget is None else size_in_bytes(ram_budget)
    for flag, value in (("--classes", classes), ("--add-classes", add_classes), ("--loss", loss)):
        if value is not None and update is None:
            raise RequestError(f"{flag} is for a model that trains; give --update as well")
    core, found = choose_target(target, board)
    if reserve_r9 and core.architecture is RISCV:
        raise RequestError(f"r9 is an Arm register, and the target is {core}; leave out --reserve-r9")
    core = replace(core, reserves_r9=True) if reserve_r9 else core
    limit = found.ram_bytes if found else None
    flash_sizes = [] if flash_budget is None else [size_in_bytes(flash_budget)]
    controls: dict[str, Any] = {
        "flash_budget": min([*flash_sizes, found.flash_bytes] if found else flash_sizes, default=None),
        "step_cycles": None if step_cycles is None else cycle_count(step_cycles),
    }
    try:
        if update is None:
            graphs = {"run": loaded.graph}
            return build_program(name, graphs, core, optimize, budget, model=loaded, ram_limit=limit, **controls)
        from tinyq.training.learner import Task
        from tinyq.training.program import training_program

        task = Task(loss, classes, add_classes)
        return training_program(loaded, update, task, core, optimize, budget, name, limit, **controls)
    except DoesNotFit as error:
        if found and error.budget_bytes == limit:
            raise DoesNotFit(error.smallest_bytes, error.budget_bytes, found.name) from None
        raise
    except TooMuchFlash as error:
        if found and error.budget_bytes == found.flash_bytes:
            raise TooMuchFlash(error.smallest, error.budget_bytes, found.name, f"Try {found.flash_remedy}") from None
        raise


def as_program(
    source: Program | ModelSource, board: str | os.PathLike[str] | None, conversion: dict[str, Any]
) -> Program:
    """For the commands that take either a program, or a model with the options of `convert`."""
    if not isinstance(source, Program):
        return convert(source, board=board, **conversion)
    if conversion:
        raise RequestError(f"the program is already converted; give {', '.join(conversion)} to convert() instead")
    return source
