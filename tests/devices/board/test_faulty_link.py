"""Whatever the link does, verify gives the right verdict or fails with the cause."""

import random
from collections import Counter

import pytest

from tests.support.boards.hosted import HostedLink, HostedMonitor
from tests.support.boards.payloads import example_program
from tinyq.errors import ToolError
from tinyq.workflows.inputs import seeded_inputs
from tinyq.workflows.verify import verify_on

SEEDS = 400
LONGEST_S = 200  # of the link's own time: a call's time-out, and the retries before it
RECOVERABLE = ("drop", "flip", "repeat", "lose_frame", "replay", "delay", "chatter", "echo")
FATAL = {"reset": "was reset in mid-run", "unplug": "unplugged", "go_silent": "stopped answering"}


class FaultyLink(HostedLink):
    """Spoils a few transfers in a row, from a seeded one on."""

    def __init__(self, monitor, fault, first, chance):
        super().__init__(monitor)
        self.fault, self.chance = fault, chance
        self.spoiled = range(first, first + chance.choice((1, 1, 2, 5)))
        self.history = {True: [], False: []}
        self.held = {True: b"", False: b""}

    def read(self):
        assert self.time_s < LONGEST_S, "hung"
        return super().read()

    def carry(self, data, to_board):
        self.history[to_board].append(data)
        data, self.held[to_board] = self.held[to_board] + data, b""
        if self.fault == "go_silent":
            return b"" if self.transfers >= self.spoiled.start else data
        return getattr(self, self.fault)(data, to_board) if self.transfers in self.spoiled else data

    def _cut(self, data):
        start = self.chance.randrange(len(data))
        end = start + self.chance.choice((1, 1, 3, 20))
        return data[:start], data[start:end], data[end:]

    def drop(self, data, to_board):
        before, _, after = self._cut(data)
        return before + after

    def flip(self, data, to_board):
        before, piece, after = self._cut(data)
        return before + bytes(byte ^ 1 << self.chance.randrange(8) for byte in piece) + after

    def repeat(self, data, to_board):
        before, piece, after = self._cut(data)
        return before + 2 * piece + after

    def lose_frame(self, data, to_board):
        return b""

    def replay(self, data, to_board):
        return self.chance.choice(self.history[to_board]) + data + self.chance.choice(self.history[to_board])

    def delay(self, data, to_board):
        self.held[to_board] = data
        return b""

    def chatter(self, data, to_board):
        before, piece, after = self._cut(data)
        return before + self.chance.choice((b"Booting v1.2\r\n" * 90, self.chance.randbytes(300))) + piece + after

    def echo(self, data, to_board):
        return b"".join(self.history[not to_board][-1:]) + data

    def reset(self, data, to_board):
        """At its worst, the first request comes again afterwards and opens the old session."""
        self.monitor.reset()
        if self.chance.random() < 0.3:
            self.monitor.receive(self.history[True][0])
        return data if to_board else b"Booting\r\n" + self.chance.choice((data, b""))

    def unplug(self, data, to_board):
        raise ToolError("unplugged")


class Subject:
    """A program, and what verifying it over a perfect link gives."""

    def __init__(self, program, after_step=""):
        self.program = program
        self.feeds = {"run": seeded_inputs(program.routines["run"].graph.inputs, 1, seed=0)}
        self.monitor = HostedMonitor(program.payload, after_step)
        link = HostedLink(self.monitor)
        self.outcome = self.verify(link)
        self.transfers = link.transfers

    def verify(self, link):
        self.monitor.reset()
        self.monitor.steps_run.value = 0
        device = link.connect()
        if device is None:
            raise ToolError("stopped answering")
        return verify_on(device, self.program, self.feeds).mismatch, self.monitor.steps_run.value


@pytest.fixture(scope="module")
def subjects():
    program = example_program("portable")
    last, output = program.payload.step_count - 1, program.routines["run"].outputs[0]
    exact = Subject(program)
    wrong = Subject(program, f"if (index == {last}) ((uint8_t *)arena)[{output.offset + 3}] ^= 1")
    assert exact.outcome[0] is None
    assert wrong.outcome[0].element == (0, 3)
    return exact, wrong


def test_seeded_faults_give_no_wrong_verdict_no_step_twice_and_no_hang(subjects):
    endings = Counter()
    for seed in range(SEEDS):
        chance = random.Random(seed)
        subject, fault = chance.choice(subjects), chance.choice((*RECOVERABLE, *FATAL))
        link = FaultyLink(subject.monitor, fault, chance.randrange(subject.transfers), chance)
        try:
            assert subject.verify(link) == subject.outcome, f"seed {seed}, {fault}"
            endings[fault, "verdict"] += 1
        except ToolError as error:
            assert fault in FATAL and FATAL[fault] in str(error), f"seed {seed}, {fault}: {error}"
            assert error.exit_status == 3
            endings[fault, "error"] += 1
    assert all(endings[fault, "verdict"] > 15 for fault in RECOVERABLE), endings
    assert all(endings[fault, "error"] > 15 for fault in FATAL), endings


def test_a_step_and_its_checksum_take_few_bytes(subjects):
    subject = subjects[0]
    subject.monitor.reset()
    link = HostedLink(subject.monitor)
    device = link.connect()
    before = link.bytes_carried
    device.step(range(1))
    device.checksum(subject.program.routines["run"].outputs[0])
    assert link.bytes_carried - before <= 81
