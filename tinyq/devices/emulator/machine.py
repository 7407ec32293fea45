"""A bare core with flash, a stack, the arena and the state. Every other address faults."""

import ctypes
import mmap
import random
from collections.abc import Sequence

import unicorn
from unicorn.unicorn_py3.unicorn import Uc

from tinyq.build.elf import read_image
from tinyq.build.toolchain import Toolchain
from tinyq.chips import Chip, core_alone
from tinyq.devices.device import Cost, Device, DeviceFault, DeviceInfo
from tinyq.devices.emulator.hooks import Hooks, Stop, address_of, free_engine, library, new_engine
from tinyq.devices.emulator.processors import processor_for
from tinyq.integers import round_up
from tinyq.payload import ENTRY_NAMES, Payload, Place, Region

INSTRUCTION_LIMIT = 10_000_000_000

# Unicorn stores several times faster to pages that no hook watches and that cannot be executed, as a Cortex-M's
# peripheral and device ranges cannot.
_FLASH, _STATICS, _STACK = 0x0001_0000, 0x4000_0000, 0x4800_0000
_REGIONS = {Region.ARENA: 0x5000_0000, Region.STATE: 0xA000_0000}
_PAGE_BYTES = 4096
_STACK_BYTES = 256 << 10
_STACK_PAINT = 0xA5
_GUARD_BYTES = 1024
_LINKER_SCRIPT = f"""
SECTIONS {{
    . = {_FLASH:#x};
    .text : {{ *(.text .text.*) }}
    .rodata : {{ *(.rodata .rodata.* .srodata .srodata.*) }}
    . = {_STATICS:#x};
    .data : {{ *(.data .data.* .sdata .sdata.*) }}
    .bss : {{ *(.bss .bss.* .sbss .sbss.* COMMON) }}
    /DISCARD/ : {{ *(.ARM.exidx* .ARM.extab* .eh_frame*) }}
}}
"""
_ACCESSES = {
    unicorn.UC_MEM_READ_UNMAPPED: "read of unmapped memory",
    unicorn.UC_MEM_WRITE_UNMAPPED: "write to unmapped memory",
    unicorn.UC_MEM_WRITE_PROT: "write to flash",
}
_Counts = tuple[int, int, int, int]  # instructions, cycles, those of them lost to flash, and bytes of stack


