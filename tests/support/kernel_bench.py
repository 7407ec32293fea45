"""Seeded random nodes for the tuned kernels, and a bench that runs many offers, band by band, in one image."""

from dataclasses import dataclass, replace

import numpy as np

from tinyq.backends import tuned_kernels
from tinyq.backends.kernel import Call, Kernel
from tinyq.codegen.unit import Unit, c_type
from tinyq.graph import Layer, Node, Tensor, constant
from tinyq.ops.convolution import Convolution, Depthwise
from tinyq.ops.elementwise import LinearForm, LinearPair, Lookup
from tinyq.ops.pooling import AveragePool, MaxPool
from tinyq.ops.reduction import Maximum, Sum
from tinyq.ops.requantization import Requantization, Rule
from tinyq.ops.window import Axis, Window
from tinyq.payload import Payload, Place, Region
from tinyq.targets import find_target

INT8, INT16, INT32 = map(np.dtype, ("int8", "int16", "int32"))
GUARD_BYTES = 8


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def make_node(op, inputs, shape, dtype=INT8):
    return Node(op, tuple(inputs), (Tensor("y", shape, dtype),), Layer(0, type(op).__name__, "test"))


def image(window):
    return Tensor("x", (1, window.y.size, window.x.size, window.channels), INT8)


