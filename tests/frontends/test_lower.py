"""Boundaries, shapes, refusals and limits."""

import pickle

import numpy as np
import pytest

from tests.support.builder import ModelBuilder, random_values
from tests.support.cases import CASES
from tests.support.control_cases import CONTROL_CASES
from tests.support.indexing_cases import IN_TFLITE_MICRO, ONLY_IN_LITERT
from tests.support.interpreters import assert_matches_interpreter
from tests.support.layers import binary, convolution, dense, move, pool, softmax, source
from tinyq.errors import RequestError
from tinyq.frontends.tflite.lower import import_model
from tinyq.frontends.tflite.table import LOWERINGS
from tinyq.layers.blockers import UnsupportedModel
from tinyq.model import model_from_bytes
from tinyq.ops.requantization import Rule
from tinyq.reference import Reference


@pytest.fixture
def model():
    return ModelBuilder()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(data, *inputs, **options):
    return Reference(import_model(data, **options).graph).run(inputs)


def blockers(data):
    with pytest.raises(UnsupportedModel) as caught:
        import_model(data)
    return caught.value.blockers


@pytest.mark.parametrize("outer", [("float32",), ("uint8", 0.05, 128)])
def test_int8_boundary_drops_the_conversions(model, rng, outer):
    inner = model.op("QUANTIZE", [model.input((1, 9), *outer)], model.tensor((1, 9), "int8", 0.05))
    y = dense(model, rng, inner, 4)
    data = model.finish(model.op("DEQUANTIZE" if len(outer) == 1 else "QUANTIZE", [y], model.tensor(y.shape, *outer)))
    whole, bare = import_model(data), import_model(data, io="int8")
    assert [node.layer.kind for node in bare.graph.nodes] == ["FULLY_CONNECTED"]
    assert bare.layers == whole.layers
    values = Reference(whole.graph).trace([random_values(rng, (5, 1, 9), outer[0])])
    by_index = {tensor.file_index: array for tensor, array in values.items()}
    assert np.array_equal(run(data, by_index[inner.index], io="int8")[0], by_index[y.index])


def test_int8_boundary_looks_past_float_layout_changes(model, rng):
    x = move(model, rng, model.input((1, 2, 3, 4), "float32"), "TRANSPOSE", (1, 3, 4, 2), [0, 2, 3, 1])
    y = convolution(model, rng, model.op("QUANTIZE", [x], model.tensor(x.shape, "int8", 0.5, 3)), 5)
    real = model.op("DEQUANTIZE", [y], model.tensor(y.shape, "float32"))
    data = model.finish(move(model, rng, real, "RESHAPE", (1, 60), [1, 60]))
    stored = random_values(rng, (4, 1, 2, 3, 4), "int8")
    (bare,), (whole,) = run(data, stored, io="int8"), run(data, (stored.astype(np.float32) - 3) / 2)
    assert bare.dtype == np.int8
    assert np.array_equal((bare.astype(np.float32) - y.zero) * np.float32(y.scale), whole)


def test_outputs_may_be_inputs_constants_repeated_or_consumed(model, rng):
    x = source(model, rng, (1, 6))
    y = dense(model, rng, x, 6)
    data = model.finish([y, x, model.constant([1, 2]), binary(model, rng, x, "ADD", y), y])
    graph = import_model(data).graph
    assert len(set(graph.outputs) & set(graph.producers)) == 5
    samples = random_values(rng, (3, 1, 6), "int8")
    first, echo, fixed, _, again = run(data, samples)
    assert np.array_equal(first, again) and np.array_equal(echo, samples) and fixed.tolist() == [[1, 2]] * 3


def test_shape_chain_is_folded_away():
    assert [node.layer.kind for node in import_model(CASES["reshape_by_shape"].model()).graph.nodes] == ["RESHAPE"]


def test_shapes_are_broadcast_at_conversion(model, rng):
    x = source(model, rng, (3, 1))
    own = model.op("SHAPE", [x], model.tensor([2], "int32"))
    shape = model.op("BROADCAST_ARGS", [own, model.constant([2, 1, 4])], model.tensor([3], "int32"))
    y = model.op("BROADCAST_TO", [x, shape], model.like(x, ()))
    assert import_model(model.finish(y)).graph.outputs[0].shape == (2, 3, 4)


def test_open_shapes_are_inferred(model, rng):
    x = source(model, rng, (1, 2, 3, 4))
    sizes = move(model, rng, model.op("SHAPE", [x], model.tensor([4], "int32")), "GATHER", [2], [1, 2])
    pixels = model.op("REDUCE_PROD", [sizes, model.constant([0])], model.tensor((), "int32"))
    new_shape = model.op("PACK", [pixels, model.constant(-1)], model.tensor([2], "int32"))
    rows = model.op("RESHAPE", [x, new_shape], model.like(x, (1, 1)))
    y = dense(model, rng, rows, 5, depth=4)
    y.shape, y.signature, rows.signature = (1, 5), (-1, 5), (-1, -1)
    assert import_model(model.finish(y)).graph.outputs[0].shape == (6, 5)


