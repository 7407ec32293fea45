"""What Unicorn leaves out of a core: taking exceptions, and the D45's own registers."""

import struct
from abc import ABC, abstractmethod
from typing import Any

import unicorn
from unicorn import arm_const, riscv_const
from unicorn.unicorn_py3.unicorn import Uc

from tinyq.devices.board.catalog import Board
from tinyq.devices.emulator.hooks import RISCV_REGISTERS, Stop, attach_packed_simd

_NEVER = 0xFFFF_FFFE  # Unicorn wants an address to stop at
_LOADS = (unicorn.UC_ERR_READ_UNMAPPED, unicorn.UC_ERR_READ_PROT)
_STORES = (unicorn.UC_ERR_WRITE_UNMAPPED, unicorn.UC_ERR_WRITE_PROT)
_FETCHES = (unicorn.UC_ERR_FETCH_UNMAPPED, unicorn.UC_ERR_FETCH_PROT)


class Core(ABC):
    def __init__(self, engine: Uc) -> None:
        self.engine = engine
        self.bad_address = 0
        engine.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._note_access)

    def run_until_stopped(self, pc: int) -> int:
        """Returns where to go on."""
        try:
            self.engine.emu_start(pc, _NEVER)
        except unicorn.UcError as error:
            return self.resume_after(error.errno)
        return self.resume_after(unicorn.UC_ERR_OK)

    @abstractmethod
    def resume_after(self, error: int) -> int:
        """Deals with whatever stopped the core, and returns where it goes on."""

    def _note_access(self, engine: Uc, kind: int, address: int, *_: Any) -> bool:
        self.bad_address = address
        return False


class CortexM(Core):
    """Every fault is a HardFault."""

    CFSR, BFAR = 0xE000_ED28, 0xE000_ED38
    FETCH_ERROR, DATA_ERROR, STACKING_ERROR, UNDEFINED = 1 << 8, 1 << 9 | 1 << 15, 1 << 12, 1 << 16
    HARD_FAULT_VECTOR = 12  # its offset in the table
    EXCEPTION_RETURN = 0xFFFF_FFF9
    FRAME = struct.Struct("<8I")
    FRAME_REGISTERS = tuple(
        getattr(arm_const, f"UC_ARM_REG_{name}") for name in ("R0", "R1", "R2", "R3", "R12", "LR", "PC", "XPSR")
    )

    def __init__(self, engine: Uc, board: Board) -> None:
        super().__init__(engine)
        self._vectors = board.program_memory.address

    def resume_after(self, error: int) -> int:
        engine = self.engine
        sp = engine.reg_read(arm_const.UC_ARM_REG_SP)
        if engine.reg_read(arm_const.UC_ARM_REG_PC) | 1 == self.EXCEPTION_RETURN:
            frame = self.FRAME.unpack(engine.mem_read(sp, self.FRAME.size))
            for register, value in zip(self.FRAME_REGISTERS, frame, strict=True):
                engine.reg_write(register, value)
            engine.reg_write(arm_const.UC_ARM_REG_SP, sp + self.FRAME.size)
            return engine.reg_read(arm_const.UC_ARM_REG_PC) | 1

        status = (
            self.DATA_ERROR if error in _LOADS + _STORES else self.FETCH_ERROR if error in _FETCHES else self.UNDEFINED
        )
        sp = (sp - self.FRAME.size) % 2**32
        try:
            engine.mem_write(sp, self.FRAME.pack(*map(engine.reg_read, self.FRAME_REGISTERS)))
        except unicorn.UcError:
            status |= self.STACKING_ERROR
        engine.mem_write(self.CFSR, struct.pack("<I", status))
        engine.mem_write(self.BFAR, struct.pack("<I", self.bad_address))
        engine.reg_write(arm_const.UC_ARM_REG_XPSR, 1 << 24)  # Thumb, and out of any IT block
        engine.reg_write(arm_const.UC_ARM_REG_SP, sp)
        engine.reg_write(arm_const.UC_ARM_REG_LR, self.EXCEPTION_RETURN)
        return int.from_bytes(engine.mem_read(self._vectors + self.HARD_FAULT_VECTOR, 4), "little")


class RiscV(Core):
    """A D45, which has packed SIMD and Andes' control registers."""

    ILLEGAL_INSTRUCTION, FETCH_FAULT, LOAD_FAULT, STORE_FAULT = 2, 1, 5, 7
    SYSTEM_OPCODE = 0x73
    MCOUNTINHIBIT, MCACHE_CTL, MMISC_CTL, MMSC_CFG = 0x320, 0x7CA, 0x7D0, 0xFC2
    HAS_DSP = 1 << 29

    def __init__(self, engine: Uc) -> None:
        super().__init__(engine)
        self._hooks = attach_packed_simd(engine)
        self._csrs = {self.MCOUNTINHIBIT: 0, self.MCACHE_CTL: 0, self.MMISC_CTL: 0, self.MMSC_CFG: self.HAS_DSP}

    def resume_after(self, error: int) -> int:
        pc = self.engine.reg_read(riscv_const.UC_RISCV_REG_PC)
        reason, detail = self._hooks.stop_reason, self._hooks.stop_detail
        self._hooks.stop_reason = Stop.RUNNING
        if reason == Stop.ILLEGAL_INSTRUCTION:  # the PC is already past it
            return pc if self._access_csr(detail) else self._trap(self.ILLEGAL_INSTRUCTION, pc - 4, detail)
        if reason == Stop.EXCEPTION:
            return self._trap(detail, pc - 4, 0)
        for errors, cause in ((_LOADS, self.LOAD_FAULT), (_STORES, self.STORE_FAULT), (_FETCHES, self.FETCH_FAULT)):
            if error in errors:
                return self._trap(cause, pc, self.bad_address)
        return self._trap(self.ILLEGAL_INSTRUCTION, pc, 0)

    def _access_csr(self, word: int) -> bool:
        """Executes a CSRRW, CSRRS or CSRRC of such a register. The top bit of `how` makes `source` an immediate."""
        csr, source, how, target = word >> 20, word >> 15 & 31, word >> 12 & 7, word >> 7 & 31
        if word & 0x7F != self.SYSTEM_OPCODE or csr not in self._csrs or not how & 3:
            return False
        old, operand = self._csrs[csr], source if how & 4 else self.engine.reg_read(RISCV_REGISTERS[source])
        self._csrs[csr] = {1: operand, 2: old | operand, 3: old & ~operand}[how & 3]
        if target:
            self.engine.reg_write(RISCV_REGISTERS[target], old)
        return True

    def _trap(self, cause: int, pc: int, value: int) -> int:
        self.engine.reg_write(riscv_const.UC_RISCV_REG_MCAUSE, cause)
        self.engine.reg_write(riscv_const.UC_RISCV_REG_MEPC, pc)
        self.engine.reg_write(riscv_const.UC_RISCV_REG_MTVAL, value)
        return self.engine.reg_read(riscv_const.UC_RISCV_REG_MTVEC)