def same_axis(size, kernel=1, stride=1, dilation=1):
    outputs = -(-size // stride)
    pad = max(0, (outputs - 1) * stride + (kernel - 1) * dilation + 1 - size) // 2
    return Axis(size, outputs, kernel, stride, dilation, pad)


def random_axis(rng, dilations=(1, 1, 1, 2, 3)):
    size, kernel = pick(rng, 1, 2, 3, 5, 6, 9, 12, 27), pick(rng, 1, 1, 2, 3, 3, 3, 4, 5, 7, 10)
    stride, dilation = pick(rng, 1, 1, 1, 2, 2, 3), pick(rng, *dilations)
    reach = (kernel - 1) * dilation + 1
    before, after = pick(rng, (0, 0), tuple(int(pad) for pad in rng.integers(reach, size=2)), (-1, -1))
    if before < 0 or size + before + after < reach:
        return same_axis(size, kernel, stride, dilation)
    return Axis(size, (size + before + after - reach) // stride + 1, kernel, stride, dilation, before)


def relu(scales):
    return Requantization(scales, -128, -128, 127, INT8)


def random_scaling(rng, channels, products):
    """(requantization, biases): ordinary ones, or ones that tie, wrap, vanish or shift left in some channels."""
    scales = 2.0 ** rng.uniform(-1, 1, channels) / (100 * products**0.5)
    biases = rng.integers(-3000, 3000, channels)
    odd, kind = rng.random(channels) < 0.4, pick(rng, "plain", "plain", "uniform", "ties", "extreme", "dead", "raw")
    if kind == "uniform":
        scales[:] = scales[0]
    elif kind == "ties":
        scales = 2.0 ** np.round(np.log2(scales) + 1)
    elif kind == "dead":
        scales[odd], biases[odd] = 2.0 ** rng.uniform(-36, -28, odd.sum()), rng.integers(-(2**30), 2**30, odd.sum())
    elif kind in ("extreme", "raw"):
        scales[odd] = 2.0 ** rng.choice([-33, -31, -24.5, -17.3, -16.5, -0.7, 0, 1.4, 12.2], odd.sum())
        biases[odd] = rng.choice([0, 2**31 - 1, -(2**31), 2**29, -(2**24), 2**16], odd.sum())
    zero_point = int(rng.integers(-128, 100))
    limits = pick(
        rng,
        *[(-128, -128, 127, INT8), (zero_point, -128, 127, INT8)] * 3,
        (zero_point, zero_point, pick(rng, 110, 127), INT8),
        (zero_point, -100, 90, INT8),
        (zero_point, -32768, 32767, INT16),
    )
    return None if kind == "raw" else Requantization(scales, *limits), biases.astype(np.int32)


def filter_node(rng, family, window, channels, zero_point, scaling=None, **options):
    """`scaling` is (requantization, biases)."""
    kernel = window.y.kernel, window.x.kernel
    inputs = window.channels // options.get("groups", 1)
    shape = (1, *kernel, channels) if family is Depthwise else (channels, *kernel, inputs)
    weights = rng.integers(-128, 128, shape, dtype=np.int8)
    weights[rng.random(shape) < 0.05] = -128
    requantization, biases = scaling or random_scaling(rng, channels, weights.size // channels)
    op = family(window, zero_point, requantization, **options)
    operands = image(window), constant("w", weights), constant("b", biases)
    output_shape = 1, window.y.output_size, window.x.output_size, channels
    return make_node(op, operands, output_shape, requantization.dtype if requantization else INT32)


def random_convolution(rng):
    groups, zero_point = pick(rng, 1, 1, 1, 1, 2, 3), pick(rng, -128, 127, 0, 37)
    window = Window(random_axis(rng), random_axis(rng), groups * pick(rng, 1, 1, 2, 3, 3, 4, 8, 8, 13, 18))
    return filter_node(rng, Convolution, window, groups * pick(rng, 1, 2, 4, 7, 8, 12), zero_point, groups=groups)


def random_pointwise(rng):
    height, width, channels = pick(rng, 1, 1, 2, 7), pick(rng, 1, 1, 3, 5), pick(rng, 1, 6, 16, 49, 64, 250, 700, 1300)
    window = Window(same_axis(height), same_axis(width), channels)
    return filter_node(rng, Convolution, window, pick(rng, 1, 3, 8, 10, 16, 21), pick(rng, -128, 5))


def random_depthwise(rng):
    x = pick(rng, random_axis(rng), random_axis(rng), same_axis(1), same_axis(pick(rng, 5, 12, 26), 3, pick(rng, 1, 2)))
    window = Window(pick(rng, random_axis(rng), same_axis(6, 3)), x, pick(rng, 1, 2, 3, 4, 8, 8, 12, 100))
    multiplier = pick(rng, 1, 1, 1, 2, 3) if window.channels < 100 else 1
    zero_point = pick(rng, -128, 127, 0, 37)
    return filter_node(rng, Depthwise, window, window.channels * multiplier, zero_point, multiplier=multiplier)


def random_column(rng):
    """A depthwise filter along time, whose code changes with the band's height while its constants must not."""
    y = same_axis(pick(rng, 4, 9, 30), int(rng.integers(2, 17)), pick(rng, 1, 1, 2), pick(rng, 1, 1, 2))
    return filter_node(rng, Depthwise, Window(y, same_axis(1), 6), 6, pick(rng, -128, 3))


def random_wide(rng):
    """Rows and pixels that are further apart than an instruction's offset reaches."""
    width, wide = pick(rng, (7, 700), (6, 1100), (3, 4200), (70, 64), (1500, 3))
    kernel, stride = pick(rng, 1, 2, 3), pick(rng, 1, 2)
    inputs, outputs = pick(rng, (wide, 5), (4, wide), (wide, wide))
    window = Window(same_axis(3, kernel, stride), same_axis(width, kernel, stride), inputs)
    return filter_node(rng, Depthwise if inputs == outputs else Convolution, window, outputs, 9)


def random_pool(rng):
    window = Window(random_axis(rng, (1,)), random_axis(rng, (1,)), pick(rng, 1, 3, 4, 10, 16, 200))
    op = pick(rng, MaxPool, AveragePool)(window, *pick(rng, (-128, 127), (-20, 127), (-30, 25)))
    return make_node(op, [image(window)], (1, window.y.output_size, window.x.output_size, window.channels))


def random_sum(rng):
    outer, extent, inner = pick(rng, 1, 1, 4), pick(rng, 1, 3, 13, 50), pick(rng, 1, 3, 4, 10, 64, 300)
    return make_node(Sum(outer, extent, inner), [Tensor("x", (outer, extent, inner), INT8)], (outer, inner), INT32)


def random_map(rng):
    shape = pick(rng, 1, 3, 8), pick(rng, 1, 7, 16, 21)
    a, b = Tensor("a", shape, INT8), Tensor("b", shape, INT8)
    if rng.random() < 0.3:
        return make_node(Lookup(rng.integers(-128, 128, 256, dtype=np.int8), INT8), [a], shape)
    form = LinearForm(*(int(value) for value in rng.integers(-(2**22), 2**22, 3)), shift=pick(rng, 21, 22))
    return make_node(LinearPair(form, *pick(rng, (-128, 127), (-7, 101))), [a, b], shape)


def with_int16_input(node, rule, bias):
    image, weights, _ = node.inputs
    op = replace(node.op, input_zero_point=0, requantization=rule)
    inputs = Tensor("x", image.shape, INT16), weights, constant("b", bias)
    return make_node(op, inputs, node.output.shape, rule.dtype if rule else INT32)


def random_int16(rng, family):
    node = family(rng)
    if rng.random() < 0.2:
        return with_int16_input(node, node.op.requantization, node.inputs[2].data)
    channels = node.inputs[2].size
    scales = 2.0 ** rng.uniform(-1, 1, channels) / (100 * (node.inputs[1].size / channels) ** 0.5)
    scales[rng.random(channels) < 0.1] = pick(rng, 2.0**-9, 2.0**-31, 2.0**-40)
    rule = Requantization(scales, 0, *pick(rng, (-32768, 32767), (0, 32767), (-900, 7000)), INT16, Rule.FIXED_WIDE)
    return with_int16_input(node, rule, rng.integers(-(2**20), 2**20, channels))


def random_wide_pool(rng):
    node, dtype = random_pool(rng), pick(rng, INT8, INT16)
    limits = pick(rng, (np.iinfo(dtype).min, np.iinfo(dtype).max), (-30, 25))
    op = replace(node.op, low=limits[0], high=limits[1])
    return make_node(op, [Tensor("x", node.inputs[0].shape, dtype)], node.output.shape, dtype)


def random_reduction(rng):
    outer, extent, inner = pick(rng, 1, 1, 4), pick(rng, 1, 3, 13, 50), pick(rng, 1, 2, 3, 4, 10, 20, 300)
    kind, dtype = pick(rng, Sum, Maximum), pick(rng, INT8, INT16, INT32)
    values = Tensor("x", (outer, extent, inner), dtype)
    return make_node(kind(outer, extent, inner), [values], (outer, inner), INT32 if kind is Sum else dtype)


FAMILIES = (random_convolution, random_pointwise, random_depthwise, random_column, random_pool, random_sum, random_map)


@dataclass(frozen=True)
class Trial:
    """One offer on consecutive bands. Its operands lie in `place`, which starts as `before` and must end as `after`."""

    node: Node
    kernel: Kernel
    bands: list[range]
    step: int
    place: Place
    before: bytes
    after: bytes
    scratch: slice

    def run(self, device, with_scratch=True):
        """A serial link is too slow to carry scratch there and back."""
        size = self.place.size if with_scratch else self.scratch.start
        device.write(replace(self.place, size=size), self.before[:size])
        cost = device.step(range(self.step, self.step + 1))
        self.check(device.read(replace(self.place, size=size)) + self.after[size:])
        return cost

    def check(self, memory):
        found = bytearray(memory)
        found[self.scratch] = self.after[self.scratch]
        is_exact = found == self.after
        assert is_exact, f"{self.kernel.name} on {self.bands}: {self.node.op} {self.node.outputs}"


class Bench:
    def __init__(self, target, rng):
        self.target, self.rng, self.trials = find_target(target), rng, []
        self._unit, self._steps, self._arena_bytes = Unit("test"), [], 16

    def offers(self, node):
        return tuned_kernels(node, self.target)

    def add_every_offer(self, node, inputs=None):
        for kernel in self.offers(node):
            self.add(node, kernel, [range(node.row_count)], inputs)

    def add_any_offer(self, node, name=""):
        """Of those with `name` in theirs."""
        if offers := [kernel for kernel in self.offers(node) if name in kernel.name]:
            cuts = self.rng.integers(node.row_count, size=pick(self.rng, 0, 1, 2, 3)).tolist()
            edges = sorted({0, node.row_count, *cuts})
            self.add(node, pick(self.rng, *offers), list(map(range, edges, edges[1:])))

    def add(self, node, kernel, bands, inputs=None):
        activations = [tensor for tensor in node.inputs if not tensor.is_constant]
        values = dict(zip(activations, inputs or map(self._values, activations), strict=True))
        arguments = [(tensor.data if tensor.is_constant else values[tensor])[None] for tensor in node.inputs]
        expected = node.op.evaluate(node, arguments)[0].astype(node.output.dtype)
        offsets, size = {}, GUARD_BYTES
        for tensor in (*activations, node.output):
            offsets[tensor] = size
            size += -(-tensor.nbytes // 4) * 4 + GUARD_BYTES
        if kernel.in_place and self.rng.random() < 0.5 and len(bands) == 1:
            alike = [
                tensor
                for tensor in activations
                if (tensor.shape, tensor.dtype) == (node.output.shape, node.output.dtype)
            ]
            offsets[node.output] = offsets[(alike or activations[:1])[-1]]
        scratch = slice(size, size + max(kernel.scratch_bytes(len(band)) for band in bands))
        memory = bytearray(self.rng.bytes(scratch.stop + GUARD_BYTES))
        for tensor, data in values.items():
            memory[offsets[tensor] : offsets[tensor] + tensor.nbytes] = data.tobytes()
        before = bytes(memory)
        memory[offsets[node.output] : offsets[node.output] + node.output.nbytes] = expected.tobytes()
        self._steps.append("\n".join(self._emit(node, kernel, band, offsets, size) for band in bands))
        self._arena_bytes = max(self._arena_bytes, len(memory))
        place = Place(Region.ARENA, 0, len(memory))
        self.trials.append(Trial(node, kernel, bands, len(self.trials), place, before, bytes(memory), scratch))

    def _values(self, tensor):
        limits = np.iinfo(tensor.dtype)
        values = self.rng.integers(limits.min, limits.max + 1, tensor.shape, dtype=tensor.dtype)
        extremes = np.where(values < 0, limits.min, limits.max).astype(tensor.dtype)
        return pick(self.rng, values, values, values // 16, extremes)

    def _emit(self, node, kernel, band, offsets, scratch):
        def pointer(tensor, use):
            skipped = use.span(band).start * tensor.nbytes // use.rows if use else 0
            if tensor.is_constant:
                return f"({self._unit.constant('data', tensor.data)} + {skipped // tensor.dtype.itemsize})"
            return f"({c_type(tensor.dtype)} *)(bytes + {offsets[tensor] + skipped})"

        rows = node.rows
        call = Call(
            band,
            lambda i: pointer(node.inputs[i], rows and rows.inputs[i]),
            lambda i: pointer(node.outputs[i], rows and rows.outputs[i]),
            f"(bytes + {scratch})",
        )
        return kernel.emit(self._unit, call)

    def payload(self):
        cases = "\n".join(f"case {index}: {text} break;" for index, text in enumerate(self._steps))
        source = f"""#include <stdint.h>
{self._unit.text()}
void tinyq_reset(void *state) {{ (void)state; }}
void tinyq_run(void *arena, void *state) {{ (void)arena, (void)state; }}
void tinyq_step(uint32_t index, void *arena, void *state) {{
    uint8_t *bytes = arena;
    (void)state;
    switch (index) {{\n{cases}\n}}
}}
"""
        return Payload(self.target, {"entry.c": source}, self._arena_bytes, 0, len(self._steps))
