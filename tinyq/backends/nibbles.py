"""Weights that fit four bits, two to a byte."""

import numpy as np

from tinyq.graph import Array


def fits_nibbles(weights: Array) -> bool:
    """Whether they are int4, whatever type the file gave them."""
    return bool(weights.dtype == np.int8 and weights.min() >= -8 and weights.max() <= 7)


def as_nibbles(high: Array, low: Array) -> Array:
    return high << 4 | low & 15
