"""Writes whole Thumb-2 functions: named registers, loops as `with` blocks, and an estimate of cycles and size.

The result is a naked static C function, so the compiler adds nothing to it and no flag changes it. The stack pointer
moves only on entry and exit. Flags are live only from an instruction to the next that uses them, so any other may set
them, which often has a shorter encoding. Instructions are written in any right order, and then sorted for the core.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from tinyq.backends.arm import dual_issue, encoding, single_issue
from tinyq.backends.arm.instructions import Address, Instruction, Loop, Operand, Register, Slot
from tinyq.backends.arm.registers import LOW, POOL, WITHOUT_R9, assign
from tinyq.backends.arm.spilling import spill
from tinyq.backends.waits import code_wait
from tinyq.codegen.assembly import naked_function
from tinyq.targets import CORTEX_M4, Feature, Target

LARGEST_OFFSET = 4095
STACK_TABLE = Slot(0)
_LARGEST_ADVANCE = 255
_ANY_CORE = replace(CORTEX_M4, reserves_r9=True)
_CALL_CYCLES = 4  # the branches there and back


@dataclass(frozen=True, eq=False)
class Assembled:
    spell: Callable[[], str]  # most functions are only ever priced
    code_bytes: int
    costs: tuple[tuple[int, tuple[str, ...]], ...]  # cycles, and the run-time counts that multiply them

    @cached_property
    def text(self) -> str:
        """For Unit.define."""
        return self.spell()

    def cycles(self, **trips: float) -> int:
        """Of one call, with its data in RAM."""
        return round(sum(cycles * math.prod(trips[name] for name in names) for cycles, names in self.costs))


class ThumbWriter:
    """Parameters are C declarations. The first four arrive in `arguments`, and the others in `stacked`."""

    def __init__(self, summary: str, *parameters: str, core: Target = _ANY_CORE) -> None:
        self._summary = summary
        self._parameters = parameters
        self._core = core
        self._code: list[Instruction] = []
        self._loops: tuple[Loop, ...] = ()
        self._slots = 0
        self.arguments = [Register() for _ in parameters[:4]]
        self.stacked = [Slot(index, is_argument=True) for index in range(len(parameters) - 4)]

    def op(self, mnemonic: str, *sources: Operand, into: Register | None = None) -> Register:
        """An instruction with one result. An int is an immediate, and a string a shift such as "asr #8"."""
        result = into or Register()
        self._code.append(Instruction(mnemonic, (result, *sources), 1, self._loops))
        return result

    def op_long(self, mnemonic: str, halves: tuple[Register, Register], *sources: Operand) -> None:
        """An instruction with a result of two words, the low one first."""
        self._code.append(Instruction(mnemonic, (*halves, *sources), 2, self._loops))

    def constant(self, value: int) -> Register:
        value %= 2**32
        if is_immediate(value):
            return self.op("movs", value)
        if is_immediate(value ^ 0xFFFFFFFF):
            return self.op("mvn", value ^ 0xFFFFFFFF)
        low = self.op("movw", value & 0xFFFF)
        return self.op("movt", value >> 16, into=low) if value >> 16 else low

    def add(self, source: Register, amount: int, into: Register | None = None) -> Register:
        """Adds any constant, with no register to hold it."""
        name, left = "add" if amount >= 0 else "sub", abs(amount)
        if not left and into is source:
            return source
        while True:
            shift = 0 if left <= LARGEST_OFFSET else left.bit_length() - 8
            part = left >> shift << shift
            source = into = self.op(name + ("s" if is_immediate(part) else "w"), source, part, into=into)
            if not (left := left - part):
                return source

    def advance(self, pointer: Register, amount: int) -> None:
        """Moves a pointer: for nothing, if it was last used for an access at offset 0 or `amount`."""
        for instruction in reversed(self._code if amount else ()):
            if instruction.loops != self._loops:
                break
            if pointer in instruction.mentions:
                address = instruction.address
                reusable = address and address.base is pointer and not address.advance
                if address and reusable and address.offset in (0, amount) and abs(amount) <= _LARGEST_ADVANCE:
                    address.advance = amount
                    return
                break
        self.add(pointer, amount, into=pointer)

    def load(
        self, base: Register | Slot, offset: int | Register = 0, kind: str = "ldr", into: Register | None = None
    ) -> Register:
        return self.op(kind, self._address(base, offset), into=into)

    def store(self, value: Register, base: Register | Slot, offset: int | Register = 0, kind: str = "str") -> None:
        self._code.append(Instruction(kind, (value, self._address(base, offset)), 0, self._loops))

    def save(self, value: Register) -> Slot:
        """Keeps a value in a new word of the stack."""
        slot = Slot(self._slots)
        self._slots += 1
        self.store(value, slot)
        return slot

    def keep_table(self, source: Register, words: int) -> None:
        """Copies a multiple of 8 words to the foot of the stack, and moves `source` past them. A load from
        `STACK_TABLE` then needs no register but its index. This must come before any `save`."""
        assert not self._slots
        self._slots, target = words, self.op("addw", "sp", 0)
        with self.repeat(words // 8):
            for first in (16, 0):
                for offset, word in [(at, self.load(source, at)) for at in range(first + 12, first - 4, -4)]:
                    self.store(word, target, offset)
            self.advance(source, 32)
            self.advance(target, 32)

    def fence(self) -> None:
        """No instruction is moved past this point."""
        self._code.append(Instruction("", (), 0, self._loops))

    @contextmanager
    def until(self, pointer: Register, end: Register | Slot, trips: int | str) -> Iterator[None]:
        """Repeats a block, which moves `pointer`, until that equals `end`. Like every loop, it runs at least once."""
        with self._loop(trips):
            yield
            limit = self.load(end) if isinstance(end, Slot) else end
            self._code.append(Instruction("cmp", (pointer, limit), 0, self._loops))

    @contextmanager
    def count_down(self, counter: Register | Slot, trips: int | str) -> Iterator[None]:
        with self._loop(trips):
            yield
            left = self.load(counter) if isinstance(counter, Slot) else counter
            self.op("subs", left, 1, into=left)
            if isinstance(counter, Slot):
                self.store(left, counter)

    @contextmanager
    def repeat(self, count: int, *, on_stack: bool = False) -> Iterator[None]:
        if count == 1:
            yield
            return
        counter = self.constant(count)
        with self.count_down(self.save(counter) if on_stack else counter, count):
            yield

    @contextmanager
    def when(self, flag: Register) -> Iterator[None]:
        """Skips a block if `flag` is zero. The estimate counts it as run, and what outlives it must exist before it."""
        outer = self._loops
        label = len(outer) + 1
        self._code += [Instruction("cmp", (flag, 0), 0, outer), Instruction("beq", (f"{label}f",), 0, outer)]
        self._loops = (*outer, Loop(1))
        yield
        self._loops = outer
        self._code.append(Instruction(f"{label}:", (), 0, outer))

    def finish(self) -> Assembled:
        """Raises OutOfRegisters."""
        code, is_dual = self._code, self._core.has(Feature.DUAL_ISSUE)
        pool = WITHOUT_R9 if self._core.reserves_r9 else POOL
        if self._core.reserves_r9:
            self._slots = spill(code, self.arguments, len(pool), self._slots)
        if not is_dual:
            single_issue.reorder(code, self.arguments, len(pool))
            code = single_issue.with_double_loads(code)
        body = _Body(code, assign(code, self.arguments, pool), 4 * self._slots, aligns=not is_dual)
        costs = _costs(code, body.sizes, self._core)
        costs[()] += _CALL_CYCLES + len(self._parameters) + body.frame_cycles // (1 + is_dual)

        def spell() -> str:
            final = body
            if is_dual:  # which is slow, and so is left to the functions that are used
                dual_issue.reorder(code, self.arguments, len(pool))
                final = replace(body, names=assign(code, self.arguments, pool))
            return naked_function(self._summary, self._parameters, final.lines(), final.code_bytes)

        return Assembled(spell, body.code_bytes, tuple((cycles, trips) for trips, cycles in costs.items()))

    @contextmanager
    def _loop(self, trips: int | str) -> Iterator[None]:
        outer = self._loops
        label = len(outer) + 1
        self._code.append(Instruction(f"{label}:", (), 0, outer))
        self._loops = (*outer, Loop(trips))
        yield
        self._code.append(Instruction("bne", (f"{label}b",), 0, self._loops))
        self._loops = outer

    def _address(self, base: Register | Slot, offset: int | Register) -> Address:
        if isinstance(base, Register) and isinstance(offset, int) and not -_LARGEST_ADVANCE <= offset <= LARGEST_OFFSET:
            near = offset % (LARGEST_OFFSET + 1)
            return Address(self.add(base, offset - near), near)
        return Address(base, offset)


@dataclass(frozen=True)
class _Body:
    """A function's instructions with their real registers, between the code that makes its frame and leaves it."""

    code: list[Instruction]
    names: dict[Register, str]
    frame_bytes: int
    aligns: bool

    @cached_property
    def saved(self) -> list[str]:
        used = set(self.names.values())
        saved = [name for name in POOL[4:12] if name in used]
        return [*saved, "lr"] if saved or "lr" in used else []

    @cached_property
    def entry_bytes(self) -> int:
        is_long = any(name not in (*LOW, "lr") for name in self.saved)
        return 2 * (bool(self.saved) + is_long + bool(self.frame_bytes))

    @cached_property
    def sizes(self) -> list[int]:
        return encoding.sizes(self.code, self.names, self.entry_bytes, self.aligns)

    @property
    def code_bytes(self) -> int:
        return sum(self.sizes) + 2 * self.entry_bytes + 2 * (not self.saved)

    @property
    def frame_cycles(self) -> int:
        return 2 * (len(self.saved) + bool(self.saved) + bool(self.frame_bytes))

    def lines(self) -> list[str]:
        listed, to_arguments = ", ".join(self.saved), self.frame_bytes + 4 * len(self.saved)
        entry, leave = ([f"push {{{listed}}}"], [f"pop {{{listed[:-2]}pc}}"]) if listed else ([], ["bx lr"])
        if self.frame_bytes:
            entry, leave = [*entry, f"sub sp, #{self.frame_bytes}"], [f"add sp, #{self.frame_bytes}", *leave]
        pairs = ((i, size) for i, size in zip(self.code, self.sizes, strict=True) if i.mnemonic)
        return [
            *entry,
            *("    " * len(i.loops) + encoding.spell(i, self.names, n, to_arguments) for i, n in pairs),
            *leave,
        ]


