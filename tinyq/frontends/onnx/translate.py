"""From the bytes of an .onnx file to a network, or to every reason why there can be none."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, inliner, numpy_helper

from tinyq.formats.model_file import MAX_OPERATORS
from tinyq.formats.onnx_file import parse_onnx
from tinyq.frontends.boundary import printable, require_layer
from tinyq.frontends.network import Network, Recorder
from tinyq.frontends.onnx import ports
from tinyq.frontends.onnx.layout import Stored, View, laid_out, port_axes
from tinyq.frontends.onnx.quantized import rounded
from tinyq.frontends.onnx.scope import Call, Known, Value
from tinyq.frontends.onnx.table import INTEGER_OPERATORS, OPERATORS, Row
from tinyq.graph import Layer, Tensor
from tinyq.layers.blockers import (
    FIX_SHAPES,
    QUANTIZE_FULLY,
    REPLACE_LAYER,
    SHRINK,
    Blocker,
    Refusal,
    UnsupportedModel,
    require,
)
from tinyq.layers.builder import check_shape
from tinyq.options import LAYOUTS

OLDEST_OPSET = 13
WORDING = {
    QUANTIZE_FULLY: "quantize the float model with `tinyq quantize`, or with onnxruntime's quantize_static to 8 bits",
    REPLACE_LAYER: "build the layer from the operators in docs/onnx.md, or cut the model before it",
    FIX_SHAPES: "export the model with fixed shapes, and with its weights as initializers",
}
_NEWER_OPSET = "export it with opset_version=18"
_STANDARD = ("", "ai.onnx")
_DYNAMIC = ("DynamicQuantize", "MatMulInteger", "ConvInteger", "MatMulNBits")
_KEEP_SCALES = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather")


@dataclass(frozen=True)
class Translation:
    network: Network
    layers: tuple[Layer, ...]
    views: dict[str, View]  # of every computed value, by ONNX's name
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]


def _name(node: NodeProto) -> str:
    return node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else value


@contextmanager
def _expecting(rule: str) -> Iterator[None]:
    """NumPy and onnx check much of a file as they work on it, and raise these errors where it contradicts itself."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise Refusal(rule, printable(str(error))[:200]) from None


def _unknown(node: NodeProto) -> Refusal:
    if node.op_type.startswith(_DYNAMIC):
        return Refusal("activations have fixed scales", f"{node.op_type}: dynamic quantization", QUANTIZE_FULLY)
    return Refusal("operators must be supported", printable(_name(node)), REPLACE_LAYER)


