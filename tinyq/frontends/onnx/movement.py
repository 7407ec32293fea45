"""Operators that move elements. Those that only reshape or transpose change the view, and add no step."""

import math
from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from tinyq.frontends.network import integers
from tinyq.frontends.onnx.filters import from_image, image
from tinyq.frontends.onnx.layout import View, laid_out, transposed
from tinyq.frontends.onnx.scope import Call, Known, Value, largest_view
from tinyq.graph import Array
from tinyq.integers import ceil_div
from tinyq.layers.blockers import REPLACE_LAYER, require
from tinyq.layers.builder import check_shape, resolve_axis
from tinyq.layers.movement import with_axis
from tinyq.ops.movement import padded


def shape_of(call: Call) -> Known:
    return Known(np.array(call.value().shape[call.get("start", 0) : call.get("end")], np.int64))


def size_of(call: Call) -> Known:
    return Known(np.array(math.prod(call.value().shape), np.int64))


def dropout(call: Call) -> Value:
    require(not call.array(2, "training_mode", False), "dropout is off", "training mode", "call model.eval() first")
    return call.value()


def reshape(call: Call) -> View:
    view, sizes = call.view(), call.integers(1, "new shape")
    copies_zeros = not call.get("allowzero")
    return view.reshaped([view.shape[axis] if not size and copies_zeros else size for axis, size in enumerate(sizes)])


def flatten(call: Call) -> View:
    view = call.view()
    return view.reshaped((math.prod(view.shape[: call.get("axis", 1)]), -1))


def squeeze(call: Call) -> View:
    view = call.view()
    return view.reshaped(view.places.squeeze(tuple(call.integers(1, "axes", ())) or None).shape)


def unsqueeze(call: Call) -> View:
    view = call.view()
    return view.reshaped(np.expand_dims(view.places, tuple(call.integers(1, "axes"))).shape)


def transpose(call: Call) -> View:
    return transposed(call.r, call.view(), call.get("perm", range(len(call.view().shape))[::-1]))


def _sliced(call: Call, ranges: Mapping[int, range]) -> View:
    view = call.view()
    axes = view.cheapest_axes()
    own = {axes.index(axis): picks for axis, picks in ranges.items()}
    return View.of(call.r.slice(laid_out(call.r, view, axes), own), axes)


def strided_slice(call: Call) -> View:
    shape, starts, ends = call.view().shape, call.integers(1, "starts"), call.integers(2, "ends")
    axes = [resolve_axis(axis, len(shape)) for axis in call.integers(3, "axes", range(len(starts)))]
    bounds = zip(axes, starts, ends, call.integers(4, "steps", [1] * len(starts)), strict=True)
    return _sliced(call, {axis: range(shape[axis])[start:end:step] for axis, start, end, step in bounds})


def split(call: Call) -> list[View]:
    axis = call.axis(0)
    size = call.view().shape[axis]
    sizes = call.integers(1, "split", [ceil_div(size, call.output_count)] * call.output_count)
    pairs = zip(sizes, accumulate(sizes), strict=True)
    return [_sliced(call, {axis: range(size)[end - length : end]}) for length, end in pairs]


def gather(call: Call) -> View:
    table, picks, axis = call.value(0), call.value(1), call.axis(0)
    shape = with_axis(table.shape, axis, *picks.shape)
    if isinstance(table, Known):
        inputs = [table.tensor(f"{call.r.layer.name}/table"), laid_out(call.r, call.view(1))]
        return View.of(call.r.add("GATHER", inputs, shape, axis=axis))
    indices = np.arange(table.shape[axis])[call.integers(1, "indices")]
    axes = table.cheapest_axes()
    source, own = laid_out(call.r, table, axes), axes.index(axis)
    return View.of(call.r.gather(source, own, indices.tolist()), axes).reshaped(shape)


def concatenate(call: Call) -> View:
    values = [value for value in call.inputs if value and math.prod(value.shape)]
    axes = largest_view(values).cheapest_axes()
    parts, own = [call.laid_out(value, axes) for value in values], axes.index(call.axis())
    return View.of(call.r.concatenate(parts, own), axes)


def expand(call: Call) -> View:
    view = call.view()
    shape = np.broadcast_shapes(view.shape, tuple(call.integers(1, "new shape")))
    if math.prod(shape) == view.tensor.size:
        return view.reshaped(shape)
    axes = view.with_rank(len(shape)).cheapest_axes()
    own = [shape[axis] for axis in axes]
    return View.of(call.r.add("BROADCAST_TO", [call.laid_out(view, axes), integers(own)], own), axes)


