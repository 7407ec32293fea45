"""A broad, quick sample under NumPy 1, whose rules for mixing types differ from those of NumPy 2."""

import numpy as np
import pytest

import tinyq
from tests.support.cases import CASES
from tests.support.needs import need_shared, shared_models
from tests.support.targets import check_graph
from tinyq.frontends.tflite.lower import import_model
from tinyq.options import ROUNDINGS
from tinyq.passes.pipeline import optimize_graph
from tinyq.reference import Reference
from tinyq.targets import TARGET_NAMES

pytestmark = pytest.mark.numpy1


@pytest.mark.parametrize("relative", shared_models("benchmark") + shared_models("field"))
def test_the_reference_gives_the_recorded_outputs(relative):
    path = need_shared(relative)
    recorded = np.load(path.with_suffix(".npz"))
    graph = tinyq.load(path, io="int8" if path.stem == "mcunet" else "model").graph
    outputs = Reference(graph).run([recorded[f"input{index}"][:2] for index in range(len(graph.inputs))])
    for index, output in enumerate(outputs):
        np.testing.assert_array_equal(output.ravel(), recorded[f"output{index}"][:2].ravel())


@pytest.mark.parametrize("name", CASES)
def test_the_passes_change_no_output(name):
    graph, inputs = import_model(CASES[name].model()).graph, CASES[name].inputs()
    for after, before in zip(Reference(optimize_graph(graph)).run(inputs), Reference(graph).run(inputs), strict=True):
        np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize(("turn", "name"), list(enumerate(list(CASES)[::9])))
def test_generated_code_is_exact(turn, name):
    graph = import_model(CASES[name].model(), ROUNDINGS[turn % len(ROUNDINGS)]).graph
    check_graph(graph, TARGET_NAMES[turn % len(TARGET_NAMES)], CASES[name].inputs())
