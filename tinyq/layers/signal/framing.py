"""Layers that remember earlier samples, to cut a stream into frames or to join frames into one."""

import math
from dataclasses import replace

import numpy as np

from tinyq.formula.expression import Expr, clamp, select
from tinyq.graph import Tensor
from tinyq.integers import ceil_div, round_up
from tinyq.layers.blockers import require
from tinyq.layers.builder import Builder, Output
from tinyq.ops.movement import Concatenate, Pad, Reshape, Strided

_FLAG = Output(np.dtype(np.uint8))


def _countdown(b: Builder, first: int, period: int, wanted: Output) -> Tensor:
    """A flag that is set in run number `first`, counted from 1, and then in every `period`th."""
    left = replace(b.temporary("countdown", (), np.int32), initial=np.array(first, np.int32))
    flag = b.output(wanted, ())
    require(flag.dtype == np.uint8, "the second output is a bool", flag.dtype)
    return b.map_several(lambda n: [(n < 2).cast(np.uint8), select(n < 2, period, n - 1)], [left], [flag, left])[0]


def _streams(b: Builder, source: Tensor) -> Tensor:
    require(source.shape, "the input has an axis of samples", "a scalar")
    return b.reshape(source, (math.prod(source.shape[:-1]), source.shape[-1]))


def _after(b: Builder, past: Tensor, fresh: Tensor) -> Tensor:
    """Each stream's past and then its fresh samples."""
    count, total = fresh.shape[0], past.shape[1] + fresh.shape[1]
    return b.emit(Concatenate(count), [past, fresh], b.temporary_like("joined", (count, total), fresh))


def _with_history(b: Builder, source: Tensor, length: int) -> Tensor:
    """Each stream's samples, after the `length` that came before them."""
    fresh = _streams(b, source)
    if not length:
        return fresh
    history = _zeros(b, "history", (fresh.shape[0], length), source)
    joined = _after(b, history, fresh)
    b.slice(joined, {1: range(fresh.shape[1], joined.shape[1])}, history)
    return joined


def _zeros(b: Builder, name: str, shape: tuple[int, int], like: Tensor) -> Tensor:
    return replace(b.temporary_like(name, shape, like), initial=np.zeros(shape, like.dtype))


def framer(
    b: Builder, source: Tensor, wanted: Output, valid: Output = _FLAG, *, size: int, step: int, prefill: bool = False
) -> tuple[Tensor, Tensor]:
    """A frame for every `step` samples, and whether all are whole. With `prefill`, the stream starts with zeros."""
    require(step >= 1 and size >= (step if prefill else 1), "a frame is at least a step long", f"{size} and {step}")
    require(source.shape and source.shape[-1] % step == 0, f"the input is whole steps of {step} samples", source)
    count, history = source.shape[-1] // step, (size if prefill else round_up(size, step)) - step
    joined = _with_history(b, source, history)
    op = Strided(0, (joined.shape[0], count, size), (joined.shape[1], step, 1))
    frames = b.emit(op, [joined], b.output(wanted, (*source.shape[:-1], count, size), source))
    return frames, _countdown(b, 1 if prefill else 1 + ceil_div(history, source.shape[-1]), 1, valid)


def delay(b: Builder, source: Tensor, wanted: Output, *, delay_length: int) -> Tensor:
    require(delay_length >= 0, "a delay is not negative", delay_length)
    joined = _with_history(b, source, delay_length)
    return b.slice(joined, {1: range(source.shape[-1])}, b.output(wanted, source.shape, source))


def stacker(
    b: Builder, source: Tensor, wanted: Output, valid: Output, *, left: int, right: int, step: int
) -> tuple[Tensor, Tensor]:
    """Every `step`th row between its neighbours, and whether this run gives one. The first row fills the past."""
    fits = min(left, right) >= 0 and 1 <= step <= left + right + 1
    require(fits, "the step is at most the number of rows stacked", f"{step}, with {left} left and {right} right")
    stacked = row = b.reshape(source, (1, source.size))
    if left + right:
        history = _zeros(b, "history", (left + right, source.size), source)
        operands = [_countdown(b, 2, 1, _FLAG), history, row]
        past = b.temporary_like("past", history.shape, source)
        b.map(lambda started, old, new: select(started.equals(0), new, old), operands, past)
        stacked = _after(b, b.reshape(past, (1, past.size)), row)
        b.slice(stacked, {1: range(source.size, stacked.size)}, history)
    output = b.emit(Reshape(), [stacked], b.output(wanted, (stacked.size,), source))
    return output, _countdown(b, right + 1, step, valid)


def overlap_add(b: Builder, source: Tensor, wanted: Output, *, frame_step: int) -> Tensor:
    """Adds up frames that start `frame_step` samples apart, and gives the samples that no later frame reaches."""
    require(len(source.shape) >= 2, "the input has an axis of frames and one of samples", source)
    *outer, count, size = source.shape
    require(1 <= frame_step <= size, f"the step is at most a frame, {size}", frame_step)

    def add(x: Expr, y: Expr) -> Expr:
        return y + x if x.dtype.kind == "f" else clamp(x.cast(np.int32) + y.cast(np.int32), -(2**15), 2**15 - 1)

    streams = b.reshape(source, (math.prod(outer), count * size))
    shape = (streams.shape[0], size)
    pending, finished = _zeros(b, "pending", shape, source), []
    for index in range(count):
        frame = b.slice(streams, {1: range(index * size, (index + 1) * size)})
        total = b.map(add, [frame, pending], b.temporary_like("sum", shape, source))
        finished.append(b.slice(total, {1: range(frame_step)}))
        if frame_step < size:
            b.emit(Pad(((0, 0), (0, frame_step)), 0), [b.slice(total, {1: range(frame_step, size)})], pending)
    return b.emit(Concatenate(shape[0]), finished, b.output(wanted, (*outer, count * frame_step), source))
