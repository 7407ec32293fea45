"""From a payload to a board that is ready to run it."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from tinyq.devices.board.catalog import Board
from tinyq.devices.board.channel import Channel
from tinyq.devices.board.emulators import Emulation, emulate_board
from tinyq.devices.board.firmware import Firmware, build_firmware
from tinyq.devices.board.link import SerialLink
from tinyq.devices.board.monitor import BoardDevice, Hello, describe_silence, handshake
from tinyq.devices.board.ports import attached_port, require_port
from tinyq.devices.board.programmers import program_board
from tinyq.devices.device import Device, DeviceInfo
from tinyq.errors import RequestError, ToolError
from tinyq.payload import Payload

PROBE_TIMEOUT_S = 1.5
EMULATED_ANSWER_TIMEOUT_S = 60
BOOT_TIMEOUT_S = 10


def open_board(
    payload: Payload,
    board: Board,
    *,
    port: str | None = None,
    emulate: bool = False,
    toolchain: str = "auto",
    cflags: Sequence[str] = (),
) -> Device:
    """Programs the board unless it already holds this very firmware."""
    firmware = build_firmware(payload, board, toolchain, cflags)
    return open_firmware(firmware, board, port=port, emulate=emulate)


def open_firmware(firmware: Firmware, board: Board, *, port: str | None, emulate: bool) -> Device:
    if emulate and port is not None:
        raise RequestError("give either --port or --emulate, not both")
    with ExitStack() as stack:
        if emulate:
            emulation = stack.enter_context(emulate_board(firmware.elf, board))
            channel, hello = _greet_emulator(stack, emulation, board)
            description = f"emulated {board.name} ({emulation.name})"
        else:
            port = require_port(board) if port is None else port
            channel, hello = _greet_board(stack, port, board, firmware)
            description = f"{board.name} on {port}"
        if hello.build != firmware.build:
            raise ToolError(
                f"{description} runs other firmware than was just loaded. "
                "Check that the programmer and the port lead to the same board"
            )
        measured = hello.counts_cycles and not emulate
        info = DeviceInfo(
            description, firmware.compiler, firmware.payload_bytes, measured, board.file.clock_hz, board.file.caches
        )
        resources = ExitStack()
        device = BoardDevice(channel, board, info, resources.close)
        device.check_core()
        if not emulate:  # an emulator stands for the board at its top clock, whether or not it has a PLL
            device.info = replace(info, clock_hz=device.read_clock_hz())
        resources.push(stack.pop_all())
        return device


def flash_firmware(firmware: Firmware, board: Board, port: str | None) -> str | None:
    """Returns the programmer's name, or None if the board's port, which is not required, shows that none was needed."""
    port = attached_port(board) if port is None else port
    with ExitStack() as stack:
        if port is not None and _probe(_open_channel(stack, port, board), firmware):
            return None
        return program_board(firmware, board, port)


def _probe(channel: Channel, firmware: Firmware) -> Hello | None:
    """None unless the board runs this very firmware."""
    hello = handshake(channel, PROBE_TIMEOUT_S)
    return hello if hello and hello.build == firmware.build else None


def _open_channel(stack: ExitStack, port: str, board: Board, *, lossless: bool = False) -> Channel:
    return Channel(stack.enter_context(closing(SerialLink(port, board.file.serial.baud))), lossless=lossless)


def _greet_emulator(stack: ExitStack, emulation: Emulation, board: Board) -> tuple[Channel, Hello]:
    try:
        channel = _open_channel(stack, emulation.port, board, lossless=True)
        hello = handshake(channel, EMULATED_ANSWER_TIMEOUT_S)
    except ToolError as error:
        raise ToolError(f"{emulation.name} stopped:{emulation.child.last_words()}") from error
    if hello is None:
        raise ToolError(
            f"the firmware did not answer on {emulation.name}; check that board.c and board.toml name the same "
            f"serial port{emulation.child.last_words()}"
        )
    return channel, hello


def _greet_board(stack: ExitStack, port: str, board: Board, firmware: Firmware) -> tuple[Channel, Hello]:
    channel = _open_channel(stack, port, board)  # first, so that a board that is in use is not programmed
    if hello := _probe(channel, firmware):
        return channel, hello
    programmer = program_board(firmware, board, port)
    if hello := handshake(channel, BOOT_TIMEOUT_S):
        return channel, hello
    raise ToolError(
        f"{programmer} programmed {board.name}, but {describe_silence(channel)}. Check that this is the board's port, "
        f"wired to its console at {channel.link.baud} baud, and that no terminal has it open"
    )
