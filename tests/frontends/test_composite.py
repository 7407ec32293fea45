"""What the table of cases leaves out for operators of several nodes: long sequences, near ties and refusals."""

from functools import partial

import numpy as np
import pytest

from tests.support.builder import Case, ModelBuilder
from tests.support.composite_cases import COMPOSITE_CASES, lstm, streaming, svdf, transpose_convolution
from tests.support.interpreters import assert_matches_interpreter
from tests.support.needs import need_module, need_shared
from tinyq.frontends.tflite.lower import import_model
from tinyq.layers.blockers import UnsupportedModel
from tinyq.model import load, model_from_bytes
from tinyq.workflows.compare import compare

STATEFUL = (
    "AmbiqAI__nnid_16x8",
    "esphome__okay_nabu_v1",
    "esphome__okay_nabu_v2",
    "tensorflow__dtln",
    "tensorflow__keyword_svdf",
    "uraich__mnist_lstm",
)
MODULES = {"tflm": "tflite_micro", "litert": "ai_edge_litert", "tflite-runtime": "tflite_runtime"}
ROUNDINGS = ["tflm", "litert", pytest.param("tflite-runtime", marks=pytest.mark.numpy1)]


def assert_exact(model, inputs=None, **options):
    need_module(MODULES[model.rounding])
    result = compare(model, inputs, with_=model.rounding, **options)
    assert result.exact, str(result.difference)


@pytest.mark.parametrize("name", STATEFUL)
def test_state_follows_tflite_micro_over_a_sequence(name):
    assert_exact(load(need_shared(f"models/field/{name}.tflite")), samples=40)


@pytest.mark.parametrize("type", ["int8", "int16"])
def test_a_wide_lstm_meets_rare_roundings(type):
    assert_exact(model_from_bytes("m", Case(type, partial(lstm, type=type, batch=40, units=32)).model()))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_svdf_forms_its_multipliers_as_each_interpreter_does(rounding):
    case = Case("1", partial(svdf, state="int16", batch=500, units=128, memory=2))
    assert_exact(model_from_bytes("m", case.model(), rounding=rounding))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_batch_matmul_forms_its_multiplier_as_each_interpreter_does(rounding):
    """These scales put a product so near a tie that it matters whether theirs is rounded to float32."""
    m = ModelBuilder()
    left, right = m.input((256, 1), "int8", 0.0204), m.input((1, 256), "int8", 0.0193)
    data = m.finish(m.op("BATCH_MATMUL", [left, right], m.tensor((256, 256), "int8", 0.0286)))
    values = np.arange(-128, 128).astype(np.int8)
    inputs = {"input0": values.reshape(1, 256, 1), "input1": values.reshape(1, 1, 256)}
    outputs = [model_from_bytes("m", data, rounding=own).run(inputs)[0] for own in ("tflm", "tflite-runtime")]
    assert not np.array_equal(*outputs)
    assert_exact(model_from_bytes("m", data, rounding=rounding), inputs)


def test_transposed_convolutions_of_every_small_geometry():
    def build(m, rng):
        geometries = [(k, s, p) for k in range(1, 6) for s in range(1, 5) for p in ("SAME", "VALID")]
        return [
            transpose_convolution(m, rng, (k, 6 - k), (s, 5 - s), padding, (5 + extra, 8 - extra))
            for k, s, padding in geometries
            for extra in range(4)
        ]

    assert_exact(model_from_bytes("m", Case("geometries", build).model()), samples=1)


def set_input(position, source):
    def edit(m):
        inputs = m.operators[-1][1]
        inputs[position] = None if source is None else inputs[source]

    return edit


def set_option(**options):
    return lambda m: m.operators[-1][4].update(options)


@pytest.mark.parametrize(
    ("build", "edit", "words"),
    [
        (lstm, set_input(9, 12), "peepholes"),
        (lstm, set_input(16, 5), "a projection"),
        (lstm, set_input(1, None), "no input gate"),
        (lstm, set_input(5, 1), "weights must be int8"),
        (lstm, set_input(19, 0), "are variables"),
        (lstm, set_option(activation="RELU"), "TANH"),
        (svdf, set_option(rank=0), "rank"),
        (svdf, set_input(4, 0), "variable"),
        (streaming, set_input(0, 1), "VAR_HANDLE"),
        (streaming, lambda m: m.operators[-1][1].__setitem__(1, m.inputs[0]), "fits its variable"),
        (streaming, lambda m: m.operators.append(m.operators[0]), "one CALL_ONCE"),
        (streaming, lambda m: m.operators[0][4].update(init_subgraph_index=0), "another subgraph"),
        (COMPOSITE_CASES["transpose_conv_2x2"].build, set_option(stride_h=3), "comes from"),
        (COMPOSITE_CASES["batch_matmul"].build, set_option(adj_x=True), "can be multiplied"),
    ],
)
def test_refusals_name_their_cause(build, edit, words):
    m = ModelBuilder()
    outputs = build(m, np.random.default_rng(0))
    edit(m)
    with pytest.raises(UnsupportedModel, match=words):
        import_model(m.finish(outputs))


@pytest.mark.parametrize("rounding", ["tflm", "litert"])
def test_an_lstm_whose_hidden_state_has_three_scales(rounding):
    case, m = COMPOSITE_CASES["lstm"], ModelBuilder()
    output = case.build(m, np.random.default_rng(0))
    assert not import_model(m.finish(output)).warnings
    intermediate = m.operators[0][3][4]
    intermediate.scale, intermediate.zero, output.scale = output.scale * 1.3, 11, output.scale * 1.4
    assert "unroll=True" in import_model(m.finish(output)).warnings[0]
    assert_matches_interpreter(m.finish(output), case.inputs(), rounding)
