"""From an optimized graph to a checked plan."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace

from tinyq.backends import candidates
from tinyq.backends.kernel import Kernel
from tinyq.errors import RequestError
from tinyq.graph import Graph, Node, Tensor
from tinyq.ops.convolution import Filter
from tinyq.payload import Place, Region
from tinyq.plan.actions import build_stage
from tinyq.plan.checker import check_plan
from tinyq.plan.fusing import fuse_lookups
from tinyq.plan.order import low_peak_order
from tinyq.plan.placement import Placement, place
from tinyq.plan.plan import Plan
from tinyq.plan.segments import Market, Segment, all_segments
from tinyq.plan.selection import Frontier
from tinyq.plan.splitting import split_long_filters
from tinyq.plan.steps import longest_calls, with_short_moves
from tinyq.plan.storage import Storage, Timeline
from tinyq.plan.streaming import Chain
from tinyq.targets import Target


@dataclass(frozen=True)
class Goal:
    """The least price * arena ** ram_weight wins, so 1% of RAM is worth `ram_weight` percent of the price.

    Kernels can spend any amount of scratch on ever smaller gains. So RAM counts for more, by `_EXCESS_WEIGHT`, beyond
    what an interpreter would need for the tensors alone.
    """

    cycles_per_flash_byte: float
    ram_weight: float


_EXCESS_WEIGHT = 0.5
_SMALL_ARENA_BYTES = 10 << 10  # no arena below this is an excess

GOALS = {
    "speed": Goal(cycles_per_flash_byte=0.5, ram_weight=0.01),
    "ram": Goal(cycles_per_flash_byte=0.5, ram_weight=1.2),
    "flash": Goal(cycles_per_flash_byte=4000, ram_weight=1e-6),
}
LEAST_FLASH = Goal(cycles_per_flash_byte=1e6, ram_weight=1e-6)


def _plain_peak(timeline: Timeline) -> int:
    """The arena for whole tensors, one node at a time, with no overlap and no scratch."""
    singles = (Chain(timeline, range(position, position + 1)) for position in range(len(timeline.nodes)))
    return max((Segment(chain, (), 0, 0).arena_bytes for chain in singles), default=0)


def _offers(nodes: Iterable[Node], target: Target) -> dict[Node, list[Kernel]]:
    """The images of a batch have a node each, and those share their offers."""
    firsts: dict[object, Node] = {}
    offers: dict[Node, list[Kernel]] = {}
    for node in nodes:
        operands = ((t.shape, t.dtype) if t.is_activation else t for t in node.inputs + node.outputs)
        first = firsts.setdefault((node.op, node.layer, *operands), node) if isinstance(node.op, Filter) else node
        offers[node] = candidates(node, target) if first is node else offers[first]
    return offers


class Planner:
    """Knows every trade of RAM against speed for one graph, and makes the plan for any of them."""

    def __init__(self, graph: Graph, target: Target, optimize: str, step_cycles: int | None = None) -> None:
        if step_cycles:
            graph = split_long_filters(graph, target, step_cycles)
        elif optimize == "speed":
            graph = fuse_lookups(graph, target)
        self._graph, self._step_cycles = graph, step_cycles
        self._storage = storage = Storage(graph)
        offers = _offers((node for node in graph.nodes if node not in storage.views), target)
        for node in (node for node, kernels in offers.items() if not kernels):
            raise RequestError(f"{node.layer} has no kernel for {target}; please report it")
        # The search counts whole tensors, so the file's own order may still stream better.
        timelines = [Timeline(graph, storage, order) for order in (graph.nodes, low_peak_order(graph, storage))]
        self._ample_bytes = max(_SMALL_ARENA_BYTES, _plain_peak(timelines[0]))
        self._timelines = timelines[:1] if timelines[0].nodes == timelines[1].nodes else timelines
        calls = longest_calls(timelines[0], offers, step_cycles) if step_cycles else {}
        self._market = Market(offers, GOALS[optimize].cycles_per_flash_byte, storage.grain, calls)
        self._survey(GOALS[optimize])

    def with_goal(self, goal: Goal) -> "Planner":
        """For the same kernels, so that they are not worked out again."""
        other = copy(self)
        other._survey(goal)
        return other

    def _survey(self, goal: Goal) -> None:
        self._goal, market = goal, replace(self._market, cycles_per_flash_byte=goal.cycles_per_flash_byte)
        # Dearer flash must not make RAM dearer too, by what it adds to the price of every plan alike.
        least_flash = sum(min(map(market.flash_bytes, kernels)) for kernels in market.offers.values())
        common = least_flash * max(0, goal.cycles_per_flash_byte - self._market.cycles_per_flash_byte)
        self._choices = [
            (int(size), max(price - common, 1), frontier)
            for frontier in (Frontier(timeline, all_segments(timeline, market)) for timeline in self._timelines)
            for size, price in zip(frontier.sizes.tolist(), frontier.prices.tolist(), strict=True)
        ]

    @property
    def smallest_arena_bytes(self) -> int:
        return min(size for size, _, _ in self._choices)

    def best_arena_bytes(self, limit: float) -> int:
        """The size that suits the goal, within a limit that is no less than the smallest."""
        fitting = [(size, price) for size, price, _ in self._choices if size <= limit]
        return min(fitting, key=lambda choice: (choice[1] * self._ram_factor(choice[0]), choice[0]))[0]

    def _ram_factor(self, size: int) -> float:
        return size**self._goal.ram_weight * max(1, size / self._ample_bytes) ** _EXCESS_WEIGHT

    def plan(self, limit: float) -> Plan:
        """The cheapest plan within the limit."""
        fitting = [choice for choice in self._choices if choice[0] <= limit]
        arena_bytes, _, frontier = min(fitting, key=lambda choice: (choice[1], choice[0]))
        graph, storage = self._graph, self._storage
        segments = frontier.cheapest_within(arena_bytes)
        placements = place(frontier.timeline, storage.buffers(graph.inputs), segments, arena_bytes)

        def places(tensors: tuple[Tensor, ...], placement: Placement) -> tuple[Place, ...]:
            return tuple(
                Place(Region.ARENA, placement.addresses[storage.buffer[t]] + storage.offset[t], t.nbytes)
                for t in tensors
            )

        stages = tuple(
            build_stage(segment, placement) for segment, placement in zip(segments, placements[1:], strict=True)
        )
        if self._step_cycles:
            stages = tuple(with_short_moves(stage, self._step_cycles) for stage in stages)
        inputs, outputs = places(graph.inputs, placements[0]), places(graph.outputs, placements[-1])
        plan = Plan(graph, stages, arena_bytes, inputs, outputs, self._step_cycles)
        check_plan(plan)
        return plan
