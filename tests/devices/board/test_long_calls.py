"""A call of more than 2^32 cycles, on QEMU. It has SysTick and mcycle, though no DWT."""

from dataclasses import replace

import pytest

from tests.support.boards.payloads import COUNTER, Step, only, trial_payload
from tests.support.needs import need_tool
from tinyq.devices.board.catalog import find_board
from tinyq.devices.board.session import open_board

BOARD_TOML = """
version = 1
target = "{target}"
clock_hz = {mhz}_000_000
flash = {{ address = {flash}, kib = 64 }}
ram = {{ address = {ram}, kib = 64 }}
emulators.qemu = {{ machine = "{machine}", arguments = ["-bios", "none", "-icount", "shift=10,sleep=off"] }}
"""
BOARD_C = """
#include "board.h"
#define BYTE(address) (*(volatile uint8_t *)(address))
void board_init(void) {{ {start}; arch_enable_cycles(); }}
uint8_t board_read(void) {{ while (!({received})) {{}} return BYTE({data}); }}
void board_write(uint8_t byte) {{ while (!({room})) {{}} BYTE({data}) = byte; }}
uint32_t board_ticks(void) {{ return arch_cycles(); }}
"""
ARM = {"target": "cortex-m0plus", "machine": "mps2-an386", "mhz": 25, "flash": 0, "ram": 0x20000000} | {
    "start": "REGISTER(0x40004010) = 217, REGISTER(0x40004008) = 3, (void)REGISTER(0x40004000)",
    "data": 0x40004000,
    "received": "REGISTER(0x40004004) & 2",
    "room": "~REGISTER(0x40004004) & 1",
}
RISCV = {"target": "rv32imac", "machine": "virt", "mhz": 1000, "flash": 0x80000000, "ram": 0x80100000} | {
    "start": "",
    "data": 0x10000000,
    "received": "BYTE(0x10000005) & 1",
    "room": "BYTE(0x10000005) & 32",
}
US_PER_INSTRUCTION = 1.024  # what shift=10 asks for


@pytest.mark.parametrize("facts", [ARM, RISCV], ids=lambda facts: facts["target"])
def test_its_cycles_are_all_counted(tmp_path, facts):
    (tmp_path / "board.toml").write_text(BOARD_TOML.format(**facts))
    (tmp_path / "board.c").write_text(BOARD_C.format(**facts))
    board, payload = find_board(tmp_path), trial_payload(facts["target"])
    need_tool(board.target.architecture.qemu)
    loop = 'for (uint32_t turns = *counter; turns; turns--) __asm__ volatile(".rept 100\\n nop\\n .endr");'
    source = payload.files["entry.c"].replace("for (;;) bytes[0] = 0;", loop)
    with open_board(replace(payload, files={"entry.c": source}), board, emulate=True) as device:
        device.info = replace(device.info, cycles_measured=True)
        cycles_per_turn = 102.5 * US_PER_INSTRUCTION * facts["mhz"]  # the loop itself takes two or three
        for cycles in (2**23, 2.3 * 2**32):
            turns = round(cycles / cycles_per_turn)
            device.write(COUNTER, turns.to_bytes(4, "little"))
            assert device.step(only(Step.HANG)).cycles == pytest.approx(cycles, rel=0.02)
