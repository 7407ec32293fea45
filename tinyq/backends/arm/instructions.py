"""Thumb-2 instructions whose registers are still variables: what each reads and writes, and which may change places."""

from dataclasses import dataclass

SIGNED_LOADS = {1: "ldrsb", 2: "ldrsh", 4: "ldr"}  # by the size in bytes
UNSIGNED_LOADS = {1: "ldrb", 2: "ldrh", 4: "ldr"}
STORES = {1: "strb", 2: "strh", 4: "str"}
_WITHOUT_FLAGS = ("mls",)  # its last letter is not a suffix
_SETS_LANE_FLAGS = ("sadd8", "sadd16", "ssub8", "ssub16", "uadd8", "uadd16", "usub8", "usub16", "sasx", "ssax")
_UPDATES = ("movt", "bfi", "bfc", "smlal", "smlsld", "umlal", "umaal")  # these read their results too
_CONDITIONS, _LANE_FLAGS = "NZCV", "GE"


class Register:
    """A variable, which holds a real register from its first mention to its last, or to the end of a loop it enters."""

    is_aligned = False  # a pointer to words, which LDRD may use


@dataclass(frozen=True, eq=False)
class Loop:
    trips: int | str  # for the estimate: a count, or the name of one that is known only at run time


@dataclass(frozen=True)
class Slot:
    """A word of the stack: a local, or an argument after the fourth."""

    index: int
    is_argument: bool = False


@dataclass
class Address:
    base: Register | Slot
    offset: int | Register = 0
    advance: int = 0  # added to the base by the access itself; the offset is then 0 or the same
    scale: int = 0  # a shift to the left, of an offset in a register


Operand = Register | Address | int | str
Pair = tuple[Register, Register]  # the low and the high word of a 64-bit number


class Instruction:
    """The first `result_count` operands are results. One with no operands is a label, or if it has no name a fence."""

    def __init__(
        self, mnemonic: str, operands: tuple[Operand, ...], result_count: int, loops: tuple[Loop, ...]
    ) -> None:
        self.mnemonic, self.operands, self.loops = mnemonic, operands, loops
        last = operands[-1] if operands else None
        self.address = address = last if isinstance(last, Address) else None
        parts = (*operands, address.base, address.offset) if address else operands
        self.mentions = [part for part in parts if isinstance(part, Register)]
        self.results = self.mentions[:result_count]
        self.is_load = bool(address and result_count)
        self.is_store = bool(address and not result_count)
        self.is_branch = mnemonic[:1] == "b" and isinstance(last, str)
        self.is_barrier = self.is_branch or not operands  # nothing moves past it

    @property
    def reads(self) -> list[Register]:
        return self.mentions if self.mnemonic.startswith(_UPDATES) else self.mentions[len(self.results) :]

    @property
    def writes(self) -> list[Register]:
        address = self.address
        moves = address and address.advance and isinstance(address.base, Register)
        return [*self.results, address.base] if moves else self.results  # type: ignore[list-item, union-attr]

    @property
    def flags_set(self) -> str | None:
        name = self.mnemonic
        if name in _SETS_LANE_FLAGS:
            return _LANE_FLAGS
        return _CONDITIONS if name in ("cmp", "tst") or (name[-1:] == "s" and name not in _WITHOUT_FLAGS) else None

    @property
    def flags_used(self) -> str | None:
        if self.mnemonic == "sel":
            return _LANE_FLAGS
        return _CONDITIONS if self.is_branch or self.mnemonic.startswith(("adc", "sbc")) else None


def accesses_conflict(earlier: Instruction, later: Instruction) -> bool:
    """Whether two accesses must keep their order.

    A kernel may overwrite what it has read. It reads back what it has stored only through the same pointer, or else
    after a loop or a fence, so other loads may overtake a store.
    """
    if not earlier.address or not later.address or (earlier.is_load and later.is_load):
        return False
    first, second = earlier.address.base, later.address.base
    if isinstance(first, Slot) or isinstance(second, Slot):
        return first == second
    return later.is_store or first is second
