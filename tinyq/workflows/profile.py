"""`tinyq profile`: where time and memory go, layer by layer."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from tinyq.devices.board.catalog import find_board
from tinyq.devices.device import Cost, Device, DeviceInfo
from tinyq.devices.opener import open_device
from tinyq.formats.samples import SampleSource
from tinyq.graph import Array, Graph, Layer, Tensor
from tinyq.model import ModelSource
from tinyq.program import Program
from tinyq.reference import Reference
from tinyq.workflows.convert import as_program
from tinyq.workflows.footprint import LayerFootprint, layer_footprints, share_out
from tinyq.workflows.inputs import choose_inputs
from tinyq.workflows.run import Progress, model_of, run_sample
from tinyq.workflows.verify import DEFAULT_SAMPLES


@dataclass(frozen=True)
class LayerProfile(LayerFootprint):
    instructions: int | None
    cycles: int | None
    saturated: float | None  # the share of its outputs at an end of their range


@dataclass(frozen=True)
class Profile:
    """Counts are of one run on the first sample, and are None where the device cannot tell."""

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


def profile(
    model: ModelSource | Program,
    inputs: SampleSource = None,
    *,
    samples: int | None = None,
    seed: int = 0,
    board: str | os.PathLike[str] | None = None,
    port: str | None = None,
    emulate: bool = False,
    toolchain: str = "auto",
    cflags: Sequence[str] = (),
    progress: Progress = None,
    **conversion: Any,
) -> Profile:
    """Builds and runs a program, or a model converted with the options of `convert`. Inputs are seeded by default."""
    program = as_program(model, board, conversion)
    arrays = choose_inputs(model_of(program), inputs, samples, seed, DEFAULT_SAMPLES)
    if board is not None and emulate and port is None:
        find_board(board).require_target(program.core)
        board, emulate = None, False  # a board's emulator counts nothing, so its core runs on the built-in one
    with open_device(
        program.payload, board=board, port=port, emulate=emulate, toolchain=toolchain, cflags=cflags
    ) as device:
        info, first = device.info, [array[0] for array in arrays]
        total = run_cost(device, program, first)
        pieces = _piece_costs(device, program, first)
    instructions = _by_layer(total.instructions, [(layer, n, cost.instructions) for layer, n, cost in pieces])
    cycles = _by_layer(total.cycles, [(layer, n, cost.cycles) for layer, n, cost in pieces])
    saturated = _saturation(program.routines["run"].graph, arrays, progress)
    flash_bytes = info.flash_bytes or program.flash_bytes
    layers = tuple(
        LayerProfile(
            **vars(layer),
            instructions=instructions.get(layer.index),
            cycles=cycles.get(layer.index),
            saturated=saturated.get(layer.index),
        )
        for layer in layer_footprints(program, flash_bytes)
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
    )


def run_cost(device: Device, program: Program, sample: Sequence[Array]) -> Cost:
    """Of the function that ships, from reset."""
    device.reset()
    return run_sample(device, program, sample)


def _piece_costs(device: Device, program: Program, sample: Sequence[Array]) -> list[tuple[Layer, int, Cost]]:
    """Each stretch of steps that belong to one layer: the layer, the number of steps, and what they took."""
    device.reset()
    program.routines["run"].load(device, sample)
    pieces = []
    for layer, steps in groupby(program.routines["run"].steps, key=lambda step: step.node.layer):
        indices = [step.index for step in steps]
        pieces.append((layer, len(indices), device.step(range(indices[0], indices[-1] + 1))))
    return pieces


def _by_layer(total: int | None, pieces: Sequence[tuple[Layer, int, int | None]]) -> dict[int, int]:
    """Stopping after each step costs a little that a whole run does not, which is taken off every step alike."""
    if total is None or not pieces:
        return {}
    excess_per_step = (sum(count or 0 for _, _, count in pieces) - total) / sum(steps for _, steps, _ in pieces)
    weights: dict[Layer, float] = {}
    for layer, steps, count in pieces:
        weights[layer] = weights.get(layer, 0) + max((count or 0) - steps * excess_per_step, 0)
    return {layer.index: share for layer, share in share_out(total, weights).items()}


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