class Emulator(Device):
    """Estimates cycles by `chip`. With none, it does so only where a table is enough, which takes no time."""

    def __init__(
        self,
        payload: Payload,
        toolchain: Toolchain,
        cflags: Sequence[str] = (),
        *,
        check_alignment: bool = False,
        chip: Chip | None = None,
    ) -> None:
        alone = core_alone(payload.target)
        self._chip = chip or (alone if alone and alone.pipeline.is_table else None)
        elf = toolchain.build(
            payload.files, ["entry.c"], cflags, linker_script=_LINKER_SCRIPT, entry=ENTRY_NAMES[0], keep=ENTRY_NAMES
        )
        self._image = read_image(elf)
        self.info = DeviceInfo(
            f"emulated {payload.target} (Unicorn)",
            toolchain.description,
            self._image.shipped_bytes,
            clock_hz=chip.clock_hz if chip else None,
        )
        self._processor = processor = processor_for(payload.target)
        self._engine = new_engine(processor.architecture, processor.mode, processor.model)
        self._engine.ctl_set_tlb_mode(processor.tlb_mode)
        self._engine.reg_write_batch(list(processor.initial_values.items()))
        self._load_image()
        self._stack = self._map(_STACK, _STACK_BYTES)
        self._stack[:] = bytes([_STACK_PAINT]) * _STACK_BYTES
        self._sizes = {Region.ARENA: payload.arena_bytes, Region.STATE: payload.state_bytes}
        self._memories: dict[Region, mmap.mmap] = {}
        for region, size in self._sizes.items():
            memory = self._map(_REGIONS[region] - _PAGE_BYTES, _PAGE_BYTES + size + _GUARD_BYTES)
            memory[:] = random.Random(int(region)).randbytes(len(memory))
            self._memories[region] = memory
        self._intact_guards = {region: self._guards(region) for region in Region}
        self._attach_hooks(check_alignment)

    def reset(self) -> None:
        self._call("tinyq_reset", _REGIONS[Region.STATE])
        self._hooks.start(self._flash, _FLASH, self._chip)  # so that a count does not depend on what ran before

    def run(self) -> Cost:
        return self._cost([self._call("tinyq_run", *_REGIONS.values())])

    def step(self, indices: range) -> Cost:
        return self._cost([self._call("tinyq_step", index, *_REGIONS.values(), step=index) for index in indices])

    def write(self, place: Place, data: bytes) -> None:
        self._memories[place.region][self._span(place, len(data))] = data

    def read(self, place: Place) -> bytes:
        return self._memories[place.region][self._span(place, place.size)]

    def close(self) -> None:
        if hasattr(self, "_engine"):
            free_engine(self._engine)
            del self._engine, self._hooks

    def _span(self, place: Place, size: int) -> slice:
        assert 0 <= place.offset <= self._sizes[place.region] - size
        return slice(_PAGE_BYTES + place.offset, _PAGE_BYTES + place.offset + size)

    def _map(self, address: int, size: int, access: int = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE) -> mmap.mmap:
        """Memory that both Python and the core reach directly. It must be kept for as long as the core runs."""
        memory = mmap.mmap(-1, round_up(size, _PAGE_BYTES))
        self._engine.mem_map_ptr(address, len(memory), access, address_of(memory))
        return memory

    def _load_image(self) -> None:
        sections = self._image.sections
        # Calls return to an address just past the code, where the core is told to stop.
        self._return_address = round_up(max(s.address + s.size for s in sections if s.address < _STATICS) + 16)
        self._flash = self._map(_FLASH, self._return_address + 4 - _FLASH, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        statics_end = max(section.address + section.size for section in sections)
        self._statics = self._map(_STATICS, max(statics_end - _STATICS, 1))
        for section in sections:
            self._engine.mem_write(section.address, section.data)

    def _attach_hooks(self, check_alignment: bool) -> None:
        processor = self._processor
        self._hooks = hooks = Hooks(self._engine, processor.pc_id, processor.register_ids)
        hooks.is_thumb, hooks.checks_alignment = processor.code_address_bit, check_alignment
        hooks.instruction_limit = INSTRUCTION_LIMIT
        hooks.start(self._flash, _FLASH, self._chip)
        hooks.attach(unicorn.UC_HOOK_BLOCK, "on_block")
        if processor.packed_simd:
            hooks.attach(unicorn.UC_HOOK_INTR, "on_packed_simd_trap")
        if check_alignment or (hooks.is_thumb and self._chip and not self._chip.pipeline.is_table):
            hooks.attach(*processor.access_hook)
        self._bad_access: tuple[str, int] | None = None
        rams = [(first, last) for first, last, _ in self._engine.mem_regions() if first != _FLASH]
        edges = [0, *sorted(edge for first, last in rams for edge in (first - 1, last + 1)), 0xFFFF_FFFF]
        for first, last in zip(edges[::2], edges[1::2], strict=True):  # everywhere but in RAM
            self._engine.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._on_bad_access, begin=first, end=last)

    def _on_bad_access(self, engine: Uc, kind: int, address: int, *details: object) -> bool:
        self._bad_access = self._bad_access or (_ACCESSES.get(kind, "jump out of the code"), address)
        return False

    def _guards(self, region: Region) -> tuple[bytes, bytes]:
        memory = self._memories[region]
        return memory[:_PAGE_BYTES], memory[_PAGE_BYTES + self._sizes[region] :]

    def _cost(self, calls: list[_Counts]) -> Cost:
        instructions, cycles, flash_cycles, stack_bytes = zip((0, 0, 0, 0), *calls, strict=True)
        chip = self._chip
        waited = sum(flash_cycles) if chip and chip.has_wait_states else None
        return Cost(sum(instructions), sum(cycles) if chip else None, max(stack_bytes), waited)

    def _call(self, function: str, *arguments: int, step: int | None = None) -> _Counts:
        processor, engine, hooks = self._processor, self._engine, self._hooks
        ids = processor.register_ids
        preserved = {ids[number]: 0x7E57_0000 + number for number in processor.callee_saved}
        preserved[ids[processor.stack_pointer]] = _STACK + _STACK_BYTES
        given = {ids[processor.first_argument + position]: value for position, value in enumerate(arguments)}
        given[ids[processor.link_register]] = self._return_address | processor.code_address_bit
        engine.reg_write_batch([*preserved.items(), *given.items()])
        hooks.instructions = hooks.block_end = hooks.stop_reason = 0
        cycles, flash_cycles = hooks.cycles, hooks.flash_cycles
        self._bad_access = None
        try:
            engine.emu_start(self._image.symbols[function], self._return_address)
        except unicorn.UcError as error:
            if self._bad_access:
                raise self._fault("{} at {:#010x}".format(*self._bad_access), step, self._bad_access[1]) from None
            raise self._fault(str(error), step, engine.reg_read(processor.pc_id)) from None
        if complaint := hooks.complaint:
            raise self._fault(complaint, step, hooks.stop_detail if hooks.stop_reason == Stop.MISALIGNED else None)
        if engine.reg_read_batch([*preserved, processor.pc_id]) != (*preserved.values(), self._return_address):
            raise self._fault("it halted, or changed a register that a call must preserve", step)
        self._check_guards(step)
        stack_bytes = library().measure_stack(ctypes.c_void_p(address_of(self._stack)), _STACK_BYTES, _STACK_PAINT)
        library().finish_call(ctypes.byref(hooks))
        return hooks.instructions, hooks.cycles - cycles, hooks.flash_cycles - flash_cycles, stack_bytes

    def _check_guards(self, step: int | None) -> None:
        for region, intact in self._intact_guards.items():
            if (guards := self._guards(region)) != intact:
                pairs = zip(b"".join(guards), b"".join(intact), strict=True)
                first = next(index for index, (found, wanted) in enumerate(pairs) if found != wanted)
                size = self._sizes[region]
                offset = first - _PAGE_BYTES + (size if first >= _PAGE_BYTES else 0)
                cause = f"it wrote outside the {region.name.lower()}, at offset {offset} of {size} bytes"
                message = f"the code failed on the {self.info.description}: {cause}"
                raise DeviceFault(message, address=_REGIONS[region] + offset, step=step)

    def _fault(self, cause: str, step: int | None, address: int | None = None) -> DeviceFault:
        block = self._hooks.block_address
        where = self._image.function_at(block) or "code"
        message = f"the code failed on the {self.info.description}: {cause} ({where} at {block:#x})"
        return DeviceFault(message, address=block if address is None else address, step=step)
