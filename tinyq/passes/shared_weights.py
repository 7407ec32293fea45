"""Stores weights once where layers share them but not their scales, as the steps of an unrolled recurrent layer do.

A tuned kernel packs a layer's scales and biases among its weights, so each such layer would have a copy. Here they all
become one and the same filter, which gives plain sums. A map then applies what is each layer's own.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tinyq.formula.expression import Expr
from tinyq.graph import Array, Graph, Node, Tensor, constant
from tinyq.ops.convolution import Depthwise, Filter
from tinyq.ops.movement import Strided
from tinyq.ops.window import Axis
from tinyq.passes.float_rules import finished_by_map
from tinyq.passes.shared_formulas import Operands

_LEAST_SAVING_BYTES = 1024
_SHORTEST_SUM = 32  # over an image: storing shorter ones and loading them again would cost a large share of the time
_STEPS_AT_ONCE = 4  # enough rows for a kernel to reuse its weights, and little RAM


def _filter(node: Node) -> tuple[Filter, Array, Array]:
    """With a row of weights for each channel, and the bias."""
    op, (_, weights, bias) = node.op, node.inputs
    assert isinstance(op, Filter) and weights.data is not None and bias.data is not None
    rows = weights.data.swapaxes(0, 3) if isinstance(op, Depthwise) else weights.data
    return op, rows.reshape(bias.size, -1), bias.data.ravel()


def _shared_part(node: Node) -> Hashable | None:
    if not isinstance(node.op, Filter) or not all(tensor.is_constant for tensor in node.inputs[1:]):
        return None
    op, rows, _ = _filter(node)
    if op.window.output_pixels > 1 and rows.shape[1] < _SHORTEST_SUM:
        return None
    # Padding stands for the zero point, so another one would change the sums by less at the edges than in the middle.
    padding = op.input_zero_point if op.window.is_padded else None
    return type(op).__name__, node.inputs[0].dtype.name, padding, rows.shape, rows.tobytes()


def _start(node: Node) -> Hashable:
    op, _, bias = _filter(node)
    return op.input_zero_point, bias.tobytes()


def _largest_sum(node: Node) -> int:
    op, rows, bias = _filter(node)
    largest_input = abs(op.input_zero_point) - np.iinfo(node.inputs[0].dtype).min
    return int((abs(rows.astype(np.int64)).sum(axis=1) * largest_input + abs(bias.astype(np.int64))).max())


def _offsets(node: Node, usual: Node) -> Array:
    """What a layer's sums exceed the usual layer's by, on the same input."""
    (op, rows, bias), (usual_op, _, usual_bias) = _filter(node), _filter(usual)
    return (usual_op.input_zero_point - op.input_zero_point) * rows.sum(axis=1, dtype=np.int64) + bias - usual_bias


def _repays(sharers: Sequence[Node]) -> bool:
    """Layers that are equal throughout already share their table."""
    scalings = (_filter(node)[0].requantization for node in sharers)
    copies = len(
        {(_start(n), s and (s.scales.tobytes(), s.zero_point)) for n, s in zip(sharers, scalings, strict=True)}
    )
    return (copies - 1) * sharers[0].inputs[1].nbytes >= _LEAST_SAVING_BYTES


def _split(node: Node, usual: Node, largest: int, largest_offset: int) -> Iterator[Node]:
    """The sums start as the usual layer's do, and the map adds the difference."""
    (op, rows, bias), (usual_op, _, usual_bias) = _filter(node), _filter(usual)
    operands, weight_sums = Operands(), rows.sum(axis=1, dtype=np.int64)
    total: Expr = operands.varying("sums", np.int32, (-largest, largest))
    factor = usual_op.input_zero_point - op.input_zero_point
    if not np.array_equal(bias, usual_bias):
        total += operands.known("offsets", _offsets(node, usual), (-largest_offset, largest_offset))
    elif factor:  # the table of this difference is shared too
        most = int(abs(weight_sums).max())
        total += operands.known("weight_sums", weight_sums, (-most, most)) * operands.known("zero", factor, (-255, 255))
    result = operands.scaled(total, op.requantization, bias.dtype, largest + largest_offset)
    inputs = (*node.inputs[:2], constant(f"{node.inputs[1].name}/start", usual_bias.astype(np.int32)))
    raw = replace(node, op=replace(op, input_zero_point=usual_op.input_zero_point, requantization=None), inputs=inputs)
    return finished_by_map(raw, operands.map(result), operands.constants)


def _batches(graph: Graph, dense: Sequence[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """Dense layers that read one row after another of some tensor, with the node that picks the first row."""
    rows: dict[tuple[Tensor, int], tuple[Node, Node]] = {}
    for node in dense:
        pick, window = graph.producers.get(node.inputs[0]), _filter(node)[0].window
        is_row = pick and isinstance(pick.op, Strided) and pick.op.aliases(pick) and pick.inputs[0].is_activation
        if pick and is_row and window.is_pointwise and window.output_pixels == 1:
            rows.setdefault((pick.inputs[0], pick.op.aliases(pick)[0].offset), (pick, node))
    for source, offset in sorted(rows, key=lambda place: place[1]):
        if (source, offset) in rows:
            pick = rows[source, offset][0]
            batch: list[Node] = []
            while len(batch) < _STEPS_AT_ONCE and (source, offset) in rows:
                batch.append(rows.pop((source, offset))[1])
                offset += pick.output.nbytes
            yield from [(pick, batch)] * (len(batch) > 1)


def _together(pick: Node, raws: Sequence[Node]) -> Iterator[Node]:
    """One filter for the rows of all, and a view of its sums for each."""
    first, count, (op, _, bias) = raws[0], len(raws), _filter(raws[0])
    assert isinstance(pick.op, Strided)
    rows = Tensor(f"{pick.output.name}/rows", (count * pick.output.size,), pick.output.dtype)
    sums = Tensor(f"{first.output.name}/rows", (count, bias.size), first.output.dtype)
    yield Node(Strided(pick.op.offset, rows.shape, (1,)), pick.inputs, (rows,), pick.layer)
    taller = replace(op, window=replace(op.window, y=Axis(count, count)))
    yield Node(taller, (rows, *first.inputs[1:]), (sums,), first.layer)
    for row, raw in enumerate(raws):
        yield Node(Strided(row * bias.size, (bias.size,), (1,)), (sums,), raw.outputs, raw.layer)


def share_weights(graph: Graph) -> Graph:
    groups: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        if key := _shared_part(node):
            groups.setdefault(key, []).append(node)
    positions = {node: position for position, node in enumerate(graph.nodes)}
    parts: dict[Node, list[Node]] = {}
    for sharers in filter(_repays, groups.values()):
        starts = Counter(map(_start, sharers))
        usual = max(sharers, key=lambda node: starts[_start(node)])
        largest, largest_offset = _largest_sum(usual), max(int(abs(_offsets(node, usual)).max()) for node in sharers)
        if largest + largest_offset >= 2**31:
            continue
        parts |= {node: list(_split(node, usual, largest, largest_offset)) for node in sharers}
        for pick, batch in _batches(graph, sharers):
            raws = [parts[node].pop(0) for node in batch]
            parts[min(batch, key=positions.__getitem__)][:0] = _together(pick, raws)
    return graph.rewritten(lambda node: parts.get(node, [node]))
