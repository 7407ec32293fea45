"""The onnx package's own cases for the operators that tinyq accepts."""

import pkgutil
import warnings
from functools import cache
from importlib import import_module

import numpy as np
import onnx
import pytest

from tinyq.frontends.onnx.table import OPERATORS
from tinyq.layers.blockers import UnsupportedModel
from tinyq.model import import_onnx, model_from_bytes

# Their cases give nothing that is computed, or have inputs of other types.
ONLY_CONSTANT = {"Shape", "Size", "Cast", "Where", "And", "Or", "Not", "Equal"}
ALL_COMPUTED = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Concat", "MatMul"}
KINDS = sorted(name for name in OPERATORS if "." not in name and name not in ONLY_CONSTANT)


@cache
def node_cases():
    """Importing one of onnx's modules of cases records them."""
    package = import_module("onnx.backend.test.case.node")
    wanted = {kind.lower() for kind in KINDS} | {"batchnorm", "instancenorm", "greaterequal", "lessequal"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(package.__path__):
            if module.name.replace("_", "") in wanted:
                np.random.seed(0)
                import_module(f"{package.__name__}.{module.name}")
    return [case for case in package._NodeTestCases if len(case.model.graph.node) == 1]


def results(case, kind):
    """Weights, scales and shapes become constants. Only the outputs that a model would use are kept."""
    model, (inputs, expected) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    graph, computed = model.graph, len(inputs) if kind in ALL_COMPUTED else 1
    inputs = [onnx.numpy_helper.to_array(own) if isinstance(own, onnx.TensorProto) else own for own in inputs]
    for info, array in list(zip(graph.input, inputs, strict=True))[computed:]:
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), info.name))
    if kind in ("LayerNormalization", "Dropout"):
        del graph.node[0].output[1:], graph.output[1:]
    model.opset_import[0].version = max(model.opset_import[0].version, 13)
    loaded = model_from_bytes("case", model.SerializeToString(), front_end=import_onnx)
    found = loaded.run({f"input{index}": np.asarray(array)[None] for index, array in enumerate(inputs[:computed])})
    return zip(found, expected, strict=False)


@pytest.mark.parametrize("kind", KINDS)
def test_each_case_is_right_or_refused_for_a_stated_limit(kind):
    passed = 0
    for case in node_cases():
        if case.model.graph.node[0].op_type != kind:
            continue
        try:
            pairs = list(results(case, kind))
        except UnsupportedModel as error:
            assert "fit together" not in str(error), case.name
            continue
        for found, expected in pairs:
            found = found.view(bool) if expected.dtype == bool else found
            assert (found.shape[1:], found.dtype) == (expected.shape, expected.dtype), case.name
            np.testing.assert_allclose(found[0], expected, rtol=1e-3, atol=1e-5, err_msg=case.name)
        passed += 1
    assert passed
