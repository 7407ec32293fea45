"""The two ways in which tuned pools leave padding out.

By regions, each rectangle of outputs whose windows are cut alike is one call. By windows, a loop in C cuts each window
down to the image, and calls a core's function for what is left.
"""

from collections.abc import Callable, Iterator
from itertools import product

from tinyq.backends.geometry import Stretch, stretches
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.unit import SELF, Unit, c_type
from tinyq.ops.window import Axis, Window

_DRIVER_BYTES, _PIXEL_CYCLES = 200, 20


def regions(y: Axis, x: Axis, channels: int) -> Iterator[tuple[Stretch, Stretch, int, int]]:
    """The rows and columns of each, and the elements before its first input and its first output."""
    for down, across in product(stretches(y), stretches(x)):
        source = (down.first_input * x.size + across.first_input) * channels
        yield down, across, source, (down.first_output * x.output_size + across.first_output) * channels


def by_windows(
    name: str,
    window: Window,
    item_bytes: int,
    define: Callable[[Unit], str],
    cycles: Callable[..., int],
    code_bytes: int,
) -> Kernel:
    """The function takes a window's corner, its output, and its rows and columns, by which `cycles` names its loops."""
    y, x, channels, element = window.y, window.x, window.channels, c_type(f"i{item_bytes}")

    def emit(unit: Unit, call: Call) -> str:
        text = f"""
/* A band of a pool of {y.kernel}x{x.kernel} windows, each cut down to the image */
static void {SELF}(const {element} *input, {element} *output, int32_t pad, int32_t input_rows, int32_t rows)
{{
    for (int32_t y = -pad; rows > 0; rows--, y += {y.stride}) {{
        const int32_t top = y < 0 ? 0 : y, bottom = y + {y.kernel} > input_rows ? input_rows : y + {y.kernel};
        for (int32_t x = {-x.pad}; x < {x.output_size * x.stride - x.pad}; x += {x.stride}) {{
            const int32_t left = x < 0 ? 0 : x, right = x > {x.size - x.kernel} ? {x.size} : x + {x.kernel};
            const {element} *corner = input + (top * {x.size} + left) * {channels};
            {define(unit)}(corner, output, bottom - top, right - left);
            output += {channels};
        }}
    }}
}}"""
        band, driver = y.band(call.rows), unit.define("pool", text)
        return f"{driver}({call.input(0)}, {call.output(0)}, {band.pad}, {band.size}, {band.output_size});"

    taps_down, taps_across = (sum(map(len, axis.taps_inside())) / axis.output_size for axis in (y, x))
    row_cycles = x.output_size * (_PIXEL_CYCLES + cycles(rows=taps_down, columns=taps_across))
    return Kernel(f"{name} pool by windows", emit, lambda rows: rows * row_cycles, code_bytes + _DRIVER_BYTES)
