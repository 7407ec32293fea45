"""Writes whole Thumb-2 functions: named registers, loops as `with` blocks, and an estimate of cycles and size.

The result is a naked static C function, so the compiler adds nothing to it and no flag changes it. The stack pointer
moves only on entry and exit. Flags are live only from a comparison to the branch after it, so any instruction may set
them, which often has a shorter encoding.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from tinyq.backends.arm.registers import (
    LOW,
    POOL,
    Address,
    Instruction,
    Loop,
    Operand,
    Register,
    Slot,
    assign,
    hoist_loads,
)
from tinyq.codegen.assembly import naked_function
from tinyq.targets import CORTEX_M4, Target

LARGEST_OFFSET = 4095
_LARGEST_ADVANCE = 255
_LARGEST_DOUBLE_OFFSET = 1020
_CALL_CYCLES = 6  # the branches there and back
_SHORT_OFFSETS = {"ldr": 124, "str": 124, "ldrh": 62, "strh": 62, "ldrb": 31, "strb": 31}
_SHORT_WHEN_LOW = {"adds", "subs", "asrs", "lsls", "lsrs", "movs", "cmp"}


@dataclass(frozen=True, eq=False)
class Assembled:
    spell: Callable[[], str]  # most functions are only ever priced
    code_bytes: int  # estimated
    costs: tuple[tuple[int, tuple[str, ...]], ...]  # cycles, and the run-time counts that multiply them

    @cached_property
    def text(self) -> str:
        """For Unit.define."""
        return self.spell()

    def cycles(self, **trips: float) -> int:
        """Of one call on a Cortex-M4 with no wait states."""
        return round(sum(cycles * math.prod(trips[name] for name in names) for cycles, names in self.costs))


class ThumbWriter:
    """Parameters are C declarations. The first four arrive in `arguments`, and the others in `stacked`."""

    def __init__(self, summary: str, *parameters: str, core: Target = CORTEX_M4) -> None:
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
        self._code.append(Instruction(mnemonic, (result, *sources), result, self._loops))
        return result

    def constant(self, value: int) -> Register:
        value %= 2**32
        if _is_immediate(value):
            return self.op("movs", value)
        if _is_immediate(value ^ 0xFFFFFFFF):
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
            source = into = self.op(name + ("s" if _is_immediate(part) else "w"), source, part, into=into)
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

    def store(self, value: Register, base: Register | Slot, offset: int = 0, kind: str = "str") -> None:
        self._code.append(Instruction(kind, (value, self._address(base, offset)), None, self._loops))

    def save(self, value: Register) -> Slot:
        """Keeps a value in a new word of the stack."""
        slot = Slot(self._slots)
        self._slots += 1
        self.store(value, slot)
        return slot

    def fence(self) -> None:
        """No load is moved up past this point."""
        self._code.append(Instruction("", (), None, self._loops))

    @contextmanager
    def until(self, pointer: Register, end: Register | Slot, trips: int | str) -> Iterator[None]:
        """Repeats a block, which moves `pointer`, until that equals `end`. Like every loop, it runs at least once."""
        with self._loop(trips):
            yield
            limit = self.load(end) if isinstance(end, Slot) else end
            self._code.append(Instruction("cmp", (pointer, limit), None, self._loops))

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
        self._code += [Instruction("cmp", (flag, 0), None, outer), Instruction("beq", (f"{label}f",), None, outer)]
        self._loops = (*outer, Loop(1))
        yield
        self._loops = outer
        self._code.append(Instruction(f"{label}:", (), None, outer))

    def finish(self) -> Assembled:
        """Raises OutOfRegisters."""
        hoist_loads(self._code, self.arguments, self._core)
        names = assign(self._code, self.arguments)
        used = set(names.values())
        saved = [name for name in POOL[4:12] if name in used]
        frame = 4 * self._slots
        if saved or "lr" in used:
            entry, leave = [f"push {{{', '.join([*saved, 'lr'])}}}"], [f"pop {{{', '.join([*saved, 'pc'])}}}"]
            pushed = len(saved) + 1
        else:
            entry, leave, pushed = [], ["bx lr"], 0
        if frame:
            entry, leave = [*entry, f"sub sp, #{frame}"], [f"add sp, #{frame}", *leave]
        costs = _costs(self._code)
        code = _with_double_loads([instruction for instruction in self._code if instruction.mnemonic])
        costs[()] += _CALL_CYCLES + len(self._parameters) + 2 * (pushed + bool(pushed) + bool(frame))
        size = sum(_size(instruction, names) for instruction in code) + 3 * len(entry + leave)

        def spell() -> str:
            body = ["    " * len(i.loops) + _spell(i, names, frame + 4 * pushed) for i in code]
            return naked_function(self._summary, self._parameters, [*entry, *body, *leave])

        return Assembled(spell, size, tuple((cycles, trips) for trips, cycles in costs.items()))

    @contextmanager
    def _loop(self, trips: int | str) -> Iterator[None]:
        outer = self._loops
        label = len(outer) + 1
        self._code.append(Instruction(f"{label}:", (), None, outer))
        self._loops = (*outer, Loop(trips))
        yield
        self._code.append(Instruction("bne", (f"{label}b",), None, self._loops))
        self._loops = outer

    def _address(self, base: Register | Slot, offset: int | Register) -> Address:
        if isinstance(base, Register) and isinstance(offset, int) and not -_LARGEST_ADVANCE <= offset <= LARGEST_OFFSET:
            near = offset % (LARGEST_OFFSET + 1)
            return Address(self.add(base, offset - near), near)
        return Address(base, offset)


def _is_immediate(value: int) -> bool:
    """Thumb-2's modified immediates: a byte at any shift, or repeated in alternate bytes or in all four."""
    repeated = ((value & 0xFF) * 0x00010001, (value & 0xFF00) * 0x00010001, (value & 0xFF) * 0x01010101)
    return value in repeated or value // (value & -value) < 256


