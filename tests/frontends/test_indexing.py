"""Detectors, keypoints and spectra."""

import numpy as np
import pytest

import tinyq
from tests.support.builder import ModelBuilder
from tests.support.case_runner import TWO_BUILDS, assert_c_is_exact
from tests.support.indexing_cases import IN_TFLITE_MICRO, ONLY_IN_LITERT
from tests.support.interpreters import INTERPRETERS, assert_matches_interpreter
from tests.support.layers import case
from tinyq.model import model_from_bytes


def spectrum(m, rng, x, lengths):
    shape = (*x.shape[:-2], lengths[0], lengths[1] // 2 + 1)
    bins = m.op("RFFT2D", [x, m.constant(lengths)], m.tensor(shape, "complex64"))
    flat = m.op("RESHAPE", [bins, m.constant([-1])], m.tensor([int(np.prod(shape))], "complex64"))
    return [m.op(kind, [flat], m.tensor(flat.shape, "float32")) for kind in ("COMPLEX_ABS", "REAL", "IMAG")]


SPECTRA = [
    case("frames", spectrum, (3, 1, 400), [1, 512], input_type="float32"),
    case("image", spectrum, (2, 5, 20), [8, 16], input_type="float32"),
]


@pytest.mark.parametrize("case", IN_TFLITE_MICRO, ids=lambda case: case.name)
def test_results_equal_tflite_micro(case):
    assert_matches_interpreter(case.model(), case.inputs())


@pytest.mark.parametrize("case", IN_TFLITE_MICRO + ONLY_IN_LITERT, ids=lambda case: case.name)
def test_results_equal_litert(case):
    if not case.name.startswith("detector"):
        return assert_matches_interpreter(case.model(), case.inputs(), "litert")
    # Rows past the count keep what an earlier run left there.
    model, litert = model_from_bytes("m", case.model()), INTERPRETERS["litert"](case.model())
    for sample, (*ours, count) in zip(
        zip(*case.inputs(), strict=True), zip(*model.run(case.inputs()), strict=True), strict=True
    ):
        litert.invoke(sample)
        *theirs, their_count = (litert.tensor(tensor.file_index) for tensor in model.graph.outputs)
        rows = int(count[0]) * model.graph.nodes[-1].op.slots
        assert count == their_count
        for own, other in zip(ours, theirs, strict=True):
            assert np.array_equal(own[0, :rows], other[0, :rows]) and not own[0, rows:].any()


@pytest.mark.parametrize("case", SPECTRA, ids=lambda case: case.name)
def test_spectra_are_within_their_tolerance_of_litert(case):
    model, litert = model_from_bytes("m", case.model()), INTERPRETERS["litert"](case.model())
    for sample, *ours in zip(*case.inputs(), *model.run(case.inputs()), strict=True):
        litert.invoke([sample])
        theirs = np.array([litert.tensor(tensor.file_index) for tensor in model.graph.outputs])
        assert np.abs(ours - theirs).max() <= 1e-6 * theirs[0].max()


@pytest.mark.parametrize(("target", "cflags"), TWO_BUILDS)
def test_the_c_is_exact(target, cflags):
    assert_c_is_exact([*IN_TFLITE_MICRO, *ONLY_IN_LITERT, SPECTRA[1]], target, cflags)


def test_a_detector_holds_no_float_copy_of_its_scores():
    program = tinyq.convert(model_from_bytes("m", IN_TFLITE_MICRO[-1].model()))
    assert [node.layer.kind for node in program.routines["run"].plan.graph.nodes] == ["TFLite_Detection_PostProcess"]


def test_a_shape_that_depends_on_the_data_is_refused_by_name():
    m = ModelBuilder()
    data = m.finish(m.op("WHERE", [m.input((5,), "bool")], m.tensor((1, 1), "int64", signature=(-1, 1))))
    with pytest.raises(tinyq.Error, match=r"WHERE, whose shape depends on the data\n.*--outputs"):
        model_from_bytes("m", data)
