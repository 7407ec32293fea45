"""Gathers a row of an image, whose channels are interleaved, into the planes of a depthwise filter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.planes import Planes
from tinyq.backends.riscv.strips import byte_pattern
from tinyq.integers import ceil_div

_ELEMENT_UNROLL, _SQUARE_UNROLL = 16, 3
EVEN_BYTES = 0x00FF00FF


def swap_bytes(code: Assembler, first: str, second: str, even_bytes: str) -> None:
    """Exchanges the odd bytes of the first word with the even bytes of the second."""
    with code.temporary() as difference:
        code.op("srli", difference, first, 8)
        code.op("xor", difference, difference, second)
        code.op("and", difference, difference, even_bytes)
        code.op("xor", second, second, difference)
        code.op("slli", difference, difference, 8)
        code.op("xor", first, first, difference)


@contextmanager
def row_gatherer(code: Assembler, planes: Planes, source: Pointer, target: Pointer) -> Iterator[Callable[[], None]]:
    """Gives what writes the code for a row, which advances both pointers to the next."""
    if planes.count == 1:
        yield lambda: _by_elements(code, planes, source, target)
        return
    even_bytes, padding = code.new("li", EVEN_BYTES), code.new("li", byte_pattern(planes.zero_point))
    yield lambda: _by_squares(code, planes, source, target, even_bytes, padding)
    code.release(even_bytes, padding)


def _by_elements(code: Assembler, planes: Planes, source: Pointer, target: Pointer) -> None:
    pad, columns = max(planes.x.pad, 0), planes.columns

    def step() -> None:
        value = code.load("lbu", source[columns.start * planes.channels])
        code.store("sb", value, target[pad])
        code.release(value)
        source.advance(planes.channels)
        target.advance(1)

    code.sweep(len(columns), 1, [target, source], step, _ELEMENT_UNROLL)
    source.advance((planes.x.size - len(columns)) * planes.channels)
    target.advance(planes.row_bytes - len(columns))


def _by_squares(
    code: Assembler, planes: Planes, source: Pointer, target: Pointer, even_bytes: str, padding: str
) -> None:
    """Transposes squares of four pixels by four channels in registers, since a narrow store takes a whole cycle.

    Only the first and the last square can hold padding. Words with nothing else were filled beforehand.
    """
    skipped, before = divmod(max(planes.x.pad, 0), 4)
    columns, first = len(planes.columns), planes.columns.start - before
    squares = ceil_div(before + columns, 4)
    inner = range(int(before > 0), (before + columns) // 4)

    def square(index: int) -> None:
        is_pixel = [0 <= 4 * index + lane - before < columns for lane in range(4)]
        a, b, c, d = words = [
            code.load("lw", source[(first + lane) * planes.channels]) if is_pixel[lane] else code.new("mv", padding)
            for lane in range(4)
        ]
        for lane in (0, 2):
            if any(is_pixel[lane : lane + 2]):
                swap_bytes(code, words[lane], words[lane + 1], even_bytes)
        halves = ("pkbb16", c, a), ("pkbb16", d, b), ("pktt16", c, a), ("pktt16", d, b)
        for plane, (name, upper, lower) in enumerate(halves):
            word = code.new(name, upper, lower)
            code.store("sw", word, target[plane * planes.pitch + 4 * skipped])
            code.release(word)
        code.release(*words)
        source.advance(4 * planes.channels)
        target.advance(4)

    for index in range(inner.start):
        square(index)
    code.sweep(len(inner), 4, [target, source], lambda: square(inner.start), _SQUARE_UNROLL)
    for index in range(inner.start + len(inner), squares):
        square(index)
    source.advance((planes.x.size - 4 * squares) * planes.channels)
    target.advance(planes.row_bytes - 4 * squares)
