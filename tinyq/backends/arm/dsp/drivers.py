"""The C that walks a band of a convolution's output, and calls the assembly for one strip after another.

A driver is told a band's `size` in input rows, the `pad` rows above it, and the `count` of output rows. For each strip
it finds the columns that lie inside the image, widens those, and fills the rest with the zero point. The multiplying
code then never meets an edge.
"""

from tinyq.backends.arm.dsp.strips import Strip
from tinyq.backends.kernel import Call
from tinyq.codegen.text import either, loop, plus, times
from tinyq.codegen.unit import SELF, Unit, c_type, indent
from tinyq.graph import Node
from tinyq.ops.convolution import Filter
from tinyq.ops.window import Axis


def define_driver(unit: Unit, node: Node, scratch: str, body: str) -> str:
    source, result = c_type(node.inputs[0].dtype), c_type(node.output.dtype)
    pointers = f"const {source} *input, const uint32_t *table, {result} *output, int16_t *{scratch}"
    head = f"__attribute__((noinline)) static void {SELF}(\n    {pointers}, int size, int pad, int count)"
    return unit.define("convolve", f"{head}\n{{\n{indent(body)}\n}}")


def call_driver(name: str, table: str, call: Call, y: Axis) -> str:
    band = y.band(call.rows)
    pointers = f"{call.input(0)}, {table}, {call.output(0)}, (int16_t *)(void *)({call.scratch})"
    return f"{name}({pointers}, {band.size}, {band.pad}, {band.output_size});"


def strip_driver(
    unit: Unit, node: Node, strip: Strip, pair: str | None, single: str | None, table_words: int, together: int = 2
) -> str:
    """`pair` and `single` name the functions that multiply `together` pixels at a time, and one.

    A band is some rows of the image. A transposed image has one row, and the band is a stretch of that instead.
    """
    y, x, channels = strip.window.y, strip.window.x, node.inputs[2].size
    width, left, count = ("size", "pad", "count") if strip.is_transposed else (x.size, x.pad, x.output_size)
    first_pixel = "x" if strip.is_transposed else f"({plus(times('y', count), 'x')})"
    target = plus("output", times(first_pixel, channels), times("group", _per_group(strip, channels // strip.groups)))
    table = plus("table", times("group", _per_group(strip, table_words)))

    if pair:
        done = f"(pixels - pixels % {together})"
        rest = f"strip + {times(done, strip.pixel_halfwords)}, {table}, target + {times(done, channels)}"
        multiply = f"if (pixels >= {together}) {pair}(strip, {table}, target, pixels / {together});"
        multiply += f"\nif (pixels % {together}) {single}({rest}, pixels % {together});" * bool(single)
    else:
        multiply = f"{single}(strip, {table}, target, pixels);"
    one_strip = f"{gather(unit, node, strip, width, left)}\n{c_type(node.output.dtype)} *target = {target};\n{multiply}"
    if strip.groups > 1:
        one_strip = loop(f"int group = 0; group < {strip.groups}; group++", one_strip)

    columns = plus(times("pixels", x.stride), x.kernel - x.stride) if strip.shares_columns else "pixels"
    pixels = f"{count} - x < {strip.pixels} ? {count} - x : {strip.pixels}"
    row = loop(
        f"int x = 0; x < {count}; x += {strip.pixels}", f"int pixels = {pixels};\nint columns = {columns};\n{one_strip}"
    )
    if strip.is_transposed:
        body = f"const int top = 0;\n{row}"
    else:
        body = loop("int y = 0; y < count; y++", f"int top = {times('y', y.stride)} - pad;\n{row}")
    meets_no_edge = not _is_padded(x if strip.is_transposed else y)
    return define_driver(unit, node, "strip", "(void)size;\n" * meets_no_edge + body)


def gather(unit: Unit, node: Node, strip: Strip, width: int | str, left: int | str) -> str:
    """Fills `columns` columns of `strip` for the pixels from `x` on, whose windows begin at input row `top`.

    Shared columns are neighbours in the image, and are filled in one go. Otherwise a pixel's column holds all its taps,
    and each turn of a loop fills those of one kernel column.
    """
    x = strip.window.x
    first = plus(times("x", x.stride), f"-{left}" if left else 0, times("kx", x.dilation * (not strip.shares_columns)))
    lines = [f"int first = {first};"]
    if _is_padded(x):
        lines += [
            f"int begin = first < 0 ? {_steps_in('-first', strip.step)} : 0;",
            f"int end = first < {width} ? {_steps_in(f'{width} - first', strip.step)} : 0;",
            "if (end > columns) end = columns;",
            "if (begin > end) begin = end;",
        ]
    text = "\n".join([*lines, _kernel_rows(unit, node, strip)])
    return text if strip.shares_columns else loop(f"int kx = 0; kx < {x.kernel}; kx++", text)


def _kernel_rows(unit: Unit, node: Node, strip: Strip) -> str:
    """One call widens every row if they are short and all inside the image. Otherwise each row has its own."""
    y, line = strip.window.y, plus("strip", times("kx", strip.tap_halfwords * (not strip.shares_columns)))

    def row_by_row() -> str:
        fill = _fill_lines(unit, node, strip, 1)
        if _is_padded(y):
            fill = either("row >= 0 && row < size", fill, f"{_pad(unit, node, strip, 1)}(line, columns);")
        row, start = plus("top", times("ky", y.dilation)), plus(line, times("ky", strip.line_halfwords))
        return loop(f"int ky = 0; ky < {y.kernel}; ky++", f"int row = {row};\nint16_t *line = {start};\n{fill}")

    if strip.lines_at_once == 1 < y.kernel or (y.kernel == 1 and _is_padded(y)):
        return row_by_row()
    at_once = f"int row = top;\nint16_t *line = {line};\n{_fill_lines(unit, node, strip, y.kernel)}"
    return either(f"top >= 0 && top + {y.reach} <= size", at_once, row_by_row()) if _is_padded(y) else at_once


def _fill_lines(unit: Unit, node: Node, strip: Strip, lines: int) -> str:
    """From input `row` on. Only the columns from `begin` to `end` lie inside the image."""
    x, is_padded = strip.window.x, _is_padded(strip.window.x)
    pixel = plus(times("row", x.size), "first", times("begin", strip.step * is_padded))
    source = plus(
        "input", times(f"({pixel})", strip.window.channels), times("group", _per_group(strip, strip.channels))
    )
    widen = unit.define("widen", strip.widen(lines).text)
    if not is_padded:
        return f"{widen}({source}, line, columns);"
    pad, column = _pad(unit, node, strip, lines), strip.column_halfwords
    return f"""if (begin > 0) {pad}(line, begin);
if (begin < end) {widen}({source}, line + {times("begin", column)}, end - begin);
if (end < columns) {pad}(line + {times("end", column)}, columns - end);"""


def _pad(unit: Unit, node: Node, strip: Strip, lines: int) -> str:
    assert isinstance(node.op, Filter)
    return unit.define("pad", strip.pad(lines, node.op.input_zero_point).text)


def _steps_in(distance: str, step: int) -> str:
    """Rounded up."""
    return distance if step == 1 else f"({distance} + {step - 1}) / {step}"


def _per_group(strip: Strip, amount: int) -> int:
    return amount * (strip.groups > 1)


def _is_padded(axis: Axis) -> bool:
    return bool(axis.pad or axis.pad_after)
