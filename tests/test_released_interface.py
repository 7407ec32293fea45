"""A program written for the first release keeps working.

released_interface.toml is what tests/support/surface.py found in that release: never take a word out of it.
"""

import inspect
import tomllib
from pathlib import Path

import click
import pytest

import tinyq
from tests.support import surface
from tests.support.needs import need_module
from tinyq.cli import main

RELEASED = tomllib.loads(Path(__file__).with_name("released_interface.toml").read_text())


@pytest.mark.parametrize("part", [surface.python_functions, surface.commands])
def test_released_arguments_remain_and_no_new_one_is_required(part):
    today = dict(part())
    for name, words in RELEASED[part.__name__].items():
        assert set(words) <= set(today[name]), name
        added = set(today[name]) - set(words)
        assert all(("=" in word or word.startswith("-")) and not word.endswith("!") for word in added), name


@pytest.mark.parametrize("line", RELEASED["results"])
def test_released_keys_files_and_c_names_remain(line, tmp_path, monkeypatch):
    if line.startswith("compare"):
        need_module("tflite_micro")
    monkeypatch.chdir(tmp_path)
    assert set(RELEASED["results"][line]) <= set(surface.results_of(line))


@pytest.mark.parametrize(
    "name", ["inspect", "convert", "run", "verify", "profile", "compare", "flash", "train", "quantize"]
)
def test_each_option_is_a_keyword(name):
    keywords = inspect.signature(getattr(tinyq, name)).parameters
    if "conversion" in keywords:
        keywords = {**keywords, **inspect.signature(tinyq.convert).parameters}
    options = main.tinyq.get_command(click.Context(main.tinyq), name).params
    flags = {option.opts[-1][2:].replace("-", "_") for option in options if isinstance(option, click.Option)}
    of_printing = {"json", "output", "format", "html", "junit", "all_layers"}
    assert flags - of_printing <= {keyword.rstrip("_") for keyword in keywords}
