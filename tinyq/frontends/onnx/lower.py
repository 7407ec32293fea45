"""From an .onnx file to a graph.

ONNX says that a layer is quantized by rounding its float result. So a step whose inputs are held as int8, and whose
result is only ever rounded, gets its integer form. Any other step runs in float32, just as the file says.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tinyq.errors import RequestError
from tinyq.formula.expression import select
from tinyq.frontends.boundary import Imported, finish_import
from tinyq.frontends.network import BELOW_ALL, FILTERS, RECTIFIERS, SELECTIONS, Network, Step
from tinyq.frontends.onnx.integer_layers import INT8, INTEGER_LAYERS, convert
from tinyq.frontends.onnx.layout import View
from tinyq.frontends.onnx.translate import WORDING, Translation, translate
from tinyq.frontends.tflite.steps import lower_step
from tinyq.graph import Graph, Layer, Quantization, Tensor
from tinyq.layers.blockers import Blocker, Refusal, UnsupportedModel
from tinyq.layers.builder import Builder
from tinyq.layers.rounding import Rounding
from tinyq.options import LAYOUTS, ROUNDINGS

_FLOAT32 = np.dtype(np.float32)


@dataclass
class NetworkLowering:
    network: Network
    b: Builder = field(default_factory=lambda: Builder(rounding=Rounding(rounds_once=True)))
    held: dict[Tensor, Tensor] = field(default_factory=dict)  # for each of the network's tensors, the graph's
    _converted: dict[tuple[Tensor, Quantization | None], Tensor] = field(default_factory=dict)

    def converted(self, tensor: Tensor, quantization: Quantization | None) -> Tensor:
        """As an int8 with this scale, or with none as a float32. Indices and sizes stay as they are."""
        if tensor.dtype not in (INT8, _FLOAT32) or (tensor.dtype == INT8 and tensor.quantization == quantization):
            return tensor
        if tensor.dtype == _FLOAT32 and quantization is None:
            return replace(tensor, quantization=None) if tensor.quantization else tensor
        if (tensor, quantization) not in self._converted:
            self._converted[tensor, quantization] = convert(self.b, tensor, _like(tensor, quantization))
        return self._converted[tensor, quantization]

    def destined(self, tensor: Tensor) -> Quantization | None:
        """The one scale to which all uses round a tensor, perhaps after steps with which rounding commutes."""
        found: set[Quantization | None] = {None} if tensor in self.network.outputs else set()
        for step in self.network.consumers[tensor]:
            if step.kind == "ROUND_TO":
                found.add(step.options["quantization"])
            else:
                found.add(self.destined(step.output) if step.kind in SELECTIONS | RECTIFIERS else None)
        return found.pop() if len(found) == 1 else None

    def lower(self, step: Step) -> Tensor:
        b, inputs = self.b, [tensor if tensor.is_constant else self.held[tensor] for tensor in step.inputs]
        if step.kind == "DEQUANTIZE":
            return _with_type(b, inputs[0], INT8)
        if step.kind == "ROUND_TO":
            return self.converted(inputs[0], step.options["quantization"])
        if step.kind in ("ARG_MAX", "ARG_MIN"):
            return lower_step(b, step, inputs, step.output)
        if step.kind == "GATHER" and not inputs[1].is_constant:  # negative indices count from the end
            size = inputs[0].shape[step.options["axis"]]
            inputs[1] = b.map(lambda i: select(i < 0, i + size, i), [inputs[1]], replace(inputs[1]))
        target = self.destined(step.output)
        scales = {tensor.quantization if tensor.dtype == INT8 else None for tensor in inputs if not tensor.is_constant}
        if step.kind in SELECTIONS or step.kind == "RESIZE_BILINEAR":
            if step.kind == "RESIZE_BILINEAR":
                target = target if scales == {target} else None
            elif len(scales) == 1 and not _adds_values(step.kind, inputs):
                (target,) = scales
            return lower_step(b, step, [self.converted(own, target) for own in inputs], _like(step.output, target))
        if target and step.kind in RECTIFIERS and scales == {target}:
            return lower_step(b, step, inputs, _like(step.output, target))
        layer = INTEGER_LAYERS.get(step.kind) if target and scales != {None} else None
        if layer and (result := layer(b, step, inputs, _like(step.output, target))):
            return result
        if step.kind in FILTERS and inputs[1].quantization:
            b.warn("it runs in float32, which is slow: its input or its output is not quantized")
        return lower_step(b, step, [self.converted(own, None) for own in inputs], step.output)

    def output(self, view: View, layers: list[Layer]) -> Tensor:
        """A conversion is a layer of its own, which `--io int8` drops."""
        held, stored = self.held[view.tensor], view.stored
        if held.dtype != INT8 or (stored and stored.dtype == INT8):
            return held
        self.b.layer = Layer(layers[-1].index + 1, "QUANTIZE" if stored else "DEQUANTIZE", held.name)
        layers.append(self.b.layer)
        return _with_type(self.b, held, stored.dtype) if stored else self.converted(held, None)


def _adds_values(kind: str, inputs: Sequence[Tensor]) -> bool:
    """Whether a selection brings in real constants, which its inputs' scale might not hold."""
    if kind == "PADV2" and np.asarray(inputs[2].data).item() < BELOW_ALL:
        return False
    return any(tensor.is_constant and tensor.dtype == _FLOAT32 for tensor in inputs)


def _like(tensor: Tensor, quantization: Quantization | None) -> Tensor:
    dtype = INT8 if quantization else _FLOAT32 if tensor.dtype == INT8 else tensor.dtype
    return Tensor(tensor.name, tensor.shape, dtype, quantization)


def _with_type(b: Builder, source: Tensor, dtype: np.dtype) -> Tensor:
    """Between uint8 and int8, with the same real values."""
    if source.dtype == dtype:
        return source
    assert source.quantization
    shift = -128 if dtype == INT8 else 128
    quantization = replace(source.quantization, zero_point=source.quantization.zero_point + shift)
    return b.map(lambda x: x.cast(np.int32) + shift, [source], Tensor(source.name, source.shape, dtype, quantization))


def lower(translation: Translation) -> tuple[NetworkLowering, Graph, tuple[Layer, ...]]:
    network, layers = translation.network, list(translation.layers)
    lowering = NetworkLowering(network, held={tensor: tensor for tensor in network.inputs})
    blockers: dict[Layer, Blocker] = {}
    for step in network.steps:
        lowering.b.layer = step.layer
        try:
            lowering.held[step.output] = lowering.lower(step)
        except Refusal as refusal:
            blockers.setdefault(step.layer, refusal.at(step.layer, WORDING))
            lowering.held[step.output] = step.output
    if blockers:
        raise UnsupportedModel(list(blockers.values()))
    outputs = [lowering.output(translation.views[name], layers) for name in translation.output_names]
    return lowering, Graph(tuple(lowering.b.nodes), network.inputs, tuple(outputs)), tuple(layers)


def import_model(
    data: bytes, rounding: str, io: str, outputs: Sequence[int] = (), layout: str = LAYOUTS[0]
) -> Imported:
    if rounding != ROUNDINGS[0]:
        raise RequestError("an ONNX model has the rounding that ONNX defines; leave out --rounding")
    lowering, graph, layers = lower(translate(data, layout, outputs))
    return finish_import(graph, layers, io, lowering.b.warning_lines())
