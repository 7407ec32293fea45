import struct

import pytest
import unicorn
from unicorn import riscv_const

from tests.support.payloads import arena, assembly_device, device_running, step
from tinyq.devices.device import DeviceFault
from tinyq.devices.emulator.hooks import Stop, attach_packed_simd

SMAQA_A0_A1_A2 = 0xC800007F | 10 << 7 | 11 << 15 | 12 << 20


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7", "d45", "rv32imac"])
def test_a_loop_and_its_stack_are_counted_exactly(target):
    loop = "mov r2, #1000; str r1, [sp, #-200]; 1: subs r2, #1; bne 1b"
    if not target.startswith("cortex"):
        loop = "li a2, 1000; sw a1, -200(sp); 1: addi a2, a2, -1; bnez a2, 1b"
    with assembly_device(target, ["", loop]) as device:
        looped, empty, both = step(device, 1), step(device, 0), device.step(range(2))
    assert looped.instructions - empty.instructions == 2002
    assert (looped.stack_bytes, empty.stack_bytes) == (200, 0)
    assert (both.instructions, both.stack_bytes) == (looped.instructions + empty.instructions, 200)
    if target == "cortex-m4":
        assert looped.cycles - empty.cycles == 3 + 2000 + 2 * 999
    else:
        assert looped.cycles is None


@pytest.mark.parametrize(
    ("target", "allowed", "refused"),
    [
        (
            "cortex-m4",
            "adds r0, #2; ldr r2, [r0]; strh r2, [r0, #1]; cmp r1, #0; it ne; ldrdne r2, r3, [r0]",
            [f"adds r0, #2; {text}" for text in ("ldrd r2, r3, [r0]", "stmia r0!, {r2, r3}", "vldr s0, [r0]")],
        ),
        ("d45", "lb a2, 1(a0); lh a2, 2(a0); sw a2, 4(a0)", ["lw a2, 2(a0)", "sh a2, 1(a0)", "flw fa0, 2(a0)"]),
    ],
)
def test_misaligned_accesses_fault_on_request(target, allowed, refused):
    with assembly_device(target, [allowed, *refused], check_alignment=True) as device:
        step(device, 0)
        for index in range(1, 4):
            with pytest.raises(DeviceFault, match="misaligned") as caught:
                step(device, index)
            assert caught.value.address % 4


@pytest.mark.parametrize(("target", "text"), [("cortex-m4", "mov r8, r1"), ("rv32imac", "mv s3, a1")])
def test_a_register_that_is_not_preserved_is_a_fault(target, text):
    with assembly_device(target, [text]) as device, pytest.raises(DeviceFault, match="preserve"):
        device.run()


def test_only_the_d45_has_packed_simd():
    text = f"mv a3, a0; lw a0, 0(a3); lw a1, 4(a3); lw a2, 8(a3); .4byte {SMAQA_A0_A1_A2}; sw a0, 0(a3)"
    with assembly_device("d45", ["", text, ".4byte 0xFE00707F"]) as device:
        device.write(arena(0, 12), struct.pack("<i8b", 1000, 1, -2, 3, -4, 5, 6, 7, 8))
        assert step(device, 1).instructions - step(device, 0).instructions == 6
        assert device.read(arena(0, 4)) == struct.pack("<i", 1000 + 5 - 12 + 21 - 32)
        with pytest.raises(DeviceFault, match="illegal instruction 0xfe00707f"):
            step(device, 2)
    with assembly_device("rv32imac", [text]) as device, pytest.raises(DeviceFault):
        device.run()


def test_packed_simd_attaches_to_any_instance():
    engine = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
    hooks = attach_packed_simd(engine)
    engine.mem_map(0x1000, 0x1000)
    engine.mem_write(0x1000, struct.pack("<2I", SMAQA_A0_A1_A2, 0xFE00707F))
    engine.reg_write(riscv_const.UC_RISCV_REG_A1, 0x0203)
    engine.reg_write(riscv_const.UC_RISCV_REG_A2, 0x0405)
    engine.emu_start(0x1000, 0x1010)
    assert engine.reg_read(riscv_const.UC_RISCV_REG_A0) == 23
    assert hooks.stop_reason == Stop.ILLEGAL_INSTRUCTION


@pytest.mark.parametrize("target", ["cortex-m4", "d45"])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("*(volatile uint8_t *)(uintptr_t)tinyq_step = 0;", "write to flash"),
        ("((void (*)(void))(256 | ((uintptr_t)tinyq_step & 1)))();", "jump out of the code"),
        ("((volatile uint8_t *)arena)[1 << 20];", "read of unmapped memory"),
        ("volatile uint8_t big[300000]; big[index] = 0;", "write to unmapped memory"),
    ],
)
def test_bad_accesses_are_told_apart(target, body, words):
    with device_running(body, target) as device, pytest.raises(DeviceFault, match=words):
        device.run()


@pytest.mark.parametrize("check_alignment", [False, True])
def test_an_access_in_an_it_block_does_not_make_later_code_conditional(check_alignment):
    """Unicorn leaks the block's state wherever it stops to work out the PC, as some ways of mapping a page do."""
    accesses = ["ldreq r2, [r0]", "streq r1, [r0]", "streq r1, [sp, #-4]", "ldrdeq r2, r3, [r0]"]
    routines = [f"cmp r1, #0; itt eq; {text}; moveq r2, r1; cmp r1, #1; b 1f; 1: str r1, [r0, #8]" for text in accesses]
    for index in range(len(routines)):
        with assembly_device("cortex-m4", routines, check_alignment=check_alignment) as device:
            step(device, index)
            assert device.read(arena(8, 4)) == bytes(4)
