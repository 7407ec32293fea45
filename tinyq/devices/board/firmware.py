"""Builds the monitor around a payload, for one board."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinyq.build.elf import read_image
from tinyq.build.toolchain import find_toolchain
from tinyq.devices.board.catalog import FIRMWARE, Board
from tinyq.devices.board.protocol import BuildHash, hash_image
from tinyq.errors import RequestError
from tinyq.payload import Payload
from tinyq.targets import Feature

_RAM_REMEDY = "--optimize ram, or a larger board"


@dataclass(frozen=True)
class Firmware:
    elf: Path  # in the build cache
    image: bytes  # what the ELF file puts at the start of the board's program memory
    entry: int
    compiler: str
    payload_bytes: int

    @property
    def build(self) -> BuildHash:
        return hash_image(self.image)


def build_firmware(payload: Payload, board: Board, toolchain: str = "auto", cflags: Sequence[str] = ()) -> Firmware:
    """Refuses a payload that does not fit."""
    board.require_target(payload.target)
    _require_room(board, "RAM", payload.arena_bytes + payload.state_bytes, board.ram_bytes, _RAM_REMEDY)

    compiler = find_toolchain(board.target, toolchain, fpu=board.file.fpu)
    architecture = FIRMWARE / "arch" / board.target.architecture.name
    own_files = _read([*FIRMWARE.glob("*.[ch]"), *FIRMWARE.glob("chips/*.h"), *architecture.glob("*.[ch]")])
    board_files = own_files | _read([*board.folder.glob("*.h"), board.folder / "board.c"])
    packed_simd = payload.target.has(Feature.PACKED_SIMD)
    board_definitions = [f"-DBOARD_CLOCK_HZ={board.file.clock_hz}u", f"-DBOARD_BAUD={board.file.serial.baud}u"]
    parts = [
        (payload.files, "entry.c", []),
        (own_files, "monitor.c", payload_definitions(payload)),
        *((own_files, name, []) for name in ("frame.c", "stack.c", "start.c", "reset.c")),
        (own_files, "arch.c", ["-DPAYLOAD_PACKED_SIMD"] if packed_simd else []),
        (board_files, "board.c", board_definitions),
        *([(own_files, "packed_simd_check.c", [])] if packed_simd else []),
    ]
    objects = [compiler.compile(files, source, [*definitions, *cflags]) for files, source, definitions in parts]
    elf = compiler.link(objects, cflags, linker_script=_linker_script(board), entry="arch_reset")

    linked = read_image(elf)
    stored = sorted((section for section in linked.sections if section.data), key=lambda section: section.load_address)
    image = b"".join(section.data for section in stored)
    _require_room(
        board, "program memory", len(image), board.program_memory.bytes, f"--optimize flash, or {board.flash_remedy}"
    )
    ram_used = linked.symbols["bss_end"] - board.file.ram.address
    _require_room(board, "RAM, with the stack and the monitor,", ram_used, board.file.ram.bytes, _RAM_REMEDY)
    hashed_bytes = linked.symbols["image_end"] - linked.symbols["image_start"]
    if len(image) != hashed_bytes:
        names = ", ".join(section.name for section in stored)
        raise RequestError(f"the firmware has the sections {names}, and only .text and .data are supported")
    return Firmware(elf, image, linked.entry, compiler.description, read_image(objects[0]).shipped_bytes)


def payload_definitions(payload: Payload) -> list[str]:
    """What monitor.c must be told."""
    return [
        f"-DPAYLOAD_ARENA_BYTES={payload.arena_bytes}",
        f"-DPAYLOAD_STATE_BYTES={payload.state_bytes}",
        f"-DPAYLOAD_STEP_COUNT={payload.step_count}",
    ]


def _require_room(board: Board, memory: str, needed: int, available: int, remedy: str) -> None:
    if needed > available:
        raise RequestError(
            f"the model does not fit {board.name}: it needs {needed:,} bytes of {memory} and {available:,} are "
            f"available. Try {remedy}"
        )


def _read(paths: Iterable[Path]) -> dict[str, str]:
    try:
        return {path.name: path.read_text("utf-8-sig", errors="replace") for path in paths}
    except OSError as error:
        raise RequestError(f"cannot read {error.filename}: {error.strerror}") from error


def _linker_script(board: Board) -> str:
    ram = board.file.ram
    symbols = {
        "FLASH_START": board.program_memory.address,
        "RAM_START": ram.address,
        "STACK_BYTES": ram.stack_kib * 1024,
    }
    definitions = "".join(f"{name} = {value:#x};\n" for name, value in symbols.items())
    return definitions + (FIRMWARE / "link.ld").read_text("utf-8")
