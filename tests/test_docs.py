"""Runs the manual. Blocks fenced as `sh` or `python` run, in order; those fenced as `bash` or `py` do not.

Each page gets a folder that holds the packaged example, as `tinyq demo -o .` leaves it.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from tests.support.needs import ROOT, need_posix
from tinyq import example

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)[^\n]*\n(.*?)^```", re.MULTILINE | re.DOTALL)


def runnable_blocks(page):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] in ("sh", "python")]


@pytest.mark.parametrize("page", list(filter(runnable_blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for path in (example.MODEL, example.SAMPLES):
        shutil.copy(path, tmp_path)
    names = {}
    for number, (language, code) in enumerate(runnable_blocks(page)):
        if language == "sh":
            need_posix("sh")
            done = subprocess.run(["sh", "-exc", code], cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            continue
        script = tmp_path / f"block{number}.py"
        script.write_text(code)
        with chdir(tmp_path):
            names = runpy.run_path(str(script), init_globals=names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []
