"""Weights that are stored as float16, hybrid, sparse or compressed."""

from functools import partial

import numpy as np
import pytest

import tinyq
from tests.support.builder import ModelBuilder, random_values
from tests.support.composite_cases import lstm
from tests.support.interpreters import INTERPRETERS, assert_matches_interpreter
from tests.support.layers import convolution, dense, depthwise, source
from tests.support.needs import need_module
from tinyq.model import model_from_bytes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def with_weights(rng, type, change, shape=(6, 8)):
    """A dense layer whose weights are what `change` makes of them, and the same layer with the values it returns."""
    m, other = ModelBuilder(), ModelBuilder()
    y, z = (
        dense(own, seed, source(own, seed, (2, shape[1]), type), shape[0])
        for own, seed in ((m, np.random.default_rng(1)), (other, np.random.default_rng(1)))
    )
    layer = m.operators.pop()
    layer[1][1], other.operators[0][1][1].data = change(m, layer[1][1])
    m.operators.append(layer)
    files = m.finish(y), other.finish(z)
    samples = [random_values(rng, (5, 2, shape[1]), type)]
    packed, plain = (model_from_bytes("m", data) for data in files)
    np.testing.assert_array_equal(packed.run(samples), plain.run(samples))
    return packed, samples


def test_float16_weights_of_any_size(rng):
    def halve(m, weights):
        half = m.constant(weights.data.astype(np.float16))
        weights.data = None
        return m.op("DEQUANTIZE", [half], weights), half.data.astype(np.float32)

    model, samples = with_weights(rng, "float32", halve, (50, 100))
    assert len(model.graph.nodes) == 1 and not model.warnings
    assert_matches_interpreter(model.data, samples, "litert")


def test_a_float16_lstm_starts_from_its_stored_state(rng):
    m = ModelBuilder()
    y = lstm(m, rng, "float32")
    layer = m.operators.pop()
    for state in layer[1][18:20]:
        m.op("DEQUANTIZE", [m.constant(rng.uniform(-1, 1, state.shape).astype(np.float16))], state)
    m.operators.append(layer)
    data, samples = m.finish(y), random_values(rng, (3, *m.inputs[0].shape), "float32")
    litert = INTERPRETERS["litert"](data)
    for sample, ours in zip(samples, model_from_bytes("m", data).run(samples)[0], strict=True):
        litert.invoke([sample])
        np.testing.assert_allclose(ours, litert.tensor(y.index), atol=1e-6)


@pytest.mark.parametrize("scales", [0.02, np.linspace(0.01, 0.03, 6)])
@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_hybrid_weights_run_in_float_near_litert(rng, scales, type):
    def quantize(m, weights):
        weights.data, weights.type, weights.scale = random_values(rng, weights.shape, "int8"), type, scales
        return weights, weights.data * np.float32(scales).reshape(-1, 1)

    model, samples = with_weights(rng, "float32", quantize)
    assert "layer 0: " in model.warnings[0] and "LiteRT" in model.warnings[0]
    if type == "int8" or np.size(scales) == 1:
        litert, (ours,) = INTERPRETERS["litert"](model.data), model.run(samples)
        litert.invoke([samples[0][0]])
        assert np.abs(litert.tensor(model.graph.outputs[0].file_index) - ours[0]).max() < 0.02 * np.abs(ours[0]).max()


def in_blocks(m, weights, rng):
    values, scales = rng.integers(-8, 8, (12, 4), np.int8), rng.uniform(0.1, 1, (6, 2)).astype(np.float16)
    nibbles = values.ravel().view(np.uint8) & 15
    weights.data, weights.type, weights.scale = nibbles[::2] | nibbles[1::2] << 4, "int4", None
    weights.blocks = m.constant(scales), -1, 4
    return weights, (values * scales.astype(np.float32).reshape(-1, 1)).reshape(6, 8)


def test_blockwise_weights_are_expanded_for_float_and_named_otherwise(rng):
    assert with_weights(rng, "float32", partial(in_blocks, rng=rng))[0].warnings
    with pytest.raises(tinyq.Error, match="each block of 4 weights"):
        with_weights(rng, "int8", partial(in_blocks, rng=rng))


