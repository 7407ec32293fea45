"""The flags of real products' builds, in a few sets that can each be given at once."""

from tests.support.payloads import WARNINGS
from tinyq.targets import find_target

_PICKY = "-Wconversion -Wsign-conversion -Wshadow -Wcast-qual -Wdouble-promotion -Wundef -Wvla -Wpedantic"
_SETS = {
    "debug": "-O0 -g -fstack-protector-all -finstrument-functions -fno-omit-frame-pointer -funwind-tables -ftrapv",
    "small": "-Os -std=c99 -fstack-protector-all -fshort-enums -fsigned-char -fno-builtin -fno-common",
    "c++": "-O2 -xc++ -std=gnu++17 -fno-exceptions -finstrument-functions -funsigned-char -ffp-contract=fast",
    "fast": "-Ofast -funroll-loops -fstack-protector-strong -fno-strict-aliasing",
}
_GCC_ONLY = {"debug": "--coverage", "small": "-flto -fsingle-precision-constant", "fast": "-fsingle-precision-constant"}
FLAG_SETS = tuple(_SETS)


def firmware_flags(name, target, toolchain):
    """One of the sets, with every warning that the generated C is free of as an error."""
    flags = [*WARNINGS, *_PICKY.split(), *_SETS[name].split()]
    if toolchain == "zig":
        return [*flags, "-Wcast-align"]
    own = _GCC_ONLY.get(name, "").split()
    return [*flags, "-Wcast-align=strict", *(f for f in own if f != "--coverage" or not find_target(target).is_host)]
