"""Gradients that are only sent back to where a value came from."""

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.backward.arithmetic import add
from tinyq.codegen.unit import SELF, Unit, indent
from tinyq.graph import Node
from tinyq.ops.training.backward import MaxPoolGradient, Scatter


def max_pool_gradient_kernels(node: Node) -> list[Kernel]:
    assert isinstance(node.op, MaxPoolGradient)
    window = node.op.window
    y, x = window.y, window.x

    def emit(unit: Unit, call: Call) -> str:
        text = f"""
static void {SELF}(const float *gradient, const int8_t *input, float *result) {{
    for (int32_t i = 0; i < {node.output.size}; i++) result[i] = 0;
    for (int32_t pixel = 0; pixel < {window.output_pixels}; pixel++) {{
        const int32_t top = pixel / {x.output_size} * {y.stride} - {y.pad};
        const int32_t left = pixel % {x.output_size} * {x.stride} - {x.pad};
        for (int32_t channel = 0; channel < {window.channels}; channel++) {{
            int32_t best = 0, largest = -129;
            for (int32_t row = top; row < top + {y.reach}; row += {y.dilation}) {{
                for (int32_t column = left; column < left + {x.reach}; column += {x.dilation}) {{
                    const int32_t at = (row * {x.size} + column) * {window.channels} + channel;
                    if (row < 0 || row >= {y.size} || column < 0 || column >= {x.size}) continue;
                    if (input[at] <= largest) continue;
                    best = at;
                    largest = input[at];
                }}
            }}
            result[best] = {add(unit)}(result[best], *gradient++);
        }}
    }}
}}"""
        return f"{unit.define('max_pool_gradient', text)}({call.input(0)}, {call.input(1)}, {call.output(0)});"

    cycles = 12 * window.taps * node.inputs[0].size
    return [Kernel("max pool gradient", emit, cycles=lambda rows: cycles, flash_bytes=250)]


def scatter_kernels(node: Node) -> list[Kernel]:
    assert isinstance(node.op, Scatter)
    source = node.op.source

    def emit(unit: Unit, call: Call) -> str:
        axes = [(size, stride) for size, stride in zip(source.shape, source.strides, strict=True) if size > 1]
        index = " + ".join([str(source.offset), *(f"i{axis} * {stride}" for axis, (_, stride) in enumerate(axes))])
        loops = f"float *to = result + ({index});\n*to = {add(unit)}(*to, *gradient++);"
        for axis, (size, _) in reversed(list(enumerate(axes))):
            loops = f"for (int32_t i{axis} = 0; i{axis} < {size}; i{axis}++) {{\n{indent(loops)}\n}}"
        text = f"""
static void {SELF}(const float *gradient, float *result) {{
    for (int32_t i = 0; i < {node.output.size}; i++) result[i] = 0;
{indent(loops)}
}}"""
        return f"{unit.define('scatter', text)}({call.input(0)}, {call.output(0)});"

    return [Kernel("scatter", emit, cycles=lambda rows: 10 * node.output.size, flash_bytes=100)]
