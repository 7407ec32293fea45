"""Turns what users pass into arrays of the kernels' types, or says what is wrong with it."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tinyq.errors import RequestError
from tinyq.graph import Array, Shape

DTYPES = ("float32", "int8", "int16", "int32")


def numbers(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise RequestError(f"{name} is not an array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise RequestError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def typed(name: str, values: ArrayLike, dtype: DTypeLike) -> Array:
    """Floats are rounded to the type, as a C compiler would. An integer type must hold every value exactly."""
    array = numbers(name, values)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    if converted.dtype.kind != "f" and array is not converted and (wrong := converted != array).any():
        raise RequestError(f"{name} must be {converted.dtype}, which cannot hold {array[wrong][0]}")
    return converted


def own_type(name: str, values: ArrayLike) -> Array:
    """For a kernel that comes in several types."""
    array = numbers(name, values)
    if array.dtype.name not in DTYPES:
        nearest = "float32" if array.dtype.kind == "f" else "int32"
        raise RequestError(
            f"{name} is {array.dtype}, not one of {', '.join(DTYPES)}; pass np.asarray({name}, np.{nearest})"
        )
    return array


def scalar(name: str, value: ArrayLike, dtype: DTypeLike = np.float32) -> Array:
    array = typed(name, value, dtype)
    if array.size != 1:
        raise RequestError(f"{name} must be one number, not an array of shape {array.shape}")
    return array.reshape(())


def require_scales(name: str, scales: Array) -> None:
    if (wrong := (scales == 0) | ~np.isfinite(scales)).any():
        raise RequestError(f"{name} is {scales[wrong][0]} as a float32; a scale must be finite and not zero")


def require_integer(name: str, value: object, lowest: int, highest: int = 2**31 - 1) -> None:
    if not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise RequestError(f"{name} must be a whole number from {lowest:,} to {highest:,}, not {value!r}")


def common_shape(**arrays: Array) -> Shape:
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = " and ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise RequestError(f"the shapes of {shapes} do not broadcast; each axis must be equal or 1") from None


def destination(out: Array | None, x: Array) -> Array:
    """The array that the user gave for the result, or else a copy of x."""
    if out is None:
        return x.copy()
    if not (isinstance(out, np.ndarray) and out.flags.writeable and (out.shape, out.dtype) == (x.shape, x.dtype)):
        raise RequestError(f"out must be a writable {x.dtype} array of shape {x.shape}")
    return out
