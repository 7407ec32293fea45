"""Cuts a run into steps of a bounded length, between which firmware can do something else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tinyq.backends.kernel import Kernel
from tinyq.graph import Node
from tinyq.plan.plan import MOVE_CYCLES_PER_BYTE, WORD, Action, Move, Plan, Stage
from tinyq.plan.storage import Timeline
from tinyq.plan.streaming import Chain

ACTION_CYCLES = 30  # to get from one action to the next
_OVERRUN = 1.25  # leaves a choice of kernels to a node that is too long with any


class RunStep(NamedTuple):
    """What one call of NAME_step does."""

    actions: range
    cycles: int


def longest_calls(timeline: Timeline, offers: Mapping[Node, Sequence[Kernel]], step_cycles: int) -> dict[Node, float]:
    """The cycles that a call may take: a step's, or for a node that cannot be cut that finely, about its least."""
    found = {}
    for position, node in enumerate(timeline.nodes):
        rows = 1 if Chain(timeline, range(position, position + 1)).can_stream else node.row_count
        least, room = min(kernel.cycles(rows) for kernel in offers[node]), step_cycles - ACTION_CYCLES
        found[node] = room if least <= room else least * _OVERRUN
    return found


def with_short_moves(stage: Stage, step_cycles: int) -> Stage:
    most_bytes = max(int((step_cycles - ACTION_CYCLES) / MOVE_CYCLES_PER_BYTE) // WORD, 64) * WORD

    def pieces(action: Action) -> Iterator[Action]:
        if not isinstance(action, Move):
            yield action
            return
        starts = range(0, action.size, most_bytes)
        for start in reversed(starts) if action.destination > action.source else starts:
            yield Move(
                action.node, action.source + start, action.destination + start, min(most_bytes, action.size - start)
            )

    return replace(stage, actions=tuple(piece for action in stage.actions for piece in pieces(action)))


def run_steps(plan: Plan) -> list[RunStep]:
    """As few as will do, and none where the plan has no steps."""
    if plan.step_cycles is None:
        return []
    found = [RunStep(range(0), 0)]
    for index, action in enumerate(plan.actions):
        last, cycles = found[-1], action.cycles + ACTION_CYCLES
        if last.actions and last.cycles + cycles > plan.step_cycles:
            found.append(RunStep(range(index, index + 1), cycles))
        else:
            found[-1] = RunStep(range(last.actions.start, index + 1), last.cycles + cycles)
    return found
