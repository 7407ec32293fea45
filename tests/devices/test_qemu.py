"""The Cortex-M55's device. What it has in common with the others is in test_devices.py."""

import pytest

from tests.support.payloads import device_running, step
from tinyq.devices.device import DeviceFault
from tinyq.devices.qemu import machine
from tinyq.devices.qemu.machine import find_qemu
from tinyq.errors import ToolError
from tinyq.targets import CORTEX_M55

SPIN = """uint32_t turns = index;
    volatile uint8_t frame[400];
    __asm__ __volatile__("" : : "r"(frame));
    frame[0] = 0;
    __asm__ __volatile__("1: subs %0, #1\\n bne 1b" : "+r"(turns) : : "cc");"""


@pytest.mark.parametrize("toolchain", ["gcc", "zig"])
def test_instructions_and_stack_are_counted_exactly(toolchain):
    with device_running(SPIN, "cortex-m55", toolchain=toolchain) as device:
        costs = {turns: step(device, turns) for turns in (1, 2, 3, 4, 5, 1001, 3_000_001)}
    (rest,) = {cost.instructions - 2 * turns for turns, cost in costs.items()}
    assert 3 <= rest <= 8
    assert all(cost.cycles is None and 400 <= cost.stack_bytes <= 416 for cost in costs.values())


def test_a_bare_return_is_one_instruction():
    with device_running("", "cortex-m55") as device:
        assert step(device, 0).instructions == 1


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('__asm__ __volatile__("vmov.i32 q5, #0");', "must preserve"),
        ('__asm__ __volatile__("mov r10, #0");', "must preserve"),
        ('__asm__ __volatile__("ldm %0, {r2, r3}" : : "r"((uint8_t *)arena + 1) : "r2", "r3");', "misaligned"),
        ('*(volatile uint8_t *)(uintptr_t)"constant" = 0;', "write to flash"),
        ("volatile uint8_t deep[70000]; deep[0] = 0, (void)deep[0];", "stack overflowed"),
        ("for (;;) *(volatile uint8_t *)arena = 0;", "still running"),
    ],
)
def test_misdeeds_are_named(body, words, monkeypatch):
    with device_running(body, "cortex-m55") as device, pytest.raises(DeviceFault, match=words):
        monkeypatch.setattr(machine, "CALL_LIMIT_S", 0.2 if words == "still running" else 60)
        device.run()


def test_a_missing_qemu_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match=r"cortex-m55 runs on qemu-system-arm.*install QEMU"):
        find_qemu(CORTEX_M55)
