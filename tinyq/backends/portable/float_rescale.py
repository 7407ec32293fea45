"""Float32 requantization of whole images, with the scales of a few channels held in registers.

Rounding to nearest with ties away from zero needs no test of a float's sign: twice the product, cut toward zero, is
odd just where the fraction reaches a half, and the rest is done in integers.
"""

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.backward.arithmetic import block_size
from tinyq.backends.portable.calls import CALL_CYCLES, call_function, scalar_function
from tinyq.codegen.text import loop
from tinyq.codegen.unit import SELF, Unit
from tinyq.formula.expression import Expr, Formula, clamp
from tinyq.graph import Node
from tinyq.ops.fpreq import FloatRescale
from tinyq.ops.requantization import Requantization

_MOST_LANES = 8  # a byte of the mask
_LARGEST_SCALE = 0.25  # for twice any product to fit an int32, with room for the zero point


def _unclamped(unit: Unit, *, is_rectified: bool) -> str:
    def unclamped(total: Expr, twice_scale: Expr, zero: Expr) -> Expr:
        twice = (total.cast(np.float32) * twice_scale).cast(np.int32)
        return (twice if is_rectified else twice + (twice >> 31)) + (2 * zero + 1) >> 1

    return scalar_function(
        unit, "rescaled", Formula.of(unclamped, total=np.int32, twice_scale=np.float32, zero=np.int32)
    )


def _clamped(unit: Unit, rule: Requantization) -> str:
    return scalar_function(unit, "clamped", Formula.of(lambda x: clamp(x, rule.low, rule.high), x=np.int32))


def _output_function(unit: Unit, rule: Requantization) -> str:
    """With no mask. After a ReLU, it then does not matter how a negative product is rounded."""
    unclamped = _unclamped(unit, is_rectified=rule.low >= rule.zero_point)
    text = f"""
static inline int32_t {SELF}(int32_t total, float scale, int32_t zero) {{
#if defined(__GNUC__) && defined(__riscv_flen) /* which has this rounding, and clamps only floats without a branch */
    float product = (float)total * scale;
    __asm__("fmax.s %0, %0, %1" : "+f"(product) : "f"((float)({rule.low} - zero)));
    __asm__("fmin.s %0, %0, %1" : "+f"(product) : "f"((float)({rule.high} - zero)));
    __asm__("fcvt.w.s %0, %1, rmm" : "=r"(total) : "f"(product));
    return total + zero;
#endif
    return {_clamped(unit, rule)}({unclamped}(total, 2 * scale, zero));
}}"""
    return unit.define("float_output", text)


def kernels(node: Node, op: FloatRescale) -> list[Kernel]:
    (*terms, scales), rule, is_masked = node.inputs, op.rule, len(node.outputs) > 1
    channels, row_size = node.output.shape[-1], node.output.size // node.row_count
    lanes = block_size(channels, _MOST_LANES)
    is_image = node.output.size > channels  # or else its bands would be of channels
    if (
        rule.dtype != np.int8
        or rule.scales.max() > _LARGEST_SCALE
        or not is_image
        or (is_masked and lanes < _MOST_LANES)
    ):
        return []

    def emit(unit: Unit, call: Call) -> str:
        indices = ["c" if term.size == channels else "at" for term in terms]
        lines = []
        for lane in range(lanes):
            total = " + ".join(f"(uint32_t)term{i}[{index} + {lane}]" for i, index in enumerate(indices))
            lines.append(f"const int32_t total{lane} = (int32_t)({total});")
        lines += ["uint32_t bits = 0;", "int32_t value, kept;"] * is_masked
        for lane in range(lanes):
            value = "kept" if is_masked else f"{_output_function(unit, rule)}(total{lane}, scale{lane}, zero)"
            if is_masked:
                lines.append(f"value = {_unclamped(unit, is_rectified=False)}(total{lane}, 2 * scale{lane}, zero);")
                lines.append(f"if ((kept = {_clamped(unit, rule)}(value)) == value) bits |= {1 << lane};")
            lines.append(f"output[at + {lane}] = (int8_t){value};")
        lines += ["mask[at >> 3] = (uint8_t)bits;"] * is_masked
        held = "\n".join(f"const float scale{lane} = scales[c + {lane}];" for lane in range(lanes))
        pixels = loop("int32_t at = c; at < size; at += channels", "\n".join(lines))
        table = unit.constant("data", np.resize(np.asarray(scales.data), channels))
        arguments: dict[str, object] = {f"const int32_t *term{i}": call.input(i) for i in range(len(terms))}
        arguments |= {"const float *scales": table, "int8_t *output": call.output(0)}
        arguments |= {"uint8_t *mask": call.output(1)} if is_masked else {}
        arguments |= {"int32_t size": len(call.rows) * row_size, "int32_t channels": channels}
        arguments["int32_t zero"] = rule.zero_point
        body = loop(f"int32_t c = 0; c < channels; c += {lanes}", f"{held}\n{pixels}")
        return call_function(unit, "float_rescale", arguments, body)

    each = 9 + 3 * len(terms) + 4 * is_masked
    flash_bytes = 100 + 4 * channels + sum(term.nbytes for term in terms if term.is_constant)
    return [
        Kernel("float rescale", emit, lambda rows: CALL_CYCLES + 4 * channels + each * rows * row_size, flash_bytes)
    ]
