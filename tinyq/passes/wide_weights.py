"""Restates filters whose weights outgrew an int8 when their zero point was taken off, so that tuned kernels take them.

A zero point lies near the middle, so only a few outliers are wide. A wide weight is the sum of two or three int8s. A
convolution thus reads the channels that have one again, with the remainders. A depthwise filter has no room for that,
so a small convolution works those channels out apart, and they replace its own.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tinyq.graph import Array, Graph, Node, Tensor, constant
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.indexing import PutChannels
from tinyq.ops.movement import Concatenate, Reshape, Take

_MOST_UNGROUPED = 4  # channels of a depthwise filter that one plain convolution does faster than a group for each


def _parts(weights: Array) -> Array:
    """Three int8 arrays that add up to the weights."""
    first = weights.clip(-128, 127)
    second = (weights - first).clip(-128, 127)
    return np.array([first, second, weights - first - second], np.int8)


def _image(node: Node, op: Filter, channels: int) -> Tensor:
    image = node.inputs[0]
    return Tensor(
        f"{image.name}/again", (op.window.y.size, op.window.x.size, channels), image.dtype, image.quantization
    )


def _taken(node: Node, op: Filter, channels: list[int]) -> list[Node]:
    whole, part = _image(node, op, op.window.channels), _image(node, op, len(channels))
    return [
        Node(Reshape(), node.inputs[:1], (whole,), node.layer),
        Node(Take(2, tuple(channels)), (whole,), (part,), node.layer),
    ]


def _reading(node: Node, op: Filter, image: Tensor, weights: Array) -> Node:
    op = replace(op, window=replace(op.window, channels=image.shape[2]))
    return replace(node, op=op, inputs=(image, constant(node.inputs[1].name, weights), node.inputs[2]))


def _convolution(node: Node, op: Convolution, parts: Array, lanes: int) -> Iterator[Node]:
    numbers, channels = np.nonzero(parts[1:].any(axis=(1, 2, 3)))
    spare = -(op.window.channels + len(channels)) % lanes if op.window.channels % lanes == 0 else 0
    remainders = np.moveaxis(parts[numbers + 1, ..., channels], 0, -1)
    weights = np.pad(np.concatenate([parts[0], remainders], axis=3), ((0, 0), (0, 0), (0, 0), (0, spare)))
    yield from (taking := _taken(node, op, [*channels.tolist(), *[0] * spare]))
    image, pixels = _image(node, op, weights.shape[3]), op.window.y.size * op.window.x.size
    yield Node(Concatenate(pixels), tuple(own.output for own in taking), (image,), node.layer)
    yield _reading(node, op, image, weights)


def _depthwise(node: Node, op: Depthwise, parts: Array) -> Iterator[Node]:
    (_, weights, bias), output, window = node.inputs, node.output, op.window
    wide, depth = np.flatnonzero(parts[1].any(axis=(0, 1, 2))), 2 + int(parts[2].any())
    filters, groups = parts[:depth, 0][..., wide].swapaxes(0, 3), len(wide)
    if groups <= _MOST_UNGROUPED:
        blocks = filters[:, :, :, None] * np.eye(groups, dtype=np.int8)[:, None, None, :, None]
        filters, groups = blocks.reshape(*filters.shape[:3], -1), 1
    yield from (taking := _taken(node, op, (wide // op.multiplier).repeat(depth).tolist()))
    rows, columns = window.y.output_size, window.x.output_size
    apart = Tensor(f"{output.name}/apart", (rows, columns, len(wide)), output.dtype, output.quantization)
    side = Convolution(window, op.input_zero_point, op.requantization and op.requantization.select(wide), groups)
    operands = (*node.inputs[:2], constant(bias.name, np.asarray(bias.data)[wide]))
    yield _reading(Node(side, operands, (apart,), node.layer), side, taking[1].output, np.ascontiguousarray(filters))
    rest = replace(output, name=f"{output.name}/rest", file_index=None, subset=None)
    yield Node(op, (node.inputs[0], constant(weights.name, parts[0]), bias), (rest,), node.layer)
    yield Node(PutChannels(rows, bias.size, tuple(wide.tolist())), (rest, apart), node.outputs, node.layer)


def _restated(node: Node, lanes: int) -> Iterator[Node]:
    op = node.op
    if not isinstance(op, Filter) or node.inputs[1].dtype != np.int16 or not node.inputs[2].is_constant:
        yield node
        return
    parts = _parts(np.asarray(node.inputs[1].data))
    if not parts[1].any():  # the channels that had them were removed
        yield replace(node, inputs=(node.inputs[0], constant(node.inputs[1].name, parts[0]), node.inputs[2]))
    elif isinstance(op, Depthwise):
        yield from _depthwise(node, op, parts)
    else:
        assert isinstance(op, Convolution)
        yield from _convolution(node, op, parts, lanes) if op.groups == 1 else [node]


def narrow_weights(graph: Graph, lanes: int) -> Graph:
    return graph.rewritten(lambda node: _restated(node, lanes))
