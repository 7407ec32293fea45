"""`tinyq inspect`: what a model holds and what it will need. Uses no compiler, unless asked to measure."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tinyq.devices.board.catalog import Board, find_board
from tinyq.errors import RequestError
from tinyq.graph import Shape, Tensor
from tinyq.model import ModelSource
from tinyq.ops.float_filter import FloatFilter
from tinyq.plan.plan import Stage
from tinyq.program import DoesNotFit, Program, TooMuchFlash
from tinyq.workflows.convert import convert
from tinyq.workflows.footprint import LayerFootprint, Peak, layer_footprints, peak, tested_stack_bytes

if TYPE_CHECKING:
    from tinyq.formats.scheme import Scheme

_SCALE_BYTES = 8


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: Shape
    scale: float | None
    zero_point: int | None


@dataclass(frozen=True)
class Fit:
    """What a board has free for the model, beside the stack and the monitor firmware."""

    name: str
    ram_bytes: int
    flash_bytes: int
    fits: bool
    remedy: str | None


@dataclass(frozen=True)
class Saving:
    """What a float model's layers would shrink by in int8."""

    flash_bytes: int
    ram_bytes: int  # estimated


@dataclass(frozen=True)
class Inspection:
    name: str
    target: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    layers: tuple[LayerFootprint, ...]
    macs: int
    ram_bytes: int  # the arena and the state
    arena_bytes: int
    state_bytes: int
    stack_bytes: int | None  # if measured
    tested_stack_bytes: int | None  # what the stack of every tested model stays below
    flash_bytes: int  # estimated, unless measured
    steps: int | None
    longest_step_cycles: int | None  # estimated
    measured: bool
    peak: Peak | None
    board: Fit | None
    trains: Scheme | None
    quantizing_saves: Saving | None
    warnings: tuple[str, ...]


def inspect(
    model: ModelSource,
    *,
    board: str | os.PathLike[str] | None = None,
    measure: bool = False,
    toolchain: str = "auto",
    cflags: Sequence[str] = (),
    **conversion: Any,
) -> Inspection:
    """Takes the options of `convert`. An unsupported model raises an Error whose `blockers` lists every cause.

    A model that does not fit the board is described by its smallest plan. With `measure`, the code is built and run on
    the built-in emulator, for its stack and its true size.
    """
    if not measure and (cflags or toolchain != "auto"):
        raise RequestError("inspect builds nothing unless it measures; add --measure")
    found = None if board is None else find_board(board)
    try:
        program = convert(model, board=board, **conversion)
    except DoesNotFit as error:
        if found is None or error.smallest_bytes <= found.ram_bytes:
            raise
        conversion |= {"target": conversion.get("target") or found.target, "ram_budget": error.smallest_bytes}
        program = convert(model, **conversion)
    except TooMuchFlash as error:
        if found is None or error.smallest_bytes <= found.flash_bytes:
            raise
        program = error.smallest
    stack_bytes, built_bytes = _measure(program, toolchain, cflags) if measure else (None, None)
    flash_bytes = built_bytes or program.flash_bytes
    layers = layer_footprints(program, flash_bytes)
    largest_plan = max((routine.plan for routine in program.routines.values()), key=lambda plan: plan.arena_bytes)
    graph = program.routines["run"].graph
    return Inspection(
        name=program.name,
        target=program.target,
        inputs=tuple(map(_port, graph.inputs)),
        outputs=tuple(map(_port, graph.outputs)),
        layers=layers,
        macs=sum(layer.macs for layer in layers),
        ram_bytes=program.arena_bytes + program.state_bytes,
        arena_bytes=program.arena_bytes,
        state_bytes=program.state_bytes,
        stack_bytes=stack_bytes,
        tested_stack_bytes=tested_stack_bytes(program),
        flash_bytes=flash_bytes,
        steps=program.steps,
        longest_step_cycles=program.longest_step_cycles,
        measured=measure,
        peak=peak(largest_plan),
        board=None if found is None else fit_on(found, program, flash_bytes),
        trains=trained_scheme(program),
        quantizing_saves=_saving(program),
        warnings=program.model.warnings if program.model else (),
    )


def _saving(program: Program) -> Saving | None:
    """Weights and activations shrink to a quarter. Each channel gains a multiplier and a shift beside its bias."""
    plan = program.routines["run"].plan
    filters = [node for node in plan.graph.nodes if isinstance(node.op, FloatFilter)]
    if not filters:
        return None
    weights = {n.inputs[1].data.tobytes(): n.inputs[2].size for n in filters if n.inputs[1].data is not None}
    flash_bytes = sum(len(data) * 3 // 4 - _SCALE_BYTES * channels for data, channels in weights.items())

    def shrunk(stage: Stage) -> int:
        is_float = any(tensor.dtype.kind == "f" for node in stage.nodes for tensor in node.inputs + node.outputs)
        return stage.used_bytes // 4 if is_float else stage.used_bytes

    return Saving(max(flash_bytes, 0), plan.arena_bytes - max(map(shrunk, plan.stages)))


def fit_on(board: Board, program: Program, flash_bytes: int) -> Fit:
    remedy = None
    if program.arena_bytes + program.state_bytes > board.ram_bytes:
        remedy = "this is the smallest plan, so use a larger board, or a smaller model or input"
    elif flash_bytes > board.flash_bytes:
        remedy = f"this is the smallest plan, so try {board.flash_remedy}, or a smaller model"
    return Fit(board.name, board.ram_bytes, board.flash_bytes, remedy is None, remedy)


def _measure(program: Program, toolchain: str, cflags: Sequence[str]) -> tuple[int, int]:
    """The deepest stack of any entry point, and the size of the built code."""
    from tinyq.workflows.profile import profile
    from tinyq.workflows.verify import verify

    if program.core.is_host:
        raise RequestError("portable C has no core of its own to be measured on; choose another --target")
    run = profile(program, samples=1, toolchain=toolchain, cflags=cflags)
    training = verify(program, samples=1, toolchain=toolchain, cflags=cflags) if "train" in program.routines else run
    return max(run.stack_bytes or 0, training.stack_bytes or 0), run.flash_bytes


def trained_scheme(program: Program) -> Scheme | None:
    """What the training step updates, which a RAM budget may have trimmed."""
    if "train" not in program.routines:
        return None
    from tinyq.training.program import learner_of

    return learner_of(program).graphs.scheme


def _port(tensor: Tensor) -> Port:
    quantization = tensor.quantization if tensor.dtype.kind != "f" else None
    scale, zero_point = (quantization.scale, quantization.zero_point) if quantization else (None, None)
    return Port(tensor.name, tensor.dtype.name, tensor.shape, scale, zero_point)
