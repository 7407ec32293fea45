"""What every device offers."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from tinyq.errors import ToolError
from tinyq.payload import Place


class DeviceFault(ToolError):
    """The code under test crashed, never returned, or wrote outside its memory."""

    def __init__(self, message: str, *, address: int | None = None, step: int | None = None) -> None:
        super().__init__(message)
        self.address = address  # of the bad access or else of the instruction, where known
        self.step = step  # the index given to tinyq_step, if that was the call


@dataclass(frozen=True)
class Cost:
    """What a call took. None where the device cannot tell."""

    instructions: int | None = None
    cycles: int | None = None
    stack_bytes: int | None = None
    flash_wait_cycles: int | None = None  # of the cycles, those spent waiting for flash


@dataclass(frozen=True)
class DeviceInfo:
    description: str  # says whether it is emulated, such as "emulated cortex-m4 (Unicorn)"
    compiler: str
    flash_bytes: int | None = None  # of the payload alone
    cycles_measured: bool = False  # true only for a hardware counter on silicon; otherwise cycles are estimates
    clock_hz: int | None = None
    caches: str | None = None


class Device(ABC):
    """A loaded Payload with its arena and state. A fault, or a write outside them, raises DeviceFault."""

    info: DeviceInfo

    @abstractmethod
    def reset(self) -> None:
        """Calls tinyq_reset."""

    @abstractmethod
    def run(self) -> Cost:
        """Calls tinyq_run."""

    @abstractmethod
    def step(self, indices: range) -> Cost:
        """Calls tinyq_step for each index."""

    @abstractmethod
    def write(self, place: Place, data: bytes) -> None: ...

    @abstractmethod
    def read(self, place: Place) -> bytes: ...

    @abstractmethod
    def close(self) -> None: ...

    def checksum(self, place: Place) -> int:
        """CRC-32 of the bytes. A device behind a slow link computes it on its own side."""
        return zlib.crc32(self.read(place))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
