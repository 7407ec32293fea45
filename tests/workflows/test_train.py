"""`tinyq.train`: learning, refusals, budgets, checkpoints and devices."""

import numpy as np
import pytest

import tinyq
from tests.support.interpreters import TfliteMicro
from tests.support.needs import need_tool
from tests.training.networks import blocked, build, labelled, pools, residual, shared_binary
from tinyq.errors import RequestError, ToolError
from tinyq.training.engines import DeviceEngine
from tinyq.workflows.train import checkpoint_path

MODEL = build(residual)[1]
DATA = labelled(MODEL, 20, 4)


def stop_at(step, error=KeyboardInterrupt):
    def progress(done, total):
        if done == step:
            raise error

    return progress


@pytest.mark.parametrize(("define", "update", "classes"), [(pools, "all", 4), (shared_binary, "biases", None)])
def test_defaults_learn_and_tflite_micro_agrees(define, update, classes):
    model = build(define)[1]
    data = labelled(model, 80, classes or 2) | {"is_test": np.arange(80) >= 48}
    result = tinyq.train(model, data, update=update, classes=classes, target="portable")
    assert result.accuracy_before <= 0.7 and result.accuracy >= 0.9
    assert result.epochs[-1].loss < result.epochs[0].loss / 2
    interpreter, right = TfliteMicro(result.model.data), []
    for x, label in zip(data["x"][48:], data["y"][48:], strict=True):
        interpreter.invoke([x])
        scores = interpreter.tensor(result.model.graph.outputs[0].file_index)
        right.append((scores.argmax() if classes else scores.item() > 0) == label)
    assert np.mean(right) == result.accuracy


def test_held_out_samples_play_no_part():
    is_test = np.arange(20) % 3 == 0
    other = {"x": np.where(is_test.reshape(-1, 1, 1, 1, 1), np.int8(0), DATA["x"]), "y": DATA["y"]}
    first, second = (tinyq.train(MODEL, data | {"is_test": is_test}, epochs=1) for data in (DATA, other))
    assert first.model.data == second.model.data != MODEL.data
    assert (first.training_samples, first.held_out_samples) == (13, 7)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"y": np.arange(20)}, {}, "sample 4 has label 4"),
        ({"y": np.arange(20) % 4}, {"classes": 3}, "classes are 0 to 2"),
        ({"y": np.arange(20) % 4 - 1}, {}, "class"),
        ({"y": np.linspace(0, 1, 20)}, {}, "needs labels"),
        ({"y": np.zeros(19)}, {}, "each of 20 samples"),
        ({"x": DATA["x"][:, :, 1:]}, {}, "expected shape"),
        ({"is_test": np.ones(20)}, {}, "every sample"),
        ({}, {"learning_rate": float("nan")}, "learning rate"),
        ({}, {"epochs": -1}, "epochs"),
        ({}, {"classes": 1}, "a new head"),
        ({}, {"update": "bias"}, "head, biases, all or a scheme file"),
        ({}, {"emulate": True}, "--board"),
        ({}, {"ram_budget": 100}, "does not fit"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(tmp_path, change, settings, message):
    with pytest.raises(RequestError, match=message):
        tinyq.train(MODEL, DATA | change, tmp_path / "out.tflite", progress=stop_at(1, AssertionError), **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("biases = 2", "version"),
        ("version = 2", "version"),
        ("version = 1\nbias = 2", "unknown field"),
        ("version = 1\nbiases = 7", "6 layers"),
        ("version = 1\nweights = {4 = 1}", "layer 4"),
        ("version = 1\nweights = {3 = 1.5}", "<= 1"),
        ("{", "not an update scheme"),
    ],
)
def test_a_bad_scheme_is_refused(tmp_path, text, message):
    (tmp_path / "scheme.toml").write_text(text)
    with pytest.raises(RequestError, match=message):
        tinyq.train(MODEL, DATA, update=tmp_path / "scheme.toml")


def test_a_scheme_saved_on_windows_is_read(tmp_path):
    (tmp_path / "scheme.toml").write_bytes("\ufeffversion = 1\r\nbiases = 2\r\nweights = {1 = 0.5}\r\n".encode())
    scheme = tinyq.train(MODEL, DATA, update=tmp_path / "scheme.toml", epochs=0).scheme
    assert (scheme.biases, scheme.weights) == ((1, 6, 7, 9), {1: 0.5, 9: 1.0})


