"""Reads a .tflite file into plain records, in which every index and every buffer is known to be in range."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinyq.errors import RequestError
from tinyq.formats.tflite_array import byte_arrays
from tinyq.formats.tflite_custom import CUSTOM_OPTIONS, custom_options
from tinyq.formats.tflite_flatbuffer import DamagedModel, Flatbuffer, Table
from tinyq.formats.tflite_schema import OPERATOR_NAMES, OPTIONS, OPTIONS_NAMES, TYPE_NAMES, Field
from tinyq.graph import Array, Shape

MAX_FILE_BYTES = 64 << 20
MAX_OPERATORS = 10_000
MAX_TENSORS = 100_000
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
    try:
        with Path(path).open("rb") as stream:
            head = stream.read(8)
            limit = MAX_FILE_BYTES * (1 if _is_model(head) else _C_BYTES_PER_BYTE)
            size = os.fstat(stream.fileno()).st_size
            _check_limit("bytes", size, limit)
            data = head + stream.read(size or MAX_FILE_BYTES)  # a pipe has no size
        if not _is_model(data):
            data, *others = byte_arrays(data, _IDENTIFIER) or [data]
            if others:
                raise RequestError(f"it holds {len(others) + 1} models; keep one array in the file")
        _check_header(data)
    except OSError as error:
        raise RequestError(f"cannot read the model {path}: {error.strerror}") from error
    except RequestError as error:
        raise RequestError(f"{path}: {error}") from None
    return data


def parse_model(data: bytes) -> ModelFile:
    _check_header(data)
    root = Flatbuffer(data).root()
    if (version := root.scalar(0, "I")) != 3:
        raise DamagedModel(f"its schema version is {version}, not 3")
    _check_limit("subgraphs", root.extent(2, 4)[1], MAX_OPERATORS)
    _check_limit("operator codes", root.extent(1, 4)[1], MAX_OPERATORS)
    _check_limit("buffers", root.extent(4, 4)[1], 2 * MAX_TENSORS)
    subgraphs = root.tables(2)
    if not subgraphs:
        raise DamagedModel("it has no graph")
    _check_limit("tensors", sum(table.extent(0, 4)[1] for table in subgraphs), MAX_TENSORS)
    _check_limit("operators", sum(table.extent(3, 4)[1] for table in subgraphs), MAX_OPERATORS)
    codes = [_operator_code(table) for table in root.tables(1)]
    buffers = root.tables(4)
    palettes = _palettes(root, buffers)
    return ModelFile(tuple(_subgraph(table, codes, buffers, palettes.get(i, {})) for i, table in enumerate(subgraphs)))


def _is_model(data: bytes) -> bool:
    return data[4:8] == _IDENTIFIER


def _check_header(data: bytes) -> None:
    if data.startswith(b"version https://git-lfs"):
        raise RequestError("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
    if not _is_model(data):
        cause = "the file is empty" if not data else "it lacks the identifier TFL3"
        raise RequestError(
            f"not a TFLite model: {cause}. Give a .tflite file, the C array that `xxd -i` makes of one (as UTF-8), "
            "or an ONNX file whose name ends in .onnx"
        )
    _check_limit("bytes", len(data), MAX_FILE_BYTES)


def _check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise RequestError(f"the model has {count:,} {what}, past the limit of {limit:,}; use a smaller model")


def _check_index(what: str, index: int, count: int, lowest: int = 0) -> int:
    if not lowest <= index < count:
        raise DamagedModel(f"it refers to {what} {index} but has only {count}")
    return index


def _operator_code(table: Table) -> tuple[str, str, int]:
    # Old files fill only the first, one-byte field; some tools fill only the last.
    number = max(table.scalar(0, "b"), table.scalar(3, "i"))
    return OPERATOR_NAMES.get(number, f"OPERATOR_{number}"), table.text(1), table.scalar(2, "i", 1)


def _subgraph(
    table: Table, codes: list[tuple[str, str, int]], buffers: list[Table], palettes: dict[int, Palette]
) -> Subgraph:
    tensors = tuple(_tensor(tensor, buffers, palettes.get(i)) for i, tensor in enumerate(table.tables(0)))

    def indices(owner: Table, slot: int, lowest: int = 0) -> tuple[int, ...]:
        return tuple(_check_index("tensor", index, len(tensors), lowest) for index in owner.integers(slot))

    def operator(own: Table) -> FileOperator:
        code = codes[_check_index("operator code", own.scalar(0, "I"), len(codes))]
        operands = indices(own, 1, lowest=-1), indices(own, 2), indices(own, 8, lowest=-1)
        custom = own.vector(5, "B").tobytes()
        if code[0] == "CUSTOM" and code[1] in CUSTOM_OPTIONS:
            return FileOperator(code[1], *code[1:], *operands, custom_options(code[1], custom))
        return FileOperator(*code, *operands, _options(code[0], own))

    return Subgraph(tensors, tuple(map(operator, table.tables(3))), indices(table, 1), indices(table, 2))


def _buffer(buffers: list[Table], index: int) -> tuple[int, memoryview]:
    """Its offset in the file, and its bytes."""
    table = buffers[_check_index("buffer", index, len(buffers))]
    start, size = table.scalar(1, "Q"), table.scalar(2, "Q")
    if start <= 1:  # otherwise the data follows the flatbuffer
        start, size = table.extent(0, 1)
    table.file.check(start, size)
    return start, memoryview(table.file.data)[start : start + size]


def _palettes(root: Table, buffers: list[Table]) -> dict[int, dict[int, Palette]]:
    """The compressed tensors, by subgraph and index."""
    entry = next((entry for entry in root.tables(6) if entry.text(0) == "COMPRESSION_METADATA"), None)
    if entry is None:
        return {}
    metadata = Flatbuffer(bytes(_buffer(buffers, entry.scalar(1, "I"))[1])).root()
    if (version := metadata.scalar(0, "I", 1)) > 1:
        raise RequestError(f"its weights are compressed by scheme {version}, and tinyq reads 1; give the plain model")
    return {
        index: {t.scalar(0, "i"): Palette(t.scalar(2, "B"), _buffer(buffers, t.scalar(1, "I"))[1]) for t in g.tables(0)}
        for index, g in enumerate(metadata.tables(1))
    }


def _sparsity(table: Table) -> Sparsity:
    def indices(level: Table, slot: int) -> Array | None:
        code, vector = _INDEX_CODES.get(level.scalar(slot, "B")), level.table(slot + 1)
        return vector.vector(0, code).astype(int) if level.scalar(0, "b") and code and vector else None

    levels = (Level(level.scalar(1, "i"), indices(level, 2), indices(level, 4)) for level in table.tables(2))
    return Sparsity(table.integers(0), table.integers(1), tuple(levels))


def _tensor(table: Table, buffers: list[Table], palette: Palette | None) -> FileTensor:
    start, data = _buffer(buffers, table.scalar(2, "I")) if buffers else (0, memoryview(b""))
    number = table.scalar(1, "b")
    quantization: dict[str, Any] = {}
    if own := table.table(4):
        quantization = {
            "scales": tuple(own.vector(2, "f").tolist()),
            "zero_points": tuple(own.vector(3, "q").tolist()),
            "quantized_dimension": own.scalar(6, "i"),
        }
        kind, details = own.scalar(4, "B"), own.table(5)
        if kind == _BLOCKWISE and details:
            quantization["blocks"] = Blocks(*(details.scalar(slot, "i") for slot in range(3)))
        quantization["has_unknown_scales"] = kind > _BLOCKWISE
    return FileTensor(
        name=table.text(3),
        type=TYPE_NAMES.get(number, f"type {number}"),
        shape=table.integers(0),
        is_dynamic=-1 in table.integers(7),
        is_variable=table.scalar(5, "?", False),
        data=data,
        data_offset=start,
        sparsity=_sparsity(sparse) if (sparse := table.table(6)) else None,
        palette=palette,
        **quantization,
    )


def _options(kind: str, operator: Table) -> dict[str, Any]:
    name, fields = OPTIONS.get(kind, ("", ()))
    table = operator.table(4) if OPTIONS_NAMES.get(operator.scalar(3, "B")) == name else None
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
