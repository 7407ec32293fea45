"""clamp: float32 between scalar bounds, shared between cores by whole cache lines."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from tinyq.codegen.unit import Unit
from tinyq.errors import RequestError
from tinyq.formula import expression
from tinyq.graph import Array
from tinyq.integers import ceil_div
from tinyq.standalone.checks import destination, require_integer, scalar, typed
from tinyq.standalone.export import INVALID, EntryPoint, Standalone, Trial, refuse_if
from tinyq.standalone.loops import DEFAULT_UNROLL, element_loops
from tinyq.standalone.stimuli import SPECIAL_FLOATS, TYPICAL_SIZE, noise, null_trials
from tinyq.targets import Target

LINE_BYTES = 64  # the HPM6750's, and two of a Cortex-M7's
_FORMULA = expression.Formula.of(expression.clamp, input=np.float32, lower=np.float32, upper=np.float32)

_SHARE = """\
/* Deal out the cache lines that the output touches. The first `spare` parts get one more than the others. */
const size_t per_line = {macro} / sizeof(float), index = (size_t)part;
const size_t before = (uintptr_t)output % {macro} / sizeof(float);
const size_t lines = (before + size + per_line - 1) / per_line;
const size_t each = lines / (size_t)parts, spare = lines % (size_t)parts;
size_t first = (index * each + (index < spare ? index : spare)) * per_line;
size_t end = first + (each + (index < spare)) * per_line;
if (first < before) first = before;
if (end > before + size) end = before + size;
if (end <= first) return 0;
input += first - before, output += first - before, size = end - first;"""


def _require_line(line_bytes: int) -> None:
    if line_bytes not in [1 << bits for bits in range(2, 11)]:
        raise RequestError(f"a cache line is a power of two from 4 to 1,024 bytes, not {line_bytes!r}")


def _share(address: int, size: int, part: int, parts: int, line_bytes: int) -> slice:
    per_line, before = line_bytes // 4, address % line_bytes // 4
    each, spare = divmod(ceil_div(before + size, per_line), parts)
    return slice(*(max(0, (index * each + min(index, spare)) * per_line - before) for index in (part, part + 1)))


def clamp(
    x: ArrayLike,
    lower: float,
    upper: float,
    *,
    out: Array | None = None,
    part: int = 0,
    parts: int = 1,
    line_bytes: int = LINE_BYTES,
) -> Array:
    """x as float32, raised to `lower` and then cut to `upper`. A NaN in x stays, and a NaN bound does nothing.

    `out` may be x. With several `parts`, only that part's cache lines of `out` are written.
    """
    require_integer("parts", parts, 1)
    require_integer("part", part, 0, parts - 1)
    _require_line(line_bytes)
    values, bounds = typed("x", x, np.float32), (scalar("lower", lower), scalar("upper", upper))
    result = destination(out, values)
    if parts > 1 and (out is None or not result.flags.c_contiguous):
        raise RequestError("parts share the cache lines of one array; give each the same contiguous `out`")
    share = _share(result.ctypes.data, result.size, part, parts, line_bytes)
    result.flat[share] = _FORMULA.evaluate(values.ravel()[share], *bounds)[0]
    return result


def export(name: str, target: Target, *, unroll: int = DEFAULT_UNROLL, line_bytes: int = LINE_BYTES) -> Standalone:
    _require_line(line_bytes)
    unit = Unit(name)
    body = [
        refuse_if("!input", "!output", "part < 0", "part >= parts"),
        _SHARE.format(macro=f"{name.upper()}_LINE_BYTES"),
        element_loops(unit, _FORMULA, ["input"], unroll),
        "return 0;",
    ]
    function = EntryPoint(
        name,
        ["size_t size", "const float *input", "float lower", "float upper", "float *output", "int part", "int parts"],
        f"""Raises each element to lower and then cuts it to upper. A NaN element stays, and a NaN bound does nothing.
        The output may be the input. Each of `parts` callers passes the same arrays and its own `part`, from 0, and no
        two write to one cache line; a lone caller passes 0 and 1.
        Returns 0, or {INVALID} for a null pointer or a part that does not exist.""",
        "\n".join(body),
    )
    method = f"float32 in blocks of {unroll}"
    macros = {"LINE_BYTES": line_bytes}
    return Standalone(unit, [function], lambda: _trials(unroll, line_bytes), method, macros, max(line_bytes, 16))


def _trials(unroll: int, line_bytes: int) -> Iterator[Trial]:
    random = np.random.default_rng(0)

    def trial(x: Array, bounds: tuple[float, float], part: int = 0, parts: int = 1, skew_bytes: int = 0) -> Trial:
        output = x if x.size % 3 == 0 else noise(random, x.size, np.float32)
        room = np.empty(x.size + line_bytes // 4, np.float32)
        expected = room[(skew_bytes - room.ctypes.data) % line_bytes // 4 :][: x.size]
        expected[:] = output
        clamp(x, *bounds, out=expected, part=part, parts=parts, line_bytes=line_bytes)
        return Trial([x.size, x, *bounds, output, part, parts], {"output": expected}, skew_bytes=skew_bytes)

    yield (typical := trial(random.standard_normal(TYPICAL_SIZE, np.float32), (-1, 2)))
    for lower, upper in product((-np.inf, -1e-40, -0.0, 0.0, 2.0, np.nan), (-2.0, -0.0, 0.0, 1e-40, np.inf, np.nan)):
        yield trial(SPECIAL_FLOATS, (lower, upper))
    for size in range(3 * unroll + 1):
        yield trial(noise(random, size, np.float32), (-1, 2))
    for size, parts in product((0, 1, line_bytes // 4, line_bytes + 1, line_bytes + 2), (2, 3, 7)):
        x, skew_bytes = noise(random, size, np.float32), 4 * int(random.integers(line_bytes // 4))
        yield from (trial(x, (-1, 2), part, parts, skew_bytes) for part in range(parts))
    yield from null_trials(typical.arguments)
    for part, parts in ((0, 0), (-1, 2), (2, 2)):
        yield Trial([*typical.arguments[:-2], part, parts], returns=INVALID)
