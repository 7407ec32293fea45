"""A byte stream to a board, through pyserial."""

import errno
import re
import sys
from contextlib import suppress
from typing import Protocol

import serial

from tinyq.errors import RequestError, ToolError

_POLL_S = 0.05
_WRITE_TIMEOUT_S = 1

_BUSY = "it is busy. Close the terminal, debugger or other tinyq that has it open"
DENIED_REMEDY = "permission denied. " + (
    "Add yourself to the port's group (`sudo usermod -aG dialout $USER`) and log in again"
    if sys.platform == "linux"
    else "Check that your account may use this port"
)
_REMEDIES = {
    errno.EBUSY: _BUSY,
    errno.EAGAIN: _BUSY,  # another program holds the lock
    errno.EACCES: DENIED_REMEDY,
    errno.EPERM: DENIED_REMEDY,
    errno.ENOENT: "there is no such port. Plug the board in; `tinyq boards` lists the attached ports",
}


class Link(Protocol):
    """Bytes may be lost, changed or repeated. A link that is gone for good raises ToolError."""

    name: str
    baud: int

    def write(self, data: bytes) -> None: ...

    def read(self) -> bytes:
        """Whatever has arrived, after a short wait if nothing has."""


class SerialLink:
    def __init__(self, url: str, baud: int) -> None:
        self.name = url
        self.baud = baud
        try:
            self._port = serial.serial_for_url(url, baud, timeout=_POLL_S, exclusive=True, do_not_open=True)
            if isinstance(self._port, serial.Serial):  # network ports have their own time-out and refuse this one
                self._port.write_timeout = _WRITE_TIMEOUT_S
            self._port.open()
        except OSError as error:
            cause = _REMEDIES.get(error.errno or 0, f"{error}. Check --port, and that no other program is using it")
            raise ToolError(f"cannot open {url}: {cause}") from error
        except (ValueError, KeyError, re.error) as error:  # how pyserial's handlers refuse a URL
            raise RequestError(f"cannot use the port {url!r}: {error}") from error

    def write(self, data: bytes) -> None:
        try:
            with suppress(serial.SerialTimeoutException):  # like any other lost bytes
                self._port.write(data)
        except OSError as error:
            raise self._lost(error) from error

    def read(self) -> bytes:
        try:
            return self._port.read(max(1, self._port.in_waiting))
        except OSError as error:
            raise self._lost(error) from error

    def close(self) -> None:
        with suppress(OSError):
            self._port.close()

    def _lost(self, error: OSError) -> ToolError:
        return ToolError(f"lost the connection to {self.name} ({error}). Was it unplugged? Reconnect and run again")
