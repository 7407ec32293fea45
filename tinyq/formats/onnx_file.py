"""Reads an .onnx file, and tells the files of training frameworks apart. `onnx` is imported only when it is needed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tinyq.errors import RequestError, ToolError
from tinyq.formats.model_file import MAX_FILE_BYTES, check_limit, naming_model, refuse_lfs_pointer

_FROM_PYTORCH = """export it to ONNX with PyTorch, and give tinyq that file:
    {load}
    torch.onnx.export({model}, "model.onnx")"""
_FROM_CHECKPOINT = (
    "a PyTorch checkpoint",
    _FROM_PYTORCH.format(load="model.load_state_dict(torch.load({path!r}))", model="model.eval(), (example_input,)"),
)
_FROM_KERAS = (
    "a Keras model",
    """export it to a float .tflite file with TensorFlow, and give tinyq that file:
    model = keras.models.load_model({path!r})
    sample = keras.Input(model.input_shape[1:], batch_size=1)  # recurrent layers need a fixed batch
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(sample, model(sample)))
    pathlib.Path("model.tflite").write_bytes(converter.convert())""",
)
_FROM_SAVED_MODEL = (
    "a TensorFlow SavedModel",
    """export it to a float .tflite file with TensorFlow, and give tinyq that file:
    converter = tf.lite.TFLiteConverter.from_saved_model({path!r})
    pathlib.Path("model.tflite").write_bytes(converter.convert())""",
)
_UNEXPORTED = {
    ".pt2": (
        "a PyTorch program",
        _FROM_PYTORCH.format(load="program = torch.export.load({path!r})", model="program, ()"),
    ),
    ".pt": _FROM_CHECKPOINT,
    ".pth": _FROM_CHECKPOINT,
    ".keras": _FROM_KERAS,
    ".h5": _FROM_KERAS,
    ".hdf5": _FROM_KERAS,
}


def refuse_unexported(path: Path) -> None:
    if path.is_dir() and not (path / "saved_model.pb").exists():
        raise RequestError(f"{path} is a folder; name the model's .tflite or .onnx file")
    if path.is_dir() or (path.suffix.lower() in _UNEXPORTED and path.is_file()):
        what, remedy = _FROM_SAVED_MODEL if path.is_dir() else _UNEXPORTED[path.suffix.lower()]
        raise RequestError(
            f"{path} is {what}; {remedy.format(path=str(path))}\n"
            "Then `tinyq quantize MODEL DATA -o OUT.tflite` makes an integer model of it."
        )


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def read_onnx_file(path: Path) -> bytes:
    """The model with any external data brought inside it. onnx itself refuses data from outside the model's folder."""
    if find_spec("onnx") is None:
        raise ToolError("reading an .onnx file needs the package onnx; run `pip install '.[onnx]'` in tinyq's checkout")
    import onnx

    with naming_model(path):
        check_limit("bytes", path.stat().st_size, MAX_FILE_BYTES)
        model = parse_onnx(path.read_bytes())
        try:
            onnx.load_external_data_for_model(model, str(path.parent))
        except (onnx.checker.ValidationError, ValueError) as error:
            remedy = "keep the model's data file in the model's own folder, under the name that it was exported with"
            raise RequestError(f"cannot read its external data ({error}); {remedy}") from None
        check_limit("bytes", model.ByteSize(), MAX_FILE_BYTES)
    return model.SerializeToString()


def parse_onnx(data: bytes) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    refuse_lfs_pointer(data)
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = None
    if model is None or not model.graph.output or not model.opset_import:
        raise RequestError("not an ONNX model, or one that was cut short; export it again")
    return model
