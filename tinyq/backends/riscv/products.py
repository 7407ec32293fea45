"""The heart of a matrix product: a tile of sums in registers, and the operands that stream past it."""

from collections.abc import Sequence

from tinyq.backends.riscv.assembler import Assembler, Pointer


def multiply_add(code: Assembler, total: str, first: str, second: str, lanes: int = 4) -> None:
    """Adds the products of each lane of two words. Without SIMD there is only ever one lane."""
    if code.simd:
        code.op({1: "maddr32", 2: "kmada", 4: "smaqa"}[lanes], total, first, second)
    else:
        product = code.new("mul", first, second)
        code.op("add", total, total, product)
        code.release(product)


class Operands:
    """One side of a tile: at each step, the values at `offsets` from a pointer, which pass through a ring of registers.

    With `ahead`, a load is issued that many operands before its use, even across steps. A loop then starts each trip
    with its first operands loaded, and must run through the ring a whole number of times.
    """

    def __init__(
        self, code: Assembler, load: str, pointer: Pointer, offsets: Sequence[int], registers: int, ahead: int = 0
    ) -> None:
        self._code, self._load, self._pointer, self._offsets, self._ahead = code, load, pointer, offsets, ahead
        self._ring = [code.take() for _ in range(registers)]
        self._passed = self._loaded = 0  # operands of the steps that are done; operands loaded
        self._load_before(ahead, 0)

    def __len__(self) -> int:
        return len(self._offsets)

    @property
    def is_held(self) -> bool:
        return len(self._ring) >= len(self)

    def _load_before(self, end: int, stride: int) -> None:
        for index in range(self._loaded, self._passed + end):
            step, place = divmod(index - self._passed, len(self))
            address = self._pointer[step * stride + self._offsets[place]]
            self._code.load(self._load, address, self._ring[index % len(self._ring)])
            self._loaded += 1

    def get(self, index: int) -> str:
        self._load_before(index + 1, 0)
        return self._ring[(self._passed + index) % len(self._ring)]

    def done(self, index: int, stride: int, is_last_step: bool) -> None:
        end = index + 1 + self._ahead
        self._load_before(min(end, len(self)) if is_last_step else end, stride)

    def advance(self, stride: int) -> None:
        self._passed += len(self)
        self._pointer.advance(stride)

    def close(self) -> None:
        self._code.release(*self._ring)


def multiply_step(
    code: Assembler,
    totals: Sequence[Sequence[str]],
    rows: tuple[Operands, int],
    columns: tuple[Operands, int],
    is_last: bool = False,
) -> None:
    """Adds the product of each row's operand and each column's, and moves each side on by the stride given with it.

    One side is held while the other streams. Nothing is loaded beyond the last step.
    """
    if not columns[0].is_held:
        rows, columns, totals = columns, rows, list(zip(*totals, strict=True))
    (streamed, streamed_stride), (held, held_stride) = rows, columns
    for row, line in enumerate(totals):
        for column, total in enumerate(line):
            multiply_add(code, total, held.get(column), streamed.get(row))
            if row == len(totals) - 1:
                held.done(column, held_stride, is_last)
        streamed.done(row, streamed_stride, is_last)
    held.advance(held_stride)
    streamed.advance(streamed_stride)
