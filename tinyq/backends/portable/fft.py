"""The Fourier transform of real samples, worked in place in the output."""

from collections.abc import Sequence

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.text import CALL_BYTES, CALL_CYCLES, call_function
from tinyq.codegen.formula import formula_statements
from tinyq.codegen.text import loop
from tinyq.codegen.unit import Unit, c_type
from tinyq.formula.butterflies import butterfly, end_step, mirror_step, root_count
from tinyq.formula.expression import Formula
from tinyq.graph import Node
from tinyq.ops.signal.fft import RealFft

_CYCLES_PER_POINT = 32  # in each stage
_BYTES_PER_RADIX = 120


def _pairs(*places: str) -> list[str]:
    """Each place is a pointer and an index in complex numbers, as in `x:k`."""
    split = (place.split(":") for place in places)
    return [f"{array}[2 * ({index}){part}]" for array, index in split for part in ("", " + 1")]


def _applied(unit: Unit, formula: Formula, sources: Sequence[str], destinations: Sequence[str]) -> str:
    """Reads all before it writes any, since they may be the same."""
    pairs = zip(formula.parameters, sources, strict=True)
    loads = [f"const {c_type(p.dtype)} {p.name} = {source};" for p, source in pairs if p in formula.terms]
    statements, results = formula_statements(unit, formula, [p.name for p in formula.parameters])
    stores = (f"{destination} = {result};" for destination, result in zip(destinations, results, strict=True))
    return "\n".join([*loads, *statements, *stores])


def _stage(unit: Unit, op: RealFft, radix: int, span: int) -> str:
    element, legs = c_type(op.dtype), _pairs(*(f"x:{leg} * span" for leg in range(radix)))
    twiddles = [f"twiddles:{leg} * step * k" for leg in range(1, radix)]
    twiddles += [f"twiddles:{index + 1} * step * span" for index in range(root_count(radix))]
    work = _applied(unit, butterfly(op.dtype, radix, op.inverse), legs + _pairs(*twiddles), legs)
    groups = loop(f"{element} *x = data + 2 * k; x < data + 2 * points; x += {2 * radix} * span", work)
    reach = max(op.points * (own - 1) // own + 1 for own, _ in op.stages())
    arguments = {
        f"{element} *data": "to",
        f"const {element} *twiddles": unit.constant("twiddles", op.twiddles[:reach]),
        "int32_t points": op.points,
        "int32_t span": span,
        "int32_t step": op.points // (radix * span),
    }
    return call_function(unit, f"fft_radix{radix}", arguments, loop("int32_t k = 0; k < span; k++", groups))


def _mirror(unit: Unit, op: RealFft, source: str, low: str, high: str) -> str:
    sources = _pairs(f"{source}:k", f"{source}:{op.points} - k")
    sources += _pairs(f"{unit.constant('mirror_twiddles', op.mirror_twiddles)}:k - 1")
    work = _applied(unit, mirror_step(op.dtype, op.inverse), sources, _pairs(f"to:{low}", f"to:{high}"))
    return loop(f"int32_t k = 1; k <= {op.points // 2}; k++", work)


def _frame(unit: Unit, op: RealFft, samples: int) -> str:
    """C that transforms the frame at `from` into `to`."""
    places, ends = unit.constant("fft_places", op.places.astype(np.uint16)), end_step(op.dtype, op.inverse)
    stages = [_stage(unit, op, radix, span) for radix, span in op.stages()]
    if op.inverse:
        mixing = _mirror(unit, op, "from", f"{places}[k]", f"{places}[{op.points} - k]")
        return "\n".join([mixing, _applied(unit, ends, ["from[0]", f"from[{op.length}]"], ["to[0]", "to[1]"]), *stages])
    value = "from[i]" if samples == op.length else f"i < {samples} ? from[i] : 0"
    lines = [f"for (int32_t i = 0; i < {op.length}; i++) to[2 * {places}[i >> 1] + (i & 1)] = {value};", *stages]
    lines.append(_mirror(unit, op, "to", "k", f"{op.points} - k"))
    lines.append(_applied(unit, ends, ["to[0]", "to[1]"], ["to[0]", f"to[{op.length}]"]))
    return "\n".join([*lines, f"to[1] = to[{op.length + 1}] = 0;"])


def kernel(node: Node) -> Kernel:
    op = node.op
    assert isinstance(op, RealFft)
    element, source, result = c_type(op.dtype), node.inputs[0].shape[-1], node.output.shape[-1]

    def emit(unit: Unit, call: Call) -> str:
        arguments = {f"const {element} *from": call.input(0), f"{element} *to": call.output(0)}
        body = loop(f"; frames > 0; frames--, from += {source}, to += {result}", _frame(unit, op, source))
        return call_function(unit, "fft", {**arguments, "int32_t frames": len(call.rows)}, body)

    radices = [radix for radix, _ in op.stages()]
    frame_cycles = op.points * (len(radices) + 2) * _CYCLES_PER_POINT
    code_bytes = CALL_BYTES + (sum(set(radices)) + 4) * _BYTES_PER_RADIX
    table_bytes = op.twiddles.nbytes * 3 // 4 + op.mirror_twiddles.nbytes + 2 * op.points
    return Kernel("portable fft", emit, lambda rows: CALL_CYCLES + rows * frame_cycles, code_bytes + table_bytes)
