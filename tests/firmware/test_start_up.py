"""What each board's firmware does to its chip between reset and the monitor."""

import functools
import re
from types import SimpleNamespace

import pytest
import unicorn
from unicorn import arm_const, riscv_const

from tests.support.boards import clock_trees as trees
from tests.support.boards.clock_trees import MHZ
from tests.support.boards.payloads import copy_board, trial_payload
from tests.support.needs import ROOT, need_tool
from tinyq.build.elf import read_image
from tinyq.build.toolchain import find_toolchain
from tinyq.devices.board.catalog import FIRMWARE, find_board, known_boards
from tinyq.devices.board.firmware import build_firmware
from tinyq.devices.board.simulated_chip.chip import core_with_memories
from tinyq.targets import ARM

CHIPS = [  # a board, its chip, and the MHz at reset and at the top
    ("nucleo-f446re", trees.Stm32F446, 16, 180),
    ("stm32f746g-disco", trees.Stm32F746, 16, 216),
    ("nucleo-h743zi", trees.Stm32H743V, 64, 480),
    ("nucleo-h743zi", trees.Stm32H743Y, 64, 400),
    ("nucleo-l552ze-q", trees.Stm32L552, 4, 110),
    ("nucleo-g071rb", trees.Stm32G071, 16, 64),
    ("nrf52840-dk", trees.Nrf52840, 64, 64),
    ("hpm6750evkmini", trees.Hpm6750, 24, 816),
    ("hpm6750evk2", trees.Hpm6750, 24, 816),
    ("hpm6300evk", trees.Hpm6360, 24, 648),
]
NEVER_WAITED_FOR = {(trees.Stm32H743Y, "scale 0"), (trees.Stm32L552, "current")}
MPU_CTRL, MPU_RASR, CCR, AXI_SRAM_READ_ISSUING = 0xE000ED94, 0xE000EDA0, 0xE000ED14, 0x51008108


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    """A built-in board whose waits give up sooner, since each look at a register costs a call into Python."""

    @functools.cache
    def board(name):
        folder = copy_board(name, tmp_path_factory.mktemp(name))
        header = (FIRMWARE / "chips/bounded_wait.h").read_text()
        (folder / "bounded_wait.h").write_text(re.sub(r"_POLLS \d+", "_POLLS 100", header))
        return find_board(folder)

    return board


@functools.cache
def image_for(board):
    return read_image(build_firmware(trial_payload(board.target), board).elf)


def load(core, image):
    for section in image.sections:
        core.engine.mem_write(section.load_address, section.data)


def start_up(board, tree, fpscr=0):
    """Runs as far as monitor_start, and gives the clock that the monitor is to report."""
    core, image, is_arm = core_with_memories(board), image_for(board), board.target.architecture is ARM
    engine, arrived = core.engine, []
    load(core, image)
    for start in (0x10000000, 0x40000000, 0x50000000, 0xE0000000, 0xF0000000):
        engine.mmio_map(
            start,
            0x0F000000,
            lambda engine, offset, size, start: tree.read(start + offset) % 2**32,
            start,
            lambda engine, offset, size, value, start: tree.write(start + offset, value),
            start,
        )

    def arrive(*_):
        arrived.append(engine.reg_read(arm_const.UC_ARM_REG_R2 if is_arm else riscv_const.UC_RISCV_REG_A2))
        engine.emu_stop()

    monitor = image.functions["monitor_start"].start
    engine.hook_add(unicorn.UC_HOOK_CODE, arrive, begin=monitor, end=monitor)
    if fpscr:
        engine.reg_write(arm_const.UC_ARM_REG_FPSCR, fpscr)
    pc = image.entry
    for _ in range(20):  # each of the D45's own registers stops the core once
        pc = pc if arrived else core.run_until_stopped(pc)
    assert tree.broken_limits == set()
    assert tree.baud == pytest.approx(115200, rel=0.01)
    return SimpleNamespace(hz=arrived[0] or board.file.clock_hz, engine=engine)


def test_every_board_with_a_clock_to_set_is_judged_and_states_its_top_clock():
    tops = {name: top_mhz * MHZ for name, _, _, top_mhz in reversed(CHIPS)}
    assert {board.name: board.file.clock_hz for board in known_boards() if board.file.programmer.openocd} == tops


@pytest.mark.parametrize(("name", "chip", "reset_mhz", "top_mhz"), CHIPS)
def test_a_board_reaches_its_top_clock_within_the_chips_limits(impatient, name, chip, reset_mhz, top_mhz):
    tree = chip()
    assert start_up(impatient(name), tree).hz == tree.core_hz == top_mhz * MHZ