def sparse(m, weights, block=(1, 1), damage=0):
    """Keeps about half of the blocks, as compressed rows."""
    (rows, columns), dense = weights.shape, weights.data
    blocks = dense.reshape(rows // block[0], block[0], columns // block[1], block[1]).swapaxes(1, 2)
    kept = np.random.default_rng(2).random(blocks.shape[:2]) < 0.5
    blocks[~kept] = 0
    blocked = [axis for axis in (0, 1) if block[axis] > 1]
    levels = [len(kept), ([0, *kept.sum(axis=1).cumsum()], kept.nonzero()[1] + damage), *(block[a] for a in blocked)]
    stored = m.tensor(weights.shape, weights.type, weights.scale, data=blocks[kept])
    stored.sparsity, weights.data = (range(len(levels)), blocked, levels), None
    return m.op("DENSIFY", [stored], weights), dense


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2), (3, 1)])
@pytest.mark.parametrize("type", ["int8", "float32"])
def test_sparse_weights(rng, type, block):
    model, samples = with_weights(rng, type, partial(sparse, block=block))
    assert_matches_interpreter(model.data, samples, "litert")
    with pytest.raises(tinyq.Error, match="sparse constant's indices"):
        with_weights(rng, type, partial(sparse, block=block, damage=7))


def compressed(m, weights, bits=3):
    rng = np.random.default_rng(2)
    tables = random_values(rng, (np.size(weights.scale), 2**bits - (bits > 1)), weights.type)
    indices = rng.integers(0, tables.shape[1], weights.shape)
    text = "".join(f"{index:0{bits}b}" for index in indices.flat)
    weights.data, weights.palette = np.packbits([int(digit) for digit in text]), (bits, tables)
    return weights, np.take_along_axis(np.broadcast_to(tables, (6, tables.shape[1])), indices, axis=1)


@pytest.mark.parametrize(("type", "bits"), [("int8", 1), ("int8", 3), ("int8", 7), ("float32", 4)])
def test_weights_that_tflite_micro_compressed(rng, type, bits):
    with_weights(rng, type, partial(compressed, bits=bits))


@pytest.mark.parametrize("change", [sparse, compressed])
def test_training_writes_expanded_weights_in_their_place(rng, tmp_path, change):
    m = ModelBuilder()
    y = dense(m, rng, source(m, rng, (1, 8)), 6)
    kind, inputs, *rest = m.operators.pop()
    inputs[1], values = change(m, inputs[1])
    m.operators.append((kind, inputs, *rest))
    packed, data = m.finish(y), {"x": random_values(rng, (12, 8), "int8"), "y": np.arange(12) % 6}
    inputs[1] = m.constant(values, inputs[1].scale)  # the layer keeps its number, which seeds its rounding
    tuned = [
        tinyq.train(model_from_bytes("m", own), data, tmp_path / "t.tflite", loss="cross-entropy", epochs=1).model.run(
            data["x"]
        )
        for own in (packed, m.finish(y))
    ]
    np.testing.assert_array_equal(*tuned)
    assert not np.array_equal(tuned[0], model_from_bytes("m", packed).run(data["x"]))


@pytest.mark.filterwarnings("ignore:Compression of")
@pytest.mark.parametrize(("type", "bits"), [("int8", 1), ("int8", 3), ("int8", 7), ("int16", 4), ("float32", 5)])
def test_weights_that_its_own_tool_put_behind_decode_operators(rng, type, bits):
    need_module("tflite_micro")
    from tflite_micro import compression

    m, wanted = ModelBuilder(), compression.SpecBuilder()
    x = depthwise(m, rng, convolution(m, rng, source(m, rng, (1, 4, 4, 3), type), 5, 3))
    y = dense(m, rng, x, 2, depth=80, per_channel=False)
    modes = *map(compression.spec.PerChannel, (0, 3)), compression.spec.PerTensor()
    for (_, (_, weights, _), *_), mode in zip(m.operators, modes, strict=True):
        weights.data = rng.choice(weights.data.flat[: 2**bits], weights.shape)
        wanted.add_tensor(0, weights.index).with_lut(bits, mode)
    data, samples = m.finish(y), random_values(rng, (3, 1, 4, 4, 3), type)
    plain, packed = (model_from_bytes("m", bytes(own)) for own in (data, compression.compress(data, wanted.build())))
    assert [layer.kind for layer in packed.layers].count("TFLM_DECODE") == 3
    np.testing.assert_array_equal(packed.run(samples), plain.run(samples))
    with pytest.raises(tinyq.Error, match=r"method 2.*\n.*before it was compressed"):
        model_from_bytes("m", packed.data.replace(bytes([0, 1, 0, 0, 1, bits]), bytes([2, 1, 0, 0, 1, bits])))