def _with_double_loads(code: list[Instruction]) -> list[Instruction]:
    """A run of just two loads, of neighbouring words, is one LDRD of as many cycles."""
    merged = []
    for _, group in groupby(code, lambda instruction: instruction.address is None):
        run = list(group)
        if [instruction.mnemonic for instruction in run] == ["ldr", "ldr"]:
            first, second = (instruction.address for instruction in run)
            if first and isinstance(first.base, Register) and first.base.is_aligned and isinstance(first.offset, int):
                is_next = second == Address(first.base, first.offset + 4) and not first.advance
                if is_next and abs(first.offset) <= _LARGEST_DOUBLE_OFFSET:
                    run = [Instruction("ldrd", (run[0].operands[0], run[1].operands[0], first), None, run[0].loops)]
        merged += run
    return merged


def _spell(instruction: Instruction, names: dict[Register, str], frame_bytes: int) -> str:
    def word(operand: Operand) -> str:
        if isinstance(operand, Register):
            return names[operand]
        if not isinstance(operand, Address):
            return operand if isinstance(operand, str) else f"#{operand}"
        if isinstance(operand.base, Slot):
            return f"[sp, #{4 * operand.base.index + frame_bytes * operand.base.is_argument}]"
        if operand.offset == 0:
            return f"[{names[operand.base]}]" + (f", #{operand.advance}" if operand.advance else "")
        return f"[{names[operand.base]}, {word(operand.offset)}]" + ("!" if operand.advance else "")

    return f"{instruction.mnemonic} {', '.join(map(word, instruction.operands))}".rstrip()


def _costs(code: list[Instruction]) -> Counter[tuple[str, ...]]:
    """One cycle each; one more for an access that follows no other or waits for its address; two for a taken branch."""
    by_nest: Counter[tuple[Loop, ...]] = Counter()
    for before, instruction in zip([code[-1], *code], code, strict=False):
        if instruction.mnemonic == "bne":
            by_nest[instruction.loops] += 3
            by_nest[instruction.loops[:-1]] -= 2
        elif address := instruction.address:
            pipelined = before.address and before.result not in (address.base, address.offset)
            by_nest[instruction.loops] += 1 if pipelined else 2
        elif instruction.operands:
            by_nest[instruction.loops] += 1
    costs: Counter[tuple[str, ...]] = Counter()
    for nest, cycles in by_nest.items():
        known = math.prod(loop.trips for loop in nest if isinstance(loop.trips, int))
        costs[tuple(loop.trips for loop in nest if isinstance(loop.trips, str))] += cycles * known
    return costs


def _size(instruction: Instruction, names: dict[Register, str]) -> int:
    if not instruction.operands:
        return 0
    low = all(names[register] in LOW for register in instruction.mentions)
    if address := instruction.address:
        reach = _SHORT_OFFSETS.get(instruction.mnemonic, -1)
        short = not address.advance and (isinstance(address.offset, Register) or 0 <= address.offset <= reach)
    else:
        plain = all(isinstance(o, Register) or (isinstance(o, int) and o < 256) for o in instruction.operands)
        short = plain and instruction.mnemonic in _SHORT_WHEN_LOW
    return 2 if low and short else 4
