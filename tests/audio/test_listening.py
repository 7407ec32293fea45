"""A model behind a front end: NAME_listen, and each command with --audio."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

import tinyq
from tests.audio.libraries import vowels
from tests.support import layers
from tests.support.builder import ModelBuilder
from tests.support.composite_cases import svdf
from tests.support.needs import need_module, need_shared
from tests.support.payloads import DISTINCT_TARGETS, WARNINGS
from tests.support.product import command, saved
from tinyq.emit import listen
from tinyq.errors import ModelWarning, RequestError

RECIPES = Path(__file__).with_name("recipes-1")
RECORDINGS = {
    "okay_nabu": ("esphome__okay_nabu_v2", "microwakeword"),
    "yes": ("tensorflow__micro_speech", "micro-speech"),
}
TFLITE_MICRO_HOP_CYCLES = 106_235  # docs/audio.md gives the method
PLACES = [{}, *({"target": target} for target in DISTINCT_TARGETS), {"board": "nucleo-f446re", "emulate": True}]


def classifier(folder, shape=(1, 5, 40), type="int8", scale=26 / 256, zero=-128):
    model, rng = ModelBuilder(), np.random.default_rng(0)
    x = model.input(shape, type, *(() if type == "float32" else (scale, zero)))
    scores = layers.dense(model, rng, x, 2, depth=np.prod(shape), per_channel=False)
    return saved(folder, model.finish(layers.softmax(model, rng, scores, type)))


def streaming_model(folder):
    """It has state, and takes two rows of 40 at a time."""
    model = ModelBuilder()
    output = svdf(model, np.random.default_rng(0), depth=80)
    model.inputs[0].scale, model.inputs[0].zero = 26 / 256, -128
    return saved(folder, model.finish(output), "streaming")


def write_clip(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, 16000)
    return path


def two_words(folder, count):
    """Low and high beeps, at any time in clips of any length."""
    random = np.random.default_rng(0)
    for name, hz in (("low", 500), ("high", 3000)):
        for index in range(count):
            beep = np.sin(np.arange(1500) * 2 * np.pi * hz * random.uniform(0.9, 1.1) / 16000) * np.hanning(1500)
            clip = np.pad(beep * random.uniform(0.05, 0.5), random.integers(0, 3000, 2))
            write_clip(folder / name / f"{index}.wav", clip + random.normal(0, 0.001, len(clip)))
    return folder


@pytest.mark.parametrize("place", PLACES, ids=lambda place: next(iter(place.values()), "reference"))
@pytest.mark.parametrize("clip", RECORDINGS)
def test_the_recordings_give_the_recorded_features_and_scores(clip, place):
    (name, audio), recorded = RECORDINGS[clip], np.load(need_shared(f"models/audio/{clip}.npz"))
    model, sound = need_shared(f"models/field/{name}.tflite"), need_shared(f"models/audio/{clip}.wav")
    found = tinyq.run(model, sound, audio=audio, **place)
    np.testing.assert_array_equal(found.features, recorded["features"], strict=True)
    np.testing.assert_array_equal(found.outputs[0], recorded["output0"], strict=True)


@pytest.mark.parametrize(
    ("recipe", "input", "target", "flag"),
    [
        ("tf-mfcc", ((1, 4, 10, 1), "int8", 0.6, 83), "cortex-m4", "-Ofast"),
        ("librosa-mfcc", ((1, 20, 3), "float32"), "portable", "-Ofast"),
        ("torchaudio-log-mel", ((1, 64), "int16", 0.003, 0), "d45", "-Os"),
        ("microwakeword", ((1, 1, 32), "float32"), "cortex-m7", "-O2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_verify_checks_each_stage_and_the_queue(tmp_path, recipe, input, target, flag):
    model, audio = classifier(tmp_path, *input), RECIPES / f"{recipe}.toml"
    verdict = tinyq.verify(model, audio=audio, target=target, cflags=[*WARNINGS, flag])
    assert verdict.exact, str(verdict.mismatch)
    assert {"FRAMER", "RFFT", "FILTER_BANK", "LOG", "QUEUE"} <= {layer.kind for layer in verdict.layers}


@pytest.mark.parametrize("name", ["verify", "profile"])
def test_recordings_serve_a_program_with_a_training_step(tmp_path, name):
    options = ["--audio", "micro-speech", "--update", "head", "--classes", "2", "--target", "portable"]
    assert command(name, classifier(tmp_path), two_words(tmp_path / "words", 1), *options).status == 0


def test_compare_gives_the_interpreter_the_features_of_a_clip(tmp_path):
    need_module("tflite_micro")
    clip = write_clip(tmp_path / "clip.wav", np.random.default_rng(0).integers(-3000, 3000, 2400, np.int16))
    found = command("compare", classifier(tmp_path), clip, "--audio", "micro-speech", "--json").json
    assert (found["exact"], found["samples"]) == (True, 3)


def test_verify_finds_rows_that_are_handed_on_in_the_wrong_order(tmp_path, monkeypatch):
    def faulty(*arguments):
        return listen.listen_definitions(*arguments).replace("input, queue + oldest * 40,", "input, queue,")

    monkeypatch.setattr("tinyq.program.listen_definitions", faulty)
    verdict = tinyq.verify(classifier(tmp_path), vowels(), audio="microwakeword", target="portable")
    assert verdict.mismatch.layer.kind == "QUEUE"


def test_run_prints_scores_over_time_and_saves_them_with_the_features(tmp_path):
    model, clip = classifier(tmp_path), write_clip(tmp_path / "clip.wav", vowels())
    arguments = ("run", model, clip, "--audio", "micro-speech")
    assert [line.split()[0] for line in command(*arguments).out.splitlines()[2:4]] == ["0.11", "0.13"]
    assert command(*arguments, "-o", tmp_path / "out.npz").status == 0
    written, features = np.load(tmp_path / "out.npz"), tinyq.features(clip, "micro-speech", model=model)
    np.testing.assert_array_equal(written["features"], features, strict=True)
    (expected,) = tinyq.load(model).run(np.stack([features[first : first + 5] for first in range(15)]))
    np.testing.assert_array_equal(written["output0"], expected, strict=True)
    printed = command(*arguments, "--json").json
    assert (printed["outputs"], printed["features"]) == ([expected.tolist()], features.tolist())
    assert printed["seconds"] == pytest.approx(0.11 + 0.02 * np.arange(15))


def test_a_model_with_state_hears_each_row_once_and_each_clip_from_reset(tmp_path):
    model, folder = streaming_model(tmp_path), two_words(tmp_path / "words", 2)
    expected = []
    for path in sorted(folder.glob("*/*.wav")):
        rows = tinyq.features(path, "microwakeword")
        expected.append(tinyq.load(model).run(rows[: len(rows) // 2 * 2].reshape(-1, 80))[0][-1])
    for place in ({}, {"target": "portable"}):
        np.testing.assert_array_equal(tinyq.run(model, folder, audio="microwakeword", **place).outputs[0], expected)
    np.testing.assert_array_equal(tinyq.load(model, audio="microwakeword").run(folder)[0], expected)


def test_train_learns_words_from_a_folder_and_run_gives_their_accuracy(tmp_path):
    model, folder, tuned = classifier(tmp_path), two_words(tmp_path / "words", 10), tmp_path / "tuned.tflite"
    trained = command("train", model, folder, "-o", tuned, "--classes", 2, "--audio", "micro-speech", "--json")
    assert trained.json["class_names"] == ["high", "low"]
    before, after = (command("run", path, folder, "--audio", "micro-speech", "--json") for path in (model, tuned))
    assert (before.json["accuracy"] < 0.8, after.json["accuracy"], after.json["samples"]) == (True, 1, 20)
    assert after.json["clips"][:2] == ["high/0.wav", "high/1.wav"]


def test_a_word_that_is_added_cannot_take_the_place_of_an_old_one(tmp_path):
    model, folder = classifier(tmp_path), two_words(tmp_path / "words", 1)
    with pytest.raises(RequestError, match=r"name 2 of the 3 classes.* by number, from 2 on"):
        tinyq.train(model, folder, audio="micro-speech", add_classes=1)


def test_training_on_a_device_gives_the_model_that_the_reference_does(tmp_path):
    model, folder = classifier(tmp_path), two_words(tmp_path / "words", 3)
    here, there = (tinyq.train(model, folder, audio="micro-speech", epochs=1, target=t) for t in (None, "portable"))
    assert here.model.data == there.model.data != model.read_bytes()


def test_silence_follows_a_short_clip_in_a_folder_with_a_warning(tmp_path):
    model, short = classifier(tmp_path), write_clip(tmp_path / "words" / "short.wav", vowels(900))
    outcome = command("run", model, short.parent, "--audio", "micro-speech", "--json")
    assert "1 of 1 clips are too short" in outcome.err
    assert outcome.json["outputs"] == [
        tinyq.run(model, np.pad(vowels(900), (0, 860)), audio="micro-speech").outputs[0].tolist()
    ]


def test_profile_counts_the_stages_and_a_second_of_sound(tmp_path):
    found = command("profile", streaming_model(tmp_path), "--audio", "microwakeword", "--json").json
    cycles = {layer["kind"]: layer["cycles"] for layer in found["layers"]}
    assert max(cycles, key=lambda kind: cycles[kind] or 0) == "RFFT"
    assert sum(filter(None, cycles.values())) == found["cycles"] > found["hop_cycles"]
    assert found["cycles_per_second"] == 50 * (found["cycles"] + found["hop_cycles"])
    assert found["hop_cycles"] < TFLITE_MICRO_HOP_CYCLES / 2.5


@pytest.mark.parametrize("hop", [8, 320])
def test_profile_says_when_a_chip_cannot_keep_up(tmp_path, hop):
    (tmp_path / "own.toml").write_text(f'version = 1\nfeatures = "micro-speech"\nhop_samples = {hop}')
    out = command("profile", classifier(tmp_path), "--audio", tmp_path / "own.toml", "--chip", "nrf52840").out
    assert ("sound would be lost" in out) == (hop == 8)


def test_all_the_code_of_a_hop_goes_where_the_user_places_it(tmp_path):
    source = tinyq.convert(classifier(tmp_path), audio="micro-speech", name="m").files["m.c"]
    for function in ("features", "move_bytes", "recall", "listen"):
        assert re.search(rf"^M_CODE_ATTRIBUTE [a-z ]+ m_{function}\(", source, re.M)


@pytest.mark.parametrize(
    ("shape", "clip", "audio", "message"),
    [
        ((1, 49, 10), "clip.wav", "micro-speech", "gives rows of 40 features, and the input has the shape [1, 49, 10]"),
        ((1, 40, 5), "clip.wav", "micro-speech", "set channels_first = true"),
        ((1, 49, 40), "clip.wav", "micro-speech", "it has 0.400 s (6,400 samples), and the model's input takes 0.990"),
        ((1, 5, 40), "clip.wav", None, "add --audio"),
        ((1, 5, 40), ".", None, "add --audio"),
        ((1, 5, 40), "memo.m4a", "micro-speech", "save it again as a WAV file"),
        ((1, 5, 40), "pcm.raw", "micro-speech", "read as features; give sound as a .wav file"),
        ((1, 5, 40), "broken", "micro-speech", "a.wav: cannot be read as sound"),
    ],
)
def test_what_cannot_be_heard_is_refused_with_the_cause(tmp_path, shape, clip, audio, message):
    write_clip(tmp_path / "clip.wav", vowels())
    write_clip(tmp_path / "broken" / "a.wav", vowels()).write_bytes(b"RIFF")
    vowels(901).tofile(tmp_path / "pcm.raw")
    (tmp_path / "memo.m4a").write_bytes(b"\0\0\0\x20ftypM4A ")
    outcome = command("run", classifier(tmp_path, shape), tmp_path / clip, *(["--audio", audio] if audio else []))
    assert outcome.status == 2
    assert message in " ".join(outcome.err.split())


def test_a_model_with_state_takes_no_stride(tmp_path):
    (tmp_path / "own.toml").write_text('version = 1\nfeatures = "microwakeword"\nstride_hops = 1')
    with pytest.raises(RequestError, match="runs every 2 hops; remove stride_hops"):
        tinyq.load(streaming_model(tmp_path), audio=tmp_path / "own.toml")


def test_an_input_of_another_range_than_the_features_is_doubted(tmp_path):
    with pytest.warns(ModelWarning, match="trained on these features"):
        tinyq.load(classifier(tmp_path, scale=1.0, zero=0), audio="microwakeword")
