"""`tinyq.train` for real values, several labels at once and added classes."""

import warnings

import numpy as np
import pytest

import tinyq
from tests.support.interpreters import assert_matches_interpreter
from tests.training.float_sgd import errors_of_tinyq_and_float
from tests.training.networks import autoencoder, bounded, build, labelled, residual, shared_binary, tagger
from tinyq.errors import ModelWarning, RequestError
from tinyq.example import MODEL, SAMPLES

DIGITS = dict(np.load(SAMPLES))
ROWS = np.random.default_rng(0).integers(-60, 60, (150, 12), np.int8)
SHARES = np.float32(np.random.default_rng(0).uniform(0.4, 0.6, (10, 6)))


@pytest.mark.parametrize("update", ["head", "all"])
@pytest.mark.parametrize(
    ("define", "loss", "targets"),
    [(autoencoder, "mse", ROWS / 128), (tagger, "mse", 0.5 + ROWS[:, :3] / 400), (tagger, "binary", ROWS[:, :3] > 0)],
    ids=["linear", "logistic", "binary"],
)
def test_the_error_ends_near_that_of_float_sgd(define, loss, targets, update):
    classes = 3 if loss == "binary" else None
    ours, best = errors_of_tinyq_and_float(build(define)[1], ROWS, targets, update, loss, classes, target="portable")
    assert ours < 1.25 * best


def test_without_y_a_model_learns_to_rebuild_its_input_and_run_gives_the_error():
    model, is_test = build(bounded)[1], np.arange(10) >= 7
    alone, told = (
        tinyq.train(model, {"x": SHARES, "is_test": is_test} | y, loss="mse", update="all", epochs=3)
        for y in ({}, {"y": SHARES})
    )
    assert alone.model.data == told.model.data
    assert alone.mean_squared_error < alone.mean_squared_error_before / 2
    error = np.mean(np.square(alone.model.run(SHARES[7:])[0].reshape(3, 6) - SHARES[7:]))
    ran = tinyq.run(alone.model, {"x": SHARES[7:], "y": SHARES[7:]})
    assert alone.mean_squared_error == pytest.approx(error) == ran.mean_squared_error


@pytest.mark.parametrize(
    ("define", "loss", "y"), [(autoencoder, "mse", ROWS / 128), (tagger, "binary", ROWS[:, 1:4] > 0)]
)
def test_a_run_that_moves_to_a_board_gives_the_bits_of_an_unbroken_one(tmp_path, define, loss, y):
    def train(*output, **options):
        data = {"x": ROWS[:8], "y": y[:8]}
        return tinyq.train(build(define)[1], data, *output, loss=loss, update="all", epochs=2, **options)

    def interrupt(epoch):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "out.tflite", on_epoch=interrupt)
    resumed = train(tmp_path / "out.tflite", board="hpm6750evkmini", emulate=True)
    assert resumed.resumed_at_step == 7 and resumed.model.data == train().model.data


def test_an_added_class_is_learnt_and_the_old_ones_are_kept():
    x, y = np.concatenate([DIGITS["x"], 1 - DIGITS["x"][:40]]), np.concatenate([DIGITS["y"], np.full(40, 10)])
    result = tinyq.train(MODEL, {"x": x, "y": y, "is_test": np.arange(240) % 2}, add_classes=1, epochs=2)
    *old, new = result.by_class
    assert np.mean([row.accuracy for row in old]) > 0.93
    assert (new.training_samples, new.held_out_samples, new.accuracy_before) == (20, 20, 0) and new.accuracy >= 0.9


@pytest.mark.parametrize("define", [residual, shared_binary])
def test_until_it_is_trained_a_wider_head_answers_as_it_did(define):
    model = build(define)[1]
    data = labelled(model, 40, 2)
    with pytest.warns(ModelWarning, match="no training samples"):
        wider = tinyq.train(model, data, add_classes=2, epochs=0).model
    before, after = (each.run(data["x"])[0].reshape(40, -1) for each in (model, wider))
    said = before.argmax(axis=1) if before.shape[1] > 1 else before[:, 0] > 0
    assert after.shape[1] == max(before.shape[1], 2) + 2 and np.array_equal(after.argmax(axis=1), said)
    assert_matches_interpreter(wider.data, [data["x"][:4]], "tflm")


def test_each_class_without_samples_is_named_and_has_no_accuracy():
    data = {key: values[~np.isin(DIGITS["y"], (3, 7))] for key, values in DIGITS.items()}
    with pytest.warns(ModelWarning, match="no training samples of classes 3, 7:"):
        result = tinyq.train(MODEL, data, epochs=0)
    assert [row.number for row in result.by_class if row.accuracy is None] == [3, 7]


def test_a_model_that_may_be_no_classifier_warns_unless_a_loss_is_given():
    with pytest.warns(ModelWarning, match="no softmax or sigmoid"):
        tinyq.convert(build(autoencoder)[1], "portable", update="head")
    with warnings.catch_warnings(action="error"):
        tinyq.convert(build(autoencoder)[1], "portable", update="head", loss="cross-entropy")


def test_what_a_fixed_scale_cannot_reach_gets_a_warning():
    model = build(bounded)[1]
    with pytest.warns(ModelWarning, match="targets lie outside the output's range of 0 to 0.996"):
        tinyq.train(model, {"x": SHARES, "y": SHARES + 1}, loss="mse", epochs=0)
    with pytest.warns(ModelWarning, match="weights ended at the limit"):
        tinyq.train(model, {"x": SHARES - 0.5, "y": (SHARES > 0.5) * 0.9}, loss="mse", learning_rate=20, epochs=4)


@pytest.mark.parametrize(
    ("define", "y", "settings", "message"),
    [
        (tagger, None, {"loss": "mse"}, "found no y"),
        (tagger, ROWS[:, :2] / 9, {"loss": "mse"}, "each of the 3 outputs, found 2"),
        (tagger, np.full((150, 3), np.nan), {"loss": "mse"}, "finite"),
        (tagger, np.full((150, 3), 2.0), {"loss": "binary"}, "from 0 to 1"),
        (tagger, None, {}, "use --loss binary or mse"),
        (tagger, None, {"loss": "binary", "classes": 2, "add_classes": 1}, "give one of them"),
        (autoencoder, None, {"loss": "mse", "add_classes": 1}, "has no classes"),
        (autoencoder, None, {"loss": "hinge"}, "cross-entropy"),
    ],
)
def test_a_task_that_does_not_fit_is_refused(define, y, settings, message):
    with pytest.raises(RequestError, match=message):
        tinyq.train(build(define)[1], {"x": ROWS} | ({} if y is None else {"y": y}), **settings)
