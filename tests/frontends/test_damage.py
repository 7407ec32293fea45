"""A damaged file is refused with a tinyq.Error, or is a model that runs; either way in bounded memory."""

import tracemalloc

import numpy as np
import pytest

from tests.support.cases import CASES
from tests.support.needs import need_shared
from tinyq.errors import RequestError
from tinyq.formats.tflite_file import parse_model
from tinyq.frontends.tflite.lower import import_model
from tinyq.reference import Reference

REAL_MODELS = (
    "benchmark/kws",
    "benchmark/resnet",
    "field/AmbiqAI__nnid_16x8",
    "field/esphome__okay_nabu_v2",
    "field/keras__attention",
    "field/keras__dilated_grouped",
    "field/keras__dynamic_batch",
    "field/keras__unet",
    "field/mit-han-lab__lenet_log_softmax",
    "field/tensorflow__keyword_svdf",
)
LARGEST_RUN_BYTES = 1 << 20


def structural_positions(data):
    """Every byte outside the weights, where a change would test little."""
    is_structure = np.ones(len(data), bool)
    for subgraph in parse_model(data).subgraphs:
        for tensor in subgraph.tensors:
            if len(tensor.data) > 32:
                is_structure[tensor.data_offset : tensor.data_offset + len(tensor.data)] = False
    return np.flatnonzero(is_structure)


def corruptions(data, count, seed=0):
    rng, positions = np.random.default_rng(seed), structural_positions(data)
    for _ in range(count):
        if rng.random() < 0.1:
            yield data[: rng.integers(len(data))]
            continue
        changed = bytearray(data)
        for position in rng.choice(positions, rng.choice([1, 1, 2, 4])):
            if rng.random() < 0.3:
                start = position & ~3
                changed[start : start + 4] = int(rng.choice([0, 1, 2, -1, -2, 2**31 - 1, -(2**31)])).to_bytes(
                    4, "little", signed=True
                )
            else:
                changed[position] = rng.choice([0, 1, 255, rng.integers(256), changed[position] ^ 1 << rng.integers(8)])
        yield bytes(changed)


def survives(data):
    try:
        graph = import_model(data).graph
    except RequestError:
        return False
    if sum(tensor.nbytes for tensor in (*graph.inputs, *graph.producers)) <= LARGEST_RUN_BYTES:
        Reference(graph).run([np.ones((1, *tensor.shape), tensor.dtype) for tensor in graph.inputs])
    return True


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", REAL_MODELS)
def test_corrupted_real_models(name):
    data = need_shared(f"models/{name}.tflite").read_bytes()
    assert {survives(changed) for changed in corruptions(data, 200)} == {False, True}


@pytest.mark.filterwarnings("error")
def test_corrupted_operators_take_little_memory():
    files = [changed for seed, case in enumerate(CASES.values()) for changed in corruptions(case.model(), 6, seed)]
    tracemalloc.start()
    try:
        outcomes = set(map(survives, files))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert outcomes == {False, True}
    assert peak_bytes < 64 << 20
