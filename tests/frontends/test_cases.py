import pytest

from tests.support.cases import CASES, FILTER_CASES, REDUCTION_CASES
from tests.support.elementwise_cases import ELEMENTWISE_CASES
from tests.support.interpreters import TFLITE_RUNTIME, assert_matches_interpreter
from tests.support.movement_cases import MOVEMENT_CASES

_REFUSED = {"convolution_no_bias", "convolution_int16_no_bias", "squared_difference_int16", "broadcast_to", "fill"}
NOT_ON_DESKTOP = {
    "litert": _REFUSED,
    "tflite-runtime": _REFUSED
    | {
        "sum_int16",
        "ceil_float",
        "round_float",
        "prelu_int16",
        "elu",
        "quantize_to_int16",
        "elu_float",
        "div",
        "div_channels",
    }
    | {"dense_rows", "sum"}  # it gives wrong values
    | {"float_island"},  # it overwrites an inner tensor
}


@pytest.mark.parametrize("name", CASES)
def test_reference_equals_tflite_micro(name):
    assert_matches_interpreter(CASES[name].model(), CASES[name].inputs())


@pytest.mark.parametrize("rounding", ["litert", TFLITE_RUNTIME])
def test_reference_equals_the_desktop(rounding):
    for case in (*FILTER_CASES, *REDUCTION_CASES, *ELEMENTWISE_CASES, *MOVEMENT_CASES):
        if case.name not in NOT_ON_DESKTOP[rounding]:
            assert_matches_interpreter(case.model(), case.inputs(), rounding)
