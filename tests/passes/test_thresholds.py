"""Floats are quantized with integers alone, to the same bytes as the division gives."""

import numpy as np
import pytest

from tests.support.nodes import LAYER, graph_of, tensor
from tests.support.targets import check_graph
from tinyq.frontends.onnx.integer_layers import convert
from tinyq.graph import Quantization
from tinyq.layers.builder import Builder, Output
from tinyq.layers.conversions import quantize
from tinyq.passes.pipeline import optimize_graph
from tinyq.reference import Reference

SPECIAL = np.array([0, 1, 0x7FFFFF, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC00000, 0x7FFFFFFF], np.uint32)


def hard_floats(scale, rng):
    """Every tie with its neighbours, zeros, denormals, infinities and NaNs, and any bits at all; with both signs."""
    ties = ((np.arange(260) + 0.5) * scale).astype(np.float32).view(np.uint32)
    sizes = [np.add.outer(ties, np.arange(7)).ravel() - 3, SPECIAL, rng.integers(2**31, size=500)]
    bits = np.concatenate(sizes).astype(np.uint32)
    return np.concatenate([bits, bits | np.uint32(1 << 31)]).view(np.float32)[None]


def quantizing(size, dtype, scale, zero, to_even=False):
    b, wanted = Builder(LAYER), Output(np.dtype(dtype), Quantization((scale,), zero))
    source = tensor((size,), np.float32)
    convert(b, source, b.output(wanted, source.shape)) if to_even else quantize(b, source, wanted)
    return graph_of(b.nodes)


def divides(graph):
    return any(term.dtype.kind == "f" for term in graph.nodes[0].op.formula.terms if term.operands)


@pytest.mark.parametrize("seed", range(24))
def test_ties_and_special_values_keep_their_bytes(seed):
    rng = np.random.default_rng(seed)
    scale = float(np.float32(2.0 ** rng.uniform(-40, 40) if seed % 4 else 2.0 ** rng.integers(-9, 4)))
    dtype = np.uint8 if seed % 6 == 1 else np.int8
    zero = int(rng.choice([-128, -1, 0, 127, rng.integers(-128, 128)])) + 128 * (dtype is np.uint8)
    inputs = [hard_floats(scale, rng)]
    graph = quantizing(inputs[0].size, dtype, scale, zero, to_even=seed % 3 == 0)
    result = optimize_graph(graph)
    assert not divides(result)
    np.testing.assert_equal(Reference(result).run(inputs), Reference(graph).run(inputs))


def test_a_scale_among_the_denormals_keeps_its_division():
    assert divides(optimize_graph(quantizing(100, np.int8, 2.0**-140, 0)))


@pytest.mark.parametrize("target", ["cortex-m4", "d45", "portable"])
def test_the_c_is_exact(target):
    inputs = [hard_floats(0.0213, np.random.default_rng(0))]
    check_graph(quantizing(inputs[0].size, np.int8, float(np.float32(0.0213)), -17), target, inputs)
