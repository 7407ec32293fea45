"""Builds whole RISC-V functions, so that the user's compiler and flags change neither their speed nor their results."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tinyq.backends.kernel import OutOfRegisters
from tinyq.backends.riscv import instructions
from tinyq.backends.riscv.instructions import COMPACT, REGISTERS, UNSAVED_REGISTERS, Address, Instruction, Operand
from tinyq.backends.riscv.listing import Listing, Trips
from tinyq.integers import round_up
from tinyq.targets import Feature, Target

_ARGUMENT_REGISTERS = 8  # further arguments arrive on the stack


class Pointer:
    """A place in memory whose register is only moved when an offset is out of reach, or at the end of a loop."""

    def __init__(self, assembler: "Assembler", register: str) -> None:
        self._assembler = assembler
        self.register = register
        self.lead = 0  # of the register over the place

    def advance(self, distance: int) -> None:
        self.lead -= distance

    def settle(self, lead: int = 0) -> None:
        self._assembler.add_constant(self.register, self.register, lead - self.lead)
        self.lead = lead

    def __getitem__(self, offset: int) -> Address:
        distance = offset - self.lead
        if not instructions.fits_immediate(distance):
            self.settle(self.lead + max(-2048, min(distance, 2044)) if abs(distance) < 4088 else offset)
        return Address(self.register, offset - self.lead)


@contextmanager
def _moving(pointers: Sequence[Pointer]) -> Iterator[None]:
    """Wraps a loop's body, so that every trip starts with the registers as far from their places as the first."""
    leads = [pointer.lead for pointer in pointers]
    yield
    for pointer, lead in zip(pointers, leads, strict=True):
        pointer.settle(lead)


class Variable:
    """A word that is seldom needed: in a register if one could be spared, else on the stack."""

    def __init__(self, assembler: "Assembler", home: str | Address) -> None:
        self._assembler = assembler
        self._home = home

    @contextmanager
    def opened(self, *, read: bool = True, write: bool = False) -> Iterator[str]:
        if isinstance(self._home, str):
            yield self._home
            return
        with self._assembler.temporary() as register:
            if read:
                self._assembler.load("lw", self._home, register)
            yield register
            if write:
                self._assembler.store("sw", register, self._home)

    def fetch(self, destination: str | None = None) -> str:
        """A copy, by default in a newly taken register."""
        destination = destination or self._assembler.take()
        if isinstance(self._home, str):
            self._assembler.op("mv", destination, self._home)
        else:
            self._assembler.load("lw", self._home, destination)
        return destination


