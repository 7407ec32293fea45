"""Keeps built files by the hash of what went into them. Any number of processes may share the folder."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import platformdirs

from tinyq.errors import ToolError

LIMIT_BYTES = 256 << 20
_IN_USE_S = 300  # another process may be about to open a file that it was given this recently
_ABANDONED_S = 24 * 3600


def cache_folder() -> Path:
    return Path(os.environ.get("TINYQ_CACHE_DIR") or platformdirs.user_cache_dir("tinyq")).absolute()


def cached_file(recipe: object, suffix: str, make: Callable[[Path], Path]) -> Path:
    """The file for this recipe's repr. If it is new, `make` is given an empty folder and returns a file in it.

    A file's name ends in the hash of its bytes, so one that a crash or a full disk has damaged is made again.
    """
    folder, key = cache_folder() / "builds", _digest(repr(recipe).encode())

    def name_of(path: Path) -> Path:
        return folder / f"{key}-{_digest(path.read_bytes())[:8]}{suffix}"

    try:
        for path in folder.glob(f"{key}-*"):
            with contextlib.suppress(FileNotFoundError):
                if name_of(path) == path:
                    os.utime(path)
                    return path
                path.unlink()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            made = make(Path(scratch))
            path = made.replace(name_of(made))
        _prune(folder)
    except OSError as error:
        raise ToolError(f"cannot build in {folder}: {error}. Set TINYQ_CACHE_DIR to a writable folder") from error
    return path


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _prune(folder: Path) -> None:
    """Removes the least recently used files beyond the limit, and what killed builds left behind."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            status = path.stat()
            idle_s = time.time() - status.st_mtime
            if not path.is_dir():
                files.append((idle_s, status.st_size, path))
            elif idle_s > _ABANDONED_S:
                shutil.rmtree(path)
    total_bytes = 0
    for idle_s, size, path in sorted(files):
        total_bytes += size
        if total_bytes > LIMIT_BYTES and idle_s > _IN_USE_S:
            with contextlib.suppress(OSError):
                path.unlink()
