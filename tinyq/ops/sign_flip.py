"""The boundary of a uint8 model, whose layers work in int8."""

import numpy as np

from tinyq.ops.elementwise import Lookup


class SignFlip(Lookup):
    """From a uint8 to the int8 that is 128 less, or back."""

    def __init__(self, input_dtype: np.dtype) -> None:
        flipped = np.arange(256, dtype=np.uint8) ^ 0x80
        super().__init__(flipped.view(np.int8) if input_dtype == np.uint8 else flipped, input_dtype)
