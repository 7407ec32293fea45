"""Puts the monitor's reports of a crashed payload into words."""

import struct

from tinyq.devices.board.catalog import Board
from tinyq.devices.board.protocol import NO_STEP, Message, Status
from tinyq.devices.device import DeviceFault
from tinyq.targets import ARM

# Bits of CFSR, as in core_cm7.h of Arm's CMSIS.
_ARM_CAUSES = {
    0: "fetch from memory that cannot be executed",
    1: "forbidden access",
    8: "bus error on an instruction fetch",
    9: "bus error",
    10: "bus error on an earlier store",
    16: "undefined instruction",
    17: "branch out of Thumb state",
    19: "no floating-point unit",
    24: "misaligned access",
    25: "division by zero",
}
_ARM_NO_CAUSE = "the core records no cause, such as a bad address, a misaligned access or an undefined instruction"
_ARM_ADDRESS_VALID = 1 << 7 | 1 << 15
_ARM_STACKING_FAILED = 1 << 4 | 1 << 12

# Values of mcause.
_RISCV_CAUSES = {
    0: "misaligned fetch",
    1: "fetch fault",
    2: "illegal instruction",
    3: "breakpoint",
    4: "misaligned load",
    5: "load fault",
    6: "misaligned store",
    7: "store fault",
}
_RISCV_WITH_ADDRESS = range(4, 8)

_GUARDS = ("before the arena", "beyond the arena", "beyond the state")


def describe_fault(reply: Message, board: Board) -> DeviceFault:
    index, *words = (word for (word,) in struct.iter_unpack("<I", reply.body))
    step = None if index == NO_STEP else index
    where = f"on {board.name}" + ("" if step is None else f" in step {step}")
    overflow = (
        f"the stack of {board.file.ram.stack_kib} KiB overflowed {where}; "
        "compile with optimization, or raise stack_kib in a copy of the board's folder"
    )
    if reply.kind == Status.STACK_OVERFLOW:
        return DeviceFault(overflow, step=step)
    if reply.kind == Status.GUARD_BROKEN:
        guard, address = words
        return DeviceFault(f"the code wrote {_GUARDS[guard]}, at {address:#010x}, {where}", address=address, step=step)

    cause, pc, address = words
    if board.target.architecture is ARM:
        if cause & _ARM_STACKING_FAILED:
            return DeviceFault(overflow, step=step)
        names = [name for bit, name in _ARM_CAUSES.items() if cause >> bit & 1]
        kind, reason = "hard fault", ", ".join(names) or (f"CFSR {cause:#x}" if cause else _ARM_NO_CAUSE)
        has_address = bool(cause & _ARM_ADDRESS_VALID)
    else:
        kind, reason = "trap", _RISCV_CAUSES.get(cause, f"mcause {cause:#x}")
        has_address = cause in _RISCV_WITH_ADDRESS
    if has_address and 0 < board.file.ram.address - address <= board.file.ram.stack_kib * 1024:
        return DeviceFault(overflow, address=address, step=step)
    access = f", accessing {address:#010x}" if has_address else ""
    return DeviceFault(
        f"{kind} at {pc:#010x} {where}: {reason}{access}", address=address if has_address else pc, step=step
    )
