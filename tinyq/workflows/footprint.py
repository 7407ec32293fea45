"""What each layer of a program takes, as far as that is known without running it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from tinyq.graph import Layer, Node, Shape
from tinyq.plan.plan import Plan, Stage
from tinyq.plan.storage import Storage
from tinyq.program import Program

TESTED_STACK_BYTES = 512
"""The tests hold the stack of optimized inference code below this. It is no proof: the compiler decides."""
_FEWEST_STEPS = 3


@dataclass(frozen=True)
class LayerFootprint:
    """None marks a layer with no work of its own: it was merged into another, folded away, or only renames bytes."""

    index: int
    kind: str
    name: str
    shape: Shape | None  # of its result
    macs: int
    kernel: str | None
    ram_bytes: int | None  # of the arena, in use while it runs
    flash_bytes: int | None
    repeats: int | None  # in an unrolled layer, the first layer that does the like


@dataclass(frozen=True)
class Holder:
    role: str  # "input", "output", "scratch", or "kept" for a later layer
    name: str
    shape: Shape | None
    bytes: int


@dataclass(frozen=True)
class Peak:
    """The moment that sets the arena's size. Holders may overlap, so their sizes can add up to more."""

    layers: tuple[int, ...]
    streamed: bool
    bytes: int
    holders: tuple[Holder, ...]


def layer_footprints(
    program: Program, flash_bytes: int, keys: Sequence[str] = ("features", "run")
) -> tuple[LayerFootprint, ...]:
    """Shares out `flash_bytes`, which is the program's estimate or what a build measured. `keys` name the routines."""
    routines = [program.routines[key] for key in keys if key in program.routines]
    nodes = [node for routine in routines for node in routine.graph.nodes]
    macs: Counter[Layer] = Counter()
    for node in nodes:
        macs[node.layer] += node.macs
    shapes = {node.layer: node.output.shape for node in (*nodes, *program.routines["run"].graph.nodes)}
    if listener := program.listener:
        shapes |= {listener.layers[0]: listener.front_end.frame.shape, listener.layers[-1]: listener.input.shape}
    kernels: dict[Layer, dict[str, None]] = {}
    for node, kernel in (pair for routine in routines for pair in routine.plan.kernels.items()):
        kernels.setdefault(node.layer, {})[kernel.name] = None
    stages = sorted((s for each in program.routines.values() for s in each.plan.stages), key=lambda s: s.used_bytes)
    ram = {node.layer: stage.used_bytes for stage in stages for node in stage.nodes}
    flash = _flash_by_layer(program, flash_bytes)
    layers = [
        LayerFootprint(
            layer.index,
            layer.kind,
            layer.name,
            shapes.get(layer),
            macs[layer],
            " + ".join(kernels.get(layer, ())) or None,
            ram.get(layer),
            flash.get(layer),
            None,
        )
        for layer in ((*(listener.layers if listener else ()), *program.model.layers) if program.model else shapes)
    ]
    return tuple(_marking_repeats(layers, program.routines["run"].graph.nodes))


def _marking_repeats(layers: Sequence[LayerFootprint], nodes: Sequence[Node]) -> Iterator[LayerFootprint]:
    """Unrolled steps are known by their shared weights, and end at the first new kind of layer after the last use."""
    filters = (node for node in nodes if node.macs and len(node.inputs) > 1)
    weights = {node.layer.index: node.inputs[1].data.tobytes() for node in filters if node.inputs[1].data is not None}
    uses, last_use = Counter(weights.values()), {data: index for index, data in weights.items()}
    firsts: dict[object, int] = {}
    end = -1
    for layer in layers:
        own = weights.get(layer.index)
        if own and uses[own] >= _FEWEST_STEPS:
            end = max(end, last_use[own])
        work = layer.kind, layer.shape, own
        yield replace(layer, repeats=firsts.get(work))
        if work in firsts or 0 <= layer.index <= end:
            firsts.setdefault(work, layer.index)
        else:
            firsts.clear()


def tested_stack_bytes(program: Program) -> int | None:
    """None for training and for portable C, which the tests do not hold to it."""
    return TESTED_STACK_BYTES if list(program.routines) == ["run"] and not program.core.is_host else None


def share_out(total: int, weights: Mapping[Layer, float]) -> dict[Layer, int]:
    """Whole numbers in proportion to the weights, which add up to the total."""
    sums = list(accumulate(weights.values(), initial=0.0))
    edges = [round(total * part / (sums[-1] or 1)) for part in sums]
    return {layer: end - start for layer, (start, end) in zip(weights, pairwise(edges), strict=True)}


def _flash_by_layer(program: Program, flash_bytes: int) -> dict[Layer, int]:
    """Constants are counted, and the rest is shared by the amount of code."""
    sizes = program.source.flash_by_layer()
    rest = max(flash_bytes - sum(constants for constants, _ in sizes.values()), 0)
    shares = share_out(rest, {layer: code for layer, (_, code) in sizes.items()})
    return {layer: constants + shares[layer] for layer, (constants, _) in sizes.items()}


def peak(plan: Plan) -> Peak | None:
    stage = plan.peak
    if stage is None:
        return None
    layers = tuple(sorted({node.layer.index for node in stage.nodes}))
    return Peak(layers, stage.is_streamed, stage.used_bytes, _holders(stage, Storage(plan.graph)))


def _holders(stage: Stage, storage: Storage) -> tuple[Holder, ...]:
    written = {buffer.tensor for node in stage.nodes for buffer in storage.buffers(node.outputs)}
    read = {buffer.tensor for node in stage.nodes for buffer in storage.buffers(node.inputs)}
    found = []
    for allocation in stage.allocations:
        tensor = allocation.tensor
        if tensor is None:
            name = "rolling rows and scratch" if stage.is_streamed else "the kernel's scratch"
            found.append(Holder("scratch", name, None, allocation.size))
            continue
        role = "output" if tensor in written else "input" if tensor in read else "kept"
        found.append(Holder(role, tensor.name, tensor.shape, allocation.size))
    return tuple(found)
