"""flash, boards and doctor."""

import sys
from types import SimpleNamespace

import pytest
from serial.tools import list_ports

import tinyq
from tinyq.build.elf import read_image
from tinyq.errors import RequestError
from tinyq.example import MODEL
from tinyq.workflows.boards import boards
from tinyq.workflows.doctor import doctor


@pytest.fixture(autouse=True)
def ports(monkeypatch):
    facts = {"description": "", "serial_number": None, "location": None}
    attached = [
        SimpleNamespace(device="/nowhere/jlink", vid=0x1366, pid=0x1051, **facts),
        SimpleNamespace(device="/nowhere/modem", vid=0x1199, pid=0x9071, **facts),
        SimpleNamespace(device="/nowhere/onboard", vid=None, pid=None, **facts),
    ]
    monkeypatch.setattr(list_ports, "comports", lambda: attached)


def test_flash_can_write_the_firmware_instead(tmp_path):
    done = tinyq.flash(MODEL, "nucleo-f446re", output=tmp_path / "out")
    elf, binary = done.files
    text = read_image(elf).sections[0]
    assert text.address == 0x08000000
    assert binary.read_bytes().startswith(text.data)
    assert (done.image_bytes, done.programmer) == (binary.stat().st_size, None)
    with pytest.raises(RequestError, match="leave out --port"):
        tinyq.flash(MODEL, "nucleo-f446re", output=tmp_path, port="loop://")


def test_flash_starts_the_firmware_on_an_emulator():
    assert tinyq.flash(MODEL, "nucleo-f446re", emulate=True).emulator == "emulated nucleo-f446re (Unicorn)"


def test_boards_matches_ports_and_says_what_can_be_emulated(monkeypatch):
    monkeypatch.setenv("PATH", "")
    found = boards()
    assert {port.device: port.boards for port in found.ports} == {
        "/nowhere/jlink": ("nrf52840-dk",),
        "/nowhere/modem": (),
    }
    only_on_qemu = {"mps2-an386", "mps2-an500", "mps2-an505", "mps3-an547", "qemu-riscv32"}
    assert {board.name for board in found.boards if not board.emulator} == only_on_qemu


def test_doctor_gives_a_remedy_for_all_that_is_missing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    findings = {finding.name: finding for finding in doctor().findings}
    assert all(bool(finding.found) != bool(finding.remedy) for finding in findings.values())
    assert findings["ziglang"].found
    assert "apt install openocd" in findings["openocd"].remedy
    assert "gcc-arm-none-eabi" in findings["GCC for Arm"].remedy
    assert ("dialout" in (findings["/nowhere/jlink"].remedy or "")) == (sys.platform == "linux")
