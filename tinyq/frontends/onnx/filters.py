"""Convolutions, pools and products of matrices. A sequence becomes an image of one row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinyq.frontends.network import floats
from tinyq.frontends.onnx.layout import View, channels_last, laid_out, transposed
from tinyq.frontends.onnx.scope import Call, Known
from tinyq.graph import Array, Tensor
from tinyq.integers import ceil_div
from tinyq.layers.blockers import REPLACE_LAYER, require
from tinyq.layers.scaling import LARGEST_FLOAT

Pair = tuple[int, int]


def image(call: Call) -> Tensor:
    view = call.view()
    require(len(view.shape) in (3, 4), "the input is a sequence or an image", list(view.shape), REPLACE_LAYER)
    return laid_out(call.r, view.reshaped(_with_rows(view.shape)), channels_last(4))


def from_image(call: Call, tensor: Tensor) -> View:
    view = View.of(tensor, channels_last(4))
    return view if len(call.view().shape) == 4 else view.reshaped((*view.shape[:2], -1))


def _with_rows(shape: Sequence[int]) -> tuple[int, ...]:
    return (*shape[:2], 1, *shape[2:]) if len(shape) == 3 else tuple(shape)


def _pair(values: Sequence[int] | None, missing: int = 1) -> Pair:
    rows, columns = [missing, missing, *(values or ())][-2:]
    return rows, columns


def _halves(total: int, auto_pad: str = "SAME_UPPER") -> Pair:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _stated_pads(call: Call) -> list[Pair]:
    pads = call.get("pads", ()) if call.get("auto_pad", "NOTSET") == "NOTSET" else ()
    require(min(pads, default=0) >= 0, "pads are not negative", pads)
    return list(zip(_pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0), strict=True))


@dataclass(frozen=True)
class _Slide:
    """A window along one axis."""

    size: int
    reach: int
    stride: int
    pads: Pair
    count: int

    @property
    def used_pads(self) -> Pair:
        return self.pads[0], max(0, (self.count - 1) * self.stride + self.reach - self.size - self.pads[0])

    @property
    def is_same(self) -> bool:
        """Whether TFLite's SAME padding gives these windows."""
        return self.count == ceil_div(self.size, self.stride) and self.pads[0] == self.same_total // 2

    @property
    def same_total(self) -> int:
        return max(0, (ceil_div(self.size, self.stride) - 1) * self.stride + self.reach - self.size)

    def taps(self, with_pads: bool) -> Array:
        """How many positions each window's average is over."""
        low, high = (-self.pads[0], self.size + self.pads[1]) if with_pads else (0, self.size)
        starts = np.arange(self.count) * self.stride - self.pads[0]
        return np.minimum(starts + self.reach, high) - np.maximum(starts, low)


