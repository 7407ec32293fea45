"""`tinyq convert`: from a model to C."""

import os
import re
from typing import Any

from tinyq.emit.interface import unreserved
from tinyq.errors import RequestError
from tinyq.formats.audio_recipe import RecipeSource
from tinyq.model import LayerNumbers, ModelSource, as_model
from tinyq.program import DoesNotFit, Program, build_program
from tinyq.workflows.targets import choose_target

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


def size_in_bytes(size: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([km]?)(?:i?b)?", str(size).strip().lower())
    if not match:
        raise RequestError(f"{size!r} is not a size; give bytes, or a number with K or M, such as 48K")
    return int(float(match[1]) * _UNITS[match[2]])


def convert(
    model: ModelSource,
    target: str | None = None,
    *,
    optimize: str = "speed",
    ram_budget: int | str | None = None,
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

    `ram_budget` counts the arena and the state. A board sets the target, and the plan is made to fit its RAM.
    `update` adds a training step.
    """
    loaded = as_model(model, rounding=rounding, io=io, outputs=outputs, layout=layout, audio=audio)
    name = unreserved(loaded.name) if name is None else name
    budget = None if ram_budget is None else size_in_bytes(ram_budget)
    for flag, value in (("--classes", classes), ("--add-classes", add_classes), ("--loss", loss)):
        if value is not None and update is None:
            raise RequestError(f"{flag} is for a model that trains; give --update as well")
    core, found = choose_target(target, board)
    limit = found.ram_bytes if found else None
    try:
        if update is None:
            return build_program(name, {"run": loaded.graph}, core, optimize, budget, model=loaded, ram_limit=limit)
        from tinyq.training.learner import Task
        from tinyq.training.program import training_program

        return training_program(loaded, update, Task(loss, classes, add_classes), core, optimize, budget, name, limit)
    except DoesNotFit as error:
        if found and error.budget_bytes == limit:
            raise DoesNotFit(error.smallest_bytes, error.budget_bytes, found.name) from None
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
