"""The real monitor as a library on this computer, behind a link that keeps its own time."""

import ctypes
from pathlib import Path

from tinyq.build.toolchain import find_toolchain
from tinyq.devices.board.catalog import FIRMWARE, find_board
from tinyq.devices.board.channel import Channel
from tinyq.devices.board.firmware import payload_definitions
from tinyq.devices.board.monitor import BoardDevice, handshake
from tinyq.devices.device import DeviceInfo

_BOARD = find_board("nucleo-f446re")
_COUNTING_ENTRY = """
#include "arch.h"
#define tinyq_step uncounted_step
#include "entry.c"
#undef tinyq_step
#include "hosted_board.c"

uint32_t steps_run;

void tinyq_step(uint32_t index, void *arena, void *state) {
    steps_run++;
    uncounted_step(index, arena, state);
    AFTER_STEP;
}
"""


def hosted_sources(payload):
    """hosted_board.c, and all that it includes."""
    files = {
        path.name: path.read_text() for path in (*FIRMWARE.glob("*.[ch]"), Path(__file__).with_name("hosted_board.c"))
    }
    definitions = "".join(f"#define {flag[2:].replace('=', ' ')}\n" for flag in payload_definitions(payload))
    return {**files, **payload.files, "arch.h": definitions}


class HostedMonitor:
    def __init__(self, payload, after_step=""):
        files = hosted_sources(payload) | {"main.c": _COUNTING_ENTRY.replace("AFTER_STEP", after_step)}
        self._library = ctypes.CDLL(str(find_toolchain("portable").shared_library(files, "main.c")))
        self._library.hosted_receive.restype = ctypes.c_size_t
        self.steps_run = ctypes.c_uint32.in_dll(self._library, "steps_run")
        self.ticks, self.laps = (ctypes.c_uint32.in_dll(self._library, f"hosted_{name}") for name in ("ticks", "laps"))
        self.ticks.value = self.laps.value = 0
        self.reset()

    def reset(self):
        self._library.hosted_reset()

    def receive(self, data):
        size = self._library.hosted_receive(bytes(data), ctypes.c_size_t(len(data)))
        return ctypes.string_at(ctypes.addressof(ctypes.c_uint8.in_dll(self._library, "hosted_output")), size)


class HostedLink:
    """A perfect link. `carry` is there to be spoiled."""

    name, baud = "the test link", 115200

    def __init__(self, monitor):
        self.monitor = monitor
        self.time_s = 0.0
        self.transfers = 0
        self.bytes_carried = 0
        self._arrived = b""

    def carry(self, data, to_board):
        return data

    def write(self, data):
        reply = self.monitor.receive(self._transfer(data, to_board=True))
        if reply:
            self._arrived += self._transfer(reply, to_board=False)

    def read(self):
        data, self._arrived = self._arrived, b""
        self.time_s += len(data) * 10 / self.baud or 0.05
        return data

    def connect(self, board=_BOARD):
        """None if the handshake fails."""
        channel = Channel(self, clock=lambda: self.time_s)
        hello = handshake(channel, timeout_s=10)
        if hello is None:
            return None
        info = DeviceInfo("hosted monitor", "cc", cycles_measured=hello.counts_cycles)
        return BoardDevice(channel, board, info, lambda: None)

    def _transfer(self, data, to_board):
        data = self.carry(data, to_board)
        self.transfers += 1
        self.bytes_carried += len(data)
        return data
