import subprocess
import sys

import pytest

import tinyq
from tinyq.example import MODEL, SAMPLES
from tinyq.model import as_model, name_from_path


def test_the_public_names_are_functions_and_one_error():
    assert dir(tinyq) == [
        "Error",
        "compare",
        "convert",
        "features",
        "flash",
        "inspect",
        "load",
        "profile",
        "quantize",
        "run",
        "train",
        "verify",
    ]
    assert all(getattr(tinyq, name).__name__ == name for name in dir(tinyq))
    assert not hasattr(tinyq, "absent")


def test_kernels_need_no_import_of_their_own():
    subprocess.run([sys.executable, "-c", "import tinyq; tinyq.kernels.add_fpreq"], check=True)


@pytest.mark.parametrize("samples", [0, -1])
@pytest.mark.parametrize("inputs", [None, SAMPLES])
@pytest.mark.parametrize("name", ["verify", "profile", "compare"])
def test_no_function_works_on_no_samples(name, inputs, samples):
    with pytest.raises(tinyq.Error, match="at least 1"):
        getattr(tinyq, name)(MODEL, inputs, samples=samples)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("a/My Model (v2).tflite", "my_model_v2"),
        ("2x.cc", "model_2x"),
        ("模型.tflite", "model"),
        ("a__b.tflite", "a_b"),
        ("mod\u00e8le gro\u00df.tflite", "modele_gross"),
        ("mode\u0300le.tflite", "modele"),
    ],
)
def test_a_file_name_becomes_an_identifier(path, name):
    assert name_from_path(path) == name


def test_a_loaded_model_keeps_its_options_unless_given_others():
    model = tinyq.load(MODEL, rounding="litert")
    assert as_model(model) is model
    assert (as_model(model, io="int8").rounding, as_model(model, rounding="tflm").rounding) == ("litert", "tflm")


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [(b"TFL3", {}, "found bytes"), (MODEL, {"rounding": "up"}, "unknown rounding"), (MODEL.parent, {}, "is a folder")],
)
def test_loading_fails_with_the_public_error(source, options, cause):
    with pytest.raises(tinyq.Error, match=cause):
        tinyq.load(source, **options)
