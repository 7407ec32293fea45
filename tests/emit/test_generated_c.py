"""The files as users get them, built into programs of their own."""

import re
import subprocess

import numpy as np
import pytest

import tinyq
from tests.support.needs import need_tool
from tests.support.networks import Network, mobile_network
from tests.support.targets import WARNINGS, check_program
from tinyq.workflows.inputs import seeded_inputs

STRICT = ("-std=c99", "-pedantic", *WARNINGS, "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def run_main(folder, main, *flags, compiler="gcc", feed=b""):
    """Links `main` with every C file in the folder, and returns what it prints."""
    sources = sorted(folder.glob("*.c"))
    subprocess.run([need_tool("gcc"), *STRICT, *flags, "-c", *sources], cwd=folder, check=True)
    path = folder / ("main.cpp" if compiler == "g++" else "main.c")
    path.write_text(main)
    link = [need_tool(compiler), *STRICT[1:], path, *sorted(folder.glob("*.o")), "-o", "main"]
    subprocess.run(link, cwd=folder, check=True)
    return subprocess.run([folder / "main"], input=feed, stdout=subprocess.PIPE, check=True).stdout


def test_two_models_share_one_arena_in_a_cpp_program(tmp_path):
    models = [mobile_network(seed, name) for seed, name in enumerate(["first", "second"])]
    for model, optimize in zip(models, ["speed", "ram"], strict=True):
        tinyq.convert(model, "portable", optimize=optimize).write(tmp_path)
    main = """
        #include <cstdio>
        #include "first.h"
        #include "second.h"
        alignas(FIRST_ALIGNMENT) static unsigned char
            arena[FIRST_ARENA_BYTES > SECOND_ARENA_BYTES ? FIRST_ARENA_BYTES : SECOND_ARENA_BYTES];
        int main() {
            first_reset(nullptr), second_reset(nullptr);
            while (fread(first_input0(arena), FIRST_INPUT0_BYTES, 1, stdin)) {
                first_run(arena, nullptr);
                fwrite(first_output0(arena), FIRST_OUTPUT0_BYTES, 1, stdout);
                if (!fread(second_input0(arena), SECOND_INPUT0_BYTES, 1, stdin)) return 1;
                second_run(arena, nullptr);
                fwrite(second_output0(arena), SECOND_OUTPUT0_BYTES, 1, stdout);
            }
        }"""
    (samples,) = seeded_inputs(models[0].graph.inputs, 6, seed=1)
    expected = [models[turn % 2].run(samples[turn : turn + 1])[0].tobytes() for turn in range(6)]
    assert run_main(tmp_path, main, compiler="g++", feed=samples.tobytes()) == b"".join(expected)


SELF_TEST = """
    #include <stdio.h>
    #include "net.h"
    static uint64_t arena[NET_ARENA_BYTES / 8 + 1];
    int main(void) { return printf("%d", net_self_test(arena, NULL)) < 0; }"""


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_self_test_notices_a_damaged_weight(tmp_path, optimize, is_damaged):
    tinyq.convert(mobile_network(), "portable", optimize=optimize).write(tmp_path)
    if is_damaged:
        source = tmp_path / "net.c"
        first_weight = r"(static const int8_t \w+\[\d{3,}\] = \{\s*)(-?\d+)"
        source.write_text(re.sub(first_weight, lambda m: f"{m[1]}{int(m[2]) ^ 64}", source.read_text(), count=1))
    assert run_main(tmp_path, SELF_TEST, "-DNET_SELF_TEST") == str(int(is_damaged)).encode()


def test_the_helpers_convert_as_the_host_does(tmp_path):
    model = mobile_network()
    tinyq.convert(model, "portable").write(tmp_path)
    main = """
        #include <stdio.h>
        #include "net.h"
        int main(void) {
            float real;
            while (fread(&real, sizeof real, 1, stdin)) {
                const int8_t stored = net_quantize_input0(real);
                const float pair[] = {stored, net_dequantize_output0(stored)};
                fwrite(pair, sizeof pair, 1, stdout);
            }
            return 0;
        }"""
    reals = np.float32([*(np.arange(-575, 575) * 0.0125), 1e30, -1e30]).reshape(1, 24, 16, 3)
    stored, real = np.frombuffer(run_main(tmp_path, main, feed=reals.tobytes()), np.float32).reshape(-1, 2).T
    output = model.graph.outputs[0].quantization
    np.testing.assert_array_equal(stored, model.read_samples(reals).inputs[0].ravel())
    np.testing.assert_array_equal(real, (stored - np.float32(output.zero_point)) * np.float32(output.scale))


@pytest.mark.parametrize("name", ["*/ #error escaped /*", "a\n#error escaped", "ends in ??/", "\\", '"; $self {0} ü'])
def test_names_from_the_model_stay_in_their_comments(tmp_path, name):
    net = Network()
    model = net.model(net.conv(net.input(4, 4, 4, name=name), 4, name=name))
    tinyq.convert(model, "portable").write(tmp_path)
    assert run_main(tmp_path, SELF_TEST, "-DNET_SELF_TEST") == b"0"


@pytest.mark.parametrize("level", ["-O1", "-O2", "-O3", "-Os"])
@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
def test_no_optimizer_drops_a_loop_between_two_parts_of_the_arena(target, level):
    net = Network()
    x = net.input(12, 8, 1)
    model = net.model(net.mean(net.conv(x, 32)), net.concatenate(x, net.conv(x, 1), axis=3))
    check_program(tinyq.convert(model, target, ram_budget="1M"), cflags=(level,))
