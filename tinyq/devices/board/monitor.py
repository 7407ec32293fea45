"""The monitor's client: a board as a Device."""

from collections.abc import Callable
from dataclasses import dataclass

from tinyq.devices.board import protocol
from tinyq.devices.board.catalog import Board
from tinyq.devices.board.channel import Channel
from tinyq.devices.board.faults import describe_fault
from tinyq.devices.board.protocol import BuildHash, Command, Status
from tinyq.devices.device import Cost, Device, DeviceFault, DeviceInfo
from tinyq.errors import ToolError
from tinyq.payload import Place
from tinyq.targets import D45, RV32IMAC, Feature

_TRANSFER_TIMEOUT_S = 15
_CALLS = (Command.RESET, Command.RUN, Command.STEP)
_STEPS_PER_REQUEST = 64  # the time-out is for one request, however many steps the caller asks for
_CRASHES = (Status.FAULT, Status.GUARD_BROKEN, Status.STACK_OVERFLOW)


@dataclass(frozen=True)
class Hello:
    build: BuildHash | None  # None from a monitor that speaks another version
    counts_cycles: bool = False


def handshake(channel: Channel, timeout_s: float) -> Hello | None:
    """Opens a session. None if no monitor answers."""
    reply = channel.request(Command.OPEN, b"", timeout_s)
    if reply is None:
        return None
    if reply.kind != Status.OK or len(reply.body) != protocol.HELLO.size:
        return Hello(None)
    version, size, crc, counts_cycles = protocol.HELLO.unpack(reply.body)
    return Hello(BuildHash(size, crc) if version == protocol.VERSION else None, bool(counts_cycles))


def describe_silence(channel: Channel) -> str:
    if channel.bytes_heard:
        return f"{channel.bytes_heard} bytes came from {channel.link.name}, but no intact reply"
    return f"nothing came from {channel.link.name}"


class BoardDevice(Device):
    """Needs a channel that has been through the handshake."""

    def __init__(self, channel: Channel, board: Board, info: DeviceInfo, release: Callable[[], object]) -> None:
        self.info = info
        self._channel = channel
        self._board = board
        self._release = release

    def check_core(self) -> None:
        """Has the firmware test the instruction set extension that the payload needs, if any."""
        try:
            (finding,) = protocol.WORD.unpack(self._request(Command.CHECK))
        except DeviceFault as fault:
            if not self._board.target.has(Feature.PACKED_SIMD):
                raise
            problem = f"cannot execute them ({fault})"
        else:
            if not finding:
                return
            absent = finding == protocol.EXTENSION_ABSENT
            problem = "does not have them" if absent else f"gives a wrong answer for instruction {finding:#010x}"
        raise ToolError(
            f"{D45} code needs the packed-SIMD instructions of P draft 0.5, and {self._board.name} {problem}. "
            f'Use a copy of the board\'s folder with target = "{RV32IMAC}"'
        )

    def read_clock_hz(self) -> int:
        """The clock that the board has reached. It is that of its file unless its board.c says otherwise."""
        (clock_hz,) = protocol.WORD.unpack(self._request(Command.CLOCK, if_unknown=protocol.WORD.pack(0)))
        return clock_hz or self._board.file.clock_hz

    def reset(self) -> None:
        self._request(Command.RESET)

    def run(self) -> Cost:
        return self._cost([self._request(Command.RUN)])

    def step(self, indices: range) -> Cost:
        count = _STEPS_PER_REQUEST if indices.step == 1 else 1
        batches = (indices[start : start + count] for start in range(0, len(indices), count))
        return self._cost([self._request(Command.STEP, protocol.STEPS.pack(each[0], len(each))) for each in batches])

    def write(self, place: Place, data: bytes) -> None:
        if len(data) != place.size:
            raise ValueError(f"{len(data)} bytes for a place of {place.size}")
        for piece in self._pieces(place):
            start = piece.offset - place.offset
            self._request(Command.WRITE, _pack(piece) + data[start : start + piece.size])

    def read(self, place: Place) -> bytes:
        return b"".join(self._request(Command.READ, _pack(piece)) for piece in self._pieces(place))

    def checksum(self, place: Place) -> int:
        return protocol.WORD.unpack(self._request(Command.CHECKSUM, _pack(place)))[0]

    def close(self) -> None:
        self._release()

    def _pieces(self, place: Place) -> list[Place]:
        most = min(protocol.DATA_BYTES, self._board.file.serial.frame_bytes - protocol.FRAME_OVERHEAD_BYTES)
        end = place.offset + place.size
        return [Place(place.region, start, min(most, end - start)) for start in range(place.offset, end, most)]

    def _cost(self, replies: list[bytes]) -> Cost:
        costs = [protocol.COST.unpack(reply) for reply in replies]
        return Cost(
            cycles=sum(cycles for cycles, _ in costs) if self.info.cycles_measured else None,
            stack_bytes=max((stack_bytes for _, stack_bytes in costs), default=0),
        )

    def _request(self, command: Command, body: bytes = b"", *, if_unknown: bytes | None = None) -> bytes:
        """`if_unknown` stands for the reply of a monitor that is older than the command."""
        name = self._board.name
        timeout_s = self._board.file.serial.call_timeout_s if command in _CALLS else _TRANSFER_TIMEOUT_S
        reply = self._channel.request(command, body, timeout_s)
        if reply is None:
            slow = (
                ", or raise call_timeout_s in the board's file if the model is that slow" if command in _CALLS else ""
            )
            raise ToolError(
                f"{name} stopped answering: in {timeout_s:g} s, {describe_silence(self._channel)}. "
                f"Check its cable and power, and reset it{slow}"
            )
        if reply.kind == Status.NO_SESSION:
            raise ToolError(
                f"{name} was reset in mid-run (or another program took it over), so its memory is lost. "
                "Check its power and cable, and run again"
            )
        if reply.kind in _CRASHES:
            raise describe_fault(reply, self._board)
        if reply.kind == Status.BAD_REQUEST and if_unknown is not None:
            return if_unknown
        if reply.kind != Status.OK:
            raise ToolError(f"{name} refused a {command.name} request outside the payload's memory or steps")
        return reply.body


def _pack(place: Place) -> bytes:
    return protocol.PLACE.pack(place.region, place.offset, place.size)
