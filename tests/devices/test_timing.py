"""The rules of docs/timing.md, on sequences that are short enough to work out on paper.

Each starts with the arena in the first argument register and a zero in the second.
"""

from dataclasses import replace

import pytest

from tests.support.payloads import assembly_device, step
from tinyq.chips import CHIPS, FlashPath, core_alone
from tinyq.targets import CORTEX_M0PLUS, CORTEX_M4, CORTEX_M7, D45, Pipeline

M4_TABLE = {
    "adds r2, #1; mla r2, r2, r2, r2; smlad r2, r2, r2, r2; smull r2, r3, r2, r2": 4,
    "ldr r2, [r0]": 2,
    "ldr r2, [r0]; ldrsb r3, [r0, r1]; strh r2, [r0]; str.w r3, [r0, #4]; str r2, [sp, #-4]; ldr r2, [r0]": 7,
    "str r0, [r0]; ldr r2, [r0]; ldr r3, [r2]": 5,
    "str r1, [r0]; ldr r2, [r0]; ldr.w r3, [r0, r2, lsl #2]": 5,
    "str r1, [r0]; ldr r2, [r0]; ldrb r3, [r0, r2]": 5,
    "ldr r2, [r0]; ldr.w r3, [r0, #2]; str r3, [r0], #4": 4,
    "ldr r2, [r0]; nop; ldr r3, [r0]": 5,
    "ldrd r2, r3, [r0]; strd r2, r3, [r0], #8; ldr r2, [r0]": 8,
    "push {r4, r5, lr}; pop.w {r4, r5, lr}; ldmia r0!, {r2, r3}; stmia.w r0, {r1, r2, r3}": 15,
    "sdiv r2, r0, r0; udiv r2, r0, r0": 14,
    "cmp r1, #0; ite ne; ldrne r2, [r0]; moveq r2, r1": 5,
    "cmp r1, #0; bne 1f; nop; 1: nop": 4,
    "b 1f; 1: .equ skipped, 0": 1,
    "vldr s0, [r0]; vstr s0, [r0]; vadd.f32 s0, s0, s0; vmul.f32 s0, s0, s0; vmov r2, s0": 6,
    "vldr d0, [r0]; vmov r2, r3, d0; vpush {d8, d9}; vpop {s16-s19}": 15,
    "vmla.f32 s0, s1, s2; vfms.f32 s0, s1, s2; vfnma.f32 s0, s1, s2; vnmls.f32 s0, s1, s2": 12,
    "vdiv.f32 s0, s1, s2; vsqrt.f32 s0, s1; vneg.f32 s0, s1; vcvt.f32.s32 s0, s1": 30,
}
M0PLUS_TABLE = {
    "adds r2, #1; muls r2, r3; sxtb r2, r2": 3,
    "ldr r2, [r0]; ldrsb r3, [r0, r1]; strh r2, [r0]": 6,
    "ldmia r0!, {r2, r3}; push {r4, r5, r6}; pop {r4, r5, r6}": 11,
    "cmp r1, #0; bne 1f; nop; 1: nop": 4,
    "cmp r1, #0; beq 1f; nop; 1: nop": 4,
    "mov r3, lr; bl 1f; b 2f; 1: push {lr}; pop {pc}; 2: mov lr, r3": 1 + 3 + 2 + 3 + 2 + 1,
}
M4 = {
    "ldr r2, [r0]; ldr r3, [r0]; ldrb r2, [r0, r1]": 4,
    "str r1, [r0]; strb r1, [r0]": 2,
    "str r1, [r0, r1]": 2,
    "ldr r2, [r0]; str r2, [r0]": 2,
    "str r1, [r0]; ldr r2, [r0]": 4,
    "str r0, [r0]; nop; ldr r2, [r0]; ldr r3, [r2]": 6,
    "ldr r2, [r0], #4; ldr r3, [r0], #4": 4,
    "str r1, [r0], #4; str r1, [r0], #4": 3,
    "adds r0, #4; ldr r2, [r0]": 4,
    "ldr r2, [r0]; ldr r3, [pc, #0]": 4,  # from RAM to flash
    "ldr r2, [r0, #2]": 3,
    "ldr r2, [r0, #1]": 4,
    "ldrh r2, [r0, #1]": 3,
    "movs r2, #1; nop; ldr r2, [r0, r2, lsl #1]": 5,
    "ldr r2, [r0], #1": 2,  # the address is the one before the step
    "ldrd r2, r3, [r0]; smlad r2, r2, r2, r2": 4,
    "cmp r1, #0; it eq; moveq r2, r1": 2,
    "cmp.w r1, #0; it eq; moveq r2, r1": 3,
    "cmp r1, #0; it ne; ldrne r2, [r0, #1]": 2,
    "b 1f; nop; 1: nop": 3,
    "b.w 1f; nop; 1: nop.w": 4,
    "adr.w r2, 1f + 1; bx r2; nop; 1: nop": 5,
    "ldr.w r2, [r0]; nop.w; nop.w; nop.w": 5,
    "ldr r2, [r0]; nop.w; nop.w; nop.w": 6,
}
M7 = {
    "add r2, r1, #1; add r3, r1, #2; nop": 2,
    "mul r2, r1, r1; ldr r3, [r0]": 1,
    "mul r2, r1, r1; mul r3, r1, r1": 2,
    "mul r2, r1, r1; str r1, [r0]": 2,
    "str r1, [r0]; str r1, [r0, #4]": 2,
    "ldr r2, [r0]; ldr r3, [r0, #4]": 1,
    "ldr r2, [r0]; ldr r3, [r0, #8]": 2,
    "eor r2, r1, r1, lsl #1; eor r3, r1, r1, lsl #2": 2,
    "sxtb16 r2, r1; nop": 1,
    "nop; sxtb16 r2, r1": 2,
    "nop; ldm r0, {r1, r2, r3}; nop": 4,
    "ldr r2, [r0, #1]": 4,
    "add r2, r1, #1; eor r3, r2, r1": 1,
    "eor r2, r1, r1; eor r3, r2, r1": 2,
    "add r2, r0, #4; ldr r3, [r2]": 2,
    "nop; add r2, r0, #4; ldr r3, [r2]": 3,  # the second slot has no early adder
    "ldr r2, [r0]; str r2, [r0, #4]": 1,
    "ldr r2, [r0]; eor r3, r2, r1": 2,
    "ldr r2, [r0]; smlad r3, r2, r1, r3": 3,
    "ldrb r2, [r0]; eor r3, r2, r1": 3,
    "ldrb r2, [r0]; eor r3, r1, r2, lsl #1": 4,
    "smlad r2, r1, r1, r2; smlad r2, r1, r1, r2": 2,
    "smmla r2, r1, r1, r2; ssat r3, #8, r2": 4,
    "vadd.f32 s0, s1, s1; vmul.f32 s2, s0, s0": 4,
    "movs r2, #10; 1: subs r2, #1; bne 1b": 11 + 3 * 8,  # mispredicted twice while it learns, and at the end
}


