"""Serial ports, as far as a driver that polls can tell. Offsets are those of firmware/chips/ and firmware/boards/."""

import select
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from io import RawIOBase

from unicorn.unicorn_py3.unicorn import Uc

_POLLS_BEFORE_SLEEP = 3  # a driver looks once before each byte that it sends, and again and again only to receive
_SLEEP_S = 0.05


class Wire:
    """The far end of the serial port."""

    def __init__(self, stream: RawIOBase) -> None:
        self.connected = True
        self._stream = stream
        self._incoming: deque[int] = deque()
        self._outgoing = bytearray()
        self._idle_polls = 0

    def has_byte(self) -> bool:
        if not self._incoming:
            self._idle_polls += 1
            if self._idle_polls >= _POLLS_BEFORE_SLEEP:
                self.exchange()
        return bool(self._incoming)

    def receive(self) -> int:
        self._idle_polls = 0
        return self._incoming.popleft() if self._incoming else 0

    def send(self, byte: int) -> None:
        self._outgoing.append(byte & 0xFF)
        self._idle_polls = 0

    def exchange(self) -> None:
        try:
            while self._outgoing:
                del self._outgoing[: self._stream.write(self._outgoing)]
            if select.select([self._stream], [], [], _SLEEP_S)[0]:
                self._incoming.extend(self._stream.read(4096) or b"")
                self.connected = bool(self._incoming)
        except OSError:
            self.connected = False


@dataclass
class Uart:
    """Registers that the port gives no meaning keep what is written to them."""

    wire: Wire
    registers: dict[int, int] = field(default_factory=lambda: defaultdict(int), kw_only=True)

    def read(self, engine: Uc, offset: int) -> int:
        return self.registers[offset]

    def write(self, engine: Uc, offset: int, value: int) -> None:
        self.registers[offset] = value


@dataclass
class StatusUart(Uart):
    """One with a status register and a data register. It works while the `control` register's `mask` bits are `on`."""

    status: int
    received_bit: int
    room_bits: int
    receive: int
    transmit: int
    control: int
    mask: int
    on: int

    def read(self, engine: Uc, offset: int) -> int:
        if offset == self.status:
            return self.room_bits | (self.received_bit if self.wire.has_byte() and self._works else 0)
        return self.wire.receive() if offset == self.receive and self._works else super().read(engine, offset)

    def write(self, engine: Uc, offset: int, value: int) -> None:
        if offset == self.transmit and self._works:
            self.wire.send(value)
        super().write(engine, offset, value)

    @property
    def _works(self) -> bool:
        return self.registers[self.control] & self.mask == self.on


class NordicUarte(Uart):
    STARTRX, STARTTX, ENDRX, ENDTX = 0x000, 0x008, 0x110, 0x120
    ENABLE, RXD_PTR, TXD_PTR, TXD_MAXCNT = 0x500, 0x534, 0x544, 0x548
    ENABLED = 8

    def read(self, engine: Uc, offset: int) -> int:
        registers = self.registers
        if offset == self.ENDRX and self.wire.has_byte() and registers[self.STARTRX]:
            engine.mem_write(registers[self.RXD_PTR], bytes([self.wire.receive()]))
            registers.update({self.STARTRX: 0, self.ENDRX: 1})
        return super().read(engine, offset)

    def write(self, engine: Uc, offset: int, value: int) -> None:
        registers = self.registers
        if offset in (self.STARTRX, self.STARTTX) and registers[self.ENABLE] != self.ENABLED:
            return
        if offset == self.STARTTX:
            for byte in engine.mem_read(registers[self.TXD_PTR], registers[self.TXD_MAXCNT]):
                self.wire.send(byte)
            registers[self.ENDTX] = 1
        super().write(engine, offset, value)


def _status_uart(**layout: int) -> Callable[[Wire], Uart]:
    return lambda wire: StatusUart(wire, **layout)  # type: ignore[arg-type]


_STM32_STATUS = {"received_bit": 0x20, "room_bits": 0xC0}
UARTS: Mapping[str, Callable[[Wire], Uart]] = {
    "stm32f4": _status_uart(
        status=0x00, receive=0x04, transmit=0x04, control=0x0C, mask=0x200C, on=0x200C, **_STM32_STATUS
    ),
    "stm32f7": _status_uart(status=0x1C, receive=0x24, transmit=0x28, control=0x00, mask=0xD, on=0xD, **_STM32_STATUS),
    "hpmicro": _status_uart(
        status=0x34, receive=0x20, transmit=0x20, control=0x2C, mask=0xFF, on=0x03, received_bit=0x01, room_bits=0x60
    ),
    "nrf52": NordicUarte,
}
