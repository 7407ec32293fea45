"""Fails when a model takes more cycles on a chip, or more flash or RAM, than it did.

To accept today's counts: RECORD_COUNTS=1 tools/test tests/test_recorded_counts.py
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tinyq
from tests.support.needs import ROOT, need_shared
from tests.support.networks import Network, mobile_network
from tests.support.payloads import need_toolchain
from tinyq.chips import CHIPS, core_alone
from tinyq.devices.opener import open_device
from tinyq.targets import D45

RECORD = Path(__file__).with_name("recorded_counts.json")
CMSIS_NN = json.loads((ROOT / "tools/cmsis_nn.json").read_text())
SLACK = 1.01  # for the C around the kernels, which differs a little from one GCC to the next


def residual_network():
    net = Network()
    x = net.conv(net.input(16, 16, 3), 16, 3)
    x = net.pool(net.add(x, net.conv(x, 16, 3)))
    return net.model(net.dense(net.mean(net.depthwise(net.conv(x, 64), 5)), 10))


BUILT = {"built mobile": mobile_network, "built residual": residual_network}
M4_CHIPS = [CHIPS["stm32l4r5"], CHIPS["stm32f4"]]
PLANS = {
    "speed": ("speed", M4_CHIPS),
    "ram": ("ram", M4_CHIPS[:1]),
    "m7": ("speed", [CHIPS["stm32h7"]]),
    "d45": ("speed", [core_alone(D45)]),
}


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("name", [*BUILT, *(name for name, entry in CMSIS_NN.items() if "chip_cycles" in entry)])
def test_no_count_gets_worse(name, plan):
    optimize, chips = PLANS[plan]
    target = chips[0].target
    need_toolchain(target, "gcc")
    model = BUILT[name]() if name in BUILT else tinyq.load(need_shared(f"models/benchmark/{name}.tflite"), io="int8")
    program = tinyq.convert(model, target=target.name, optimize=optimize)
    counts = {}
    for chip in chips:
        with open_device(program.payload, toolchain="gcc", chip=chip) as device:
            device.reset()
            cost, flash_bytes = device.run(), device.info.flash_bytes
        counts |= {
            f"{chip.name} cycles": cost.cycles,
            "flash": flash_bytes,
            "ram": program.arena_bytes + cost.stack_bytes,
        }
    record, key = json.loads(RECORD.read_text()), f"{name}, {plan}"
    if os.environ.get("RECORD_COUNTS"):
        record[key] = counts
        lines = (f" {json.dumps(key)}: {json.dumps(record[key], sort_keys=True)}" for key in sorted(record))
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    worse = {what: (was, counts[what]) for what, was in record[key].items() if counts[what] > SLACK * was + 16}
    assert not worse, "recorded, and now"
    if name not in BUILT and plan != "m7":  # CMSIS-NN's flash was not recorded for the M7
        assert flash_bytes <= CMSIS_NN[name]["riscv" if target is D45 else "arm"]["flash_bytes"]


def test_the_benchmark_tool_tabulates_a_folder_and_reports_a_bad_file(tmp_path):
    (tmp_path / "good.tflite").write_bytes(mobile_network().data)
    (tmp_path / "bad.tflite").write_bytes(b"not a model")
    done = subprocess.run([sys.executable, ROOT / "tools/benchmark", tmp_path], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("bad.tflite: ")
    assert done.stdout.splitlines()[2].startswith("| good | ")


def test_the_benchmark_tool_knows_a_streaming_model_and_how_much_of_it_is_tuned():
    command = [sys.executable, ROOT / "tools/benchmark", need_shared("models/field/esphome__okay_nabu_v2.tflite")]
    usual, untuned = (subprocess.check_output(command + more, text=True) for more in ([], ["--untuned"]))
    assert float(re.findall(r"\(([\d.]+)x\)", usual)[1]) > 2.1
    assert re.findall(r"(\d+)%", untuned) == ["0", "0"]


def test_the_benchmark_tool_names_what_a_set_lacks(tmp_path):
    (tmp_path / "deeper").mkdir()
    (tmp_path / "deeper/transformer.tflite").touch()
    command = [sys.executable, ROOT / "tools/benchmark", tmp_path, "--set", "awkward"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "for lstm_unroll, keras__attention," in done.stderr


def test_the_benchmark_tool_sets_each_chip_against_cmsis_nn():
    command = [sys.executable, ROOT / "tools/benchmark", need_shared("models/benchmark/anomaly.tflite"), "--chips"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    titles, _, cells, _ = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    for chip in CHIPS:
        cycles, lead = re.fullmatch(r"([\d,]+) \((.+)x\)", cells[titles.index(f"`{chip}`")]).groups()
        assert lead == f"{CMSIS_NN['anomaly']['chip_cycles'][chip] / int(cycles.replace(',', '')):.2f}"
