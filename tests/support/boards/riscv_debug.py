"""What a debugger sees of an HPM6750: a debug module (RISC-V Debug 0.13) with abstract registers and a system bus."""

from tests.support.boards.jtag import Tap

_DTMCS, _DMI = 0x10, 0x11
_DATA0, _DMCONTROL, _DMSTATUS, _ABSTRACTCS, _COMMAND = 0x04, 0x10, 0x11, 0x16, 0x17
_SBCS, _SBADDRESS, _SBDATA = 0x38, 0x39, 0x3C
_MISA, _DCSR, _DPC = 0x301, 0x7B0, 0x7B1
_READ_ON_ADDRESS, _INCREMENT, _READ_ON_DATA = 1 << 20, 1 << 16, 1 << 15
_CLOCK_GROUPS, _MEMORY_CLOCK = range(0xF4000800, 0xF4000840), 1 << 10
_NOT_SUPPORTED, _BAD_ADDRESS = 2, 2


class Hpm6750(Tap):
    """Only `memory`, at `address`, is on the bus. Resuming hands it to `boot`, with the program counter.

    Until a reset, older firmware's DMA keeps writing to the memory. After one, the memory lacks its clock.
    """

    idcode = 0x1000563D

    def __init__(self, address, size, boot):
        self.address, self.memory, self.boot = address, bytearray(size), boot
        self.registers = {_MISA: 0x4000912D, _DCSR: 0x400000C3}
        self.halted = self.resumed = False
        self.dma_runs = self.memory_has_clock = True
        self.result = self.data = self.command_error = 0
        self.bus_control = self.bus_error = self.bus_address = self.bus_data = 0

    def capture(self, instruction):
        return {_DTMCS: (0x71, 32), _DMI: (self.result << 2, 41)}.get(instruction) or super().capture(instruction)

    def update(self, instruction, value):
        operation, data, register = value & 3, value >> 2 & 0xFFFFFFFF, value >> 34
        if instruction == _DMI and operation == 1:
            self.result = self._read(register)
        elif instruction == _DMI and operation == 2:
            self._write(register, data)

    def _read(self, register):
        if register == _SBDATA:
            data = self.bus_data
            if self.bus_control & _READ_ON_DATA:
                self._use_bus(None)
            return data
        return {
            _DATA0: self.data,
            _DMCONTROL: 1,
            _DMSTATUS: 0x82 | (0x300 if self.halted else 0xC00) | 0x30000 * self.resumed,
            _ABSTRACTCS: 1 | self.command_error << 8,
            _SBCS: 1 << 29 | self.bus_control | self.bus_error << 12 | 32 << 5 | 0b111,
            _SBADDRESS: self.bus_address,
        }.get(register, 0)

    def _write(self, register, data):
        if register == _DATA0:
            self.data = data
        elif register == _DMCONTROL and data & 2:  # ndmreset
            self.dma_runs = self.memory_has_clock = False
            self.halted = bool(data >> 31)
        elif register == _DMCONTROL and data >> 31:
            self.halted = True
        elif register == _DMCONTROL and data >> 30 and self.halted:
            self.halted, self.resumed = False, True
            if self.dma_runs:
                self.memory[64:128] = bytes(64)
            self.boot(bytes(self.memory), self.registers.get(_DPC))
        elif register == _ABSTRACTCS:
            self.command_error = 0
        elif register == _COMMAND:
            self._move_register(data)
        elif register == _SBCS:
            self.bus_control, self.bus_error = data & 0x1F8000, self.bus_error & ~(data >> 12)
        elif register == _SBADDRESS:
            self.bus_address = data
            if self.bus_control & _READ_ON_ADDRESS:
                self._use_bus(None)
        elif register == _SBDATA:
            self._use_bus(data)

    def _move_register(self, command):
        if command >> 24 or command >> 20 & 7 != 2:
            self.command_error = _NOT_SUPPORTED
        elif command & 1 << 16:
            self.registers[command & 0xFFFF] = self.data
        else:
            self.data = self.registers.get(command & 0xFFFF, 0)

    def _use_bus(self, data):
        size, offset = 1 << (self.bus_control >> 17 & 7), self.bus_address - self.address
        if self.bus_address in _CLOCK_GROUPS and data is not None:
            self.memory_has_clock |= self.bus_address == _CLOCK_GROUPS.start and bool(data & _MEMORY_CLOCK)
        elif not (self.memory_has_clock and 0 <= offset <= len(self.memory) - size):
            self.bus_error = _BAD_ADDRESS
        elif data is None:
            self.bus_data = int.from_bytes(self.memory[offset : offset + size], "little")
        else:
            self.memory[offset : offset + size] = data.to_bytes(4, "little")[:size]
        if self.bus_control & _INCREMENT:
            self.bus_address += size
