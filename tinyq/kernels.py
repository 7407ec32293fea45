"""Single kernels as NumPy functions. `tinyq kernel NAME` writes each as C, from the same definition."""

from tinyq.standalone.addition import add_fpreq, add_fpreq_bitmask, add_fpreq_mask
from tinyq.standalone.clamping import clamp
from tinyq.standalone.clipping import clip
from tinyq.standalone.constants import (
    add_constant,
    div_constant,
    max_constant,
    min_constant,
    mul_constant,
    rdiv_constant,
    rsub_constant,
    sqrdiff_constant,
    sub_constant,
)
from tinyq.standalone.filters import (
    conv_fpreq,
    conv_fpreq_bitmask,
    conv_fpreq_mask,
    dense_fpreq,
    dense_fpreq_bitmask,
    dense_fpreq_mask,
    depthwise_fpreq,
    depthwise_fpreq_bitmask,
    depthwise_fpreq_mask,
)
from tinyq.standalone.gradients import apply_bitmask, apply_mask

__all__ = [
    "add_constant",
    "add_fpreq",
    "add_fpreq_bitmask",
    "add_fpreq_mask",
    "apply_bitmask",
    "apply_mask",
    "clamp",
    "clip",
    "conv_fpreq",
    "conv_fpreq_bitmask",
    "conv_fpreq_mask",
    "dense_fpreq",
    "dense_fpreq_bitmask",
    "dense_fpreq_mask",
    "depthwise_fpreq",
    "depthwise_fpreq_bitmask",
    "depthwise_fpreq_mask",
    "div_constant",
    "max_constant",
    "min_constant",
    "mul_constant",
    "rdiv_constant",
    "rsub_constant",
    "sqrdiff_constant",
    "sub_constant",
]
