"""Makes one node of a filter and the look-up after it, for the back end that can do both in one pass."""

from dataclasses import replace

import numpy as np

from tinyq.backends import tuned_kernels
from tinyq.graph import Graph, Node
from tinyq.ops.convolution import Filter, FilterAndLookup
from tinyq.ops.elementwise import Lookup
from tinyq.targets import BackEnd, Target

_FEWEST_OUTPUTS = 1024  # to be worth a copy of the table, and its place on the stack


def fuse_lookups(graph: Graph, target: Target) -> Graph:
    if target.back_ends[:1] != (BackEnd.ARM_DSP,):
        return graph
    nodes = {node: node for node in graph.nodes}
    for lookup in graph.nodes:
        if (node := _filter_before(lookup, graph)) and tuned_kernels(node, target):
            assert isinstance(node.op, Filter) and isinstance(lookup.op, Lookup)
            nodes[node] = replace(node, op=FilterAndLookup(node.op, lookup.op.table), outputs=lookup.outputs)
            del nodes[lookup]
    return replace(graph, nodes=tuple(nodes.values()))


def _filter_before(lookup: Node, graph: Graph) -> Node | None:
    """If this is a look-up of int8s, and nothing else needs what it reads."""
    if not isinstance(lookup.op, Lookup):
        return None
    between, result = lookup.inputs[0], lookup.output
    node = graph.producers.get(between)
    is_private = between not in graph.outputs and graph.consumers.get(between) == [lookup]
    is_alike = between.dtype == result.dtype == np.int8 and between.shape == result.shape and result.is_activation
    is_wanted = is_private and is_alike and result.size >= _FEWEST_OUTPUTS
    if not is_wanted or not node or not isinstance(node.op, Filter):
        return None
    # The table is stored with the weights, so layers that share those could then no longer do so.
    return node if graph.consumers[node.inputs[1]] == [node] else None
