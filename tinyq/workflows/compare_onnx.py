"""Runs an ONNX model in onnxruntime, and measures how far each of tinyq's tensors lies from its values.

onnxruntime computes most quantized layers in float32, so a result near a tie may fall on either side, and the
difference then spreads. Each layer is therefore given onnxruntime's own inputs, and may be one step off.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from tinyq.errors import ToolError
from tinyq.formats.onnx_file import parse_onnx
from tinyq.frontends.onnx.layout import View
from tinyq.frontends.onnx.lower import lower
from tinyq.frontends.onnx.translate import translate
from tinyq.graph import Array, Graph, Layer, Tensor
from tinyq.model import Model
from tinyq.reference import Reference

FLOAT_STEP = 1e-4  # a float tensor's step, as a share of its largest magnitude
_QUOTED_CHARACTERS = 300


@dataclass(frozen=True)
class Gap:
    """One tensor of one sample, in tinyq's layout and type."""

    layer: Layer
    name: str
    ours: Array
    theirs: Array

    @property
    def steps(self) -> Array:
        return steps_between(self.ours, self.theirs)


def steps_between(ours: Array, theirs: Array) -> Array:
    with np.errstate(all="ignore"):
        distance = np.abs(ours.astype(np.float64) - theirs)
        distance[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
    step = FLOAT_STEP * np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-2) if ours.dtype.kind == "f" else 1
    return np.rint(np.nan_to_num(distance, nan=np.inf) / step)


def _as_held(values: Array, view: View, tensor: Tensor) -> Array:
    if values.dtype == np.uint8 and tensor.dtype == np.int8:
        values = values.astype(np.int16) - 128
    elif values.dtype.kind == "f" and tensor.dtype.kind != "f" and tensor.quantization:
        values = np.rint(values / tensor.quantization.scale) + tensor.quantization.zero_point
    return values.ravel()[np.argsort(view.places.ravel())].astype(tensor.dtype).reshape(tensor.shape)


def _without_saturation(graph: Any) -> None:
    """Makes the int8 weights of uint8 layers uint8 too, with the same meaning.

    On x86 without VNNI, onnxruntime adds pairs of uint8 by int8 products in 16 bits, which can saturate.
    """
    from onnx import numpy_helper

    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for index, node in enumerate(graph.node):
        types = [constants[name].dtype if name in constants else None for name in node.input[2:6]]
        if node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm") and types == [
            np.uint8,
            np.int8,
            np.float32,
            np.int8,
        ]:
            for position in (3, 5):
                shifted = constants[node.input[position]].view(np.uint8) ^ np.uint8(128)
                node.input[position] += f"/unsigned{index}"
                graph.initializer.append(numpy_helper.from_array(np.asarray(shifted), node.input[position]))


class Runtime:
    """The model in onnxruntime with its graph optimizations off, beside the same model in tinyq."""

    def __init__(self, model: Model) -> None:
        if find_spec("onnxruntime") is None:
            raise ToolError("onnxruntime is not installed; run `pip install '.[onnxruntime]'` in tinyq's checkout")
        import onnx
        import onnxruntime

        self.version = f"onnxruntime {onnxruntime.__version__}"
        self.translation = translation = translate(model.data, model.layout, model.last_layers)
        lowering, self.graph, _ = lower(translation)
        self.held = lowering.held
        self.compared: dict[Tensor, str] = {}
        for name, view in translation.views.items():
            # A float that tinyq holds as an integer has been rounded early, which onnxruntime has yet to do.
            tensor = self.held.get(view.tensor)
            if tensor is not None and tensor in self.graph.producers and (view.stored or tensor.dtype != np.int8):
                self.compared.setdefault(tensor, name)
        self.names = list(dict.fromkeys([*self.compared.values(), *translation.output_names]))
        proto, options = parse_onnx(model.data), onnxruntime.SessionOptions()
        _without_saturation(proto.graph)
        present = {output.name for output in proto.graph.output}
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.names if name not in present)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        try:
            self.session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base
            raise ToolError(f"{self.version} cannot run the model ({str(error)[:_QUOTED_CHARACTERS]})") from None

    def run(self, sample: Sequence[Array]) -> dict[str, Array]:
        views, names = self.translation.views, self.translation.input_names
        feeds = {name: np.asarray(array.ravel()[views[name].places]) for name, array in zip(names, sample, strict=True)}
        try:
            return dict(zip(self.names, self.session.run(self.names, feeds), strict=True))
        except Exception as error:
            raise ToolError(f"{self.version} cannot run the model ({str(error)[:_QUOTED_CHARACTERS]})") from None

    def layer_gaps(self, sample: Sequence[Array], found: dict[str, Array]) -> Iterator[Gap]:
        values = dict(zip(self.graph.inputs, sample, strict=True))
        for node in self.graph.nodes:
            inputs = tuple(tensor for tensor in node.inputs if not tensor.is_constant)
            values |= Reference(Graph((node,), inputs, node.outputs)).trace([values[tensor] for tensor in inputs])
            if name := self.compared.get(node.output):
                theirs = _as_held(found[name], self.translation.views[name], node.output)
                yield Gap(node.layer, name, values[node.output].reshape(theirs.shape), theirs)
                values[node.output] = theirs

    def output_steps(self, sample: Sequence[Array], found: dict[str, Array]) -> float:
        """How far the outputs are apart when each runs the whole model by itself."""
        values, views = Reference(self.graph).trace(sample), self.translation.views
        held = {name: self.held[views[name].tensor] for name in self.translation.output_names}
        return max(
            float(steps_between(values[tensor][0], _as_held(found[name], views[name], tensor)).max())
            for name, tensor in held.items()
        )
