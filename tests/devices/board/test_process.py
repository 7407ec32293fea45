"""Nothing that tinyq starts outlives it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.boards.bench import install_script
from tests.support.boards.payloads import copy_board
from tests.support.needs import ROOT, need, need_tool
from tinyq.devices.board import programmers
from tinyq.errors import ToolError
from tinyq.example import MODEL
from tinyq.workflows.flash import flash

SIGKILL = 9  # which Windows has no name for
MAIN = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "from tinyq.cli.main import main; sys.exit(main())"
)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def interrupt(folder, signal_number, *arguments):
    """Signals tinyq alone, once a child has written process ids to `pids`, and waits for all of those to end."""
    need(sys.platform == "linux", "processes are watched through /proc")
    pids, environment = folder / "pids", os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen(
        [sys.executable, "-c", MAIN, *arguments], cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True
    ) as tinyq:
        wait_for(lambda: (pids.exists() and pids.read_text().endswith("\n")) or tinyq.poll() is not None)
        children = pids.read_text().split()
        assert not any(map(has_ended, children))
        tinyq.send_signal(signal_number)
        assert "Traceback" not in tinyq.communicate()[1]
    wait_for(lambda: all(map(has_ended, children)))
    return tinyq.returncode


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (SIGKILL, -SIGKILL)])
def test_the_emulator_ends(tmp_path, signal_number, status):
    install_script(
        tmp_path, "qemu-system-arm", f'echo $$ > "{tmp_path}/pids"; exec {need_tool("qemu-system-arm")} "$@"'
    )
    arguments = ("verify", MODEL, "--board", "mps2-an386", "--emulate", "--samples", "100000")
    assert interrupt(tmp_path, signal_number, *arguments) == status


@pytest.fixture
def slow_board(tmp_path):
    """Its programmer starts a child of its own, and never finishes."""
    install_script(tmp_path, "burn", f'echo erasing; sleep 1000 & echo $$ $! > "{tmp_path}/pids"; wait')
    return copy_board("mps2-an386", tmp_path, ("[flash]", '[programmer]\ncommand = ["{folder}/../burn"]\n[flash]'))


def test_the_programmer_and_its_own_children_end(tmp_path, slow_board):
    assert interrupt(tmp_path, signal.SIGINT, "flash", MODEL, "--board", slow_board) == 130


def test_a_programmer_that_hangs_is_given_up(slow_board, monkeypatch):
    monkeypatch.setattr(programmers, "TIMEOUT_S", 0.2)
    with pytest.raises(ToolError, match="burn did not finish"):
        flash(MODEL, slow_board)
