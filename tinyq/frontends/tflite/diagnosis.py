"""The true cause when an operator, or its type, is not in the table, and remedies in the converter's terms."""

from collections.abc import Collection

from tinyq.formats.tflite_file import FileOperator
from tinyq.formats.tflite_schema import NEWEST_VERSIONS
from tinyq.layers.blockers import EXPORT_AGAIN, QUANTIZE_FULLY, REPLACE_LAYER, Refusal
from tinyq.layers.builder import Builder

WORDING = {
    EXPORT_AGAIN: "export the model again with the TFLite converter; this file is damaged, or was edited",
    QUANTIZE_FULLY: """convert the original model again to a full-integer one, with TensorFlow 2:
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in samples)  # about 100 real inputs
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8""",
}

_ACCELERATORS = {"ethos-u": "the Arm Ethos-U NPU by Vela", "edgetpu-custom-op": "the Edge TPU"}

_SHAPED_BY_DATA = ("WHERE", "UNIQUE", "SEGMENT_SUM")
_FIXED_SIZE = (
    "use an operator of a fixed size, such as top_k or where(c, x, y), or end the model before it with --outputs"
)


def check_version(b: Builder, operator: FileOperator) -> None:
    """Most versions only add types, which are checked anyway. So, like tflite-micro, tinyq still takes the operator."""
    newest = NEWEST_VERSIONS.get(operator.kind, 1)
    if operator.version > newest:
        b.warn(
            f"{operator.kind} has version {operator.version}, and tinyq knows those up to {newest}, so it may miss a "
            "new option. Check the model with `tinyq compare --with litert`"
        )


def unknown_operator(operator: FileOperator) -> Refusal:
    name = operator.custom_name[:80]
    if operator.kind in _SHAPED_BY_DATA:
        return Refusal(
            "shapes are known at conversion", f"{operator.kind}, whose shape depends on the data", _FIXED_SIZE
        )
    if operator.kind != "CUSTOM":
        return Refusal("operators must be supported", operator.kind, REPLACE_LAYER)
    if name in _ACCELERATORS:
        found = f"the custom operator {name!r}, compiled for {_ACCELERATORS[name]}"
        return Refusal("the model must be for a CPU", found, "use the int8 .tflite file from before that compiler")
    return Refusal("custom operators are not supported", f"the custom operator {name!r}", REPLACE_LAYER)


def wrong_type(found: str, allowed: Collection[str]) -> Refusal:
    *others, last = allowed
    rule = f"the input must be {', '.join(others)} or {last}" if others else f"the input must be {last}"
    if found in ("float32", "float16"):
        return Refusal(rule, f"{found}: a float layer, not quantized", QUANTIZE_FULLY)
    return Refusal(rule, found, REPLACE_LAYER)
