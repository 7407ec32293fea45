"""Seeded data for the calls that prove a kernel."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinyq.graph import Array, Shape
from tinyq.standalone.export import INVALID, Trial
from tinyq.standalone.loops import Mask

TYPICAL_SIZE = 1024
_FLOAT = np.finfo(np.float32)
_MAGNITUDES = np.array([0, _FLOAT.smallest_subnormal, _FLOAT.tiny / 2, _FLOAT.tiny, 1, 3, _FLOAT.max, np.inf, np.nan])
SPECIAL_FLOATS = np.concatenate([_MAGNITUDES, -_MAGNITUDES]).astype(np.float32)


def noise(random: np.random.Generator, shape: int | Shape, dtype: DTypeLike) -> Array:
    """A quarter of it is zeros, infinities, subnormals and NaN, or the extremes of an integer type."""
    plain: Array
    if np.dtype(dtype).kind == "f":
        plain, special = random.standard_normal(shape) * 3, SPECIAL_FLOATS
    else:
        limits = np.iinfo(np.dtype(dtype).name)
        plain = random.integers(limits.min, limits.max, shape, endpoint=True)
        special = np.array([limits.min, -1, 0, limits.max])
    return np.where(random.random(shape) < 0.25, random.choice(special, shape), plain).astype(dtype)


def mask_buffer(random: np.random.Generator, mask: Mask, kept: Array) -> tuple[list[Array], dict[str, Array]]:
    """The argument that receives a mask, if there is one, and what it holds afterwards."""
    if mask is Mask.NONE:
        return [], {}
    after = mask.pack(kept).ravel()
    before = noise(random, after.shape, after.dtype)
    if mask is Mask.BITS and kept.size % 8:
        after[-1] |= int(before[-1]) >> kept.size % 8 << kept.size % 8
    return [before], {"mask": after}


def null_trials(arguments: Sequence[Any]) -> Iterator[Trial]:
    """A good call, with each of its pointers in turn made null."""
    for position, argument in enumerate(arguments):
        if isinstance(argument, np.ndarray) and argument.ndim:
            yield Trial([*arguments[:position], None, *arguments[position + 1 :]], returns=INVALID)
