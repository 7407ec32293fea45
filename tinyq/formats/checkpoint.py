"""Checkpoints, as both `tinyq train` and the generated C write them: a header, the state, and a CRC-32 of the two."""

import struct
import zlib
from dataclasses import dataclass

from tinyq.errors import RequestError

VERSION = 1
HASH_BYTES = 8
NO_RUN = bytes(HASH_BYTES)
_MAGIC = b"TQCK"
_HEADER = struct.Struct(f"<4sI{HASH_BYTES}s{HASH_BYTES}s")
_CHECKSUM = struct.Struct("<I")
OVERHEAD_BYTES = _HEADER.size + _CHECKSUM.size


@dataclass(frozen=True)
class Checkpoint:
    model_hash: bytes  # of the model and the scheme
    run_hash: bytes  # of the data and the settings; NO_RUN from a device
    state: bytes

    @property
    def header(self) -> bytes:
        return _HEADER.pack(_MAGIC, VERSION, self.model_hash, self.run_hash)

    def encode(self) -> bytes:
        body = self.header + self.state
        return body + _CHECKSUM.pack(zlib.crc32(body))


def model_hash_in(data: bytes) -> bytes:
    """What the header says, unchecked."""
    return bytes(_HEADER.unpack_from(data.ljust(_HEADER.size))[2])


def decode_checkpoint(data: bytes, model_hash: bytes, state_bytes: int) -> Checkpoint:
    if len(data) < OVERHEAD_BYTES or not data.startswith(_MAGIC):
        raise RequestError("is not a tinyq checkpoint")
    _, version, found_hash, run_hash = _HEADER.unpack_from(data)
    body, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    if version != VERSION:
        raise RequestError(f"has version {version}, and this tinyq reads version {VERSION}")
    if checksum != _CHECKSUM.pack(zlib.crc32(body)):
        raise RequestError("is damaged: its checksum is wrong")
    if found_hash != model_hash or len(data) != OVERHEAD_BYTES + state_bytes:
        raise RequestError("was made for another model, head or update scheme")
    return Checkpoint(model_hash, run_hash, body[_HEADER.size :])
