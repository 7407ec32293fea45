import numpy as np
import pytest

from tests.support.cases import CASES
from tests.support.interpreters import assert_matches_interpreter
from tinyq.formats.tflite_file import parse_model
from tinyq.formats.tflite_schema import OPTIONS
from tinyq.formats.tflite_writer import TfliteWriter
from tinyq.frontends.tflite.tensors import declared_tensor
from tinyq.graph import Quantization, Tensor, constant
from tinyq.model import model_from_bytes


@pytest.mark.parametrize("kind", OPTIONS)
def test_every_option_is_read_as_it_was_written(kind):
    samples = {"text": "name", "integers": (4, -1), "?": True, "f": 0.5}
    fields = [field for field in OPTIONS[kind][1] if field.name]
    options = {f.name: f.names[1] if f.names else samples.get(f.code, slot + 2) for slot, f in enumerate(fields)}
    file = TfliteWriter()
    file.add_operator(kind, [-1], [], **options)
    (operator,) = parse_model(file.finish()).main.operators
    assert (operator.kind, operator.options) == (kind, options)


@pytest.mark.parametrize("name", ["convolution_3x3", "depthwise_5x5", "dense_no_bias", "mean", "softmax"])
def test_a_model_written_from_scratch_runs_in_the_interpreters(name):
    case, file = CASES[name], TfliteWriter()
    main = parse_model(case.model()).main
    for index, entry in enumerate(main.tensors):
        assert file.add_tensor(declared_tensor(entry, index)) == index
    for operator in main.operators:
        file.add_operator(operator.kind, operator.inputs, operator.outputs, **operator.options)
    written = file.finish(main.inputs, main.outputs)
    before, after = (model_from_bytes(name, data).run(case.inputs()) for data in (case.model(), written))
    assert np.array_equal(before, after)
    for rounding in ("tflm", "litert"):
        assert_matches_interpreter(written, case.inputs(), rounding)


def test_weights_of_four_bits_are_packed():
    file, scale = TfliteWriter(), Quantization((0.5,))
    values = np.arange(-8, 7, dtype=np.int8).reshape(3, 5)
    x, y = (file.add_tensor(Tensor("", (1, size), values.dtype, scale)) for size in (5, 3))
    file.add_operator("FULLY_CONNECTED", [x, file.add_tensor(constant("w", values, scale), "int4"), -1], [y])
    data = file.finish([x], [y])
    assert np.array_equal(model_from_bytes("m", data).graph.nodes[0].inputs[1].data.ravel(), values.ravel())
    assert_matches_interpreter(data, [np.arange(10, dtype=np.int8).reshape(2, 1, 5)])
