"""`tinyq doctor`: which tools are found, and how to get the others."""

import importlib.metadata
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tinyq.build.toolchain import find_toolchain
from tinyq.devices.board import emulators, programmers
from tinyq.devices.board.link import DENIED_REMEDY
from tinyq.devices.board.ports import usb_ports
from tinyq.errors import ToolError
from tinyq.targets import CORTEX_M4, CORTEX_M55, D45, PORTABLE, Target
from tinyq.workflows.interpreters import INTERPRETERS, describe

_GCC_TARGETS = {"GCC for Arm": CORTEX_M4, "GCC for RISC-V": D45, "C compiler for this computer": PORTABLE}
_EXTRAS = {"onnx": "reading .onnx files", "onnxruntime": "tinyq compare on .onnx files"}
_COMMANDS = (
    ("openocd", "programming boards", programmers.REMEDIES["openocd"]),
    ("pyocd", "programming Arm boards without OpenOCD", programmers.REMEDIES["pyocd"]),
    ("qemu-system-arm", f"{CORTEX_M55}, and --emulate on Arm boards", emulators.REMEDIES["qemu"]),
    ("qemu-system-riscv32", "--emulate on qemu-riscv32", emulators.REMEDIES["qemu"]),
    ("renode", "--board NAME:renode --emulate", emulators.REMEDIES["renode"]),
)


@dataclass(frozen=True)
class Finding:
    """Exactly one of `found` and `remedy` is set."""

    name: str
    purpose: str
    found: str | None = None  # a version or a path
    remedy: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]


def doctor() -> Diagnosis:
    """Opens no port. Only the first two findings are needed; each other adds something."""
    return Diagnosis(tuple(_findings()))


def _findings() -> Iterator[Finding]:
    yield _look("ziglang", "the bundled compiler", partial(_package, "ziglang"))
    yield _look("unicorn", "the built-in emulator", partial(_package, "unicorn"))
    for name, target in _GCC_TARGETS.items():
        yield _look(name, "used in place of the bundled compiler", partial(_gcc, target))
    for command, purpose, remedy in _COMMANDS:
        path = shutil.which(command)
        yield Finding(command, purpose, path, None if path else remedy)
    for name in INTERPRETERS:
        yield _look(name, f"tinyq compare --with {name}", partial(describe, name))
    for name, purpose in _EXTRAS.items():
        yield _look(name, purpose, partial(_package, name, f"run `pip install '.[{name}]'` in tinyq's checkout"))
    for port in usb_ports():
        usable = os.name == "nt" or os.access(port.device, os.R_OK | os.W_OK)
        yield Finding(
            port.device, port.description, "may be opened" if usable else None, None if usable else DENIED_REMEDY
        )


def _look(name: str, purpose: str, find: Callable[[], str]) -> Finding:
    try:
        return Finding(name, purpose, found=find())
    except ToolError as error:
        return Finding(name, purpose, remedy=str(error))


def _gcc(target: Target) -> str:
    return find_toolchain(target, "gcc").description


def _package(name: str, remedy: str = "reinstall tinyq, which depends on it") -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        raise ToolError(remedy) from None
