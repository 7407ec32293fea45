"""A Cortex-M55 with flash, a stack, the arena and the state, in a child process. Its MPU makes other addresses fault.

QEMU is told to let the same time pass for every instruction, so a timer that ticks faster counts them exactly.
"""

import random
import shutil
import struct
import subprocess
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from enum import IntEnum
from importlib.resources import files
from typing import NamedTuple

from tinyq.build.elf import read_image
from tinyq.build.toolchain import Toolchain
from tinyq.devices.board.emulators import REMEDIES
from tinyq.devices.device import Cost, Device, DeviceFault, DeviceInfo
from tinyq.devices.process import child_process
from tinyq.errors import ToolError
from tinyq.integers import round_up
from tinyq.payload import ENTRY_NAMES, Payload, Place, Region
from tinyq.targets import Target

CALL_LIMIT_S = 600
_MACHINE = "mps3-an547"
_INSTRUCTION_SHIFT = 8  # an instruction takes 2^8 ns, which is five ticks or more
_INSTRUCTIONS_PER_S = 1e9 / 2**_INSTRUCTION_SHIFT
_CALIBRATION_TURNS = 20_000

_TIMERS, _FLASH, _SERVER, _STATICS, _STACK = 0x4930_2000, 0x6000_0000, 0x60F0_0000, 0x6400_0000, 0x6800_0000
_REGIONS = {Region.ARENA: 0x8000_1000, Region.STATE: 0x8800_1000}
_PAGE_BYTES = 4096
_STACK_BYTES = 64 << 10
_GUARD_BYTES = 1024
_READ_ONLY, _NO_CODE = 4, 1  # in an MPU region's base
_ENABLED, _MPU_GRANULE_BYTES = 1, 32  # in its limit
_LINKER_SCRIPT = f"""
SECTIONS {{
    .vectors 0 : {{ KEEP(*(.vectors)) }}
    .text {_FLASH:#x} : {{ *(.text .text.*) }}
    .rodata : {{ *(.rodata .rodata.*) }}
    .server MAX(., {_SERVER:#x}) : {{ *(.server) }}
    .data {_STATICS:#x} : {{ *(.data .data.* .bss .bss.* COMMON) }}
    stack_bottom = {_STACK:#x};
    stack_top = stack_bottom + {_STACK_BYTES};
    server_stack_top = stack_top + {_PAGE_BYTES};
    /DISCARD/ : {{ *(.ARM.exidx* .ARM.extab* .eh_frame*) }}
}}
"""
# By their bits in the fault status register.
_CAUSES = {
    4: "the stack overflowed",
    7: "an access to unmapped memory, or a write to flash, at {:#010x}",
    0: "a jump out of the code",
    24: "a misaligned access",
    16: "an illegal instruction",
}
_HAS_ADDRESS = 1 << 7


class _Command(IntEnum):
    """As in server.c."""

    CALL = 0
    WRITE = 1
    READ = 2
    ALLOW = 3
    PROTECT = 4


class _Report(NamedTuple):
    fault_status: int
    fault_address: int
    pc: int
    ticks: int
    hundredths: int
    stack_bytes: int
    clobbered: int


def find_qemu(target: Target) -> str:
    if command := shutil.which(target.architecture.qemu):
        return command
    raise ToolError(
        f"code for {target} runs on {target.architecture.qemu}, which was not found, since the built-in emulator has "
        f"no Helium; {REMEDIES['qemu']}, or attach a board and give --board"
    )


