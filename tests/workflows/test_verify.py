import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import tinyq
from tests.support.networks import mobile_network
from tinyq.reference import Reference
from tinyq.workflows.inputs import seeded_inputs

FILTER_LAYERS = [0, 1, 2, 3, 5, 6, 8]


def corrupted(model, layer, channel, **options):
    """A program whose C has one wrong bias, to be verified against the true graph."""
    (node,) = [node for node in model.graph.nodes if node.layer.index == layer]
    bias = node.inputs[2]
    wrong = replace(bias, data=bias.data + 3000 * (np.arange(bias.size) == channel).astype(np.int32))
    nodes = tuple(replace(n, inputs=(*n.inputs[:2], wrong)) if n is node else n for n in model.graph.nodes)
    program = tinyq.convert(replace(model, graph=replace(model.graph, nodes=nodes)), **options)
    return replace(program, routines={"run": replace(program.routines["run"], graph=model.graph)}), node.output


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("layer", FILTER_LAYERS)
def test_one_wrong_constant_is_found_at_its_layer(layer, optimize):
    model = mobile_network()
    program, tensor = corrupted(model, layer, channel=2, optimize=optimize)
    verdict = tinyq.verify(program, samples=1)
    mismatch = verdict.mismatch
    assert not verdict.exact and mismatch.layer.index == layer and mismatch.element[-1] == 2
    truth = Reference(model.graph).trace(seeded_inputs(model.graph.inputs, 1, seed=0))[tensor][0]
    assert mismatch.expected == truth[mismatch.element] != mismatch.found
    assert f"layer {layer}" in str(mismatch) and f"found {mismatch.found}" in str(mismatch)


def test_those_layers_include_some_inside_a_streamed_chain():
    stages = tinyq.convert(mobile_network(), optimize="ram").routines["run"].plan.stages
    assert {1, 2} <= {node.layer.index for stage in stages if stage.is_streamed for node in stage.nodes[:-1]}


def test_a_path_and_conversion_options_are_enough(tmp_path):
    (tmp_path / "net.tflite").write_bytes(mobile_network().data)
    samples = np.zeros((3, 24, 16, 3), np.int8)
    verdict = tinyq.verify(tmp_path / "net.tflite", samples, target="portable", rounding="litert")
    assert verdict.exact and verdict.samples == 3 and len(verdict.layers) == 9


@pytest.mark.parametrize(
    ("options", "message"),
    [({"samples": 0}, "at least 1"), ({"seed": -1}, "0 or more"), ({"optimize": "ram"}, "already")],
)
def test_senseless_requests_are_refused(options, message):
    with pytest.raises(tinyq.Error, match=message):
        tinyq.verify(tinyq.convert(mobile_network(), "portable"), **options)


def test_the_function_that_ships_is_run_as_well_as_its_steps():
    program = tinyq.convert(mobile_network(), "portable")
    head, _, tail = program.files["net.c"].partition("void net_run(")
    program.files["net.c"] = head + "void net_run(" + re.sub(r"net_layer8\w*\(.*\);", "", tail, count=1)
    assert tinyq.verify(program, samples=1).mismatch.layer.index == 8


def test_a_loop_of_verifications_fits_a_small_address_space():
    script = """
import gc, re, resource, tinyq
from tinyq.example import MODEL
gc.disable()
program = tinyq.convert(MODEL)
assert tinyq.verify(program, samples=1).exact
used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), -1))
assert all(tinyq.verify(program, samples=1).exact for _ in range(5))
resource.setrlimit(resource.RLIMIT_AS, (used + (40 << 20), -1))
try:
    tinyq.verify(program, samples=1)
except tinyq.Error as error:
    print(error)"""
    assert b"ulimit" in subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE).stdout
