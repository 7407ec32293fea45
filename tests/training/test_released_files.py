"""An update scheme and a checkpoint, both of version 1, as the first release read and wrote them."""

import hashlib
import shutil
from pathlib import Path

import numpy as np

import tinyq
from tinyq.training.trainee import find_trainee

FOLDER = Path(__file__).parent / "released"
CHECKPOINT = FOLDER / "tuned.tflite.checkpoint"  # of a run of two epochs that was stopped after one
DATA = {"x": (np.arange(1120) * 37 % 251).astype(np.int8).reshape(10, 1, 8, 7, 2), "y": np.arange(10) % 3}


def train(*output, **options):
    return tinyq.train(FOLDER / "model.tflite", DATA, *output, update=FOLDER / "scheme.toml", classes=3, **options)


def test_the_scheme_and_the_checkpoint_give_the_parameters_that_they_gave():
    result = train(start_from=CHECKPOINT, epochs=0)
    assert result.scheme.biases == (0, 2, 3, 9) and result.scheme.weights == {2: 0.5, 3: 0.25, 9: 1}
    filters = find_trainee(result.model.graph).filters.values()
    parameters = b"".join(tensor.data.tobytes() for node in filters for tensor in node.inputs[1:])
    assert hashlib.sha256(parameters).hexdigest().startswith("d2a21be92ee0b405")


def test_the_stopped_run_resumes(tmp_path):
    shutil.copy(CHECKPOINT, tmp_path)
    assert train(tmp_path / "tuned.tflite", epochs=2).resumed_at_step == 8
