import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.needs import need_posix
from tinyq import Error
from tinyq.formats.atomic import write_file, write_folder


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_other_files_stay_and_a_replaced_file_keeps_its_mode(tmp_path):
    need_posix("file modes")
    (tmp_path / "mine.c").write_text("mine")
    (tmp_path / "a.c").write_text("old")
    (tmp_path / "a.c").chmod(0o640)
    write_folder(tmp_path, {"a.c": "new", "src/b.h": "b"})
    assert contents(tmp_path) == {"mine.c": "mine", "a.c": "new", "src": False, "src/b.h": "b"}
    assert (tmp_path / "a.c").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("obstacle", ["folder", "a.c/inside", "locked.c"])
def test_one_unwritable_name_changes_nothing(tmp_path, obstacle):
    (tmp_path / "folder").mkdir()
    (tmp_path / "a.c").write_text("old")
    (tmp_path / "locked.c").touch(0o444)
    before = contents(tmp_path)
    with pytest.raises(Error, match="cannot write"):
        write_folder(tmp_path, {"a.c": "new", "new/b.h": "b", obstacle: "c"})
    assert contents(tmp_path) == before


def test_an_interrupt_between_renames_restores_the_old_files(tmp_path, monkeypatch):
    (tmp_path / "a.c").write_text("old")
    replace = Path.replace

    def interrupt_at_the_last(path, target):
        if target.name == "c.h":
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupt_at_the_last)
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path, {"a.c": "new", "sub/b.h": "b", "c.h": "c"})
    assert contents(tmp_path) == {"a.c": "old"}


def test_a_kill_between_renames_leaves_the_old_header_and_the_next_write_clears_up(tmp_path):
    need_posix("locks on folders")
    write_folder(tmp_path, {"a.h": "old", "a.c": "old"})
    script = """
import os, pathlib
from tinyq.formats.atomic import write_folder
replace = pathlib.Path.replace
pathlib.Path.replace = lambda *paths: (replace(*paths), os._exit(0))
write_folder(".", {"a.h": "new", "a.c": "new"})"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert list(tmp_path.glob(".tinyq-*"))
    write_file(tmp_path / "b.c", "b")
    assert contents(tmp_path) == {"a.h": "old", "a.c": "new", "b.c": "b"}


def test_writers_in_one_folder_leave_each_other_alone(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: write_folder(tmp_path, {f"{i}.c": "c", f"{i}.h": "h"}), range(40)))
    assert len(contents(tmp_path)) == 80


def test_links_and_pipes_are_written_through(tmp_path):
    need_posix("pipes in folders")
    (tmp_path / "link").symlink_to("real")
    write_file(tmp_path / "link", b"data")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_bytes() == b"data"
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_file(tmp_path / "pipe", b"data")
    assert os.read(reader, 9) == b"data"
    os.close(reader)
