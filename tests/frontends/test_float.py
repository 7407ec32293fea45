"""Float32 networks."""

from functools import partial

import numpy as np
import pytest

import tinyq
from tests.support.builder import Case, ModelBuilder
from tests.support.case_runner import TWO_BUILDS, assert_c_is_exact
from tests.support.composite_cases import batch_matmul, lstm, transpose_convolution
from tests.support.elementwise_cases import unary
from tests.support.interpreters import INTERPRETERS, assert_matches_interpreter
from tests.support.layers import case, convolution, dense, depthwise, source
from tinyq.cli.main import dispatch
from tinyq.errors import ModelWarning
from tinyq.model import model_from_bytes

floating = partial(case, input_type="float32")


def composite(name, build, **options):
    return Case(name, partial(build, type="float32", **options))


def weights_at_run_time(m, rng):
    x, weights = m.input((1, 4, 3, 2), "float32"), m.input((4, 3, 2, 2), "float32")
    options = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
    return m.op("CONV_2D", [x, weights, m.input((4,), "float32")], m.like(x, (1, 4, 3, 4)), **options)


def masked(m, rng):
    x = m.input((2, 4), "float32")
    y = m.op("ADD", [x, m.constant(np.float32([0, -np.inf, 1, np.inf]))], m.like(x))
    return m.op("SOFTMAX", [y], m.like(x), beta=1.0)


CASES = [
    Case("masked", masked),
    floating("l2_normalization", unary, (3, 20), "L2_NORMALIZATION"),
    floating("convolution", convolution, (2, 6, 5, 3), 8, 3, 2, activation="RELU6"),
    floating("convolution_dilated", convolution, (1, 7, 8, 5), 3, (2, 3), 1, 2, "VALID", bias_type=None),
    floating("convolution_grouped", convolution, (1, 1, 9, 6), 4, (1, 4), groups=2),
    floating("depthwise", depthwise, (1, 6, 7, 8), 3, (2, 1), activation="RELU"),
    floating("depthwise_multiplier", depthwise, (1, 5, 4, 3), (2, 3), dilation=2, multiplier=2),
    floating("dense", dense, (1, 3, 37), 7, "RELU_N1_TO_1", keep_num_dims=True),
    Case("weights_at_run_time", weights_at_run_time),
    composite("transposed", transpose_convolution, kernel=(3, 5), stride=(2, 3), padding="SAME", size=(7, 8)),
    composite("matmul", batch_matmul, left=(2, 1, 3, 5), right=(3, 5, 2), adj_x=True),
    composite("matmul_constant", batch_matmul, left=(2, 3, 5), right=(5, 4), constant=True),
    composite("lstm", lstm, batch=2, cell_clip=0.7),
    composite("lstm_time_major", lstm, steps=2, time_major=True, cell_clip=0.0),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_float_layers_have_the_bits_of_tflite_micro(case):
    assert_matches_interpreter(case.model(), case.inputs())


@pytest.mark.parametrize(("target", "cflags"), TWO_BUILDS)
def test_the_c_has_them_too(target, cflags):
    assert_c_is_exact(CASES, target, cflags)


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_is_within_its_tolerance_of_litert(approximate):
    data = floating("gelu", unary, (4001,), "GELU", approximate=approximate).model()
    x, litert = np.linspace(-12, 12, 4001, dtype=np.float32), INTERPRETERS["litert"](data)
    litert.invoke([x])
    assert (np.abs(model_from_bytes("m", data).run(x[None])[0][0] - litert.tensor(1)) <= 5e-7 * np.abs(x)).all()


def test_a_newer_operator_version_is_taken_with_a_warning(tmp_path, capsys):
    m, path = ModelBuilder(), tmp_path / "new.tflite"
    x = m.input((3,), "float32")
    path.write_bytes(m.finish(m.op("TANH", [m.op("RELU", [x], m.like(x), version=3)], m.like(x), version=40)))
    with pytest.warns(ModelWarning, match="layer 1: TANH has version 40") as caught:
        tinyq.load(path)
    assert len(caught) == 1
    assert dispatch(["convert", str(path), "-o", str(tmp_path / "c")]) == 0
    assert capsys.readouterr().err.count("Warning: layer 1: TANH has version 40") == 1


def test_inspect_says_about_what_quantizing_saves():
    def network(type):
        m, rng = ModelBuilder(), np.random.default_rng(0)
        y = convolution(m, rng, convolution(m, rng, source(m, rng, (1, 12, 12, 32), type), 64, 3, 2), 64)
        return tinyq.inspect(model_from_bytes("m", m.finish(y)), target="portable")

    wide, narrow = network("float32"), network("int8")
    assert narrow.quantizing_saves is None
    assert wide.quantizing_saves.flash_bytes == pytest.approx(wide.flash_bytes - narrow.flash_bytes, rel=0.05)
    assert wide.quantizing_saves.ram_bytes == pytest.approx(wide.ram_bytes - narrow.ram_bytes, rel=0.05)
