import shutil

import numpy as np
import pytest

import tinyq
from tests.support.needs import need_shared
from tests.support.networks import Network, mobile_network
from tests.support.payloads import need_toolchain
from tests.support.targets import check_program
from tinyq.devices.board.catalog import find_board
from tinyq.devices.opener import open_device
from tinyq.example import MODEL
from tinyq.program import TooMuchFlash


def smallest_bytes(model, **options):
    with pytest.raises(TooMuchFlash, match=r"smallest plan needs about [0-9,]+ bytes of flash") as refusal:
        tinyq.convert(model, flash_budget=0, **options)
    return refusal.value.smallest_bytes


def cycles(program):
    return sum(action.cycles for action in program.routines["run"].plan.actions)


def test_more_flash_buys_more_speed_and_the_built_code_fits():
    model = mobile_network()
    least, usual = smallest_bytes(model), tinyq.convert(model)
    assert least <= tinyq.convert(model, optimize="flash").flash_bytes < usual.flash_bytes
    budgets = [least, (least + usual.flash_bytes) // 2, 2 * usual.flash_bytes]
    tight, middle, roomy = programs = [tinyq.convert(model, flash_budget=budget) for budget in budgets]
    assert all(program.flash_bytes <= budget for program, budget in zip(programs, budgets, strict=True))
    assert cycles(tight) > cycles(middle) > cycles(roomy) and roomy.files == usual.files
    with open_device(middle.payload) as device:
        assert device.info.flash_bytes <= budgets[1]
    check_program(middle, samples=1)


def test_small_code_is_still_tuned_and_is_not_taken_unasked():
    net = Network()
    dense = net.model(net.dense(net.dense(net.input(256), 128), 128))
    for model in (mobile_network(), dense):
        small, quick = (tinyq.convert(model, optimize=goal) for goal in ("flash", "speed"))
        assert cycles(quick) < cycles(small) < 2.5 * cycles(quick)


def test_both_budgets_hold_together():
    model = mobile_network()
    ram = tinyq.convert(model, optimize="ram").arena_bytes
    least = smallest_bytes(model, ram_budget=ram)
    program = tinyq.convert(model, ram_budget=ram, flash_budget=least)
    assert least > smallest_bytes(model) and program.arena_bytes <= ram and program.flash_bytes <= least
    check_program(program, samples=1)


def test_a_board_implies_its_own_budget(tmp_path):
    model, board = mobile_network(), find_board("mps2-an386")
    least, text = smallest_bytes(model), (board.folder / "board.toml").read_text()
    shutil.copytree(board.folder, tmp_path, dirs_exist_ok=True)
    monitor_bytes = board.program_memory.bytes - board.flash_bytes

    def leave(flash_bytes):
        kib = int(np.ceil((flash_bytes + monitor_bytes) / 1024))
        (tmp_path / "board.toml").write_text(text.replace(f"kib = {board.file.flash.kib}", f"kib = {kib}", 1))

    leave(least)
    assert tinyq.convert(model, board=tmp_path).flash_bytes < least + 1024 < tinyq.convert(model).flash_bytes
    leave(least - 1024)
    with pytest.raises(TooMuchFlash, match=f"{least:,} bytes of flash, and {tmp_path.name} allows"):
        tinyq.convert(model, board=tmp_path)
    found = tinyq.inspect(model, board=tmp_path)
    assert not found.board.fits and found.flash_bytes == least


@pytest.mark.parametrize("optimize", ["speed", "flash"])
@pytest.mark.parametrize("target", ["cortex-m4", "d45"])
def test_the_estimate_is_near_the_built_size(target, optimize):
    program = tinyq.convert(MODEL, target, optimize=optimize)
    with open_device(program.payload) as device:
        assert program.flash_bytes == pytest.approx(device.info.flash_bytes, rel=0.05)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("keras__tcn", "cortex-m4"),  # convolutions along one axis
        ("keras__attention", "cortex-m55"),
        ("google__magic_wand", "cortex-m0plus"),  # two of the routines for software floats
        ("SiliconLabs__ecg_autoencoder", "cortex-m0plus"),  # floats, and none of those
    ],
)
def test_the_estimate_holds_for_real_models(name, target):
    need_toolchain(target, "gcc")
    program = tinyq.convert(need_shared(f"models/field/{name}.tflite"), target)
    with open_device(program.payload) as device:
        assert program.flash_bytes == pytest.approx(device.info.flash_bytes, rel=0.05)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m0plus", "rv32imac", "portable"])
def test_int4_weights_stay_packed_where_flash_is_dear(target):
    def network(largest_weight):
        net = Network(largest_weight=largest_weight)
        x = net.depthwise(net.conv(net.input(3, 5, 30), 62, kernel=3), kernel=3)
        return net.model(net.dense(net.reshape(x, (1, 930)), 6))

    wide, narrow = (tinyq.convert(network(most), target, optimize="flash") for most in (127, 7))
    assert wide.flash_bytes - narrow.flash_bytes > 0.45 * (62 * 9 * 30 + 930 * 6)
    check_program(narrow, samples=1)
