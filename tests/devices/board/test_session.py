"""A board on a real port, played by the Unicorn model behind a pseudo-terminal."""

import errno
import os
import select
import socket
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
import serial
import serial.rfc2217
import unicorn
from unicorn.riscv_const import UC_RISCV_REG_PC

import tinyq
from tests.support.boards.bench import install_programmer, install_script
from tests.support.boards.payloads import ARENA, check_basics, copy_board, example_program, trial_payload
from tests.support.needs import need_tool
from tests.support.product import command
from tinyq.devices.board import session
from tinyq.devices.board.catalog import find_board
from tinyq.devices.board.firmware import build_firmware
from tinyq.devices.board.link import DENIED_REMEDY
from tinyq.devices.board.session import open_board, open_firmware
from tinyq.devices.board.simulated_chip import cores
from tinyq.devices.emulator.hooks import Stop
from tinyq.errors import RequestError, ToolError
from tinyq.example import MODEL

on_d45 = pytest.mark.parametrize("bench", ["hpm6750evkmini"], indirect=True)


def trial_firmware(bench):
    return build_firmware(trial_payload(bench.board.target), bench.board)


def connect(bench, firmware=None, *, board=None, port=None):
    return open_firmware(
        firmware or trial_firmware(bench), board or bench.board, port=port or bench.port, emulate=False
    )


def preload(bench):
    bench.program(trial_firmware(bench).image)


def test_firmware_is_programmed_only_when_the_board_holds_something_else(bench):
    program = example_program("cortex-m7")
    assert tinyq.flash(program, bench.board.name, port=bench.port).programmer == "openocd"
    assert tinyq.flash(program, bench.board.name, port=bench.port).programmer is None
    assert tinyq.verify(program, board=bench.board.name, port=bench.port).exact
    assert bench.times_programmed == 1
    with connect(bench) as device:
        check_basics(device)
    assert bench.times_programmed == 2


def test_firmware_with_one_wrong_byte_is_not_trusted(bench):
    image = trial_firmware(bench).image
    bench.program(image[:-1] + bytes([image[-1] ^ 1]))
    connect(bench).close()
    assert bench.times_programmed == 2


def test_stale_firmware_is_never_verified(bench, tmp_path):
    preload(bench)
    install_script(tmp_path, "openocd", "echo programmed some other board")
    outcome = command("verify", MODEL, "--board", bench.board.name, "--port", bench.port)
    assert outcome.status == 3
    assert "runs other firmware" in outcome.err


def test_a_board_that_stays_silent(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "BOOT_TIMEOUT_S", 0.1)
    install_script(tmp_path, "openocd", "true")
    with pytest.raises(ToolError, match=f"nothing came from {bench.port}"):
        connect(bench)


def test_a_reset_and_an_unplugged_cable_are_told_apart(bench):
    preload(bench)
    with connect(bench) as device:
        bench.press_reset()
        with pytest.raises(ToolError, match="was reset in mid-run"):
            device.checksum(ARENA)
        bench.unplug()
        with pytest.raises(ToolError, match="Was it unplugged"):
            device.checksum(ARENA)


@pytest.mark.parametrize(
    ("bench", "counts", "mhz"),
    [("hpm6750evkmini", True, 24), ("nucleo-f446re", False, 16), ("nrf52840-dk", False, 64)],
    indirect=["bench"],
)
def test_cycles_are_measured_only_where_the_counter_runs_and_at_the_clock_that_was_reached(bench, counts, mhz):
    """A simulated Cortex-M has a counter that stays at zero, and no simulated chip has a PLL that locks."""
    found = tinyq.profile(MODEL, board=bench.board.name, port=bench.port, samples=1)
    assert (found.cycles_are == "measured") == counts
    assert any(layer.cycles for layer in found.layers) == counts
    assert (found.device.clock_hz, found.device.caches) == (mhz * 10**6, bench.board.file.caches)


