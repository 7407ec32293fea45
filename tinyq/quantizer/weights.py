"""Rounds a filter's weights against its real inputs.

The filter is fitted by least squares, from the inputs that the quantized layers before it really give, to the float
model's own sums. That undoes some of their error. Then weights are rounded one input at a time, and those not yet
rounded make up for each error, as in GPTQ (Frantar et al., 2022). The bias takes the mean error that is left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinyq.frontends.network import Step, floats
from tinyq.graph import Array, Tensor
from tinyq.ops.float_filter import FloatFilter
from tinyq.quantizer.channels import weight_matrices
from tinyq.quantizer.tracing import lowered, run_step

_BLOCK = 1024  # inputs that are fitted together; the cost grows with its cube
_PATCH_ELEMENTS = 1 << 23
_FEWEST_ROWS = 2048
_DAMPING = 0.01
_ROUNDING_DOUBT, _FITTING_DOUBT = 0.3, 2.0  # a fit to few rows would learn their noise, which rounding does not see
_CLIPPINGS = np.linspace(1, 0.5, 11)


@dataclass(frozen=True)
class Rounded:
    steps: Array  # int8, shaped as `weight_matrices` gives them
    scales: Array  # for each output channel
    correction: Array  # to add to the bias


def _transposed_patches(step: Step, images: Array) -> Array:
    """Filters that each pick one tap's input give the patches themselves."""
    _, *kernel = step.inputs[1].shape
    size = int(np.prod(kernel))
    inputs = step.source, floats(np.eye(size).reshape(size, *kernel)), floats(np.zeros(size))
    output = Tensor("patches", (*step.output.shape[:3], size), step.output.dtype)
    picker = replace(step, inputs=inputs, output=output, options={**step.options, "activation": "NONE"})
    return run_step(picker, {step.source: images})


def _patches(step: Step, images: Array) -> Array:
    """What the filter multiplies, as (groups, rows, inputs). A large layer gets the same sample of rows each time."""
    groups, _, taps, depth = weight_matrices(step).shape
    most = max(_FEWEST_ROWS, _PATCH_ELEMENTS // (groups * taps * depth))
    if step.kind == "TRANSPOSE_CONV":
        some = images[: max(8, most // int(np.prod(step.output.shape[:3])))]
        return _transposed_patches(step, some).reshape(1, -1, taps * depth)
    window = next(node.op.window for node in lowered(step).nodes if isinstance(node.op, FloatFilter))
    views = list(window.tap_views(images.reshape(-1, window.y.size * window.x.size * window.channels), 0))
    count = int(np.prod(views[0].shape[:3]))
    rows = np.unravel_index(np.sort(np.random.default_rng(0).permutation(count)[:most]), views[0].shape[:3])
    patches = np.stack([view[rows] for view in views], axis=1).reshape(-1, taps, groups, depth)
    return patches.transpose(2, 0, 1, 3).reshape(groups, -1, taps * depth)


def _scales(weights: Array, spread: Array, highest: int) -> Array:
    """With few steps it pays to clip the largest weights."""
    largest = np.abs(weights).max(axis=2, keepdims=True).clip(min=1e-30) / highest
    if highest == 127:
        return largest

    def loss(scales: Array) -> Array:
        return (np.square(np.rint(weights / scales).clip(-highest, highest) * scales - weights) * spread).sum(axis=2)

    return largest * _CLIPPINGS[np.argmin([loss(largest * share) for share in _CLIPPINGS], axis=0)][..., None]


def _round_block(weights: Array, x: Array, errors: Array, scales: Array, highest: int) -> Array:
    """`errors` are what the sums lack. With few rows for the inputs, the covariances are trusted less."""
    rows, size = x.shape[1:]
    covariances = (x.swapaxes(1, 2) @ x).astype(float)
    powers = covariances.diagonal(axis1=1, axis2=2)
    mean = powers.mean(axis=1, keepdims=True) + 1e-20
    order = np.argsort(-(powers / mean).sum(axis=0), kind="stable")

    def damped(doubt: float) -> Array:
        return covariances + np.eye(size) * (mean * _DAMPING + (mean + powers) / 2 * doubt * size / rows)[:, None]

    inverse = np.linalg.inv(damped(_ROUNDING_DOUBT))
    changes = np.linalg.solve(damped(_FITTING_DOUBT), x.swapaxes(1, 2) @ errors)
    fitted = (weights + changes.swapaxes(1, 2))[:, :, order] / scales
    upper = np.linalg.cholesky(inverse[:, order][:, :, order]).swapaxes(1, 2)
    shares = upper / upper.diagonal(axis1=1, axis2=2)[:, :, None]
    steps, misses = np.empty_like(fitted), np.empty_like(fitted)
    for i in range(size):
        wanted = fitted[:, :, i] - (misses[:, :, :i] @ shares[:, :i, i, None])[:, :, 0]
        steps[:, :, i] = np.rint(wanted).clip(-highest, highest)
        misses[:, :, i] = wanted - steps[:, :, i]
    return steps[:, :, np.argsort(order)]


def round_weights(
    step: Step, exact: Sequence[Array], given: Sequence[Array], least_scales: Array, bits: int
) -> Rounded:
    """`exact` are the float model's inputs to the filter, and `given` the real values of the quantized ones.

    A loop's filter has one of each for every turn. With 8 bits its short rows share a scale, which saves flash.
    """
    matrices, highest = weight_matrices(step), 2 ** (bits - 1) - 1
    weights = matrices.reshape(*matrices.shape[:2], -1)
    x = _patches(step, np.concatenate(given))
    errors = (_patches(step, np.concatenate(exact)) - x) @ weights.swapaxes(1, 2)
    means, correction = x.mean(axis=1, keepdims=True, dtype=float), errors.mean(axis=1, keepdims=True, dtype=float)
    x, errors = x - means.astype(np.float32), errors - correction.astype(np.float32)
    spread = np.square(x).mean(axis=1, keepdims=True)
    scales = _scales(weights, spread + spread.mean() / 10 + 1e-20, highest)
    scales = np.maximum(scales, least_scales.reshape(scales.shape)).astype(np.float32)
    if len(exact) > 1 and bits == 8:
        scales = np.full_like(scales, scales.max())
    steps = np.empty(weights.shape, np.int8)
    for first in range(0, weights.shape[2], _BLOCK):
        block = np.s_[:, :, first : first + _BLOCK]
        steps[block] = _round_block(weights[block], x[block], errors, scales, highest)
        change = (steps[block] * scales - weights[block]).swapaxes(1, 2)
        errors, correction = errors - x[block] @ change, correction - means[block] @ change
    return Rounded(steps.reshape(matrices.shape), scales.ravel(), correction.ravel())
