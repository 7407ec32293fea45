import numpy as np
import pytest

import tinyq
from tests.support.builder import ModelBuilder
from tests.support.cases import CASES
from tests.support.layers import weighted
from tests.support.product import command, doubling_model, saved
from tinyq.example import MODEL


def test_layers_add_up_to_what_convert_makes():
    found, program = tinyq.inspect(MODEL, target="d45"), tinyq.convert(MODEL, target="d45")
    assert [layer.macs for layer in found.layers[:3]] == [8 * 8 * 16 * 9, 8 * 8 * 16 * 9, 8 * 8 * 16 * 16]
    assert sum(layer.flash_bytes or 0 for layer in found.layers) == found.flash_bytes == program.flash_bytes
    assert max(layer.ram_bytes or 0 for layer in found.layers) == found.peak.bytes == program.arena_bytes
    assert found.layers[4].flash_bytes >= 24 * 3 * 3 * 16
    assert (found.inputs[0].shape, found.inputs[0].zero_point, found.outputs[0].scale) == ((1, 8, 8, 1), -128, 1 / 256)


def test_the_peak_names_its_tensors(tmp_path):
    peak = tinyq.inspect(saved(tmp_path, doubling_model((1, 400)))).peak
    assert peak.layers == (0,)
    assert [(holder.role, holder.bytes) for holder in peak.holders] == [("input", 400), ("output", 400)]


def test_a_model_too_large_for_a_board_is_still_described(tmp_path):
    assert command("inspect", MODEL, "--board", "nucleo-f446re", "--json").json["board"]["fits"] is True
    outcome = command("inspect", saved(tmp_path, doubling_model((1, 8, 8, 2048))), "--board", "nucleo-f446re")
    assert outcome.status == 2 and "does not fit nucleo-f446re" in outcome.out and "131,072" in outcome.out


@pytest.mark.parametrize(
    ("board", "remedy"), [("nucleo-f446re", "a board with more flash"), ("hpm6300evk", "hpm6300evk:flash")]
)
def test_too_much_flash_for_a_board_is_refused_with_that_boards_remedy(tmp_path, board, remedy):
    model = ModelBuilder()
    x = model.input((1, 1024), "int8", 0.05)
    path = saved(
        tmp_path,
        model.finish(weighted(model, np.random.default_rng(0), "FULLY_CONNECTED", x, (520, 1024), (1, 520), {})),
    )
    for arguments in (["inspect"], ["convert", "-o", tmp_path / "out"]):
        outcome = command(*arguments, path, "--board", board)
        assert outcome.status == 2 and remedy in outcome.out + outcome.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["inspect", "convert", "verify", "profile", "flash"])
def test_a_target_that_the_board_cannot_run_is_refused(tmp_path, name):
    more = {"inspect": [], "convert": ["-o", tmp_path]}.get(name, ["--emulate"])
    outcome = command(name, MODEL, "--board", "nucleo-f446re", "--target", "d45", *more)
    assert outcome.status == 2 and "is a cortex-m4" in outcome.err


def test_stack_is_a_tested_bound_until_it_is_measured():
    assert "under 512 bytes" in command("inspect", MODEL).out
    assert tinyq.inspect(MODEL).stack_bytes is tinyq.inspect(MODEL, update="head").tested_stack_bytes is None
    found, profiled = command("inspect", MODEL, "--measure", "--json").json, tinyq.profile(MODEL)
    assert found["stack_bytes"] == profiled.stack_bytes > 0 and found["flash_bytes"] == profiled.flash_bytes
    assert tinyq.inspect(MODEL, measure=True, cflags=["-O0"]).stack_bytes > found["stack_bytes"]
    assert tinyq.inspect(MODEL, measure=True, update="biases").stack_bytes > found["stack_bytes"]


@pytest.mark.parametrize(("target", "optimize"), [("cortex-m4", "speed"), ("d45", "ram"), ("rv32imac", "speed")])
@pytest.mark.parametrize("kind", ["digits", "lstm", "svdf", "transpose_conv"])
def test_the_stack_stays_below_the_stated_bound(tmp_path, kind, target, optimize):
    path = MODEL if kind == "digits" else saved(tmp_path, next(CASES[name] for name in CASES if kind in name).model())
    found = tinyq.inspect(path, target=target, optimize=optimize, measure=True)
    assert 0 < found.stack_bytes < found.tested_stack_bytes
