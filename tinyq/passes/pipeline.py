"""The order of the passes."""

from functools import partial

from tinyq.graph import Graph
from tinyq.passes.clamps import fold_clamps
from tinyq.passes.constant_channels import fold_constant_channels
from tinyq.passes.filter_forms import restate_filters
from tinyq.passes.float_rules import split_float_rules
from tinyq.passes.folding import fold_constants, remove_dead_nodes
from tinyq.passes.layout import absorb_movement
from tinyq.passes.shared_formulas import share_products
from tinyq.passes.shared_weights import share_weights
from tinyq.passes.tabulation import find_pair_forms, tabulate_unary_maps
from tinyq.passes.thresholds import quantize_by_thresholds
from tinyq.passes.unread_channels import remove_unread_channels
from tinyq.passes.wide_weights import narrow_weights


def optimize_graph(graph: Graph, lanes: int = 4) -> Graph:
    """A graph with the same inputs, outputs and state that computes the same bits with less work.

    A tensor that keeps its values keeps its identity, and one that keeps some of its channels has a `subset`.
    Channels are removed only in multiples of `lanes`.
    """
    for rewrite in (
        fold_constants,
        tabulate_unary_maps,
        find_pair_forms,
        fold_clamps,
        absorb_movement,
        restate_filters,
        fold_constant_channels,
        partial(remove_unread_channels, lanes=lanes),
        partial(narrow_weights, lanes=lanes),
        share_weights,
        share_products,
        split_float_rules,
        quantize_by_thresholds,
    ):
        graph = remove_dead_nodes(rewrite(graph))
    return graph