@pytest.mark.parametrize(("name", "chip", "reset_mhz", "top_mhz"), CHIPS)
def test_whichever_flag_never_comes_it_stays_at_its_reset_clock_and_says_so(impatient, name, chip, reset_mhz, top_mhz):
    for flag in chip().causes():
        if (chip, flag) not in NEVER_WAITED_FOR:
            tree = chip(stuck=flag)
            assert start_up(impatient(name), tree).hz == tree.core_hz == reset_mhz * MHZ, flag


@pytest.mark.parametrize(
    ("name", "tree", "flash_acr"),
    [
        ("nucleo-f446re", trees.Stm32F446(), 0x705),
        ("stm32f746g-disco", trees.Stm32F746(), 0x307),
        ("nucleo-h743zi", trees.Stm32H743V(), 0x24),
        ("nucleo-h743zi", trees.Stm32H743Y(), 0x22),
        ("nucleo-h743zi", trees.Stm32H743V(stuck="pll"), 0x11),
        ("nucleo-l552ze-q", trees.Stm32L552(), 5),
        ("nucleo-g071rb", trees.Stm32G071(), 0x40702),
    ],
)
def test_flash_has_its_caches_and_no_more_wait_states_than_it_needs(impatient, name, tree, flash_acr):
    start_up(impatient(name), tree)
    assert tree.registers[tree.ACR] == flash_acr


def test_a_released_hpm6750_folder_keeps_its_clock_and_its_voltage():
    tree = trees.Hpm6750()
    assert start_up(find_board(ROOT / "tests/devices/board/released/hpm6750evkmini"), tree).hz == 24 * MHZ
    assert tree.core_hz == 24 * MHZ and tree.DCDC not in tree.written


def test_only_revision_y_of_the_h743_limits_reads_of_axi_sram_and_does_so_before_caching(impatient):
    old, new = trees.Stm32H743Y(), trees.Stm32H743V()
    for tree in (old, new):
        start_up(impatient("nucleo-h743zi"), tree)
    assert (old.registers[AXI_SRAM_READ_ISSUING], new.registers[AXI_SRAM_READ_ISSUING]) == (1, 0)
    assert old.written.index(AXI_SRAM_READ_ISSUING) < old.written.index(CCR)


@pytest.mark.parametrize(("name", "chip"), [("stm32f746g-disco", trees.Stm32F746), ("nucleo-h743zi", trees.Stm32H743V)])
def test_an_m7_forbids_external_memory_before_its_caches_are_on(impatient, name, chip):
    tree = chip()
    start_up(impatient(name), tree)
    assert (tree.registers[MPU_RASR], tree.registers[MPU_CTRL], tree.bits(CCR, 16, 2)) == (0x1000873F, 5, 3)
    assert tree.written.index(MPU_RASR) < tree.written.index(MPU_CTRL) < tree.written.index(CCR)


def test_floats_round_to_nearest_and_keep_subnormals_whatever_fpscr_held(impatient):
    engine = start_up(impatient("nucleo-f446re"), trees.Stm32F446(), fpscr=0x07C00000).engine
    assert engine.reg_read(arm_const.UC_ARM_REG_FPSCR) & 0x07C00000 == 0


def test_the_nrf52840_holds_rts_low(impatient):
    tree = trees.Nrf52840()
    start_up(impatient("nrf52840-dk"), tree)
    assert [tree.bits(0x50000000 + register, 5) for register in (0x508, 0x50C, 0x518)] == [0, 1, 1]  # set, clear, out


def test_painting_the_stack_spares_registers_that_are_saved_late():
    """With so few registers free, GCC puts off its push until the loop."""
    need_tool("arm-none-eabi-gcc")
    board = find_board("nucleo-f446re")
    files = {path.name: path.read_text() for path in (*FIRMWARE.glob("*.[ch]"), FIRMWARE / "arch/cortex-m/arch.h")}
    script = "stack_bottom = 0x20000100; SECTIONS { .text 0x08000000 : { *(.text*) } .bss 0x20000000 : { *(.bss*) } }"
    flags = ["-ffixed-r0", "-ffixed-r1", "-ffixed-ip"]
    elf = find_toolchain(board.target, "gcc").build(
        files, ["stack.c"], flags, linker_script=script, entry="stack_paint"
    )
    core, image = core_with_memories(board), read_image(elf)
    load(core, image)
    kept = [(getattr(arm_const, f"UC_ARM_REG_R{number}"), number) for number in range(4, 12)]
    core.engine.reg_write_batch([*kept, (arm_const.UC_ARM_REG_SP, 0x20000200), (arm_const.UC_ARM_REG_LR, 0x08001001)])
    core.engine.emu_start(image.entry, 0x08001000)
    assert [(register, core.engine.reg_read(register)) for register, _ in kept] == kept
    assert 0 not in core.engine.mem_read(0x20000100, 0xE0)
