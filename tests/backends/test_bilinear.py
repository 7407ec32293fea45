"""Bilinear resampling, with coarse weights and with fine ones, on random bands."""

import numpy as np
import pytest

from tests.support.kernel_bench import INT8, Bench, make_node, pick
from tests.support.targets import WARNINGS
from tinyq.devices.opener import open_device
from tinyq.graph import Tensor
from tinyq.ops.resampling import ONE, Bilinear


def random_bilinear(rng):
    shape = pick(rng, 1, 1, 2), pick(rng, 1, 4, 6), pick(rng, 1, 3, 8), pick(rng, 1, 3, 4, 12, 28, 1100)
    counts = [int(size * pick(rng, 2, 2, 4, 8 if shape[3] < 20 else 2, 1.5, 0.7)) or 1 for size in shape[1:3]]
    centres = ((np.arange(n) + 0.5) * size / n - 0.5 for n, size in zip(counts, shape[1:3], strict=True))
    ys, xs = (
        tuple((c.clip(0, size - 1) * ONE).astype(int).tolist()) for c, size in zip(centres, shape[1:3], strict=True)
    )
    return make_node(Bilinear(ys, xs), [Tensor("x", shape, INT8)], (shape[0], *counts, shape[3]))


@pytest.mark.parametrize("target", ["d45", "rv32imac", "cortex-m4", "cortex-m7"])
def test_every_band_equals_the_reference(target):
    bench = Bench(target, np.random.default_rng(ord(target[-1])))
    for _ in range(24):
        bench.add_any_offer(random_bilinear(bench.rng))
    assert {trial.kernel.name for trial in bench.trials} == {"packed bilinear", "scalar bilinear"}
    with open_device(bench.payload(), cflags=WARNINGS, check_alignment="cortex" not in target) as device:
        for trial in bench.trials:
            trial.run(device)
