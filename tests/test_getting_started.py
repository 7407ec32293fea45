"""Runs the manual's commands that start from a float model.

Where PyTorch or TensorFlow is installed, the page's export.py runs too. Elsewhere a file of the same form stands in for
what it writes, since either takes a gigabyte to install.
"""

import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import tinyq
from tests.support.float_models import keras_cnn, noise_for
from tests.support.needs import ROOT
from tests.support.onnx_models import OnnxBuilder, cnn
from tests.support.product import command, saved
from tests.test_docs import BLOCK

TORCH_PROJECT = """
import torch
from torch import nn
torch.manual_seed(0)
model, x_train = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)), torch.rand(200, 1, 8, 8)
"""
KERAS_PROJECT = """
import keras, numpy
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((5, 3)), keras.layers.LSTM(8), keras.layers.Dense(3)])
x_train = numpy.random.rand(200, 5, 3)
"""


def as_from_pytorch():
    g = OnnxBuilder()
    return g.save(Path(), cnn(g), name="model", save_as_external_data=True, location="model.onnx.data")


def as_from_keras():
    return saved(Path(), keras_cnn(), "model")


def stand_in(export):
    np.savez("samples.npz", x=noise_for(tinyq.load(export()), 100)[:, 0])


def run_tinyq(line):
    program, *arguments = shlex.split(line)
    done = command(*arguments)
    assert (program, done.status) == ("tinyq", 0), done.err
    return done


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("heading", "packages", "project", "export"),
    [
        ("From PyTorch", ["torch", "onnxscript"], TORCH_PROJECT, as_from_pytorch),
        ("From Keras", ["tensorflow"], KERAS_PROJECT, as_from_keras),
    ],
    ids=["pytorch", "keras"],
)
def test_three_commands_lead_from_a_float_model_to_a_verified_board(heading, packages, project, export):
    section = (ROOT / "docs/getting-started.md").read_text().split(f"\n## {heading}\n")[1]
    (_, script), (_, commands), *_ = BLOCK.findall(section)
    first, quantize, verify = commands.splitlines()
    assert first == "python export.py"
    if all(map(find_spec, packages)):
        Path("my_project.py").write_text(project)
        Path("export.py").write_text(script)
        subprocess.run([sys.executable, "export.py"], check=True)
    else:
        stand_in(export)
    assert "RMS" in run_tinyq(quantize).out
    assert run_tinyq(f"{verify} --json").json["exact"]


def test_the_examples_of_quantize_run():
    stand_in(as_from_pytorch)
    (_, commands), *_ = BLOCK.findall((ROOT / "docs/quantize.md").read_text())
    assert all("Wrote" in run_tinyq(line).out for line in commands.splitlines())