def test_a_model_that_does_not_fit_is_refused_before_programming(bench, tmp_path):
    folder = copy_board(bench.board.name, tmp_path, ("kib = 1024", "kib = 10"))
    outcome = command("verify", MODEL, "--board", folder, "--port", bench.port)
    assert outcome.status == 2
    assert "bytes of flash, and my board allows 2,048" in outcome.err
    assert not bench.log.exists()


def test_the_port_is_found_by_usb_id_and_its_own_probe_programs_it(bench, attach, monkeypatch):
    attach("/nowhere/modem", "1199:9071", "modem")
    attach(bench.port, "0483:374b", "066DFF")
    opened, original = [], serial.serial_for_url
    monkeypatch.setattr(serial, "serial_for_url", lambda url, *a, **k: opened.append(url) or original(url, *a, **k))
    open_board(trial_payload("cortex-m7"), bench.board).close()
    assert opened == [bench.port]
    wanted = {"adapter serial 066DFF", "gdb_port disabled", "telnet_port disabled", "tcl_port disabled"}
    assert wanted <= set(bench.log.read_text().splitlines())


@on_d45
def test_the_jtag_half_of_an_adapter_is_left_alone(bench, attach):
    preload(bench)
    attach("/nowhere/jtag", "0403:6010", location="1-2:1.0")
    attach(bench.port, "0403:6010", location="1-2:1.1")
    with open_board(trial_payload("d45"), bench.board) as device:
        assert device.info.description == f"hpm6750evkmini on {bench.port}"


def test_no_port_is_guessed(attach):
    payload, board = trial_payload("cortex-m4"), find_board("nucleo-f446re")
    with pytest.raises(ToolError, match=r"found no nucleo-f446re.*0483:374b.*--port"):
        open_board(payload, board)
    with pytest.raises(RequestError, match="--emulate"):
        open_board(payload, find_board("mps2-an386"))
    attach("/nowhere/a", "0483:374b")
    attach("/nowhere/b", "0483:3752")
    with pytest.raises(RequestError, match="/nowhere/a and /nowhere/b could each be"):
        open_board(payload, board)


def test_a_busy_port_says_what_to_do(bench):
    with serial.Serial(bench.port, exclusive=True), pytest.raises(ToolError, match=r"it is busy\. Close the terminal"):
        connect(bench)
    assert not bench.log.exists()


def test_a_denied_port_says_what_to_do(bench, monkeypatch):
    """File modes do not stop root, as whom tests often run."""

    def deny(path, *arguments, original=os.open, **options):
        if path == bench.port:
            raise PermissionError(errno.EACCES, "Permission denied")
        return original(path, *arguments, **options)

    monkeypatch.setattr(os, "open", deny)
    with pytest.raises(ToolError, match=DENIED_REMEDY[:30]):
        connect(bench)


def test_what_is_no_port_is_refused_and_left_unchanged(bench, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    for port, words in (
        (tmp_path / "absent", "no such port"),
        (notes, "Check --port"),
        ("telex://a", "'telex' not known"),
        ("loop://?colour=red", "cannot use the port"),
    ):
        with pytest.raises(tinyq.Error, match=words):
            connect(bench, port=str(port))
    assert notes.read_text() == "mine"


def test_without_openocd_pyocd_is_used_and_without_either_the_remedy_is_given(bench, tmp_path, monkeypatch):
    firmware = trial_firmware(bench)
    (tmp_path / "openocd").unlink()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match=r"found no programmer.*apt install openocd.*pip install pyocd"):
        connect(bench, firmware)
    log = install_programmer(tmp_path, "pyocd", bench)
    connect(bench, firmware).close()
    assert log.read_text().split() == ["load", "--no-wait", "--target", "stm32f746nghx", "firmware.elf"]


