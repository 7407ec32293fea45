"""The tuned kernels from samples to bands, each on the shapes and values at which it changes its way."""

import numpy as np
import pytest

from tests.support.kernel_bench import Bench
from tests.support.nodes import node, tensor
from tests.support.payloads import WARNINGS
from tests.support.targets import check_graph
from tinyq.devices.opener import open_device
from tinyq.graph import Graph
from tinyq.ops.signal.fft import RealFft
from tinyq.ops.signal.spectrum import AutoScale, Band, BandSums, Energy

TARGETS = ["cortex-m4", "cortex-m7", "d45", "rv32imac"]
# Lengths that start with either radix or outreach an offset, with padding that leaves out every number of legs.
FFTS = [(4, 4), (8, 2), (16, 10), (32, 32), (64, 4), (128, 50), (256, 200), (512, 480), (4096, 4000), (16384, 9000)]


def hard_frames(rng, count, size):
    """Noise, full-scale patterns, and full-scale tones, whose sums come nearest to wrapping."""
    tones = np.sin(np.outer(rng.integers(size, size=count), np.arange(size)) * np.pi / size + rng.random((count, 1)))
    kinds = rng.integers(-32768, 32768, (count, size)), rng.choice([-32768, 32767], (count, size))
    return np.concatenate([*kinds, np.where(tones < 0, -32768, 32767)]).astype(np.int16)


@pytest.mark.parametrize("target", TARGETS)
def test_transforms_energies_and_bands(target):
    rng = np.random.default_rng(0)
    bench = Bench(target, rng)

    def add(op, values, width, dtype):
        (kernel,) = bench.offers(
            own := node(op, [tensor(values.shape, values.dtype)], tensor((len(values), width), dtype))
        )
        bench.add(own, kernel, [range(1), range(1, len(values))], [values])

    for length, size in FFTS:
        add(RealFft(length, np.dtype(np.int16)), hard_frames(rng, 1 + 600 // length, size), length + 2, np.int16)
    for count in (1, 8, 29):
        add(Energy(), hard_frames(rng, 2, 2 * count), count, np.uint32)
    bands = [
        Band(min(start, 20 - size), rng.integers(2**16, size=size)) for start in (0, 5, 20) for size in (1, 4, 7, 20)
    ]
    for chosen in (bands, bands[-1:]):
        add(BandSums(tuple(chosen)), hard_frames(rng, 2, 40).view(np.uint32), len(chosen), np.uint64)
    with open_device(bench.payload(), cflags=WARNINGS, check_alignment=True) as device:
        for trial in bench.trials:
            trial.run(device)


@pytest.mark.parametrize("target", TARGETS)
def test_scaling_by_the_peak(target):
    """One sample in each place decides the shift: at a power of two, just below, or the lowest of all."""
    rng, peaks = (
        np.random.default_rng(0),
        [0, -32768, *(s * (2**k - d) for k in range(15) for d in (0, 1) for s in (1, -1))],
    )
    frames = (rng.uniform(-1, 1, (len(peaks), 38)) * np.abs(peaks)[:, None] / 3).astype(np.int16)
    frames[np.arange(len(peaks)), (np.arange(len(peaks)) + 10) % 38] = peaks
    x = tensor([38], np.int16)
    nodes = [node(AutoScale(restarts), [x], tensor([38], np.int16), tensor([], np.int32)) for restarts in (False, True)]
    graph = Graph(tuple(nodes), (x,), tuple(output for each in nodes for output in each.outputs))
    program = check_graph(graph, target, [frames], check_alignment=True)
    assert {kernel.name for kernel in program.routines["run"].plan.kernels.values()} == {"tuned auto scale"}


@pytest.mark.parametrize(
    ("op", "source", "result"),
    [
        (RealFft(40, np.dtype(np.int16)), tensor([40], np.int16), tensor([42], np.int16)),
        (RealFft(16, np.dtype(np.int16)), tensor([15], np.int16), tensor([18], np.int16)),
        (BandSums((Band(0, np.array([1, -1])),)), tensor([8], np.uint32), tensor([1], np.uint64)),
        (BandSums((Band(0, np.array([1, 1])),)), tensor([3], np.uint32), tensor([1], np.uint64)),
    ],
)
def test_what_the_loops_cannot_do_is_left_to_plain_c(op, source, result):
    assert Bench("cortex-m4", None).offers(node(op, [source], result)) == []
