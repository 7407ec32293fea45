"""The host's half of docs/protocol.md, with no I/O. The board's half is firmware/monitor.c."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

from cobs import cobs

VERSION = 1
DATA_BYTES = 512  # the most that one READ or WRITE carries
FRAME_OVERHEAD_BYTES = 23  # the most that a frame adds to that: header, place, CRC, COBS and two zeros
NO_STEP = 0xFFFFFFFF
EXTENSION_ABSENT = 1

HELLO = struct.Struct("<IIII")  # protocol version, image bytes, image CRC, whether cycles are counted
STEPS = struct.Struct("<II")  # first, count
PLACE = struct.Struct("<BII")  # region, offset, bytes
COST = struct.Struct("<QI")  # cycles, stack bytes
WORD = struct.Struct("<I")

_HEADER = struct.Struct("<BI")
_LONGEST_FRAME = 2 * DATA_BYTES


class Command(IntEnum):
    OPEN = 1
    CHECK = 2
    RESET = 3
    RUN = 4
    STEP = 5
    WRITE = 6
    READ = 7
    CHECKSUM = 8
    CLOCK = 9


class Status(IntEnum):
    OK = 0x80
    NO_SESSION = 0x81
    BAD_REQUEST = 0x82
    FAULT = 0x83
    GUARD_BROKEN = 0x84
    STACK_OVERFLOW = 0x85


@dataclass(frozen=True)
class Message:
    kind: int  # a Command or a Status
    sequence: int
    body: bytes = b""

    @property
    def is_reply(self) -> bool:
        return self.kind >= Status.OK


@dataclass(frozen=True)
class BuildHash:
    """Of the whole image, which the board computes from its own memory."""

    size: int
    crc: int


def hash_image(image: bytes) -> BuildHash:
    return BuildHash(len(image), zlib.crc32(image))


def encode(message: Message) -> bytes:
    content = _HEADER.pack(message.kind, message.sequence) + message.body
    return b"\0" + cobs.encode(content + WORD.pack(zlib.crc32(content))) + b"\0"


class Decoder:
    """Finds the intact messages in a stream, however it is cut up, and drops everything else."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[Message]:
        *frames, rest = (self._unfinished + data).split(b"\0")
        self._unfinished = rest[-_LONGEST_FRAME:]
        return [message for frame in frames if (message := _decode(frame))]


def _decode(frame: bytes) -> Message | None:
    try:
        decoded = cobs.decode(frame)
    except cobs.DecodeError:
        return None
    content, crc = decoded[: -WORD.size], decoded[-WORD.size :]
    if len(content) < _HEADER.size or crc != WORD.pack(zlib.crc32(content)):
        return None
    kind, sequence = _HEADER.unpack_from(content)
    return Message(kind, sequence, content[_HEADER.size :])
