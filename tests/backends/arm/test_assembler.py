"""Small functions from the assembler, run on the emulator."""

import numpy as np
import pytest

from tests.support.payloads import WARNINGS, arena, device_running
from tinyq.backends.arm.assembler import ThumbWriter
from tinyq.backends.kernel import OutOfRegisters
from tinyq.backends.waits import pricing_chip
from tinyq.codegen.unit import Unit
from tinyq.targets import CORTEX_M4, CORTEX_M7

CHIP = pricing_chip(CORTEX_M4)
AMOUNTS = (0, 1, -1, 255, 257, -4095, 4097, 0x00FF00FF, 0x12345678, -0x7FFFFFFF)


def run(asm, words, arguments="arena"):
    """Returns the arena's words afterwards, and the cycles of the call alone."""
    unit = Unit("test")
    body = f"if (index) {unit.define('subject', asm.finish().text)}({arguments});"
    with device_running(
        body, "cortex-m4", definitions=unit.text(), arena_bytes=4 * len(words), cflags=WARNINGS, chip=CHIP
    ) as device:
        device.write(arena(0, 4 * len(words)), np.array(words, np.int32).tobytes())
        cycles = device.step(range(1, 2)).cycles - device.step(range(1)).cycles
        return np.frombuffer(device.read(arena(0, 4 * len(words))), np.int32).tolist(), cycles


def test_any_constant_can_be_made_or_added():
    asm = ThumbWriter("Constants.", "int32_t *words")
    (words,) = asm.arguments
    for index, amount in enumerate(AMOUNTS):
        asm.store(asm.constant(amount), words, 8 * index)
        asm.store(asm.add(asm.load(words, 8 * index + 4), amount), words, 8 * index + 4)
    found, _ = run(asm, [0, 7] * len(AMOUNTS))
    assert found == [value for amount in AMOUNTS for value in (amount, amount + 7)]


def test_values_survive_loops_and_the_estimate_is_the_emulators():
    asm = ThumbWriter("Scaled sums.", "int32_t *words", "int a", "int b", "int c", "int rows")
    words, scale = asm.arguments[:2]
    with asm.count_down(asm.stacked[0], "rows"):
        total = asm.constant(0)
        with asm.repeat(3):
            asm.op("mla", asm.load(words), scale, total, into=total)
            asm.advance(words, 4)
        asm.store(total, words)
        asm.advance(words, 4)
    found, cycles = run(asm, [1, 2, 3, 0] * 50, "arena, 10, 0, 0, 50")
    assert found == [1, 2, 3, 60] * 50
    assert asm.finish().cycles(rows=50) == pytest.approx(cycles, rel=0.05)


def test_a_load_is_never_moved_past_a_store():
    asm = ThumbWriter("Copies forwards.", "int32_t *words")
    (words,) = asm.arguments
    for offset in (0, 4):
        asm.store(asm.add(asm.load(words, offset), 1), words, offset + 4)
    assert run(asm, [5, 0, 0])[0] == [5, 6, 7]


@pytest.mark.parametrize("count", [13, 14])
def test_fourteen_registers_and_no_more(count):
    asm = ThumbWriter("Reverses.", "int32_t *words")
    (words,) = asm.arguments
    for index, value in enumerate([asm.load(words, 4 * index) for index in range(count)]):
        asm.store(value, words, 4 * (count - 1 - index))
    if count == 13:
        assert run(asm, range(count))[0] == list(range(count))[::-1]
    else:
        with pytest.raises(OutOfRegisters):
            asm.finish()


@pytest.mark.parametrize("core", [CORTEX_M4, CORTEX_M7], ids=str)
def test_code_that_fits_the_registers_still_does_once_it_is_sorted(core):
    rng = np.random.default_rng(0)
    for _ in range(150):
        asm = ThumbWriter("Crowded.", "int32_t *a", "int32_t *b", core=core)
        live = list(asm.arguments)
        for _ in range(60):
            first, second = (live[index] for index in rng.choice(len(live), 2, replace=False))
            kind = rng.integers(5)
            if len(live) == 14 or (len(live) > 4 and rng.random() < 0.15):
                live.remove(first)
            if kind == 0:
                asm.store(first, second, 4)
            else:
                live.append(asm.op("adds", first, second) if kind == 1 else asm.load(first, second if kind == 2 else 8))
        for register in live:
            asm.add(register, 1, into=register)
        assert asm.finish().text
