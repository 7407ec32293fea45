"""Random copies, concatenations, pads, transposes and gathers on the tuned loops, band by band."""

import math

import numpy as np
import pytest

from tests.support.kernel_bench import Bench, make_node, pick
from tests.support.targets import WARNINGS
from tinyq.devices.opener import open_device
from tinyq.graph import Tensor
from tinyq.ops.movement import Concatenate, Pad, Reshape, Strided, Take, c_order_strides


def random_source(rng):
    shape = pick(rng, 1, 2, 5, 9), pick(rng, 1, 3, 4, 12), pick(rng, 1, 2, 3, 6, 8, 36, 70, 700)
    return Tensor("x", shape, np.dtype(pick(rng, "int8", "int8", "int8", "int16", "int32", "int64")))


def reshape(rng, x):
    return make_node(Reshape(), [x], (x.size,), x.dtype)


def strided(rng, x):
    picks = [range(size)[:: pick(rng, 1, 1, 1, 2, -1)] for size in x.shape]
    picks = [own[rng.integers(len(own)) * pick(rng, 0, 1) :] for own in picks]
    axes = list(zip(picks, c_order_strides(x.shape), strict=True))
    axes = [axes[k] for k in pick(rng, range(3), rng.permutation(3))]
    shape = tuple(len(own) for own, _ in axes)
    op = Strided(sum(own[0] * stride for own, stride in axes), shape, tuple(own.step * stride for own, stride in axes))
    return make_node(op, [x], shape, x.dtype)


def concatenate(rng, x):
    axis, extra = rng.integers(3), pick(rng, 1, 4, 7)
    other, joined = ((*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in (extra, x.shape[axis] + extra))
    return make_node(Concatenate(math.prod(x.shape[:axis])), [x, Tensor("z", other, x.dtype)], joined, x.dtype)


def pad(rng, x):
    widths = tuple(pick(rng, (0, 0), (1, 1), (0, 3), (4, 2)) for _ in x.shape)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    return make_node(Pad(widths, -7), [x], shape, x.dtype)


def take(rng, x):
    axis = int(rng.integers(3))
    every = np.arange(x.shape[axis])
    indices = pick(rng, every.repeat(2), every.repeat(3), np.pad(every, 2, "reflect"), np.tile(every, 2), every[-1:])
    shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
    return make_node(Take(axis, tuple(indices.tolist())), [x], shape, x.dtype)


@pytest.mark.parametrize("target", ["d45", "cortex-m4", "cortex-m7"])
def test_every_band_equals_the_reference_and_risc_v_stays_aligned(target):
    bench = Bench(target, np.random.default_rng(len(target) + ord(target[-1])))
    for make in (reshape, strided, strided, concatenate, pad, take) * 12:
        bench.add_any_offer(make(bench.rng, random_source(bench.rng)))
    assert len(bench.trials) > 66
    for run in range(1, 33):  # every way to end one
        x = Tensor("x", (2, 32), np.dtype("int8"))
        bench.add_any_offer(make_node(Strided(0, (2, run), (32, 1)), [x], (2, run)))
        bench.add_any_offer(make_node(Pad(((0, run),), 5), [Tensor("x", (4,), x.dtype)], (4 + run,)))
    with open_device(bench.payload(), cflags=(*WARNINGS, "-O0"), check_alignment=target == "d45") as device:
        for trial in bench.trials:
            trial.run(device)