def plan_loop(steps: int, most: int) -> tuple[int, int, int]:
    """The fewest trips that spell out at most `most` steps: the steps before the loop, its trips, and those in each."""
    if steps <= most:
        return steps, 0, 0
    unroll = min((n for n in range(1, most + 1) if n + steps % n <= most), key=lambda n: (steps // n, n + steps % n))
    return steps % unroll, steps // unroll, unroll


def sweep(asm: ThumbWriter, steps: int, most: int, write: Callable[[int], None]) -> None:
    """Has `write` spell out some steps at a time, as `plan_loop` divides them. The loop's count takes a register."""
    first, trips, unroll = plan_loop(steps, most)
    write(first)
    if trips:
        with asm.repeat(trips):
            write(unroll)


def is_immediate(value: int) -> bool:
    """Thumb-2's modified immediates: a byte at any shift, or repeated in alternate bytes or in all four."""
    repeated = ((value & 0xFF) * 0x00010001, (value & 0xFF00) * 0x00010001, (value & 0xFF) * 0x01010101)
    return value in repeated or value // (value & -value) < 256


def _costs(code: list[Instruction], byte_counts: list[int], core: Target) -> Counter[tuple[str, ...]]:
    """Cycles, by the run-time counts that multiply them. A loop that outgrows the cache is fetched on every trip."""
    is_dual = core.has(Feature.DUAL_ISSUE)
    by_nest: dict[tuple[Loop, ...], float] = defaultdict(float)
    loop_bytes: Counter[tuple[Loop, ...]] = Counter()
    timing = (dual_issue if is_dual else single_issue).cycles(code)
    for instruction, cycles, size in zip(code, timing, byte_counts, strict=True):
        nest = instruction.loops
        by_nest[nest] += cycles
        loop_bytes[nest] += size
        if instruction.is_branch:  # the last time, a loop's is not taken
            by_nest[nest[:-1]] += dual_issue.MISPREDICTION_CYCLES if is_dual else -1
    for nest in loop_bytes:
        whole = sum(size for inner, size in loop_bytes.items() if inner[: len(nest)] == nest)
        by_nest[nest] += code_wait(core, whole, 2) - code_wait(core, whole) if nest else 0
    costs: Counter[tuple[str, ...]] = Counter()
    for nest, cycles in by_nest.items():
        known = math.prod(loop.trips for loop in nest if isinstance(loop.trips, int))
        costs[tuple(loop.trips for loop in nest if isinstance(loop.trips, str))] += round(cycles * known)
    return costs
