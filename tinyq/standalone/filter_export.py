"""Filters as C: a back end's kernel fills a band of accumulators, and the formula requantizes it."""

import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from tinyq.backends import candidates
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.text import loop
from tinyq.codegen.unit import Unit
from tinyq.errors import RequestError
from tinyq.graph import Array, Node, Shape
from tinyq.ops.convolution import Filter
from tinyq.standalone.checks import require_integer
from tinyq.standalone.export import INVALID, EntryPoint, Standalone, Trial, refuse_if
from tinyq.standalone.filters import AXES, FilterLayer, filter_layer, pair, require_axes
from tinyq.standalone.loops import Mask, element_function, scale_test
from tinyq.standalone.stimuli import mask_buffer, noise, null_trials
from tinyq.targets import Target

_BAND_BYTES = 4096  # of accumulators, unless one row is larger
_MOST_ELEMENTS = 1 << 24
_EXAMPLE_SHAPES = {"conv": (8, 8, 8), "depthwise": (8, 8, 8), "dense": (64,)}
_STORED = ("weights", "bias", "scales")


def _read_stored(path: str | os.PathLike[str]) -> list[Array]:
    try:
        with np.load(path) as archive:
            return [archive[key] for key in _STORED]
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise RequestError(f"cannot read {path}: {error}; give an .npz file of {', '.join(_STORED)}") from error


def _weight_shape(kind: str, channels: int, filters: int | None, window: Any) -> Shape:
    filters = channels if filters is None else filters
    require_integer("the number of filters", filters, 1)
    taps = pair("the window", 3 if window is None else window)
    shape = {"conv": (filters, *taps, channels), "depthwise": (1, *taps, filters), "dense": (filters, channels)}[kind]
    require_integer("the number of weights", int(np.prod(shape, dtype=object)), 1, _MOST_ELEMENTS)
    return shape


