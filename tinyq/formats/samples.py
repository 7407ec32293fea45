"""Samples for a model's inputs, from arrays or from any supported file, checked and brought to the inputs' types."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.sample_csv import DOUBTS
from tinyq.formats.sample_files import read_sample_file
from tinyq.formats.sample_labels import class_labels, held_out
from tinyq.graph import Array, Quantization, Tensor

SampleSource = Any  # a path, an array, a list with an array for each input, a mapping as in an .npz, or Samples

_NOTABLE_CLIPPING = 0.01
_FEW_STEPS, _ENOUGH_VALUES = 2, 64


@dataclass(frozen=True, eq=False)
class Samples:
    inputs: list[Array]  # one for each input, in its type, shaped (samples, *tensor.shape)
    labels: Array | None = None  # a class number for each sample
    is_test: Array | None = None
    class_names: tuple[str, ...] = ()  # where the labels were words
    has_targets: bool = False  # there was a `y`, of classes or not
    doubts: tuple[str, ...] = ()  # about whether the data was read as it was meant
    targets: Array | None = None  # `y` as real values, a row for each sample, where it holds numbers

    def __len__(self) -> int:
        return len(self.inputs[0])

    def first(self, count: int | None) -> "Samples":
        if count is not None and count < 1:
            raise RequestError(f"cannot use {count} samples; ask for at least 1")
        labels, is_test, targets = (x if x is None else x[:count] for x in (self.labels, self.is_test, self.targets))
        inputs = [array[:count] for array in self.inputs]
        return replace(self, inputs=inputs, labels=labels, is_test=is_test, targets=targets)


def read_samples(source: SampleSource, tensors: Sequence[Tensor]) -> Samples:
    if isinstance(source, Samples):
        return source
    if not isinstance(source, str | os.PathLike):
        return _check(_name_arrays(source, len(tensors)), tensors)
    try:
        return _check(read_sample_file(Path(source), tensors), tensors)
    except RequestError as error:
        raise RequestError(f"{source}: {error}") from None


def _name_arrays(source: SampleSource, count: int) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    one_each = isinstance(source, list | tuple) and (count > 1 or (len(source) == 1 and hasattr(source[0], "shape")))
    return {f"input{index}": array for index, array in enumerate(source if one_each else [source])}


def _check(arrays: Mapping[str, Any], tensors: Sequence[Tensor]) -> Samples:
    inputs, doubts = [], list(map(str, arrays.get(DOUBTS, ())))
    for index, tensor in enumerate(tensors):
        key = _input_key(arrays, index, len(tensors))
        given = _to_shape(_numbers(arrays, key), tensor, index)
        inputs.append(_to_type(given, tensor, index))
        if doubt := _scaling_doubt(given, tensor, index):
            doubts.append(doubt)
    counts = [len(array) for array in inputs]
    if len(set(counts)) > 1:
        raise RequestError(f"the inputs have {' and '.join(map(str, counts))} samples; give each the same number")
    y = _array(arrays, "y") if "y" in arrays else None
    labels, class_names = (None, ()) if y is None else class_labels(y, counts[0])
    is_test = held_out(_array(arrays, "is_test"), counts[0]) if "is_test" in arrays else None
    targets = y.reshape(counts[0], -1).astype(np.float64) if y is not None and y.dtype.kind in "biuf" else None
    return Samples(inputs, labels, is_test, class_names, y is not None, tuple(doubts), targets)


def _input_key(arrays: Mapping[str, Any], index: int, count: int) -> str:
    wanted = [f"input{index}", "x"] if count == 1 else [f"input{index}"]
    for key in wanted:
        if key in arrays:
            return key
    raise RequestError(
        f"expected an array named {' or '.join(wanted)}, found {', '.join(map(str, arrays)) or 'none'}; "
        f"save with np.savez(path, {', '.join(f'input{i}=...' for i in range(count))})"
    )


def _array(arrays: Mapping[str, Any], key: str) -> Array:
    try:
        return np.asarray(arrays[key])
    except ValueError:
        raise RequestError(f"the samples of {key} differ in shape; give them all the same") from None


def _numbers(arrays: Mapping[str, Any], key: str) -> Array:
    array = _array(arrays, key)
    if array.dtype.kind not in "biuf":
        raise RequestError(f"expected numbers in {key}, found {array.dtype}")
    return array


def _to_shape(array: Array, tensor: Tensor, index: int) -> Array:
    """Axes of length 1 may be left out, and a sample may be flat. Anything else could be a transposition."""
    wanted = _without_ones(tensor.shape)
    forms = (wanted, _without_ones((tensor.size,)))
    if array.size and (_without_ones(array.shape[1:]) in forms or _without_ones(array.shape) in forms):
        return array.reshape(-1, *tensor.shape)
    sample = tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape
    expected = f"[{', '.join(['samples', *map(str, sample)])}]"
    if array.shape[:1] == (0,):
        raise RequestError(f"expected {expected} for input {index}, found no samples")
    transposed = sorted(_without_ones(array.shape[1:])) == sorted(wanted)
    remedy = "transpose the data to the model's order of axes" if transposed else "`tinyq inspect` lists the inputs"
    raise RequestError(f"expected shape {expected} for input {index}, found {list(array.shape)}; {remedy}")


def _without_ones(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _to_type(array: Array, tensor: Tensor, index: int) -> Array:
    if array.dtype.newbyteorder("=") == tensor.dtype or tensor.dtype.kind == array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(array, tensor.dtype)
    if array.dtype.kind == "f" and tensor.quantization:
        if np.isnan(array).any():
            raise RequestError(f"input {index} holds NaN, which cannot be quantized; remove or fill those samples")
        limits = np.iinfo(tensor.dtype)
        return np.ascontiguousarray(_steps(array, tensor.quantization).clip(limits.min, limits.max), tensor.dtype)
    # Python's integers arrive as int64, which says nothing of their meaning. A narrow type such as uint8 does.
    if array.dtype.kind == "i" and array.dtype.itemsize >= 4:
        values = np.ascontiguousarray(array, tensor.dtype)
        if np.array_equal(values, array):
            return values
    also = " or floats (real values, which are quantized)" if tensor.quantization and tensor.dtype.kind != "f" else ""
    raise RequestError(
        f"expected {tensor.dtype}{also} for input {index}, found {array.dtype} from {array.min()} to {array.max()}; "
        "convert the data to the values that the model was trained on, such as x.astype('float32') / 255"
    )


def _steps(array: Array, quantization: Quantization) -> Array:
    """Quantized but not yet clipped, as the QUANTIZE operator does it: a float32 division, with ties away from zero."""
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        steps = np.nan_to_num(array.astype(np.float32) / np.float32(quantization.scale)).astype(np.float64)
    return np.trunc(steps + np.copysign(0.5, steps)) + quantization.zero_point


def _scaling_doubt(array: Array, tensor: Tensor, index: int) -> str | None:
    """Real values that overflow the input's range, or barely stir it, were most likely scaled otherwise in training."""
    if tensor.quantization is None or "f" not in (array.dtype.kind, tensor.dtype.kind):
        return None
    limits = np.iinfo(np.int8 if tensor.dtype.kind == "f" else tensor.dtype)
    steps = _steps(array, tensor.quantization)
    clipped = np.mean((steps < limits.min - 1) | (steps > limits.max + 1))
    if clipped > _NOTABLE_CLIPPING:
        finding = f"{clipped:.0%} of the values for input {index} lie outside"
    elif steps.size >= _ENOUGH_VALUES and np.ptp(steps) <= _FEW_STEPS and array.min() < array.max():
        finding = f"the values for input {index} span at most {_FEW_STEPS} steps of"
    else:
        return None
    low, high = ((end - tensor.quantization.zero_point) * tensor.quantization.scale for end in (limits.min, limits.max))
    return f"{finding} the model's range of {low:.3g} to {high:.3g}; are they scaled as in training?"
