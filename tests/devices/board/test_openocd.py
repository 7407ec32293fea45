"""Real OpenOCD, with tinyq's own command lines, against simulated debug ports."""

import subprocess

import pytest

import tinyq
from tests.support.boards.bench import bench_for
from tests.support.boards.jtag import bitbang_probe
from tests.support.boards.payloads import copy_board, example_program
from tests.support.boards.riscv_debug import Hpm6750
from tests.support.boards.stm32_debug import Stm32, stm32_taps
from tests.support.needs import need_tool
from tinyq.devices.board.catalog import FIRMWARE, find_board, known_boards
from tinyq.errors import ToolError


def replace_probe(folder, script, text):
    """A board's own folder comes first in OpenOCD's search, so the board file stays as it ships."""
    (folder / script).parent.mkdir(exist_ok=True)
    (folder / script).write_text(text)


def verify_on_bench(folder, bench):
    program = example_program(bench.board.target)
    assert tinyq.verify(program, board=folder, port=bench.port, samples=2).exact
    assert bench.times_programmed == 1


def test_an_stm32_is_erased_programmed_and_then_verifies(tmp_path):
    need_tool("openocd")
    folder = copy_board("stm32f746g-disco", tmp_path)
    with bench_for(find_board(folder), tmp_path) as bench, bitbang_probe(stm32_taps(Stm32(bench.program))) as probe:
        chip = "transport select jtag\nsource [find target/stm32f7x.cfg]\n"
        replace_probe(folder, "board/stm32f746g-disco.cfg", probe + chip)
        verify_on_bench(folder, bench)


def test_an_hpm6750_is_reset_and_loaded_and_then_verifies(tmp_path):
    need_tool("openocd")
    folder = copy_board("hpm6750evkmini", tmp_path)
    axi_sram = 0x01080000
    with bench_for(find_board(folder), tmp_path) as bench:
        chip = Hpm6750(axi_sram, 768 << 10, lambda memory, pc: pc == axi_sram and bench.program(memory))
        with bitbang_probe([chip]) as probe:
            replace_probe(folder, "hpmicro-ft2232.cfg", probe)
            verify_on_bench(folder, bench)


def test_another_board_that_loads_ram_is_only_halted(tmp_path):
    """Its RAM may need what a boot loader has set up."""
    need_tool("openocd")
    folder, started = copy_board("hpm6750evkmini", tmp_path, ('usb_ids = ["0403:6010"]', "")), []
    chip = Hpm6750(0x01080000, 768 << 10, lambda memory, pc: started.append(pc))
    with bitbang_probe([chip]) as probe:
        replace_probe(folder, "hpmicro-ft2232.cfg", probe)
        replace_probe(folder, "hpmicro.cfg", "jtag newtap x cpu -irlen 5\ntarget create x riscv -chain-position x.cpu")
        tinyq.flash(example_program("d45"), folder)
    assert (started[-1], chip.dma_runs) == (0x01080000, True)


def test_a_failed_load_is_reported_in_openocds_words(tmp_path):
    need_tool("openocd")
    folder = copy_board("hpm6750evkmini", tmp_path, ('usb_ids = ["0403:6010"]', ""))
    with bitbang_probe([Hpm6750(0, 1024, boot=lambda memory, pc: None)]) as probe:
        replace_probe(folder, "hpmicro-ft2232.cfg", probe)
        with pytest.raises(ToolError, match=r"(?s)openocd could not program.*Failed to write memory"):
            tinyq.flash(example_program("d45"), folder)


def test_boot_flash_with_stock_openocd_says_which_one_is_needed(tmp_path):
    need_tool("openocd")
    folder = copy_board("hpm6750evkmini", tmp_path, ('usb_ids = ["0403:6010"]', ""))
    replace_probe(folder, "hpmicro-ft2232.cfg", "adapter driver dummy\n")
    with pytest.raises(ToolError, match=r"(?s)driver 'hpm_xpi' not found.*HPMicro's OpenOCD"):
        tinyq.flash(example_program("d45"), f"{folder}:flash")


@pytest.mark.parametrize("board", [b for b in known_boards() if b.file.programmer.openocd], ids=lambda b: b.name)
def test_the_shipped_configuration_parses(board):
    """It ends before `init`, so no probe is opened."""
    scripts = ["-s", FIRMWARE / "openocd", "-c", "adapter serial 0123"]
    command = [need_tool("openocd"), *scripts, *board.file.programmer.openocd, "-c", "shutdown"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "DEPRECATED" not in done.stderr
