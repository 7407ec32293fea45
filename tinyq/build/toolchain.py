"""Finds a C compiler for a target, and builds with it."""

import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files as package_files
from pathlib import Path

from tinyq.build.cache import cache_folder, cached_file
from tinyq.errors import ToolError
from tinyq.options import TOOLCHAINS, require_choice
from tinyq.targets import Target, find_target

_COMMON_FLAGS = ("-O2", "-ffunction-sections", "-fdata-sections")
# Unlike GCC, zig keeps a frame pointer, adds debug information, and at -O0 turns on run-time checks.
_ZIG_FLAGS = ("-fomit-frame-pointer", "-g0", "-fno-sanitize=undefined", "-fno-stack-protector")
_WINDOWS_FLAGS = ("-lucrtbase", "-lkernel32", "-Wl,--subsystem,console", "-Wl,-e,tinyq_start")
_ABI_FLAG = re.compile(r"-m(?!llvm)|-f(no-)?short-|--target=")
_SHOWN_LINES = 30

# Links only where the C library and the compiler's helpers exist for the chosen core.
_PROBE = """
#include <stdint.h>
#include <string.h>
volatile int64_t size;
int main(void) { static char bytes[8]; return *(char *)memset(bytes, 0, (size_t)(size / size)); }
"""


class CompilerError(ToolError):
    """The compiler would not run, or refused its input."""


@dataclass(frozen=True)
class Toolchain:
    """A compiler with the flags of one core. What it builds stays in the cache, and must not be changed."""

    target: Target
    kind: str  # "gcc" or "zig"
    description: str
    command: tuple[str, ...]
    flags: tuple[str, ...]

    def build(
        self,
        files: Mapping[str, str],
        sources: Sequence[str],
        flags: Sequence[str] = (),
        *,
        linker_script: str | None = None,
        entry: str | None = None,
        keep: Sequence[str] = (),
    ) -> Path:
        """Compiles each of `sources`, which are names in `files`, and links them."""
        objects = [self.compile(files, source, flags) for source in sources]
        return self.link(objects, flags, linker_script=linker_script, entry=entry, keep=keep)

    def compile(self, files: Mapping[str, str], source: str, flags: Sequence[str] = ()) -> Path:
        """An object file. `files` maps relative paths to text; their root is the working folder.

        Only #include "..." looks there, so no file can hide one of the C library's.
        """
        arguments = [*self.flags, "-iquote", ".", *flags, "-c", source, "-o", "output.o"]
        return self._make(files, arguments)

    def link(
        self,
        objects: Sequence[Path],
        flags: Sequence[str] = (),
        *,
        linker_script: str | None = None,
        entry: str | None = None,
        keep: Sequence[str] = (),
    ) -> Path:
        """A program for this computer, or with a linker script a bare ELF file of what `entry` and `keep` reach."""
        arguments = [*self.flags, *flags, "-xnone", *map(str, objects), *(f"-Wl,-u,{symbol}" for symbol in keep)]
        arguments += [f"-Wl,-e,{entry}"] if entry else []
        if linker_script is None:
            return self._link({}, [*arguments, "-o", "output.exe"], bare=False, windows_start="windows_program.c")
        arguments += ["-Wl,--gc-sections", "-Tlink.ld"]
        arguments += [self._support("runtime.c", flags)] if self.kind == "zig" else ["-nostartfiles"]
        arguments += [self._support("instrumentation.c", flags)] if flags else []
        return self._link({"link.ld": linker_script}, [*arguments, "-o", "output.elf"], bare=True)

    def shared_library(self, files: Mapping[str, str], source: str) -> Path:
        """A library for ctypes, of code that needs no C library."""
        code = self.compile(files, source, ("-O2", "-fPIC", "-ffreestanding"))
        return self._link(
            {}, [*self.flags, "-shared", str(code), "-o", "output.so"], bare=True, windows_start="windows_library.c"
        )

    def _support(self, name: str, flags: Sequence[str] = ()) -> str:
        """Takes only those of the user's flags on which all objects must agree."""
        text = package_files(__package__).joinpath(name).read_text("utf-8")
        return str(self.compile({name: text}, name, ["-fno-builtin", *filter(_ABI_FLAG.match, flags)]))

    def _link(self, files: Mapping[str, str], arguments: list[str], *, bare: bool, windows_start: str = "") -> Path:
        if self.kind == "gcc":
            return self._make(files, arguments)
        # Linking at -Os or with -g0 would strip the symbols, and each other level would get a runtime of its own.
        *options, _, output = (argument for argument in arguments if argument != "-g0")
        full = [*options, "-O2", "-o", output]
        if windows_start and sys.platform == "win32":
            return self._make(files, ["-nostdlib", self._support(windows_start), *_WINDOWS_FLAGS, *full], full)
        # Zig takes many seconds to build its helper routines on first use, and integer code seldom needs one.
        return self._make(files, ["-nostdlib", *full], full) if bare else self._make(files, full)

    def _make(self, files: Mapping[str, str], *attempts: list[str]) -> Path:
        """The output, which is named last. A further list of arguments is tried if a symbol was undefined."""
        output = attempts[0][-1]

        def make(folder: Path) -> Path:
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text, "utf-8")
            zig_caches = {
                "ZIG_GLOBAL_CACHE_DIR": str(cache_folder() / "zig"),
                "ZIG_LOCAL_CACHE_DIR": str(folder / "zig"),
            }
            for arguments in attempts:
                done = _run([*self.command, *arguments], folder, zig_caches)
                if done.returncode == 0 and (folder / output).exists():
                    return folder / output
                if "undefined symbol" not in done.stdout:
                    break
            report = "\n".join(line[:300] for line in done.stdout.strip().splitlines()[:_SHOWN_LINES])
            action = "compile" if output.endswith(".o") else "link"
            raise CompilerError(f"{self.description} could not {action} for {self.target}:\n{report}")

        # Code for this computer uses its whole instruction set, and computers may share a home folder.
        computer = platform.uname()[:2] if self.target.is_host else None
        return cached_file((self, computer, sorted(files.items()), attempts), Path(output).suffix, make)


