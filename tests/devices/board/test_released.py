"""Board files 1 and protocol 1 keep working. What is in released/ is as the first release had it: never edit it."""

import re
from pathlib import Path

import pytest

from tests.support.boards.hosted import HostedLink, HostedMonitor
from tests.support.boards.payloads import ARENA, COUNTER, WARNINGS, Step, check_basics, only, trial_payload
from tests.support.needs import need_tool
from tinyq.devices.board import channel
from tinyq.devices.board.catalog import find_board
from tinyq.devices.board.session import open_board
from tinyq.errors import ToolError
from tinyq.payload import Place, Region

RELEASED = Path(__file__).with_name("released")
FOLDERS = sorted(path.parent for path in RELEASED.glob("*/board.toml"))
EXCHANGES = [
    (bytes.fromhex(request), bytes.fromhex(reply))
    for request, reply in re.findall(r"> (\w+)\n< (\w+)", (RELEASED / "protocol-1.txt").read_text())
]
# What that monitor said next to CLOCK, a command that it did not have.
REFUSED_CLOCK = (bytes.fromhex("00030907010105d5ade55600"), bytes.fromhex("00038207010105562cd39000"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_folder_builds_without_warnings_and_runs(folder):
    board = find_board(folder)
    if not board.file.emulators.unicorn:
        need_tool(board.target.architecture.qemu)
    with open_board(trial_payload(board.target), board, emulate=True, cflags=WARNINGS) as device:
        check_basics(device)


def test_the_monitor_answers_a_released_host_byte_for_byte():
    monitor = HostedMonitor(trial_payload("portable"))
    assert len(EXCHANGES) == 12
    assert [monitor.receive(request) for request, _ in EXCHANGES] == [reply for _, reply in EXCHANGES]


def test_the_host_understands_a_released_monitor(monkeypatch):
    class Recording:
        receive = staticmethod(dict([*EXCHANGES, REFUSED_CLOCK]).__getitem__)

    monkeypatch.setattr(channel.secrets, "randbits", lambda bits: 0xFFFFFFFC)
    board = find_board(RELEASED / "nucleo-f446re")
    device, place = HostedLink(Recording).connect(board), Place(Region.ARENA, 2, 4)
    device.check_core()
    device.reset()
    device.write(place, bytes([0, 4, 8, 200]))
    device.run()
    device.step(only(Step.COUNT))
    assert (device.read(place), device.read(COUNTER)) == (bytes([0, 3, 6, 150]), bytes([2, 0, 0, 0]))
    device.checksum(ARENA)
    with pytest.raises(ToolError, match="outside the payload"):
        device.read(Place(Region.STATE, 1, 4))
    assert device.read_clock_hz() == 16_000_000
