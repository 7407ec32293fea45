"""`--outputs` ends a model at chosen layers."""

import json

import numpy as np
import pytest

import tinyq
from tests.support.builder import ModelBuilder, random_values
from tests.support.cases import CASES
from tests.support.interpreters import TfliteMicro
from tests.support.layers import dense, source
from tinyq.cli.main import dispatch
from tinyq.model import as_model, model_from_bytes


def chain(last):
    """Layer 1 is a side branch."""
    m, rng = ModelBuilder(), np.random.default_rng(0)
    first = dense(m, rng, source(m, rng, (1, 5)), 4)
    side, second = dense(m, rng, first, 2), dense(m, rng, first, 3)
    return m.finish([side, m.op(last, [second], m.like(second))]), (second, first)


@pytest.fixture
def blocked(tmp_path):
    (tmp_path / "m.tflite").write_bytes(chain("NON_MAX_SUPPRESSION_V4")[0])
    return tmp_path / "m.tflite"


@pytest.mark.parametrize("outputs", ["2, 0", [2, 0]])
def test_the_results_are_inner_tensors_of_the_whole_model(blocked, outputs):
    with pytest.raises(tinyq.Error, match="--outputs"):
        tinyq.load(blocked)
    model, samples = tinyq.load(blocked, outputs=outputs), random_values(np.random.default_rng(0), (1, 1, 5), "int8")
    assert [layer.index for layer in as_model(model, rounding="litert").layers] == [0, 2]
    data, tensors = chain("RELU")
    interpreter = TfliteMicro(data)
    interpreter.invoke([samples[0]])
    for ours, tensor in zip(tinyq.run(blocked, samples, outputs=outputs).outputs, tensors, strict=True):
        assert np.array_equal(ours[0], interpreter.tensor(tensor.index))


@pytest.mark.parametrize("command", [["inspect"], ["verify", "--target", "portable"], ["compare"]])
def test_commands_take_it(blocked, command, capsys):
    assert dispatch([*command, str(blocked), "--outputs", "2", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["tensors"] == 2 if command == ["compare"] else [layer["index"] for layer in found["layers"]] == [0, 2]


def test_numbers_that_can_be_read_only_once_are_not_lost(blocked):
    assert tinyq.load(blocked, outputs=map(int, "20")).last_layers == (2, 0)


def test_a_variable_that_is_read_is_still_written():
    case = CASES["variable"]
    whole = model_from_bytes("m", case.model())
    assert np.array_equal(as_model(whole, outputs=2).run(case.inputs())[0], whole.run(case.inputs())[1])


@pytest.mark.parametrize(
    ("outputs", "cause"), [(9, "are 0 to 5"), (5, "no values"), ("-1", "such as"), ("", "such as")]
)
def test_wrong_numbers(outputs, cause):
    with pytest.raises(tinyq.Error, match=cause):
        model_from_bytes("m", CASES["variable"].model(), outputs=outputs)
