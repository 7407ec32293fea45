"""A board on the desk: a chip behind a serial port that stays attached, and keeps what it is programmed with."""

import io
import os
import threading
import time
from contextlib import contextmanager

from tests.support.needs import need_posix
from tinyq.devices.board.simulated_chip.chip import run_chip
from tinyq.devices.board.simulated_chip.uarts import Wire
from tinyq.targets import ARM


class Bench:
    """Starts afresh from whatever appears at `inbox`: the contents of the board's program memory."""

    def __init__(self, board, folder):
        need_posix("pseudo-terminals")
        import tty

        self.board = board
        self.inbox = folder / "inbox.bin"
        self.times_programmed = 0
        self._chip_end, self._port_end = os.openpty()
        tty.setraw(self._port_end)
        self.port = os.ttyname(self._port_end)
        self._image = None
        self._restart = threading.Event()
        self._unplugged = False
        self._thread = threading.Thread(target=self._power, daemon=True)
        self._thread.start()

    def program(self, image):
        staged = self.inbox.with_suffix(".new")
        staged.write_bytes(image)
        staged.replace(self.inbox)

    def press_reset(self):
        self._restart.set()
        while self._restart.is_set():
            time.sleep(0.01)

    def unplug(self):
        if not self._unplugged:
            self._unplugged = True
            self._thread.join()
            os.close(self._chip_end)
            os.close(self._port_end)

    def interrupted(self):
        return self._unplugged or self._restart.is_set() or self.inbox.exists()

    def _power(self):
        address = self.board.program_memory.address
        while not self._unplugged:
            self._restart.clear()
            if self.inbox.exists():
                self._image = self.inbox.read_bytes()
                self.times_programmed += 1
                self.inbox.unlink()
            if self._image is None:
                time.sleep(0.01)
                continue
            has_vectors = self.board.target.architecture is ARM
            entry = int.from_bytes(self._image[4:8], "little") if has_vectors else address
            run_chip(self.board, {address: self._image}, entry, _BenchWire(self._chip_end, self))


class _BenchWire(Wire):
    def __init__(self, descriptor, bench):
        super().__init__(io.FileIO(descriptor, "r+", closefd=False))
        self._bench = bench

    def exchange(self):
        if self._bench.interrupted():
            self.connected = False
        else:
            super().exchange()


@contextmanager
def bench_for(board, folder):
    bench = Bench(board, folder)
    try:
        yield bench
    finally:
        bench.unplug()


def install_script(folder, name, body):
    """A stand-in for a command. It runs with the system's own PATH, so that tests can empty theirs."""
    need_posix("sh")
    path = folder / name
    path.write_text(f"#!/bin/sh\nPATH={os.defpath}\n{body}\n")
    path.chmod(0o755)


def install_programmer(folder, name, bench):
    """It programs the bench with the firmware.bin in its working folder. Returns the file that logs its arguments."""
    log, staged = folder / f"{name}.log", bench.inbox.with_suffix(".new")
    install_script(
        folder, name, f'printf "%s\\n" "$@" > "{log}"\ncp firmware.bin "{staged}"\nmv "{staged}" "{bench.inbox}"'
    )
    return log
