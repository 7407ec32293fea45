"""The firmware's framing and monitor, compiled for this computer."""

import random
import struct
import subprocess
import zlib
from pathlib import Path

import pytest

from tests.support.boards.hosted import HostedLink, HostedMonitor, hosted_sources
from tests.support.boards.payloads import ARENA, COUNTER, WARNINGS, Step, check_basics, only, trial_payload
from tests.support.needs import need_tool
from tinyq.build.toolchain import find_toolchain
from tinyq.devices.board import protocol
from tinyq.devices.board.catalog import find_board
from tinyq.devices.board.protocol import Command, Decoder, Message, Status, encode
from tinyq.devices.device import DeviceFault
from tinyq.errors import ToolError
from tinyq.payload import Place, Region


@pytest.fixture
def monitor():
    return HostedMonitor(trial_payload("portable"))


def ask(monitor, command, sequence, body=b""):
    return Decoder().feed(monitor.receive(encode(Message(command, sequence, body))))


def test_the_parser_and_the_monitor_survive_fuzzing_under_sanitizers():
    need_tool("gcc")
    files = hosted_sources(trial_payload("portable")) | {
        "fuzz.c": Path(__file__).with_name("fuzz_frames.c").read_text()
    }
    flags = [*WARNINGS, "-O1", "-fsanitize=address,undefined,bounds-strict", "-fno-sanitize-recover=all"]
    program = find_toolchain("portable", "gcc").build(files, ["fuzz.c"], flags)
    done = subprocess.run(
        [program], capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"}, check=False
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("zeros", [0, 0.01, 1])
def test_both_halves_agree_on_frames_of_every_length(monitor, zeros):
    device, chance = HostedLink(monitor).connect(), random.Random(0)
    for size in range(ARENA.size + 1):
        place = Place(Region.ARENA, ARENA.size - size, size)
        data = bytes(0 if chance.random() < zeros else chance.randrange(1, 256) for _ in range(size))
        device.write(place, data)
        assert (device.read(place), device.checksum(place)) == (data, zlib.crc32(data))


@pytest.mark.parametrize("first", [0, 2**32 - 3])
def test_a_request_runs_once_and_only_in_its_turn(monitor, first):
    def at(offset):
        return (first + offset) % 2**32

    count = protocol.STEPS.pack(Step.COUNT, 1)
    assert ask(monitor, Command.STEP, at(1), count) == [Message(Status.NO_SESSION, at(1))]
    ask(monitor, Command.OPEN, at(0))
    monitor.steps_run.value = 0
    for offset in range(1, 6):
        (reply,) = ask(monitor, Command.STEP, at(offset), count)
        assert ask(monitor, Command.OPEN, at(0)) == []
        assert ask(monitor, Command.STEP, at(offset + 2), count) == [Message(Status.NO_SESSION, at(offset + 2))]
        assert ask(monitor, Command.STEP, at(offset), count) == [reply]
        assert monitor.steps_run.value == offset


def test_a_new_session_does_not_inherit_results(monitor):
    first = HostedLink(monitor).connect()
    first.write(ARENA, bytes(ARENA.size))
    assert len(set(HostedLink(monitor).connect().read(ARENA))) > 100
    with pytest.raises(ToolError, match="another program took it over"):
        first.read(ARENA)


@pytest.mark.parametrize(
    ("indices", "count"), [(range(0), 0), (only(Step.COUNT), 1), (range(2), 2), (range(Step.COUNT, -1, -1), 2)]
)
def test_any_range_of_steps(monitor, indices, count):
    device = HostedLink(monitor).connect()
    device.reset()
    monitor.steps_run.value = 0
    device.step(indices)
    assert (monitor.steps_run.value, device.read(COUNTER)[0]) == (count, min(count, 1))


def test_requests_outside_the_payload_are_refused(monitor):
    device = HostedLink(monitor).connect()
    for request in (lambda: device.step(only(len(Step))), lambda: device.checksum(Place(Region.STATE, 1, 4))):
        with pytest.raises(ToolError, match="outside the payload"):
            request()


@pytest.mark.parametrize("lap_error", [-1, 0, 1])
@pytest.mark.parametrize("cycles", [1 << 24, 2**31 + 5, 2**32 - 1, 2**32 + 1, 2**32 + 2**31, 7 * 2**32 - 3, 2**40 + 9])
def test_a_count_of_cycles_survives_the_counters_wrapping(monitor, cycles, lap_error):
    monitor.ticks.value, monitor.laps.value = cycles % 2**32, (cycles >> 24) + lap_error
    device = HostedLink(monitor).connect()
    assert (device.run().cycles, device.step(range(2)).cycles) == (cycles, 2 * cycles)


def test_a_board_without_laps_keeps_all_32_bits_of_its_counter(monitor):
    monitor.ticks.value = 2**32 - 1
    assert HostedLink(monitor).connect().run().cycles == 2**32 - 1


def test_no_frame_is_longer_than_the_nrf52840_dks_adapter_carries(monitor):
    link, sizes = HostedLink(monitor), []
    link.carry = lambda data, to_board: sizes.append(len(data)) or data
    check_basics(link.connect(find_board("nrf52840-dk")))
    assert 60 < max(sizes) <= 64


def test_a_fault_on_an_arm_board_is_not_blamed_on_packed_simd(monitor):
    link = HostedLink(monitor)
    device = link.connect()

    def as_fault(data, to_board):
        (message,) = Decoder().feed(data)
        body = struct.pack("<4I", protocol.NO_STEP, 1 << 19, 0x0800_0100, 0)
        return data if to_board else encode(Message(Status.FAULT, message.sequence, body))

    link.carry = as_fault
    with pytest.raises(DeviceFault, match=r"^hard fault at 0x08000100 on nucleo-f446re: no floating-point unit$"):
        device.check_core()
