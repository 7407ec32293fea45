"""What reading a model has in common, whatever its format: the limits, and the errors that name the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tinyq.errors import RequestError

MAX_FILE_BYTES = 64 << 20
MAX_OPERATORS = 10_000
MAX_TENSORS = 100_000


@contextmanager
def naming_model(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RequestError(f"cannot read the model {path}: {error.strerror}") from error
    except RequestError as error:
        raise RequestError(f"{path}: {error}") from None


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise RequestError(f"the model has {count:,} {what}, past the limit of {limit:,}; use a smaller model")


def refuse_lfs_pointer(data: bytes) -> None:
    if data.startswith(b"version https://git-lfs"):
        raise RequestError("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
