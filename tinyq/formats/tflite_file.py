"""Reads a .tflite file into plain records, in which every index and every buffer is known to be in range."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinyq.errors import RequestError
from tinyq.formats import tflite_slots as slots
from tinyq.formats.model_file import (
    MAX_FILE_BYTES,
    MAX_OPERATORS,
    MAX_TENSORS,
    check_limit,
    naming_model,
    refuse_lfs_pointer,
)
from tinyq.formats.tflite_array import byte_arrays
from tinyq.formats.tflite_custom import CUSTOM_OPTIONS, custom_options
from tinyq.formats.tflite_flatbuffer import DamagedModel, Flatbuffer, Table
from tinyq.formats.tflite_schema import OPERATOR_NAMES, OPTIONS, OPTIONS_NAMES, TYPE_NAMES, Field
from tinyq.graph import Array, Shape

_C_BYTES_PER_BYTE = 7  # "0x00, " and a share of the line's indent
_IDENTIFIER = b"TFL3"
_BLOCKWISE = 2  # among the kinds of QuantizationDetails
_INDEX_CODES = {1: "i", 2: "H", 3: "B"}  # by the kind of SparseIndexVector


@dataclass(frozen=True)
class Level:
    """An axis of a sparse tensor. It holds every position below `size`, or those that `segments` pick of `indices`."""

    size: int
    segments: Array | None
    indices: Array | None


@dataclass(frozen=True)
class Sparsity:
    order: tuple[int, ...]  # of the levels; numbers past the tensor's axes are those of a block
    blocked_axes: tuple[int, ...]
    levels: tuple[Level, ...]


@dataclass(frozen=True)
class Palette:
    """tflite-micro's compression: the data is indices of so many bits into these values.

    They are a run for each scale of the tensor, unless `runs` gives another count and the axis that they go along.
    """

    bits: int
    values: memoryview
    runs: tuple[int, int] | None = None


@dataclass(frozen=True)
class Blocks:
    """A scale and a zero point for every `size` weights of a row. Both are other tensors, or -1."""

    scales: int
    zero_points: int
    size: int


@dataclass(frozen=True)
class FileTensor:
    """`data` is empty unless the tensor is constant. Its offset counts bytes from the start of the file."""

    name: str
    type: str  # "int8", "float32", "resource", ...
    shape: Shape
    is_dynamic: bool  # its signature has a -1, where `shape` has a 1
    is_variable: bool
    data: memoryview
    data_offset: int
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    quantized_dimension: int = 0
    blocks: Blocks | None = None
    has_unknown_scales: bool = False
    sparsity: Sparsity | None = None
    palette: Palette | None = None


@dataclass(frozen=True)
class FileOperator:
    """Tensors go by index, with -1 for an input left out. `options` has every field that the schema module lists."""

    kind: str  # "CONV_2D", ...; "CUSTOM" has a `custom_name`, which is the kind of one that tflite-micro has
    custom_name: str
    version: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Subgraph:
    tensors: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class ModelFile:
    subgraphs: tuple[Subgraph, ...]

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[0]


def read_model_file(path: str | os.PathLike[str]) -> bytes:
    """The flatbuffer in a .tflite file, or in the C array of one."""
    with naming_model(path), Path(path).open("rb") as stream:
        head, size = stream.read(8), os.fstat(stream.fileno()).st_size
        check_limit("bytes", size, MAX_FILE_BYTES * (1 if _is_model(head) else _C_BYTES_PER_BYTE))
        data = head + stream.read(size or MAX_FILE_BYTES)  # a pipe has no size
        if not _is_model(data):
            data, *others = byte_arrays(data, _IDENTIFIER) or [data]
            if others:
                raise RequestError(f"it holds {len(others) + 1} models; keep one array in the file")
        _check_header(data)
    return data


def parse_model(data: bytes) -> ModelFile:
    _check_header(data)
    root = Flatbuffer(data).root()
    if (version := root.scalar(slots.Model.version, "I")) != 3:
        raise DamagedModel(f"its schema version is {version}, not 3")
    check_limit("subgraphs", root.count(slots.Model.subgraphs), MAX_OPERATORS)
    check_limit("operator codes", root.count(slots.Model.operator_codes), MAX_OPERATORS)
    check_limit("buffers", root.count(slots.Model.buffers), 2 * MAX_TENSORS)
    subgraphs = root.tables(slots.Model.subgraphs)
    if not subgraphs:
        raise DamagedModel("it has no graph")
    check_limit("tensors", sum(table.count(slots.Subgraph.tensors) for table in subgraphs), MAX_TENSORS)
    check_limit("operators", sum(table.count(slots.Subgraph.operators) for table in subgraphs), MAX_OPERATORS)
    codes = [_operator_code(table) for table in root.tables(slots.Model.operator_codes)]
    buffers = root.tables(slots.Model.buffers)
    palettes = _palettes(root, buffers)
    return ModelFile(tuple(_subgraph(table, codes, buffers, palettes.get(i, {})) for i, table in enumerate(subgraphs)))


def _is_model(data: bytes) -> bool:
    return data[4:8] == _IDENTIFIER


def _check_header(data: bytes) -> None:
    refuse_lfs_pointer(data)
    if not _is_model(data):
        cause = "the file is empty" if not data else "it lacks the identifier TFL3"
        raise RequestError(
            f"not a TFLite model: {cause}. Give a .tflite file, the C array that `xxd -i` makes of one (as UTF-8), "
            "or an ONNX file whose name ends in .onnx"
        )
    check_limit("bytes", len(data), MAX_FILE_BYTES)


def _check_index(what: str, index: int, count: int, lowest: int = 0) -> int:
    if not lowest <= index < count:
        raise DamagedModel(f"it refers to {what} {index} but has only {count}")
    return index


def _operator_code(table: Table) -> tuple[str, str, int]:
    # Old files fill only the first, one-byte field; some tools fill only the last.
    number = max(table.scalar(slots.Code.deprecated_builtin_code, "b"), table.scalar(slots.Code.builtin_code, "i"))
    name = OPERATOR_NAMES.get(number, f"OPERATOR_{number}")
    return name, table.text(slots.Code.custom_code), table.scalar(slots.Code.version, "i", 1)


def _subgraph(
    table: Table, codes: list[tuple[str, str, int]], buffers: list[Table], palettes: dict[int, Palette]
) -> Subgraph:
    entries = table.tables(slots.Subgraph.tensors)
    tensors = tuple(_tensor(entry, buffers, palettes.get(i)) for i, entry in enumerate(entries))

    def indices(owner: Table, slot: int, lowest: int = 0) -> tuple[int, ...]:
        return tuple(_check_index("tensor", index, len(tensors), lowest) for index in owner.integers(slot))

    def operator(own: Table) -> FileOperator:
        slot = slots.Operator
        kind, name, version = codes[_check_index("operator code", own.scalar(slot.opcode_index, "I"), len(codes))]
        operands = indices(own, slot.inputs, -1), indices(own, slot.outputs), indices(own, slot.intermediates, -1)
        custom = own.vector(slot.custom_options, "B").tobytes()
        if kind == "CUSTOM" and name in CUSTOM_OPTIONS:
            return FileOperator(name, name, version, *operands, custom_options(name, custom))
        return FileOperator(kind, name, version, *operands, _options(kind, own))

    operators = tuple(map(operator, table.tables(slots.Subgraph.operators)))
    return Subgraph(tensors, operators, indices(table, slots.Subgraph.inputs), indices(table, slots.Subgraph.outputs))


def _buffer(buffers: list[Table], index: int) -> tuple[int, memoryview]:
    """Its offset in the file, and its bytes."""
    table = buffers[_check_index("buffer", index, len(buffers))]
    start, size = table.scalar(slots.Buffer.offset, "Q"), table.scalar(slots.Buffer.size, "Q")
    if start <= 1:  # otherwise the data follows the flatbuffer
        start, size = table.extent(slots.Buffer.data, 1)
    table.file.check(start, size)
    return start, memoryview(table.file.data)[start : start + size]


def _palettes(root: Table, buffers: list[Table]) -> dict[int, dict[int, Palette]]:
    """The compressed tensors, by subgraph and index."""
    entries = root.tables(slots.Model.metadata)
    entry = next((entry for entry in entries if entry.text(slots.Metadata.key) == "COMPRESSION_METADATA"), None)
    if entry is None:
        return {}
    metadata = Flatbuffer(bytes(_buffer(buffers, entry.scalar(slots.Metadata.buffer, "I"))[1])).root()
    if (version := metadata.scalar(slots.Compression.version, "I", 1)) > 1:
        raise RequestError(f"its weights are compressed by scheme {version}, and tinyq reads 1; give the plain model")
    found: dict[int, dict[int, Palette]] = {}
    for index, subgraph in enumerate(metadata.tables(slots.Compression.subgraphs)):
        for own in subgraph.tables(0):  # its only field
            _, values = _buffer(buffers, own.scalar(slots.Palette.values, "I"))
            palette = Palette(own.scalar(slots.Palette.bits, "B"), values)
            found.setdefault(index, {})[own.scalar(slots.Palette.tensor, "i")] = palette
    return found


def _sparsity(table: Table) -> Sparsity:
    def indices(level: Table, slot: int) -> Array | None:
        """Of a union, whose kind is in the slot before it."""
        code, vector = _INDEX_CODES.get(level.scalar(slot - 1, "B")), level.table(slot)
        is_sparse = level.scalar(slots.Level.is_sparse, "b")
        return vector.vector(0, code).astype(int) if is_sparse and code and vector else None

    levels = tuple(
        Level(own.scalar(slots.Level.size, "i"), indices(own, slots.Level.segments), indices(own, slots.Level.indices))
        for own in table.tables(slots.Sparsity.levels)
    )
    return Sparsity(table.integers(slots.Sparsity.order), table.integers(slots.Sparsity.block_map), levels)


def _tensor(table: Table, buffers: list[Table], palette: Palette | None) -> FileTensor:
    start, data = _buffer(buffers, table.scalar(slots.Tensor.buffer, "I")) if buffers else (0, memoryview(b""))
    number = table.scalar(slots.Tensor.type, "b")
    quantization: dict[str, Any] = {}
    if own := table.table(slots.Tensor.quantization):
        quantization = {
            "scales": tuple(own.vector(slots.Scaling.scale, "f").tolist()),
            "zero_points": tuple(own.vector(slots.Scaling.zero_point, "q").tolist()),
            "quantized_dimension": own.scalar(slots.Scaling.quantized_dimension, "i"),
        }
        kind, details = own.scalar(slots.Scaling.details_type, "B"), own.table(slots.Scaling.details)
        if kind == _BLOCKWISE and details:
            quantization["blocks"] = Blocks(*(details.scalar(slot, "i") for slot in range(3)))
        quantization["has_unknown_scales"] = kind > _BLOCKWISE
    return FileTensor(
        name=table.text(slots.Tensor.label),
        type=TYPE_NAMES.get(number, f"type {number}"),
        shape=table.integers(slots.Tensor.shape),
        is_dynamic=-1 in table.integers(slots.Tensor.shape_signature),
        is_variable=table.scalar(slots.Tensor.is_variable, "?", False),
        data=data,
        data_offset=start,
        sparsity=_sparsity(sparse) if (sparse := table.table(slots.Tensor.sparsity)) else None,
        palette=palette,
        **quantization,
    )


def _options(kind: str, operator: Table) -> dict[str, Any]:
    name, fields = OPTIONS.get(kind, ("", ()))
    found = OPTIONS_NAMES.get(operator.scalar(slots.Operator.options_type, "B"))
    table = operator.table(slots.Operator.options) if found == name else None
    return {field.name: _option(table, slot, field) for slot, field in enumerate(fields) if field.name}


def _option(table: Table | None, slot: int, field: Field) -> Any:
    if table is None:
        value = field.default
    elif field.code == "text":
        value = table.text(slot)
    elif field.code == "integers":
        value = table.integers(slot)
    else:
        value = table.scalar(slot, field.code, field.default)
    return field.names[_check_index(field.name, value, len(field.names))] if field.names else value