def _slides(call: Call, source: Tensor, kernel: Sequence[int]) -> list[_Slide]:
    slides, auto_pad = [], call.expect("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    settings = kernel, _pair(call.get("strides")), _pair(call.get("dilations"))
    require(np.min(settings) > 0, "kernel, stride and dilation are positive", settings)
    for size, pads, taps, stride, dilation in zip(source.shape[1:3], _stated_pads(call), *settings, strict=True):
        reach = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            pads = _halves(_Slide(size, reach, stride, pads, 0).same_total, auto_pad)
        room = size + sum(pads) - reach
        count = room // stride + 1
        if call.get("ceil_mode") and room % stride and count * stride < size + pads[0]:
            count += 1
        slides.append(_Slide(size, reach, stride, pads, count))
    return slides


def _windowed_step(
    call: Call, kind: str, inputs: Sequence[Tensor], slides: Sequence[_Slide], channels: int, **options: Any
) -> Tensor:
    """Padding that is not TFLite's SAME is a step of its own, which the passes fold back in."""
    (source, *others), (y, x) = inputs, slides
    widths = [(0, 0), y.used_pads, x.used_pads, (0, 0)]
    is_same = y.is_same and x.is_same and np.any(widths) and not call.get("count_include_pad")
    if not is_same:
        source = call.r.pad(source, widths, -LARGEST_FLOAT if kind == "MAX_POOL_2D" else 0)
    options |= {"padding": "SAME" if is_same else "VALID", "stride_h": y.stride, "stride_w": x.stride}
    return call.r.add(kind, [source, *others], (source.shape[0], y.count, x.count, channels), **options)


def _filters(call: Call) -> Known:
    weights = call.known(1, "weights")
    require(len(weights.shape) == len(call.view().shape), "the weights have the input's rank", list(weights.shape))
    return weights.moved(lambda array: array.reshape(_with_rows(array.shape)))


def _bias(call: Call, channels: int) -> Tensor:
    return floats(call.array(2, "bias", np.zeros(channels)).reshape(channels), f"{call.r.layer.name}/bias")


def convolution(call: Call) -> View:
    source, weights, name = image(call), _filters(call), f"{call.r.layer.name}/weights"
    (filters, depth, *kernel), groups = weights.shape, call.get("group", 1)
    fits = depth * groups == source.shape[3] and filters % groups == 0
    require(fits, "channels divide evenly into groups", f"{source.shape[3]} and weights {list(weights.shape)}")
    options = dict(zip(("dilation_h", "dilation_w"), _pair(call.get("dilations")), strict=True))
    if depth == 1 and groups > 1:
        kind, tensor = "DEPTHWISE_CONV_2D", weights.moved(lambda w: w.transpose(1, 2, 3, 0)).tensor(name, 3)
        options["depth_multiplier"] = filters // groups
    else:
        kind, tensor = "CONV_2D", weights.moved(lambda w: w.transpose(0, 2, 3, 1)).tensor(name, 0)
    inputs = [source, tensor, _bias(call, filters)]
    return from_image(call, _windowed_step(call, kind, inputs, _slides(call, source, kernel), filters, **options))


def transpose_convolution(call: Call) -> View:
    """Computes every position that a tap reaches, and crops; unless TFLite's SAME padding crops alike."""
    call.expect("group", 1)
    require(_pair(call.get("dilations")) == (1, 1), "dilations are 1", call.get("dilations"), REPLACE_LAYER)
    source, strides, auto_pad = image(call), _pair(call.get("strides")), call.get("auto_pad", "NOTSET")
    weights = _filters(call).moved(lambda w: w.transpose(1, 2, 3, 0)).tensor(f"{call.r.layer.name}/weights", 0)
    wholes, kept, is_same = [], [], True
    settings = _stated_pads(call), _pair(call.get("output_padding"), 0), _pair(call.get("output_shape"), 0)
    for size, taps, stride, pads, extra, asked in zip(
        source.shape[1:3], weights.shape[1:3], strides, *settings, strict=True
    ):
        whole = (size - 1) * stride + taps + extra
        if asked or auto_pad.startswith("SAME"):
            asked = asked or min(size * stride, whole)  # SAME only crops, as in onnx's shape inference
            whole = max(whole, asked)
            pads = _halves(whole - asked, auto_pad)
        kept.append(range(pads[0], whole - pads[1]))
        wholes.append(max(whole - extra, kept[-1].stop))
        is_same &= len(kept[-1]) == size * stride and taps >= stride and pads[0] == (taps - stride) // 2
    shape = (source.shape[0], *(map(len, kept) if is_same else wholes), weights.shape[0])
    inputs, padding = [source, weights, _bias(call, shape[3])], "SAME" if is_same else "VALID"
    result = call.r.add("TRANSPOSE_CONV", inputs, shape, padding=padding, stride_h=strides[0], stride_w=strides[1])
    return from_image(call, result if is_same else call.r.slice(result, dict(enumerate(kept, 1))))


def _pool(call: Call, kind: str) -> tuple[Tensor, list[_Slide]]:
    require(_pair(call.get("dilations")) == (1, 1), "dilations are 1", call.get("dilations"), REPLACE_LAYER)
    source, kernel = image(call), _pair(call.attributes["kernel_shape"])
    slides = _slides(call, source, kernel)
    return _windowed_step(call, kind, [source], slides, source.shape[3], filter_h=kernel[0], filter_w=kernel[1]), slides


def max_pool(call: Call) -> View:
    return from_image(call, _pool(call, "MAX_POOL_2D")[0])


def average_pool(call: Call, overhang_is_padding: bool = False) -> View:
    """With `ceil_mode` the last window may overhang the padding. Only onnxruntime's own operator counts those taps."""
    means, (y, x) = _pool(call, "AVERAGE_POOL_2D")
    with_pads = bool(call.get("count_include_pad"))
    counts_every_tap = call.r.steps[-1].options["padding"] == "VALID"
    if counts_every_tap and not (with_pads and overhang_is_padding):
        factors = y.reach * x.reach / np.outer(y.taps(with_pads), x.taps(with_pads)).clip(min=1)
        if (factors != 1).any():
            means = call.r.map("MUL", means, floats(factors[None, :, :, None]))
    return from_image(call, means)


def _dense(call: Call, view: View, weights: Known, bias: Tensor | None = None) -> View:
    """Weights are (units, depth). Where each row lies together in some order, the weights take that order."""
    units, depth = weights.shape
    require(view.shape[-1:] == (depth,), "the matrices can be multiplied", f"{list(view.shape)} and {[depth, units]}")
    places = view.places.reshape(-1, depth)
    rows, columns = np.divmod(places, depth)
    if (rows != rows[:, :1]).any() or (columns != columns[0]).any():
        return _dense(call, View.of(laid_out(call.r, view)), weights, bias)
    tensor = weights.moved(lambda w: w[:, np.argsort(columns[0])]).tensor(f"{call.r.layer.name}/weights", 0)
    source = view.tensor if view.tensor.shape[-1:] == (depth,) else call.r.reshape(view.tensor, places.shape)
    result = call.r.dense(source, tensor, bias)
    return View(result, (rows[:, :1] * units + np.arange(units, dtype=np.int32)).reshape(*view.shape[:-1], units))


def matmul(call: Call) -> View:
    left, right = call.value(0), call.value(1)
    if isinstance(right, Known) and len(right.shape) <= 2:
        product = _dense(call, call.view(), right.moved(lambda w: w.reshape(len(w), -1).T))
        return product if len(right.shape) == 2 else product.reshaped(product.shape[:-1])
    require(min(len(left.shape), len(right.shape)) >= 2, "both operands have 2 axes or more", "one", REPLACE_LAYER)
    rank = max(len(left.shape), len(right.shape))
    # The kernels read both operands along their last axis.
    first, second = call.laid_out(left, range(rank)), call.laid_out(right, (*range(rank - 2), rank - 1, rank - 2))
    shape = (*np.broadcast_shapes(first.shape[:-2], second.shape[:-2]), first.shape[-2], second.shape[-2])
    return View.of(call.r.add("BATCH_MATMUL", [first, second], shape, adj_y=True))


def gemm(call: Call) -> View:
    ranks = len(call.view().shape), len(call.value(1).shape)
    require(ranks == (2, 2), "both operands have 2 axes", ranks, REPLACE_LAYER)
    view = transposed(call.r, call.view(), (1, 0)) if call.get("transA") else call.view()
    alpha, weights = np.float32(call.get("alpha", 1)), call.known(1, "weights")
    weights = weights.moved(lambda w: w if call.get("transB") else w.T).times(alpha)
    offsets, units = call.array(2, "bias", 0.0) * np.float32(call.get("beta", 1)), weights.shape[0]
    if math.prod(offsets.shape[:-1]) == 1:
        bias = floats(np.broadcast_to(offsets.ravel(), units), f"{call.r.layer.name}/bias")
        return _dense(call, view, weights, bias)
    return View.of(call.r.map("ADD", laid_out(call.r, _dense(call, view, weights)), floats(offsets)))
