"""An update scheme and checkpoints, all of version 1, as the first release read and wrote them."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tinyq
from tests.support.needs import need_tool
from tinyq.errors import ModelWarning
from tinyq.training.trainee import find_trainee

FOLDER = Path(__file__).parent / "released"
CHECKPOINT = FOLDER / "tuned.tflite.checkpoint"  # of a run of two epochs that was stopped after one
DEVICE_CHECKPOINT = FOLDER / "device.checkpoint"  # saved by firmware.c, converted with BUDGETED
BUDGETED = {"update": "all", "classes": 3, "ram_budget": 4000, "target": "portable"}
DATA = {"x": (np.arange(1120) * 37 % 251).astype(np.int8).reshape(10, 1, 8, 7, 2), "y": np.arange(10) % 3}


def train(*output, **options):
    return tinyq.train(FOLDER / "model.tflite", DATA, *output, update=FOLDER / "scheme.toml", classes=3, **options)


def hash_of_parameters(model):
    filters = find_trainee(model.graph).filters.values()
    parameters = b"".join(tensor.data.tobytes() for node in filters for tensor in node.inputs[1:])
    return hashlib.sha256(parameters).hexdigest()[:16]


def test_the_scheme_and_the_checkpoint_give_the_parameters_that_they_gave():
    result = train(start_from=CHECKPOINT, epochs=0)
    assert result.scheme.biases == (0, 2, 3, 9) and result.scheme.weights == {2: 0.5, 3: 0.25, 9: 1}
    assert hash_of_parameters(result.model) == "d2a21be92ee0b405"


def test_the_stopped_run_resumes(tmp_path):
    shutil.copy(CHECKPOINT, tmp_path)
    assert train(tmp_path / "tuned.tflite", epochs=2).resumed_at_step == 8


def test_a_checkpoint_keeps_the_layers_that_a_budget_once_chose():
    def opened(**options):
        return tinyq.train(FOLDER / "model.tflite", DATA, start_from=DEVICE_CHECKPOINT, epochs=0, **BUDGETED | options)

    assert hash_of_parameters(opened().model) == "b652d0f08ce426c9"
    with pytest.warns(ModelWarning, match="more than the budget"):
        assert hash_of_parameters(opened(ram_budget=100).model) == "b652d0f08ce426c9"


def test_a_stopped_run_resumes_where_a_budget_would_choose_other_layers(tmp_path):
    def stop(epoch):
        raise KeyboardInterrupt

    def run(**options):
        return tinyq.train(FOLDER / "model.tflite", DATA, tmp_path / "tuned.tflite", classes=3, epochs=2, **options)

    with pytest.raises(KeyboardInterrupt):
        run(update="head", on_epoch=stop)
    result = run(ram_budget="1M")
    assert (result.resumed_at_step, result.scheme.biases) == (8, (9,))


def test_released_firmware_builds_and_restores_what_it_saved(tmp_path):
    scheme = tmp_path / "scheme.toml"
    scheme.write_text("version = 1\nbiases = [3, 6]\nweights = {7 = 1}")
    tinyq.convert(FOLDER / "model.tflite", "portable", update=scheme, classes=3).write(tmp_path)
    build = [need_tool("gcc"), "-I.", "-DMODEL_SELF_TEST", FOLDER / "firmware.c", "model.c", "-o", "firmware"]
    subprocess.run(build, cwd=tmp_path, check=True)
    saved = DEVICE_CHECKPOINT.read_bytes()
    restored, learnt = (subprocess.check_output([tmp_path / "firmware"], input=given) for given in (saved, b""))
    assert restored == saved
    assert (len(learnt), learnt[:28]) == (len(saved), saved[:28])  # the header and the count of steps
