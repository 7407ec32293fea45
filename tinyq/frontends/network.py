"""A model as a list of whole layers, before they become nodes: what ONNX is translated to, and what is quantized.

Steps have the kinds, operands and options of TFLite's operators, so images are channels last. There are three more:

- CURVE applies `function`, a formula of one float32.
- NORMALIZE gives each run along the last axis a mean of 0 and a variance of 1, then applies a gain and an offset.
- ROUND_TO rounds real values to those that an int8 with this `quantization` stands for.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tinyq.graph import NO_LAYER, Array, Layer, Tensor, constant
from tinyq.layers.builder import MAX_RANK, broadcast_shape, check_shape
from tinyq.layers.movement import with_axis
from tinyq.ops.movement import padded

FILTERS = frozenset({"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"})
RECTIFIERS = frozenset({"RELU", "RELU6", "RELU_N1_TO_1"})
# Each output is one of the inputs' values, or padding.
SELECTIONS = frozenset({
    "RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER", "PAD", "PADV2", "MIRROR_PAD", "CONCATENATION", "PACK",
    "MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "RESIZE_NEAREST_NEIGHBOR", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE",
    "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "REVERSE_V2", "BROADCAST_TO", "TILE",
})  # fmt: skip

BELOW_ALL = -1e38  # padding under this stands for minus infinity, as before a max pool


@dataclass(frozen=True, eq=False)
class Step:
    """A filter's inputs are always its source, weights and bias."""

    kind: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    options: Mapping[str, Any]
    layer: Layer

    @property
    def source(self) -> Tensor:
        return self.inputs[0]

    @property
    def activation(self) -> str:
        """The one that is fused into it."""
        return self.options.get("activation", "NONE")

    @property
    def variables(self) -> list[Tensor]:
        return [tensor for tensor in dict.fromkeys(self.inputs) if not tensor.is_constant]


