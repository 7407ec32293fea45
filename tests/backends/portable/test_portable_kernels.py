"""Every portable kernel, band by band, on buffers of exactly the band's size, as strict C99 under sanitizers."""

import ast
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tests.support.needs import need_tool
from tests.support.nodes import filter_node, node, noise, tensor, window_over
from tinyq.backends import portable
from tinyq.backends.kernel import Call
from tinyq.codegen.unit import Unit, c_type
from tinyq.formula.expression import Formula, select
from tinyq.graph import constant
from tinyq.ops.elementwise import LinearForm, LinearPair, Lookup, Map
from tinyq.ops.movement import Concatenate, Pad, Reshape, Strided, Take
from tinyq.ops.pooling import AveragePool, MaxPool
from tinyq.ops.reduction import ArgMax, Maximum, Sum
from tinyq.ops.requantization import Rule
from tinyq.ops.resampling import ONE, Bilinear
from tinyq.targets import CORTEX_M4, find_target

FLAGS = "-std=c99 -pedantic -Wall -Wextra -Werror -O0 -fsanitize=address,undefined -fno-sanitize-recover=all"
HELPERS = """
static void *own(const void *data, size_t bytes) { return memcpy(malloc(bytes), data, bytes); }
static void show(void *data, size_t bytes) {
    printf("b'");
    for (size_t i = 0; i < bytes; i++) printf("\\\\x%02x", ((unsigned char *)data)[i]);
    puts("'");
}
"""


def filters(rng):
    def overflow(weights, bias, scales):
        bias[:] = np.iinfo(bias.dtype).max
        scales[0] = 3

    def one_scale(weights, bias, scales):
        scales[:] = scales[0]

    for dtype in (np.int8, np.int16):
        image = tensor((1, 7, 5, 8), dtype)
        for geometry in ({}, {"kernel": 3, "stride": 2}, {"kernel": 2, "dilation": 7}, {"kernel": 4, "same": False}):
            yield filter_node(rng, image, 16, **geometry)
            yield filter_node(rng, image, 8, groups=2, **geometry)
            yield filter_node(rng, image, multiplier=3, edit=one_scale, **geometry)
        yield filter_node(rng, image, kernel=3)
        yield filter_node(rng, tensor((1, 2, 1, 1201), dtype), 4)
        raw = filter_node(rng, image, 3, kernel=3, rule=None, edit=overflow)
        yield replace(raw, inputs=tuple(tensor(t.shape, t.dtype) for t in raw.inputs))
    yield filter_node(rng, tensor((1, 3, 3, 4)), 3, edit=overflow)
    yield filter_node(rng, tensor((1, 3, 3, 4)), 3, rule=Rule.FLOAT32)


def pools(rng):
    for family in (MaxPool, AveragePool):
        for dtype in (np.int8, np.int16):
            image = tensor((1, 7, 6, 3), dtype)
            yield node(family(window_over(image, 3, 2), -20, 100), [image], tensor((1, 4, 3, 3), dtype))


def reductions(rng):
    for outer in (1, 3):
        source = [tensor((outer, 7, 5))]
        yield node(Sum(outer, 7, 5), source, tensor((outer, 5), np.int32))
        yield node(Sum(outer, 7, 5), [tensor((outer, 7, 5), np.int32)], tensor((outer, 5), np.int32))
        yield node(Maximum(outer, 7, 5), source, tensor((outer, 5)))
        for family in (Sum, Maximum):
            yield node(family(outer, 7, 5), [tensor((outer, 7, 5), np.float32)], tensor((outer, 5), np.float32))
        yield node(ArgMax(outer, 7, 5), source, tensor((outer, 5), np.int64))


