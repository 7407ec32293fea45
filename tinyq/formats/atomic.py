"""Writes files all or nothing: a failure or Ctrl-C leaves what was there before."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tinyq.errors import RequestError

_STAGE_PREFIX = ".tinyq-"


def write_file(path: str | os.PathLike[str], data: bytes | str) -> None:
    _write_all({Path(path): data})


def write_folder(folder: str | os.PathLike[str], files: Mapping[str, bytes | str]) -> None:
    """Writes `files`, whose names may hold subfolders, and leaves the folder's other files alone.

    Headers are replaced last. A source checks its header, so what a kill leaves between the two does not compile.
    """
    _write_all({Path(folder, name): files[name] for name in sorted(files, key=lambda name: name.endswith(".h"))})


def require_writable(path: Path) -> None:
    """Refuses what a write would, so that a long job can fail before it starts."""
    with _naming(path):
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        if nearest.is_dir() == (nearest == path):
            code = errno.EISDIR if nearest == path else errno.ENOTDIR
            raise OSError(code, os.strerror(code))
        # Replacing a file needs no right to write it, so its read-only mark would go unnoticed.
        if not os.access(nearest, os.W_OK) or not nearest.stat().st_mode & 0o222:
            raise RequestError(
                f"cannot write {path}: {nearest} is read-only; make it writable, or choose another place"
            )


def _write_all(files: Mapping[Path, bytes | str]) -> None:
    for path in files:
        require_writable(path)
    with ExitStack() as undo:
        with ExitStack() as stages:
            staged = {}
            for path, data in files.items():
                with _naming(path):
                    content = data.encode() if isinstance(data, str) else data
                    if path.exists() and (not path.is_file() or str(path.parent) in ("/dev", "/dev/fd")):
                        with path.open("ab") as stream:  # a device or pipe must not be replaced
                            stream.write(content)
                        continue
                    real = Path(os.path.realpath(path))
                    _make_parents(real, undo)
                    stage = stages.enter_context(_stage_in(real.parent))
                    (stage / "new").write_bytes(content)
                    staged[real] = stage
            _swap_in(staged)
        undo.pop_all()


@contextmanager
def _stage_in(folder: Path) -> Iterator[Path]:
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):  # not every file system has locks
                _clear_abandoned_stages(folder, stack)
        stage = folder / (_STAGE_PREFIX + secrets.token_hex(4))
        stage.mkdir(0o777 if sys.platform == "win32" else 0o700)  # there, files stay private when they move out
        stack.callback(shutil.rmtree, stage, ignore_errors=True)
        yield stage


def _clear_abandoned_stages(folder: Path, stack: ExitStack) -> None:
    """Writers share a lock on the folder, so whoever can have it alone sees only the stages of killed ones."""
    import fcntl

    lock = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, lock)
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for stage in folder.glob(_STAGE_PREFIX + "?" * 8):
            for name in ("new", "old"):
                (stage / name).unlink(missing_ok=True)
            stage.rmdir()
    fcntl.flock(lock, fcntl.LOCK_SH)


def _make_parents(path: Path, undo: ExitStack) -> None:
    for parent in reversed(path.parents):
        if not parent.exists():
            parent.mkdir(exist_ok=True)
            undo.callback(parent.rmdir)


def _swap_in(staged: Mapping[Path, Path]) -> None:
    with ExitStack() as undo:
        for path, stage in staged.items():
            with _naming(path):
                if path.exists():
                    shutil.copy2(path, stage / "old")
                    shutil.copymode(path, stage / "new")
                undo.callback(_swap_back, path, stage)
                (stage / "new").replace(path)
        undo.pop_all()


def _swap_back(path: Path, stage: Path) -> None:
    if (stage / "new").exists():  # it never went in, and Windows would refuse the old copy for the same reason
        return
    if (stage / "old").exists():
        (stage / "old").replace(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        may_be_open = sys.platform == "win32" and isinstance(error, PermissionError)
        remedy = (
            "close any program that has it open, or choose another place" if may_be_open else "choose another place"
        )
        raise RequestError(f"cannot write {path}: {error.strerror}; {remedy}") from error
