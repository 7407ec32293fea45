"""Keeps ONNX's order of axes apart from the order in memory, so that elements move only where a layer needs them to.

A `View` says where each element of an ONNX value lies in a tensor. Reshapes and transposes change only that. A
convolution asks for its input channels last, which costs nothing if another convolution wrote it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinyq.frontends.network import Recorder, as_transpose
from tinyq.graph import Array, Quantization, Shape, Tensor
from tinyq.ops.movement import with_rank

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Stored:
    """ONNX's integer type for a value, and what the integers stand for."""

    dtype: np.dtype
    scale: float
    zero_point: int

    @property
    def as_int8(self) -> Quantization:
        return Quantization((self.scale,), self.zero_point - 128 * (self.dtype == np.uint8))


@dataclass(frozen=True, eq=False)
class View:
    """The tensor holds real values, even where ONNX has `stored` integers."""

    tensor: Tensor
    places: Array  # of ONNX's shape: each element's index in the flat tensor
    stored: Stored | None = None

    @staticmethod
    def of(tensor: Tensor, axes: Sequence[int] | None = None) -> "View":
        """Axis i of the tensor is ONNX's axis `axes[i]`."""
        places = np.arange(tensor.size, dtype=np.int32).reshape(tensor.shape)
        return View(tensor, places if axes is None else places.transpose(np.argsort(axes).tolist()))

    @property
    def shape(self) -> Shape:
        return self.places.shape

    def reshaped(self, shape: Sequence[int]) -> "View":
        return replace(self, places=self.places.reshape(shape))

    def with_rank(self, rank: int) -> "View":
        return self.reshaped(with_rank(self.shape, rank))

    def lies_in(self, axes: Sequence[int]) -> bool:
        return np.array_equal(self.places.transpose(axes).ravel(), np.arange(self.tensor.size))

    def cheapest_axes(self) -> Axes:
        """An order of axes in which the elements already lie, if there is one."""
        rank = len(self.shape)
        usual = [axes for axes in (tuple(range(rank)), channels_last(rank)) if self.lies_in(axes)]
        if usual:
            return min(usual, key=lambda axes: tuple(self.shape[axis] for axis in axes) != self.tensor.shape)
        long = [axis for axis in range(rank) if self.shape[axis] > 1]
        by_stride = iter(sorted(long, key=lambda axis: -self.places.take(1, axis).flat[0]))
        axes = tuple(next(by_stride) if axis in long else axis for axis in range(rank))
        return axes if self.lies_in(axes) else channels_last(rank)


def channels_last(rank: int) -> Axes:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def port_axes(rank: int, is_turned: bool) -> Axes:
    """Those of an input or output, which `--layout nhwc` may turn to channels last."""
    return channels_last(rank) if is_turned else tuple(range(rank))


def transposed(r: Recorder, view: View, axes: Sequence[int]) -> View:
    """Elements move now only if one transpose could no longer put them in order later."""
    if as_transpose(view.places.transpose(axes)) is None:
        view = replace(View.of(laid_out(r, view)), stored=view.stored)
    return replace(view, places=view.places.transpose(axes))


def laid_out(r: Recorder, view: View, axes: Sequence[int] | None = None) -> Tensor:
    """A tensor of the value with its axes in this order; by default, in ONNX's."""
    if axes is not None:
        view = transposed(r, view, axes)
    shape, order = as_transpose(view.places) or (view.tensor.shape, ())
    if not order and not view.lies_in(range(len(view.shape))):
        raise ValueError("its axes are too many to transpose")
    tensor = r.transpose(r.reshape(view.tensor, shape), order) if len(order) > 1 else view.tensor
    return r.reshape(tensor, view.shape)
