"""Whole programs on QEMU: kernels under frequent interrupts, and the manual's example of placement."""

import re
import subprocess

import pytest

import tinyq
from tests.support.needs import ROOT, need_tool
from tests.support.networks import Network, mobile_network
from tests.support.payloads import WARNINGS, need_toolchain
from tinyq.build.elf import read_image
from tinyq.build.toolchain import find_toolchain

MACHINES = {"cortex-m4": "mps2-an386", "cortex-m7": "mps2-an500", "cortex-m55": "mps3-an547"}
PASSED, WRONG_RESULT, R9_CHANGED, FEW_INTERRUPTS, FAULT = range(10, 15)

START = """
#include <stdint.h>
#define REGISTER(address) (*(volatile uint32_t *)(address))
extern uint32_t stack_top[];
int check(void);
void on_tick(void);

static void finish(int status) {
    const uint32_t block[] = {0x20026, (uint32_t)status};
    __asm__ __volatile__("movs r0, #0x20; mov r1, %0; bkpt 0xAB" : : "r"(block) : "r0", "r1", "memory");
}
static void on_fault(void) { finish(FAULT); }
void start(void) {
    REGISTER(0xE000ED88) = 0xFu << 20;
    __asm__ __volatile__("dsb; isb" ::: "memory");
    finish(check());
}
__attribute__((section(".vectors"), used)) static const struct { uint32_t *stack; void (*handlers[15])(void); }
    vectors = {stack_top, {start, on_fault, on_fault, [14] = on_tick}};
"""

# The period changes with every tick, so that interrupts arrive all over each loop.
INTERRUPTED = """
#include "net.c"
static _Alignas(16) uint8_t arena[NET_ARENA_BYTES];
static volatile uint32_t ticks, changes;

void on_tick(void) {
    volatile uint32_t litter[32];
    uint32_t r9;
    __asm__ __volatile__("mov %0, r9" : "=r"(r9));
    for (int i = 0; i < 32; i++) litter[i] = ticks;
    __asm__ __volatile__("usub8 r0, %0, %0; vmov d0, r0, r0; vmov d2, r0, r0" : : "r"(litter[3]) : "r0", "d0", "d2");
    changes += r9 != 0x99;
    REGISTER(0xE000E014) = 200 + ticks++ % 97;
    REGISTER(0xE000E018) = 0;
}

int check(void) {
    __asm__ __volatile__("mov r9, #0x99");
    ticks = changes = 0;
    REGISTER(0xE000E014) = 200, REGISTER(0xE000E010) = 7;
    const int is_wrong = net_self_test(arena, 0);
    return is_wrong ? WRONG_RESULT : ticks < 2000 ? FEW_INTERRUPTS : changes ? R9_CHANGED : PASSED;
}
"""

PLACED = """
#include "models.c"
void on_tick(void) {}
int check(void) {
    load_itcm();
    return wake_self_test(arena, 0) || command_self_test(arena, 0) ? WRONG_RESULT : PASSED;
}
"""

LINKER_SCRIPT = """
MEMORY {{
    BOOT : ORIGIN = 0, LENGTH = 1K
    ITCM : ORIGIN = 1K, LENGTH = 255K
    FLASH : ORIGIN = {flash}, LENGTH = 256K
    DTCM : ORIGIN = 0x20000000, LENGTH = 256K
    QSPI : ORIGIN = 0x28000000, LENGTH = 8M
}}
SECTIONS {{
    .vectors : {{ KEEP(*(.vectors)) }} > BOOT
    .text : {{ *(.text .text.*) }} > FLASH
    .rodata : {{ *(.rodata .rodata.*) }} > FLASH
    {more}
    .bss (NOLOAD) : {{ *(.bss .bss.*) }} > DTCM
    stack_top = ORIGIN(DTCM) + LENGTH(DTCM);
    /DISCARD/ : {{ *(.ARM.exidx*) }}
}}
"""


def build(target, files, main, flags, flash="256K", more=""):
    need_toolchain(target, "gcc")
    need_tool("qemu-system-arm")
    statuses = f"enum {{ PASSED = {PASSED}, WRONG_RESULT, R9_CHANGED, FEW_INTERRUPTS, FAULT }};"
    compiler = find_toolchain(target, "gcc")
    code = compiler.compile(files | {"main.c": statuses + START + main}, "main.c", [*WARNINGS, *flags])
    return compiler.link([code], linker_script=LINKER_SCRIPT.format(flash=flash, more=more), entry="start")


def status_of(elf, machine):
    words = f"qemu-system-arm -machine {machine} -nodefaults -display none -semihosting -icount shift=5 -kernel"
    return subprocess.run([*words.split(), elf], capture_output=True, timeout=120).returncode


@pytest.mark.parametrize(
    ("target", "options", "expected"),
    [
        ("cortex-m4", {}, R9_CHANGED),
        ("cortex-m4", {"reserve_r9": True, "optimize": "flash"}, PASSED),
        *((target, {"reserve_r9": True}, PASSED) for target in MACHINES),
    ],
    ids=str,
)
def test_interrupts_change_no_result_and_find_a_reserved_r9_intact(target, options, expected):
    files = tinyq.convert(mobile_network(), target, name="net", **options).files
    elf = build(target, files, INTERRUPTED, ["-DNET_SELF_TEST", "-ffixed-r9"])
    assert status_of(elf, MACHINES[target]) == expected


def test_the_example_of_placement():
    page = (ROOT / "docs/firmware.md").read_text()
    source, script = (re.search(rf"```{fence}\n(.*?)```", page, re.DOTALL)[1] for fence in ("c models.c", "ld"))
    net = Network()
    wake = tinyq.convert(net.model(net.dense(net.input(96), 40)), "cortex-m7", name="wake")
    command = tinyq.convert(mobile_network(), "cortex-m7", name="command", optimize="ram")
    files = wake.files | command.files | {"models.c": source}
    elf = build("cortex-m7", files, PLACED, ["-DWAKE_SELF_TEST", "-DCOMMAND_SELF_TEST"], "0x01000000", script)
    assert status_of(elf, "mps3-an547") == PASSED

    image = read_image(elf)
    sizes = {section.name: section.size for section in image.sections}
    assert sizes[".dtcm"] == command.arena_bytes > wake.arena_bytes
    assert sizes[".qspi"] > 96 * 40 > 4 * sizes.get(".rodata", 0)
    outside = [name for name, span in image.functions.items() if span.start >= 0x01000000]
    assert [name for name in outside if re.match("(wake|command)_(?!self_test|reset|input)", name)] == []
