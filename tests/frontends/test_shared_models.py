"""Models that people ship."""

import numpy as np
import pytest

from tests.support.builder import random_values
from tests.support.interpreters import assert_matches_interpreter
from tests.support.needs import need_shared, shared_models
from tinyq.frontends.tflite.lower import import_model
from tinyq.layers.blockers import UnsupportedModel
from tinyq.reference import Reference

RUNNABLE = shared_models("benchmark") + shared_models("field")

CAUSES = {"ethos_u": ("Ethos-U", "before that compiler"), "custom_ops": ("'Complex'", "'Imag'")}


@pytest.mark.parametrize("name", RUNNABLE)
def test_recorded_outputs(name):
    path = need_shared(name)
    graph = import_model(path.read_bytes(), io="int8" if path.stem == "mcunet" else "model").graph
    recorded = np.load(path.with_suffix(".npz"))
    count = None if graph.state else 2  # a streaming model's outputs stir only after many samples
    outputs = Reference(graph).run([recorded[f"input{i}"][:count] for i in range(len(graph.inputs))])
    for i, output in enumerate(outputs):
        np.testing.assert_array_equal(output, recorded[f"output{i}"][:count], strict=True)


def seeded_inputs(data):
    rng, graph = np.random.default_rng(0), import_model(data).graph
    return [random_values(rng, (2 if graph.state else 1, *own.shape), own.dtype.name) for own in graph.inputs]


@pytest.mark.parametrize("name", RUNNABLE)
def test_inner_tensors_equal_tflite_micro(name):
    data = need_shared(name).read_bytes()
    assert_matches_interpreter(data, seeded_inputs(data))


@pytest.mark.parametrize("name", shared_models("refuse"))
def test_older_kinds_of_model_equal_litert_or_the_true_cause_is_named(name):
    path = need_shared(name)
    data = path.read_bytes()
    if words := next((words for ending, words in CAUSES.items() if path.stem.endswith(ending)), None):
        with pytest.raises(UnsupportedModel) as caught:
            import_model(data)
        assert all(word in str(caught.value) for word in words) and "damaged" not in str(caught.value)
    elif path.stem.endswith("hybrid"):
        assert "hybrid" in import_model(data).warnings[0]
    else:
        assert_matches_interpreter(data, seeded_inputs(data), interpreter="litert")


@pytest.mark.parametrize("name", [name for name in shared_models("reported") if name.endswith("_a.tflite")])
def test_reported_kinds_of_model_give_their_recorded_outputs(name):
    path = need_shared(name)
    if path.stem == "where_a":
        with pytest.raises(UnsupportedModel, match="depends on the data"):
            import_model(path.read_bytes())
        return
    graph = import_model(path.read_bytes(), "litert" if path.stem == "bilstm_fused_a" else "tflm").graph
    recorded = np.load(path.with_suffix(".npz"))
    for i, output in enumerate(Reference(graph).run([recorded[f"input{i}"] for i in range(len(graph.inputs))])):
        np.testing.assert_allclose(output, recorded[f"output{i}"], rtol=0, atol=1e-3 * (path.stem == "hybrid_a"))
