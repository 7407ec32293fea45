"""Follows channels, the positions along a tensor's last axis, through the steps that pass a gain on."""

from dataclasses import replace

import numpy as np

from tinyq.frontends.network import BELOW_ALL, SELECTIONS, Step, floats
from tinyq.graph import Array, Tensor
from tinyq.quantizer.tracing import run_step

_ALONG_PIXELS = ("MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_ALONG_AXES = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")


def channel_count(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.shape else 1


def is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f"


def carried(step: Step, marks: dict[Tensor, Array]) -> Array | None:
    """Given a mark other than 0 for each input channel, the marks that reach the output, as (rows, channels).

    Padding with zeros has the mark 0. A step that does more than pick or average values within a channel gives None.
    """
    constants = {tensor: tensor.data for tensor in step.inputs if tensor.data is not None and is_real(tensor)}
    if not all(map(is_real, step.variables)) or any(own.any() and own.min() > BELOW_ALL for own in constants.values()):
        return None
    if step.kind in _ALONG_AXES:
        axes = np.ravel(np.asarray(step.inputs[1].data)) % len(step.source.shape)
        return None if len(step.source.shape) - 1 in axes else marks[step.source][None]
    if step.kind in _ALONG_PIXELS:
        return marks[step.source][None] if step.activation in ("NONE", "RELU") else None
    if step.kind not in SELECTIONS:
        return None
    if constants:
        step = replace(step, inputs=tuple(floats(np.zeros(t.shape)) if t in constants else t for t in step.inputs))
    spread = {t: np.broadcast_to(marks[t].astype(np.float32), (1, *t.shape)) for t in step.variables}
    return run_step(step, spread).reshape(-1, channel_count(step.output))


def weight_matrices(step: Step) -> Array:
    """A filter's weights as (groups, outputs of a group, taps, inputs of a group)."""
    weights = np.asarray(step.inputs[1].data)
    weights = weights.swapaxes(0, 3) if step.kind == "DEPTHWISE_CONV_2D" else weights
    depth = weights.shape[-1]
    groups = 1 if step.kind == "FULLY_CONNECTED" else step.source.shape[-1] // depth
    return weights.reshape(groups, len(weights) // groups, -1, depth)


def as_weights(step: Step, matrices: Array) -> Array:
    """Undoes `weight_matrices`."""
    shape = step.inputs[1].shape
    return (matrices.reshape(shape[3], -1).T if step.kind == "DEPTHWISE_CONV_2D" else matrices).reshape(shape).copy()


def with_parameters(step: Step, matrices: Array, bias: Array) -> Step:
    source, old_weights, old_bias = step.inputs
    weights = floats(as_weights(step, matrices), old_weights.name)
    return replace(step, inputs=(source, weights, floats(bias.ravel(), old_bias.name)))


def after_affine(step: Step, gain: Array | float, offset: Array | float = 0) -> Step:
    """The filter whose sums are this one's times a gain plus an offset, each repeated along the channels."""
    matrices, bias = weight_matrices(step), np.asarray(step.inputs[2].data)
    gain, offset = np.resize(gain, bias.shape), np.resize(offset, bias.shape)
    return with_parameters(step, matrices * gain.reshape(len(matrices), -1, 1, 1), bias * gain + offset)


def before_affine(step: Step, gain: Array | float, offset: Array | float = 0) -> Step:
    """The filter that gives for x what this one gives for x * gain + offset. An offset rules out padding."""
    matrices = weight_matrices(step)
    gain, offset = (np.resize(own, (len(matrices), 1, 1, matrices.shape[3])) for own in (gain, offset))
    return with_parameters(step, matrices * gain, step.inputs[2].data + (matrices * offset).sum((2, 3)).ravel())
