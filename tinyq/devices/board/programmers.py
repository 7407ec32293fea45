"""Puts firmware on a board, with OpenOCD, pyOCD or the board's own command."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tinyq.devices.board.boot_image import boot_image
from tinyq.devices.board.catalog import FIRMWARE, Board
from tinyq.devices.board.firmware import Firmware
from tinyq.devices.board.ports import probe_serial_number
from tinyq.devices.process import child_process
from tinyq.errors import RequestError, ToolError

REMEDIES = {
    "openocd": "install OpenOCD (Debian: `apt install openocd`; macOS: `brew install open-ocd`)",
    "pyocd": "install pyOCD (`pip install pyocd`)",
}
TIMEOUT_S = 300
_SEGGER_USB_VENDOR = "1366:"

# The programmer runs in a folder of its own with these, so that no path needs quoting for Tcl.
_ELF, _BINARY = "firmware.elf", "firmware.bin"
_HALT_BEFORE_RAM_LOAD = ("-c", "proc before_ram_load {} { halt }")  # a board's scripts may define it anew
_NO_NETWORK_PORTS = ("-c", "gdb_port disabled", "-c", "telnet_port disabled", "-c", "tcl_port disabled")


def firmware_files(firmware: Firmware, board: Board) -> dict[str, bytes]:
    """The ELF file, and the same as raw bytes for the start of flash."""
    boot = board.file.boot_flash
    binary = firmware.image
    if boot and board.boots_from_flash:
        binary = boot_image(binary, board.program_memory.address, firmware.entry, boot.options)
    return {_ELF: firmware.elf.read_bytes(), _BINARY: binary}


def program_board(firmware: Firmware, board: Board, port: str | None) -> str:
    """Programs and starts the board, and returns the programmer's name."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, content in firmware_files(firmware, board).items():
            (folder / name).write_bytes(content)
        command = _command(firmware, board, port, folder)
        programmer = Path(command[0]).name
        with child_process(command, cwd=folder) as child:
            try:
                status = child.process.wait(TIMEOUT_S)
            except subprocess.TimeoutExpired:
                raise ToolError(f"{programmer} did not finish in {TIMEOUT_S} s:{child.last_words()}") from None
            if status:
                advice = _advice(board, Path(programmer).stem)
                raise ToolError(f"{programmer} could not program {board.name}:{child.last_words()}\n{advice}")
    return programmer


def _command(firmware: Firmware, board: Board, port: str | None, folder: Path) -> list[str]:
    programmer = board.file.programmer
    if programmer.command:
        values = {"{elf}": folder / _ELF, "{bin}": folder / _BINARY, "{port}": port or "", "{folder}": board.folder}
        name, *arguments = (_fill(word, values) for word in programmer.command)
        if not (path := _which(name)):
            raise ToolError(f"cannot find {name}, which {board.folder / 'board.toml'} programs with; install it")
        return [path, *arguments]
    usable = [name for name in REMEDIES if getattr(programmer, name)]
    if not usable:
        remedy = "use --emulate" if board.file.emulators.names else f"add one to {board.folder / 'board.toml'}"
        raise RequestError(f"{board.name} needs new firmware but has no [programmer]; {remedy}")
    probe = probe_serial_number(board, port)
    if programmer.openocd and (path := _which("openocd")):
        scripts = ["-s", str(board.folder), "-s", str(FIRMWARE / "openocd")]
        choice = ["-c", f"adapter serial {probe}"] if probe and probe.isalnum() else []
        defaults = [*_NO_NETWORK_PORTS, *_HALT_BEFORE_RAM_LOAD]
        return [path, *scripts, *defaults, *choice, *programmer.openocd, *_openocd_actions(firmware, board)]
    if programmer.pyocd and (path := _which("pyocd")):
        # USB pads a J-Link's serial number with zeros, and pyOCD knows it without them.
        choice = ["--uid", probe.lstrip("0") if _has_jlink(board) else probe] if probe else []
        return [path, "load", "--no-wait", "--target", programmer.pyocd, *choice, _ELF]
    raise ToolError(f"found no programmer for {board.name}; {' or '.join(REMEDIES[name] for name in usable)}")


def _openocd_actions(firmware: Firmware, board: Board) -> list[str]:
    boot = board.file.boot_flash
    if boot and board.boots_from_flash:
        return [*boot.openocd, "-c", f"program {_BINARY} {boot.address:#x} verify reset exit"]
    if board.file.programmer.loads_ram:
        steps = f"load_image {_ELF}; verify_image {_ELF}; resume {firmware.entry & ~1:#x}; shutdown"
        return ["-c", f"init; before_ram_load; {steps}"]
    return ["-c", f"program {_ELF} verify reset exit"]


def _has_jlink(board: Board) -> bool:
    return any(usb_id.startswith(_SEGGER_USB_VENDOR) for usb_id in board.file.serial.usb_ids)


def _advice(board: Board, programmer: str) -> str:
    if board.boots_from_flash:
        return (
            "Writing this flash needs the hpm_xpi driver, which OpenOCD 0.12 lacks. "
            "Put HPMicro's OpenOCD, or one built from OpenOCD's master branch, first on the PATH"
        )
    if programmer == "pyocd" and _has_jlink(board):
        return "pyOCD finds a J-Link only through SEGGER's library: install the J-Link software, or OpenOCD instead"
    return "Check the cable, that no debugger holds the probe, and on Linux that the probe's udev rules are installed"


def _fill(word: str, values: dict[str, object]) -> str:
    for placeholder, value in values.items():
        word = word.replace(placeholder, str(value))
    return word


def _which(name: str) -> str | None:
    path = shutil.which(name)
    return path and str(Path(path).absolute())
