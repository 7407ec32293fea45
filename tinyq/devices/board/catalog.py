"""Boards as data: what a board.toml holds, and where boards are found."""

import os
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from tinyq.chips import CHIPS
from tinyq.devices.board.boot_image import BOOT_PROGRAM_OFFSET
from tinyq.errors import RequestError
from tinyq.targets import TARGETS, Target

_PACKAGE = Path(__file__).resolve().parents[2]
FIRMWARE = _PACKAGE / "firmware" if (_PACKAGE / "firmware").is_dir() else _PACKAGE.parent / "firmware"
"""Inside the package in a wheel, and beside it in a checkout."""

FILE_VERSION = 1
_VARIANTS = ("flash", "unicorn", "qemu", "renode")
_CORES = [name for name, target in TARGETS.items() if not target.is_host]
_MONITOR_RAM_BYTES = 2048  # its two frame buffers and the guards, with room for a board's own variables
_MONITOR_FLASH_BYTES = 8192

Positive = Annotated[int, Meta(gt=0, lt=2**32)]
Word = Annotated[int, Meta(ge=0, lt=2**32)]
Address = Annotated[int, Meta(ge=0, lt=2**32, multiple_of=16)]
Arguments = Annotated[tuple[str, ...], Meta(min_length=1)]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Memory(_Table, frozen=True):
    address: Address
    kib: Positive

    @property
    def bytes(self) -> int:
        return self.kib * 1024


class Ram(Memory, frozen=True):
    stack_kib: Positive = 4


class Serial(_Table, frozen=True):
    baud: Positive = 115200
    usb_ids: tuple[Annotated[str, Meta(pattern="^[0-9a-fA-F]{4}:[0-9a-fA-F]{4}$")], ...] = ()
    usb_interface: Word | None = None  # where the adapter has several ports
    frame_bytes: Annotated[int, Meta(ge=32)] = 1024  # for an adapter that damages longer packets
    call_timeout_s: Annotated[float, Meta(gt=0)] = 120


class Programmer(_Table, frozen=True):
    command: Arguments | None = None
    openocd: Arguments | None = None
    pyocd: str | None = None
    loads_ram: bool = False  # [flash] is really RAM, which OpenOCD loads instead of erasing and programming


class BootFlash(Memory, frozen=True):
    """The external flash that an HPMicro boot ROM starts from."""

    options: Annotated[tuple[Word, ...], Meta(min_length=1, max_length=16)]
    openocd: Arguments  # follows the programmer's own


class Qemu(_Table, frozen=True):
    machine: str
    serial: Annotated[int, Meta(ge=0, le=15)] = 0
    arguments: tuple[str, ...] = ()


class Renode(_Table, frozen=True):
    platform: str
    uart: Annotated[str, Meta(pattern=r"^\w+$")]


class Unicorn(_Table, frozen=True):
    uart: Literal["stm32f4", "stm32f7", "nrf52", "hpmicro"]
    address: Address


class Emulators(_Table, frozen=True):
    unicorn: Unicorn | None = None
    qemu: Qemu | None = None
    renode: Renode | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """In order of preference: the least set-up first."""
        return tuple(name for name in self.__struct_fields__ if getattr(self, name))


class BoardFile(_Table, frozen=True):
    version: int
    target: str
    clock_hz: Positive
    flash: Memory
    ram: Ram
    description: str = ""
    fpu: Literal["none", "single", "double"] | None = None  # by default, what chips with that core usually have
    chip: str | None = None  # whose flash and caches `profile --emulate` models
    caches: str = "none"
    run_on: str = ""
    serial: Serial = Serial()
    programmer: Programmer = Programmer()
    boot_flash: BootFlash | None = None
    emulators: Emulators = Emulators()


