import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.float_models import keras_cnn
from tests.support.needs import need
from tests.support.product import command, doubling_model, saved
from tinyq.cli.main import COMMANDS, main
from tinyq.cli.output import print_table
from tinyq.errors import RequestError, ToolError
from tinyq.example import MODEL, SAMPLES


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example(name):
    outcome = command(name, "--help")
    assert outcome.status == 0 and f"tinyq {name}" in outcome.out.split("Example")[1]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_names_each_option_and_choice_in_a_short_page(name):
    text = command(name, "--help").out
    for option in getattr(import_module(f"tinyq.cli.{name}"), name).params:
        words = [*option.opts, *getattr(option.type, "choices", ())] if option.param_type_name == "option" else []
        assert [word for word in words if word not in re.sub(r"-\n +", "-", text)] == []
    assert len(text.splitlines()) <= 60


def test_help_imports_nothing_heavy():
    script = """
import sys
from tinyq.cli.main import COMMANDS, dispatch
for name in [[], *([name] for name in COMMANDS)]:
    assert dispatch([*name, "--help"]) == 0
assert not {"numpy", "rich", "jinja2", "unicorn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("failure", "status"),
    [(RequestError("no"), 2), (ToolError("no"), 3), (KeyboardInterrupt(), 130), (MemoryError(), 2), (OSError("no"), 3)],
)
def test_failures_become_a_status_a_message_and_one_json_object(monkeypatch, tmp_path, failure, status):
    def fail(*arguments, **options):
        raise failure

    monkeypatch.setattr("tinyq.model.load", fail)
    outcome = command("convert", MODEL, "-o", tmp_path / "out", "--json")
    assert outcome.status == outcome.json["exit_status"] == status
    assert outcome.err == f"Error: {outcome.json['error']}\n"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["inspct"], "inspect"),
        (["inspect", MODEL, "--cflags=-Os"], "--measure"),
        (["inspect", MODEL, "--measure", "--target", "portable"], "--target"),
        (["convert", MODEL], "--output"),
        (["inspect", MODEL, "--target", "z80"], "cortex-m4"),
        (["inspect", MODEL, "--target", "cortex-m3"], "docs/boards.md"),
        (["inspect", MODEL.parent], "is a folder; name"),
        (["run", SAMPLES, MODEL], "ends in .onnx"),
        (["inspect", MODEL, "--ram-budget", "lots"], "48K"),
        (["inspect", "absent.tflite"], "absent.tflite"),
        (["run", MODEL, "absent.npz"], "absent.npz"),
        (["verify", MODEL, "--samples", "0"], "--samples"),
        (["verify", MODEL, "--cflags", "'"], "quotation"),
    ],
)
def test_bad_requests_exit_with_2(arguments, words):
    outcome = command(*arguments, "--json")
    assert outcome.status == 2 and words in outcome.json["error"] and words in outcome.err


def test_a_saved_model_gets_the_lines_that_export_it(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    assert f"from_saved_model({str(tmp_path)!r})" in command("inspect", tmp_path).err


@pytest.mark.parametrize(
    ("arguments", "unmet", "words"),
    [
        (["convert", MODEL, "--target", "portable"], ["--step-cycles", "100"], "longest step"),
        (["convert", "float.tflite", "--target", "portable"], ["--io", "int8"], "leaves an input float32"),
        (["run", MODEL, SAMPLES, "--samples", "2"], ["--outputs", "4"], "a score for each class"),
        (["train", MODEL, SAMPLES, "--epochs", "0"], ["--cflags=-Os"], "no effect"),
    ],
)
def test_an_option_that_cannot_do_what_it_says_gets_a_warning(tmp_path, monkeypatch, arguments, unmet, words):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, keras_cnn(), "float")
    plain, warned = (command(*arguments, *more, "-o", "out") for more in ([], unmet))
    assert plain.status == warned.status == 0
    assert words in warned.err and words not in plain.err


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", MODEL], ["inspect", MODEL, "--json"]])
def test_a_closed_pipe_is_quiet(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "tinyq", *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", MODEL, "--json"]])
def test_a_full_disk_is_a_failed_tool(arguments):
    need(sys.platform == "linux", "only Linux has /dev/full")
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-m", "tinyq", *arguments], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 3 and b"No space" in done.stderr and len(done.stderr.splitlines()) == 1


def test_a_terminal_without_unicode_gets_escapes(tmp_path):
    words = [sys.executable, "-m", "tinyq", "inspect", saved(tmp_path, doubling_model(name="größe"))]
    done = subprocess.run(words, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1251"}, check=True)
    assert rb"gr\xf6\xdfe" in done.stdout


def test_a_fault_in_tinyq_never_passes_for_differing_outputs(monkeypatch, capsys):
    monkeypatch.setattr("tinyq.model.load", lambda *arguments, **options: 1 / 0)
    monkeypatch.setattr("sys.argv", ["tinyq", "verify", str(MODEL)])
    with pytest.raises(SystemExit, match="70"):
        main()
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize("terminal_columns", [20, 80, 200])
def test_a_terminal_of_any_width_loses_no_cell(monkeypatch, capsys, terminal_columns):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(terminal_columns))
    print_table([">#", "Wide", ">Figure", "Text"], [(7, "w" * 90, 123456789, "z" * 70)])
    out = capsys.readouterr().out
    assert "7" in out and "w" * 90 in out and "123,456,789" in out and out.count("z") == 70