@pytest.mark.parametrize(
    ("index", "begin", "end", "options"),
    [
        (np.s_[..., 1:3], [0, 1], [0, 3], {"ellipsis_mask": 1}),
        (
            np.s_[1, None, ..., 2],
            [1, 0, 0, 2],
            [2, 0, 0, 3],
            {"new_axis_mask": 2, "ellipsis_mask": 4, "shrink_axis_mask": 9},
        ),
        (np.s_[0:2, 1:3], [0, 1], [2, 2], {"offset": True}),
    ],
)
def test_strided_slice_follows_numpy(model, rng, index, begin, end, options):
    x, sample = source(model, rng, (2, 3, 4)), random_values(rng, (2, 3, 4), "int8")
    y = move(model, rng, x, "STRIDED_SLICE", sample[index].shape, begin, end, [1] * len(begin), **options)
    assert np.array_equal(run(model.finish(y), sample[None])[0][0], sample[index])


def test_operators_that_only_the_desktop_has(model, rng):
    x = model.input((1, 4, 5, 2), "int8", 0.02, 9)
    tiled = move(model, rng, x, "TILE", (2, 4, 15, 2), [2, 1, 3, 1])
    padded = move(model, rng, x, "SPACE_TO_BATCH_ND", (4, 2, 3, 2), [2, 2], [[0, 0], [1, 0]])
    wide = model.op("QUANTIZE", [x], model.tensor(x.shape, "int16", 0.0001))
    resized = move(model, rng, wide, "RESIZE_BILINEAR", (1, 7, 9, 2), [7, 9], half_pixel_centers=True)
    clamped = model.op("RELU_N1_TO_1", [x], model.tensor(x.shape, "int8", 1 / 120, 0))
    assert_matches_interpreter(
        model.finish([tiled, padded, clamped, resized]), [random_values(rng, (3, *x.shape), "int8")], "litert"
    )


def test_select_takes_a_condition_for_each_row(model, rng):
    levels, x, y = (model.input(shape, "int32") for shape in ((3,), (3, 3), (3, 3)))
    chosen = model.op(
        "SELECT", [model.op("LESS", [levels, model.constant([0])], model.tensor((3,), "bool")), x, y], model.like(x)
    )
    inputs = [random_values(rng, (5, *tensor.shape), "int32") for tensor in model.inputs]
    assert_matches_interpreter(model.finish(chosen), inputs, "litert")


def test_an_index_outside_an_embedding_gives_its_nearest_end(model, rng):
    table = model.constant(random_values(rng, (5, 3), "int8"), 0.1)
    data = model.finish(model.op("GATHER", [table, model.input((4,), "int32")], model.like(table, (4, 3))))
    (picked,) = run(data, np.array([[-(2**31), 2, 5, 2**31 - 1]], np.int32))
    assert np.array_equal(picked[0], table.data[[0, 2, 4, 4]])


def test_int8_division_is_within_a_step_of_the_truth_for_every_pair(model):
    """Also where the interpreters stop, at a divisor of 0, or shift by more than an int32's width."""
    x, y = model.input((256, 1), "int8", 0.02, 5), model.input((256,), "int8", 0.05, -9)
    values = np.arange(-128, 128, dtype=np.int8)
    data = model.finish(model.op("DIV", [x, y], model.tensor((256, 256), "int8", 0.3, 2)))
    (quotients,) = run(data, values[None, :, None], values[None])
    divisors = np.where(values == -9, 1, values + 9.0) * 0.05
    truth = ((values[:, None] - 5.0) * 0.02 / divisors / 0.3 + 2).clip(-128, 127)
    assert np.abs(quotients[0] - truth).max() < 0.51


def test_dense_weights_of_four_bits_or_with_a_zero_point(model, rng):
    x = source(model, rng, (1, 7))
    outputs = [dense(model, rng, x, 3, per_channel=False, weights=range(-8, 8), multipliers=0.05) for _ in range(2)]
    packed, offset = (tensor for tensor in model.tensors if len(tensor.shape) == 2 and tensor.data is not None)
    nibbles = np.append(packed.data, np.int8(0)).view(np.uint8) & 15
    packed.type, packed.data, offset.zero = "int4", nibbles[::2] | nibbles[1::2] << 4, 5
    assert_matches_interpreter(model.finish(outputs), [random_values(rng, (9, 1, 7), "int8")])


def test_fpreq_rounds_filters_and_adds_in_float32(model, rng):
    x, other = model.input((1, 256), "int8", 0.1, 3), model.input((256, 1), "int8", 0.05, -7)
    total = model.op("ADD", [x, other], model.tensor((256, 256), "int8", 0.2, 11))
    data = model.finish([total, dense(model, rng, x, 2)])
    assert import_model(data, "fpreq").graph.nodes[-1].op.requantization.rule is Rule.FLOAT32
    a, b = np.meshgrid(*[np.arange(-128, 128, dtype=np.float32)] * 2, sparse=True)
    real = (((a - 3) * np.float32(0.1) + (b + 7) * np.float32(0.05)) / np.float32(0.2) + 11).astype(np.float64)
    ours, _ = run(data, a[None].astype(np.int8), b[None].astype(np.int8), rounding="fpreq")
    assert np.array_equal(ours[0], np.trunc(real + np.copysign(0.5, real)).clip(-128, 127))


