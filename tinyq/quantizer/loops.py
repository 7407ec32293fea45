"""Finds the steps that are turns of one loop, however the loop was written or unrolled.

Filters with equal weights are the same layer. Any other step is known by its kind and by its way back to the nearest
such filter, which is the same in every turn.
"""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from tinyq.frontends.network import FILTERS, Network, Step, content
from tinyq.graph import Tensor
from tinyq.quantizer.channels import is_real


class _Way(NamedTuple):
    rank: tuple[int, int]  # minus the filter's turns, since the first may lack the state's filter; then the distance
    first: Step  # of the turns of the step that it leads through


def turns(network: Network) -> list[list[Step]]:
    """Each list has two steps or more."""
    weights = {s: (s.kind, content(s.inputs[1]), s.source.shape) for s in network.steps if s.kind in FILTERS}
    uses = Counter(weights.values())
    found: dict[Hashable, list[Step]] = {}
    ways: dict[Tensor, _Way] = {}
    for step in network.steps:
        known = [ways[tensor] for tensor in step.inputs if tensor in ways]
        if step in weights and uses[weights[step]] > 1:
            role, rank = weights[step], (-uses[weights[step]], 0)
        elif known and step not in weights:
            way = min(known, key=lambda way: way.rank)
            settings = tuple(content(tensor) for tensor in step.inputs if tensor.is_constant and not is_real(tensor))
            role, rank = (step.kind, (way.first, settings), step.output.shape), (way.rank[0], way.rank[1] + 1)
        else:
            continue
        found.setdefault(role, []).append(step)
        ways[step.output] = _Way(rank, found[role][0])
    return [steps for steps in found.values() if len(steps) > 1]


def beginnings(network: Network) -> set[Tensor]:
    """The outputs of the steps that read a constant, a loop's first state, where later turns read a tensor.

    Simplifying those would give the first turn scales, and so code, of its own.
    """
    return {step.output for steps in turns(network) for step in steps if len(step.variables) < len(steps[-1].variables)}
