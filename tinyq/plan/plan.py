"""A plan: every kernel call and copy of one run, in order, with its addresses in the arena."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tinyq.backends.kernel import Kernel
from tinyq.graph import Graph, Node, RowUse, Tensor
from tinyq.payload import Place

WORD = 4
MOVE_CYCLES_PER_BYTE = 0.7


def byte_span(tensor: Tensor, use: RowUse | None, rows: range) -> range:
    """The bytes of an operand that a band of work touches."""
    if use is None:
        return range(tensor.nbytes)
    span, row_bytes = use.span(rows), tensor.nbytes // use.rows
    return range(span.start * row_bytes, span.stop * row_bytes)


def reads(node: Node) -> Iterator[tuple[Tensor, RowUse | None]]:
    return zip(node.inputs, node.rows.inputs if node.rows else (None,) * len(node.inputs), strict=True)


def writes(node: Node) -> Iterator[tuple[Tensor, RowUse | None]]:
    return zip(node.outputs, node.rows.outputs if node.rows else (None,) * len(node.outputs), strict=True)


@dataclass(frozen=True)
class Operand:
    tensor: Tensor
    span: range  # of the tensor's bytes
    address: int | None  # of the span's first byte in the arena; None for constants and state


@dataclass(frozen=True)
class Compute:
    node: Node
    kernel: Kernel
    rows: range
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    scratch: range
    is_set_up: bool = False  # it relies on what the call before left in scratch

    @property
    def cycles(self) -> int:
        return self.kernel.cycles(len(self.rows)) - self.kernel.setup_cycles * self.is_set_up


@dataclass(frozen=True)
class Move:
    """A copy of whole words within the arena, on behalf of `node`. Its two ends may overlap."""

    node: Node
    source: int
    destination: int
    size: int

    @property
    def cycles(self) -> int:
        return round(self.size * MOVE_CYCLES_PER_BYTE)


Action = Compute | Move


@dataclass(frozen=True)
class Allocation:
    """Where a tensor, with any views of it, lies during a stage. No tensor means scratch and rolling rows."""

    tensor: Tensor | None
    offset: int
    size: int


@dataclass(frozen=True)
class Stage:
    """One node, or a chain of nodes that take turns on bands of rows."""

    nodes: tuple[Node, ...]
    actions: tuple[Action, ...]
    allocations: tuple[Allocation, ...]
    used_bytes: int  # the arena that it needs, which overlap makes less than the sum of its allocations

    @property
    def is_streamed(self) -> bool:
        return sum(isinstance(action, Compute) for action in self.actions) > 1


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph  # nodes that are in no stage are views
    stages: tuple[Stage, ...]
    arena_bytes: int
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]
    step_cycles: int | None = None  # where a run is to be cut into steps, the most that one should take

    @cached_property
    def actions(self) -> tuple[Action, ...]:
        return tuple(action for stage in self.stages for action in stage.actions)

    @cached_property
    def kernels(self) -> dict[Node, Kernel]:
        return {action.node: action.kernel for action in self.actions if isinstance(action, Compute)}

    @property
    def peak(self) -> Stage | None:
        return max(self.stages, key=lambda stage: stage.used_bytes, default=None)
