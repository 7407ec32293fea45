"""`tinyq boards`: the known boards, and the ports that are attached."""

from dataclasses import dataclass

from tinyq.devices.board.catalog import known_boards
from tinyq.devices.board.emulators import installed_emulators
from tinyq.devices.board.ports import usb_ports


@dataclass(frozen=True)
class KnownBoard:
    name: str
    description: str
    target: str
    clock_hz: int
    ram_bytes: int  # free for a model
    flash_bytes: int  # likewise
    run_on: str  # what its firmware has been tested on
    emulator: str | None  # what --emulate would use here; None if it must be installed first


@dataclass(frozen=True)
class AttachedPort:
    device: str
    description: str
    usb_id: str
    boards: tuple[str, ...]  # those it could be; boards with the same debug probe look alike


@dataclass(frozen=True)
class Boards:
    boards: tuple[KnownBoard, ...]
    ports: tuple[AttachedPort, ...]


def boards() -> Boards:
    """Opens no port."""
    known = known_boards()
    return Boards(
        tuple(
            KnownBoard(
                board.name,
                board.file.description,
                board.target.name,
                board.file.clock_hz,
                board.ram_bytes,
                board.flash_bytes,
                board.file.run_on,
                next(iter(installed_emulators(board)), None),
            )
            for board in known
        ),
        tuple(
            AttachedPort(port.device, port.description, port.usb_id, tuple(b.name for b in known if port.suits(b)))
            for port in usb_ports()
        ),
    )