@pytest.mark.parametrize("bench", ["nrf52840-dk"], indirect=True)
def test_pyocd_is_given_a_jlink_as_it_names_one(bench, attach, tmp_path, monkeypatch):
    firmware = trial_firmware(bench)
    attach(bench.port, "1366:1015", "000683024400")
    (tmp_path / "openocd").unlink()
    monkeypatch.setenv("PATH", str(tmp_path))
    install_script(tmp_path, "pyocd", 'echo "$@"; exit 1')
    with pytest.raises(ToolError, match=r"(?s)--uid 683024400 .*SEGGER's library"):
        connect(bench, firmware)


def test_a_boards_own_command_runs_without_a_shell(bench, tmp_path):
    words = '["{folder}/burn", "$(touch pwned); *", "--port={port}", "{bin}"]'
    folder = copy_board(bench.board.name, tmp_path, ("[programmer]", f"[programmer]\ncommand = {words}"))
    with pytest.raises(ToolError, match=r"cannot find .*burn"):
        connect(bench, board=find_board(folder))
    log = install_programmer(folder, "burn", bench)
    connect(bench, board=find_board(folder)).close()
    literal, port, binary = log.read_text().splitlines()
    assert (literal, port) == ("$(touch pwned); *", f"--port={bench.port}")
    assert binary.endswith("/firmware.bin")


@contextmanager
def rfc2217_server(port):
    """A pseudo-terminal has no modem lines, so the line settings go to a loop-back port instead."""

    def serve():
        with listener.accept()[0] as connection, serial.Serial(port, timeout=0) as board, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            manager = serial.rfc2217.PortManager(
                serial.serial_for_url("loop://"), SimpleNamespace(write=connection.sendall)
            )
            while True:
                if board in select.select([connection, board], [], [])[0]:
                    connection.sendall(b"".join(manager.escape(board.read(4096))))
                elif data := connection.recv(4096):
                    board.write(b"".join(manager.filter(data)))
                else:
                    return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"rfc2217://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.filterwarnings("ignore::DeprecationWarning:serial.rfc2217")
def test_a_board_behind_rfc2217(bench):
    with rfc2217_server(bench.port) as url:
        assert tinyq.verify(example_program("cortex-m7"), board=bench.board.name, port=url, samples=1).exact
    with pytest.raises(ToolError, match="cannot open rfc2217"):
        connect(bench, port=url)


@on_d45
def test_a_core_without_the_extension_gives_no_verdict(bench, monkeypatch):
    monkeypatch.setattr(cores.RiscV, "HAS_DSP", 0)
    with pytest.raises(ToolError, match=r"packed-SIMD .* does not have them"):
        connect(bench)
    with open_board(trial_payload("rv32imac"), bench.board, port=bench.port) as device:
        check_basics(device)


@on_d45
def test_a_core_with_other_answers_gives_no_verdict(bench, monkeypatch):
    def skip_packed_simd(engine):
        hooks = SimpleNamespace(stop_reason=Stop.RUNNING, stop_detail=0)

        def on_trap(engine, number, _):
            word = int.from_bytes(engine.mem_read(engine.reg_read(UC_RISCV_REG_PC) - 4, 4), "little")
            if word & 0x7F != 0x7F:
                hooks.stop_reason, hooks.stop_detail = Stop.ILLEGAL_INSTRUCTION, word
                engine.emu_stop()

        engine.hook_add(unicorn.UC_HOOK_INTR, on_trap)
        return hooks

    monkeypatch.setattr(cores, "attach_packed_simd", skip_packed_simd)
    with pytest.raises(ToolError, match=r"wrong answer for instruction 0x[0-9a-f]{6}[7f]f"):
        connect(bench)


def test_a_core_that_traps_on_the_check_gives_no_verdict(tmp_path):
    need_tool("qemu-system-riscv32")
    folder = copy_board("qemu-riscv32", tmp_path, ('"rv32imac"', '"d45"'))
    with pytest.raises(ToolError, match=r"cannot execute them .*illegal instruction"):
        open_board(trial_payload("d45"), find_board(folder), emulate=True)