def export(
    name: str,
    target: Target,
    kind: str,
    mask: Mask,
    *,
    shape: Sequence[int] | None = None,
    filters: int | None = None,
    window: Sequence[int] | None = None,
    weights: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Standalone:
    """With a file of `weights`, they are built in, and a tuned kernel can pack them. Otherwise they are arguments."""
    shape = _EXAMPLE_SHAPES[kind] if shape is None else tuple(shape)
    shape = (1, *shape) if kind == "dense" and len(shape) == 1 else shape
    require_axes("the input", shape, AXES[kind][0])
    require_integer("the number of inputs", int(np.prod(shape, dtype=object)), 1, _MOST_ELEMENTS)
    if weights is None:
        largest_scale = np.finfo(np.float32).max  # so that the code allows for any
        stored: list[Any] = [np.zeros(_weight_shape(kind, shape[-1], filters, window), np.int8), 0, largest_scale]
    elif filters is None and window is None:
        stored = _read_stored(weights)
    else:
        raise RequestError("the file of weights sets the filters and the window; leave out --filters and --window")

    def make_layer(weights: Array, bias: Array, scales: Array) -> FilterLayer:
        return filter_layer(kind, shape, weights, bias, scales, **options)

    layer, unit = make_layer(*stored), Unit(name)
    node = layer.node
    filter_count = node.output.shape[-1]
    if weights is None:
        node = replace(node, inputs=tuple(replace(tensor, data=None) for tensor in node.inputs))
        parameters = ["const int8_t *weights", "const int32_t *bias", "const float *scales"]
        preamble = f"for (size_t c = 0; c < {filter_count}; c++)\n    {refuse_if(f'!{scale_test(unit)}(scales[c])')}"
    else:
        parameters, preamble = [], f"const float *const scales = {unit.constant('scales', layer.scales)};"
    parameters = ["const int8_t *input", *parameters, "int8_t *output", *mask.parameters, "void *scratch"]
    aligned = ["input", *(["weights"] if weights is None else []), "scratch"]

    row_bytes = node.output.nbytes // node.row_count
    band_rows = min(max(_BAND_BYTES // row_bytes, 1), node.row_count)
    bands = [range(first, min(first + band_rows, node.row_count)) for first in range(0, node.row_count, band_rows)]
    kernel = min(candidates(node, target), key=lambda offer: offer.cycles(band_rows))
    scratch_bytes = band_rows * row_bytes + max(kernel.scratch_bytes(len(band)) for band in bands)
    body = [
        refuse_if(*(f"!{parameter.rpartition('*')[2]}" for parameter in parameters)),
        refuse_if(*(f"(uintptr_t){pointer} % 4" for pointer in aligned)),
        preamble,
        "int32_t *const sums = (int32_t *)scratch;",
        "size_t done = 0;",
        *_band_loops(unit, node, kernel, bands, lambda rows: _requantize(unit, layer, mask, rows)),
        "return 0;",
    ]
    limits = layer.requantization
    op = node.op
    assert isinstance(op, Filter)
    comment = f"""From int8{list(shape)} to int8{list(node.output.shape[1 :: 2 if kind == "dense" else 1])}, with
        {"built-in " * (weights is not None)}weights int8{list(np.shape(stored[0]))} and a bias and a scale for each
        output channel: round((bias + sum(weight * (input {-op.input_zero_point:+}))) * scale) {limits.zero_point:+},
        clamped to [{limits.low}, {limits.high}]. {mask.comment} Align {" and ".join(aligned)} to 4 bytes. No two
        arrays may overlap. Returns 0, or {INVALID} for a null or misaligned pointer or a scale that is zero or not
        finite."""
    macros = {"INPUT_BYTES": node.inputs[0].size, "OUTPUT_BYTES": node.output.size, "SCRATCH_BYTES": scratch_bytes}
    if mask is not Mask.NONE:
        macros["MASK_BYTES"] = mask.pack(np.zeros(node.output.size, bool)).size
    return Standalone(
        unit,
        [EntryPoint(name, parameters, comment, "\n".join(body))],
        lambda: _trials(layer, stored[0].shape, make_layer if weights is None else None, mask, scratch_bytes),
        f"{kernel.name}, then float32 requantization",
        macros,
    )


def _requantize(unit: Unit, layer: FilterLayer, mask: Mask, rows: int) -> str:
    _, _, columns, filters = layer.node.output.shape
    store = mask.store(f"{element_function(unit, layer.formula(mask))}(sums[i + c], scales[c]", "done")
    channels = loop(f"size_t c = 0; c < {filters}; c++, done++", store)
    return loop(f"size_t i = 0; i < {rows * columns * filters}; i += {filters}", channels)


def _band_loops(
    unit: Unit, node: Node, kernel: Kernel, bands: list[range], finish: Callable[[int], str]
) -> Iterator[str]:
    """Neighbouring bands that make the same call, and move through the input evenly, share a loop."""
    assert isinstance(node.op, Filter)
    use = node.op.window.y.row_use
    input_row_bytes = node.inputs[0].size // use.rows
    scratch = f"((uint8_t *)scratch + {node.output.nbytes // node.row_count * len(bands[0])})"

    def operand(index: int) -> str:
        tensor = node.inputs[index]
        if tensor.data is not None:
            return unit.constant(tensor.name, tensor.data)
        return tensor.name if index else "(input + offset)"

    def work(band: range) -> tuple[str, int]:
        statements = kernel.emit(unit, Call(band, operand, lambda index: "sums", scratch))
        return f"{statements}\n{finish(len(band))}", use.span(band).start - band.start * use.stride

    step = len(bands[0]) * use.stride * input_row_bytes
    for (text, _), group in groupby(bands, work):
        alike = list(group)
        first = use.span(alike[0]).start * input_row_bytes
        head = f"size_t offset = {first}; offset < {first + len(alike) * step}; offset += {step}"
        yield loop(head, text)


def _trials(
    layer: FilterLayer,
    weight_shape: Shape,
    make_layer: Callable[[Array, Array, Array], FilterLayer] | None,
    mask: Mask,
    scratch_bytes: int,
) -> Iterator[Trial]:
    """`make_layer` is given where the weights are arguments."""
    random = np.random.default_rng(0)
    image, weights, bias = layer.node.inputs
    usual = 1 / (80 * (weights.size / bias.size) ** 0.5)  # so that some of the results are clamped
    # Tiny weights with scales of a half put many results on ties.
    for shift, choices in ((0, [usual, 1.7 * usual]), (7, [0.5]), (0, [-usual, 1e30, -1e38, 1e-40])) * 2:
        stored = []
        if make_layer:
            stored = [
                noise(random, weight_shape, np.int8) >> shift,
                random.integers(-9999, 9999, bias.size, np.int32) >> shift,
                random.choice(np.array(choices, np.float32), bias.size),
            ]
            layer = make_layer(*stored)
        x = noise(random, image.shape, np.int8)
        y, kept = layer.evaluate(x)
        masks, results = mask_buffer(random, mask, kept)
        arguments = [x, *stored, noise(random, y.shape, np.int8), *masks, noise(random, scratch_bytes, np.int8)]
        yield Trial(arguments, {"output": y, **results})
    yield from null_trials(arguments)
    if make_layer:
        yield Trial([*arguments[:3], np.zeros(bias.size, np.float32), *arguments[4:]], returns=INVALID)
