import re
import struct
from dataclasses import replace

import pytest

from tests.support.boards.payloads import WARNINGS, copy_board, trial_payload
from tests.support.needs import need_tool
from tinyq.devices.board.catalog import find_board, known_boards
from tinyq.devices.board.firmware import build_firmware
from tinyq.devices.board.programmers import firmware_files
from tinyq.errors import RequestError, ToolError


def with_constants(target, size):
    """Its run reads a table of that many bytes."""
    payload = trial_payload(target)
    source = payload.files["entry.c"].replace("case COUNT: ++*counter", "case COUNT: *counter = table[*counter]")
    return replace(payload, files={"entry.c": f"static const unsigned char table[{size}] = {{1}};\n{source}"})


FOR_EACH_TARGET = {board.target.name: board for board in known_boards()}  # clang is slower, and finds little more
BUILDS = [*((board, "gcc") for board in known_boards()), *((board, "zig") for board in FOR_EACH_TARGET.values())]


@pytest.mark.parametrize(("board", "toolchain"), BUILDS, ids=lambda value: getattr(value, "name", value))
def test_every_board_builds_without_warnings_and_has_the_room_it_promises(board, toolchain):
    if toolchain == "gcc":
        need_tool(board.target.architecture.gcc_commands[0].split()[0])
    payload = replace(trial_payload(board.target), arena_bytes=board.ram_bytes - 33, state_bytes=33)
    firmware = build_firmware(payload, board, toolchain, WARNINGS)
    assert len(firmware.image) - firmware.payload_bytes <= board.program_memory.bytes - board.flash_bytes


def test_too_little_ram_is_refused_with_both_figures():
    payload = replace(trial_payload("cortex-m4"), arena_bytes=124_925)
    with pytest.raises(RequestError, match="needs 124,929 bytes of RAM and 124,928 are available"):
        build_firmware(payload, find_board("nucleo-f446re"))


def test_ram_that_a_board_takes_for_itself_is_counted(tmp_path):
    folder = copy_board("nucleo-f446re", tmp_path)
    source = (folder / "board.c").read_text()
    (folder / "board.c").write_text(
        source.replace("(void) {", "(void) { static volatile char b[1 << 17]; b[0] = b[1];")
    )
    with pytest.raises(RequestError, match=r"needs 13\d,\d+ bytes of RAM.* 131,072 are available"):
        build_firmware(trial_payload("cortex-m4"), find_board(folder))


def test_too_little_program_memory_is_refused_with_both_figures_and_the_way_out():
    payload = with_constants("d45", 600_000)
    with pytest.raises(RequestError, match=r"needs 60\d,\d+ .* 524,288 are available.* --board hpm6300evk:flash"):
        build_firmware(payload, find_board("hpm6300evk"))
    assert len(build_firmware(payload, find_board("hpm6300evk:flash")).image) > 600_000


def test_code_for_another_core_is_refused():
    with pytest.raises(RequestError, match="for d45, but qemu-riscv32"):
        build_firmware(trial_payload("d45"), find_board("qemu-riscv32"))


def test_a_mistake_in_board_c_is_shown(tmp_path):
    folder = copy_board("mps2-an386", tmp_path)
    (folder / "board.c").write_text('#include "board.h"\nvoid board_init(void) { oops }')
    with pytest.raises(ToolError, match=re.escape("board.c:2")):
        build_firmware(trial_payload("cortex-m4"), find_board(folder))


def test_the_boot_image_has_the_layout_that_the_rom_reads():
    board = find_board("hpm6750evkmini:flash")
    firmware = build_firmware(trial_payload("d45"), board)
    flash = firmware_files(firmware, board)["firmware.bin"]
    assert struct.unpack_from("<4I", flash, 0x400) == (0xFCF90002, 7, 0xE, 0)
    assert flash[0x1000:0x1010] == bytes.fromhex("bf 10 9000 00000000 0000 00 01 0000 0000")
    record = struct.unpack_from("<32I", flash, 0x1010)
    assert record == (0x2000, len(firmware.image), 0, 0, 0x80003000, 0, 0x80003000, *[0] * 25)
    assert flash[0x3000:] == firmware.image
