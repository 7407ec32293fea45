"""The Fourier transform of real samples, worked in place in the output."""

from collections.abc import Sequence

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, CALL_CYCLES, call_function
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


def _loads(formula: Formula, sources: Sequence[str], first: int = 0) -> list[str]:
    """Declares the parameters from `first` on, as far as there are sources."""
    pairs = zip(formula.parameters[first:], sources, strict=False)
    return [f"const {c_type(p.dtype)} {p.name} = {source};" for p, source in pairs if p in formula.terms]


def _applied(unit: Unit, formula: Formula, sources: Sequence[str], destinations: Sequence[str]) -> str:
    """Reads all before it writes any, since they may be the same."""
    statements, results = formula_statements(unit, formula, [p.name for p in formula.parameters])
    stores = (f"{destination} = {result};" for destination, result in zip(destinations, results, strict=True))
    return "\n".join([*_loads(formula, sources), *statements, *stores])


def _stage(unit: Unit, op: RealFft, radix: int, span: int) -> str:
    element, legs = c_type(op.dtype), _pairs(*(f"x:{leg} * span" for leg in range(radix)))
    twiddles = [f"twiddles:{leg} * step * k" for leg in range(1, radix)]
    twiddles += [f"twiddles:{index + 1} * step * span" for index in range(root_count(radix))]
    formula = butterfly(op.dtype, radix, op.inverse)
    # A compiler would load the factors again for each group, in case a store had changed them.
    factors = _loads(formula, _pairs(*twiddles), len(legs))
    work = _applied(unit, formula, legs, legs)
    groups = loop(f"{element} *x = data + 2 * k; x < data + 2 * points; x += {2 * radix} * span", work)
    reach = max(op.points * (own - 1) // own + 1 for own, _ in op.stages())
    arguments = {
        f"{element} *data": "to",
        f"const {element} *twiddles": unit.constant("twiddles", op.twiddles[:reach]),
        "int32_t points": op.points,
        "int32_t span": span,
        "int32_t step": op.points // (radix * span),
    }
    return call_function(
        unit, f"fft_radix{radix}", arguments, loop("int32_t k = 0; k < span; k++", "\n".join([*factors, groups]))
    )


def _mirror(unit: Unit, op: RealFft, source: str, low: str, high: str) -> str:
    sources = _pairs(f"{source}:k", f"{source}:{op.points} - k")
    sources += _pairs(f"{unit.constant('mirror_twiddles', op.mirror_twiddles)}:k - 1")
    work = _applied(unit, mirror_step(op.dtype, op.inverse), sources, _pairs(f"to:{low}", f"to:{high}"))
    return loop(f"int32_t k = 1; k <= {op.points // 2}; k++", work)


def outer_bins(unit: Unit, op: RealFft) -> str:
    """C that makes the first and the last bin at `to` from the first point."""
    ends = _applied(unit, end_step(op.dtype, False), ["to[0]", "to[1]"], ["to[0]", f"to[{op.length}]"])
    return f"{ends}\nto[1] = to[{op.length + 1}] = 0;"


def _frame(unit: Unit, op: RealFft, samples: int) -> str:
    """C that transforms the frame at `from` into `to`."""
    places = unit.constant("fft_places", op.places.astype(np.uint16))
    stages = [_stage(unit, op, radix, span) for radix, span in op.stages()]
    if op.inverse:
        mixing = _mirror(unit, op, "from", f"{places}[k]", f"{places}[{op.points} - k]")
        ends = _applied(unit, end_step(op.dtype, True), ["from[0]", f"from[{op.length}]"], ["to[0]", "to[1]"])
        return "\n".join([mixing, ends, *stages])
    point = f"{c_type(op.dtype)} *const point = to + 2 * {places}[i];"
    whole, lines = samples // 2, []
    for first, stop, real, imaginary in (
        (0, whole, "from[2 * i]", "from[2 * i + 1]"),
        (whole, samples - whole, "from[2 * i]", "0"),
        (samples - whole, op.points, "0", "0"),
    ):
        if first < stop:
            lines.append(
                loop(f"int32_t i = {first}; i < {stop}; i++", f"{point}\npoint[0] = {real}, point[1] = {imaginary};")
            )
    return "\n".join([*lines, *stages, _mirror(unit, op, "to", "k", f"{op.points} - k"), outer_bins(unit, op)])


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
