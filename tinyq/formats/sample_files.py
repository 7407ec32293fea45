"""Reads each kind of sample file into named arrays, as an .npz would hold them."""

import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.sample_audio import AUDIO_SUFFIXES
from tinyq.formats.sample_csv import read_csv
from tinyq.formats.sample_images import IMAGE_SUFFIXES, read_images
from tinyq.graph import Array, Tensor

_DAMAGE = (ValueError, EOFError, NotImplementedError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def read_sample_file(path: Path, tensors: Sequence[Tensor]) -> Mapping[str, Array]:
    try:
        path.stat()
        reader = read_images if path.is_dir() else _READERS.get(path.suffix.lower())
        if path.is_file() and path.suffix.lower() in AUDIO_SUFFIXES:
            raise RequestError("sound needs a front end that turns it into the model's features; add --audio")
        if reader is None:
            raise RequestError("not a kind of sample file; give .npz, .npy, .bin, .csv, an image or a folder of images")
        return reader(path, tensors)
    except OSError as error:
        raise RequestError(f"cannot be read: {error.strerror or error}") from error


def _read_numpy(path: Path, tensors: Sequence[Tensor]) -> Mapping[str, Array]:
    used = {"x", "y", "is_test", *(f"input{index}" for index in range(len(tensors)))}
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"input0": loaded}
            return {key: loaded[key] if key in used else np.empty(0) for key in loaded}
    except _DAMAGE as error:
        raise RequestError(
            "damaged, or holds Python objects, which are never unpickled; "
            "save arrays of numbers with np.save or np.savez"
        ) from error


def _read_raw(path: Path, tensors: Sequence[Tensor]) -> Mapping[str, Array]:
    """Each sample is the bytes of its inputs, one after another."""
    sample = np.dtype(
        [(f"input{i}", tensor.dtype.newbyteorder("<"), (tensor.size,)) for i, tensor in enumerate(tensors)]
    )
    data = path.read_bytes()
    if len(data) % sample.itemsize:
        types = " and ".join(f"{tensor.size} {tensor.dtype}" for tensor in tensors)
        raise RequestError(f"expected a multiple of {sample.itemsize} bytes ({types} a sample), found {len(data)}")
    records = np.frombuffer(data, sample)
    return {name: records[name] for name in sample.names or ()}


_READERS = {
    **dict.fromkeys((".npz", ".npy"), _read_numpy),
    **dict.fromkeys((".bin", ".raw"), _read_raw),
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_csv),
    **dict.fromkeys(IMAGE_SUFFIXES, read_images),
}
SAMPLE_SUFFIXES = tuple(_READERS)
