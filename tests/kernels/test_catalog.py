"""What holds for every kernel, and that the proof can fail."""

import subprocess
from dataclasses import replace

import pytest

from tests.support.kernels import prove
from tests.support.needs import need_tool
from tests.support.payloads import WARNINGS
from tinyq import kernels
from tinyq.standalone.catalog import KERNELS, generate
from tinyq.workflows.kernel import verify_kernel


def test_each_kernel_has_a_documented_numpy_function_of_its_name():
    assert sorted(KERNELS) == sorted(kernels.__all__)
    assert all(getattr(kernels, name).__name__ == name and getattr(kernels, name).__doc__ for name in KERNELS)


@pytest.mark.parametrize("name", KERNELS)
def test_portable_c_is_strict_and_defined(name):
    prove(name, "portable", "gcc", ["-O0", "-std=c99", "-pedantic", "-fsanitize=address,undefined,float-cast-overflow"])


def test_all_kernels_can_share_one_cpp_file():
    files = [generate(name, "portable").files("portable") for name in KERNELS]
    lines = [line for pair in files for text in pair.values() for line in text.splitlines() if '#include "' not in line]
    command = [need_tool("g++"), "-std=c++17", *WARNINGS, "-fsyntax-only", "-xc++", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


@pytest.mark.parametrize(
    ("name", "right", "wrong", "words"),
    [
        ("add_fpreq", "(int)size; i++", "(int)size - 1; i++", "output[0]"),
        ("add_fpreq_bitmask", "& ~(1 << i % 8)", "& ((1 << i % 8) - 1)", "mask[0]"),
        ("mul_constant", "i < (int)size", "i <= (int)size", "guard byte"),
        ("mul_constant", "return 0;", "((float *)input)[-1] = 0; return 0;", "input["),
        ("clamp", "(uintptr_t)output %", "0 %", "output["),
        ("clamp", "part < 0", "0", "the return value"),
    ],
)
def test_a_broken_kernel_fails(name, right, wrong, words):
    kernel = generate(name, "cortex-m4")
    (function,) = kernel.functions
    assert right in function.body
    broken = replace(kernel, functions=[replace(function, body=function.body.replace(right, wrong))])
    assert words in str(verify_kernel(broken, "cortex-m4").difference)
