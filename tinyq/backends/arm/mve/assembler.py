"""Adds Helium to the Thumb-2 writer: vector registers, predication and low-overhead loops.

Instructions stay in the order in which they are written. A vector instruction takes two cycles, and the second overlaps
the next instruction if that uses another unit, so kernels alternate loads with arithmetic.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from tinyq.backends.arm import encoding
from tinyq.backends.arm.assembler import Assembled, ThumbWriter
from tinyq.backends.arm.instructions import Address, Instruction, Loop, Operand, Register, Slot
from tinyq.backends.arm.registers import LOW, lifetimes
from tinyq.backends.kernel import OutOfRegisters
from tinyq.codegen.assembly import naked_function

VECTOR_BYTES = 16
_LONGEST_LOOP = 1000  # instructions that a low-overhead loop can jump back over
_VECTORS = tuple(f"q{number}" for number in range(8))
_SCALARS = (*LOW, "r12", "r8", "r10", "r11", "lr")  # never the platform's register
_EVEN = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
_LETTERS = {1: "b", 2: "h", 4: "w"}
_ACCESS = re.compile(r"v(?:ldr|str)([bhw])t?\..*")
_RESIZING = re.compile(r"v(?:ldr|str)(bt?\.[su]?(16|32)|ht?\.[su]?32)")
_CALL_CYCLES, _GATHER_CYCLES = 6, 4


class LoopTooLong(Exception):
    """Only a low-overhead loop can be tail-predicated, and it cannot reach back that far."""


class Vector(Register):
    """A Q register. One that is `pinned` has that name, for instructions that take consecutive registers."""

    def __init__(self, pinned: str = "") -> None:
        self.choices = (pinned,) if pinned else _VECTORS


class VectorWriter(ThumbWriter):
    def vector(self, mnemonic: str, *sources: Operand, into: Register | None = None) -> Register:
        return self.op(mnemonic, *sources, into=into or Vector())

    def effect(self, mnemonic: str, *operands: Operand) -> None:
        """An instruction that leaves nothing in a register."""
        self._code.append(Instruction(mnemonic, operands, 0, self._loops))

    def splat(self, value: int, lane_bytes: int = 4) -> Register:
        return self.vector(f"vdup.{8 * lane_bytes}", self.constant(value))

    def ramp(self, step: int) -> Register:
        """Four words, from 0 in steps of this size: the offsets of a gather or a scatter."""
        start = self.constant(0)
        return self.vector("vmul.i32", self.vector("vidup.u32", start, 1), self.constant(step))

    def limit_lanes(self, count: Register, lane_bytes: int) -> None:
        """Accesses that are `masked` then touch only the first `count` lanes."""
        self.effect(f"vctp.{8 * lane_bytes}", count)

    def load_vector(
        self,
        pointer: Register,
        item_bytes: int = 4,
        lane_bytes: int = 0,
        *,
        then: int = 0,
        masked: bool = False,
        signed: bool = True,
        into: Register | None = None,
    ) -> Register:
        """Items, which must be aligned, are extended to their lanes. `then` moves the pointer afterwards."""
        sign = "s" if signed and lane_bytes > item_bytes else "u"
        name = f"vldr{self._sized(item_bytes, masked)}.{sign}{8 * (lane_bytes or item_bytes)}"
        result = self.vector(name, Address(pointer), into=into)
        self.advance(pointer, then)
        return result

    def store_vector(
        self,
        value: Register,
        pointer: Register,
        item_bytes: int = 4,
        lane_bytes: int = 0,
        *,
        then: int = 0,
        masked: bool = False,
    ) -> None:
        self.effect(f"vstr{self._sized(item_bytes, masked)}.{8 * (lane_bytes or item_bytes)}", value, Address(pointer))
        self.advance(pointer, then)

    def _sized(self, item_bytes: int, masked: bool) -> str:
        if masked:
            self.effect("vpst", "")
        return _LETTERS[item_bytes] + "t" * masked

    def advance(self, pointer: Register, amount: int) -> None:
        """For nothing, if the pointer's last access can move it that much further."""
        last = next((i for i in reversed(self._code) if i.loops != self._loops or pointer in i.mentions), None)
        if last and last.loops == self._loops and (address := last.address) and address.base is pointer:
            steps, total = _advances(last), address.advance + amount
            if address.offset == 0 and total in steps:
                address.advance = total
                return
        self.add(pointer, amount, into=pointer)

    def move_slot(self, slot: Slot, amount: int) -> None:
        self.store(self.add(self.load(slot), amount), slot)

    @contextmanager
    def hardware_loop(self, count: Register | int, trips: int | str, lane_bytes: int = 0) -> Iterator[None]:
        """A low-overhead loop, which cannot hold another.

        With `lane_bytes` the count is of elements, and in the last trip the lanes beyond them are switched off.
        """
        if isinstance(count, int) and count == (VECTOR_BYTES // lane_bytes if lane_bytes else 1):
            yield
            return
        start = self.constant(count) if isinstance(count, int) else count
        counter = self.op(f"dlstp.{8 * lane_bytes}" if lane_bytes else "dls", start)
        outer, first = self._loops, len(self._code)
        self.effect(f"{len(outer) + 1}:")
        self._loops = (*outer, Loop(trips))
        yield
        if len(self._code) - first <= _LONGEST_LOOP:
            self.effect("letp" if lane_bytes else "le", counter, f"{len(outer) + 1}b")
        elif lane_bytes:
            raise LoopTooLong
        else:
            self.op("subs", counter, 1, into=counter)
            self.effect("bne", f"{len(outer) + 1}b")
        self._loops = outer

    def finish(self) -> Assembled:
        """Raises OutOfRegisters."""
        code, names = self._code, _assign(self._code, self.arguments)
        used = set(names.values())
        saved = [name for name in ("r4", "r5", "r6", "r7", "r8", "r10", "r11") if name in used]
        doubles = max((2 * index - 6 for index, name in enumerate(_VECTORS) if name in used and index > 3), default=0)
        frame = [(f"push {{{', '.join([*saved, 'lr'])}}}", f"pop {{{', '.join([*saved, 'pc'])}}}")]
        frame += [(f"vpush {{d8-d{7 + doubles}}}", f"vpop {{d8-d{7 + doubles}}}")] * bool(doubles)
        frame += [(f"sub sp, #{4 * self._slots}", f"add sp, #{4 * self._slots}")] * bool(self._slots)
        to_arguments = 4 * (len(saved) + 1 + 2 * doubles + self._slots)
        sizes = encoding.sizes(code, names, 0, aligns=False)
        code_bytes = sum(sizes) + 8 * len(frame)

        def spell() -> str:
            pairs = zip(code, sizes, strict=True)
            body = ["    " * len(i.loops) + encoding.spell(i, names, size, to_arguments) for i, size in pairs]
            entry, leave = zip(*frame, strict=True)
            return naked_function(self._summary, self._parameters, [*entry, *body, *reversed(leave)], code_bytes)

        costs: Counter[tuple[str, ...]] = Counter({(): _CALL_CYCLES + len(saved) + 2 * doubles})
        for instruction, following in pairwise([*code, code[0]]):
            trips = [loop.trips for loop in instruction.loops]
            known = math.prod(count for count in trips if isinstance(count, int))
            costs[tuple(name for name in trips if isinstance(name, str))] += known * _cycles(instruction, following)
        return Assembled(spell, code_bytes, tuple((n, trips) for trips, n in costs.items()))


def _advances(access: Instruction) -> range:
    """The amounts by which an access can move its pointer."""
    if match := _ACCESS.fullmatch(access.mnemonic):
        size = 1 << "bhw".index(match[1])
        return range(-127 * size, 128 * size, size)
    return {"strd": range(-1020, 1024, 4)}.get(
        access.mnemonic, range(0) if access.mnemonic[0] == "v" else range(-255, 256)
    )


def _assign(code: list[Instruction], arguments: list[Register]) -> dict[Register, str]:
    """The variables with the fewest choices go first."""
    spans = lifetimes(code, arguments)
    choices = {each: each.choices if isinstance(each, Vector) else _SCALARS for each in spans}
    for index, instruction in enumerate(code):
        name, address = instruction.mnemonic, instruction.address
        if name.startswith("dls"):
            choices[instruction.results[0]] = ("lr",)
        elif name.startswith(("vmladav", "vaddv", "vidup")):
            choices[next(each for each in instruction.mentions if not isinstance(each, Vector))] = _EVEN
        elif address and isinstance(address.offset, Vector):  # a gather cannot overwrite its offsets
            first, last = spans[address.offset]
            spans[address.offset] = first, max(last, index + 1)
        elif address and isinstance(address.base, Register) and _RESIZING.fullmatch(name):
            choices[address.base] = LOW
    choices |= {argument: (name,) for argument, name in zip(arguments, LOW, strict=False)}
    names: dict[Register, str] = {}
    taken: dict[str, list[tuple[int, int]]] = {name: [] for name in _SCALARS + _VECTORS}
    for each in sorted(spans, key=lambda each: (len(choices[each]), choices[each] is LOW, spans[each])):
        first, last = spans[each]
        free = (name for name in choices[each] if all(last <= start or end <= first for start, end in taken[name]))
        if not (name := next(free, "")):
            raise OutOfRegisters
        names[each] = name
        taken[name].append((first, last))
    return names


def _unit(instruction: Instruction) -> str:
    if instruction.address:
        return "memory"
    return "multiplier" if "mul" in instruction.mnemonic or "ml" in instruction.mnemonic else instruction.mnemonic[:1]


def _cycles(instruction: Instruction, following: Instruction) -> int:
    """Rough, and only for choosing between kernels."""
    if not any(isinstance(each, Vector) for each in instruction.mentions):
        return bool(instruction.operands and not instruction.mnemonic.startswith("le")) + instruction.is_branch
    if instruction.address and isinstance(instruction.address.offset, Vector):
        return _GATHER_CYCLES
    return 1 + (_unit(instruction) == _unit(following))
