"""The page that `tinyq profile --html` writes: inline SVG and CSS, with no script and nothing to fetch."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2

from tinyq.cli import phrases
from tinyq.cli.output import printable, size
from tinyq.graph import Tensor
from tinyq.plan.plan import Allocation, Plan, Stage
from tinyq.workflows.profile import LayerProfile, Profile

_COLOURS = 6  # as many as the style sheet has, for the kinds of layer that take most time
_MOST_X_LABELS = 25


@dataclass(frozen=True)
class Box:
    """Its edges are shares of the plot, from the lower left corner."""

    left: float
    right: float
    bottom: float
    top: float
    colour: str
    tip: str
    layer: int
    label: str = ""


@dataclass(frozen=True)
class Chart:
    boxes: Sequence[Box]
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]


def report_html(found: Profile) -> str:
    unit = "cycles" if found.cycles is not None else "instructions" if found.instructions is not None else "macs"
    work = {layer.index: getattr(layer, unit) or 0 for layer in found.layers}
    by_kind: Counter[str] = Counter()
    for layer in found.layers:
        by_kind[layer.kind] += work[layer.index]
    colours = {kind: f"c{rank}" for rank, (kind, _) in enumerate(by_kind.most_common(_COLOURS))}
    plan = found.program.routines["train" if found.trains else "run"].plan
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": lambda value: "" if value is None else f"{value:,}",
        "share": lambda value: "" if value is None else f"{value:.1%}",
        "at": lambda value: f"{value:.3%}",
        "milliseconds": phrases.milliseconds,
        "part": phrases.part,
        "printable": printable,
        "shape": phrases.shape,
        "short": phrases.short_name,
    }
    return environment.get_template("report.html.j2").render(
        profile=found,
        unit=unit,
        work=work,
        whole=sum(work.values()) or 1,
        by_kind=by_kind,
        colours=colours,
        device=phrases.device(found.device),
        estimate=phrases.estimate(found.estimate),
        time=_bars(found.layers, colours, lambda layer: work[layer.index], _compact),
        waits=_bars(found.layers, colours, lambda layer: layer.flash_wait_cycles or 0, _compact),
        flash=_bars(found.layers, colours, lambda layer: layer.flash_bytes or 0, _compact),
        saturation=_bars(found.layers, colours, lambda layer: layer.saturated or 0, "{:.0%}".format, least_top=0.05),
        arena=_arena_map(plan, colours),
        peak=plan.peak,
        stage_name=_stage_name,
    )


def _bars(
    layers: Sequence[LayerProfile],
    colours: dict[str, str],
    value_of: Callable[[LayerProfile], float],
    spell: Callable[[float], str],
    least_top: float = 1,
) -> Chart:
    highest, count = max(least_top, *map(value_of, layers)), len(layers)
    step = _round_step(highest)
    top = math.ceil(highest / step) * step
    boxes = []
    for position, layer in enumerate(layers):
        if value := value_of(layer):
            exact = f"{value:,}" if isinstance(value, int) else f"{value:.2%}"
            tip = f"Layer {layer.index}, {layer.kind}: {exact}\n{printable(layer.name)}"
            edges = ((position + 0.1) / count, (position + 0.9) / count, 0, value / top)
            boxes.append(Box(*edges, colours.get(layer.kind, "other"), tip, layer.index))
    every = 1 if count <= _MOST_X_LABELS else round(_round_step(count / 5))
    x_ticks = [((position + 0.5) / count, str(layers[position].index)) for position in range(0, count, every)]
    return Chart(boxes, x_ticks, _y_ticks(top, step, spell))


def _arena_map(plan: Plan, colours: dict[str, str]) -> Chart:
    """Every layer gets the same width. A tensor that stays where it is makes one box across the stages."""
    nodes_of = Counter(node.layer for stage in plan.stages for node in stage.nodes)
    height = plan.arena_bytes
    boxes: list[Box] = []
    x_ticks: list[tuple[float, str]] = []
    continuing: dict[tuple[Tensor | None, int], int] = {}
    right = 0.0
    for stage in plan.stages:
        left, right = right, right + sum(1 / nodes_of[node.layer] for node in stage.nodes) / len(nodes_of)
        previous, continuing = continuing, {}
        for allocation in stage.allocations:
            key = (allocation.tensor, allocation.offset)
            if allocation.tensor and key in previous:
                continuing[key] = previous[key]
                boxes[previous[key]] = replace(boxes[previous[key]], right=right)
                continue
            continuing[key] = len(boxes)
            edges = (left, right, allocation.offset / height, (allocation.offset + allocation.size) / height)
            boxes.append(Box(*edges, *_describe(allocation, stage, plan, colours)))
        middle, text = (left + right) / 2, _stage_name(stage).split(" ", 1)[1].replace(" to ", "-")
        if not x_ticks or (middle - x_ticks[-1][0] >= 1 / _MOST_X_LABELS and text != x_ticks[-1][1]):
            x_ticks.append((middle, text))
    return Chart(boxes, x_ticks, _y_ticks(height, _round_step(height), _compact))


def _describe(allocation: Allocation, stage: Stage, plan: Plan, colours: dict[str, str]) -> tuple[str, str, int, str]:
    """The colour, tip, layer and label of an allocation's box."""
    tensor, place = allocation.tensor, f"{size(allocation.size)} at offset {allocation.offset:,}"
    first = stage.nodes[0].layer.index
    if tensor is None:
        what = "Rolling rows and scratch" if stage.is_streamed else "Scratch"
        return "scratch", f"{what} of {_stage_name(stage)}: {place}", first, ""
    producer, shape = plan.graph.producers.get(tensor), phrases.shape(tensor.shape)
    tip = f"{f'Output of {producer.layer}' if producer else 'Input'}, {shape}: {place}\n{printable(tensor.name)}"
    if producer is None:
        return "input", tip, first, shape
    return colours.get(producer.layer.kind, "other"), tip, producer.layer.index, shape


def _stage_name(stage: Stage) -> str:
    return phrases.layer_range([node.layer.index for node in stage.nodes])


def _round_step(highest: float) -> float:
    """1, 2 or 5 times a power of ten, which cuts the range into at most five parts."""
    power = 10 ** math.floor(math.log10(highest / 5))
    return next(factor * power for factor in (1, 2, 5, 10) if highest <= 5 * factor * power)


def _y_ticks(top: float, step: float, spell: Callable[[float], str]) -> list[tuple[float, str]]:
    return [(part * step / top, spell(part * step)) for part in range(int(top / step + 1e-9) + 1)]


def _compact(value: float) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"
