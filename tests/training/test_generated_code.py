"""The training step in C: every gradient, digest and parameter against NumPy, and the calls that a product makes."""

import subprocess

import numpy as np
import pytest

from tests.support.needs import need_tool
from tests.support.targets import WARNINGS
from tests.training.networks import (
    DIFFERENTIABLE,
    SPARSE_RESIDUAL,
    autoencoder,
    bounded,
    build,
    gated,
    labelled,
    pools,
    residual,
    tagger,
)
from tinyq.devices.opener import open_device
from tinyq.reference import Reference
from tinyq.training.program import learner_of, seeded_training_inputs
from tinyq.training.resuming import read_checkpoint
from tinyq.workflows.convert import convert
from tinyq.workflows.inputs import seeded_inputs
from tinyq.workflows.train import train
from tinyq.workflows.verify import verify, verify_on


def assert_trains_exactly(program, steps, cflags=(), **options):
    samples = seeded_inputs(program.routines["run"].graph.inputs, steps, seed=0)
    inputs = seeded_training_inputs(program, samples, seed=0)
    inputs[-2][-1] = 1 << 20  # a label that is no class, or targets far out of range
    with open_device(program.payload, cflags=(*WARNINGS, *cflags), **options) as device:
        verdict = verify_on(device, program, {"train": inputs, "run": [samples[0][:2]]})
    assert verdict.exact, str(verdict.mismatch)


@pytest.mark.parametrize("target", ["portable", "cortex-m4", "d45"])
def test_a_run_of_steps_is_exact(target):
    """Each gradient is compared, so a wrong bit shows at once, long before it would move a parameter."""
    assert_trains_exactly(convert(build(residual)[1], target, update="all"), 20)


@pytest.mark.parametrize(
    ("define", "target"), [(pools, "portable"), *((define, "cortex-m4") for define in DIFFERENTIABLE[1:])]
)
def test_every_operator_is_exact_under_fast_math(define, target):
    assert_trains_exactly(convert(build(define)[1], target, update="all"), 6, ["-Ofast"])


@pytest.mark.parametrize(
    ("target", "optimize", "toolchain", "flags"),
    [
        ("cortex-m4", "ram", "gcc", "-O0"),
        ("cortex-m7", "speed", "zig", "-O3 -ffast-math"),
        ("d45", "speed", "gcc", "-Ofast"),
        ("rv32imac", "flash", "gcc", "-Os"),
        ("portable", "ram", "gcc", "-O1 -std=c99 -pedantic -fsanitize=address,undefined -fno-sanitize-recover=all"),
    ],
)
def test_a_sparse_scheme_is_exact_under_any_flags(tmp_path, target, optimize, toolchain, flags):
    if toolchain == "gcc":
        need_tool({"c": "arm-none-eabi-gcc", "p": "gcc"}.get(target[0], "riscv64-unknown-elf-gcc"))
    (tmp_path / "sparse.toml").write_text(SPARSE_RESIDUAL)
    program = convert(build(residual)[1], target, update=tmp_path / "sparse.toml", optimize=optimize)
    assert_trains_exactly(program, 4, flags.split(), toolchain=toolchain)


@pytest.mark.parametrize(
    ("define", "task", "target"),
    [
        (bounded, {"loss": "mse"}, "cortex-m4"),
        (gated, {"loss": "mse"}, "d45"),
        (bounded, {"loss": "mse"}, "cortex-m0plus"),
        (tagger, {"loss": "binary"}, "rv32imac"),
        (tagger, {"loss": "binary", "add_classes": 2}, "cortex-m4"),
    ],
)
def test_each_loss_is_exact_under_fast_math(define, task, target):
    assert_trains_exactly(convert(build(define)[1], target, update="all", **task), 12, ["-Ofast"])


def test_verify_checks_a_new_head():
    assert verify(build(pools)[1], target="portable", update="biases", classes=6).exact


def run_product(folder, program, main, samples):
    """Returns the file with the checkpoint that it printed."""
    program.write(folder)
    (folder / "main.c").write_text(main)
    subprocess.run([need_tool("gcc"), "-O2", *WARNINGS, "main.c", "net.c"], cwd=folder, check=True)
    product = subprocess.run([folder / "a.out"], input=samples.tobytes(), capture_output=True)
    assert product.returncode == 0, product.stdout
    (folder / "field.bin").write_bytes(product.stdout)
    return folder / "field.bin"


