import re

import pytest

from tests.support.boards.payloads import copy_board
from tinyq.devices.board.catalog import find_board, known_boards
from tinyq.errors import RequestError


def test_the_known_boards():
    assert {board.name: board.target.name for board in known_boards()} == {
        **dict.fromkeys(("nucleo-f446re", "nrf52840-dk", "mps2-an386"), "cortex-m4"),
        **dict.fromkeys(("stm32f746g-disco", "nucleo-h743zi", "mps2-an500"), "cortex-m7"),
        **dict.fromkeys(("hpm6750evkmini", "hpm6750evk2", "hpm6300evk"), "d45"),
        **dict.fromkeys(("nucleo-l552ze-q", "mps2-an505"), "cortex-m33"),
        "mps3-an547": "cortex-m55",
        "nucleo-g071rb": "cortex-m0plus",
        "qemu-riscv32": "rv32imac",
    }


def test_a_folder_is_found_by_any_of_its_names(tmp_path, monkeypatch):
    folder = copy_board("nucleo-f446re", tmp_path)
    monkeypatch.chdir(folder)
    assert {find_board(name) for name in (folder, f"{folder}/", "../my board", ".", "board.toml")} == {
        find_board(folder)
    }


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = copy_board("nucleo-f446re", tmp_path) / "board.toml"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert find_board(path).file == find_board("nucleo-f446re").file


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("version = 1", "version = 2\nnovelty = 1", "it has version 2, and this tinyq reads `version = 1`"),
        ("version = 1", "", "it has no version"),
        ("[flash]", "[flash", "line 10"),
        ('"cortex-m4"', '"cortex-m0"', "there is no core 'cortex-m0'"),
        ('chip = "stm32f4"', 'chip = "stm32h7"', "no cortex-m4 chip 'stm32h7' for `chip`; choose one of stm32f4"),
        ("clock_hz = 180_000_000", "", "missing required field `clock_hz`"),
        ("kib = 128", "kib = 128\nstack = 8", "unknown field `stack` - at `$.ram`"),
        ("kib = 128", 'kib = "128K"', "Expected `int`, got `str` - at `$.ram.kib`"),
        ("kib = 128", "kib = 0", "at `$.ram.kib`"),
        ("kib = 128", "kib = 4", "[ram] has 4096 bytes, and the stack and monitor take 6144"),
        ("kib = 512", "kib = 5", "[flash] has 5120 bytes, and the monitor takes up to 8192"),
        ("kib = 512", "kib = 524288", "[flash] and [ram] overlap; sizes are in KiB"),
        ("0x2000_0000", "0xFFFF_0000", "beyond 4 GiB"),
        ("0x2000_0000", "0x2000_0002", "multiple of 16"),
        ('"0483:374b"', '"483-374b"', "at `$.serial.usb_ids[0]`"),
        ('pyocd = "stm32f446retx"', 'command = "st-flash write"', "Expected `array | null`, got `str`"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, old, new, complaint):
    folder = copy_board("nucleo-f446re", tmp_path, (old, new))
    with pytest.raises(RequestError, match=f"{re.escape(str(folder / 'board.toml'))}.*{re.escape(complaint)}"):
        find_board(folder)


@pytest.mark.parametrize("name", ["board.toml", "board.c"])
def test_a_missing_file_is_named(tmp_path, name):
    folder = copy_board("nucleo-f446re", tmp_path)
    (folder / name).unlink()
    with pytest.raises(RequestError, match=f"{name} is missing"):
        find_board(folder)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("nucleo", "unknown board 'nucleo'; choose one of hpm6300evk, "),
        ("", "unknown board ''"),
        ("nucleo-f446re:flash", "leave out :flash"),
        ("hpm6300evk:renode", "leave out :renode"),
    ],
)
def test_an_unknown_name(name, complaint):
    with pytest.raises(RequestError, match=complaint):
        find_board(name)
