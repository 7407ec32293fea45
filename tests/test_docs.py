"""Runs the manual, and holds it to the product.

Each page gets a folder that holds the packaged example, as `tinyq demo -o .` leaves it. Its `sh` and `python` blocks
run there in order, and its `c` blocks are compiled against the headers that those wrote.
"""

import dataclasses
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from importlib import import_module
from inspect import signature
from pathlib import Path

import numpy as np
import pytest

import tinyq
from tests.support.needs import ROOT, need_module, need_posix, need_tool
from tests.support.onnx_models import cnn, quantized_by_onnxruntime, samples_for, saved_network
from tests.support.product import command, saved
from tests.training.networks import autoencoder, build, tagger
from tinyq import example
from tinyq.cli.main import COMMANDS
from tinyq.formats.scheme import read_scheme_file

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)[^\n]*\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMANDS_PAGE = (ROOT / "docs/commands.md").read_text()
ONLY_FOR_PRINTING = {"as_json", "html", "junit", "all_layers"}

# The kinds of block that need more than a folder, and what runs them instead.
RUN_ELSEWHERE = {
    "README.md": {"bash"},  # they install tinyq and start this suite: test_install.py and test_tools.py
    "performance.md": {"bash"},  # benchmarks, which take minutes
    "audio.md": {"bash", "c", "toml"},  # audio/test_page.py
    "boards.md": {"c", "toml"},  # devices/board/test_board_page.py
    "firmware.md": {"ld"},  # emit/test_sharing_the_chip.py, with the block models.c
    "getting-started.md": {"bash", "py"},  # test_getting_started.py
    "quantize.md": {"bash"},  # the same
}


def give_an_onnx_model():
    path = saved_network(Path(), cnn)
    samples = samples_for(path, 8)
    quantized_by_onnxruntime(path, samples)
    np.savez("samples.npz", x=samples)


def give_other_tasks():
    rows = np.random.default_rng(0).integers(-60, 60, (10, 12), np.int8)
    for define in (autoencoder, tagger):
        saved(Path(), build(define)[1].data, define.__name__)
    np.savez("healthy.npz", x=rows)
    np.savez("tagged.npz", x=rows, y=rows[:, :3] > 0)


# What a page takes its reader to have already.
PREPARATIONS = {
    "exactness.md": lambda: need_module("ai_edge_litert"),
    "onnx.md": give_an_onnx_model,
    "training.md": give_other_tasks,
}


def run(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def run_shell(code):
    if not all(line.startswith("tinyq ") for line in code.splitlines()):
        need_posix("sh")
        run("sh", "-exc", code)
        return
    for line in code.splitlines():  # in this process, which saves a start-up for each
        outcome = command(*shlex.split(line, comments=True)[1:])
        assert outcome.status == 0, line + outcome.out + outcome.err


def compile_c(code):
    Path("block.c").write_text(code)
    folders = {f"-I{header.parent}" for header in Path().rglob("*.h")}
    run(need_tool("cc"), "-std=c11", "-Wall", "-Werror", "-fsyntax-only", *folders, "block.c")


def configure_cmake(code):
    start = (
        "cmake_minimum_required(VERSION 3.16)\nproject(firmware C)\nadd_executable(firmware digits/example/main.c)\n"
    )
    Path("CMakeLists.txt").write_text(start + code)
    run(need_tool("cmake"), "-S", ".", "-B", "firmware_build")


def read_as_scheme(code):
    Path("scheme.toml").write_text(code)
    read_scheme_file(Path("scheme.toml"))


RUNNERS = {"sh": run_shell, "c": compile_c, "cmake": configure_cmake, "toml": read_as_scheme}


def examples(page):
    text = re.sub(r"(?s)```c models\.c.*?```", "", page.read_text())
    return [block for block in BLOCK.findall(text) if block[0] not in {"text", *RUN_ELSEWHERE.get(page.name, ())}]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for path in (example.MODEL, example.SAMPLES):
        shutil.copy(path, tmp_path)
    names = {}
    with chdir(tmp_path):
        PREPARATIONS.get(page.name, lambda: None)()
        for language, code in examples(page):
            if language == "python":
                Path("block.py").write_text(code)
                names = runpy.run_path("block.py", init_globals=names)
            else:
                assert language in RUNNERS, f"nothing runs this {language!r} block:\n{code}"
                RUNNERS[language](code)


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def command_options(name):
    parameters = getattr(import_module(f"tinyq.cli.{name}"), name).params
    return [option for option in parameters if option.param_type_name == "option"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_and_choice_is_described(name):
    text = COMMANDS_PAGE + ((ROOT / "docs/kernels.md").read_text() if name == "kernel" else "")
    words = [word for option in command_options(name) for word in (*option.opts, *getattr(option.type, "choices", ()))]
    assert [word for word in [name, *words] if not re.search(rf"(?<![\w-]){word}(?![\w-])", text)] == []


@pytest.mark.parametrize("name", sorted(set(COMMANDS) & set(dir(tinyq))))
def test_every_option_is_a_keyword_and_every_result_is_described(name):
    function = signature(getattr(tinyq, name))
    keywords = {
        *function.parameters,
        *(signature(tinyq.convert).parameters if "conversion" in function.parameters else ()),
    }
    by_write = {"convert": {"output", "format"}, "run": {"output"}}.get(name, set())
    assert {option.name for option in command_options(name)} - keywords <= ONLY_FOR_PRINTING | by_write
    if name != "convert":  # most of a program is private
        result = function.return_annotation
        result = getattr(import_module(f"tinyq.workflows.{name}"), result) if isinstance(result, str) else result
        fields = {field.name for field in dataclasses.fields(result)} - {"program"}
        assert [field for field in fields if f"`{field}`" not in COMMANDS_PAGE.split("## Results")[1]] == []
