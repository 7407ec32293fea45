"""The real interpreters, as the outside check on the reference."""

import importlib
from functools import partial

import numpy as np
import pytest

from tests.support.needs import need_module
from tinyq.frontends.tflite.lower import import_model
from tinyq.reference import Reference


class TfliteMicro:
    """Keeps every tensor, and its state from sample to sample."""

    def __init__(self, data, arena_bytes=32 << 20):
        need_module("tflite_micro")
        from tflite_micro.python.tflite_micro import runtime

        # A memory plan in the file would make tensors share space, so it is hidden under another name.
        data = data.replace(b"OfflineMemoryAllocation", b"IgnoredMemoryAllocation")
        keep = runtime.InterpreterConfig.kPreserveAllTensors
        self.interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_bytes, intrepreter_config=keep)

    def invoke(self, sample):
        for position, array in enumerate(sample):
            self.interpreter.set_input(array.reshape(self.interpreter.get_input_details(position)["shape"]), position)
        self.interpreter.invoke()

    def tensor(self, index):
        return np.array(self.interpreter.GetTensor(index, 0)["tensor_data"])


class Desktop:
    """LiteRT or tflite-runtime, with its reference kernels."""

    def __init__(self, package, data):
        need_module(package)
        module = importlib.import_module(f"{package}.interpreter")
        self.interpreter = module.Interpreter(
            model_content=data,
            experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        self.interpreter.allocate_tensors()

    def invoke(self, sample):
        for details, array in zip(self.interpreter.get_input_details(), sample, strict=True):
            self.interpreter.set_tensor(details["index"], array.reshape(details["shape"]))
        self.interpreter.invoke()

    def tensor(self, index):
        return self.interpreter.get_tensor(index)


INTERPRETERS = {
    "tflm": TfliteMicro,
    "litert": partial(Desktop, "ai_edge_litert"),
    "tflite-runtime": partial(Desktop, "tflite_runtime"),
}
TFLITE_RUNTIME = pytest.param("tflite-runtime", marks=pytest.mark.numpy1)


def assert_matches_interpreter(data, inputs, rounding="tflm", interpreter=None):
    """Every activation that the file names has the same bits in the reference, for each sample in turn."""
    graph = import_model(data, rounding).graph
    interpreter, reference = INTERPRETERS[interpreter or rounding](data), Reference(graph)
    named = [tensor for tensor in graph.producers if tensor.file_index is not None]
    assert set(graph.outputs) <= set(named)
    for number, sample in enumerate(zip(*inputs, strict=True)):
        interpreter.invoke([np.asarray(array) for array in sample])
        values = reference.trace([np.asarray(array)[None] for array in sample])
        for tensor in named:
            ours, theirs = values[tensor].ravel(), interpreter.tensor(tensor.file_index).ravel()
            theirs = theirs.view(np.uint8) if theirs.dtype == bool else theirs
            where = f"{graph.producers[tensor].layer}, sample {number}"
            np.testing.assert_array_equal(ours, theirs, where, strict=True)