def test_a_layer_that_blocks_the_gradient_is_named_and_a_budget_stops_short_of_it():
    model = build(blocked)[1]
    data = labelled(model, 6, 3)
    with pytest.raises(RequestError, match=r"layer 1 \(SOFTMAX\) blocks the gradient"):
        tinyq.train(model, data, update="biases")
    assert tinyq.train(model, data, ram_budget="1M", epochs=1).scheme.weights == {2: 1.0, 3: 1.0}


def test_a_larger_budget_trains_more():
    everything = tinyq.train(MODEL, DATA, ram_budget="1M", epochs=0)
    assert everything.scheme == tinyq.train(MODEL, DATA, update="all", epochs=0).scheme
    small = tinyq.train(MODEL, DATA, ram_budget=3000, epochs=0)
    assert small.ram_bytes <= 3000 and 1 < len(small.scheme.biases) < len(everything.scheme.biases)


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A run of 48 steps that Ctrl-C stopped in its second epoch."""
    monkeypatch.setattr("tinyq.training.resuming._SHORTEST_INTERVAL_S", 0)
    monkeypatch.setattr("tinyq.training.resuming._WORK_FOR_EACH_SAVE", 0)
    output = tmp_path / "out.tflite"
    with pytest.raises(KeyboardInterrupt):
        tinyq.train(MODEL, DATA, output, update="all", epochs=3, progress=stop_at(21))
    assert list(tmp_path.iterdir()) == [checkpoint_path(output)]
    return output


def test_resuming_gives_the_bits_of_an_unbroken_run_even_after_a_lost_device(interrupted, monkeypatch):
    real_step, steps = DeviceEngine.step, iter(range(9))

    def failing_step(self, inputs):
        if next(steps, None) is None:
            raise ToolError("the board stopped answering")
        return real_step(self, inputs)

    monkeypatch.setattr(DeviceEngine, "step", failing_step)
    with pytest.raises(ToolError):
        tinyq.train(MODEL, DATA, interrupted, update="all", epochs=3, target="cortex-m4")
    assert tinyq.train(MODEL, DATA, interrupted, update="all", epochs=3).resumed_at_step == 30
    assert interrupted.read_bytes() == tinyq.train(MODEL, DATA, update="all", epochs=3).model.data
    assert list(interrupted.parent.iterdir()) == [interrupted]


@pytest.mark.parametrize(
    ("damage", "settings", "message"),
    [
        (lambda data: data[:-1], {}, "damaged"),
        (lambda data: data[:50] + bytes([data[50] ^ 1]) + data[51:], {}, "damaged"),
        (lambda data: b"", {}, "not a tinyq checkpoint"),
        (lambda data: data[:4] + b"\2" + data[5:], {}, "version 2"),
        (bytes, {"update": "biases"}, "another model"),
        (bytes, {"seed": 1}, "other data or settings"),
    ],
)
def test_a_damaged_or_foreign_checkpoint_is_refused_and_kept(interrupted, damage, settings, message):
    path, settings = checkpoint_path(interrupted), {"update": "all", "epochs": 3} | settings
    path.write_bytes(kept := damage(path.read_bytes()))
    with pytest.raises(RequestError, match=message):
        tinyq.train(MODEL, DATA, interrupted, **settings)
    assert path.read_bytes() == kept
    assert tinyq.train(MODEL, DATA, interrupted, restart=True, **settings).resumed_at_step == 0


@pytest.mark.parametrize(("board", "task"), [("mps2-an386", {"add_classes": 1}), ("hpm6750evkmini", {})])
def test_a_board_learns_the_same_bits_over_serial(board, task):
    if board.startswith("mps2"):
        need_tool("qemu-system-arm")
    data, device = labelled(MODEL, 5, 4), {"board": board, "emulate": True}
    on_board = tinyq.train(MODEL, data, update="all", epochs=1, **task, **device)
    assert on_board.model.data == tinyq.train(MODEL, data, update="all", epochs=1, **task).model.data
    assert tinyq.verify(MODEL, update="all", samples=3, **device).exact
