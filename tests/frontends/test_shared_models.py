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

CAUSES = {
    "uint8": ("legacy quantization", "TFLITE_BUILTINS_INT8"),
    "split_concat": ("legacy quantization", "TFLITE_BUILTINS_INT8"),
    "ethos_u": ("Ethos-U", "before that compiler"),
    "custom_ops": ("'Complex'", "'Imag'"),
}


@pytest.mark.parametrize("name", RUNNABLE)
def test_recorded_outputs(name):
    path = need_shared(name)
    graph = import_model(path.read_bytes(), io="int8" if path.stem == "mcunet" else "model").graph
    recorded = np.load(path.with_suffix(".npz"))
    outputs = Reference(graph).run([recorded[f"input{i}"] for i in range(len(graph.inputs))])
    for i, output in enumerate(outputs):
        np.testing.assert_array_equal(output, recorded[f"output{i}"], strict=True)


def seeded_inputs(data, count):
    rng = np.random.default_rng(0)
    return [random_values(rng, (count, *tensor.shape), tensor.dtype.name) for tensor in import_model(data).graph.inputs]


@pytest.mark.parametrize("name", RUNNABLE)
def test_inner_tensors_equal_tflite_micro(name):
    data = need_shared(name).read_bytes()
    assert_matches_interpreter(data, seeded_inputs(data, 2))


@pytest.mark.parametrize("name", shared_models("refuse"))
def test_refusal_names_the_true_cause(name):
    path = need_shared(name)
    if path.stem.endswith(("hybrid", "float")):
        assert bool(import_model(path.read_bytes()).warnings) == path.stem.endswith("hybrid")
        return
    with pytest.raises(UnsupportedModel) as caught:
        import_model(path.read_bytes())
    (words,) = (words for ending, words in CAUSES.items() if path.stem.endswith(ending))
    assert all(word in str(caught.value) for word in words)
    assert "damaged" not in str(caught.value)
