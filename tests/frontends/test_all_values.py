"""Elementwise operators on every input, under many scales: a ratio formed in the wrong precision moves very few."""

import numpy as np
import pytest

from tests.support.builder import ModelBuilder, random_values
from tests.support.interpreters import TFLITE_RUNTIME, assert_matches_interpreter
from tests.support.layers import binary, quantization

ROUNDINGS = ["tflm", "litert", TFLITE_RUNTIME]
ALL_BYTES = np.arange(-128, 128, dtype=np.int8)
ALL_WORDS = np.arange(-32768, 32768, dtype=np.int16)

FIXED_OUTPUTS = {
    ("LOGISTIC", "int8"): (2.0**-8, -128),
    ("TANH", "int8"): (2.0**-7, 0),
    ("LOGISTIC", "int16"): (2.0**-15, 0),
    ("TANH", "int16"): (2.0**-15, 0),
}
UNARY = [
    *((kind, "int8") for kind in ("ELU", "HARD_SWISH", "RSQRT", "SQRT", "GELU", "EXP", "LOG")),
    *((kind, "int16") for kind in ("SQRT", "GELU", "EXP", "LOG")),
    *(
        (kind, type)
        for kind in ("RELU", "RELU6", "LEAKY_RELU", "ABS", "LOGISTIC", "TANH", "QUANTIZE")
        for type in ("int8", "int16")
    ),
]
# tflite-runtime has EXP, but overflows an int32 where the result is large.
MISSING = {
    "tflm": ("SQRT", "GELU", "EXP", "LOG"),
    "litert": (),
    "tflite-runtime": ("ELU", "SQRT", "EXP", "LOG", ("GELU", "int16")),
}
BINARY = [
    *((kind, "int8") for kind in ("SQUARED_DIFFERENCE", "PRELU")),
    *((kind, type) for kind in ("ADD", "SUB", "MUL") for type in ("int8", "int16")),
]


def unary_cases():
    for rounding, missing in MISSING.items():
        marks = TFLITE_RUNTIME.marks if rounding == "tflite-runtime" else ()
        present = (pair for pair in UNARY if pair not in missing and pair[0] not in missing)
        yield from (pytest.param(*pair, rounding, marks=marks) for pair in present)


@pytest.mark.parametrize(("kind", "type", "rounding"), list(unary_cases()))
def test_unary(kind, type, rounding):
    rng, model = np.random.default_rng(1), ModelBuilder()
    values = ALL_BYTES if type == "int8" else ALL_WORDS[ALL_WORDS >= 0] if kind == "SQRT" else ALL_WORDS
    outputs = []
    for _ in range(60 if type == "int8" else 4):
        scale, zero = quantization(rng, type)
        zero = -128 if "SQRT" in kind and type == "int8" else zero
        x = model.input(values.shape, type, scale * rng.choice([0.2, 1, 1, 4]), zero)
        y = model.tensor(x.shape, type, *FIXED_OUTPUTS.get((kind, type), quantization(rng, type)))
        options = {"LEAKY_RELU": {"alpha": rng.uniform(0, 1)}, "GELU": {"approximate": bool(rng.integers(2))}}
        outputs.append(model.op(kind, [x], y, **options.get(kind, {})))
    assert_matches_interpreter(model.finish(outputs), [values[None]] * len(outputs), rounding)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(
    ("kind", "given", "output"),
    [
        ("HARD_SWISH", (0.02392273209989071, 0), (0.04206262528896332, -100)),
        ("HARD_SWISH", (0.041544362902641296, 0), (0.04286627471446991, -100)),
        *(("HARD_SWISH", (0.00047, -3), (0.00047 * ratio, 5)) for ratio in (500, 520, 1e5)),
        ("RSQRT", (0.06643811613321304, -128), (0.04702598974108696, -128)),
    ],
)
def test_rare_scales_where_precision_or_an_overflow_shows(kind, given, output, rounding):
    model = ModelBuilder()
    y = model.op(kind, [model.input([256], "int8", *given)], model.tensor([256], "int8", *output))
    assert_matches_interpreter(model.finish(y), [ALL_BYTES[None]], rounding)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(("kind", "type"), BINARY)
def test_binary(kind, type, rounding):
    rng, model = np.random.default_rng(2), ModelBuilder()
    values = ALL_BYTES if type == "int8" else random_values(rng, 256, type)
    pair = np.meshgrid(values, values)
    outputs = []
    for _ in range(12 if type == "int8" else 3):
        x, other = (model.input(array.shape, type, *quantization(rng, type)) for array in pair)
        outputs.append(binary(model, rng, x, kind, other))
    assert_matches_interpreter(model.finish(outputs), [array[None] for array in pair] * len(outputs), rounding)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(
    ("kind", "type", "output"),
    [
        ("SOFTMAX", "int8", ("int8", 2.0**-8, -128)),
        ("SOFTMAX", "int8", ("int16", 2.0**-16, -32768)),
        ("SOFTMAX", "int16", ("int16", 2.0**-15, 0)),
        ("LOG_SOFTMAX", "int8", ("int8", 1 / 16, 127)),
        ("LOG_SOFTMAX", "float32", ("float32",)),
    ],
)
def test_softmax(kind, type, output, rounding):
    rng, model = np.random.default_rng(3), ModelBuilder()
    outputs, inputs = [], []
    for depth in (2, 3, 5, 10, 12, 35, 100, 300):
        shape = (20_000 // depth, depth)
        x = model.input(shape, type)
        if type != "float32":
            x.scale = quantization(rng, type)[0] * rng.choice([0.3, 1, 5])
        outputs.append(model.op(kind, [x], model.tensor(shape, *output), **({"beta": 1} if kind == "SOFTMAX" else {})))
        inputs.append(random_values(rng, (1, *shape), type))
    assert_matches_interpreter(model.finish(outputs), inputs, rounding)
