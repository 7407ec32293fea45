"""The filters that all layers share, and the code for firmware that keeps r9 to itself."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.backends.arm.test_arm_kernels import FAMILIES, random_dense, run
from tests.support import kernel_bench as nodes
from tinyq.backends.arm.dsp.compact import compact_kernels
from tinyq.targets import CORTEX_M4, CORTEX_M7, CORTEX_M55


class CompactBench(nodes.Bench):
    def offers(self, node):
        return list(compact_kernels(node, self.target))


@pytest.mark.parametrize("core", [CORTEX_M4, replace(CORTEX_M7, reserves_r9=True)], ids=str)
@pytest.mark.parametrize("name", ["", "int4"])
def test_random_shapes_on_random_bands(core, name):
    bench = CompactBench(core, np.random.default_rng(len(name)))
    families = (
        nodes.random_convolution,
        nodes.random_pointwise,
        random_dense,
        nodes.random_depthwise,
        nodes.random_column,
    )
    for family in families[: 3 if name else 5] * 25:
        node = family(bench.rng)
        node.inputs[1].data[...] >>= len(name)
        bench.add_any_offer(node, name)
    assert len(bench.trials) > 25
    run(bench)


@pytest.mark.parametrize("core", [CORTEX_M4, CORTEX_M7, CORTEX_M55], ids=str)
def test_no_kernel_names_a_reserved_r9(core):
    bench = nodes.Bench(replace(core, reserves_r9=True), np.random.default_rng(1))
    for family in FAMILIES:
        bench.add_any_offer(family(bench.rng), FAMILIES[family])
    assert not re.search(r"\br9\b", bench.payload().files["entry.c"])
    if core is not CORTEX_M55:
        run(bench)