@dataclass
class _Translator:
    model: ModelProto
    r: Recorder = field(default_factory=lambda: Recorder(Layer(0, "QUANTIZE", "input")))
    values: dict[str, Value] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    results: dict[str, int] = field(default_factory=dict)  # the values with which each layer ends, and its index
    lost: set[str] = field(default_factory=set)  # values that descend from a layer that was refused
    after_rounding: set[str] = field(default_factory=set)  # values that descend from quantized ones

    @cached_property
    def opset(self) -> int:
        return max((own.version for own in self.model.opset_import if own.domain in _STANDARD), default=0)

    @cached_property
    def inferred(self) -> dict[str, ValueInfoProto]:
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            return {info.name: info for info in onnx.shape_inference.infer_shapes(self.model).graph.value_info}
        return {}

    def declare_constants(self, graph: GraphProto) -> None:
        for tensor in graph.initializer:
            require(not onnx.external_data_helper.uses_external_data(tensor), "data is in the file", tensor.name)
            self.values[tensor.name] = Known(numpy_helper.to_array(tensor))
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.values[node.output[0]] = Known(numpy_helper.to_array(node.attribute[0].t))

    def declare_input(self, info: ValueInfoProto, is_turned: bool) -> Tensor:
        shape, dtype, stored = ports.declared_shape(info), ports.declared_type(info), None
        check_shape(shape, dtype)
        axes = port_axes(len(shape), is_turned)
        tensor = real = Tensor(printable(info.name), tuple(shape[axis] for axis in axes), dtype)
        if dtype.itemsize == 1:
            constants = {name: value.values for name, value in self.values.items() if isinstance(value, Known)}
            stored = Stored(dtype, *ports.first_scaling(info.name, self.model.graph.node, constants))
            tensor = replace(tensor, quantization=replace(stored.as_int8, zero_point=stored.zero_point))
            self.start_layer("QUANTIZE", info.name)
            self.after_rounding.add(info.name)
            real = self.r.add("DEQUANTIZE", [tensor], tensor.shape, np.float32)
        self.values[info.name] = replace(View.of(real, axes), stored=stored)
        return tensor

    def start_layer(self, kind: str, name: str) -> None:
        self.r.layer = Layer(len(self.layers), printable(kind), printable(name))
        self.layers.append(self.r.layer)

    def translate_nodes(self, nodes: Sequence[NodeProto]) -> None:
        for node in nodes:
            if node.op_type == "Constant" and self.values.keys() >= set(node.output):
                continue
            count = len(self.layers)
            try:
                with _expecting("inputs and attributes fit together"):
                    self.translate_node(node)
            except Refusal as refusal:
                if len(self.layers) == count:
                    self.start_layer(node.op_type, node.name or node.op_type)
                self.blockers.append(refusal.at(self.r.layer, WORDING))
                self.results.update(dict.fromkeys(node.output, self.r.layer.index))
                self.assume_written(node.output)

    def assume_written(self, names: Sequence[str]) -> None:
        """Lets later layers be checked in their own right, where onnx can tell what this one would have given."""
        for name in names:
            self.lost.add(name)
            with suppress(Refusal, KeyError, ValueError):
                shape = ports.declared_shape(self.inferred[name])
                check_shape(shape, np.dtype(np.float32))
                if ports.declared_type(self.inferred[name]) == np.float32:
                    self.values[name] = View.of(Tensor(name, shape, np.dtype(np.float32)))

    def translate_node(self, node: NodeProto) -> None:
        row, missing = OPERATORS.get(_name(node)), [name for name in node.input if name and name not in self.values]
        if missing and self.lost.issuperset(missing):
            if row is None:
                raise _unknown(node)
            return self.assume_written(node.output)
        require(not missing, "a value is written before it is read", f"no source for {missing[:1]}")
        inputs = [self.values[name] if name else None for name in node.input]
        call = Call(self.r, inputs, {own.name: _attribute(own) for own in node.attribute}, len(node.output))
        if not any(isinstance(value, View) for value in inputs):
            results = self.fold(node, call)
        elif row is None:
            raise _unknown(node)
        else:
            results = self.apply(node, row, call)
        gives_all = not any(node.output[len(results) :]) or node.op_type == "Dropout"
        require(gives_all, "it has one output", "more", REPLACE_LAYER)
        self.values.update(zip(node.output, results, strict=False))
        if self.lost.intersection(node.input):
            self.lost.update(node.output)

    def apply(self, node: NodeProto, row: Row, call: Call) -> list[Value]:
        """Quantizing and dequantizing inside the model count as part of the layer before them."""
        is_inner = bool(self.after_rounding.intersection(node.input))
        if is_inner or row.kind == "QUANTIZE":
            self.after_rounding.update(node.output)
        if is_inner and row.kind == "QUANTIZE":
            origin = self.results.pop(node.input[0], len(self.layers) - 1)
            self.r.layer, self.results[node.output[0]] = self.layers[origin], origin
        elif row.kind not in ("SHAPE", "DEQUANTIZE"):
            self.start_layer(row.kind, node.name or node.output[0])
            self.results.update(dict.fromkeys(filter(None, node.output), self.r.layer.index))
        first = len(self.r.steps)
        kinds = {value.stored for value in call.inputs if isinstance(value, View)}
        if _name(node) in INTEGER_OPERATORS:
            kinds = {None}
        fits = kinds == {None} or (row.selects and len(kinds) == 1)
        require(fits, "integers are dequantized before this operator", "raw int8 or uint8", QUANTIZE_FULLY)
        found = row.translate(call)
        results, stored = list(found) if isinstance(found, Sequence) else [found], kinds.pop()
        self.name_layer_for_filter(first)
        return [
            rounded(call, view, stored) if stored and isinstance(view, View) and view.tensor.dtype.kind == "f" else view
            for view in results
        ]

    def name_layer_for_filter(self, first: int) -> None:
        """A Conv may turn out to be depthwise, and a MatMul to be a dense layer."""
        steps, layer = self.r.steps, self.r.layer
        kinds = {step.kind for step in steps[first:]} & {"DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
        if kinds and layer.kind in ("CONV_2D", "BATCH_MATMUL"):
            self.r.layer = self.layers[-1] = replace(layer, kind=kinds.pop())
            steps[first:] = [replace(step, layer=self.r.layer) for step in steps[first:]]

    def fold(self, node: NodeProto, call: Call) -> list[Value]:
        """Works out an operator on constants with onnx's own implementation of it."""
        if node.op_type in ("DequantizeLinear", "Shape"):
            return [OPERATORS[node.op_type].translate(call)]  # type: ignore[list-item]
        if node.op_type == "If":
            branch = call.attributes["then_branch" if call.array(0, "condition") else "else_branch"]
            self.declare_constants(branch)
            self.translate_nodes(branch.node)
            return [self.values[output.name] for output in branch.output]
        is_standard = "." not in _name(node) or node.op_type == "QuantizeLinear"
        if not is_standard or node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "Loop", "Scan")):
            raise _unknown(node)
        if node.op_type in ("ConstantOfShape", "Expand"):
            check_shape((max(1, math.prod(call.integers(len(node.input) - 1, "shape"))),), np.dtype(np.float32))
        from onnx.reference import ReferenceEvaluator

        standard = helper.make_node(node.op_type, node.input, node.output)
        standard.attribute.extend(node.attribute)
        opset = max(self.opset, 19) if "Quantize" in node.op_type else self.opset  # it has no older QuantizeLinear
        evaluator = ReferenceEvaluator(standard, opsets={"": opset})
        known = {name: value for name, value in zip(node.input, call.inputs, strict=True) if isinstance(value, Known)}
        feeds = {name: value.values for name, value in known.items()}
        with np.errstate(all="ignore"):
            results = [np.asarray(array) for array in evaluator.run(None, feeds)]
        if node.op_type in _KEEP_SCALES and (scales := known[node.input[0]].scales) is not None:
            return list(map(Known, results, map(np.asarray, evaluator.run(None, feeds | {node.input[0]: scales}))))
        return list(map(Known, results))

    def results_of(self, index: int) -> list[str]:
        require_layer(index, len(self.layers))
        return [name for name, layer in self.results.items() if layer == index]

    def output(self, name: str, is_turned: bool) -> View:
        view = self.values.get(name)
        if not isinstance(view, View):
            raise Refusal("an output is computed from the inputs", repr(name))
        self.r.layer = self.layers[self.results.get(name, -1)]
        axes = port_axes(len(view.shape), is_turned)
        return replace(View.of(laid_out(self.r, view, axes), axes), stored=view.stored)


