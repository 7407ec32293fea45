"""`tinyq verify`: run the generated C, and compare every step with the reference."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tinyq.devices.device import Device, DeviceInfo
from tinyq.devices.opener import open_device
from tinyq.errors import ToolError
from tinyq.formats.samples import SampleSource
from tinyq.frontends.audio.clips import Clips, is_sound
from tinyq.graph import Array, Layer, Tensor
from tinyq.model import ModelSource
from tinyq.payload import Place, Region
from tinyq.plan.plan import Compute
from tinyq.program import Program, Routine, Step
from tinyq.reference import Reference
from tinyq.workflows.convert import as_program
from tinyq.workflows.inputs import choose_clips, choose_inputs
from tinyq.workflows.listening import hear_on

DEFAULT_SAMPLES = 4


@dataclass(frozen=True)
class Mismatch:
    sample: int
    layer: Layer
    tensor: str
    element: tuple[int, ...]
    expected: float
    found: float
    differing: int  # elements, of the `compared` that the step wrote
    compared: int

    def __str__(self) -> str:
        return (
            f"sample {self.sample}, {self.layer}, tensor {self.tensor!r}, element {list(self.element)}: expected "
            f"{self.expected}, found {self.found} ({self.differing:,} of {self.compared:,} elements differ)"
        )


@dataclass(frozen=True)
class Verdict:
    """`layers` are those whose results were compared. The others were merged into these, or only rename bytes."""

    samples: int
    layers: tuple[Layer, ...]
    device: DeviceInfo
    stack_bytes: int | None
    mismatch: Mismatch | None

    @property
    def exact(self) -> bool:
        return self.mismatch is None


def verify(
    program: Program | ModelSource,
    inputs: SampleSource | None = None,
    *,
    samples: int | None = None,
    seed: int = 0,
    board: str | Path | None = None,
    port: str | None = None,
    emulate: bool = False,
    toolchain: str = "auto",
    cflags: Sequence[str] = (),
    progress: Callable[[int, int], None] | None = None,
    **conversion: Any,
) -> Verdict:
    """Builds and runs a program, or a model converted with the options of `convert`, and stops at the first difference.

    Without `inputs`, it makes `samples` seeded ones. A program with a training step trains on seeded samples too.
    """
    program = as_program(program, board, conversion)
    clips = choose_clips(program.model, inputs, samples, seed, DEFAULT_SAMPLES)
    source = clips if clips and (inputs is None or is_sound(inputs)) else inputs
    feeds = {
        "run": choose_inputs(program.model or program.routines["run"].graph, source, samples, seed, DEFAULT_SAMPLES)
    }
    if "train" in program.routines:
        from tinyq.training.program import seeded_training_inputs

        feeds = {"train": seeded_training_inputs(program, feeds["run"], seed)} | feeds
    with open_device(
        program.payload, board=board, port=port, emulate=emulate, toolchain=toolchain, cflags=cflags
    ) as device:
        if clips is None:
            return verify_on(device, program, feeds, progress)
        verdict = verify_on(device, program, {"features": [np.concatenate(clips.hops)]} | feeds, progress)
        mismatch = verdict.mismatch or _listening_mismatch(device, program, clips)
        layers = (*verdict.layers, clips.listener.layers[-1])
        return replace(verdict, samples=len(feeds["run"][0]), layers=layers, mismatch=mismatch)


def _listening_mismatch(device: Device, program: Program, clips: Clips) -> Mismatch | None:
    """Every step being right, what is left to differ is how NAME_listen queues the rows and hands them on."""
    graph, layer = program.routines["run"].graph, clips.listener.layers[-1]
    for ours, theirs in zip(clips.heard_by(graph), hear_on(device, program, clips), strict=True):
        tensors = (clips.listener.front_end.row, *graph.outputs)
        arrays = ([heard.features, *heard.outputs] for heard in (ours, theirs))
        for tensor, expected, found in zip(tensors, *arrays, strict=True):
            if len(wrong := np.argwhere((expected != found) & ((expected == expected) | (found == found)))):
                run, *element = at = tuple(wrong[0].tolist())
                values = expected[at].item(), found[at].item()
                return Mismatch(run, layer, tensor.name, tuple(element), *values, len(wrong), found.size)
    return None


def verify_on(
    device: Device, program: Program, feeds: dict[str, list[Array]], progress: Callable[[int, int], None] | None = None
) -> Verdict:
    """Runs each named routine on its samples, one routine after another, with state carried through from reset."""
    device.reset()
    state: dict[Tensor, Array] = {}
    checks = [_Check(device, program, program.routines[key], state) for key in feeds]
    work = [
        (check, index, sample)
        for check, arrays in zip(checks, feeds.values(), strict=True)
        for index, sample in enumerate(zip(*arrays, strict=True))
    ]
    mismatch = None
    for done, (check, index, sample) in enumerate(work, start=1):
        mismatch = check.first_mismatch(index, sample)
        if progress:
            progress(done, len(work))
        if mismatch:
            break
    if not mismatch and "run" in feeds:
        mismatch = checks[list(feeds).index("run")].whole_run_mismatch([array[0] for array in feeds["run"]])
    layers = tuple(dict.fromkeys(layer for check in checks for layer in check.layers))
    stack_bytes = max((size for check in checks for size in check.stack_sizes), default=None)
    return Verdict(max(len(arrays[0]) for arrays in feeds.values()), layers, device.info, stack_bytes, mismatch)


class _Check:
    """Compares one routine on a device with its graph as it was before optimization, which checks the passes too."""

    def __init__(self, device: Device, program: Program, routine: Routine, state: dict[Tensor, Array]) -> None:
        self.device, self.program, self.routine = device, program, routine
        self.reference = Reference(routine.graph, state)
        self.layers: dict[Layer, None] = {}
        self.stack_sizes: set[int] = set()
        # The reference keeps only the final value of state, so only its last writer can be compared.
        self.last_writers = {tensor: node for node in routine.plan.graph.nodes for tensor in node.outputs}

    def first_mismatch(self, index: int, sample: Sequence[Array]) -> Mismatch | None:
        values = self.reference.trace([np.asarray(array)[None] for array in sample])
        self.routine.load(self.device, sample)
        for step in self.routine.steps:
            self._run(step)
            for tensor, first, place in self._results(step):
                expected = _expected(values, tensor)
                if expected is not None:
                    self.layers[step.node.layer] = None
                    if mismatch := self._compare(index, step.node.layer, tensor, expected, first, place):
                        return mismatch
        return self._compare_outputs(index, values)

    def whole_run_mismatch(self, sample: Sequence[Array]) -> Mismatch | None:
        """The function that ships strings the same steps together, so it is run as well, from reset."""
        self.device.reset()
        values = Reference(self.routine.graph).trace([np.asarray(array)[None] for array in sample])
        self.routine.load(self.device, sample)
        self.stack_sizes |= {self.device.run().stack_bytes or 0} - {0}
        return self._compare_outputs(0, values)

    def _run(self, step: Step) -> None:
        try:
            cost = self.device.step(range(step.index, step.index + 1))
        except ToolError as error:
            error.args = (f"in {step.node.layer}: {error}",)
            raise
        self.stack_sizes |= {cost.stack_bytes or 0} - {0}

    def _results(self, step: Step) -> Iterator[tuple[Tensor, int, Place]]:
        """Each piece of a tensor that the step finishes: the tensor, the piece's first element, and where it is."""
        action, node = step.action, step.node
        if not isinstance(action, Compute):
            return
        for slot, operand in enumerate(action.outputs):
            tensor, span = operand.tensor, operand.span
            is_partial_sum = node.rows and node.rows.outputs[slot] is None and action.rows.stop < node.row_count
            if is_partial_sum or self.last_writers[tensor] is not node:
                continue
            if operand.address is None:
                place = Place(Region.STATE, self.program.state_places[tensor].offset + span.start, len(span))
            else:
                place = Place(Region.ARENA, operand.address, len(span))
            yield tensor, span.start // tensor.dtype.itemsize, place

    def _compare_outputs(self, index: int, values: dict[Tensor, Array]) -> Mismatch | None:
        graph = self.routine.graph
        for tensor, place in zip(graph.outputs, self.routine.outputs, strict=True):
            layer = graph.producers[tensor].layer if tensor in graph.producers else Layer(0, "INPUT", tensor.name)
            if mismatch := self._compare(index, layer, tensor, values[tensor], 0, place):
                return mismatch
        return None

    def _compare(
        self, index: int, layer: Layer, tensor: Tensor, whole: Array, first: int, place: Place
    ) -> Mismatch | None:
        expected = whole.ravel()[first : first + place.size // tensor.dtype.itemsize]
        if self.device.checksum(place) == zlib.crc32(expected.tobytes()):
            return None
        found = np.frombuffer(self.device.read(place), tensor.dtype)
        bits = f"u{tensor.dtype.itemsize}"
        both_nan = (expected != expected) & (found != found)  # cores disagree on a NaN's bits, so all count as one
        wrong = np.flatnonzero((expected.view(bits) != found.view(bits)) & ~both_nan)
        if not len(wrong):
            return None
        element = tuple(map(int, np.unravel_index(first + wrong[0], tensor.shape)))
        mismatch = Mismatch(
            index,
            layer,
            tensor.name,
            element,
            expected[wrong[0]].item(),
            found[wrong[0]].item(),
            len(wrong),
            len(found),
        )
        if tensor.subset:
            return replace(mismatch, element=(*element[:-1], tensor.subset.channels[element[-1]]))
        return mismatch


def _expected(values: dict[Tensor, Array], tensor: Tensor) -> Array | None:
    """None for a tensor that a pass made up, whose errors show in the next one."""
    if tensor not in values and tensor.subset:
        whole = _expected(values, tensor.subset.whole)
        return None if whole is None else whole[..., list(tensor.subset.channels)]
    return values.get(tensor)
