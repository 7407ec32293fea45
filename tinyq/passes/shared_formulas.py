"""Makes one formula of many that differ only in their numbers, which become operands. Their layers then share code."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import DTypeLike

from tinyq.formula.expression import Expr, Formula, Parameter, clamp
from tinyq.formula.facts import Bounds
from tinyq.formula.fixed_point import doubling_high_multiply
from tinyq.graph import Array, Graph, Node, constant
from tinyq.ops.elementwise import Map, ScaledProduct
from tinyq.ops.requantization import Requantization, Rule

_FEWEST_SHARERS = 12
_PLAIN_BOUND = 2**30


@dataclass
class Operands:
    """Collects a formula's parameters: first those that vary, and then those whose values are known."""

    parameters: list[Parameter] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)

    def varying(self, name: str, dtype: DTypeLike, bounds: Bounds | None = None) -> Expr:
        self.parameters.append(Parameter(np.dtype(dtype), (), name, bounds))
        return self.parameters[-1]

    def known(self, name: str, values: Array | int, bounds: Bounds | None, dtype: DTypeLike = np.int32) -> Expr:
        self.constants[name] = np.atleast_1d(values).astype(dtype)
        return self.varying(name, dtype, bounds)

    def scaled(self, total: Expr, scaling: Requantization | None, sum_type: DTypeLike, largest: int) -> Expr:
        """The requantization of an int32 that is no larger than `largest`."""
        if scaling is None:
            return total.cast(sum_type)
        if scaling.rule is Rule.FIXED and scaling.exponents.max() < 0 and largest < _PLAIN_BOUND:
            product = doubling_high_multiply(total, self.known("multiplier", scaling.multipliers, None))
            return self._rounded(product + (product >> 31), -scaling.exponents, scaling)
        if scaling.rule is Rule.FIXED_WIDE and scaling.operands["right"].min() > 16:
            # The product less its last 16 bits, from the sum's halves, so that nothing needs 64 bits.
            multiplier = self.known("multiplier", scaling.operands["multiplier"], (0, 0x7FFF), np.int16).cast(np.int32)
            product = (total >> 16) * multiplier + ((total & 0xFFFF) * multiplier >> 16)
            return self._rounded(product, scaling.operands["right"] - 16, scaling)
        tables = [self.known(name, table, None, table.dtype) for name, table in scaling.operands.items()]
        return scaling.requantized(total.cast(sum_type), *tables)

    def _rounded(self, product: Expr, right: Array, scaling: Requantization) -> Expr:
        """The shift stops one bit short, where one addition brings both the rounding's half and the zero point."""
        shift = self.known("shift", right - 1, (0, 31), np.uint8).cast(np.int32)
        offset = self.known("offset", 2 * scaling.zero_point + 1, (-(2**17), 2**17))
        return clamp((product >> shift) + offset >> 1, scaling.low, scaling.high).cast(scaling.dtype)

    def map(self, result: Expr) -> Map:
        return Map(Formula(tuple(self.parameters), (result,)))


def _product(node: Node) -> ScaledProduct | None:
    meaning = node.op.meaning if isinstance(node.op, Map) else None
    is_plain = all((each.dtype, each.shape) == (np.int8, node.output.shape) for each in node.inputs)
    return meaning if isinstance(meaning, ScaledProduct) and is_plain else None


def _restated(node: Node, product: ScaledProduct) -> Node:
    operands = Operands()
    a, b = (operands.varying(name, np.int8).cast(np.int32) for name in "ab")
    zero_a, zero_b = (operands.known(f"zero{i}", zero, (-128, 127)) for i, zero in enumerate(product.zero_points))
    result = operands.scaled((a - zero_a) * (b - zero_b), product.requantization, np.int32, 255 * 255)
    numbers = (constant(f"{node.output.name}/{name}", value) for name, value in operands.constants.items())
    return replace(node, op=operands.map(result), inputs=(*node.inputs, *numbers))


def share_products(graph: Graph) -> Graph:
    """For the gates of an unrolled recurrent layer, where every step has scales of its own."""
    products = {node: product for node in graph.nodes if (product := _product(node))}
    kinds = {
        (node.output.size, each.zero_points, each.requantization.scales[0], each.requantization.zero_point)
        for node, each in products.items()
    }
    sharers = Counter(size for size, *_ in kinds)
    restated = {n: _restated(n, each) for n, each in products.items() if sharers[n.output.size] >= _FEWEST_SHARERS}
    return replace(graph, nodes=tuple(restated.get(node, node) for node in graph.nodes))
