"""Scaling before a Fourier transform, and formulas and sums over bands after it."""

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function, narrowest, scalar_function
from tinyq.codegen.text import loop, loops
from tinyq.codegen.unit import Unit, c_type
from tinyq.formula.expression import Expr, Formula
from tinyq.graph import Node
from tinyq.ops.signal.spectrum import AutoScale, BandSums, ComplexMap


def _pointers(node: Node, call: Call) -> dict[str, object]:
    source, result = c_type(node.inputs[0].dtype), c_type(node.output.dtype)
    return {f"const {source} *input": call.input(0), f"{result} *output": call.output(0)}


def peak_search(op: AutoScale, count: object) -> str:
    """C that takes `peak` from 0 to a number with the first bit of the peak of the samples at `input`."""
    if op.restarts:
        step = "if (x > peak || -x > peak) peak = x > peak || x == INT16_MIN ? x : -x;"
    else:
        step = "peak |= (x < 0 ? -x : x) & INT16_MAX;"
    return loops({"i": count}, f"const int32_t x = input[i];\n{step}")


def shift_for_peak(op: AutoScale) -> str:
    """C that declares `shift`."""
    return f"int32_t shift = {'peak > 0 ? 15 : 0' if op.restarts else 15};\nfor (; peak > 0; peak >>= 1) shift--;"


def auto_scale(node: Node) -> Kernel:
    op, count = node.op, node.output.size
    assert isinstance(op, AutoScale)

    def emit(unit: Unit, call: Call) -> str:
        arguments = _pointers(node, call) | {"int32_t *bits": call.output(1), "int32_t count": count}
        scaling = "for (int32_t i = 0; i < count; i++) output[i] = (int16_t)((uint32_t)input[i] << shift);"
        lines = "int32_t peak = 0;", peak_search(op, "count"), shift_for_peak(op), scaling, "*bits = shift;"
        return call_function(unit, "auto_scale", arguments, "\n".join(lines))

    return Kernel("portable auto scale", emit, lambda rows: CALL_CYCLES + 18 * count, CALL_BYTES + 100)


def complex_map(node: Node) -> Kernel:
    op, count = node.op, node.output.size // node.row_count
    assert isinstance(op, ComplexMap)

    def emit(unit: Unit, call: Call) -> str:
        work = f"output[i] = {scalar_function(unit, 'of_complex', op.formula)}(input[2 * i], input[2 * i + 1]);"
        arguments = _pointers(node, call) | {"int32_t count": count * len(call.rows)}
        return call_function(unit, "complex_map", arguments, loops({"i": "count"}, work))

    terms = len(op.formula.terms)
    return Kernel("portable complex map", emit, lambda rows: CALL_CYCLES + rows * count * (6 + terms), 60 + 4 * terms)


def band_sums(node: Node) -> Kernel:
    op, source, result = node.op, node.inputs[0], node.output.dtype
    assert isinstance(op, BandSums)
    weights = np.concatenate([band.weights for band in op.bands])
    weights = weights.astype(result if result.kind == "f" else narrowest(weights.tolist(), (np.uint16, np.int32)))
    numbers = [number for band in op.bands for number in (band.start, band.weights.size)]
    spans = np.array(numbers, narrowest(numbers, (np.uint8, np.uint16, np.int32)))

    def accumulate(total: Expr, x: Expr, weight: Expr) -> Expr:
        return total + x.cast(result) * weight.cast(result)

    def emit(unit: Unit, call: Call) -> str:
        add = scalar_function(unit, "add", Formula.of(accumulate, total=result, x=source.dtype, weight=weights.dtype))
        band = f"""
const {c_type(source.dtype)} *x = input + span[0], *const end = x + span[1];
{c_type(result)} total = 0;
do total = {add}(total, *x++, *weight++);
while (x < end);
*output++ = total;"""
        bands = loop(f"const {c_type(spans.dtype)} *span = spans; span < spans + 2 * bands; span += 2", band)
        body = loop(
            "; frames > 0; frames--, input += bins", f"const {c_type(weights.dtype)} *weight = weights;\n{bands}"
        )
        arguments = _pointers(node, call) | {
            f"const {c_type(weights.dtype)} *weights": unit.constant("band_weights", weights),
            f"const {c_type(spans.dtype)} *spans": unit.constant("band_spans", spans),
            "int32_t bins": source.shape[-1],
            "int32_t bands": len(op.bands),
            "int32_t frames": len(call.rows),
        }
        return call_function(unit, "band_sums", arguments, body)

    frame_cycles = 9 * weights.size + 14 * len(op.bands)
    flash_bytes = CALL_BYTES + 100 + weights.nbytes + spans.nbytes
    return Kernel("portable band sums", emit, lambda rows: CALL_CYCLES + rows * frame_cycles, flash_bytes)
