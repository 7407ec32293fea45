"""Copies int8 channels into 16-bit scratch, so that SMLAD can take them as they are loaded. int16 is only copied."""

from functools import cache

from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.instructions import SIGNED_LOADS, Register

_WORDS_A_TRIP = 4


def widened_order(channels: int, item_bytes: int = 1) -> list[int]:
    """Which channel each halfword holds: SXTB16 takes the even bytes of a word, and then the odd ones."""
    whole = channels - channels % 4 if item_bytes == 1 else 0
    return [first + i for first in range(0, whole, 4) for i in (0, 2, 1, 3)] + list(range(whole, channels))


def widen(
    asm: ThumbWriter,
    source: Register,
    target: Register,
    runs: list[tuple[int, int]],
    channels: int,
    item_bytes: int = 1,
) -> tuple[int, int]:
    """Widens `channels` items at each pair of offsets. Returns how far it has moved the source and the target."""
    step = max(1, _WORDS_A_TRIP // len(runs)) * 4
    trips = channels // step if channels * len(runs) > 8 * _WORDS_A_TRIP else 0
    if trips:
        with asm.repeat(trips):
            _widen_straight(asm, source, target, runs, step, item_bytes)
            asm.advance(source, step * item_bytes)
            asm.advance(target, 2 * step)
    done = step * trips
    _widen_straight(asm, source, target, runs, channels - done, item_bytes)
    return done * item_bytes, 2 * done


def _widen_straight(
    asm: ThumbWriter, source: Register, target: Register, runs: list[tuple[int, int]], count: int, item_bytes: int
) -> None:
    """Backwards, so that the last accesses are at offset 0, from where the pointers advance for nothing."""
    together = 4 // item_bytes
    whole = count - count % together
    firsts = *range(0, whole, together), *range(whole, count)
    pieces = [(a + i * item_bytes, b + 2 * i, i < whole) for a, b in runs for i in firsts][::-1]
    for first in range(0, len(pieces), _WORDS_A_TRIP):
        batch = pieces[first : first + _WORDS_A_TRIP]
        loaded = [asm.load(source, at, "ldr" if is_word else SIGNED_LOADS[item_bytes]) for at, _, is_word in batch]
        stores = []
        for value, (_, to, is_word) in zip(loaded, batch, strict=True):
            if is_word and item_bytes == 1:
                stores += [(asm.op("sxtb16", value, "ror #8"), to + 4, "str"), (asm.op("sxtb16", value), to, "str")]
            else:
                stores.append((value, to, "str" if is_word else "strh"))
        for value, to, kind in stores:
            asm.store(value, target, to, kind)


@cache
def widen_columns(
    channels: int,
    runs: tuple[tuple[int, int], ...],
    source_step: int,
    target_step: int,
    item_bytes: int = 1,
    together: int = 1,
) -> Assembled:
    """Columns with no gaps can be taken `together`, a power of two, in "runs". The "columns" are then those left."""
    summary = (
        f"Widens {len(runs)} x {channels} bytes" if item_bytes == 1 else f"Copies {len(runs)} x {channels} halfwords"
    )
    asm = ThumbWriter(f"{summary} a column.", "const void *source", "void *target", "int columns")
    source, target, columns = asm.arguments

    def each(trips: Register, count: int, name: str) -> None:
        with asm.count_down(trips, name):
            moved = widen(asm, source, target, list(runs), count * channels, item_bytes)
            asm.advance(source, count * source_step - moved[0])
            asm.advance(target, count * target_step - moved[1])

    if together == 1:
        each(columns, 1, "columns")
        return asm.finish()
    with asm.when(runs_left := asm.op("lsrs", columns, together.bit_length() - 1)):
        each(runs_left, together, "runs")
    with asm.when(rest := asm.op("and", columns, together - 1)):
        each(rest, 1, "columns")
    return asm.finish()


@cache
def pad_columns(halfwords: int, value: int, target_step: int, by_words: bool) -> Assembled:
    asm = ThumbWriter(f"Pads {halfwords} halfwords a column with {value}.", "int16_t *target", "int columns")
    target, columns = asm.arguments
    padding = asm.constant((value & 0xFFFF) * 0x10001)
    kind, size = ("str", 4) if by_words else ("strh", 2)
    count = 2 * halfwords // size
    run = next(n for n in range(8, 0, -1) if count % n == 0)
    with asm.count_down(columns, "columns"):
        with asm.repeat(count // run):
            for index in reversed(range(run)):
                asm.store(padding, target, size * index, kind)
            asm.advance(target, size * run)
        asm.advance(target, target_step - 2 * halfwords)
    return asm.finish()
