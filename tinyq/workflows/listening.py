"""Plays clips to a model with an audio front end, through NAME_listen on a device."""

from collections.abc import Callable, Iterator

import numpy as np

from tinyq.devices.device import Cost, Device
from tinyq.errors import ToolError
from tinyq.frontends.audio.clips import Clips, Heard
from tinyq.graph import Array
from tinyq.payload import Place
from tinyq.program import Program


def hear_on(
    device: Device, program: Program, clips: Clips, progress: Callable[[int, int], None] | None = None
) -> Iterator[Heard]:
    listener, run, done, total = clips.listener, program.routines["run"], 0, sum(map(len, clips.hops))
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
            done += 1
            if progress:
                progress(done, total)
        yield Heard(np.stack(rows[listener.front_end.idle_hops :]), list(map(np.stack, zip(*runs, strict=True))))


def listen(device: Device, program: Program, hop: Array) -> Cost:
    """One call of NAME_listen, which is the payload's last step."""
    program.routines["features"].load(device, [hop])
    return device.step(range(program.payload.step_count - 1, program.payload.step_count))


def _last_result(device: Device, program: Program, clips: Clips) -> int:
    return int(np.frombuffer(device.read(program.state_places[clips.listener.counters]), np.int32)[-1])
