"""The one writer of .tflite files: of a new model, or of changes to one. Tensors go by index in the main subgraph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tflite import BuiltinOperator, BuiltinOptions, TensorType

from tinyq.formats.tflite_schema import OPERATOR_NAMES, OPTIONS
from tinyq.formats.tflite_tree import Branch, field_names, read_tree, write_tree
from tinyq.graph import Array, Quantization, Tensor


class TfliteWriter:
    def __init__(self, data: bytes | None = None) -> None:
        graph = Branch(kind="SubGraph", Tensors=[], Operators=[], Name=b"main")
        empty = Branch(kind="Model", Version=3, OperatorCodes=[], Subgraphs=[graph], Buffers=[Branch(kind="Buffer")])
        self.model = read_tree(data) if data else empty.but(Metadata=None)
        self.graph = self.model.Subgraphs[0]

    def add_tensor(self, tensor: Tensor, file_type: str | None = None) -> int:
        """A constant brings its data, and state becomes a variable. `file_type` may be "bool" or "int4"."""
        entry, values = tensor_entry(tensor, file_type).but(IsVariable=tensor.is_state), tensor.data
        if values is not None:
            if file_type == "int4":
                nibbles = np.pad(values.ravel(), (0, values.size % 2)).view(np.uint8)
                values = nibbles[::2] & 15 | nibbles[1::2] << 4
            entry.Buffer = _append(self.model.Buffers, _buffer(values))
        return _append(self.graph.Tensors, entry)

    def add_operator(self, kind: str, inputs: Sequence[int], outputs: Sequence[int], **options: Any) -> Branch:
        """Options are named as `parse_model` gives them. An input of -1 is left out."""
        operator = Branch(kind="Operator", Inputs=np.array(inputs, np.int32), Outputs=np.array(outputs, np.int32))
        self.set_kind(operator, kind, **options)
        self.graph.Operators.append(operator)
        return operator

    def kind(self, operator: Branch) -> str:
        code = self.model.OperatorCodes[operator.OpcodeIndex]
        return OPERATOR_NAMES.get(max(code.BuiltinCode, code.DeprecatedBuiltinCode), "unknown")

    def set_kind(self, operator: Branch, kind: str, version: int = 1, **options: Any) -> None:
        number, codes = getattr(BuiltinOperator, kind), self.model.OperatorCodes
        code = Branch(kind="OperatorCode", BuiltinCode=number, DeprecatedBuiltinCode=min(number, 127), Version=version)
        operator.OpcodeIndex = codes.index(code) if code in codes else _append(codes, code)
        table, fields = OPTIONS.get(kind, ("NONE", ()))
        operator.BuiltinOptionsType, operator.BuiltinOptions = getattr(BuiltinOptions, table), None
        if fields:
            pairs = zip(field_names(table), (field for field in fields if field.name), strict=False)
            stored = {name: field.stored(options[field.name]) for name, field in pairs if field.name in options}
            operator.BuiltinOptions = Branch(kind=table, **stored)

    def set_operand(self, operator: Branch, position: int, entry: Branch, values: Array) -> None:
        """Makes an input a new constant, and leaves alone whatever else shares the old one's tensor or buffer."""
        graph, old = self.graph, int(operator.Inputs[position]) if position < len(operator.Inputs) else -1
        is_private = old >= 0 and sum([*other.Inputs, *other.Outputs].count(old) for other in graph.Operators) == 1
        # The metadata would go on saying that the old tensor holds indices into a table.
        is_private &= all(own.Name != b"COMPRESSION_METADATA" for own in self.model.Metadata or ())
        entry = entry.but(Sparsity=None)
        buffer = graph.Tensors[old].Buffer if is_private else 0
        if buffer and [t.Buffer for g in self.model.Subgraphs for t in g.Tensors].count(buffer) == 1:
            self.model.Buffers[buffer] = _buffer(values)
        else:
            buffer = _append(self.model.Buffers, _buffer(values))
        if is_private:
            graph.Tensors[old] = entry.but(Buffer=buffer)
        else:
            new = _append(graph.Tensors, entry.but(Buffer=buffer))
            operator.Inputs = np.array([*operator.Inputs[:position], new, *operator.Inputs[position + 1 :]], np.int32)

    def finish(self, inputs: Sequence[int] = (), outputs: Sequence[int] = ()) -> bytes:
        """A changed model keeps its inputs and outputs, unless it is given others."""
        if inputs:
            self.graph.Inputs = np.array(inputs, np.int32)
        if outputs:
            self.graph.Outputs = np.array(outputs, np.int32)
        # A memory plan lists every tensor and its place, and both may have changed.
        self.model.Metadata = [entry for entry in self.model.Metadata or [] if entry.Name != b"OfflineMemoryAllocation"]
        for tensor in self.graph.Tensors:
            # Old converters named axis 3 for a depthwise layer's bias, which LiteRT refuses.
            if tensor.Quantization and tensor.Shape is not None and len(tensor.Shape) == 1:
                tensor.Quantization.QuantizedDimension = 0
        return write_tree(self.model)


def tensor_entry(tensor: Tensor, file_type: str | None = None) -> Branch:
    shape, code = np.array(tensor.shape, np.int32), getattr(TensorType, (file_type or tensor.dtype.name).upper())
    quantization = tensor.quantization and quantization_entry(tensor.quantization)
    return Branch(kind="Tensor", Name=tensor.name.encode(), Shape=shape, Type=code, Quantization=quantization)


def quantization_entry(own: Quantization) -> Branch:
    scales, zeros = np.array(own.scales, np.float32), np.full(len(own.scales), own.zero_point, np.int64)
    return Branch(kind="QuantizationParameters", Scale=scales, ZeroPoint=zeros, QuantizedDimension=own.axis)


def _buffer(values: Array) -> Branch:
    return Branch(kind="Buffer", Data=np.frombuffer(values.tobytes(), np.uint8))


def _append(entries: list[Branch], entry: Branch) -> int:
    entries.append(entry)
    return len(entries) - 1
