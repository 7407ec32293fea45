"""The text and the size of each instruction, once its registers are real."""

from tinyq.backends.arm.instructions import Address, Instruction, Operand, Register, Slot
from tinyq.backends.arm.registers import LOW

_SHORT_OFFSETS = {"ldr": 124, "str": 124, "ldrh": 62, "strh": 62, "ldrb": 31, "strb": 31}
_SHORT_WHEN_LOW = {"adds", "subs", "asrs", "lsls", "lsrs", "movs", "cmp", "sxtb", "sxth", "uxtb", "uxth", "rev"}
_SHORT_REACH = 240  # of a branch, less a margin for what alignment adds
_RUN = 3  # 32-bit instructions in a row, across words, that the Cortex-M4's queue cannot feed without a pause
Names = dict[Register, str]


def sizes(code: list[Instruction], names: Names, start: int, aligns: bool) -> list[int]:
    """Bytes of each instruction, for code that begins `start` bytes after a word.

    With `aligns`, a 16-bit instruction takes its 32-bit form where that puts a loop, or a run of 32-bit instructions in
    one, at the start of a word.
    """
    found = [_natural_size(instruction, names) for instruction in code]
    for index, instruction in enumerate(code):
        if instruction.is_branch:
            label = str(instruction.operands[0])
            ahead = range(index, len(code)) if label.endswith("f") else range(index, -1, -1)
            end = next(i for i in ahead if code[i].mnemonic == f"{label[:-1]}:")
            found[index] += 2 * (sum(found[min(index, end) : max(index, end)]) > _SHORT_REACH)
    address, widenable = start, None
    for index, instruction in enumerate(code if aligns else ()):
        starts_loop = not instruction.operands and index + 1 < len(code) and code[index + 1].loops != instruction.loops
        starts_run = instruction.loops and found[index : index + _RUN] == [4] * _RUN
        if address % 4 and widenable is not None and (starts_loop or starts_run):
            found[widenable], address = 4, address + 2
        if found[index] == 2:
            widenable = index
        elif starts_loop or starts_run:
            widenable = None  # widening an earlier one would undo this
        address += found[index]
    return found


def _natural_size(instruction: Instruction, names: Names) -> int:
    name, operands = instruction.mnemonic, instruction.operands
    if instruction.is_barrier:
        return 2 * instruction.is_branch
    low = all(names[register] in LOW for register in instruction.mentions)
    if address := instruction.address:
        if isinstance(address.base, Slot) and isinstance(address.offset, Register):
            return 4
        if isinstance(address.base, Slot) or isinstance(address.offset, Register):
            return 2 if low and not address.scale else 4
        reach = _SHORT_OFFSETS.get(name, -1)
        fits = 0 <= address.offset <= reach and address.offset % ((reach + 4) // 32) == 0
        return 2 if low and fits and not address.advance else 4
    last = operands[-1]
    if isinstance(last, Register) and name in ("mov", "cmp"):
        return 2
    if not low or name not in _SHORT_WHEN_LOW or isinstance(last, str):
        return 4
    is_in_place = len(operands) == 2 or names[instruction.mentions[0]] == names[instruction.mentions[1]]
    if isinstance(last, int):
        return 2 if last < (256 if is_in_place else 8 if name in ("adds", "subs") else 32) else 4
    return 2 if is_in_place or name in ("adds", "subs") else 4


def spell(instruction: Instruction, names: Names, size: int, frame_bytes: int) -> str:
    def word(operand: Operand) -> str:
        if isinstance(operand, Register):
            return names[operand]
        if not isinstance(operand, Address):
            return operand if isinstance(operand, str) else f"#{operand}"
        if isinstance(operand.base, Slot) and isinstance(operand.offset, Register):
            return f"[sp, {names[operand.offset]}]"
        if isinstance(operand.base, Slot):
            return f"[sp, #{4 * operand.base.index + frame_bytes * operand.base.is_argument}]"
        if operand.offset == 0:
            return f"[{names[operand.base]}]" + (f", #{operand.advance}" if operand.advance else "")
        scale = f", lsl #{operand.scale}" if operand.scale else ""
        return f"[{names[operand.base]}, {word(operand.offset)}{scale}]" + ("!" if operand.advance else "")

    width = ".w" * (size > _natural_size(instruction, names))
    return f"{instruction.mnemonic}{width} {', '.join(map(word, instruction.operands))}".rstrip()
