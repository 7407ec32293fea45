"""The cores that tinyq writes C for.

This is the one place that knows a target by name. Everything else asks the record what it needs to know. It imports
nothing heavy, so that `--help` stays quick.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, Flag, auto

from tinyq.errors import RequestError
from tinyq.options import require_choice


@dataclass(frozen=True)
class Architecture:
    """What all cores with one instruction set share. `name` is also the folder in firmware/arch."""

    name: str
    title: str
    gcc_commands: tuple[str, ...]  # the first that can link a program is used
    gcc_remedy: str
    qemu: str = ""


ARM = Architecture(
    "cortex-m",
    "Arm",
    ("arm-none-eabi-gcc",),
    "install the Arm GNU Toolchain (Debian: gcc-arm-none-eabi and libnewlib-arm-none-eabi)",
    "qemu-system-arm",
)
RISCV = Architecture(
    "riscv",
    "RISC-V",
    (
        "riscv64-unknown-elf-gcc --specs=picolibc.specs --picolibc-buildtype=release",
        "riscv64-unknown-elf-gcc",
        "riscv32-unknown-elf-gcc",
        "riscv-none-elf-gcc",
    ),
    "install a bare-metal RISC-V GCC (Debian: gcc-riscv64-unknown-elf and picolibc-riscv64-unknown-elf)",
    "qemu-system-riscv32",
)
HOST = Architecture(
    "host",
    "this computer",
    ("cc -march=native", "gcc -march=native", "cc"),
    "install this computer's C compiler (Debian: gcc)",
)


class Feature(Flag):
    """What code for a target may rely on, beyond its architecture's smallest core."""

    NONE = 0
    DSP = auto()  # Thumb-2 with SMLAD and its kin
    PACKED_SIMD = auto()  # the RISC-V P extension, draft 0.5
    DUAL_ISSUE = auto()
    HELIUM = auto()  # the integer part of Arm's M-profile vector extension, MVE


class BackEnd(Enum):
    """A family of tuned kernels. The portable ones are always on offer as well."""

    ARM_DSP = auto()
    HELIUM = auto()
    RISCV = auto()


class Pipeline(Enum):
    """A model of a core's cycles in the built-in emulator, whose hooks.c has the same numbers."""

    M0PLUS_TABLE = 1
    M4_TABLE = 2
    M4 = 3
    M7 = 4
    D45 = 5

    @property
    def is_table(self) -> bool:
        """A table prices instructions without following their addresses, so it knows of no flash."""
        return self in (Pipeline.M0PLUS_TABLE, Pipeline.M4_TABLE)


@dataclass(frozen=True)
class Flags:
    """For each of the two compilers."""

    gcc: str
    zig: str


@dataclass(frozen=True)
class Target:
    name: str
    architecture: Architecture = field(repr=False)
    flags_by_fpu: Mapping[str, Flags] = field(repr=False, compare=False)  # first, what chips with the core usually have
    features: Feature = field(default=Feature.NONE, repr=False)
    back_ends: tuple[BackEnd, ...] = field(default=(), repr=False)  # each gets what those before it decline
    unicorn_core: str = field(default="", repr=False)  # its constant in the built-in emulator; if none, QEMU
    lanes: int = field(default=4, repr=False)  # channels that its kernels take at once, and so like a multiple of
    pipeline: Pipeline | None = field(default=None, repr=False)  # with none, only instructions are counted
    reserves_r9: bool = field(default=False, repr=False)  # for firmware that keeps a pointer of its own there

    def __str__(self) -> str:
        return self.name

    @property
    def is_host(self) -> bool:
        """Its code is plain C, which suits any core, and is tried out on this computer."""
        return self.architecture is HOST

    @property
    def has_long_multiply(self) -> bool:
        """Whether it has an instruction for a product of 64 bits. ARMv6-M has none."""
        return self.architecture is not ARM or self.has(Feature.DSP)

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    def runs(self, other: "Target") -> bool:
        """Whether this core can run the code that is written for the other."""
        return other.is_host or (other.architecture is self.architecture and self.has(other.features))

    def require_runs(self, other: "Target", holder: str) -> None:
        """`holder` names the chip or board that has this core."""
        if not self.runs(other):
            raise RequestError(f"the code is for {other}, but {holder} is a {self}; convert it for that target")


