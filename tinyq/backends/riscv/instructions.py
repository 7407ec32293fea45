"""Instructions: what each reads and writes, what it costs, and how it is spelled."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

# In the order in which functions use them: the first 15 need no saving. gp and tp belong to the user's program.
REGISTERS = {
    **{f"a{i}": 10 + i for i in range(8)},
    **{"t0": 5, "t1": 6, "t2": 7, "t3": 28, "t4": 29, "t5": 30, "t6": 31, "s0": 8, "s1": 9},
    **{f"s{i}": 16 + i for i in range(2, 12)},
    "ra": 1,
}
UNSAVED_REGISTERS = 15
COMPACT = frozenset(name for name, number in REGISTERS.items() if 8 <= number < 16)  # in 2-byte loads

# P extension, draft 0.5.4. No stock assembler knows these, and GNU as pads a `.insn` with opcode 0x7F to ten bytes.
PACKED_SIMD = {
    "smaqa": 0xC800007F,
    "kmada": 0x4800107F,
    "maddr32": 0xC400107F,
    "kwmmul.u": 0x7200107F,
    "sra.u": 0x2400107F,
    "srai.u": 0xD400107F,
    "sclip32": 0xE400007F,
    "uclip32": 0xF400007F,
    "maxw": 0xF200007F,
    "minw": 0xF000007F,
    "smax8": 0x8A00007F,
    "smin8": 0x8800007F,
    "pkbb16": 0x0E00107F,
    "pkbt16": 0x1E00107F,
    "pktt16": 0x2E00107F,
    "insb": 0xAC00007F,
}
_READS_DESTINATION = {"smaqa", "kmada", "maddr32", "insb"}
_MULTIPLIER = {"mul", "mulh", "mulhu", "div"}
# Cycles until any other instruction can use the result, on the D45, as Andes' and LLVM's scheduling models give them.
_LATENCIES = {"lw": 3, "mul": 3, "mulh": 3, "mulhu": 3, "smaqa": 2, "kmada": 2, "maddr32": 2, "kwmmul.u": 2}
_NARROW_LOAD_LATENCY, _DIVISION_CYCLES, MISPREDICTION_CYCLES = 4, 38, 5
_NUMBERS = REGISTERS | {"zero": 0}

SIGNED_LOADS = {1: "lb", 2: "lh", 4: "lw"}
STORES = {1: "sb", 2: "sh", 4: "sw"}

Operand = str | int


class Port(Enum):
    """Two instructions issue together unless they need the same port, of which only the ALU is there twice."""

    ALU = auto()
    MEMORY = auto()
    DSP = auto()
    MULTIPLIER = auto()
    ALONE = auto()  # takes the whole cycle


class Address(NamedTuple):
    base: str
    offset: int


class Instruction(NamedTuple):
    """One instruction, or a short branch with what it skips. One that writes and stores nothing ends a block."""

    text: str
    reads: tuple[str, ...] = ()
    writes: str | None = None
    latency: int = 1  # cycles until the result can be used
    size: int = 4  # bytes, estimated
    executed: float = 1  # instructions, on average
    address: Address | None = None
    port: Port = Port.ALU
    stall: float = 0  # cycles in which nothing issues, on average

    @property
    def is_load(self) -> bool:
        return self.address is not None and self.writes is not None

    @property
    def is_store(self) -> bool:
        return self.address is not None and self.writes is None

    @property
    def is_boundary(self) -> bool:
        return self.address is None and self.writes is None


def fits_immediate(value: int) -> bool:
    return -2048 <= value < 2048


def clip_to(low: int, high: int) -> tuple[str, int] | None:
    """The one packed-SIMD instruction that clamps to these bounds, and its immediate, if there is one."""
    if high < 0 or high & high + 1 or low not in (0, ~high):
        return None
    return "sclip32" if low else "uclip32", high.bit_length()


def away_multiplier(shift: int) -> int:
    """With this, KWMMUL.u shifts right and rounds ties away from zero, for values smaller than 2^(31 - shift).

    It is a power of two and a little more. That little carries a negative tie downward, and is too small to move
    anything else.
    """
    return (1 << 31 - shift) + 1


def operation(name: str, destination: str, *sources: Operand) -> Instruction:
    text = f"{name} {destination}, {', '.join(map(str, sources))}"
    reads = tuple([source for source in sources if isinstance(source, str)])
    latency = _LATENCIES.get(name, 1)
    if name in PACKED_SIMD:
        first, second = (_NUMBERS[source] if isinstance(source, str) else source for source in sources)
        word = PACKED_SIMD[name] | _NUMBERS[destination] << 7 | first << 15 | second << 20
        old = (destination,) if name in _READS_DESTINATION else ()
        return Instruction(f".4byte {word:#010x} # {text}", reads + old, destination, latency, port=Port.DSP)
    if name in _MULTIPLIER:
        stall = _DIVISION_CYCLES if name == "div" else 0
        return Instruction(text, reads, destination, latency, port=Port.MULTIPLIER, stall=stall)
    last = sources[-1]
    if name == "li" and isinstance(last, int) and not fits_immediate(last) and last & 0xFFF:
        return Instruction(text, reads, destination, size=8, executed=2)
    in_place = name in ("add", "addi", "slli") and sources[0] == destination
    is_short = (in_place or name in ("mv", "li")) and (isinstance(last, str) or -32 <= last < 32)
    return Instruction(text, reads, destination, latency, 2 if is_short else 4)


def _access_bytes(name: str, register: str, address: Address) -> int:
    is_compact = address.base == "sp" or {register, address.base} <= COMPACT
    return 2 if name in ("lw", "sw") and is_compact and 0 <= address.offset < 128 else 4


def load(name: str, destination: str, address: Address) -> Instruction:
    text = f"{name} {destination}, {address.offset}({address.base})"
    latency, size = _LATENCIES.get(name, _NARROW_LOAD_LATENCY), _access_bytes(name, destination, address)
    return Instruction(text, (address.base,), destination, latency, size, address=address, port=Port.MEMORY)


def store(name: str, source: str, address: Address) -> Instruction:
    text = f"{name} {source}, {address.offset}({address.base})"
    size, port = _access_bytes(name, source, address), Port.MEMORY if name == "sw" else Port.ALONE
    return Instruction(text, (source, address.base), None, 1, size, address=address, port=port)


def unless(branch: str, first: str, second: str, skipped: Sequence[Instruction], chance: float) -> Instruction:
    """`skipped` run only when the branch is not taken, and `chance` is how often.

    They all work on one register. If the last is a store, that register must not be needed afterwards.
    """
    label = int(any("\n" in each.text for each in skipped))
    text = "\n".join([f"{branch} {first}, {second}, {label}f", *(each.text for each in skipped), f"{label}:"])
    reads = (first, second, *(name for each in skipped for name in (*each.reads, each.writes) if name))
    size, executed = 4 + sum(each.size for each in skipped), 1 + chance * sum(each.executed for each in skipped)
    stall = MISPREDICTION_CYCLES * min(chance, 1 - chance)
    return skipped[-1]._replace(text=text, reads=reads, size=size, executed=executed, port=Port.ALONE, stall=stall)
