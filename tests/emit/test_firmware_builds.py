"""The generated C under the flags of real products, and in builds that have to be refused."""

import re
from functools import cache
from importlib.metadata import version

import pytest

import tinyq
from tests.support.flags import FLAG_SETS, firmware_flags
from tests.support.kernels import prove
from tests.support.networks import Network
from tests.support.payloads import BUILDS, need_toolchain
from tests.training.networks import build
from tinyq.build.toolchain import CompilerError, find_toolchain
from tinyq.standalone.catalog import KERNELS, generate
from tinyq.targets import PORTABLE

# test_operators_on_targets.py spreads the same sets over every operator.
MATRIX = [(target, toolchain, name) for target, toolchain in BUILDS for name in FLAG_SETS]
# Each target gets every set, and each compiler every set on every other target.
HALF = [case for i, case in enumerate(MATRIX) if (i + i // len(FLAG_SETS) + i // (2 * len(FLAG_SETS))) % 2]


def one_of_each(n):
    x = n.conv(n.input(6, 5, 2), 8, (3, 3), activation="NONE")
    x = n.add(x, n.conv(n.depthwise(x), 8, activation="NONE"))
    return n.squash("SOFTMAX", n.dense(n.mean(x), 4))


@cache
def learner(target):
    return tinyq.convert(build(one_of_each)[1], target, update="all")


def small_model(name="net", channels=8):
    net = Network()
    return net.model(net.conv(net.input(4, 4, 4), channels), name=name)


@pytest.mark.parametrize(("target", "toolchain", "flags"), HALF)
def test_inference_and_training_are_exact(target, toolchain, flags):
    need_toolchain(target, toolchain)
    cflags = firmware_flags(flags, target, toolchain)
    verdict = tinyq.verify(learner(target), samples=1, toolchain=toolchain, cflags=cflags)
    assert verdict.exact, str(verdict.mismatch)


@pytest.mark.parametrize("index", range(len(KERNELS)), ids=list(KERNELS))
def test_stand_alone_kernels_are_exact(index):
    target, toolchain, flags = MATRIX[index * 11 % len(MATRIX)]
    prove(list(KERNELS)[index], target, toolchain, firmware_flags(flags, target, toolchain))


def errors_of(files, source, target, *flags):
    need_toolchain(target, "gcc")
    with pytest.raises(CompilerError) as caught:
        find_toolchain(target, "gcc").compile(files, source, flags)
    return re.findall(r"(?i)error: (.*)", str(caught.value))


@pytest.mark.parametrize(
    ("made_for", "built_for", "flags", "advice"),
    [
        ("cortex-m4", "cortex-m0plus", [], "cortex-m0plus"),
        ("cortex-m7", "cortex-m0plus", ["-mcpu=cortex-m3"], "cortex-m0plus"),
        ("cortex-m4", "cortex-m4", ["-mbig-endian"], "portable"),
        ("cortex-m55", "cortex-m33", [], "cortex-m4"),
        ("cortex-m4", "d45", [], "rv32imac"),
        ("d45", "cortex-m7", [], "cortex-m4"),
        ("rv32imac", "rv32imac", ["-march=rv32i"], "portable"),
        ("rv32imac", "portable", [], "portable"),
    ],
)
def test_the_wrong_core_gives_one_error_that_names_the_right_target(made_for, built_for, flags, advice):
    (error,) = errors_of(tinyq.convert(small_model(), made_for).files, "net.c", built_for, *flags)
    assert error.endswith(f'--target {advice}"')


@pytest.mark.parametrize(
    "make",
    [
        lambda size: tinyq.convert(small_model(channels=size), "portable").files,
        lambda size: generate("dense_fpreq", "portable", "net", shape=(1, 8), filters=size).files(PORTABLE),
    ],
    ids=["model", "kernel"],
)
def test_the_header_of_another_conversion_does_not_compile(make):
    old, new = make(8), make(16)
    assert all(f"tinyq {version('tinyq')} " in text.partition("\n")[0] for text in new.values())
    unmarked = re.sub(r"(#define TINYQ_NET_H) .*", r"\1", new["net.h"])
    for header, source in ((old["net.h"], new["net.c"]), (new["net.h"], old["net.c"]), (unmarked, new["net.c"])):
        (error,) = errors_of({"net.h": header, "net.c": source}, "net.c", "portable")
        assert "different conversions" in error


@pytest.mark.parametrize(("name", "target"), [("features", "portable"), ("newlib", "cortex-m4"), ("picolibc", "d45")])
def test_no_name_hides_a_header_of_the_c_library(name, target):
    assert tinyq.verify(small_model(name), target=target, samples=1).exact
