"""Memory and peripherals around a core. Every peripheral but the serial port is plain memory, so no PLL locks."""

import struct
from collections.abc import Mapping

import unicorn
from unicorn.unicorn_py3.unicorn import Uc

from tinyq.devices.board.catalog import Board
from tinyq.devices.board.simulated_chip.cores import Core, CortexM, RiscV
from tinyq.devices.board.simulated_chip.uarts import UARTS, Wire
from tinyq.devices.emulator.hooks import new_engine
from tinyq.devices.emulator.processors import processor_for
from tinyq.errors import RequestError
from tinyq.integers import round_up
from tinyq.targets import ARM

_PAGE = 0x1000
_READ_WRITE = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
_ARM_PERIPHERALS = (range(0x4000_0000, 0x6000_0000), range(0xE000_0000, 0xE010_0000))
_PERIPHERALS = {
    "stm32f4": _ARM_PERIPHERALS,
    "stm32f7": _ARM_PERIPHERALS,
    "nrf52": (range(0x1000_0000, 0x1000_2000), *_ARM_PERIPHERALS),
    "hpmicro": (range(0xF000_0000, 0xF500_0000),),
}
_READY_FLAGS = {"nrf52": {0x4000_0100: 1}}  # the crystal has started


def run_chip(board: Board, contents: Mapping[int, bytes], entry: int, wire: Wire) -> None:
    """Runs what `contents` puts at each address, until the far end of the wire is closed."""
    try:
        core = core_with_memories(board)
        _map_peripherals(core.engine, board, wire)
    except unicorn.UcError as error:
        raise RequestError(f"the addresses in the board.toml of {board.name} do not suit its Unicorn model") from error
    for address, data in contents.items():
        core.engine.mem_write(address, data)
    pc = entry
    while wire.connected:
        pc = core.run_until_stopped(pc)


def core_with_memories(board: Board) -> Core:
    processor = processor_for(board.target)
    engine = new_engine(processor.architecture, processor.mode, processor.model)
    _map_memories(engine, board)
    return CortexM(engine, board) if board.target.architecture is ARM else RiscV(engine)


def _map_memories(engine: Uc, board: Board) -> None:
    read_execute = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
    for memory, access in ((board.program_memory, read_execute), (board.file.ram, _READ_WRITE)):
        start = memory.address // _PAGE * _PAGE
        engine.mem_map(start, round_up(memory.address + memory.bytes - start, _PAGE), access)


def _map_peripherals(engine: Uc, board: Board, wire: Wire) -> None:
    model = board.file.emulators.unicorn
    assert model
    page = model.address // _PAGE * _PAGE
    for span in _PERIPHERALS[model.uart]:
        pieces = (range(span.start, page), range(page + _PAGE, span.stop)) if page in span else (span,)
        for piece in filter(None, pieces):
            engine.mem_map(piece.start, len(piece), _READ_WRITE)
    for address, value in _READY_FLAGS.get(model.uart, {}).items():
        engine.mem_write(address, struct.pack("<I", value))

    uart, start = UARTS[model.uart](wire), model.address - page

    def read(engine: Uc, offset: int, size: int, _: None) -> int:
        if not wire.connected:
            engine.emu_stop()
        return uart.read(engine, offset - start)

    def write(engine: Uc, offset: int, size: int, value: int, _: None) -> None:
        uart.write(engine, offset - start, value)

    engine.mmio_map(page, _PAGE, read, None, write, None)