def maps(rng):
    def masked(a, b, mask, unused):
        total = a.cast(np.int32) + select(mask, b.cast(np.int32), 0)
        return total.cast(np.int8), total > 0, total

    op = Map(Formula.of(masked, a=np.int8, b=np.int16, mask=np.bool_, unused=np.int8))
    for shape, other in (((1, 5, 4, 2), (2,)), ((3, 5, 3), (3, 1, 3)), ((1,), ()), ((5, 2, 8), (2, 1))):
        bits = (-(-int(np.prod(shape)) // 8),)
        inputs = [tensor(shape), tensor(other, np.int16), tensor(bits, np.uint8), tensor(())]
        yield node(op, inputs, tensor(shape), tensor(bits, np.uint8), tensor(shape, np.int32))
    yield node(Lookup(noise(rng, 256, np.float32), np.dtype(np.int8)), [tensor((4, 3))], tensor((4, 3), np.float32))
    yield node(Lookup(noise(rng, 256, np.int8), np.dtype(np.int8)), [tensor((4, 3))], tensor((4, 3)))
    pair = LinearPair(LinearForm(3000001, -2000003, 77, 22), -100, 90)
    yield node(pair, [tensor((4, 1)), constant("c", noise(rng, (9,), np.int8))], tensor((4, 9)))


def moves(rng):
    for dtype in (np.int8, np.float32):
        source = tensor((3, 4, 9), dtype)
        yield node(Reshape(), [source], tensor((108,), dtype))
        yield node(Strided(0, (9, 3, 4), (1, 36, 9)), [source], tensor((9, 3, 4), dtype))
        yield node(Strided(72, (3, 2, 9), (-36, 18, 1)), [source], tensor((3, 2, 9), dtype))
        yield node(Strided(5, (1, 30), (0, 1)), [source], tensor((30,), dtype))
        yield node(Strided(5, (1,), (1,)), [source], tensor((), dtype))
        yield node(Concatenate(3), [source, tensor((3, 1), dtype)], tensor((3, 37), dtype))
        yield node(Pad(((0, 1), (2, 1), (0, 0)), -7), [source], tensor((4, 7, 9), dtype))
        yield node(Take(1, (3, 3, 0)), [source], tensor((3, 3, 9), dtype))
        yield node(Take(2, (8, 1)), [source], tensor((3, 4, 2), dtype))


def resamplings(rng):
    def centres(size, new_size):
        positions = ((np.arange(new_size) + 0.5) * size / new_size - 0.5).clip(0, size - 1)
        return tuple((positions * ONE).astype(int).tolist())

    for dtype in (np.int8, np.int16):
        for batch, height, new_height in ((1, 5, 10), (1, 6, 9), (1, 12, 4), (1, 5, 7), (2, 4, 8), (1, 70, 140)):
            op = Bilinear(centres(height, new_height), centres(3, 6))
            yield node(op, [tensor((batch, height, 3, 2), dtype)], tensor((batch, new_height, 6, 2), dtype))


def band_of(array, use, rows):
    span = use.span(rows) if use else None
    return array.reshape(use.rows, -1)[span.start : span.stop] if use else array


def band_checks(unit, subject, kernel, rng):
    """The C that runs each band, and the bytes that it must print."""
    inputs = [t.data if t.is_constant else noise(rng, t.shape, t.dtype) for t in subject.inputs]
    results = subject.op.evaluate(subject, [array[None] for array in inputs])
    uses = subject.rows.inputs + subject.rows.outputs if subject.rows else (None,) * (len(inputs) + len(results))
    operands = subject.inputs + subject.outputs
    accumulates = subject.rows and subject.rows.outputs[0] is None
    step = 2 if subject.row_count > 2 else 1
    lines, expected = [], []
    for first in range(0, subject.row_count, step):
        rows = range(first, min(first + step, subject.row_count))
        arrays = [band_of(array, use, rows) for array, use in zip([*inputs, *results], uses, strict=True)]
        names = [f"p{first}_{i}" for i in range(len(arrays))]
        for i, array in enumerate(arrays):
            if i == len(inputs) and accumulates and first:
                pointer = f"p0_{i}"
            elif i == len(inputs) and kernel.in_place and operands[0].is_activation:
                pointer = f"(void *){names[0]}"
            else:
                source = array.tobytes() if i < len(inputs) else rng.bytes(array.nbytes)
                pointer = f"own({unit.constant('data', np.frombuffer(source, np.uint8))}, {array.nbytes})"
            lines.append(f"{c_type(operands[i].dtype)} *{names[i]} = {pointer}; (void){names[i]};")
        lines.append(kernel.emit(unit, Call(rows, names.__getitem__, names[len(inputs) :].__getitem__, "")))
        if not accumulates or rows.stop == subject.row_count:
            for name, array in list(zip(names, arrays, strict=True))[len(inputs) :]:
                lines.append(f"show({name}, {array.nbytes});")
                expected.append(array.tobytes())
    return "{\n" + "\n".join(lines) + "\n}", expected


@pytest.mark.parametrize(
    ("family", "target"),
    [(filters, "cortex-m4"), *((f, "portable") for f in (filters, pools, reductions, maps, moves, resamplings))],
)
def test_bands_equal_the_reference(family, target, tmp_path, flags=()):
    rng, unit = np.random.default_rng(1), Unit("t")
    checks = [band_checks(unit, n, k, rng) for n in family(rng) for k in portable.kernels(n, find_target(target))]
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdint", "stdio", "stdlib", "string"))
    main = "int main(void) {\n" + "\n".join(code for code, _ in checks) + "\nreturn 0;\n}\n"
    (tmp_path / "main.c").write_text(includes + HELPERS + unit.text() + main)
    subprocess.run([need_tool("gcc"), *FLAGS.split(), *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    done = subprocess.run(
        [tmp_path / "main"], env={"ASAN_OPTIONS": "detect_leaks=0"}, stdout=subprocess.PIPE, check=True
    )
    assert [ast.literal_eval(line) for line in done.stdout.decode().splitlines()] == [
        e for _, own in checks for e in own
    ]


def test_weights_laid_out_for_vectors_also_serve_a_core_with_none(tmp_path):
    def wide_filters(rng):
        for dtype in (np.int8, np.int16):
            image = tensor((1, 3, 4, 16), dtype)
            yield filter_node(rng, image, 32, kernel=3)
            yield filter_node(rng, image, 48, kernel=2, groups=2)
            yield filter_node(rng, image, kernel=3)

    test_bands_equal_the_reference(wide_filters, "portable", tmp_path, ["-U__SSE2__", "-U__ARM_NEON"])


def test_layers_share_one_function():
    rng, unit = np.random.default_rng(2), Unit("t")
    for size, kernel in ((5, 1), (8, 3), (9, 5)):
        subject = filter_node(rng, tensor((1, size, size, size)), size, kernel=kernel)
        portable.kernels(subject, CORTEX_M4)[-1].emit(unit, Call(range(size), str, str, ""))
    assert unit.text().count("static void") == 1
