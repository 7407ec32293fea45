"""Loops and branches."""

import numpy as np
import pytest

import tinyq
from tests.support.builder import ModelBuilder
from tests.support.case_runner import TWO_BUILDS, assert_c_is_exact
from tests.support.control_cases import CONTROL_CASES, collect_by_slices, loop, recurrent
from tests.support.interpreters import assert_matches_interpreter
from tinyq.model import model_from_bytes
from tinyq.ops.movement import Concatenate


@pytest.mark.parametrize("case", CONTROL_CASES, ids=lambda case: case.name)
def test_results_equal_the_interpreters(case):
    assert_matches_interpreter(case.model(), case.inputs(), "litert")
    if case.name != "while_slices":  # tflite-micro has no shapes that change
        assert_matches_interpreter(case.model(), case.inputs())


@pytest.mark.parametrize(("target", "cflags"), TWO_BUILDS)
def test_the_c_is_exact(target, cflags):
    assert_c_is_exact(CONTROL_CASES, target, cflags)


def test_weights_are_stored_once_and_results_joined_once():
    def converted(steps):
        m = ModelBuilder()
        outputs = recurrent(m, np.random.default_rng(0), steps=steps, units=80, collect=collect_by_slices)
        return tinyq.convert(model_from_bytes("m", m.finish(outputs)))

    short, long = converted(3), converted(9)
    assert (long.flash_bytes - short.flash_bytes) / 6 < 80 * 80 / 16
    assert sum(isinstance(node.op, Concatenate) for node in long.model.graph.nodes) == 1


@pytest.mark.parametrize(
    ("trips", "kind", "cause"),
    [(None, "NEG", "depends on the data"), (2**30, "NEG", "at most 50 trips"), (2, "CUMSUM", "in its CUMSUM")],
)
def test_refusals(monkeypatch, trips, kind, cause):
    monkeypatch.setattr("tinyq.frontends.tflite.control.MAX_TRIPS", 50)
    m = ModelBuilder()
    x, limit = m.input((2,), "float32"), m.input((), "int32")
    y, _ = loop(m, [x, limit], trips or limit, lambda body, i, x, n: (body.op(kind, [x], body.like(x)), n))
    with pytest.raises(tinyq.Error, match=f"WHILE.*{cause}"):
        model_from_bytes("m", m.finish(y))


def test_a_loop_that_calls_itself():
    m = ModelBuilder()
    outputs = loop(m, [m.input((2,), "float32")], 2, lambda body, i, x: [x])
    m.operators[-1][-1]["body_subgraph_index"] = 0
    with pytest.raises(tinyq.Error, match="calls another subgraph"):
        model_from_bytes("m", m.finish(outputs))