def pad(call: Call) -> View:
    view, pads, mode = call.view(), call.integers(1, "pads"), call.expect("mode", "constant", "reflect", "edge", "wrap")
    rank = len(view.shape)
    widths = np.zeros((rank, 2), np.int64)
    widths[call.integers(3, "axes", range(rank))] = np.reshape(pads, (2, -1)).T
    cuts = (-widths).clip(min=0).tolist()
    view = _sliced(call, {axis: range(first, view.shape[axis] - last) for axis, (first, last) in enumerate(cuts)})
    axes = view.cheapest_axes()
    tensor, own = laid_out(call.r, view, axes), widths.clip(min=0)[list(axes)].tolist()
    shape = padded(tensor.shape, own)
    check_shape(shape, tensor.dtype)
    if mode == "constant":
        fill, stored = float(call.array(2, "value", 0.0).sum()), call.view().stored
        return View.of(call.r.pad(tensor, own, (fill - stored.zero_point) * stored.scale if stored else fill), axes)
    if mode == "reflect":
        return View.of(call.r.add("MIRROR_PAD", [tensor, integers(own)], shape, mode="REFLECT"), axes)
    for axis in np.flatnonzero(np.any(own, axis=1)).tolist():
        tensor = call.r.gather(tensor, axis, np.pad(range(tensor.shape[axis]), own[axis], mode).tolist())
    return View.of(tensor, axes)


def depth_to_space(call: Call) -> View:
    view, block = call.view(), call.attributes["blocksize"]
    batch, _, rows, columns = view.shape
    if call.expect("mode", "DCR", "CRD") == "DCR":
        split, axes = (batch, block, block, -1, rows, columns), (0, 3, 4, 1, 5, 2)
    else:
        split, axes = (batch, -1, block, block, rows, columns), (0, 1, 4, 2, 5, 3)
    return transposed(call.r, view.reshaped(split), axes).reshaped((batch, -1, rows * block, columns * block))


def space_to_depth(call: Call) -> View:
    view, block = call.view(), call.attributes["blocksize"]
    batch, channels, rows, columns = view.shape
    split = view.reshaped((batch, channels, rows // block, block, columns // block, block))
    axes = (0, 3, 5, 1, 2, 4) if call.expect("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return transposed(call.r, split, axes).reshaped((batch, -1, rows // block, columns // block))


_COORDINATES = "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
_TIE = 1e-6  # a place this near to halfway between two pixels counts as halfway


def _nearest(call: Call, size: int, count: int, scale: float) -> list[int]:
    places: Array = np.arange(count, dtype=np.float32)  # which decides ties as onnxruntime does
    mode = call.get("coordinate_transformation_mode", _COORDINATES[0])
    if mode == "align_corners":
        places = places * (size - 1) / max(count - 1, 1)
    elif mode == "asymmetric":
        places = places / scale
    elif mode == "half_pixel" or count > 1:
        places = (places + 0.5) / scale - 0.5
    rules = {
        "round_prefer_floor": np.ceil(places - 0.5 - _TIE),
        "round_prefer_ceil": np.floor(places + 0.5 + _TIE),
        "floor": np.floor(places),
        "ceil": np.ceil(places),
    }
    return rules[call.expect("nearest_mode", *rules)].clip(0, size - 1).astype(int).tolist()


def resize(call: Call) -> View:
    coordinates = call.expect("coordinate_transformation_mode", *_COORDINATES)
    call.expect("antialias", 0)
    call.expect("keep_aspect_ratio_policy", "stretch")
    old, tensor = np.array(call.view().shape), image(call)
    axes, scales = list(call.get("axes", range(len(old)))), np.ones(len(old))
    if sizes := call.integers(3, "sizes", ()):
        scales[axes] = sizes / old[axes]
    else:
        scales[axes] = call.array(2, "scales")
    require((scales[:2] == 1).all(), "only rows and columns are resized", scales.tolist(), REPLACE_LAYER)
    factors = [1, *scales[2:].tolist()][-2:]
    exact = np.multiply(tensor.shape[1:3], factors)
    counts = (exact.round() if sizes else exact.astype(np.float32)).astype(int).tolist()  # in float32, 10 * 0.7 is 7
    shape = (tensor.shape[0], *counts, tensor.shape[3])
    check_shape(shape, tensor.dtype)
    if call.expect("mode", "nearest", "linear") == "linear":
        fits = np.allclose(exact, counts) and (coordinates != "pytorch_half_pixel" or min(counts[4 - len(old) :]) > 1)
        require(fits, "a linear resize gives a whole number of pixels, above 1", exact.tolist(), REPLACE_LAYER)
        options = {"align_corners": coordinates == "align_corners", "half_pixel_centers": "half" in coordinates}
        return from_image(call, call.r.add("RESIZE_BILINEAR", [tensor, integers(counts)], shape, None, **options))
    sides = list(zip(tensor.shape[1:3], counts, factors, strict=True))
    picks = [_nearest(call, *side) for side in sides]
    if picks == [np.arange(size).repeat(ceil_div(count, size)).tolist() for size, count, _ in sides]:
        return from_image(call, call.r.add("RESIZE_NEAREST_NEIGHBOR", [tensor, integers(counts)], shape))
    for axis, own in enumerate(picks, 1):
        tensor = call.r.gather(tensor, axis, own)
    return from_image(call, tensor)
