"""Child processes that never outlive their use."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinyq.errors import ToolError

_PR_SET_PDEATHSIG = 1
_LOG_LINES = 12


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text("utf-8", errors="replace")

    def last_words(self) -> str:
        lines = self.output().strip().splitlines()
        return "".join(f"\n  {line}" for line in lines[-_LOG_LINES:])


@contextmanager
def child_process(command: Sequence[str | Path], **options: Any) -> Iterator[Child]:
    """Runs without a shell. However the block ends, so does the process, with any that it started."""
    # The log is read by its name, since a shared handle would share its position with the child.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Path(folder, "log").open("ab") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **_tied_to_us(), **options}
        try:
            process = subprocess.Popen(command, **options)
        except OSError as error:
            raise ToolError(f"cannot run {command[0]}: {error.strerror}") from error
        with process:
            try:
                yield Child(process, Path(log.name))
            finally:
                _kill(process)


def _tied_to_us() -> dict[str, Any]:
    if sys.platform != "linux":
        return {"start_new_session": True}
    prctl = ctypes.CDLL(None).prctl  # covers the signals that give Python no chance to clean up
    return {"start_new_session": True, "preexec_fn": lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)}


def _kill(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/f", "/t", "/pid", str(process.pid)], capture_output=True)  # with its children
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
