"""A float .tflite file as a network, and a network as a .tflite file.

The file is imported as usual, which checks it, folds its shapes and unrolls its loops. An operator that computes is
noted on the way, as a step. All that only moves elements is read back from the nodes that it became.
"""

import math
import warnings
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import numpy as np

from tinyq.errors import ModelWarning
from tinyq.formats.tflite_file import FileOperator, parse_model
from tinyq.formats.tflite_writer import TfliteWriter
from tinyq.frontends.network import FILTERS, Network, Recorder, Step, as_transpose, content, floats
from tinyq.frontends.recurrent import Lstm, unroll
from tinyq.frontends.tflite.adapters import LSTM_BIASES, LSTM_RECURRENT_WEIGHTS, LSTM_WEIGHTS
from tinyq.frontends.tflite.lower import import_file, lower_operator
from tinyq.frontends.tflite.packed_weights import expand_weights
from tinyq.frontends.tflite.scope import Operands, Scope
from tinyq.frontends.tflite.steps import file_type, operands
from tinyq.frontends.tflite.table import LOWERINGS
from tinyq.graph import Node, Tensor
from tinyq.layers.blockers import REPLACE_LAYER, require
from tinyq.ops.movement import Concatenate, Pad, Reshape, Strided, Take, c_order_strides
from tinyq.options import BOUNDARIES, ROUNDINGS

_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_MOVES = (Reshape, Strided, Concatenate, Pad, Take)
_KEPT_WHOLE = ("RESIZE_NEAREST_NEIGHBOR", "MIRROR_PAD", "BROADCAST_TO")
_FORGETS = "the float file's LSTM keeps its state from run to run; the quantized one starts each run from zero"
_LEAST_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT has no version 1 of it


def _step(o: Operands) -> Step:
    kind, output, layer = o.operator.kind, o.scope.read(o.output_index()), o.scope.builder.layer
    if LOWERINGS[kind].has_weights:
        expand_weights(o)
    if kind in FILTERS:
        source, weights, bias = (2, 1, 3) if kind == "TRANSPOSE_CONV" else (0, 1, 2)
        channels = o.input(weights).shape[-1 if kind == "DEPTHWISE_CONV_2D" else 0]
        inputs = [o.input(source), o.input(weights), o.optional(bias) or floats(np.zeros(channels), "bias")]
        return Step(kind, tuple(inputs), output, {**o.options, "bias_type": 0}, layer)
    if kind == "EMBEDDING_LOOKUP":
        return Step("GATHER", (o.input(1), o.input(0)), output, {}, layer)
    if kind == _LSTM:
        warnings.warn(_FORGETS, ModelWarning, stacklevel=1)
    inputs = o.inputs((0, *LSTM_WEIGHTS, *LSTM_RECURRENT_WEIGHTS, *LSTM_BIASES) if kind == _LSTM else ())
    return Step(kind, tuple(inputs), output, o.options, layer)


