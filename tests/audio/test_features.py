"""Recipes, sound files, and the features that tinyq.features makes of them."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

import tinyq
from tests.audio.libraries import RECORDED, vowels
from tests.support.interpreters import TfliteMicro
from tests.support.needs import need_module, need_shared
from tinyq.errors import RequestError
from tinyq.example import KWS_RECIPE
from tinyq.formats.audio_recipe import read_recipe
from tinyq.formats.sample_audio import read_sound
from tinyq.formula.expression import Formula
from tinyq.formula.loudness import LARGEST_DIVISOR, as_byte

RECIPES = Path(__file__).with_name("recipes-1")
MFCC = (RECIPES / "tf-mfcc.toml").read_text()


def hard_clip():
    """Speech, silence, noise from a whisper to far into clipping, and full-scale square waves."""
    random = np.random.default_rng(0)
    noise = random.standard_normal((60, 320)) * 2 ** random.uniform(-1, 17, (60, 1))
    squares = [np.where(np.arange(960) // half % 2, 40000, -40000) for half in (1, 2, 7, 480)]
    return np.concatenate([vowels(), np.zeros(1600), noise.ravel(), *squares]).clip(-32768, 32767).astype(np.int16)


def test_microwakeword_equals_pymicro_features():
    need_module("pymicro_features")
    from pymicro_features import MicroFrontend

    front_end, clip = MicroFrontend(), hard_clip()
    rows = [front_end.process_samples(hop.tobytes()).features for hop in clip.reshape(-1, 160)]
    values = np.rint(np.array([row for row in rows if row]) * 25.6).astype(int)
    np.testing.assert_array_equal(
        tinyq.features(clip, "microwakeword"), np.minimum((values * 256 + 333) // 666 - 128, 127)
    )


def test_micro_speech_equals_tflite_micros_graph():
    interpreter, clip = TfliteMicro(need_shared("models/audio/preprocessor.tflite").read_bytes()), hard_clip()
    output = tinyq.load(need_shared("models/audio/preprocessor.tflite")).graph.outputs[0].file_index
    for index, row in enumerate(tinyq.features(clip, "micro-speech")):
        interpreter.invoke([clip[None, 320 * index :][:, :480]])
        np.testing.assert_array_equal(row, interpreter.tensor(output).ravel())
    assert index == (len(clip) - 480) // 320


@pytest.mark.parametrize("divisor", [1, 2, 3, 255, 666, *range(LARGEST_DIVISOR - 3, LARGEST_DIVISOR + 1)])
def test_every_feature_is_stored_as_by_a_division(divisor):
    values = np.arange(2**15)
    (found,) = Formula.of(lambda x: as_byte(x, divisor), x=np.int16).evaluate(values.astype(np.int16))
    np.testing.assert_array_equal(found, np.minimum((values * 256 + divisor // 2) // divisor, 255))


@pytest.mark.parametrize("name", list(np.load(RECORDED)))
def test_mel_features_are_within_a_hundredth_of_an_int8_step_of_the_librarys(name):
    expected = np.load(RECORDED)[name]
    found = tinyq.features(vowels(), RECIPES / f"{name}.toml")
    np.testing.assert_allclose(found, expected, rtol=0, atol=np.ptp(expected) / 255 / 100, strict=True)


def test_the_packaged_recipe_is_mlperfs():
    assert read_recipe(KWS_RECIPE) == read_recipe(RECIPES / "tf-mfcc.toml")
    found = tinyq.run(need_shared("models/benchmark/kws.tflite"), need_shared("models/audio/yes.wav"), audio=KWS_RECIPE)
    assert found.predictions.tolist() == [9]  # down, go, left, no, off, on, right, stop, up, yes


def test_a_recipe_changes_only_the_keys_that_it_sets(tmp_path):
    path = tmp_path / "own.toml"
    path.write_bytes(b'\xef\xbb\xbfversion = 1\r\nfeatures = "microwakeword"\r\nlow_hz = 125\r\n')
    assert read_recipe(path) == read_recipe("microwakeword")
    assert tinyq.features(vowels(), RECIPES / "microwakeword.toml").shape == (19, 32)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "", "it has no version"),
        ("version = 1", "version = 2", "its version is 2"),
        ('features = "mfcc"', "", "features is missing, and must be one of 'micro-speech', "),
        ('"mfcc"', "[1]", "features is [1]"),
        ('"mfcc"', '"log-mel"', "log-mel has no key coefficients"),
        ('"tf.signal"', '"tensorflow"', "convention is 'tensorflow', and must be one of"),
        ('"tf.signal"', "tf.signal", "line 3"),
        ("hop_samples", "hop_sample", "did you mean hop_samples?"),
        ("hop_samples = 320", "", "missing required field `hop_samples`"),
        ("= 320", "= 0", ">= 1 - at `$.hop_samples`"),
        ("low_hz = 20", "low_hz = nan", "low_hz"),
        ("low_hz = 20", 'log = "ln"', "log is 'ln', and must be one of"),
        ("low_hz = 20", "fft_samples = 490", "no prime factor above 5"),
        ("low_hz = 20", "fft_samples = 256", "must not exceed fft_samples"),
        ("low_hz = 20", "log_offset = 0", "silence has no logarithm"),
        ("= 4000", "= 9000", "at most 8000"),
        ("= 4000", "= 21", "no bin of the FFT"),
        ("coefficients = 10", "coefficients = 41", "must not exceed channels"),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "own.toml").write_text(MFCC.replace(old, new))
    with pytest.raises(RequestError, match=re.escape(message)):
        tinyq.features(vowels(), tmp_path / "own.toml")


def test_a_misspelt_preset_lists_the_presets():
    with pytest.raises(RequestError, match="takes micro-speech, microwakeword or a recipe file"):
        tinyq.features(vowels(), "micro_speech")


@pytest.mark.parametrize(
    ("name", "subtype", "channels"),
    [
        ("a.wav", "PCM_16", 2),
        ("a.WAV", "PCM_24", 1),
        ("a.wav", "PCM_32", 2),
        ("a.wav", "FLOAT", 1),
        ("a.flac", None, 2),
    ],
)
def test_the_same_sound_in_any_encoding_gives_the_same_samples(tmp_path, name, subtype, channels):
    soundfile.write(tmp_path / name, np.stack([vowels() / 2**15] * channels, axis=1), 16000, subtype)
    np.testing.assert_array_equal(read_sound(tmp_path / name, 16000), vowels(), strict=True)


@pytest.mark.parametrize(("frames", "message"), [(np.outer(vowels(), [1, -1]) / 2**15, "cancel"), ([], "no samples")])
def test_a_file_that_would_pass_for_silence_is_refused(tmp_path, frames, message):
    soundfile.write(tmp_path / "a.wav", np.array(frames), 16000)
    with pytest.raises(RequestError, match=message):
        read_sound(tmp_path / "a.wav", 16000)


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_other_rates_are_resampled_without_aliasing(tmp_path, rate):
    def tone(hz, rate):
        return 0.4 * np.sin(2 * np.pi * hz * np.arange(rate // 4) / rate)

    soundfile.write(tmp_path / "a.wav", tone(1000, rate) + (tone(12000, rate) if rate > 24000 else 0), rate, "FLOAT")
    np.testing.assert_allclose(
        read_sound(tmp_path / "a.wav", 16000)[200:-200], tone(1000, 16000)[200:-200] * 2**15, 0, 2
    )
    from_array = tinyq.features(soundfile.read(tmp_path / "a.wav")[0], "micro-speech", sample_rate=rate)
    np.testing.assert_array_equal(from_array, tinyq.features(tmp_path / "a.wav", "micro-speech"))


@pytest.mark.parametrize(
    ("clip", "message"),
    [
        (np.zeros(479, np.int16), r"too short: it has 0.030 s \(479 samples\), and one window takes"),
        (np.zeros((2, 900), np.int16), "one channel"),
        (np.full(900, 900.0), "between -1 and 1"),
        (np.full(900, np.nan), "between -1 and 1"),
        (np.full(900, 2**20), "samples are int16"),
        (np.zeros(900, np.uint8), "found uint8"),
        ("missing.wav", "missing.wav: cannot be read"),
        (__file__, "cannot be read as sound"),
    ],
    ids=range(8),
)
def test_what_is_no_clip_is_refused_with_the_cause(clip, message):
    with pytest.raises(RequestError, match=message):
        tinyq.features(clip, "microwakeword")