def test_softmax_of_more_classes_than_tflite_micro_can_sum(model, rng):
    data = model.finish(softmax(model, rng, model.input((2, 5000), "int8", 0.1), "int16"))
    sample = np.zeros((1, 2, 5000), np.int8)
    sample[0, 1, 1000:] = -128
    probabilities = (run(data, sample)[0][0] + 32768.0) / 65536
    assert np.allclose(probabilities[:, 0], [1 / 5000, 1 / 1000], atol=5e-5)


def test_every_blocker_at_once(model, rng):
    x = model.input((1, 4, 4, 2), "int8", 0.1)
    x = model.op("CUSTOM", [x], model.like(x), custom_name="mine")
    x = convolution(model, rng, x, 2)
    x = model.op("CUMSUM", [x], model.like(x))
    x = pool(model, rng, x, "MAX_POOL_2D", activation="TANH")
    y = model.op("PAD", [x, model.input((4, 2), "int32")], model.like(x))
    found = blockers(model.finish(y))
    assert [blocker.layer.index for blocker in found] == [0, 2, 3, 4]
    assert [blocker.found for blocker in found] == [
        "the custom operator 'mine'",
        "CUMSUM",
        "TANH",
        "one computed at run time",
    ]
    error = pickle.loads(pickle.dumps(UnsupportedModel(found)))
    assert all(f"{blocker}" in str(error) and blocker.remedy in str(error) for blocker in found)


@pytest.mark.parametrize(
    ("type", "weight_type", "cause"), [("int8", "float32", "float32 weights"), ("float16", "float16", "float16")]
)
def test_models_of_mixed_types_get_converter_settings(model, type, weight_type, cause):
    weights = model.constant(np.ones((2, 3), weight_type), 0.1)
    y = model.op("FULLY_CONNECTED", [model.input((1, 3), type, 0.1), weights], model.tensor((1, 2), type, 0.1))
    first = blockers(model.finish(y))[0]
    assert cause in str(first) and "TFLITE_BUILTINS_INT8" in first.remedy


@pytest.mark.parametrize(
    ("tensor", "change", "rule"),
    [
        (0, {"shape": (1, 20_000, 20_000, 3)}, "at most 256 MB"),
        (0, {"shape": (1, 4, 4, 2)}, "groups"),
        (0, {"scale": None}, "quantized"),
        (0, {"zero": 300}, "zero point fits"),
        (1, {"scale": float("nan")}, "finite"),
        (1, {"scale": 0.0}, "positive"),
        (1, {"scale": 1e-30}, "below 2^30"),
        (1, {"shape": (1, 4, 4, 6)}, "shape that the operator gives"),
        (2, {"zero": 1}, "zero point of 0"),
        (2, {"scale": [0.1, 0.2]}, "scale for each channel"),
        (2, {"data": np.zeros(3, np.int8)}, "15 bytes"),
        (2, {"data": None}, "written before it is read"),
        (3, {"type": "float32"}, "bias is int32"),
    ],
)
def test_faults_are_named(model, rng, tensor, change, rule):
    y = convolution(model, rng, source(model, rng, (1, 4, 4, 3)), 5)
    vars(model.tensors[tensor]).update(change)
    assert rule in blockers(model.finish(y))[0].rule


@pytest.mark.parametrize("name", ["concatenation_rows", "pad_value", "max_pool", "average_pool", "reduce_max"])
def test_values_are_not_passed_on_under_another_scale(model, rng, name):
    y = CASES[name].build(model, rng)
    y.scale *= 2
    assert "output's scale" in blockers(model.finish(y))[0].rule


def test_names_hold_no_control_characters(model, rng):
    y = dense(model, rng, model.input((1, 3), "int8", 0.1, name=""), 2)
    y.name = "a\x1b[2J\nb"
    imported = import_model(model.finish(y))
    assert (imported.graph.inputs[0].name, imported.layers[0].name) == ("tensor0", "a?[2J?b")


def test_long_chain(model, rng):
    x = source(model, rng, (1, 4))
    for _ in range(2000):
        x = model.op("RELU", [x], model.like(x))
    assert len(import_model(model.finish(x)).graph.nodes) == 2000


def test_unknown_options():
    with pytest.raises(RequestError, match="tflite-runtime"):
        model_from_bytes("add", CASES["add"].model(), rounding="nearest")


def test_every_operator_has_a_case():
    cases = [*CASES.values(), *CONTROL_CASES, *IN_TFLITE_MICRO, *ONLY_IN_LITERT]
    covered = {layer.kind for case in cases for layer in import_model(case.model()).layers}
    assert set(LOWERINGS) - covered == {
        *("BROADCAST_ARGS", "COMPLEX_ABS", "DENSIFY", "IMAG", "REAL", "RFFT2D", "TFLM_DECODE"),
        "GELU",
        "REDUCE_PROD",
        "RELU_N1_TO_1",
        "SELECT",
        "TILE",
    }  # which have tests of their own
