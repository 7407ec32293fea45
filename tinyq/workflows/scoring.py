"""Which class a model's first output names, or how far it is from its target."""

import numpy as np

from tinyq.graph import Array, Graph, Tensor

_KEEP_VALUES = {"QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS"}


def predict(graph: Graph, outputs: Array) -> Array:
    """A class for each sample, which never depends on the other samples."""
    tensor, scores = graph.outputs[0], outputs.reshape(len(outputs), -1)
    if tensor.size > 1:
        return scores.argmax(axis=1)
    values = tensor.real(scores[:, 0])
    if class_count(tensor):
        values = values > (0.5 if _is_probability(graph, tensor) else 0)
    return values.astype(np.int64)


def mean_squared_error(output: Tensor, stored: Array, targets: Array) -> float:
    return float(np.mean(np.square(output.real(stored).ravel() - targets.ravel().astype(np.float64))))


def class_count(output: Tensor) -> int | None:
    """One value is a yes or no, or else a class's own number, from ARG_MAX, which has no known limit."""
    return output.size if output.size > 1 else 2 if output.quantization or output.dtype.kind == "f" else None


def _is_probability(graph: Graph, tensor: Tensor) -> bool:
    """A sigmoid's result is one, and so is any that cannot be negative, which no threshold of 0 would divide."""
    if (
        tensor.dtype.kind != "f"
        and tensor.quantization
        and tensor.quantization.zero_point == np.iinfo(tensor.dtype).min
    ):
        return True
    node = graph.producers.get(tensor)
    if node and node.layer.kind in _KEEP_VALUES:
        return _is_probability(graph, node.inputs[0])
    return node is not None and node.layer.kind == "LOGISTIC"