@dataclass(frozen=True)
class Board:
    name: str
    folder: Path
    file: BoardFile
    boots_from_flash: bool = False

    @property
    def target(self) -> Target:
        return TARGETS[self.file.target]

    @property
    def reference(self) -> str:
        """What find_board finds this by, from any folder."""
        return str(self.folder) + (":flash" if self.boots_from_flash else "")

    @property
    def program_memory(self) -> Memory:
        """Where the firmware runs from."""
        boot = self.file.boot_flash
        if self.boots_from_flash and boot:
            return Memory(boot.address + BOOT_PROGRAM_OFFSET, boot.kib - BOOT_PROGRAM_OFFSET // 1024)
        return self.file.flash

    @property
    def ram_bytes(self) -> int:
        """What the stack and the monitor leave for arena and state."""
        return self.file.ram.bytes - self.file.ram.stack_kib * 1024 - _MONITOR_RAM_BYTES

    @property
    def flash_bytes(self) -> int:
        """About what the monitor leaves for code and constants."""
        return self.program_memory.bytes - _MONITOR_FLASH_BYTES

    @property
    def flash_remedy(self) -> str:
        """What to try when a model is too large for the program memory."""
        has_more = self.file.boot_flash and not self.boots_from_flash
        return f"--board {self.name}:flash" if has_more else "a board with more flash"

    def require_target(self, target: Target) -> None:
        self.target.require_runs(target, self.name)


def known_boards() -> tuple[Board, ...]:
    return tuple(_read_board(folder) for folder in _built_in().values())


def find_board(name_or_folder: str | os.PathLike[str] | Board) -> Board:
    """A built-in board by name, or the user's own by its folder or its board.toml.

    `BOARD:flash` boots from its external flash, and `BOARD:renode` or the like has only that emulator.
    """
    if isinstance(name_or_folder, Board):
        return name_or_folder
    text = os.fspath(name_or_folder)
    base, colon, variant = text.rpartition(":")
    if colon and variant in _VARIANTS:
        return _variant(find_board(base), variant)
    built_in = _built_in()
    if isinstance(name_or_folder, str) and text in built_in:
        return _read_board(built_in[text])
    folder = Path(text).parent if Path(text).name == "board.toml" else Path(text)
    if not text or not folder.is_dir():
        raise RequestError(
            f"unknown board {text!r}; choose one of {', '.join(built_in)}, or give a folder with board.toml and board.c"
        )
    return _read_board(folder.resolve())


def _variant(board: Board, variant: str) -> Board:
    if variant == "flash":
        if board.file.boot_flash is None:
            raise RequestError(f"{board.name} has no [boot_flash] in its board.toml; leave out :flash")
        return replace(board, name=f"{board.name}:flash", boots_from_flash=True)
    emulators = board.file.emulators
    if variant not in emulators.names:
        raise RequestError(f"{board.name} has no [emulators.{variant}] in its board.toml; leave out :{variant}")
    only = Emulators(**{variant: getattr(emulators, variant)})
    return replace(board, file=msgspec.structs.replace(board.file, emulators=only))


def _built_in() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(FIRMWARE.glob("boards/*/board.toml"))}


def _read_board(folder: Path) -> Board:
    path = folder / "board.toml"
    for needed in (path, folder / "board.c"):
        if not needed.is_file():
            raise RequestError(f"{needed} is missing; a board's folder holds board.toml and board.c")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if table.get("version") != FILE_VERSION:
            found = f"has version {table['version']!r}" if "version" in table else "has no version"
            raise ValueError(f"it {found}, and this tinyq reads `version = {FILE_VERSION}`")
        board = Board(folder.name, folder, msgspec.convert(table, BoardFile))
        if board.file.target not in _CORES:
            raise ValueError(f"there is no core {board.file.target!r} for `target`; choose one of {', '.join(_CORES)}")
        _check_chip(board)
        _check_memories(board)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise RequestError(f"cannot use {path}: {error}. See 'Adding a board' in docs/boards.md") from error
    return board


def _check_chip(board: Board) -> None:
    fitting = [name for name, chip in CHIPS.items() if chip.target is board.target]
    if board.file.chip not in (None, *fitting):
        choice = f"choose one of {', '.join(fitting)}, or " if fitting else ""
        raise ValueError(f"there is no {board.target} chip {board.file.chip!r} for `chip`; {choice}leave it out")


def _check_memories(board: Board) -> None:
    flash, ram = board.file.flash, board.file.ram
    if max(flash.address + flash.bytes, ram.address + ram.bytes) > 2**32:
        raise ValueError("[flash] or [ram] ends beyond 4 GiB; sizes are in KiB")
    if flash.address < ram.address + ram.bytes and ram.address < flash.address + flash.bytes:
        raise ValueError("[flash] and [ram] overlap; sizes are in KiB")
    if board.ram_bytes <= 0:
        raise ValueError(f"[ram] has {ram.bytes} bytes, and the stack and monitor take {ram.bytes - board.ram_bytes}")
    if flash.bytes <= _MONITOR_FLASH_BYTES:
        raise ValueError(f"[flash] has {flash.bytes} bytes, and the monitor takes up to {_MONITOR_FLASH_BYTES}")