def _unrolled_lstm(r: Recorder, step: Step) -> Tensor:
    def joined(first: int) -> Tensor:
        """The file's gates are the input, the forget gate, the candidate and the output."""
        return floats(np.concatenate([np.asarray(step.inputs[first + gate].data) for gate in (0, 3, 1, 2)]))

    def by_time(tensor: Tensor) -> Tensor:
        return tensor if step.options["time_major"] else _permuted(r, tensor, _swap(tensor))

    sequence, bias = by_time(step.source), joined(9)
    cell = Lstm((joined(1), bias), (joined(5), floats(np.zeros(bias.size))))
    return by_time(unroll(r, cell, sequence, [floats(np.zeros((sequence.shape[1], bias.size // 4)))] * 2)[0])


def _swap(sequence: Tensor) -> np.ndarray:
    return np.arange(sequence.size).reshape(sequence.shape).swapaxes(0, 1)


def _permuted(r: Recorder, source: Tensor, places: np.ndarray) -> Tensor:
    """The elements at these places: by a transpose if one will do."""
    form = as_transpose(places) if places.size == source.size and np.all(np.bincount(places.ravel()) == 1) else None
    if form is None or places.flat[0]:
        return r.reshape(r.gather(r.reshape(source, [source.size]), 0, places.ravel().tolist()), places.shape)
    return r.reshape(r.transpose(r.reshape(source, form[0]), form[1]) if len(form[1]) > 1 else source, places.shape)


def _strided(r: Recorder, node: Node, op: Strided, source: Tensor) -> Tensor:
    own = node.inputs[0].shape
    if len(op.shape) == len(own) and 0 not in op.strides:
        axes = zip(np.unravel_index(op.offset, own), op.shape, op.strides, c_order_strides(own), strict=True)
        ranges = [range(at, at + n * (by // unit or 1), by // unit or 1) for at, n, by, unit in axes]
        fits = all(0 <= picks[-1] < size for picks, size in zip(ranges, own, strict=True))
        if fits and np.array_equal(np.ravel_multi_index(np.ix_(*map(list, ranges)), own).ravel(), op.indices()):
            return r.slice(source, dict(enumerate(ranges)))
    if op.aliases(node):
        return r.slice(r.reshape(source, [source.size]), {0: range(op.offset, op.offset + node.output.size)})
    return _permuted(r, source, op.indices())


def _moved(r: Recorder, node: Node, inputs: Sequence[Tensor]) -> Tensor:
    op, source, shape = node.op, inputs[0], node.output.shape
    if isinstance(op, Strided):
        return _strided(r, node, op, source)
    if isinstance(op, Pad):
        return r.pad(source, op.widths, op.value)
    if isinstance(op, Take):
        return r.gather(source, op.axis, op.indices)
    if isinstance(op, Concatenate):
        # The last of the axes that would do leaves the channels where they are.
        starts = [axis for axis in range(len(shape)) if math.prod(shape[:axis]) == op.outer]
        axis = next(a for a in starts[::-1] if shape[a] > 1 or a == starts[0])
        inner = shape[axis + 1 :]
        if any(tensor.size % (op.outer * math.prod(inner)) for tensor in inputs):
            inner = ()
        parts = [r.reshape(t, (*shape[:axis], t.size // op.outer // math.prod(inner), *inner)) for t in inputs]
        return r.concatenate(parts, axis)
    return source


def read_network(data: bytes, last_layers: Sequence[int] = ()) -> Network:
    steps: dict[Tensor, Step] = {}

    def lower_and_note(scope: Scope, operator: FileOperator) -> None:
        kind, first = operator.kind, len(scope.builder.nodes)
        lower_operator(scope, operator)
        nodes = scope.builder.nodes[first:]
        has_state = kind != _LSTM and any(t.is_state for node in nodes for t in node.inputs + node.outputs)
        remedy = "make the state an input and an output of the model, and export it again"
        require(not has_state, "a model to be quantized has no variables", "one", remedy)
        if nodes and kind != "WHILE" and (kind in _KEPT_WHOLE or not all(isinstance(n.op, _MOVES) for n in nodes)):
            require(kind != "IF" and len(operator.outputs) == 1, "a layer has an integer form", "none", REPLACE_LAYER)
            step = _step(Operands(scope, operator))
            steps[step.output] = step

    graph = import_file(parse_model(data), lower_and_note, ROUNDINGS[0], BOUNDARIES[0], last_layers).graph
    r, new = Recorder(graph.nodes[0].layer), {tensor: tensor for tensor in graph.inputs}
    for node in graph.nodes:
        r.layer, step = node.layer, steps.get(node.output)
        inputs = tuple(new.get(tensor, tensor) for tensor in (step or node).inputs)
        if step and step.kind == _LSTM:
            result = _unrolled_lstm(r, replace(step, inputs=inputs))
        elif step:
            r.steps.append(replace(step, inputs=inputs))
            result = step.output
        elif isinstance(node.op, _MOVES):
            result = _moved(r, node, inputs)
        else:
            continue
        new[node.output] = r.reshape(result, node.output.shape)
    return Network((), graph.inputs, tuple(new[tensor] for tensor in graph.outputs)).with_steps(r.steps)


def write_network(network: Network, nibbles: Collection[Tensor] = ()) -> bytes:
    """Equal constants are stored once. `nibbles` are those to pack as int4."""
    writer, indices, names = TfliteWriter(), dict[Hashable, int](), dict[str, int]()

    def index(tensor: Tensor) -> int:
        key = content(tensor) if tensor.is_constant else tensor
        if key not in indices:
            names[tensor.name] = count = names.get(tensor.name, -1) + 1
            named = replace(tensor, name=f"{tensor.name};{count}") if count else tensor
            indices[key] = writer.add_tensor(named, "int4" if tensor in nibbles else file_type(tensor))
        return indices[key]

    ports = list(map(index, network.inputs)), list(map(index, network.outputs))
    for step in network.steps:
        inputs, version = list(map(index, operands(step, step.inputs))), _LEAST_VERSIONS.get(step.kind, 1)
        writer.add_operator(step.kind, inputs, [index(step.output)], version=version, **step.options)
    return writer.finish(*ports)
