"""Runs a board's ELF file on an emulator, with its serial port on a loopback socket.

The emulator listens on a port that the system chooses, and prints the address. The first to connect has it.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinyq.devices.board.catalog import FIRMWARE, Board
from tinyq.devices.process import Child, child_process
from tinyq.errors import RequestError, ToolError

REMEDIES = {
    "qemu": "install QEMU (Debian: `apt install qemu-system-arm qemu-system-misc`; macOS: `brew install qemu`)",
    "renode": "install Renode (`micromamba install -c conda-forge renode-cli`, or from renode.io)",
}
START_TIMEOUT_S = 300  # Renode takes ten seconds of CPU to start, and so minutes on a busy computer
_ADDRESS = re.compile(r"(127\.0\.0\.1:[1-9]\d*)\D")
_RENODE_MIPS = 4  # the port is served between slices of virtual time, which a faster core fills with slow polling


@dataclass(frozen=True)
class Emulation:
    name: str  # such as "QEMU mps2-an386"
    port: str  # a pyserial URL
    child: Child


def _command(board: Board, emulator: str) -> str:
    if emulator == "qemu":
        return board.target.architecture.qemu
    return {"renode": "renode", "unicorn": sys.executable}[emulator]


def installed_emulators(board: Board) -> list[str]:
    return [name for name in board.file.emulators.names if shutil.which(_command(board, name))]


@contextmanager
def emulate_board(elf: Path, board: Board) -> Iterator[Emulation]:
    """On the first of the board's emulators that is installed."""
    names, installed = board.file.emulators.names, installed_emulators(board)
    if not names:
        raise RequestError(f"{board.name} cannot be emulated, since its board.toml has no [emulators]")
    if not installed:
        raise ToolError(f"found no emulator for {board.name}; {' or '.join(REMEDIES[name] for name in names)}")
    start = {"qemu": _start_qemu, "renode": _start_renode, "unicorn": _start_unicorn}[installed[0]]
    with ExitStack() as stack:
        yield start(stack, _command(board, installed[0]), elf, board)


def _start_qemu(stack: ExitStack, command: str, elf: Path, board: Board) -> Emulation:
    qemu = board.file.emulators.qemu
    assert qemu
    ports = [*["-serial", "null"] * qemu.serial, "-serial", "tcp:127.0.0.1:0,server=on,wait=on,nodelay=on"]
    arguments = ["-machine", qemu.machine, "-nodefaults", "-display", "none", *ports, *qemu.arguments]
    return _start(stack, f"QEMU {qemu.machine}", [command, *arguments, "-kernel", str(elf)])


def _start_unicorn(stack: ExitStack, command: str, elf: Path, board: Board) -> Emulation:
    # -P keeps the user's own modules out of the child, so it is told where this package is.
    search_path = os.pathsep.join(path for path in sys.path if path)
    arguments = ["-P", "-m", "tinyq.devices.board.simulated_chip", board.reference, str(elf)]
    return _start(stack, "Unicorn", [command, *arguments], env=os.environ | {"PYTHONPATH": search_path})


def _start(stack: ExitStack, name: str, command: list[str], *, failure: str | None = None, **options: Any) -> Emulation:
    """`failure` is a word that tells of one in the log, for an emulator that would go on regardless."""
    child = stack.enter_context(child_process(command, **options))
    deadline = time.monotonic() + START_TIMEOUT_S
    while not (address := _ADDRESS.search(log := child.output())):
        if child.process.poll() is not None or time.monotonic() > deadline or (failure and failure in log.lower()):
            raise ToolError(f"{name} did not start:{child.last_words()}")
        time.sleep(0.02)
    return Emulation(name, f"socket://{address[1]}", child)


def _start_renode(stack: ExitStack, command: str, elf: Path, board: Board) -> Emulation:
    renode = board.file.emulators.renode
    assert renode
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    home, variables = _renode_installation(command)
    platform = next((path for base in (board.folder, home) if (path := base / renode.platform).is_file()), None)
    if platform is None:
        raise ToolError(f"found {renode.platform} neither in {board.folder} nor in Renode's folder, {home}")
    # Renode would download the register descriptions that these lines name; they only improve its log.
    description = re.sub(
        r"(?m)^(\s*)ApplySVD .*$", r'\1Tag <0xFFFFFFF0, 0xFFFFFFF3> "unused"', platform.read_text("utf-8")
    )
    (folder / "board.repl").write_text(description, "utf-8")
    shutil.copyfile(elf, folder / "firmware.elf")
    script = f"""
        logLevel 3
        mach create
        machine LoadPlatformDescription "{(folder / "board.repl").as_posix()}"
        sysbus LoadELF "{(folder / "firmware.elf").as_posix()}"
        cpu VectorTableOffset {board.program_memory.address:#x}
        cpu PerformanceInMips {_RENODE_MIPS}
        emulation SetGlobalQuantum "0.002"
        emulation SetGlobalAdvanceImmediately true
        include "{(FIRMWARE / "renode/loopback.py").as_posix()}"
        serve_on_loopback "sysbus.{renode.uart}"
        start
    """
    (folder / "board.resc").write_text(script, "utf-8")
    # With --console it opens no port for its own monitor, and it runs until its input ends.
    arguments = ["--disable-gui", "--console", "--plain"]
    arguments += ["--config", str(folder / "config"), str(folder / "board.resc")]
    environment = os.environ | variables | {"TMPDIR": str(folder)}
    name = f"Renode {Path(renode.platform).stem}"
    return _start(stack, name, [command, *arguments], failure="error", stdin=subprocess.PIPE, cwd=home, env=environment)


def _renode_installation(command: str) -> tuple[Path, dict[str, str]]:
    """The folder with its platforms and scripts, and what its launcher expects from an activated conda environment."""
    launcher = Path(shutil.which(command) or command).resolve()
    prefix = launcher.parents[1]
    if (prefix / "share/renode-cli").is_dir():
        return prefix / "share/renode-cli", {"CONDA_PREFIX": str(prefix), "DOTNET_ROOT": str(prefix / "lib/dotnet")}
    return (launcher.parent if (launcher.parent / "platforms").is_dir() else Path("/opt/renode")), {}
