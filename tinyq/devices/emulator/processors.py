"""What the emulator must know about each target's processor and calling convention."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import unicorn
from unicorn import arm_const, riscv_const

from tinyq.devices.emulator.hooks import RISCV_REGISTERS
from tinyq.targets import ARM, Feature, Target


@dataclass(frozen=True)
class Processor:
    """Registers are given by their numbers in the instruction set, which index `register_ids`."""

    architecture: int
    mode: int
    model: int
    tlb_mode: int
    pc_id: int
    register_ids: tuple[int, ...]
    stack_pointer: int
    link_register: int
    first_argument: int
    callee_saved: tuple[int, ...]
    code_address_bit: int  # 1 selects Thumb
    initial_values: Mapping[int, int]  # by Unicorn's id
    access_hook: tuple[int, str]
    packed_simd: bool = False


# UC_MODE_MCLASS would force a Cortex-M33, whatever the model.
_CORTEX_M = Processor(
    unicorn.UC_ARCH_ARM,
    unicorn.UC_MODE_THUMB,
    arm_const.UC_CPU_ARM_CORTEX_M4,
    unicorn.UC_TLB_CPU,  # with the other, a page first touched in an IT block makes later code conditional
    arm_const.UC_ARM_REG_PC,
    tuple(getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(16)),
    stack_pointer=13,
    link_register=14,
    first_argument=0,
    callee_saved=tuple(range(4, 12)),
    code_address_bit=1,
    initial_values={},
    access_hook=(unicorn.UC_HOOK_CODE, "on_thumb_instruction"),
)

_RV32 = Processor(
    unicorn.UC_ARCH_RISCV,
    unicorn.UC_MODE_RISCV32,
    riscv_const.UC_CPU_RISCV32_ANY,
    unicorn.UC_TLB_VIRTUAL,  # which makes a page executable only once it is executed
    riscv_const.UC_RISCV_REG_PC,
    RISCV_REGISTERS,
    stack_pointer=2,
    link_register=1,
    first_argument=10,
    callee_saved=(3, 4, 8, 9, *range(18, 28)),
    code_address_bit=0,
    initial_values={riscv_const.UC_RISCV_REG_MSTATUS: 0x6000},  # the FPU is on, for flags that ask for one
    access_hook=(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, "on_riscv_access"),
)


def processor_for(target: Target) -> Processor:
    base, constants = (_CORTEX_M, arm_const) if target.architecture is ARM else (_RV32, riscv_const)
    return replace(base, model=getattr(constants, target.unicorn_core), packed_simd=target.has(Feature.PACKED_SIMD))
