"""Training, stand-alone kernels and the project formats on the Cortex-M33, M55 and M0+."""

import shlex

import pytest

import tinyq
from tests.emit.test_projects import QEMU, STRICT, assert_reference_outputs, cmake, run
from tests.support.kernels import prove
from tests.support.needs import need_tool
from tests.training.networks import build, residual
from tests.training.test_generated_code import assert_trains_exactly
from tinyq.build.toolchain import find_toolchain
from tinyq.example import MODEL
from tinyq.standalone.catalog import KERNELS
from tinyq.targets import find_target

# QEMU's machine, and where it finds its vectors and its first stack. QEMU's only ARMv6-M is too small.
MACHINES = {
    "cortex-m33": ("mps2-an505", 0x1000_0000, 0x1030_0000),
    "cortex-m55": ("mps3-an547", 0, 0x7_0000),
    "cortex-m0plus": ("mps2-an386", 0, 0x30_0000),
}
START = """#include <stdint.h>
void _start(void);
static void reset(void) { *(volatile uint32_t *)0xE000ED88 = 0xF << 20; __asm__("dsb\\n isb"); _start(); }
void *const vectors[] __attribute__((section(".vectors"))) = {(void *)%#x, reset};"""


@pytest.mark.parametrize("target", ["cortex-m55", "cortex-m0plus"])
def test_training_is_exact(target):
    """The M33 trains with the M4's kernels."""
    assert_trains_exactly(tinyq.convert(build(residual)[1], target, update="all"), 3)


@pytest.mark.parametrize(
    ("name", "target"), [(name, list(MACHINES)[i % 3]) for i, name in enumerate(list(KERNELS)[::4])]
)
def test_stand_alone_kernels(name, target):
    """tests/kernels has more of them, on every target whose code differs."""
    prove(name, target)


@pytest.mark.parametrize("target", MACHINES)
def test_the_cmake_example_runs_and_the_other_formats_hold_the_same_code(tmp_path, target):
    (machine, vectors, stack), model = MACHINES[target], tinyq.load(MODEL)
    program = tinyq.convert(model, target)
    for format in ("cmake", "zephyr", "arduino"):
        (source,) = (path for path in program.write(tmp_path / format, format) if path.name == "digits.c")
        assert source.read_text().endswith(program.files["digits.c"].partition("\n")[2])
    assert ("CONFIG_FPU=y" in (tmp_path / "zephyr/example/prj.conf").read_text()) == (target == "cortex-m55")
    (tmp_path / "start.c").write_text(START % stack)
    placement = f"-Wl,--section-start=.vectors={vectors:#x},-Ttext-segment={vectors + 0x8000:#x}"
    cmake(
        tmp_path / "cmake",
        tmp_path / "build",
        "SYSTEM_NAME=Generic",
        f"C_COMPILER={need_tool('arm-none-eabi-gcc')}",
        f"C_FLAGS={next(iter(find_target(target).flags_by_fpu.values())).gcc} {STRICT}",
        f"EXE_LINKER_FLAGS=--specs=rdimon.specs {tmp_path}/start.c {placement}",
    )
    emulator = need_tool("qemu-system-arm"), "-M", machine, *shlex.split(QEMU), "-kernel"
    assert_reference_outputs(run(*emulator, tmp_path / "build/digits_example"), model)


@pytest.mark.parametrize("toolchain", ["gcc", "zig"])
def test_helium_needs_no_floating_point_unit(toolchain):
    need_tool("arm-none-eabi-gcc")
    find_toolchain("cortex-m55", toolchain, fpu="none").compile(tinyq.convert(MODEL, "cortex-m55").files, "digits.c")
