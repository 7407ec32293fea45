"""Gathers a row of an image, whose channels are interleaved, into the planes of a depthwise filter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tinyq.backends.riscv.assembler import Assembler, Pointer
from tinyq.backends.riscv.instructions import SIGNED_LOADS, STORES
from tinyq.backends.riscv.planes import Planes
from tinyq.backends.riscv.words import EVEN_BYTES, byte_pattern, swap_bytes
from tinyq.integers import ceil_div

_ELEMENT_UNROLL, _SQUARE_WORDS = 16, 12  # in line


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
    item_bytes, columns = planes.scaling.input_bytes, planes.columns
    pixel_bytes, load, store = planes.channels * item_bytes, SIGNED_LOADS[item_bytes], STORES[item_bytes]

    def step() -> None:
        value = code.load(load, source[columns.start * pixel_bytes])
        code.store(store, value, target[max(planes.x.pad, 0) * item_bytes])
        code.release(value)
        source.advance(pixel_bytes)
        target.advance(item_bytes)

    code.sweep(len(columns), item_bytes, [target, source], step, _ELEMENT_UNROLL)
    source.advance((planes.x.size - len(columns)) * pixel_bytes)
    target.advance(planes.row_bytes - len(columns) * item_bytes)


def _by_squares(
    code: Assembler, planes: Planes, source: Pointer, target: Pointer, even_bytes: str, padding: str
) -> None:
    """Transposes squares of pixels by channels, a word each way, in registers: a narrow store takes a whole cycle.

    Only the first and the last square can hold padding. Words with nothing else were filled beforehand.
    """
    side, pixel_bytes = planes.count, planes.channels * planes.scaling.input_bytes
    skipped, before = divmod(max(planes.x.pad, 0), side)
    columns, first = len(planes.columns), planes.columns.start - before
    squares = ceil_div(before + columns, side)
    inner = range(int(before > 0), (before + columns) // side)

    def square(index: int) -> None:
        is_pixel = [0 <= side * index + lane - before < columns for lane in range(side)]
        words = [
            code.load("lw", source[(first + lane) * pixel_bytes]) if is_pixel[lane] else code.new("mv", padding)
            for lane in range(side)
        ]
        for lane in (0, 2) if side == 4 else ():
            if any(is_pixel[lane : lane + 2]):
                swap_bytes(code, words[lane], words[lane + 1], even_bytes)
        for plane in range(side):
            is_top, lower = divmod(plane, side // 2)
            word = code.new("pktt16" if is_top else "pkbb16", words[lower + side // 2], words[lower])
            code.store("sw", word, target[plane * planes.pitch + 4 * skipped])
            code.release(word)
        code.release(*words)
        source.advance(side * pixel_bytes)
        target.advance(4)

    for index in range(inner.start):
        square(index)
    code.sweep(len(inner), 4, [target, source], lambda: square(inner.start), _SQUARE_WORDS // side)
    for index in range(inner.start + len(inner), squares):
        square(index)
    source.advance((planes.x.size - side * squares) * pixel_bytes)
    target.advance(planes.row_bytes - 4 * squares)
