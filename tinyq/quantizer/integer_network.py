"""Turns a float network with chosen scales into an integer one, running each new step as the chip will."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tinyq.formula.expression import Formula
from tinyq.frontends.network import FILTERS, Network, Step, integers
from tinyq.graph import NO_LAYER, Array, Layer, Quantization, Tensor, constant
from tinyq.layers.blockers import CALIBRATE, Refusal, UnsupportedModel
from tinyq.layers.filters import ACCUMULATORS
from tinyq.layers.scaling import float32, scale_and_zero, type_range
from tinyq.quantizer.channels import as_weights, channel_count, is_real
from tinyq.quantizer.loops import turns
from tinyq.quantizer.operators import KEEP_SCALE
from tinyq.quantizer.ranges import covering
from tinyq.quantizer.tracing import Values, run_step
from tinyq.quantizer.weights import Rounded, round_weights
from tinyq.quantizer.widths import Widths

_INT8, _INT16, _INT32 = map(np.dtype, (np.int8, np.int16, np.int32))
_WORDING = {CALIBRATE: "give samples of real inputs, scaled as in training"}
_WIDE_TABLE = 1024  # entries
_FEWEST_NIBBLES = 32  # in a channel; with fewer, its bias and scale take more room than int4 would save


def nearest_stored(values: Array, like: Tensor) -> Array:
    scale, zero = scale_and_zero(like)
    steps = np.rint(np.nan_to_num(values).astype(float) / scale) + zero
    return steps.clip(*type_range(like.dtype)).astype(like.dtype)


def _rounded_constant(name: str, values: Array, dtype: np.dtype, quantization: Quantization | None = None) -> Tensor:
    own = quantization or covering(float(values.min()), float(values.max()), 8 * dtype.itemsize)
    return constant(name, np.asarray(nearest_stored(values, Tensor(name, (), dtype, own))), own)


def takes_nibbles(step: Step) -> bool:
    weights = step.inputs[1] if step.kind in ("CONV_2D", "FULLY_CONNECTED") else None
    return weights is not None and weights.size >= _FEWEST_NIBBLES * weights.shape[0]


@dataclass
class IntegerNetwork:
    network: Network
    widths: Widths
    scales: dict[Tensor, Quantization]
    exact: Values
    weight_bits: int
    steps: list[Step] = field(default_factory=list)
    held: dict[Tensor, Tensor] = field(default_factory=dict)  # for each float tensor, the new one
    values: Values = field(default_factory=dict)  # of the new tensors
    nibbles: set[Tensor] = field(default_factory=set)
    rounded: dict[Step, Rounded] = field(default_factory=dict)
    layer: Layer = NO_LAYER

    def typed(self, tensor: Tensor) -> Tensor:
        if tensor not in self.scales:
            return replace(tensor, file_index=None)
        return Tensor(tensor.name, tensor.shape, np.dtype(f"int{self.widths[tensor]}"), self.scales[tensor])

    def real(self, tensor: Tensor) -> Array:
        """What the integer network has in the place of a float tensor."""
        new = self.held[tensor]
        return new.real(self.values[new]).astype(np.float32) if is_real(tensor) else self.values[new]

    def add(self, kind: str, inputs: Sequence[Tensor], like: Tensor, **options: Any) -> Tensor:
        self.steps.append(step := Step(kind, tuple(inputs), replace(like), options, self.layer))
        self.values[step.output] = run_step(step, self.values)
        return step.output

    def weight_rounding(self, steps: Sequence[Step], bits: int) -> Rounded:
        """Later turns of a loop have no quantized inputs yet, so a loop is fitted to its float ones, rounded."""
        exact = [self.exact[step.source] for step in steps]
        source, output = self.typed(steps[0].source), self.typed(steps[0].output)
        given = [self.real(steps[0].source)]
        if steps[1:]:
            pairs = zip(exact, (self.typed(step.source) for step in steps), strict=True)
            given = [t.real(nearest_stored(x, t)).astype(np.float32) for x, t in pairs]
        # The bias must fit its accumulator, and the ratio of scales its multiplier.
        largest_bias = np.max([np.abs(np.asarray(step.inputs[2].data)) for step in steps], axis=0)
        accumulator_bits, ratio_bits = (29, 22) if source.dtype == _INT8 else (40, 30)
        least = np.maximum(largest_bias / 2.0**accumulator_bits, scale_and_zero(output)[0] / 2.0**ratio_bits)
        return round_weights(steps[0], exact, given, least / scale_and_zero(source)[0], bits)

    def parameters(self, step: Step, alike: Sequence[Step]) -> list[Tensor]:
        bits, source = self.weight_bits if takes_nibbles(step) else 8, self.held[step.source]
        if step not in self.rounded:
            self.rounded |= dict.fromkeys(alike, self.weight_rounding(alike, bits))
        own, axis = self.rounded[step], 3 if step.kind == "DEPTHWISE_CONV_2D" else 0
        quantization = Quantization(tuple(own.scales.tolist()), 0, axis)
        weights = constant(step.inputs[1].name, as_weights(step, own.steps), quantization)
        if bits == 4:
            self.nibbles.add(weights)
        scales = own.scales * np.float32(scale_and_zero(source)[0])
        dtype = np.dtype(ACCUMULATORS[source.dtype.name])
        sums = np.rint((step.inputs[2].data + own.correction) / scales).clip(*type_range(dtype)).astype(dtype)
        return [source, weights, constant(step.inputs[2].name, sums, Quantization(tuple(scales.tolist())))]

    def operand(self, step: Step, tensor: Tensor, output: Tensor) -> Tensor:
        if tensor.data is None or not is_real(tensor):
            return self.held.get(tensor, tensor)
        other = output if output.quantization else self.held[step.variables[0]]
        if step.kind in KEEP_SCALE or not tensor.data.any():
            return _rounded_constant(tensor.name, tensor.data, other.dtype, other.quantization)
        if step.kind == "PRELU":
            largest = float(np.abs(tensor.data).max())
            return _rounded_constant(tensor.name, tensor.data, _INT8, Quantization((float32(largest / 127),)))
        return _rounded_constant(tensor.name, tensor.data, other.dtype)

    def table(self, step: Step, source: Tensor, output: Tensor) -> Tensor:
        """tflite-micro has no operator for a table, but it can gather bytes by their number.

        An int16 is first cut to the table's size, and its result is the sum of a coarse byte and a fine one.
        """
        size, indices = 256, replace(output, dtype=_INT32, quantization=None)
        if source.dtype == _INT16:
            size = _WIDE_TABLE
            coarse = Quantization((float32(scale_and_zero(source)[0] * 32768 / (size // 2 - 1)),))
            source = self.add("QUANTIZE", [source], replace(source, quantization=coarse))
        places = self.add("ADD", [self.add("CAST", [source], indices), integers([size // 2])], indices)
        arguments = source.real(np.arange(size) - size // 2)
        (results,) = Formula.of(step.options["function"], x=np.float32).evaluate(arguments)

        def gathered(values: Array, quantization: Quantization | None = None) -> Tensor:
            table = _rounded_constant(f"{output.name}/table", values, _INT8, quantization)
            return self.add("GATHER", [table, places], replace(output, dtype=_INT8, quantization=table.quantization))

        if output.dtype == _INT8:
            return gathered(results, output.quantization)
        whole, unit = nearest_stored(results, output).astype(int).clip(max=127 * 257), scale_and_zero(output)[0]
        high = whole + 128 >> 8
        planes = (
            gathered(high * unit * 256, Quantization((unit * 256,))),
            gathered((whole - high * 256) * unit, Quantization((unit,))),
        )
        return self.add("ADD", [self.add("QUANTIZE", [plane], output) for plane in planes], output)

    def convert(self, step: Step, alike: Sequence[Step]) -> Tensor:
        output = self.typed(step.output)
        if step.kind == "CURVE":
            return self.table(step, self.held[step.source], output)
        if step.kind in FILTERS:
            inputs = self.parameters(step, alike)
        else:
            inputs = [self.operand(step, tensor, output) for tensor in step.inputs]
        return self.add(step.kind, inputs, output, **step.options)

    def build(self, advance: Callable[[float], None]) -> None:
        alike = {step: steps for steps in turns(self.network) for step in steps}
        for tensor in self.network.inputs:
            self.held[tensor], self.values[tensor] = tensor, self.exact[tensor]
        for count, step in enumerate(self.network.steps, 1):
            self.layer = step.layer
            try:
                self.held[step.output] = self.convert(step, alike.get(step, [step]))
            except Refusal as refusal:
                raise UnsupportedModel([refusal.at(step.layer, _WORDING)]) from None
            advance(count / len(self.network.steps))

    def losses(self, gradients: Values) -> dict[Layer, float]:
        """The squared error at the outputs that each layer adds to what its inputs bring."""
        found: dict[Layer, float] = {}
        for step in (step for step in self.network.steps if step.output in self.scales):
            if step.kind in KEEP_SCALE and step.kind != "AVERAGE_POOL_2D":
                continue
            errors = self.real(step.output) - run_step(step, {tensor: self.real(tensor) for tensor in step.variables})
            power, rows = (own.reshape(-1, channel_count(step.output)) for own in (gradients[step.output] ** 2, errors))
            errors -= np.average(rows, 0, power + 1e-30)  # which the next bias takes up
            reaching = np.nan_to_num(errors * gradients[step.output]).reshape(len(errors), -1).sum(axis=1, dtype=float)
            found[step.layer] = found.get(step.layer, 0) + float(np.square(reaching).mean())
        return found