@dataclass(frozen=True, eq=False)
class Network:
    steps: tuple[Step, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @cached_property
    def producers(self) -> dict[Tensor, Step]:
        return {step.output: step for step in self.steps}

    @cached_property
    def consumers(self) -> dict[Tensor, list[Step]]:
        found: dict[Tensor, list[Step]] = {tensor: [] for tensor in (*self.inputs, *self.producers)}
        for step in self.steps:
            for tensor in step.variables:
                found.setdefault(tensor, []).append(step)
        return found

    def only_consumer(self, tensor: Tensor) -> Step | None:
        users = self.consumers[tensor]
        return users[0] if len(users) == 1 and tensor not in self.outputs else None

    def with_steps(self, steps: Sequence[Step]) -> "Network":
        """Leaves out those that no output needs."""
        needed, kept = set(self.outputs), []
        for step in reversed(steps):
            if step.output in needed:
                needed.update(step.inputs)
                kept.append(step)
        return Network(tuple(reversed(kept)), self.inputs, self.outputs)

    def rewritten(self, rule: Callable[["Recorder", Step], Tensor | None]) -> "Network":
        """The rule sees each step with its new inputs. It gives what stands in for the output, or None to keep it."""
        r, new = Recorder(), dict[Tensor, Tensor]()
        for old in self.steps:
            r.layer, step = old.layer, replace(old, inputs=tuple(new.get(tensor, tensor) for tensor in old.inputs))
            if result := rule(r, step):
                new[step.output] = result
            else:
                r.steps.append(old if old.inputs == step.inputs else step)
        return replace(self, outputs=tuple(new.get(tensor, tensor) for tensor in self.outputs)).with_steps(r.steps)


def floats(values: ArrayLike, name: str = "constant") -> Tensor:
    return constant(name, np.array(values, np.float32, order="C"))


def integers(values: ArrayLike) -> Tensor:
    return constant("integers", np.array(values, np.int32, order="C"))


def content(tensor: Tensor) -> Hashable:
    """The same for equal constants."""
    return tensor.shape, tensor.dtype, tensor.quantization, sha256(np.asarray(tensor.data).tobytes()).digest()


def as_transpose(places: Array) -> tuple[list[int], list[int]] | None:
    """The shape and permutation, with the fewest axes, of a transpose that reads these places in turn."""
    runs: list[tuple[int, int]] = []  # the stride and length of each output axis
    places = places.ravel()
    while len(places) > 1:
        stride = int(places[1])
        breaks = np.flatnonzero(np.diff(places) != stride)
        length = int(breaks[0]) + 1 if len(breaks) else len(places)
        if len(places) % length or (np.diff(places.reshape(-1, length)) != stride).any():
            return None
        runs.insert(0, (stride, length))
        places = places[::length]
    in_memory = sorted(runs, reverse=True)
    return ([length for _, length in in_memory], list(map(in_memory.index, runs))) if len(runs) < MAX_RANK else None


@dataclass
class Recorder:
    """Collects steps. Methods return the new step's output."""

    layer: Layer = NO_LAYER  # which new steps belong to
    steps: list[Step] = field(default_factory=list)
    _unshaped: dict[Tensor, Tensor] = field(default_factory=dict)

    def add(
        self, kind: str, inputs: Iterable[Tensor], shape: Iterable[int], dtype: DTypeLike | None = None, **options: Any
    ) -> Tensor:
        inputs = tuple(inputs)
        output = Tensor(self.layer.name, tuple(shape), np.dtype(dtype or inputs[0].dtype))
        check_shape(output.shape, output.dtype)
        self.steps.append(Step(kind, inputs, output, options, self.layer))
        return output

    def map(self, kind: str, *operands: Tensor | float, **options: Any) -> Tensor:
        tensors = [operand if isinstance(operand, Tensor) else floats([operand]) for operand in operands]
        shape = broadcast_shape(*(operand for operand in operands if isinstance(operand, Tensor)))
        return self.add(kind, tensors, shape, **options)

    def reshape(self, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        shape, origin = tuple(shape), self._unshaped.get(tensor, tensor)
        if shape in (tensor.shape, origin.shape):
            return tensor if shape == tensor.shape else origin
        if origin.data is not None:
            return constant(origin.name, origin.data.reshape(shape), origin.quantization)
        output = self.add("RESHAPE", [origin], shape)
        self._unshaped[output] = origin
        return output

    def transpose(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        return self.add("TRANSPOSE", [tensor, integers(axes)], [tensor.shape[axis] for axis in axes])

    def slice(self, tensor: Tensor, ranges: Mapping[int, range]) -> Tensor:
        picks = [ranges.get(axis, range(size)) for axis, size in enumerate(tensor.shape)]
        if picks == list(map(range, tensor.shape)):
            return tensor
        starts, shape = integers([pick.start for pick in picks]), [len(pick) for pick in picks]
        if all(pick.step == 1 or len(pick) == 1 for pick in picks):
            return self.add("SLICE", [tensor, starts, integers(shape)], shape)
        ends, strides = integers([pick.stop for pick in picks]), integers([pick.step for pick in picks])
        to_start = sum(1 << axis for axis, pick in enumerate(picks) if pick.stop < 0)
        return self.add("STRIDED_SLICE", [tensor, starts, ends, strides], shape, end_mask=to_start)

    def pad(self, tensor: Tensor, widths: Sequence[Sequence[int]], fill: float = 0.0) -> Tensor:
        if not np.any(widths):
            return tensor
        shape = padded(tensor.shape, widths)
        if fill == 0:
            return self.add("PAD", [tensor, integers(widths)], shape)
        return self.add("PADV2", [tensor, integers(widths), floats([fill])], shape)

    def gather(self, tensor: Tensor, axis: int, picks: Sequence[int]) -> Tensor:
        if len(picks) == 1:
            return self.slice(tensor, {axis: range(picks[0], picks[0] + 1)})
        return self.add("GATHER", [tensor, integers(picks)], with_axis(tensor.shape, axis, len(picks)), axis=axis)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = with_axis(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.add("CONCATENATION", parts, shape, axis=axis) if parts[1:] else parts[0]

    def dense(self, source: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        units = weights.shape[0]
        inputs = [source, weights, bias or floats(np.zeros(units), "bias")]
        return self.add("FULLY_CONNECTED", inputs, (*source.shape[:-1], units), keep_num_dims=len(source.shape) != 2)
