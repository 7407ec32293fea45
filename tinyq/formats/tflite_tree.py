"""A .tflite file as nested tables that can be edited and written back, whatever operators it holds.

The `tflite` package has a reader and a builder function for each field, but nothing that joins them. This does, by
their names, so fields newer than that package's schema are left out.
"""

import sys
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import flatbuffers
import numpy as np
import tflite

_UNIONS = {"BuiltinOptions": "BuiltinOptions", "BuiltinOptions2": "BuiltinOptions2", "Details": "QuantizationDetails"}
_UNIONS |= dict.fromkeys(("ArraySegments", "ArrayIndices"), "SparseIndexVector")
_BUILTIN_CODE_SLOT = 10
_DATA_ALIGNMENT = 16  # which the schema asks of a buffer


class Branch(SimpleNamespace):
    """`kind` is the table's name in the schema, and the other attributes are its fields, named as in `tflite`.

    A field is a number, bytes (a string), an array, a table or a list of tables. One that is absent is None.
    """

    def but(self, **fields: Any) -> "Branch":
        return Branch(**{**vars(self), **fields})


def read_tree(data: bytes) -> Branch:
    model = _unpack(tflite.Model.GetRootAs(data))
    for buffer in model.Buffers:
        if buffer.Offset > 1:  # the bytes lie after the flatbuffer, and would move
            buffer.Data, buffer.Offset, buffer.Size = np.frombuffer(data, np.uint8, buffer.Size, buffer.Offset), 0, 0
    return model


def write_tree(model: Branch) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_pack(builder, model), b"TFL3")
    return bytes(builder.Output())


def field_names(kind: str) -> list[str]:
    """In the schema's order, without the deprecated ones."""
    return list(_adders(kind))


@cache
def _adders(kind: str) -> dict[str, Callable[[flatbuffers.Builder, Any], None]]:
    functions = vars(sys.modules[f"tflite.{kind}"])
    return {name.removeprefix(f"{kind}Add"): add for name, add in functions.items() if name.startswith(f"{kind}Add")}


def _unpack(reader: Any) -> Branch:
    kind = type(reader).__name__
    return Branch(kind=kind, **{field: _unpack_field(reader, field) for field in _adders(kind)})


def _unpack_field(reader: Any, field: str) -> Any:
    if field == "BuiltinCode":  # its reader gives the deprecated field instead, which some files leave at 0
        return reader._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, flatbuffers.number_types.Int32Flags)
    get = getattr(reader, field)
    if hasattr(reader, f"{field}IsNone"):
        if getattr(reader, f"{field}IsNone")():
            return None
        if hasattr(reader, f"{field}AsNumpy"):
            return getattr(reader, f"{field}AsNumpy")()
        return [_unpack(get(index)) for index in range(getattr(reader, f"{field}Length")())]
    value = get()
    if isinstance(value, flatbuffers.table.Table):
        kinds = {code: name for name, code in vars(getattr(tflite, _UNIONS[field])).items() if name.isalnum()}
        kind = kinds.get(getattr(reader, f"{field}Type")(), "NONE")
        if kind == "NONE":
            return None
        member = getattr(tflite, kind)()
        member.Init(value.Bytes, value.Pos)
        return _unpack(member)
    return _unpack(value) if hasattr(value, "Init") else value


def _pack(builder: flatbuffers.Builder, value: Any) -> Any:
    """A number as it is; anything else is written, and its offset returned."""
    if isinstance(value, bytes):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        if value.dtype == np.uint8:
            builder.Prep(_DATA_ALIGNMENT, value.size)
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_pack(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if isinstance(value, Branch):
        adders = _adders(value.kind)
        fields = {
            name: _pack(builder, item) for name, item in vars(value).items() if name in adders and item is not None
        }
        getattr(tflite, f"{value.kind}Start")(builder)
        for name, item in fields.items():
            adders[name](builder, item)
        return builder.EndObject()
    return value
