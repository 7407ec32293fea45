"""Proves stand-alone kernels."""

from tests.support.payloads import WARNINGS, need_toolchain
from tinyq.standalone.catalog import generate
from tinyq.workflows.kernel import verify_kernel

LEVELS = ("-O0", "-Os", "-O2", "-Ofast")


def prove(name, target="cortex-m4", toolchain="auto", cflags=(), **settings):
    need_toolchain(target, toolchain)
    kernel = generate(name, target, **settings)
    verdict = verify_kernel(kernel, target, toolchain=toolchain, cflags=[*WARNINGS, *cflags])
    assert verdict.exact, str(verdict.difference)
    return verdict
