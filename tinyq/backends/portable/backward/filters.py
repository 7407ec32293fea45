"""A convolution or dense layer on plain weights: its sums, and the gradient of its input."""

from collections.abc import Callable
from dataclasses import replace

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.backward.geometry import each_tap_row
from tinyq.backends.portable.backward.products import Multiplier, Product
from tinyq.backends.portable.calls import CALL_CYCLES, call_function
from tinyq.codegen.text import block, either, loop, loops
from tinyq.codegen.unit import Unit
from tinyq.graph import Node
from tinyq.integers import round_up
from tinyq.ops.convolution import Depthwise, Filter
from tinyq.ops.training.backward import group_count
from tinyq.ops.window import Window

_GATHER_CYCLES = 6  # for a byte of a patch


def _in_tiles(count: int, rows: int, statements: Callable[[int], str]) -> str:
    """Takes `count` pixels `rows` at a time, and then the rest. The statements know the first one as `pixel`."""
    whole, rest = count - count % rows, count % rows
    text = loop(f"int32_t pixel = 0; pixel < {whole}; pixel += {rows}", statements(rows))
    return text + "\n" + block("", f"const int32_t pixel = {whole};\n{statements(rest)}") if rest else text


def _call(unit: Unit, call: Call, hint: str, operands: dict[str, str], body: str) -> str:
    scratch = {"uint8_t *scratch": call.scratch} if "scratch" in body else {}
    return call_function(unit, hint, operands | {"int32_t *result": call.output(0)} | scratch, body)


def _flash_bytes(node: Node, multiplier: Multiplier) -> int:
    return 2 * multiplier.code_bytes + node.inputs[1].nbytes * node.inputs[1].is_constant


def convolution(node: Node, layer: Filter, multiplier: Multiplier) -> Kernel:
    """Unless each pixel is its own patch, a few patches at a time are gathered at the end of scratch."""
    window, groups, weights = layer.window, group_count(layer), node.inputs[1]
    channels, width = weights.shape[0], window.channels // groups
    filters, depth = channels // groups, window.taps * width
    patch_bytes = 0 if window.is_pointwise else depth

    def tile(rows: int) -> int:
        return multiplier.rows(rows * window.x.output_size, is_forward=True)

    def emit(unit: Unit, call: Call) -> str:
        band, rows = window.band(call.rows), tile(len(call.rows))
        patches = f"(int8_t *)scratch + {multiplier.scratch_bytes(rows, depth)}"
        strides = (patch_bytes or window.channels, 1)

        def statements(count: int) -> str:
            product = Product(count, depth, filters, strides, depth, channels, layer.input_zero_point)
            left, gather = f"input + (pixel * {window.channels} + group * {width})", ""
            if patch_bytes:
                left, gather = patches, _gather(unit, band, width, layer.input_zero_point, patches, count) + "\n"
            matrix = f"weights + group * {filters * depth}"
            result = f"result + (pixel * {channels} + group * {filters})"
            return gather + multiplier.multiply(unit, product, left, matrix, result, "scratch")

        operands = {"const int8_t *input": call.input(0), "const int8_t *weights": multiplier.weights(unit, call, node)}
        body = loops({"group": groups}, _in_tiles(band.output_pixels, rows, statements))
        return _call(unit, call, "plain_convolution", operands, body)

    def cycles(rows: int) -> int:
        pixels = rows * window.x.output_size
        gathering = _GATHER_CYCLES * pixels * groups * patch_bytes
        return CALL_CYCLES + gathering + multiplier.cycles(pixels, weights.size, is_forward=True)

    def scratch_bytes(rows: int) -> int:
        return multiplier.scratch_bytes(tile(rows), depth) + round_up(tile(rows) * patch_bytes)

    return Kernel(f"{multiplier.name} plain convolution", emit, cycles, _flash_bytes(node, multiplier), scratch_bytes)


def _gather(unit: Unit, band: Window, width: int, zero_point: int, patches: str, count: int) -> str:
    y, x = band.y, band.x
    copy = either(
        f"y >= 0 && y < height && x >= 0 && x < {x.size}",
        loops({"i": width}, f"patch[i] = input[(y * {x.size} + x) * {band.channels} + i];"),
        loops({"i": width}, f"patch[i] = {zero_point};"),
    )
    tap = f"""const int32_t y = top + row * {y.dilation}, x = left + column * {x.dilation};
{copy}
patch += {width};"""
    pixel = f"""const int32_t top = pixel / {x.output_size} * {y.stride} - pad;
const int32_t left = pixel % {x.output_size} * {x.stride} - {x.pad};
{loops({"row": y.kernel, "column": x.kernel}, tap)}"""
    arguments = {"const int8_t *input": f"input + group * {width}", "int8_t *patch": patches, "int32_t pixel": "pixel"}
    counts = {"int32_t count": count, "int32_t pad": y.pad, "int32_t height": y.size}
    return call_function(unit, "gather", arguments | counts, loop("; count; count--, pixel++", pixel))


def convolution_gradient(node: Node, layer: Filter, multiplier: Multiplier) -> Kernel:
    """Each tap adds its share to the pixels that it read. This serves depthwise layers with a multiplier too."""
    window, groups, weights = layer.window, group_count(layer), node.inputs[1]
    channels, width = node.inputs[0].size // window.output_pixels, window.channels // groups
    depth, is_depthwise = channels // groups, isinstance(layer, Depthwise)
    filter_stride, tap_stride = (1, channels) if is_depthwise else (window.taps * width, width)
    pixel_stride = window.channels * (1 if window.is_pointwise else window.x.stride)
    product = Product(0, depth, width, (channels, 1), filter_stride, pixel_stride, accumulates=not window.is_pointwise)

    def emit(unit: Unit, call: Call) -> str:
        def run(count: int) -> str:
            left = f"gradient + ((written + pixel) * {channels} + group * {depth})"
            matrix = f"weights + (group * {depth * filter_stride} + tap * {tap_stride})"
            result = f"result + (read * {window.channels} + pixel * {pixel_stride} + group * {width})"
            return _in_tiles(
                count,
                multiplier.rows(count, is_forward=False),
                lambda rows: multiplier.multiply(unit, replace(product, rows=rows), left, matrix, result, "scratch"),
            )

        band = window.band(call.rows) if node.rows else window
        body = loops({"group": groups, "tap": window.taps}, each_tap_row(unit, band, run))
        if product.accumulates:
            body = f"{loops({'i': node.output.size}, 'result[i] = 0;')}\n{body}"
        operands = {
            "const int16_t *gradient": call.input(0),
            "const int8_t *weights": multiplier.weights(unit, call, node),
        }
        return _call(unit, call, "convolution_gradient", operands, body)

    def pixels(rows: int) -> int:
        return window.output_pixels * rows // node.row_count

    return Kernel(
        f"{multiplier.name} convolution gradient",
        emit,
        lambda rows: CALL_CYCLES + multiplier.cycles(pixels(rows), weights.size, is_forward=False),
        _flash_bytes(node, multiplier),
        lambda rows: multiplier.scratch_bytes(min(pixels(rows), multiplier.most_rows[0]), depth),
    )
