"""A converted model: its plans, its C, and how a device runs it piece by piece."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from tinyq.devices.device import Device
from tinyq.emit.interface import Interface, require_c_name
from tinyq.emit.listen import listen_declarations, listen_definitions, with_listen_step
from tinyq.emit.projects import write_project
from tinyq.emit.source import FlashEstimate, Source
from tinyq.errors import RequestError
from tinyq.frontends.audio.listener import Listener
from tinyq.graph import Array, Graph, Node, Tensor
from tinyq.integers import round_up
from tinyq.model import Model
from tinyq.options import FORMATS, OPTIMIZATIONS, require_choice
from tinyq.passes.pipeline import optimize_graph
from tinyq.passes.state_windows import keep_state_in_place
from tinyq.payload import Payload, Place, Region
from tinyq.plan.flash import fit_flash
from tinyq.plan.plan import Action, Compute, Plan
from tinyq.plan.planner import GOALS, Goal, Planner
from tinyq.plan.steps import run_steps
from tinyq.targets import Target, find_target


class DoesNotFit(RequestError):
    def __init__(self, smallest_bytes: int, budget_bytes: int, budget: str = "the RAM budget") -> None:
        super().__init__(
            f"the model does not fit: its smallest plan needs {smallest_bytes:,} bytes of RAM, and {budget} allows "
            f"{budget_bytes:,}. Allow more, or use a smaller model or input"
        )
        self.smallest_bytes, self.budget_bytes = smallest_bytes, budget_bytes


class TooMuchFlash(RequestError):
    def __init__(
        self, smallest: Program, budget_bytes: int, budget: str = "the flash budget", remedy: str = "Allow more flash"
    ) -> None:
        super().__init__(
            f"the model does not fit: its smallest plan needs about {smallest.flash_bytes:,} bytes of flash, and "
            f"{budget} allows {budget_bytes:,}. {remedy}, or use a smaller model or int4 weights"
        )
        self.smallest, self.smallest_bytes, self.budget_bytes = smallest, smallest.flash_bytes, budget_bytes


@dataclass(frozen=True)
class Step:
    """What one call of the payload's tinyq_step does: a node, a band of one, or a copy made for one."""

    index: int
    action: Action

    @property
    def node(self) -> Node:
        return self.action.node

    @property
    def rows(self) -> range:
        """Empty for a copy."""
        return self.action.rows if isinstance(self.action, Compute) else range(0)


@dataclass(frozen=True, eq=False)
class Routine:
    """One entry point of the generated C."""

    graph: Graph  # as it was before optimization; the plan has the optimized one
    plan: Plan
    first_step: int

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(Step(index, action) for index, action in enumerate(self.plan.actions, self.first_step))

    @property
    def step_range(self) -> range:
        return range(self.first_step, self.first_step + len(self.plan.actions))

    @property
    def inputs(self) -> tuple[Place, ...]:
        return self.plan.inputs

    @property
    def outputs(self) -> tuple[Place, ...]:
        return self.plan.outputs

    def load(self, device: Device, sample: Sequence[Array]) -> None:
        for array, tensor, place in zip(sample, self.graph.inputs, self.inputs, strict=True):
            device.write(place, np.asarray(array, tensor.dtype).tobytes())


Extension = Callable[["Program"], tuple[str, str]]
"""Gives more C for the end of the header and of the source. It may use anything of the program but its files."""


