import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import tinyq
from tests.support.needs import need_shared, need_tool
from tests.support.product import command, doubling_model, saved
from tinyq.devices.opener import open_device
from tinyq.example import MODEL
from tinyq.program import DoesNotFit


def test_layers_of_a_streamed_plan_add_up_to_the_whole_run():
    with pytest.raises(DoesNotFit) as refusal:
        tinyq.convert(MODEL, ram_budget=1)
    found = tinyq.profile(MODEL, ram_budget=refusal.value.smallest_bytes)
    assert any(stage.is_streamed for stage in found.program.routines["run"].plan.stages)
    for key in ("instructions", "cycles", "flash_bytes", "macs"):
        assert sum(getattr(layer, key) or 0 for layer in found.layers) == getattr(found, key)
    assert all(layer.instructions > layer.macs / 4 for layer in found.layers if layer.macs)
    assert found.cycles_are == "estimated" and found.stack_bytes > 0 and found.layers[6].cycles is None


@pytest.mark.parametrize(
    ("zero", "values", "share"), [(0, [100, -100, 3, 0], 0.5), (-128, [100, -128, -128, -100], 0.25)]
)
def test_saturation_counts_both_ends_but_not_zeros(tmp_path, zero, values, share):
    found = tinyq.profile(saved(tmp_path, doubling_model(zero=zero)), np.array([values] * 3, np.int8))
    assert (found.layers[0].saturated, found.samples) == (share, 3)


def independent_counts(model, keys, *flags):
    measure = [sys.executable, need_shared("yardstick/measure.py"), model, "--tinyq", f"{sys.executable} -m tinyq"]
    report = subprocess.run([*measure, *flags], capture_output=True, text=True, check=True).stdout.replace(",", "")
    return [int(re.search(rf"{key} (\d+)", report)[1]) for key in keys]


def test_totals_are_within_one_percent_of_an_independent_count():
    need_tool("arm-none-eabi-gcc")
    model = need_shared("models/benchmark/kws.tflite")
    counts = independent_counts(model, ["instructions", "est_cycles"])
    found = tinyq.profile(model, model.with_suffix(".npz"))
    assert [found.instructions, found.cycles] == pytest.approx(counts, rel=0.01)


@pytest.mark.parametrize("chip", ["stm32l4r5", "stm32h7", "d45"])
def test_a_chips_cycles_are_within_two_percent_of_an_independent_model(chip):
    need_tool("riscv64-unknown-elf-gcc" if chip == "d45" else "arm-none-eabi-gcc")
    model = need_shared("models/benchmark/wakeword.tflite")
    found = tinyq.profile(model, samples=1, **{"target" if chip == "d45" else "chip": chip})
    assert [found.cycles] == pytest.approx(independent_counts(model, ["chip_cycles"], "--chip", chip), rel=0.02)


def test_an_emulated_board_gives_its_chips_time_by_layer():
    report = command("profile", MODEL, "--board", "nucleo-f446re", "--emulate", "--json").json
    assert (report["cycles_are"], report["estimate"]["chip"]) == ("estimated", "stm32f4")
    assert report["milliseconds"] == pytest.approx(report["cycles"] / 180_000)
    assert 0 < report["flash_wait_cycles"] < report["cycles"] / 2
    for key in ("cycles", "milliseconds", "flash_wait_cycles"):
        assert sum(layer[key] or 0 for layer in report["layers"]) == pytest.approx(report[key])
    out = command("profile", MODEL, "--chip", "stm32f4").out
    assert all(words in out for words in ("180 MHz", f"{report['cycles']:,} estimated", "5 wait states", "Calibration"))


def test_portable_c_is_built_for_the_boards_core_and_named_as_such():
    tuned, plain = (tinyq.profile(MODEL, board="nucleo-f446re", emulate=True, target=t) for t in (None, "portable"))
    assert (plain.target, plain.device.description) == ("portable", tuned.device.description)
    assert plain.milliseconds > 2 * tuned.milliseconds
    assert plain.portable_share == 1 and tuned.portable_share < 0.1
    assert all(layer.portable_share < 0.5 for layer in tuned.layers if layer.macs)
    assert all(layer.portable_share is None for layer in tuned.layers if not layer.cycles)


@pytest.mark.parametrize(
    ("options", "has_cycles", "has_time"),
    [
        ({"target": "cortex-m7"}, True, False),
        ({"target": "cortex-m0plus"}, True, False),
        ({"target": "rv32imac"}, False, False),
        ({"board": "nucleo-l552ze-q"}, True, True),
        ({"board": "hpm6750evk2"}, True, True),
        ({"board": "hpm6750evk2:flash"}, False, False),
    ],
    ids=str,
)
def test_there_is_a_figure_only_where_a_model_supports_it(tmp_path, options, has_cycles, has_time):
    found = tinyq.profile(saved(tmp_path, doubling_model()), emulate=True, **options)
    assert found.instructions and found.flash_wait_cycles is None
    assert [x is not None for x in (found.cycles, found.estimate, found.milliseconds)] == [has_cycles] * 2 + [has_time]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"chip": "stm32f9"}, "stm32f4"),
        ({"chip": "stm32f4", "target": "d45"}, "stm32f4 is a cortex-m4"),
        ({"chip": "stm32f4", "board": "nucleo-f446re"}, "not both"),
    ],
)
def test_a_chip_that_cannot_be_meant_is_refused(options, words):
    with pytest.raises(tinyq.Error, match=words):
        tinyq.profile(MODEL, **options)


def test_a_hardware_counter_is_labelled_measured_beside_the_clock_and_caches(monkeypatch):
    def open_as_silicon(payload, **options):
        device = open_device(payload)
        device.info = replace(device.info, cycles_measured=True, clock_hz=1_000_000, caches="both on")
        return device

    monkeypatch.setattr("tinyq.workflows.profile.open_device", open_as_silicon)
    out = command("profile", MODEL).out
    cycles, milliseconds = re.search(r"([\d,]+) measured cycles \(([\d.]+) ms\)", out).groups()
    assert float(milliseconds) == pytest.approx(int(cycles.replace(",", "")) / 1000, abs=0.01)
    assert "(measured)" in out and "1 MHz" in out and "both on" in out and "estimated" not in out
