"""Layers that pick elements by their positions, which may be computed at run time.

The interpreters stop at an index outside its axis. Here one that is computed at run time gives the nearest end.
"""

import math
from collections.abc import Sequence

import numpy as np

from tinyq.formula.expression import Expr, clamp, lookup, select
from tinyq.graph import Tensor
from tinyq.layers.blockers import require
from tinyq.layers.builder import LARGEST_FOLD, Builder, Output, resolve_axis
from tinyq.layers.movement import take_along_axes, with_axis
from tinyq.ops.indexing import Pick, TopK
from tinyq.ops.movement import c_order_strides


def _require_indices(indices: Tensor) -> None:
    require(indices.dtype in (np.int16, np.int32, np.int64), "indices are int16, int32 or int64", indices.dtype)


def _inside(index: Expr, size: int) -> Expr:
    return clamp(index if index.dtype == np.int64 else index.cast(np.int32), 0, size - 1).cast(np.int32)


def _pick_runs(b: Builder, source: Tensor, places: Tensor, output: Tensor) -> Tensor:
    """The source is cut into runs, so that those at `places` make up the output."""
    inner = output.size // places.size
    return b.emit(Pick(1, source.size // inner, inner), [source, places], output)


def gather(b: Builder, source: Tensor, picks: Tensor, wanted: Output, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """The first `batch_dims` axes of the source and of the indices go together."""
    _require_indices(picks)
    axis, shared = resolve_axis(axis, len(source.shape)), batch_dims + len(picks.shape) * (batch_dims < 0)
    fits = 0 <= shared <= min(axis, len(picks.shape)) and picks.shape[:shared] == source.shape[:shared]
    require(fits, f"the source and the indices share {batch_dims} axes", f"{source} and {picks}")
    output = b.output(wanted, with_axis(source.shape, axis, *picks.shape[shared:]), source)
    batch, outer, size = math.prod(source.shape[:shared]), math.prod(source.shape[:axis]), source.shape[axis]
    if picks.data is not None:
        low, high = picks.data.min(), picks.data.max()
        require(low >= 0 and high < size, f"indices lie within an axis of {size}", f"{low} to {high}")
        if batch == 1 and picks.size <= LARGEST_FOLD:
            return take_along_axes(b, source, {axis: picks.data.ravel().tolist()}, output)
    if source.data is not None and source.size == size <= LARGEST_FOLD and output.shape == picks.shape:
        table = source.data.ravel()  # as a formula, it can merge with those that made the indices
        return b.map(lambda index: lookup(table, _inside(index, size)), [picks], output)
    if batch == 1:
        return b.emit(Pick(outer, size, source.size // outer // size), [source, picks], output)
    starts = b.constant("starts", np.arange(0, outer * size, size, dtype=np.int32).reshape(batch, -1, 1))
    picks = b.reshape(picks, (batch, 1, picks.size // batch))
    places = b.temporary("places", (batch, outer // batch, picks.shape[2]), np.int32)
    return _pick_runs(b, source, b.map(lambda i, start: _inside(i, size) + start, [picks, starts], places), output)


def gather_nd(b: Builder, source: Tensor, picks: Tensor, wanted: Output) -> Tensor:
    """The indices' last axis holds a position along each of the source's first axes."""
    _require_indices(picks)
    require(picks.shape and picks.shape[-1] <= len(source.shape), f"an index names axes of {source}", picks)
    *leading, depth = picks.shape
    output, sizes = b.output(wanted, (*leading, *source.shape[depth:]), source), source.shape[:depth]
    columns = [b.slice(picks, {len(leading): range(axis, axis + 1)}) for axis in range(depth)]

    def place(*indices: Expr) -> Expr:
        first, *others = (
            _inside(i, n) * step for i, n, step in zip(indices, sizes, c_order_strides(sizes), strict=True)
        )
        return sum(others, first)

    return _pick_runs(b, source, b.map(place, columns, b.temporary("places", columns[0].shape, np.int32)), output)


def reverse_sequence(
    b: Builder, source: Tensor, lengths: Tensor, wanted: Output, *, seq_dim: int, batch_dim: int
) -> Tensor:
    """Reverses the first steps of each sequence in a batch: as many as its length."""
    _require_indices(lengths)
    time, batch = (resolve_axis(axis, len(source.shape)) for axis in (seq_dim, batch_dim))
    require(time != batch and lengths.shape == (source.shape[batch],), "each sequence has a length", lengths)
    output, runs = b.output(wanted, source.shape, source), source.shape[: max(time, batch) + 1]

    def along(axis: int) -> list[int]:
        return [size if own == axis else 1 for own, size in enumerate(runs)]

    def place(length: Expr, step: Expr, own: Expr) -> Expr:
        end = _inside(length, runs[time] + 1)
        return select(step < end, own + (end - 1 - step * 2) * c_order_strides(runs)[time], own)

    steps = b.constant("steps", np.arange(runs[time], dtype=np.int32).reshape(along(time)))
    unmoved = b.constant("runs", np.arange(math.prod(runs), dtype=np.int32).reshape(runs))
    places = b.map(place, [b.reshape(lengths, along(batch)), steps, unmoved], b.temporary("places", runs, np.int32))
    return _pick_runs(b, source, places, output)


def top_k(b: Builder, source: Tensor, count: int, wanted: Sequence[Output]) -> list[Tensor]:
    """The largest values along the last axis, and their positions."""
    require(source.shape and 0 < count <= source.shape[-1], f"k is at most the last axis of {source}", count)
    shape = (*source.shape[:-1], count)
    outputs = [b.output(wanted[0], shape, source), b.output(wanted[1], shape)]
    _require_indices(outputs[1])
    return b.emit_several(TopK(source.shape[-1], count), [source], outputs)
