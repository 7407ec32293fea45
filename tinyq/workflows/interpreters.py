"""Runs a model in another interpreter's reference kernels, and reads its inner tensors."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from importlib import metadata

import numpy as np

from tinyq.errors import ToolError
from tinyq.formats.tflite_edit import with_only_layers
from tinyq.formats.tflite_writer import TfliteWriter
from tinyq.graph import Array, Tensor
from tinyq.model import Model

_SPARE_ARENA_BYTES = 16 << 20
_ARENA_PER_TENSOR_BYTE = 6  # a transposed convolution has a scratch of four times its output
_QUOTED_CHARACTERS = 300


@dataclass(frozen=True)
class Interpreter:
    distribution: str
    platforms: str


INTERPRETERS = {
    "tflm": Interpreter("tflite-micro", "Linux on x86-64"),
    "tflite-runtime": Interpreter("tflite-runtime", "Linux, Python 3.11 and NumPy 1, so an environment of its own"),
    "litert": Interpreter("ai-edge-litert", "Linux, macOS or Windows"),
}


def describe(name: str) -> str:
    """The installed package and its version."""
    interpreter = INTERPRETERS[name]
    remedy = f"run `pip install '.[{name}]'` in tinyq's checkout, which needs {interpreter.platforms}"
    try:
        version = metadata.version(interpreter.distribution)
    except metadata.PackageNotFoundError:
        raise ToolError(f"{interpreter.distribution} is not installed; {remedy}") from None
    if name == "tflite-runtime" and not np.__version__.startswith("1."):
        raise ToolError(f"tflite-runtime cannot run with NumPy {np.__version__}; {remedy}")
    return f"{interpreter.distribution} {version}"


def named_tensors(model: Model) -> dict[int, Tensor]:
    """What the operators write, in the order of the graph, by index in the file."""
    return {tensor.file_index: tensor for tensor in model.graph.producers if tensor.file_index is not None}


def _keeping_all_tensors(name: str, data: bytes, indices: Sequence[int]) -> bytes:
    """The file, edited where the interpreter's own option for keeping every tensor is not enough."""
    if name == "tflite-runtime":  # it still lets an operator overwrite its input, but never an output
        return TfliteWriter(data).finish(outputs=indices)
    if name == "tflm":  # a memory plan in the file overlaps tensors, but is not found under another name
        return data.replace(b"OfflineMemoryAllocation", b"IgnoredMemoryAllocation")
    return data


def traces(name: str, model: Model, inputs: Sequence[Array]) -> Generator[dict[int, Array], None, None]:
    """For each sample in turn, the flat values of the model's `named_tensors`. State carries over."""
    indices = list(named_tensors(model))
    data = model.as_tflite("another interpreter")
    if model.last_layers:
        data = with_only_layers(data, [layer.index for layer in model.layers], indices)
    data = _keeping_all_tensors(name, data, indices)
    tensor_bytes = sum(tensor.nbytes for tensor in (*model.graph.inputs, *model.graph.producers))
    arena_bytes = _SPARE_ARENA_BYTES + len(data) + _ARENA_PER_TENSOR_BYTE * tensor_bytes
    command = [sys.executable, "-P", "-m", "tinyq.workflows.interpreter_child"]
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile("w+", errors="replace") as log:
        pickle.dump((name, data, arena_bytes, list(inputs), indices), request)
        request.seek(0)
        with subprocess.Popen(command, stdin=request, stdout=subprocess.PIPE, stderr=log) as child:
            assert child.stdout
            try:
                for _ in inputs[0]:
                    yield pickle.load(child.stdout)
            except (EOFError, pickle.UnpicklingError):
                status = child.wait()
                log.seek(0)
                reason = log.read().strip().rpartition("\n")[2][:_QUOTED_CHARACTERS] or f"exit status {status}"
                others = " or ".join(other for other in INTERPRETERS if other != name)
                raise ToolError(f"{describe(name)} cannot run the model ({reason}); compare with {others}") from None
            finally:
                child.kill()
