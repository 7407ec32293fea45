"""clip: up to four axes, between bounds that broadcast, whole or a tile at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from tinyq.codegen.unit import Unit, c_type, indent
from tinyq.errors import RequestError
from tinyq.formula.expression import Expr, Formula, maximum, minimum
from tinyq.graph import Array, Shape
from tinyq.integers import ceil_div
from tinyq.standalone.checks import common_shape, destination, own_type, require_integer, typed
from tinyq.standalone.export import INVALID, EntryPoint, Standalone, Trial
from tinyq.standalone.loops import element_function
from tinyq.standalone.stimuli import TYPICAL_SIZE, noise
from tinyq.targets import Target

_LARGEST_RANK = 4
_LIMITS = {"lower": maximum, "upper": minimum}  # in the order in which they apply

_TILE = """\
struct {{ size_t first, end, step, lower_step, upper_step; }} axes[4];
size_t step = 1, lower_step = 1, upper_step = 1;
if (rank < 0 || rank > 4 || (rank > 0 && !shape) || !input || !output || tile_index < 0) return {invalid};
for (int k = 3, axis = rank - 1; k >= 0; k--, axis--) {{
    const int32_t size = axis < 0 ? 1 : shape[axis];
    const int32_t lowers = axis < 0 || !lower || !lower_shape ? 1 : lower_shape[axis];
    const int32_t uppers = axis < 0 || !upper || !upper_shape ? 1 : upper_shape[axis];
    int32_t first = 0, count = size;
    if (size < 0 || (lowers != 1 && lowers != size) || (uppers != 1 && uppers != size)) return {invalid};
    if (axis >= 0 && tile_shape) {{
        const int32_t tile = tile_shape[axis];
        if (tile < 1 || size == 0) return {invalid};
        const int32_t tiles = (size - 1) / tile + 1;
        first = tile_index % tiles * tile;
        count = size - first < tile ? size - first : tile;
        tile_index /= tiles;
    }}
    axes[k].first = (size_t)first, axes[k].end = (size_t)(first + count), axes[k].step = step;
    axes[k].lower_step = lowers == 1 ? 0 : lower_step, axes[k].upper_step = uppers == 1 ? 0 : upper_step;
    step *= (size_t)size, lower_step *= (size_t)lowers, upper_step *= (size_t)uppers;
}}
if (tile_index > 0) return {invalid};
const size_t first = axes[3].first, end = axes[3].end;
lower_step = axes[3].lower_step, upper_step = axes[3].upper_step;
for (size_t i = axes[0].first; i < axes[0].end; i++) {{
    for (size_t j = axes[1].first; j < axes[1].end; j++) {{
        for (size_t k = axes[2].first; k < axes[2].end; k++) {{
            const size_t row = i * axes[0].step + j * axes[1].step + k * axes[2].step;
            const size_t lower_row = i * axes[0].lower_step + j * axes[1].lower_step + k * axes[2].lower_step;
            const size_t upper_row = i * axes[0].upper_step + j * axes[1].upper_step + k * axes[2].upper_step;
{rows}
        }}
    }}
}}
return 0;"""

_TILE_COUNT = """\
int count = 1;
if (rank < 0 || rank > 4 || (rank > 0 && (!shape || !tile_shape))) return -1;
for (int axis = 0; axis < rank; axis++) {
    if (shape[axis] < 0 || tile_shape[axis] < 1) return -1;
    count *= shape[axis] ? (shape[axis] - 1) / tile_shape[axis] + 1 : 0;
}
return count;"""


def _formula(dtype: np.dtype | str, sides: Sequence[str]) -> Formula:
    def limit(x: Expr, *bounds: Expr) -> Expr:
        for side, bound in zip(sides, bounds, strict=True):
            x = _LIMITS[side](x, bound)
        return x

    return Formula.of(limit, **dict.fromkeys(["x", *sides], dtype))


def _bound(side: str, bound: ArrayLike, x: Array) -> Array:
    values = typed(side, bound, x.dtype)
    if values.shape == (x.size,):
        return values.reshape(x.shape)
    if common_shape(x=x, **{side: values}) != x.shape:
        raise RequestError(f"{side} {values.shape} does not broadcast to x {x.shape}; each axis must be equal or 1")
    return np.broadcast_to(values, x.shape)


def _tile_counts(shape: Shape, tile: Sequence[int]) -> list[int]:
    if np.shape(tile) != (len(shape),):
        raise RequestError(f"the tile {tile!r} needs a size for each axis of {shape}")
    for size in tile:
        require_integer("a tile's size", size, 1)
    return [ceil_div(size, step) for size, step in zip(shape, tile, strict=True)]


def clip(
    x: ArrayLike,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    *,
    out: Array | None = None,
    tile: Sequence[int] | None = None,
    index: int | None = None,
) -> Array:
    """x (float32, int8, int16 or int32) raised to `lower` and then cut to `upper`. `out` may be x.

    A bound is None, a number, a vector with one for each element, or an array that broadcasts. A NaN in x stays, and a
    NaN bound does nothing. With a `tile` shape and an `index`, which counts in C order, only that tile is written.
    """
    values = own_type("x", x)
    require_integer("the number of axes", values.ndim, 0, _LARGEST_RANK)
    given = {"lower": lower, "upper": upper}
    bounds = {side: _bound(side, bound, values) for side, bound in given.items() if bound is not None}
    result = destination(out, values)
    tile = tuple(max(size, 1) for size in values.shape) if tile is None else tile
    counts = _tile_counts(values.shape, tile)
    box = [slice(None)] * values.ndim
    if index is not None:
        require_integer("the tile's index", index, 0, math.prod(counts) - 1)
        box = [slice(i * step, (i + 1) * step) for i, step in zip(np.unravel_index(index, counts), tile, strict=True)]
    operands = (array[tuple(box)] for array in (values, *bounds.values()))
    result[tuple(box)] = _formula(values.dtype, list(bounds)).evaluate(*operands)[0]
    return result


def _row_loops(unit: Unit, dtype: str) -> str:
    """One for each set of bounds that may be present."""
    branches = []
    for sides in (("lower", "upper"), ("lower",), ("upper",), ()):
        function = element_function(unit, _formula(dtype, sides), "_and_".join(sides) or "unbounded")
        operands = ", ".join(["input[row + n]", *(f"{side}[{side}_row + n * {side}_step]" for side in sides)])
        loop = f"for (size_t n = first; n < end; n++)\n    output[row + n] = {function}({operands});"
        branches.append((f"if ({' && '.join(sides)}) " if sides else "") + f"{{\n{indent(loop)}\n}}")
    return " else ".join(branches)


def export(name: str, target: Target, *, dtype: str = "float32") -> Standalone:
    unit, element = Unit(name), c_type(dtype)
    geometry, tile_shape = ["int rank", "const int32_t *shape"], "const int32_t *tile_shape"
    bounds = [text for side in _LIMITS for text in (f"const {element} *{side}", f"const int32_t *{side}_shape")]
    parameters = [*geometry, f"const {element} *input", *bounds, f"{element} *output"]
    functions = [
        EntryPoint(
            name,
            parameters,
            f"""Raises each element to its lower bound and then cuts it to its upper. The output may be the input.
            Every shape has `rank` sizes, at most {_LARGEST_RANK}, and each size of a bound is the input's or 1. A null
            bound is absent, and a bound with a null shape is one number. A NaN element stays, and a NaN bound does
            nothing. Returns 0, or {INVALID} for a null pointer or shapes that do not broadcast.""",
            f"return {name}_tile(rank, shape, input, lower, lower_shape, upper, upper_shape, output, NULL, 0);",
        ),
        EntryPoint(
            f"{name}_tile",
            [*parameters, tile_shape, "int32_t tile_index"],
            f"""The same for one tile of the whole arrays. Tiles are counted in C order, and cut short at the edges.
            Also returns {INVALID} for a tile that does not exist.""",
            _TILE.format(invalid=INVALID, rows=indent(_row_loops(unit, dtype), 3)),
        ),
        EntryPoint(f"{name}_tile_count", [*geometry, tile_shape], "How many tiles there are, or -1.", _TILE_COUNT),
    ]
    return Standalone(unit, functions, lambda: _trials(dtype), f"comparisons of {dtype}")


def _trials(dtype: str) -> Iterator[Trial]:
    random = np.random.default_rng(0)

    def sizes(shape: Sequence[int]) -> Array:
        return np.array(shape, np.int32)

    def call(shape: Shape, kinds: Sequence[str]) -> tuple[list[object], list[Array | None], Array]:
        x, bounds, arguments = noise(random, shape, dtype), [], []
        for kind in kinds:
            own = {"scalar": (), "full": shape}.get(kind, tuple(random.choice([1, size]) for size in shape))
            bounds.append(None if kind == "absent" else noise(random, own, dtype))
            arguments += [bounds[-1], sizes(own) if own else None]
        output = x if random.random() < 0.5 else noise(random, shape, dtype)
        return [len(shape), sizes(shape), x, *arguments, output], [x, *bounds], output

    choices = list(product(("scalar", "absent", "full", "broadcast"), repeat=2))
    for shape, kinds in [((TYPICAL_SIZE,), choices[0]), *product([(), (37,), (2, 0), (2, 3, 4, 5)], choices)]:
        arguments, operands, _ = call(shape, kinds)
        yield Trial(arguments, {"output": clip(*operands)})  # type: ignore[arg-type]
    for shape, tile in (((9,), (4,)), ((5, 7), (2, 9)), ((3, 4, 5), (2, 3, 2)), ((2, 3, 4, 5), (1, 2, 3, 4))):
        count = math.prod(_tile_counts(shape, tile))
        yield Trial([len(shape), sizes(shape), sizes(tile)], returns=count, function=2)
        for index in range(count):
            arguments, operands, output = call(shape, ("broadcast", "broadcast"))
            expected = clip(*operands, out=output.copy(), tile=tile, index=index)  # type: ignore[arg-type]
            yield Trial([*arguments, sizes(tile), index], {"output": expected}, function=1)
        yield Trial([*arguments, sizes(tile), count], returns=INVALID, function=1)
    for position, wrong in ((0, _LARGEST_RANK + 1), (1, None), (2, None), (4, sizes([2, 2, 4, 5])), (7, None)):
        yield Trial([*arguments[:position], wrong, *arguments[position + 1 :]], returns=INVALID)
