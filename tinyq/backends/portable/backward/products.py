"""The inner loops of every filter that training touches, and the plain C for them.

Weights stay in the file's order, so one copy serves both directions: a filter's outputs, its input's gradient and its
weights' gradient are each a product of a few rows with an int8 matrix. A tuned back end brings only these loops, as a
`Multiplier`, and shares the C around them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tinyq.backends.kernel import Call
from tinyq.backends.portable.backward.arithmetic import block_size
from tinyq.backends.portable.calls import call_function
from tinyq.codegen.text import block, loop, loops
from tinyq.codegen.unit import SELF, Unit
from tinyq.graph import Node
from tinyq.integers import ceil_div, round_up
from tinyq.targets import Target


@dataclass(frozen=True)
class Product:
    """result[r, c] = the sum over d of left[r, d] x matrix[d, c], as int32. Strides count elements.

    Forward, `left` is int8 less a zero point, and the matrix is contiguous along d. Backward, `left` is an int16
    gradient, and the matrix is contiguous along c.
    """

    rows: int
    depth: int
    columns: int
    left_strides: tuple[int, int]
    matrix_stride: int  # along the axis that is not contiguous
    result_stride: int
    zero_point: int | None = None  # only forward
    accumulates: bool = False

    @property
    def is_forward(self) -> bool:
        return self.zero_point is not None

    @property
    def left_type(self) -> str:
        return "int8_t" if self.is_forward else "int16_t"

    def matrix_at(self, d: int, column: int) -> int:
        return d + column * self.matrix_stride if self.is_forward else d * self.matrix_stride + column

    def __str__(self) -> str:
        return f"Multiplies {self.rows} x {self.depth} by {self.depth} x {self.columns}."


@dataclass(frozen=True)
class Taps:
    """One pixel of a depthwise layer: for each channel, a rectangle of int16 values times int8 weights, as an int32.

    The number of rows is an argument. Strides count elements, for a row and a column, and the weights' may be negative.
    """

    channels: int
    columns: int
    value_strides: tuple[int, int]
    weight_strides: tuple[int, int]

    def __str__(self) -> str:
        return f"Sums rows of {self.columns} taps for {self.channels} channels."


TAPS_PARAMETERS = ("const int16_t *values", "const int8_t *weights", "int32_t *result", "int32_t rows")
STAGED_PARAMETERS = ("const void *staged", "const int8_t *matrix", "int32_t *result")


class Multiplier:
    """Plain C. Costs are rough, since they only have to tell it from a tuned one, and a tall band from a short one."""

    name = "portable"
    most_rows = (2, 2)  # of a product, backward and forward
    product_cycles, matrix_cycles, tap_cycles = 3.5, 2.5, 6.0  # for each product, element of the matrix read, and tap
    code_bytes = 160  # of one function

    def __init__(self, target: Target) -> None:
        self.target = target

    def weights(self, unit: Unit, call: Call, node: Node) -> str:
        """Every kernel must ask for them alike, or flash would hold them twice."""
        data = node.inputs[1].data
        return call.input(1) if data is None else unit.constant("weights", data, word_aligned=not self.target.is_host)

    def rows(self, count: int, *, is_forward: bool) -> int:
        """How many of `count` rows to take at a time. Any that are left over need a function of their own."""
        most = self.most_rows[is_forward]
        even = block_size(count, most)
        return even if 2 * even > most else ceil_div(count, ceil_div(count, most))

    def cycles(self, count: int, matrix_size: int, *, is_forward: bool) -> int:
        passes = ceil_div(count, self.most_rows[is_forward])
        return round(matrix_size * (count * self.product_cycles + passes * self.matrix_cycles))

    def scratch_bytes(self, rows: int, depth: int) -> int:
        return 0

    def multiply(self, unit: Unit, product: Product, left: str, matrix: str, result: str, scratch: str) -> str:
        width, (row_stride, depth_stride) = block_size(product.columns, 2), product.left_strides
        cells = [(r, c) for r in range(product.rows) for c in range(width)]
        centre = f" - ({product.zero_point})" if product.zero_point else ""
        at = f"d * {product.matrix_at(1, 0)} + c * {product.matrix_at(0, 1)}"
        step = [
            *(f"const int32_t w{c} = matrix[{at} + {product.matrix_at(0, c)}];" for c in range(width)),
            *(
                f"const int32_t x{r} = left[d * {depth_stride} + {r * row_stride}]{centre};"
                for r in range(product.rows)
            ),
            *(f"s{r}{c} += (uint32_t)(x{r} * w{c});" for r, c in cells),
        ]
        assign = "+=" if product.accumulates else "="
        body = [
            f"uint32_t {', '.join(f's{r}{c} = 0' for r, c in cells)};",
            loops({"d": product.depth}, "\n".join(step)),
            *(f"result[c + {r * product.result_stride + c}] {assign} (int32_t)s{r}{c};" for r, c in cells),
        ]
        arguments = {
            f"const {product.left_type} *left": left,
            "const int8_t *matrix": matrix,
            "int32_t *result": result,
        }
        return call_function(
            unit, "product", arguments, loop(f"int32_t c = 0; c < {product.columns}; c += {width}", "\n".join(body))
        )

    def taps_function(self, unit: Unit, taps: Taps) -> str:
        lanes = range(block_size(taps.channels, 4))
        (value_row, value_column), (weight_row, weight_column) = taps.value_strides, taps.weight_strides
        step = [
            f"const int16_t *x = values + (row * {value_row} + column * {value_column} + c);",
            f"const int8_t *w = weights + (row * {weight_row} + column * {weight_column} + c);",
            *(f"s{i} += x[{i}] * w[{i}];" for i in lanes),
        ]
        body = [
            f"int32_t {', '.join(f's{i} = 0' for i in lanes)};",
            loops({"row": "rows", "column": taps.columns}, "\n".join(step)),
            *(f"result[c + {i}] = s{i};" for i in lanes),
        ]
        channels = loop(f"int32_t c = 0; c < {taps.channels}; c += {len(lanes)}", "\n".join(body))
        return unit.define("taps", block(f"static void {SELF}({', '.join(TAPS_PARAMETERS)})", channels))


class StagingMultiplier(Multiplier):
    """For loops in assembly. The left rows are first interleaved in scratch, so that one pointer walks them all."""

    def scratch_bytes(self, rows: int, depth: int) -> int:
        return round_up(2 * rows * depth)

    def staging(self, product: Product) -> tuple[Sequence[int], bool]:
        """The order of a row's elements in one step of the loop, and whether they stay bytes, with their zero point."""
        raise NotImplementedError

    def product_function(self, unit: Unit, product: Product) -> str:
        """Takes STAGED_PARAMETERS. After the whole steps come the elements that are left, a step of one each."""
        raise NotImplementedError

    def multiply(self, unit: Unit, product: Product, left: str, matrix: str, result: str, scratch: str) -> str:
        order, stays_bytes = self.staging(product)
        kind, size, (row_stride, stride) = "int8_t" if stays_bytes else "int16_t", len(order), product.left_strides
        arguments: dict[str, object] = {
            f"const {product.left_type} *left": left,
            f"{kind} *staged": f"({kind} *)(void *)({scratch})",
        }
        arguments |= {
            "int32_t rows": product.rows,
            "int32_t steps": product.depth // size,
            "int32_t stride": row_stride,
        }
        value = "from[{}]"
        if product.is_forward and not stays_bytes:
            arguments["int32_t zero_point"], value = product.zero_point, "(int16_t)(from[{}] - zero_point)"
        whole = [f"const {product.left_type} *from = left + (row * stride + step * {size * stride});"]
        whole += [
            f"staged[(step * rows + row) * {size} + {i}] = {value.format(d * stride)};" for i, d in enumerate(order)
        ]
        body = loops({"step": "steps"}, "\n".join(whole))
        for d in range(product.depth % size):
            single = value.format(f"row * stride + (steps * {size} + {d}) * {stride}").replace("from", "left")
            body += f"\nstaged[(steps * {size} + {d}) * rows + row] = {single};"
        stage = call_function(unit, "stage", arguments, loops({"row": "rows"}, body))
        return f"{stage}\n{self.product_function(unit, product)}({scratch}, {matrix}, {result});"
