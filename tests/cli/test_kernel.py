import json
from dataclasses import replace

import pytest

from tests.support.needs import need_tool
from tinyq.cli.kernel import kernel as command
from tinyq.cli.main import dispatch
from tinyq.standalone import catalog


def kernel(capsys, *arguments):
    status = dispatch(["kernel", *map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_the_list_names_real_options(capsys):
    _, listing = kernel(capsys, "--list")
    assert {flag for row in listing["kernels"] for flag in row["options"]} <= {p.opts[-1] for p in command.params}
    assert dispatch(["kernel", "--list"]) == 0
    assert "sqrdiff_constant" in capsys.readouterr().out


def test_writing_needs_no_compiler(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TINYQ_CACHE_DIR", str(tmp_path / "cache"))
    status, _ = kernel(capsys, "depthwise_fpreq", "--shape", "9x7x4", "--stride", "2", "--name", "dw", "-o", tmp_path)
    assert status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dw.c", "dw.h"]
    assert "#define DW_OUTPUT_BYTES 80" in (tmp_path / "dw.h").read_text()


def test_verify_reports_the_form_and_the_speed(tmp_path, capsys):
    arguments = ["add_fpreq", "--scales", "0.039,-128,0.1041,4,0.0513,-128", "--target", "d45", "--name", "entry"]
    assert dispatch(["kernel", *arguments, "--verify", "-o", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert all(words in text for words in ("linear integer form", "instructions an element", "emulated d45", "Exact"))


def test_verify_on_a_board(capsys):
    need_tool("qemu-system-arm")
    status, result = kernel(capsys, "clamp", "--unroll", "2", "--verify", "--board", "nucleo-f446re", "--emulate")
    assert (status, result["exact"], result["target"]) == (0, True, "cortex-m4")


def test_a_kernel_that_differs_is_not_written(tmp_path, monkeypatch, capsys):
    wrong = replace(
        catalog.generate("add_constant", "cortex-m4"), trials=catalog.generate("sub_constant", "d45").trials
    )
    monkeypatch.setattr(catalog, "generate", lambda *arguments: wrong)
    status, result = kernel(capsys, "add_constant", "--verify", "-o", tmp_path / "out")
    assert (status, result["difference"]["where"]) == (1, "output[0]")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "--list"),
        ("add", "unknown kernel"),
        ("clip --unroll 2", "no use for --unroll"),
        ("clip --name 2x", "cannot name"),
        ("clip --name int", "cannot name"),
        ("clip --toolchain zig", "add --verify"),
        ("clip --board stm32f746g-disco --target d45", "d45"),
        ("clamp --unroll 0", "unroll factor"),
        ("add_fpreq --scales 1,2", "give six"),
        ("add_fpreq --scales a", "not of the form"),
        ("add_fpreq --scales 1,0,1,0,0,0", "output_scale is 0.0"),
        ("add_fpreq --scales nan,0,1,0,1,0", "scale1 is nan"),
        ("conv_fpreq --shape 4x4", "height, width, channels"),
        ("conv_fpreq --shape -4x-4x3", "height, width, channels"),
        ("conv_fpreq --shape 9999x9999x9999", "number of inputs"),
        ("depthwise_fpreq --filters 12", "do not suit"),
    ],
)
def test_a_bad_request_writes_nothing(arguments, words, tmp_path, capsys):
    status, result = kernel(capsys, *arguments.split(), "-o", tmp_path / "out")
    assert status == 2
    assert words in result["error"]
    assert not (tmp_path / "out").exists()
