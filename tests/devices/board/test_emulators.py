"""--emulate: the board's own ELF file, reached through pyserial."""

from functools import cache

import pytest

import tinyq
from tests.support.boards.bench import install_script
from tests.support.boards.payloads import WILD_ADDRESS, Step, check_basics, copy_board, only, trial_payload
from tests.support.needs import need_shared, need_tool
from tests.support.product import command
from tinyq.build.elf import read_image
from tinyq.devices.board.catalog import find_board, known_boards
from tinyq.devices.board.firmware import build_firmware
from tinyq.devices.board.session import open_board, open_firmware
from tinyq.devices.device import DeviceFault
from tinyq.errors import RequestError, ToolError
from tinyq.example import MODEL

NAMES = [board.name for board in known_boards()]
OTHER_EMULATORS = [f"{board.name}:{other}" for board in known_boards() for other in board.file.emulators.names[1:]]


MHZ_ON_OTHER_EMULATORS = {  # the top clock where the emulator raises every flag that the firmware waits for
    "nrf52840-dk:renode": 64,
    "nucleo-f446re:qemu": 16,
    "nucleo-f446re:renode": 180,
    "nucleo-g071rb:renode": 64,
    "nucleo-h743zi:renode": 64,
    "nucleo-l552ze-q:renode": 4,
    "stm32f746g-disco:renode": 216,
}


def emulated(name):
    board = find_board(name)
    emulator = board.file.emulators.names[0]
    if emulator != "unicorn":
        qemu = board.target.architecture.qemu
        need_tool(qemu if emulator == "qemu" else emulator)
    return board


def open_trial(name, **options):
    board = emulated(name)
    return open_board(trial_payload(board.target), board, emulate=True, **options)


@cache
def example_for(target):
    return tinyq.convert(MODEL, target)


@pytest.mark.parametrize("name", NAMES)
def test_a_model_verifies_on_every_board(name):
    target = emulated(name).target.name
    is_tightest = name == "nucleo-g071rb"
    program = (
        tinyq.convert(need_shared("models/benchmark/kws.tflite"), board=name) if is_tightest else example_for(target)
    )
    assert target != "d45" or "smaqa" in "".join(program.payload.files.values()).lower()
    verdict = tinyq.verify(program, board=name, emulate=True, samples=1)
    assert verdict.exact
    assert verdict.device.description.startswith(f"emulated {name}")
    assert not verdict.device.cycles_measured
    assert 0 < verdict.stack_bytes < 2048


@pytest.mark.parametrize("name", OTHER_EMULATORS)
def test_the_same_firmware_runs_on_emulators_written_by_others(name):
    with open_trial(name) as device:
        assert name.partition(":")[2] in device.info.description.lower()
        check_basics(device)
        assert device.read_clock_hz() == MHZ_ON_OTHER_EMULATORS[name] * 10**6
        if name == "nucleo-h743zi:renode":  # whose MPU works, and which has memory at that address
            with pytest.raises(DeviceFault, match=r"forbidden access"):
                device.step(only(Step.READ_WILDLY))


@pytest.mark.parametrize("name", ["stm32f746g-disco", "nrf52840-dk", "hpm6750evk2:flash"])
def test_the_example_verifies_with_only_the_bundled_compiler(name):
    assert tinyq.verify(MODEL, board=name, emulate=True, toolchain="zig", samples=1).exact


@pytest.mark.parametrize(
    ("name", "level"),
    [("nucleo-f446re", "-O0"), ("nucleo-f446re", "-Ofast"), ("hpm6300evk", "-O0"), ("hpm6300evk", "-Os")],
)
def test_the_monitor_works_with_the_users_flags(name, level):
    with open_trial(name, cflags=[level]) as device:
        check_basics(device)


def test_an_emulators_counter_is_never_passed_on():
    with open_trial("hpm6750evkmini") as device:
        assert (device.run().cycles, device.info.cycles_measured) == (None, False)


@pytest.mark.parametrize("name", ["mps2-an386", "qemu-riscv32", "mps2-an505", "nucleo-h743zi", "hpm6750evkmini"])
def test_each_crash_is_reported_with_its_step_and_leaves_the_monitor_working(name):
    board = emulated(name)
    firmware = build_firmware(trial_payload(board.target), board)
    code = read_image(firmware.elf).functions["tinyq_step"]
    crashes = {
        Step.TRAP: "undefined instruction|illegal instruction|breakpoint",
        Step.READ_WILDLY: f"accessing {WILD_ADDRESS:#010x}",
        Step.OVERFLOW_STACK: "stack of .* overflowed",
        Step.WRITE_BEYOND_STATE: "wrote beyond the state",
        Step.WRITE_BEYOND_ARENA: "wrote beyond the arena",
        Step.WRITE_BEFORE_ARENA: "wrote before the arena",
    }
    with open_firmware(firmware, board, port=None, emulate=True) as device:
        assert 20 * 32 < device.step(only(Step.USE_STACK)).stack_bytes < 4096
        for step, words in crashes.items():
            with pytest.raises(DeviceFault, match=words) as caught:
                device.step(only(step))
            assert caught.value.step == step
            if step == Step.TRAP:
                assert caught.value.address in code
                assert f"{caught.value.address:#010x}" in str(caught.value)
            check_basics(device)
        with pytest.raises(DeviceFault) as caught:
            device.step(range(len(Step)))
        assert caught.value.step == Step.TRAP


def test_an_m0plus_reports_where_a_fault_was_though_not_why():
    with open_trial("nucleo-g071rb") as device:
        with pytest.raises(DeviceFault, match=r"hard fault at 0x0800.* in step 3: the core records no cause"):
            device.step(only(Step.READ_WILDLY))
        with pytest.raises(DeviceFault, match=r"stack of 4 KiB overflowed"):
            device.step(only(Step.OVERFLOW_STACK))
        check_basics(device)


def test_a_call_that_never_returns_times_out(tmp_path):
    folder = copy_board("nucleo-f446re", tmp_path, ("[serial]", "[serial]\ncall_timeout_s = 0.3"))
    with open_trial(folder) as device, pytest.raises(ToolError, match=r"stopped answering.*call_timeout_s"):
        device.step(only(Step.HANG))


def test_run_and_profile_work_on_a_board():
    inputs, board = MODEL.with_suffix(".npz"), ("--board", "nucleo-h743zi", "--emulate", "--json")
    assert (
        command("run", MODEL, inputs, *board).json["accuracy"]
        == command("run", MODEL, inputs, "--json").json["accuracy"]
    )
    assert command("profile", MODEL, *board).json["cycles_are"] != "measured"


def test_a_missing_emulator_says_how_to_get_it(tmp_path, monkeypatch):
    board = find_board("mps2-an386")
    firmware = build_firmware(trial_payload(board.target), board)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match="apt install qemu-system-arm"):
        open_firmware(firmware, board, port=None, emulate=True)
    install_script(tmp_path, "qemu-system-arm", "echo no such machine >&2")
    with pytest.raises(ToolError, match=r"(?s)QEMU mps2-an386 did not start.*no such machine"):
        open_firmware(firmware, board, port=None, emulate=True)


def test_options_that_cannot_be_met(tmp_path):
    with pytest.raises(RequestError, match="not both"):
        open_trial("nucleo-f446re", port="loop://")
    folder = copy_board("mps2-an386", tmp_path, ('[emulators.qemu]\nmachine = "mps2-an386"', ""))
    with pytest.raises(RequestError, match="cannot be emulated"):
        open_board(trial_payload("cortex-m4"), find_board(folder), emulate=True)
