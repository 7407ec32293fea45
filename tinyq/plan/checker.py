"""Proves a plan by running it on labels in place of values. It shares no reasoning with the planner.

Every element of every activation has a label of its own. Each byte of the arena holds the label of what was last put
there, and every read must find the labels that it expects.
"""

import math
from itertools import combinations, pairwise

import numpy as np

from tinyq.errors import ToolError
from tinyq.graph import Array, Node, Tensor
from tinyq.payload import Place
from tinyq.plan.plan import Compute, Move, Operand, Plan

_NOISE = 0


class UnsafePlan(ToolError):
    def __init__(self, where: object, fault: str) -> None:
        super().__init__(f"the memory plan is unsafe at {where}: {fault}. This is a fault in tinyq; please report it")


def check_plan(plan: Plan) -> None:
    machine = _Machine(plan)
    for tensor, place in zip(plan.graph.inputs, plan.inputs, strict=True):
        machine.write("the start", _whole(tensor, place))
    for action in plan.actions:
        if isinstance(action, Move):
            machine.move(action)
        else:
            machine.compute(action)
    for tensor, place in zip(plan.graph.outputs, plan.outputs, strict=True):
        machine.read("the end", _whole(tensor, place))
    for node, rows in machine.rows_done.items():
        if rows != node.row_count:
            raise UnsafePlan(node.layer, f"only {rows} of its {node.row_count} rows are computed")
    _check_state_order(plan)
    _check_kept_scratch(plan)


def _whole(tensor: Tensor, place: Place) -> Operand:
    return Operand(tensor, range(tensor.nbytes), place.offset)


def _check_state_order(plan: Plan) -> None:
    positions = {node: position for position, node in enumerate(plan.graph.nodes)}
    last_read: dict[Tensor, int] = {}
    last_written: dict[Tensor, int] = {}
    for node in (action.node for action in plan.actions if isinstance(action, Compute)):
        for tensor in (tensor for tensor in node.inputs + node.outputs if tensor.is_state):
            is_write = tensor in node.outputs
            if positions[node] < max(last_written.get(tensor, 0), last_read.get(tensor, 0) if is_write else 0):
                raise UnsafePlan(node.layer, f"{tensor} is used out of order")
            latest = last_written if is_write else last_read
            latest[tensor] = max(latest.get(tensor, 0), positions[node])


def _check_kept_scratch(plan: Plan) -> None:
    for before, call in pairwise([None, *plan.actions]):
        if isinstance(call, Compute) and call.is_set_up:
            left = (before.kernel, before.scratch.start) if isinstance(before, Compute) else None
            if left != (call.kernel, call.scratch.start):
                raise UnsafePlan(call.node.layer, "it relies on scratch that the call before did not leave")


