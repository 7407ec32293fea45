"""Tensors, nodes and graphs. Tensors and nodes compare by identity."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Quantization:
    """A real value is scale * (stored - zero point). Several scales run along `axis`."""

    scales: tuple[float, ...]
    zero_point: int = 0
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0]


@dataclass(frozen=True)
class Subset:
    """Marks a tensor that holds only some channels (last axis) of a tensor in the imported graph."""

    whole: Tensor
    channels: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """An activation, a constant (`data`) or a piece of state (`initial`), stored in C order.

    An activation is written by one node. State outlives a run, and any node may read or write it.
    """

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: Array | None = None
    initial: Array | None = None
    file_index: int | None = None  # where the file's main subgraph has a tensor with the same values
    subset: Subset | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_state(self) -> bool:
        return self.initial is not None

    @property
    def is_activation(self) -> bool:
        return self.data is None and self.initial is None

    def real(self, stored: Array) -> Array:
        """What stored values of a tensor with one scale, or with none, stand for."""
        own = None if self.dtype.kind == "f" else self.quantization
        return stored if own is None else (stored.astype(np.float64) - own.zero_point) * own.scale

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}{list(self.shape)})"


def constant(name: str, data: Array, quantization: Quantization | None = None) -> Tensor:
    return Tensor(name, data.shape, data.dtype, quantization, data=data)


@dataclass(frozen=True)
class Layer:
    """An operator as the user knows it from the file. It may become several nodes, or none."""

    index: int
    kind: str
    name: str

    def __str__(self) -> str:
        return f"layer {self.index} ({self.kind})"


NO_LAYER = Layer(0, "", "")  # what a builder holds until it is told the first


@dataclass(frozen=True)
class RowUse:
    """An operand cut into `rows` equal rows, of which work row r touches `reach`, from r * stride - pad on."""

    rows: int
    stride: int = 1
    reach: int = 1
    pad: int = 0

    def span(self, work: range) -> range:
        first = work.start * self.stride - self.pad
        end = (work.stop - 1) * self.stride - self.pad + self.reach
        return range(min(max(first, 0), self.rows), min(max(end, 0), self.rows))


@dataclass(frozen=True)
class Rows:
    """How a node's work divides into `count` rows, which may be done in consecutive bands, first to last.

    None stands for an operand that every band touches whole: weights, or an output that accumulates.
    """

    count: int
    inputs: tuple[RowUse | None, ...]
    outputs: tuple[RowUse | None, ...]


@dataclass(frozen=True)
class Alias:
    """`part` holds the same bytes as `whole` does from `offset` on."""

    part: Tensor
    whole: Tensor
    offset: int = 0


class Operator:
    """What a node computes. Stages ask an operator for these properties; only back ends and passes look closer."""

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        """The reference. Every array has a leading axis of samples, of length 1 for constants and state.

        The results need only hold each sample's elements in order: the caller gives them their tensors' shapes.
        """
        raise NotImplementedError

    def rows(self, node: Node) -> Rows | None:
        return None

    def aliases(self, node: Node) -> tuple[Alias, ...]:
        """Placements which, if all are honoured, leave the node with nothing to do."""
        return ()

    def macs(self, node: Node) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class Node:
    op: Operator
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layer: Layer

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @cached_property
    def rows(self) -> Rows | None:
        return self.op.rows(self)

    @property
    def row_count(self) -> int:
        return self.rows.count if self.rows else 1

    @property
    def macs(self) -> int:
        return self.op.macs(self)

    @property
    def constant_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.inputs if tensor.is_constant)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order that can run. Nodes that touch the same state must keep their order."""

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def rewritten(self, replacements: Callable[[Node], Iterable[Node]]) -> Graph:
        """With each node replaced by any number of others, in its place."""
        return replace(self, nodes=tuple(new for node in self.nodes for new in replacements(node)))

    @cached_property
    def state(self) -> tuple[Tensor, ...]:
        operands = (tensor for node in self.nodes for tensor in node.inputs + node.outputs)
        return tuple(dict.fromkeys(tensor for tensor in operands if tensor.is_state))

    @cached_property
    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs if tensor.is_activation}

    @cached_property
    def consumers(self) -> dict[Tensor, list[Node]]:
        found: dict[Tensor, list[Node]] = {tensor: [] for tensor in (*self.inputs, *self.producers)}
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                found.setdefault(tensor, []).append(node)
        return found
