"""The steps of an unrolled layer run from one loop, and are still verified and profiled layer by layer."""

import pytest

import tinyq
from tests.emit.test_generated_c import run_main
from tests.support.flags import firmware_flags
from tests.support.targets import check_program
from tests.support.unrolled import unrolled_network


@pytest.mark.parametrize(("target", "flags"), [("cortex-m4", "c++"), ("d45", "small"), ("cortex-m0plus", "fast")])
def test_every_step_is_verified(target, flags):
    program = tinyq.convert(unrolled_network(12, own_scales=target == "d45"), target)
    assert program.files["net.c"].count("switch (turns") == 1
    verdict = check_program(program, cflags=firmware_flags(flags, target, "gcc"), toolchain="gcc")
    assert sum(layer.kind == "FULLY_CONNECTED" for layer in verdict.layers) == 23


def test_another_step_costs_a_few_bytes_and_has_its_own_cycles():
    short, long = (tinyq.profile(unrolled_network(steps, own_scales=False), samples=1) for steps in (10, 30))
    assert long.flash_bytes - short.flash_bytes < 20 * 40
    assert all(layer.cycles > layer.macs for layer in long.layers if layer.macs)


def test_the_self_test_passes_through_the_loop(tmp_path):
    tinyq.convert(unrolled_network(12, own_scales=True), "portable").write(tmp_path)
    main = """
        #define NET_SELF_TEST
        #include "net.h"
        static uint64_t arena[NET_ARENA_BYTES / 8 + 1];
        int main(void) { return net_self_test(arena, 0); }"""
    assert run_main(tmp_path, main, "-DNET_SELF_TEST") == b""