class Qemu(Device):
    def __init__(self, payload: Payload, toolchain: Toolchain, cflags: Sequence[str] = ()) -> None:
        command = find_qemu(payload.target)
        server = {"server.c": files(__package__).joinpath("server.c").read_text("utf-8")}
        objects = [toolchain.compile(payload.files, "entry.c", cflags), toolchain.compile(server, "server.c")]
        elf = toolchain.link(objects, cflags, linker_script=_LINKER_SCRIPT, entry="start", keep=(*ENTRY_NAMES, "spin"))
        self._image = image = read_image(elf)
        flash_bytes = sum(section.size for section in image.sections if section.name in (".text", ".rodata"))
        flash_bytes -= image.flash_bytes - image.shipped_bytes
        self.info = DeviceInfo(f"emulated {payload.target} (QEMU)", toolchain.description, flash_bytes)
        self._sizes = {Region.ARENA: payload.arena_bytes, Region.STATE: payload.state_bytes}
        self._step: int | None = None
        arguments = ["-machine", _MACHINE, "-nodefaults", "-display", "none", "-kernel", str(elf)]
        arguments += ["-semihosting-config", "enable=on,target=native", "-icount", f"shift={_INSTRUCTION_SHIFT}"]
        with ExitStack() as stack:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            stack.enter_context(suppress(BrokenPipeError))  # from closing the input of a child that has gone
            self._child = stack.enter_context(child_process([command, *arguments], **pipes))
            self._prepare_memory()
            self._calibrate()
            self._open = stack.pop_all()

    def reset(self) -> None:
        self._call("tinyq_reset", _REGIONS[Region.STATE])

    def run(self) -> Cost:
        return self._cost([self._call("tinyq_run", *_REGIONS.values())])

    def step(self, indices: range) -> Cost:
        return self._cost([self._call("tinyq_step", index, *_REGIONS.values(), step=index) for index in indices])

    def write(self, place: Place, data: bytes) -> None:
        assert 0 <= place.offset <= self._sizes[place.region] - len(data)
        self._send(_Command.WRITE, _REGIONS[place.region] + place.offset, len(data), data=data)

    def read(self, place: Place) -> bytes:
        assert 0 <= place.offset <= self._sizes[place.region] - place.size
        self._send(_Command.READ, _REGIONS[place.region] + place.offset, place.size)
        return self._receive(place.size)

    def close(self) -> None:
        self._open.close()

    def _prepare_memory(self) -> None:
        """Fills the arena and the state with noise, with more on either side as guards."""
        self._guards: list[tuple[Region, int, bytes]] = []
        allowed = [
            (_FLASH, _STATICS - _FLASH, _READ_ONLY),
            (_STATICS, self._image.ram_bytes, _NO_CODE),
            (_STACK, _STACK_BYTES + _PAGE_BYTES, _NO_CODE),
            (_TIMERS, _PAGE_BYTES, _NO_CODE),
        ]
        for region, size in self._sizes.items():
            noise = random.Random(int(region)).randbytes(size + 2 * _GUARD_BYTES)
            self._send(_Command.WRITE, _REGIONS[region] - _GUARD_BYTES, len(noise), data=noise)
            self._guards += [(region, -_GUARD_BYTES, noise[:_GUARD_BYTES]), (region, size, noise[-_GUARD_BYTES:])]
            allowed.append((_REGIONS[region] - _PAGE_BYTES, _PAGE_BYTES + size + _GUARD_BYTES, _NO_CODE))
        for number, (start, size, rights) in enumerate(allowed):
            last_granule = start + round_up(size, _PAGE_BYTES) - _MPU_GRANULE_BYTES
            self._send(_Command.ALLOW, number, start | rights, last_granule | _ENABLED)
        self._send(_Command.PROTECT)

    def _calibrate(self) -> None:
        """The timer's rate, a whole number of megahertz, differs between versions of QEMU."""
        short, long = (self._call("spin", 1 + turns).ticks for turns in (0, _CALIBRATION_TURNS))
        self._timer_hz = round((long - short) * _INSTRUCTIONS_PER_S / (2 * _CALIBRATION_TURNS), -6)
        self._call_instructions = round(short * _INSTRUCTIONS_PER_S / self._timer_hz) - 3

    def _instructions(self, report: _Report) -> int:
        wraps = round((report.hundredths * self._timer_hz / 100 - report.ticks) / 2**32)
        return round((report.ticks + (wraps << 32)) * _INSTRUCTIONS_PER_S / self._timer_hz) - self._call_instructions

    def _cost(self, reports: list[_Report]) -> Cost:
        stack_bytes = max((report.stack_bytes for report in reports), default=0)
        return Cost(instructions=sum(map(self._instructions, reports)), stack_bytes=stack_bytes)

    def _call(self, function: str, *arguments: int, step: int | None = None) -> _Report:
        self._step = step
        self._send(_Command.CALL, self._image.symbols[function], *arguments)
        for region, offset, _ in self._guards:
            self._send(_Command.READ, _REGIONS[region] + offset, _GUARD_BYTES)
        report = _Report(*struct.unpack("<7I", self._receive(4 * len(_Report._fields))))
        if report.fault_status:
            cause = next((text for bit, text in _CAUSES.items() if report.fault_status >> bit & 1), "a fault")
            where = f"{self._image.function_at(report.pc) or 'code'} at {report.pc:#x}"
            address = report.fault_address if report.fault_status & _HAS_ADDRESS else report.pc
            raise self._fault(f"{cause.format(address)} ({where})", address)
        found = self._receive(len(self._guards) * _GUARD_BYTES)
        for index, (region, offset, intact) in enumerate(self._guards):
            if (guard := found[index * _GUARD_BYTES :][:_GUARD_BYTES]) != intact:
                first = offset + next(i for i, byte in enumerate(guard) if byte != intact[i])
                cause = f"it wrote outside the {region.name.lower()}, at offset {first} of {self._sizes[region]} bytes"
                raise self._fault(cause, _REGIONS[region] + first)
        if report.clobbered:
            raise self._fault("it changed a register that a call must preserve")
        return report

    def _send(self, command: _Command, *operands: int, data: bytes = b"") -> None:
        assert self._child.process.stdin
        with suppress(OSError):  # a dead child shows as a missing answer
            self._child.process.stdin.write(struct.pack("<5I", command, *(*operands, 0, 0, 0, 0)[:4]) + data)

    def _receive(self, size: int) -> bytes:
        process = self._child.process
        assert process.stdin and process.stdout
        watchdog = threading.Timer(CALL_LIMIT_S, process.kill)
        watchdog.start()
        try:
            with suppress(OSError):
                process.stdin.flush()
            answer = process.stdout.read(size)
        finally:
            watchdog.cancel()
        if len(answer) == size:
            return answer
        if process.wait() > 0:
            raise ToolError(f"QEMU stopped; version 7.2 is known to work:{self._child.last_words()}")
        raise self._fault(f"it halted, or was still running after {CALL_LIMIT_S} s")

    def _fault(self, cause: str, address: int | None = None) -> DeviceFault:
        return DeviceFault(f"the code failed on the {self.info.description}: {cause}", address=address, step=self._step)
