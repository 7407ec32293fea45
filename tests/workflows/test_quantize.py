"""`tinyq quantize` as a command: its report, its file, and its answers to bad input."""

import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import tinyq
from tests.support.float_models import keras_cnn, rms_error
from tests.support.onnx_models import NETWORKS, OnnxBuilder, samples_for, saved_network
from tests.support.product import command, saved
from tinyq.example import MODEL, SAMPLES

X = np.random.default_rng(0).standard_normal((60, 8, 8, 1), np.float32)


@pytest.fixture
def model(tmp_path):
    return saved(tmp_path, keras_cnn())


def quantize(model, *options, output="out.tflite", **arrays):
    np.savez(model.with_name("samples.npz"), **arrays)
    return command("quantize", model, model.with_name("samples.npz"), "-o", model.with_name(output), *options)


def with_value(value):
    spoiled = X.copy()
    spoiled[7, 3, 3] = value
    return spoiled


def test_the_report_is_of_the_held_out_samples(model):
    (before,), is_test = tinyq.load(model).run(X), np.arange(len(X)) % 3 == 0
    labels = np.where(np.arange(len(X)) < 30, before.argmax(-1).ravel(), before.argmin(-1).ravel())
    report = quantize(model, "--json", x=X, y=labels, is_test=is_test).json
    (after,) = tinyq.load(report["output"]).run(X[is_test])
    assert (report["calibration_samples"], report["held_out_samples"]) == (40, 20)
    assert report["errors"][0]["rms"] == pytest.approx(rms_error(after, before[is_test]), rel=1e-3)
    assert report["accuracy_before"] == 0.5
    assert report["accuracy"] == np.mean(after.argmax(-1).ravel() == labels[is_test])


def test_held_out_samples_have_no_say_in_the_file(model):
    is_test = np.arange(len(X)) < 10
    files = [tinyq.quantize(model, {"x": x, "is_test": is_test}).model.data for x in (X, with_value(1000))]
    assert files[0] == files[1]


def test_it_prints_progress_and_a_summary(model):
    done = quantize(model, x=X, y=np.arange(len(X)) % 10)
    assert done.status == 0 and "100/100" in done.err
    assert all(words in done.out for words in ("12 held out", "RMS", "before", "Share of error", "out.tflite"))


def test_the_layer_that_loses_most_comes_first(tmp_path):
    g = OnnxBuilder()
    x = g.input(1, 8)
    swamped = g.Add(g.dense(x, 8, 8), large := g.Mul(g.dense(x, 8, 8), 10.0))
    path = g.save(tmp_path, g.dense(g.Sub(swamped, large), 8, 4))
    layers = tinyq.quantize(path, samples_for(path, 60)).layers
    assert layers[0].kind == "ADD" and sum(layer.share for layer in layers) == pytest.approx(1)


def test_another_process_writes_the_same_file(tmp_path):
    path = saved_network(tmp_path, NETWORKS["attention"])
    quantize(path, x=samples_for(path, 50))
    arguments = [sys.executable, "-m", "tinyq", "quantize", path, "samples.npz", "-o", "again.tflite"]
    subprocess.run(arguments, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "1"}, check=True, capture_output=True)
    assert (tmp_path / "again.tflite").read_bytes() == (tmp_path / "out.tflite").read_bytes()


def test_the_ends_may_be_int8_and_channels_last(tmp_path):
    path = saved_network(tmp_path, NETWORKS["unet"])
    samples = np.moveaxis(samples_for(path, 50), 2, -1)
    report = quantize(path, "--io", "int8", "--layout", "nhwc", "--json", x=samples).json
    graph = tinyq.load(report["output"]).graph
    assert [(t.dtype, t.shape) for t in graph.inputs + graph.outputs] == [("int8", (1, 8, 8, n)) for n in (2, 3)]
    assert report["errors"][0]["relative"] < 0.05


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": X[:3]}, "too few samples: found 3"),
        ({"x": X, "is_test": np.arange(len(X)) > 2}, "is_test leaves 3"),
        ({"x": np.ones_like(X)}, "constant"),
        ({"x": X[np.arange(len(X)) % 4]}, "only 4 samples differ"),
        ({"x": with_value(np.nan)}, "NaN"),
        ({"x": with_value(np.inf)}, "infinity"),
        ({"x": X[:, :7]}, "shape"),
        ({"x": X.reshape(-1, 4, 16)}, "shape"),
    ],
    ids=["few", "few left", "constant", "repeated", "nan", "infinite", "short", "reshaped"],
)
def test_bad_samples_are_named_and_the_output_is_left_alone(arrays, words, model):
    model.with_name("out.tflite").write_text("earlier")
    done = quantize(model, **arrays)
    assert done.status == 2 and words in done.err
    assert model.with_name("out.tflite").read_text() == "earlier"


def test_images_are_taken_as_0_to_1_with_a_warning(model, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (50, 8, 8), np.uint8)
    (folder := tmp_path / "images").mkdir()
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"{number:02}.png")
    done = command("quantize", model, folder, "-o", tmp_path / "out.tflite")
    assert done.status == 0 and "0 to 1" in done.err
    assert (tmp_path / "out.tflite").read_bytes() == tinyq.quantize(model, pixels * np.float32(1 / 255)).model.data


def test_few_samples_get_a_warning(model):
    done = quantize(model, x=X[:15])
    assert done.status == 0 and "15 different samples" in done.err


@pytest.mark.parametrize(
    ("options", "output", "words"),
    [
        (["--activations", "int16", "--weights", "int4"], "out.tflite", "choose one"),
        ([], "out.onnx", "name it"),
        ([], "net.tflite", "net.tflite"),
    ],
)
def test_bad_requests_are_refused(options, output, words, model):
    done = quantize(model, *options, output=output, x=X)
    assert done.status == 2 and words in done.err and model.read_bytes() == keras_cnn()


def test_an_integer_model_is_refused():
    with pytest.raises(tinyq.Error, match="already quantized"):
        tinyq.quantize(MODEL, SAMPLES)


def test_a_layer_that_gives_nan_is_named(tmp_path):
    g = OnnxBuilder()
    path = g.save(tmp_path, g.Log(g.dense(g.input(1, 4), 4, 4)))
    with pytest.raises(tinyq.Error, match=r"LOG.*NaN"):
        tinyq.quantize(path, samples_for(path, 50))
