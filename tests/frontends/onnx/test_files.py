"""Files as users have them: with external data, unsupported, damaged, or not yet exported."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest

import tinyq
from tests.support.onnx_models import NETWORKS, OnnxBuilder, quantized_by_onnxruntime, samples_for, saved_network
from tests.support.product import command
from tinyq.example import MODEL
from tinyq.model import import_onnx, model_from_bytes


def with_external_data(folder):
    folder.mkdir()
    return saved_network(folder, NETWORKS["cnn"], save_as_external_data=True, location="net.data", size_threshold=0)


def test_external_data_is_read_from_the_model_s_folder(tmp_path):
    inline = saved_network(tmp_path, NETWORKS["cnn"])
    samples = samples_for(inline, 1)
    found = tinyq.load(with_external_data(tmp_path / "own")).run(samples)
    np.testing.assert_array_equal(found, tinyq.load(inline).run(samples))


@pytest.mark.parametrize("place", ["missing", "short", "parent", "absolute", "link"])
def test_external_data_is_read_from_nowhere_else(place, tmp_path):
    path = with_external_data(tmp_path / "own")
    outside = path.with_suffix(".data").rename(tmp_path / "net.data")
    if place == "link":
        path.with_suffix(".data").symlink_to(outside)
    if place == "short":
        path.with_suffix(".data").write_bytes(outside.read_bytes()[:100])
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = {"parent": "../net.data", "absolute": str(outside)}.get(place, "net.data")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(tinyq.Error, match="model's own folder"):
        tinyq.load(path)


def test_every_blocker_is_listed(tmp_path):
    g = OnnxBuilder()
    x = g.MaxPool(g.LRN(g.input(1, 2, 8, 8), size=3), kernel_shape=[2, 2], dilations=[2, 2])
    x, *_ = g.DynamicQuantizeLinear(g.Relu(g.Mine(x, domain="com.microsoft")), outputs=3)
    done = command("inspect", g.save(tmp_path, x), "--json")
    found = [blocker["found"] for blocker in done.json["blockers"]]
    assert done.status == 2 and "tinyq quantize" in done.err
    assert found == ["LRN", "[2, 2]", "com.microsoft.Mine", "DynamicQuantizeLinear: dynamic quantization"]


@pytest.mark.parametrize(
    ("opset", "shape", "words"), [(11, (1, 4), "opset_version"), (20, (1, "time"), "only the batch may be symbolic")]
)
def test_an_old_opset_or_an_open_shape_is_refused(opset, shape, words, tmp_path):
    g = OnnxBuilder(opset)
    with pytest.raises(tinyq.Error, match=words):
        tinyq.load(g.save(tmp_path, g.Relu(g.input(*shape))))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("net.pt2", "torch.export.load"),
        ("net.pth", "torch.onnx.export"),
        ("net.keras", "from_keras_model"),
        ("net.H5", "from_keras_model"),
        ("net.onnx", "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_export_is_answered_with_the_way_to_one(name, words, tmp_path):
    (tmp_path / name).write_bytes(b"PK\x03\x04" + bytes(40))
    done = command("inspect", tmp_path / name)
    assert done.status == 2 and words in done.err


def test_options_of_the_other_format_are_refused(tmp_path):
    path = saved_network(tmp_path, NETWORKS["cnn"])
    assert "leave out --rounding" in command("inspect", path, "--rounding", "litert").err
    assert "leave out --with" in command("compare", path, "--with", "tflm").err
    assert "leave out --with" in command("compare", MODEL, "--with", "onnxruntime").err
    assert "is for .onnx files" in command("inspect", MODEL, "--layout", "nhwc").err


def test_onnx_is_loaded_only_for_its_own_files():
    code = f"import sys, tinyq; tinyq.inspect({str(MODEL)!r}); assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["unet", "attention"])
def test_damage_is_refused_or_harmless(name, tmp_path):
    path = saved_network(tmp_path, NETWORKS[name])
    data, rng = quantized_by_onnxruntime(path, samples_for(path, 2)).read_bytes(), np.random.default_rng(0)
    refused = 0
    for _ in range(50):
        damaged, refused = bytearray(data), refused + 1
        damaged[rng.integers(len(data))] ^= 1 << rng.integers(8)
        with suppress(tinyq.Error):
            model_from_bytes("net", bytes(damaged), front_end=import_onnx)
            refused -= 1
    assert refused
