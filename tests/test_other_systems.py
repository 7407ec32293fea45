"""What can be told of Windows and macOS from any system: their programs link, and their ways are allowed for."""

import errno
import importlib
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.boards.payloads import example_program
from tinyq.build import toolchain
from tinyq.cli import demo, main
from tinyq.devices import emulator, host
from tinyq.errors import RequestError
from tinyq.example import MODEL
from tinyq.formats.atomic import write_file, write_folder

MAGIC = {"win32": b"MZ", "darwin": b"\xcf\xfa\xed\xfe"}


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")


@pytest.mark.parametrize(("system", "triple"), [("win32", "x86_64-windows-gnu"), ("darwin", "aarch64-macos")])
def test_the_hooks_and_the_host_program_link(monkeypatch, system, triple):
    native, payload = toolchain.find_toolchain("portable", "zig"), example_program("portable").payload
    cross, run = replace(native, flags=(*native.flags, "-target", triple)), toolchain._run
    hooks = {path.name: path.read_text() for path in Path(emulator.__file__).parent.glob("*.[ch]")}
    program = {**payload.files, "host_main.c": Path(host.__file__).with_name("host_main.c").read_text()}

    def run_unless_slow(words, *arguments):
        assert system != "win32" or "-c" in words or "-nostdlib" in words, "it would build MinGW, which takes minutes"
        return run(words, *arguments)

    monkeypatch.setattr(toolchain, "_run", run_unless_slow)
    monkeypatch.setattr(sys, "platform", system)
    links = [cross.shared_library(hooks, "hooks.c"), cross.build(program, ["entry.c", "host_main.c"])]
    assert all(path.read_bytes().startswith(MAGIC[system]) for path in links)


@pytest.mark.parametrize(
    ("system", "flags"),
    [("win32", (r"-IC:\sdk\inc", r"-IC:\my sdk", "-DA=#")), ("linux", ("-IC:sdkinc", r"-IC:\my sdk", "-DA=#"))],
)
def test_cflags_keep_their_backslashes_on_windows(monkeypatch, system, flags):
    context = importlib.import_module("tinyq.cli.verify").verify.make_context
    monkeypatch.setattr(sys, "platform", system)
    assert context("verify", ["m.tflite", "--cflags", r'-IC:\sdk\inc -I"C:\my sdk" -DA=#']).params["cflags"] == flags


def test_the_demo_quotes_as_windows_does(windows, capsys):
    demo._suggest(Path("my folder"))
    assert f'tinyq inspect "my folder{os.sep}digits.tflite"' in capsys.readouterr().out


def test_a_closed_pipe_is_quiet_on_windows(monkeypatch):
    def write(*arguments, **options):
        monkeypatch.setattr(sys, "platform", "win32")
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("click.echo", write)
    monkeypatch.setattr("os.dup2", lambda *descriptors: None)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    monkeypatch.setattr("sys.argv", ["tinyq", "inspect", str(MODEL), "--json"])
    with pytest.raises(SystemExit, match="141"):
        main.main()


def test_a_file_that_is_open_elsewhere_is_named_and_nothing_changes(windows, tmp_path, monkeypatch):
    """Windows lets nothing take such a file's place, not even its own copy."""
    replace_file = Path.replace

    def replace_unless_open(path, target):
        if target.name == "open.c":
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace_file(path, target)

    for name in ("closed.c", "open.c"):
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(Path, "replace", replace_unless_open)
    with pytest.raises(RequestError, match=r"cannot write .*open\.c: Access is denied; close any program"):
        write_folder(tmp_path, {"closed.c": "new", "open.c": "new"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"closed.c": "old", "open.c": "old"}


def test_no_file_is_staged_in_a_private_folder_on_windows(windows, tmp_path, monkeypatch):
    """Python gives a folder of mode 0o700 an access list of its own there, which files keep when they move out."""
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777: modes.append(mode) or mkdir(path, mode))
    write_file(tmp_path / "a.c", "new")
    assert (modes, [path.name for path in tmp_path.iterdir()]) == ([0o777], ["a.c"])