def smaqa(total, first, second):
    return f".4byte {0xC800007F | 10 + total << 7 | 10 + first << 15 | 10 + second << 20}"


ANDES_D45 = {
    "addi a2, a1, 1; xori a3, a1, 2": 1,
    "addi a2, a1, 1; xori a3, a2, 2": 2,
    "lw a2, 0(a0); sw a1, 4(a0)": 2,
    "nop; sh a1, 0(a0); nop": 3,
    f"lw a2, 0(a0); {smaqa(3, 1, 1)}": 1,
    f"{smaqa(2, 1, 1)}; {smaqa(3, 1, 1)}": 2,
    f"{smaqa(2, 1, 1)}; {smaqa(2, 1, 1)}": 3,
    f"lw a2, 0(a0); {smaqa(3, 2, 1)}": 4,
    f"lb a2, 0(a0); {smaqa(3, 2, 1)}": 5,
    "lw a2, 0(a0); addi a2, a2, 1": 2,
    f"lw a2, 0(a0); addi a2, a2, 1; {smaqa(3, 2, 1)}": 5,  # the addition went to the late ALU
    "mul a2, a1, a1; mul a3, a2, a1": 4,
    "li a2, 10; 1: addi a2, a2, -1; bnez a2, 1b": 1 + 10 * 2 + 3 * 5,
}
M4_ALONE = replace(core_alone(CORTEX_M4), pipeline=Pipeline.M4)
ALONE_ON_M7, ALONE_ON_D45 = "strd r0, r0, [r0, #56]", "sb zero, 60(a0)"


def costs(chip, texts, around="{}"):
    """What each text adds to an empty one, from reset: its instructions, cycles and cycles lost to flash."""
    routines = [around.format(text) for text in ("", *texts)]
    with assembly_device(chip.target.name, routines, chip=chip, arena_bytes=256) as device:
        counts = []
        for index in range(len(routines)):
            device.reset()
            cost = step(device, index)
            counts.append((cost.instructions, cost.cycles, cost.flash_wait_cycles or 0))
    return [tuple(count - base for count, base in zip(each, counts[0], strict=True)) for each in counts[1:]]


