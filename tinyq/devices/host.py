"""Runs portable C on this computer, in a child process, so that a crash is only an error and sanitizers can be used."""

import contextlib
import os
import platform
import signal
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from enum import IntEnum
from importlib.resources import files

from tinyq.build.toolchain import Toolchain
from tinyq.devices.device import Cost, Device, DeviceFault, DeviceInfo
from tinyq.errors import ToolError
from tinyq.payload import Payload, Place

CALL_LIMIT_S = 300
_SHOWN_LINES = 12
# Linking with fast-math flags adds start-up code that flushes subnormals to zero, which no target does.
_KEEP_SUBNORMALS = ("-O2", "-fno-fast-math", "-fno-unsafe-math-optimizations")
_SANITIZER_OPTIONS = {"UBSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"}


class _Command(IntEnum):
    """As in host_main.c. Each but WRITE is answered, with any data and then one byte."""

    RESET = 0
    RUN = 1
    STEP = 2
    WRITE = 3
    READ = 4


class HostProcess(Device):
    def __init__(self, payload: Payload, toolchain: Toolchain, cflags: Sequence[str] = ()) -> None:
        main = {"host_main.c": files(__package__).joinpath("host_main.c").read_text("utf-8")}
        of_any_language = [flag for flag in cflags if not flag.startswith(("-x", "-std"))]
        objects = [
            toolchain.compile(payload.files, "entry.c", cflags),
            toolchain.compile(main, "host_main.c", of_any_language),
        ]
        program = toolchain.link(objects, [*cflags, *_KEEP_SUBNORMALS])
        self.info = DeviceInfo(f"this computer ({platform.machine()})", toolchain.description)
        self._sizes = (payload.arena_bytes, payload.state_bytes)
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (close() does it)
        try:
            self._process = subprocess.Popen(
                [str(program), *map(str, self._sizes), str(CALL_LIMIT_S)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**_SANITIZER_OPTIONS, **os.environ},
            )
        except OSError as error:
            self._log.close()
            raise ToolError(f"cannot run {program}: {error.strerror}. Set TINYQ_CACHE_DIR to another folder") from error

    def reset(self) -> None:
        self._ask(_Command.RESET)

    def run(self) -> Cost:
        self._ask(_Command.RUN)
        return Cost()

    def step(self, indices: range) -> Cost:
        for index in indices:
            self._ask(_Command.STEP, index)
        return Cost()

    def write(self, place: Place, data: bytes) -> None:
        assert 0 <= place.offset <= self._sizes[place.region] - len(data)
        self._send(_Command.WRITE, place.region, place.offset, len(data), data)

    def read(self, place: Place) -> bytes:
        assert 0 <= place.offset <= self._sizes[place.region] - place.size
        return self._ask(_Command.READ, place.region, place.offset, place.size)

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._log, self._process:
            pass  # leaving the block closes the pipes and collects the child

    def _send(self, command: _Command, index: int, offset: int, size: int, data: bytes = b"") -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # a dead child shows as a missing answer
            self._process.stdin.write(struct.pack("=4I", command, index, offset, size) + data)
            if command is not _Command.WRITE:
                self._process.stdin.flush()

    def _ask(self, command: _Command, index: int = 0, offset: int = 0, size: int = 0) -> bytes:
        assert self._process.stdout
        self._send(command, index, offset, size)
        answer = self._process.stdout.read(size + 1)
        if len(answer) <= size:
            step = index if command is _Command.STEP else None
            raise DeviceFault(f"the code failed on {self.info.description}: {self._cause_of_death()}", step=step)
        return answer[:-1]

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        if status < 0 and -status == signal.SIGALRM:
            return f"it was still running after {CALL_LIMIT_S} s"
        self._log.seek(0)
        report = "\n".join(self._log.read().strip("=\n").splitlines()[:_SHOWN_LINES])
        return report or (status < 0 and signal.strsignal(-status)) or f"exit status {status}"
