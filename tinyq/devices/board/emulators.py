"""Runs a board's ELF file on an emulator, with its serial port on a pseudo-terminal."""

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

from tinyq.devices.board.catalog import Board
from tinyq.devices.board.process import Child, child_process
from tinyq.errors import RequestError, ToolError

REMEDIES = {
    "qemu": "install QEMU (Debian: `apt install qemu-system-arm qemu-system-misc`; macOS: `brew install qemu`)",
    "renode": "install Renode (`micromamba install -c conda-forge renode-cli`, or from renode.io)",
}
START_TIMEOUT_S = 60
_RENODE_MIPS = 4  # the port is served between slices of virtual time, which a faster core fills with slow polling


@dataclass(frozen=True)
class Emulation:
    name: str  # such as "QEMU mps2-an386"
    port: str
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
    if sys.platform == "win32":
        raise RequestError("--emulate needs pseudo-terminals; use WSL, or leave out --board for the built-in emulator")
    if not installed:
        raise ToolError(f"found no emulator for {board.name}; {' or '.join(REMEDIES[name] for name in names)}")
    start = {"qemu": _start_qemu, "renode": _start_renode, "unicorn": _start_unicorn}[installed[0]]
    with ExitStack() as stack:
        yield start(stack, _command(board, installed[0]), elf, board)


def _start_qemu(stack: ExitStack, command: str, elf: Path, board: Board) -> Emulation:
    qemu = board.file.emulators.qemu
    assert qemu
    ports = ["-chardev", "stdio,id=port,signal=off", *["-serial", "null"] * qemu.serial, "-serial", "chardev:port"]
    arguments = ["-machine", qemu.machine, "-nodefaults", "-display", "none", *ports, *qemu.arguments]
    return _start_on_terminal(stack, f"QEMU {qemu.machine}", [command, *arguments, "-kernel", str(elf)])


def _start_unicorn(stack: ExitStack, command: str, elf: Path, board: Board) -> Emulation:
    # -P keeps the user's own modules out of the child, so it is told where this package is.
    search_path = os.pathsep.join(path for path in sys.path if path)
    arguments = ["-P", "-m", "tinyq.devices.board.simulated_chip", board.reference, str(elf)]
    return _start_on_terminal(stack, "Unicorn", [command, *arguments], PYTHONPATH=search_path)


def _start_on_terminal(stack: ExitStack, name: str, command: list[str], **variables: str) -> Emulation:
    """For an emulator whose serial port is its standard input and output."""
    import termios  # not on Windows, where real boards still work
    import tty

    theirs, ours = os.openpty()
    stack.callback(os.close, ours)
    with os.fdopen(theirs, "r+b", buffering=0) as terminal:  # only the child keeps this end, so its death is noticed
        tty.setraw(ours)
        settings = termios.tcgetattr(ours)
        settings[tty.OFLAG] = 0  # QEMU turns output processing on again, which must then have nothing to do
        termios.tcsetattr(ours, termios.TCSANOW, settings)
        port = os.ttyname(ours)
        child = stack.enter_context(child_process(command, stdin=terminal, stdout=terminal, env=os.environ | variables))
    return Emulation(name, port, child)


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
    port = folder / "port"
    script = f"""
        logLevel 3
        mach create
        machine LoadPlatformDescription "{folder / "board.repl"}"
        emulation CreateUartPtyTerminal "port" "{port}"
        connector Connect sysbus.{renode.uart} port
        sysbus LoadELF "{folder / "firmware.elf"}"
        cpu VectorTableOffset {board.program_memory.address:#x}
        cpu PerformanceInMips {_RENODE_MIPS}
        emulation SetGlobalQuantum "0.002"
        emulation SetGlobalAdvanceImmediately true
        start
    """
    (folder / "board.resc").write_text(script, "utf-8")
    # With --console it listens on no port, and it runs until its input ends.
    arguments = [
        "--disable-gui",
        "--console",
        "--plain",
        "--config",
        str(folder / "config"),
        str(folder / "board.resc"),
    ]
    environment = os.environ | variables | {"TMPDIR": str(folder)}
    child = stack.enter_context(child_process([command, *arguments], stdin=subprocess.PIPE, cwd=home, env=environment))
    deadline = time.monotonic() + START_TIMEOUT_S
    while not port.exists():
        if child.process.poll() is not None or time.monotonic() > deadline or "error" in child.last_words().lower():
            raise ToolError(f"Renode did not start:{child.last_words()}")
        time.sleep(0.1)
    return Emulation(f"Renode {Path(renode.platform).stem}", str(port), child)


def _renode_installation(command: str) -> tuple[Path, dict[str, str]]:
    """The folder with its platforms and scripts, and what its launcher expects from an activated conda environment."""
    launcher = Path(shutil.which(command) or command).resolve()
    prefix = launcher.parents[1]
    if (prefix / "share/renode-cli").is_dir():
        return prefix / "share/renode-cli", {"CONDA_PREFIX": str(prefix), "DOTNET_ROOT": str(prefix / "lib/dotnet")}
    return (launcher.parent if (launcher.parent / "platforms").is_dir() else Path("/opt/renode")), {}
