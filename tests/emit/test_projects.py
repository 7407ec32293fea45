import re
import shlex
import subprocess

import numpy as np
import pytest

import tinyq
from tests.support.needs import need_tool
from tests.support.product import saved, two_port_model
from tinyq.example import MODEL

STRICT = "-Wall -Wextra -Werror"
QEMU = "-display none -monitor none -serial none -chardev stdio,id=out -semihosting-config enable=on,chardev=out"
# newlib's start-up code has no vector table: these are the first stack pointer and the reset handler.
VECTORS = 'void _start(void); void *const vectors[] __attribute__((section(".vectors"))) = {(void *)0x300000, _start};'
PLATFORMS = {
    "portable": ("cc", "", "", ""),
    "cortex-m4": (
        "arm-none-eabi-gcc",
        "-mcpu=cortex-m4 -mthumb",
        "--specs=rdimon.specs {folder}/vectors.c -Wl,--section-start=.vectors=0",
        f"qemu-system-arm -M mps2-an386 {QEMU} -kernel",
    ),
    "rv32imac": (
        "riscv64-unknown-elf-gcc",
        "--specs=picolibc.specs -march=rv32imac -mabi=ilp32",
        "--oslib=semihost --crt0=hosted -Wl,--defsym=__flash=0x80000000 "
        "-Wl,--defsym=__flash_size=0x100000,--defsym=__ram=0x80100000",
        f"qemu-system-riscv32 -M virt -bios none {QEMU} -kernel",
    ),
}
SERIAL = """
#include <cstdio>
struct {
    explicit operator bool() const { return true; }
    void begin(long) {}
    void print(const char *text) { printf("%s", text); }
    void print(int number) { printf("%d", number); }
    void println(const char *text) { puts(text); }
    void println(double value, int digits) { printf("%.*f\\n", digits, value); }
} Serial;
void delay(int) {}
void setup(), loop();
int main() { setup(); loop(); }
"""


def run(*words):
    done = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cmake(source, build, *definitions):
    run(need_tool("cmake"), "-S", source, "-B", build, *(f"-DCMAKE_{text}" for text in definitions))
    run("cmake", "--build", build)


def assert_reference_outputs(printed, model, tolerance=0):
    ramps = [(np.arange(tensor.size, dtype=np.float32) % 16 / 16)[None] for tensor in model.graph.inputs]
    assert printed.startswith("self-test passed")
    for index, (array, tensor) in enumerate(zip(model.run(ramps), model.graph.outputs, strict=True)):
        found = np.array(re.findall(rf"output{index}\[\d+\] = (\S+)", printed), np.float32)
        expected = tensor.real(array).astype(np.float32).ravel()[:16]
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("target", PLATFORMS)
def test_the_cmake_example_gives_the_reference_outputs(tmp_path, target):
    compiler, flags, link_flags, emulator = PLATFORMS[target]
    model = tinyq.load(MODEL)
    tinyq.convert(model, target=target).write(tmp_path / "my model", "cmake")
    (tmp_path / "vectors.c").write_text(VECTORS)
    cmake(
        tmp_path / "my model",
        tmp_path / "build",
        *(["SYSTEM_NAME=Generic"] if emulator else []),
        f"C_COMPILER={need_tool(compiler)}",
        f"C_FLAGS={flags} {STRICT}",
        f"EXE_LINKER_FLAGS={link_flags.format(folder=tmp_path)}",
    )
    words = shlex.split(emulator)
    assert_reference_outputs(run(*map(need_tool, words[:1]), *words[1:], tmp_path / "build/digits_example"), model)


def test_a_project_adds_two_models_and_gets_no_examples(tmp_path):
    model = tinyq.load(saved(tmp_path, two_port_model()))
    for name in ("test", "other"):
        tinyq.convert(model, target="portable", name=name).write(tmp_path / name, "cmake")
    (tmp_path / "CMakeLists.txt").write_text("""
cmake_minimum_required(VERSION 3.16)
project(firmware C)
set(TEST_SELF_TEST ON)
add_subdirectory(test)
add_subdirectory(other)
add_executable(firmware test/example/main.c)
target_link_libraries(firmware PRIVATE tinyq::test tinyq::other)
""")
    cmake(tmp_path, tmp_path / "build", f"C_FLAGS={STRICT}")
    assert_reference_outputs(run(tmp_path / "build/firmware"), model)
    assert not list((tmp_path / "build").rglob("*_example"))


@pytest.mark.parametrize("format", ["cmake", "zephyr", "arduino"])
def test_converting_again_replaces_only_what_was_generated_for_this_model(tmp_path, format):
    program = tinyq.convert(MODEL)
    paths = program.write(tmp_path, format)
    assert program.write(tmp_path, format) == paths
    paths[-1].write_text("the user's own")
    paths[0].unlink()
    with pytest.raises(tinyq.Error, match="folder of its own"):
        program.write(tmp_path, format)
    assert paths[-1].read_text() == "the user's own" and not paths[0].exists()


def test_the_arduino_library_has_the_required_fields_and_a_sketch_that_runs(tmp_path):
    model = tinyq.load(MODEL)
    tinyq.convert(model, target="portable").write(tmp_path, "arduino")
    fields = dict(re.findall(r"^(\w+)=(.*)$", (tmp_path / "library.properties").read_text(), re.MULTILINE))
    assert set(fields) >= {"name", "version", "author", "maintainer", "sentence", "paragraph", "category", "url"}
    assert (tmp_path / "src" / fields["includes"]).is_file()
    (sketch,) = tmp_path.glob("examples/*/*.ino")
    assert sketch.stem == sketch.parent.name
    (tmp_path / "sketch.cpp").write_text(SERIAL + sketch.read_text())
    run(need_tool("cc"), "-Os", *STRICT.split(), "-c", tmp_path / "src/digits.c", "-o", tmp_path / "digits.o")
    sources = [tmp_path / "sketch.cpp", tmp_path / "digits.o"]
    run(need_tool("c++"), *STRICT.split(), f"-I{tmp_path / 'src'}", *sources, "-o", tmp_path / "sketch")
    assert_reference_outputs(run(tmp_path / "sketch"), model, tolerance=1e-6)


def test_the_zephyr_example_selects_options_that_the_module_defines_and_uses(tmp_path):
    tinyq.convert(MODEL).write(tmp_path, "zephyr")
    manifest = dict(re.findall(r"(\w+): (\S+)", (tmp_path / "zephyr/module.yml").read_text()))
    defined = re.findall(r"^config (\w+)", (tmp_path / manifest["kconfig"]).read_text(), re.MULTILINE)
    assert defined == ["TINYQ_DIGITS", "TINYQ_DIGITS_SELF_TEST"]
    build = (tmp_path / manifest["cmake"] / "CMakeLists.txt").read_text()
    for text in (build, (tmp_path / "example/prj.conf").read_text()):
        assert re.findall(r"CONFIG_(TINYQ\w+)", text) == defined
    assert (tmp_path / re.search(r'MODULE_DIR}/([^"]+)', build)[1]).is_file()
