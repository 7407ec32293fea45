import os

import numpy as np
import pytest

from tests.support.builder import ModelBuilder
from tests.support.cases import CASES
from tinyq.errors import RequestError
from tinyq.formats import tflite_file
from tinyq.formats.tflite_file import parse_model, read_model_file

MODEL = CASES["dense_odd"].model()


def listing(item="0x{:02x}", data=MODEL):
    rows = (", ".join(map(item.format, data[start : start + 12])) for start in range(0, len(data), 12))
    return "  " + ",\n  ".join(rows)


XXD = f"unsigned char m_tflite[] = {{\n{listing()}\n}};\nunsigned int m_tflite_len = {len(MODEL)};\n"
C_ARRAYS = {
    "xxd": XXD,
    "xxd from standard input": listing() + "\n",
    "windows": "\ufeff" + XXD.replace("\n", "\r\n"),
    "old mac": "// model\r#include <stdint.h>\r" + XXD.replace("\n", "\r"),
    "comments": "/* © {1, 2} isn't \"it */\n// nor {3, 4}\n" + XXD.replace(",\n", ", // 0xff, }\n", 3),
    "offsets": XXD.replace("\n  ", "\n  /* 0x0010 */ "),
    "attributes": XXD.replace(
        "unsigned char m_tflite[]", 'alignas(8) const uint8_t m[9] __attribute__((section(".a{")))'
    ),
    "wrapped": f'#ifndef M\n#define M {{\n#include "m//.h"\nextern "C" {{\nint shape[] = {{1, 37}};\n{XXD}}}\n#endif',
    "trailing comma": XXD.replace("\n}", ",\n}"),
    "std::array": f"constexpr std::array<uint8_t, 9> m{{{{{listing()}}}}};",
    "decimal": f"char m[] = {{{listing('{}')}}};",
    "signed": f"int8_t m[] = {{{listing('{}', np.frombuffer(MODEL, np.int8).tolist())}}};",
    "octal": f"char m[] = {{{listing('0{:o}')}}};",
    "suffixes": f"char m[] = {{{listing('0X{:02X}U')}}};",
    "casts": f"char m[] = {{{listing('(unsigned char) 0x{:02x}')}}};",
    "c++ casts": f"char m[] = {{{listing('static_cast<char>(0x{:02x})')}}};",
}


@pytest.mark.parametrize("form", C_ARRAYS)
def test_c_array(form, tmp_path):
    path = tmp_path / "model.cc"
    path.write_bytes(C_ARRAYS[form].encode())
    assert read_model_file(path) == MODEL


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04\0\0\0\0", "not a TFLite model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"extern const unsigned char model[];", "not a TFLite model"),
        (XXD[:500].encode(), "cut short"),
        (XXD.replace("\n}", ", 0x154}").encode(), "'0x154', which is not a byte"),
        ((XXD + XXD).encode(), "2 models"),
        (XXD.encode("utf-16"), "UTF-8"),
        (b"/*" * 500_000, "not a TFLite model"),
        (b"{" + b"(a " * 300_000 + b"}", "not a"),
    ],
    ids=range(10),
)
def test_other_files_are_refused_by_name(content, cause, tmp_path):
    path = tmp_path / "model.h"
    path.write_bytes(content)
    with pytest.raises(RequestError, match=rf"model\.h.*{cause}"):
        read_model_file(path)


def test_missing_file_and_folder(tmp_path):
    for path in (tmp_path / "absent.tflite", tmp_path):
        with pytest.raises(RequestError, match="cannot read"):
            read_model_file(path)


def test_huge_file_is_refused_unread(tmp_path):
    path = tmp_path / "huge.tflite"
    path.write_bytes(MODEL)
    os.truncate(path, tflite_file.MAX_FILE_BYTES + 1)
    with pytest.raises(RequestError, match="past the limit of 67,108,864"):
        read_model_file(path)


def test_too_many_operators(monkeypatch):
    monkeypatch.setattr(tflite_file, "MAX_OPERATORS", 2)
    model = ModelBuilder()
    x = model.input([1], "int8", 1.0)
    for _ in range(3):
        x = model.op("RELU", [x], model.like(x))
    with pytest.raises(RequestError, match="3 operators, past the limit of 2"):
        parse_model(model.finish(x))


def test_every_truncation_is_refused_or_loses_only_padding():
    whole = parse_model(MODEL)
    for size in range(len(MODEL)):
        try:
            assert parse_model(MODEL[:size]) == whole
        except RequestError:
            continue


def test_appended_metadata_is_ignored():
    assert parse_model(MODEL + b"PK\x03\x04 labels.txt") == parse_model(MODEL)


def test_offsets_point_at_the_values():
    weights = parse_model(MODEL).main.tensors[2]
    assert weights.shape == (11, 37)
    assert MODEL[weights.data_offset :][: 11 * 37] == weights.data
