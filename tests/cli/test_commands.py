import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import tinyq
from tests.support.builder import ModelBuilder
from tests.support.needs import need_module, need_shared
from tests.support.product import HOSTILE, command, doubling_model, saved
from tinyq.example import MODEL, SAMPLES
from tinyq.workflows import verify as verifying


def test_the_demo_verifies_and_leaves_files_that_its_suggestions_use(tmp_path):
    outcome = command("demo", "-o", tmp_path)
    assert outcome.status == 0 and "bit-exact" in outcome.out and "estimated cycles" in outcome.out
    assert f"tinyq inspect {tmp_path}/digits.tflite" in outcome.out
    assert {path.name for path in tmp_path.iterdir()} == {"digits.tflite", "digits.npz", "digits.c", "digits.h"}


def test_convert_reports_what_the_header_holds(tmp_path):
    report = command("convert", MODEL, "-o", tmp_path, "--name", "kws", "--target", "d45", "--json").json
    assert report["files"] == [str(tmp_path / "kws.h"), str(tmp_path / "kws.c")] and report["target"] == "d45"
    assert f"#define KWS_ARENA_BYTES {report['arena_bytes']} " in (tmp_path / "kws.h").read_text()


def test_convert_and_inspect_say_what_a_training_step_updates(tmp_path):
    for arguments in (["convert", MODEL, "-o", tmp_path], ["inspect", MODEL]):
        assert "Trains" in command(*arguments, "--update", "head", "--classes", "3").out
        assert command(*arguments, "--update", "head", "--json").json["state_bytes"] > 0


@pytest.mark.parametrize("arguments", [["inspect"], ["convert", "-o", "unused"]])
def test_every_blocker_is_listed_at_once(tmp_path, arguments):
    model = ModelBuilder()
    x = model.input((1, 4), "int8", 0.5)
    path = saved(tmp_path, model.finish(model.op("CUMSUM", [model.op("SIN", [x], model.like(x))], model.like(x))))
    outcome = command(*arguments, path, "--json")
    assert outcome.status == 2 and "SIN" in outcome.err and "CUMSUM" in outcome.err
    assert [blocker["layer"]["index"] for blocker in outcome.json["blockers"]] == [0, 1]


def test_names_are_neither_markup_nor_control_codes(tmp_path):
    out = command("inspect", saved(tmp_path, doubling_model(name="[bold]:smile:[/x]\x1b[2J"))).out
    assert out.count("[bold]:smile:[/x]") >= 3 and "\x1b" not in out
    assert "\\x1b[2J" in command("inspect", "absent\x1b[2J.tflite").err


def test_run_saves_outputs_and_keeps_progress_off_standard_output(tmp_path):
    outcome = command("run", MODEL, SAMPLES, "-o", tmp_path / "out.npz", "--json")
    with np.load(tmp_path / "out.npz") as outputs, np.load(SAMPLES) as samples:
        assert list(outputs) == ["output0"] and outputs["output0"].shape == (200, 1, 10)
        right = outputs["output0"].argmax(axis=2).ravel() == samples["y"]
    assert outcome.json["accuracy"] == right.mean() > 0.95 and "200/200" in outcome.err


def test_run_shows_and_saves_real_values(tmp_path):
    stored, real = (command("run", MODEL, SAMPLES, "--samples", 1, *flags).out for flags in ([], ["--real"]))
    assert "-128" in stored and "--real" in stored and "-128" not in real and "--real" not in real
    assert command("run", MODEL, SAMPLES, "--real", "-o", tmp_path / "out.npz", "--json").json["accuracy"] > 0.95
    expected = (tinyq.run(MODEL, SAMPLES).outputs[0] + np.float32(128)) / 256
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["output0"], expected, strict=True)


def test_run_reports_the_known_accuracy_on_mnist():
    outcome = command("run", need_shared("models/field/sipeed__mnist_resnet.tflite"), need_shared("data/mnist.npz"))
    assert "98.1% (981 of 1,000 samples)" in outcome.out


def test_run_warns_of_unscaled_inputs_and_of_labels_beyond_the_classes(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.full((2, 8, 8), 200.0), y=[3, 12])
    outcome = command("run", MODEL, tmp_path / "a.npz")
    assert "100% of the values" in outcome.err and "up to 12" in outcome.err and "Accuracy" not in outcome.out


def test_run_says_why_targets_gave_no_accuracy(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((2, 8, 8)), y=[3, -1])
    assert "no accuracy" in command("run", MODEL, tmp_path / "a.npz").err


def test_run_reports_the_distance_of_another_rounding():
    assert "differ from tflm's" in command("run", MODEL, SAMPLES, "--rounding", "fpreq").out


@pytest.mark.parametrize(("name", "flag"), [("run", "-o"), ("verify", "--junit"), ("profile", "--html")])
def test_an_output_never_replaces_an_input(tmp_path, name, flag):
    samples = shutil.copy(SAMPLES, tmp_path)
    assert command(name, MODEL, samples, flag, samples).status == 2
    assert (tmp_path / SAMPLES.name).read_bytes() == SAMPLES.read_bytes()


