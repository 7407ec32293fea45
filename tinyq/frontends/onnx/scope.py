"""What a translation works with: the values of the graph so far, and one node's share of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tinyq.frontends.network import Recorder, floats
from tinyq.frontends.onnx.layout import View, laid_out
from tinyq.graph import Array, Quantization, Shape, Tensor, constant
from tinyq.layers.blockers import FIX_SHAPES, REPLACE_LAYER, Refusal, require
from tinyq.layers.builder import resolve_axis
from tinyq.ops.movement import with_rank


@dataclass(frozen=True, eq=False)
class Known:
    """A constant. One that was dequantized has, for each element, the scale of which it is a whole multiple."""

    values: Array
    scales: Array | None = None

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def moved(self, move: Callable[[Array], Array]) -> "Known":
        return Known(move(self.values), None if self.scales is None else move(self.scales))

    def times(self, factor: np.float32) -> "Known":
        return Known(self.values * factor, self.scales * abs(factor) if self.scales is not None and factor else None)

    def tensor(self, name: str, channel_axis: int | None = None) -> Tensor:
        """Floats keep their scales as a note, if those differ along no axis but the channels'."""
        if self.values.dtype.kind in "iub":
            return constant(name, np.array(self.values, order="C"))
        tensor = floats(self.values, name)
        if self.scales is None or not self.values.size:
            return tensor
        rows = self.scales[None] if channel_axis is None else np.moveaxis(self.scales, channel_axis, 0)
        rows = rows.reshape(len(rows), -1)
        if (rows != rows[:, :1]).any():
            return tensor
        return replace(tensor, quantization=Quantization(tuple(rows[:, 0].tolist()), 0, channel_axis or 0))


Value = View | Known


def largest_view(values: Sequence[Value]) -> View:
    """Of an operator's computed operands, the one that would cost most to move, so the others take its order."""
    return max((value for value in values if isinstance(value, View)), key=lambda view: view.tensor.size)


@dataclass(frozen=True)
class Call:
    """One node's inputs, with None for those left out, and its attributes."""

    r: Recorder
    inputs: Sequence[Value | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    output_count: int = 1

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def expect(self, name: str, default: Any, *others: Any) -> Any:
        found, allowed = self.get(name, default), (default, *others)
        require(found in allowed, f"{name} is {' or '.join(map(str, allowed))}", found, REPLACE_LAYER)
        return found

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def value(self, position: int = 0) -> Value:
        if (value := self.optional(position)) is None:
            raise Refusal(f"the operator has an input {position}", "none")
        return value

    def values(self) -> list[Value]:
        return list(map(self.value, range(len(self.inputs))))

    def view(self, position: int = 0) -> View:
        value = self.value(position)
        if not isinstance(value, View):
            raise Refusal(f"input {position} is computed at run time", "a constant", REPLACE_LAYER)
        return value

    def known(self, position: int, what: str) -> Known:
        value = self.value(position)
        if isinstance(value, View):
            raise Refusal(f"the {what} must be constant", "one computed at run time", FIX_SHAPES)
        return value

    def array(self, position: int, what: str, default: Any = None) -> Array:
        """An input that older versions of the operator have as an attribute is found under that name."""
        if self.optional(position) is None and self.get(what, default) is not None:
            return np.asarray(self.get(what, default))
        return self.known(position, what).values

    def integers(self, position: int, what: str, default: Sequence[int] | None = None) -> list[int]:
        return [int(value) for value in self.array(position, what, default).ravel()]

    def axis(self, default: int | None = None) -> int:
        return resolve_axis(self.get("axis", default), len(self.value().shape))

    def laid_out(self, value: Value, axes: Sequence[int]) -> Tensor:
        """An operand that has fewer axes gains leading ones, as in broadcasting."""
        shape = with_rank(value.shape, len(axes))
        if isinstance(value, View):
            return laid_out(self.r, value.reshaped(shape), axes)
        return value.moved(lambda array: array.reshape(shape).transpose(axes)).tensor(f"{self.r.layer.name}/constant")


Translate = Callable[[Call], Value | Sequence[Value]]
