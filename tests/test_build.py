"""tinyq.build. This is not tests/build/, because pytest skips folders of that name."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from tests.support.needs import need_posix
from tests.support.payloads import arena, device_running, every_build, need_toolchain
from tinyq.build import cache
from tinyq.build.elf import read_image
from tinyq.build.toolchain import find_toolchain
from tinyq.errors import RequestError, ToolError
from tinyq.targets import TARGET_NAMES

SCRIPT = """
MEMORY { FLASH : ORIGIN = 0x1000, LENGTH = 4K  RAM : ORIGIN = 0x20000000, LENGTH = 1K }
SECTIONS {
    .text : { *(.text*) } > FLASH
    .data : { *(.data* .sdata*) } > RAM AT > FLASH
    .bss (NOLOAD) : { *(.bss* .sbss*) } > RAM
    /DISCARD/ : { *(.ARM.exidx* .eh_frame*) }
}"""
both_compilers = pytest.mark.parametrize("toolchain", ["gcc", "zig"])


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYQ_CACHE_DIR", str(tmp_path / "a cache é"))
    return tmp_path / "a cache é"


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_gcc_is_preferred_and_zig_needs_nothing_on_the_path(target, tmp_path, monkeypatch):
    need_toolchain(target, "gcc")
    assert find_toolchain(target).kind == "gcc"
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_toolchain(target).kind == "zig"
    with pytest.raises(ToolError, match=r"no GCC.*install"):
        find_toolchain(target, "gcc")


def test_a_gcc_that_cannot_link_is_passed_over(tmp_path, monkeypatch):
    need_posix("sh")
    broken = tmp_path / "arm-none-eabi-gcc"
    broken.write_text("#!/bin/sh\necho cannot find -lc\nexit 1\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_toolchain("cortex-m4").kind == "zig"


@pytest.mark.parametrize("options", [{"target": "z80"}, {"choice": "icc"}, {"fpu": "double"}])
def test_unknown_choices_are_refused(options):
    with pytest.raises(RequestError, match="choose one of"):
        find_toolchain(**{"target": "cortex-m4", **options})


@both_compilers
@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("int start(void) { return nonsense; }", "nonsense"),
        ("char big[2000]; char *start(void) { return big; }", "RAM"),
    ],
)
def test_a_failure_carries_the_tools_words(toolchain, source, named):
    need_toolchain("cortex-m4", toolchain)
    with pytest.raises(ToolError, match=named):
        find_toolchain("cortex-m4", toolchain).build({"a.c": source}, ["a.c"], linker_script=SCRIPT, entry="start")


@both_compilers
@pytest.mark.parametrize("target", ["cortex-m7", "d45"])
def test_an_image_of_several_sources(target, toolchain, own_cache):
    need_toolchain(target, toolchain)
    files = {
        "a.c": '#include "sub/b.h"\nint zeros[10];\nint *start(int i) { return i ? &value : zeros; }',
        "sub/b.h": "extern int value;",
        "sub/b.c": '#include "sub/b.h"\nint value = VALUE;\nint unused(void) { return 1; }',
    }
    compiler = find_toolchain(target, toolchain)
    path = compiler.build(files, ["a.c", "sub/b.c"], ["-DVALUE=258", "-Os"], linker_script=SCRIPT, entry="start")
    image = read_image(path)
    (data,) = (section for section in image.sections if section.name == ".data")
    assert (data.address, data.data, data.load_address >> 12) == (0x20000000, b"\2\1\0\0", 1)
    assert image.ram_bytes == 44
    assert image.function_at(image.entry) == "start"
    assert "unused" not in image.symbols
    assert not list(own_cache.glob("zig/**/*compiler_rt*")), "integer code must not wait for zig's runtime"


@both_compilers
@pytest.mark.parametrize(("fpu", "abi"), [("none", 0), ("single", 2), ("double", 4)])
def test_the_fpu_can_be_chosen(toolchain, fpu, abi):
    need_toolchain("d45", toolchain)
    with find_toolchain("d45", toolchain, fpu=fpu).compile({"a.c": "int a;"}, "a.c").open("rb") as file:
        assert ELFFile(file)["e_flags"] & 6 == abi


@every_build
def test_block_copies_and_fills(target, toolchain):
    body = """uint8_t *bytes = arena;
        const size_t size = bytes[0], skew = bytes[1];
        __builtin_memcpy(bytes + 64, bytes + 4 + skew, size);
        __builtin_memset(bytes + 128 + skew, bytes[2], size);
        __builtin_memmove(bytes + 194, bytes + 192 + 2 * skew, size);"""
    with device_running(body, target, toolchain=toolchain, arena_bytes=256) as device:
        for size, skew in np.ndindex(20, 3):
            memory = bytearray([size, skew]) + np.random.default_rng(size).bytes(254)
            device.write(arena(0, 256), bytes(memory))
            device.run()
            memory[64 : 64 + size] = memory[4 + skew :][:size]
            memory[128 + skew : 128 + skew + size] = memory[2:3] * size
            memory[194 : 194 + size] = memory[192 + 2 * skew :][:size]
            assert device.read(arena(0, 256)) == memory


@both_compilers
def test_software_floats_round_as_hardware_does(toolchain):
    """Random bits give many subnormal results."""
    count = 20_000
    body = f"""for (float *x = arena; x < (float *)arena + 3 * {count}; x += 3) {{
        const float a = x[0], b = x[1];
        x[0] = a / b, x[1] = a * b, x[2] = a + b;
    }}"""
    random = np.random.default_rng(0)
    bits = random.integers(0, 2**32, (count, 3), np.uint32)
    bits[::2] &= 0xFFF00000  # short significands make exact results and ties
    a, b, _ = bits.view(np.float32).T
    with device_running(body, "rv32imac", toolchain=toolchain, arena_bytes=bits.nbytes) as device:
        device.write(arena(0, bits.nbytes), bits.tobytes())
        device.run()
        found = np.frombuffer(device.read(arena(0, bits.nbytes)), np.float32).reshape(count, 3)
    with np.errstate(all="ignore"):
        expected = np.stack([a / b, a * b, a + b], axis=1)
    assert ((found.view(np.uint32) == expected.view(np.uint32)) | (np.isnan(found) & np.isnan(expected))).all()


def test_builds_are_cached_by_content(own_cache):
    def build(header, *flags):
        return find_toolchain("portable").compile({"a.c": '#include "a.h"', "a.h": header}, "a.c", flags)

    first = build("int a;")
    inode = first.stat().st_ino
    assert own_cache in first.parents
    assert build("int a;").stat().st_ino == inode
    assert len({first, build("int b;"), build("int a;", "-O0")}) == 3


def writing(data):
    def make(folder):
        (folder / "made").write_bytes(data)
        return folder / "made"

    return make


def test_racing_builds_each_see_a_whole_file(own_cache):
    data = bytes(1 << 20)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: cache.cached_file(i // 8, ".o", writing(data)).read_bytes(), range(32)))
    assert results == [data] * 32
    assert len(list((own_cache / "builds").iterdir())) == 4


@pytest.mark.parametrize("damage", [b"", b"who", b"whale"])
def test_a_damaged_file_is_built_again(own_cache, damage):
    cache.cached_file(0, ".o", writing(b"whole")).write_bytes(damage)
    assert cache.cached_file(0, ".o", writing(b"whole")).read_bytes() == b"whole"


def test_the_least_recently_used_files_go_first(own_cache, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 350)
    paths = [cache.cached_file(i, ".o", writing(bytes(100))) for i in range(5)]
    assert all(path.exists() for path in paths), "files that may be in use stay"
    for age, path in enumerate(paths):
        os.utime(path, (1000 + age, 1000 + age))
    cache.cached_file(0, ".o", None)
    cache.cached_file(5, ".o", writing(bytes(100)))
    assert [path.exists() for path in paths] == [True, False, False, False, True]


def test_an_unusable_cache_folder_is_named(own_cache):
    own_cache.write_text("a file")
    with pytest.raises(ToolError, match="TINYQ_CACHE_DIR"):
        cache.cached_file(0, ".o", writing(b""))
    need_toolchain("cortex-m4", "gcc")
    with pytest.raises(ToolError, match="TINYQ_CACHE_DIR"):
        find_toolchain("cortex-m4", "gcc", fpu="none")