@pytest.mark.parametrize("obstacle", ["folder", "locked", "locked/below"])
@pytest.mark.parametrize(("name", "flag"), [("run", "-o"), ("verify", "--junit"), ("profile", "--html")])
def test_an_unwritable_output_is_refused_before_the_work(tmp_path, name, flag, obstacle):
    (tmp_path / "folder").mkdir()
    (tmp_path / "locked").touch(0o444)
    outcome = command(name, MODEL, SAMPLES, flag, tmp_path / obstacle)
    assert outcome.status == 2 and outcome.err.startswith("Error: cannot write")


@pytest.mark.parametrize("name", ["out.csv", "out.npy", "out.bin"])
def test_an_archive_is_never_saved_under_another_formats_name(tmp_path, name):
    outcome = command("run", MODEL, SAMPLES, "-o", tmp_path / name)
    assert outcome.status == 2 and "out.npz" in outcome.err and not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["kws.c", "kws.h"])
def test_convert_replaces_its_own_c_but_never_the_users(tmp_path, name):
    array = "unsigned char model[] = {" + ", ".join(f"{byte:#04x}" for byte in doubling_model()) + "};"
    (tmp_path / name).write_text(array)
    for model in (tmp_path / name, MODEL):
        outcome = command("convert", model, "-o", tmp_path, "--name", "kws")
        assert outcome.status == 2 and "--name" in outcome.err
        assert [path.read_text() for path in tmp_path.iterdir()] == [array]
    for model in (tmp_path / name, MODEL):
        assert command("convert", model, "-o", tmp_path / "own", "--name", "kws").status == 0


@pytest.mark.parametrize("name", ["digits.tflite", "digits.npz", "digits.c"])
def test_the_demo_never_replaces_a_users_file(tmp_path, name):
    (tmp_path / name).write_text("int mine;")
    assert command("demo", "-o", tmp_path).status == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["int mine;"]


def junit_cases(path):
    return {case.get("name"): [child.tag for child in case] for case in ElementTree.parse(path).iter("testcase")}


def test_verify_writes_junit_for_success_mismatch_and_error(tmp_path, monkeypatch):
    model, report = saved(tmp_path, doubling_model(name=HOSTILE)), tmp_path / "junit.xml"
    assert command("verify", model, "--junit", report, "--json").json["exact"] is True
    assert junit_cases(report) == {"layer 0 (ADD)": []}

    open_device = verifying.open_device
    other = tinyq.convert(saved(tmp_path, doubling_model(zero=1), "other"))
    monkeypatch.setattr(
        verifying, "open_device", lambda payload, **how: open_device(replace(payload, files=other.payload.files), **how)
    )
    outcome = command("verify", model, "--junit", report)
    assert outcome.status == 1 and "layer 0 (ADD) is the first to differ" in outcome.out and "\x1b" not in outcome.out
    assert junit_cases(report) == {"layer 0 (ADD)": ["failure"]}

    assert command("verify", model, "--junit", report, "--cflags=-fno-such-flag").status == 3
    assert junit_cases(report) == {"build and run": ["error"]}


def test_compare_exits_with_1_and_names_the_rounding_that_matches():
    need_module("tflite_micro")
    assert command("compare", MODEL, "--with", "tflm", "--json").json["exact"] is True
    outcome = command("compare", MODEL, "--with", "tflm", "--rounding", "fpreq")
    assert outcome.status == 1 and "--rounding tflm" in outcome.out


def test_boards_and_doctor_list_what_there_is(monkeypatch, tmp_path):
    assert "stm32f746g-disco" in command("boards").out
    monkeypatch.setenv("PATH", str(tmp_path))
    findings = {finding["name"]: finding for finding in command("doctor", "--json").json["findings"]}
    assert findings["unicorn"]["found"] and findings["openocd"]["remedy"] in command("doctor").out


def test_flash_writes_the_firmware(tmp_path):
    report = command("flash", MODEL, "--board", "nucleo-f446re", "-o", tmp_path, "--json").json
    assert (tmp_path / "firmware.bin").stat().st_size == report["image_bytes"]


def test_a_profile_on_an_emulated_board_still_has_counts():
    report = command("profile", MODEL, "--board", "stm32f746g-disco", "--emulate", "--json").json
    assert report["target"] == "cortex-m7" and report["instructions"] > report["macs"] / 4


def test_json_stays_valid_when_outputs_are_not_numbers(tmp_path):
    model = ModelBuilder()
    x = model.input((1, 2), "float32")
    path = saved(tmp_path, model.finish(model.op("ADD", [x, x], model.like(x))))
    np.save(tmp_path / "a.npy", [[np.nan, 1.0]])
    assert command("run", path, tmp_path / "a.npy", "--json").json["outputs"] == [[[[None, 2.0]]]]
