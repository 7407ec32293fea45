"""A JTAG chain behind OpenOCD's remote_bitbang driver, on a Unix socket."""

import socket
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import need_posix

# IEEE 1149.1: the next state for TMS 0 and 1.
_NEXT = {"reset": ("idle", "reset"), "idle": ("idle", "select_dr")}
for _register, _onward in (("dr", "select_ir"), ("ir", "reset")):
    _NEXT[f"select_{_register}"] = (f"capture_{_register}", _onward)
    for _state, _low, _high in (
        ("capture", "shift", "exit1"),
        ("shift", "shift", "exit1"),
        ("exit1", "pause", "update"),
        ("pause", "pause", "exit2"),
        ("exit2", "shift", "update"),
    ):
        _NEXT[f"{_state}_{_register}"] = (f"{_low}_{_register}", f"{_high}_{_register}")
    _NEXT[f"update_{_register}"] = ("idle", "select_dr")


class Tap:
    """As it stands, one with only an id and a bypass."""

    ir_bits = 5
    idcode_instruction = 1
    idcode = 0

    def capture(self, instruction):
        """The data register's value and width."""
        return (self.idcode, 32) if instruction == self.idcode_instruction else (0, 1)

    def update(self, instruction, value):
        pass


class _Chain:
    """The first tap is nearest to TDO."""

    def __init__(self, taps):
        self.taps = taps
        self.state = "reset"
        self.instructions = [tap.idcode_instruction for tap in taps]
        self.bits, self.widths, self.length = 0, [], 0

    def clock(self, tms, tdi):
        if self.state in ("shift_dr", "shift_ir"):
            self.bits = self.bits >> 1 | tdi << self.length - 1
        self.state = state = _NEXT[self.state][tms]
        if state == "reset":
            self.instructions = [tap.idcode_instruction for tap in self.taps]
        elif state == "capture_ir":
            self._join([(1, tap.ir_bits) for tap in self.taps])
        elif state == "capture_dr":
            self._join([tap.capture(code) for tap, code in zip(self.taps, self.instructions, strict=True)])
        elif state == "update_ir":
            self.instructions = self._split()
        elif state == "update_dr":
            for tap, code, value in zip(self.taps, self.instructions, self._split(), strict=True):
                tap.update(code, value)

    def _join(self, registers):
        self.bits, self.widths, self.length = 0, [width for _, width in registers], 0
        for value, width in registers:
            self.bits |= value << self.length
            self.length += width

    def _split(self):
        return [self.bits >> sum(self.widths[:i]) & (1 << width) - 1 for i, width in enumerate(self.widths)]


def _serve(connection, chain):
    clock = 0
    while commands := connection.recv(1 << 16):
        answers = bytearray()
        for command in commands:
            if ord("0") <= command <= ord("7"):  # its low bits are TCK, TMS and TDI
                if command & 4 and not clock:
                    chain.clock(command >> 1 & 1, command & 1)
                clock = command & 4
            elif command == ord("R"):
                answers.append(ord("0") + (chain.bits & 1))
        if answers:
            connection.sendall(answers)


@contextmanager
def bitbang_probe(taps):
    """Yields the OpenOCD configuration that reaches these taps."""
    need_posix("Unix sockets in Python")
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        path = Path(folder, "jtag")
        listener.bind(str(path))
        listener.listen()

        def accept():
            with listener.accept()[0] as connection:
                _serve(connection, _Chain(taps))

        threading.Thread(target=accept, daemon=True).start()
        yield f"adapter driver remote_bitbang\nremote_bitbang host {path}\nremote_bitbang port 0\n"
