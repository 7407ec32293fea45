"""Reads an image, or a folder of them with a subfolder for each class."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.sample_folders import classes_of, find_files
from tinyq.graph import Array, Tensor

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_images(path: Path, tensors: Sequence[Tensor]) -> Mapping[str, Array]:
    if len(tensors) > 1:
        raise RequestError(f"images fill one input, and this model has {len(tensors)}; give an .npz")
    folder, names = (
        (path, find_files(path, IMAGE_SUFFIXES, "images")) if path.is_dir() else (path.parent, [Path(path.name)])
    )
    height, width, channels, channels_first = _layout(tensors[0])
    pixels = np.stack([_read_image(folder, name, (width, height), _MODES[channels]) for name in names])
    return {"x": _to_values(np.moveaxis(pixels, 3, 1) if channels_first else pixels, tensors[0]), **classes_of(names)}


def _layout(tensor: Tensor) -> tuple[int, int, int, bool]:
    """Height, width, channels, and whether the channels come first."""
    match tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape:
        case (height, width):
            return height, width, 1, False
        case (height, width, channels) if channels in _MODES:
            return height, width, channels, False
        case (channels, height, width) if channels in _MODES:
            return height, width, channels, True
    raise RequestError(f"found images, but the model's input of shape {list(tensor.shape)} is not one; give an .npz")


def _read_image(folder: Path, name: Path, size: tuple[int, int], mode: str) -> Array:
    from PIL import Image, ImageOps

    try:
        with Image.open(folder / name) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RequestError(f"{name} cannot be read as an image ({error}); remove it or save it again") from error
    if image.size != size:
        raise RequestError(
            f"expected images of {size[0]}x{size[1]}, found {image.width}x{image.height} in {name}; "
            "resize them as the model's training images were"
        )
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert(mode)).reshape(size[1], size[0], -1)


def _to_values(pixels: Array, tensor: Tensor) -> Array:
    """Black to white spans the input's quantized range, whether that stands for 0..1, -1..1 or 0..255."""
    if tensor.dtype == np.uint8:
        return pixels
    centred = (pixels ^ 0x80).view(np.int8)
    if tensor.dtype == np.int8:
        return centred
    if tensor.dtype.kind == "f" and tensor.quantization:
        return (centred.astype(np.float32) - tensor.quantization.zero_point) * np.float32(tensor.quantization.scale)
    raise RequestError(
        f"the model's {tensor.dtype} input does not tell how pixels are scaled; "
        "add --io int8, or give the scaled values in an .npz"
    )