def translate(data: bytes, layout: str = LAYOUTS[0], last_layers: Sequence[int] = ()) -> Translation:
    model = parse_onnx(data)
    t = _Translator(inliner.inline_local_functions(model) if model.functions else model)
    graph, inputs = t.model.graph, {}

    def is_turned(name: str, is_input: bool) -> bool:
        return layout == "nhwc" and ports.is_channels_first(name, graph.node, is_input=is_input)

    try:
        count = len(graph.node)
        require(t.opset >= OLDEST_OPSET, f"the opset is {OLDEST_OPSET} or later", t.opset, _NEWER_OPSET)
        require(count <= MAX_OPERATORS, f"a model has at most {MAX_OPERATORS:,} nodes", count, SHRINK)
        with _expecting("a constant holds as much data as its shape says"):
            t.declare_constants(graph)
        for info in (info for info in graph.input if info.name not in t.values):
            try:
                with _expecting("an input has a type and a shape"):
                    inputs[info.name] = t.declare_input(info, is_turned(info.name, True))
            except Refusal as refusal:
                t.blockers.append(refusal.at(None, WORDING))
                t.lost.add(info.name)
        t.translate_nodes(graph.node)
        names = [name for index in last_layers for name in t.results_of(index)] or [own.name for own in graph.output]
        if last_layers and not t.lost.intersection(names):
            t.blockers.clear()
        if not t.blockers:
            require(t.layers, "a model has an operator", "none")
            outputs = [t.output(name, is_turned(name, False)) for name in names]
    except Refusal as refusal:
        t.blockers.append(refusal.at(None, WORDING))
    if t.blockers:
        raise UnsupportedModel(t.blockers)
    views = {name: view for name, view in t.values.items() if isinstance(view, View)}
    views |= dict(zip(names, outputs, strict=True))
    network = Network((), tuple(inputs.values()), tuple(view.tensor for view in outputs)).with_steps(t.r.steps)
    layers = tuple(t.layers[: max(last_layers, default=len(t.layers)) + 1])
    return Translation(network, layers, views, tuple(inputs), tuple(names))
