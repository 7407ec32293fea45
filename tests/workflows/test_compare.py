from functools import partial
from importlib import metadata

import numpy as np
import pytest

from tests.support.builder import Case
from tests.support.composite_cases import COMPOSITE_CASES, lstm
from tests.support.needs import need_module, need_shared, shared_models
from tinyq.errors import RequestError, ToolError
from tinyq.model import load, model_from_bytes
from tinyq.workflows.compare import compare

MODULES = {"tflm": "tflite_micro", "litert": "ai_edge_litert", "tflite-runtime": "tflite_runtime"}
DESKTOP = ["litert", pytest.param("tflite-runtime", marks=pytest.mark.numpy1)]


def case_model(case, rounding="tflm"):
    return model_from_bytes("case", case.model(), rounding=rounding)


@pytest.mark.parametrize("name", ["tflm", *DESKTOP])
@pytest.mark.parametrize("path", shared_models("benchmark"))
def test_each_rounding_equals_its_own_interpreter(path, name):
    need_module(MODULES[name])
    model = load(need_shared(path), rounding=name)
    if model.name == "person_detect" and name == "litert":  # its biases name an axis that they lack
        with pytest.raises(ToolError, match=r"cannot run the model .*compare with tflm"):
            compare(model, with_=name)
        return
    result = compare(model, with_=name, samples=3)
    assert result.exact, str(result.difference)
    assert (result.samples, result.matching_rounding, result.differing_outputs) == (3, name, 0)
    assert result.tensors == len(model.layers)


@pytest.mark.parametrize("name", DESKTOP)
@pytest.mark.parametrize(("cell_power", "cell_clip"), [(-15, 0.0), (-12, 0.4), (-9, 10.0)])
def test_the_desktop_has_its_own_lstm(name, cell_power, cell_clip):
    need_module(MODULES[name])
    case = Case("lstm", partial(lstm, batch=20, units=16, cell_power=cell_power, cell_clip=cell_clip))
    result = compare(case_model(case), with_=name)
    assert not result.exact
    assert (result.difference.layer.kind, result.matching_rounding) == ("UNIDIRECTIONAL_SEQUENCE_LSTM", name)
    assert result.differing_outputs > 0
    assert f"--rounding {name}" in result.notes[0]
    assert "BUILTIN_REF" in result.notes[1]


def test_the_first_operator_that_differs_is_named():
    def build(m, rng):
        source = m.input((1, 1), "int8", 1.0)
        copy = m.op("RESHAPE", [source, m.constant([1, 1])], m.like(source))
        weights = m.constant(np.ones((1, 1), np.int8), 0.25)
        return m.op("FULLY_CONNECTED", [copy, weights, None], m.like(source))

    need_module("ai_edge_litert")
    seen = []
    inputs = np.array([[4], [1], [8]], np.int8)  # a quarter rounds up to 1 when it is rounded twice
    result = compare(case_model(Case("tie", build)), inputs, with_="litert", progress=lambda *step: seen.append(step))
    found = result.difference
    assert (found.sample, found.layer.index, found.element, found.reference, found.interpreter) == (1, 1, (0, 0), 1, 0)
    assert (result.differing_outputs, result.matching_rounding, seen[-1]) == (1, "litert", (3, 3))


def test_a_memory_plan_in_the_file_does_not_hide_tensors():
    need_module("tflite_micro")
    assert compare(need_shared("models/field/google__hps_shared_tiled.tflite"), samples=1).exact


def test_no_rounding_is_offered_where_none_matches():
    need_module("ai_edge_litert")
    result = compare(case_model(COMPOSITE_CASES["svdf_no_memory"]), with_="litert", samples=2)
    assert result.matching_rounding is None
    assert "No --rounding" in result.notes[0]


def test_a_missing_interpreter_says_how_to_install_it(monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", missing)
    with pytest.raises(ToolError, match=r"ai-edge-litert is not installed.*pip install"):
        compare(case_model(COMPOSITE_CASES["svdf"]), with_="litert")


@pytest.mark.parametrize("options", [{"with_": "tensorflow"}, {"samples": 0}])
def test_bad_requests_are_refused(options):
    with pytest.raises(RequestError):
        compare(case_model(COMPOSITE_CASES["svdf"]), **options)