PRODUCT = r"""
#include <stdio.h>
#include <string.h>
#include "net.h"
#define CHECK(condition) if (!(condition)) return printf("failed: %s", #condition), 1

static _Alignas(NET_ALIGNMENT) uint8_t arena[NET_ARENA_BYTES], state[NET_STATE_BYTES], kept[NET_STATE_BYTES];
static uint8_t saved[NET_CHECKPOINT_BYTES];

int main(void) {
    float loss = 0;
    net_reset(state);
    for (int32_t step = 0; step < 8; step++) {
        CHECK(fread(net_train_input0(arena), NET_TRAIN_INPUT0_BYTES, 1, stdin));
        CHECK(net_learn(arena, state, step % NET_CLASSES, NET_LEARNING_RATE, step % 2 ? &loss : NULL) >= 0);
    }
    CHECK(loss > 0);
    memcpy(kept, state, sizeof state);
    CHECK(net_learn(arena, state, NET_CLASSES, 0.1f, NULL) == -1 && net_learn(arena, state, -1, 0.1f, NULL) == -1);
    CHECK(net_learn(arena, state, 0, -0.1f, NULL) == -1 && !memcmp(kept, state, sizeof state));
    net_save(state, saved);
    net_reset(state);
    CHECK(net_restore(state, saved, sizeof saved) == NET_RESTORED && !memcmp(kept, state, sizeof state));
    CHECK(net_restore(state, saved, sizeof saved - 1) == NET_CHECKPOINT_DAMAGED);
    for (size_t i = 0; i < sizeof saved; i++) {
        saved[i] ^= 4;
        const int status = net_restore(state, saved, sizeof saved);
        CHECK(status == (i / 4 == 1 ? NET_CHECKPOINT_VERSION
                         : i / 8 == 1 ? NET_CHECKPOINT_FOREIGN : NET_CHECKPOINT_DAMAGED));
        saved[i] ^= 4;
    }
    CHECK(!memcmp(kept, state, sizeof state));
    return !fwrite(saved, sizeof saved, 1, stdout);
}
"""


def test_a_product_learns_saves_and_restores_and_the_host_exports_it(tmp_path):
    model = build(residual)[1]
    program, data = convert(model, "portable", update="biases", name="net"), labelled(model, 8, 4)
    saved = run_product(tmp_path, program, PRODUCT, data["x"])

    learner = learner_of(program)
    reference = Reference(learner.graphs.train)
    for x, label in zip(data["x"], data["y"], strict=True):
        reference.trace([x, np.int32([label]), np.float32([0.2])])
    assert read_checkpoint(saved, learner, "").state == learner.pack(reference.state)
    exported = train(model, data, update="biases", start_from=saved, epochs=0)
    assert exported.model.data == learner.tuned_file(reference.state)


AUTOENCODER = r"""
#include <math.h>
#include <stdio.h>
#include "net.h"

static _Alignas(NET_ALIGNMENT) uint8_t arena[NET_ARENA_BYTES], state[NET_STATE_BYTES];
static uint8_t saved[NET_CHECKPOINT_BYTES];

int main(void) {
    const float broken[NET_TARGETS] = {0, NAN};
    net_reset(state);
    while (fread(net_train_input0(arena), NET_TRAIN_INPUT0_BYTES, 1, stdin))
        if (net_learn(arena, state, NULL, NET_LEARNING_RATE, NULL)) return 1;
    if (net_learn(arena, state, broken, NET_LEARNING_RATE, NULL) != -1) return 2;
    net_save(state, saved);
    return !fwrite(saved, sizeof saved, 1, stdout);
}
"""


def test_a_product_learns_to_rebuild_its_input(tmp_path):
    model = build(autoencoder)[1]
    program, samples = convert(model, "portable", update="all", loss="mse", name="net"), labelled(model, 8, 2)["x"]
    learner, reference = learner_of(program), Reference(learner_of(program).graphs.train)
    for x in samples:
        reference.trace([x, np.float32(model.graph.inputs[0].real(x)), np.float32([0.2])])
    saved = run_product(tmp_path, program, AUTOENCODER, samples)
    assert read_checkpoint(saved, learner, "").state == learner.pack(reference.state)
