"""Weights that had a zero point reach from -255 to 255, and no table of bytes may take them."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.kernel_bench import filter_node, relu, same_axis
from tinyq.backends import candidates
from tinyq.graph import constant
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.window import Window
from tinyq.targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", [Convolution, Depthwise])
def test_only_the_plain_kernels_take_wide_weights(target, family):
    scaling = relu(np.full(8, 1e-3)), np.zeros(8, np.int32)
    node = filter_node(np.random.default_rng(0), family, Window(same_axis(6, 3), same_axis(6, 3), 8), 8, 0, scaling)
    image, weights, bias = node.inputs
    node = replace(node, inputs=(image, constant("w", weights.data.astype(np.int16) + 100), bias))
    plain = f"portable {family.__name__.lower()}"
    assert [kernel.name for kernel in candidates(node, TARGETS[target]) if not kernel.name.startswith(plain)] == []
