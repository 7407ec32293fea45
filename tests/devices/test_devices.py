"""What the built-in emulator and the host process have in common."""

import pytest

from tests.support.payloads import arena, device_running, step
from tinyq.devices import host
from tinyq.devices.device import DeviceFault
from tinyq.devices.emulator import machine
from tinyq.errors import RequestError
from tinyq.payload import Place, Region
from tinyq.targets import TARGET_NAMES

MISDEEDS = """volatile uint8_t *bytes = arena, *kept = state, *nowhere = (uint8_t *)(uintptr_t)(index * 4);
    if (index == 0) bytes[63] = (uint8_t)(bytes[0] + kept[0]);
    if (index == 1) bytes[64] ^= 1;
    if (index == 2) bytes[-1] ^= 1;
    if (index == 3) kept[5] ^= 1;
    if (index == 4) *nowhere = 1;
    if (index == 5) __builtin_trap();
    while (index == 6) bytes[0] = 0;
    if (index == 7) bytes[0] = bytes[64];
    if (index == 8) bytes[0] = (uint8_t)((INT32_MAX - 7 + (int32_t)index) / (bytes[1] | 1));"""
every_target = pytest.mark.parametrize("target", TARGET_NAMES)


@every_target
def test_memory_is_shared_with_the_code(target):
    with device_running(MISDEEDS, target) as device:
        device.reset()
        device.write(arena(0, 1), b"\x20")
        device.run()
        assert device.read(arena(63, 1)) == b"\x27"
        assert device.read(Place(Region.STATE, 0, 1)) == b"\7"
        assert len(set(device.read(arena(1, 62)))) > 20, "the arena starts as noise"


@every_target
@pytest.mark.parametrize(
    ("index", "words"), [(1, "outside the arena"), (2, "outside the arena"), (3, "outside the state"), (4, ""), (5, "")]
)
def test_a_fault_names_its_step(target, index, words):
    with device_running(MISDEEDS, target) as device, pytest.raises(DeviceFault, match=f"failed.*{words}") as caught:
        device.step(range(0, index + 1, index))
    assert (caught.value.step, caught.value.exit_status) == (index, 3)
    if index == 4 and target != "portable":
        assert caught.value.address == 16


@pytest.mark.parametrize("target", ["cortex-m4", "d45", "portable"])
def test_an_endless_loop_is_stopped(target, monkeypatch):
    monkeypatch.setattr(machine, "INSTRUCTION_LIMIT", 10_000)
    monkeypatch.setattr(host, "CALL_LIMIT_S", 1)
    with device_running(MISDEEDS, target) as device, pytest.raises(DeviceFault, match=r"after (10,000|1 s)"):
        step(device, 6)


@pytest.mark.parametrize(("index", "words"), [(7, "heap-buffer-overflow"), (8, "signed integer overflow")])
def test_sanitizers_see_one_byte_too_far_and_undefined_arithmetic(index, words):
    with device_running(MISDEEDS, "portable", toolchain="gcc", cflags=["-fsanitize=address,undefined"]) as device:
        device.run()
        with pytest.raises(DeviceFault, match=words):
            step(device, index)


def test_the_host_program_is_strict_c99():
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    with device_running("*(uint8_t *)arena = 9;", "portable", cflags=flags) as device:
        device.run()
        assert device.read(arena(0, 1)) == b"\x09"


def test_a_port_needs_a_board():
    with pytest.raises(RequestError, match="--board"):
        device_running("", "cortex-m4", port="loop://")


def test_flags_in_one_string_are_refused():
    with pytest.raises(RequestError, match=r"\['-Os', '-g'\]"):
        device_running("", "cortex-m4", cflags="-Os -g")
