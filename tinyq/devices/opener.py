"""Chooses the device that runs a payload."""

import os
from collections.abc import Sequence
from dataclasses import replace

from tinyq.build.toolchain import find_toolchain
from tinyq.chips import Chip
from tinyq.devices.device import Device
from tinyq.errors import RequestError
from tinyq.payload import Payload


def open_device(
    payload: Payload,
    *,
    board: str | os.PathLike[str] | None = None,
    port: str | None = None,
    emulate: bool = False,
    toolchain: str = "auto",
    cflags: Sequence[str] = (),
    check_alignment: bool = False,
    chip: Chip | None = None,
) -> Device:
    """Builds and loads the payload: on the board if one is given, else on the built-in emulator or this computer.

    With `check_alignment`, the built-in emulator faults on the misaligned accesses that silicon may refuse. With
    `chip`, it builds for that chip's core, and follows its pipeline and flash, which is several times slower.
    """
    if isinstance(cflags, str):
        raise RequestError(f"cflags is a list of flags, such as {cflags.split()}, not one string")
    # Each kind of device needs libraries that are slow to import.
    if board is not None:
        from tinyq.devices.board.catalog import find_board
        from tinyq.devices.board.session import open_board

        return open_board(payload, find_board(board), port=port, emulate=emulate, toolchain=toolchain, cflags=cflags)
    if port is not None:
        raise RequestError("--port needs --board, to say what is attached there; `tinyq boards` lists the choices")
    if chip:
        payload = replace(payload, target=chip.target)
    compiler = find_toolchain(payload.target, toolchain, fpu=chip.fpu if chip else None)
    if payload.target.is_host:
        from tinyq.devices.host import HostProcess

        return HostProcess(payload, compiler, cflags)
    if not payload.target.unicorn_core:
        from tinyq.devices.qemu.machine import Qemu

        return Qemu(payload, compiler, cflags)
    from tinyq.devices.emulator.machine import Emulator

    return Emulator(payload, compiler, cflags, check_alignment=check_alignment, chip=chip)