def _run(
    command: Sequence[str], folder: Path | None = None, variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise CompilerError(f"cannot run {command[0]}: {error.strerror}") from error


@cache
def _usable_gcc(target: Target, command: tuple[str, ...], flags: str) -> Toolchain | None:
    try:
        description = _run([command[0], "--version"]).stdout.partition("\n")[0].strip()
        toolchain = Toolchain(target, "gcc", description, command, (*_COMMON_FLAGS, *flags.split()))
        script = None if target.is_host else "SECTIONS { .text : { *(.text*) } }"
        toolchain.build({"probe.c": _PROBE}, ["probe.c"], linker_script=script, entry=script and "main")
    except CompilerError:
        return None
    return toolchain


def _toolchains(target: Target, choice: str, fpu: str | None) -> Iterator[Toolchain]:
    fpu = fpu or next(iter(target.flags_by_fpu))
    require_choice(f"FPU for {target}", fpu, target.flags_by_fpu)
    flags = target.flags_by_fpu[fpu]
    if choice != "zig":
        for name, *options in map(str.split, target.architecture.gcc_commands):
            path = shutil.which(name)
            if path and (gcc := _usable_gcc(target, (str(Path(path).absolute()), *options), flags.gcc)):
                yield gcc
                break
    if choice != "gcc" and importlib.util.find_spec("ziglang"):
        description = f"clang of ziglang {importlib.metadata.version('ziglang')}"
        command = (sys.executable, "-m", "ziglang", "cc")
        yield Toolchain(target, "zig", description, command, (*_COMMON_FLAGS, *_ZIG_FLAGS, *flags.zig.split()))


def find_toolchain(target: Target | str, choice: str = "auto", *, fpu: str | None = None) -> Toolchain:
    """GCC where it is installed and can link for the core, else the bundled clang.

    `fpu` is "none", "single" or "double"; by default, what chips with that core usually have.
    """
    target = find_target(target)
    require_choice("toolchain", choice, TOOLCHAINS)
    for toolchain in _toolchains(target, choice, fpu):
        return toolchain
    remedy = target.architecture.gcc_remedy
    if choice == "gcc":
        raise ToolError(f"found no GCC that can link for {target}; {remedy}, or use --toolchain zig")
    raise ToolError(f"found no compiler for {target}; run `pip install ziglang`, or {remedy}")