class Assembler:
    """Registers are handed out in rotation, which leaves the scheduler free to overlap their uses."""

    def __init__(self, target: Target, parameters: Sequence[str], registers: int = UNSAVED_REGISTERS) -> None:
        self.simd, self._dual_issue = target.has(Feature.PACKED_SIMD), target.has(Feature.DUAL_ISSUE)
        names = list(REGISTERS)[:registers]
        self._parameters = tuple(parameters)
        self.arguments = names[: len(parameters)]
        self._free = deque(names[len(parameters) :])
        self._body: list[Instruction] = []
        self._trips: list[Trips] = []
        self._loops: tuple[str, ...] = ()
        self._repeats = 1
        self._labels = 1  # 0 and 1 belong to `unless`
        self._stack_words = 0

    def take(self) -> str:
        if not self._free:
            raise OutOfRegisters
        return self._free.popleft()

    def take_plain(self) -> str:
        """A register for a value that stays long, so that those with short encodings are left to loads."""
        register = next((name for name in self._free if name not in COMPACT), None)
        if register is None:
            return self.take()
        self._free.remove(register)
        return register

    def move_aside(self, register: str) -> str:
        """Moves an argument that is seldom used out of a register with short encodings."""
        plain = self.take_plain()
        self.op("mv", plain, register)
        self._free.appendleft(register)
        return plain

    def release(self, *registers: str) -> None:
        self._free.extend(registers)

    @contextmanager
    def temporary(self) -> Iterator[str]:
        register = self.take()
        yield register
        self.release(register)

    def variable(self, register: str | None = None, *, on_stack: bool) -> Variable:
        """Takes over `register`, if one is given, with its value."""
        if not on_stack:
            return Variable(self, register or self.take_plain())
        home = Address("sp", 4 * self._stack_words)
        self._stack_words += 1
        if register:
            self.store("sw", register, home)
            self.release(register)
        return Variable(self, home)

    def emit(self, instruction: Instruction) -> None:
        self._body.append(instruction)
        self._trips.append((self._loops, self._repeats))

    def op(self, name: str, destination: str, *sources: Operand) -> None:
        self.emit(instructions.operation(name, destination, *sources))

    def new(self, name: str, *sources: Operand) -> str:
        """Emits an operation into a newly taken register, and gives that."""
        destination = self.take()
        self.op(name, destination, *sources)
        return destination

    def load(self, name: str, address: Address, destination: str | None = None) -> str:
        destination = destination or self.take()
        self.emit(instructions.load(name, destination, address))
        return destination

    def store(self, name: str, source: str, address: Address) -> None:
        self.emit(instructions.store(name, source, address))

    def unless(self, branch: str, first: str, second: str, *then: tuple[Operand, ...], chance: float = 0.25) -> None:
        skipped = [instructions.operation(str(name), str(target), *sources) for name, target, *sources in then]
        self.emit(instructions.unless(branch, first, second, skipped, chance))

    def add_constant(self, destination: str, source: str, value: int) -> None:
        if instructions.fits_immediate(value):
            if value or destination != source:
                self.op("addi", destination, source, value)
        elif abs(value) <= 4094:
            self.op("addi", destination, source, value // 2)
            self.op("addi", destination, destination, value - value // 2)
        elif destination != source:
            self.op("li", destination, value)
            self.op("add", destination, destination, source)
        else:
            with self.temporary() as wide:
                self.op("li", wide, value)
                self.op("add", destination, source, wide)

    def add_product(self, destination: str, source: str, factor: str, value: int) -> None:
        """destination = source + factor * value"""
        with self.temporary() as product:
            self.op("li", product, value)
            self.op("mul", product, product, factor)
            self.op("add", destination, source, product)

    def label(self) -> int:
        """Starts a block: no instruction is moved across it."""
        self._labels += 1
        self.emit(Instruction(f"{self._labels}:", size=0, executed=0))
        return self._labels

    def fence(self) -> None:
        """No instruction is moved past this point."""
        self.emit(Instruction("", size=0, executed=0))

    def branch_back(self, branch: str, first: str, second: str, label: int) -> None:
        self.emit(Instruction(f"{branch} {first}, {second}, {label}b"))

    @contextmanager
    def skipped_if(self, branch: str, first: str, second: str) -> Iterator[None]:
        self._labels += 1
        label = self._labels
        self.emit(Instruction(f"{branch} {first}, {second}, {label}f"))
        yield
        self.emit(Instruction(f"{label}:", size=0, executed=0))

    @contextmanager
    def loop(self, trips: int | str) -> Iterator[int]:
        """Gives the label of a loop that the caller closes. A name stands for trips that depend on arguments."""
        outside = self._loops, self._repeats
        if isinstance(trips, str):
            self._loops += (trips,)
        else:
            self._repeats *= trips
        yield self.label()
        self._loops, self._repeats = outside
        self.emit(Instruction("", size=0, executed=0, stall=instructions.MISPREDICTION_CYCLES))

    @contextmanager
    def until(self, end: Variable, trips: int | str, *pointers: Pointer) -> Iterator[None]:
        """Loops, at least once, until the first pointer's register equals `end`. The body advances the pointers."""
        with self.loop(trips) as top:
            with _moving(pointers):
                yield
            with end.opened() as last:
                self.branch_back("bne", pointers[0].register, last, top)

    @contextmanager
    def countdown(self, count: str, trips: str, *pointers: Pointer) -> Iterator[None]:
        """Loops as many times as the register says, which must be at least once."""
        with self.loop(trips) as top:
            with _moving(pointers):
                yield
            self.op("addi", count, count, -1)
            self.branch_back("bne", count, "zero", top)

    def sweep(
        self,
        count: int,
        stride: int,
        pointers: Sequence[Pointer],
        step: Callable[[], None],
        unroll: int,
        end: Variable | None = None,
    ) -> None:
        """Does `step`, which advances the first pointer by `stride`, `count` times; about `unroll` of them in line."""
        unroll = max(unroll, 1)
        if count > unroll * 4 // 3:
            group = min(range(unroll, unroll // 2, -1), key=lambda size: count % size)
            trips, count = divmod(count, group)
            own = None if end else self.take()
            end = end or self.variable(own, on_stack=False)
            for pointer in pointers:
                if abs(pointer.lead) > 1024:  # or every trip would pay for bringing its offsets within reach
                    pointer.settle()
            with end.opened(read=False, write=True) as last:
                self.add_constant(last, pointers[0].register, trips * group * stride)
            with self.until(end, trips, *pointers):
                for _ in range(group):
                    step()
            if own:
                self.release(own)
        for _ in range(count):
            step()

    def finish(self, name: str, summary: str) -> Listing:
        written = {instruction.writes for instruction in self._body}
        saved = [register for register in list(REGISTERS)[UNSAVED_REGISTERS:] if register in written]
        homes = [(register, Address("sp", 4 * (self._stack_words + i))) for i, register in enumerate(saved)]
        frame_bytes = round_up(4 * (self._stack_words + len(saved)), 16)
        body, trips, self._body, self._trips = self._body, self._trips, [], []
        for index, register in enumerate(self.arguments[_ARGUMENT_REGISTERS:]):
            self.load("lw", Address("sp", 4 * index), register)
        # Written as boundaries, so that no access to the frame moves outside its lifetime.
        if frame_bytes:
            self.emit(Instruction(f"addi sp, sp, {-frame_bytes}", size=2))
        for register, home in homes:
            self.store("sw", register, home)
        self._body += body
        self._trips += trips
        for register, home in homes:
            self.load("lw", home, register)
        if frame_bytes:
            self.emit(Instruction(f"addi sp, sp, {frame_bytes}", size=2))
        self.emit(Instruction("ret", size=2))
        return Listing(name, summary, self._parameters, tuple(self._body), tuple(self._trips), self._dual_issue)
