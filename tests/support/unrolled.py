"""A recurrent layer as converters unroll it: every step is layers of its own, with the same weights."""

import numpy as np

from tests.support.builder import ModelBuilder
from tinyq.model import model_from_bytes

UNITS, DEPTH = 32, 10


def unrolled_network(steps, *, own_scales, type="int8", biased=False, gain=1.0):
    """hidden = relu(W x + U hidden). `own_scales` gives every step's tensors other scales and zero points."""
    m, rng = ModelBuilder(), np.random.default_rng(0)
    unit = 1 if type == "int8" else 1 / 256

    def activation(scale):
        zero = rng.integers(-9, 9) if own_scales and type == "int8" else 0
        return m.tensor((1, UNITS), type, unit * scale * (rng.uniform(0.8, 1.2) if own_scales else 1), zero)

    def dense(depth):
        scales = rng.uniform(0.7, 1.3, UNITS) * gain / (100 * depth**0.5)
        weights = m.constant(rng.integers(-127, 128, (UNITS, depth), np.int8), scales)
        bias = rng.integers(-999, 999, UNITS).astype("int32" if type == "int8" else "int64") * biased
        return lambda x: m.op("FULLY_CONNECTED", [x, weights, m.constant(bias, scales * x.scale)], activation(0.02))

    sequence, entering, recurrent, hidden = m.input((steps, DEPTH), type, 0.02 * unit), dense(DEPTH), dense(UNITS), None
    for step in range(steps):
        row = m.op("SLICE", [sequence, m.constant([step, 0]), m.constant([1, DEPTH])], m.like(sequence, (1, DEPTH)))
        total = m.op("ADD", [entering(row), recurrent(hidden)], activation(0.03)) if hidden else entering(row)
        hidden = m.op("RELU", [total], activation(0.02))
    return model_from_bytes("net", m.finish([hidden]))