@pytest.mark.parametrize(
    ("chip", "around", "cycles"),
    [
        (core_alone(CORTEX_M0PLUS), "{}", M0PLUS_TABLE),
        (core_alone(CORTEX_M4), "{}", M4_TABLE),
        (M4_ALONE, "{}", M4),
        (core_alone(CORTEX_M7), f"{ALONE_ON_M7}; {{}}; {ALONE_ON_M7}", M7),
        (core_alone(D45), f"{ALONE_ON_D45}; {{}}; {ALONE_ON_D45}", ANDES_D45),
    ],
    ids=["M0+ table", "M4 table", "M4", "M7", "D45"],
)
def test_each_rule_of_a_core(chip, around, cycles):
    assert {text: cost[1] for text, cost in zip(cycles, costs(chip, cycles, around), strict=True)} == cycles


def test_it_and_the_instructions_that_it_skips_are_counted():
    expected = [text.count(";") + 1 - text.count(".equ") for text in M4_TABLE]
    assert [cost[0] for cost in costs(core_alone(CORTEX_M4), M4_TABLE)] == expected


def reads(*offsets):
    return "; ".join(f"ldr.w r3, [r2, #{offset}]" for offset in offsets)


@pytest.mark.parametrize(
    ("name", "waits"),
    [
        (
            "stm32f4",
            {
                reads(0, 4, 8, 12): 5,
                reads(14): 10,
                "ldm r2, {r0, r1, r2, r3, ip}": 10,
                reads(*range(0, 128, 16), 0): 8 * 5,
                reads(*range(0, 144, 16), 0): 10 * 5,
                reads(*range(0, 128, 16), 0, 128, 0): 9 * 5,  # using a line keeps it
            },
        ),
        ("stm32l4r5", {reads(*range(0, 32, 4)): 4 * 5, reads(0, 8, 0, 8): 2 * 5, reads(*range(0, 288, 32), 0): 10 * 5}),
        ("nrf52840", {reads(0, 0, 4): 3 * 2}),
        ("stm32f746", {reads(*range(0, 64, 4)): 2 * 16, reads(*range(512, 1024, 32), 512): 16 * 16}),
    ],
)
def test_data_waits_for_flash_unless_it_is_cached(name, waits):
    chip = replace(CHIPS[name], code=FlashPath())
    table = ".pushsection .rodata; .balign 32; 9: .space 1024; .popsection"
    around = f"{table}; movw r2, #:lower16:9b; movt r2, #:upper16:9b; nop.w; {{}}"
    assert {text: cost[2] for text, cost in zip(waits, costs(chip, waits, around), strict=True)} == waits


def cycles_per_pass(chip, body, words):
    """Of a loop of that many words, once the caches are as warm as they get."""
    loop = "mov.w r2, #{}; b.w 1f; .balign 32; 1: .rept {}; {}; .endr; subs.w r2, #1; bne.w 1b"
    three, four = costs(replace(chip, data=FlashPath()), [loop.format(n, words - 2, body) for n in (3, 4)])
    return four[1] - three[1]


def test_a_loop_waits_only_if_it_outgrows_the_code_cache():
    chip = CHIPS["stm32l4r5"]
    assert cycles_per_pass(chip, "nop.w", 240) == 241
    assert cycles_per_pass(chip, "nop.w", 400) == pytest.approx(400 + 200 * 5, rel=0.01)  # every read misses


def test_prefetch_hides_the_wait_behind_slow_instructions():
    chip, slow = CHIPS["stm32f4"], "ldrd r1, r3, [r0]"
    without = replace(chip, code=replace(chip.code, prefetches=False))
    assert cycles_per_pass(chip, slow, 400) == pytest.approx(400 * 3, rel=0.01)
    assert cycles_per_pass(chip, "nop.w", 400) == pytest.approx(100 * 6, rel=0.02)
    assert cycles_per_pass(without, "nop.w", 400) > 100 * 7


def test_narrow_stores_fill_the_queue_of_an_h7():
    chip = replace(CHIPS["stm32h7"], code=FlashPath(), data=FlashPath())
    texts = [f".rept {count}; {store} r1, [r0]; .endr" for store, count in (("strb", 5), ("strb", 40), ("str", 40))]
    around = f"{ALONE_ON_M7}; {{}}; {ALONE_ON_M7}"
    assert [cost[1] for cost in costs(chip, texts, around)] == [5, 2 * (40 - 5) + 1, 40]


def test_a_count_from_reset_does_not_depend_on_what_ran_before():
    with assembly_device("cortex-m7", ["mov r2, #50; 1: subs r2, #1; bne 1b"], chip=CHIPS["stm32h7"]) as device:
        device.reset()
        cold, warm = device.run(), device.run()
        device.reset()
        assert device.run() == cold and warm.cycles < cold.cycles and warm.flash_wait_cycles == 0