def _arm_flags(cpu: str, zig_options: str = "", **fpus: Flags) -> dict[str, Flags]:
    """Unlike GCC, zig leaves out whatever is optional in a core unless it is named."""
    gcc, zig = f"-mcpu=cortex-{cpu} -mthumb", f"-mcpu=cortex_{cpu}{zig_options}"
    hard = {
        name: Flags(f"{gcc} -mfpu={fpu.gcc} -mfloat-abi=hard", f"-target thumb-freestanding-eabihf {zig}+{fpu.zig}")
        for name, fpu in fpus.items()
    }
    return hard | {"none": Flags(f"{gcc} -mfloat-abi=soft", f"-target thumb-freestanding-eabi {zig}")}


def _riscv_flags(*fpus: str) -> dict[str, Flags]:
    zig = "-target riscv32-freestanding-none -mcpu=generic_rv32+m+a+c+zicsr+zifencei"
    flags = {
        "none": Flags("-march=rv32imac -mabi=ilp32", zig),
        "single": Flags("-march=rv32imafc -mabi=ilp32f", f"{zig}+f"),
        "double": Flags("-march=rv32imafdc -mabi=ilp32d", f"{zig}+f+d"),
    }
    return {fpu: flags[fpu] for fpu in fpus}


CORTEX_M4 = Target(
    "cortex-m4",
    ARM,
    _arm_flags("m4", single=Flags("fpv4-sp-d16", "vfp4d16sp")),
    Feature.DSP,
    (BackEnd.ARM_DSP,),
    "UC_CPU_ARM_CORTEX_M4",
    pipeline=Pipeline.M4_TABLE,
)
CORTEX_M7 = Target(
    "cortex-m7",
    ARM,
    _arm_flags("m7", single=Flags("fpv5-sp-d16", "fp_armv8d16sp"), double=Flags("fpv5-d16", "fp_armv8d16")),
    Feature.DSP | Feature.DUAL_ISSUE,
    (BackEnd.ARM_DSP,),
    "UC_CPU_ARM_CORTEX_M7",
    pipeline=Pipeline.M7,
)
CORTEX_M33 = Target(
    "cortex-m33",
    ARM,
    _arm_flags("m33", "+dsp", single=Flags("fpv5-sp-d16", "fp_armv8d16sp")),
    Feature.DSP,
    (BackEnd.ARM_DSP,),
    "UC_CPU_ARM_CORTEX_M33",
    pipeline=Pipeline.M4_TABLE,
)
CORTEX_M55 = Target(
    "cortex-m55",
    ARM,
    {
        "double": Flags(
            "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard",
            "-target thumb-freestanding-eabihf -mcpu=cortex_m55+mve_fp+fp_armv8d16",
        ),
        "none": Flags(
            "-mcpu=cortex-m55+nofp -mthumb -mfloat-abi=hard",  # Helium has the FPU's registers even without it
            "-target thumb-freestanding-eabihf -mcpu=cortex_m55+mve",
        ),
    },
    Feature.DSP | Feature.HELIUM,
    (BackEnd.HELIUM, BackEnd.ARM_DSP),
)
CORTEX_M0PLUS = Target(
    "cortex-m0plus", ARM, _arm_flags("m0plus"), unicorn_core="UC_CPU_ARM_CORTEX_M0", pipeline=Pipeline.M0PLUS_TABLE
)
RV32IMAC = Target(
    "rv32imac", RISCV, _riscv_flags("none", "single", "double"), Feature.NONE, (BackEnd.RISCV,), "UC_CPU_RISCV32_ANY"
)
D45 = replace(
    RV32IMAC,
    name="d45",
    flags_by_fpu=_riscv_flags("double", "single", "none"),
    features=Feature.PACKED_SIMD | Feature.DUAL_ISSUE,
    pipeline=Pipeline.D45,
)
PORTABLE = Target("portable", HOST, {"native": Flags("", "")})

TARGETS = {
    target.name: target
    for target in (CORTEX_M4, CORTEX_M7, CORTEX_M33, CORTEX_M55, CORTEX_M0PLUS, D45, RV32IMAC, PORTABLE)
}
TARGET_NAMES = tuple(TARGETS)
DEFAULT_TARGET = CORTEX_M4


def find_target(target: Target | str) -> Target:
    if isinstance(target, Target):
        return target
    require_choice("target", target, TARGET_NAMES)
    return TARGETS[target]
