"""What the shared table of cases leaves out: more shapes, results that are not always valid, and upstream's quirks."""

import math

import numpy as np
import pytest

from tests.support import signal_cases as cases
from tests.support.builder import Case, ModelBuilder
from tests.support.interpreters import TfliteMicro, assert_matches_interpreter
from tests.support.needs import need_shared
from tinyq.errors import RequestError
from tinyq.formula.expression import Formula
from tinyq.formula.loudness import rounded_root
from tinyq.model import load, model_from_bytes

FFTS = [
    cases.fft(type, length, (length + 2 * inverse,), inverse)
    for type in ("int16", "int32", "float32")
    for length in (4, 120, 400, 512)
    for inverse in (False, True)
]


@pytest.mark.parametrize(
    "case", [*FFTS, cases.window(16), cases.noise(clamping=True), cases.overlap_add("float32")], ids=lambda c: c.name
)
def test_the_reference_equals_tflite_micro(case):
    assert_matches_interpreter(case.model(), case.inputs())


@pytest.mark.parametrize(
    "case",
    [
        *(cases.framer(*sizes, prefill=False) for sizes in ((12, 8, 1), (12, 4, 1), (13, 2, 4), (4, 4, 2), (3, 4, 1))),
        *(cases.stacker(*sizes) for sizes in ((0, 0, 1), (1, 2, 2), (0, 2, 3), (3, 1, 1))),
    ],
    ids=lambda c: c.name,
)
def test_frames_are_valid_when_tflite_micro_says_so_and_then_equal(case):
    interpreter, (samples,) = TfliteMicro(case.model()), case.inputs()
    frames, flags = model_from_bytes("m", case.model()).run(samples)
    assert flags.any()
    for sample, frame, is_valid in zip(samples, frames, flags, strict=True):
        interpreter.invoke([sample])
        assert is_valid == interpreter.tensor(2)
        assert not is_valid or np.array_equal(frame, interpreter.tensor(1))


def test_auto_scale_forgets_the_peak_at_the_lowest_sample_as_upstream_does():
    random = np.random.default_rng(0)
    frames = (random.integers(-32768, 32768, (60, 45)) >> random.integers(0, 17, (60, 1))).astype(np.int16)
    for frame, at in zip(frames[15:], range(45), strict=True):
        frame[at] = -32768
        frame[at + 1 : at + 9] = np.sort(-np.abs(frame[at + 1 : at + 9]))
    frames[0] = 0
    assert_matches_interpreter(Case("scale", cases.auto_scale).model(), [frames])


def test_the_square_root_is_the_nearest_on_both_sides_of_every_kind_of_tie():
    random = np.random.default_rng(0)
    roots = (random.integers(0, 2**32, 3000) >> random.integers(0, 32, 3000)).tolist()
    roots += [(top << 16) - less for top in [1, 2**16, *random.integers(2**15, 2**16, 300).tolist()] for less in (0, 1)]
    values = [
        min(max(k * k + side * k + step, 0), 2**64 - 1) for k in roots for side in (-1, 0, 1) for step in (-1, 0, 1)
    ]
    nearest = [min((math.isqrt(4 * x) + 1) // 2, 2**16 - 1 if x < 2**32 else 2**32 - 1) for x in values]
    assert Formula.of(rounded_root, x=np.uint64).evaluate(np.array(values, np.uint64))[0].tolist() == nearest


def test_tflite_micros_feature_graph_gives_its_recorded_features():
    recorded = np.load(need_shared("models/audio/preprocessor.npz"))
    (features,) = load(need_shared("models/audio/preprocessor.tflite")).run(recorded["input0"])
    np.testing.assert_array_equal(features, recorded["output0"], strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"fft_length": 28}, "no prime factor above 5"), ({"fft_length": 16}, "at most 16 samples"), ({}, "fft_length")],
)
def test_an_impossible_transform_is_refused(options, message):
    model = ModelBuilder()
    output = cases.signal(model, "Rfft", [model.input([28], "int16")], model.tensor([30], "int16"), **options)
    with pytest.raises(RequestError, match=message):
        model_from_bytes("m", model.finish(output))
