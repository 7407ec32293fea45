"""A folder of images or recordings, with a subfolder for each class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.sample_audio import AUDIO_SUFFIXES
from tinyq.graph import Array

_HELD_OUT = {"test", "val", "valid", "validation"}


def find_files(folder: Path, suffixes: Sequence[str], what: str) -> list[Path]:
    paths = {*folder.glob("*"), *folder.glob("*/**/*")}  # unlike rglob, this follows a link to a class's folder
    names = (path.relative_to(folder) for path in paths)
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    if found := sorted(name for name in visible if name.suffix.lower() in suffixes):
        return found
    remedy = (
        "; for its recordings, add --audio" if any(name.suffix.lower() in AUDIO_SUFFIXES for name in visible) else ""
    )
    raise RequestError(f"expected {what} ({', '.join(suffixes)}) in the folder, found none{remedy}")


def classes_of(names: Sequence[Path]) -> dict[str, Array]:
    """The first subfolder names the class, unless it is `train`, `test` or the like: then the second does."""
    folders = [name.parts[:-1] for name in names]
    arrays = {}
    if all(parts and parts[0].lower() in {"train", *_HELD_OUT} for parts in folders):
        arrays["is_test"] = np.array([parts[0].lower() in _HELD_OUT for parts in folders])
        folders = [parts[1:] for parts in folders]
    if all(folders):
        arrays["y"] = np.array([parts[0] for parts in folders])
    elif any(folders):
        raise RequestError(f"{names[folders.index(())]} is in no class's subfolder, as the other files are; move it")
    return arrays
