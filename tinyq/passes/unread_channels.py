"""Removes the channels that no weight reads.

Operators that treat channels separately tie their tensors into a bundle, which keeps one set of channels. Convolutions
write bundles and read them; any other use of a tensor makes its bundle keep everything.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tinyq.formula.expression import BOOL
from tinyq.graph import Array, Graph, Node, Operator, Subset, Tensor, constant
from tinyq.ops.convolution import Convolution, Depthwise, Filter
from tinyq.ops.elementwise import Map
from tinyq.ops.movement import Reshape
from tinyq.ops.pooling import Pool
from tinyq.ops.reduction import Accumulation
from tinyq.passes.constant_channels import owns_weights


@dataclass(eq=False)
class _Bundle:
    """Element i of each of its tensors belongs to channel i % len(kept)."""

    kept: Array
    tensors: list[Tensor]

    def spread(self, length: int) -> Array:
        """The positions kept along an axis that holds a whole number of pixels."""
        return np.flatnonzero(np.tile(self.kept, length // len(self.kept)))


_Bundles = dict[Tensor, _Bundle]


def _is_mixer(node: Node, graph: Graph) -> bool:
    return isinstance(node.op, Convolution) and node.op.groups == 1 and owns_weights(node, graph)


def _tied_inputs(node: Node, graph: Graph, channels: int) -> list[Tensor]:
    """The inputs whose channel c affects only the output's channel c. None if the operator mixes channels."""
    op = node.op
    if isinstance(op, Map):
        is_plain = all(term.dtype != BOOL for term in op.formula.parameters + op.formula.results)
        tied = [tensor for tensor in node.inputs if not tensor.is_constant and tensor.shape[-1:] > (1,)]
        return tied if is_plain and len(node.outputs) == 1 else []
    is_tied = (
        isinstance(op, Reshape)
        or (isinstance(op, Pool) and op.window.channels == channels)
        or (isinstance(op, Accumulation) and op.inner % channels == 0)
        or (
            isinstance(op, Depthwise)
            and op.window.channels == node.inputs[2].size == channels
            and owns_weights(node, graph)
        )
    )
    return [node.inputs[0]] if is_tied else []


def _can_narrow(tensor: Tensor, channels: int) -> bool:
    return tensor.is_activation and tensor.subset is None and bool(tensor.shape) and tensor.shape[-1] % channels == 0


def _merge(bundles: _Bundles, first: _Bundle, second: _Bundle) -> None:
    small, large = sorted((first, second), key=lambda bundle: len(bundle.tensors))
    if small is not large:
        large.tensors += small.tensors
        bundles.update(dict.fromkeys(small.tensors, large))


def _find_bundles(graph: Graph) -> _Bundles:
    bundles: _Bundles = {}
    whole = list(graph.outputs)
    for node in graph.nodes:
        widths = [len(bundles[tensor].kept) for tensor in node.inputs if tensor in bundles]
        narrowed: list[Tensor] = []
        if _is_mixer(node, graph):
            if _can_narrow(node.output, node.inputs[2].size):
                bundles[node.output] = _Bundle(np.zeros(node.inputs[2].size, bool), [node.output])
            narrowed = [node.inputs[0]] if widths and node.inputs[1].shape[3] % widths[0] == 0 else []
        elif widths and (tied := _tied_inputs(node, graph, channels := max(widths))):
            are_alike = all(tensor in bundles and len(bundles[tensor].kept) == channels for tensor in tied)
            if are_alike and _can_narrow(node.output, channels):
                narrowed = tied
                bundles[node.output] = _Bundle(np.zeros(channels, bool), [node.output])
                for tensor in tied:
                    _merge(bundles, bundles[tensor], bundles[node.output])
        whole += [tensor for tensor in node.inputs if tensor not in narrowed]
    for tensor in whole:
        if tensor in bundles:
            bundles[tensor].kept[:] = True
    return bundles


def _fill_lanes(kept: Array, weight_counts: Array, lanes: int) -> None:
    """Tuned kernels want whole sets of lanes. Channels that read nothing are the cheapest to keep."""
    spare = np.flatnonzero(~kept)
    missing = -kept.sum() % lanes if kept.any() else lanes
    kept[spare[np.argsort(weight_counts[spare], kind="stable")][:missing]] = True


def _mark_read_channels(graph: Graph, bundles: _Bundles, lanes: int) -> None:
    """Sweeps backwards until nothing changes: a residual bundle may be read by the layers that write it."""
    mixers = [node for node in reversed(graph.nodes) if _is_mixer(node, graph)]
    distinct = set(bundles.values())
    for fills_words in (False, True):
        count = -1
        while count != (count := sum(bundle.kept.sum() for bundle in distinct)):
            for node in mixers:
                weights = np.asarray(node.inputs[1].data)
                if written := bundles.get(node.output):
                    if fills_words:
                        _fill_lanes(written.kept, np.count_nonzero(weights, axis=(1, 2, 3)), lanes)
                    weights = weights[written.kept]
                if (read := bundles.get(node.inputs[0])) and not read.kept.all():
                    read.kept |= weights.reshape(-1, len(read.kept)).any(axis=0)


def _taken(tensor: Tensor, bundle: _Bundle | None, axis: int) -> Tensor:
    if bundle is None or tensor.data is None:
        return tensor
    return constant(tensor.name, tensor.data.take(bundle.spread(tensor.shape[axis]), axis))


def _narrow_node(node: Node, read: _Bundle | None, written: _Bundle | None) -> tuple[Operator, list[Tensor]]:
    op, inputs = node.op, list(node.inputs)
    if isinstance(op, Filter | Pool) and read:
        op = replace(op, window=replace(op.window, channels=len(read.spread(op.window.channels))))
    if isinstance(op, Filter):
        weights = _taken(inputs[1], read, 3)
        inputs[1:] = (
            _taken(weights, written, 0) if isinstance(op, Convolution) else weights,
            _taken(inputs[2], written, -1),
        )
        if written and op.requantization:
            op = replace(op, requantization=op.requantization.select(written.kept))
    elif isinstance(op, Accumulation) and read:
        op = replace(op, inner=len(read.spread(op.inner)))
    elif isinstance(op, Map):
        inputs = [_taken(tensor, written, -1) if tensor.shape[-1:] > (1,) else tensor for tensor in inputs]
    return op, inputs


def remove_unread_channels(graph: Graph, lanes: int) -> Graph:
    bundles = _find_bundles(graph)
    _mark_read_channels(graph, bundles, lanes)
    bundles = {tensor: bundle for tensor, bundle in bundles.items() if not bundle.kept.all()}
    narrow = {}
    for tensor, bundle in bundles.items():
        subset = Subset(tensor, tuple(bundle.spread(tensor.shape[-1]).tolist()))
        narrow[tensor] = replace(
            tensor, shape=(*tensor.shape[:-1], len(subset.channels)), file_index=None, subset=subset
        )
    nodes = []
    for node in graph.nodes:
        if any(tensor in bundles for tensor in node.inputs + node.outputs):
            op, inputs = _narrow_node(node, bundles.get(node.inputs[0]), bundles.get(node.output))
            node = Node(
                op, tuple(narrow.get(t, t) for t in inputs), (narrow.get(node.output, node.output),), node.layer
            )
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
