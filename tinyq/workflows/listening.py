"""Plays clips to a model with an audio front end: in the reference, or through NAME_listen on a device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tinyq.devices.device import Cost, Device
from tinyq.errors import ToolError
from tinyq.frontends.audio.clips import Clips
from tinyq.graph import Array, Graph
from tinyq.payload import Place
from tinyq.program import Program
from tinyq.reference import Reference

Progress = Callable[[int, int], None] | None


@dataclass(frozen=True, eq=False)
class Heard:
    """What one clip gave."""

    features: Array  # a row for each whole window
    outputs: list[Array]  # a row for each run

    @property
    def arrays(self) -> list[Array]:
        return [self.features, *self.outputs]


def hear_in_reference(graph: Graph, clips: Clips, progress: Progress = None) -> Iterator[Heard]:
    on_runs = _run_counter(clips, progress)
    for features in clips.features:
        batches = []
        for batch in Reference(graph).batches([clips.listener.inputs(features)]):
            batches.append(batch)
            on_runs(len(batch[0]))
        yield Heard(features, [np.concatenate(parts) for parts in zip(*batches, strict=True)])


def hear_on(device: Device, program: Program, clips: Clips, progress: Progress = None) -> Iterator[Heard]:
    listener, run, on_runs = clips.listener, program.routines["run"], _run_counter(clips, progress)
    queue, row = program.state_places[listener.queue], listener.front_end.row
    for hops in clips.hops:
        device.reset()
        rows, runs = [], []
        for index, hop in enumerate(hops):
            is_due = (late := index + 1 - listener.hops_to_first_run) >= 0 and late % listener.stride == 0
            listen(device, program, hop)
            if (result := _last_result(device, program, clips)) != is_due:
                raise ToolError(f"{program.name}_listen returned {result} for hop {index}, and not {int(is_due)}")
            place = Place(queue.region, queue.offset + index % listener.rows * row.nbytes, row.nbytes)
            rows.append(np.frombuffer(device.read(place), row.dtype))
            if is_due:
                pairs = zip(run.graph.outputs, run.outputs, strict=True)
                runs.append([np.frombuffer(device.read(place), t.dtype).reshape(t.shape) for t, place in pairs])
                on_runs(1)
        yield Heard(np.stack(rows[listener.front_end.idle_hops :]), list(map(np.stack, zip(*runs, strict=True))))


def listen(device: Device, program: Program, hop: Array) -> Cost:
    """One call of NAME_listen, which is the payload's last step."""
    program.routines["features"].load(device, [hop])
    return device.step(range(program.payload.step_count - 1, program.payload.step_count))


def _last_result(device: Device, program: Program, clips: Clips) -> int:
    return int(np.frombuffer(device.read(program.state_places[clips.listener.counters]), np.int32)[-1])


def _run_counter(clips: Clips, progress: Progress) -> Callable[[int], None]:
    """Turns counts of further runs into progress."""
    total, done = sum(len(clips.listener.inputs(features)) for features in clips.features), 0

    def count(runs: int) -> None:
        nonlocal done
        done += runs
        if progress:
            progress(done, total)

    return count


def answers(heard: list[Heard]) -> list[Array]:
    """One run's outputs for each clip: where a single score peaks, or else the last."""
    runs = [int(each.outputs[0].argmax()) if each.outputs[0][0].size == 1 else -1 for each in heard]
    chosen = ([output[run] for output in each.outputs] for each, run in zip(heard, runs, strict=True))
    return list(map(np.stack, zip(*chosen, strict=True)))
