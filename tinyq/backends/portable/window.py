"""The loops over a sliding window, for filters and pools."""

from tinyq.codegen.text import block
from tinyq.ops.window import Window


def fields(window: Window) -> dict[str, int]:
    y, x = window.y, window.x
    return {
        "width": x.size,
        "channels": window.channels,
        "output_width": x.output_size,
        "kernel_y": y.kernel,
        "kernel_x": x.kernel,
        "stride_y": y.stride,
        "stride_x": x.stride,
        "dilation_y": y.dilation,
        "dilation_x": x.dilation,
        "pad_x": x.pad,
    }


def band_arguments(window: Window, rows: range) -> dict[str, int]:
    band = window.y.band(rows)
    return {"int32_t height": band.size, "int32_t pad_y": band.pad, "int32_t rows": band.output_size}


def each_pixel(body: str) -> str:
    """Runs `body` with the window's corner at (top, left), and taps [first_y, end_y) x [first_x, end_x) inside."""

    def taps_inside(axis: str, corner: str, size: str) -> str:
        return f"""int32_t first_{axis} = 0, end_{axis} = layer->kernel_{axis};
while ({corner} + first_{axis} * layer->dilation_{axis} < 0) first_{axis}++;
while ({corner} + (end_{axis} - 1) * layer->dilation_{axis} >= {size}) end_{axis}--;
"""

    columns = block(
        "for (int32_t column = 0; column < layer->output_width; column++)",
        "const int32_t left = column * layer->stride_x - layer->pad_x;\n"
        + taps_inside("x", "left", "layer->width")
        + body.strip(),
    )
    return block(
        "for (int32_t top = -pad_y; rows > 0; rows--, top += layer->stride_y)",
        taps_inside("y", "top", "height") + columns,
    )


def each_kernel_row(body: str) -> str:
    """Runs `body` with `row` as the index of the pixel under tap (y, 0), which may lie in the padding."""
    row = "const int32_t row = (top + y * layer->dilation_y) * layer->width + left;\n"
    return block("for (int32_t y = first_y; y < end_y; y++)", row + body.strip())


def each_tap(body: str) -> str:
    """Runs `body` with `pixel` as the index of the first element under tap (y, x)."""
    pixel = "const int32_t pixel = (row + x * layer->dilation_x) * layer->channels;\n"
    return each_kernel_row(block("for (int32_t x = first_x; x < end_x; x++)", pixel + body.strip()))
