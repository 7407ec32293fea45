"""What a sample file says about each sample: its class, and whether it is held out."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from tinyq.errors import RequestError
from tinyq.graph import Array

_MOST_CLASSES = 10**9
_YES, _NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no", "")


def class_labels(array: Array, count: int) -> tuple[Array | None, tuple[str, ...]]:
    """Class numbers and names, from numbers, words or one-hot rows. Other targets, as of a regression, give None."""
    if array.dtype.kind in "US":
        words = _words(_per_sample(array, count, "y"))
        if all(word.isdecimal() and len(word) < 10 for word in words):
            return np.array([int(word) for word in words], np.int64), ()
        return _number_words(words)
    if array.dtype.kind not in "biuf":
        raise RequestError(f"expected numbers or words in y, found {array.dtype}")
    if array.size > count and len(array) == count:
        rows = array.reshape(count, -1)
        one_hot = np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()
        return rows.argmax(axis=1) if one_hot else None, ()
    values = _per_sample(array, count, "y").astype(np.float64)
    is_class = (values >= 0) & (values < _MOST_CLASSES) & (values == np.floor(values))
    return values.astype(np.int64) if is_class.all() else None, ()


def held_out(array: Array, count: int) -> Array:
    marks = _per_sample(array, count, "is_test")
    if marks.dtype.kind in "biuf":
        return marks != 0
    words = [word.lower() for word in _words(marks)]
    if unknown := [word for word in words if word not in _YES + _NO]:
        raise RequestError(f"expected 1 or 0, true or false, or yes or no in is_test, found {unknown[0][:40]!r}")
    return np.isin(words, _YES)


def _per_sample(array: Array, count: int, key: str) -> Array:
    if array.size != count:
        raise RequestError(f"expected one value in {key} for each of {count} samples, found shape {list(array.shape)}")
    return array.reshape(count)


def _words(array: Array) -> list[str]:
    text = np.char.decode(array, "utf-8", "backslashreplace") if array.dtype.kind == "S" else array.astype(str)
    return text.tolist()


def _number_words(words: Sequence[str]) -> tuple[Array, tuple[str, ...]]:
    """Classes are numbered in sorted order, as Keras does. Spellings that differ only in case are one class."""
    keys = [unicodedata.normalize("NFKC", word).casefold() for word in words]
    spellings = dict(sorted(zip(keys, words, strict=True)))
    numbers = {key: number for number, key in enumerate(sorted(spellings, key=spellings.__getitem__))}
    return np.array([numbers[key] for key in keys], np.int64), tuple(spellings[key] for key in numbers)
