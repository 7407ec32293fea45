"""Builds hooks.c for this computer, and attaches its functions to a Unicorn instance."""

import ctypes
import mmap
from dataclasses import astuple, fields
from enum import IntEnum
from functools import cache
from importlib.resources import files
from typing import Any

import unicorn
from unicorn import riscv_const
from unicorn.unicorn_py3.unicorn import Uc, uclib

from tinyq.build.toolchain import find_toolchain
from tinyq.chips import Chip
from tinyq.errors import ToolError
from tinyq.targets import PORTABLE

RISCV_REGISTERS = tuple(riscv_const.UC_RISCV_REG_X0 + number for number in range(32))
_UNICORN_FUNCTIONS = ("reg_read", "reg_write", "mem_read", "emu_stop")


class Stop(IntEnum):
    """Why a hook stopped the core."""

    RUNNING = 0
    RUNAWAY = 1
    ILLEGAL_INSTRUCTION = 2
    EXCEPTION = 3
    MISALIGNED = 4


_TRANSLATED_BYTES = 64 << 20
_STOP_TEXTS = {
    Stop.RUNAWAY: "no return after {limit:,} instructions",
    Stop.ILLEGAL_INSTRUCTION: "illegal instruction {detail:#010x}",
    Stop.EXCEPTION: "exception {detail}",
    Stop.MISALIGNED: "misaligned access at {detail:#010x}",
}


@cache
def library() -> ctypes.CDLL:
    sources = {f.name: f.read_text("utf-8") for f in files(__package__).iterdir() if f.name.endswith((".c", ".h"))}
    path = find_toolchain(PORTABLE).shared_library(sources, "hooks.c")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise ToolError(f"cannot load the emulator's hooks: {error}. Set TINYQ_CACHE_DIR to another folder") from error


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def new_engine(architecture: int, mode: int, model: int) -> Uc:
    """Unicorn would take 1 GB of address space for translated code, and end the process if that were refused."""
    try:
        mmap.mmap(-1, 2 * _TRANSLATED_BYTES).close()
    except OSError as error:
        raise ToolError(f"no memory is left for the emulator: {error.strerror}. Raise `ulimit -v`") from error
    engine = Uc(architecture, mode)
    engine.ctl_set_tcg_buffer_size(_TRANSLATED_BYTES)
    engine.ctl_set_cpu_model(model)
    return engine


def free_engine(engine: Uc) -> None:
    """The binding's callbacks refer to their engine, so it would otherwise wait for a garbage collection."""
    engine._Uc__finalizer()  # type: ignore[attr-defined]


class Hooks(ctypes.Structure):
    """The `context` of hooks.c for one Unicorn instance, which must not run once this is gone."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in (*_UNICORN_FUNCTIONS, "code", "sites", "core")),
        *((name, ctypes.c_uint64) for name in ("instructions", "cycles", "flash_cycles", "instruction_limit")),
        *((name, ctypes.c_uint32) for name in ("code_address", "block_address", "block_end")),
        *((name, ctypes.c_uint32) for name in ("stop_reason", "stop_detail")),
        *((name, ctypes.c_uint32) for name in ("is_thumb", "checks_alignment", "pipeline")),
        ("pc_id", ctypes.c_int32),
        ("register_ids", ctypes.c_int32 * 32),
    )

    def __init__(self, engine: Uc, pc_id: int, register_ids: tuple[int, ...]) -> None:
        functions = (ctypes.cast(getattr(uclib, f"uc_{name}"), ctypes.c_void_p) for name in _UNICORN_FUNCTIONS)
        super().__init__(*functions, pc_id=pc_id, register_ids=register_ids)
        self._engine = engine

    def attach(self, kind: int, function: str) -> None:
        """The binding's own hook_add would wrap the function in Python, so this uses its private handle."""
        callback = ctypes.cast(getattr(library(), function), ctypes.c_void_p)
        everywhere = ctypes.c_uint64(1), ctypes.c_uint64(0)
        handle = ctypes.c_size_t()
        if uclib.uc_hook_add(self._engine._uch, ctypes.byref(handle), kind, callback, ctypes.byref(self), *everywhere):
            raise ToolError(f"Unicorn {unicorn.__version__} refused the hook {function}; reinstall tinyq")

    def start(self, flash: mmap.mmap, flash_address: int, chip: Chip | None) -> None:
        """Counts from here on as a core that has run nothing yet: its caches and predictors are empty."""
        site_bytes, core_bytes = (ctypes.c_uint32.in_dll(library(), f"{x}_bytes").value for x in ("site", "core_state"))
        self._memories = mmap.mmap(-1, len(flash) // 2 * site_bytes), mmap.mmap(-1, core_bytes)
        self.code, self.sites, self.core = map(address_of, (flash, *self._memories))
        self.code_address, self.cycles, self.flash_cycles = flash_address, 0, 0
        if chip:
            self.pipeline = chip.pipeline.value
            paths = ((ctypes.c_uint32 * len(fields(path)))(*astuple(path)) for path in (chip.code, chip.data))
            library().start_core(ctypes.byref(self), *paths, flash_address + len(flash), chip.narrow_store_cycles)

    @property
    def complaint(self) -> str | None:
        """Why a hook stopped the core, if one did."""
        text = _STOP_TEXTS.get(self.stop_reason)
        return text and text.format(detail=self.stop_detail, limit=self.instruction_limit)


def attach_packed_simd(engine: Any) -> Hooks:
    """Makes an RV32 instance execute the D45's packed SIMD. Any other exception stops it, with a `complaint`."""
    hooks = Hooks(engine, riscv_const.UC_RISCV_REG_PC, RISCV_REGISTERS)
    hooks.attach(unicorn.UC_HOOK_INTR, "on_packed_simd_trap")
    return hooks
