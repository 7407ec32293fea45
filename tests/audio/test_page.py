"""The examples in docs/audio.md that need a real model and recordings."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.needs import ROOT, need_shared, need_tool
from tests.support.payloads import WARNINGS
from tests.support.product import command
from tests.test_docs import BLOCK
from tinyq.example import KWS_RECIPE
from tinyq.formats.audio_recipe import read_recipe

BLOCKS = BLOCK.findall((ROOT / "docs" / "audio.md").read_text("utf-8"))
BOARD = """
#include <stdint.h>
#include <stdio.h>
static long heard;
int read_microphone(int16_t *samples, int count) {
    heard += count;
    return fread(samples, 2, (size_t)count, stdin) == (size_t)count;
}
void on_wake_word(void) { printf("%ld\\n", heard); }
"""


def blocks(language):
    return [code for own, code in BLOCKS if own == language]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    copies = {
        "wake.tflite": "field/esphome__okay_nabu_v2.tflite",
        "speech.tflite": "field/tensorflow__micro_speech.tflite",
    }
    copies |= {
        "clip.wav": "audio/yes.wav",
        "words/yes/1.wav": "audio/yes.wav",
        "words/nabu/1.wav": "audio/okay_nabu.wav",
    }
    for name, source in copies.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(need_shared(f"models/{source}"), tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_commands_run(folder):
    for line in "".join(blocks("bash")).splitlines():
        outcome = command(*line.split("#")[0].split()[1:])
        assert outcome.status == 0, outcome.err


def test_the_firmware_loop_wakes_once_for_each_wake_word_and_for_no_other(folder):
    assert command("convert", "wake.tflite", "--audio", "microwakeword", "--target", "portable", "-o", ".").status == 0
    Path("main.c").write_text(*blocks("c"))
    Path("board.c").write_text(BOARD)
    subprocess.run(
        [need_tool("gcc"), "-std=c11", *WARNINGS, "main.c", "board.c", "wake.c", "-o", "firmware"], check=True
    )
    word, other = (soundfile.read(f"words/{name}/1.wav", dtype="int16")[0] for name in ("nabu", "yes"))
    sound = np.concatenate([word, other, other, word, other])
    woken = subprocess.run([folder / "firmware"], input=sound.tobytes(), capture_output=True, check=True).stdout.split()
    scores = np.load(need_shared("models/audio/okay_nabu.npz"))["output0"].ravel() / 256
    first = 800 + 480 * (4 + np.argmax(np.convolve(scores, np.ones(5) / 5, "valid") > 0.97))
    assert list(map(int, woken)) == [first, pytest.approx(first + len(word) + 2 * len(other), abs=3200)]


def test_the_recipe_is_the_packaged_one(tmp_path):
    (tmp_path / "kws.toml").write_text(*blocks("toml"))
    assert read_recipe(tmp_path / "kws.toml") == read_recipe(KWS_RECIPE)