class _Machine:
    def __init__(self, plan: Plan) -> None:
        graph = plan.graph
        self.rows_done = dict.fromkeys(plan.kernels, 0)
        self.first_labels: dict[Tensor, int] = {}
        count = 1
        for tensor in (*graph.inputs, *(tensor for node in plan.kernels for tensor in node.outputs)):
            self.first_labels[tensor], count = count, count + tensor.size
        self.arena = np.full(plan.arena_bytes, _NOISE, np.min_scalar_type(count))
        self.view_labels: dict[Tensor, Array] = {}
        for node in graph.nodes:
            if node not in plan.kernels:
                self._label_view(node)

    def _label_view(self, node: Node) -> None:
        if not node.op.aliases(node) or not all(tensor.is_activation for tensor in node.inputs + node.outputs):
            raise UnsafePlan(node.layer, "it is never computed")
        inputs = [self._labels(tensor, range(tensor.size)).reshape(1, *tensor.shape) for tensor in node.inputs]
        for tensor, labels in zip(node.outputs, node.op.evaluate(node, inputs), strict=True):
            self.view_labels[tensor] = labels.ravel()

    def _labels(self, tensor: Tensor, elements: range) -> Array:
        if tensor in self.view_labels:
            return self.view_labels[tensor][elements.start : elements.stop]
        first = self.first_labels[tensor]
        return np.arange(first + elements.start, first + elements.stop, dtype=self.arena.dtype)

    def _byte_labels(self, operand: Operand) -> Array:
        size = operand.tensor.dtype.itemsize
        return self._labels(operand.tensor, range(operand.span.start // size, operand.span.stop // size)).repeat(size)

    def _bytes(self, where: object, address: int | None, size: int) -> Array:
        if address is None or address < 0 or address + size > len(self.arena):
            raise UnsafePlan(where, f"{size} bytes at {address} lie outside the arena")
        return self.arena[address : address + size]

    def read(self, where: object, operand: Operand) -> None:
        if not np.array_equal(self._bytes(where, operand.address, len(operand.span)), self._byte_labels(operand)):
            raise UnsafePlan(where, f"{operand.tensor} has been overwritten, or is not yet written")

    def write(self, where: object, operand: Operand) -> None:
        self._bytes(where, operand.address, len(operand.span))[:] = self._byte_labels(operand)

    def move(self, move: Move) -> None:
        if any(number % 4 for number in (move.source, move.destination, move.size)):
            raise UnsafePlan(move.node.layer, "a copy is not of whole words")
        source = self._bytes(move.node.layer, move.source, move.size)
        self._bytes(move.node.layer, move.destination, move.size)[:] = source.copy()

    def compute(self, call: Compute) -> None:
        node, where = call.node, call.node.layer
        if call.rows.start != self.rows_done[node]:
            raise UnsafePlan(where, f"row {call.rows.start} is computed out of turn")
        self.rows_done[node] = call.rows.stop
        _check_operands(call)
        _check_overlaps(call)
        accumulated = [
            operand
            for slot, operand in enumerate(call.outputs)
            if call.rows.start and node.rows and node.rows.outputs[slot] is None
        ]
        for operand in (*call.inputs, *accumulated):
            if operand.tensor.is_activation:
                self.read(where, operand)
        if call.scratch:
            self._bytes(where, call.scratch.start, len(call.scratch))[:] = _NOISE
        for operand in call.outputs:
            if operand.tensor.is_activation:
                self.write(where, operand)


def _check_operands(call: Compute) -> None:
    node, operands = call.node, call.inputs + call.outputs
    uses = node.rows.inputs + node.rows.outputs if node.rows else (None,) * len(operands)
    for tensor, use, operand in zip(node.inputs + node.outputs, uses, operands, strict=True):
        row_bytes = tensor.nbytes // (use.rows if use else 1)
        rows = use.span(call.rows) if use else range(1)
        if operand.tensor is not tensor or operand.span != range(rows.start * row_bytes, rows.stop * row_bytes):
            raise UnsafePlan(node.layer, f"it is given the wrong part of {tensor}")
        if (operand.address or 0) % max(tensor.dtype.itemsize, math.gcd(row_bytes, 4) if use and use.rows > 1 else 4):
            raise UnsafePlan(node.layer, f"{tensor} is misaligned")
    if len(call.scratch) < call.kernel.scratch_bytes(len(call.rows)) or call.scratch.start % 4:
        raise UnsafePlan(node.layer, "its scratch is too small or misaligned")


def _check_overlaps(call: Compute) -> None:
    """A kernel may do its reads and writes in any order, so within a call they must not meet."""

    def extent(operand: Operand) -> range:
        return range(0) if operand.address is None else range(operand.address, operand.address + len(operand.span))

    def is_in_place(slot: int) -> bool:
        source, result = call.inputs[slot], call.outputs[0]
        alike = (source.tensor.dtype, source.tensor.shape) == (result.tensor.dtype, result.tensor.shape)
        is_whole = len(call.rows) == call.node.row_count
        return call.kernel.in_place and is_whole and source.address == result.address and (slot == 0 or alike)

    written = [*map(extent, call.outputs), call.scratch]
    pairs = list(combinations(written, 2))
    for slot, operand in enumerate(call.inputs):
        pairs += [(extent(operand), other) for other in written[is_in_place(slot) :]]
    if any(max(a.start, b.start) < min(a.stop, b.stop) for a, b in pairs):
        raise UnsafePlan(call.node.layer, "it writes over its own operands")
