"""Lets operators read past the reshapes, transposes and pads before them. What is left unread is removed later."""

import math
from dataclasses import replace

import numpy as np

from tinyq.graph import Array, Graph, Node, Tensor, constant
from tinyq.ops.convolution import Convolution, Filter
from tinyq.ops.movement import Pad, Reshape, Strided, c_order_strides
from tinyq.ops.pooling import MaxPool, Pool
from tinyq.ops.product import MatrixProduct
from tinyq.ops.reduction import Accumulation, Reduction
from tinyq.ops.window import Window
from tinyq.passes.constant_channels import owns_weights


def _reading(node: Node, source: Tensor, **changes: object) -> Node:
    op = replace(node.op, **changes) if changes else node.op  # type: ignore[type-var]
    return replace(node, op=op, inputs=(source, *node.inputs[1:]))


def _past_reshape(node: Node, reshape: Node) -> Node | None:
    """These families see their first input as flat."""
    is_flat = isinstance(node.op, Filter | Pool | Reduction | Strided | Reshape)
    return _reading(node, reshape.inputs[0]) if is_flat else None


def _padded_window(window: Window, pad: Pad, shape: tuple[int, ...]) -> Window | None:
    """The window over the pad's input, where the pad adds only rows and columns that windows can stand for."""
    axes = {"y": window.y, "x": window.x}
    for k, (before, after) in enumerate(pad.widths):
        if before or after:
            place = (math.prod(shape[:k]), shape[k])
            name = {(1, window.y.size): "y", (window.y.size, window.x.size): "x"}.get(place)
            if name is None:
                return None
            axes[name] = replace(axes[name], size=shape[k] - before - after, pad=axes[name].pad + before)
    fits = all(max(axis.pad, axis.pad_after) < axis.reach for axis in axes.values())
    return Window(axes["y"], axes["x"], window.channels) if fits else None


def _past_pad(node: Node, pad: Node) -> Node | None:
    op = node.op
    assert isinstance(pad.op, Pad)
    if not isinstance(op, Filter | MaxPool):
        return None
    is_neutral = pad.op.value == op.input_zero_point if isinstance(op, Filter) else pad.op.value <= op.low
    window = _padded_window(op.window, pad.op, pad.output.shape) if is_neutral else None
    return _reading(node, pad.inputs[0], window=window) if window else None


def _reduction_past(node: Node, op: Accumulation, source: Tensor, order: Array) -> Node | None:
    """The same groups of elements may lie along one axis of the source."""
    groups = np.sort(order.reshape(op.outer, op.extent, op.inner), axis=1).transpose(0, 2, 1).reshape(-1, op.extent)
    inner = int(groups[0, 1] - groups[0, 0]) if op.extent > 1 else 0
    if inner == 0 or source.size % (op.extent * inner) or source.dtype.kind == "f":  # floats must keep their order
        return None
    plain = np.arange(source.size).reshape(-1, op.extent, inner)
    is_same = np.array_equal(plain.transpose(0, 2, 1).reshape(-1, op.extent), groups)
    return _reading(node, source, outer=len(plain), inner=inner) if is_same else None


def _past_transpose(node: Node, transpose: Node, graph: Graph) -> Node | None:
    op, source, order = node.op, transpose.inputs[0], transpose.op
    assert isinstance(order, Strided)
    if source.size != transpose.output.size:
        return None
    if isinstance(op, Strided) and node.output.size == source.size:
        is_undone = np.array_equal(order.indices()[op.indices()], np.arange(source.size))
        return replace(node, op=Reshape(), inputs=(source,)) if is_undone else None
    if isinstance(op, Accumulation):
        return _reduction_past(node, op, source, order.indices())
    if (
        isinstance(op, Convolution)
        and op.groups == 1
        and op.window.channels == source.size
        and owns_weights(node, graph)
    ):
        _, weights, bias = node.inputs
        indices = order.indices()
        if len(np.unique(indices)) == source.size:
            reordered = constant(weights.name, np.asarray(weights.data)[..., np.argsort(indices)], weights.quantization)
            return replace(node, inputs=(source, reordered, bias))
    return None


def _past(node: Node, producer: Node, graph: Graph) -> Node | None:
    if producer.inputs[0].is_state:  # it may have changed since
        return None
    if isinstance(producer.op, Reshape):
        return _past_reshape(node, producer)
    if isinstance(producer.op, Pad):
        return _past_pad(node, producer)
    return _past_transpose(node, producer, graph) if isinstance(producer.op, Strided) else None


def _view_past(view: Strided, movement: Node) -> Strided | None:
    """The view of a movement's input that reads the same elements, if there is one."""
    if movement.inputs[0].is_state or not isinstance(movement.op, Reshape | Strided):
        return None
    if isinstance(movement.op, Reshape):
        return view
    indices = movement.op.indices()[view.indices()]
    axes = zip(view.shape, c_order_strides(view.shape), strict=True)
    strides = tuple(int(indices[step] - indices[0]) if size > 1 else 0 for size, step in axes)
    found = Strided(int(indices[0]), view.shape, strides)
    return found if np.array_equal(found.indices(), indices) else None


def _product_past(node: Node, op: MatrixProduct, producers: dict[Tensor, Node]) -> Node:
    inputs, views = list(node.inputs), list(op.views)
    for side in range(2):
        while (producer := producers.get(inputs[side])) and (view := _view_past(views[side], producer)):
            inputs[side], views[side] = producer.inputs[0], view
    return replace(node, op=replace(op, views=(views[0], views[1])), inputs=tuple(inputs))


def absorb_movement(graph: Graph) -> Graph:
    producers: dict[Tensor, Node] = {}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, MatrixProduct):
            node = _product_past(node, node.op, producers)
        while node.inputs and (producer := producers.get(node.inputs[0])) and (past := _past(node, producer, graph)):
            node = past
        if node.inputs:
            producers.update((tensor, node) for tensor in node.outputs if tensor.is_activation)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