@dataclass(frozen=True, eq=False)
class Program:
    """What `tinyq.convert` returns. `name`, `target`, `write` and the sizes are public; the rest may change."""

    name: str
    core: Target
    routines: Mapping[str, Routine] = field(repr=False)
    state_places: Mapping[Tensor, Place] = field(repr=False)
    model: Model | None = field(default=None, repr=False)
    extension: Extension | None = field(default=None, repr=False)

    @property
    def target(self) -> str:
        return self.core.name

    @property
    def listener(self) -> Listener | None:
        return self.model.listener if self.model else None

    @property
    def arena_bytes(self) -> int:
        return self._interface.arena_bytes

    @property
    def state_bytes(self) -> int:
        return self._interface.state_bytes

    @property
    def flash_bytes(self) -> int:
        """An estimate that needs no compiler."""
        return self.flash.bytes

    @property
    def steps(self) -> int | None:
        """NAME_STEPS, where a run is cut into steps."""
        return len(run_steps(self.routines["run"].plan)) or None

    @property
    def longest_step_cycles(self) -> int | None:
        return max((step.cycles for step in run_steps(self.routines["run"].plan)), default=None)

    @cached_property
    def files(self) -> dict[str, str]:
        return self.source.files(*self._extras)

    @cached_property
    def flash(self) -> FlashEstimate:
        return self.source.flash(self._extras[1])

    @cached_property
    def _extras(self) -> tuple[str, str]:
        declarations, definitions = self.extension(self) if self.extension else ("", "")
        if self.listener:
            declarations += listen_declarations(self._interface, self.listener)
            definitions += listen_definitions(self._interface, self.listener)
        return declarations, definitions

    @cached_property
    def payload(self) -> Payload:
        header, source = f"{self.name}.h", f"{self.name}.c"
        entry, steps = self.source.entry_points(), sum(len(routine.step_range) for routine in self.routines.values())
        if self.listener:
            entry, steps = with_listen_step(entry, steps, self._interface, self.listener), steps + 1
        files = {header: self.files[header], "entry.c": self.files[source] + entry}
        return Payload(self.core, files, self.arena_bytes, self.state_bytes, steps)

    def write(self, folder: str | os.PathLike[str], format: str = "c") -> list[Path]:
        """Writes all of the files or none, and returns their paths."""
        require_choice("format", format, FORMATS)
        return write_project(Path(folder), format, self._interface, self.files)

    @cached_property
    def _interface(self) -> Interface:
        plans = {name: routine.plan for name, routine in self.routines.items()}
        return Interface(self.name, self.core, plans, self.state_places)

    @cached_property
    def source(self) -> Source:
        return Source(self._interface)


def _state_of(graphs: Mapping[str, Graph]) -> list[Tensor]:
    return [tensor for graph in graphs.values() for tensor in graph.state]


def build_program(
    name: str,
    graphs: Mapping[str, Graph],
    target: Target | str,
    optimize: str = "speed",
    ram_budget: int | None = None,
    *,
    model: Model | None = None,
    extension: Extension | None = None,
    ram_limit: int | None = None,
    flash_budget: int | None = None,
    step_cycles: int | None = None,
) -> Program:
    """Each graph becomes the function NAME_KEY, and one must be "run". They share one arena and one state.

    Sizes of RAM count the arena and the state. Its budget is there to be spent on speed; its limit, like the budget of
    flash, only caps the usual plan.
    """
    require_c_name(name)
    core = find_target(target)
    require_choice("optimization", optimize, OPTIMIZATIONS)
    listener = model.listener if model else None
    graphs = {**graphs, "features": listener.front_end.graph} if listener else graphs
    simplified = {key: optimize_graph(graph, core.lanes) for key, graph in graphs.items()}
    optimized = keep_state_in_place(simplified)
    replaced = set(_state_of(simplified)) - set(_state_of(optimized))
    state_places, state_bytes = {}, 0
    state = [tensor for tensor in _state_of(graphs) + _state_of(optimized) if tensor not in replaced]
    for tensor in dict.fromkeys([*state, listener.queue, listener.counters] if listener else state):
        state_places[tensor] = Place(Region.STATE, round_up(state_bytes, tensor.dtype.itemsize), tensor.nbytes)
        state_bytes = round_up(state_places[tensor].offset + tensor.nbytes)

    planners = {
        key: Planner(graph, core, optimize, step_cycles if key == "run" else None) for key, graph in optimized.items()
    }
    cap = min((size for size in (ram_budget, ram_limit) if size is not None), default=None)

    def planned(planners: Mapping[str, Planner]) -> Program:
        smallest = max(planner.smallest_arena_bytes for planner in planners.values()) + state_bytes
        if cap is not None and cap < smallest:
            raise DoesNotFit(smallest, cap)
        limit = float("inf") if cap is None else cap - state_bytes
        if ram_budget is None or optimize == "ram":
            limit = max(planner.best_arena_bytes(limit) for planner in planners.values())
        routines, first_step = {}, 0
        for key, planner in planners.items():
            routines[key] = Routine(graphs[key], planner.plan(limit), first_step)
            first_step = routines[key].step_range.stop
        return Program(name, core, routines, state_places, model, extension)

    def replanned(goal: Goal) -> Program | None:
        with suppress(DoesNotFit):
            return planned({key: planner.with_goal(goal) for key, planner in planners.items()})
        return None

    program = planned(planners)
    if flash_budget is not None:
        program = fit_flash(program, GOALS[optimize], replanned, lambda each: sum(each.flash), flash_budget)
        if program.flash_bytes > flash_budget:
            raise TooMuchFlash(program, flash_budget, remedy="Allow more flash" + " or RAM" * (ram_budget is not None))
    return program
