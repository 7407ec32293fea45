"""`tinyq profile`: where time and memory go, layer by layer."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from tinyq.backends import portable
from tinyq.chips import Chip, core_alone, find_chip
from tinyq.devices.board.catalog import Board, find_board
from tinyq.devices.device import Cost, Device, DeviceInfo
from tinyq.devices.opener import open_device
from tinyq.errors import RequestError
from tinyq.formats.samples import SampleSource
from tinyq.formats.scheme import Scheme
from tinyq.frontends.audio.clips import Clips, is_sound
from tinyq.frontends.audio.listener import Listener
from tinyq.graph import Array, Graph, Layer, Tensor
from tinyq.model import ModelSource
from tinyq.program import Program
from tinyq.reference import Reference
from tinyq.workflows.convert import as_program
from tinyq.workflows.footprint import LayerFootprint, layer_footprints, share_out
from tinyq.workflows.inputs import choose_clips, choose_inputs
from tinyq.workflows.listening import listen
from tinyq.workflows.run import Progress, model_of, run_sample
from tinyq.workflows.verify import DEFAULT_SAMPLES


@dataclass(frozen=True)
class LayerProfile(LayerFootprint):
    instructions: int | None
    cycles: int | None
    saturated: float | None  # the share of its outputs at an end of their range
    milliseconds: float | None
    flash_wait_cycles: int | None
    portable_share: float | None


@dataclass(frozen=True)
class Estimate:
    """What estimated cycles rest on."""

    chip: str  # or the target's name, for a core alone
    memory: str  # where the code and the weights are taken to be
    calibration: str


@dataclass(frozen=True)
class Profile:
    """Counts are of one run or training step on the first sample, and are None where the device cannot tell."""

    name: str
    target: str
    device: DeviceInfo
    instructions: int | None
    cycles: int | None
    cycles_are: str | None  # "measured" or "estimated"
    macs: int
    ram_bytes: int  # the arena and the state
    arena_bytes: int
    state_bytes: int
    stack_bytes: int | None
    flash_bytes: int  # of the built code where `device.flash_bytes` is known, and else estimated
    samples: int  # on which saturation was counted
    seeded: bool
    layers: tuple[LayerProfile, ...]
    program: Program = field(repr=False, compare=False)
    milliseconds: float | None  # at `device.clock_hz`
    flash_wait_cycles: int | None  # of the cycles, those spent waiting for flash
    portable_share: float | None  # of the cycles, or else of the instructions: what runs as plain C, not tuned kernels
    estimate: Estimate | None
    hop_instructions: int | None = None  # with audio: of a NAME_listen that does not run the model, if there is one
    hop_cycles: int | None = None
    cycles_per_second: int | None = None  # of sound
    trains: Scheme | None = None
    run_instructions: int | None = None  # with a training step: of the same program's NAME_run
    run_cycles: int | None = None


@dataclass(frozen=True)
class _Piece:
    """A stretch of steps that belong to one layer, and are all portable C or all not."""

    layer: Layer
    is_portable: bool
    steps: int
    cost: Cost

    @property
    def time(self) -> int:
        return self.cost.cycles or self.cost.instructions or 0


def profile(
    model: ModelSource | Program,
    inputs: SampleSource = None,
    *,
    samples: int | None = None,
    seed: int = 0,
    board: str | os.PathLike[str] | None = None,
    port: str | None = None,
    emulate: bool = False,
    chip: str | None = None,
    toolchain: str = "auto",
    cflags: Sequence[str] = (),
    progress: Progress = None,
    **conversion: Any,
) -> Profile:
    """Builds and runs a program, or a model converted with the options of `convert`. Inputs are seeded by default.

    Cycles are estimated for `chip`, or for the chip of a `board` that is emulated, or else for the core alone.
    """
    if chip is not None and board is not None:
        raise RequestError("a board names its own chip; give --board or --chip, not both")
    modelled = None if chip is None else find_chip(chip)
    if modelled and not isinstance(model, Program):
        conversion["target"] = conversion.get("target") or modelled.target.name
    program = as_program(model, board, conversion)
    clips = choose_clips(program.model, inputs, samples, seed, DEFAULT_SAMPLES)
    source = clips if clips and (inputs is None or is_sound(inputs)) else inputs
    arrays = choose_inputs(model_of(program), source, samples, seed, DEFAULT_SAMPLES)
    payload, scheme = program.payload, None
    if "train" in program.routines:
        from tinyq.training.program import learner_of, seeded_training_inputs

        scheme, lesson = learner_of(program).graphs.scheme, seeded_training_inputs(program, arrays, seed)
    if modelled:
        modelled.require_target(program.core)
    elif board is None:
        modelled = core_alone(program.core)
    elif emulate and port is None:  # a board's emulator counts nothing, so its core runs on the built-in one
        found = find_board(board)
        found.require_target(program.core)
        modelled, payload, board = _chip_of(found), replace(payload, target=found.target), None
    with open_device(
        payload, board=board, port=port, emulate=emulate, toolchain=toolchain, cflags=cflags, chip=modelled
    ) as device:
        info, first = device.info, [array[0] for array in arrays]
        total, hop, run = run_cost(device, program, first), Cost(), Cost()
        device.reset()
        if scheme:
            run, (total, pieces) = total, _training(device, program, [array[0] for array in lesson])
        else:
            pieces = _pieces(device, program, "run", first)
        if clips and not scheme:
            hop, total, front_end = _listening(device, program, clips, total)
            pieces = front_end + pieces
    instructions = _by_layer(total, pieces, "instructions")
    cycles = _by_layer(total, pieces, "cycles")
    waits = _by_layer(total, pieces, "flash_wait_cycles")
    saturated = _saturation(program.routines["run"].graph, arrays, progress)
    flash_bytes = info.flash_bytes or program.flash_bytes
    layers = tuple(
        LayerProfile(
            **vars(layer),
            instructions=instructions.get(layer.index),
            cycles=cycles.get(layer.index),
            saturated=saturated.get(layer.index),
            milliseconds=_milliseconds(cycles.get(layer.index), info),
            flash_wait_cycles=waits.get(layer.index),
            portable_share=_portable_share([piece for piece in pieces if piece.layer.index == layer.index]),
        )
        for layer in layer_footprints(program, flash_bytes, ["train"] if scheme else ["features", "run"])
    )
    return Profile(
        name=program.name,
        target=program.target,
        device=info,
        instructions=total.instructions,
        cycles=total.cycles,
        cycles_are=None if total.cycles is None else "measured" if info.cycles_measured else "estimated",
        macs=sum(layer.macs for layer in layers),
        ram_bytes=program.arena_bytes + program.state_bytes,
        arena_bytes=program.arena_bytes,
        state_bytes=program.state_bytes,
        stack_bytes=total.stack_bytes,
        flash_bytes=flash_bytes,
        samples=len(arrays[0]),
        seeded=inputs is None,
        layers=layers,
        program=program,
        milliseconds=_milliseconds(total.cycles, info),
        flash_wait_cycles=total.flash_wait_cycles,
        portable_share=_portable_share(pieces),
        estimate=Estimate(modelled.name, modelled.memory, modelled.calibration) if modelled else None,
        hop_instructions=hop.instructions,
        hop_cycles=hop.cycles,
        cycles_per_second=_cycles_per_second(clips.listener, hop, total) if clips and not scheme else None,
        trains=scheme,
        run_instructions=run.instructions,
        run_cycles=run.cycles,
    )


def _training(device: Device, program: Program, lesson: Sequence[Array]) -> tuple[Cost, list[_Piece]]:
    routine = program.routines["train"]
    routine.load(device, lesson)
    total = device.step(routine.step_range)
    device.reset()
    return total, _pieces(device, program, "train", lesson)


def _listening(device: Device, program: Program, clips: Clips, run: Cost) -> tuple[Cost, Cost, list[_Piece]]:
    """The last NAME_listen before the model first runs, the one that runs it, and that one's pieces but the model's."""
    *before, last = clips.hops[0][: clips.listener.hops_to_first_run]

    def hear_from_reset() -> Cost:
        device.reset()
        return [Cost(), *(listen(device, program, hop) for hop in before)][-1]

    hop, total = hear_from_reset(), listen(device, program, last)
    hear_from_reset()
    pieces = _pieces(device, program, "features", [last])
    parts = [run, *(piece.cost for piece in pieces)]
    rest = {
        count: max(getattr(total, count) - sum(getattr(part, count) for part in parts), 0)
        for count in ("instructions", "cycles", "flash_wait_cycles")
        if getattr(total, count) is not None
    }
    return hop, total, [*pieces, _Piece(clips.listener.layers[-1], True, 0, Cost(**rest))]


def _cycles_per_second(listener: Listener, hop: Cost, total: Cost) -> int | None:
    seconds = listener.stride * listener.recipe.hop_samples / listener.recipe.sample_rate
    return total.cycles and round((total.cycles + (listener.stride - 1) * (hop.cycles or 0)) / seconds)


def run_cost(device: Device, program: Program, sample: Sequence[Array]) -> Cost:
    """Of the function that ships, from reset."""
    device.reset()
    return run_sample(device, program, sample)


def _chip_of(board: Board) -> Chip | None:
    """None where nothing supports an estimate: the core has no model, or the code is in external flash."""
    chip = find_chip(board.file.chip) if board.file.chip else core_alone(board.target)
    if chip is None or board.boots_from_flash:
        return None
    return replace(chip, clock_hz=board.file.clock_hz, fpu=board.file.fpu)


def _milliseconds(cycles: int | None, info: DeviceInfo) -> float | None:
    return cycles / info.clock_hz * 1e3 if cycles is not None and info.clock_hz else None


def _pieces(device: Device, program: Program, name: str, sample: Sequence[Array]) -> list[_Piece]:
    routine = program.routines[name]
    in_portable_c = {
        node
        for node, chosen in routine.plan.kernels.items()
        if any(chosen.name == offer.name for offer in portable.kernels(node, program.core))
    }
    routine.load(device, sample)
    pieces = []
    for key, steps in groupby(routine.steps, key=lambda step: (step.node.layer, step.node in in_portable_c)):
        indices = [step.index for step in steps]
        pieces.append(_Piece(*key, len(indices), device.step(range(indices[0], indices[-1] + 1))))
    return pieces


def _by_layer(whole: Cost, pieces: Sequence[_Piece], count: str) -> dict[int, int]:
    """Stopping after each step costs a little that a whole run does not, which is taken off every step alike."""
    total = getattr(whole, count)
    if total is None or not pieces:
        return {}
    counts = [getattr(piece.cost, count) or 0 for piece in pieces]
    excess_per_step = (sum(counts) - total) / sum(piece.steps for piece in pieces)
    weights: dict[Layer, float] = {}
    for piece, taken in zip(pieces, counts, strict=True):
        weights[piece.layer] = weights.get(piece.layer, 0) + max(taken - piece.steps * excess_per_step, 0)
    return {layer.index: share for layer, share in share_out(total, weights).items()}


def _portable_share(pieces: Sequence[_Piece]) -> float | None:
    whole = sum(piece.time for piece in pieces)
    return sum(piece.time for piece in pieces if piece.is_portable) / whole if whole else None


def _saturation(graph: Graph, inputs: Sequence[Array], progress: Progress) -> dict[int, float]:
    """By layer, from the reference, since the device's tensors are the same and some never exist whole there."""
    results = {node.layer.index: node.output for node in graph.nodes}
    narrow = {index: t for index, t in results.items() if t.quantization and t.dtype.itemsize <= 2 and t.size}
    reference, total = Reference(graph), len(inputs[0])
    counts: Counter[int] = Counter()
    for done, sample in enumerate(zip(*inputs, strict=True), start=1):
        values = reference.trace(sample)
        counts.update({index: _count_at_limits(values[tensor], tensor) for index, tensor in narrow.items()})
        if progress:
            progress(done, total)
    return {index: counts[index] / (total * tensor.size) for index, tensor in narrow.items()}


def _count_at_limits(values: Array, tensor: Tensor) -> int:
    """The lowest value does not count where it stands for zero, as it does after a ReLU."""
    assert tensor.quantization
    limits = np.iinfo(tensor.dtype)
    ends = [end for end in (limits.min, limits.max) if end != tensor.quantization.zero_point]
    return sum(int(np.count_nonzero(values == end)) for end in ends)
